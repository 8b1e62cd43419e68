"""Deployment files as their readers see them, and stand-ins for replicas. scripts/check_commands.py uses it too."""

import json
import re
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml

from inferplan.answers.launch import fleet_launch
from inferplan.answers.manifests.compose import compose
from inferplan.answers.manifests.kubernetes import kubernetes
from inferplan.physics import set_up

LOOPBACK = "127.0.0.1"


def launch_for(deployment):
    return fleet_launch(set_up(deployment, longest_input=1000, longest_tokens=1200))


def files_for(deployment):
    """The text of the Kubernetes file and of the Compose file."""
    launch = launch_for(deployment)
    return kubernetes(deployment, launch).text, compose(deployment, launch).text


def objects(text, kind):
    return [each for each in yaml.safe_load_all(text) if each["kind"] == kind]


def templates(text):
    """Of every pod, in the file's order: a replica's first machine before its others, and any router last."""
    for each in yaml.safe_load_all(text):
        spec = each.get("spec", {})
        group = spec.get("leaderWorkerTemplate", {})
        yield from filter(None, (spec.get("template"), group.get("leaderTemplate"), group.get("workerTemplate")))


def pods(text):
    return [each["spec"] for each in templates(text)]


def as_kubernetes_runs(container, **variables):
    """A container's words, after Kubernetes has expanded $(NAME) and $$."""
    expand = lambda found: variables.get(found[1], found[0]) if found[1] else "$"  # noqa: E731
    return [re.sub(r"\$\$|\$\((\w+)\)", expand, word) for word in container.get("command", []) + container["args"]]


def interpolated(text, **variables):
    """As Compose reads it: $$, $NAME, ${NAME}, and ${NAME:-default}."""

    def expand(found):
        name, default = found[1] or found[3], found[2] or ""
        return variables.get(name, default) if name else "$"

    return re.sub(r"\$\$|\$\{(\w+)(?::-([^}]*)|:\?[^}]*)?\}|\$(\w+)", expand, text)


def as_compose_runs(service, **variables):
    return [interpolated(word, **variables) for word in service.get("entrypoint", []) + service["command"]]


def free_port():
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return probe.getsockname()[1]


class _Replica(BaseHTTPRequestHandler):
    """Answers with its number in a header, and ends the answer at once, or when released if asked to `hold`."""

    def do_GET(self):
        self._begin(200 if self.path in ("/health", "/v1/models") else 404)
        self.wfile.write(json.dumps({"object": "list", "data": [{"id": "m", "owned_by": "vllm"}]}).encode())

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._begin(200)
        self.wfile.write(b"data: {}\n\n")
        if asked.get("hold"):
            self.server.released.wait(60)

    def _begin(self, status):
        self.send_response(status)
        self.send_header("X-Replica", self.server.number)
        self.send_header("Content-Type", "text/event-stream" if self.command == "POST" else "application/json")
        self.end_headers()

    def log_message(self, *arguments):
        pass


@contextmanager
def stand_ins(addresses):
    """A replica on each address of the loopback."""
    released = threading.Event()
    with ExitStack() as stack:
        for number, address in enumerate(addresses):
            server = stack.enter_context(ThreadingHTTPServer(address, _Replica))
            server.number, server.released = number, released
            server.handle_error = lambda *arguments: None  # a router's health check hangs up early
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            stack.callback(server.shutdown)
        stack.callback(released.set)
        yield


@contextmanager
def running(words, **options):
    with subprocess.Popen(words, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def chat(connection, prompt="hello", *, hold=False):
    """The number of the replica that answered. With `hold`, the request stays in flight on its connection."""
    body = {"model": "m", "stream": True, "hold": hold, "messages": [{"role": "user", "content": prompt}]}
    connection.request("POST", "/v1/chat/completions", json.dumps(body), {"Content-Type": "application/json"})
    answer = connection.answer = connection.getresponse()
    if not hold:
        answer.read()
    return int(answer.getheader("X-Replica", -1))


def connect(port):
    return HTTPConnection(LOOPBACK, port, timeout=30)


def wait_for_replicas(port, count, seconds=60):
    """Until the router has passed a request to each."""
    seen, deadline = set(), time.monotonic() + seconds
    while len(seen - {-1}) < count:
        assert time.monotonic() < deadline, f"the router reached only {sorted(seen - {-1})}"
        with suppress(OSError):
            seen.add(chat(connect(port), str(time.monotonic_ns())[::-1]))
        time.sleep(0.02)
