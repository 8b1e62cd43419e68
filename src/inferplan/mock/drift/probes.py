"""Small requests that between them bring out every kind of response and stream event."""

from typing import NamedTuple

from inferplan.mock.fields import Json

CHAT, COMPLETIONS, MESSAGES = "/v1/chat/completions", "/v1/completions", "/v1/messages"
COUNT_TOKENS, MODELS = "/v1/messages/count_tokens", "/v1/models"
RESPONSES, INPUT_TOKENS, EMBEDDINGS = "/v1/responses", "/v1/responses/input_tokens", "/v1/embeddings"
TOKENIZE, DETOKENIZE, PING = "/tokenize", "/detokenize", "/ping"
STORED_ID = "resp_stored"
STORED = f"{RESPONSES}/{STORED_ID}"

_HELLO = [{"role": "user", "content": "Say hello in one word."}]
_WEATHER = [{"role": "user", "content": "What is the weather in Oslo? Use the tool."}]
_CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Oslo", "Lima"]}},
    "required": ["city"],
    "additionalProperties": False,
}
_TOOL = {"name": "get_weather", "description": "The weather in a city."}
_OPENAI_TOOLS = {"tools": [{"type": "function", "function": _TOOL | {"parameters": _CITY}}], "tool_choice": "required"}
_ANTHROPIC_TOOLS = {"tools": [_TOOL | {"input_schema": _CITY}], "tool_choice": {"type": "any"}}
_RESPONSES_TOOLS = {
    "tools": [{"type": "function", **_TOOL, "parameters": _CITY, "strict": True}],
    "tool_choice": "required",
}


class Probe(NamedTuple):
    name: str
    api: str
    path: str
    body: Json | None = None  # without the model; None for a GET
    status: int = 200
    method: str | None = None  # if neither GET nor POST

    @property
    def match_api(self) -> str:
        """As a fixture's match names it."""
        return {RESPONSES: "responses", EMBEDDINGS: "embeddings"}.get(self.path, self.api)

    @property
    def streams(self) -> bool:
        return bool(self.body and self.body.get("stream"))

    @property
    def calls_tool(self) -> bool:
        return bool(self.body and self.body.get("tools"))

    def streamed(self) -> "Probe":
        usage = {"stream_options": {"include_usage": True}} if self.path in (CHAT, COMPLETIONS) else {}
        return self._replace(name=f"{self.name}, streamed", body={**(self.body or {}), "stream": True, **usage})


def both_ways(*probes: Probe) -> list[Probe]:
    return [each for probe in probes for each in (probe, probe.streamed())]


def plain(chat_tokens: int | None, other_tokens: int) -> list[Probe]:
    """One for each route that generates, but for Responses."""
    return [
        Probe("chat", "openai", CHAT, {"messages": _HELLO, "max_completion_tokens": chat_tokens}),
        Probe("completion", "openai", COMPLETIONS, {"prompt": "Once upon a time", "max_tokens": other_tokens}),
        Probe("message", "anthropic", MESSAGES, {"messages": _HELLO, "max_tokens": other_tokens}),
    ]


def response(name: str, max_tokens: int | None = None, **body: object) -> Probe:
    return Probe(name, "openai", RESPONSES, {"input": _HELLO, "max_output_tokens": max_tokens, **body})


EMBEDDING = Probe("embeddings", "openai", EMBEDDINGS, {"input": ["Hello", "Goodbye"]})
MODEL_LISTS = [Probe("models", "openai", MODELS), Probe("Anthropic's models", "anthropic", MODELS)]

# Any server can answer these, and for a few hundred tokens in all.
PORTABLE = [
    *both_ways(
        *plain(16, 16),
        Probe("chat tool call", "openai", CHAT, {"messages": _WEATHER, "max_completion_tokens": 128, **_OPENAI_TOOLS}),
        Probe(
            "message tool call", "anthropic", MESSAGES, {"messages": _WEATHER, "max_tokens": 128, **_ANTHROPIC_TOOLS}
        ),
        # These leave room for the answer to end by itself, since one that is cut short has other events.
        response("response", 256, store=False),
        response("response tool call", 256, store=False, input=_WEATHER, **_RESPONSES_TOOLS),
    ),
    EMBEDDING,
    *MODEL_LISTS,
    Probe("token count", "anthropic", COUNT_TOKENS, {"messages": _HELLO}),
    Probe("chat without messages", "openai", CHAT, {}, 400),
    Probe("message without messages", "anthropic", MESSAGES, {"max_tokens": 1}, 400),
]

