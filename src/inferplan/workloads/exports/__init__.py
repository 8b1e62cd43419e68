"""Finding the requests in what gateways, tracers and coding agents write. Each row is known by its own keys."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from inferplan.errors import InferplanError
from inferplan.workloads import columns
from inferplan.workloads.exports import agents, gateways, spans
from inferplan.workloads.exports.call import Call, Json, Skip, as_object, at, flat, objects_in

__all__ = ["Call", "Exports", "Skip", "export_keys", "flat", "is_envelope"]

_SPAN_LISTS = ("batches", "resourceSpans", "scopeSpans", "instrumentationLibrarySpans", "spans")
_CODEX_ROWS = ("session_meta", "turn_context", "response_item", "event_msg", "token_usage_record", "compacted")
# A row with none of these is plain, which is settled at once.
_MARKS = gateways.LANGFUSE_KEYS | {
    *_SPAN_LISTS,
    *("type", "trace", "data", "observations", "events", "logEvents", "results", "projectHash", "ingestionTime"),
    *("startTimeUnixNano", "spanID", "parent_id", "schemaType", "startTime", "custom_id"),
}
_CSV_KEYS = {columns.squashed(key): key for key in gateways.CSV_KEYS.split()}
_MOST_DEPTH = 8


def export_keys(headers: Iterable[str]) -> list[str] | None:
    """For a CSV file from LiteLLM or Langfuse, whose rows must be read as records: its headers as they spell them."""
    keys = [_CSV_KEYS.get(columns.squashed(header[:200]), header.strip()) for header in headers]
    return keys if gateways.is_litellm(keys) or not gateways.LANGFUSE_KEYS.isdisjoint(keys) else None


def is_envelope(document: Json) -> bool:
    """Whether it says something about the rows in it, so that they must not be taken out and read alone."""
    return not document.keys().isdisjoint(("observations", "projectHash", "benchmarks", "num_prompts", *_SPAN_LISTS))


class Exports:
    """The reader of one file, since some rows depend on those before them. `named` holds the user's names for
    columns."""

    def __init__(self, name: str, *, named: Mapping[str, str]) -> None:
        self.is_batch = False
        self._name = name
        self._named = named
        self._spans = spans.Spans(keep_sources=bool(named))
        self._claude_code, self._codex, self._gemini = agents.ClaudeCode(), agents.Codex(), agents.GeminiCli()
        self._stream = agents.AnthropicStream()

    def rows(self, records: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
        """Each record as a `Call`, as a reason to `Skip` it, or as it is. An envelope's rows take its number."""
        for number, record in records:
            if type(record) is not dict or _MARKS.isdisjoint(record):
                yield number, record
                continue
            for inner, session in self._opened(record, None, _MOST_DEPTH):
                if (row := self._read(number, inner, session)) is not None:
                    yield number, row
        yield from self._spans.innermost()

    def _opened(self, record: Json, session: Any, depth: int) -> Iterator[tuple[Json, Any]]:
        """The rows in an envelope, with the session that it names."""
        inner = self._contents(record) if depth else None
        if inner is None:
            yield record, session
            return
        session = record.get("sessionId") or at(record, "trace", "sessionId") or session
        for each in inner:
            yield from self._opened(each, session, depth - 1)

    def _contents(self, record: Json) -> list[Json] | None:
        if "projectHash" in record:
            self._gemini.session = record.get("sessionId")
            return objects_in(record.get("messages"))
        if at(record, "trace", "resourceSpans") is not None:
            return [record["trace"]]
        if "ingestionTime" in record or record.keys() == {"id", "timestamp", "message"}:  # CloudWatch's event
            message = as_object(record.get("message"))
            return [message] if message else None
        if "starting_at" in record and "results" in record:
            raise InferplanError(f"{self._name} sums tokens over periods, and does not count the requests")
        if record.get("object") == "bucket":  # OpenAI's usage report
            period = {key: record.get(key) for key in ("start_time", "end_time")}
            return [period | result for result in objects_in(record.get("results"))]
        observations = objects_in(record.get("observations"))
        if any(map(gateways.is_observation, observations)):
            return observations
        for key in (*_SPAN_LISTS, "observations", "data", "events", "logEvents"):
            if listed := objects_in(record.get(key)):
                return None if spans.is_span(record) or self._has_counts(record) else listed
        return None

    def _has_counts(self, record: Json) -> bool:
        """A request's own row may list things too, such as its events."""
        return "input" in columns.candidates(list(flat(record)), self._named)

    def _read(self, number: int, record: Json, session: Any) -> Json | Skip | None:
        """None for a span, which waits for the end."""
        if spans.is_span(record):
            return self._spans.add_span(number, record)
        if gateways.is_observation(record):
            return self._spans.add_observation(number, record, gateways.langfuse(record, session))
        if record.get("schemaType") == "ModelInvocationLog":
            return gateways.bedrock(record)
        if gateways.is_litellm(record):
            return gateways.litellm(record)
        if gateways.is_batch_result(record) and "time" not in self._named:
            self.is_batch = True
            return gateways.batch_result(record)
        return self._of_an_agent(record)

    def _of_an_agent(self, record: Json) -> Json | Skip:
        kind = record.get("type")
        # Qwen Code's rows are like Claude Code's, with Gemini's counts.
        if ("parentUuid" in record or "parent_tool_use_id" in record) and "usageMetadata" not in record:
            return self._claude_code.read(record)
        if kind == "result" and "num_turns" in record:
            return Skip.TOTAL
        if kind in _CODEX_ROWS and "payload" in record:
            return self._codex.read(record)
        if kind == "turn.completed" and "usage" in record:
            raise agents.refuse_codex_turns(self._name)
        if kind in ("message_start", "message_delta"):
            return self._stream.read(record)
        if self._gemini.session is not None or (kind == "gemini" and "tokens" in record):
            return self._gemini.read(record)
        return record
