"""Results in pandas and in a notebook."""

from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest

import inferplan
from inferplan import SLO, Deployment, Hardware, InferplanError, Workload
from inferplan.answers.cache import reuse_by_size
from inferplan.answers.compare import compare_caches
from inferplan.answers.routers import compare_routers
from inferplan.answers.survey import survey
from inferplan.calibration.accuracy import accuracy

EXAMPLES = Path(__file__).parent.parent / "examples"
SMALL, REALTIME = Deployment("llama-3.1-8b", "g6e.xlarge"), SLO.tier("realtime")
LOAD = Workload(200, 20, rate=2, requests=60, spread=0.5, system_tokens=64)


def planned(load=LOAD, slo=REALTIME):
    return inferplan.plan("llama-3.1-8b", load, slo, hardware="g6e.xlarge")


def shown(result):
    """The rows of its notebook table, as text."""
    page = ElementTree.fromstring(f"<div>{result._repr_html_()}</div>")
    return [["".join(cell.itertext()) for cell in row] for row in page.iter("tr")]


# Each table, one of its columns, and where the result holds that column.
TABLES = {
    "series": (lambda: inferplan.simulate(SMALL, LOAD).series(7), "running", lambda it: it.running),
    "plan": (planned, "usd_per_month", lambda it: [each.usd_per_month for each in it.options]),
    "price": (
        lambda: inferplan.price(SMALL, 4000, 20),
        "ttft_ms_p99",
        lambda it: [each.ttft_ms.p99 for each in it.curve],
    ),
    "routers": (
        lambda: compare_routers(SMALL.replace(replicas=2), LOAD, REALTIME),
        "e2e_ms_mean",
        lambda it: [each.e2e_ms.mean for each in it.simulations.values()],
    ),
    "caches": (
        lambda: compare_caches(SMALL, LOAD, REALTIME),
        "capacity_rate",
        lambda it: [each.capacity_rate for each in it.options.values()],
    ),
    "survey": (lambda: survey("rtx-3060"), "model", lambda it: [each.model.name for each in it.models]),
    "sizes": (lambda: reuse_by_size(LOAD)["prefix"], "token_share", lambda it: [at.token_share for at in it.points]),
    "accuracy": (
        lambda: accuracy(by="engine"),
        "median",
        lambda it: [score.median for line in it.lines for ways in line.scores.values() for score in ways.values()],
    ),
    "calibration": (
        lambda: inferplan.calibrate(EXAMPLES / "bench-c1.json", hardware="h100", engine="vllm"),
        "after",
        lambda it: [figure.after for run in it.runs for figure in run.figures.values()],
    ),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_goes_into_pandas_and_shows_in_a_notebook(name):
    make, column, held = TABLES[name]
    result = make()
    frame = pd.DataFrame(result)
    assert frame[column].tolist() == list(held(result))
    assert frame.map(pd.api.types.is_scalar).all(axis=None)
    assert set(result._shown) <= set(frame.columns)
    header, *rows = shown(result)
    assert column in header
    assert len(header) <= 10
    assert len(rows) == min(len(frame), 40)


def test_the_requests_in_pandas_are_those_of_the_csv_file(tmp_path):
    run = inferplan.simulate(SMALL.replace(max_model_len=260), LOAD)
    run.write_csv(tmp_path / "run.csv")
    frame, written = pd.DataFrame(run.per_request()), pd.read_csv(tmp_path / "run.csv")
    assert 0 < frame.pop("completed").sum() == run.completed < len(frame)
    pd.testing.assert_frame_equal(frame, written[frame.columns], atol=0.001)


def test_a_tuple_of_records_or_a_sweep_of_rows_goes_into_pandas():
    plan = planned()
    assert pd.DataFrame(plan.options)["instance"].tolist() == ["aws/g6e.xlarge"]
    estimates = [inferplan.estimate(SMALL, batch=batch) for batch in (1, 8)]
    frame = pd.DataFrame(each.to_row() for each in estimates)
    assert frame["memory_weights_gib"].tolist() == [each.memory.weights_gib for each in estimates]
    assert frame["tpot_ms_high"].tolist() == [each.ranges["tpot_ms"][1] for each in estimates]


def test_a_notebook_shows_a_users_text_as_text():
    name = "<img src=x> & $1 or $2"
    estimate = inferplan.estimate(Deployment("llama-3.1-8b", Hardware(name, 80, 2000, 300)))
    estimate = replace(estimate, tpot_ms=12.3456, warnings=(name,))
    lines = dict(shown(estimate))
    assert name in lines["deployment"]
    assert lines["tpot_ms"] == "12.35"
    assert "<img" not in estimate._repr_html_()


def test_a_plan_with_no_options_says_why_in_a_notebook():
    plan = planned(Workload(200, 20, rate=2), SLO(tok_s=5000))
    assert pd.DataFrame(plan).empty
    assert plan.problem in "".join(ElementTree.fromstring(f"<div>{plan._repr_html_()}</div>").itertext())


def test_a_result_is_not_written_over_its_own_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = tmp_path / "log.csv"
    log.write_text("input,output\n10,20\n")
    workload = Workload.from_trace("log.csv")
    run, plan = inferplan.simulate(SMALL, workload), planned(workload, SLO.tier("batch"))
    monkeypatch.chdir(EXAMPLES)
    for write in (run.write_csv, run.write_timeline, plan.write_csv):
        with pytest.raises(InferplanError, match="which trace reads"):
            write(log)
    assert log.read_text() == "input,output\n10,20\n"
