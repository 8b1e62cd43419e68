"""The cheapest autoscaler for a fleet that was sized for the peak.

Settings hold if in every period the replicas that are ready carry that moment's load, with the margin and the spares.
No queue lasts then, so the rule sees just the arrivals, and is run on their counts with no engine.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from inferplan import units
from inferplan.answers.launch.router import needs_own_router
from inferplan.answers.plan.bounds import tuned
from inferplan.answers.plan.candidates import Fleet
from inferplan.answers.plan.demand import Demand
from inferplan.answers.plan.finder import Pick
from inferplan.answers.plan.options import Presentation, option_of
from inferplan.answers.plan.replay import simulate_command
from inferplan.answers.plan.results import Option
from inferplan.answers.plan.search import Entry
from inferplan.answers.plan.swings import Swings, replicas_needed, swings_of
from inferplan.answers.scaling import packing_of, scaling_notes, with_cold_start
from inferplan.deployment import Deployment
from inferplan.notes import Note, setting
from inferplan.physics.replica import ReplicaSpec
from inferplan.simulator.autoscaler import Autoscaler, Packing, Schedule, decisions, highest, ready_of
from inferplan.simulator.fleet import MAX_REPLICAS
from inferplan.simulator.load import cold_load
from inferplan.simulator.scaled_fleet import run_scaled
from inferplan.trials.stopping import allowed_share
from inferplan.workloads import Workload
from inferplan.workloads.arrays import Floats, Ints
from inferplan.workloads.workload import MAX_GENERATED

LEAST_SAVING = 0.05  # which is as near as a replay comes to the plan
_TARGETS = tuple(1.1 * 0.93**step for step in range(22))  # times the load on a replica of the whole fleet at the peak
_NEAR = 1.03  # a minimum moves the rule's later decisions a little, so a bill is first known only this well
_COARSE_STEP_S = 1800
_CAUTIONS = (1.0, 1.2, 1.5)  # times the load, until a log's replay passes


@dataclass(frozen=True)
class Scaling:
    """What the user asked for."""

    workload: Workload  # over its whole time
    cold_start_s: float | None
    on_demand: Mapping[str, float]  # USD an hour, of the instances that are priced as committed to


@dataclass(frozen=True, eq=False)
class _Policy:
    autoscaler: Autoscaler
    schedule: Schedule
    fleet: Fleet

    @cached_property
    def usd_per_hour(self) -> float:
        return self.fleet.usd_per_hour * (self.schedule.mean_instances / self.fleet.instances)


def scaled_option(pick: Pick, demand: Demand, presentation: Presentation, scaling: Scaling) -> Option:
    """An option whose fleet does not pay to scale has an autoscaler that keeps it whole."""
    option, swings = option_of(pick, demand, presentation), swings_of(scaling.workload)
    deployment, fixed_usd = option.deployment, option.cost_usd
    replicas = deployment.replicas
    whole = with_cold_start(
        Autoscaler(replicas, replicas, _short(swings.peak / replicas), scaling.cold_start_s), deployment
    )
    always = swings.schedule(np.full(len(swings.load), replicas), 0, Packing(replicas, option.instances))
    fixed = replace(option, autoscaler=whole, schedule=always, fixed_usd_per_month=fixed_usd)
    if not isinstance(pick, Entry) or needs_own_router(deployment):
        what = "separate pools" if deployment.prefill_replicas else "a router that is told each replica's name"
        return _unscaled(fixed, f"A fleet with {what} is not autoscaled")
    if swings.is_flat:
        return _unscaled(fixed, f"Scaling does not pay, since the load is flat ({setting('curve')})")
    if not (policies := list(_policies(pick, demand, swings, whole))):
        return _unscaled(fixed, "Scaling does not pay, since the peak needs only the smallest fleet")
    best = min(policies, key=lambda policy: policy.usd_per_hour)
    if best.usd_per_hour > (1 - LEAST_SAVING) * option.usd_per_hour:
        return _with_jumps(_unscaled(fixed, _why_not(whole, swings)), scaling.workload)
    assert pick.sized is not None
    if best.fleet != pick.sized.fleet:
        option = option_of(replace(pick, sized=replace(pick.sized, fleet=best.fleet)), demand, presentation)
    replay = _replay_command(option, best.autoscaler, scaling, presentation)
    option = replace(_billed(option, best), fixed_usd_per_month=fixed_usd, replay_command=replay)
    return _with_jumps(option, scaling.workload)


def _replay_command(option: Option, autoscaler: Autoscaler, scaling: Scaling, shown: Presentation) -> str | None:
    """A simulation has one price and pays only for what runs, so it can confirm only the bill on demand."""
    workload, deployment = scaling.workload, option.deployment
    if workload.count > MAX_GENERATED or autoscaler.max_replicas > MAX_REPLICAS:
        return None
    if usd := scaling.on_demand.get(option.instance):
        hardware = replace(deployment.hardware, usd_per_hour=usd)
        deployment = deployment.replace(hardware=hardware, memory_gb=deployment.memory_gb)
    run = replace(option.simulation, deployment=deployment, workload=workload, autoscaler=autoscaler)
    return simulate_command(run, shown.model, shown.profile)


def _policies(pick: Entry, demand: Demand, swings: Swings, whole: Autoscaler) -> Iterator[_Policy]:
    """On the machines that are cheapest at the peak, and on the smallest, which are given back in finer steps."""
    candidate, sized = pick.candidate, pick.sized
    assert sized is not None and sized.fleet is not None
    smallest = min(candidate.machines, key=lambda each: (candidate.replicas_on(each), candidate.usd_per_hour_of(each)))
    fleets = [sized.fleet]
    if candidate.replicas_on(smallest) < candidate.replicas_on(sized.fleet.machine):
        fleets.append(candidate.fleet(smallest, sized.fleet.working))
    fleets = [each for each in fleets if each.instances > candidate.fleet(each.machine, 1).instances]
    if not fleets:
        return
    started = tuned(candidate, pick.bound, demand)
    spec = started.spec(demand.slowdown)
    needed = replicas_needed(spec, sized.fleet.working, sized.router, demand, swings)
    for fleet in fleets:
        placed: Deployment = started.deployment.replace(hardware=fleet.machine, memory_gb=started.deployment.memory_gb)
        spares, packing = fleet.replicas - fleet.working, packing_of(placed)
        largest = replace(whole, min_replicas=fleet.replicas, max_replicas=fleet.replicas)
        for caution in _CAUTIONS:
            policy = _Search(swings, needed(caution) + spares, largest, fleet, packing).cheapest()
            if not (demand.workload.is_replay and policy.autoscaler.scales):
                break
            if _replay_passes(policy.autoscaler, spec, sized.router, packing, demand):
                break
        else:
            policy = _Policy(largest, swings.schedule(np.full(len(swings.load), fleet.replicas), 0, packing), fleet)
        yield policy


@dataclass(frozen=True, eq=False)
class _Search:
    """A lower target keeps more replicas idle for the next ramp, and a higher minimum does so at the quiet times."""

    swings: Swings
    needed: Ints  # ready replicas in each period, with the spares
    largest: Autoscaler
    fleet: Fleet
    packing: Packing

    def cheapest(self) -> _Policy:
        best = self._policy(self.largest, np.full(len(self.needed), self.fleet.replicas))
        for instances, autoscaler in sorted(self._guesses(), key=lambda guess: guess[0]):
            if instances > _NEAR * best.schedule.mean_instances or instances >= self.fleet.instances:
                break
            while least := self._short_of(replicas := self._run(autoscaler)):
                autoscaler = replace(autoscaler, min_replicas=least)
            best = min(best, self._policy(autoscaler, replicas), key=lambda policy: policy.usd_per_hour)
        return best

    def _guesses(self) -> Iterator[tuple[float, Autoscaler]]:
        """For each target, the minimum that covers the times when it falls short, and about the instances billed."""
        floor, best = int(self.needed.min()), math.inf
        for share in _TARGETS:
            target_rate = _short(share * self.swings.peak / self.fleet.working)
            autoscaler = replace(self.largest, min_replicas=floor, target_rate=target_rate)
            replicas = self._run(autoscaler)
            if self.packing.billed(replicas).mean() > _NEAR * best:
                return  # and a lower target only costs more
            least = self._filled(self._short_of(replicas) or floor)
            instances = float(self.packing.billed(np.maximum(replicas, least)).mean())
            best = min(best, instances)
            yield instances, replace(autoscaler, min_replicas=least)

    def _run(self, autoscaler: Autoscaler) -> Ints:
        return np.fromiter(decisions(autoscaler, self.swings.seen), np.int64, len(self.needed))

    def _short_of(self, replicas: Ints) -> int:
        """The most replicas that are needed at a time when too few are ready. 0 if there is no such time."""
        return int(self.needed[ready_of(replicas, self.largest.cold_periods) < self.needed].max(initial=0))

    def _filled(self, replicas: int) -> int:
        """The rest of an instance is paid for anyway."""
        return min(self.fleet.replicas, -(-replicas // self.packing.replicas) * self.packing.replicas)

    def _policy(self, autoscaler: Autoscaler, replicas: Ints) -> _Policy:
        return _Policy(autoscaler, self.swings.schedule(replicas, autoscaler.cold_periods, self.packing), self.fleet)


def _replay_passes(autoscaler: Autoscaler, spec: ReplicaSpec, router: str, packing: Packing, demand: Demand) -> bool:
    """A log has bursts and long requests that its rate does not show."""
    if autoscaler.max_replicas > MAX_REPLICAS:
        return False
    outcomes = run_scaled(cold_load(demand.workload), spec, router, autoscaler, packing).outcomes
    return bool(np.mean(~outcomes.met(demand.slo)) <= allowed_share(demand.slo))


def _billed(option: Option, policy: _Policy) -> Option:
    share = policy.usd_per_hour / option.usd_per_hour
    lengths = Note("target_rate", "The rate for each replica holds for these lengths: plan again if they change.")
    return replace(
        option,
        autoscaler=policy.autoscaler,
        schedule=policy.schedule,
        usd_per_hour=policy.usd_per_hour,
        usd_per_month=policy.usd_per_hour * units.HOURS_PER_MONTH,
        slow_usd_per_hour=option.slow_usd_per_hour and option.slow_usd_per_hour * share,
        usd_per_m_output=option.usd_per_m_output * share,
        utilisation=min(1.0, option.utilisation / share),
        notes=(*scaling_notes(policy.autoscaler, option.deployment), lengths, *option.notes),
    )


def _with_jumps(option: Option, workload: Workload) -> Option:
    """Hourly means hide the ramps between them."""
    if not workload.rhythm or workload.rhythm.step_s < _COARSE_STEP_S:
        return option
    step = units.duration(1000 * workload.rhythm.step_s)
    text = f"The rate holds for {step} and then jumps, so replicas wait ready for each jump. Finer steps may cost less."
    return replace(option, notes=(*option.notes, Note("coarse_curve", text)))


def _unscaled(option: Option, why: str) -> Option:
    return replace(option, notes=(Note("not_scaled", why), *option.notes))


def _why_not(whole: Autoscaler, swings: Swings) -> str:
    rise = _steepest_rise(swings.load, whole.cold_periods + 1)
    start = f"the {units.duration(1000 * (whole.cold_start_s or 0))} that a replica takes to start"
    cause = f"the load rises by {rise:.0%} of its peak within {start} ({setting('cold_start_s')})"
    if rise < 0.2:
        cause = f"the load averages {swings.load.mean() / swings.peak:.0%} of its peak, and instances come whole"
    return f"Scaling would save under {LEAST_SAVING:.0%}, so the fleet stays fixed: {cause}"


def _steepest_rise(load: Floats, periods: int) -> float:
    """As a share of the peak."""
    return float((load + highest(-load, periods + 1)).max() / load.max())


def _short(rate: float) -> float:
    """Kubernetes keeps thousandths."""
    return max(0.001, round(float(f"{rate:.3g}"), 3))
