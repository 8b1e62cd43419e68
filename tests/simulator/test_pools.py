"""Separate pools and attention ranks, on toy engines whose times are worked out on paper."""

import random
from fractions import Fraction

import pytest
from toy_engine import PS, ROUTERS, ToyCost, random_pools, random_requests, run_toy, toy_limits, with_ranks

from inferplan.physics.replica import Caching, Link, PrefillPool, ReplicaSpec
from inferplan.simulator.core.sequence import NEVER, Sequence
from inferplan.simulator.fleet import cluster_of, run_fleet
from inferplan.simulator.load import Load
from inferplan.workloads import Request

POLICIES = {"recompute": "vllm", "relay": "trtllm", "reserve": "sglang"}


def run_pools(order, requests, decode_tokens=10**6, prefill_tokens=10**6, budget=10**5):
    """Prefill takes 100 + 10 a token, a decode step 100, and a transfer 50 + 3 a token. Each message takes 1."""
    prefill = ReplicaSpec(toy_limits(prefill_tokens, budget=budget, policy=POLICIES[order]), ToyCost(per_token=10))
    limits = toy_limits(decode_tokens, policy=POLICIES[order], hand_off=order, reserved_tokens=2)
    spec = ReplicaSpec(limits, ToyCost(), Caching("off"), PrefillPool(prefill, Fraction(1), Link(50, 3, 1)))
    return run_fleet(Load.cold(requests), spec)


@pytest.mark.parametrize(
    ("order", "first_ps"),
    [("recompute", 300 + 2 + 110 + 100), ("relay", 300 + 2 + 110), ("reserve", 1 + 300 + 1 + 110)],
)
def test_who_emits_the_first_token(order, first_ps):
    outcomes = run_pools(order, [Request(0, 20, 4)]).outcomes
    assert (outcomes.first_token_ps[0], outcomes.finish_ps[0]) == (first_ps, first_ps + 300)


def test_only_the_last_chunk_shows_where_kv_follows_each_chunk():
    transfers = {
        order: run_pools(order, [Request(0, 20, 4)], budget=5).hand_offs.stages_ps["transfer"][0]
        for order in ("recompute", "reserve")
    }
    assert transfers == {"recompute": 50 + 3 * 20, "reserve": 50 + 3 * 5}


def test_transfers_queue_for_a_port():
    assert run_pools("relay", [Request(0, 20, 4)] * 3).hand_offs.stages_ps["link_wait"].tolist() == [0, 60, 120]


@pytest.mark.parametrize(("order", "prefilled"), [("recompute", 3), ("reserve", 1)])
def test_a_full_decode_pool_holds_up_prefill(order, prefilled):
    """Decode has room for one, and prefill for two. On vLLM those two wait for it with their blocks."""
    run = run_pools(order, [Request(0, 100, 30)] * 5, decode_tokens=150, prefill_tokens=250)
    stages, first_ends_ps = run.hand_offs.stages_ps, run.outcomes.finish_ps[0]
    began_ps = stages["prefill_wait"] + (stages["room_wait"] if order == "reserve" else 0)
    assert (began_ps < first_ends_ps).sum() == prefilled


@pytest.mark.parametrize("seed", range(150))
def test_requests_and_blocks_are_conserved_whenever_clients_hang_up(seed):
    draw = random.Random(seed)
    spec, replicas = random_pools(draw)
    step_ps = spec.cost.step_ps(1, 20, ())
    sequences = [
        Sequence(each, round(each.arrival_s / PS), n) for n, each in enumerate(random_requests(draw, 30, step_ps))
    ]
    events = [(each.arrival_ps, 0, each.index) for each in sequences]
    events += [
        (each.arrival_ps + draw.randint(0, draw.choice([3, 30]) * step_ps), 1, each.index) for each in sequences[::2]
    ]
    cluster = cluster_of(spec, replicas, draw.choice(ROUTERS), seed)
    for now_ps, hangs_up, index in sorted(events):
        cluster.advance(now_ps)
        if not hangs_up:
            cluster.submit(sequences[index], cluster.route(sequences[index]))
        elif sequences[index] not in cluster.finished:
            cluster.cancel(sequences[index], now_ps)
    cluster.advance(NEVER - 1)

    assert sorted(each.index for each in cluster.finished) == list(range(30))
    for each in sequences:
        assert each.cancelled or each.rejected or each.length == each.input_tokens + each.output_tokens
    assert not any(each.cancelled for each in sequences[1::2])
    for replica in cluster.replicas:
        state = replica.snapshot()
        assert (replica.in_flight, state.running, state.waiting, state.kv_used_bytes) == (0, 0, 0, 0)


def test_a_rank_has_its_own_token_budget():
    turns = []
    run_toy([Request(0, 100, 1)], with_ranks(toy_limits(budget=30), 8), ToyCost(), watch=turns.append)
    assert [turn.chunks for turn in turns] == [((0, 30),), ((30, 30),), ((60, 30),), ((90, 10),)]


def test_ranks_prefill_side_by_side_and_wait_for_the_longest():
    run = run_toy([Request(0, 30, 1), Request(0, 10, 1)], with_ranks(toy_limits(budget=30), 2), ToyCost(per_token=10))
    assert run.outcomes.first_token_ps.tolist() == [100 + 10 * 30 + 40] * 2


def test_a_request_must_fit_the_pool_of_one_rank():
    run = run_toy([Request(0, 60, 1), Request(0, 40, 1)], with_ranks(toy_limits(50), 4), ToyCost())
    assert run.outcomes.completed.tolist() == [False, True]
