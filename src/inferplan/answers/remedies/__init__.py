"""What to change when it does not fit. Every remedy has been tried, and fits."""

from dataclasses import replace
from functools import partial

from inferplan.answers.remedies.limits import (
    fewer_sequences,
    higher_share,
    limit_changes,
    shorter_context,
    smaller_context,
)
from inferplan.answers.remedies.machines import larger_hardware, larger_prefill_replicas, more_gpus, more_machines
from inferplan.answers.remedies.offload import fastest_offload
from inferplan.answers.remedies.precision import gguf_weights, quantized_cache, smaller_weights, weight_changes
from inferplan.answers.remedies.search import LOSSY_BITS, Remedy, Search, sentence
from inferplan.answers.speed import BatchTrial, try_out

__all__ = ["Remedy", "remedies_for"]


def remedies_for(trial: BatchTrial) -> tuple[Remedy, ...]:
    """The least change of each kind. Those that keep the lengths and the batch come first."""
    search, deployment = Search(trial), trial.started.deployment
    if trial.shape.tokens > max(trial.started.limits.max_model_len, deployment.model.max_context):
        return _past_the_context(search)
    weights, hardware = smaller_weights(search), larger_hardware(search, {})
    gpus = larger_prefill_replicas(search) or more_gpus(search, {})
    machines = None if gpus else more_machines(search)
    if not weights and not gpus:
        gpus = next(filter(None, map(partial(more_gpus, search), weight_changes(search))), None)
    if not weights and not hardware:
        hardware = next(filter(None, map(partial(larger_hardware, search), weight_changes(search))), None)
    fewer, weights = fewer_sequences(search), weights or gguf_weights(search)
    lossy = weights is not None and weights.deployment.stack.weights.bits < LOSSY_BITS
    limits = smaller_context(search) or limit_changes(search)
    holds_the_request = limits and trial.started.settings.max_model_len > trial.shape.tokens
    found = (
        limits,
        quantized_cache(search),
        higher_share(search),
        None if lossy else weights,
        # A batch is slower in RAM than it is split in two.
        None if fewer else fastest_offload(search),
        weights if lossy else None,
        gpus,
        hardware,
        machines,
        fewer,
        None if holds_the_request else shorter_context(search),
    )
    return tuple(filter(None, found))


def _past_the_context(search: Search) -> tuple[Remedy, ...]:
    """Only a shorter request helps, and that may need more besides."""
    if shorter := shorter_context(search):
        return (shorter,)
    deployment = search.deployment
    shape = search.shape.cut_to(deployment.model.max_context)
    cut = f", with the context cut to {shape.tokens:,} tokens or fewer"
    return tuple(
        replace(
            remedy,
            text=sentence(remedy.action + cut, remedy.outcome),
            action=remedy.action + cut,
            changes={name: value for name, value in vars(shape).items() if value != vars(search.shape)[name]}
            | remedy.changes,
        )
        for remedy in remedies_for(try_out(deployment, shape))
    )
