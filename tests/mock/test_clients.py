"""The official clients, over a real socket."""

import asyncio
import json
import math

import anthropic
import openai
import pytest
from mock_harness import user
from pydantic import BaseModel

from inferplan.mock import MockServer


class Place(BaseModel):
    city: str
    days: int


OPENAI_TOOLS = [openai.pydantic_function_tool(Place, name="get_weather")]
ANTHROPIC_TOOLS = [{"name": "get_weather", "input_schema": Place.model_json_schema()}]
FIXTURES = [
    {"match": {"tool_result": "rain"}, "text": "Take an umbrella."},
    {
        "match": {"model": "two"},
        "text": "Looking.",
        "tool_calls": [{"name": "a"}, {"name": "b", "arguments": {"x": "é"}}],
    },
    {"match": {"model": "flaky"}, "times": 2, "error": {"status": 429, "retry_after_s": 0}},
    {"match": {"model": "busy"}, "error": {"status": 429}},
    {"match": {"model": "cut"}, "fault": "cut"},
]


@pytest.fixture(scope="module")
def server():
    with MockServer(speed=math.inf, fixtures=FIXTURES, output_tokens=20) as running:
        yield running


@pytest.fixture(scope="module")
def gpt(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="key", max_retries=0) as client:
        yield client


@pytest.fixture(scope="module")
def claude(server):
    with anthropic.Anthropic(base_url=server.url, api_key="key", max_retries=0) as client:
        yield client


@pytest.fixture(params=["sync", "sync streamed", "async", "async streamed"])
def way(request):
    return request.param


@pytest.fixture
def chat(server, gpt, way):
    async def asynchronous(arguments):
        async with openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="key", max_retries=0) as client:
            if way == "async":
                return await client.chat.completions.create(**arguments)
            async with client.chat.completions.stream(**arguments, stream_options={"include_usage": True}) as stream:
                return await stream.get_final_completion()

    def call(**arguments):
        if way == "sync":
            return gpt.chat.completions.create(**arguments)
        if way == "sync streamed":
            with gpt.chat.completions.stream(**arguments, stream_options={"include_usage": True}) as stream:
                return stream.get_final_completion()
        return asyncio.run(asynchronous(arguments))

    return call


@pytest.fixture
def message(server, claude, way):
    async def asynchronous(arguments):
        async with anthropic.AsyncAnthropic(base_url=server.url, api_key="key", max_retries=0) as client:
            if way == "async":
                return await client.messages.create(**arguments)
            async with client.messages.stream(**arguments) as stream:
                return await stream.get_final_message()

    def call(**arguments):
        arguments["max_tokens"] = 100
        if way == "sync":
            return claude.messages.create(**arguments)
        if way == "sync streamed":
            with claude.messages.stream(**arguments) as stream:
                return stream.get_final_message()
        return asyncio.run(asynchronous(arguments))

    return call


def test_openai_chat_and_tool_round_trip(chat):
    plain = chat(model="m", messages=user("Hello"), n=2)
    assert [(choice.finish_reason, len(choice.message.content.split())) for choice in plain.choices] == [
        ("stop", 19)
    ] * 2
    assert (plain.model, plain.usage.prompt_tokens, plain.usage.completion_tokens) == ("m", 9, 40)

    messages = user("The weather?")
    (choice,) = chat(model="m", messages=messages, tools=OPENAI_TOOLS).choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "get_weather")
    Place.model_validate_json(call.function.arguments, strict=True)
    messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": "rain"}]
    assert chat(model="m", messages=messages, tools=OPENAI_TOOLS).choices[0].message.content == "Take an umbrella."

    both = chat(model="two", messages=user("Go")).choices[0].message
    assert both.content == "Looking."
    assert [json.loads(call.function.arguments) for call in both.tool_calls] == [{}, {"x": "é"}]
    assert len({call.id for call in both.tool_calls}) == 2


def test_anthropic_chat_and_tool_round_trip(message):
    plain = message(model="m", messages=user("Hello"))
    assert (plain.stop_reason, len(plain.content[0].text.split())) == ("end_turn", 19)
    assert (plain.model, plain.usage.input_tokens, plain.usage.output_tokens) == ("m", 9, 20)

    messages = user("The weather?")
    first = message(model="m", messages=messages, tools=ANTHROPIC_TOOLS)
    (use,) = first.content
    assert (first.stop_reason, use.name) == ("tool_use", "get_weather")
    Place.model_validate(use.input, strict=True)
    result = {"type": "tool_result", "tool_use_id": use.id, "content": "rain"}
    messages += [{"role": "assistant", "content": first.content}, *user([result])]
    second = message(model="m", messages=messages, tools=ANTHROPIC_TOOLS)
    assert second.content[0].text == "Take an umbrella."
    assert second.usage.cache_read_input_tokens > 0

    text, *uses = message(model="two", messages=user("Go")).content
    assert (text.text, [use.input for use in uses]) == ("Looking.", [{}, {"x": "é"}])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # OpenAI's package frowns on completions
def test_the_other_routes(server, gpt, claude):
    assert [model.id for model in gpt.models.list()] == [model.id for model in claude.models.list()] == [server.model]
    assert gpt.models.retrieve("org/name").id == claude.models.retrieve("org/name").id == "org/name"
    chunks = gpt.completions.create(model="m", prompt="Once", stream=True)
    assert (
        "".join(c.choices[0].text for c in chunks) == gpt.completions.create(model="m", prompt="Once").choices[0].text
    )
    assert claude.messages.count_tokens(model="m", system="Be brief", messages=user("Hello")).input_tokens == 15
    parsed = gpt.chat.completions.parse(model="m", messages=user("Where?"), response_format=Place)
    assert isinstance(parsed.choices[0].message.parsed, Place)


def test_errors_become_the_clients_own_exceptions(server, gpt, claude):
    with pytest.raises(openai.BadRequestError) as raised:
        gpt.chat.completions.create(model="m", messages=user("Hi"), max_tokens=10**6)
    assert raised.value.code == "context_length_exceeded"
    with pytest.raises(anthropic.RateLimitError):
        claude.messages.create(model="busy", messages=user("Hi"), max_tokens=5)
    with pytest.raises(anthropic.RequestTooLargeError):
        claude.messages.create(model="m", messages=user("x" * 33 * 2**20), max_tokens=5)
    with pytest.raises(openai.APIConnectionError):
        gpt.chat.completions.create(model="cut", messages=user("Hi"))
    gpt.with_options(max_retries=2).chat.completions.create(model="flaky", messages=user("Hi"))
    assert [request.status for request in server.requests[-3:]] == [429, 429, 200]
    assert server.requests[-1].headers["authorization"] == "[hidden]"
