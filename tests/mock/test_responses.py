import asyncio
import copy
import json
import math
import random

import pytest
from mock_harness import CHAT, EMBEDDINGS, MESSAGES, RESPONSES, ask, ask_all, deployment, run, user

from inferplan import Workload, simulate
from inferplan.mock import response_store
from inferplan.mock.chat import ApiError

CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}
TOOLS = [
    {"type": "function", "name": "get_time", "parameters": CITY},
    {"type": "function", "name": "get_weather", "parameters": CITY},
    {"type": "custom", "name": "run"},
    {"type": "web_search"},
]


def text_of(response):
    return "".join(part["text"] for item in response["output"] if item["type"] == "message" for part in item["content"])


def test_a_stream_adds_up_to_the_whole_response():
    fixtures = [
        {
            "reasoning": "I see.",
            "text": "Looking.",
            "tool_calls": [{"name": "get_time"}, {"name": "run", "input": "ls -l"}],
        }
    ]
    body = {"input": "hi", "tools": TOOLS, "reasoning": {"summary": "auto"}}
    whole, events = (
        ask(RESPONSES, body, fixtures=fixtures).json,
        ask(RESPONSES, body | {"stream": True}, fixtures=fixtures).events,
    )
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert (
        events[-1]["response"]["output"]
        == whole["output"]
        == [e["item"] for e in events if e["type"].endswith("item.done")]
    )
    spelled = [
        "".join(e["delta"] for e in events if "delta" in e and e["item_id"] == item["id"]) for item in whole["output"]
    ]
    assert spelled == ["I see.", "Looking.", "{}", "ls -l"]
    assert [item["type"] for item in whole["output"]] == ["reasoning", "message", "function_call", "custom_tool_call"]
    # "I", " see", "."; "Looking", "."; a name and "{}"; a name, "ls", " -", "l".
    assert (whole["usage"]["output_tokens"], whole["usage"]["output_tokens_details"]["reasoning_tokens"]) == (11, 3)


def test_it_is_timed_as_simulate_times_it_reasoning_and_all():
    on = deployment(max_model_len=1024)
    expected = simulate(on, Workload(208, 50, users=1, requests=1))
    body = {"input": " word" * 200, "reasoning": {"effort": "medium"}, "stream": True}
    stream = run(lambda caller: caller.send(RESPONSES, body), on, output_tokens=20, reasoning_tokens=30)
    times_ms = [time_s * 1000 for time_s, event in stream.timed_events if "delta" in event]
    assert (stream.timed_events[0][0], len(times_ms)) == (0, 50)
    assert times_ms[0] == pytest.approx(expected.ttft_ms.mean, rel=1e-6)
    assert (times_ms[-1] - times_ms[0]) / 49 == pytest.approx(expected.tpot_ms.mean, rel=1e-6)


