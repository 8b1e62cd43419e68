"""The best settings for a deployment's GPUs, at each price in quality or in certainty.

Variants are ranked by formula. Each is screened just above the load to beat, and climbs only if it passes there.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from inferplan.answers.capacity import variants
from inferplan.answers.capacity.gauge import Gauge, Limit, load_at
from inferplan.answers.capacity.layouts import FORMATS, LAYOUT, Changes
from inferplan.answers.capacity.variants import SPECULATION, Variant
from inferplan.answers.plan.candidates import Candidate
from inferplan.answers.plan.demand import Demand
from inferplan.deployment import Deployment
from inferplan.deployment.prefill import PREFILL_KEYS
from inferplan.trials.trial import is_one_length

WORTHWHILE = 1.05  # a smaller gain may be chance
_MOST_SCREENED = 8  # variants of one kind
_MOST_CONFIRMED = 3
_UNLIKELY = 0.7  # of the load to beat: a variant whose formula gives less is not tried

_Tried = list[tuple[Changes, Variant]]


class Found(NamedTuple):
    changes: Changes
    gauge: Gauge
    rung: int  # by short runs


class Confirmed(NamedTuple):
    changes: Changes
    gauge: Gauge
    limit: Limit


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

    def limit(self, gauge: Gauge, low: int = 0, guess: float = 0) -> Limit | None:
        self.tell()
        return gauge.limit(guess or variants.likely_load(gauge.started, self.demand), low)

    def better(self, current: Limit | None) -> list[Confirmed]:
        """Best first. Each carries clearly more than the deployment does, and than any option that costs less."""
        listed: dict[Cost, Confirmed] = {}
        for cost, tried in self._kinds():
            rivals = [current, *(each.limit for other, each in listed.items() if cost.includes(other))]
            low = max((self._beyond(limit.rung) for limit in rivals if limit), default=0)
            if best := self._best(sorted(tried, key=lambda each: -each[1].likely), low):
                listed[cost] = best
        return sorted(listed.values(), key=lambda each: -each.limit.load)

    def _kinds(self) -> Iterator[tuple[Cost, _Tried]]:
        """Those that cost least come first."""
        given, demand = self.given, self.demand
        every = list(variants.variants_of(given, demand))
        for precision in (False, True):
            plain = [each for each in every if bool(variants.lost_precision(given, each[1].deployment)) == precision]
            drafted: dict[bool, _Tried] = {False: plain, True: []}
            for changes, variant in _likeliest(plain):
                for drafter in variants.drafters(given, variant):
                    drafted[bool(drafter["speculative"])] += variants.with_budgets(given, changes | drafter, demand)
            yield from ((Cost(precision, assumption), tried) for assumption, tried in drafted.items() if tried)

    def _best(self, ranked: _Tried, low: int) -> Confirmed | None:
        """From the rung `low` on. A short run can miss the rare bursts that make first tokens late, so where it has
        flattered the leader, the others get another chance."""
        best = None
        for _ in range(_MOST_CONFIRMED):
            leader, variant = self._leader(ranked, low)
            if leader is None:
                break
            changes, gauge, rung = self._simplest(leader)
            if changes and (limit := self.limit(gauge, low, load_at(self.demand, rung))):
                best, low = Confirmed(changes, gauge, limit), self._beyond(limit.rung)
            if variant is None or rung <= low:
                break
            ranked = [each for each in ranked if each[1] is not variant]
        return best

    def _leader(self, ranked: _Tried, low: int) -> tuple[Found | None, Variant | None]:
        """By short runs. It has no variant if only the router is changed."""
        leader, source, left = None, None, _MOST_SCREENED
        for changes, variant in ranked:
            to_beat = load_at(self.demand, low) if low else 0
            if left and variant.most >= to_beat and variant.likely >= _UNLIKELY * to_beat:
                routed = {"router": self.demand.routers[0]} if variants.is_routed(variant.deployment) else {}
                left -= 1
                if found := self._screened(changes | variant.limits | routed, variant.likely, low):
                    leader, source, low = found, variant, self._beyond(found.rung)
        if variants.is_routed(leader.gauge.started.deployment if leader else self.given):
            for router in self.demand.routers:
                if found := self._screened((leader.changes if leader else {}) | {"router": router}, 0, low):
                    leader, low = found, self._beyond(found.rung)
        return leader, source

    def _screened(self, changes: Changes, likely: float, low: int) -> Found | None:
        """None unless it reaches the rung `low`."""
        self.tell()
        kept, gauge = self.gauge(changes) or ({}, None)
        if not (kept and gauge) or (low and not gauge.passes_screen(low)):
            return None
        rung = gauge.screened(likely or load_at(self.demand, low), low)
        return None if rung is None else Found(kept, gauge, rung)

    def _beyond(self, rung: int) -> int:
        """The first rung that carries clearly more. Few users take several rungs to become one more."""
        worth = WORTHWHILE * load_at(self.demand, rung)
        return next(higher for higher in count(rung + 1) if load_at(self.demand, higher) >= worth)

    def _simplest(self, found: Found) -> Found:
        """Without the changes that gain nothing. A short run cannot show the convoys that round-robin prevents."""
        dealing, following = (*LAYOUT, *PREFILL_KEYS), variants.following(self.given)
        prevents_convoys = found.changes.get("router") == "round-robin" and is_one_length(self.demand.workload)
        kept = (*FORMATS, *SPECULATION, *["router"] * prevents_convoys)
        singly = [(key,) for key in found.changes if key not in (*dealing, *kept)]
        for keys in (*singly, ("kv",), ("weights",), dealing):
            fewer = {key: value for key, value in found.changes.items() if key not in (*keys, *following)}
            other = self.gauge(fewer) if found.changes.keys() & keys else None
            if other and len(other[0]) < len(found.changes) and other[1].passes_screen(found.rung):
                found = Found(*other, found.rung)
        if prevents_convoys and not variants.is_routed(found.gauge.started.deployment):
            unrouted = self.gauge({key: value for key, value in found.changes.items() if key != "router"})
            return Found(*unrouted, found.rung) if unrouted else found
        return found


def _likeliest(tried: _Tried) -> _Tried:
    """By formula, the best layout, and the best two without a pipeline, which few engines can draft on."""
    distinct: dict[Candidate, tuple[Changes, Variant]] = {}
    for changes, variant in sorted(tried, key=lambda each: -each[1].likely):
        distinct.setdefault(variant.candidate, (changes, variant))
    ranked = list(distinct.values())
    whole = [each for each in ranked if each[0]["pp"] == 1][:2]
    return whole + [each for each in ranked[:1] if each not in whole]
