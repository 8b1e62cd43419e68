"""Conversations that the providers refuse, though the mock could answer them.

Clients look for the wording of these errors, so it is the providers' own, misspellings included. Each function yields
what is wrong, and a request is told the first.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, takewhile
from typing import NamedTuple

from inferplan.mock.chat import ApiError, parts_of
from inferplan.mock.fields import Fields, Json
from inferplan.mock.seals import AFTER_REASONING, is_broken, opened

_CALLS = {"function_call": "function call", "custom_tool_call": "custom tool call"}
_OUTPUTS = {f"{kind}_output": words for kind, words in _CALLS.items()}
_LEAST_OUTPUT_TOKENS = 16


def of_chat(messages: list[Fields]) -> Iterator[ApiError]:
    """Tool messages follow the message that made the calls, and answer them all."""
    answered: dict[str, bool] = {}
    for index, message in enumerate(messages):
        if message.raw("role") != "tool":
            yield from _unanswered(answered, f"messages.[{index}].role")
            answered = {str(call.raw("id")): False for call in message.children("tool_calls")}
        elif not isinstance(call_id := message.raw("tool_call_id"), str):
            words = "Missing parameter 'tool_call_id': messages with role 'tool' must have a 'tool_call_id'."
            yield ApiError(400, words, param=f"messages.[{index}].tool_call_id")
        elif not answered:
            words = "messages with role 'tool' must be a response to a preceeding message with 'tool_calls'."
            yield ApiError(400, f"Invalid parameter: {words}", param=f"messages.[{index}].role")
        elif call_id not in answered:
            words = f"'tool_call_id' of '{call_id}' not found in 'tool_calls' of previous message."
            yield ApiError(400, f"Invalid parameter: {words}", param=f"messages.[{index}].tool_call_id")
        else:
            answered[call_id] = True
    yield from _unanswered(answered, "messages")


def _unanswered(answered: dict[str, bool], param: str) -> Iterator[ApiError]:
    if missing := ", ".join(call_id for call_id, done in answered.items() if not done):
        words = (
            "An assistant message with 'tool_calls' must be followed by tool messages responding to each "
            f"'tool_call_id'. The following tool_call_ids did not have response messages: {missing}"
        )
        yield ApiError(400, words, param=param)


class Block(NamedTuple):
    message: int
    position: int
    fields: Fields

    @property
    def kind(self) -> object:
        return self.fields.raw("type")

    @property
    def place(self) -> str:
        return f"messages.{self.message}.content.{self.position}"


def turns_of(messages: list[Fields]) -> list[tuple[str, list[Block]]]:
    """Each role and its blocks. Anthropic joins neighbouring messages of one role."""
    spoken = [(at, message) for at, message in enumerate(messages) if message.raw("role") != "system"]
    return [
        (role, [Block(at, index, part) for at, each in run for index, part in enumerate(parts_of(each, "content"))])
        for role, run in groupby(spoken, key=lambda entry: entry[1].need("role", str))
    ]


def of_messages(messages: list[Fields]) -> Iterator[ApiError]:
    """The results of a turn's calls open the next turn."""
    uses: dict[str, Block] = {}
    seen: set[str] = set()
    for _, blocks in [*turns_of(messages), ("user", [])]:
        yield from _unmatched(uses, blocks)
        uses = {}
        for block in (each for each in blocks if each.kind == "tool_use"):
            if (use_id := str(block.fields.raw("id"))) in seen:
                yield ApiError(400, f"{block.place}: `tool_use` ids must be unique")
            seen.add(use_id)
            uses[use_id] = block


