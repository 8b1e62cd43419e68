"""Anthropic's threads, as its own tool runner uses them."""

import anthropic
import pytest
from mock_harness import MESSAGES, ask, user
from mock_recording import clients, fixtures_in, server

pytestmark = pytest.mark.skipif(
    not hasattr(anthropic.types, "ThreadNotFoundError"), reason="this anthropic package is older than threads"
)

ANSWER = [
    {"match": {"system": "Be brief", "user": "weather", "tool": "weather", "tool_result": "rain"}, "text": "Wet."}
]


def run_tools(url, *, stream=False, result="rain", **more):
    @anthropic.beta_tool
    def weather(city: str) -> str:
        """The weather in a city."""
        return result

    thinking = {"type": "enabled", "budget_tokens": 1024}
    arguments = {"model": "m", "max_tokens": 2000, "system": "Be brief.", "thinking": thinking, "tools": [weather]}
    with clients(url) as (_, claude):
        return claude.beta.messages.tool_runner(
            messages=user("weather"), stream=stream, **arguments | more
        ).until_done()


def tokens_read(message):
    return message.usage.input_tokens + message.usage.cache_read_input_tokens


@pytest.mark.parametrize("stream", [False, True])
def test_a_thread_is_the_conversation_sent_in_full(stream):
    with server(fixtures=ANSWER) as mock:
        threaded, in_full = (run_tools(mock.url, stream=stream, **more) for more in ({}, {"thread": False}))
    assert [len(request.body["messages"]) for request in mock.requests] == [1, 1, 1, 3]
    assert threaded.content[-1].text == in_full.content[-1].text == "Wet."
    assert tokens_read(threaded) == tokens_read(in_full)


def test_a_message_outside_any_thread_cannot_be_continued():
    with server() as mock, clients(mock.url) as (_, claude):
        arguments = {"model": "m", "max_tokens": 5, "messages": user("Hi")}
        thread = {"type": "continue", "previous_message_id": claude.messages.create(**arguments).id}
        with pytest.raises(anthropic.NotFoundError) as caught:
            claude.beta.messages.create(thread=thread, **arguments)
    assert caught.value.details.error_code == "thread_not_found"


@pytest.mark.parametrize("thread", ["create", {"type": "fork"}, {"type": "continue"}])
def test_a_malformed_thread_is_refused(thread):
    refused = ask(MESSAGES, {"messages": user("Hi"), "max_tokens": 5, "thread": thread})
    assert (refused.status, refused.json["error"]["message"][:6]) == (400, "thread")


@pytest.mark.parametrize("stream", [False, True])
def test_a_thread_is_recorded_goes_on_from_its_recording_and_replays(tmp_path, stream):
    path, said = tmp_path / "recorded.json", {}
    for result in ("rain", "snow"):
        with server(seed=7, fixtures=ANSWER) as real, server(record=path, upstream=real.url) as recorder:
            said[result] = run_tools(recorder.url, stream=stream, result=result).content[-1].text
        assert {request.status for request in (*real.requests, *recorder.requests)} == {200}
        if result == "rain":
            assert real.requests[1].body["messages"][1]["content"][1]["input"].keys() == {"city"}
    assert (said["rain"], len(fixtures_in(path))) == ("Wet.", 3)
    with server(fixtures=path, strict=True) as replay:
        assert {result: run_tools(replay.url, result=result).content[-1].text for result in said} == said
