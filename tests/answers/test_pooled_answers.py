"""Every answer but a plan, for replicas that span machines and for separate pools."""

import csv
import json

import numpy as np
import pytest
from command_line import run

from inferplan import Deployment, InferplanError, Workload, calibrate, estimate, price, simulate
from inferplan.answers.compare import capacity
from inferplan.answers.pool_advice import advice_for
from inferplan.answers.routers import compare_routers
from inferplan.answers.simulate import run_simulation
from inferplan.hardware import load_hardware
from inferplan.workloads import Request

SMALL, LARGE, HUGE = "llama-3.1-8b", "llama-3.3-70b", "kimi-k2"
POOLS = Deployment(SMALL, "p5.48xlarge", tp=1, replicas=5, prefill_replicas=4, max_num_seqs=16)


@pytest.mark.parametrize(
    ("lengths", "changes", "changed"),
    [
        ((8000, 20), {}, ["prefill_replicas"] * 2),
        ((200, 300), {}, ["replicas"] * 2),
        ((2000, 20), {"network_gb_s": 0.5}, ["kv", "network_gb_s"]),
    ],
)
def test_advice_gains_what_it_says_in_a_full_run(lengths, changes, changed):
    load = Workload(*lengths, users=400, requests=1500)
    before = simulate(POOLS.replace(**changes), load, steady=True)
    advice = advice_for(before)
    assert len(advice) == len(changed)
    for each, key in zip(advice, changed, strict=True):
        assert key in each.changes
        gain = simulate(each.deployment, load, steady=True).requests_per_s / before.requests_per_s
        assert each.gain == pytest.approx(gain, rel=0.15)
        assert "same GPUs" not in each.action or each.deployment.hourly_usd == before.usd_per_hour


def test_simulate_names_the_pool_that_binds_and_its_advice_meets_the_target():
    line = f"simulate {SMALL} --on 8xh100 --tp 1 --prefill-replicas 1 --rate 9 --input 6000 --output 50 --ttft-ms 2000"
    ran = run(f"{line} --requests 300")
    assert ran.status == 1
    assert "The prefill pool binds" in ran.text
    assert "1 prefill replica of h100-sxm → 7 decode replicas of h100-sxm" in ran.text
    command = next(row for row in ran.out.splitlines() if row.startswith("  inferplan "))
    assert run(command.removeprefix("  inferplan ")).status == 0


@pytest.mark.parametrize(
    ("lengths", "changes", "rate"), [((8000, 20), {}, 45), ((2000, 20), {"network_gb_s": 0.5}, 12)]
)
def test_an_overloaded_part_is_past_its_limit_and_the_last_advice_is_enough(lengths, changes, rate):
    load = Workload(*lengths, rate=rate, requests=600)
    before = simulate(POOLS.replace(**changes), load)
    assert before.overloaded
    assert before.pools.loads[before.pools.binds] == pytest.approx(rate / before.requests_per_s, rel=0.15)
    assert not simulate(advice_for(before)[-1].deployment, load).overloaded


def test_advice_that_would_leave_it_overloaded_says_so():
    line = f"simulate {SMALL} --on p5.48xlarge --prefill-replicas 1 --network-gb-s 0.5 --input 2000 --output 20"
    halved, faster = (
        run(f"{line} --rate 12 --requests 100").text.split("Keep the KV cache in fp8")[1].split("Use a net")
    )
    assert "still too little" in halved and "still too little" not in faster


def test_a_layout_left_to_the_default_is_one_that_can_take_a_hand_off():
    assert Deployment("deepseek-r1", "16xh100").pp == 2
    pools = Deployment("deepseek-r1", "16xh100", prefill_replicas=1)
    assert (pools.tp, pools.pp, pools.gpus) == (16, 1, 32) and estimate(pools).fits
    with pytest.raises(InferplanError, match="cannot hand a KV cache"):
        pools.replace(pp=2)


def test_the_flag_for_pools_of_another_command_leads_to_this_one_s():
    assert "here that is --prefill-replicas" in run(f"simulate {SMALL} --on 8xh100 --disaggregate").err
    assert "here that is --disaggregate" in run(f"plan {SMALL} --prefill-replicas 2").err


def test_there_is_no_advice_with_room_to_spare_and_none_that_slows_a_slow_stream():
    line = f"simulate {SMALL} --on h100 --replicas 3 --prefill-replicas 1 --input 6000 --output 50 --requests 60"
    easy, slow = run(f"{line} --rate 0.5"), run(f"{line} --rate 9 --tok-s 900")
    assert "would bind first" in easy.text
    assert "Only the decode pool sets a user's speed" in slow.text
    assert "could carry" not in easy.text + slow.text


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
@pytest.mark.parametrize(("network_gb_s", "tokens"), [(0.5, 1000), (0.5, 8000), (20, 8000), (400, 3000)])
def test_a_batch_s_first_token_is_that_of_the_last_to_land(engine, network_gb_s, tokens):
    deployment = Deployment(LARGE, "p5.48xlarge", prefill_replicas=1, network_gb_s=network_gb_s, engine=engine)
    slowest_ms = simulate(deployment, Workload(tokens, 5, requests=12)).ttft_ms.percentile(100)
    assert estimate(deployment, tokens, 5, batch=12).ttft_ms == pytest.approx(slowest_ms, rel=0.15)


