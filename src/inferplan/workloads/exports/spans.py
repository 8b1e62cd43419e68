"""OpenTelemetry's spans, as OTLP, Tempo, Jaeger and the console exporter write them."""

import sys
from collections import defaultdict
from collections.abc import Container, Iterator
from typing import Any

from inferplan.workloads.exports.call import Call, Json, Skip, as_number, as_object, at, first, objects_in

# The semantic conventions, new and old, then OpenLLMetry's, OpenInference's and the Vercel AI SDK's names.
_ATTRIBUTES = {
    "input_tokens": "gen_ai.usage.input_tokens gen_ai.usage.prompt_tokens llm.token_count.prompt ai.usage.inputTokens "
    "ai.usage.promptTokens",
    "output_tokens": "gen_ai.usage.output_tokens gen_ai.usage.completion_tokens llm.token_count.completion "
    "ai.usage.outputTokens ai.usage.completionTokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens gen_ai.usage.cache_read_input_tokens "
    "gen_ai.usage.input_tokens.cached gen_ai.usage.cached_tokens llm.token_count.prompt_details.cache_read "
    "ai.usage.cachedInputTokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens gen_ai.usage.cache_creation_input_tokens "
    "gen_ai.usage.cache_write.input_tokens llm.token_count.prompt_details.cache_write",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens gen_ai.usage.reasoning_tokens "
    "llm.token_count.completion_details.reasoning ai.usage.reasoningTokens",
    "total_tokens": "gen_ai.usage.total_tokens llm.usage.total_tokens llm.token_count.total ai.usage.totalTokens",
    "model": "gen_ai.request.model gen_ai.response.model llm.model_name ai.model.id",
    "session_id": "gen_ai.conversation.id session.id",
    "ttft_s": "gen_ai.latency.time_to_first_token gen_ai.response.time_to_first_chunk",
    "queue_s": "gen_ai.latency.time_in_queue",
}
_NAMES = {field: names.split() for field, names in _ATTRIBUTES.items()}
_OF_THE_SAME_CALL = ("cached_tokens", "cache_write_tokens", "reasoning_tokens", "model", "session_id")
_COUNTS = ("input_tokens", "output_tokens")

Key = tuple[str, str]  # the trace and the span


def is_span(record: Json) -> bool:
    return (
        "startTimeUnixNano" in record
        or ("spanID" in record and "operationName" in record)
        or ("parent_id" in record and "attributes" in record and at(record, "context", "span_id") is not None)
    )


