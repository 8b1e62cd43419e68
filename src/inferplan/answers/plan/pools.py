"""The cheapest fleets with separate prefill and decode pools, found by trials of the pairs that formulas favour."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from inferplan.answers.plan.bounds import tuned
from inferplan.answers.plan.candidates import (
    USUAL_BUDGET,
    Candidate,
    by_card,
    precision_changes,
    price_of,
    started_for,
)
from inferplan.answers.plan.demand import Demand
from inferplan.answers.plan.pairs import PREFILL_BUDGET, WAITING_SHARE, Pair, Pairing, Split
from inferplan.answers.plan.search import Runner
from inferplan.answers.plan.sizing import MOST_REPLICAS
from inferplan.answers.plan.spanning import networked
from inferplan.answers.plan.speculation import Drafts
from inferplan.errors import InferplanError
from inferplan.hardware import Hardware
from inferplan.physics import Started
from inferplan.simulator.fleet import FleetRun
from inferplan.trials import trial
from inferplan.trials.parts import Scenario
from inferplan.trials.search import fewest
from inferplan.trials.stopping import Rule
from inferplan.units import PS_PER_S
from inferplan.workloads.slo import SLO, ways_to_meet

LEAST_SAVING = 0.1  # pools are more to run, so unless asked for they have to save this much
_PAIRS_TRIED = 4  # on each card
_SIZED_TO = 0.025  # of a large pool
_MOST_GROWTHS = 8
_ROOMY = 0.6  # of what a pool carries by formula


@dataclass(frozen=True, eq=False)
class Pooled:
    """A fleet that has been confirmed."""

    pair: Pair
    working: Split
    started: Started  # with the spare replicas too
    binds: str

    @property
    def least(self) -> float:
        """Its cost in USD an hour, named as an entry's of the plain search is."""
        return self.pair.usd_per_hour(self.working)

    @property
    def candidate(self) -> Candidate:
        return self.pair.decode


@dataclass(frozen=True)
class PoolSearch:
    machines: tuple[Hardware, ...]
    candidates: list[Candidate]
    demand: Demand
    network_gb_s: float | None
    forced: bool  # the user asked for pools, so machines with a slow network are tried too
    runner: Runner

    def cheapest(self, drafts: Drafts | None, ceiling: float, top: int) -> list[Pooled]:
        """On each of the `top` cheapest cards, at up to `ceiling` USD an hour."""
        found: dict[str, Pooled] = {}
        tried: dict[str, set[Hashable]] = defaultdict(set)
        for pair in sorted(self._pairs(drafts, ceiling), key=_promise):
            card, costs = pair.decode.card, sorted(each.least for each in found.values())
            rivals = [*costs[top - 1 : top], *([found[card].least] if card in found else [])]
            most = min([ceiling, *(usd * (1 - 1e-7) for usd in rivals)])
            layouts = pair.prefill.started.deployment.setup, pair.decode.started.deployment.setup, pair.machine
            if pair.usd_per_hour(pair.likely) > most or layouts in tried[card] or len(tried[card]) >= _PAIRS_TRIED:
                continue
            if started := _started(pair, self.demand, self.network_gb_s):
                tried[card].add(layouts)
                call = (pair, started, self.demand, most)
                if pooled := self.runner.run(_size, [call], 2, f"Simulating separate pools on {card}")[0]:
                    found[card] = pooled
        return sorted(found.values(), key=lambda each: each.least)[:top]

    def _pairs(self, drafts: Drafts | None, ceiling: float) -> Iterator[Pair]:
        for slo in ways_to_meet(self.demand.slo):
            pairing = Pairing(self.candidates, replace(self.demand, slo=slo), drafts)
            for machine, most in self._machines(ceiling):
                yield from pairing.on(machine, most)

    def _machines(self, ceiling: float) -> Iterator[tuple[Hardware, float]]:
        """Each with the most to spend on it."""
        fast = networked(self.machines, self.network_gb_s)
        yield from ((machine, ceiling) for machine in fast)
        for same in by_card(self.machines):
            for machine in {each.count: each for each in sorted(same, key=price_of, reverse=True)}.values():
                if machine not in fast and self.forced:
                    yield machine, ceiling
                elif machine not in fast and machine.link != "pcie" and price_of(machine)[0] <= ceiling:
                    yield machine, price_of(machine)[0]  # both pools within the one machine


def _promise(pair: Pair) -> tuple[float, float, int]:
    """At one price, the pair that leaves its busier pool the most room. Where there is plenty, the least changed."""
    load = max(needed / count for needed, count in zip(pair.needed, pair.likely, strict=True))
    return (
        pair.usd_per_hour(pair.likely),
        max(_ROOMY, round(load, 1)),
        len(precision_changes(pair.decode.started.deployment)),
    )


def _started(pair: Pair, demand: Demand, network_gb_s: float | None) -> Started | None:
    """One replica of each pool, with every setting stated. None if the engine refuses the two together."""
    prefill, decode = pair.prefill.started.deployment, pair.decode.started.deployment
    layout = {f"prefill_{key}": getattr(prefill, key) for key in ("tp", "pp", "ep", "attention_dp")}
    shared = {"hardware": pair.machine, "network_gb_s": network_gb_s, "router": demand.routers[0]}
    for budget in (PREFILL_BUDGET, USUAL_BUDGET):
        try:
            both = decode.replace(prefill_replicas=1, prefill_batched_tokens=budget, **layout, **shared)
        except InferplanError:
            return None
        base = started_for(both, demand.workload)
        if not base.problem and not (started := tuned(replace(pair.decode, started=base), pair.bound, demand)).problem:
            return started
    return None


