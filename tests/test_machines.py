"""Replicas that span machines, and deployments with a prefill pool."""

import random
from itertools import pairwise

import pytest

from inferplan import Deployment, InferplanError, Workload, estimate, simulate
from inferplan.deployment.placement import Replicas, machines_for, seats
from inferplan.hardware import load_hardware
from inferplan.notes import kind_of

SMALL, LARGE, HUGE = "llama-3.1-8b", "llama-3.3-70b", "kimi-k2"
ENGINES = ("vllm", "sglang", "trtllm")


def kinds(notes):
    return [kind_of(note) for note in notes]


def test_a_replica_spans_two_instances_and_pays_for_both():
    deployment = Deployment(HUGE, "p5.48xlarge", tp=8, pp=2, replicas=3)
    assert (deployment.gpus, deployment.machines) == (48, 6)
    assert deployment.hourly_usd == pytest.approx(6 * load_hardware("p5.48xlarge").usd_per_hour)
    assert "EFA at 400 GB/s" in " ".join(deployment.notes)
    assert estimate(deployment).fits


def test_sixteen_cards_are_two_machines_of_eight():
    small, huge = Deployment(LARGE, "16xh100"), Deployment(HUGE, "16xh100")
    assert (small.tp, small.pp, small.replicas, small.machines) == (8, 1, 2, 2)
    assert (huge.tp, huge.pp, huge.replicas, huge.machines) == (8, 2, 1, 2)
    assert "2 machines of 8" in " ".join(small.notes)
    assert small.hourly_usd == pytest.approx(16 * load_hardware("h100").usd_per_hour)
    assert load_hardware(small.hardware.label) == small.hardware


@pytest.mark.parametrize(("name", "machines"), [("64xh100", 8), ("10xl40s", 1), ("12xh100", 2), ("72xgb200", 18)])
def test_how_many_machines_a_name_means(name, machines):
    assert load_hardware(name).machines == machines


def test_an_instance_with_no_known_fabric_is_not_given_one():
    plain, fast = Deployment(LARGE, "g6e.48xlarge", tp=16), Deployment(LARGE, "g6e.48xlarge", tp=16, network_gb_s=50)
    assert "network" in kinds(plain.warnings)
    assert "network" not in kinds(fast.warnings)
    assert estimate(plain).tpot_ms > 1.5 * estimate(fast).tpot_ms


def test_an_all_reduce_between_machines_costs_what_nccl_measured():
    """80 layers with two each, at 38 microseconds for 64 KiB over InfiniBand."""
    decode = estimate(Deployment(LARGE, "h100", tp=16), batch=4).roofline.decode
    assert decode.time_shares["GPU links"] * decode.step_ms == pytest.approx(160 * 0.038, rel=0.35)


def test_a_rack_is_one_nvlink_domain():
    rack = Deployment(HUGE, "gb200", tp=1, attention_dp=32, ep=32)
    assert estimate(rack.replace(network_gb_s=1)).tpot_ms == estimate(rack).tpot_ms
    assert kinds(rack.replace(network_gb_s=1).warnings) == ["unused_network"]


@pytest.mark.parametrize(
    "layout",
    [
        {"tp": 16},
        {"tp": 8, "pp": 2},
        {"tp": 1, "attention_dp": 16, "ep": 16},
        *({"tp": 8, "prefill_replicas": 1, "engine": engine} for engine in ENGINES),
    ],
)
def test_a_slower_network_is_never_faster(layout):
    deployments = [Deployment("deepseek-v3", "h200", network_gb_s=gb_s, **layout) for gb_s in (1000, 400, 30, 20, 2)]
    for users in (1, 24):
        runs = [simulate(each, Workload(3000, 40, users=users, requests=5 * users, spread=0.3)) for each in deployments]
        waits = [run.e2e_ms.mean for run in runs]
        # With many users, a slightly longer step also reshuffles who shares the next.
        assert all(slower >= quicker * (1 if users == 1 else 0.99) for quicker, slower in pairwise(waits))
        assert waits[-1] > 1.05 * waits[0]


def test_no_attention_rank_passes_its_token_budget():
    deployment = Deployment("deepseek-v3", "8xh200", tp=1, attention_dp=8, ep=8, max_batched_tokens=2048)
    run = simulate(deployment, Workload(16_000, 200, users=16, requests=48, spread=0.2))
    legal = estimate(deployment, input_tokens=2048, cached_tokens=16_000, batch=8)
    assert run.itl_ms.percentile(100) < 1.15 * legal.ttft_ms


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("model", [LARGE, "qwen3.8-27b", "gpt-oss-120b"])
def test_with_instant_transfer_one_user_sees_the_plain_latencies(model, engine):
    plain = Deployment(model, "p5.48xlarge", tp=8, engine=engine, network_gb_s=1e9)
    alone = Workload(4000, 100, users=1, requests=3)
    one, two = simulate(plain, alone), simulate(plain.replace(prefill_replicas=1), alone)
    hand_shake_ms = two.pools.transfer_ms.mean
    assert hand_shake_ms < 1
    assert 0 <= two.ttft_ms.mean - one.ttft_ms.mean < one.tpot_ms.mean + hand_shake_ms + 0.001
    assert two.tpot_ms.mean == pytest.approx(one.tpot_ms.mean)


