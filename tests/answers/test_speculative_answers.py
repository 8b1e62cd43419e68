"""Under speculative decoding the formulas agree with the simulator, and answers say when it may not pay."""

import re

import pytest
from command_line import run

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


def gain(answer):
    return " ".join(note for note in answer.notes if kind_of(note) == "speed_up")


@pytest.mark.parametrize(("users", "depth"), [(1, 1), (16, 1), (96, 5)])
def test_the_speed_up_and_the_better_depth_are_what_a_run_gives(users, depth):
    on, load = deployed(speculative_tokens=depth), Workload(200, 400, users=users, requests=max(30, 4 * users))
    served = simulate(on, load, steady=True)
    for text in gain(served), gain(estimate(on, 200, 400, batch=users)):
        better, percent = map(int, re.search(r"speculative_tokens=(\d), tokens would come about (\d+)%", text).groups())
        changed = simulate(on.replace(speculative_tokens=better), load, steady=True)
        assert served.tpot_ms.mean / changed.tpot_ms.mean == pytest.approx(1 + percent / 100, rel=0.07)
        if said := re.search(r"pays: tokens come about ([\d.]+) times", text):
            plain = simulate(on.without_speculation(), load, steady=True)
            assert plain.tpot_ms.mean / served.tpot_ms.mean == pytest.approx(float(said[1]), rel=0.1)
        assert said or users > 16


@pytest.mark.parametrize("load", [{"rate": 0.2}, {"rate": 5}, {"users": 100, "think_s": 15}])
def test_the_speed_up_is_for_the_same_arrivals_and_not_the_same_batch(load):
    on, load = Deployment("qwen3.8-27b", "h200", speculative="mtp"), Workload(1000, 250, requests=600, **load)
    served, plain = (simulate(each, load, steady=True) for each in (on, on.without_speculation()))
    said = float(re.search(r"about ([\d.]+) times", gain(served))[1])
    assert said == pytest.approx(plain.tpot_ms.mean / served.tpot_ms.mean, rel=0.1)


@pytest.mark.parametrize("load", [{"rate": 9}, {"users": 150, "think_s": 15}])
def test_where_speculation_fills_the_pool_the_wait_counts_against_it(load):
    on, load = Deployment("qwen3.8-27b", "h100", speculative="mtp"), Workload(1000, 250, requests=600, **load)
    served, plain = (simulate(each, load) for each in (on, on.without_speculation()))
    assert plain.tpot_ms.mean > 2 * served.tpot_ms.mean and plain.e2e_ms.mean < 1.2 * served.e2e_ms.mean
    assert doubts(served) and "pays" not in gain(served)


def test_the_gain_opens_the_answer_and_a_given_acceptance_holds_at_one_depth():
    for command in ("estimate", "simulate"):
        line = f"{command} llama-3.1-8b --on h100 --speculative eagle3 --speculative-tokens 1"
        text = run(line).text
        assert text.count("Speculation pays") == 1
        assert "Speculation pays" in text.partition("First token")[0] and "With --speculative-tokens" in text
        assert "With --speculative-tokens" not in run(f"{line} --acceptance-length 1.8").text


@pytest.mark.parametrize(
    ("line", "flag"),
    [
        ("qwen3.8-27b --on h200 --engine sglang --weights fp8 --speculative mtp --batch 64", "running-requests 64 "),
        ("llama-3.1-8b --on l40s --input 100 --output 100 --batch 400", "--max-num-seqs 400 --max-num-batched"),
    ],
)
def test_an_estimate_s_command_runs_the_whole_batch(line, flag):
    text = run(f"estimate {line}").text
    assert flag in text and "so the command raises the limit" in text
