"""Reading a request of OpenAI's Responses API, whose conversation is a list of items, some of them stored."""

from collections.abc import Iterator
from itertools import groupby

from inferplan.mock.chat import (
    MAX_LENGTH,
    ApiError,
    Call,
    ChatRequest,
    Headers,
    Message,
    chosen_tools,
    effort_of,
    message_of,
    parts_of,
)
from inferplan.mock.fields import Fields, Json, dumps
from inferplan.mock.openai_api import ANY_OBJECT, TOOL_KINDS
from inferplan.mock.response_store import ResponseStore
from inferplan.mock.responses_rules import refusals
from inferplan.mock.seals import opened

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_CALL_TEXTS = {"function_call": "arguments", "custom_tool_call": "input"}
# A response repeats these settings of its request, or their defaults.
_ECHOED: Json = {
    "background": False,
    "instructions": None,
    "max_output_tokens": None,
    "max_tool_calls": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "previous_response_id": None,
    "prompt_cache_key": None,
    "safety_identifier": None,
    "temperature": 1.0,
    "tool_choice": "auto",
    "tools": [],
    "top_logprobs": 0,
    "top_p": 1.0,
    "truncation": "disabled",
    "user": None,
}


def read(store: ResponseStore, body: Fields, _: Headers) -> ChatRequest:
    if body.raw("conversation") is not None:
        raise body.fault("conversation", "is not served by the mock; use previous_response_id")
    if body.raw("prompt") is not None and not body.raw("input"):
        raise body.fault("prompt", "names a stored prompt, which the mock does not have; give input too")
    previous = body.get("previous_response_id", str)
    earlier = [] if previous is None else store.conversation(previous)
    stored = [_resolved(store, Fields(item, "a stored item")) for item in earlier]
    given = [_resolved(store, item) for item in _input(body, required=previous is None)]
    items = [*stored, *given]
    instructions = body.get("instructions", str)
    offered = {tool.need("name", str): tool for tool in body.children("tools") if tool.need("type", str) in TOOL_KINDS}
    tools, must_call = _callable_tools(body, {name: tool.child("parameters").values for name, tool in offered.items()})
    return ChatRequest(
        model=body.get("model", str),
        prompts=((*([Message("system", instructions)] if instructions else []), *_messages(items)),),
        max_tokens=body.whole("max_output_tokens", 1, MAX_LENGTH),
        ignore_eos=bool(body.get("ignore_eos", bool)),
        seed=body.whole("seed", -(2**63), 2**64) or 0,
        cache_salt=body.get("cache_salt", str) or "",
        tools_text=dumps(body.raw("tools")) if body.raw("tools") else "",
        tools=tools,
        custom_tools=frozenset(name for name, tool in offered.items() if tool.raw("type") == "custom"),
        must_call=must_call,
        effort=_effort(body.child("reasoning")),
        schema=_schema(body.child("text").child("format")),
        stream=bool(body.get("stream", bool)),
        settings=_settings(body),
        items=tuple(item.values for item in items),
        refusal=next(refusals(store, body, stored, given), None),
    )


def _input(body: Fields, *, required: bool) -> list[Fields]:
    given = body.raw("input")
    if isinstance(given, str):
        return [Fields({"role": "user", "content": given}, "input")]
    if not isinstance(given, list | None):
        raise body.fault("input", "must be a string or a list of items")
    if required and not given:
        raise body.fault("input", "is required, unless there is a previous_response_id")
    return body.children("input")


def _resolved(store: ResponseStore, item: Fields) -> Fields:
    """With its type, which a message or a reference may leave out, and with a reference followed."""
    kind = item.get("type", str) or ("item_reference" if item.raw("id") and not item.raw("role") else "message")
    if kind == "item_reference":
        found = store.item(item.need("id", str))
        if found is None:
            raise ApiError(404, f"Item with id '{item.raw('id')}' not found.", param="input")
        item = Fields(found, item.place)
        kind = item.need("type", str)
    return Fields(item.values | {"type": kind}, item.place)


def _messages(items: list[Fields]) -> Iterator[Message]:
    """The reasoning, text and calls of one response are items apart, and one message here."""
    for role, run in groupby(map(_message, items), key=lambda message: message.role):
        if role != "assistant":
            yield from run
            continue
        parts = list(run)
        yield Message(
            role,
            "".join(part.text for part in parts),
            tuple(call for part in parts for call in part.calls),
            reasoning="".join(part.reasoning for part in parts),
        )


def _message(item: Fields) -> Message:
    kind = item.need("type", str)
    if kind == "message":
        role = _ROLES[item.choice("role", tuple(_ROLES))]
        if item.raw("content") is None:
            raise item.fault("content", "is required")
        return message_of(role, parts_of(item, "content"))
    if kind == "reasoning":
        own = opened(item.raw("encrypted_content"))
        shown = item.children("content") or item.children("summary")
        return Message(
            "assistant", "", reasoning=own.text if own else "".join(part.need("text", str) for part in shown)
        )
    if kind.removesuffix("_output") in _CALL_TEXTS:
        item.need("call_id", str)
        if kind in _CALL_TEXTS:
            return Message("assistant", "", (Call(item.need("name", str), item.need(_CALL_TEXTS[kind], str)),))
        if item.raw("output") is None:
            raise item.fault("output", "is required")
        return message_of("tool", parts_of(item, "output"))
    # The calls and results of built-in tools count as their JSON.
    return Message("tool" if kind.endswith("_output") else "assistant", dumps(item.values))


def _callable_tools(body: Fields, tools: dict[str, Json]) -> tuple[dict[str, Json], bool]:
    """The client's own tools that `tool_choice` allows, and whether one must be called. No built-in tool ever is."""
    if isinstance(body.raw("tool_choice"), dict):
        choice = body.child("tool_choice")
        listed = choice.need("type", str) == "allowed_tools"
        mode = choice.choice("mode", ("auto", "required")) if listed else "required"
        named = choice.children("tools") if listed else [choice]
        names = [tool.need("name", str) for tool in named if tool.raw("type") in TOOL_KINDS]
        tools = chosen_tools(body, tools, names) if names else {}
    else:
        mode = "auto" if body.raw("tool_choice") is None else body.choice("tool_choice", ("none", "auto", "required"))
        if mode == "required" and not body.raw("tools"):
            raise body.fault("tool_choice", "is required, but there are no tools")
    return ({} if mode == "none" else tools), mode == "required" and bool(tools)


def _effort(reasoning: Fields) -> float | None:
    effort, summary = effort_of(reasoning, "effort"), reasoning.get("summary", str)
    return 1.0 if effort is None and summary else effort


def _schema(wanted: Fields) -> Json | None:
    kind = wanted.choice("type", ("text", "json_object", "json_schema")) if wanted.values else "text"
    return None if kind == "text" else wanted.need("schema", dict) if kind == "json_schema" else ANY_OBJECT


def _settings(body: Fields) -> Json:
    settings = {key: default if body.raw(key) is None else body.raw(key) for key, default in _ECHOED.items()}
    settings["store"] = body.get("store", bool) is not False
    settings["reasoning"] = {"effort": None, "summary": None} | body.child("reasoning").values
    settings["text"] = {"format": {"type": "text"}} | body.child("text").values
    dumps(settings)  # which refuses NaN now, while there can still be an error
    return settings