def test_an_estimate_has_each_pool_s_own_memory_and_limits():
    pools = Deployment(LARGE, "h200", tp=2, prefill_replicas=1, prefill_tp=4, prefill_hardware="h100")
    both, alone = estimate(pools, 8192), estimate(Deployment(LARGE, "h100", tp=4), 8192)
    assert both.prefill_pool.memory == alone.memory
    assert both.memory.weights_gib == pytest.approx(2 * alone.memory.weights_gib, rel=0.01)
    assert both.roofline.of_prefill_pool.bandwidth_gb_s == 3350
    assert f"{8192 * 320 * 1024 / 1e9:.2f} GB of KV cache" in " ".join(both.explanation)


def test_decode_replicas_that_share_a_prefill_one_cost_what_it_can_feed():
    pools = Deployment(SMALL, "h100", replicas=6, prefill_replicas=1)
    served = simulate(pools, Workload(8000, 20, users=24, requests=200), steady=True)
    assert estimate(pools, 8000, 20, batch=4).usd_per_m_output == pytest.approx(served.usd_per_m_output, rel=0.1)


def test_an_estimate_says_what_crosses_which_network():
    ran = run(f"estimate {HUGE} --on 16xh100")
    assert "16xh100-sxm is taken as 2 machines of 8" in ran.text
    assert "InfiniBand at 400 GB/s a machine (assumed) carries pipeline hops" in ran.text
    # A hidden state and a residual of 7,168 values in 16 bits, a slice from each of eight GPUs.
    assert f"sends {2 * 7168 * 2 / 8 / 1000:.2f} kB" in ran.text


@pytest.mark.parametrize(
    ("hardware", "label"),
    [
        ("h100", "h100-sxm"),
        ("8xh100", "16xh100-sxm"),
        ("p5.48xlarge", "aws/p5.48xlarge"),
        ("p5.4xlarge", "aws/p5.48xlarge"),
    ],
)
def test_a_model_too_large_for_a_machine_is_offered_two(hardware, label):
    (remedy,) = (each for each in estimate(Deployment(HUGE, hardware)).remedies if each.kind == "machines")
    fixed = Deployment(HUGE, hardware).replace(**remedy.changes)
    assert (fixed.hardware.label, fixed.machines_per_replica, fixed.weights) == (label, 2, "fp8")
    assert estimate(fixed).fits


def test_pools_too_large_for_a_machine_each_are_offered_two_without_a_pipeline():
    pools = Deployment("deepseek-r1", "16xh100", tp=8, prefill_replicas=1)
    (remedy,) = (each for each in estimate(pools).remedies if each.kind == "machines")
    fixed = pools.replace(**remedy.changes)
    assert (fixed.tp, fixed.pp, fixed.prefill_tp) == (16, 1, 16) and estimate(fixed).fits


def test_machines_with_no_fast_network_are_not_offered_by_the_pair():
    assert "machines" not in [each.kind for each in estimate(Deployment(HUGE, "g6e.48xlarge")).remedies]


def test_a_prefill_pool_that_does_not_fit_gets_more_gpus_and_the_decode_pool_none():
    pools = Deployment(LARGE, "h100", tp=4, prefill_replicas=2, prefill_tp=1)
    assert {"prefill_tp": 2} in [each.changes for each in estimate(pools).remedies]


@pytest.mark.parametrize(
    ("counts", "lengths", "limit"),
    [((2, 3), (4000, 40), "prefill pool"), ((4, 2), (300, 60), "batch limit")],
)
def test_a_price_is_what_the_whole_fleet_gives(counts, lengths, limit):
    pools = Deployment(
        SMALL, "h200", prefill_replicas=counts[0], replicas=counts[1], prefill_hardware="a100", max_num_seqs=8
    )
    bills = [count * load_hardware(name).usd_per_hour for count, name in zip(counts, ("a100", "h200"), strict=True)]
    result = price(pools, *lengths)
    point = result.tiers["batch"]
    assert (result.limits["batch"], result.curve[0].users) == (limit, 1)
    assert point.input_share == pytest.approx(bills[0] / sum(bills))
    for users in (point.users, 4 * point.users):
        whole = simulate(pools, Workload(*lengths, users=users, requests=1000), steady=True)
        assert point.usd_per_m_output == pytest.approx(sum(bills) / 3600 / whole.output_tok_s * 1e6, rel=0.06)


