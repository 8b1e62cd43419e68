"""The smallest fleet of one candidate that serves a load within its target, found by simulation."""

import math
from dataclasses import dataclass

from inferplan.answers.flow import Flow
from inferplan.answers.plan.bounds import Bound, tuned
from inferplan.answers.plan.candidates import Candidate, Fleet
from inferplan.answers.plan.demand import Demand, requests_of
from inferplan.answers.price_points import missed_limit
from inferplan.answers.simulate import Simulation, run_simulation
from inferplan.deployment.layout import MAX_REPLICAS
from inferplan.physics import Started
from inferplan.workloads import Workload

MOST_REPLICAS = MAX_REPLICAS // 2  # which leaves room for spare ones

_EXACT_REPLICAS = 50  # larger fleets are sized to within one part in this many
_NEARLY_IDLE = 0.02  # requests in flight on a replica, below which more replicas cannot help
_LEAST_COLD_LIFETIMES = 8


@dataclass(frozen=True)
class Sized:
    """`fleet` is None if none up to the ceiling will do; `least` is then the cost of the next one up."""

    fleet: Fleet | None
    least: float  # the fleet's cost: USD an hour for a service, and in all for a job
    binds: str | None = None  # what went wrong with the largest fleet that failed


def least_replicas(bound: Bound, demand: Demand) -> int:
    return max(1, math.ceil(demand.least_load / bound.most))


def size_service(candidate: Candidate, bound: Bound, demand: Demand, ceiling: float) -> Sized:
    """Strides away from the likely size until one fleet passes and one fails, then closes the gap."""
    started, spare = tuned(candidate, bound, demand), demand.spare
    low, most = least_replicas(bound, demand), _most_worth_trying(started, demand)
    high = most if math.isinf(ceiling) else min(most, candidate.most_replicas(ceiling) - spare)
    replicas, stride = math.ceil(demand.load / bound.likely), 0.06
    best: Fleet | None = None
    binds = None
    while high >= low + high // _EXACT_REPLICAS * bool(best):
        # Most candidates lose, and one run at the ceiling shows that.
        replicas = high if not best and high <= 1.15 * replicas else min(max(replicas, low), high)
        fleet = candidate.cheapest(replicas + spare)
        replicas = fleet.replicas - spare
        if missed := missed_on(started, demand, replicas):
            binds, low = missed, replicas + 1
            replicas = math.ceil(replicas * (1 + stride))
        else:
            best, high = fleet, candidate.most_replicas(fleet.usd_per_hour * (1 - 1e-7)) - spare
            replicas = math.floor(replicas / (1 + stride))
        if best and binds:
            replicas = (low + high) // 2
        stride *= 2
    if best:
        return Sized(best, best.usd_per_hour, binds)
    return Sized(None, math.inf if low > most else candidate.cheapest(low + spare).usd_per_hour, binds)


def show_service(started: Started, demand: Demand, replicas: int) -> Simulation:
    """Without the margin."""
    simulated, workload, steady = _shown_run(started, demand, replicas)
    deployment = started.deployment.replace(replicas=simulated)
    return run_simulation(deployment, workload, demand.slo, steady=steady, requests=requests_of(workload))


def missed_on(started: Started, demand: Demand, replicas: int) -> str | None:
    """What goes wrong on so many replicas with the margin; None if nothing does.

    Where about as many requests miss as the target allows, luck could decide, so a longer run does.
    """
    simulated, workload = demand.trial(replicas, _in_flight(started, demand, replicas))
    longer = demand.longer(workload)
    allowed = _allowed_misses(demand, workload)
    deviation = math.sqrt(allowed) if longer else 0
    # With requests all alike, the next fleet up clears a near miss. With a long tail of them, it may take many more.
    most_misses = allowed if demand.alike else int(allowed + deviation)
    run = _run(started, demand, simulated, workload, steady=True, most_misses=most_misses)
    finished = run.completed + run.rejected == workload.count
    if longer and finished and allowed - 2 * deviation < _misses(run) <= most_misses:
        run = _run(started, demand, simulated, longer, steady=True)
    missed = _fault(run, demand, steady=True)
    if missed or not demand.confirms:
        return missed
    simulated, workload, steady = _shown_run(started, demand, replicas)
    return _fault(_run(started, demand, simulated, workload, steady=steady), demand, steady=steady)


def _shown_run(started: Started, demand: Demand, replicas: int) -> tuple[int, Workload, bool]:
    """An open loop starts cold, as in `simulate`, unless the start would colour the run."""
    in_flight = _in_flight(started, demand, replicas)
    simulated, workload = demand.shown(replicas, in_flight)
    steady = bool(workload.users) or workload.count < _LEAST_COLD_LIFETIMES * in_flight * simulated
    return simulated, workload, steady


def _run(
    started: Started, demand: Demand, replicas: int, workload: Workload, *, steady: bool, most_misses: int = 0
) -> Simulation:
    """With the margin. It stops early once it is sure to fail."""
    return run_simulation(
        started.deployment.replace(replicas=replicas),
        workload,
        demand.slo,
        slowdown=demand.slowdown,
        steady=steady,
        requests=requests_of(workload),
        itl=False,
        most_misses=max(most_misses, _allowed_misses(demand, workload)),
        started=started,
    )


def _allowed_misses(demand: Demand, workload: Workload) -> int:
    return int(workload.count * (100 - demand.slo.percentile) / 100 + 1e-9)


def _misses(run: Simulation) -> int:
    return round((1 - (run.slo_attainment or 0)) * (run.completed + run.rejected))


def _fault(run: Simulation, demand: Demand, *, steady: bool) -> str | None:
    if run.slo_met and not (steady and _falls_behind(run)):
        return None
    if run.preemptions and run.peak_kv_share > 0.97:
        return "KV pool"
    return missed_limit(run, demand.slo) if _misses(run) > run.rejected and not run.overloaded else "throughput"


def _falls_behind(run: Simulation) -> bool:
    """A queue can grow too slowly to show in its waits, and still be served at less than the rate of arrival."""
    workload = run.workload
    if workload.rate is None or workload.is_trace:
        return False
    return run.busy_share > 0.99 and run.requests_per_s * workload.count < 0.98 * workload.rate * run.completed


def _in_flight(started: Started, demand: Demand, replicas: int) -> int:
    """On one replica, roughly."""
    flow, workload = Flow(started.cost, started.limits, demand.mean), demand.busiest
    each = demand.load / replicas

    def short(running: int) -> bool:
        rate = flow.rate(running) / demand.slowdown
        return (running + rate * workload.think_s if workload.users else rate) < each

    return 1 + flow.largest(short)


def _most_worth_trying(started: Started, demand: Demand) -> int:
    workload = demand.busiest
    alone_s = demand.slowdown / Flow(started.cost, started.limits, demand.mean).rate(1)
    rate = workload.rate or demand.load / (alone_s + workload.think_s)
    enough = math.ceil(rate * alone_s / _NEARLY_IDLE / min(1.0, workload.burstiness)) + 4
    return min(enough, workload.users or enough, MOST_REPLICAS)
