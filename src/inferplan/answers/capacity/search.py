"""The best settings for a deployment's GPUs, at each price in quality or in certainty.

Variants are ranked by formula. Each is screened just above the load to beat, and climbs only if it passes there.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from inferplan.answers.capacity import variants
from inferplan.answers.capacity.gauge import Gauge, Limit
from inferplan.answers.capacity.layouts import FORMATS, LAYOUT, Changes
from inferplan.answers.capacity.variants import SPECULATION, Variant
from inferplan.answers.plan.candidates import Candidate
from inferplan.answers.plan.demand import Demand
from inferplan.deployment import Deployment
from inferplan.deployment.prefill import PREFILL_KEYS

WORTHWHILE = 1.05  # a smaller gain may be chance
_AHEAD = 2  # rungs by which a variant must lead
_MOST_SCREENED = 8  # variants of one kind
_UNLIKELY = 0.7  # of the load to beat: a variant whose formula gives less is not tried


class Found(NamedTuple):
    changes: Changes
    gauge: Gauge
    rung: int  # by short runs


class Cost(NamedTuple):
    """What a gain costs, beside a restart."""

    precision: bool
    assumption: bool

    def includes(self, other: "Cost") -> bool:
        return self.precision >= other.precision and self.assumption >= other.assumption


@dataclass
class Search:
    given: Deployment
    demand: Demand
    tell: Callable[[], None]  # called before each variant; may raise to cancel
    _gauges: dict[Deployment, Gauge] = field(default_factory=dict)

    def gauge(self, changes: Changes) -> tuple[Changes, Gauge] | None:
        if (found := variants.changed(self.given, changes, self.demand)) is None:
            return None
        kept, started = found
        if started.deployment not in self._gauges:
            self._gauges[started.deployment] = Gauge(started, self.demand)
        return kept, self._gauges[started.deployment]

    def limit(self, gauge: Gauge) -> Limit | None:
        self.tell()
        return gauge.limit(variants.likely_load(gauge.started, self.demand))

    def better(self, current: Limit | None) -> list[tuple[Changes, Gauge, Limit]]:
        """Best first. Each carries clearly more than the deployment does, and than any option that costs less."""
        listed: dict[Cost, tuple[Changes, Gauge, Limit]] = {}
        for cost, found in self._leaders().items():
            rivals = [limit for other, (_, _, limit) in listed.items() if cost.includes(other)]
            to_beat = max((limit.load for limit in (current, *rivals) if limit), default=0)
            changes, gauge, _ = self._simplest(found)
            if changes and (limit := self.limit(gauge)) and limit.load >= WORTHWHILE * to_beat:
                listed[cost] = changes, gauge, limit
        return sorted(listed.values(), key=lambda each: -each[2].load)

    def _leaders(self) -> dict[Cost, Found]:
        """Those that cost least come first."""
        given, demand = self.given, self.demand
        own = self.gauge({})
        own_rung = own and own[1].screened(variants.likely_load(own[1].started, demand))
        base = Found({}, own[1], own_rung) if own and own_rung else None
        every = list(variants.variants_of(given, demand))
        leaders: dict[Cost, Found] = {}
        for precision in (False, True):
            plain = [each for each in every if bool(variants.lost_precision(given, each[1].deployment)) == precision]
            drafted: dict[bool, list[tuple[Changes, Variant]]] = {False: plain, True: []}
            for changes, variant in _likeliest(plain):
                for drafter in variants.drafters(given, variant):
                    drafted[bool(drafter["speculative"])] += variants.with_budgets(given, changes | drafter, demand)
            for assumption, tried in drafted.items():
                cost = Cost(precision, assumption)
                rivals = [base, *(found for other, found in leaders.items() if cost.includes(other))]
                rival = max(filter(None, rivals), key=lambda found: found.rung, default=None)
                if (best := self._best(tried, rival)) and best is not rival:
                    leaders[cost] = best
        return leaders

    def _best(self, tried: Iterable[tuple[Changes, Variant]], best: Found | None) -> Found | None:
        ranked = sorted(tried, key=lambda each: -each[1].likely)
        first, router, left = best, self.demand.routers[0], _MOST_SCREENED
        for changes, variant in ranked:
            to_beat = best.gauge.load_at(best.rung + _AHEAD) if best else 0
            if left and variant.most >= to_beat and variant.likely >= _UNLIKELY * to_beat:
                routed = {"router": router} if variants.is_routed(variant.deployment) else {}
                best, left = self._ahead(changes | variant.limits | routed, variant.likely, best), left - 1
        if best and variants.is_routed(best.gauge.started.deployment) and (best is not first or not best.changes):
            for other in self.demand.routers:
                best = self._ahead(best.changes | {"router": other}, 0, best) or best
        return best

    def _ahead(self, changes: Changes, likely: float, best: Found | None) -> Found | None:
        """The variant if it leads, and otherwise `best`."""
        self.tell()
        if (found := self.gauge(changes)) is None:
            return best
        low = best.rung + _AHEAD if best else 0
        gauge = found[1]
        if best and (gauge.load_at(low) == gauge.load_at(best.rung) or not gauge.passes_screen(low)):
            return best
        rung = gauge.screened(likely or gauge.load_at(low), low)
        return best if rung is None else Found(*found, rung)

    def _simplest(self, found: Found) -> Found:
        """Without the changes that gain nothing."""
        dealing = (*LAYOUT, *PREFILL_KEYS)
        singly = [(key,) for key in found.changes if key not in (*dealing, *FORMATS, *SPECULATION)]
        for keys in (*singly, ("kv",), ("weights",), dealing):
            fewer = {key: value for key, value in found.changes.items() if key not in (*keys, *variants.MEASURED)}
            other = self.gauge(fewer) if found.changes.keys() & keys else None
            if other and len(other[0]) < len(found.changes) and other[1].passes_screen(found.rung):
                found = Found(*other, found.rung)
        return found


def _likeliest(tried: list[tuple[Changes, Variant]]) -> list[tuple[Changes, Variant]]:
    """By formula, the best layout, and the best two without a pipeline, which few engines can draft on."""
    distinct: dict[Candidate, tuple[Changes, Variant]] = {}
    for changes, variant in sorted(tried, key=lambda each: -each[1].likely):
        distinct.setdefault(variant.candidate, (changes, variant))
    ranked = list(distinct.values())
    whole = [each for each in ranked if each[0]["pp"] == 1][:2]
    return whole + [each for each in ranked[:1] if each not in whole]
