import copy
import json
import math
import random
from pathlib import Path

import pytest
from mock_harness import CHAT, COMPLETIONS, MESSAGES, ask, ask_all, user

from inferplan import InferplanError
from inferplan.mock import MockServer
from inferplan.mock.fixtures import load_fixtures

EXAMPLE = Path(__file__).parents[2] / "examples" / "fixtures.json"
TOOLS = [{"type": "function", "function": {"name": "get_weather"}}]


def said(answer):
    return answer.json["choices"][0]["message"]["content"]


def test_the_example_carries_a_tool_call_through():
    question = {"messages": user("How is the weather?"), "tools": TOOLS}
    call = ask(CHAT, question, fixtures=EXAMPLE).json["choices"][0]["message"]
    assert call["tool_calls"][0]["function"] == {"name": "get_weather", "arguments": '{"city": "Oslo"}'}

    def after(result):
        messages = [
            *question["messages"],
            call,
            {"role": "tool", "tool_call_id": call["tool_calls"][0]["id"], "content": result},
        ]
        return ask(CHAT, question | {"messages": messages}, fixtures=EXAMPLE)

    assert said(after("heavy rain")).startswith("It is raining")
    assert after("sun").json["choices"][0]["finish_reason"] == "stop"  # and not the same call again


def test_a_fixture_gives_way_after_its_times():
    answers = ask_all([(CHAT, {"messages": user("hello")})] * 4, fixtures=EXAMPLE)
    assert [answer.status for answer in answers] == [429, 429, 200, 200]
    assert (answers[0].headers["retry-after"], answers[0].json["error"]["message"]) == ("1", "Slow down.")
    assert said(answers[2]) == "Hello! How can I help?"


def test_a_fixture_sets_fields_of_each_api_and_causes_faults():
    body = {"messages": user("forbidden"), "max_tokens": 9}
    requests = [(CHAT, body), (MESSAGES, body), (MESSAGES, body | {"stream": True})]
    chat, message, stream = ask_all(requests, fixtures=EXAMPLE)
    assert chat.json["choices"][0]["finish_reason"] == "content_filter"
    assert message.json["stop_reason"] == stream.events[-2]["delta"]["stop_reason"] == "refusal"
    assert stream.events[0]["message"]["stop_reason"] is None
    assert not ask(COMPLETIONS, {"prompt": "a", "model": "unreliable"}, fixtures=EXAMPLE).complete


@pytest.mark.parametrize(
    ("match", "matches"),
    [
        ({}, True),
        ({"api": "openai", "model": "m", "system": "pirate", "user": "last"}, True),
        ({"api": "anthropic"}, False),
        ({"api": "responses"}, False),
        ({"model": "other"}, False),
        ({"user": "first"}, False),
        ({"user": "pirate"}, False),
        ({"tool": "get_weather"}, False),
        ({"tool_result": ""}, False),
    ],
)
def test_matching(match, matches):
    messages = [{"role": "developer", "content": "Be a pirate."}, *user("the first"), *user("the last")]
    answer = ask(CHAT, {"model": "m", "messages": messages}, fixtures=[{"match": match, "text": "Arr"}])
    assert (said(answer) == "Arr") == matches


def file_of(*fixtures):
    return {"format_version": 1, "fixtures": list(fixtures)}


