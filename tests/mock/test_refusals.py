"""The expected errors are as the providers document them, or as their users have reported them."""

import math
from functools import cache

import pytest
from mock_harness import CHAT, COMPLETIONS, EMBEDDINGS, MESSAGES, RESPONSES, ask, ask_all, run, user

HI = user("hi")[0]
TOOL = {"name": "f", "input_schema": {}}
ENABLED = {"type": "enabled", "budget_tokens": 1024}


def chat(*messages):
    return CHAT, {"messages": [HI, *messages]}


def calls(*ids):
    return {
        "role": "assistant",
        "tool_calls": [{"id": each, "function": {"name": "f", "arguments": "{}"}} for each in ids],
    }


def tool(call_id):
    return {"role": "tool", "tool_call_id": call_id, "content": "ok"}


def message(*messages, **body):
    return MESSAGES, {"messages": [HI, *messages], "max_tokens": 2000} | body


def uses(*ids, after=()):
    return {
        "role": "assistant",
        "content": [*after, *({"type": "tool_use", "id": each, "name": "f", "input": {}} for each in ids)],
    }


def results(*ids, after=()):
    return user([*after, *({"type": "tool_result", "tool_use_id": each} for each in ids)])[0]


def response(*items, **body):
    return RESPONSES, {"input": [HI, *items]} | body


def call(call_id, **more):
    return {"type": "function_call", "call_id": call_id, "name": "f", "arguments": "{}"} | more


def output(call_id):
    return {"type": "function_call_output", "call_id": call_id, "output": "ok"}


@cache
def thinking():
    return ask(*message(thinking=ENABLED)).json["content"][0]


def thought(**changes):
    return message(uses("a", after=[thinking() | changes]), results("a"), thinking=ENABLED)


@cache
def reasoned():
    """A reasoning item and its call, from another mock."""
    return ask(*response(tools=[{"type": "function", "name": "f"}], reasoning={"effort": "low"})).json["output"]


def replayed(*, store=True, **changes):
    reasoning, made = reasoned()
    return response(reasoning | changes, made, output(made["call_id"]), store=store)


