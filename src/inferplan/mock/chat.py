"""Requests and responses, in a form that the APIs share."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import NamedTuple

from inferplan.mock.fields import Fields, Json, dumps

MAX_CHOICES = 128
MAX_LENGTH = 2**31
REASONING = -1  # in place of a tool call's number
_EFFORTS = {"none": 0.0, "minimal": 0.25, "low": 0.5, "medium": 1.0, "high": 2.0, "xhigh": 4.0, "max": 8.0}
_TEXT_PARTS = ("text", "input_text", "output_text")
_MAX_STOPS = 64
_MAX_STOP_LENGTH = 1024

# Every token is written with this. No event can hold itself, so the search for cycles is saved.
event_json = json.JSONEncoder(check_circular=False).encode


class ApiError(Exception):
    """A refusal, which each API words in its own way."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        param: str | None = None,
        code: str | None = None,
        retry_after_s: float | None = None,
        fields: Json | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.param = param
        self.code = code
        self.retry_after_s = retry_after_s
        self.fields = fields or {}


class Call(NamedTuple):
    name: str
    arguments: str  # JSON, or a custom tool's free text


class Message(NamedTuple):
    role: str  # system, user, assistant or tool
    text: str
    calls: tuple[Call, ...] = ()
    attachments: tuple[str, ...] = ()  # images, sounds and files, as they were sent
    reasoning: str = ""


# A chat; or a completion's text or token ids.
Prompt = tuple[Message, ...] | str | list[int]
Headers = Mapping[str, str]  # by lower-case name


@dataclass(frozen=True)
class ChatRequest:
    model: str | None
    prompts: tuple[Prompt, ...]
    max_tokens: int | None
    n: int = 1
    min_tokens: int = 0
    ignore_eos: bool = False
    stops: tuple[str, ...] = ()
    seed: int = 0
    cache_salt: str = ""
    tools_text: str = ""  # their definitions, which are part of the prompt
    tools: dict[str, Json] = field(default_factory=dict)  # the schema of each that may be called
    custom_tools: frozenset[str] = frozenset()  # those that take free text
    must_call: bool = False
    effort: float | None = None  # of reasoning, as a multiple of its usual length: 0 forbids it, and None is unsaid
    reasoning_budget: int = MAX_LENGTH
    hides_reasoning: bool = False
    schema: Json | None = None  # of the answer, if it is to be JSON
    stream: bool = False
    usage_at_end: bool = False
    usage_throughout: bool = False
    settings: Json = field(default_factory=dict)  # that only one API has, for writing its response
    items: tuple[Json, ...] = ()  # the conversation as it is stored, for a later request to build on
    refusal: ApiError | None = None  # what the provider would say to a request that the mock could answer

    def said_by(self, role: str) -> list[str]:
        """The texts of one role in the first prompt. A completion's prompt is the user's."""
        prompt = self.prompts[0]
        if isinstance(prompt, tuple):
            return [message.text for message in prompt if message.role == role]
        return [prompt] if role == "user" and isinstance(prompt, str) else []

    @property
    def tool_results(self) -> list[str]:
        """Those that the assistant has yet to answer."""
        results = []
        prompt = self.prompts[0]
        for message in reversed(prompt if isinstance(prompt, tuple) else ()):
            if message.role == "assistant":
                break
            if message.role == "tool":
                results.append(message.text)
        return results


class Token(NamedTuple):
    text: str
    call: int | None = None  # the tool call that it belongs to, or REASONING; a call's first token is the tool's name


@dataclass(frozen=True)
class Reply:
    tokens: list[Token]
    finish: str  # stop, stop_sequence, length or tool_calls
    stop: str | None = None
    reasoning_tokens: int = 0  # the first so many
    embedding: tuple[float, ...] | None = None  # that a fixture gives

    def opens_part(self, position: int) -> bool:
        """Whether the reasoning, the text or a tool call starts at this token."""
        return position == 0 or self.tokens[position].call != self.tokens[position - 1].call

    def closes_part(self, position: int) -> bool:
        return position + 1 == len(self.tokens) or self.opens_part(position + 1)

    @cached_property
    def parts(self) -> dict[int | None, int]:
        """The place of each part in the reply, by its tokens' `call`."""
        return {call: place for place, call in enumerate(dict.fromkeys(token.call for token in self.tokens))}

    @cached_property
    def message(self) -> Message:
        parts: dict[int | None, list[str]] = {}
        for token in self.tokens:
            parts.setdefault(token.call, []).append(token.text)
        text, reasoning = "".join(parts.pop(None, ())), "".join(parts.pop(REASONING, ()))
        calls = tuple(Call(name, "".join(rest)) for name, *rest in parts.values())
        return Message("assistant", text, calls, reasoning=reasoning)


