"""From a fleet that passed to an option that someone can act on."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from inferplan import units
from inferplan.answers.evidence import Evidence, evidence_for, unchecked_at_a_rate
from inferplan.answers.launch import fleet_launch
from inferplan.answers.launch.site import is_one_server
from inferplan.answers.plan.bounds import Bound, bound_at, tuned
from inferplan.answers.plan.candidates import Candidate, Fleet, precision_changes, started_for
from inferplan.answers.plan.demand import Demand
from inferplan.answers.plan.jobs import JobRuns
from inferplan.answers.plan.pairs import Split, meets_alone
from inferplan.answers.plan.pools import Pooled
from inferplan.answers.plan.replay import shown_simulation, simulate_command
from inferplan.answers.plan.results import Option
from inferplan.answers.plan.search import Entry
from inferplan.answers.plan.speculation import acceptance_warning, assumes_acceptance
from inferplan.answers.simulate import Simulation
from inferplan.deployment import Deployment
from inferplan.notes import Note, kind_of, setting
from inferplan.physics import Started
from inferplan.physics.steady_state import SteadyState
from inferplan.simulator.fleet import MAX_REPLICAS
from inferplan.trials import trial
from inferplan.workloads.workload import MAX_GENERATED

_MANY_CARDS = 24
_SHORT_JOB_H = 0.5
_OWN = ("preempted", "old_price")  # warnings that an option gives for the whole fleet, and not for the part simulated


@dataclass(frozen=True)
class Presentation:
    """What only the figures of an option depend on."""

    peak: float
    model: str | None  # as a command names them
    profile: str | None


def option_of(pick: Entry | Pooled, demand: Demand, presentation: Presentation) -> Option:
    if isinstance(pick, Pooled):
        return _pooled_option(pick, demand, presentation)
    candidate, bound, sized = pick.candidate, pick.bound, pick.sized
    assert sized is not None and sized.fleet is not None
    fleet = sized.fleet
    replica = tuned(candidate, bound, demand).deployment
    router = sized.router if fleet.replicas > 1 else demand.routers[0].replace("round-robin", "least-loaded")
    placed = replica.replace(hardware=fleet.machine, memory_gb=replica.memory_gb, router=router)
    started = started_for(placed, demand.workload)
    binds = sized.binds or _binds_by_bound(started, bound, fleet, candidate, demand)
    at_worst = partial(_slow_usd_per_hour, candidate, bound, fleet, demand)
    return _option(started, candidate, fleet, binds, at_worst, demand, presentation)


def _pooled_option(pooled: Pooled, demand: Demand, presentation: Presentation) -> Option:
    pair, working = pooled.pair, pooled.working
    replicas = pooled.started.deployment.replicas
    fleet = Fleet(pooled.least, pair.instances(working), replicas, working.decode, pair.machine)

    def at_worst(evidence: Evidence, hours: None) -> float | None:
        """As for a plain fleet, with prefill needing as many more replicas as it is slower."""
        slowdown = max(_slow_end(evidence), demand.slowdown)
        sized_for = replace(demand, slo=pair.slo)
        growth = _growth(pair.decode, pair.bound, sized_for, evidence)
        if growth is None or not meets_alone(pair.prefill, replace(sized_for, slowdown=slowdown)):
            return None
        growths = (slowdown / demand.slowdown, growth)
        needed = (
            max(count, math.ceil(_needed(need, count - 1, count) * factor))
            for count, need, factor in zip(working, pair.needed, growths, strict=True)
        )
        return pair.usd_per_hour(Split(*needed))

    return _option(pooled.started, pair.decode, fleet, pooled.binds, at_worst, demand, presentation)


def _option(
    started: Started,
    candidate: Candidate,
    fleet: Fleet,
    binds: str,
    at_worst: Callable[[Evidence, Any], float | None],
    demand: Demand,
    presentation: Presentation,
) -> Option:
    workload, deployment = demand.workload, started.deployment.replace(replicas=fleet.replicas)
    hours = None
    if workload.is_job:
        job = JobRuns(started, demand)
        simulation, hours = job.simulation(fleet.replicas), job.hours(fleet.replicas)
        rate = workload.count / (3600 * hours)
    else:
        simulation = shown_simulation(started.serving(deployment), demand)
        rate = _average_rate(simulation, demand, presentation)
    full_rate = max(rate * presentation.peak, fleet.replicas * _full_rate(started, demand, simulation))
    context_tokens = workload.input_tokens + workload.output_tokens / 2
    evidence = evidence_for(deployment, context_tokens)
    if workload.rate is not None:
        evidence = replace(evidence, text=evidence.text + unchecked_at_a_rate(deployment, context_tokens))
    slowdown = _slow_end(evidence)
    slow_usd_per_hour = at_worst(evidence, hours)
    launch = fleet_launch(started.serving(deployment))
    return Option(
        deployment=deployment,
        instance=deployment.hardware.label,
        instances=fleet.instances,
        usd_per_hour=deployment.hourly_usd or 0.0,
        usd_per_month=None if hours else fleet.usd_per_hour * units.HOURS_PER_MONTH,
        total_usd=hours and fleet.usd_per_hour * hours,
        hours=hours,
        slow_usd_per_hour=slow_usd_per_hour,
        slow_total_usd=hours and slow_usd_per_hour and fleet.usd_per_hour * hours * slowdown,
        usd_per_m_output=units.usd_per_million(fleet.usd_per_hour, rate * workload.output_tokens),
        full_usd_per_m_output=units.usd_per_million(fleet.usd_per_hour, full_rate * workload.output_tokens),
        utilisation=rate / full_rate,
        binds=binds,
        precision_changes=precision_changes(deployment),
        break_even_tokens_per_day=None,
        price_note=fleet.machine.price_note,
        evidence=simulation.evidence,
        simulation=simulation,
        launch_command=launch.line,
        assumes_acceptance=assumes_acceptance(deployment),
        launch_commands=launch.commands,
        _launch=launch,
        simulate_command=simulate_command(
            _to_check(simulation, deployment, demand), presentation.model, presentation.profile
        ),
        notes=(
            *_notes(deployment, simulation, demand),
            *launch.notes,
            *deployment.notes,
            *candidate.started.notes,
        ),
        warnings=(
            *acceptance_warning(deployment),
            *_warnings(deployment, simulation, hours),
            *deployment.price_warnings,
            *(() if workload.is_job else _one_machine(deployment, candidate)),
            *(text for text in simulation.warnings if text not in workload.warnings and kind_of(text) not in _OWN),
        ),
    )


def _to_check(simulation: Simulation, deployment: Deployment, demand: Demand) -> Simulation:
    """Whose arguments the command takes. Only the whole of a job shows its cost and whether it ends in time."""
    workload = demand.workload
    if workload.is_job and workload.count <= MAX_GENERATED and deployment.replicas <= MAX_REPLICAS:
        return replace(simulation, deployment=deployment, workload=workload, slo=demand.slo)
    return simulation


def _average_rate(simulation: Simulation, demand: Demand, presentation: Presentation) -> float:
    workload = demand.workload
    if workload.rate:
        return workload.rate / presentation.peak
    return simulation.requests_per_s * (workload.users or 1) / (simulation.workload.users or 1) / presentation.peak


def _full_rate(started: Started, demand: Demand, simulation: Simulation) -> float:
    """Of one replica, with the share of prompts that its caches really saved."""
    prompt_tokens = demand.mean.fresh_tokens + demand.mean.cached_tokens
    cached_tokens = prompt_tokens * simulation.cached_share
    mean = replace(demand.mean, fresh_tokens=prompt_tokens - cached_tokens, cached_tokens=cached_tokens)
    return SteadyState(started.spec(), mean).full_rate


def _slow_end(evidence: Evidence) -> float:
    """Of the steps' times, as closed loops show them. A run at a rate has the queue's answer to them too."""
    return max(1.0, evidence.range("usd", 1.0)[1], evidence.range("tpot_ms", 1.0)[1])


def _slow_usd_per_hour(
    candidate: Candidate, bound: Bound, fleet: Fleet, demand: Demand, evidence: Evidence, hours: float | None
) -> float | None:
    slowdown = max(_slow_end(evidence), demand.slowdown)
    if (growth := _growth(candidate, bound, demand, evidence)) is None:
        return None
    working = fleet.working
    if hours:
        needed = working * hours * slowdown / (demand.slo.deadline_h or math.inf) * (slowdown > demand.slowdown)
    else:
        failing = max(0, candidate.most_working(fleet.usd_per_hour * (1 - 1e-7)))
        needed = growth * _needed(demand.likely_load / bound.likely, failing, working)
    return candidate.fleet(fleet.machine, max(working, math.ceil(needed))).usd_per_hour


def _growth(candidate: Candidate, bound: Bound, demand: Demand, evidence: Evidence) -> float | None:
    """The fleet grows as an even flow slows down, or as the load at which its tail meets the target falls to the low
    end of its range, whichever takes more. The margin is there for this, so it counts towards it. None if no fleet
    would do."""
    slow = bound_at(candidate, demand, bound.budget, max(_slow_end(evidence), demand.slowdown))
    if not slow.most:
        return None
    if math.isinf(bound.likely):
        return 1.0
    least = evidence.range("capacity", bound_at(candidate, demand, bound.budget, 1.0).likely)[0]
    return bound.likely / min(slow.likely, least)


def _needed(by_formula: float, failing: int, working: int) -> float:
    """The replicas that the load takes, as a fraction."""
    return min(working, max(by_formula, failing + 0.5 * (failing > 0)))


def _binds_by_bound(started: Started, bound: Bound, fleet: Fleet, candidate: Candidate, demand: Demand) -> str:
    """Where no smaller fleet was worth simulating."""
    if candidate.fleet(fleet.machine, 1).instances == fleet.instances:
        return "smallest fleet"
    formula = SteadyState(started.spec(), demand.mean)
    if bound.running < formula.most_running:
        return trial.SPEED if demand.slo.tok_s else trial.ANSWER_TIME
    return trial.KV_POOL if formula.most_running == formula.pool_holds else trial.THROUGHPUT


def _notes(deployment: Deployment, simulation: Simulation, demand: Demand) -> Iterator[Note]:
    simulated = simulation.deployment.replicas
    if demand.workload.is_job and simulation.workload.count < demand.workload.count:
        yield Note(
            "partly_simulated", "The start of the job was simulated, and the rest is taken to go at the same pace."
        )
    elif simulated < deployment.replicas:
        text = f"The {deployment.replicas:,} replicas were simulated as {simulated}, at the same load each."
        if simulation.workload.burstiness != demand.workload.burstiness:
            text += " Their arrivals are as even as the router would make them."
        yield Note("part_of_fleet", text)
    if deployment.replicas > 1 and is_one_server(deployment):
        each = deployment.replicas // deployment.machines
        sharing = f"Start {each} replicas on each instance, each with its own GPUs and port, and put"
        yield Note("router", f"{sharing if each > 1 else 'Put'} a {deployment.router} router in front of the replicas.")


def _warnings(deployment: Deployment, simulation: Simulation, hours: float | None) -> Iterator[Note]:
    name = deployment.hardware.name
    if deployment.gpus >= _MANY_CARDS and name.startswith(("rtx-", "rx-", "arc-")) and "server" not in name:
        yield Note(
            "many_cards",
            f"This is {deployment.gpus:,} consumer or workstation cards: many to run, and maybe more than one "
            "provider has free.",
        )
    if hours and hours < _SHORT_JOB_H:
        text = "The job is so short that starting the machines, which is not counted, will add much to its cost."
        yield Note("short_job", text)
    if simulation.preemptions and not simulation.workload.is_job:
        yield Note("preempted", "The KV pool fills now and then, so the slowest requests depend on its exact size.")
    if deployment.reuse == "blend-first-miss":
        text = f"Blending is often dearer than a prefix cache; to compare, plan with {setting('reuse', 'prefix')}."
        yield Note("blend_cost", text)
    if not simulation.slo_met:
        text = "It is on the edge: it met the target in the runs that sized it, but not in the one shown."
        yield Note("on_the_edge", text)


def _one_machine(deployment: Deployment, candidate: Candidate) -> Iterator[Note]:
    if deployment.replicas > 1 and deployment.machines == 1:
        spare = ", the spare ones too" if candidate.spares.replicas else ""
        yield Note(
            "one_machine",
            f"One machine holds all {deployment.replicas} replicas{spare}, and they fail together if it does. Give "
            f"{setting('spare_machines', 1)} to outlast that.",
        )
