import math

import pytest
from mock_harness import CHAT, COMPLETIONS, MESSAGES, RESPONSES, ask, run, user

from inferplan.mock.tokens import split

ENABLED, ADAPTIVE = {"type": "enabled", "budget_tokens": 1024}, {"type": "adaptive"}
TOOLS = [{"name": "look", "input_schema": {}}]


@pytest.mark.parametrize(
    ("body", "reasoning", "total"),
    [
        ({}, 0, 100),
        ({"reasoning_effort": "none"}, 0, 100),
        ({"reasoning_effort": "low"}, 25, 125),
        ({"reasoning_effort": "high"}, 100, 200),
        ({"reasoning_effort": "medium", "max_tokens": 60}, 50, 60),
        ({"reasoning_effort": "medium", "max_tokens": 20}, 20, 20),
        ({"reasoning_effort": "medium", "max_tokens": 300, "ignore_eos": True}, 50, 300),
        ({"reasoning_effort": "medium", "min_tokens": 170}, 50, 170),
        ({"chat_template_kwargs": {"enable_thinking": True}}, 50, 150),
        ({"chat_template_kwargs": {"enable_thinking": False}, "reasoning_effort": "high"}, 0, 100),
    ],
)
def test_a_chats_reasoning_counts_like_any_tokens(body, reasoning, total):
    body = body | {"messages": user("hi")}
    answer = ask(CHAT, body).json
    message, usage = answer["choices"][0]["message"], answer["usage"]
    assert (len(split(message.get("reasoning", ""))), len(split(message["content"]))) == (reasoning, total - reasoning)
    assert usage["completion_tokens"] == total
    assert usage.get("completion_tokens_details", {}).get("reasoning_tokens", 0) == reasoning
    *chunks, last = ask(CHAT, body | {"stream": True, "stream_options": {"include_usage": True}}).events
    deltas = [chunk["choices"][0]["delta"] for chunk in chunks]
    assert (len(deltas), last["usage"]) == (total, usage)
    for key in ("reasoning", "reasoning_content", "content"):
        assert "".join(delta.get(key, "") for delta in deltas) == message.get(key, "")


def test_hidden_reasoning_still_takes_its_time():
    def stream(**body):
        body |= {"messages": user("hi"), "reasoning_effort": "medium", "stream": True}
        return run(lambda caller: caller.send(CHAT, body))

    shown, hidden = stream(), stream(include_reasoning=False)
    assert hidden.token_times_s == shown.token_times_s[50:]
    assert (hidden.events[0]["choices"][0]["delta"]["role"], "reasoning" in hidden.text) == ("assistant", False)
    (only,) = stream(include_reasoning=False, max_tokens=5).events
    assert only["choices"][0]["finish_reason"] == "length"


def test_a_fixtures_reasoning_reaches_each_chat_api_unless_forbidden():
    def said(path, **body):
        return ask(path, body, fixtures=[{"reasoning": "Let me see.", "text": "Yes"}])

    assert said(CHAT, messages=user("a")).json["choices"][0]["message"]["reasoning"] == "Let me see."
    assert said(MESSAGES, messages=user("a"), max_tokens=9).json["content"][0]["thinking"] == "Let me see."
    assert said(RESPONSES, input="a").json["output"][0]["content"][0]["text"] == "Let me see."
    forbidden = [
        said(CHAT, messages=user("a"), reasoning_effort="none"),
        said(MESSAGES, messages=user("a"), max_tokens=9, thinking={"type": "disabled"}),
        said(RESPONSES, input="a", reasoning={"effort": "none"}),
        said(COMPLETIONS, prompt="a"),
    ]
    assert all("Yes" in answer.text and "Let me" not in answer.text for answer in forbidden)


def test_thinking_keeps_to_its_budget_and_can_be_turned_off():
    body = {"messages": user("a"), "max_tokens": 3000, "thinking": ENABLED}
    usage = ask(MESSAGES, body, reasoning_tokens=5000).json["usage"]
    assert (usage["output_tokens"], usage["output_tokens_details"]) == (1124, {"thinking_tokens": 1024})
    assert [block["type"] for block in ask(MESSAGES, body, reasoning_tokens=0).json["content"]] == ["text"]


def tool_loop(thinking, *, keep=True, beta="", **arguments):
    """The first answer, the answer to its tool's result, and the answer to the user's next question."""

    async def scenario(caller):
        messages, answers = user(" word" * 40), []

        async def send():
            body = {"messages": messages, "max_tokens": 2000, "thinking": thinking, "tools": TOOLS}
            answers.append((await caller.send(MESSAGES, body, headers={"anthropic-beta": beta})).json)
            return answers[-1].get("content")

        block, use = await send()
        result = {"type": "tool_result", "tool_use_id": use["id"], "content": "a"}
        messages += [{"role": "assistant", "content": [block, use] if keep else [use]}, *user([result])]
        if content := await send():
            messages += [{"role": "assistant", "content": content}, *user("more")]
            await send()
        return answers

    return run(scenario, speed=math.inf, **arguments)


@pytest.mark.parametrize(
    ("thinking", "beta", "thinks_again"),
    [(ADAPTIVE, "", True), (ENABLED, "", False), (ENABLED, "interleaved-thinking-2025-05-14", True)],
)
def test_thinking_follows_a_tools_result_only_if_it_interleaves(thinking, beta, thinks_again):
    _, second, third = tool_loop(thinking, beta=beta)
    assert [block["type"] for block in second["content"]] == ["thinking"] * thinks_again + ["text"]
    assert third["content"][0]["type"] == "thinking"


@pytest.mark.parametrize(
    ("thinking", "words"), [(ENABLED, "must start with a thinking block"), (ADAPTIVE, "cannot be modified")]
)
def test_a_tool_loop_that_lost_its_thinking_is_refused(thinking, words):
    error = tool_loop(thinking, keep=False)[1]["error"]
    assert error["type"] == "invalid_request_error" and words in error["message"]
    assert tool_loop(thinking, keep=False, check_requests=False)[1]["stop_reason"] == "end_turn"


@pytest.mark.parametrize(
    ("thinking", "by_the_mock", "status"), [(ENABLED, False, 400), (ADAPTIVE, False, 200), (ENABLED, True, 200)]
)
def test_a_call_needs_no_thinking_block_where_it_may_have_had_none(thinking, by_the_mock, status):
    body = {"messages": user("a"), "max_tokens": 2000, "thinking": thinking, "tools": TOOLS}
    (use,) = ask(MESSAGES, body, reasoning_tokens=0).json["content"]
    use["id"] = use["id"] if by_the_mock else "toolu_01"
    result = {"type": "tool_result", "tool_use_id": use["id"], "content": "a"}
    body["messages"] += [{"role": "assistant", "content": [use]}, *user([result])]
    assert ask(MESSAGES, body).status == status


@pytest.mark.parametrize("display", ["summarized", "omitted"])
def test_thinking_is_in_the_prompt_through_its_tool_loop_and_no_longer(display):
    answers = tool_loop(ADAPTIVE | {"display": display})
    assert (answers[0]["content"][0]["thinking"] == "") == (display == "omitted")
    first, second, third = (
        each["usage"]["input_tokens"] + each["usage"]["cache_read_input_tokens"] for each in answers
    )
    # 50 of thinking, the tool's name and "{}"; the result; and two more messages' 4.
    assert second == first + 52 + 1 + 8
    assert answers[1]["usage"]["cache_read_input_tokens"] == (first + 51) // 64 * 64  # in whole blocks
    assert third == second - 50 + 100 + 1 + 8
