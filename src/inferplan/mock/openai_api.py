"""OpenAI's chat completions, completions and models, with the extra request fields that vLLM takes."""

from collections.abc import Iterator
from dataclasses import replace

from inferplan.mock import rules
from inferplan.mock.chat import (
    MAX_CHOICES,
    MAX_LENGTH,
    REASONING,
    ApiError,
    Call,
    ChatRequest,
    ChatResponse,
    Endpoint,
    Headers,
    Message,
    Prompt,
    chosen_tools,
    effort_of,
    event_json,
    message_of,
    messages_of,
    parts_of,
    prompts_of,
    stops_of,
)
from inferplan.mock.fields import Fields, Json, dumps

_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_COMPLETION_TOKENS = 16  # the API's default max_tokens for a completion
# vLLM has the first name, and SGLang and llama.cpp the second. OpenAI has neither.
REASONING_KEYS = ("reasoning", "reasoning_content")
TOOL_KINDS = ("function", "custom")
ANY_OBJECT = {"properties": {"answer": {"type": "string"}}}
_ERROR_CODES = {401: "invalid_api_key", 429: "rate_limit_exceeded"}


def error(failure: ApiError) -> tuple[int, Json]:
    status = failure.status
    kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
    code = failure.code or _ERROR_CODES.get(status)
    return status, {
        "error": {"message": str(failure), "type": kind, "param": failure.param, "code": code} | failure.fields
    }


def model(name: str, created: int) -> Json:
    return {"id": name, "object": "model", "created": created, "owned_by": "inferplan"}


def listed(entry: Json) -> Json:
    return {"object": "list", "data": [entry]}


def _read_shared(body: Fields, prompts: tuple[Prompt, ...], max_tokens: int | None) -> ChatRequest:
    n = body.whole("n", 1, MAX_CHOICES) or 1
    if n * len(prompts) > MAX_CHOICES:
        raise body.fault("prompt", f"asks for {n * len(prompts):,} choices in all, and the limit is {MAX_CHOICES}")
    options = body.child("stream_options")
    return ChatRequest(
        model=body.get("model", str),
        prompts=prompts,
        max_tokens=max_tokens,
        n=n,
        min_tokens=body.whole("min_tokens", 0, max_tokens or MAX_LENGTH) or 0,
        ignore_eos=bool(body.get("ignore_eos", bool)),
        stops=stops_of(body, "stop"),
        seed=body.whole("seed", -(2**63), 2**64) or 0,
        cache_salt=body.get("cache_salt", str) or "",
        schema=_schema(body.child("response_format")),
        stream=bool(body.get("stream", bool)),
        usage_at_end=bool(options.get("include_usage", bool)),
        usage_throughout=bool(options.get("continuous_usage_stats", bool)),
    )


def _schema(wanted: Fields) -> Json | None:
    kind = wanted.choice("type", ("text", "json_object", "json_schema")) if wanted.values else "text"
    return None if kind == "text" else wanted.child("json_schema").get("schema", dict) or ANY_OBJECT


def read_chat(body: Fields, _: Headers) -> ChatRequest:
    max_tokens = body.whole("max_completion_tokens", 1, MAX_LENGTH) or body.whole("max_tokens", 1, MAX_LENGTH)
    messages = messages_of(body)
    request = _read_shared(body, (tuple(map(_message, messages)),), max_tokens)
    offered = _tools(body)
    schemas = {name: tool.child("function").child("parameters").values for name, tool in offered.items()}
    tools, must_call = _callable_tools(body, schemas)
    return replace(
        request,
        tools_text=dumps(body.raw("tools")) if body.raw("tools") else "",
        tools=tools,
        custom_tools=frozenset(name for name, tool in offered.items() if tool.raw("type") == "custom"),
        must_call=must_call,
        effort=_effort(body),
        hides_reasoning=body.raw("include_reasoning") is False,
        refusal=next(rules.of_chat(messages), None),
    )


def _effort(body: Fields) -> float | None:
    """Open models are switched by an argument of their chat template."""
    effort = effort_of(body, "reasoning_effort")
    match body.raw("chat_template_kwargs"):
        case {"enable_thinking": False} | {"thinking": False}:
            return 0.0
        case {"enable_thinking": True} | {"thinking": True} if effort is None:
            return 1.0
    return effort


def _message(message: Fields) -> Message:
    role = _ROLES[message.choice("role", tuple(_ROLES))]
    if role != "assistant" and message.raw("content") is None:
        raise message.fault("content", "is required")
    said = message_of(role, parts_of(message, "content"), tuple(map(_call, message.children("tool_calls"))))
    thoughts = (text for text in map(message.raw, REASONING_KEYS) if isinstance(text, str))
    return said._replace(reasoning=next(thoughts, "")) if role == "assistant" else said


def _call(call: Fields) -> Call:
    kind, key = ("custom", "input") if call.raw("type") == "custom" else ("function", "arguments")
    return Call(call.child(kind).need("name", str), call.child(kind).need(key, str))


def _callable_tools(body: Fields, tools: dict[str, Json]) -> tuple[dict[str, Json], bool]:
    """The tools that `tool_choice` allows, and whether one must be called."""
    if isinstance(body.raw("tool_choice"), dict):
        choice = body.child("tool_choice")
        if (kind := choice.choice("type", (*TOOL_KINDS, "allowed_tools"))) in TOOL_KINDS:
            return chosen_tools(body, tools, [choice.child(kind).need("name", str)]), True
        allowed = choice.child("allowed_tools")
        must_call = allowed.choice("mode", ("auto", "required")) == "required"
        return chosen_tools(body, tools, list(_tools(allowed))), must_call
    mode = "auto" if body.raw("tool_choice") is None else body.choice("tool_choice", ("none", "auto", "required"))
    if mode == "required":
        return chosen_tools(body, tools, list(tools)), True
    return (tools if mode == "auto" else {}), False


