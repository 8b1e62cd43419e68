"""What `price` says of speculation, held against `simulate` and `estimate`."""

import json
from functools import cache

import pytest

from inferplan import SLO, Deployment, InferplanError, Workload, estimate, price, simulate
from inferplan.charts.figure import legend
from inferplan.charts.price import cost_curves, throughput_curves
from inferplan.notes import kind_of
from inferplan.reports.price import side_by_side

LENGTHS = 100, 100


def deployed(acceptance_length, **more):
    settings = {"weights": "awq", "max_num_seqs": 64, "usd_per_hour": 1} | more
    return Deployment("llama-3.1-8b", "l4", speculative="eagle3", acceptance_length=acceptance_length, **settings)


@cache
def priced(acceptance_length, **more):
    return price(deployed(acceptance_length, **more), *LENGTHS)


def simulated_speed_up(deployment, users):
    workload = Workload(*LENGTHS, users=users, requests=500)
    with_it, without = (
        simulate(each, workload, steady=True) for each in (deployment, deployment.without_speculation())
    )
    return with_it.output_tok_s / without.output_tok_s


def doubts(result):
    return [warning for warning in result.warnings if kind_of(warning) == "break_even"]


def test_the_curve_without_is_that_of_the_plain_deployment():
    plain = price(Deployment("llama-3.1-8b", "l4", weights="awq", max_num_seqs=64, usd_per_hour=1), *LENGTHS)
    assert priced(2.2).without_speculation.to_dict() == plain.to_dict()
    assert (plain.without_speculation, plain.payoff) == (None, None)


def test_it_stops_paying_at_the_stated_load():
    payoff = priced(2.2).payoff
    sure, even = payoff.pays_up_to_users, payoff.break_even_users
    assert 1 < sure < even
    assert f"pays up to {sure} users, may not pay up to" in payoff.summary
    assert f"with {even} users, no faster" in payoff.summary
    fewer, more = (simulated_speed_up(deployed(2.2), round(sure * share)) for share in (0.8, 1.25))
    assert fewer > 1.15 > more
    fewer, more = (simulated_speed_up(deployed(2.2), round(even * share)) for share in (0.8, 1.25))
    assert fewer > 1 > more


def test_one_users_speed_up_is_that_of_estimate():
    with_it, without = (estimate(each, *LENGTHS) for each in (deployed(2.2), deployed(2.2).without_speculation()))
    assert priced(2.2).payoff.loads[0].speed_up == pytest.approx(without.e2e_ms / with_it.e2e_ms, rel=0.02)


@pytest.mark.parametrize(
    ("acceptance_length", "words", "low", "high"),
    [
        (3.5, "pays at every load that fits", 1.15, 4),
        (1.5, "may not pay: at every load that fits", 0.85, 1.15),
        (1, "does not pay at any load that fits", 0, 0.85),
    ],
)
def test_one_verdict_for_every_load(acceptance_length, words, low, high):
    result = priced(acceptance_length, max_num_seqs=4)
    assert words in result.payoff.summary
    assert result.payoff.pays_up_to_users == (4 if low > 1 else 0)
    assert len(doubts(result)) == (low < 1)
    for users in 1, 4:
        assert low < simulated_speed_up(result.deployment, users) < high


def test_waiting_for_a_slot_counts_against_it():
    """SGLang runs 48 requests when it speculates, each still quicker per token than any of a larger plain batch."""
    capped = Deployment("llama-3.2-3b", "l4", engine="sglang", speculative="eagle3", kv_tokens=20_000)
    last = price(capped, *LENGTHS).payoff.loads[-1]
    assert last.users > 2 * 48
    assert last.speed_up == pytest.approx(simulated_speed_up(capped, last.users), rel=0.05)


def test_replicas_multiply_the_loads():
    one, three = priced(3.5, max_num_seqs=4).payoff, priced(3.5, max_num_seqs=4, replicas=3).payoff
    assert [load.users for load in three.loads] == [1, *(3 * load.users for load in one.loads)]
    assert three.pays_up_to_users == 12
    assert (three.loads[0].users, three.loads[0].speed_up) == (1, one.loads[0].speed_up)


def test_the_warning_is_about_the_target():
    alone_tok_s = estimate(deployed(1).without_speculation(), *LENGTHS).decode_tok_s
    faster = price(deployed(2.2, max_num_seqs=4), *LENGTHS, SLO(tok_s=1.05 * alone_tok_s))
    assert faster.at_slo and not faster.without_speculation.at_slo and not doubts(faster)
    slower = price(deployed(1, max_num_seqs=4), *LENGTHS, SLO(tok_s=0.9 * alone_tok_s))
    assert "does not pay at your target: it is met only without" in doubts(slower)[0]


def test_side_by_side_each_keeps_its_own_verdict():
    report = side_by_side([priced(1.5, max_num_seqs=4), priced(1, max_num_seqs=4)])
    assert ["may not pay" in warning for warning in report.warnings] == [True, False]


def test_a_plain_curve_that_cannot_be_drawn_costs_only_the_comparison(monkeypatch):
    def check(started, *_):
        if not started.deployment.speculation:
            raise InferplanError("it would take too long")

    monkeypatch.setattr("inferplan.answers.price_points.check_prefill_steps", check)
    result = price(deployed(3.5, max_num_seqs=4), *LENGTHS)
    assert result.curve and (result.without_speculation, result.payoff) == (None, None)
    assert "There is no curve without speculation: it would take too long." in result.notes


def test_json_and_rows_hold_both():
    result = priced(2.2)
    saved = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert saved["without_speculation"]["deployment"]["speculative"] is None
    assert saved["payoff"]["loads"][0].keys() == {"users", "speed_up", "verdict"}
    assert result.to_row()["payoff"] == result.payoff.summary


@pytest.mark.parametrize(("draw", "metric"), [(cost_curves, "usd_per_m_output"), (throughput_curves, "output_tok_s")])
def test_the_charts_draw_both_curves(draw, metric):
    result = priced(2.2)
    chart = draw({"l4": result})
    assert [name for name, _ in legend(chart)] == ["Without speculation", "With EAGLE3 drafting 3 tokens"]
    for trace, each in zip(
        (t for t in chart["data"] if "name" in t), (result.without_speculation, result), strict=True
    ):
        assert trace["y"] == [getattr(point, metric) for point in each.curve]
