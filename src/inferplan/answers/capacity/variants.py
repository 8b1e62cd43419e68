"""Other ways to run a deployment on its own GPUs, and what formulas expect of each."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from inferplan import settings
from inferplan.answers.capacity.layouts import (
    FORMATS,
    LAYOUT,
    Changes,
    is_on_own_gpus,
    layouts_and_formats,
    may_shorten,
)
from inferplan.answers.launch.context import context_of
from inferplan.answers.plan.bounds import Bound, bound_at, bounds_of, tuned
from inferplan.answers.plan.candidates import Candidate, Spares, precision_changes, started_for
from inferplan.answers.plan.demand import Demand
from inferplan.answers.plan.depth import at_best_depth
from inferplan.answers.plan.speculation import DEPTHS, Drafts
from inferplan.deployment import Deployment
from inferplan.engines.checkpoints import eagle3_head
from inferplan.errors import InferplanError
from inferplan.notes import kind_of
from inferplan.physics import Started
from inferplan.physics.replica import ReplicaSpec
from inferplan.physics.steady_state import SteadyState

SPECULATION = tuple(each.key for each in settings.in_groups("speculation"))
_LOW_FRACTION = 0.88
_NO_DOUBT = {"unused_network", "filled"}  # kinds of warning about what was asked, and not about what may go wrong


class _Decoding(Candidate):
    """A decode replica with its share of the prefill pool."""

    def spec(self, slowdown: float) -> ReplicaSpec:
        return self.started.spec(slowdown)


@dataclass(frozen=True, eq=False)
class Variant:
    """A layout, formats and a drafter, with a token budget to try."""

    candidate: Candidate
    bound: Bound
    demand: Demand

    @property
    def deployment(self) -> Deployment:
        return self.candidate.started.deployment

    @property
    def most(self) -> float:
        return self.bound.most * self.deployment.replicas

    @cached_property
    def likely(self) -> float:
        demand, workload = self.demand, self.demand.workload
        if not (self.deployment.prefill_replicas and workload.users):
            return self.bound.unqueued * self.deployment.replicas
        # The batch is only as large as the prefill pool can keep it.
        at_a_rate = replace(demand, workload=workload.with_load(rate=1.0))
        rate = bound_at(self.candidate, at_a_rate, self.bound.budget, demand.slowdown).likely
        running = SteadyState(self.candidate.spec(demand.slowdown), demand.mean).running_at(rate)
        return (running + rate * workload.think_s) * self.deployment.replicas

    @cached_property
    def limits(self) -> Changes:
        chosen = tuned(self.candidate, self.bound, self.demand).settings
        return {"max_num_seqs": chosen.max_num_seqs, "max_batched_tokens": chosen.max_batched_tokens}


def likely_load(started: Started, demand: Demand) -> float:
    """By formula, and only as a first guess."""
    candidate = _candidate(started)
    bound = bound_at(candidate, demand, started.settings.max_batched_tokens, demand.slowdown)
    return Variant(candidate, bound, demand).likely


def changed(given: Deployment, changes: Changes, demand: Demand) -> tuple[Changes, Started] | None:
    """Those of the changes that it takes, and the replica that they give. None if that does not start."""
    try:
        wanted = given.replace(**changes | _let_go(given, changes))
        kept = {key: value for key, value in changes.items() if value != getattr(given, key)}
        kept |= _let_go(given, changes)
        # What was left to a default may move with another change, and then has to be stated.
        for _ in range(2):
            kept |= _moved(given, kept, wanted)
        started = started_for(given.replace(**kept), demand.workload)
        if started.problem and changes and may_shorten(given):
            shortest = started_for(started.deployment.replace(max_model_len=None), demand.workload)
            kept["max_model_len"] = context_of(shortest)
            started = started_for(given.replace(**kept), demand.workload)
    except InferplanError:
        return None
    if "max_num_seqs" in kept and given.stack.engine.whole_slots and not started.problem:
        kept["max_num_seqs"] = started.limits.max_num_seqs  # those that fit
        started = started_for(given.replace(**kept), demand.workload)
    return (kept, started) if is_on_own_gpus(given, started.deployment) and not started.problem else None


def _moved(given: Deployment, kept: Changes, wanted: Deployment) -> Changes:
    try:
        got = given.replace(**kept)
    except InferplanError:
        return {key: getattr(wanted, key) for key in LAYOUT}
    keys = (*LAYOUT, *FORMATS)
    return {key: getattr(wanted, key) for key in keys if getattr(got, key) != getattr(wanted, key)}


def _let_go(given: Deployment, changes: Changes) -> Changes:
    """Figures that were measured on the deployment as it is."""
    moved = {key for key, value in changes.items() if value != getattr(given, key)}
    stale = {
        "kv_tokens": moved & {*LAYOUT, *FORMATS, *SPECULATION, "memory_fraction"} - {"replicas"},
        "weights_gib": "weights" in moved,
    }
    return {key: None for key, is_stale in stale.items() if is_stale and getattr(given, key) is not None}


def variants_of(given: Deployment, demand: Demand) -> Iterator[tuple[Changes, Variant]]:
    """With the drafter that the deployment has, if any."""
    for changes in layouts_and_formats(given, demand.workload):
        yield from with_budgets(given, _switched_on(given, demand) | changes, demand)


def with_budgets(given: Deployment, changes: Changes, demand: Demand) -> Iterator[tuple[Changes, Variant]]:
    engine = given.stack.engine
    # A plan starts from small limits too, since large ones take memory from the pool.
    budget = min(2048, given.max_batched_tokens or 2048) if engine.local else 2048
    small = {"max_num_seqs": min(16, given.most_sequences)}
    small |= {"max_batched_tokens": budget} if engine.chunked_prefill and not engine.whole_slots else {}
    found = changed(given, changes | small, demand)
    if found and _doubts(found[1].deployment) <= _doubts(given):
        candidate = _candidate(found[1])
        yield from ((changes, Variant(candidate, each, demand)) for each in bounds_of(candidate, demand) if each.most)


def drafters(given: Deployment, variant: Variant) -> Iterator[Changes]:
    """The model's own head, or else a published one; and none, where there is one now. An acceptance length that was
    measured holds for its own depth alone."""
    if given.speculation:
        yield dict.fromkeys(SPECULATION)
    has_head = eagle3_head(given.model.hub_id, given.stack.engine)
    method = given.speculative or ("mtp" if given.model.draft_layers else "eagle3" if has_head else None)
    if method and "acceptance_length" not in given.stated:
        drafts = Drafts({"speculative": method}, DEPTHS, required=False)
        best = at_best_depth(variant.candidate, drafts, variant.demand, given.speculative_tokens or 0)
        if best and (depth := best.started.deployment.speculative_tokens) != given.speculative_tokens:
            yield drafts.at(depth or 1)


def caps_its_pool(given: Deployment) -> bool:
    """Whether `kv_tokens` is a limit that was set, and not a figure from a start-up log."""
    of_the_command = given.origin and given.origin.arguments.get("kv_tokens")
    return given.kv_tokens is not None and (given.stack.engine.local or given.kv_tokens == of_the_command)


def following(given: Deployment) -> tuple[str, ...]:
    """The settings that change only because something else does."""
    return ("weights_gib", "max_model_len", *["kv_tokens"] * (not caps_its_pool(given)))


def is_routed(deployment: Deployment) -> bool:
    return max(deployment.replicas, deployment.prefill_replicas) > 1


def lost_precision(given: Deployment, other: Deployment) -> tuple[str, ...]:
    return tuple(change for change in precision_changes(other) if change not in precision_changes(given))


def _switched_on(given: Deployment, demand: Demand) -> Changes:
    """What the engine does well if it is left alone."""
    wanted = {
        "reuse": given.reuse == "off" and demand.workload.has_sharing,
        "async_scheduling": given.async_scheduling is False,
        "kv_tokens": caps_its_pool(given),
        "batching": given.batching == "static",
        "memory_fraction": (given.memory_fraction or 1) < _LOW_FRACTION and not given.hardware.unified,
    }
    return {key: settings.SETTINGS[key].default for key, is_wanted in wanted.items() if is_wanted}


def _candidate(started: Started) -> Candidate:
    return (_Decoding if started.prefill else Candidate)(started, (started.deployment.hardware,), Spares())


def _doubts(deployment: Deployment) -> set[str]:
    return set(map(kind_of, deployment.warnings)) - _NO_DOUBT