@pytest.mark.parametrize(
    ("document", "words"),
    [
        ([], "the top level must be an object"),
        ({"fixtures": []}, "format_version is required"),
        ({"format_version": 3, "other": 1}, "format_version is 3, which needs a newer inferplan"),
        ({"format_version": 1}, "fixtures is required"),
        (file_of({"text": "a"}, {"txt": "a"}), "fixtures[1]: unknown key 'txt'; nearest: text"),
        (file_of({"match": {"usr": "a"}, "text": "a"}), "fixtures[0].match: unknown key 'usr'; nearest: user"),
        (file_of({"match": {"user": "a"}}), "fixtures[0] needs text"),
        (file_of({"text": 5}), "fixtures[0].text must be a string, not 5"),
        (file_of({"tool_calls": [{"name": "f", "arguments": "{}"}]}), "tool_calls[0].arguments must be an object"),
        (file_of({"tool_calls": [{"name": "f", "arguments": {"x": math.nan}}]}), "arguments holds something"),
        (file_of({"error": {"status": 200}}), "fixtures[0].error.status must be a whole number from 400 to 599"),
        (file_of({"error": {"status": 500}, "text": "a"}), "fixtures[0].error cannot stand beside"),
        (file_of({"embedding": []}), "fixtures[0].embedding must be a list of numbers"),
        (file_of({"embedding": [1, True]}), "fixtures[0].embedding must be a list of numbers"),
        (file_of({"embedding": [math.nan]}), "fixtures[0].embedding must be a list of numbers"),
        (file_of({"embedding": [1], "text": "a"}), "fixtures[0].embedding cannot stand beside"),
        (file_of({"embedding": [1], "match": {"api": "anthropic"}}), "is no answer where match.api is anthropic"),
        (file_of({"text": "a", "match": {"api": "embeddings"}}), "fixtures[0].match is for embeddings"),
        (file_of({"tool_calls": [{"name": "f", "arguments": {}, "input": ""}]}), "input cannot stand beside"),
        (file_of({"fault": "fire"}), "fixtures[0].fault must be one of stall, cut"),
        (file_of({"error": {"status": 429, "retry_after_s": "1"}}), "error.retry_after_s must be a number"),
        (file_of({"match": {"conversation": [{"user": "a"}]}, "text": "a"}), "conversation must be a list of lines"),
        (file_of({"match": {"settings": {"max_token": 1}}, "text": "a"}), "nearest: max_tokens"),
        (file_of({"finish": "stop"}), "fixtures[0].finish needs text"),
        (file_of({"text": "a", "output_tokens": 3}), "output_tokens needs finish"),
        (file_of({"text": "a", "choices": [{"text": "b"}]}), "choices cannot stand beside text"),
        (file_of({"choices": [{"text": "b"}, {}]}), "fixtures[0].choices[1] needs text"),
        (file_of({"embedding": "AAA="}), "embedding must be a list of numbers, or the API's base64"),
        (file_of(*[{"text": ""}] * 10_001), "the limit is 10,000"),
    ],
)
def test_a_bad_file_gets_one_line_with_the_place(tmp_path, document, words):
    path = tmp_path / "mine.json"
    path.write_text(json.dumps(document), encoding="utf-8")
    with pytest.raises(InferplanError) as raised:
        MockServer(fixtures=path)
    assert str(raised.value).startswith(f"{path}: ")
    assert words in str(raised.value)


def test_a_file_of_the_first_release_still_loads_and_answers_as_it_did(tmp_path):
    path = tmp_path / "old.json"
    path.write_text(
        """{"format_version": 1, "note": "every key", "fixtures": [
          {"match": {"api": "openai", "model": "m", "user": "a", "system": "s", "tool": "get_weather"}, "times": 1,
           "text": "On it.", "tool_calls": [{"name": "get_weather", "arguments": {"x": 1}}], "openai": {"id": "mine"}},
          {"match": {"tool_result": "x"}, "fault": "stall", "note": "n"},
          {"match": {"api": "anthropic"}, "text": "Hi", "anthropic": {"stop_reason": "refusal"}},
          {"error": {"status": 503, "message": "Later.", "retry_after_s": 2}}]}""",
        encoding="utf-8",
    )
    body = {"model": "m", "messages": [{"role": "system", "content": "s"}, *user("a")], "tools": TOOLS}
    thinking = {"messages": user("a"), "max_tokens": 2000, "thinking": {"type": "enabled", "budget_tokens": 1024}}
    first, second, message = ask_all([(CHAT, body), (CHAT, body), (MESSAGES, thinking)], fixtures=path)
    assert (first.json["id"], said(first), second.status, second.headers["retry-after"]) == ("mine", "On it.", 503, "2")
    assert (message.json["content"], message.json["stop_reason"]) == ([{"type": "text", "text": "Hi"}], "refusal")


def test_any_damaged_fixture_is_served_or_refused():
    entries = json.loads(EXAMPLE.read_text(encoding="utf-8"))["fixtures"]
    junk = [None, True, -1, 429, 1.5, math.nan, "", "\ud800", [], [{}], {}, {"a": {}}]
    chance, accepted = random.Random(2), []
    for _ in range(500):
        entry = owner = copy.deepcopy(chance.choice(entries))
        key = chance.choice(list(owner))
        while isinstance(owner[key], dict | list) and chance.random() < 0.7:
            owner = owner[key]
            key = chance.choice(list(owner)) if isinstance(owner, dict) else 0
        owner[key] = chance.choice(junk)
        try:
            load_fixtures([entry])
        except InferplanError:
            continue
        accepted.append(entry | {"match": {"model": str(len(accepted))}, "fault": None, "note": ""})
    assert 50 < len(accepted) < 450
    served = [entry for entry in accepted if entry.get("text") is not None or entry.get("tool_calls")]
    body = {"messages": user("a"), "max_tokens": 50, "stream": True}
    requests = [(path, body | entry["match"]) for entry in served for path in (CHAT, MESSAGES)]
    assert all(answer.status == 200 and answer.complete for answer in ask_all(requests, fixtures=served))
