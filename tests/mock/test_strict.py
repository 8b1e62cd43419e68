"""A request that no fixture matches is refused, and told the nearest."""

import pytest
from mock_harness import CHAT, MESSAGES, ask, ask_all, user
from mock_recording import clients, server

SYSTEM = "You are the helpful assistant of a travel firm, and today is "
EXACT = {"model": "m", "settings": {"max_tokens": 9}}
FIXTURES = [
    {"match": {"user": "refund"}, "text": "a"},
    {"match": {"user": "weather in Oslo"}, "text": "b"},
    {"match": EXACT | {"conversation": [f"system: {SYSTEM}Monday.", "user: Find me a hotel"]}, "text": "c"},
    {"match": EXACT | {"conversation": [f"system: {SYSTEM}Monday.", "user: Book a flight"]}, "text": "d"},
    {"match": {"user": "once"}, "times": 1, "text": "e"},
]


def booking(day="Monday", **more):
    return {"messages": [{"role": "system", "content": f"{SYSTEM}{day}."}, *user("Book a flight")], "model": "m"} | more


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (
            {"messages": user("Weather in Oslo?")},
            '[1]: match.user is "weather in Oslo", and the request has "Weather in Oslo?"',
        ),
        (
            booking("Friday"),
            '[3]: match.conversation[0] is ... firm, and today is Monday.", and the request has ... firm, and today is '
            'Friday."',
        ),
        (booking(temperature=0), "[3]: match.settings.temperature is nothing, and the request has 0"),
        (booking(model="n"), '[3]: match.model is "m", and the request has "n"'),
        (
            booking(messages=booking()["messages"] + user("Now")),
            '[3]: match.conversation[2] is nothing, and the request has "user: Now"',
        ),
        ({"messages": user("once")}, "[4]: its times (1) are used up"),
    ],
)
def test_the_nearest_fixture_and_how_it_differs(caplog, body, words):
    requests = [(CHAT, each | {"max_tokens": 9}) for each in (booking(user="any"), {"messages": user("once")}, body)]
    booked, _, refused = ask_all(requests, fixtures=FIXTURES, strict=True)
    assert booked.json["choices"][0]["message"]["content"] == "d"
    assert (refused.status, refused.json["error"]["code"]) == (404, "no_fixture")
    expected = f"No fixture matches this request. The nearest is fixtures{words}."
    assert [refused.json["error"]["message"]] == caplog.messages == [expected]


def test_with_no_fixtures_at_all():
    refused = ask(MESSAGES, {"messages": user("Hi"), "max_tokens": 1}, strict=True)
    assert refused.json["error"]["message"] == "No fixture matches this request. There are none."


def test_a_recorded_answer_that_stays_comes_before_a_later_catch_all():
    exact = {"conversation": ["user: Hi"]}
    fixtures = [{"match": exact, "text": "a"}, {"text": "any"}, {"match": exact, "text": "b"}]
    answers = ask_all([(CHAT, {"messages": user(text)}) for text in ("Hi", "Hi!", "Hi", "Hi")], fixtures=fixtures)
    assert [answer.json["choices"][0]["message"]["content"] for answer in answers] == ["a", "any", "b", "b"]


def test_a_recording_says_where_a_long_prompt_or_a_tool_has_changed(tmp_path):
    def asking(question, middle="b", description="Finds"):
        tools = [{"type": "function", "function": {"name": "find", "description": description}}]
        return CHAT, {"messages": user(f"{'a ' * 600}{middle}{' c' * 600} {question}"), "tools": tools}

    path = tmp_path / "recorded.json"
    with server() as real, server(record=path, upstream=real.url) as recorder, clients(recorder.url) as (gpt, _):
        for question in ("Who built the mill?", "When does the ferry leave?"):
            gpt.chat.completions.create(model="m", **asking(question)[1])
    asked = [
        asking("When does the ferry dock?"),
        asking("Who built the mill?", "B"),
        asking("Who built the mill?", "b", ""),
    ]
    answers = ask_all([(route, body | {"model": "m"}) for route, body in asked], fixtures=path, strict=True)
    ending, middle, tool = (answer.json["error"]["message"] for answer in answers)
    assert 'When does the ferry leave?" near its end' in ending
    assert ending.endswith('When does the ferry dock?".')
    assert "fixtures[0] of recorded.json: match.conversation[0] differs from the request's in its middle" in middle
    assert tool.endswith("match.settings.tools defines find otherwise than the request.")
