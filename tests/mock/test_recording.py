"""Recording from one server, and replaying once it has stopped."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from mock_harness import CHAT, ask, ask_all, deployment, user
from mock_recording import SCHEMA, chat, clients, completion, fixtures_in, message, response, results_for, server

from inferplan import InferplanError, Workload, simulate

# The openai package marks its completions as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
FLAT_TOOLS = [{"type": "function", "name": "weather", "parameters": SCHEMA}]
THINKING = {
    "max_tokens": 2000,
    "thinking": {"type": "enabled", "budget_tokens": 1024},
    "tools": [{"name": "weather", "input_schema": SCHEMA}],
}
UPSTREAM_FIXTURES = [
    {"match": {"user": "again"}, "times": 1, "text": "One."},
    {"match": {"user": "again"}, "times": 1, "text": "Two."},
    {"match": {"user": "again"}, "text": "Three."},
    {
        "match": {"user": "forbidden"},
        "text": "No",
        "openai": {"finish_reason": "content_filter"},
        "anthropic": {"stop_reason": "refusal"},
        "responses": {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}},
    },
    {
        "match": {"user": "both"},
        "text": "Hm.",
        "tool_calls": [{"name": "weather", "arguments": {"city": "Tromsø"}}] * 2,
    },
]


def upstream():
    """Its seed is not the replay's, so equal filler can only have come from the recording."""
    return server(seed=7, output_tokens=9, reasoning_tokens=5, fixtures=UPSTREAM_FIXTURES)


def everything(url, stream):
    said = []
    with clients(url) as (gpt, claude):
        # The same last message, and one within another.
        history = []
        for text in ("yes", "yes", "yes please"):
            history += user(text)
            said.append(chat(gpt, stream, history))
        said += [chat(gpt, stream, user(text)) for text in ("yes please", "again", "again", "again", "forbidden")]
        said += [chat(gpt, stream, user("yes"), **more) for more in ({"n": 3}, {"max_tokens": 4}, {"stop": " "})]
        for history in (user("weather"), user("both")):
            said += [chat(gpt, stream, history, tools=TOOLS, reasoning_effort="medium") for _ in range(2)]
        said.append(chat(gpt, stream, user("weather"), tools=TOOLS, max_tokens=3))
        said += [completion(gpt, stream, prompt, n=2) for prompt in ("yes", ["a", "b"], [1, 2, 3])]

        for history in (user("weather"), user("both")):
            said += [message(claude, stream, history, **THINKING) for _ in range(2)]
        said += [message(claude, stream, user(text), max_tokens=5) for text in ("yes", "forbidden")]
        said.append(message(claude, stream, user("yes"), max_tokens=50, stop_sequences=[" "]))

        more = {"tools": FLAT_TOOLS, "reasoning": {"effort": "medium", "summary": "auto"}}
        for text in ("weather", "the weather"):
            first, called = response(gpt, stream, text, **more)
            said += [first, response(gpt, stream, results_for(called), previous_response_id=called.id, **more)[0]]
        said.append(response(gpt, stream, "forbidden")[0])
        said.append(response(gpt, stream, "yes", max_output_tokens=16, extra_body={"ignore_eos": True})[0])

        for more in ({}, {"dimensions": 4, "encoding_format": "float"}):
            said.append([each.embedding for each in gpt.embeddings.create(model="m", input=["a", "b"], **more).data])
    return said


@pytest.mark.parametrize("stream", [False, True])
def test_every_api_replays_what_it_recorded_streamed_or_not(tmp_path, caplog, stream):
    path = tmp_path / "recorded.json"
    with upstream() as real, server(record=path, upstream=real.url) as recorder:
        recorded = everything(recorder.url, stream)
    assert len(real.requests) == len(recorder.requests) == len(recorded)
    assert [choices[0]["text"] for choices in recorded[4:7]] == ["One.", "Two.", "Three."]
    assert len({choices[0]["text"] for choices in recorded[:4]}) == 4
    assert caplog.messages == []
    with server(fixtures=path, strict=True) as replay:
        assert everything(replay.url, not stream) == recorded
        with clients(replay.url) as (gpt, _):
            assert chat(gpt, stream, user("again"))[0]["text"] == "Three."