def _unmatched(uses: dict[str, Block], blocks: list[Block]) -> Iterator[ApiError]:
    for result in (block for block in blocks if block.kind == "tool_result"):
        if not isinstance(use_id := result.fields.raw("tool_use_id"), str):
            yield ApiError(400, f"{result.place}.tool_result.tool_use_id: Field required")
        elif use_id not in uses:
            words = (
                f"unexpected `tool_use_id` found in `tool_result` blocks: {use_id}. Each `tool_result` block must "
                "have a corresponding `tool_use` block in the previous message."
            )
            yield ApiError(400, f"{result.place}: {words}")
    leading = takewhile(lambda block: block.kind == "tool_result", blocks)
    answered = {str(result.fields.raw("tool_use_id")) for result in leading}
    if missing := [use_id for use_id in uses if use_id not in answered]:
        words = (
            f"`tool_use` ids were found without `tool_result` blocks immediately after: {', '.join(missing)}. Each "
            "`tool_use` block must have a corresponding `tool_result` block in the next message."
        )
        yield ApiError(400, f"messages.{uses[missing[0]].message}: {words}")


def check_warming(body: Fields) -> None:
    """Anthropic's `max_tokens: 0` only fills the cache, and goes with nothing that asks for output."""
    asks = {
        "stream": body.raw("stream"),
        "thinking": isinstance(body.raw("thinking"), dict) and body.child("thinking").raw("type") == "enabled",
        "output_config.format": body.child("output_config").raw("format"),
        "a tool_choice that forces a call": body.child("tool_choice").raw("type") in ("any", "tool"),
    }
    for name, asked in asks.items():
        if asked:
            raise body.fault("max_tokens", f"cannot be 0 with {name}")


def of_responses(items: Sequence[Json], max_tokens: int | None) -> Iterator[ApiError]:
    """`items` is the whole conversation, the stored part included."""
    if max_tokens is not None and max_tokens < _LEAST_OUTPUT_TOKENS:
        words = (
            "Invalid 'max_output_tokens': integer below minimum value. "
            f"Expected a value >= {_LEAST_OUTPUT_TOKENS}, but got {max_tokens} instead."
        )
        yield ApiError(400, words, param="max_output_tokens", code="integer_below_min_value")
    yield from _reasoning_items(items)
    waiting: dict[str, str] = {}
    called: set[str] = set()
    for item in items:
        kind, call_id = item["type"], str(item.get("call_id"))
        if kind in _OUTPUTS and call_id not in called:
            yield ApiError(
                400, f"No tool call found for {_OUTPUTS[kind]} output with call_id {call_id}.", param="input"
            )
        elif kind in _OUTPUTS:
            waiting.pop(call_id, None)
        elif kind.endswith("_call"):  # a built-in tool's call may be answered like a function's
            called.add(call_id)
            waiting |= {call_id: _CALLS[kind]} if kind in _CALLS else {}
    for call_id, words in waiting.items():
        yield ApiError(400, f"No tool output found for {words} {call_id}.", param="input")


def _reasoning_items(items: Sequence[Json]) -> Iterator[ApiError]:
    """An item that keeps its id must keep the reasoning that led to it. The mock knows that of its own items only."""
    ids = {str(item.get("id")) for item in items}
    # Reasoning that comes back sealed needs no id.
    sealed = any(
        item["type"] == "reasoning" and not item.get("id") and opened(item.get("encrypted_content")) for item in items
    )
    for item in items:
        item_id, content = str(item.get("id")), item.get("encrypted_content")
        if item["type"] == "reasoning" and content and is_broken(content):
            words = (
                f"The encrypted content for item {item_id} could not be verified. "
                "Reason: Encrypted content could not be decrypted or parsed."
            )
            yield ApiError(400, words, code="invalid_encrypted_content")
        if not sealed and (needed := _reasoning_before(item_id)) and needed not in ids:
            words = f"was provided without its required 'reasoning' item: '{needed}'."
            yield ApiError(400, f"Item '{item_id}' of type '{item['type']}' {words}", param="input")


def _reasoning_before(item_id: str) -> str | None:
    own = re.fullmatch(rf"[a-z]+_([0-9a-f]{{24}})[0-9a-f]+{AFTER_REASONING}", item_id)
    return f"rs_{own[1]}00" if own else None
