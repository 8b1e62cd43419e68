"""Plans whose replicas span machines, and plans with separate prefill and decode pools."""

import csv
import json
import shlex
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from fractions import Fraction
from functools import cache

import pytest
from plan_checks import MARGIN, drawn_load, on_target

from inferplan import SLO, Deployment, InferplanError, Workload, plan
from inferplan.answers.evidence import evidence_for
from inferplan.cli.app import main
from inferplan.notes import kind_of
from inferplan.physics import start
from inferplan.reports import plan as reports
from inferplan.reports.model import Section, Table
from inferplan.trials.parts import Scenario, Size, part_of

P5, P5_USD = "p5.48xlarge", 55.04
LONG_PROMPTS, SMOOTH = Workload(8000, 300, spread=0.5, rate=10), SLO(ttft_ms=3000, tok_s=60)
FP8 = {"hardware": P5, "weights": "fp8", "kv": "fp8"}


@cache
def pooled_plan(**more):
    return plan("llama-3.3-70b", LONG_PROMPTS, SMOOTH, **FP8 | more)


def replayed(option, workload, slo, count=10_000, **changes):
    """Percent on target with the margin, on requests that the planner never saw."""
    load = drawn_load(workload, option.simulation.e2e_ms.mean / 1000, option.deployment.replicas, count)
    return on_target(option.deployment.replace(**changes), workload, load, slo, 1 + MARGIN)


def test_a_model_too_large_for_one_machine_gets_replicas_over_several():
    workload, slo = Workload(8192, 1024, rate=5), SLO.tier("async")
    result = plan("kimi-k2", workload, slo, hardware=P5)
    best = result.options[0]
    # A trillion bytes of weights take more than the 640 GB of one machine.
    assert best.deployment.gpus_per_replica in (16, 24, 32)
    assert best.instances == best.deployment.gpus // 8
    assert best.usd_per_hour == pytest.approx(best.instances * P5_USD)
    assert result.ruled_out == ()
    assert replayed(best, workload, slo, 40_000) >= 99


def test_a_spare_machine_stands_in_for_all_that_its_replica_spans():
    ask = "kimi-k2", Workload(500, 100, rate=1), SLO.tier("async")
    least, spared = (plan(*ask, hardware=P5, top=1, spare_machines=n).options[0] for n in (0, 1))
    assert (least.instances, spared.instances, spared.deployment.replicas) == (2, 4, 2)


def test_a_slow_network_is_the_last_resort_and_only_carries_pipelines():
    ask = "deepseek-r1", Workload(500, 100, rate=1), SLO.tier("async")
    unknown = "lambda/gpu_8x_h100_sxm5"
    (alone,) = plan(*ask, hardware=unknown, top=1).options
    assert (alone.deployment.tp, alone.deployment.pp) == (8, 2)
    assert any("No fast network is known" in warning for warning in alone.warnings)
    assert plan(*ask, hardware=[unknown, P5], top=1).options[0].instance == f"aws/{P5}"
    (told,) = plan(*ask, hardware=[unknown, P5], top=1, network_gb_s=400).options
    assert (told.instance, told.deployment.network_gb_s) == (unknown, 400)


def test_machines_are_joined_where_one_is_too_slow():
    workload = Workload(60_000, 20, rate=0.01)
    formats = FP8 | {"margin": 0, "top": 1, "disaggregate": False}
    one = start(Deployment("llama-3.3-70b", P5, weights="fp8", kv="fp8"), longest_input=60_000, longest_tokens=60_020)
    at_once_ms = one.cost.step_ps(0, 0, [(0, 60_000)]) / 1e9
    (option,) = plan("llama-3.3-70b", workload, SLO(ttft_ms=0.9 * at_once_ms, percentile=90), **formats).options
    assert option.deployment.machines_per_replica > 1
    assert option.simulation.ttft_ms.p50 < 0.9 * at_once_ms


