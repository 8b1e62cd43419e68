"""How many tokens a candidate should draft, chosen by formula so that only one depth is simulated."""

from dataclasses import replace
from functools import cache
from typing import TypeVar

from inferplan.answers.plan.bounds import alone, bound_at
from inferplan.answers.plan.candidates import Candidate, started_for
from inferplan.answers.plan.demand import Demand
from inferplan.answers.plan.speculation import Drafts
from inferplan.errors import InferplanError

_WORTH_DEEPER = 1.02  # a deeper draft leans harder on the acceptance, so it has to earn its place
_Candidate = TypeVar("_Candidate", bound=Candidate)


def at_best_depth(candidate: _Candidate, drafts: Drafts, demand: Demand, guess: int) -> _Candidate | None:
    """The depth that carries the most load or, if none meets the target, the fastest. None if it cannot speculate.

    Each further token adds less to a round's yield and as much to its cost, so as a rule there is one peak.
    """

    @cache
    def at(depth: int) -> _Candidate | None:
        return _at_depth(candidate, drafts, depth, demand)

    @cache
    def merit(depth: int) -> tuple[float, float]:
        if (drafting := at(depth)) is None:
            return -depth, 0.0  # a shallower one may fit
        load = bound_at(drafting, demand, drafting.started.settings.max_batched_tokens, demand.slowdown).unqueued
        return (load / _WORTH_DEEPER**depth, 0.0) if load else (0.0, -alone(drafting.spec(demand.slowdown), demand)[1])

    depth = guess = guess if guess in drafts.depths else drafts.depths[0]
    while depth - 1 in drafts.depths and merit(depth - 1) >= merit(depth):
        depth -= 1
    while depth >= guess and depth + 1 in drafts.depths and merit(depth + 1) > merit(depth):
        depth += 1
    return at(depth)


def _at_depth(candidate: _Candidate, drafts: Drafts, depth: int, demand: Demand) -> _Candidate | None:
    """What may not load is tried only on request."""
    base = candidate.started.deployment
    try:
        deployment = base.replace(**drafts.at(depth))
    except InferplanError:
        return None
    if not drafts.required and len(deployment.stack.warnings) > len(base.stack.warnings):
        return None
    started = started_for(deployment, demand.workload)
    return None if started.problem else replace(candidate, started=started, drafts=None)
