"""Which layouts should prefill and which should decode, and about how many of each. All by formula."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, partial
from typing import NamedTuple

from inferplan.answers.plan.bounds import Bound, bound_at
from inferplan.answers.plan.candidates import LEAST_SEQUENCES, Candidate, card_of, gpus_of
from inferplan.answers.plan.demand import Demand
from inferplan.answers.plan.depth import at_best_depth
from inferplan.answers.plan.speculation import Drafts
from inferplan.deployment.placement import Replicas, machines_for
from inferplan.hardware import Hardware
from inferplan.physics import Cost
from inferplan.physics.replica import PrefillPool, ReplicaSpec
from inferplan.physics.steady_state import SteadyState, prefill_rate, spare_rate
from inferplan.trials.stopping import allowed_share
from inferplan.workloads import SLO

PREFILL_BUDGET = 8192  # tokens in a step, which no decoding waits for
_PLENTY = Fraction(10**6)  # prefill replicas for each decode one, so that the formula shows decoding alone
WAITING_SHARE = 0.1  # of a limit on the whole answer, that prompts are taken to have for their queue
_MOST_SPARE = 3  # times the load


class Split(NamedTuple):
    """The replicas of each pool."""

    prefill: int
    decode: int


@dataclass(frozen=True, eq=False)
class Decoder(Candidate):
    """A candidate that is handed its prompts ready made."""

    prompts: ReplicaSpec | None = None

    def spec(self, slowdown: float) -> ReplicaSpec:
        assert self.prompts is not None
        return replace(super().spec(slowdown), prefill=PrefillPool(self.prompts, _PLENTY))


@dataclass(frozen=True)
class Pair:
    """A layout for each pool, in the same formats on one kind of machine."""

    prefill: Candidate
    decode: Decoder
    bound: Bound  # of a decode replica
    machine: Hardware
    needed: tuple[float, float]  # working replicas of each pool, by formula
    slo: SLO  # the way of meeting the target that it is sized for

    @property
    def likely(self) -> Split:
        return Split(*(max(1, math.ceil(count)) for count in self.needed))

    @property
    def gpus(self) -> Split:
        return Split(self.prefill.gpus, self.decode.gpus)

    def with_spares(self, working: Split) -> Split:
        """What fails may all be of either pool."""
        spares = self.decode.spares
        lost = (spares.replicas + spares.machines * self._on_a_machine(gpus) for gpus in self.gpus)
        return Split(*(count + more for count, more in zip(working, lost, strict=True)))

    def instances(self, working: Split) -> int:
        pools = [Replicas(*each) for each in zip(self.with_spares(working), self.gpus, strict=True)]
        if self.machine.count is None:
            return sum(pool.count * pool.gpus_each for pool in pools)
        return -(-machines_for(self.machine.gpus_per_machine, pools) // self.machine.machines)

    def usd_per_hour(self, working: Split) -> float:
        return round(self.instances(working) * (self.machine.usd_per_hour or 0), 9)

    def _on_a_machine(self, gpus: int) -> int:
        return max(1, self.machine.gpus_per_machine // gpus) if self.machine.count else 1


class _Prefiller(NamedTuple):
    candidate: Candidate
    spec: ReplicaSpec
    rate: float  # requests a second
    alone_s: float  # for a prompt at the target's percentile


class Pairing:
    """What it has worked out of a layout serves for every machine with that card."""

    def __init__(self, candidates: Iterable[Candidate], demand: Demand, drafts: Drafts | None) -> None:
        self._demand, self._drafts = demand, drafts
        self._layouts: dict[str, list[Candidate]] = {}
        for each in candidates:
            if each.started.deployment.stack.engine.hand_off:
                self._layouts.setdefault(each.card, []).append(each)
        self._prefiller = cache(partial(_prefiller, demand=demand))
        self._decoder = cache(self._decoder_of)

    def on(self, machine: Hardware, ceiling: float) -> Iterator[Pair]:
        """Those that are likely to cost no more than `ceiling`."""
        most_gpus = ceiling / (machine.usd_per_hour or math.inf) * (machine.count or 1)
        stacks: dict[tuple[str, str], list[Candidate]] = {}
        for each in self._layouts.get(card_of(machine), ()):
            if each.gpus < most_gpus and (each.gpus <= gpus_of(machine) or each.machines == (machine,)):
                stacks.setdefault((each.started.deployment.weights, each.started.deployment.kv), []).append(each)
        for layouts in stacks.values():
            pairs = self._pairs(machine, layouts, most_gpus)
            yield from (pair for pair in pairs if pair.usd_per_hour(pair.likely) <= ceiling)

    def _pairs(self, machine: Hardware, layouts: list[Candidate], most_gpus: float) -> Iterator[Pair]:
        demand = self._demand
        prefillers = [each for each in map(self._prefiller, layouts) if _slack_s(each, demand) > 0]
        if not prefillers:
            return
        rate = demand.likely_load if demand.workload.rate else 0.0
        taken = min(each.candidate.gpus * math.ceil(_prefill_needed(each, rate, demand)) for each in prefillers)
        quickest = min(prefillers, key=lambda each: each.alone_s).candidate
        for layout in (each for each in layouts if each.gpus + taken <= most_gpus):
            decoder, bound = self._decoder(layout, quickest)
            if not (decoder and bound and bound.most):
                continue
            needed = demand.likely_load / bound.unqueued
            if demand.workload.users:
                rate = needed * SteadyState(decoder.spec(demand.slowdown), demand.mean).rate(bound.running)
            for each in prefillers:
                fewer, more = sorted(pool.started.deployment.tp for pool in (each.candidate, decoder))
                if more % fewer == 0:
                    both = _prefill_needed(each, rate, demand), needed
                    yield Pair(each.candidate, decoder, bound, machine, both, demand.slo)

    def _decoder_of(self, layout: Candidate, prefill: Candidate) -> tuple[Decoder | None, Bound | None]:
        demand = self._demand
        if demand.slo.e2e_s:
            demand = replace(demand, slo=replace(demand.slo, e2e_s=(1 - WAITING_SHARE) * demand.slo.e2e_s))
        plain = Decoder(layout.started, layout.machines, layout.spares, prompts=self._prefiller(prefill).spec)
        plain._costs.update(layout._costs)
        decoder = at_best_depth(plain, self._drafts, demand, 0) if self._drafts else plain
        if decoder is None:
            return None, None
        return decoder, bound_at(decoder, demand, decoder.started.settings.max_batched_tokens, demand.slowdown)


def meets_alone(prefill: Candidate, demand: Demand) -> bool:
    """Whether a prompt that waits for nothing is in time."""
    return _slack_s(_prefiller(prefill, demand), demand) > 0


def _prefiller(candidate: Candidate, demand: Demand) -> _Prefiller:
    started = candidate.started
    deployment = started.deployment
    lanes = deployment.pp * deployment.attention_dp
    limits = replace(
        started.limits, max_batched_tokens=PREFILL_BUDGET * lanes, max_num_seqs=4 * LEAST_SEQUENCES * lanes
    )
    # Only a pipeline's step times depend on the budget.
    cost = Cost(deployment, PREFILL_BUDGET, demand.slowdown) if deployment.pp > 1 else None
    spec = ReplicaSpec(limits, cost or candidate.spec(demand.slowdown).cost)
    alone_s = SteadyState(spec, demand.mean).alone_ttft_s(demand.hard[0][0])
    return _Prefiller(candidate, spec, prefill_rate(spec, demand.mean), alone_s)


def _slack_s(prefiller: _Prefiller, demand: Demand) -> float:
    """How long a prompt may wait."""
    slo = demand.slo
    first_s = (slo.ttft_ms or math.inf) / 1000
    return min(first_s - prefiller.alone_s, WAITING_SHARE * ((slo.e2e_s or math.inf) - prefiller.alone_s))


def _prefill_needed(prefiller: _Prefiller, rate: float, demand: Demand) -> float:
    """A quiet pool has hardly any queue, so it needs less to spare than the formula for a busy one says."""
    spare = spare_rate(_slack_s(prefiller, demand), allowed_share(demand.slo), demand.workload.burstiness)
    return max(1e-9, rate + min(spare, _MOST_SPARE * rate)) / prefiller.rate