def test_a_second_recording_keeps_the_first_and_goes_on_from_it(tmp_path):
    path = tmp_path / "recorded.json"
    written = {"note": "é", "match": {"user": "mine"}, "text": "Mine."}
    path.write_text(json.dumps({"format_version": 1, "note": "Kept.", "fixtures": [written]}), encoding="utf-8")

    def talk(url, turns):
        with clients(url) as (gpt, claude):
            history, more = user("weather"), {"tools": FLAT_TOOLS, "reasoning": {"effort": "medium"}}
            said = [chat(gpt, False, user(text))[0]["text"] for text in ["mine", *["again"] * turns]]
            said += [message(claude, False, history, **THINKING) for _ in range(turns)]
            first, called = response(gpt, False, "weather", **more)
            if turns > 1:
                said.append(response(gpt, False, results_for(called), previous_response_id=called.id, **more)[0])
                items = [*user("weather"), *called.output, *results_for(called), *user("And?")]
                said.append(response(gpt, False, items, **more)[0])
            return [first, *said]

    with upstream() as real, server(record=path, upstream=real.url) as recorder:
        talk(recorder.url, 1)
    before = fixtures_in(path)
    with upstream() as real, server(record=path, upstream=real.url) as recorder:
        recorded = talk(recorder.url, 2)
    assert [(request.path, request.status) for request in real.requests] == [
        (f"/v1/{route}", 200) for route in ("chat/completions", "messages", "responses", "responses")
    ]
    sent = json.dumps([request.body for request in real.requests])
    assert [word for word in ("signature", "encrypted_content", "previous_response_id", '"fc_') if word in sent] == []
    assert (before[0], len(before), fixtures_in(path)[:4]) == (written, 4, before)
    assert json.loads(path.read_text(encoding="utf-8"))["note"] == "Kept."
    with server(fixtures=path, strict=True) as replay:
        assert talk(replay.url, 2) == recorded


