"""A real server's answer, streamed or whole, read into the keys of a fixture.

Each reader raises InferplanError for an answer that is faulty, or that holds what a fixture cannot.
"""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

from inferplan.checks import quoted
from inferplan.errors import InferplanError
from inferplan.mock import threads
from inferplan.mock.fields import Fields, Json, dumps
from inferplan.mock.remote import DONE

_MOST = 2**31
_CHAT_FINISHES = {name: name for name in ("stop", "length", "tool_calls", "content_filter")}
_STOP_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}
_CALL_TEXTS = {"function_call": "arguments", "custom_tool_call": "input"}
_INCOMPLETE_REASONS = {"max_output_tokens": "length", "content_filter": "content_filter"}


@dataclass
class _Choice:
    text: str = ""
    reasoning: str = ""
    calls: dict[object, list[str]] = field(default_factory=dict)  # the name and the arguments of each
    finish: str | None = None

    def keys(self) -> Json:
        calls = [{"name": name} | _readable(arguments) for name, arguments in self.calls.values()]
        keys = {"reasoning": self.reasoning, "text": self.text, "tool_calls": calls, "finish": self.finish}
        return {key: value for key, value in keys.items() if value or (key == "text" and not calls)}


class Answer:
    """Feed it the whole body, or each event of the stream."""

    def __init__(self) -> None:
        self.response: Json | None = None  # which later requests may build on
        self.ended = False  # its last event has come
        self._choices: defaultdict[int, _Choice] = defaultdict(_Choice)
        self._output_tokens: int | None = None
        self._fields: Json = {}

    def feed_body(self, text: str) -> None:
        self._read_body(_parsed(text))

    def feed_event(self, data: str) -> None:
        if data == DONE:
            self.ended = True
        else:
            self._read_event(_parsed(data))

    def is_complete(self, choices: int) -> bool:
        return sorted(index for index, each in self._choices.items() if each.finish) == list(range(choices))

    def fixtures(self) -> list[Json]:
        """Without their matches: one, or one for each text that was embedded."""
        choices = [self._choices[index].keys() for index in sorted(self._choices)]
        if len(choices) > 1:
            # Their tokens are not kept, since OpenAI counts all the choices and llama-server only one.
            return [{"choices": choices} | self._fields]
        return [choices[0] | ({"output_tokens": self._output_tokens} if self._output_tokens else {}) | self._fields]

    def _read_body(self, body: Fields) -> None:
        raise NotImplementedError

    def _read_event(self, event: Fields) -> None:
        raise InferplanError("the answer is a stream")

    def _count(self, owner: Fields, key: str) -> None:
        self._output_tokens = owner.child("usage").whole(key, 0, _MOST) or self._output_tokens


class Chat(Answer):
    """Completions too."""

    def _read_body(self, body: Fields) -> None:
        self._read(body, "message")

    def _read_event(self, event: Fields) -> None:
        self._read(event, "delta")

    def _read(self, body: Fields, key: str) -> None:
        self._count(body, "completion_tokens")
        for place, entry in enumerate(body.children("choices")):
            choice, message = self._choices[_index(entry, place)], entry.child(key)
            for other in ("refusal", "audio", "function_call"):
                if message.raw(other):
                    raise _cannot_hold(other)
            choice.text += entry.get("text", str) or message.get("content", str) or ""
            choice.reasoning += message.get("reasoning", str) or message.get("reasoning_content", str) or ""
            for call in message.children("tool_calls"):
                self._read_call(choice, call, whole=key == "message")
            if reason := entry.get("finish_reason", str):
                choice.finish = _CHAT_FINISHES.get(reason, "stop")
                if reason not in _CHAT_FINISHES:
                    self._fields = {"openai": {"finish_reason": reason}}

    @staticmethod
    def _read_call(choice: _Choice, call: Fields, *, whole: bool) -> None:
        tool, key = (call.child("custom"), "input") if call.raw("custom") else (call.child("function"), "arguments")
        name, arguments = tool.get("name", str) or "", tool.get(key, str) or ""
        # Some servers number no call. A name then starts the next.
        index = len(choice.calls) if whole else _index(call, len(choice.calls) - (not name))
        known = choice.calls.setdefault(index, ["", ""])
        known[:] = known[0] or name, known[1] + arguments


