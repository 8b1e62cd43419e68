"""Closed loops, steady service and stopping early."""

import random

import numpy as np
import pytest
from toy_engine import PS, ToyCost, random_caching, random_cost, random_limits, random_requests, run_toy, toy_limits

from inferplan.errors import InferplanError
from inferplan.simulator.metrics import duration_s, latency_of
from inferplan.trials.overload import growing_wait_ms
from inferplan.workloads import Request

MS = 10**9
GPU = ToyCost(step=10 * MS, per_token=MS // 20, per_context=MS // 20_000)


def poisson(rate, count, inputs=500, outputs=100, seed=0):
    draw = random.Random(seed)
    times = np.cumsum([draw.expovariate(rate) for _ in range(count)]).tolist()
    return [Request(time, inputs, outputs) for time in times]


def test_a_user_sends_again_after_the_front_end_and_the_think_time():
    run = run_toy([Request(0, 4, 3)] * 3, toy_limits(), ToyCost(front_end=7), users=1, think_s=50 * PS)
    assert run.outcomes.arrival_ps.tolist() == [0, 357, 714]
    assert run.busy_share == 900 / 1014


def test_requests_are_served_by_their_times_and_reported_in_their_order():
    run = run_toy([Request(500 * PS, 4, 1), Request(0, 4, 1)], toy_limits(), ToyCost())
    assert run.outcomes.finish_ps.tolist() == [600, 100]


def test_no_requests_is_refused():
    with pytest.raises(InferplanError, match="no requests"):
        run_toy([], toy_limits(), ToyCost())


def test_steady_users_do_not_move_in_waves():
    requests = [Request(0, 500, 100)] * 100
    cold, steady = (run_toy(requests, toy_limits(), GPU, users=50, steady=each).outcomes for each in (False, True))
    assert cold.ttft_ms.mean() == pytest.approx(10 + 50 * 25)
    assert steady.ttft_ms.max() < 3 * 25 + 15
    # Each of a user's 100 steps carries 50 sequences of 550 tokens, and half a prompt.
    assert steady.e2e_ms.mean() == pytest.approx(100 * (10 + 49.5 * (0.05 + 550 / 20_000) + 25 / 2), rel=0.01)


@pytest.mark.parametrize(("users", "think_s", "seqs"), [(200, 10, 1000), (200, 0, 20), (300, 5, 20), (3, 30, 1000)])
def test_a_short_steady_run_gives_the_rate_of_a_long_one(users, think_s, seqs):
    limits, request = toy_limits(seqs=seqs), Request(0, 500, 100)
    short = run_toy([request] * 200, limits, GPU, users=users, think_s=think_s, steady=True).outcomes
    long = run_toy([request] * 3000, limits, GPU, users=users, think_s=think_s, steady=True).outcomes
    span_s = (long.arrival_ps[-1] - long.arrival_ps[999]) * PS
    assert 200 / duration_s(short, steady=True, users=users, think_s=think_s) == pytest.approx(2000 / span_s, rel=0.05)


def test_millions_of_users_cost_nothing_while_they_think_and_are_refused_if_they_all_wait():
    requests = [Request(0, 500, 100)] * 400
    outcomes = run_toy(requests, toy_limits(), GPU, users=10**7, think_s=10**6, steady=True).outcomes
    assert np.ptp(outcomes.arrival_ps) * PS == pytest.approx(40, rel=0.15)
    with pytest.raises(InferplanError, match="at most 1,000,000 requests"):
        run_toy(requests, toy_limits(), GPU, users=10**7, steady=True)


def test_a_steady_open_loop_has_no_easy_start_or_end():
    def evenly(count):
        return [Request(number / 15, 500, 1000) for number in range(count)]

    expected = run_toy(evenly(2000), toy_limits(), ToyCost(10 * MS, MS // 50)).outcomes.tpot_ms[1200]
    cold, steady = (run_toy(evenly(200), toy_limits(), ToyCost(10 * MS, MS // 50), steady=s) for s in (False, True))
    assert cold.outcomes.tpot_ms.mean() < 0.9 * expected
    assert steady.outcomes.tpot_ms == pytest.approx(expected, rel=0.02)


def test_the_lead_in_does_not_warm_the_cache_for_the_measured_requests():
    requests = [Request(0, 500, 20, ((number, 490),)) for number in range(30)]
    assert not run_toy(requests, toy_limits(), GPU, users=10, steady=True).outcomes.cached_tokens.any()


def test_any_steady_run_ends_and_accounts_for_every_request():
    for seed in range(60):
        draw = random.Random(seed)
        limits, cost = random_limits(draw), random_cost(draw)
        requests = random_requests(draw, draw.randint(1, 20), cost.step_ps(1, 20, ()))
        load = {"users": draw.choice([None, 1, 7, 30]), "think_s": draw.choice([0, 500 * PS])}
        options = {"replicas": draw.randint(1, 3), "caching": random_caching(draw), "steady": True, **load}
        run = run_toy(requests, limits, cost, **options)
        assert run.outcomes.index.tolist() == list(range(len(requests)))
        assert 0 <= run.mean_kv_share <= run.peak_kv_share <= 1 and 0 <= run.busy_share <= 1
        assert duration_s(run.outcomes, steady=run.steady, **load) >= 0


def test_a_run_stops_when_told():
    run = run_toy(poisson(5, 1000), toy_limits(), GPU, stop=lambda outcomes: True)
    assert run.stopped and len(run.outcomes) < 200


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("load", "growing"), [(0.5, False), (0.9, False), (1.15, True), (20, True)])
def test_a_queue_grows_only_past_capacity(load, growing, seed):
    # Eight slots, each busy for a second.
    outcomes = run_toy(poisson(8 * load, 1000, seed=seed), toy_limits(seqs=8), ToyCost(10 * MS)).outcomes
    assert (growing_wait_ms(outcomes) is not None) == growing


def test_a_burst_that_is_worked_off_is_not_overload():
    requests = poisson(4, 800) + [Request(120, 500, 100)] * 100
    assert growing_wait_ms(run_toy(requests, toy_limits(seqs=8), ToyCost(10 * MS)).outcomes) is None


def test_percentiles_are_numpys():
    values = np.random.default_rng(0).exponential(size=37)
    stats = latency_of(values)
    assert [stats.p50, stats.p90, stats.p99] == pytest.approx(np.percentile(values, [50, 90, 99]))
    assert latency_of(values[:0]) is None
