"""Why hardware was set aside, and what to ask for when nothing will do."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from inferplan import units
from inferplan.answers.plan.bounds import alone
from inferplan.answers.plan.candidates import Refusal, card_of
from inferplan.answers.plan.demand import Demand
from inferplan.answers.plan.results import RuledOut
from inferplan.answers.plan.search import Entry, Search
from inferplan.answers.plan.sizing import MOST_REPLICAS
from inferplan.hardware import Hardware
from inferplan.workloads import SLO

_Times = tuple[float, float, float]  # TTFT, TPOT and the whole answer, in ms
_CAUSES = ("budget", "cost", "target", "memory", "engine", "price")
# A lone request's times are a floor: under load it shares steps with others.
_HEADROOMS = (1.15, 1.5, 2.0, 3.0, 5.0)


def ruled_out(
    machines: tuple[Hardware, ...], refusals: dict[Hardware, Refusal], search: Search, shown: set[str]
) -> list[RuledOut]:
    """Machines that hold no replica, and cards other than those `shown`."""
    search.bound_each_card()
    demand = search.demand
    by_card: dict[str, list[Entry]] = defaultdict(list)
    for entry in search.entries:
        by_card[entry.candidate.card].append(entry)
    costs = [(entry.candidate.card, entry.least) for entry in search.entries]
    costs += [(candidate.card, search.floor(candidate)) for candidate in search.unbounded]
    least = {card: cost for card, cost in sorted(costs, key=lambda each: -each[1]) if card not in shown}
    lost = {card: _why_not(by_card[card], cost, demand, search.budget) for card, cost in least.items()}
    labels: dict[tuple[str, Refusal], list[str]] = {}
    for machine in machines:
        if refusal := refusals.get(machine) or lost.get(card_of(machine)):
            labels.setdefault((card_of(machine), refusal), []).append(machine.label)
    found = [RuledOut(card, tuple(each), *refusal) for (card, refusal), each in labels.items()]
    nearness = {card: _closest(by_card[card], demand)[2] if math.isinf(cost) else cost for card, cost in least.items()}
    return sorted(found, key=lambda each: (_CAUSES.index(each.cause), nearness.get(each.hardware, math.inf)))


def _why_not(entries: list[Entry], least: float, demand: Demand, budget: float) -> Refusal:
    if math.isinf(least):
        return Refusal("target", misses(entries, demand))
    job = demand.workload.is_job
    usd = f"{units.usd(least)} in all" if job else f"{units.usd(least * units.HOURS_PER_MONTH)} a month"
    if least > budget:
        return Refusal("budget", f"over the budget: at least {usd}")
    exact = any(entry.passed and entry.confirmed and entry.least == least for entry in entries)
    return Refusal("cost", f"dearer than the options listed: {'' if exact else 'at least '}{usd}")


def misses(entries: list[Entry], demand: Demand) -> str:
    """The limits that even the fastest of these misses, with its figures."""
    slo = demand.slo
    entry, (ttft_ms, tpot_ms, e2e_ms), _ = _closest(entries, demand)
    missed = []
    if slo.ttft_ms and ttft_ms > slo.ttft_ms:
        missed.append(f"the first token takes {units.duration(ttft_ms)} (limit {units.duration(slo.ttft_ms)})")
    if slo.tok_s and 1000 / tpot_ms < slo.tok_s:
        missed.append(f"the speed is {units.figure(1000 / tpot_ms)} tok/s (wanted {slo.tok_s:g})")
    limit_ms = min(1000 * (slo.e2e_s or math.inf), 3.6e6 * (slo.deadline_h or math.inf))
    if e2e_ms > limit_ms:
        missed.append(f"an answer takes {units.duration(e2e_ms)} (limit {units.duration(limit_ms)})")
    deployment = entry.candidate.started.deployment
    where = f"{deployment.gpus_per_replica} x {entry.candidate.card}"
    where += f" with {deployment.speculation.describe()}" if deployment.speculation else ""
    margin = ", with the margin" if demand.slowdown > 1 else ""
    if missed:
        return f"even for a request alone on {where}, {' and '.join(missed)}{margin}"
    if entry.bound.most and demand.least_load / entry.bound.most > MOST_REPLICAS and not demand.workload.is_job:
        return f"this load needs more than the {MOST_REPLICAS:,} replicas that a plan can have"
    binds = entry.sized and entry.sized.binds
    return f"even on {where}, and however many replicas share the load, it fails on {binds or 'latency'}{margin}"


def looser_targets(entries: list[Entry], demand: Demand) -> Iterator[SLO]:
    """Targets that the fastest candidate might meet, the nearest first. Only limits that stand in the way move."""
    slo = demand.slo
    _, (ttft_ms, tpot_ms, e2e_ms), _ = _closest(entries, demand)
    for headroom in _HEADROOMS:
        looser = replace(
            slo,
            name=None,
            ttft_ms=slo.ttft_ms and max(slo.ttft_ms, _rounded(headroom * ttft_ms, math.ceil)),
            tok_s=slo.tok_s and min(slo.tok_s, max(0.001, _rounded(1000 / (headroom * tpot_ms), math.floor))),
            e2e_s=slo.e2e_s and max(slo.e2e_s, _rounded(headroom * e2e_ms / 1000, math.ceil)),
            deadline_h=slo.deadline_h and max(slo.deadline_h, _rounded(headroom * e2e_ms / 3.6e6, math.ceil)),
        )
        if looser != replace(slo, name=None):
            yield looser


def _closest(entries: list[Entry], demand: Demand) -> tuple[Entry, _Times, float]:
    """The candidate that misses its worst limit by the least factor, for a request alone."""
    slo = demand.slo
    whole_ms = min(1000 * (slo.e2e_s or math.inf), 3.6e6 * (slo.deadline_h or math.inf))
    limits = (slo.ttft_ms or math.inf, 1000 / slo.tok_s if slo.tok_s else math.inf, whole_ms)

    def times(entry: Entry) -> _Times:
        spec = entry.candidate.spec(demand.slowdown)
        ttft_ms, tpot_ms, e2e_ms = alone(spec, demand)
        tokens = demand.hard[0][0]
        front_ms = (spec.cost.intake_ps(tokens) + spec.cost.front_end_ps()) / units.PS_PER_MS
        return ttft_ms + front_ms, tpot_ms, e2e_ms + front_ms

    timed = [(entry, times(entry)) for entry in entries]
    scored = [(entry, each, max(ms / limit for ms, limit in zip(each, limits, strict=True))) for entry, each in timed]
    return min(scored, key=lambda item: item[2])


def _rounded(value: float, way: Callable[[float], int]) -> float:
    """To two digits."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 1)
    return float(f"{way(value / unit) * unit:.2g}")
