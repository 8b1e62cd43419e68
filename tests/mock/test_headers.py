"""Request ids, rate limits, the time to retry, and origins."""

import asyncio
import http.client
import json
import math
import time
from contextlib import closing
from datetime import datetime
from urllib.parse import urlsplit

import anthropic
import openai
import pytest
from mock_harness import CHAT, COMPLETIONS, MESSAGES, ask, ask_all, ids, run, user
from mock_recording import clients, server

from inferplan import InferplanError

BODY = {"messages": user("Hi"), "max_tokens": 1}


def limits(answer, of):
    return tuple(answer.headers[f"x-ratelimit-{key}-{of}"] for key in ("limit", "remaining", "reset"))


def test_each_client_finds_the_id_of_its_request():
    with server() as mock, clients(mock.url) as (gpt, claude):
        found = [
            gpt.chat.completions.create(model="m", **BODY)._request_id,
            claude.messages.create(model="m", **BODY)._request_id,
            gpt.responses.create(model="m", input="Hi")._request_id,
            gpt.models.retrieve("m")._request_id,
        ]
        with claude.messages.stream(model="m", **BODY) as stream:
            found.append(stream.request_id)
        with pytest.raises(openai.BadRequestError) as first:
            gpt.chat.completions.create(model="m", messages=[])
        with pytest.raises(anthropic.BadRequestError) as second:
            claude.messages.create(model="m", messages=[], max_tokens=1)
    found += [first.value.request_id, second.value.request_id]
    assert found == [request.request_id for request in mock.requests]
    assert len({each for each in found if each.startswith("req_")}) == 7
    assert second.value.body["request_id"] == found[-1]


@pytest.mark.parametrize(("seconds", "headers"), [(0.05, ("1", "50")), (2.007, ("3", "2007")), (0, ("0", "0"))])
def test_retry_after_is_whole_with_milliseconds_beside_it(seconds, headers):
    from_fixture = ask(MESSAGES, BODY, fixtures=[{"error": {"status": 529, "retry_after_s": seconds}}])
    from_fault = ask(CHAT, BODY, faults={"rate-limit": 1}, retry_after_s=seconds)
    for answer in (from_fixture, from_fault):
        assert (answer.headers["retry-after"], answer.headers["retry-after-ms"]) == headers


def test_an_injected_429_shows_no_request_left():
    answer = ask(CHAT, BODY, faults={"rate-limit": 1}, retry_after_s=3725.5)
    assert limits(answer, "requests")[1:] == ("0", "1h2m5.5s")


def test_requests_a_minute_refill_steadily():
    async def scenario(caller):
        answers = [await caller.send(CHAT, BODY) for _ in range(3)]
        await asyncio.sleep(29.75)
        answers.append(await caller.send(CHAT, BODY))
        await asyncio.sleep(0.25)
        return [*answers, await caller.send(CHAT, BODY)]

    fixtures = [{"times": 1, "text": text} for text in "abc"]
    answers = run(scenario, speed=math.inf, requests_per_minute=2, fixtures=fixtures)
    assert [(each.status, *limits(each, "requests"), each.headers.get("retry-after-ms")) for each in answers] == [
        (200, "2", "1", "30s", None),
        (200, "2", "0", "1m0s", None),
        (429, "2", "0", "1m0s", "30000"),
        (429, "2", "0", "30.25s", "250"),
        (200, "2", "0", "1m0s", None),
    ]
    assert answers[-1].json["choices"][0]["message"]["content"] == "c"


def test_tokens_a_minute_count_the_prompt_and_the_answer():
    bodies = [{"prompt": ids(tokens), "max_tokens": 50} for tokens in (250, 280, 20, 601)]
    first, overdrawn, refused, too_large = ask_all([(COMPLETIONS, body) for body in bodies], tokens_per_minute=600)
    assert (limits(first, "tokens"), limits(overdrawn, "tokens")) == (("600", "300", "30s"), ("600", "0", "1m3s"))
    # 30 tokens of debt and 20 of prompt, at 10 a second.
    assert (refused.status, refused.headers["retry-after"], limits(refused, "requests")[1]) == (429, "5", "999998")
    assert (too_large.status, "retry-after" in too_large.headers) == (429, False)


def test_anthropic_names_the_instant_of_the_reset():
    before = time.time()
    headers = ask(MESSAGES, BODY, requests_per_minute=3, tokens_per_minute=1000).headers
    assert not [name for name in headers if name.startswith("x-")]
    assert [headers[f"anthropic-ratelimit-requests-{key}"] for key in ("limit", "remaining")] == ["3", "2"]
    for kind in ("tokens", "input-tokens", "output-tokens"):
        assert headers[f"anthropic-ratelimit-{kind}-remaining"] == "990"
    reset = datetime.fromisoformat(headers["anthropic-ratelimit-requests-reset"]).timestamp()
    assert before + 20 <= reset <= time.time() + 21


def call(mock, verb, origin, body=None, **headers):
    connection = http.client.HTTPConnection(urlsplit(mock.url).netloc, timeout=60)
    headers = {f"access-control-request-{name}": value for name, value in headers.items()}
    connection.request(verb, CHAT, body and json.dumps(body), headers | {"origin": origin, "connection": "close"})
    with closing(connection.getresponse()) as answer:
        answer.read()
    return answer.status, {
        name[15:]: value for name, value in answer.getheaders() if name.startswith("access-control-")
    }


def test_only_the_named_origins_may_call_from_a_browser():
    page, asked = "http://localhost:5173", {"method": "POST", "headers": "authorization, x-stainless-os"}
    with server(cors_origins=[f"{page}/", "HTTPS://App.test:443"]) as mock:
        status, allowed = call(mock, "OPTIONS", page, **asked)
        assert (status, allowed["allow-origin"], allowed["allow-headers"]) == (200, page, asked["headers"])
        for body, status in ((BODY | {"stream": True}, 200), ({"messages": []}, 400)):
            expected = {"allow-origin": "https://app.test", "expose-headers": "*"}
            assert call(mock, "POST", "https://app.test", body) == (status, expected)
        for other in ("http://localhost:517", "http://app.test", "null"):
            assert "allow-origin" not in call(mock, "OPTIONS", other, **asked)[1] | call(mock, "POST", other, BODY)[1]
    with server() as mock:
        assert call(mock, "OPTIONS", page, **asked) == (405, {})


@pytest.mark.parametrize("origin", ["*", "localhost:5173", "http://a.test/app", "http://*.test", "http://a:b", 3])
def test_an_origin_must_be_whole(origin):
    with pytest.raises(InferplanError, match="cors_origins must name each origin in full"):
        server(cors_origins=[origin])