def _size(pair: Pair, started: Started, demand: Demand, ceiling: float) -> Pooled | None:
    """Short runs grow the pool that fails and then trim each. Long ones only grow it."""
    trials = _Trials(pair, started, demand, ceiling)
    split = trials.grown(pair.likely, confirms=False)
    split = split and trials.grown(trials.trimmed(split), confirms=True)
    return split and Pooled(pair, split, trials.fleet(split), trials.binds)


class _Trials:
    def __init__(self, pair: Pair, started: Started, demand: Demand, ceiling: float) -> None:
        self._pair, self._started, self._demand, self._ceiling = pair, started, demand, ceiling
        self._screened: dict[Split, str | None] = {}
        self._limit: str | None = None  # of the last trial that failed, with the pool that was to blame
        self._blamed = "decode"

    @property
    def binds(self) -> str:
        return f"{self._limit}, in the {self._blamed} pool" if self._limit else "smallest fleet"

    def fleet(self, working: Split) -> Started:
        prefill, decode = self._pair.with_spares(working)
        fleet = self._started.deployment.replace(replicas=decode, prefill_replicas=prefill)
        if fleet.network_gb_s and not (fleet.hands_off_over_network or fleet.spans_network):
            return started_for(fleet.replace(network_gb_s=None), self._demand.workload)
        return self._started.serving(fleet)

    def grown(self, split: Split, *, confirms: bool) -> Split | None:
        """The first that passes, as the pool that is to blame grows by ever larger strides."""
        strides = dict.fromkeys(Split._fields, _SIZED_TO if confirms else 4 * _SIZED_TO)
        for _ in range(_MOST_GROWTHS):
            if self._pair.usd_per_hour(split) > self._ceiling or max(split) > MOST_REPLICAS:
                break
            split = self._filled(split)
            if (blamed := self._to_blame(split, confirms=confirms)) is None:
                return split
            split = self._within_ceiling(split, blamed, math.ceil(getattr(split, blamed) * strides[blamed]))
            strides[blamed] *= 2
        return None

    def trimmed(self, split: Split) -> Split:
        for pool in ("decode", "prefill"):

            def passes(count: int, pool: str = pool, split: Split = split) -> bool:
                return self._to_blame(split._replace(**{pool: count}), confirms=False) is None

            count = getattr(split, pool)
            split = split._replace(**{pool: fewest(passes, 1, count, count, _SIZED_TO) or count})
        return split

    def _within_ceiling(self, split: Split, pool: str, more: int) -> Split:
        """With up to so many more replicas, and at least one."""
        while more > 1 and self._pair.usd_per_hour(_adding(split, pool, more)) > self._ceiling:
            more //= 2
        return _adding(split, pool, more)

    def _filled(self, split: Split) -> Split:
        """GPUs that are paid for go to the pool that is nearer its limit."""
        pair, instances = self._pair, self._pair.instances(split)
        while roomy := [pool for pool in Split._fields if pair.instances(_adding(split, pool, 1)) == instances]:
            loads = {pool: need / count for pool, need, count in zip(Split._fields, pair.needed, split, strict=True)}
            split = _adding(split, max(roomy, key=loads.__getitem__), 1)
        return split

    def _to_blame(self, split: Split, *, confirms: bool) -> str | None:
        """None if it passes."""
        if not confirms and split in self._screened:
            return self._screened[split]
        demand = self._demand
        spec = self.fleet(split).spec(demand.slowdown)
        assert spec.prefill is not None
        spec = replace(spec, prefill=replace(spec.prefill, ratio=Fraction(*split)))
        scenario = Scenario(spec, split.decode, demand.routers[0], demand.workload)
        tried = (trial.confirm if confirms else trial.screen)(scenario, demand.slo)
        if not tried.passed:
            self._limit = trial.limit_of(tried.run, Rule(scenario, self._pair.slo, 0))
            self._blamed = _pool_at_fault(tried.run, self._limit, self._pair.slo)
        self._screened[split] = None if tried.passed else self._blamed
        return self._screened[split]


def _adding(split: Split, pool: str, more: int) -> Split:
    return split._replace(**{pool: getattr(split, pool) + more})


def _pool_at_fault(run: FleetRun, limit: str, slo: SLO) -> str:
    """By where the unluckiest requests waited. A full decode pool makes prompts wait for prefill too."""
    hand_offs = run.hand_offs
    if limit in (trial.SPEED, trial.KV_POOL) or hand_offs is None or not run.outcomes.completed.any():
        return "decode"
    stages = hand_offs.stages_ps
    before_s, after_s = (
        float(np.percentile(stages[one] + stages[other], 99)) / PS_PER_S
        for one, other in (("prefill_wait", "link_wait"), ("room_wait", "slot_wait"))
    )
    # However large the decode pool is, a request waits for the step in progress and perhaps for the next.
    after_s -= 2 * float(np.nanmedian(run.outcomes.tpot_ms)) / 1000
    allowed_s = WAITING_SHARE * (slo.e2e_s or 0) if limit == trial.ANSWER_TIME else 0
    return "prefill" if before_s > max(2 * after_s, allowed_s) else "decode"
