"""The same three requests, as each gateway, SDK, tracer and coding agent would log them, among its other rows."""

import csv
import io
import json
from datetime import UTC, datetime
from typing import NamedTuple

START = 1_772_442_000
MODEL = "model-a"


class Truth(NamedTuple):
    at_s: int
    input: int  # the whole prompt
    cached: int
    written: int  # to the cache, by providers that count it
    output: int  # the whole answer
    reasoning: int

    @property
    def fresh(self):
        return self.input - self.cached - self.written

    @property
    def text(self):
        return self.output - self.reasoning

    def iso(self, later_s=0):
        return datetime.fromtimestamp(START + self.at_s + later_s, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"

    def ns(self, later_s=0):
        return (START + self.at_s) * 10**9 + round(later_s * 10**9)


# In the last, the cached tokens are fewer than the others, so only the format tells whether to add them.
TRUTH = [Truth(0, 1200, 0, 1100, 100, 0), Truth(10, 3000, 2048, 900, 300, 200), Truth(25, 5000, 1024, 0, 80, 30)]
FIRST_TOKEN_S, END_S = 0.25, 2  # of every request, in the formats that time them


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def as_csv(records):
    out = io.StringIO()
    writer = csv.DictWriter(out, list({key: None for record in records for key in record}), lineterminator="\n")
    writer.writeheader()
    writer.writerows({k: json.dumps(v) if isinstance(v, dict) else v for k, v in each.items()} for each in records)
    return out.getvalue()


def chat_usage(t):
    return {
        "prompt_tokens": t.input,
        "completion_tokens": t.output,
        "total_tokens": t.input + t.output,
        "prompt_tokens_details": {"cached_tokens": t.cached, "audio_tokens": 0},
        "completion_tokens_details": {"reasoning_tokens": t.reasoning},
    }


def chat(t, **changes):
    head = {"id": f"chatcmpl-{t.at_s:024}", "object": "chat.completion", "created": START + t.at_s, "model": MODEL}
    return head | {"choices": [{"message": {"content": "an answer"}}], "usage": chat_usage(t)} | changes


def response(t):
    usage = {"input_tokens": t.input, "output_tokens": t.output, "total_tokens": t.input + t.output}
    usage["input_tokens_details"] = {"cached_tokens": t.cached, "cache_write_tokens": t.written}
    usage["output_tokens_details"] = {"reasoning_tokens": t.reasoning}
    head = {"id": f"resp_{t.at_s:024}", "created_at": START + t.at_s, "status": "completed", "error": None}
    return head | {"model": MODEL, "max_output_tokens": 9000, "output": [{"type": "message"}], "usage": usage}


def anthropic_usage(t):
    cache = {"cache_creation_input_tokens": t.written, "cache_read_input_tokens": t.cached}
    return {"input_tokens": t.fresh, **cache, "output_tokens": t.output}


def message(t, **usage):
    return {"id": f"msg_{t.at_s}", "type": "message", "model": MODEL, "usage": anthropic_usage(t) | usage}


def gemini(t):
    usage = {"promptTokenCount": t.input - 7, "toolUsePromptTokenCount": 7, "candidatesTokenCount": t.text}
    usage |= {"cachedContentTokenCount": t.cached, "thoughtsTokenCount": t.reasoning}
    usage = {key: tokens for key, tokens in usage.items() if tokens}
    return {"usageMetadata": usage, "modelVersion": MODEL, "createTime": t.iso(), "responseId": f"r{t.at_s}"}


def bedrock(t):
    metrics = {"invocationLatency": END_S * 1000, "firstByteLatency": FIRST_TOKEN_S * 1000}
    chunks = [{"type": "message_start", "message": message(t)}, {"amazon-bedrock-invocationMetrics": metrics}]
    return {
        "schemaType": "ModelInvocationLog",
        "timestamp": t.iso(),
        "requestId": f"r{t.at_s}",
        "modelId": f"arn:aws:bedrock:eu-west-1:000000000000:inference-profile/{MODEL}",
        "input": {"inputBodyJson": {"prompt": "a question"}, "inputTokenCount": t.fresh},
        "output": {"outputBodyJson": chunks, "outputTokenCount": t.output},
    }


def litellm(t, **changes):
    times = {"startTime": t.iso(), "endTime": t.iso(END_S), "completionStartTime": t.iso(FIRST_TOKEN_S)}
    usage = chat_usage(t) | {"cache_read_input_tokens": t.cached, "cache_creation_input_tokens": t.written}
    row = {"request_id": f"r{t.at_s}", "call_type": "acompletion", "model": MODEL, "model_id": "7f3a", **times}
    row |= {"prompt_tokens": t.input, "completion_tokens": t.output, "metadata": json.dumps({"usage_object": usage})}
    return row | {"cache_hit": "None", "status": "success"} | changes


def langfuse(t, **changes):
    details = {"input": t.input - t.cached, "input_cached_tokens": t.cached, "total": t.input + t.output}
    details |= {"output": t.text, "output_reasoning_tokens": t.reasoning}
    times = {"startTime": t.iso(), "endTime": t.iso(END_S), "completionStartTime": t.iso(FIRST_TOKEN_S)}
    row = {"id": f"o{t.at_s}", "traceId": "t", "type": "GENERATION", "model": MODEL, "input": "a question", **times}
    return row | {"createdAt": t.iso(60), "level": "DEFAULT", "latency": END_S, "usageDetails": details} | changes


def spans():
    """(id, parent, the request, attributes, failed). An agent sums its calls, and a server repeats each."""
    whole = {"gen_ai.usage.input_tokens": 9200, "gen_ai.usage.output_tokens": 480}
    for t in TRUTH:
        served = {"gen_ai.usage.prompt_tokens": t.input, "gen_ai.usage.completion_tokens": t.output}
        yield f"s{t.at_s}", f"h{t.at_s}", t, served | {"gen_ai.latency.time_to_first_token": FIRST_TOKEN_S}, False
        yield f"h{t.at_s}", f"c{t.at_s}", t, {"http.method": "POST"}, False
        asked = {"gen_ai.usage.input_tokens": t.input, "gen_ai.usage.output_tokens": t.output}
        asked |= {"gen_ai.usage.cache_read.input_tokens": t.cached, "gen_ai.request.model": MODEL}
        yield f"c{t.at_s}", "agent", t, asked, False
    yield "agent", None, TRUTH[0], whole, False
    yield "lost", "agent", TRUTH[0], {"gen_ai.request.model": MODEL}, True


def otlp(own, parent, t, attributes, failed):
    kinds = {int: "intValue", float: "doubleValue", str: "stringValue"}
    listed = [{"key": k, "value": {kinds[type(v)]: str(v) if type(v) is int else v}} for k, v in attributes.items()]
    times = {"startTimeUnixNano": str(t.ns()), "endTimeUnixNano": str(t.ns(END_S))}
    span = {"traceId": "t", "spanId": own, "parentSpanId": parent or "", **times, "attributes": listed}
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span | {"status": {"code": 2} if failed else {}}]}]}]}


