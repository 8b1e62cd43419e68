"""Runs the routers of separate pools from their printed commands, in front of stand-ins. check_commands.py calls it."""

import json
import shlex
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

from inferplan import Deployment

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
import deployed

RANKS = 2
POOLS = {"tp": 1, "attention_dp": RANKS, "ep": RANKS, "replicas": 2}
POOLS |= {f"prefill_{key}": size for key, size in POOLS.items()}
MODULES = {"smg": "smg", "vllm-router": "vllm_router.launch_router"}


class Seen(NamedTuple):
    role: str
    port: int
    rank: object
    body: dict


class Server(BaseHTTPRequestHandler):
    """Tells a router what the real engine would."""

    def do_GET(self):
        engine = self.server.engine
        answers = {"/health": {}, "/v1/models": {"object": "list", "data": [{"id": "m", "owned_by": engine}]}}
        if engine == "sglang":
            about = {"model_path": "m", "served_model_name": "m", "dp_size": 1, "attn_dp_size": RANKS}
            answers |= dict.fromkeys(["/server_info", "/model_info"], about)
        self.answer(answers.get(self.path))

    def do_POST(self):
        body, server = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        if self.path != "/v1/chat/completions":
            tokens = list(body["messages"][0]["content"].encode())
            answer = {"tokens": tokens, "count": len(tokens), "max_model_len": 8192}
            return self.answer(answer if self.path == "/tokenize" else None)
        rank = self.headers.get("X-data-parallel-rank", body.get("routed_dp_rank"))
        server.seen.append(Seen(server.role, server.server_port, rank, body))
        if body["messages"][0]["content"].endswith("slow"):
            time.sleep(2)
        return self.answer({"choices": [], "kv_transfer_params": {"remote_port": server.server_port}})

    def answer(self, value):
        text = json.dumps(value).encode()
        self.send_response(404 if value is None else 200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    def log_message(self, *arguments):
        pass


def ask(port, prompt):
    connection, body = deployed.connect(port), {"model": "m", "messages": [{"role": "user", "content": prompt}]}
    connection.request("POST", "/v1/chat/completions", json.dumps(body), {"Content-Type": "application/json"})
    return connection.getresponse().status


@contextmanager
def fleet(python, variables, engine, rule):
    """The router's port, and the requests that the servers get. Every port is swapped for a free one."""
    *servers, router = deployed.launch_for(
        Deployment("gpt-oss-120b", "8xh200", engine=engine, router=rule, **POOLS)
    ).commands
    port, seen = deployed.free_port(), []
    here = {"8000": str(port)}
    with ExitStack() as stack:
        for command in servers:
            server = stack.enter_context(ThreadingHTTPServer((deployed.LOOPBACK, 0), Server))
            server.engine, server.role, server.seen = engine, command.role, seen
            server.handle_error = lambda *arguments: None
            printed = command.command.split()[-1]
            here[f"http://{deployed.LOOPBACK}:{printed}"] = f"http://{deployed.LOOPBACK}:{server.server_port}"
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            stack.callback(server.shutdown)
        program, *arguments = (here.get(word, word) for word in shlex.split(router.command))
        arguments += ["--prometheus-host", deployed.LOOPBACK, "--prometheus-port", str(deployed.free_port())]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        stack.enter_context(deployed.running([python, "-m", MODULES[program], *arguments], env=variables, **quiet))
        deadline = time.monotonic() + 90
        while not seen and time.monotonic() < deadline:
            with suppress(OSError):
                ask(port, "hello")
            time.sleep(0.5)
        time.sleep(2)  # for it to list the other servers too
        seen.clear()
        yield port, seen


def hands_off(prefill, decode):
    """vLLM's decode server gets what the prefill server answered. SGLang's two are told where to meet."""
    if room := prefill.body.get("bootstrap_room"):
        return decode.body.get("bootstrap_room") == room and decode.body["bootstrap_port"] >= 8998
    asked = prefill.body.get("kv_transfer_params") or {}
    return bool(asked.get("do_remote_decode")) and decode.body.get("kv_transfer_params") == {
        "remote_port": prefill.port
    }


def check_router(python, variables, engine, rule):
    with fleet(python, variables, engine, rule) as (port, seen), ThreadPoolExecutor(8) as clients:
        for letter in "abcdefgh":
            clients.submit(ask, port, letter * 900 + "slow")
            time.sleep(0.1)
        clients.shutdown()
        spread = {
            role: sorted(Counter(s.port for s in seen if s.role == role).values()) for role in ("prefill", "decode")
        }
        for letter in "hgfedcba":
            ask(port, letter * 900)
    by_prompt, homes = defaultdict(dict), defaultdict(set)
    for each in seen:
        prompt = each.body["messages"][0]["content"]
        by_prompt[prompt][each.role] = each
        if each.role == "prefill":
            homes[prompt[0]].add((each.port, each.rank))
    handed = sum(len(pair) == 2 and hands_off(**pair) for pair in by_prompt.values())
    kept, places = sum(len(home) == 1 for home in homes.values()), set().union(*homes.values())
    print(f"{engine}'s pools, {rule}: {handed} of 16 hand-offs; 8 at once split {spread}; {kept} of 8 prefixes kept")
    follows = (kept, len(places)) == (8, 2 * RANKS) if rule == "cache-aware" else list(spread.values()) == [[4, 4]] * 2
    return [] if handed == 16 and follows else [f"The {rule} router of {engine}'s pools does not work as planned"]


def check_the_pools_routers(python, variables):
    cases = [(engine, rule) for engine in ("vllm", "sglang") for rule in ("round-robin", "least-loaded", "cache-aware")]
    return [fault for case in cases for fault in check_router(python, variables, *case)]
