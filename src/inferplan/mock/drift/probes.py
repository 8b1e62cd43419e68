"""Small requests that between them bring out every kind of response and stream event."""

from typing import NamedTuple

from inferplan.mock.fields import Json

CHAT, COMPLETIONS, MESSAGES = "/v1/chat/completions", "/v1/completions", "/v1/messages"
COUNT_TOKENS, MODELS = "/v1/messages/count_tokens", "/v1/models"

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


class Probe(NamedTuple):
    name: str
    api: str
    path: str
    body: Json | None = None  # without the model; None for a GET
    status: int = 200

    @property
    def streams(self) -> bool:
        return bool(self.body and self.body.get("stream"))

    @property
    def calls_tool(self) -> bool:
        return bool(self.body and self.body.get("tools"))

    def streamed(self) -> "Probe":
        usage = {"stream_options": {"include_usage": True}} if self.api == "openai" else {}
        return self._replace(name=f"{self.name}, streamed", body={**(self.body or {}), "stream": True, **usage})


def both_ways(*probes: Probe) -> list[Probe]:
    return [each for probe in probes for each in (probe, probe.streamed())]


def plain(chat_tokens: int | None, other_tokens: int) -> list[Probe]:
    """One for each route that generates."""
    return [
        Probe("chat", "openai", CHAT, {"messages": _HELLO, "max_completion_tokens": chat_tokens}),
        Probe("completion", "openai", COMPLETIONS, {"prompt": "Once upon a time", "max_tokens": other_tokens}),
        Probe("message", "anthropic", MESSAGES, {"messages": _HELLO, "max_tokens": other_tokens}),
    ]


MODEL_LISTS = [Probe("models", "openai", MODELS), Probe("Anthropic's models", "anthropic", MODELS)]

# Any server can answer these, and for a few hundred tokens in all.
PORTABLE = [
    *both_ways(
        *plain(16, 16),
        Probe("chat tool call", "openai", CHAT, {"messages": _WEATHER, "max_completion_tokens": 128, **_OPENAI_TOOLS}),
        Probe(
            "message tool call", "anthropic", MESSAGES, {"messages": _WEATHER, "max_tokens": 128, **_ANTHROPIC_TOOLS}
        ),
    ),
    *MODEL_LISTS,
    Probe("token count", "anthropic", COUNT_TOKENS, {"messages": _HELLO}),
    Probe("chat without messages", "openai", CHAT, {}, 400),
    Probe("message without messages", "anthropic", MESSAGES, {"max_tokens": 1}, 400),
]

_SHAPED = {"response_format": {"type": "json_schema", "json_schema": {"name": "place", "schema": _CITY}}}
_COUNTING = {"stream": True, "stream_options": {"include_usage": True, "continuous_usage_stats": True}}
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
    ),
    Probe("chat with usage throughout", "openai", CHAT, {"messages": _HELLO, **_COUNTING}),
    Probe("model", "openai", f"{MODELS}/any"),
    Probe("Anthropic's model", "anthropic", f"{MODELS}/any"),
    *(probe._replace(name=f"{probe.name} past the context", status=400) for probe in plain(2**30, 2**30)),
    Probe("unknown route", "openai", "/v1/unknown", status=404),
    Probe("Anthropic's unknown route", "anthropic", "/v1/unknown", status=404),
]