@pytest.mark.parametrize("engine", ENGINES)
def test_estimate_and_simulate_agree_on_pools(engine):
    deployment = Deployment(LARGE, "g6e.12xlarge", prefill_replicas=1, engine=engine, prefill_batched_tokens=2048)
    run, quick = simulate(deployment, Workload(5000, 50, users=1, requests=1)), estimate(deployment, 5000, 50)
    assert (quick.ttft_ms, quick.tpot_ms) == pytest.approx((run.ttft_ms.mean, run.tpot_ms.mean), rel=1e-3)


def test_a_transfer_takes_its_bytes_over_the_network():
    """8,192 tokens of 320 KiB, over 400 GB/s at 70%, and half a millisecond."""
    deployment = Deployment(LARGE, "p5.48xlarge", prefill_replicas=1)
    run = simulate(deployment, Workload(8192, 10, users=1, requests=2))
    assert run.pools.transfer_ms.mean == pytest.approx(0.5 + 8192 * 320 * 1024 / 280e6, rel=0.2)


@pytest.mark.parametrize(
    ("lengths", "network_gb_s", "binds"),
    [((8000, 20), None, "prefill"), ((200, 600), None, "decode"), ((2000, 20), 0.5, "transfer")],
)
def test_the_part_that_binds_is_the_one_whose_doubling_helps_most(lengths, network_gb_s, binds):
    base = Deployment(
        SMALL, "p5.48xlarge", tp=1, replicas=5, prefill_replicas=4, max_num_seqs=16, network_gb_s=network_gb_s
    )
    load = Workload(*lengths, users=200, requests=1500, spread=0.3)
    doubled = {
        "prefill": base.replace(prefill_replicas=8),
        "decode": base.replace(replicas=10),
        "transfer": base.replace(network_gb_s=4 * base.topology.network_gb_s),
    }
    rates = {part: simulate(each, load).requests_per_s for part, each in doubled.items()}
    assert simulate(base, load).pools.binds == max(rates, key=rates.get) == binds


def test_pools_share_machines_and_may_differ_in_hardware():
    shared = Deployment(SMALL, "8xh100", tp=2, prefill_replicas=2, prefill_tp=1)
    assert (shared.replicas, shared.gpus, shared.machines, shared.hands_off_over_network) == (3, 8, 1, False)
    unlike = Deployment(LARGE, "h200", tp=2, replicas=3, prefill_replicas=1, prefill_tp=4, prefill_hardware="h100")
    prices = [load_hardware(name).usd_per_hour for name in ("h200", "h100")]
    assert unlike.gpus == 10
    assert unlike.hourly_usd == pytest.approx(6 * prices[0] + 4 * prices[1])


@pytest.mark.parametrize("seed", range(50))
def test_seats_never_overlap_and_fill_the_machines_that_are_paid_for(seed):
    draw = random.Random(seed)
    pools = [Replicas(draw.randint(1, 9), draw.choice([1, 2, 3, 4, 6, 8, 16])) for _ in range(draw.randint(1, 2))]
    taken = []
    for pool, its in zip(pools, seats(8, pools), strict=True):
        assert len(its) == pool.count
        assert all(seat.first_gpu + min(8, pool.gpus_each) <= 8 for seat in its)
        taken += [8 * seat.machine + seat.first_gpu + gpu for seat in its for gpu in range(pool.gpus_each)]
    assert len(set(taken)) == len(taken)
    assert len({gpu // 8 for gpu in taken}) == machines_for(8, pools)


@pytest.mark.parametrize(
    ("hardware", "arguments", "argument", "cause"),
    [
        ("h100", {"prefill_replicas": 1, "replicas": 0}, "replicas", "needs a decode pool"),
        ("h100", {"prefill_tp": 2}, "prefill_tp", "needs prefill_replicas"),
        ("h100", {"prefill_replicas": 1, "prefill_tp": 3}, "prefill_tp", "prefill_tp=3 does not divide"),
        ("h100", {"prefill_replicas": 1, "prefill_hardware": "mi300x"}, "prefill_hardware", "one cache format"),
        ("h100", {"prefill_replicas": 1, "prefill_hardware": "t4", "kv": "fp8"}, "kv", "one cache format"),
        ("h100", {"prefill_replicas": 1, "engine": "llama.cpp"}, "prefill_replicas", "no separate prefill pool"),
        ("p5.48xlarge", {"tp": 4, "pp": 3}, "tp", "does not divide machines of 8"),
        ("2xh100", {"tp": 4}, "tp", "write 4xh100"),
    ],
)
def test_what_cannot_run_gets_one_line(hardware, arguments, argument, cause):
    with pytest.raises(InferplanError, match=cause) as refusal:
        Deployment(SMALL, hardware, **arguments)
    assert refusal.value.argument == argument


def test_a_prefill_pool_that_does_not_fit_is_named():
    result = estimate(Deployment(LARGE, "h100", tp=4, prefill_replicas=1, prefill_tp=1))
    assert not result.fits
    assert "the prefill pool is" in result.problem