def _tools(owner: Fields) -> dict[str, Fields]:
    """By name. A tool's definition stands under a key that is its type."""
    kinds = [(tool, tool.need("type", str)) for tool in owner.children("tools")]
    return {tool.child(kind).need("name", str): tool for tool, kind in kinds if kind in TOOL_KINDS}


def _read_completion(body: Fields, _: Headers) -> ChatRequest:
    prompts = prompts_of(body, "prompt")
    # An absent max_tokens has the default, and a null one means no limit.
    max_tokens = body.whole("max_tokens", 0, MAX_LENGTH) if "max_tokens" in body.values else _COMPLETION_TOKENS
    return replace(_read_shared(body, prompts, max_tokens), effort=0.0)


def _envelope(answer: ChatResponse, kind: str, choices: list[Json], *, usage: bool) -> Json:
    prefix = "cmpl" if kind == "text_completion" else "chatcmpl"
    body: Json = {
        "id": f"{prefix}-{answer.id}",
        "object": kind,
        "created": answer.created,
        "model": answer.model,
        "choices": choices,
    }
    if usage:
        body["usage"] = {
            "prompt_tokens": answer.prompt_tokens,
            "completion_tokens": answer.billed_tokens,
            "total_tokens": answer.prompt_tokens + answer.billed_tokens,
            "prompt_tokens_details": {"cached_tokens": answer.cached_tokens},
        }
        if answer.reasoning_tokens:
            body["usage"]["completion_tokens_details"] = {"reasoning_tokens": answer.reasoning_tokens}
    if answer.fields:
        body |= {key: value for key, value in answer.fields.items() if key != "finish_reason"}
    return body


def _choice(answer: ChatResponse, index: int, content: Json, *, last: bool = True) -> Json:
    finish = answer.replies[index].finish
    reason = answer.fields.get("finish_reason", "stop" if finish == "stop_sequence" else finish)
    return {"index": index, **content, "logprobs": None, "finish_reason": reason if last else None}


def _tool_call(answer: ChatResponse, choice: int, index: int, call: Call) -> Json:
    kind, key = _call_keys(answer, call.name)
    return {
        "id": f"call_{answer.id}{choice:02x}{index:02x}",
        "type": kind,
        kind: {"name": call.name, key: call.arguments},
    }


def _call_keys(answer: ChatResponse, name: str) -> tuple[str, str]:
    return ("custom", "input") if name in answer.request.custom_tools else ("function", "arguments")


def _chat_body(answer: ChatResponse) -> Json:
    choices = []
    for index, reply in enumerate(answer.replies):
        said = reply.message
        message: Json = {"role": "assistant", "content": said.text, "refusal": None}
        if said.calls:
            calls = [_tool_call(answer, index, number, call) for number, call in enumerate(said.calls)]
            message |= {"content": said.text or None, "tool_calls": calls}
        if said.reasoning and not answer.request.hides_reasoning:
            message |= dict.fromkeys(REASONING_KEYS, said.reasoning)
        choices.append(_choice(answer, index, {"message": message}))
    return _envelope(answer, "chat.completion", choices, usage=True)


def _completion_body(answer: ChatResponse) -> Json:
    choices = [_choice(answer, index, {"text": reply.message.text}) for index, reply in enumerate(answer.replies)]
    return _envelope(answer, "text_completion", choices, usage=True)


def _chat_events(answer: ChatResponse, choice: int, position: int) -> Iterator[str]:
    """The role and the finish reason ride on tokens, since benchmark clients take any chunk for a token."""
    reply = answer.replies[choice]
    text, call = reply.tokens[position]
    first = min(reply.reasoning_tokens, len(reply.tokens) - 1) if answer.request.hides_reasoning else 0
    if position < first:
        return
    delta: Json = {"role": "assistant"} if position == first else {}
    if call is None:
        delta["content"] = text
    elif call == REASONING:
        delta |= {} if answer.request.hides_reasoning else dict.fromkeys(REASONING_KEYS, text)
    elif reply.opens_part(position):
        delta["tool_calls"] = [{"index": call, **_tool_call(answer, choice, call, Call(text, ""))}]
    else:
        kind, key = _call_keys(answer, reply.message.calls[call].name)
        delta["tool_calls"] = [{"index": call, kind: {key: text}}]
    yield _token_event(answer, "chat.completion.chunk", choice, position, {"delta": delta})


def _completion_events(answer: ChatResponse, choice: int, position: int) -> Iterator[str]:
    text = answer.replies[choice].tokens[position].text
    yield _token_event(answer, "text_completion", choice, position, {"text": text})


def _token_event(answer: ChatResponse, kind: str, choice: int, position: int, content: Json) -> str:
    last = position + 1 == len(answer.replies[choice].tokens)
    choices = [_choice(answer, choice, content, last=last)]
    return _event(_envelope(answer, kind, choices, usage=answer.request.usage_throughout))


def _closing_events(answer: ChatResponse, kind: str) -> Iterator[str]:
    if answer.request.usage_at_end:
        yield _event(_envelope(answer, kind, [], usage=True))
    yield "data: [DONE]\n\n"


def _event(data: Json) -> str:
    return f"data: {event_json(data)}\n\n"


CHAT = Endpoint(read_chat, _chat_body, _chat_events, lambda answer: _closing_events(answer, "chat.completion.chunk"))
COMPLETIONS = Endpoint(
    _read_completion, _completion_body, _completion_events, lambda answer: _closing_events(answer, "text_completion")
)
