"""Anthropic's messages, token counts and models."""

import json
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import chain

from inferplan.mock import rules, thinking, threads
from inferplan.mock.chat import (
    MAX_LENGTH,
    REASONING,
    ApiError,
    Call,
    ChatRequest,
    ChatResponse,
    Endpoint,
    Headers,
    Message,
    chosen_tools,
    message_of,
    messages_of,
    named_event,
    parts_of,
    stops_of,
)
from inferplan.mock.fields import Fields, Json, dumps
from inferplan.mock.response_store import ResponseStore
from inferplan.mock.seals import AFTER_REASONING, seal

_STOP_REASONS = {"stop": "end_turn", "stop_sequence": "stop_sequence", "length": "max_tokens", "tool_calls": "tool_use"}
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_NOT_CONTENT = ("tool_use", "tool_result", "thinking", "redacted_thinking")


def endpoint(store: ResponseStore) -> Endpoint:
    finished, closing = partial(_finished, store), partial(_closing_events, store)
    return Endpoint(_read, finished, _token_events, closing, in_full=partial(threads.in_full, store))


def error(failure: ApiError) -> tuple[int, Json]:
    status = 529 if failure.code == "overloaded" else failure.status
    kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return status, {"type": "error", "error": {"type": kind, "message": str(failure)} | failure.fields}


