"""Answers that the user wrote, and the requests that get them."""

import os
import struct
from base64 import b64decode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from pathlib import Path
from typing import Any

from inferplan import checks, files
from inferplan.errors import InferplanError
from inferplan.mock.chat import Call
from inferplan.mock.fields import Fields, Json, dumps
from inferplan.mock.matching import APIS as APIS
from inferplan.mock.matching import OF_OPENAI, SETTINGS, Asked
from inferplan.mock.matching import Match as Match
from inferplan.notes import setting

FORMAT_VERSION = 2  # 1 lacks some keys, and is otherwise the same
LIMIT_MIB = 32
MAX_FIXTURES = 10_000
_WITH_FIELDS = (*APIS, "responses")
_MAX_FLOAT32 = 3.4e38
_OF_A_CHOICE = ("reasoning", "text", "tool_calls", "finish", "output_tokens")
_FINISHES = ("stop", "length", "tool_calls", "content_filter")
_FILTERED: dict[str, Json] = {
    "anthropic": {"stop_reason": "refusal"},
    "responses": {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}},
}
_MAX_DEPTH = 64
_PHRASES = {status.value: status.phrase for status in HTTPStatus} | {529: "Overloaded"}


@dataclass(frozen=True)
class Failure:
    status: int
    message: str
    retry_after_s: float | None


@dataclass(frozen=True, eq=False)
class Fixture:
    match: Match = field(default_factory=Match)
    times: int | None = None
    text: str | None = None
    calls: tuple[Call, ...] = ()
    error: Failure | None = None
    fault: str | None = None
    fields: dict[str, Json] = field(default_factory=dict)  # to set in the response, for each API
    reasoning: str | None = None
    embedding: tuple[float, ...] | None = None
    finish: str | None = None  # given this, the answer is replayed to the letter
    output_tokens: int | None = None
    choices: tuple["Fixture", ...] = ()  # in place of its own words, where a request has several answers
    place: str = "a fixture"

    @property
    def speaks(self) -> bool:
        return self.text is not None or self.reasoning is not None or bool(self.calls or self.choices)

    def suits(self, api: str) -> bool:
        """Words are no answer to a request for embeddings, nor a vector to any other. An error or a fault suits all."""
        if api == "embeddings":
            return not self.speaks and bool(self.embedding or self.error or self.fault)
        return self.embedding is None

    def fields_for(self, api: str) -> Json:
        """All of OpenAI's routes have errors of one shape."""
        shared = self.fields.get("openai", {}) if self.error and api in OF_OPENAI else {}
        filtered = _FILTERED.get(api, {}) if self.choice(0).finish == "content_filter" else {}
        return shared | filtered | self.fields.get(api, {})

    def choice(self, index: int) -> "Fixture":
        return self.choices[index % len(self.choices)] if self.choices else self

    def answers(self, asked: Asked) -> bool:
        return self.match.holds(asked) and self.obstacle(asked) is None

    def obstacle(self, asked: Asked) -> str | None:
        """Why it is no answer, even where its match holds."""
        if not self.suits(asked.api):
            return "its answer is of the wrong kind for this route"
        if not any(each.calls for each in (self, *self.choices)):
            return None
        if not isinstance(asked.request.prompts[0], tuple):
            return "it calls tools, which a completion cannot"
        # Calling the same tool again on seeing its result would keep an agent going round for ever.
        if asked.request.tool_results and self.match.tool_result is None and self.match.conversation is None:
            return "it calls tools, which after a tool's result needs match.tool_result"
        return None


FixtureSource = files.PathLike | Sequence[Mapping[str, Any] | Fixture] | None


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
    return _read(files.read_text(source, limit_mib=LIMIT_MIB), str(source))[1]


def read_document(text: str, name: str) -> Json:
    """A file's JSON, once it is known to load."""
    return _read(text, name)[0]


def added_fixture(entry: Json) -> Fixture:
    return replace(_fixture(Fields(entry)), place="one from add_fixture")


