"""Which requests a fixture is for; and, where a request is not one of them, how it differs."""

import json
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from hashlib import blake2b

from inferplan.mock.chat import ChatRequest, Prompt
from inferplan.mock.credentials import without
from inferplan.mock.differences import KEPT, Difference, contrast, distance, first_difference, redefined, shown
from inferplan.mock.fields import Json, in_order

APIS = ("openai", "anthropic")
OF_OPENAI = ("responses", "embeddings")  # which a match may name apart from the rest of "openai"
# The fields of a request that shape its answer. The rest, such as `user` or `metadata`, often change from run to run.
SETTINGS = (
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "min_tokens", "ignore_eos", "stop", "stop_sequences"),
    *("n", "seed", "temperature", "top_p", "top_k", "min_p", "frequency_penalty", "presence_penalty", "logit_bias"),
    *("tools", "tool_choice", "parallel_tool_calls", "response_format", "text", "output_config", "verbosity"),
    *("reasoning", "reasoning_effort", "thinking", "chat_template_kwargs", "echo", "suffix", "dimensions"),
)
_NOT_OF_A_TOOL = ("authorization", "headers", "cache_control")
# Past these lengths a checksum stands in. Every turn of a recording repeats the turns before it.
_LONGEST_LINE, _LONGEST_SETTING = 2 * KEPT, 120


@dataclass(frozen=True, eq=False)
class Asked:
    """A request as fixtures see it. What it works out holds none of the request's keys."""

    api: str
    request: ChatRequest
    body: Json
    keys: Collection[str] = field(repr=False)

    def parts(self) -> list["Asked"]:
        """What each takes a fixture: the whole request, or each text that is to be embedded."""
        if self.api != "embeddings":
            return [self]
        return [replace(self, request=replace(self.request, prompts=(prompt,))) for prompt in self.request.prompts]

    @cached_property
    def conversation(self) -> tuple[str, ...]:
        """Ids and reasoning are left out, since a replay has ids of its own."""
        lines = (without(self.keys, line) for prompt in self.request.prompts for line in _lines(prompt))
        return tuple(map(_abridged, lines))

    @cached_property
    def settings(self) -> Json:
        given = {key: self.body[key] for key in SETTINGS if self.body.get(key) not in (None, [], {})}
        settings = {key: _tools(value) if key == "tools" else _short(value) for key, value in given.items()}
        hidden: Json = without(self.keys, settings)
        return hidden


@dataclass(frozen=True)
class Match:
    """Each condition that is given must hold. `user`, `system` and `tool_result` are parts of a text."""

    api: str | None = None
    model: str | None = None
    user: str | None = None
    system: str | None = None
    tool: str | None = None
    tool_result: str | None = None
    conversation: tuple[str, ...] | None = None
    settings: Json | None = None

    def allows(self, api: str) -> bool:
        return self.api in (None, api) or (self.api == "openai" and api in OF_OPENAI)

    def holds(self, asked: Asked) -> bool:
        return (
            self.allows(asked.api)
            and self.model in (None, asked.request.model)
            and (self.conversation is None or self.conversation == asked.conversation)
            and (self.settings is None or self.settings == asked.settings)
            and (self.tool is None or self.tool in asked.request.tools)
            and all(any(part in text for text in texts) for _, part, texts in self._parts(asked.request))
        )

    def differences(self, asked: Asked) -> Iterator[Difference]:
        """Another model or setting counts for less than other words."""
        request = asked.request
        if self.conversation is not None and self.conversation != asked.conversation:
            yield first_difference(self.conversation, asked.conversation)
        for name, part, texts in self._parts(request):
            if not any(part in text for text in texts):
                given = without(asked.keys, texts[-1]) if texts else None
                words = f"match.{name} is {shown(part)}, and the request has {shown(given)}"
                yield Difference(words, distance(part, given or ""))
        if not self.allows(asked.api):
            yield Difference(f"match.api is {self.api}, and the request is for {asked.api}", 0.1)
        if self.model not in (None, request.model):
            yield Difference(f"match.model is {shown(self.model)}, and the request has {shown(request.model)}", 0.1)
        if self.tool is not None and self.tool not in request.tools:
            yield Difference(f"match.tool is {shown(self.tool)}, which the request does not allow", 0.5)
        for key in SETTINGS if self.settings is not None else ():
            wanted, found = (self.settings or {}).get(key), asked.settings.get(key)
            if wanted != found:
                yield Difference(
                    f"match.settings.{key} {redefined(key, wanted, found) or contrast(wanted, found)}", 0.02
                )

    def _parts(self, request: ChatRequest) -> Iterator[tuple[str, str, list[str]]]:
        """Each condition on a text, and the texts that it may be found in."""
        if self.user is not None:
            yield "user", self.user, request.said_by("user")[-1:]
        if self.system is not None:
            yield "system", self.system, request.said_by("system")
        if self.tool_result is not None:
            yield "tool_result", self.tool_result, request.tool_results


def _lines(prompt: Prompt) -> Iterator[str]:
    if not isinstance(prompt, tuple):
        yield f"prompt: {prompt}" if isinstance(prompt, str) else f"ids: {prompt}"
        return
    for message in prompt:
        if message.text or message.role != "assistant":
            yield f"{message.role}: {message.text}"
        yield from (f"attachment: {_checksum(attachment)}" for attachment in message.attachments)
        yield from (f"call: {name} {_respelt(arguments)}" for name, arguments in message.calls)


def _abridged(line: str) -> str:
    return line if len(line) <= _LONGEST_LINE else f"{line[:KEPT]}... {_checksum(line)} ...{line[-KEPT:]}"


def _respelt(arguments: str) -> str:
    """Clients parse a call's arguments, and write them out again in their own way."""
    with suppress(ValueError, RecursionError):
        return in_order(json.loads(arguments))
    return arguments


def _tools(tools: object) -> object:
    """The name of each, and a checksum of its definition."""
    if not (isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)):
        return _short(tools)
    described = []
    for tool in tools:
        kind = str(tool.get("type"))
        inner = tool[kind] if isinstance(tool.get(kind), dict) else tool
        definition = {key: value for key, value in tool.items() if key not in _NOT_OF_A_TOOL}
        described.append(f"{inner.get('name', kind)} {_checksum(in_order(definition))}")
    return described


def _short(value: object) -> object:
    text = in_order(value)
    return value if len(text) <= _LONGEST_SETTING else _checksum(text)


def _checksum(text: str) -> str:
    return "#" + blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).hexdigest()
