"""Autoscaled plans, against full replays on other arrivals and against KEDA's schema."""

import shlex
from functools import cache

import jsonschema
import numpy as np
import pytest
import yaml
from command_line import run
from deployed import launch_for

from inferplan import SLO, Autoscaler, Deployment, InferplanError, Workload, plan, simulate
from inferplan.answers.manifests.kubernetes import kubernetes

MODEL, TARGET = "llama-3.1-8b", SLO(ttft_ms=6000, percentile=90)
SEARCH = {"hardware": "g6.xlarge", "weights": "bf16", "kv": "bf16", "top": 1, "disaggregate": False}
HILL = [0.3] * 8 + [0.4, 0.5, 0.65, 0.8, 1, 1.25, 1.5, 1.5, 1, 0.5] + [0.3] * 10
SPIKE = [0.4] * 8 + [1.5] * 2 + [0.4] * 4


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    @cache
    def planned(rates, cold_start_s, **arguments):
        path = tmp_path_factory.mktemp("curve") / "load.csv"
        path.write_text("minute,rps\n" + "".join(f"{10 * at},{rate}\n" for at, rate in enumerate(rates)))
        load = Workload(4000, 3, spread=0.3).with_curve(path)
        return plan(MODEL, load, TARGET, autoscale=True, cold_start_s=cold_start_s, **SEARCH | arguments)

    return lambda rates, *others, **arguments: planned(tuple(rates), *others, **arguments)


@pytest.mark.parametrize("rates", [HILL, SPIKE], ids=["hill", "spike"])
def test_a_full_replay_meets_the_target_in_the_planned_hours(planned, rates):
    result = planned(rates, 60)
    best = result.options[0]
    replay = simulate(
        best.deployment, result.workload.with_load(seed=5), TARGET, autoscaler=best.autoscaler, margin=0.15
    )
    assert replay.slo_met
    assert replay.replica_hours == pytest.approx(np.mean(best.schedule.replicas) * len(rates) / 6, rel=0.05)
    assert replay.usd_per_hour * 730 == pytest.approx(best.usd_per_month, rel=0.05)


def test_scaling_pays_on_a_hill_and_a_longer_cold_start_is_never_cheaper(planned):
    quick, slow = (planned(HILL, cold_start_s).options[0] for cold_start_s in (60, 3000))
    assert quick.usd_per_month < slow.usd_per_month <= slow.fixed_usd_per_month == quick.fixed_usd_per_month
    hourly = quick.deployment.hardware.usd_per_hour
    assert quick.usd_per_month == pytest.approx(np.mean(quick.schedule.instances) * hourly * 730)


def test_a_flat_load_costs_what_a_fixed_fleet_does(planned):
    fixed = plan(MODEL, Workload(4000, 3, spread=0.3, rate=1.5), TARGET, **SEARCH).options[0]
    flat = planned([1.5] * 3, None).options[0]
    assert flat.usd_per_month == flat.fixed_usd_per_month == fixed.usd_per_month
    assert "load is flat" in flat.notes[0]
    assert fixed.schedule is fixed.autoscaler is None


def test_the_budget_is_for_the_scaled_cost(planned):
    best = planned(HILL, 60).options[0]
    assert planned(HILL, 60, budget_usd=best.usd_per_month + 1).options[0].usd_per_month == best.usd_per_month


def test_a_log_is_scaled_on_its_own_arrivals(planned, tmp_path):
    rows = (f"{each.arrival_s},{each.input_tokens},3\n" for each in planned(HILL, 60).workload.generate())
    (path := tmp_path / "log.csv").write_text("arrival_s,input_tokens,output_tokens\n" + "".join(rows))
    log = Workload.from_trace(path)
    best = plan(MODEL, log, TARGET, autoscale=True, cold_start_s=60, **SEARCH).options[0]
    replay = simulate(best.deployment, log, TARGET, autoscaler=best.autoscaler)
    assert replay.slo_met and best.usd_per_month < best.fixed_usd_per_month
    assert replay.replica_hours == pytest.approx(best.schedule.replica_hours, rel=0.05)