class Messages(Answer):
    def __init__(self) -> None:
        super().__init__()
        self._id: object = None
        self._blocks: dict[int, Json] = {}

    def _read_body(self, body: Fields) -> None:
        self._id = body.raw("id")
        self._finish(body.children("content"), body)
        self._count(body, "output_tokens")

    def _read_event(self, event: Fields) -> None:
        kind = event.get("type", str)
        if kind == "message_start":
            self._id = event.child("message").raw("id")
        elif kind == "content_block_start":
            self._blocks[_index(event, 0)] = dict(event.need("content_block", dict))
        elif kind == "content_block_delta":
            block = Fields(self._blocks.get(_index(event, 0)), "the block of a delta")
            for key in ("text", "thinking", "signature", "partial_json"):
                if more := event.child("delta").get(key, str):
                    block.values[key] = (block.get(key, str) or "") + more
        elif kind == "message_delta":
            self._finish(list(map(Fields, self._blocks.values())), event.child("delta"))
            self._count(event, "output_tokens")
        self.ended = kind == "message_stop"

    def _finish(self, blocks: list[Fields], ending: Fields) -> None:
        choice = self._choices[0] = _Choice()
        texts, thoughts = [], []
        for block in blocks:
            kind = block.need("type", str)
            if kind == "text":
                texts.append(block.need("text", str))
            elif kind == "thinking":
                thoughts.append(block.need("thinking", str))
            elif kind == "tool_use":
                arguments = block.get("partial_json", str) or dumps(block.child("input").values)
                choice.calls[len(choice.calls)] = [block.need("name", str), arguments]
            elif kind != "redacted_thinking":
                raise _cannot_hold(f"{kind} block")
        # Joined as the mock joins them when the next turn quotes them.
        choice.text, choice.reasoning = "\n".join(texts), "\n\n".join(thoughts)
        self.response = threads.as_stored(self._id, [_as_sent_whole(block.values) for block in blocks])
        if reason := ending.get("stop_reason", str):
            choice.finish = _STOP_REASONS.get(reason, "stop")
            if reason == "stop_sequence" or reason not in _STOP_REASONS:
                self._fields = {"anthropic": {"stop_reason": reason, "stop_sequence": ending.get("stop_sequence", str)}}


class Responses(Answer):
    def __init__(self) -> None:
        super().__init__()
        self._output: list[Json] = []

    def _read_body(self, body: Fields) -> None:
        choice = self._choices[0] = _Choice()
        self.response = body.values | {"id": body.need("id", str), "output": body.get("output", list) or self._output}
        self._count(body, "output_tokens")
        texts, thoughts = [], []
        for item in Fields(self.response).children("output"):
            kind = item.need("type", str)
            if kind == "message":
                texts.append("\n".join(_texts(item.children("content"))))
            elif kind == "reasoning":
                thoughts += _texts(item.children("content") or item.children("summary"))
            elif kind in _CALL_TEXTS:
                choice.calls[len(choice.calls)] = [item.need("name", str), item.need(_CALL_TEXTS[kind], str)]
            else:
                raise _cannot_hold(f"{kind} item")
        choice.text, choice.reasoning = "".join(texts), "\n\n".join(thoughts)
        if body.choice("status", ("completed", "incomplete")) == "completed":
            choice.finish = "tool_calls" if choice.calls else "stop"
        else:
            choice.finish = _INCOMPLETE_REASONS.get(body.child("incomplete_details").get("reason", str) or "", "length")

    def _read_event(self, event: Fields) -> None:
        kind = event.get("type", str)
        if kind == "response.output_item.done":
            self._output.append(event.need("item", dict))
        elif kind in ("response.completed", "response.incomplete"):
            self.ended = True
            self._read_body(event.child("response"))


class Embeddings(Answer):
    def __init__(self) -> None:
        super().__init__()
        self._vectors: dict[int, object] = {}

    def _read_body(self, body: Fields) -> None:
        self._vectors = {_index(entry, at): entry.raw("embedding") for at, entry in enumerate(body.children("data"))}

    def is_complete(self, choices: int) -> bool:
        return sorted(self._vectors) == list(range(choices))

    def fixtures(self) -> list[Json]:
        return [{"embedding": self._vectors[index]} for index in sorted(self._vectors)]


READERS: dict[str, type[Answer]] = {
    "/v1/chat/completions": Chat,
    "/v1/completions": Chat,
    "/v1/messages": Messages,
    "/v1/responses": Responses,
    "/v1/embeddings": Embeddings,
}


def _parsed(text: str) -> Fields:
    try:
        body = Fields(json.loads(text), "answer")
    except (ValueError, RecursionError):
        raise InferplanError("the answer is not a JSON object") from None
    if body.raw("error") or body.raw("type") in ("error", "response.failed"):
        raise InferplanError("the upstream sent an error")
    return body


def _index(entry: Fields, otherwise: int) -> int:
    index = entry.whole("index", 0, _MOST)
    return otherwise if index is None else index


def _texts(parts: list[Fields]) -> list[str]:
    for part in parts:
        if part.raw("text") is None:
            raise _cannot_hold(f"{part.raw('type')} part")
    return [part.need("text", str) for part in parts]


def _as_sent_whole(block: Json) -> Json:
    """A streamed call's input comes as text, which may be cut short."""
    whole = {key: value for key, value in block.items() if key != "partial_json"}
    with suppress(KeyError, ValueError, RecursionError):
        whole["input"] = json.loads(block["partial_json"])
    return whole


def _readable(arguments: str) -> Json:
    """An object, where that is replayed to the letter. A model may space its JSON otherwise, or leave it unfinished."""
    with suppress(ValueError, RecursionError):
        if isinstance(value := json.loads(arguments), dict) and dumps(value) == arguments:
            return {"arguments": value}
    return {"input": arguments}


def _cannot_hold(what: str) -> InferplanError:
    return InferplanError(f"a fixture cannot hold its {quoted(what)}")