@dataclass
class ChatResponse:
    """A response in the making."""

    id: str
    created: int
    model: str
    request: ChatRequest
    replies: list[Reply]
    fields: Json  # that a fixture sets
    prompt_tokens: int
    cached_tokens: int = 0
    output_tokens: int = 0  # so far
    reasoning_tokens: int = 0  # of those
    event_numbers: Iterator[int] = field(default_factory=count)

    @property
    def billed_tokens(self) -> int:
        """A request for no tokens still waits for its prefill, which makes one."""
        return 0 if self.request.max_tokens == 0 else self.output_tokens


def as_sent(body: Fields) -> Fields:
    return body


@dataclass(frozen=True)
class Endpoint:
    """One route's way of reading a request and of writing the answer: whole, or as server-sent events."""

    read: Callable[[Fields, Headers], ChatRequest]
    body: Callable[[ChatResponse], Json]
    token_events: Callable[[ChatResponse, int, int], Iterator[str]]  # for one choice's token at one position
    closing_events: Callable[[ChatResponse], Iterator[str]]
    opening_events: Callable[[ChatResponse], Iterator[str]] = lambda _: iter(())
    in_full: Callable[[Fields], Fields] = as_sent  # puts back what a request leaves to the server to hold


def named_event(kind: str, **data: object) -> str:
    return f"event: {kind}\ndata: {event_json({'type': kind, **data})}\n\n"


def effort_of(owner: Fields, key: str) -> float | None:
    """Providers keep adding levels, so one that is not known counts as medium."""
    level = owner.raw(key)
    return _EFFORTS.get(level, 1.0) if isinstance(level, str) else None


def stops_of(body: Fields, key: str) -> tuple[str, ...]:
    value = body.raw(key)
    stops = [] if value is None else [value] if isinstance(value, str) else value
    if not isinstance(stops, list) or not all(isinstance(stop, str) for stop in stops):
        raise body.fault(key, "must be a string or a list of strings")
    if len(stops) > _MAX_STOPS or any(len(stop) > _MAX_STOP_LENGTH for stop in stops):
        raise body.fault(key, f"may hold {_MAX_STOPS} sequences of up to {_MAX_STOP_LENGTH:,} characters")
    return tuple(stop for stop in stops if stop)


def prompts_of(body: Fields, key: str) -> tuple[Prompt, ...]:
    given = body.raw(key)
    several = isinstance(given, list) and given and isinstance(given[0], str | list)
    prompts = tuple(given) if several else (given,)
    for prompt in prompts:
        ids = isinstance(prompt, list) and set(map(type, prompt)) == {int}
        if not prompt or not (ids or isinstance(prompt, str)):
            raise body.fault(key, "must be a string, a list of token ids, or a list of either, and not empty")
    return prompts


def messages_of(body: Fields) -> list[Fields]:
    if not body.need("messages", list):
        raise body.fault("messages", "must hold at least one message")
    return body.children("messages")


def parts_of(owner: Fields, key: str) -> list[Fields]:
    """Every API takes content as a list of typed parts, or as a string that stands for one text part."""
    value = owner.raw(key)
    if isinstance(value, str):
        return [Fields({"type": "text", "text": value}, owner.path(key))]
    if value is not None and not isinstance(value, list):
        raise owner.fault(key, "must be a string or a list of content parts")
    return owner.children(key)


def message_of(role: str, parts: list[Fields], calls: tuple[Call, ...] = ()) -> Message:
    texts = [part.need("text", str) for part in parts if part.need("type", str) in _TEXT_PARTS]
    attachments = tuple(dumps(part.values) for part in parts if part.raw("type") not in _TEXT_PARTS)
    return Message(role, "\n".join(texts), calls, attachments)


def chosen_tools(body: Fields, tools: dict[str, Json], names: list[str]) -> dict[str, Json]:
    """The tools that `tool_choice` names. There must be one at least."""
    if not names or not all(name in tools for name in names):
        raise body.fault("tool_choice", "asks for a tool that is not among the tools")
    return {name: tools[name] for name in names}
