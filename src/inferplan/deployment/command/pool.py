"""The flags whose meaning depends on the KV pool, which only a replica that has been set up knows."""

from bisect import bisect_left
from typing import Any

from inferplan.deployment.command.reading import Reading
from inferplan.deployment.deployment import Deployment
from inferplan.engines import fields
from inferplan.physics.attention import states_per_sequence
from inferplan.physics.startup import Started, set_up
from inferplan.units import GIB

_MOST_TOKENS = 10**10


def sized(deployment: Deployment, reading: Reading) -> dict[str, Any]:
    """Further changes to the deployment."""
    if pool_bytes := fields.whole(reading.fields, "kv_cache_memory_bytes"):
        return {"kv_tokens": _tokens_in(deployment, pool_bytes)}
    if deployment.engine != "sglang":
        return {}
    # SGLang takes both as ceilings, and starts with less where memory is short.
    changes: dict[str, Any] = {}
    if tokens := fields.whole(reading.fields, "max_total_tokens"):
        capped = deployment.replace(kv_tokens=_tokens_in(deployment, _sglang_bytes(deployment, reading, tokens)))
        if not _replica(capped.replace(max_model_len=None)).problem:
            deployment, changes = capped, {"kv_tokens": capped.kv_tokens}
    if deployment.max_model_len and _replica(deployment).problem:
        changes["max_model_len"] = None
    return changes


def _sglang_bytes(deployment: Deployment, reading: Reading, tokens: int) -> float:
    """Its count is of the layers that keep every token. Windows and recurrent states have parts of their own."""
    pool, ranks = _replica(deployment).limits.pool, deployment.attention_dp
    given = {flag.spelling: flag.value.text for flag in reading.command.flags if flag.value}
    ratio, states = (fields.number(given, flag) for flag in ("--swa-full-tokens-ratio", "--max-mamba-cache-size"))
    if ratio is None and states is None:
        return _pool_bytes(deployment.replace(kv_tokens=min(tokens * ranks, _MOST_TOKENS)))
    sequences = (states or 0) / states_per_sequence(deployment) / ranks
    per_token = pool.full_bytes_per_token + (1 if ratio is None else ratio) * pool.window_bytes_per_token
    return tokens * per_token + sequences * (pool.state_bytes + pool.lookahead_bytes)


def _tokens_in(deployment: Deployment, pool_bytes: float) -> int:
    """The least `kv_tokens` that gives each GPU so large a pool."""
    sizes = range(1, _MOST_TOKENS)
    return 1 + bisect_left(sizes, pool_bytes - 1, key=lambda size: _pool_bytes(deployment.replace(kv_tokens=size)))


def _replica(deployment: Deployment) -> Started:
    return set_up(deployment, longest_input=1, longest_tokens=2)


def _pool_bytes(deployment: Deployment) -> float:
    return _replica(deployment).memory.kv_pool_gib * GIB
