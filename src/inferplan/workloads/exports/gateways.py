"""Rows of Bedrock, LiteLLM and Langfuse, and the results of a batch."""

from collections.abc import Container
from typing import Any

from inferplan.workloads.exports.call import Call, Json, Skip, as_object, at, first, objects_in

LANGFUSE_KEYS = frozenset(
    ("usageDetails", "usage_details", "inputUsage", "parentObservationId", "parent_observation_id")
)
CSV_KEYS = (
    "startTime endTime completionStartTime model id request_id call_type spend prompt_tokens completion_tokens "
    "cache_hit status metadata response model_group type level traceId sessionId usageDetails inputUsage outputUsage "
    "parentObservationId providedModelName"
)
_OBSERVATIONS = ("GENERATION", "SPAN", "EVENT", "AGENT", "TOOL", "CHAIN", "RETRIEVER", "EMBEDDING")
_CACHE_READ = ("cacheReadInputTokenCount", "cacheReadInputTokens", "cache_read_input_tokens")
_CACHE_WRITE = ("cacheWriteInputTokenCount", "cacheWriteInputTokens", "cache_creation_input_tokens")
_NOT_GENERATING = ("embedding", "rerank", "moderation", "image", "speech", "transcription", "mcp", "file", "batch")


def bedrock(record: Json) -> Call | Skip:
    """Older records have the cache's counts only in the answer's body, which for a stream is a list of chunks."""
    body = at(record, "output", "outputBodyJson")
    chunks = [body] if isinstance(body, dict) else objects_in(body)
    metrics = at(chunks[-1], "amazon-bedrock-invocationMetrics") if chunks else None
    usages = [at(chunk, *path, "usage") for chunk in chunks[:1] + chunks[-1:] for path in ((), ("message",))]
    places = [record.get("input"), metrics, *usages]

    def found(keys: tuple[str, ...]) -> Any:
        return next((value for place in places if (value := first(place, *keys)) is not None), None)

    if "embed" in str(record.get("modelId")):
        return Skip.OTHER
    return Call(
        record,
        timestamp=record.get("timestamp"),
        request_id=record.get("requestId"),
        model=record.get("modelId"),
        error=record.get("errorCode"),
        input_tokens=at(record, "input", "inputTokenCount"),
        output_tokens=at(record, "output", "outputTokenCount"),
        cache_read_input_tokens=found(_CACHE_READ),
        cache_creation_input_tokens=found(_CACHE_WRITE),
        latency_ms=at(metrics, "invocationLatency") or at(body, "metrics", "latencyMs"),
        ttft_ms=at(metrics, "firstByteLatency"),
    )


def is_litellm(keys: Container[str]) -> bool:
    return "startTime" in keys and "prompt_tokens" in keys and ("call_type" in keys or "spend" in keys)


def litellm(record: Json) -> Call | Skip:
    """A spend log's row, or a logging callback's payload. `prompt_tokens` holds the cached ones for every provider."""
    if any(word in str(record.get("call_type")) for word in _NOT_GENERATING):
        return Skip.OTHER
    if str(record.get("cache_hit")).lower() == "true":
        return Skip.ANSWERED_BY_GATEWAY
    metadata = as_object(record.get("metadata"))
    usage = as_object(first(metadata, "usage_object", "additional_usage_values"))
    usage = usage or as_object(as_object(record.get("response")).get("usage"))
    details = first(usage, "prompt_tokens_details", "input_tokens_details")
    return Call(
        record,
        start_time=record["startTime"],
        end_time=record.get("endTime"),
        completion_start_time=record.get("completionStartTime"),
        request_id=first(record, "request_id", "id"),
        session_id=first(record, "session_id", "sessionId"),
        model=first(record, "model", "model_group"),
        status=first(record, "status") or metadata.get("status"),
        input_tokens=record.get("prompt_tokens"),
        output_tokens=record.get("completion_tokens"),
        cached_tokens=usage.get("cache_read_input_tokens") or at(details, "cached_tokens"),
    )


def is_observation(record: Json) -> bool:
    return not LANGFUSE_KEYS.isdisjoint(record) or (record.get("type") in _OBSERVATIONS and "startTime" in record)


def langfuse(record: Json, session: Any) -> Call | Skip:
    """Its `latency` is in seconds or in milliseconds, by version, so the times are used instead."""
    if str(record.get("type", "generation")).lower() != "generation":
        return Skip.OTHER
    usage = as_object(record.get("usage"))
    counts = _langfuse_counts(as_object(first(record, "usageDetails", "usage_details"))) or {
        "input_tokens": first(record, "inputUsage", "promptTokens", "prompt_tokens")
        or first(usage, "input", "promptTokens"),
        "output_tokens": first(record, "outputUsage", "completionTokens", "completion_tokens")
        or first(usage, "output", "completionTokens"),
    }
    return Call(
        record,
        start_time=first(record, "startTime", "start_time"),
        end_time=first(record, "endTime", "end_time"),
        completion_start_time=first(record, "completionStartTime", "completion_start_time"),
        session_id=first(record, "sessionId", "session_id") or session or first(record, "traceId", "trace_id"),
        model=first(record, "model", "providedModelName", "provided_model_name"),
        status=record.get("level"),
        **counts,
    )


def _langfuse_counts(details: Json) -> Json:
    """Langfuse adds up the keys that have `input` or `output` in their names. Each SDK picks its own."""
    counts: Json = {}
    for key, tokens in details.items():
        if name := _langfuse_name(key.lower()):
            so_far = counts.get(name, 0)
            if not isinstance(tokens, int | None):
                counts[name] = tokens  # for the reader to take or refuse
            elif isinstance(so_far, int):
                counts[name] = so_far + (tokens or 0)
    return counts


def _langfuse_name(key: str) -> str | None:
    if "cache" in key:
        if "creation" in key or "write" in key:
            return "cache_creation_input_tokens" if "input" in key else None
        return "cache_read_input_tokens" if "input" in key else "cached_tokens"
    if "reasoning" in key or "thought" in key:
        return "reasoning_tokens" if "output" not in key and "reasoning" in key else "thoughts_token_count"
    if "input" in key or key in ("prompt_tokens", "prompt_token_count"):
        return "input_tokens"
    if "output" in key or key in ("completion_tokens", "candidates_token_count"):
        return "output_tokens"
    return "total_tokens" if key in ("total", "total_tokens", "total_token_count") else None


def is_batch_result(record: Json) -> bool:
    failed = "response" in record and record.get("error")
    return "custom_id" in record and bool(at(record, "result", "type") or at(record, "response", "body") or failed)


def batch_result(record: Json) -> Json:
    """OpenAI's or Anthropic's, without its time: that is when the provider ran it, not when a user asked."""
    body = as_object(at(record, "response", "body") or at(record, "result", "message"))
    status = at(record, "response", "status_code") or at(record, "result", "type")
    return {"model": body.get("model"), "usage": body.get("usage"), "status": status, "error": record.get("error")}