def test_two_recorders_and_an_editor_share_a_file(tmp_path, caplog):
    path = tmp_path / "recorded.json"
    with (
        upstream() as real,
        server(record=path, upstream=real.url) as one,
        server(record=path, upstream=real.url) as two,
        clients(one.url) as (first, _),
        clients(two.url) as (second, _),
    ):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda number: completion([first, second][number % 2], False, f"{number}"), range(20)))
        assert sorted(int(each["match"]["conversation"][0][8:]) for each in fixtures_in(path)) == list(range(20))
        path.write_text('{"format_version": 1, "fixtures": [{"text": "edi', encoding="utf-8")
        completion(first, False, "lost")
        assert path.read_text(encoding="utf-8").endswith("edi")
        assert "was not recorded" in caplog.text
        path.write_text('{"format_version": 1, "fixtures": [{"text": "edited"}]}', encoding="utf-8")
        completion(first, False, "kept")
    assert [each["text"] == "edited" for each in fixtures_in(path)] == [True, False]
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send these signals to one child")
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_an_answer_that_the_client_has_survives_the_command(tmp_path, name):
    path = tmp_path / "recorded.json"
    program = "import sys, inferplan.cli; sys.exit(inferplan.cli.main())"
    with server(speed=1, output_tokens=3) as real:
        flags = ["--on", "h100", "--port", "0", "--record", path, "--upstream", f"{real.url}/v1"]
        command = [sys.executable, "-c", program, "mock", "llama-3.1-8b", *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8") as process:
            try:
                with clients(process.stdout.readline().split()[-1]) as (gpt, _):
                    endless = {"max_tokens": 99_999, "stream": True, "extra_body": {"ignore_eos": True}}
                    with gpt.completions.create(model="m", prompt="a", **endless) as unfinished:
                        next(unfinished)
                        (said,) = chat(gpt, True, user("Hi"))
                        process.send_signal(getattr(signal, name))
                        errors = process.communicate(timeout=60)[1]
            finally:
                process.kill()
    assert [each["text"] for each in fixtures_in(path)] == [said["text"]]
    assert "Traceback" not in errors


@pytest.mark.parametrize("hardware", ["h100", "l40s"])
def test_a_replay_has_the_timing_of_its_deployment(hardware):
    fixture = {"text": "Supercalifragilistic expialidocious", "finish": "stop", "output_tokens": 40}
    body = {"messages": user("Hi"), "stream": True}
    answer = ask(CHAT, body, deployment(hardware), fixtures=[fixture], speed=1)
    expected = simulate(deployment(hardware), Workload(9, 40, users=1, requests=1))
    assert len(answer.token_times_s) == 40
    assert answer.tpot_s * 1000 == pytest.approx(expected.tpot_ms.mean, rel=1e-3)


def test_a_finished_answer_is_whole_in_any_number_of_tokens():
    chance = random.Random(0)

    def text():
        return "".join(chance.choices(["a", " word", "\n", "é", "😀", "{", "123"], k=chance.randrange(12)))

    fixtures = [
        {"times": 1, "reasoning": text(), "text": text(), "finish": "stop", "output_tokens": chance.randrange(6, 60)}
        | {"tool_calls": [{"name": "f", "input": text()} for _ in range(chance.randrange(3))]}
        for _ in range(100)
    ]
    body = {"messages": user("a"), "max_tokens": 2, "stop": "a"}
    for fixture, answer in zip(fixtures, ask_all([(CHAT, body)] * 100, fixtures=fixtures), strict=True):
        said = answer.json["choices"][0]["message"]
        calls = [tuple(call["function"].values()) for call in said.get("tool_calls", [])]
        assert (said.get("reasoning") or "", said["content"] or "") == (fixture["reasoning"], fixture["text"])
        assert calls == [tuple(call.values()) for call in fixture["tool_calls"]]
        assert answer.json["usage"]["completion_tokens"] == fixture["output_tokens"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"upstream": None}, "record needs upstream"),
        ({"record": None}, "upstream needs record"),
        ({"upstream": "http://me:hunter2@127.0.0.1:1"}, "without a user, a password or a query$"),
        ({"upstream": "http://127.0.0.1:1?key=hunter2"}, "without a user, a password or a query$"),
        ({"upstream": "127.0.0.1:1"}, "must be an address such as"),
        ({"record": "absent/a.json"}, "its folder does not exist"),
        ({"record": "."}, "it is not a file"),
        ({"record": "notes.txt"}, "notes.txt, line 1: not valid JSON"),
        ({"record": True}, "must be a file's path"),
        ({"strict": True}, "strict has no effect"),
        ({"faults": {"cut": 0.1}}, "faults has no effect"),
        ({"tokens_per_minute": 5}, "tokens_per_minute has no effect"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_sent(tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("Mine", encoding="utf-8")
    with pytest.raises(InferplanError, match=words):
        server(**{"record": "a.json", "upstream": "http://127.0.0.1:1"} | arguments)
    assert [(each.name, each.read_text(encoding="utf-8")) for each in tmp_path.iterdir()] == [("notes.txt", "Mine")]


@contextmanager
def llama_server(log):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} --ctx-size 2048 --parallel 2 --threads 1 --embeddings --pooling mean"
    command = [os.environ["INFERPLAN_LLAMA_SERVER"], "--model", os.environ["INFERPLAN_LLAMA_MODEL"], *flags.split()]
    direct, url = urllib.request.build_opener(urllib.request.ProxyHandler({})), f"http://127.0.0.1:{port}"
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            while True:
                assert process.poll() is None, log.read_text(encoding="utf-8")
                with suppress(OSError), direct.open(f"{url}/health"):
                    break
                time.sleep(0.2)
            yield url
        finally:
            process.terminate()


@pytest.mark.skipif(
    not (os.environ.get("INFERPLAN_LLAMA_SERVER") and os.environ.get("INFERPLAN_LLAMA_MODEL")),
    reason="set INFERPLAN_LLAMA_SERVER and INFERPLAN_LLAMA_MODEL",
)
def test_a_real_llama_server_replays_once_it_has_stopped(tmp_path, caplog):
    def talk(url):
        said = []
        with clients(url) as (gpt, claude):
            for stream in (False, True):
                history, turns = [], []
                for text in ("Name a Norwegian city.", "Another.", "Another."):
                    history += user(text)
                    turns += user(text)
                    said += [chat(gpt, stream, history, max_tokens=24), message(claude, stream, turns, max_tokens=12)]
                said.append(chat(gpt, stream, user("Count in Japanese."), max_tokens=10, n=2))
                said.append(completion(gpt, stream, "3.14159", max_tokens=8))
                said.append(response(gpt, stream, "Name a fish.", max_output_tokens=16)[0])
                embedded = gpt.embeddings.create(model="m", input=["a", "b c"], dimensions=8)
                said.append([each.embedding for each in embedded.data])
        return said

    path = tmp_path / "recorded.json"
    with llama_server(tmp_path / "log") as url, server(record=path, upstream=url) as recorder:
        recorded = talk(recorder.url)
    assert caplog.messages == []
    assert recorded[0][0]["text"]
    with server(fixtures=path, strict=True) as replay:
        assert talk(replay.url) == recorded
