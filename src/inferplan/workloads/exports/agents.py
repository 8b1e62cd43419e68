"""Coding agents' transcripts, and Anthropic's stream events. An answer is stamped when it is written, so the request's
time is taken from the message or the tool result that it answers."""

from typing import Any

from inferplan.errors import InferplanError
from inferplan.workloads.exports.call import Call, Json, Skip, as_number, as_object, at, first

_CODEX_COUNTS = ("input_tokens", "cached_input_tokens", "output_tokens")


def _anthropic_call(record: Json, message: Any, **fields: Any) -> Call:
    usage = as_object(at(message, "usage"))
    counts = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    fields |= {key: usage.get(key) for key in counts}
    return Call(record, message_id=at(message, "id"), model=at(message, "model"), **fields)


class ClaudeCode:
    """A request is written once for each block of its answer. A user's row may hold a sub-agent's totals."""

    def __init__(self) -> None:
        self._asked_at: dict[str, Any] = {}  # by thread, until it is answered
        self._answering: dict[str, Any] = {}  # the id of each thread's last answer

    def read(self, record: Json) -> Call | Skip:
        thread = str(first(record, "sessionId", "session_id"))
        if agent := first(record, "agentId", "parent_tool_use_id") or record.get("isSidechain"):
            thread += f"/{agent}"
        if record.get("type") == "user":
            self._asked_at[thread] = record.get("timestamp")
        if record.get("type") != "assistant":
            return Skip.OTHER
        message = record.get("message")
        if record.get("isApiErrorMessage"):
            return Skip.FAILED
        if at(message, "model") == "<synthetic>":
            return Skip.OTHER
        # Tools start while the answer streams, so their results can stand between two of its blocks.
        is_new = self._answering.get(thread, "") != at(message, "id")
        self._answering[thread] = at(message, "id")
        asked_at = self._asked_at.pop(thread, None) if is_new else None
        return _anthropic_call(record, message, timestamp=asked_at or record.get("timestamp"), session_id=thread)


class AnthropicStream:
    """`message_start` has the prompt's tokens, and `message_delta` the answer's so far."""

    def __init__(self) -> None:
        self._start: Json = {}

    def read(self, record: Json) -> Call | Skip:
        if record["type"] == "message_start":
            self._start = record
        elif not self._start:
            return Skip.OTHER
        message = as_object(self._start.get("message"))
        later = {key: value for key, value in as_object(record.get("usage")).items() if value is not None}
        message = message | {"usage": as_object(message.get("usage")) | later}
        return _anthropic_call(self._start, message, timestamp=self._start.get("timestamp"))


class Codex:
    """`token_count` events give the last request and the session's total. They repeat while the total stands still."""

    def __init__(self) -> None:
        self._session = self._model = self._asked_at = self._started_at = None
        self._total: Json = {}

    def read(self, record: Json) -> Call | Skip:
        kind, payload = record["type"], as_object(record["payload"])
        if kind == "session_meta":
            self._session, self._total, self._started_at = first(payload, "id", "session_id"), {}, None
        elif kind == "turn_context":
            self._model, self._started_at = payload.get("model"), None
        elif kind == "response_item":
            if payload.get("role") != "assistant" and not str(payload.get("type")).endswith(("_call", "reasoning")):
                self._asked_at = record.get("timestamp")
            elif self._started_at is None:
                self._started_at, self._asked_at = self._asked_at, None
        elif payload.get("type") == "token_count" and payload.get("info"):
            return self._counted(record, payload["info"])
        return Skip.OTHER

    def _counted(self, record: Json, info: Any) -> Call | Skip:
        before, self._total = self._total, as_object(at(info, "total_token_usage"))
        if before and before == self._total:
            return Skip.REPEAT
        last = as_object(at(info, "last_token_usage")) or {
            key: _growth(before.get(key, 0), self._total.get(key)) for key in _CODEX_COUNTS
        }
        if last.get("input_tokens") == last.get("output_tokens") == 0:
            return Skip.OTHER  # the size of the context, after it was compacted
        started_at, self._started_at = self._started_at, None
        return Call(
            record,
            timestamp=started_at or record.get("timestamp"),
            session_id=self._session,
            model=self._model,
            **{key: last.get(key) for key in _CODEX_COUNTS},
        )


def _growth(before: Any, after: Any) -> float | None:
    before, after = as_number(before), as_number(after)
    return None if before is None or after is None else after - before


def refuse_codex_turns(name: str) -> InferplanError:
    return InferplanError(
        f"{name} is the output of 'codex exec', whose turns each sum several requests; "
        "give the session's file in ~/.codex/sessions"
    )


class GeminiCli:
    def __init__(self) -> None:
        self.session = None
        self._asked_at = None

    def read(self, record: Json) -> Call | Skip:
        if record.get("type") != "gemini":
            self._asked_at = record.get("timestamp") if record.get("type") == "user" else self._asked_at
            return Skip.OTHER
        if not (tokens := as_object(record.get("tokens"))):
            return Skip.OTHER
        asked_at, self._asked_at = self._asked_at, None
        return Call(
            record,
            timestamp=asked_at or record.get("timestamp"),
            message_id=record.get("id"),
            session_id=self.session,
            model=record.get("model"),
            input_tokens=tokens.get("input"),
            output_tokens=tokens.get("output"),
            cached_tokens=tokens.get("cached"),
            thoughts_token_count=tokens.get("thoughts"),
            tool_use_prompt_token_count=tokens.get("tool"),
        )
