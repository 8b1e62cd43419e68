"""Prefix caching, tiers, blending and routing, on cases worked out by hand."""

import pytest
from toy_engine import PS, ToyCost, run_toy, toy_limits

from inferplan.physics.replica import Caching, Pool, Tier
from inferplan.workloads import Request

A, B, C, D = (1, 40), (2, 40), (3, 40), (4, 40)
ROOMY = (Tier(10**6, 0),)
APART_PS = 10**6


def prompt(*pieces, unique=4, output=1, output_id=None):
    return Request(0, sum(tokens for _, tokens in pieces) + unique, output, pieces, output_id)


def serve(requests, caching=None, gap_ps=APART_PS, fleet=None, **limits):
    requests = [request._replace(arrival_s=number * gap_ps * PS) for number, request in enumerate(requests)]
    return run_toy(requests, toy_limits(**limits), ToyCost(step=1, per_token=10), caching=caching, **fleet or {})


def cached(requests, caching=None, **options):
    return serve(requests, caching, **options).outcomes.cached_tokens.tolist()


def test_only_whole_blocks_of_a_leading_match_hit():
    assert cached([prompt(A, B), prompt(A, C), prompt(A, B), prompt(B)], block=16) == [0, 32, 80, 0]
    assert cached([prompt(A), prompt(A)], Caching("off")) == [0, 0]


def test_a_logged_hit_is_granted_by_any_replica_that_caches():
    logged = [Request(0, 100, 1, cached_tokens=tokens) for tokens in (70, 0, 100)]
    assert cached(logged, block=16) == cached(logged, fleet={"replicas": 3, "router": "random"}) == [70, 0, 99]
    assert cached(logged, Caching("off")) == [0, 0, 0]
    outcomes = serve(logged).outcomes
    assert (outcomes.first_token_ps - outcomes.arrival_ps).tolist() == [301, 1001, 11]


def test_the_last_token_is_always_computed():
    assert cached([prompt(A, unique=0)] * 2) == [0, 39]
    assert cached([prompt(A, unique=0)] * 2, block=8) == [0, 32]


def test_the_next_turn_hits_the_answer_but_for_its_last_token():
    first = prompt(A, unique=0, output=10, output_id=9)
    assert cached([first, prompt(A, (9, 10), B)]) == [0, 49]


def test_eviction_takes_the_least_recently_released_and_from_its_end():
    # Of 100 blocks, 88 are cached when C needs 44: A loses its 4 unique ones and its last 28.
    assert cached([prompt(A), prompt(B), prompt(C), prompt(A)], pool_tokens=100)[-1] == 12
    # A hit moves A behind B.
    assert cached([prompt(A), prompt(B), prompt(A), prompt(C), prompt(A)], pool_tokens=100)[-1] == 40


def test_text_that_nobody_shares_still_pushes_a_prefix_out():
    assert cached([prompt(A), prompt(unique=90), prompt(A)], pool_tokens=100) == [0, 0, 10]


@pytest.mark.parametrize(("policy", "hits", "held"), [("vllm", [0, 40, 40], 52), ("llama.cpp", [0, 0, 0], 132)])
def test_requests_in_one_step_share_a_prefix_except_in_llama_cpp_slots(policy, hits, held):
    run = serve([prompt(A)] * 3, gap_ps=0, pool_tokens=1000, policy=policy)
    assert run.outcomes.cached_tokens.tolist() == hits
    assert run.peak_kv_share == held / 1000


@pytest.mark.parametrize("shape", [{"state_bytes": 50}, {"window_bytes_per_token": 1, "window_tokens": 8}])
def test_a_hybrid_model_resumes_only_where_prompts_were_seen_to_fork_or_end(shape):
    pool = Pool(10**6, 4, 1, **shape)
    assert cached([prompt(A, B), prompt(A, C), prompt(A, D)], pool=pool) == [0, 0, 40]
    first = prompt(A, unique=0, output=10, output_id=9)
    assert cached([first, prompt(A, (9, 10), B)], pool=pool) == [0, 48]


def test_reordered_documents_lose_the_prefix_hit_and_keep_the_blend_hit():
    requests = [prompt(A, B, C), prompt(C, A, B)]
    assert cached(requests, Caching("prefix", ROOMY)) == [0, 0]
    assert cached(requests, Caching("blend", ROOMY)) == [0, 120]
    assert cached(requests, Caching("blend-first-miss", ROOMY)) == [0, 120]


def test_an_unseen_document_ends_only_the_first_miss_lookup():
    requests = [prompt(A, B, C), prompt(C, D, A, B)]
    assert cached(requests, Caching("blend", ROOMY))[1] == 120
    assert cached(requests, Caching("blend-first-miss", ROOMY))[1] == 40


@pytest.mark.parametrize(("load_ps", "step_ps"), [(1, 361 + 80 // 10), (20, 1600 + 361 // 10)])
def test_blending_recomputes_a_share_while_it_loads(load_ps, step_ps):
    # 1.15 of 10 layers in full, 15% of the rest and 15% to choose is 39.8% of 80 tokens: 32, and 4 new ones, at 10 ps.
    run = serve([prompt(A, B), prompt(B, A)], Caching("blend", (Tier(1000, load_ps),), 0.15, layers=10))
    assert run.outcomes.first_token_ps[1] - APART_PS == step_ps


def test_a_prefix_that_left_the_gpu_is_loaded_from_the_fastest_tier_that_has_it():
    def last(*tiers):
        run = serve([prompt(A), prompt(unique=50), prompt(A)], Caching("prefix", tiers, layers=1000), pool_tokens=50)
        return run.outcomes.cached_tokens[2], run.outcomes.first_token_ps[2] - 2 * APART_PS

    assert last() == (0, 441)
    assert last(Tier(100, 2), Tier(1000, 5)) == (40, 80)
    assert last(Tier(60, 2), Tier(1000, 5)) == (40, 200)


def routed(requests, router, gap_ps=APART_PS, seed=0):
    fleet = {"replicas": 3, "router": router, "seed": seed}
    return serve(requests, gap_ps=gap_ps, fleet=fleet).outcomes.replica.tolist()


def test_round_robin_ignores_load_and_least_loaded_does_not():
    requests = [prompt(output=10**6 - 10), *[prompt()] * 5]
    assert routed(requests, "round-robin") == [0, 1, 2, 0, 1, 2]
    assert routed(requests, "least-loaded") == [0, 1, 2, 1, 2, 1]


def test_the_random_router_follows_its_seed():
    first, again, other = (routed([prompt()] * 300, "random", seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert all(75 < first.count(replica) < 125 for replica in range(3))


def test_the_cache_aware_router_follows_prefixes_until_a_replica_is_too_busy():
    assert routed([prompt(A), prompt(B), prompt(B), prompt(A), prompt(A)], "cache-aware") == [0, 1, 1, 0, 0]
    assert routed([prompt(A, output=5000)] * 7, "cache-aware", gap_ps=1000) == [0, 0, 0, 0, 0, 1, 1]
