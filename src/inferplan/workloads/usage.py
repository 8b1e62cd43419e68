"""A request's whole prompt, its cached part and its whole answer, from the counts that a log keeps.

OpenAI counts cached tokens as a part of the input and reasoning as a part of the output. Anthropic and Bedrock count
cached tokens on top, and Gemini its thoughts. Gateways mix the names, so the row's total decides where there is one.
"""

from typing import NamedTuple

import numpy as np

from inferplan import units
from inferplan.notes import Note
from inferplan.workloads import columns, numerals
from inferplan.workloads.arrays import Flags, Floats, Ints
from inferplan.workloads.table import Table


class Usage(NamedTuple):
    inputs: Ints
    outputs: Ints
    cached: Ints | None  # None where the log does not say
    notes: list[str]


def read(table: Table, models: Ints, model_names: list[str]) -> Usage:
    """`models` numbers each row's model."""
    limit = columns.MOST_SUMMED if "requests" in table.cells else units.MAX_TOKENS
    inputs, outputs, cached, written, reasoning, tools = (
        numerals.token_counts(table, role, limit)
        for role in ("input", "output", "cached", "cache_written", "reasoning", "tool_input")
    )
    inputs, in_cache = inputs + tools, cached + written
    unexplained = np.full(len(inputs), np.nan)
    if "total" in table.cells:
        unexplained = numerals.numbers(table, "total", whole=True, refuse=False) - inputs - outputs

    only_writes = table.where("cache_written", _is_anthropics) & ~table.where("cached", bool)
    named_apart = table.where("cached", _is_anthropics) | only_writes
    named_apart &= ~table.where("input", _holds_the_cache) & ("cached" not in table.named)
    cache_apart = _is_apart(in_cache, inputs, named_apart, unexplained, reasoning, models)
    thoughts = table.where("reasoning", lambda header: "thought" in header.lower())
    reasoning_apart = _is_apart(reasoning, outputs, thoughts, unexplained, in_cache, models)
    # Through its OpenAI-compatible API, Gemini's thoughts show only in the total.
    is_gemini = np.array(["gemini" in name.lower() for name in model_names])[models]
    hidden = is_gemini & (reasoning == 0) & ~cache_apart & (unexplained > 0) & (unexplained <= limit)
    reasoning = np.where(hidden, unexplained, reasoning * reasoning_apart).astype(np.int64)

    notes: list[str] = []
    if cache_apart.any():
        notes.append(Note("cached_added", "The log counts cached tokens apart, so they were added to the input."))
    if reasoning.any():
        notes.append(Note("reasoning_added", "The log counts reasoning apart, so it was added to the output."))
    inputs, outputs = (inputs + in_cache * cache_apart) * ~table.blank("input"), outputs + reasoning
    if (too_long := np.maximum(inputs, outputs) > limit).any():
        raise table.error(int(np.argmax(too_long)), f"the counts add up to more than {limit:,} tokens")
    return Usage(inputs, outputs, None if table.blank("cached").all() else cached, notes)


def _is_apart(part: Ints, whole: Ints, named: Flags, unexplained: Floats, other: Ints, models: Ints) -> Flags:
    """Whether `part` comes on top of `whole`. `unexplained` is what the total has beyond the input and the output."""
    on_top = (unexplained == part) | (unexplained == part + other)
    inside = (unexplained == 0) | (unexplained == other)
    # A part cannot exceed its whole. Where most of a model's do, its other rows are written in the same way.
    exceeds = part > whole
    usual = 2 * np.bincount(models, exceeds) > np.bincount(models, part > 0)
    apart: Flags = (part > 0) & (exceeds | usual[models] | np.where(on_top == inside, named, on_top))
    return apart


def _is_anthropics(header: str) -> bool:
    """Such as cache_read_input_tokens. What stands among a count's details is a part of it."""
    name = columns.squashed(header)
    is_part = "details" in name or "genai" in name or "cachedtokens" in name
    return not is_part and any(word in name for word in ("cacheread", "cachecreation", "cachewriteinput"))


def _holds_the_cache(header: str) -> bool:
    name = columns.squashed(header.rpartition(".")[2])
    return "prompt" in name or name.startswith("total")
