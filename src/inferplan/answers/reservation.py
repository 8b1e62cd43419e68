"""The replica that an estimate's command starts, and the KV cache that a local engine allocates at its start."""

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

from inferplan.answers.speed import BatchTrial, try_out
from inferplan.deployment import MAX_SEQUENCES
from inferplan.physics import Started
from inferplan.records import Record

_ROOMY_CONTEXTS = (32768, 16384, 8192, 4096, 2048)


@dataclass(frozen=True)
class Reservation(Record):
    slots: int
    tokens: int  # in all the slots together
    kv_gib: float  # on the fullest GPU


def reservation_of(started: Started) -> Reservation:
    """Each slot gets the whole context. Where slots share one cache and that is too much, they get what there is."""
    deployment, context = started.deployment, started.settings.max_model_len
    slots = started.limits.max_num_seqs
    if deployment.stack.engine.whole_slots:
        return Reservation(slots, slots * context, started.kv_gib(slots, context))
    if deployment.kv_tokens:
        return Reservation(slots, deployment.kv_tokens, started.memory.kv_pool_gib)
    # A slot's window or recurrent state takes memory too, and must leave room for one request of full length.
    while slots > 1 and started.max_sequences(-(-context // slots)) < slots:
        slots -= 1
    each = max(1, bisect_left(range(1, context + 1), True, key=lambda n: started.max_sequences(n) < slots))
    return Reservation(slots, slots * each, started.kv_gib(slots, each))


def as_launched(trial: BatchTrial) -> Started:
    """The replica that an estimate's command starts: a slot for each of the batch, with room for longer requests."""
    deployment = trial.started.deployment
    if trial.problem:
        return trial.started
    if not deployment.stack.engine.reserves_kv:
        return _with_room_for_the_batch(trial)
    slots = deployment.max_num_seqs or trial.shape.batch
    if deployment.layer_counts.recurrent_layers and not deployment.stack.engine.whole_slots:
        slots = min(slots, trial.max_sequences)  # idle slots' states must not crowd out the batch's tokens
    changes: dict[str, Any] = {"max_num_seqs": slots}
    if not (deployment.max_model_len or deployment.kv_tokens or deployment.stack.engine.default_contexts):
        changes["max_model_len"] = _roomy_context(trial, slots)
    return try_out(deployment.replace(**changes), trial.shape).started


def limit_for_the_batch(trial: BatchTrial) -> int | None:
    """The `max_num_seqs` that the batch needs, where the engine's default is lower."""
    batch = trial.shape.batch
    return -(-batch // trial.started.deployment.attention_dp) if batch > trial.started.limits.max_num_seqs else None


def _with_room_for_the_batch(trial: BatchTrial) -> Started:
    """A higher limit takes memory of its own, so it may not fit."""
    if (limit := limit_for_the_batch(trial)) is None or limit > MAX_SEQUENCES:
        return trial.started
    raised = try_out(trial.started.deployment.replace(max_num_seqs=limit), trial.shape)
    return trial.started if raised.problem else raised.started


def _roomy_context(trial: BatchTrial, slots: int) -> int:
    """The longest usual one that leaves half of the pool free. Without flash attention, the buffers would grow too."""
    started, deployment, least = trial.started, trial.started.deployment, trial.shape.tokens
    usual = (tokens for tokens in _ROOMY_CONTEXTS if least < tokens <= deployment.model.max_context)
    return next(
        (
            tokens
            for tokens in usual
            if deployment.flash_attention
            and 2 * started.kv_gib(slots, tokens) <= started.memory.kv_pool_gib
            and started.max_sequences(tokens) >= slots
        ),
        least,
    )
