"""Checks on a plan that do not rely on its bounds."""

import math
from dataclasses import replace

from inferplan import load_model, plan
from inferplan.answers.plan.bounds import bounds_of, tuned
from inferplan.answers.plan.candidates import Choices, candidates_of
from inferplan.answers.plan.demand import demand_of
from inferplan.answers.plan.market import market_of
from inferplan.answers.plan.sizing import missed_on
from inferplan.answers.simulate import run_simulation

MARGIN = 0.15
NO_PLAN = "there is no plan"


def faults_of(model, workload, slo, **arguments):
    """The promises that the cheapest option breaks."""

    def cheapest(workload, slo):
        return next(iter(plan(model, workload, slo, top=1, **arguments).options), None)

    def cost(workload, slo):
        option = cheapest(workload, slo)
        return option.usd_per_hour if option else math.inf

    option = cheapest(workload, slo)
    if option is None:
        return [NO_PLAN]
    deployment, shown = option.deployment, option.simulation
    faults = [] if shown.slo_met else ["its own simulation misses"]
    for seed in (1, 2):
        other = shown.workload.with_load(seed=seed)
        if not run_simulation(shown.deployment, other, slo, steady=True, itl=False).slo_met:
            faults.append(f"seed {seed} misses")
    fewer = deployment.replicas - deployment.replicas // deployment.machines
    if 0 < fewer < 16 and holds_with_the_margin(deployment.replace(replicas=fewer), workload, slo):
        faults.append("one instance fewer would do")
    lighter = {"rate": 0.7 * workload.rate} if workload.rate else {"users": math.ceil(0.7 * workload.users)}
    if cost(workload.with_load(**lighter), slo) > option.usd_per_hour:
        faults.append("a lighter load costs more")
    looser = {"ttft_ms": 1.4, "tok_s": 1 / 1.4, "e2e_s": 1.4}
    looser = {name: getattr(slo, name) * factor for name, factor in looser.items() if getattr(slo, name)}
    if looser and cost(workload, replace(slo, **looser)) > option.usd_per_hour:
        faults.append("a looser target costs more")
    return faults


def holds_with_the_margin(deployment, workload, slo):
    """Over a short run, and over one that is long enough for a queue to show that grows slowly."""
    runs = (workload.with_load(requests=count) for count in (1000, 8000))
    return all(
        run_simulation(deployment, run, slo, slowdown=1 + MARGIN, steady=True, itl=False).slo_met for run in runs
    )


def cheapest_by_exhaustion(model, workload, slo, hardware, at_most_usd):
    """Simulates every fleet of every candidate up to a price, whatever its bounds say."""
    reuse = "prefix"
    router = "cache-aware" if workload.has_sharing else "least-loaded"
    demand = demand_of(workload, slo, margin=MARGIN, spare=0, reuse=reuse, context=math.inf)
    market = market_of(hardware, None, spot=False, prices=None, discount=0, ownership=None)
    choices = Choices(None, None, {"engine": None, "reuse": reuse, "router": router})
    passing = [math.inf]
    for candidate in candidates_of(load_model(model), market.machines, workload, choices)[0]:
        most = candidate.most_replicas(at_most_usd)
        fleets = {candidate.cheapest(replicas) for replicas in range(1, most + 1)}
        for bound in bounds_of(candidate, demand) if fleets else ():
            started = tuned(candidate, bound, demand)
            passing += [fleet.usd_per_hour for fleet in fleets if not missed_on(started, demand, fleet.replicas)]
    return min(passing)