@pytest.mark.parametrize(
    ("choice", "called"),
    [
        (None, "get_weather"),
        ("required", "get_weather"),
        ("none", None),
        ({"type": "function", "name": "get_time"}, "get_time"),
        ({"type": "custom", "name": "run"}, "run"),
        ({"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "get_time"}]}, "get_time"),
        ({"type": "web_search"}, None),
    ],
)
def test_tool_choice(choice, called):
    (item,) = ask(RESPONSES, {"input": "The weather?", "tools": TOOLS, "tool_choice": choice}).json["output"]
    assert item.get("name") == called
    assert item["type"] == {None: "message", "run": "custom_tool_call"}.get(called, "function_call")


@pytest.mark.parametrize(("effort", "kinds"), [("none", ["message"]), ("high", ["reasoning"])])
def test_max_output_tokens_leaves_it_incomplete(effort, kinds):
    body = {"input": "hi", "max_output_tokens": 16, "reasoning": {"effort": effort}, "stream": True}
    last = ask(RESPONSES, body).events[-1]
    response = last["response"]
    assert (last["type"], response["incomplete_details"]) == ("response.incomplete", {"reason": "max_output_tokens"})
    assert ([item["type"] for item in response["output"]], response["usage"]["output_tokens"]) == (kinds, 16)


def test_a_stored_conversation_is_the_same_prompt_as_one_sent_whole():
    async def scenario(caller):
        async def send(path=RESPONSES, **body):
            return (await caller.send(path, body)).json

        first = await send(input=" word" * 100, instructions="Be brief.")
        second = await send(input="more", previous_response_id=first["id"])
        history = [*user(" word" * 100), *first["output"], *user("more")]
        by_reference = [history[0], {"type": "item_reference", "id": first["output"][0]["id"]}, history[2]]
        third = await send(input="again", previous_response_id=second["id"])
        counted = await send(f"{RESPONSES}/input_tokens", input="again", previous_response_id=second["id"])
        return second, await send(input=history), await send(input=by_reference), third, counted

    second, whole, referred, third, counted = run(scenario, speed=math.inf, output_tokens=10)
    # Three messages of 100, 10 and 1 tokens, with 4 for each and 4 more. The instructions are not carried over.
    assert second["usage"]["input_tokens"] == whole["usage"]["input_tokens"] == 127
    assert text_of(second) == text_of(whole) == text_of(referred)
    assert third["usage"]["input_tokens"] == counted["input_tokens"] == 127 + 10 + 5 + 4
    assert third["usage"]["input_tokens_details"]["cached_tokens"] == 128


def test_the_store_is_bounded_in_count_and_size(monkeypatch):
    monkeypatch.setattr(response_store, "MAX_RESPONSES", 3)
    monkeypatch.setattr(response_store, "MAX_MIB", 1)
    store = response_store.ResponseStore()

    def add(number, size=0):
        store.add([{"content": "x" * size}], {"id": str(number), "output": [{"id": f"item {number}"}]})
        return [each for each in range(10) if store.item(f"item {each}")]

    assert [add(number) for number in range(5)][-1] == [2, 3, 4]
    assert (add(5, 600_000), add(6, 600_000), add(7, 2_000_000), add(8)) == ([3, 4, 5], [6], [7], [8])
    with pytest.raises(ApiError, match="Previous response with id '4' not found"):
        store.conversation("4")


def test_fixtures_match_it_and_set_its_fields():
    filtered = {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}
    fixtures = [
        {"match": {"api": "anthropic"}, "text": "No"},
        {"match": {"api": "responses", "system": "pirate"}, "text": "Arr", "responses": filtered},
        {"match": {"user": "pay"}, "error": {"status": 429}, "openai": {"code": "insufficient_quota"}},
        {"match": {"api": "openai"}, "text": "Hi", "openai": {"finish_reason": "length"}},
    ]
    bodies = [{"input": "a", "instructions": "Be a pirate.", "stream": True}, {"input": "pay"}, {"input": "a"}]
    pirate, poor, other = ask_all([(RESPONSES, body) for body in bodies], fixtures=fixtures)
    assert (pirate.events[-1]["type"], text_of(pirate.events[-1]["response"])) == ("response.incomplete", "Arr")
    assert (poor.status, poor.json["error"]["code"]) == (429, "insufficient_quota")
    assert (text_of(other.json), "finish_reason" in other.json) == ("Hi", False)


def test_a_cut_stream_never_completes_and_is_not_stored():
    async def scenario(caller):
        cut = await caller.send(RESPONSES, {"input": "a", "stream": True})
        await asyncio.sleep(1)
        return cut, await caller.send(f"{RESPONSES}/{cut.events[0]['response']['id']}"), await caller.metrics()

    cut, lookup, metrics = run(scenario, faults={"cut": 1})
    assert (cut.complete, cut.events[-1]["type"], lookup.status) == (False, "response.output_text.delta", 404)
    assert metrics("vllm:num_requests_running") == 0


def test_any_damaged_request_gets_an_answer_or_a_refusal():
    thought = {
        "type": "reasoning",
        "id": "rs_1",
        "summary": [{"type": "summary_text", "text": "a"}],
        "encrypted_content": "x",
    }
    items = [
        *user([{"type": "input_text", "text": "a"}, {"type": "input_image", "image_url": "data:,"}]),
        thought,
        {"type": "function_call", "id": "fc_1", "call_id": "1", "name": "get_time", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": [{"type": "input_text", "text": "noon"}]},
        {"type": "web_search_call", "id": "ws_1"},
    ]
    settings = {
        "tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": TOOLS[2:]},
        "store": True,
        "metadata": {"a": "b"},
    }
    shaped = {
        "text": {"format": {"type": "json_schema", "schema": CITY}},
        "reasoning": {"effort": "low", "summary": "auto"},
    }
    blocks = [
        {"type": "thinking", "thinking": "a", "signature": "x"},
        {"type": "tool_use", "id": "1", "name": "f", "input": {}},
    ]
    loop = [*user("a"), {"role": "assistant", "content": blocks}, *user([{"type": "tool_result", "tool_use_id": "1"}])]
    custom = {"type": "custom", "custom": {"name": "run", "input": "ls"}}
    chat = [
        {"role": "assistant", "reasoning": "a", "tool_calls": [custom | {"id": "1"}]},
        {"role": "tool", "tool_call_id": "1", "content": "a"},
    ]
    valid = [
        (RESPONSES, {"input": items, "tools": TOOLS, "max_output_tokens": 20, "stream": True} | settings),
        (RESPONSES, {"input": "a", "instructions": "b", "previous_response_id": None} | shaped),
        (EMBEDDINGS, {"model": "m", "input": [[1, 2], [3]], "dimensions": 4, "encoding_format": "base64"}),
        (
            MESSAGES,
            {
                "messages": loop,
                "max_tokens": 1030,
                "thinking": {"type": "enabled", "budget_tokens": 1024, "display": "omitted"},
            },
        ),
        (
            CHAT,
            {
                "messages": chat,
                "tools": [custom],
                "tool_choice": custom,
                "reasoning_effort": "low",
                "chat_template_kwargs": {"thinking": True},
            },
        ),
        ("/tokenize", {"messages": chat, "return_token_strs": True}),
        ("/detokenize", {"tokens": [1, 2]}),
    ]
    junk = [
        None,
        True,
        -1,
        0,
        1.5,
        10**30,
        math.nan,
        "",
        "\ud800",
        "text",
        "reasoning",
        [],
        [[]],
        [None],
        {},
        {"type": 1},
    ]
    chance, requests = random.Random(3), []
    for _ in range(900):
        path, body = json.loads(json.dumps(chance.choice(valid)))
        owner, key = body, chance.choice(list(body))
        while isinstance(owner[key], dict | list) and owner[key] and chance.random() < 0.8:
            owner = owner[key]
            key = chance.choice(list(owner)) if isinstance(owner, dict) else chance.randrange(len(owner))
        owner[key] = copy.deepcopy(chance.choice(junk))
        requests.append((path, body))
    assert {answer.status for answer in ask_all(valid)} == {200}
    answers = ask_all(requests, deployment(max_model_len=2048), output_tokens=3, reasoning_tokens=2)
    assert {200, 400} <= {answer.status for answer in answers} <= {200, 400, 404}
    assert all(answer.complete and (answer.status != 200 or ": NaN" not in answer.text) for answer in answers)
