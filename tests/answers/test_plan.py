"""Targets here are set from each card's own predicted speed, so that refitted constants do not change what is shown."""

import csv
import json
import math
import shlex
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import pytest

from inferplan import SLO, Deployment, Hardware, InferplanError, Workload, estimate, plan, simulate
from inferplan.answers.simulate import run_simulation
from inferplan.hardware import load_hardware

MODEL = "llama-3.1-8b"
LOAD = Workload(300, 40, rate=60)
LIGHT = Workload(100, 10, rate=1)
BATCH = SLO.tier("batch")
ALONE = estimate(Deployment(MODEL, "l4", weights="fp8"), 300, 40)
TARGET = SLO(ttft_ms=8 * ALONE.ttft_ms, tok_s=0.5 * ALONE.decode_tok_s)


def quick(workload=LIGHT, slo=BATCH, **arguments):
    return plan(MODEL, workload, slo, **{"top": 1, "weights": "fp8", "kv": "bf16", **arguments})


@pytest.fixture(scope="module")
def aws():
    return plan(MODEL, LOAD, TARGET, providers="aws", top=2)


def test_options_are_ranked_priced_and_different(aws):
    costs = [option.usd_per_hour for option in aws.options]
    assert len(costs) >= 2
    assert costs == sorted(costs)
    kinds = {(option.deployment.hardware.name, option.precision_changes) for option in aws.options}
    assert len(kinds) == len(costs)
    assert any(not option.precision_changes for option in aws.options)
    for option in aws.options:
        assert option.instance.startswith("aws/")
        assert option.usd_per_hour == option.deployment.hourly_usd
        assert option.usd_per_hour == pytest.approx(option.instances * load_hardware(option.instance).usd_per_hour)
        assert option.usd_per_month == pytest.approx(730 * option.usd_per_hour)
        assert option.usd_per_m_output == pytest.approx(option.usd_per_hour / (60 * 40 * 3600) * 1e6)
        assert option.full_usd_per_m_output == pytest.approx(option.usd_per_m_output * option.utilisation)
        assert option.slow_usd_per_hour is None or option.slow_usd_per_hour >= option.usd_per_hour - 1e-9
        assert ("fp8 weights" in option.precision_changes) == (option.deployment.weights == "fp8")
        assert option.simulation.slo_met
    assert json.loads(json.dumps(aws.to_dict(), allow_nan=False))["format_version"] == 1


def test_the_launch_command_carries_what_the_deployment_states(aws):
    for option in aws.options:
        words, deployment = shlex.split(option.launch_command), option.deployment
        stated = {
            "--max-model-len": deployment.max_model_len,
            "--max-num-seqs": deployment.max_num_seqs,
            "--max-num-batched-tokens": deployment.max_batched_tokens,
            "--gpu-memory-utilization": deployment.memory_fraction,
            "--tensor-parallel-size": deployment.tp,
        }
        assert {flag: float(words[words.index(flag) + 1]) for flag in stated} == stated


def test_simulate_reproduces_an_option():
    workload = Workload(300, 40, rate=8)
    (option,) = quick(workload, TARGET, hardware="g6.xlarge").options
    assert simulate(option.deployment, workload, TARGET).to_dict() == option.simulation.to_dict()


def test_every_instance_is_an_option_or_has_a_reason():
    result = plan("llama-3.3-70b", LIGHT, SLO(tok_s=12), providers=["aws", "oci"], top=1)
    reasons = {label: each for each in result.ruled_out for label in each.instances}
    assert reasons["aws/p5e.48xlarge"].cause == "price"
    assert reasons["aws/g6.xlarge"].cause == "memory"
    assert "the weights take 6" in reasons["aws/g6.xlarge"].reason  # 68 GiB in FP8
    assert reasons["aws/p3dn.24xlarge"].cause == "engine"
    assert {"cost", "target"} <= {each.cause for each in result.ruled_out}


def test_any_executor_gives_the_same_plan():
    arguments = {"hardware": ["l4", "l40s"], "top": 2}
    expected = quick(**arguments).to_dict()
    with ThreadPoolExecutor(3) as threads, ProcessPoolExecutor(1, get_context("spawn")) as processes:
        assert quick(executor=threads, **arguments).to_dict() == expected
        assert quick(executor=processes, **arguments).to_dict() == expected


def test_progress_ends_complete_and_can_cancel():
    calls = []
    quick(hardware="l4", progress=lambda *call: calls.append(call))
    assert all(0 <= done <= total for done, total, _ in calls)
    assert calls[-1][0] == calls[-1][1] > 0

    def cancel(done, total, text):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        quick(hardware="l4", progress=cancel)