def _read(text: str, name: str) -> tuple[Json, list[Fixture]]:
    document = files.parse_json(text, name)
    try:
        top = Fields(document)
        version = top.whole("format_version", 1, 10**6)
        if version is None:
            raise top.fault("format_version", f"is required, and is {FORMAT_VERSION} for this version of inferplan")
        if version > FORMAT_VERSION:
            raise top.fault("format_version", f"is {version}, which needs a newer inferplan")
        top.only("format_version", "note", "fixtures")
        return top.values, _fixtures(top.need("fixtures", list), f" of {Path(name).name}")
    except InferplanError as error:
        raise InferplanError(f"{name}: {error}") from None


def _fixtures(entries: Sequence[object], where: str = "") -> list[Fixture]:
    if len(entries) > MAX_FIXTURES:
        raise InferplanError(f"there are {len(entries):,} fixtures, and the limit is {MAX_FIXTURES:,}")
    return [
        entry if isinstance(entry, Fixture) else _fixture(Fields(entry, f"fixtures[{index}]"), where)
        for index, entry in enumerate(entries)
    ]


def _fixture(entry: Fields, where: str = "") -> Fixture:
    entry.only("note", "match", "times", *_OF_A_CHOICE, "choices", "embedding", "error", "fault", *_WITH_FIELDS)
    fixture = replace(
        _said(entry),
        match=_match(entry.child("match")),
        times=entry.whole("times", 1, 10**9),
        error=None if entry.raw("error") is None else _failure(entry.child("error")),
        fault=None if entry.raw("fault") is None else entry.choice("fault", ("stall", "cut")),
        fields={api: _json_object(entry, api) for api in _WITH_FIELDS},
        embedding=_embedding(entry),
        choices=_choices(entry),
        place=entry.place + where,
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


def _said(entry: Fields) -> Fixture:
    said = Fixture(
        text=entry.get("text", str),
        calls=tuple(map(_call, entry.children("tool_calls"))),
        reasoning=entry.get("reasoning", str),
        finish=None if entry.raw("finish") is None else entry.choice("finish", _FINISHES),
        output_tokens=entry.whole("output_tokens", 1, 10**9),
    )
    if said.finish and not said.speaks:
        raise entry.fault("finish", "needs text, tool_calls or reasoning beside it")
    if said.output_tokens and not said.finish:
        raise entry.fault("output_tokens", "needs finish beside it")
    return said


def _choices(entry: Fields) -> tuple[Fixture, ...]:
    choices = entry.children("choices")
    for key in _OF_A_CHOICE:
        if choices and entry.raw(key) is not None:
            raise entry.fault("choices", f"cannot stand beside {key}")
    for choice in choices:
        choice.only(*_OF_A_CHOICE)
        if not _said(choice).speaks:
            raise InferplanError(f"{choice.place} needs text, tool_calls or reasoning")
    return tuple(map(_said, choices))


def _embedding(entry: Fields) -> tuple[float, ...] | None:
    if isinstance(packed := entry.raw("embedding"), str):
        try:
            values: list[Any] | None = [
                value for (value,) in struct.iter_unpack("<f", b64decode(packed, validate=True))
            ]
        except (ValueError, struct.error):
            raise entry.fault("embedding", "must be a list of numbers, or the API's base64 of one") from None
    else:
        values = entry.get("embedding", list)
    if values is None:
        return None
    if not values or not all(type(value) in (int, float) and abs(value) <= _MAX_FLOAT32 for value in values):
        raise entry.fault("embedding", "must be a list of numbers that fit in 32 bits, and not empty")
    return tuple(map(float, values))


def _match(match: Fields) -> Match:
    texts = ("model", "user", "system", "tool", "tool_result")
    match.only("api", *texts, "conversation", "settings")
    api = None if match.raw("api") is None else match.choice("api", (*APIS, *OF_OPENAI))
    lines = match.get("conversation", list)
    if lines is not None and not all(isinstance(line, str) for line in lines):
        raise match.fault("conversation", 'must be a list of lines such as "user: Hello"')
    match.child("settings").only(*SETTINGS)
    return Match(
        api,
        conversation=None if lines is None else tuple(lines),
        settings=None if match.raw("settings") is None else _json_object(match, "settings"),
        **{key: match.get(key, str) for key in texts},
    )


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
    wait_s = error.raw("retry_after_s")
    return Failure(
        status, message, None if wait_s is None else checks.real(error.path("retry_after_s"), wait_s, 0, 86_400)
    )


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
