"""The official clients and OpenAI's Agents SDK on Responses, embeddings and thinking, over a real socket."""

import asyncio
import math
import os

import anthropic
import openai
import pytest
from mock_harness import user
from pydantic import BaseModel

from inferplan.mock import MockServer


class Place(BaseModel):
    city: str
    days: int


TOOLS = [openai.pydantic_function_tool(Place, name="get_weather")]
FIXTURES = [{"match": {"tool_result": "rain"}, "reasoning": "Rain is wet.", "text": "Take an umbrella."}]


@pytest.fixture(scope="module")
def server():
    with MockServer(speed=math.inf, fixtures=FIXTURES, output_tokens=20, reasoning_tokens=12) as running:
        yield running


@pytest.fixture(scope="module")
def address(server):
    return {"base_url": f"{server.url}/v1", "api_key": "key", "max_retries": 0}


@pytest.fixture(scope="module")
def gpt(address):
    with openai.OpenAI(**address) as client:
        yield client


@pytest.fixture(params=["sync", "async"])
def streamed(request, address, gpt):
    """Gives the text as the events spelled it, and the response."""

    async def asynchronous(arguments):
        async with openai.AsyncOpenAI(**address) as client, client.responses.stream(**arguments) as stream:
            return [event async for event in stream], await stream.get_final_response()

    def call(**arguments):
        arguments |= {"model": "m", "tools": TOOLS, "reasoning": {"effort": "medium", "summary": "auto"}}
        if request.param == "sync":
            with gpt.responses.stream(**arguments) as stream:
                events, response = list(stream), stream.get_final_response()
        else:
            events, response = asyncio.run(asynchronous(arguments))
        return "".join(event.delta for event in events if event.type == "response.output_text.delta"), response

    return call


@pytest.mark.parametrize("store", [True, False])
def test_openai_completes_a_streamed_tool_loop(streamed, store):
    _, first = streamed(input="The weather?", store=store)
    reasoning, call = first.output
    assert (len(reasoning.summary), call.name, type(call.parsed_arguments)) == (1, "get_weather", Place)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "rain"}
    if store:
        text, second = streamed(input=[result], previous_response_id=first.id)
    else:
        text, second = streamed(input=[*user("The weather?"), reasoning, call, result], store=False)
    assert text == second.output_text == "Take an umbrella."
    assert (second.status, second.output[0].summary[0].text) == ("completed", "Rain is wet.")
    assert second.usage.input_tokens == first.usage.total_tokens + 9


def test_openai_retrieves_deletes_parses_and_embeds(gpt):
    kept, unkept = (gpt.responses.create(model="m", input="Hi", store=store) for store in (True, False))
    assert gpt.responses.retrieve(kept.id) == kept
    gpt.responses.delete(kept.id)
    for gone in (kept, unkept):
        with pytest.raises(openai.NotFoundError):
            gpt.responses.retrieve(gone.id)
        with pytest.raises(openai.BadRequestError) as raised:
            gpt.responses.create(model="m", input="More", previous_response_id=gone.id)
        assert raised.value.code == "previous_response_not_found"
    assert isinstance(gpt.responses.parse(model="m", input="Where?", text_format=Place).output_parsed, Place)
    assert gpt.responses.input_tokens.count(model="m", input="Hi").input_tokens == 9
    packed = gpt.embeddings.create(model="m", input=["a", "b"], dimensions=64)
    assert (
        packed.data == gpt.embeddings.create(model="m", input=["a", "b"], dimensions=64, encoding_format="float").data
    )


@pytest.mark.parametrize("display", ["summarized", "omitted"])
def test_anthropic_carries_thinking_through_a_streamed_tool_loop(server, display):
    tools, messages = [{"name": "get_weather", "input_schema": Place.model_json_schema()}], user("The weather?")
    arguments = {"model": "m", "max_tokens": 99, "tools": tools, "thinking": {"type": "adaptive", "display": display}}
    with anthropic.Anthropic(base_url=server.url, api_key="key", max_retries=0) as claude:
        with claude.messages.stream(messages=messages, **arguments) as stream:
            first = stream.get_final_message()
        whole = claude.messages.create(messages=messages, **arguments)
        assert (first.content[0], first.usage.output_tokens_details.thinking_tokens) == (whole.content[0], 12)
        result = {"type": "tool_result", "tool_use_id": first.content[1].id, "content": "rain"}
        messages += [{"role": "assistant", "content": first.content}, *user([result])]
        assert claude.messages.create(messages=messages, **arguments).content[1].text == "Take an umbrella."


@pytest.mark.parametrize("chained", [False, True])
def test_the_agents_sdk_completes_a_streamed_tool_loop(server, address, monkeypatch, chained):
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    if not os.environ.get("INFERPLAN_REQUIRE_AGENTS"):
        pytest.importorskip("agents")
    import agents

    agents.set_tracing_disabled(True)  # or it would send its traces to OpenAI
    asked = []

    @agents.function_tool
    def get_weather(city: str) -> str:
        asked.append(city)
        return "rain"

    async def converse():
        async with openai.AsyncOpenAI(**address) as client:
            settings = agents.ModelSettings(reasoning={"effort": "low", "summary": "auto"})
            model = agents.OpenAIResponsesModel("m", client)
            agent = agents.Agent(
                "Forecaster", instructions="Be brief.", model=model, model_settings=settings, tools=[get_weather]
            )
            run = agents.Runner.run_streamed(agent, "The weather?", auto_previous_response_id=chained)
            return [event.data async for event in run.stream_events() if event.type == "raw_response_event"], run

    events, run = asyncio.run(converse())
    text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
    assert (text, run.final_output, len(asked)) == ("Take an umbrella.", "Take an umbrella.", 1)
    first, second = server.requests[-2:]
    assert [(each.path, each.status, each.body["stream"]) for each in (first, second)] == [
        ("/v1/responses", 200, True)
    ] * 2
    assert ("previous_response_id" in second.body, len(second.body["input"])) == ((True, 1) if chained else (False, 4))
