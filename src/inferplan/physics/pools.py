"""How an engine lays out its KV pool, where that decides whether it starts and what its log and flags mean."""

import math
from typing import NamedTuple

from inferplan.deployment import Deployment
from inferplan.physics.memory import Settings
from inferplan.physics.replica import Pool

_PADDED_GROUP = 1.5  # vLLM pads the fewer layers up to the more, if those are not this many times as many
_STATES_PER_KV = 0.9  # SGLang's default split, in bytes
_WINDOW_TOKENS_PER_FULL = 0.8  # likewise, in tokens


class Split(NamedTuple):
    """A pool that is divided at start-up, sized for so many sequences on each attention rank."""

    sequences: int
    full_tokens: int
    window_tokens: int


def steps_in_flight(deployment: Deployment) -> int:
    return deployment.pp + deployment.overlaps


def prefill_bytes(pool: Pool, tokens: int, in_flight_tokens: int) -> int:
    """Sliding layers keep a prompt's chunks until their steps end, on top of the window."""
    return pool.window_bytes_per_token * max(0, min(in_flight_tokens, tokens - pool.window_tokens))


def checked_bytes(deployment: Deployment, settings: Settings, pool: Pool, tokens: int) -> int:
    """What vLLM reckons for one sequence, in its start-up check and in the concurrency that it logs."""
    steps = steps_in_flight(deployment) if deployment.stack.engine.checks_all_steps else 1
    return pool.sequence_bytes(tokens) + prefill_bytes(pool, tokens, steps * settings.max_batched_tokens)


def state_blocks(deployment: Deployment, pool: Pool) -> int:
    """The blocks in one attention rank's pool, for a model with recurrent layers. A block holds a group of layers."""
    counts, size_bytes = deployment.layer_counts, pool.size_bytes // deployment.attention_dp
    if not counts.attention_layers:
        return size_bytes // pool.state_bytes
    return int(
        size_bytes * counts.attention_layers / (_group_layers(deployment) * pool.block_tokens * pool.bytes_per_token)
    )


def _group_layers(deployment: Deployment) -> int:
    fewer, more = sorted((deployment.layer_counts.attention_layers, deployment.layer_counts.recurrent_layers))
    return more if more < _PADDED_GROUP * fewer else fewer


def logged_bytes(deployment: Deployment, settings: Settings, pool: Pool, tokens: int) -> int:
    """The pool that a start-up log means by so many tokens. With states or windows, engines differ."""
    counts, meaning = deployment.layer_counts, deployment.stack.engine.logged_tokens
    if deployment.stack.engine.reserves_kv:  # the count is --ctx-size, and each slot has its window and its state
        slots = settings.max_num_seqs
        windowed = min(tokens, slots * (pool.window_tokens + pool.block_tokens)) * pool.window_bytes_per_token
        return tokens * pool.full_bytes_per_token + windowed + slots * (pool.state_bytes + pool.lookahead_bytes)
    if meaning == "full-layers":
        per_token = pool.bytes_per_token
        if is_split(deployment, pool) and pool.window_bytes_per_token:
            per_token = round(pool.full_bytes_per_token + _WINDOW_TOKENS_PER_FULL * pool.window_bytes_per_token)
        return round(tokens * per_token * (1 + _STATES_PER_KV * bool(pool.state_bytes)))
    if meaning == "per-group" and counts.recurrent_layers and counts.attention_layers:
        size = _group_layers(deployment)
        padded = sum(size * math.ceil(layers / size) for layers in (counts.attention_layers, counts.recurrent_layers))
        # The log rounds down to whole blocks for every group, so it leaves out half a block on average.
        return (tokens + pool.block_tokens // 2) * pool.bytes_per_token * padded // counts.attention_layers
    if meaning == "full-sequences" and (pool.state_bytes or pool.window_bytes_per_token):
        context = deployment.max_model_len or deployment.model.max_context
        return tokens * checked_bytes(deployment, settings, pool, context) // context
    return tokens * pool.bytes_per_token


def is_split(deployment: Deployment, pool: Pool) -> bool:
    """Whether states or windows get a part of the pool of their own. Compressed caches have a layout of their own."""
    if not deployment.stack.engine.splits_pool or "compressed-attention" in deployment.stack.features:
        return False
    return bool(pool.full_bytes_per_token and (pool.state_bytes or pool.window_bytes_per_token))


def split_of(deployment: Deployment, settings: Settings, pool: Pool, usual_tokens: int) -> Split:
    """The split that holds the most sequences of the usual length, up to the limit, and one of the full length."""
    size_bytes, longest = pool.size_bytes // deployment.attention_dp, settings.max_model_len
    in_flight = steps_in_flight(deployment) * settings.max_batched_tokens
    if deployment.max_num_seqs and not deployment.caches_prefixes:
        # With a limit and no prefix cache, SGLang ignores the ratio, and gives each running request a whole window.
        each_window, chunk_tokens = pool.window_tokens, in_flight
    else:
        each_window = min(usual_tokens, pool.window_tokens)
        chunk_tokens = max(0, min(in_flight, longest - each_window))
    fixed_bytes = pool.state_bytes + pool.lookahead_bytes + each_window * pool.window_bytes_per_token
    room_bytes = size_bytes - pool.state_bytes - chunk_tokens * pool.window_bytes_per_token
    sequences = min(
        settings.max_num_seqs,
        room_bytes // (fixed_bytes + usual_tokens * pool.full_bytes_per_token),
        (room_bytes - longest * pool.full_bytes_per_token) // fixed_bytes,
    )
    sequences = max(1, sequences)
    window_tokens = sequences * each_window + chunk_tokens
    left_bytes = size_bytes - sequences * (pool.state_bytes + pool.lookahead_bytes)
    # What a low limit leaves over is shared in the same proportion, for the prefix cache.
    ratio = min(1.0, window_tokens / max(longest, sequences * usual_tokens))
    full_tokens = int(left_bytes / (pool.full_bytes_per_token + ratio * pool.window_bytes_per_token))
    return Split(sequences, full_tokens, math.ceil(ratio * full_tokens))
