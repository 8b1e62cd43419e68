"""Chats and messages that the providers refuse, though the mock could answer them.

Clients look for the wording of these errors, so it is the providers' own, misspellings included. Each function yields
what is wrong, and a request is told the first.
"""

from collections.abc import Iterator
from itertools import groupby, takewhile
from typing import NamedTuple

from inferplan.mock.chat import ApiError, parts_of
from inferplan.mock.fields import Fields


def of_chat(messages: list[Fields]) -> Iterator[ApiError]:
    """Tool messages follow the message that made the calls, and answer them all."""
    answered: dict[str, int | None] = {}  # for each call, the message that answers it
    for index, message in enumerate(messages):
        if message.raw("role") != "tool":
            yield from _unanswered(answered, f"messages.[{index}].role")
            answered = {str(call.raw("id")): None for call in message.children("tool_calls")}
            if message.raw("tool_calls") == []:
                param = f"messages[{index}].tool_calls"
                words = "empty array. Expected an array with minimum length 1, but got an empty array instead."
                yield ApiError(400, f"Invalid '{param}': {words}", param=param, code="empty_array")
        elif not isinstance(call_id := message.raw("tool_call_id"), str):
            words = "Missing parameter 'tool_call_id': messages with role 'tool' must have a 'tool_call_id'."
            yield ApiError(400, words, param=f"messages.[{index}].tool_call_id")
        elif not answered:
            words = "messages with role 'tool' must be a response to a preceeding message with 'tool_calls'."
            yield ApiError(400, f"Invalid parameter: {words}", param=f"messages.[{index}].role")
        elif call_id not in answered:
            words = f"'tool_call_id' of '{call_id}' not found in 'tool_calls' of previous message."
            yield ApiError(400, f"Invalid parameter: {words}", param=f"messages.[{index}].tool_call_id")
        elif (first := answered[call_id]) is not None:
            words = f"Duplicate value for 'tool_call_id' of '{call_id}', in messages[{first}] and messages[{index}]."
            yield ApiError(400, f"Invalid parameter: {words}", param=f"messages.[{index}].tool_call_id")
        else:
            answered[call_id] = index
    yield from _unanswered(answered, "messages")


def _unanswered(answered: dict[str, int | None], param: str) -> Iterator[ApiError]:
    if missing := ", ".join(call_id for call_id, index in answered.items() if index is None):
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
            use_id = str(block.fields.raw("id"))
            if block.fields.raw("id") is None:
                yield ApiError(400, f"{block.place}.tool_use.id: Field required")
            elif use_id in seen:
                yield ApiError(400, f"{block.place}: `tool_use` ids must be unique")
            seen.add(use_id)
            uses[use_id] = block


def _unmatched(uses: dict[str, Block], blocks: list[Block]) -> Iterator[ApiError]:
    seen: set[str] = set()
    for result in (block for block in blocks if block.kind == "tool_result"):
        if not isinstance(use_id := result.fields.raw("tool_use_id"), str):
            yield ApiError(400, f"{result.place}.tool_result.tool_use_id: Field required")
        elif use_id not in uses:
            words = (
                f"unexpected `tool_use_id` found in `tool_result` blocks: {use_id}. Each `tool_result` block must "
                "have a corresponding `tool_use` block in the previous message."
            )
            yield ApiError(400, f"{result.place}: {words}")
        elif use_id in seen:
            words = f"each tool_use must have a single result. Found multiple `tool_result` blocks with id: {use_id}"
            yield ApiError(400, f"{result.place}: {words}")
        else:
            seen.add(use_id)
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