def test_hardware_may_be_named_in_any_way(tmp_path):
    file = tmp_path / "rack.toml"
    file.write_text('base = "l40s"\ncount = 2\nusd_per_hour = 0.25\n', encoding="utf-8")
    assert quick(hardware="g6.xlarge").options[0].instance == "aws/g6.xlarge"
    assert quick(hardware="4xl40s").options[0].deployment.hardware.count == 4
    assert quick(hardware=["h100", file]).options[0].usd_per_hour == 0.25
    own = quick(hardware=Hardware("mine", 8, 900, 100, usd_per_hour=0.1)).options[0]
    assert (own.instances, own.usd_per_hour) == (2, 0.2)  # 8.5 GiB of weights need two cards


def test_a_blank_price_is_never_zero():
    result = quick(hardware=["p5e.48xlarge", Hardware("mine", 80, 900, 100)])
    assert (result.options, [each.cause for each in result.ruled_out]) == ((), ["price", "price"])
    assert "no price is known" in result.problem
    assert "no spot price is known" in quick(providers="aws", spot=True).problem


def test_prices_can_be_spot_discounted_own_or_bought():
    spot = quick(spot=True).options[0]
    assert spot.usd_per_hour == spot.instances * spot.deployment.hardware.instance.spot_usd_per_hour
    listed = load_hardware("g6.xlarge").usd_per_hour
    assert quick(hardware="g6.xlarge", discount=0.4).options[0].usd_per_hour == pytest.approx(0.6 * listed)
    assert quick(providers="aws", prices={"p5e.48xlarge": 0.01}).options[0].instance == "aws/p5e.48xlarge"
    bought = quick(hardware="rtx-4090", purchase_usd=1752, usd_per_kwh=0.2, lifetime_years=2).options[0]
    assert bought.usd_per_hour == pytest.approx(1752 / (2 * 8760) + 0.45 * 0.2)


def test_a_peak_sizes_the_fleet_and_the_average_prices_it():
    (steady,) = quick(LOAD, TARGET, hardware="g6.xlarge").options
    (peaked,) = quick(LOAD.with_load(rate=20), TARGET, hardware="g6.xlarge", peak=3).options
    assert peaked.instances == steady.instances > 1
    assert peaked.usd_per_m_output == pytest.approx(3 * steady.usd_per_m_output)
    assert quick(LOAD, TARGET, hardware="g6.xlarge", spare=2).options[0].instances == steady.instances + 2
    assert quick(LOAD, hardware="h100", tokens_per_day=340 * 86_400).workload.rate == pytest.approx(1)


def test_no_plan_names_the_limit_and_a_target_that_can_be_met():
    result = quick(slo=SLO(ttft_ms=60_000, tok_s=5000), hardware="g6.xlarge")
    assert result.options == ()
    assert "tok/s (wanted 5000)" in result.problem
    assert "first token" not in result.problem
    assert result.nearest_slo.ttft_ms == 60_000
    assert 0.5 * ALONE.decode_tok_s < result.nearest_slo.tok_s < ALONE.decode_tok_s
    assert simulate(result.nearest.deployment, LIGHT, result.nearest_slo).slo_met


def test_no_plan_names_the_real_cause():
    too_big = plan("kimi-k2", LIGHT, TARGET, hardware="g6e.12xlarge")
    assert "does not fit on 4 GPUs with fp8 weights" in too_big.problem
    assert "Nor does it fit over 4 of them" in too_big.problem
    assert too_big.nearest_slo is None
    assert "longer than the context" in quick(Workload(200_000, 10, rate=1), hardware="h100").problem
    some = quick(Workload(1000, 10, rate=1, spread=0.5), hardware="g6.xlarge", max_model_len=1400)
    assert (some.options, some.nearest_slo.percentile) == ((), pytest.approx(87, abs=3))
    poor = quick(hardware="g6.xlarge", budget_usd=100)
    assert poor.problem.startswith("The budget of $100.00 cannot be met")
    assert poor.nearest.usd_per_month > 100


def test_shared_prefixes_are_routed_to_their_caches():
    workload = Workload(3000, 10, rate=20, prefix_tokens=2900, prefix_groups=8)
    cached, uncached = (quick(workload, hardware="g6.xlarge", reuse=reuse).options[0] for reuse in ("prefix", "off"))
    assert (cached.deployment.router, uncached.deployment.router) == ("cache-aware", "round-robin")
    assert cached.instances < uncached.instances / 3
    assert "--no-enable-prefix-caching" in uncached.launch_command


def test_a_trace_is_sized_for_its_burst(tmp_path):
    times = [*range(0, 6000, 4), *(6000 + n / 60 for n in range(2400)), *range(6100, 12_000, 4)]
    (tmp_path / "log.csv").write_text(
        "timestamp,input_tokens,output_tokens\n" + "".join(f"{time},300,40\n" for time in times), encoding="utf-8"
    )
    trace = Workload.from_trace(tmp_path / "log.csv", time_unit="s")
    (option,) = quick(trace, TARGET, hardware="g6.xlarge").options
    assert trace.rate < 0.5
    assert option.instances > 1
    assert (option.simulation.slo_met, option.simulation.completed) == (True, len(times))