class Spans:
    """A framework, an SDK and a server each write a span for one call, and an agent's span sums its calls. So only
    the innermost count. A parent may come after its children, and nothing is known until the end."""

    def __init__(self, *, keep_sources: bool) -> None:
        self._keep_sources = keep_sources
        self._parents: dict[Key, Key] = {}
        self._sessions: dict[Key, Any] = {}
        self._calls: dict[Key, tuple[int, Call]] = {}
        self._roots: set[Key] = set()
        self._writers: dict[Key, str] = {}  # of the spans that may wrap others: what tells an SDK's from a server's

    def add_span(self, number: int, span: Json) -> Skip | None:
        """Why it is no request, if that is known already."""
        attributes = _attributes(span)
        trace = str(first(span, "traceId", "traceID") or at(span, "context", "trace_id"))
        own = first(span, "spanId", "spanID") or at(span, "context", "span_id")
        above = [each.get("spanID") for each in objects_in(span.get("references")) if each.get("refType") == "CHILD_OF"]
        parent = first(span, "parentSpanId", "parentSpanID", "parent_id") or next(iter(above), None)
        key = self._key(trace, own)
        fields = {field: first(attributes, *names) for field, names in _NAMES.items()}
        if fields["session_id"] is not None:
            self._sessions[key] = fields["session_id"]
        failed = _has_failed(span, attributes)
        operation = first(attributes, "gen_ai.operation.name", "llm.request.type", "openinference.span.kind")
        is_call = fields["input_tokens"] is not None or (failed and fields["model"] is not None)
        if not is_call or "embedding" in str(operation).lower():
            return self._add(number, key, parent, Skip.OTHER)
        counted_as = next((name for name in _NAMES["input_tokens"] if name in attributes), "")
        self._writers[key] = sys.intern(f"{first(span, 'name', 'operationName')} {span.get('kind')} {counted_as}")
        return self._add(number, key, parent, Call(attributes, **fields, **_times(span), error=failed or None))

    def add_observation(self, number: int, record: Json, call: Call | Skip) -> Skip | None:
        """Langfuse's. A generation may start others, so it gives way only to one with the same counts."""
        key = self._key(str(first(record, "traceId", "trace_id")), record.get("id"))
        return self._add(number, key, first(record, "parentObservationId", "parent_observation_id"), call)

    def _key(self, trace: str, span: Any) -> Key:
        return trace, str(span) if span else f"unnamed {len(self._calls)}"

    def _add(self, number: int, key: Key, parent: Any, call: Call | Skip) -> Skip | None:
        if parent:
            self._parents[key] = key[0], str(parent)
        else:
            self._roots.add(key)
        if isinstance(call, Skip):
            return call
        if key in self._calls:
            return Skip.REPEAT
        if not self._keep_sources:
            call.source = {}
        self._calls[key] = number, call
        return None

    def innermost(self) -> Iterator[tuple[int, Call | Skip]]:
        calls_above, sessions_above = self._nearest(self._calls), self._nearest(self._sessions)
        outer: set[Key] = set()
        for key, (_, call) in self._calls.items():
            if (named_by := sessions_above.get(key)) is not None:
                call.setdefault("session_id", self._sessions[named_by])
            if (above := calls_above.get(key)) is None:
                continue
            wrapper = self._calls[above][1]
            same = all(str(wrapper[field]) == str(call[field]) for field in _COUNTS)
            # An attempt that failed does not stand for a call that was then tried again and answered.
            if same or (above in self._writers and ("error" in wrapper or "error" not in call)):
                outer.add(above)
            if same:
                _inherit(call, wrapper)
        outer.update(list(self._unlinked_wrappers(outer)))
        for key, (number, call) in self._calls.items():
            yield number, Skip.REPEAT if key in outer else call

    def _unlinked_wrappers(self, outer: set[Key]) -> Iterator[Key]:
        """Exports are filtered and sampled, so the span between a wrapper and its call may be missing. The wrapper
        then shows by its counts: those of another writer's span in its trace, or the sum of several."""
        if all(parent in self._parents or parent in self._roots for parent in self._parents.values()):
            return
        roots = self._nearest(self._roots)
        traces: dict[str, list[Key]] = defaultdict(list)
        for key in self._writers:
            if key not in outer and "error" not in self._calls[key][1]:
                traces[key[0]].append(key)
        for keys in (keys for keys in traces.values() if len(keys) > 1):
            cut_off = {key for key in keys if key not in self._roots and roots[key] is None}
            twins = set(self._twins(keys, cut_off))
            yield from twins
            left = [key for key in keys if key not in twins]
            widest = max(left, key=self._counts)
            parts = [self._counts(key) for key in left if key in cut_off and key != widest]
            if len(parts) > 1 and tuple(map(sum, zip(*parts, strict=True))) == self._counts(widest):
                yield widest

    def _twins(self, keys: list[Key], cut_off: set[Key]) -> Iterator[Key]:
        """Of spans with equal counts, the briefest that are cut off stand for as many of each other writer's."""
        alike: dict[tuple[float, ...], dict[str, list[Key]]] = defaultdict(lambda: defaultdict(list))
        for key in sorted(keys, key=lambda key: (key not in cut_off, _duration_ms(self._calls[key][1]))):
            alike[self._counts(key)][self._writers[key]].append(key)
        for inner, *others in map(dict.values, alike.values()):
            for wrappers in others:
                for key, wrapper in zip(filter(cut_off.__contains__, inner), wrappers, strict=False):
                    _inherit(self._calls[key][1], self._calls[wrapper][1])
                    yield wrapper

    def _counts(self, key: Key) -> tuple[float, ...]:
        return tuple(as_number(self._calls[key][1][field]) or 0 for field in _COUNTS)

    def _nearest(self, among: Container[Key]) -> dict[Key, Key | None]:
        """For each call, its nearest ancestor among these. Each span is passed once, even if parents form a circle."""
        nearest: dict[Key, Key | None] = {}
        for start in self._calls:
            path, key = [], start
            while key not in nearest:
                nearest[key] = None
                path.append(key)
                parent = self._parents.get(key)
                if parent is None or parent in among:
                    nearest[key] = parent if parent != start else None
                    break
                key = parent
            nearest.update(dict.fromkeys(path, nearest[key]))
        return nearest


def _inherit(call: Call, wrapper: Call) -> None:
    for field in _OF_THE_SAME_CALL:
        if field in wrapper:
            call.setdefault(field, wrapper[field])


def _duration_ms(call: Call) -> float:
    """0 where the times are dates."""
    start_ns, end_ns, ms = (as_number(call.get(key)) or 0 for key in ("start_time_ns", "end_time_ns", "latency_ms"))
    return ms or (end_ns - start_ns) / 1e6


def _attributes(span: Json) -> Json:
    """OTLP wraps each value in an object that names its type."""
    listed = first(span, "attributes", "tags")
    pairs = ((str(each.get("key")), each.get("value")) for each in objects_in(listed))
    return as_object(listed) or {
        key: next(iter(value.values()), None) if isinstance(value, dict) else value for key, value in pairs
    }


def _has_failed(span: Json, attributes: Json) -> bool:
    code = first(span.get("status"), "code", "status_code") or attributes.get("otel.status_code")
    flagged = str(attributes.get("error")).lower() == "true" or bool(attributes.get("error.type"))
    return flagged or str(code) in ("2", "ERROR", "STATUS_CODE_ERROR")


def _times(span: Json) -> Json:
    if "startTimeUnixNano" in span:
        return {"start_time_ns": span["startTimeUnixNano"], "end_time_ns": span.get("endTimeUnixNano")}
    if "spanID" in span:
        return {"start_time_us": span.get("startTime"), "latency_ms": (as_number(span.get("duration")) or 0) / 1000}
    return {"start_time": span.get("start_time"), "end_time": span.get("end_time")}
