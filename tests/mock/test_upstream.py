"""Recording from a scripted server on loopback, which misbehaves on purpose."""

import base64
import http.client
import json
import random
import socket
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
from mock_harness import CHAT, MESSAGES, ask, user
from mock_recording import KEY, fixtures_in, server

from inferplan import InferplanError
from inferplan.mock.recording.answers import READERS
from inferplan.mock.remote import EventReader

STREAM = {"content-type": "text/event-stream"}
DONE = b"data: [DONE]\n\n"
CUT = object()


def chunk(delta, finish=None):
    return f"data: {json.dumps({'choices': [{'index': 0, 'delta': delta, 'finish_reason': finish}]})}\n\n".encode()


def whole(**message):
    return json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()


class Scripted(BaseHTTPRequestHandler):
    """A part of its script is bytes to send, a function to call, or CUT."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.server.seen.append((self.path, self.headers, self.rfile.read(int(self.headers["content-length"]))))
        status, headers, *parts = self.server.script
        self.send_response(status)
        for name, value in (headers | {"transfer-encoding": "chunked", "connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()
        for part in [*parts, b""]:
            if part is CUT:
                return
            with suppress(ConnectionError):
                part(self) if callable(part) else self.wfile.write(b"%x\r\n%s\r\n" % (len(part), part))

    def log_message(self, *_):
        pass


@contextmanager
def recording(tmp_path, *script, prefix="", **more):
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as real:
        real.script, real.seen = script, []
        threading.Thread(target=real.serve_forever, args=(0.005,)).start()
        try:
            url = f"http://127.0.0.1:{real.server_port}{prefix}"
            with server(record=tmp_path / "a.json", upstream=url, **more) as recorder:
                yield real, recorder
        finally:
            real.shutdown()


def post(recorder, path=CHAT, headers=None, **body):
    connection = http.client.HTTPConnection(urlsplit(recorder.url).netloc, timeout=60)
    body = {"messages": user("Hi"), "max_tokens": 9} | body
    connection.request("POST", path, json.dumps(body), {"connection": "close"} | (headers or {}))
    return closing(connection.getresponse())


def test_a_stream_is_passed_on_as_it_arrives_and_saved_before_its_end(tmp_path):
    first, last = threading.Event(), threading.Event()
    script = chunk({"content": "A"}), lambda _: first.wait(60), chunk({"content": "B"}, "stop"), DONE
    with recording(tmp_path, 200, STREAM, *script, lambda _: last.wait(60)) as (_, recorder), post(recorder) as answer:
        assert answer.read1() == script[0]
        first.set()
        assert answer.read(len(script[2] + DONE)) == script[2] + DONE
        assert [each["text"] for each in fixtures_in(tmp_path / "a.json")] == ["AB"]
        last.set()


@pytest.mark.parametrize(("finish", "saved"), [(None, []), ("stop", ["A"])])
def test_a_client_that_hangs_up_frees_the_upstream(tmp_path, finish, saved):
    freed = threading.Event()
    script = chunk({"content": "A"}, finish), lambda handler: (handler.rfile.read(1), freed.set())
    with recording(tmp_path, 200, STREAM, *script) as (_, recorder):
        with post(recorder) as answer:
            answer.read1()
        assert freed.wait(60)
    assert [each["text"] for each in fixtures_in(tmp_path / "a.json")] == saved


def test_no_key_or_header_is_saved_even_if_the_upstream_echoes_it(tmp_path, caplog, monkeypatch):
    secrets = [KEY, "sk-1234", "query-9d8c7b6a", "path0a1b2c3d4e5f", "crumb-5e4d3c2b", "pass-w0rd"]
    headers = {
        "x-api-key": secrets[0],
        "api-key": secrets[1],
        "cookie": f"a=b; session={secrets[4]}",
        "authorization": "Basic " + base64.b64encode(f"me:{secrets[5]}".encode()).decode(),
        "x-team": "blue-team",
    }
    echo = " ".join(secrets)
    call = {"index": 0, "function": {"name": "f", "arguments": json.dumps({echo: echo})}}
    # Each key is split between chunks.
    script = [chunk({"content": echo[at : at + 3], "reasoning": echo[at : at + 3]}) for at in range(0, len(echo), 3)]
    script += [chunk({"tool_calls": [call]}, "tool_calls"), DONE]
    body = {"messages": user(f"Is {KEY} mine?"), "stop": KEY, "api_key": "in-the-body"}
    body["tools"] = [{"type": "mcp", "authorization": "of-a-tool"}]
    sent_back = STREAM | {"set-cookie": "their-cookie", "x-request-id": "req_theirs"}
    with recording(tmp_path, 200, sent_back, *script, prefix=f"/{secrets[3]}") as (real, recorder):
        # Nor may a proxy see the keys of a server on loopback. One would be sent the whole address as its path.
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{real.server_port}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        with post(recorder, f"{CHAT}?key={secrets[2]}", headers, **body) as answer:
            assert answer.read() == b"".join(script)
        assert (answer.headers["x-request-id"], answer.headers["set-cookie"]) == ("req_theirs", None)
    ((path, seen, _),) = real.seen
    assert (path, {name: seen[name] for name in headers}) == (f"/{secrets[3]}{CHAT}?key={secrets[2]}", headers)
    kept = (tmp_path / "a.json").read_text(encoding="utf-8") + caplog.text
    others = ["blue-team", "their-cookie", "req_theirs", "127.0.0.1", "in-the-body", "of-a-tool"]
    assert [word for word in secrets + others if word in kept] == []
    with server(fixtures=tmp_path / "a.json", strict=True) as replay, post(replay, CHAT, headers, **body) as answer:
        assert json.load(answer)["choices"][0]["message"]["content"] == " ".join(["[hidden]"] * 6)


@pytest.mark.parametrize(
    ("path", "script", "reason"),
    [
        (CHAT, [429, {"retry-after": "3"}, b'{"error": {"message": "Slow"}}'], "the upstream answered 429"),
        (CHAT, [200, {}, b'{"error": {"message": "Oops"}}'], "the upstream sent an error"),
        (CHAT, [200, {"content-type": "text/html"}, b"<p>Log in"], "not a JSON object"),
        (CHAT, [200, {}, json.dumps({"choices": KEY * 9}).encode()], "answer.choices must be a list."),
        (CHAT, [200, {}, b"{}"], "the answer is unfinished"),
        (CHAT, [200, {}, whole(content=None, refusal="No")], "cannot hold its 'refusal'"),
        (CHAT, [200, STREAM, chunk({"content": "A"}), DONE], "the answer is unfinished"),
        (CHAT, [200, STREAM, chunk({}, "stop"), b'data: {"error": "Oops"}\n\n', DONE], "the upstream sent an error"),
        (MESSAGES, [200, STREAM, b'event: error\ndata: {"type": "error"}\n\n'], "the upstream sent an error"),
        (MESSAGES, [200, {}, b'{"content": [{"type": "server_tool_use"}]}'], "cannot hold its 'server_tool_use"),
        ("/v1/responses", [200, {}, b"{}"], "id is required"),
        ("/v1/embeddings", [200, {}, b'{"data": [{"embedding": [[1]]}]}'], "embedding must be"),
        ("/v1/completions", [200, {}, whole()], "the mock cannot read the request: prompt must be"),
    ],
)
def test_what_is_no_good_answer_is_passed_on_untouched_and_not_saved(tmp_path, caplog, path, script, reason):
    with recording(tmp_path, *script) as (_, recorder), post(recorder, path, input="a") as answer:
        assert (answer.status, answer.read()) == (script[0], b"".join(script[2:]))
        assert {name: answer.headers[name] for name in script[1]} == script[1]
    assert [reason in line for line in caplog.messages] == [True]
    assert (list(tmp_path.iterdir()), recorder.requests[0].status) == ([], script[0])


@pytest.mark.parametrize("ending", [[CUT], [], [chunk({}, "stop"), CUT]])
def test_a_stream_that_breaks_off_upstream_breaks_off_for_the_client(tmp_path, caplog, ending):
    with (
        recording(tmp_path, 200, STREAM, chunk({"content": "A"}), *ending) as (_, recorder),
        post(recorder) as answer,
        pytest.raises(http.client.IncompleteRead) as cut,
    ):
        answer.read()
    assert cut.value.partial.startswith(chunk({"content": "A"}))
    assert (list(tmp_path.iterdir()), len(caplog.messages)) == ([], 1)


@pytest.mark.parametrize(
    ("script", "words"),
    [([307, {"location": f"/elsewhere?{KEY}"}], "a redirect (307)"), ([200, {}, b'{"cho', CUT], "broke off")],
)
def test_a_redirect_or_half_a_body_is_a_bad_gateway(tmp_path, script, words):
    with recording(tmp_path, *script) as (real, recorder), post(recorder) as answer:
        message = json.load(answer)["error"]["message"]
    assert (answer.status, answer.headers["location"], len(real.seen)) == (502, None, 1)
    assert words in message
    assert list(tmp_path.iterdir()) == []


def test_a_dead_upstream_is_named_without_its_path(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        with (
            server(record=tmp_path / "a.json", upstream=f"{url}/{KEY}") as recorder,
            post(recorder, MESSAGES) as answer,
        ):
            error = json.load(answer)["error"]
    words = f"The mock's upstream at {url} gave no answer (connection refused)."
    assert (answer.status, error) == (502, {"type": "api_error", "message": words})


def test_an_upstream_that_is_the_mock_itself_does_not_loop(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with (
        server(record=tmp_path / "a.json", upstream=f"http://127.0.0.1:{port}", port=port) as mock,
        post(mock) as answer,
    ):
        assert (answer.status, len(mock.requests)) == (508, 2)
        assert "is the mock itself" in json.load(answer)["error"]["message"]


def test_calls_and_odd_text_replay_to_the_letter(tmp_path):
    calls = [{"name": "f", "arguments": '{"a":1,\n"b":2}'}, {"name": "g", "arguments": '{"cut'}]
    text = "é\ud83d\u2028\0" + "long" * 1000
    script = [chunk({"content": text}), *(chunk({"tool_calls": [{"function": call}]}) for call in calls)]
    with recording(tmp_path, 200, STREAM, *script, chunk({}, "eos")) as (_, recorder):
        for ending in "ab":
            with post(recorder, messages=user(text + ending)) as answer:
                answer.read()
    body = {"messages": user(text + "a"), "max_tokens": 9}
    (choice,) = ask(CHAT, body, fixtures=tmp_path / "a.json", strict=True).json["choices"]
    assert (choice["message"]["content"], choice["finish_reason"]) == (text, "eos")
    assert [call["function"] for call in choice["message"]["tool_calls"]] == calls
    one, other = fixtures_in(tmp_path / "a.json")
    assert one["match"] != other["match"]


def test_a_vector_replays_whole_where_the_upstream_ignored_dimensions(tmp_path):
    body = {"input": "a", "dimensions": 2}
    script = 200, {}, b'{"data": [{"embedding": [0.1, 2, 3]}]}'
    with recording(tmp_path, *script) as (_, recorder), post(recorder, "/v1/embeddings", **body) as answer:
        answer.read()
    replayed = ask("/v1/embeddings", body | {"max_tokens": 9}, fixtures=tmp_path / "a.json", strict=True)
    assert replayed.json["data"][0]["embedding"] == [0.1, 2, 3]


@pytest.mark.parametrize("checked", [True, False])
def test_it_warns_of_a_request_that_the_replay_will_refuse(tmp_path, caplog, checked):
    orphan = [{"role": "tool", "tool_call_id": "a", "content": "b"}]
    with (
        recording(tmp_path, 200, {}, whole(content="A"), check_requests=checked) as (_, recorder),
        post(recorder, messages=orphan) as answer,
    ):
        assert (answer.status, len(fixtures_in(tmp_path / "a.json"))) == (200, 1)
    assert ["will refuse" in line for line in caplog.messages] == [True] * checked


def test_events_are_the_same_wherever_the_bytes_are_cut():
    data = ": hi\r\nevent: é\r\ndata: 😀\r\ndata: b\r\n\r\ndata:c\n\n\ndata: d".encode()
    chance = random.Random(0)
    for _ in range(200):
        reader, cuts = EventReader(), sorted(chance.sample(range(len(data)), 6))
        parts = [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        events = [event for part in parts for event in reader.feed(part)] + reader.end()
        assert events == [("é", "😀\nb"), (None, "c"), (None, "d")]


def test_any_json_is_read_or_refused_in_one_line():
    keys = ["choices", "delta", "message", "tool_calls", "function", "name", "arguments", "index", "finish_reason"]
    keys += ["content", "type", "text", "content_block", "stop_reason", "output", "status", "id", "response", "item"]
    keys += ["data", "embedding", "usage", "input"]
    words = ["text", "tool_use", "message", "reasoning", "function_call", "completed", "stop", "content_block_start"]
    words += ["content_block_delta", "message_delta", "response.completed", "response.output_item.done"]
    chance, refused = random.Random(0), 0

    def value(depth):
        kind = chance.randrange(4) if depth else 3
        if kind < 2:
            return {key: value(depth - 1) for key in chance.sample(keys, 6)}
        return [value(depth - 1)] if kind == 2 else chance.choice([None, 0, -1, 1.5, True, *words])

    for _ in range(300):
        text = json.dumps({key: value(3) for key in chance.sample(keys, 8)})
        for reader in READERS.values():
            for answer, feed in ((reader(), "feed_body"), (reader(), "feed_event")):
                try:
                    getattr(answer, feed)(text)
                    assert not answer.is_complete(1) or answer.fixtures()
                except InferplanError as error:
                    refused += "\n" not in str(error)
    assert 300 < refused < 3000