def test_pools_are_listed_beside_the_cheapest_plain_fleet_and_hold():
    result = pooled_plan()
    best, plain = result.options[0], result.without_pools
    assert best.deployment.prefill_replicas and not plain.deployment.prefill_replicas
    assert any(plain is option for option in result.options)
    assert plain.usd_per_hour == pooled_plan(disaggregate=False).options[0].usd_per_hour
    assert best.usd_per_hour == pytest.approx(best.instances * P5_USD) and best.usd_per_hour <= 0.9 * plain.usd_per_hour
    assert 8 * (best.instances - 1) < best.deployment.gpus <= 8 * best.instances
    assert replayed(best, LONG_PROMPTS, SMOOTH) >= 99


def test_neither_pool_is_far_larger_than_it_has_to_be():
    best = pooled_plan().options[0]
    for key in ("replicas", "prefill_replicas"):
        assert replayed(best, LONG_PROMPTS, SMOOTH, 3000, **{key: getattr(best.deployment, key) * 2 // 3}) < 99


def test_the_reason_gives_the_saving_and_the_stalls():
    best, plain = pooled_plan().options[0], pooled_plan().without_pools
    (why,) = (note for note in best.notes if kind_of(note) == "why_pools")
    assert f"save {1 - best.instances / plain.instances:.0%}: without them it takes {plain.instances} of the" in why
    assert "no prompt stalls decoding" in why
    assert best.simulation.itl_ms.p99 < 1000 / 60 < plain.simulation.itl_ms.p99


def test_pools_are_never_the_well_measured_choice():
    plain = Deployment("deepseek-r1", "8xb200")
    levels = [evidence_for(each).setup_level for each in (plain, plain.replace(prefill_replicas=1))]
    assert levels == ["measured", "thin"]


def sections(report):
    return [block for block in report.body if isinstance(block, Section)]


def test_tiers_draw_each_fleet_once_and_say_whose_the_pools_are():
    plans = {"realtime": pooled_plan(), "async": pooled_plan(), "batch": pooled_plan(disaggregate=False)}
    report = reports.tiers(plans)
    drawn = [(each.about, len(each.blocks[0].stages)) for each in sections(report) if each.title == "The fleet"]
    assert drawn == [("for realtime and async", 2), ("for batch", 1)]
    assert any(text.startswith("For realtime, separate pools save") for text in report.lead)


def test_a_long_name_is_said_once_and_a_change_of_precision_is_the_last_column_to_go():
    name, found = "nebius/gpu-b200-sxm_8gpu-160vcpu-1792gb", pooled_plan()
    options = tuple(replace(option, instance=name) for option in found.options)
    section = sections(reports.report(replace(found, options=options, without_pools=None)))[0]
    (table,) = (block for block in section.blocks if isinstance(block, Table))
    assert (section.about, table.rows[0][0]) == (f"each on {name}", f"{options[0].instances} instances")
    assert table.headers[table.drop[-1]].startswith("Weights")


def test_pools_that_save_little_are_listed_only_on_request():
    ask = "llama-3.1-8b", Workload(500, 200, rate=20), SLO.tier("realtime")
    free, forced = (plan(*ask, **FP8, disaggregate=choice) for choice in (None, True))
    assert free.without_pools is None and not any(option.deployment.prefill_replicas for option in free.options)
    assert all(option.deployment.prefill_replicas for option in forced.options)
    assert forced.without_pools.usd_per_hour == free.options[0].usd_per_hour
    assert "save nothing" in forced.options[0].notes[0]


def test_each_pool_has_its_own_spares():
    spared = pooled_plan(spare=1, top=1).options[0]
    deployment = spared.deployment
    lost = {"replicas": deployment.replicas - 1, "prefill_replicas": deployment.prefill_replicas - 1}
    assert replayed(spared, LONG_PROMPTS, SMOOTH, **lost) >= 99


def test_users_and_speculation_on_pools(tmp_path):
    workload, slo = Workload(4000, 400, spread=0.5, users=200, think_s=10), SLO(ttft_ms=3000, tok_s=50)
    result = plan("deepseek-r1", workload, slo, hardware="p6-b200.48xlarge", kv="fp8", disaggregate=True, top=1)
    best = result.options[0]
    assert best.deployment.prefill_replicas and best.deployment.speculative == "mtp"
    assert result.without_speculation.deployment.speculative is None
    assert result.without_speculation.cost_usd > best.cost_usd
    assert replayed(best, workload, slo) >= 99
    best.write_kubernetes(tmp_path / "fleet.yaml")
    assert "--acceptance-length." in (tmp_path / "fleet.yaml").read_text()


def test_the_check_command_gives_the_same_figures(capsys):
    best = pooled_plan().options[0]
    assert main([*shlex.split(best.simulate_command)[1:], "--json"]) == 0
    again = json.loads(capsys.readouterr().out)
    assert (again["ttft_ms"]["p99"], again["usd_per_hour"]) == (best.simulation.ttft_ms.p99, best.usd_per_hour)


def test_an_executor_finds_the_same_pools():
    with ProcessPoolExecutor(1) as executor:
        spread = plan("llama-3.3-70b", LONG_PROMPTS, SMOOTH, **FP8, executor=executor)
    assert spread.to_dict() == pooled_plan().to_dict()


def test_the_spreadsheet_has_the_prefill_pool(tmp_path):
    pooled_plan().write_csv(tmp_path / "plan.csv")
    first = next(csv.DictReader((tmp_path / "plan.csv").read_text().splitlines()))
    gpus = int(first["prefill_replicas"]) * int(first["prefill_tp"]) + int(first["replicas"]) * int(first["tp"])
    assert gpus == int(first["gpus"])


def test_a_part_of_a_large_fleet_never_has_more_than_its_share_of_prefill():
    workload = Workload(1000, 300, rate=3000)
    deployment = Deployment("llama-3.1-8b", "h100", replicas=211, prefill_replicas=97)
    spec = start(deployment, longest_input=1000, longest_tokens=1300).spec()
    part = part_of(Scenario(spec, 211, "round-robin", workload), Size(250, 32))
    assert part.replicas < 32
    assert 0.98 <= Fraction(part.spec.prefill.replicas_for(part.replicas), part.replicas) / Fraction(97, 211) <= 1


def test_a_ram_cache_shrinks_a_fleet_whose_prefixes_outgrow_the_pool():
    workload = Workload(8000, 30, prefix_tokens=7500, prefix_groups=300, rate=10)
    ask = {"hardware": "g6e.xlarge", "weights": "bf16", "kv": "bf16", "top": 1}
    without, cached = (
        plan("llama-3.1-8b", workload, SLO(2000), **ask, ram_cache_gib=gib).options[0] for gib in (0, 400)
    )
    assert cached.deployment.ram_cache_gib == 400 and cached.instances < without.instances
    assert "--ram-cache-gib 400" in cached.simulate_command


@pytest.mark.parametrize(
    ("workload", "more", "cause"),
    [
        (Workload(500, 100, requests=1000), {"disaggregate": True}, "is for a service"),
        (Workload(500, 100, rate=1), {"disaggregate": True, "engine": "llama.cpp"}, "no separate prefill pool"),
        (Workload(500, 100, rate=1), {"disaggregate": "yes"}, "disaggregate"),
        (Workload(500, 100, rate=1), {"network_gb_s": -1}, "network_gb_s"),
        (Workload(500, 100, rate=1), {"ram_cache_gib": "lots"}, "ram_cache_gib"),
    ],
)
def test_what_cannot_be_planned_is_refused(workload, more, cause):
    with pytest.raises(InferplanError, match=cause):
        plan("llama-3.1-8b", workload, SLO.tier("batch"), hardware=P5, **more)
