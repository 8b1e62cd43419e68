import json
import math
import random

import pytest
from web_samples import MARKUP

from inferplan import SLO, Deployment, Hardware, Workload, estimate, price, simulate
from inferplan.answers.cache import reuse_by_size
from inferplan.charts import cache, simulation
from inferplan.charts.figure import legend, log_axis
from inferplan.charts.price import cost_curves, throughput_curves
from inferplan.charts.roofline import roofline

DEPLOYMENT = Deployment("llama-3.1-8b", "l40s", max_num_seqs=8)


@pytest.fixture(scope="module")
def priced():
    return price(DEPLOYMENT, 200, 20, SLO(tok_s=10))


@pytest.fixture(scope="module")
def run():
    return simulate(DEPLOYMENT, Workload(200, 20, rate=5, requests=100, spread=0.5), SLO(ttft_ms=500))


def test_the_roof_is_the_datasheet_and_both_phases_are_under_it():
    card = Hardware("card", memory_gb=80, bandwidth_gb_s=2000, tflops_16=400)
    roof, decode, prefill = roofline(estimate(Deployment("llama-3.1-8b", card)).roofline)["data"]
    assert (roof["x"][1], roof["y"][1:]) == (200, [400, 400])
    assert roof["y"][0] / roof["x"][0] == pytest.approx(2)  # TB/s
    assert decode["x"][0] == pytest.approx(1, rel=0.1)  # a multiply and an add for each weight of two bytes
    assert prefill["x"][0] > 200
    assert all(phase["y"][0] < min(400, 2 * phase["x"][0]) for phase in (decode, prefill))


def test_the_cost_curve_is_the_results_with_its_range_and_target(priced):
    figure = cost_curves({"one": priced})
    band, curve, tiers, target = figure["data"]
    assert list(zip(curve["x"], curve["y"], strict=True)) == [
        (each.tok_s, each.usd_per_m_output) for each in priced.curve
    ]
    assert max(band["y"]) == priced.curve[0].ranges["usd_per_m_output"][1]
    assert sorted(", ".join(filter(None, tiers["text"])).split(", ")) == ["async", "batch", "realtime"]
    assert target["y"] == [priced.at_slo.usd_per_m_output]
    assert figure["layout"]["shapes"][-1]["x0"] == 10


def test_a_name_with_markup_is_text_in_labels_and_legends(priced):
    figure = throughput_curves({MARKUP: priced, "other": priced})
    assert "<img" not in json.dumps(figure)
    assert "<a " not in json.dumps(figure)
    assert [name for name, _ in legend(figure)] == [MARKUP, "other"]


@pytest.mark.parametrize("metric", ["ttft_ms", "tpot_ms", "e2e_ms"])
def test_a_histogram_counts_every_request_and_percentiles_are_the_results(run, metric):
    (bars,) = simulation.histogram(run, metric)["data"]
    assert sum(bars["y"]) == pytest.approx(1)
    (curve,) = simulation.percentiles({"run": run}, metric)["data"]
    assert curve["x"][curve["y"].index(99)] == pytest.approx(getattr(run, metric).p99)


def test_every_figure_is_one_that_plotly_accepts(priced, run):
    validate = pytest.importorskip("plotly.graph_objects").Figure
    figures = [
        roofline(estimate(DEPLOYMENT).roofline),
        cost_curves({"one": priced}),
        simulation.histogram(run, "ttft_ms"),
        *simulation.over_time(run.series(20)).values(),
        cache.reuse_curves(reuse_by_size(Workload(500, 10, requests=20, system_tokens=100))),
    ]
    for figure in figures:
        assert len(validate(json.loads(json.dumps(figure, allow_nan=False))).data) == len(figure["data"])


def test_a_log_axis_holds_its_values_with_a_few_ticks():
    chance = random.Random(0)
    for _ in range(300):
        values = [10 ** chance.uniform(-4, 9) for _ in range(chance.randint(1, 3))]
        axis = log_axis("", values, most_ticks=5)
        assert axis["range"][0] < math.log10(min(values)) <= math.log10(max(values)) < axis["range"][1]
        assert 1 <= len(set(axis["ticktext"])) == len(axis["tickvals"]) <= 5
