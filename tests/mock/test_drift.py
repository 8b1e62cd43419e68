import json
import math
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from inferplan.cli import main
from inferplan.mock import MockServer, anthropic_api, openai_api
from inferplan.mock.drift import probes, shapes
from inferplan.mock.drift.check import check_drift
from inferplan.mock.drift.client import Client, Event, Response
from inferplan.mock.drift.packages import check_response

EXAMPLE = Path(__file__).parents[2] / "examples" / "fixtures.json"
PROBES = {probe.name: probe for probe in (*probes.PORTABLE, *probes.MOCK_ONLY)}
KEY = "sk-proj-Zq81xT4mWv0LpN7c"
GONE = object()


@pytest.fixture(scope="module")
def server():
    with MockServer(speed=math.inf) as running:
        yield running


@contextmanager
def endpoint(answer):
    """A server of our own on loopback. `answer` takes the request's handler and gives (status, headers, text)."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
            seen.append(self.headers)
            status, headers, text = answer(self)
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(text.encode())

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.server_port}", seen
        finally:
            listener.shutdown()


def test_the_mock_and_the_example_have_not_drifted(capsys):
    status = main(["drift", "--fixtures", str(EXAMPLE), "--json"])
    report = json.loads(capsys.readouterr().out)
    assert (report["differences"], report["drifted"], report["fixtures"], status) == ([], False, 6, 0)
    assert report["events"] > report["responses"] > 100


@pytest.mark.parametrize(
    ("case", "steps", "value", "path", "problem"),
    [
        ("chat", ["id"], GONE, "id", "missing"),
        ("chat", ["created"], "17", "created", "wrong type: it is a string"),
        ("chat", ["usage", "total_tokens"], True, "usage.total_tokens", "wrong type: it is a boolean"),
        ("chat", ["choices", 0, "finish_reason"], "done", "choices[0].finish_reason", "unknown value 'done'"),
        ("chat", ["choices", 0, "finish_reason"], None, "choices[0].finish_reason", "unknown value null"),
        ("chat", ["usgae"], {}, "usgae", "unknown key; nearest: usage"),
        ("chat", ["choices"], {}, "choices", "wrong type"),
        (
            "chat tool call",
            ["choices", 0, "message", "tool_calls", 0, "function", "arguments"],
            {},
            "choices[0].message.tool_calls[0].function.arguments",
            "wrong type",
        ),
        ("chat, streamed", [1, "choices", 0, "delta", "contnet"], "", "chunk.choices[0].delta.contnet", "unknown key"),
        ("completion, streamed", [0, "object"], "chat.completion", "chunk.object", "unknown value"),
        ("message", ["usage", "input_tokens"], GONE, "usage.input_tokens", "missing"),
        ("message", ["content", 0, "type"], "prose", "content[0].type", "unknown value 'prose'"),
        ("message, streamed", [3, "index"], "0", "content_block_delta.index", "wrong type"),
        ("message, streamed", [-2, "delta", "stop_reason"], "stop", "message_delta.delta.stop_reason", "unknown value"),
        ("Anthropic's models", ["data", 0, "created_at"], "today", "data[0].created_at", "wrong type"),
        ("message without messages", ["error", "type"], "bad", "error.type", "unknown value"),
        ("chat without messages", ["error", "message"], GONE, "error.message", "missing"),
        ("response", ["parallel_tool_calls"], GONE, "parallel_tool_calls", "missing"),
        ("response tool call", ["output", 0, "arguments"], {}, "output[0].arguments", "wrong type"),
        ("response, streamed", [4, "logprobs"], GONE, "response.output_text.delta.logprobs", "missing"),
        ("response, streamed", [4, "sequence_number"], 3, "stream", "its events are not numbered"),
        ("embeddings", ["data", 1, "embedding", 5], "0.1", "data[1].embedding[5]", "wrong type"),
        ("packed embedding", ["data", 0, "embedding"], "AAA=", "data", "its vectors are not"),
        ("packed embedding", ["usage"], GONE, "usage", "missing"),
        ("thinking", ["content", 0, "signature"], GONE, "content[0].signature", "missing"),
        ("chat reasoning", ["choices", 0, "message", "thoughts"], "", "choices[0].message.thoughts", "unknown key"),
        ("tokens", ["count"], GONE, "count", "missing"),
    ],
)
def test_each_damage_is_caught_at_its_path(server, case, steps, value, path, problem):
    response = Client(server.url).send(PROBES[case], "m")
    owner = response.body or [event.data for event in response.events]
    for step in steps[:-1]:
        owner = owner[step]
    if value is GONE:
        del owner[steps[-1]]
    else:
        owner[steps[-1]] = value
    (finding,) = check_response(PROBES[case], response)
    assert finding.path == path
    assert finding.problem.startswith(problem)


@pytest.mark.parametrize(
    ("case", "lost"),
    [
        ("message, streamed", 1),
        ("message, streamed", -1),
        ("chat, streamed", -1),
        ("response, streamed", 3),
        ("response, streamed", -1),
    ],
)
def test_a_lost_event_is_caught(server, case, lost):
    response = Client(server.url).send(PROBES[case], "m")
    del response.events[lost]
    assert [finding.path for finding in check_response(PROBES[case], response)] == ["stream"]


def test_the_probes_reach_every_route_and_bring_out_every_event(server):
    served = Client(server.url).send(PROBES["unknown route"], "m").body["error"]["message"].split("It serves ")[1]
    probed = {probe.path.replace(probes.STORED_ID, "ID") for probe in (*PROBES.values(), *probes.OF_THE_STORE)}
    assert set(served.rstrip(".").split(", ")) - probed == {"/health", "/metrics"}
    streams = [probe for probe in PROBES.values() if probe.streams and probe.path == probes.RESPONSES]
    seen = {event.name for probe in streams for event in Client(server.url).send(probe, "m").events}
    texts = (
        "output_text",
        "reasoning_text",
        "reasoning_summary_text",
        "function_call_arguments",
        "custom_tool_call_input",
    )
    expected = ["created", "in_progress", "completed", "incomplete"]
    expected += [f"{name}.{end}" for name in texts for end in ("delta", "done")]
    expected += [
        f"{name}.{end}"
        for name in ("output_item", "content_part", "reasoning_summary_part")
        for end in ("added", "done")
    ]
    assert seen == {f"response.{name}" for name in expected}


def test_drift_in_the_mock_itself_fails_the_command(monkeypatch, capsys):
    monkeypatch.setitem(anthropic_api._STOP_REASONS, "stop_sequence", "stopped")
    monkeypatch.setattr(openai_api, "listed", lambda entry: {"object": "list", "date": [entry]})
    assert main(["drift"]) == 1
    printed = capsys.readouterr().out
    assert "stop_reason: unknown value 'stopped'" in printed
    assert "data: missing" in printed


def test_drift_in_a_fixture_names_it(tmp_path):
    fixtures = [
        {"text": "fine"},
        {"match": {"api": "openai"}, "text": "a", "openai": {"finish_reason": "filtered"}},
        {"error": {"status": 400}, "anthropic": {"type": "oops"}},
        {"match": {"api": "responses"}, "text": "a", "responses": {"status": "done"}},
    ]
    path = tmp_path / "mine.json"
    path.write_text(json.dumps({"format_version": 1, "fixtures": fixtures}), encoding="utf-8")
    found = {(each.case.removeprefix(f"{path}, ").split(":")[0], each.path) for each in check_drift([path]).differences}
    assert found == {
        ("fixtures[1]", "choices[0].finish_reason"),
        ("fixtures[1]", "chunk.choices[0].finish_reason"),
        ("fixtures[2]", "error.type"),
        ("fixtures[3]", "status"),
        ("fixtures[3]", "response.completed.response.status"),
    }


def test_another_mock_has_the_same_shapes(server):
    drift = check_drift(against=f"{server.url}/v1/")
    assert (drift.differences, drift.skipped, drift.compared) == ((), {}, len(probes.PORTABLE))


def test_a_model_that_only_chats_and_runs_out_of_tokens_is_no_drift():
    refusal = {"match": {"api": "embeddings"}, "error": {"status": 403}}
    with MockServer(speed=math.inf, output_tokens=300, fixtures=[refusal]) as live:
        drift = check_drift(against=live.url, api="openai")
    assert (drift.drifted, set(drift.skipped)) == (False, {"embeddings", "response", "response, streamed"})


def test_shapes_tell_what_would_break_a_client_from_what_would_not():
    def shape(body):
        return shapes.shape_of(Response(200, None, [Event(None, body)]))

    mock = {"object": "a", "n": 1, "usage": {"x": 1}, "hint": None, "list": [{"id": "a"}], "text": "one"}
    live = {"object": "b", "n": "1", "timings": {"y": 1}, "list": [{"id": "b"}, {"id": 5}], "text": "two"}
    assert {finding.path: finding.drift for finding in shapes.compare(shape(mock), shape(live))} == {
        "chunk.object": True,
        "chunk.n": True,
        "chunk.usage": True,
        "chunk.hint": False,
        "chunk.list[].id": False,
        "chunk.timings": False,
    }


def echo(status):
    def answer(request):
        parts = [KEY, KEY[:9] + "***", KEY[-8:].upper(), f"[{KEY}]"]
        body = dict.fromkeys(parts, KEY) | {"object": KEY, "content": [{"type": KEY}], "error": {"message": KEY}}
        text = json.dumps(body).replace("Zq", "\\u005aq")
        if b'"stream": true' in request.body:
            return status, {"content-type": "text/event-stream"}, f"event: {KEY}\ndata: {text}\n\ndata: {text}\n\n"
        return status, {"x-echo": KEY}, text

    return answer


@pytest.mark.parametrize(("status", "form", "expected"), [(200, [], 1), (200, ["--json"], 1), (401, [], 2)])
def test_a_key_is_sent_and_never_printed(monkeypatch, capsys, status, form, expected):
    monkeypatch.setenv("MY_KEY", KEY)
    with endpoint(echo(status)) as (url, seen):
        assert main(["drift", "--against", url, "--model", "m", "--key-env", "MY_KEY", *form]) == expected
    assert seen[0]["authorization"] == f"Bearer {KEY}"
    printed = "".join(capsys.readouterr()).lower()
    assert ("[hidden]" if status == 200 else "refused the key") in printed
    assert not any(KEY[at : at + 6].lower() in printed for at in range(len(KEY) - 5))


def test_a_redirect_is_not_followed(monkeypatch, capsys):
    monkeypatch.setenv("MY_KEY", KEY)
    with (
        endpoint(echo(200)) as (elsewhere, reached),
        endpoint(lambda request: (302, {"location": f"{elsewhere}/?{KEY}"}, "")) as (url, _),
    ):
        assert main(["drift", "--against", url, "--key-env", "MY_KEY"]) == 2
    error = capsys.readouterr().err
    assert (reached, "never followed" in error, KEY in error) == ([], True, False)


def test_no_key_is_sent_unless_named_and_a_server_with_no_routes_is_not_a_pass(monkeypatch, capsys):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    with endpoint(lambda request: (404, {}, "no")) as (url, seen):
        assert main(["drift", "--against", url, "--model", "m"]) == 2
    assert "generated nothing" in capsys.readouterr().err
    assert not any(KEY in str(headers) for headers in seen)


@pytest.mark.parametrize("form", ["http://me:{key}@{address}", "http://{address}/?key={key}", "{key}"])
def test_a_key_in_the_wrong_place_is_refused_unquoted(server, capsys, form):
    assert main(["drift", "--against", form.format(key=KEY, address=server.url.removeprefix("http://"))]) == 2
    assert main(["drift", "--against", server.url, "--key-env", KEY]) == 2
    assert KEY not in "".join(capsys.readouterr())
