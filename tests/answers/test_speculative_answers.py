"""Under speculative decoding the formulas agree with the simulator, and answers say when it may not pay."""

import pytest

from inferplan import Deployment, Workload, estimate, price, simulate
from inferplan.notes import kind_of
from inferplan.physics import start
from inferplan.physics.steady_state import MeanRequest, SteadyState

DEPLOYMENTS = {
    "eagle3": ("llama-3.1-8b", "h100", {"speculative": "eagle3"}),
    "hybrid": ("qwen3.8-27b", "h200", {"speculative": "mtp", "engine": "sglang"}),
    "windows": ("gpt-oss-120b", "h200", {"speculative": "eagle3", "speculative_tokens": 5}),
    "local": (
        "llama-3.1-8b",
        "rtx4090",
        {"speculative": "draft", "draft_model": "llama-3.2-1b", "engine": "llama.cpp"},
    ),
}


def deployed(name="eagle3", **more):
    model, hardware, settings = DEPLOYMENTS[name]
    return Deployment(model, hardware, **settings, **more)


def doubts(answer):
    return [warning for warning in answer.warnings if kind_of(warning) == "break_even"]


@pytest.mark.parametrize("name", DEPLOYMENTS)
@pytest.mark.parametrize("output_tokens", [2, 9, 3000])
def test_estimate_gives_one_users_simulated_means(name, output_tokens):
    run = simulate(deployed(name), Workload(500, output_tokens, users=1, requests=200))
    guess = estimate(deployed(name), 500, output_tokens)
    assert (guess.ttft_ms, guess.tpot_ms) == pytest.approx((run.ttft_ms.mean, run.tpot_ms.mean), rel=0.01)


@pytest.mark.parametrize(("name", "users"), [("eagle3", 4), ("eagle3", 100), ("hybrid", 20), ("windows", 40)])
def test_the_queueing_formula_gives_the_simulated_rate_and_speed(name, users):
    formula = SteadyState(
        start(deployed(name), longest_input=1000, longest_tokens=1800).spec(), MeanRequest.of(1000, 800)
    )
    run = simulate(deployed(name), Workload(1000, 800, users=users, requests=1500), steady=True)
    assert formula.rate(users) == pytest.approx(run.requests_per_s, rel=0.05)
    assert formula.tpot_s(users) * 1000 == pytest.approx(run.tpot_ms.mean, rel=0.05)


def test_a_small_token_budget_caps_the_batch_in_every_answer():
    tight = deployed(max_batched_tokens=64)
    formula = SteadyState(start(tight, longest_input=10, longest_tokens=1010).spec(), MeanRequest.of(10, 1000))
    run = simulate(tight, Workload(10, 1000, users=40, requests=400), steady=True)
    assert formula.most_running == estimate(tight, 10, 1000).max_sequences == round(run.mean_batch) == 64 // 4
    assert "max_batched_tokens" in estimate(tight, 10, 1000, batch=17).problem


def test_price_draws_the_points_that_simulate_gives():
    curve = price(deployed(), 500, 300).curve
    for point in curve[0], curve[len(curve) // 2], curve[-1]:
        run = simulate(deployed(), Workload(500, 300, users=point.users, requests=3000), steady=True)
        assert (point.output_tok_s, point.tpot_ms.mean) == pytest.approx((run.output_tok_s, run.tpot_ms.mean), rel=0.05)


def test_gaps_are_between_rounds_so_they_outlast_the_time_per_token():
    run = simulate(deployed(acceptance_length=2.5), Workload(200, 1000, users=1, requests=200))
    assert run.itl_ms.mean / run.tpot_ms.mean == pytest.approx(2.5, rel=0.01)
    assert run.tpot_ms.p99 > 1.15 * run.tpot_ms.mean


def test_estimate_explains_how_the_ceiling_is_passed():
    answer = estimate(deployed(acceptance_length=3))
    assert answer.ranges["decode_tok_s"][1] > answer.decode_tok_s > answer.ranges["decode_tok_s"][0]
    assert answer.decode_tok_s > answer.ceiling_tok_s
    assert "passes that ceiling. A round drafts 3 tokens, verifies 4" in answer.explanation[1]
    assert "drafting" in answer.explanation[2]
    assert sum(answer.roofline.decode.time_shares.values()) == pytest.approx(1)
    assert answer.roofline.decode.step_ms == pytest.approx(3 * answer.tpot_ms, rel=0.01)


@pytest.mark.parametrize(
    ("speed_up", "verdict"), [(1.25, None), (1.1, "may not pay"), (0.9, "may not"), (0.8, "does not")]
)
def test_near_breaking_even_an_answer_says_so(speed_up, verdict):
    plain_ms = estimate(deployed().without_speculation(), 200, 1000).tpot_ms
    round_ms = estimate(deployed(acceptance_length=1), 200, 1000).tpot_ms
    on = deployed(acceptance_length=speed_up * round_ms / plain_ms)
    for answer in estimate(on, 200, 1000), simulate(on, Workload(200, 1000, users=1, requests=5)):
        assert [verdict in doubt for doubt in doubts(answer)] == [True] * bool(verdict)