_SHAPED = {"response_format": {"type": "json_schema", "json_schema": {"name": "place", "schema": _CITY}}}
_COUNTING = {"stream": True, "stream_options": {"include_usage": True, "continuous_usage_stats": True}}
_CUSTOM, _FORCED = {"name": "run"}, {"type": "custom", "custom": {"name": "run"}}
_THINKING = {"messages": _HELLO, "max_tokens": 999}
_OF_REASONING = both_ways(
    Probe("chat reasoning", "openai", CHAT, {"messages": _HELLO, "reasoning_effort": "low"}),
    Probe("thinking", "anthropic", MESSAGES, _THINKING | {"thinking": {"type": "adaptive"}}),
    Probe(
        "omitted thinking", "anthropic", MESSAGES, _THINKING | {"thinking": {"type": "adaptive", "display": "omitted"}}
    ),
    response("response reasoning", reasoning={"effort": "low"}),
    response("response reasoning summary", reasoning={"effort": "low", "summary": "auto"}),
    response("response cut short in its reasoning", 16, reasoning={"effort": "max"}),
)
_OF_RESPONSES = [
    *both_ways(
        response("response cut short", 16),
        response("response in JSON", text={"format": {"type": "json_schema", "name": "place", "schema": _CITY}}),
        response(
            "response custom tool call",
            tools=[{"type": "custom", **_CUSTOM}],
            tool_choice={"type": "custom", **_CUSTOM},
        ),
    ),
    Probe("input tokens", "openai", INPUT_TOKENS, {"input": _HELLO}),
    response("response past the context", 2**30)._replace(status=400),
]
_LOST = "call_lost"
_REFUSED = [
    Probe(
        "chat result with no call",
        "openai",
        CHAT,
        {"messages": [{"role": "tool", "tool_call_id": _LOST, "content": "rain"}]},
        400,
    ),
    Probe(
        "message result with no call",
        "anthropic",
        MESSAGES,
        {"messages": [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": _LOST}]}], "max_tokens": 1},
        400,
    ),
    response(
        "response result with no call", input=[{"type": "function_call_output", "call_id": _LOST, "output": "rain"}]
    )._replace(status=400),
]
# In this order, once a fixture has given a response that id.
OF_THE_STORE = [
    Probe("stored response", "openai", STORED),
    response("response to a stored one", previous_response_id=STORED_ID),
    Probe("deleted response", "openai", STORED, method="DELETE"),
    Probe("unknown response", "openai", STORED, status=404),
    response("response to an unknown one", previous_response_id=STORED_ID)._replace(status=400),
]
MOCK_ONLY = [
    *both_ways(
        *(probe._replace(name=f"{probe.name} that ends by itself") for probe in plain(None, 1000)),
        Probe("two choices in JSON", "openai", CHAT, {"messages": _HELLO, "n": 2, **_SHAPED}),
        Probe("two prompts of token ids", "openai", COMPLETIONS, {"prompt": [[1, 2], [3]]}),
        Probe("chat stop", "openai", CHAT, {"messages": _HELLO, "stop": "."}),
        Probe("message stop", "anthropic", MESSAGES, {"messages": _HELLO, "max_tokens": 99, "stop_sequences": ["."]}),
        Probe("chat tool call cut short", "openai", CHAT, {"messages": _WEATHER, "max_tokens": 3, **_OPENAI_TOOLS}),
        Probe(
            "message tool call cut short",
            "anthropic",
            MESSAGES,
            {"messages": _WEATHER, "max_tokens": 3, **_ANTHROPIC_TOOLS},
        ),
        Probe(
            "chat custom tool call", "openai", CHAT, {"messages": _HELLO, "tools": [_FORCED], "tool_choice": _FORCED}
        ),
    ),
    *_OF_REASONING,
    *_OF_RESPONSES,
    *_REFUSED,
    Probe("message that warms the cache", "anthropic", MESSAGES, {"messages": _HELLO, "max_tokens": 0}),
    Probe("packed embedding", "openai", EMBEDDINGS, {"input": [1, 2], "encoding_format": "base64", "dimensions": 8}),
    Probe("tokens", "openai", TOKENIZE, {"prompt": "Hello"}),
    Probe("a chat's tokens", "openai", TOKENIZE, {"messages": _HELLO, "return_token_strs": True}),
    Probe("text of tokens", "openai", DETOKENIZE, {"tokens": [1, 2]}),
    Probe("ping", "openai", PING),
    Probe("chat with usage throughout", "openai", CHAT, {"messages": _HELLO, **_COUNTING}),
    Probe("model", "openai", f"{MODELS}/any"),
    Probe("Anthropic's model", "anthropic", f"{MODELS}/any"),
    *(probe._replace(name=f"{probe.name} past the context", status=400) for probe in plain(2**30, 2**30)),
    Probe("unknown route", "openai", "/v1/unknown", status=404),
    Probe("Anthropic's unknown route", "anthropic", "/v1/unknown", status=404),
]
