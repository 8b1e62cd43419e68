"""Other ways to run a deployment on its own GPUs. The layouts, formats and batch limits are those that a plan tries."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from inferplan import settings
from inferplan.answers.plan.bounds import Bound, bound_at, bounds_of, tuned
from inferplan.answers.plan.candidates import Candidate, Choices, Spares, candidates_of, precision_changes, started_for
from inferplan.answers.plan.demand import Demand
from inferplan.answers.plan.depth import at_best_depth
from inferplan.answers.plan.speculation import DEPTHS, Drafts
from inferplan.deployment import Deployment
from inferplan.engines.checkpoints import eagle3_head
from inferplan.errors import InferplanError
from inferplan.notes import kind_of
from inferplan.physics import Started

Changes = dict[str, Any]

LAYOUT = ("tp", "pp", "ep", "attention_dp", "replicas")
FORMATS = ("weights", "kv")
SPECULATION = tuple(each.key for each in settings.in_groups("speculation"))
_KEPT = ("engine_version", "backend", "memory_gb", "max_model_len", "reuse", "profile", "flash_attention")
_LOW_FRACTION = 0.88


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

    @property
    def likely(self) -> float:
        return self.bound.unqueued * self.deployment.replicas

    @cached_property
    def limits(self) -> Changes:
        chosen = tuned(self.candidate, self.bound, self.demand).settings
        return {"max_num_seqs": chosen.max_num_seqs, "max_batched_tokens": chosen.max_batched_tokens}


def likely_load(started: Started, demand: Demand) -> float:
    """By formula, and only as a first guess."""
    bound = bound_at(_candidate(started), demand, started.settings.max_batched_tokens, demand.slowdown)
    return bound.unqueued * started.deployment.replicas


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
    except InferplanError:
        return None
    return None if started.problem else (kept, started)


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
        "kv_tokens": moved & {*LAYOUT, *FORMATS, *SPECULATION, "memory_fraction"},
        "weights_gib": "weights" in moved,
    }
    return {key: None for key, is_stale in stale.items() if is_stale and getattr(given, key) is not None}


def variants_of(given: Deployment, demand: Demand) -> Iterator[tuple[Changes, Variant]]:
    """With the drafter that the deployment has, if any."""
    for changes in _layouts_and_formats(given, demand):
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


def lost_precision(given: Deployment, other: Deployment) -> tuple[str, ...]:
    return tuple(change for change in precision_changes(other) if change not in precision_changes(given))


def _layouts_and_formats(given: Deployment, demand: Demand) -> list[Changes]:
    hardware, checkpoint = given.hardware, given.model.checkpoint
    # GPUs that a stated count of replicas leaves idle may have other work.
    gpus = given.gpus if "replicas" in given.stated else given.machines * (hardware.count or 1)
    choices = Choices(
        weights=None if given.weights == checkpoint.format and not given.stack.engine.local else (given.weights,),
        kv=None if given.stack.kv.bits == 16 else (given.kv,),
        settings={"engine": given.engine, **{key: value for key, value in given.stated.items() if key in _KEPT}},
        router=None,
        spares=Spares(),
    )
    found = [{key: getattr(given, key) for key in (*LAYOUT, *FORMATS)}]
    for candidate in candidates_of(given.model, (hardware,), demand.workload, choices)[0]:
        other = candidate.started.deployment
        in_machines = given.machines * (hardware.count // candidate.gpus) if hardware.count else gpus
        if replicas := min(gpus // candidate.gpus, in_machines):
            formats = {key: getattr(other, key) for key in FORMATS}
            found.append({key: getattr(other, key) for key in LAYOUT} | {"replicas": replicas} | formats)
            found.append(found[0] | formats)
    return list({tuple(each.values()): each for each in found}.values())


def _switched_on(given: Deployment, demand: Demand) -> Changes:
    """What the engine does well if it is left alone."""
    wanted = {
        "reuse": given.reuse == "off" and demand.workload.has_sharing,
        "async_scheduling": given.async_scheduling is False,
        "batching": given.batching == "static",
        "memory_fraction": (given.memory_fraction or 1) < _LOW_FRACTION and not given.hardware.unified,
    }
    return {key: settings.SETTINGS[key].default for key, is_wanted in wanted.items() if is_wanted}


def _candidate(started: Started) -> Candidate:
    return Candidate(started, (started.deployment.hardware,), Spares())


def _doubts(deployment: Deployment) -> set[str]:
    return set(map(kind_of, deployment.warnings))
