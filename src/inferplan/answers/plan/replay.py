"""The simulation that an option shows, and the command that gives it again."""

from dataclasses import replace
from typing import Any

from inferplan import settings
from inferplan.answers.plan.candidates import with_replicas
from inferplan.answers.plan.demand import Demand
from inferplan.answers.simulate import Simulation, is_steady_by_default, run_simulation
from inferplan.deployment import Deployment
from inferplan.errors import InferplanError
from inferplan.hardware import Hardware, load_hardware
from inferplan.models import Model
from inferplan.models.catalog import catalog_model, catalog_names
from inferplan.physics import Started
from inferplan.trials.parts import Scenario, part_of
from inferplan.trials.trial import CONFIRMED_SIZE, confirming
from inferplan.workloads import SLO

_LEAST_REQUESTS = 1000
_MOST_BY_DEFAULT = 2400
_MOST_STATED = 20_000
_LIFETIMES = 8


def shown_simulation(started: Started, demand: Demand) -> Simulation:
    """Without the margin. It starts cold, as `simulate` does at a rate, unless the start would colour the run."""
    deployment = started.deployment
    scenario = Scenario(started.spec(), deployment.replicas, deployment.router, demand.workload)
    part = part_of(scenario, CONFIRMED_SIZE)
    workload = part.workload
    if not (workload.is_replay or (workload.is_trace and workload.count <= _MOST_STATED)):
        usual = min(workload.count, _MOST_STATED if workload.requests and not workload.is_trace else _MOST_BY_DEFAULT)
        count = max(usual, _LEAST_REQUESTS, round(_LIFETIMES * part.in_flight, -2))
        workload = workload if count == workload.count else workload.with_load(requests=count)
    steady = not workload.is_replay and bool(workload.users or workload.has_sharing or workload.is_trace)
    shown = _simulate(started, replace(part, workload=workload), demand.slo, steady=steady)
    if shown.slo_met or workload.is_replay:
        return shown
    # With little or no margin, so short a run can be unlucky.
    return _simulate(started, confirming(scenario), demand.slo, steady=True)


def _simulate(started: Started, part: Scenario, slo: SLO, *, steady: bool) -> Simulation:
    deployment = with_replicas(started.deployment, part.replicas)
    if part.spec.prefill:
        deployment = _with_pools(started.deployment, part.spec.prefill.replicas_for(part.replicas), part.replicas)
    return run_simulation(deployment, part.workload, slo, steady=steady, started=started)


def _with_pools(fleet: Deployment, prefill: int, decode: int) -> Deployment:
    """A part of the fleet pays for its share."""
    part = fleet.replace(replicas=decode, prefill_replicas=prefill)
    if decode == fleet.replicas:
        return part
    return part.replace(usd_per_hour=round((fleet.hourly_usd or 0) * decode / fleet.replicas, 4))


def simulate_command(simulation: Simulation, model: str | None, profile: str | None) -> str | None:
    """None where something was given as an object or an upload, which no flag can name."""
    values = simulate_settings(simulation)
    if model is None or values is None or (simulation.deployment.profile and profile is None):
        return None
    values = {"model": model, **values, "profile": profile}
    return settings.command_line("simulate", settings.pick(*values), values)


def simulate_settings(simulation: Simulation) -> dict[str, Any] | None:
    """Those that give it again, but for the model and the profile."""
    deployment, workload, slo = simulation.deployment, simulation.workload, simulation.slo
    load, listed = workload.stated, _as_listed(deployment.hardware)
    if load is None or listed is None:
        return None
    values = {"hardware": deployment.hardware.label, **deployment.stated, **load, "profile": None}
    if deployment.draft_model:
        values["draft_model"] = name_of(deployment.draft_model)
        if values["draft_model"] is None:
            return None
    if listed.usd_per_hour != deployment.hardware.usd_per_hour:
        values["usd_per_hour"] = deployment.hourly_usd and float(f"{deployment.hourly_usd:.12g}")
    if simulation.steady != is_steady_by_default(workload):
        values["steady"] = simulation.steady
    if simulation.autoscaler:
        values |= {key: value for key, value in simulation.autoscaler.to_dict().items() if key != "max_replicas"}
        values["steady"] = None
    if slo:
        limits = {"tier": slo.name} if slo.name else {key: getattr(slo, key) for key in ("ttft_ms", "tok_s", "e2e_s")}
        values |= limits | {
            "deadline_h": slo.deadline_h,
            "percentile": None if slo.percentile == 99 else slo.percentile,
        }
    return values | {key: None for key in ("pp", "ep", "attention_dp") if values.get(key) == 1}


def name_of(model: Model) -> str | None:
    """What a command can load it by."""
    in_catalog = model.name in catalog_names() and catalog_model(model.name) == model
    return model.ollama_tag or (model.name if in_catalog else model.source or None)


def _as_listed(hardware: Hardware) -> Hardware | None:
    """What its label stands for, if that is the same but for the price and the choice of memory."""
    try:
        listed = load_hardware(hardware.label)
    except InferplanError:
        return None
    same = ("name", "count", "bandwidth_gb_s", "tflops_16", "tflops_8")
    return listed if all(getattr(listed, name) == getattr(hardware, name) for name in same) else None
