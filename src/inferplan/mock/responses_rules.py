"""Requests that OpenAI's Responses API refuses, though the mock could answer them. The wording is OpenAI's."""

import re
from collections.abc import Iterator
from itertools import zip_longest

from inferplan.mock.chat import ApiError
from inferplan.mock.fields import Fields
from inferplan.mock.response_store import ResponseStore
from inferplan.mock.seals import AFTER_REASONING, is_broken, opened

_CALLS = {"function_call": "function call", "custom_tool_call": "custom tool call"}
_OUTPUTS = {f"{kind}_output": words for kind, words in _CALLS.items()}
_MOVED = {"response_format": "text.format", "reasoning_effort": "reasoning.effort"}
_CHAT_PARTS = ("text", "image_url")
_LEAST_OUTPUT_TOKENS = 16
# The mock knows where an item came from only if it wrote the id. OpenAI's are longer.
_OWN_REASONING = re.compile(r"rs_[0-9a-f]{26}")
_OWN_AFTER_REASONING = re.compile(rf"[a-z]+_([0-9a-f]{{24}})[0-9a-f]+{AFTER_REASONING}")


def refusals(store: ResponseStore, body: Fields, stored: list[Fields], given: list[Fields]) -> Iterator[ApiError]:
    """`stored` is the conversation up to the previous response, and `given` the request's own items."""
    yield from _settings(body)
    for item in given:
        yield from _parts(item)
    yield from _repeated([*stored, *given])
    for item, following in zip_longest(given, given[1:]):
        if item.raw("type") == "reasoning":
            yield from _reasoning(store, body, item, following)
    yield from _dropped_reasoning([*stored, *given])
    yield from _unpaired([*stored, *given])


def _settings(body: Fields) -> Iterator[ApiError]:
    for key, new in _MOVED.items():
        if body.raw(key) is not None:
            words = f"Unsupported parameter: '{key}'. In the Responses API, this parameter has moved to '{new}'."
            yield ApiError(400, words, code="unsupported_parameter")
    if (limit := body.raw("max_output_tokens")) is not None and limit < _LEAST_OUTPUT_TOKENS:
        words = (
            "Invalid 'max_output_tokens': integer below minimum value. "
            f"Expected a value >= {_LEAST_OUTPUT_TOKENS}, but got {limit} instead."
        )
        yield ApiError(400, words, param="max_output_tokens", code="integer_below_min_value")


def _parts(item: Fields) -> Iterator[ApiError]:
    listed = item.raw("type") == "message" and isinstance(item.raw("content"), list)
    for part in item.children("content") if listed else ():
        kind = part.raw("type")
        if kind in _CHAT_PARTS:
            known = "'input_text', 'input_image', 'output_text', 'refusal', and 'input_file'"
            words = f"Invalid value: '{kind}'. Supported values are: {known}."
            yield ApiError(400, words, param=part.path("type"), code="invalid_value")
        elif kind == "input_text" and item.raw("role") == "assistant":
            words = "Invalid value: 'input_text'. Supported values are: 'output_text' and 'refusal'."
            yield ApiError(400, words, param=part.place, code="invalid_value")


def _repeated(items: list[Fields]) -> Iterator[ApiError]:
    seen: set[str] = set()
    for item_id in (str(item.raw("id")) for item in items if item.raw("id")):
        if item_id in seen:
            words = f"Duplicate item found with id {item_id}. Remove duplicate items from your input and try again."
            yield ApiError(400, words, param="input")
        seen.add(item_id)


def _reasoning(store: ResponseStore, body: Fields, item: Fields, following: Fields | None) -> Iterator[ApiError]:
    item_id, sealed = str(item.raw("id")), item.raw("encrypted_content")
    if sealed and is_broken(sealed):
        words = (
            f"The encrypted content for item {item_id} could not be verified. "
            "Reason: Encrypted content could not be decrypted or parsed."
        )
        yield ApiError(400, words, code="invalid_encrypted_content")
    if not _OWN_REASONING.fullmatch(item_id):
        return
    if not sealed and body.raw("store") is False and store.item(item_id) is None:
        words = (
            f"Item with id '{item_id}' not found. Items are not persisted when `store` is set to false. "
            "Try again with `store` set to true, or remove this item from your input."
        )
        yield ApiError(404, words, param="input")
    if body.raw("store") is not False and (following is None or following.raw("role") == "user"):
        words = f"Item '{item_id}' of type 'reasoning' was provided without its required following item."
        yield ApiError(400, words, param="input")


def _dropped_reasoning(items: list[Fields]) -> Iterator[ApiError]:
    """An item that keeps its id must keep the reasoning that led to it, by its id or else sealed."""
    reasoning = [item for item in items if item.raw("type") == "reasoning"]
    if any(not item.raw("id") and opened(item.raw("encrypted_content")) for item in reasoning):
        return
    kept = {str(item.raw("id")) for item in reasoning}
    for item in items:
        if (own := _OWN_AFTER_REASONING.fullmatch(str(item.raw("id")))) and f"rs_{own[1]}00" not in kept:
            words = f"was provided without its required 'reasoning' item: 'rs_{own[1]}00'."
            yield ApiError(400, f"Item '{own[0]}' of type '{item.raw('type')}' {words}", param="input")


def _unpaired(items: list[Fields]) -> Iterator[ApiError]:
    waiting: dict[str, str] = {}
    called: set[str] = set()
    for item in items:
        kind, call_id = item.need("type", str), str(item.raw("call_id"))
        if kind in _OUTPUTS and call_id not in called:
            words = f"No tool call found for {_OUTPUTS[kind]} output with call_id {call_id}."
            yield ApiError(400, words, param="input")
        elif kind in _OUTPUTS:
            waiting.pop(call_id, None)
        elif kind.endswith("_call"):  # a built-in tool's call may be answered like a function's
            called.add(call_id)
            waiting |= {call_id: _CALLS[kind]} if kind in _CALLS else {}
    for call_id, words in waiting.items():
        yield ApiError(400, f"No tool output found for {words} {call_id}.", param="input")