def test_a_trace_holds_where_its_prompts_are_long_though_few(tmp_path):
    rows = [f"{n / 10},20,2\n" for n in range(2400)] + [f"{300 + n / 8},1000,2\n" for n in range(200)]
    (tmp_path / "log.csv").write_text("timestamp,input_tokens,output_tokens\n" + "".join(rows), encoding="utf-8")
    slo = SLO(ttft_ms=2.5 * estimate(Deployment(MODEL, "l4", weights="fp8"), 1000, 2).ttft_ms)
    trace = Workload.from_trace(tmp_path / "log.csv", time_unit="s")
    (option,) = quick(trace, slo, hardware="g6.xlarge").options
    assert not simulate(option.deployment.replace(replicas=1), trace, slo).slo_met
    assert option.simulation.slo_met


def test_a_large_fleet_is_simulated_in_part_and_says_so():
    (option,) = quick(LOAD.with_load(rate=10_000), TARGET, hardware="g6.xlarge").options
    part = option.simulation
    assert part.deployment.replicas < option.deployment.replicas
    assert part.workload.rate / part.deployment.replicas == pytest.approx(10_000 / option.deployment.replicas, 1e-4)
    assert any("at the same load each" in note for note in option.notes)


def test_a_job_is_ranked_by_its_total_and_ends_in_time():
    job, slo = Workload(500, 50, requests=12_000, spread=0.5), SLO(deadline_h=0.06)
    result = quick(job, slo, hardware=["g6.xlarge", "g6e.xlarge"], top=2)
    totals = [option.total_usd for option in result.options]
    assert totals == sorted(totals)
    option = max(result.options, key=lambda each: each.instances)
    assert option.total_usd == pytest.approx(option.hours * option.usd_per_hour)
    assert option.hours * 1.15 <= 0.06 < option.hours * 1.15 * option.instances / (option.instances - 1)
    assert option.simulation.completed < 12_000
    whole = run_simulation(option.deployment, job, slo, itl=False)
    assert whole.duration_s == pytest.approx(3600 * option.hours, rel=0.04)


@pytest.mark.parametrize(("engine", "start"), [("sglang", "sglang"), ("trtllm", "trtllm"), ("llama.cpp", "llama-")])
def test_other_engines(engine, start):
    (option,) = plan(MODEL, LIGHT, BATCH, hardware="g6e.xlarge", engine=engine, top=1).options
    assert option.launch_command.startswith(start)
    assert option.precision_changes == ()  # at the same cost, the checkpoint as it is


def test_thin_evidence_is_pointed_out():
    unknown = Hardware("newcomer", 48, 900, 300, usd_per_hour=0.01)
    result = quick(hardware=[unknown, "h100"], top=2)
    assert not result.options[0].well_measured
    assert result.warnings[0].kind == "thin_evidence"
    assert ("well-measured one is number 2" in result.warnings[0]) == result.options[1].well_measured


def test_csv(aws, tmp_path):
    first = aws.options[0]
    replace(aws, options=(replace(first, instance="=1+1"), *aws.options[1:])).write_csv(tmp_path / "plan.csv")
    with (tmp_path / "plan.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["instance"] for row in rows] == ["'=1+1", *(option.instance for option in aws.options[1:])]
    assert float(rows[0]["ttft_ms_p99"]) == pytest.approx(first.simulation.ttft_ms.p99, abs=1e-3)
    assert (rows[0]["launch_command"], rows[0]["format_version"]) == (first.launch_command, "1")


@pytest.mark.parametrize(
    "bad",
    [
        *({name: -1} for name in ("margin", "spare", "budget_usd", "discount", "purchase_usd", "top", "peak")),
        *({name: "nonsense"} for name in ("providers", "hardware", "weights", "kv", "engine", "reuse", "router")),
        *({name: 5} for name in ("providers", "hardware", "weights", "executor", "progress", "prices", "api_price")),
        {"margin": math.nan},
        {"hardware": []},
        {"purchase_usd": 100},
        {"prices": {"h100": 0}},
        {"hardware": "mi300x", "providers": "aws"},
        {"slo": SLO(deadline_h=1)},
        {"slo": None},
        {"workload": Workload(10, 10, requests=5), "peak": 2},
    ],
    ids=str,
)
def test_bad_input_is_refused(bad):
    with pytest.raises(InferplanError) as raised:
        quick(**bad)
    assert raised.value.argument


def test_a_plan_that_recomputes_more_of_each_document_needs_more_instances():
    load = Workload(4000, 2, rate=6, documents=4, document_tokens=990, document_pool=8)
    ask = {"hardware": "g6e.xlarge", "reuse": "blend-first-miss", "router": "round-robin"}
    little, much = (quick(load, **ask, recompute_share=share).options[0] for share in (0.05, 0.9))
    assert little.instances < much.instances
    assert "--recompute-share 0.9" in much.simulate_command
    assert any("dearer than a prefix cache" in warning for warning in much.warnings)
    with pytest.raises(InferplanError, match="is for blending"):
        quick(load, recompute_share=0.5)