def jaeger(own, parent, t, attributes, failed):
    tags = [{"key": key, "value": value} for key, value in (attributes | {"error": failed}).items()]
    references = [{"refType": "CHILD_OF", "spanID": parent}] if parent else []
    span = {"traceID": "t", "spanID": own, "operationName": "chat", "references": references, "tags": tags}
    return span | {"startTime": t.ns() // 1000, "duration": END_S * 10**6}


def console(own, parent, t, attributes, failed):
    span = {"context": {"trace_id": "t", "span_id": own}, "parent_id": parent, "attributes": attributes}
    status = {"status_code": "ERROR" if failed else "UNSET"}
    return span | {"start_time": t.iso(), "end_time": t.iso(END_S), "status": status}


def claude_code():
    row = {"parentUuid": None, "sessionId": "s"}
    for t in TRUTH:
        yield row | {"type": "user", "timestamp": t.iso(), "toolUseResult": {"usage": anthropic_usage(TRUTH[0])}}
        yield row | {"type": "assistant", "timestamp": t.iso(1 + t.at_s / 9), "message": message(t, output_tokens=2)}
        yield row | {"type": "assistant", "timestamp": t.iso(5), "message": message(t)}
    yield row | {"type": "assistant", "isApiErrorMessage": True, "message": {"model": "<synthetic>"}}
    yield {"type": "result", "num_turns": 3, "usage": anthropic_usage(TRUTH[2])}


def codex():
    def row(at, kind, /, **payload):
        return {"timestamp": at, "type": kind, "payload": payload}

    yield row(TRUTH[0].iso(-9), "session_meta", id="s")
    yield row(TRUTH[0].iso(-8), "turn_context", model=MODEL)
    yield row(TRUTH[0].iso(-7), "event_msg", type="token_count", info=None)
    yield row(TRUTH[0].iso(), "response_item", type="message", role="user")
    total = {}
    for t, later in zip(TRUTH, [*TRUTH[1:], TRUTH[-1]._replace(at_s=40)], strict=True):
        last = {"input_tokens": t.input, "cached_input_tokens": t.cached, "output_tokens": t.output}
        total = {key: total.get(key, 0) + tokens for key, tokens in last.items()}
        info = {"total_token_usage": total} | ({"last_token_usage": last} if t.at_s < 20 else {})
        yield row(t.iso(1), "response_item", type="function_call")
        yield row(later.iso(), "response_item", type="function_call_output")
        yield from [row(later.iso(0.1), "event_msg", type="token_count", info=info)] * 2


def gemini_cli():
    for t in TRUTH:
        tokens = {"input": t.input, "output": t.text, "cached": t.cached, "thoughts": t.reasoning, "tool": 0}
        yield {"id": f"u{t.at_s}", "timestamp": t.iso(), "type": "user", "content": "a question"}
        yield {"id": f"g{t.at_s}", "timestamp": t.iso(t.at_s / 9), "type": "gemini", "model": MODEL, "tokens": tokens}


LATE = TRUTH[0]._replace(at_s=99)
OVERLOADED = {"error": {"type": "overloaded_error"}}
SPEND = [
    litellm(LATE, status="failure"),
    litellm(LATE._replace(at_s=98), cache_hit="True"),
    litellm(LATE._replace(at_s=97), call_type="aembedding", completion_tokens=0),
    *map(litellm, TRUTH),
]
OBSERVATIONS = [
    langfuse(LATE, level="ERROR"),
    langfuse(LATE, id="step", type="SPAN", usageDetails={}),
    langfuse(TRUTH[1], id="inner", parentObservationId="o10"),
    *map(langfuse, TRUTH),
]
THROTTLED = {"schemaType": "ModelInvocationLog", "timestamp": LATE.iso(), "errorCode": "ThrottlingException"}
INVOCATIONS = [THROTTLED, *map(bedrock, TRUTH)]
GEMINI_SESSION = {"sessionId": "s", "projectHash": "p"}
LOGS = {
    "openai": lines([OVERLOADED, *map(chat, TRUTH)]),
    "openai, printed": "\n".join(json.dumps(each, indent=2) for each in [*map(chat, TRUTH), OVERLOADED]),
    "openai, streamed": lines([*(each for t in TRUTH for each in (chat(t, usage=None), chat(t))), OVERLOADED]),
    "openai, wrapped": lines(
        {"ts": t.iso(), "request": {"input": "a question"}, "status": status, "response": chat(t)}
        for t, status in [(LATE, 429), *((t, 200) for t in TRUTH)]
    ),
    "responses": lines([response(LATE) | {"status": "failed", "usage": None}, *map(response, TRUTH)]),
    "anthropic": lines([OVERLOADED, *({"timestamp": t.iso(), **message(t)} for t in TRUTH)]),
    "anthropic, streamed": lines([OVERLOADED]) + lines(
        event for t in TRUTH for event in (
            {"type": "message_start", "timestamp": t.iso(), "message": message(t, output_tokens=1)},
            {"type": "message_delta", "usage": {"output_tokens": t.output}},
        )
    ),
    "anthropic, csv": as_csv([OVERLOADED, *({"time": t.iso(), "model": MODEL, **anthropic_usage(t)} for t in TRUTH)]),
    "several providers": lines(
        {"timestamp": t.iso(), "response": body(t)}
        for t, body in zip([LATE, *TRUTH], (lambda t: OVERLOADED, chat, gemini, message), strict=True)
    ),
    "gemini": lines([*map(gemini, TRUTH), OVERLOADED]),
    "bedrock": lines(INVOCATIONS),
    "cloudwatch": json.dumps({"events": [{"ingestionTime": 1, "message": json.dumps(each)} for each in INVOCATIONS]}),
    "litellm": json.dumps({"data": SPEND, "total": 6, "page": 1}),
    "litellm, csv": as_csv(SPEND),
    "langfuse": json.dumps({"trace": {"id": "t"}, "observations": OBSERVATIONS}, indent=1),
    "langfuse, csv": as_csv(OBSERVATIONS),
    "otlp": lines(otlp(*span) for span in spans()),
    "jaeger": json.dumps({"data": [{"traceID": "t", "spans": [jaeger(*span) for span in spans()]}], "errors": None}),
    "console spans": "\n".join(json.dumps(console(*span), indent=4) for span in spans()),
    "claude code": lines(claude_code()),
    "codex": lines(codex()),
    "gemini cli": json.dumps(GEMINI_SESSION | {"messages": list(gemini_cli())}, indent=2),
    "gemini cli, lines": lines([GEMINI_SESSION, *gemini_cli()]),
}  # fmt: skip
