"""Trials on a made-up engine that serves one request at a time in a second, where queueing theory knows the answer."""

import math

import numpy as np
import pytest
from toy_engine import ToyCost, toy_limits

from inferplan import SLO, Workload
from inferplan.physics.replica import ReplicaSpec
from inferplan.trials.parts import Scenario, Size, part_of
from inferplan.trials.trial import confirm, screen

SERVER = ReplicaSpec(toy_limits(seqs=1), ToyCost(step=10**12))


def scenario(rate, replicas=1, router="round-robin", **workload):
    return Scenario(SERVER, replicas, router, Workload(10, 1, rate=rate, **workload))


def share_within(wait_s, rate):
    """Erlang's distribution of the wait in an M/D/1 queue."""
    terms = ((rate * (k - wait_s)) ** k / math.factorial(k) * math.exp(rate * (wait_s - k)) for k in range(wait_s + 1))
    return (1 - rate) * sum(terms)


@pytest.mark.parametrize(("rate", "wait_s"), [(0.5, 1), (0.5, 3), (0.7, 3), (0.8, 6)])
def test_the_verdict_turns_where_queueing_theory_says(rate, wait_s):
    missed = 100 * (1 - share_within(wait_s, rate))
    limit_ms = 1000 * (wait_s + 1)
    assert confirm(scenario(rate), SLO(ttft_ms=limit_ms, percentile=100 - 1.4 * missed)).passed
    assert screen(scenario(rate), SLO(ttft_ms=limit_ms, percentile=100 - 1.4 * missed)).passed
    assert confirm(scenario(rate), SLO(ttft_ms=limit_ms, percentile=100 - 0.7 * missed)).limit == "first token"


@pytest.mark.parametrize(("rate", "limit"), [(0.97, None), (1.02, "throughput"), (3, "throughput")])
def test_with_no_latency_limit_only_a_growing_queue_fails(rate, limit):
    assert confirm(scenario(rate), SLO()).limit == limit


def test_a_plain_case_stops_early_and_a_close_one_runs_to_the_end():
    def length(rate, percentile):
        return len(confirm(scenario(rate), SLO(ttft_ms=4000, percentile=percentile)).run.outcomes)

    assert length(0.95, 99) < 3000
    assert length(0.1, 99) < 15_000
    assert length(0.5, 100 * share_within(3, 0.5) - 0.6) == 40_000


@pytest.mark.parametrize("router", ["round-robin", "random"])
def test_a_part_of_a_fleet_sees_what_the_whole_would(router):
    whole = scenario(54, 60, router, burstiness=0.5) if router == "round-robin" else scenario(36, 60, router)
    part = part_of(whole, Size(in_flight=4, replicas=4))
    assert part.replicas == 4
    waits = [np.percentile(confirm(each, SLO()).run.outcomes.ttft_ms, 90) for each in (whole, part)]
    assert waits[1] == pytest.approx(waits[0], rel=0.06)
    assert waits[0] > 1150


def test_a_part_behind_a_cache_aware_router_has_its_share_of_the_prefixes():
    shared = {"prefix_tokens": 5, "prefix_groups": 200}
    parts = [part_of(scenario(30, 40, router, **shared), Size(10**6, 4)) for router in ("cache-aware", "least-loaded")]
    assert [part.workload.prefix_groups for part in parts] == [20, 200]
