"""The mock's application on a clock that jumps, so that its timing can be tested exactly and at once."""

import asyncio
import json
import math
import selectors
from dataclasses import dataclass, field
from functools import cache

from prometheus_client.parser import text_string_to_metric_families

from inferplan import Deployment
from inferplan.mock import MockServer
from inferplan.mock.app import App

CHAT, COMPLETIONS, MESSAGES = "/v1/chat/completions", "/v1/completions", "/v1/messages"
RESPONSES, EMBEDDINGS = "/v1/responses", "/v1/embeddings"


class JumpingLoop(asyncio.SelectorEventLoop):
    """Instead of sleeping until its next timer, it moves its clock there."""

    def __init__(self):
        self.now_s = 0.0
        loop = self

        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                assert timeout is not None, "every task is waiting, and nothing is due"
                loop.now_s += timeout
                return []

        super().__init__(Selector())
        self._clock_resolution = 1e-12

    def time(self):
        return self.now_s


@dataclass
class Exchange:
    sent_s: float
    status: int = 0
    headers: dict = field(default_factory=dict)
    writes: list = field(default_factory=list)  # (time, bytes)
    complete: bool = False

    @property
    def text(self):
        return b"".join(data for _, data in self.writes).decode()

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def timed_events(self):
        lines = [(time_s, line) for time_s, data in self.writes for line in data.decode().split("\n")]
        return [(time_s, json.loads(line[6:])) for time_s, line in lines if line.startswith("data: {")]

    @property
    def events(self):
        return [event for _, event in self.timed_events]

    @property
    def token_times_s(self):
        return [time_s - self.sent_s for time_s, event in self.timed_events if event.get("choices")]

    @property
    def ttft_s(self):
        return self.token_times_s[0]

    @property
    def tpot_s(self):
        times = self.token_times_s
        return (times[-1] - times[0]) / (len(times) - 1)


class Caller:
    def __init__(self, server):
        self.server = server
        self._app = App(server._service)

    async def send(self, path, body=None, *, headers=None, hang_up_s=None):
        loop = asyncio.get_running_loop()
        exchange = Exchange(loop.time())
        data = body if isinstance(body, bytes) else b"" if body is None else json.dumps(body).encode()
        messages = [{"type": "http.request", "body": data}]

        async def receive():
            if messages:
                return messages.pop()
            await (loop.create_future() if hang_up_s is None else asyncio.sleep(hang_up_s))
            return {"type": "http.disconnect"}

        async def send(message):
            if message["type"] == "http.response.start":
                exchange.status = message["status"]
                exchange.headers = {name.decode(): value.decode() for name, value in message["headers"]}
            else:
                exchange.writes.append((loop.time(), message["body"]))
                exchange.complete = not message["more_body"]

        lines = [(name.encode(), value.encode()) for name, value in (headers or {}).items()]
        await self._app({"method": "GET" if body is None else "POST", "path": path, "headers": lines}, receive, send)
        return exchange

    async def stream(self, prompt, output_tokens, *, after_s=0, hang_up_s=None):
        await asyncio.sleep(after_s)
        body = {"prompt": prompt, "max_tokens": output_tokens, "ignore_eos": True, "stream": True}
        return await self.send(COMPLETIONS, body | {"stream_options": {"include_usage": True}}, hang_up_s=hang_up_s)

    async def metrics(self):
        return Metrics((await self.send("/metrics")).text)


class Metrics:
    def __init__(self, text):
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def __call__(self, name, **labels):
        found = [s.value for s in self.samples if s.name == name and labels.items() <= s.labels.items()]
        assert found, f"no metric {name} with {labels}"
        return sum(found)


@cache
def deployment(hardware="h100", **settings):
    return Deployment("llama-3.1-8b", hardware, **settings)


def run(scenario, on=None, **arguments):
    async def main():
        return await scenario(Caller(MockServer(on or deployment(), **arguments)))

    with asyncio.Runner(loop_factory=JumpingLoop) as runner:
        return runner.run(main())


def ask_all(requests, on=None, **arguments):
    """Each (path, body) in turn, with no delay."""

    async def scenario(caller):
        return [await caller.send(*request) for request in requests]

    return run(scenario, on, **{"speed": math.inf} | arguments)


def ask(path, body, on=None, **arguments):
    return ask_all([(path, body)], on, **arguments)[0]


def user(text):
    return [{"role": "user", "content": text}]


def ids(tokens, start=0):
    """A prompt of token ids, which shares nothing with one that has another `start`."""
    return list(range(start * 10**6, start * 10**6 + tokens))