def test_a_price_refuses_a_ratio_that_it_cannot_cut_down():
    with pytest.raises(InferplanError, match="round it"):
        price(Deployment(SMALL, "h100", replicas=1000, prefill_replicas=999))


def test_caches_and_routers_are_those_of_the_prefill_pool():
    pools = Deployment(SMALL, "l40s", prefill_replicas=3, max_num_seqs=8)
    load = Workload(6500, 10, rate=2, requests=300, prefix_tokens=6000, prefix_groups=60)
    routed = compare_routers(pools, load).simulations
    assert routed["cache-aware"].cached_share > 1.3 * routed["random"].cached_share
    one, shared = pools.replace(prefill_replicas=1), Workload(2500, 5, prefix_tokens=2000, prefix_groups=1, rate=1)
    crowd = simulate(one, shared.with_load(users=40, requests=400), steady=True)
    assert capacity(one, shared) == pytest.approx(crowd.requests_per_s, rel=0.15)


def test_the_files_of_a_run_tell_the_pools_apart(tmp_path):
    pools = Deployment(SMALL, "h100", replicas=2, prefill_replicas=2, max_model_len=9000)
    requests = [Request(arrival_s, tokens, 5) for arrival_s, tokens in ((9, 8000), (0, 1000), (3, 9500), (6, 4000))]
    result = run_simulation(pools, Workload(9500, 5), requests=requests)
    result.write_csv(tmp_path / "rows.csv")
    rows = list(csv.DictReader((tmp_path / "rows.csv").read_text().splitlines()))
    assert (rows[2]["prefill_replica"], rows[2]["transfer_ms"]) == ("", "")
    del rows[2]
    assert {row["prefill_replica"] for row in rows} <= {"2", "3"}
    tokens, transfers_ms = (np.array([float(row[name]) for row in rows]) for name in ("input_tokens", "transfer_ms"))
    # 128 KiB a token over NVLink's 450 GB/s at 70%, and half a millisecond.
    assert transfers_ms == pytest.approx(0.5 + tokens * 128 * 1024 / 315e6, rel=0.02)

    result.write_timeline(tmp_path / "steps.json")
    events = json.loads((tmp_path / "steps.json").read_text())["traceEvents"]
    names = [(event["pid"], event["args"]["name"].split()[0]) for event in events if event["name"] == "process_name"]
    roles = dict(names)
    assert len(roles) == len(names)
    steps = [event for event in events if "steps" in event.get("args", {})]
    assert {(roles[event["pid"]], event["name"]) for event in steps} == {("prefill", "prefill"), ("decode", "decode")}


def bench_report(path, served, users):
    figures = {"mean_ttft_ms": served.ttft_ms.mean, "mean_tpot_ms": served.tpot_ms.mean, "max_concurrency": users}
    totals = {"total_input_tokens": 1000 * served.completed, "total_output_tokens": 50 * served.completed}
    counts = {"completed": served.completed, "num_prompts": served.completed, "duration": served.duration_s}
    about = {"backend": "vllm", "request_rate": "inf", "output_throughput": served.output_tok_s}
    path.write_text(json.dumps(figures | totals | counts | about))
    return path


def test_calibrating_pools_takes_one_kind_of_hardware(tmp_path):
    pools = {"engine": "vllm", "replicas": 2, "prefill_replicas": 1}
    slow = Deployment(SMALL, "h100", **pools)
    runs = {
        users: simulate(slow, Workload(1000, 50, users=users, requests=4 * users), margin=0.25) for users in (1, 4, 8)
    }
    reports = [bench_report(tmp_path / f"{users}.json", served, users) for users, served in runs.items()]
    learned = calibrate(reports, model=SMALL, hardware="h100", **pools)
    assert learned.median_error_after["tpot_ms"] < 0.05 < learned.median_error_before["tpot_ms"]
    with pytest.raises(InferplanError, match="one kind of hardware"):
        calibrate(reports, model=SMALL, hardware="h100", prefill_hardware="l40s", **pools)


def test_instances_are_listed_with_their_fabric():
    assert "EFA 400" in run("list instances p5.48xlarge").text
    listed = {each["label"]: each for each in run("list instances aws h100 --json").json["instances"]}
    networks = [
        (listed[f"aws/p5.{size}"]["fabric"], listed[f"aws/p5.{size}"]["network_gb_s"])
        for size in ("48xlarge", "4xlarge")
    ]
    assert networks == [("efa", 3200 / 8), (None, None)]
    assert {each["fabric"] for each in run("list instances infiniband --json").json["instances"]} == {"infiniband"}
