"""What the mock says: its reasoning, then a fixture's answer, a tool call, JSON or filler; and where that stops."""

import math
import random
import re
from dataclasses import replace
from typing import NamedTuple

from inferplan.checks import quoted
from inferplan.mock.chat import REASONING, Call, ChatRequest, Reply, Token
from inferplan.mock.filler import filler
from inferplan.mock.fixtures import Fixture
from inferplan.mock.schemas import json_for
from inferplan.mock.tokens import split

_WORD = re.compile(r"[A-Z]?[a-z]+")
_QUESTION_CHARACTERS = 2000
_CUSTOM_INPUT_TOKENS = 12


class Lengths(NamedTuple):
    """Where filler ends by itself, in tokens."""

    text: int
    reasoning: int  # at medium effort

    def of_reasoning(self, request: ChatRequest) -> int:
        return min(math.ceil(self.reasoning * (request.effort or 0)), request.reasoning_budget)


def compose(
    request: ChatRequest, fixture: Fixture | None, *, limit: int, usual: Lengths, chance: random.Random
) -> Reply:
    """A reply of one to `limit` tokens, of which reasoning takes the first. A limit of 0 gets an empty one."""
    if limit == 0:
        return Reply([Token("")], "length", embedding=fixture.embedding if fixture else None)
    thoughts = [Token(word, REASONING) for word in _reasoning(request, fixture, limit, usual, chance)]
    if len(thoughts) == limit:
        return Reply(thoughts, "length", reasoning_tokens=limit)
    rest = replace(request, min_tokens=max(0, request.min_tokens - len(thoughts)))
    reply = _answer(rest, fixture, limit - len(thoughts), usual.text, chance)
    return replace(reply, tokens=thoughts + reply.tokens, reasoning_tokens=len(thoughts))


def _reasoning(
    request: ChatRequest, fixture: Fixture | None, limit: int, usual: Lengths, chance: random.Random
) -> list[str]:
    """Many models reason unasked, so a fixture's reasoning is given unless the request forbids it."""
    if request.effort == 0:
        return []
    if fixture and fixture.speaks:
        return split(fixture.reasoning or "")[:limit]
    return filler(min(usual.of_reasoning(request), limit), chance)


def _answer(
    request: ChatRequest, fixture: Fixture | None, limit: int, usual_tokens: int, chance: random.Random
) -> Reply:
    words, calls = _content(request, fixture, min(usual_tokens, limit + 1), chance)
    if not calls:
        missing = max(0, (limit if request.ignore_eos else min(request.min_tokens, limit)) - len(words))
        words += filler(missing, chance, opening=not words) if request.schema is None else [" "] * missing
        words = words or [""]

    if stopped := _stopped(words[:limit], request):
        return stopped
    tokens = list(map(Token, words))
    for index, call in enumerate(calls):
        tokens += [Token(text, index) for text in (call.name, *split(call.arguments))]
    if len(tokens) > limit or (len(tokens) == limit and not calls):
        return Reply(tokens[:limit], "length")
    return Reply(tokens, "tool_calls" if calls else "stop")


def _content(
    request: ChatRequest, fixture: Fixture | None, tokens: int, chance: random.Random
) -> tuple[list[str], tuple[Call, ...]]:
    if fixture and (fixture.text is not None or fixture.calls):
        return split(fixture.text or ""), fixture.calls
    if request.must_call or (request.tools and not request.tool_results and not request.ignore_eos):
        name = _likeliest_tool(request)
        if name in request.custom_tools:
            return [], (Call(name, "".join(filler(_CUSTOM_INPUT_TOKENS, chance))),)
        return [], (Call(name, json_for({"type": "object"} | request.tools[name], chance, f"tool {quoted(name)}")),)
    if request.schema is not None:
        return split(json_for(request.schema, chance, "the answer")), ()
    return filler(tokens, chance), ()


def _likeliest_tool(request: ChatRequest) -> str:
    """The first of those whose names share the most words with the user's last message."""
    question = _words("".join(request.said_by("user")[-1:])[-_QUESTION_CHARACTERS:])
    return max(request.tools, key=lambda name: len(_words(name) & question))


def _words(text: str) -> set[str]:
    return {word.lower() for word in _WORD.findall(text)}


def _stopped(words: list[str], request: ChatRequest) -> Reply | None:
    """The reply up to the first stop sequence to be completed. Its tokens are generated and counted, but not shown."""
    text = "".join(words)
    earliest = len("".join(words[: request.min_tokens]))
    found = [(at + len(stop), at, stop) for stop in request.stops if (at := text.find(stop, earliest)) >= 0]
    if not found:
        return None
    end, start, stop = min(found)
    tokens, position = [], 0
    for word in words:
        if position >= end:
            break
        tokens.append(Token(word[: max(0, start - position)]))
        position += len(word)
    return Reply(tokens, "stop_sequence", stop)
