"""Writing a response of OpenAI's Responses API: whole, or as numbered events."""

import time
from collections.abc import Iterator
from functools import partial

from inferplan.mock import responses_input
from inferplan.mock.chat import REASONING, ChatResponse, Endpoint, named_event
from inferplan.mock.fields import Json
from inferplan.mock.response_store import ResponseStore
from inferplan.mock.seals import AFTER_REASONING, seal

_ENDINGS = ("completed", "incomplete", "failed")
_ID_PREFIXES = {"reasoning": "rs", "message": "msg", "function_call": "fc", "custom_tool_call": "ctc"}
# For each kind of call: its events' name, and the key of its text.
_CALLS = {
    "function_call": ("function_call_arguments", "arguments"),
    "custom_tool_call": ("custom_tool_call_input", "input"),
}
# For each kind of text: its events' name, that of the events around it, and the key of its index.
_TEXTS = {
    "output_text": ("output_text", "content_part", "content_index"),
    "reasoning_text": ("reasoning_text", "content_part", "content_index"),
    "summary_text": ("reasoning_summary_text", "reasoning_summary_part", "summary_index"),
}


def endpoint(store: ResponseStore) -> Endpoint:
    return Endpoint(
        partial(responses_input.read, store),
        partial(_finished, store),
        _token_events,
        partial(_closing_events, store),
        _opening_events,
    )


def _started(answer: ChatResponse) -> Json:
    return {
        "id": answer.fields.get("id", f"resp_{answer.id}"),
        "object": "response",
        "created_at": answer.created,
        "completed_at": None,
        "status": "in_progress",
        "error": None,
        "incomplete_details": None,
        "model": answer.model,
        "output": [],
        "usage": None,
        **{key: value for key, value in answer.request.settings.items() if key != "store"},
    }


def _finished(store: ResponseStore, answer: ChatResponse) -> Json:
    """It is stored from now on."""
    reply = answer.replies[0]
    response = _started(answer) | {"output": [_item(answer, call) for call in reply.parts], "usage": _usage(answer)}
    if reply.finish == "length":
        response |= {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    else:
        response |= {"status": "completed", "completed_at": int(time.time())}
    response |= answer.fields
    if answer.request.settings["store"]:
        store.add(answer.request.items, response)
    return response


def _usage(answer: ChatResponse) -> Json:
    return {
        "input_tokens": answer.prompt_tokens,
        "input_tokens_details": {"cached_tokens": answer.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": answer.output_tokens,
        "output_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
        "total_tokens": answer.prompt_tokens + answer.output_tokens,
    }


def _item_kind(answer: ChatResponse, call: int | None) -> str:
    if call is None or call == REASONING:
        return "message" if call is None else "reasoning"
    custom = answer.replies[0].message.calls[call].name in answer.request.custom_tools
    return "custom_tool_call" if custom else "function_call"


def _item_id(answer: ChatResponse, kind: str, index: int) -> str:
    mark = AFTER_REASONING if index and answer.replies[0].reasoning_tokens else ""
    return f"{_ID_PREFIXES[kind]}_{answer.id}{index:02x}{mark}"


def _text_kind(answer: ChatResponse, call: int | None) -> str:
    """Reasoning is its own summary. Where none was asked for it is shown in full, as vLLM shows it."""
    if call is None:
        return "output_text"
    return "summary_text" if answer.request.settings["reasoning"]["summary"] else "reasoning_text"


def _text_part(kind: str, text: str) -> Json:
    return {"type": kind, "text": text} | ({"annotations": [], "logprobs": []} if kind == "output_text" else {})


def _item(answer: ChatResponse, call: int | None, *, done: bool = True) -> Json:
    """One part of the reply. Until it is done, it is empty."""
    reply, kind = answer.replies[0], _item_kind(answer, call)
    index = reply.parts[call]
    cut_short = reply.finish == "length" and index + 1 == len(reply.parts)
    status = "in_progress" if not done else "incomplete" if cut_short else "completed"
    item: Json = {"id": _item_id(answer, kind, index), "type": kind}
    if call is None:
        content = [_text_part("output_text", reply.message.text)] if done else []
        return item | {"status": status, "role": "assistant", "content": content}
    if call == REASONING:
        text_kind, text = _text_kind(answer, call), reply.message.reasoning
        shown = [_text_part(text_kind, text)] if done else []
        item |= {"summary": shown} if text_kind == "summary_text" else {"summary": [], "content": shown}
        return item | ({"encrypted_content": seal(text)} if done else {})
    name, text = reply.message.calls[call]
    item |= {"call_id": f"call_{answer.id}{call:02x}", "name": name, _CALLS[kind][1]: text if done else ""}
    return item | ({"status": status} if kind == "function_call" else {})


def _opening_events(answer: ChatResponse) -> Iterator[str]:
    for name in ("created", "in_progress"):
        yield _event(answer, name, response=_started(answer))


def _token_events(answer: ChatResponse, _: int, position: int) -> Iterator[str]:
    reply = answer.replies[0]
    call = reply.tokens[position].call
    index, kind = reply.parts[call], _item_kind(answer, call)
    if reply.opens_part(position):
        yield _event(answer, "output_item.added", output_index=index, item=_item(answer, call, done=False))
    place = {"item_id": _item_id(answer, kind, index), "output_index": index}
    yield from _call_events(answer, position, kind, place) if kind in _CALLS else _text_events(answer, position, place)
    if reply.closes_part(position):
        yield _event(answer, "output_item.done", output_index=index, item=_item(answer, call))


def _text_events(answer: ChatResponse, position: int, place: Json) -> Iterator[str]:
    reply = answer.replies[0]
    text, call = reply.tokens[position]
    kind = _text_kind(answer, call)
    name, around, index_key = _TEXTS[kind]
    place = place | {index_key: 0}
    extra: Json = {"logprobs": []} if call is None else {}
    if reply.opens_part(position):
        yield _event(answer, f"{around}.added", **place, part=_text_part(kind, ""))
    yield _event(answer, f"{name}.delta", **place, delta=text, **extra)
    if reply.closes_part(position):
        whole = reply.message.text if call is None else reply.message.reasoning
        yield _event(answer, f"{name}.done", **place, text=whole, **extra)
        yield _event(answer, f"{around}.done", **place, part=_text_part(kind, whole))


def _call_events(answer: ChatResponse, position: int, kind: str, place: Json) -> Iterator[str]:
    """A call's first token is the tool's name, which came with the item."""
    reply = answer.replies[0]
    text, call = reply.tokens[position]
    name, key = _CALLS[kind]
    if not reply.opens_part(position):
        yield _event(answer, f"{name}.delta", **place, delta=text)
    if reply.closes_part(position):
        yield _event(answer, f"{name}.done", **place, **{key: _item(answer, call)[key]})


def _closing_events(store: ResponseStore, answer: ChatResponse) -> Iterator[str]:
    """A fixture may have set the status."""
    response = _finished(store, answer)
    yield _event(answer, response["status"] if response["status"] in _ENDINGS else "completed", response=response)


def _event(answer: ChatResponse, name: str, **data: object) -> str:
    return named_event(f"response.{name}", sequence_number=next(answer.event_numbers), **data)
