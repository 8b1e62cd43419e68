import asyncio
import copy
import json
import math
import random

import pytest
from mock_harness import CHAT, COMPLETIONS, MESSAGES, ask, ask_all, deployment, ids, run, user

from inferplan.mock import journal
from inferplan.mock.connection import MAX_BODY_MIB
from inferplan.mock.tokens import split

CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": CITY}} for name in ("get_time", "get_weather")]
ANTHROPIC_TOOLS = [{"name": name, "input_schema": CITY} for name in ("get_time", "get_weather")]
STORY = [{"text": "One two three. Four five six."}]


def chat(**body):
    fixtures = body.pop("fixtures", None)
    return ask(CHAT, {"messages": user("What is the weather?")} | body, fixtures=fixtures).json


def test_filler_follows_the_seeds_and_the_prompt_but_not_the_order():
    def texts(prompts, seed=0, **body):
        answers = ask_all([(COMPLETIONS, {"prompt": prompt, **body}) for prompt in prompts], seed=seed)
        return [answer.json["choices"][0]["text"] for answer in answers]

    a, b = texts("ab")
    assert texts("ba") == [b, a]
    assert (
        len({a, b, *texts("a", seed=1), ask(COMPLETIONS, {"prompt": "a", "seed": 5}).json["choices"][0]["text"]}) == 4
    )


@pytest.mark.parametrize(
    ("body", "tokens", "reason"),
    [
        ({}, 100, "stop"),
        ({"max_tokens": 7}, 7, "length"),
        ({"max_tokens": 7, "max_completion_tokens": 9}, 9, "length"),
        ({"max_tokens": 500}, 100, "stop"),
        ({"max_tokens": 500, "ignore_eos": True, "stop": None}, 500, "length"),
        ({"max_tokens": 500, "min_tokens": 130}, 130, "stop"),
        ({"max_tokens": 50, "ignore_eos": True, "fixtures": STORY}, 50, "length"),
    ],
)
def test_length(body, tokens, reason):
    answer = chat(**body)
    (choice,) = answer["choices"]
    assert (answer["usage"]["completion_tokens"], choice["finish_reason"]) == (tokens, reason)
    assert len(split(choice["message"]["content"])) == tokens


def test_ignore_eos_without_a_limit_fills_the_context():
    usage = ask(CHAT, {"messages": user("hi"), "ignore_eos": True}, deployment(max_model_len=300)).json["usage"]
    assert usage["total_tokens"] == 300


def test_a_stream_suits_benchmark_clients():
    options = {"include_usage": True}
    body = {"messages": user([{"type": "text", "text": "hi"}]), "max_tokens": 4, "logprobs": None, "top_k": 5}
    answer = ask(CHAT, body | {"stream": True, "stream_options": options})
    *tokens, usage = answer.events
    assert answer.headers["content-type"].startswith("text/event-stream")
    assert all(block.startswith("data: ") and "\n" not in block for block in answer.text.split("\n\n")[:-1])
    assert answer.text.endswith("data: [DONE]\n\n")
    assert [chunk["choices"][0]["finish_reason"] for chunk in tokens] == [None, None, None, "length"]
    assert (
        "".join(chunk["choices"][0]["delta"]["content"] for chunk in tokens)
        == (ask(CHAT, body).json["choices"][0]["message"]["content"])
    )
    assert (usage["choices"], usage["usage"]["prompt_tokens"], usage["usage"]["completion_tokens"]) == ([], 9, 4)
    assert all("usage" not in event for event in ask(CHAT, body | {"stream": True}).events)
    counting = ask(CHAT, body | {"stream": True, "stream_options": options | {"continuous_usage_stats": True}})
    assert [event["usage"]["completion_tokens"] for event in counting.events] == [1, 2, 3, 4, 4]


def test_several_prompts_and_choices():
    answer = ask(COMPLETIONS, {"prompt": [ids(33), ids(5, 1)], "n": 3}).json
    assert [choice["index"] for choice in answer["choices"]] == list(range(6))
    assert len({choice["text"] for choice in answer["choices"]}) == 6
    assert answer["usage"] == {
        "prompt_tokens": 38,
        "completion_tokens": 6 * 16,
        "total_tokens": 38 + 96,
        "prompt_tokens_details": {"cached_tokens": 0},
    }