def model(name: str, created: int, max_model_len: int) -> Json:
    return {
        "id": name,
        "type": "model",
        "display_name": name,
        "created_at": datetime.fromtimestamp(created, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "lifecycle": "active",
        "max_input_tokens": max_model_len,
    }


def listed(entry: Json) -> Json:
    return {"data": [entry], "has_more": False, "first_id": entry["id"], "last_id": entry["id"]}


def read_prompt(body: Fields, _: Headers) -> ChatRequest:
    """What `count_tokens` takes: a request without the settings of its answer."""
    system = [message_of("system", parts)] if (parts := parts_of(body, "system")) else []
    messages = [each for message in messages_of(body) for each in _messages(message)]
    tools, must_call = _callable_tools(body)
    # Where a client puts its cache marks has no bearing on what the model reads.
    definitions = [{k: v for k, v in tool.values.items() if k != "cache_control"} for tool in body.children("tools")]
    return ChatRequest(
        model=body.get("model", str),
        prompts=((*system, *messages),),
        max_tokens=None,
        tools_text=dumps(definitions) if definitions else "",
        tools=tools,
        must_call=must_call,
        refusal=next(chain(rules.of_messages(messages_of(body)), thinking.bad_blocks(messages_of(body))), None),
    )


def _read(body: Fields, headers: Headers) -> ChatRequest:
    request = read_prompt(body, headers)
    max_tokens = body.whole("max_tokens", 0, MAX_LENGTH)
    if max_tokens is None:
        raise body.fault("max_tokens", "is required")
    if max_tokens == 0:
        rules.check_warming(body)
    return replace(
        thinking.applied(request, body, headers),
        refusal=request.refusal or next(chain(thinking.bad_settings(body, headers), thinking.lost_blocks(body)), None),
        max_tokens=max_tokens,
        ignore_eos=bool(body.get("ignore_eos", bool)),
        stops=stops_of(body, "stop_sequences"),
        schema=body.child("output_config").child("format").get("schema", dict),
        stream=bool(body.get("stream", bool)),
        settings={"store": bool(body.raw("thread"))},
        items=threads.to_hold(body),
    )


def _messages(message: Fields) -> Iterator[Message]:
    """A tool's result comes inside the user's message, and is a message of its own here."""
    role = message.choice("role", ("user", "assistant", "system"))
    if message.raw("content") is None:
        raise message.fault("content", "is required")
    parts = parts_of(message, "content")
    results = [part for part in parts if part.need("type", str) == "tool_result"]
    for result in results:
        yield message_of("tool", parts_of(result, "content"))
    uses = [part for part in parts if part.raw("type") == "tool_use"]
    calls = tuple(Call(use.need("name", str), dumps(use.need("input", dict))) for use in uses)
    content = [part for part in parts if part.raw("type") not in _NOT_CONTENT]
    if content or not results:
        yield message_of(role, content, calls)._replace(
            reasoning=thinking.text_of(parts) if role == "assistant" else ""
        )


def _callable_tools(body: Fields) -> tuple[dict[str, Json], bool]:
    """The client's own tools that `tool_choice` allows, and whether one must be called."""
    own = [tool for tool in body.children("tools") if tool.get("type", str) in (None, "custom")]
    tools = {tool.need("name", str): tool.need("input_schema", dict) for tool in own}
    choice = body.child("tool_choice")
    mode = choice.choice("type", ("auto", "any", "tool", "none")) if choice.values else "auto"
    if mode in ("auto", "none"):
        return (tools if mode == "auto" else {}), False
    # A tool that Anthropic defines may be chosen too. The mock has no schema for it, and answers with text.
    others: dict[str, Json] = {str(tool.raw("name")): {} for tool in body.children("tools")}
    chosen = chosen_tools(body, others | tools, [choice.need("name", str)] if mode == "tool" else list(others))
    chosen = {name: schema for name, schema in chosen.items() if name in tools}
    return chosen, bool(chosen)


def _usage(answer: ChatResponse) -> Json:
    """Here `input_tokens` leaves out the cached ones."""
    details = {"output_tokens_details": {"thinking_tokens": answer.reasoning_tokens}} if answer.reasoning_tokens else {}
    return {
        "input_tokens": answer.prompt_tokens - answer.cached_tokens,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": answer.cached_tokens,
        "output_tokens": answer.billed_tokens,
        **details,
    }


def _ending(answer: ChatResponse) -> Json:
    reply = answer.replies[0]
    given = {key: value for key, value in answer.fields.items() if key.startswith("stop_")}
    return {"stop_reason": _STOP_REASONS[reply.finish], "stop_sequence": reply.stop} | given


def _message(answer: ChatResponse, content: list[Json], ending: Json) -> Json:
    head = {"id": f"msg_{answer.id}", "type": "message", "role": "assistant", "model": answer.model}
    return head | {"content": content, "usage": _usage(answer)} | answer.fields | ending


def _tool_use(answer: ChatResponse, index: int, name: str, arguments: str) -> Json:
    try:
        given = json.loads(arguments)
    except (ValueError, RecursionError):  # cut short by max_tokens, or a fixture's free text
        given = {}
    mark = AFTER_REASONING if answer.replies[0].reasoning_tokens else ""
    use = {"type": "tool_use", "id": f"toolu_{answer.id}{index:02x}{mark}", "name": name}
    return use | {"input": given if isinstance(given, dict) else {}}


def _thinking(answer: ChatResponse) -> Json:
    text, hidden = answer.replies[0].message.reasoning, answer.request.hides_reasoning
    return {"type": "thinking", "thinking": "" if hidden else text, "signature": seal(text, hidden=hidden)}


def _finished(store: ResponseStore, answer: ChatResponse) -> Json:
    """A thread holds it from now on."""
    reply = answer.replies[0]
    content = [_thinking(answer)] if REASONING in reply.parts else []
    content += [{"type": "text", "text": reply.message.text}] if None in reply.parts and answer.billed_tokens else []
    content += [_tool_use(answer, index, *call) for index, call in enumerate(reply.message.calls)]
    message = _message(answer, content, _ending(answer))
    if answer.request.settings["store"]:
        store.add(answer.request.items, threads.as_stored(message["id"], message["content"]))
    return message


def _token_events(answer: ChatResponse, choice: int, position: int) -> Iterator[str]:
    """The message starts with its first token, when the cached tokens are known."""
    reply = answer.replies[choice]
    text, call = reply.tokens[position]
    index = reply.parts[call]
    opens = reply.opens_part(position)
    if position == 0:
        yield named_event("message_start", message=_message(answer, [], dict.fromkeys(_ending(answer))))
    if opens:
        yield named_event("content_block_start", index=index, content_block=_empty_block(answer, text, call))
    if position == 0:
        yield named_event("ping")
    if call is None:
        yield _delta(index, {"type": "text_delta", "text": text})
    elif call != REASONING:
        yield _delta(index, {"type": "input_json_delta", "partial_json": "" if opens else text})
    elif not answer.request.hides_reasoning:
        yield _delta(index, {"type": "thinking_delta", "thinking": text})
    if reply.closes_part(position):
        if call == REASONING:
            yield _delta(index, {"type": "signature_delta", "signature": _thinking(answer)["signature"]})
        yield named_event("content_block_stop", index=index)


def _empty_block(answer: ChatResponse, first_token: str, call: int | None) -> Json:
    if call == REASONING:
        return {"type": "thinking", "thinking": "", "signature": ""}
    return {"type": "text", "text": ""} if call is None else _tool_use(answer, call, first_token, "{}")


def _delta(index: int, delta: Json) -> str:
    return named_event("content_block_delta", index=index, delta=delta)


def _closing_events(store: ResponseStore, answer: ChatResponse) -> Iterator[str]:
    _finished(store, answer)
    yield named_event("message_delta", delta=_ending(answer), usage=_usage(answer))
    yield named_event("message_stop")
