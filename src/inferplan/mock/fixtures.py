"""Answers that the user wrote, and the requests that get them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

from inferplan import checks, files
from inferplan.errors import InferplanError
from inferplan.mock.chat import Call, ChatRequest
from inferplan.mock.fields import Fields, Json, dumps
from inferplan.notes import setting

FORMAT_VERSION = 1
APIS = ("openai", "anthropic")
OF_OPENAI = ("responses", "embeddings")  # which a match may name apart from the rest of "openai"
_WITH_FIELDS = (*APIS, "responses")
_MAX_FLOAT32 = 3.4e38
_LIMIT_MIB = 32
_MAX_FIXTURES = 10_000
_MAX_DEPTH = 64
_PHRASES = {status.value: status.phrase for status in HTTPStatus} | {529: "Overloaded"}


@dataclass(frozen=True)
class Match:
    """Each condition that is given must hold. `user`, `system` and `tool_result` are parts of a text."""

    api: str | None = None
    model: str | None = None
    user: str | None = None
    system: str | None = None
    tool: str | None = None
    tool_result: str | None = None

    def allows(self, api: str) -> bool:
        return self.api in (None, api) or (self.api == "openai" and api in OF_OPENAI)

    def holds(self, api: str, request: ChatRequest) -> bool:
        return (
            self.allows(api)
            and self.model in (None, request.model)
            and (self.tool is None or self.tool in request.tools)
            and (self.user is None or any(self.user in text for text in request.said_by("user")[-1:]))
            and (self.system is None or any(self.system in text for text in request.said_by("system")))
            and (self.tool_result is None or any(self.tool_result in text for text in request.tool_results))
        )


@dataclass(frozen=True)
class Failure:
    status: int
    message: str
    retry_after_s: int | None


@dataclass(frozen=True, eq=False)
class Fixture:
    match: Match = Match()
    times: int | None = None
    text: str | None = None
    calls: tuple[Call, ...] = ()
    error: Failure | None = None
    fault: str | None = None
    fields: dict[str, Json] = field(default_factory=dict)  # to set in the response, for each API
    reasoning: str | None = None
    embedding: tuple[float, ...] | None = None

    @property
    def speaks(self) -> bool:
        return self.text is not None or self.reasoning is not None or bool(self.calls)

    def suits(self, api: str) -> bool:
        """Words are no answer to a request for embeddings, nor a vector to any other. An error or a fault suits all."""
        if api == "embeddings":
            return not self.speaks and bool(self.embedding or self.error or self.fault)
        return self.embedding is None

    def fields_for(self, api: str) -> Json:
        """All of OpenAI's routes have errors of one shape."""
        shared = self.fields.get("openai", {}) if self.error and api in OF_OPENAI else {}
        return shared | self.fields.get(api, {})

    def answers(self, api: str, request: ChatRequest) -> bool:
        if not (self.match.holds(api, request) and self.suits(api)):
            return False
        if not self.calls:
            return True
        # Calling the same tool again on seeing its result would keep an agent going round for ever.
        return isinstance(request.prompts[0], tuple) and (
            self.match.tool_result is not None or not request.tool_results
        )


FixtureSource = files.PathLike | Sequence[Mapping[str, Any] | Fixture] | None


class Fixtures:
    """The first that matches wins, until it has been used its number of times."""

    def __init__(self, source: FixtureSource) -> None:
        self._loaded = load_fixtures(source)
        self._added: list[Fixture] = []
        self._uses: dict[Fixture, int] = {}

    def add(self, entry: Json) -> None:
        self._added.append(_fixture(Fields(entry)))

    def take(self, api: str, request: ChatRequest) -> Fixture | None:
        for fixture in (*self._added, *self._loaded):
            uses = self._uses.get(fixture, 0)
            if uses != fixture.times and fixture.answers(api, request):
                self._uses[fixture] = uses + 1
                return fixture
        return None


def load_fixtures(source: FixtureSource) -> list[Fixture]:
    if source is None:
        return []
    if isinstance(source, list | tuple):
        return _fixtures(source)
    if not isinstance(source, str | os.PathLike):
        raise InferplanError(
            f"{setting('fixtures')} must be a file's path or a list of fixtures, not {checks.quoted(source)}",
            argument="fixtures",
        )
    document = files.parse_json(files.read_text(source, limit_mib=_LIMIT_MIB), str(source))
    try:
        top = Fields(document)
        if top.raw("format_version") is None:
            raise top.fault("format_version", f"is required, and is {FORMAT_VERSION} for this version of inferplan")
        if (version := top.whole("format_version", 1, 10**6)) != FORMAT_VERSION:
            raise top.fault("format_version", f"is {version}, which needs a newer inferplan")
        top.only("format_version", "note", "fixtures")
        return _fixtures(top.need("fixtures", list))
    except InferplanError as error:
        raise InferplanError(f"{source}: {error}") from None


