"""Starting and stopping: as a context manager, as a pytest fixture and as a command."""

import http.client
import json
import logging
import math
import os
import signal
import socket
import subprocess
import sys
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from mock_harness import COMPLETIONS, Metrics, deployment

import inferplan.mock
from inferplan import InferplanError
from inferplan.cli import main
from inferplan.mock import MockServer

ENDLESS = {"prompt": "a", "max_tokens": 100_000, "ignore_eos": True, "stream": True}


def send(url, path, body=None):
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)
    connection.request("POST" if body else "GET", path, json.dumps(body) if body else None, {"connection": "close"})
    return closing(connection.getresponse())


def test_the_public_names():
    assert inferplan.mock.__all__ == ["MockServer", "RecordedRequest"]
    public = [name for name in dir(MockServer) if not name.startswith("_")]
    assert public == ["add_fixture", "max_model_len", "model", "requests", "url"]


def test_it_listens_on_loopback_and_stops_with_a_stream_open(caplog):
    with caplog.at_level(logging.INFO), MockServer() as server:
        assert server.url.startswith("http://127.0.0.1:")
        stream = send(server.url, COMPLETIONS, ENDLESS).thing
        assert stream.readline().startswith(b"data: ")
    with closing(stream), pytest.raises((http.client.IncompleteRead, ConnectionError)):
        stream.read()
    assert [record for record in caplog.records if record.name != "inferplan.mock"] == []
    assert [request.body for request in server.requests] == [ENDLESS]


def test_a_closed_socket_frees_the_slot():
    with MockServer(deployment(max_num_seqs=1), speed=20) as server:
        with send(server.url, COMPLETIONS, ENDLESS) as stream:
            stream.readline()
        with send(server.url, COMPLETIONS, {"prompt": "b"}) as answer:
            assert answer.status == 200
        with send(server.url, "/metrics") as page:
            assert Metrics(page.read().decode())("vllm:request_success_total", finished_reason="abort") == 1


def test_added_fixtures_come_first_and_in_order():
    with MockServer(speed=math.inf, fixtures=[{"text": "given"}]) as server:
        server.add_fixture(text="first", times=1)
        server.add_fixture(text="second", times=1)
        for expected in ("first", "second", "given"):
            with send(server.url, COMPLETIONS, {"prompt": "a"}) as answer:
                assert json.load(answer)["choices"][0]["text"] == expected
        with pytest.raises(InferplanError, match="unknown key 'txt'"):
            server.add_fixture(txt="a")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--speed", "0"], "--speed must be a number from 0.001"),
        (["--speed", "nan"], "--speed must be"),
        (["--port", "70000"], "--port must be"),
        (["--faults", "cut"], "--faults takes NAME=SHARE"),
        (["--faults", "fire=0.1"], "--faults must be one of rate-limit"),
        (["--faults", "cut=0.6", "--faults", "stall=0.6"], "add up to more than 1"),
        (["--fixtures", "absent.json"], "cannot read absent.json"),
        (["--record", "a.json"], "--record needs --upstream; to replay a file, give it as --fixtures"),
        (["--cors-origins", "http://a.test,*"], "--cors-origins must name each origin in full"),
        (["--requests-per-minute", "0"], "--requests-per-minute must be"),
        (["--retry-after-s", "-0.5"], "--retry-after-s must be a number from 0"),
        (["--replicas", "300"], "at most 256 replicas"),
    ],
)
def test_bad_flags_get_one_line(capsys, flags, words):
    assert main(["mock", "llama-3.1-8b", "--on", "h100", *flags]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line


def test_a_port_in_use_gets_one_line(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert main(["mock", "llama-3.1-8b", "--on", "h100", "--port", str(port)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert f"port {port} is in use" in line


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send these signals to one child")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_command_prints_its_address_and_stops_cleanly(number):
    program = "import sys, inferplan.cli; sys.exit(inferplan.cli.main())"
    command = [sys.executable, "-c", program, "mock", "llama-3.1-8b", "--on", "h100", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8") as process:
        try:
            with send(process.stdout.readline().split()[-1], COMPLETIONS, ENDLESS) as stream:
                stream.readline()
                process.send_signal(number)
                errors = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 0
    assert [line for line in errors.splitlines() if "cannot keep pace" not in line] == []


PROJECT = """
import os, sys, urllib.request
import pytest

pytestmark = pytest.mark.inferplan_mock(served_model_name="module", max_queue=5)

def test_nothing_is_imported_until_it_is_used():
    assert sorted(name for name in sys.modules if name.startswith(("inferplan", "uvicorn", "numpy"))) == [
        "inferplan", "inferplan.errors", "inferplan.mock", "inferplan.mock.plugin", "inferplan.notes"
    ]

def test_without_the_extra(request, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(Exception, match=r'pip install "..web."'):
        request.getfixturevalue("inferplan_mock")

@pytest.mark.inferplan_mock(served_model_name="mine")
def test_it_serves(inferplan_mock):
    assert os.environ["ANTHROPIC_BASE_URL"] == inferplan_mock.url
    assert os.environ["OPENAI_API_KEY"] == "mock"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert b'"mine"' in direct.open(os.environ["OPENAI_BASE_URL"] + "/models").read()
    assert [request.path for request in inferplan_mock.requests] == ["/v1/models"]

@pytest.mark.inferplan_mock(record="a.json", upstream="http://127.0.0.1:1")
def test_an_upstream_gets_the_real_key(inferplan_mock):
    assert (os.environ["OPENAI_API_KEY"], os.environ["ANTHROPIC_API_KEY"]) == ("real", "mock")
"""


def test_the_fixture_in_another_project(tmp_path):
    (tmp_path / "test_app.py").write_text(PROJECT, encoding="utf-8")
    command = [sys.executable, "-m", "pytest", "-p", "inferplan.mock.plugin", "--strict-markers"]
    environment = os.environ | {
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "OPENAI_API_KEY": "real",
        "ANTHROPIC_API_KEY": "",
    }
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8")
    assert "4 passed" in result.stdout, result.stdout
