import json
from itertools import pairwise

import pytest

from inferplan import SLO, Deployment, DoesNotFit, Hardware, InferplanError, Workload, estimate, price
from inferplan.answers.simulate import run_simulation

SMALL = Deployment("llama-3.1-8b", "l4", weights="fp8", usd_per_hour=1.0)


@pytest.fixture(scope="module")
def h200():
    return price(Deployment("llama-3.3-70b", "h200", weights="fp8", kv="fp8"), 1000, 1000)


def test_the_curve_trades_speed_for_throughput(h200):
    curve = h200.curve
    assert curve[0].users == 1
    assert curve[0].tok_s == pytest.approx(estimate(h200.deployment, 1000, 1000).decode_tok_s, rel=0.01)
    assert curve[-1].output_tok_s > 20 * curve[0].output_tok_s
    for fewer, more in pairwise(curve):
        assert fewer.users < more.users
        assert fewer.tok_s >= more.tok_s
        assert fewer.usd_per_m_output >= more.usd_per_m_output * 0.99
    assert h200.limits["batch"] == "KV pool"


def test_figures_agree_with_one_another(h200):
    for point in h200.curve:
        assert point.users == pytest.approx(point.rate * point.e2e_ms.mean / 1000)  # Little's law
        assert point.usd_per_m_output * point.output_tok_s * 3600 / 1e6 == pytest.approx(h200.usd_per_hour)
        assert point.split_usd_per_m_input + point.split_usd_per_m_output == pytest.approx(point.usd_per_m_output)
        assert point.split_usd_per_m_input < point.split_usd_per_m_output
        # 2 operations for each of 70 billion weights and 2,000 tokens, on 1,979 TFLOPS.
        assert 1 - point.arithmetic_idle_share == pytest.approx(point.rate * 2 * 70e9 * 2000 / 1979e12, rel=0.05)
        low, high = point.ranges["usd_per_m_output"]
        assert low < high
    json.dumps(h200.to_dict(), allow_nan=False)


@pytest.mark.parametrize(
    ("lengths", "think_s"), [((1000, 250), 0), ((4000, 20), 0), ((50, 2000), 0), ((500, 1), 0), ((1000, 100), 5)]
)
def test_a_looser_tier_never_costs_more(lengths, think_s):
    tiers = price(SMALL, *lengths, think_s=think_s).tiers
    met = [point for point in tiers.values() if point]
    assert list(tiers.values())[-len(met) :] == met
    costs = [point.usd_per_m_output for point in met]
    assert costs == sorted(costs, reverse=True)


def test_the_users_at_a_target_meet_it_and_a_few_more_do_not():
    deployment = Deployment("llama-3.1-8b", "l40s")
    slo = SLO(tok_s=0.5 * estimate(deployment).decode_tok_s)
    result = price(deployment, slo=slo)
    users = result.at_slo.users

    def met(count):
        return run_simulation(deployment, Workload(1000, 250, users=count, requests=300), slo, steady=True).slo_met

    assert met(users - 1)
    assert not met(round(users * 1.04) + 1)
    assert result.limits["slo"] == "speed per user"
    assert result.saving.startswith("Relaxing your target to ")


def test_users_who_think_take_less_room():
    slo = SLO(tok_s=0.6 * estimate(SMALL, 200, 100).decode_tok_s)
    busy, thinking = (price(SMALL, 200, 100, slo, think_s).at_slo for think_s in (0, 20))
    assert thinking.users > 2 * busy.users
    assert thinking.users == pytest.approx(thinking.rate * (20 + thinking.e2e_ms.mean / 1000))


def test_each_limit_is_named():
    assert price(SMALL.replace(max_num_seqs=4)).limits["batch"] == "batch limit"
    assert price(SMALL.replace(kv_tokens=10_000)).limits["batch"] == "KV pool"
    assert price(Deployment("llama-3.2-1b", "l40s"), 2000, 10).limits["batch"] == "arithmetic"
    impossible = price(SMALL, slo=SLO(ttft_ms=0.01))
    assert (impossible.at_slo, impossible.limits["slo"]) == (None, "first token")


def test_replicas_multiply_users_and_leave_the_cost_per_token():
    one, four = (price(Deployment("llama-3.1-8b", "l4", weights="fp8", replicas=count)) for count in (1, 4))
    assert four.curve[0].users == 1
    assert four.curve[0].usd_per_m_output == pytest.approx(4 * one.curve[0].usd_per_m_output)
    assert four.tiers["batch"].users == 4 * one.tiers["batch"].users
    assert four.tiers["batch"].usd_per_m_output == pytest.approx(one.tiers["batch"].usd_per_m_output)


def test_with_no_price_costs_are_none():
    result = price(Deployment("llama-3.2-1b", Hardware("mine", 12, 300, 30)))
    assert {point.usd_per_m_output for point in result.curve} == {None}
    assert result.tiers["batch"].output_tok_s == max(point.output_tok_s for point in result.curve)
    assert any("give usd_per_hour" in note for note in result.notes)


def test_what_cannot_be_priced_is_refused():
    with pytest.raises(DoesNotFit):
        price(Deployment("llama-3.3-70b", "l4"))
    with pytest.raises(InferplanError, match="would be rejected: max_model_len is 500"):
        price(SMALL.replace(max_model_len=500))
    for bad in ({"think_s": -1}, {"slo": "realtime"}, {"input_tokens": 0}, {"slo": SLO(deadline_h=1)}):
        with pytest.raises(InferplanError):
            price(SMALL, **bad)