def test_hourly_rates_cost_more_than_the_ramp_that_they_stand_for_and_say_so(planned, tmp_path):
    (path := tmp_path / "hourly.csv").write_text("hour,rps\n0,0.3\n1,0.9\n2,1.5\n3,0.9\n")
    hourly = plan(
        MODEL, Workload(4000, 3, spread=0.3).with_curve(path), TARGET, autoscale=True, cold_start_s=60, **SEARCH
    )
    ramp = planned([round(1.5 - abs(at - 12) / 10, 1) for at in range(24)], 60)  # the same mean and peak
    assert ramp.options[0].usd_per_month < hourly.options[0].usd_per_month
    assert ["Finer steps" in " ".join(each.options[0].notes) for each in (hourly, ramp)] == [True, False]


def test_only_a_fleet_that_scales_is_set_beside_a_fixed_one():
    line = f"plan {MODEL} --on g6.xlarge --weights fp8 --kv bf16 --input 2000 --output 2 --tier batch --autoscale"
    flat, scaled = (run(f"{line} --rate 12 {more}").text for more in ("", "--curve daily"))
    assert " fixed " not in flat and "on average, for up to" not in flat
    assert " fixed case " in scaled and "on average, for up to" in scaled and "0-3 h 3-6 h" in scaled


def test_the_replay_command_runs(planned):
    best = planned(HILL, 60).options[0]
    ran = run("", *shlex.split(best.replay_command)[1:])
    assert ran.status == 0 and "Replicas against the load" in ran.text and best.autoscaler.describe() in ran.text


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("plan --rate 1 --cold-start-s 5", "needs --autoscale"),
        ("plan --users 5 --autoscale", "give --rate"),
        ("plan --rate 1 --curve daily --peak 2", "--peak"),
        ("plan --curve daily", "needs the mean --rate"),
        ("plan --rate 1 --curve weekly", "'daily', 'recorded' or a file"),
        ("plan --rate 1 --target-rate 2", "here that is --autoscale"),
        ("simulate --rate 1 --autoscale", "here that is --target-rate"),
        ("simulate --rate 1 --min-replicas 2", "give --target-rate"),
        ("simulate --rate 1 --curve daily --steady", "cannot be --steady"),
    ],
)
def test_flags_that_cannot_work_are_refused(flags, cause):
    ran = run(f"{flags} {MODEL} --on l4")
    assert ran.status == 2 and cause in " ".join(ran.err.split())


def test_pools_are_not_scaled():
    pools = Deployment(MODEL, "8xh100", tp=1, prefill_replicas=1)
    with pytest.raises(InferplanError, match="separate pools"):
        simulate(pools, Workload(100, 10, rate=1), autoscaler=Autoscaler(1, 4, 1))


def closed(schema):
    """Kubernetes drops an unknown key without a word, so here it is an error."""
    if not isinstance(schema, dict):
        return schema
    schema = {key: closed(value) for key, value in schema.items()}
    return (
        schema | {"additionalProperties": False}
        if schema.get("type") == "object" and "properties" in schema
        else schema
    )


def test_the_keda_object_passes_its_schema_and_names_the_replicas(planned, corpus, tmp_path):
    definition = yaml.safe_load((corpus / "production/keda.sh_scaledobjects.yaml").read_text())
    schema = closed(definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"])
    best = planned(HILL, 60).options[0]
    best.write_kubernetes(path := tmp_path / "fleet.yaml")
    spanning = Deployment(MODEL, "p5.48xlarge", tp=8, pp=2, replicas=3, engine="sglang")
    other = kubernetes(spanning, launch_for(spanning), Autoscaler(1, 3, 20)).text
    assert "--enable-metrics" in other
    for text, autoscaler in ((path.read_text(), best.autoscaler), (other, Autoscaler(1, 3, 20))):
        objects = {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text)}
        (scaled,) = (each for (kind, _), each in objects.items() if kind == "ScaledObject")
        jsonschema.validate(scaled, schema)
        spec, target = scaled["spec"], scaled["spec"]["scaleTargetRef"]
        assert objects[target["kind"], target["name"]]["spec"]["replicas"] == autoscaler.max_replicas
        assert (spec["minReplicaCount"], spec["maxReplicaCount"]) == (autoscaler.min_replicas, autoscaler.max_replicas)
        assert float(spec["triggers"][0]["metadata"]["threshold"]) == autoscaler.target_rate
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(scaled | {"spec": spec | {"minReplicas": 1}}, schema)