@pytest.mark.parametrize(
    ("stop", "text", "tokens"),
    [(".", "One two three", 4), (["six", "ee. F"], "One two thr", 5), ("One", "", 1), ("seven", STORY[0]["text"], 8)],
)
def test_stop_sequences(stop, text, tokens):
    answer = chat(stop=stop, fixtures=STORY)
    assert (answer["choices"][0]["message"]["content"], answer["usage"]["completion_tokens"]) == (text, tokens)
    events = ask(CHAT, {"messages": user("hi"), "stop": stop, "stream": True}, fixtures=STORY).events
    assert "".join(event["choices"][0]["delta"]["content"] for event in events) == text
    assert events[-1]["choices"][0]["finish_reason"] == "stop"


def test_anthropic_names_the_stop_sequence():
    body = {"messages": user("hi"), "max_tokens": 50, "stop_sequences": ["five"]}
    answer = ask(MESSAGES, body, fixtures=STORY).json
    assert (answer["stop_reason"], answer["stop_sequence"]) == ("stop_sequence", "five")
    assert ask(MESSAGES, body | {"max_tokens": 5}, fixtures=STORY).json["stop_reason"] == "max_tokens"


@pytest.mark.parametrize(
    ("openai", "anthropic", "called"),
    [
        (None, None, "get_weather"),
        ("none", {"type": "none"}, None),
        ("required", {"type": "any"}, "get_weather"),
        ({"type": "function", "function": {"name": "get_time"}}, {"type": "tool", "name": "get_time"}, "get_time"),
        (
            {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": TOOLS[:1]}},
            {"type": "tool", "name": "get_time"},
            "get_time",
        ),
    ],
)
def test_tool_choice(openai, anthropic, called):
    calls = chat(tools=TOOLS, tool_choice=openai)["choices"][0]["message"].get("tool_calls", [])
    expected = [(called, {"city": "Oslo"})] if called else []
    assert [(call["function"]["name"], json.loads(call["function"]["arguments"])) for call in calls] == expected
    body = {"messages": user("The weather?"), "max_tokens": 200, "tools": ANTHROPIC_TOOLS, "tool_choice": anthropic}
    blocks = ask(MESSAGES, body).json["content"]
    assert [(block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"] == expected


def test_structured_answers():
    shaped = chat(response_format={"type": "json_schema", "json_schema": {"name": "place", "schema": CITY}})
    assert json.loads(shaped["choices"][0]["message"]["content"]) == {"city": "Oslo"}
    free = chat(response_format={"type": "json_object"})
    assert isinstance(json.loads(free["choices"][0]["message"]["content"]), dict)
    body = {
        "messages": user("hi"),
        "max_tokens": 50,
        "output_config": {"format": {"type": "json_schema", "schema": CITY}},
    }
    assert json.loads(ask(MESSAGES, body).json["content"][0]["text"]) == {"city": "Oslo"}


def test_any_text_splits_into_tokens_that_spell_it():
    chance = random.Random(0)
    for _ in range(300):
        text = "".join(chance.choices("ab Z9.'\n\t\r_éж漢\ud800😀", k=chance.randrange(40)))
        assert "".join(split(text)) == text
    assert split("Hello, world. It's 2025!") == ["Hello", ",", " world", ".", " It", "'s", " 202", "5", "!"]


BAD = {
    "malformed JSON": (b'{"messages": [', 400, "not valid JSON"),
    "not UTF-8": (b'{"a": "\xff"}', 400, "not valid JSON"),
    "not an object": (b"[]", 400, "must be an object"),
    "deep": (b"[" * 100_000, 400, "nested too deeply"),
    "oversized": (b" " * (MAX_BODY_MIB * 2**20 + 1), 413, "32 MiB"),
    "no messages": ({"max_tokens": 5}, 400, "messages is required"),
    "a bad role": ({"messages": [{"role": "robot"}], "max_tokens": 5}, 400, "messages[0].role must be one of"),
    "a bad limit": ({"messages": user("hi"), "max_tokens": -1}, 400, "max_tokens must be a whole number"),
    "a long prompt": ({"messages": user("word " * 3000), "max_tokens": 5}, 400, "2048"),
    "a long answer": ({"messages": user("hi"), "max_tokens": 2040}, 400, "2048"),
}


@pytest.mark.parametrize("path", [CHAT, MESSAGES])
@pytest.mark.parametrize("case", BAD)
def test_a_bad_request_gets_the_apis_own_error_and_other_streams_carry_on(path, case):
    body, status, words = BAD[case]

    async def scenario(caller):
        stream = asyncio.create_task(caller.stream(ids(10), 30))
        await asyncio.sleep(0.02)
        return await caller.send(path, body), await stream

    on = deployment(max_model_len=2048)
    refusal, stream = run(scenario, on)
    error = refusal.json["error"]
    assert refusal.status == status
    assert words in error["message"]
    if path == CHAT:
        assert (list(error), error["type"]) == (["message", "type", "param", "code"], "invalid_request_error")
        assert (error["code"] == "context_length_exceeded") == case.startswith("a long")
    else:
        kind = "request_too_large" if status == 413 else "invalid_request_error"
        rest = {"type": "error", "request_id": refusal.headers["request-id"]}
        assert refusal.json == rest | {"error": {"type": kind, "message": error["message"]}}
    assert stream.token_times_s == run(lambda caller: caller.stream(ids(10), 30), on).token_times_s


@pytest.mark.parametrize(("path", "status", "kind"), [(CHAT, 503, "server_error"), (MESSAGES, 529, "overloaded_error")])
def test_a_full_queue(path, status, kind):
    body = {"messages": user("hi"), "max_tokens": 5}

    async def scenario(caller):
        streams = asyncio.gather(*(caller.stream(ids(10, n), 900, after_s=n / 4) for n in range(3)))
        await asyncio.sleep(0.6)
        return await caller.send(path, body), await streams, await caller.send(path, body)

    refusal, streams, later = run(scenario, deployment(max_num_seqs=1), max_queue=2, retry_after_s=7)
    assert (refusal.status, refusal.json["error"]["type"], refusal.headers["retry-after"]) == (status, kind, "7")
    assert [len(stream.token_times_s) for stream in streams] == [900] * 3
    assert later.status == 200


def test_a_prompt_past_the_context_is_counted_up_to_a_limit():
    def body(words):
        return {"messages": [*user("a"), {"role": "assistant", "content": " word" * words}], "max_tokens": 1}

    requests = [
        (MESSAGES, body(5000)),
        (f"{MESSAGES}/count_tokens", body(5000)),
        (f"{MESSAGES}/count_tokens", body(10**6)),
    ]
    refusal, counted, endless = ask_all(requests, deployment(max_model_len=2048))
    assert refusal.json["error"]["message"] == "prompt is too long: 5013 tokens > 2048 maximum"
    assert (counted.json, endless.status) == ({"input_tokens": 5013}, 400)


def test_routes():
    health, wrong_method, unknown, models = ask_all([("/health",), (CHAT,), ("/v2",), ("/v1/models/",)])
    assert [each.status for each in (health, wrong_method, unknown, models)] == [200, 405, 404, 200]
    assert [entry["id"] for entry in models.json["data"]] == [deployment().model.name]


def test_any_damaged_request_gets_an_answer_or_a_400():
    call = {"id": "1", "type": "function", "function": {"name": "get_time", "arguments": "{}"}}
    shared = {"model": "m", "max_tokens": 20, "stream": False, "ignore_eos": False}
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    turns = [
        *user([image]),
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "noon"},
    ]
    use = {"type": "tool_use", "id": "1", "name": "get_time", "input": {}}
    blocks = [
        {"role": "assistant", "content": [use]},
        *user([{"type": "tool_result", "tool_use_id": "1", "content": "noon"}]),
    ]
    shaped = {"type": "json_schema", "json_schema": {"schema": CITY}}
    valid = [
        (CHAT, shared | {"messages": turns, "tools": TOOLS, "tool_choice": "required", "n": 2, "stop": ["x"]}),
        (CHAT, shared | {"messages": user("hi"), "response_format": shaped, "stream_options": {}, "seed": 1}),
        (COMPLETIONS, shared | {"prompt": [[1, 2]], "min_tokens": 1, "cache_salt": "s"}),
        (
            MESSAGES,
            shared | {"system": "s", "messages": blocks, "tools": ANTHROPIC_TOOLS, "tool_choice": {"type": "any"}},
        ),
    ]
    junk = [None, True, -1, 0, 1.5, 10**30, math.nan, math.inf, "", "\ud800", "text", [], [[]], [None], {}, {"type": 1}]
    chance, requests = random.Random(1), []
    for _ in range(1200):
        path, body = copy.deepcopy(chance.choice(valid))
        owner, key = body, chance.choice(list(body))
        while isinstance(owner[key], dict | list) and owner[key] and chance.random() < 0.8:
            owner = owner[key]
            key = chance.choice(list(owner)) if isinstance(owner, dict) else chance.randrange(len(owner))
        owner[key] = chance.choice(junk)
        requests.append((path, body))
    assert {answer.status for answer in ask_all(valid)} == {200}
    answers = ask_all(requests, deployment(max_model_len=2048))
    assert {answer.status for answer in answers} == {200, 400}
    assert all(answer.complete for answer in answers)


def test_faults_come_at_their_shares_and_follow_the_seed():
    def fates(seed):
        faults = {"rate_limit": 0.3, "server-error": 0.1, "cut": 0.2}
        answers = ask_all([(COMPLETIONS, {"prompt": "a", "max_tokens": 2})] * 400, faults=faults, seed=seed)
        assert all(("retry-after" in answer.headers) == (answer.status == 429) for answer in answers)
        return [answer.status if answer.complete else "cut" for answer in answers]

    drawn = fates(0)
    assert [drawn.count(fate) / 400 for fate in (429, 500, "cut", 200)] == pytest.approx([0.3, 0.1, 0.2, 0.4], abs=0.07)
    assert drawn == fates(0) != fates(1)


def test_a_stall_pauses_and_goes_on_and_a_cut_frees_the_slot():
    async def scenario(caller):
        stream = await caller.stream(ids(10), 50)
        await asyncio.sleep(1)
        return stream, await caller.metrics()

    stalled, _ = run(scenario, faults={"stall": 1}, stall_s=9, speed=math.inf)
    assert stalled.complete
    assert (len(stalled.token_times_s), set(stalled.token_times_s)) == (50, {0, 9})
    cut, metrics = run(scenario, faults={"cut": 1})
    assert not cut.complete
    assert 0 < len(cut.events) < 50
    assert "[DONE]" not in cut.text
    assert metrics("vllm:num_requests_running") == 0


def test_the_journal_keeps_requests_and_no_keys():
    key = "sk-live-0123456789abcdef"
    headers = {"authorization": f"Bearer {key}", "x-api-key": "short", "x-echo": key, "x-trace": "7"}
    body = {"messages": user(f"My key is {key}"), "api_key": "another", "servers": [{"authorization_token": 'a"b'}]}

    async def scenario(caller):
        await caller.send(CHAT, body, headers=headers)
        await caller.send("/health")
        await caller.send(MESSAGES, b"{")
        return caller.server

    server = run(scenario, speed=math.inf)
    first, second = server.requests
    assert (first.method, first.path, first.status, second.status, second.body) == ("POST", CHAT, 200, 400, None)
    assert first.headers == dict.fromkeys(headers, "[hidden]") | {"x-trace": "7"}
    assert first.body == {
        "messages": user("My key is [hidden]"),
        "api_key": "[hidden]",
        "servers": [{"authorization_token": "[hidden]"}],
    }


def test_the_journal_is_bounded_in_count_and_size():
    book = journal.Journal()
    for number in range(1200):
        book.add("POST", "/", {}, b"%d" % number, 200)
    assert [request.body for request in book.requests()] == list(range(200, 1200))
    for _ in range(3):
        book.add("POST", "/", {}, b"x" * 30 * 2**20, 400)
    assert len(book.requests()) == 2
