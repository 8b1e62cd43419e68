"""Remedies that change a limit: the context, the batch, or the engine's share of the memory."""

from bisect import bisect_left
from dataclasses import replace
from typing import Any

from inferplan import units
from inferplan.answers.launch import wired_limit_command
from inferplan.answers.remedies.search import Remedy, Search
from inferplan.answers.speed import BatchTrial, try_out
from inferplan.notes import kind_of, setting
from inferplan.physics.memory import gpu_share

_MOST_SERVING_FRACTION = 0.95
_SMALL_STEP_TOKENS = 2048
_MOST_MAC_SHARE = 0.9
_LEAST_SYSTEM_GIB = 4
_SHORTEST_USEFUL_TOKENS = 256


def limit_changes(search: Search) -> Remedy | None:
    """A stated limit that is too tight for the request, or that reserves more than the request needs."""
    changes: dict[str, Any] = {}
    if search.deployment.max_model_len and search.shape.tokens <= search.deployment.model.max_context:
        changes["max_model_len"] = search.shape.tokens
    if (search.deployment.max_num_seqs or search.shape.batch) < search.shape.batch:
        changes["max_num_seqs"] = search.shape.batch
    if kind_of(search.trial.started.problem or "") == "state_blocks":
        most = try_out(search.deployment.replace(max_num_seqs=None), search.shape).started.settings.max_num_seqs
        lower = f"Lower {setting('max_num_seqs')} to {most:,}"
        return search.first("sequences", [changes | {"max_num_seqs": most}], lambda _: lower)
    if (search.deployment.max_batched_tokens or search.shape.batch) < search.shape.batch:
        changes["max_batched_tokens"] = search.shape.batch
    if search.deployment.kv_tokens and not search.attempt(changes):
        return search.first("kv", [changes | {"kv_tokens": None}], lambda _: f"Leave out {setting('kv_tokens')}")
    words = "Set " + " and ".join(f"{setting(name)} to {value:,}" for name, value in changes.items())
    kind = "context" if "max_model_len" in changes else "sequences"
    return search.first(kind, [changes] if changes else [], lambda _: f"{words}, which is what these requests need")


def smaller_context(search: Search) -> Remedy | None:
    """Half of the context, stated or the engine's default, or a quarter, and so on while it holds the request."""
    context = search.trial.started.settings.max_model_len
    halves = ({"max_model_len": context >> n} for n in range(1, 9) if context >> n >= search.shape.tokens)
    return search.first(
        "context", halves, lambda trial: f"Set the context to {trial.started.settings.max_model_len:,} tokens"
    )


def higher_share(search: Search) -> Remedy | None:
    deployment, hardware = search.deployment, search.deployment.hardware
    if hardware.stack != "metal":
        if deployment.stack.engine.local and deployment.memory_fraction is None:
            return None
        if deployment.stack.engine.derives_fraction:
            return _smaller_steps(search)
        most = min(_MOST_SERVING_FRACTION, deployment.stack.quirks.most_fraction)
        changes = [{"memory_fraction": most}]
        return search.first("share", changes, lambda _: f"Let the engine take {most:.0%} of the memory")
    now = deployment.memory_fraction or gpu_share(hardware)
    most = min(_MOST_MAC_SHARE, 1 - _LEAST_SYSTEM_GIB / hardware.memory_gib)
    shares = (percent / 100 for percent in range(int(now * 100) + 1, int(most * 100) + 1))

    def words(trial: BatchTrial) -> str:
        share = trial.started.deployment.memory_fraction
        return f"Let the GPU use {share:.0%} of the memory ({wired_limit_command(trial.started)})"

    return search.first("share", ({"memory_fraction": share} for share in shares), words)


def _smaller_steps(search: Search) -> Remedy | None:
    """SGLang's fraction leaves out what a step needs, so it can rise only as far as steps shrink."""
    changes = {"memory_fraction": None, "max_batched_tokens": _SMALL_STEP_TOKENS}
    words = f"Compute {_SMALL_STEP_TOKENS:,} tokens in a step, and let the engine take the memory that this frees"
    return search.first("share", [changes], lambda _: words)


def fewer_sequences(search: Search) -> Remedy | None:
    most = search.trial.max_sequences
    if not 0 < most < search.shape.batch:
        return None
    limit = -(-most // search.deployment.attention_dp)
    words = f"Run {units.plural(most, 'sequence')} at a time"
    return search.first("sequences", [{"max_num_seqs": limit}], lambda _: words, replace(search.shape, batch=most))


def shorter_context(search: Search) -> Remedy | None:
    """The longest sequences that fit."""
    cut_to = search.shape.cut_to
    most = search.shape.tokens - 1
    if not search.deployment.stack.engine.local:
        most = min(most, search.deployment.max_model_len or search.deployment.model.max_context)
    lengths = range(min(most, units.MAX_TOKENS) // 64 * 64, _SHORTEST_USEFUL_TOKENS - 1, -64)
    index = bisect_left(lengths, True, key=lambda n: search.attempt({"max_model_len": n}, cut_to(n)) is not None)
    if index == len(lengths):
        return None
    tokens = lengths[index]
    words = f"Shorten the context to {tokens:,} tokens"
    return search.first("context", [{"max_model_len": tokens}], lambda _: words, cut_to(tokens))