def _fixtures(entries: Sequence[object]) -> list[Fixture]:
    if len(entries) > _MAX_FIXTURES:
        raise InferplanError(f"there are {len(entries):,} fixtures, and the limit is {_MAX_FIXTURES:,}")
    return [
        entry if isinstance(entry, Fixture) else _fixture(Fields(entry, f"fixtures[{index}]"))
        for index, entry in enumerate(entries)
    ]


def _fixture(entry: Fields) -> Fixture:
    entry.only(
        "note", "match", "times", "reasoning", "text", "tool_calls", "embedding", "error", "fault", *_WITH_FIELDS
    )
    fixture = Fixture(
        match=_match(entry.child("match")),
        times=entry.whole("times", 1, 10**9),
        text=entry.get("text", str),
        calls=tuple(map(_call, entry.children("tool_calls"))),
        error=None if entry.raw("error") is None else _failure(entry.child("error")),
        fault=None if entry.raw("fault") is None else entry.choice("fault", ("stall", "cut")),
        fields={api: _json_object(entry, api) for api in _WITH_FIELDS},
        reasoning=entry.get("reasoning", str),
        embedding=_embedding(entry),
    )
    answers = fixture.speaks or fixture.embedding or fixture.fault
    if fixture.error and answers:
        raise entry.fault("error", "cannot stand beside text, tool_calls, reasoning, embedding or fault")
    if fixture.embedding and fixture.speaks:
        raise entry.fault("embedding", "cannot stand beside text, tool_calls or reasoning")
    if fixture.embedding and not fixture.match.allows("embeddings"):
        raise entry.fault("embedding", f"is no answer where match.api is {fixture.match.api}")
    if not (fixture.error or answers or any(fixture.fields.values())):
        raise InferplanError(
            f"{entry.place or 'a fixture'} needs text, tool_calls, reasoning, an embedding, an error or a fault"
        )
    if fixture.match.api == "embeddings" and not fixture.suits("embeddings"):
        raise entry.fault("match", "is for embeddings, which take an embedding, an error or a fault, and no words")
    return fixture


def _embedding(entry: Fields) -> tuple[float, ...] | None:
    values = entry.get("embedding", list)
    if values is None:
        return None
    if not values or not all(type(value) in (int, float) and abs(value) <= _MAX_FLOAT32 for value in values):
        raise entry.fault("embedding", "must be a list of numbers that fit in 32 bits, and not empty")
    return tuple(map(float, values))


def _match(match: Fields) -> Match:
    texts = ("model", "user", "system", "tool", "tool_result")
    match.only("api", *texts)
    api = None if match.raw("api") is None else match.choice("api", (*APIS, *OF_OPENAI))
    return Match(api, **{key: match.get(key, str) for key in texts})


def _call(call: Fields) -> Call:
    call.only("name", "arguments", "input")
    if not call.need("name", str):
        raise call.fault("name", "must not be empty")
    text = call.get("input", str)
    if text is not None and call.raw("arguments") is not None:
        raise call.fault("input", "cannot stand beside arguments")
    return Call(call.need("name", str), dumps(_json_object(call, "arguments")) if text is None else text)


def _failure(error: Fields) -> Failure:
    error.only("status", "message", "retry_after_s")
    status = error.whole("status", 400, 599)
    if status is None:
        raise error.fault("status", "is required")
    message = error.get("message", str) or _PHRASES.get(status, "Error")
    return Failure(status, message, error.whole("retry_after_s", 0, 86_400))


def _json_object(owner: Fields, key: str) -> Json:
    values = owner.child(key).values
    try:
        dumps(values)
    except (TypeError, ValueError, RecursionError):
        raise owner.fault(key, "holds something that JSON cannot, such as NaN") from None
    if _deeper_than(values, _MAX_DEPTH):
        raise owner.fault(key, f"is nested more than {_MAX_DEPTH} deep")
    return values


def _deeper_than(value: object, depth: int) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any(depth == 0 or _deeper_than(each, depth - 1) for each in inner)
