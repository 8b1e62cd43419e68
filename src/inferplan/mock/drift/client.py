"""Asking a server, and keeping the user's key out of whatever comes back."""

import json
import re
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from http.client import HTTPException
from typing import Any, NamedTuple

from inferplan.errors import InferplanError
from inferplan.mock.drift.probes import PING, Probe
from inferplan.mock.remote import DONE as DONE
from inferplan.mock.remote import EventReader, base_url, is_loopback
from inferplan.units import MIB

_TIMEOUT_S = 120
_MAX_DEPTH = 100
_KEY_PART = 6  # this many characters of a key in a row count as the key, since servers quote its two ends


class Unreadable(Exception):
    """The response is not the JSON, or the stream of JSON, that was asked for."""


class Event(NamedTuple):
    name: str | None  # from its `event:` line
    data: Any  # parsed, or DONE


class Response(NamedTuple):
    status: int
    body: Any  # None for a stream
    events: list[Event]


@dataclass(frozen=True, repr=False)
class Client:
    url: str  # without /v1
    key: str | None = None
    limit_mib: int = 16

    def send(self, probe: Probe, model: str) -> Response:
        status, content_type, text = self._fetch(probe, model)
        if status == 200 and probe.streams:
            if not content_type.startswith("text/event-stream"):
                raise Unreadable("the response is not an event stream")
            return Response(status, None, self._events(text))
        if probe.path == PING:
            return Response(status, text, [])
        try:
            return Response(status, self._parsed(text), [])
        except Unreadable:
            if status == 200:
                raise
            return Response(status, None, [])

    def _fetch(self, probe: Probe, model: str) -> tuple[int, str, str]:
        headers = {"content-type": "application/json", "user-agent": "inferplan"}
        if probe.api == "anthropic":
            headers["anthropic-version"] = "2023-06-01"
        if self.key:
            headers |= {"x-api-key": self.key} if probe.api == "anthropic" else {"authorization": f"Bearer {self.key}"}
        data = None if probe.body is None else json.dumps({"model": model} | probe.body).encode()
        # This opener has no handler for redirects, which would carry the key to another address.
        opener = urllib.request.OpenerDirector()
        opener.add_handler(urllib.request.HTTPHandler())
        if self.url.startswith("https"):
            opener.add_handler(urllib.request.HTTPSHandler())
        if not is_loopback(self.url):
            opener.add_handler(urllib.request.ProxyHandler())
        try:
            with opener.open(
                urllib.request.Request(self.url + probe.path, data, headers, method=probe.method), timeout=_TIMEOUT_S
            ) as answer:
                return answer.status, answer.headers.get("content-type", ""), self._read(answer)
        except (OSError, HTTPException, ValueError) as error:
            # An exception's own text can quote what the server sent.
            reason = getattr(error, "reason", error) if isinstance(error, urllib.error.URLError) else error
            cause = getattr(reason, "strerror", None) or type(reason).__name__
            raise InferplanError(f"no answer from {self.shown_url}: {shown(self._scrubbed(cause), 200)}") from None

    @property
    def shown_url(self) -> str:
        return self.url.replace(self.key, "[hidden]") if self.key else self.url

    def _read(self, answer: Any) -> str:
        data, deadline = bytearray(), time.monotonic() + _TIMEOUT_S
        while part := answer.read1(MIB):
            data += part
            if len(data) > self.limit_mib * MIB or time.monotonic() > deadline:
                raise InferplanError(f"a response from {self.shown_url} passed {self.limit_mib} MiB or {_TIMEOUT_S} s")
        return data.decode("utf-8", "replace")

    def _events(self, text: str) -> list[Event]:
        reader = EventReader()
        return [
            Event(self._scrubbed(name), DONE if data == DONE else self._parsed(data))
            for name, data in (*reader.feed(text.encode()), *reader.end())
        ]

    def _parsed(self, text: str) -> Any:
        try:
            return self._scrubbed(json.loads(text))
        except (ValueError, RecursionError):
            raise Unreadable("the response is not valid JSON") from None

    def _scrubbed(self, value: Any, depth: int = 0) -> Any:
        if depth > _MAX_DEPTH:
            raise ValueError("nested too deeply")
        if isinstance(value, dict):
            return {self._scrubbed(key): self._scrubbed(each, depth + 1) for key, each in value.items()}
        if isinstance(value, list):
            return [self._scrubbed(each, depth + 1) for each in value]
        if isinstance(value, str) and self.key:
            key = self.key.lower()
            parts = (key[at : at + _KEY_PART] for at in range(max(1, len(key) - _KEY_PART + 1)))
            return Hidden(value) if any(part in value.lower() for part in parts) else value
        return value


class Hidden(str):
    """Text that holds part of the key. It still compares as itself, but `shown` will not print it."""

    __slots__ = ()


def shown(text: str, most: int = 40) -> str:
    """A server's word, for a report. One that is long may be a secret in another spelling."""
    return "[hidden]" if isinstance(text, Hidden) or len(text) > most else text


def client_for(url: str, key: str | None) -> Client:
    url = base_url(url, "against")
    if key is not None and not re.fullmatch(r"[!-~]+", key):
        raise InferplanError("the key is empty, or holds a space or a character that a header cannot")
    return Client(url, key)