TEXT = {"type": "text", "text": "a"}
REFUSED = {
    "chat: no call": (lambda: chat(tool("a")), "must be a response to a preceeding message", "messages.[1].role"),
    "chat: another call": (
        lambda: chat(calls("a"), tool("b")),
        "'b' not found in 'tool_calls'",
        "messages.[2].tool_call_id",
    ),
    "chat: no id": (
        lambda: chat(calls("a"), tool(None)),
        "Missing parameter 'tool_call_id'",
        "messages.[2].tool_call_id",
    ),
    "chat: no result": (lambda: chat(calls("a", "b", "c"), tool("b")), "response messages: a, c", "messages"),
    "chat: late result": (lambda: chat(calls("a"), HI, tool("a")), "response messages: a", "messages.[2].role"),
    "chat: two results": (
        lambda: chat(calls("a"), tool("a"), tool("a")),
        "of 'a', in messages[2] and messages[3].",
        "messages.[3].tool_call_id",
    ),
    "chat: no calls": (lambda: chat(calls(), HI), "tool_calls': empty array", "messages[1].tool_calls"),
    "no use": (lambda: message(results("a")), "messages.1.content.0: unexpected `tool_use_id` found", None),
    "no result": (lambda: message(uses("a", "b"), results("b")), "blocks immediately after: a. Each", None),
    "ends in a use": (lambda: message(uses("a")), "messages.1: `tool_use` ids were found without", None),
    "text first": (lambda: message(uses("a"), results("a", after=[TEXT])), "immediately after: a.", None),
    "two results": (lambda: message(uses("a"), results("a", "a")), "must have a single result", None),
    "one id twice": (
        lambda: message(*[uses("a"), results("a")] * 2),
        "messages.3.content.0: `tool_use` ids must be unique",
        None,
    ),
    "use without id": (lambda: message(uses(None), results(None)), "tool_use.id: Field required", None),
    "small budget": (
        lambda: message(thinking=ENABLED | {"budget_tokens": 1023}),
        "greater than or equal to 1024",
        None,
    ),
    "no budget": (lambda: message(thinking={"type": "enabled"}), "budget_tokens: Field required", None),
    "large budget": (lambda: message(thinking=ENABLED, max_tokens=1024), "`max_tokens` must be greater than", None),
    "forced tool": (
        lambda: message(thinking=ENABLED, tools=[TOOL], tool_choice={"type": "any"}),
        "forces tool use",
        None,
    ),
    "no signature": (lambda: thought(signature=None), "messages.1.content.0.thinking.signature: Field required", None),
    "empty signature": (lambda: thought(signature=""), "Invalid `signature` in `thinking` block", None),
    "cut signature": (lambda: thought(signature=thinking()["signature"][:-4]), "Invalid `signature`", None),
    "edited thinking": (lambda: thought(thinking="Other."), "cannot be modified", None),
    "no call": (lambda: response(output("a")), "No tool call found for function call output with call_id a.", "input"),
    "no output": (
        lambda: response(call("a"), call("b"), output("a")),
        "No tool output found for function call b.",
        "input",
    ),
    "item twice": (
        lambda: response(*[call("a", id="fc_1")] * 2, output("a")),
        "Duplicate item found with id fc_1.",
        "input",
    ),
    "lost reasoning": (
        lambda: response(reasoned()[1], output(reasoned()[1]["call_id"])),
        "required 'reasoning' item: 'rs_",
        "input",
    ),
    "lone reasoning": (lambda: response(reasoned()[0], HI), "without its required following item", "input"),
    "cut reasoning": (
        lambda: replayed(encrypted_content=reasoned()[0]["encrypted_content"][:40]),
        "could not be verified",
        None,
    ),
    "never stored": (lambda: replayed(encrypted_content=None, store=False), "Items are not persisted", "input"),
    "few tokens": (lambda: response(max_output_tokens=15), "Expected a value >= 16, but got 15", "max_output_tokens"),
    "a chat's part": (lambda: response(*user([TEXT])), "Invalid value: 'text'", "input[1].content[0].type"),
    "assistant's input": (
        lambda: response({"role": "assistant", "content": [TEXT | {"type": "input_text"}]}),
        "Supported values are: 'output_text' and 'refusal'",
        "input[1].content[0]",
    ),
    "a chat's format": (lambda: response(response_format={"type": "json_object"}), "has moved to 'text.format'", None),
    "fixed size": (
        lambda: (EMBEDDINGS, {"model": "text-embedding-ada-002", "input": "a", "dimensions": 8}),
        "specifying dimensions",
        None,
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_it_is_refused_in_the_providers_words_unless_checks_are_off(case):
    request, words, param = REFUSED[case]
    refusal = ask(*request())
    error = refusal.json["error"]
    assert (refusal.status, error["type"]) == (404 if case == "never stored" else 400, "invalid_request_error")
    assert words in error["message"]
    assert error.get("param") == param
    assert ask(*request(), check_requests=False, output_tokens=1).status == 200


def test_what_the_providers_accept_is_accepted():
    bare = {key: value for key, value in reasoned()[1].items() if key != "id"}
    accepted = [
        chat(calls("a", "b"), tool("b"), tool("a"), HI, calls("a"), tool("a")),
        chat({"role": "function", "name": "f", "content": "ok"}),
        message(uses("a"), uses("b"), results("b"), results("a"), HI),
        message(
            tools=[{"type": "web_search_20250305", "name": "web_search"}],
            tool_choice={"type": "tool", "name": "web_search"},
        ),
        message(thinking={"type": "adaptive"}, tools=[TOOL], tool_choice={"type": "any"}),
        thought(),
        thought(signature="EqMBCkYICxIM", thinking="From a real conversation."),
        (MESSAGES, thought()[1] | {"thinking": None}),
        replayed(),
        replayed(store=False),
        replayed(id=None),
        replayed(encrypted_content="gAAAAABo"),
        response(bare, output(bare["call_id"])),
        response({"role": "assistant", "content": "Hello"}, HI),
    ]
    assert [answer.status for answer in ask_all(accepted)] == [200] * len(accepted)
    interleaved = {"anthropic-beta": "other,interleaved-thinking-2025-05-14"}
    assert run(lambda caller: caller.send(*message(thinking=ENABLED, max_tokens=99), headers=interleaved)).status == 200


def test_a_refusal_uses_up_no_fixture_and_holds_for_counting():
    requests = [message(results("a")), (f"{MESSAGES}/count_tokens", message(results("a"))[1]), message()]
    refused, counted, answered = ask_all(requests, fixtures=[{"text": "Once", "times": 1}])
    assert (refused.status, counted.status, answered.json["content"][0]["text"]) == (400, 400, "Once")


def test_no_tokens_warms_the_cache():
    body = {"system": " word" * 200, "messages": user("warm up"), "max_tokens": 0}
    completion = {"prompt": "a", "max_tokens": 0}
    warming, later, empty = ask_all(
        [(MESSAGES, body), (MESSAGES, body | {"messages": [HI], "max_tokens": 5}), (COMPLETIONS, completion)]
    )
    assert (warming.json["content"], warming.json["stop_reason"], warming.json["usage"]["output_tokens"]) == (
        [],
        "max_tokens",
        0,
    )
    assert later.json["usage"]["cache_read_input_tokens"] == 192  # the whole blocks of 64 in 208 tokens
    assert (empty.json["choices"][0]["text"], empty.json["usage"]["completion_tokens"]) == ("", 0)
    asks = [
        {"stream": True},
        {"thinking": ENABLED},
        {"output_config": {"format": {"type": "json_schema", "schema": {}}}},
        {"tools": [TOOL], "tool_choice": {"type": "any"}},
    ]
    refusals = ask_all([(MESSAGES, body | each) for each in asks])
    assert all("max_tokens cannot be 0 with" in answer.json["error"]["message"] for answer in refusals)


def test_a_chat_can_be_made_to_call_a_custom_tool():
    custom = {"type": "custom", "custom": {"name": "run"}}
    body = {
        "messages": [HI],
        "tools": [{"type": "function", "function": {"name": "hi"}}, custom],
        "tool_choice": custom,
    }

    async def scenario(caller):
        said = (await caller.send(CHAT, body)).json["choices"][0]["message"]
        after = await caller.send(*chat(said, tool(said["tool_calls"][0]["id"])))
        return said["tool_calls"], after, await caller.send(CHAT, body | {"stream": True})

    (made,), after, stream = run(scenario, speed=math.inf)
    assert (made["type"], made["custom"]["name"], after.status) == ("custom", "run", 200)
    pieces = [event["choices"][0]["delta"]["tool_calls"][0]["custom"]["input"] for event in stream.events]
    assert "".join(pieces) == made["custom"]["input"] != ""
