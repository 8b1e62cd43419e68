"""Reading metrics from an address. Every server here is the test's own, on loopback."""

import socket
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from time import sleep, time

import pytest
from command_line import run
from metrics_samples import vllm_dump

from inferplan import InferplanError, Workload

TOKEN = "s3cret-t0ken"
DUMP = vllm_dump([(100, 10)] * 200)


@pytest.fixture
def serve(monkeypatch):
    """Starts a server whose `answer(path)` gives (status, headers, pieces of the body). It lists its requests."""
    monkeypatch.setenv("METRICS_TOKEN", TOKEN)

    def start(answer):
        seen = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                seen.append((self.path, self.headers.get("Authorization")))
                status, headers, pieces = answer(self.path)
                self.send_response(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()
                with suppress(OSError):
                    for piece in pieces:
                        self.wfile.write(piece.encode())

            def log_message(self, *_):
                pass

        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}", seen

    with ExitStack() as stack:
        yield start


def only_metrics(text):
    return lambda path: (200, {}, [text()]) if path == "/metrics" else (404, {}, [])


def refusal(address, **options):
    with pytest.raises(InferplanError) as caught:
        Workload.from_metrics(address, **options)
    return str(caught.value)


def test_a_server_gives_its_mean_since_it_started_however_its_address_is_written(serve):
    address, _ = serve(only_metrics(lambda: vllm_dump([(100, 10)] * 200, request_success_created=time() - 400)))
    for spelling in (address, f"{address}/", f"{address}/metrics", f"{address}/v1", address.removeprefix("http://")):
        workload = Workload.from_metrics(spelling)
        assert (workload.rate, workload.stated) == (pytest.approx(0.5, rel=0.02), None)


def test_a_server_is_watched_for_the_window(serve):
    scrapes = count()
    address, _ = serve(only_metrics(lambda: vllm_dump([(100, 10)] * 50 + [(900, 90)] * 7 * next(scrapes))))
    workload = Workload.from_metrics(address, window=0.05)
    assert (workload.count, workload.input_tokens) == (7, 900)
    assert 0 < workload.rate <= 7 / 0.05


def test_a_token_is_sent_and_never_shown(serve, tmp_path):
    address, seen = serve(only_metrics(lambda: DUMP))
    line = f"simulate llama-3.1-8b --on h100 --metrics {address} --token-env METRICS_TOKEN --users 2"
    shown = [*run(line, "--json"), *run(line, "--html", tmp_path / "page.html"), (tmp_path / "page.html").read_text()]
    assert {header for _, header in seen} == {f"Bearer {TOKEN}"}
    assert shown[0] == 0
    assert TOKEN not in repr(shown)


@pytest.mark.parametrize(
    "reply",
    [
        (401, {}, [TOKEN]),
        (302, {"Location": f"/login/{TOKEN}"}, []),
        (200, {}, [f"vllm:request_success_total {'x' * 25}{TOKEN}"]),
        (422, {}, [f'{{"status": "error", "error": "bad header {TOKEN}"}}']),
    ],
)
def test_a_server_that_repeats_the_token_does_not_get_it_printed(serve, reply):
    is_prometheus = reply[0] == 422
    address, _ = serve(lambda path: (200, {}, ['"resultType"']) if is_prometheus and path.endswith("=1") else reply)
    assert TOKEN[:4] not in refusal(address, token_env="METRICS_TOKEN")


def test_a_token_given_in_the_wrong_place_is_not_repeated_or_sent(serve, monkeypatch):
    address, seen = serve(only_metrics(lambda: DUMP))
    monkeypatch.setenv("TWO_LINES", f"{TOKEN}\nHost: other")
    refusals = [
        refusal(address, token_env=TOKEN),
        refusal(address, token_env="TWO_LINES"),
        refusal(address.replace("//", f"//me:{TOKEN}@")),
        refusal(f"{address}/metrics?token={TOKEN}"),
    ]
    assert TOKEN not in repr(refusals)
    assert not seen


def test_a_redirect_is_followed_only_on_the_same_server_and_without_a_token(serve):
    other, seen_there = serve(only_metrics(lambda: DUMP))
    away, _ = serve(lambda path: (307, {"Location": f"{other}/metrics"}, []))
    assert f"redirects to {other}/metrics" in refusal(f"{away}/metrics", token_env="METRICS_TOKEN")
    assert "not followed" in refusal(f"{away}/metrics")
    assert not seen_there

    here, seen = serve(lambda path: (200, {}, [DUMP]) if path == "/metrics/" else (307, {"Location": "/metrics/"}, []))
    assert "not followed" in refusal(f"{here}/metrics", token_env="METRICS_TOKEN")
    assert Workload.from_metrics(f"{here}/metrics").count == 200
    assert [header for path, header in seen if path == "/metrics/"] == [None]


def test_a_silent_server_and_an_endless_answer_time_out(serve):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert "did not answer in 0.1 s" in refusal(f"http://127.0.0.1:{silent.getsockname()[1]}", timeout_s=0.1)
    endless, _ = serve(lambda path: (200, {}, (sleep(0.01) or "#\n" for _ in count())))
    assert "did not answer in 0.1 s" in refusal(f"{endless}/metrics", timeout_s=0.1)


def test_other_failures_name_their_cause(serve, tmp_path):
    cut, _ = serve(lambda path: (200, {"Content-Length": "99999"}, [DUMP]))
    assert "broke off" in refusal(f"{cut}/metrics")
    assert "--enable-metrics" in refusal(serve(lambda path: (404, {}, []))[0])
    assert "give a token" in refusal(serve(lambda path: (403, {}, []))[0])
    odd, _ = serve(lambda path: (200, {}, ['{"status": "success", "data": 5, "resultType": 1}']))
    assert "another form than Prometheus" in refusal(odd)
    assert "keeps no history" in refusal(f"{cut}/metrics", window="7d")
    (tmp_path / "dump").write_text(DUMP)
    assert "is no address" in refusal((tmp_path / "dump").as_uri())
