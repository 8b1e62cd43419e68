"""The cheapest fleet of one candidate for a job whose requests all arrive at once."""

import math
from dataclasses import replace
from functools import cache

import numpy as np

from inferplan.answers.plan.bounds import Bound, tuned
from inferplan.answers.plan.candidates import Candidate, with_replicas
from inferplan.answers.plan.demand import Demand
from inferplan.answers.plan.sizing import MOST_REPLICAS, Sized
from inferplan.answers.simulate import Simulation, run_simulation
from inferplan.physics import Started
from inferplan.physics.steady_state import SteadyState
from inferplan.trials.search import fewest
from inferplan.units import PS_PER_S

_LEAST_SAMPLE = 1200
_SAMPLE_BATCHES = 6
_SIZED_TO = 0.005  # of a large fleet
_MOST_SIMULATED_REPLICAS = 16


class JobRuns:
    """A small job is simulated whole. Of a large one, a replica does the start, and the rest goes at the same pace."""

    def __init__(self, started: Started, demand: Demand) -> None:
        self._started, self._demand = started, demand
        self._batch = SteadyState(started.spec(), demand.mean).most_running
        self._sample = max(_LEAST_SAMPLE, _SAMPLE_BATCHES * self._batch)
        self._run = cache(self._simulate)

    def simulation(self, replicas: int) -> Simulation:
        total = self._demand.workload.count
        simulated = max(1, min(replicas, _MOST_SIMULATED_REPLICAS))
        if total * simulated > 2 * self._sample * replicas:
            simulated = 1
        count = math.ceil(total * simulated / replicas)
        return self._run(simulated, count if count <= 2 * self._sample else self._sample)

    def hours(self, replicas: int) -> float:
        run = self.simulation(replicas)
        return (run.duration_s + self._rest_s(run, replicas)) / 3600

    def meets(self, replicas: int) -> bool:
        """With the margin. Everything arrives at once, so slower steps stretch every time alike."""
        slo, slowdown, run = self._demand.slo, self._demand.slowdown, self.simulation(replicas)
        outcomes, seconds = run.per_request(), 3600 * self.hours(replicas)
        waits = slowdown * seconds / max(run.duration_s, 1e-12)
        met = slo.met_by(outcomes.ttft_ms * waits, outcomes.tpot_ms * slowdown, outcomes.e2e_ms * waits)
        share = float(np.mean(met & outcomes.completed))
        return round(100 * share, 9) >= slo.percentile and seconds * slowdown <= 3600 * (slo.deadline_h or math.inf)

    def _simulate(self, replicas: int, count: int) -> Simulation:
        workload, slo = self._demand.workload, self._demand.slo
        if count < workload.count:
            workload, slo = workload.with_load(requests=count), replace(slo, deadline_h=None)
        deployment = with_replicas(self._started.deployment.replace(router=self._demand.routers[0]), replicas)
        return run_simulation(deployment, workload, slo, started=self._started)

    def _rest_s(self, run: Simulation, replicas: int) -> float:
        """The pace is that of admissions once the batch has turned over, which leaves out the start and the drain."""
        left = self._demand.workload.count * run.deployment.replicas / replicas - run.workload.count
        if left <= 0:
            return 0.0
        outcomes = run.per_request()
        starts_s = np.sort(outcomes.start_ps[outcomes.completed]) / PS_PER_S
        starts_s = starts_s[min(self._batch, len(starts_s) // 2) :]
        return left * float(np.polyfit(np.arange(len(starts_s)), starts_s, 1)[0]) if len(starts_s) > 1 else math.inf


def least_total_usd(candidate: Candidate, rate: float, demand: Demand) -> float:
    """With every replica that is paid for working at `rate`, without the margin."""
    usd_per_hour = min(candidate.usd_per_hour_of(each) / candidate.replicas_on(each) for each in candidate.machines)
    return usd_per_hour * demand.least_load / (rate * demand.slowdown) / 3600


def size_job(candidate: Candidate, bound: Bound, demand: Demand, ceiling: float) -> Sized:
    """More replicas only shorten a job, so each kind of machine is taken in the fewest that finish in time."""
    job = JobRuns(tuned(candidate, bound, demand), demand)
    total, slo = demand.workload.count, demand.slo
    seconds = min(3600 * (slo.deadline_h or math.inf), math.inf if slo.name else slo.e2e_s or math.inf)
    most = min(total, MOST_REPLICAS)
    least = min(most, max(1, math.ceil(demand.least_load * slo.percentile / 100 / bound.most / seconds)))
    replicas = fewest(job.meets, least, most, least, _SIZED_TO)
    if replicas is None:
        return Sized(None, math.inf, "deadline")
    fleets = [candidate.fleet(machine, replicas) for machine in candidate.machines]
    totals = [fleet.usd_per_hour * job.hours(fleet.replicas) for fleet in fleets]
    usd = min(totals)
    binds = ("latency" if slo.has_limits else "deadline") if replicas > 1 else "smallest fleet"
    return Sized(fleets[totals.index(usd)] if usd <= ceiling else None, usd, binds, demand.routers[0])
