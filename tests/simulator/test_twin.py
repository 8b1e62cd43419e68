"""The leaping simulator against its naive twin, on random engines and loads."""

import os
import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from naive_pools import run_pools_naively
from naive_twin import run_naively
from toy_engine import (
    PS,
    ROUTERS,
    random_caching,
    random_cost,
    random_limits,
    random_pools,
    random_requests,
    run_toy,
    speculating,
    with_ranks,
)

from inferplan.simulator.fleet import run_fleet
from inferplan.simulator.load import Load

CASES = int(os.environ.get("INFERPLAN_TWIN_CASES", "200"))


def random_case(seed, speculative=False):
    draw = random.Random(seed)
    limits, cost = random_limits(draw), random_cost(draw)
    requests = random_requests(draw, draw.randint(1, 40), cost.step_ps(1, 20, ()))
    options = {
        "replicas": draw.choice([1, 1, 2, 3, 6]),
        "router": draw.choice((*ROUTERS, "cache-aware")),
        "caching": random_caching(draw),
        "users": draw.choice([None, None, draw.randint(1, 12)]),
        "think_s": draw.choice([0, draw.randint(0, 50) * PS]),
        "seed": seed,
    }
    limits = speculating(draw, limits) if speculative else limits
    return requests, with_ranks(limits, draw.choice([1, 1, 1, 2, 4])), cost, options


def gaps_of(jobs):
    return [after - before for job in jobs for before, after in pairwise(job.step_times)]


def counted(gaps):
    counts = Counter()
    for first, slope, steps, sequences in gaps.runs().T.astype(int).tolist():
        for step in range(steps):
            counts[first + slope * step] += sequences
    return counts


def compare(seed, speculative):
    requests, limits, cost, options = random_case(seed, speculative)
    turns = []
    run = run_toy(requests, limits, cost, keep_gaps=True, watch=turns.append, **options)
    jobs, engines = run_naively(requests, limits, cost, **options)
    expected = {
        "replica": [job.replica for job in jobs],
        "completed": [not job.rejected for job in jobs],
        "arrival_ps": [job.arrival_ps for job in jobs],
        "ready_ps": [job.ready_ps for job in jobs],
        "start_ps": [job.start_ps for job in jobs],
        "cached_tokens": [job.cached for job in jobs],
        "first_token_ps": [job.token_times[0] if job.token_times else -1 for job in jobs],
        "finish_ps": [job.finish_ps for job in jobs],
        "preemptions": [job.preemptions for job in jobs],
    }
    assert {name: getattr(run.outcomes, name).tolist() for name in expected} == expected, f"seed {seed}"
    assert run.peak_kv_share == max(engine.peak_bytes for engine in engines) / limits.pool.size_bytes, f"seed {seed}"
    assert sum(turn.output_tokens for turn in turns) == sum(len(job.token_times) for job in jobs), f"seed {seed}"

    gaps = gaps_of(jobs)
    assert counted(run.gaps) == Counter(gaps), f"seed {seed}"
    if gaps:
        percent = seed % 101
        assert run.gaps.percentile_ps(percent) == pytest.approx(np.percentile(gaps, percent), rel=1e-12)
        assert run.gaps.mean_ps() == pytest.approx(np.mean(gaps), rel=1e-12)

    hybrid = limits.pool.window_tokens or limits.pool.state_bytes
    hits = sum(job.cached > 0 for job in jobs)
    return Counter(
        {
            f"{limits.policy} preemptions": sum(expected["preemptions"]),
            f"{options['caching'].reuse} hits": hits,
            "checkpoint hits": hits if hybrid and not options["caching"].tiers else 0,
            "rejections": sum(job.rejected for job in jobs),
            "leaps": sum(turn.steps > 1 for turn in turns),
        }
    )


@pytest.mark.parametrize("speculative", [False, True])
def test_every_time_and_count_equals_the_twins(speculative):
    seen = sum((compare(seed, speculative) for seed in range(CASES)), Counter())
    for event in ("prefix", "blend", "blend-first-miss", "checkpoint"):
        assert seen[f"{event} hits"] > 10
    assert min(seen["vllm preemptions"], seen["sglang preemptions"], seen["rejections"], seen["leaps"]) > 10
    assert seen["trtllm preemptions"] == seen["llama.cpp preemptions"] == seen["off hits"] == 0


def compare_pools(seed):
    draw = random.Random(f"pools {seed}")
    spec, replicas = random_pools(draw)
    requests = random_requests(draw, draw.randint(1, 40), spec.cost.step_ps(1, 20, ()))
    router, users, think_s = (
        draw.choice(ROUTERS),
        draw.choice([None, None, draw.randint(1, 12)]),
        draw.choice([0, 9 * PS]),
    )
    turns, prefill = [], spec.prefill.spec
    run = run_fleet(
        Load.cold(requests, users, think_s, seed), spec, replicas, router, keep_gaps=True, watch=turns.append
    )
    jobs, _ = run_pools_naively(
        requests,
        (spec.limits, spec.cost, spec.caching, replicas),
        (prefill.limits, prefill.cost, prefill.caching, spec.prefill.replicas_for(replicas)),
        spec.prefill.link,
        router=router,
        users=users,
        think_s=think_s,
        seed=seed,
    )
    expected = {
        "replica": [job.replica for job in jobs],
        "completed": [not job.rejected for job in jobs],
        "arrival_ps": [job.arrival_ps for job in jobs],
        "cached_tokens": [job.prompt.cached for job in jobs],
        "start_ps": [
            -1 if job.rejected else job.start_ps - (job.prompt.finish_ps - job.prompt.start_ps) - job.transfer_ps
            for job in jobs
        ],
        "first_token_ps": [job.token_times[0] if job.token_times else -1 for job in jobs],
        "finish_ps": [job.finish_ps for job in jobs],
        "preemptions": [job.preemptions + job.prompt.preemptions for job in jobs],
    }
    assert {name: getattr(run.outcomes, name).tolist() for name in expected} == expected, f"seed {seed}"
    assert sum(turn.output_tokens for turn in turns) == sum(len(job.token_times) for job in jobs), f"seed {seed}"
    assert counted(run.gaps) == Counter(gaps_of(jobs)), f"seed {seed}"
    waits = {name: int((run.hand_offs.stages_ps[name] > 100).sum()) for name in ("room_wait", "link_wait", "slot_wait")}
    return Counter(waits | {spec.limits.hand_off: sum(expected["preemptions"]), "hits": sum(expected["cached_tokens"])})


def test_pools_equal_their_twin():
    seen = sum((compare_pools(seed) for seed in range(CASES)), Counter())
    assert min(seen[event] for event in ("room_wait", "link_wait", "slot_wait", "recompute", "reserve", "hits")) > 10
    assert seen["relay"] == 0
