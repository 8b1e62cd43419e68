"""The autoscaler's rule on paper, and an autoscaled run against its naive twin."""

import random

import numpy as np
import pytest
from naive_scaling import run_scaled_naively
from toy_engine import ROUTERS, ToyCost, random_caching, random_requests, toy_limits

from inferplan import Autoscaler, InferplanError
from inferplan.physics.replica import ReplicaSpec
from inferplan.simulator.autoscaler import Packing, decisions, ready_of
from inferplan.simulator.load import Load
from inferplan.simulator.scaled_fleet import run_scaled


def test_it_ignores_a_tenth_grows_by_four_or_double_and_shrinks_after_five_minutes():
    rates = [20, 21.9, 22.1, 500, 500, 500, 500, *[10] * 20]
    expected = [2, 2, 3, 7, 14, 28, 30, *[30] * 19, 2]
    assert list(decisions(Autoscaler(2, 30, 10), rates)) == expected


def test_a_replica_is_ready_after_its_cold_start_and_an_empty_instance_is_billed_ten_minutes():
    assert ready_of(np.array([2, 4, 4, 5, 3, 4, 4, 4]), 2).tolist() == [2, 2, 2, 4, 3, 3, 3, 4]
    replicas = np.array([5] + [4] * 41)
    assert Packing(4, 1).billed(replicas).tolist() == [2] * 41 + [1]
    assert Packing(1, 2).billed(replicas).tolist() == [10] * 41 + [8]


@pytest.mark.parametrize("arguments", [(0, 2, 1), (3, 2, 1), (1, 2, 0), (1, 2, None), (1, 2, 1, -5), (1, "x", 1)])
def test_bad_settings_are_refused(arguments):
    with pytest.raises(InferplanError):
        Autoscaler(*arguments)


@pytest.mark.parametrize("seed", range(12))
def test_a_scaled_run_agrees_with_its_twin(seed):
    draw = random.Random(seed)
    requests, now_s = [], 0.0
    for at, request in enumerate(random_requests(draw, 150, 1)):
        now_s += draw.expovariate(1 if 30 < at < 110 else 0.06)
        requests.append(request._replace(arrival_s=now_s, output_tokens=min(request.output_tokens, 12)))
    limits, cost = toy_limits(2000, seqs=draw.choice([2, 8]), context=70), ToyCost(700_000_000_003, 10**9 + 7)
    caching, router = random_caching(draw), ROUTERS[seed % 4]
    settings = draw.randint(1, 2), draw.randint(4, 9), draw.choice([0.0713, 0.1171]), draw.choice([0, 20, 100])
    jobs, looks = run_scaled_naively(requests, limits, cost, caching, router, *settings)
    run = run_scaled(
        Load.cold(requests), ReplicaSpec(limits, cost, caching), router, Autoscaler(*settings), Packing(1, 1)
    )

    assert list(zip(run.schedule.replicas, run.schedule.ready, strict=True)) == looks[::4]
    assert max(run.schedule.replicas) > run.schedule.replicas[-1]
    assert run.outcomes.replica.tolist() == [job.replica for job in jobs]
    assert run.outcomes.finish_ps.tolist() == [job.finish_ps for job in jobs]
    assert run.outcomes.cached_tokens.tolist() == [job.cached for job in jobs]
