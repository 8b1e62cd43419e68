"""A response against the types of the installed openai and anthropic packages."""

import re
import struct
from base64 import b64decode
from collections.abc import Iterator
from itertools import filterfalse
from typing import Any, Literal

import anthropic
import anthropic.pagination
import anthropic.types
import openai
import openai.pagination
import openai.types
import openai.types.chat
import openai.types.responses
from pydantic import BaseModel

from inferplan.mock.drift import probes
from inferplan.mock.drift.client import DONE, Event, Response
from inferplan.mock.drift.probes import Probe
from inferplan.mock.drift.report import Finding
from inferplan.mock.drift.strict import findings
from inferplan.mock.openai_api import REASONING_KEYS

VERSIONS = {"openai": openai.__version__, "anthropic": anthropic.__version__}


class _OpenAIError(BaseModel):
    """The package has a type for the error, but none for the body around it."""

    error: openai.types.ErrorObject


class _Ping(BaseModel):
    """Anthropic sends it, and its package drops it before the events are typed."""

    type: Literal["ping"]


class _Deleted(BaseModel):
    """OpenAI's package does not read this body."""

    id: str
    object: Literal["response.deleted"]
    deleted: bool


class _Tokens(BaseModel):
    """As vLLM has it. Neither package knows this route or the next."""

    count: int
    max_model_len: int
    tokens: list[int]
    token_strs: list[str] | None = None


class _Text(BaseModel):
    prompt: str


_MODEL_LISTS: dict[str, Any] = {
    "openai": openai.pagination.SyncPage[openai.types.Model],
    "anthropic": anthropic.pagination.SyncPage[anthropic.types.ModelInfo],
}
_MODELS = {"openai": openai.types.Model, "anthropic": anthropic.types.ModelInfo}
_ERRORS = {"openai": _OpenAIError, "anthropic": anthropic.types.ErrorResponse}
_BODIES: dict[str, Any] = {
    probes.CHAT: openai.types.chat.ChatCompletion,
    probes.COMPLETIONS: openai.types.Completion,
    probes.MESSAGES: anthropic.types.Message,
    probes.COUNT_TOKENS: anthropic.types.MessageTokensCount,
    probes.RESPONSES: openai.types.responses.Response,
    probes.STORED: openai.types.responses.Response,
    probes.INPUT_TOKENS: openai.types.responses.InputTokenCountResponse,
    probes.EMBEDDINGS: openai.types.CreateEmbeddingResponse,
    probes.TOKENIZE: _Tokens,
    probes.DETOKENIZE: _Text,
    probes.PING: Literal[""],
}
_CHUNKS = {probes.CHAT: openai.types.chat.ChatCompletionChunk, probes.COMPLETIONS: openai.types.Completion}
_MESSAGE_ORDER = re.compile(
    r"message_start (content_block_start (content_block_delta )*content_block_stop )*(message_delta )+message_stop"
)
_RESPONSE_ORDER = re.compile(
    r"""created[ ]in_progress[ ]
    (output_item\.added[ ]
        ( (?P<part>\w+_part)\.added[ ] (\w+_text\.delta[ ])+ \w+_text\.done[ ] (?P=part)\.done[ ]
        | (\w+_call_\w+\.delta[ ])* \w+_call_\w+\.done[ ]
        )
    output_item\.done[ ])*
    (completed|incomplete|failed)""",
    re.VERBOSE,
)
_REASONING_PATH = re.compile(rf".*\]\.(message|delta)\.({'|'.join(REASONING_KEYS)})")
_STREAMED_CALL_PATH = re.compile(r"chunk\..*\.tool_calls\[\d+\]\.(type|custom)")


def check_response(probe: Probe, response: Response) -> Iterator[Finding]:
    if response.status != probe.status:
        yield Finding("status", f"it is {response.status}, and should be {probe.status}")
    elif response.status != 200:
        yield from _error(probe, response)
    elif probe.streams and probe.path == probes.RESPONSES:
        yield from _response_events(response.events)
    elif probe.streams:
        yield from (_chunks if probe.api == "openai" else _message_events)(probe, response.events)
    elif probe.method == "DELETE":
        yield from findings(_Deleted, response.body)
    elif probe.body and probe.body.get("encoding_format") == "base64":
        yield from _packed(response.body)
    elif probe.path in _BODIES:
        yield from filterfalse(_is_extension, findings(_BODIES[probe.path], response.body))
    else:
        yield from findings((_MODEL_LISTS if probe.path == probes.MODELS else _MODELS)[probe.api], response.body)


def _is_extension(finding: Finding) -> bool:
    """Open engines show a chat's reasoning, and OpenAI streams custom tools' calls. The package types neither."""
    unknown_key = finding.problem.startswith("unknown key")
    if _STREAMED_CALL_PATH.fullmatch(finding.path):
        return unknown_key or finding.unknown_value == repr("custom")
    return unknown_key and _REASONING_PATH.fullmatch(finding.path) is not None


def _packed(body: Any) -> Iterator[Finding]:
    """The package's type is that of the vectors once it has unpacked them."""
    try:
        vectors = [struct.iter_unpack("<f", b64decode(each["embedding"], validate=True)) for each in body["data"]]
    except (LookupError, TypeError, ValueError, struct.error):
        yield Finding("data", "its vectors are not 32-bit numbers in base64")
        return
    data = [
        each | {"embedding": [value for (value,) in vector]} for each, vector in zip(body["data"], vectors, strict=True)
    ]
    yield from findings(_BODIES[probes.EMBEDDINGS], body | {"data": data})


def _error(probe: Probe, response: Response) -> Iterator[Finding]:
    for finding in findings(_ERRORS[probe.api], response.body):
        # Anthropic gives this type with status 413, though its package's union lacks it.
        if not (response.status == 413 and finding.unknown_value == repr("request_too_large")):
            yield finding


def _chunks(probe: Probe, events: list[Event]) -> Iterator[Finding]:
    if not events or events[-1].data != DONE:
        yield Finding("stream", f"it does not end with {DONE}")
    for event in events:
        for finding in () if event.data == DONE else findings(_CHUNKS[probe.path], event.data, "chunk"):
            # A streamed completion shares the whole one's type, which has no room for a reason that is yet to come.
            to_come = finding.path.endswith("].finish_reason") and finding.unknown_value == "null"
            if not (to_come or _is_extension(finding)):
                yield finding


def _message_events(probe: Probe, events: list[Event]) -> Iterator[Finding]:
    order = " ".join(str(event.name) for event in events if event.name != "ping")
    if not _MESSAGE_ORDER.fullmatch(order):
        yield Finding("stream", "its events are unnamed, missing or out of order")
    for event in events:
        yield from _named_event(_Ping if event.name == "ping" else anthropic.types.RawMessageStreamEvent, event)


def _response_events(events: list[Event]) -> Iterator[Finding]:
    order = " ".join(str(event.name).removeprefix("response.") for event in events)
    numbers = [event.data.get("sequence_number") if isinstance(event.data, dict) else None for event in events]
    if not _RESPONSE_ORDER.fullmatch(order):
        yield Finding("stream", "its events are unnamed, missing or out of order")
    elif numbers != list(range(len(events))):
        yield Finding("stream", "its events are not numbered from 0 without a gap")
    for event in events:
        yield from _named_event(openai.types.responses.ResponseStreamEvent, event)


def _named_event(kind: Any, event: Event) -> Iterator[Finding]:
    name, data = event
    yield from findings(kind, data, name or "event")
    if name and isinstance(data, dict) and data.get("type") != name:
        yield Finding(f"{name}.type", "it differs from the event's name")
