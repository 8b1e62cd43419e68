"""The latest requests, for a test to look at."""

import json
import re
import threading
from collections import deque
from dataclasses import dataclass
from typing import Any

MAX_REQUESTS = 1000
_MAX_BYTES = 64 * 2**20
_HIDDEN = "[hidden]"
_SECRET_HEADER = re.compile(r"auth|cookie|credential|(?<!idempotency-)key|password|secret|signature|token")
_SECRET_FIELD = re.compile(rb'("(?:api[_-]?key|authorization(?:_token)?)"\s*:\s*")(?:[^"\\]++|\\.)*+', re.IGNORECASE)
_SHORTEST_KEY = 12  # a shorter one, such as "test", is a word that a prompt may well hold


@dataclass(frozen=True)
class RecordedRequest:
    """A request that the mock received, with every credential hidden."""

    method: str
    path: str  # without the query
    headers: dict[str, str]  # by lower-case name
    body: Any  # the parsed JSON; None if there was none, or it could not be read
    status: int  # of the response


class Journal:
    """The server's thread writes it and the test's reads it. Bodies are kept as bytes, so their size is known."""

    def __init__(self) -> None:
        self._entries: deque[tuple[str, str, dict[str, str], bytes, int]] = deque()
        self._bytes = 0
        self._lock = threading.Lock()

    def add(self, method: str, path: str, headers: dict[str, str], body: bytes, status: int) -> None:
        secrets = {name: value for name, value in headers.items() if _SECRET_HEADER.search(name)}
        headers = headers | dict.fromkeys(secrets, _HIDDEN)
        body = _SECRET_FIELD.sub(rb"\1" + _HIDDEN.encode(), body)
        for key in (word for value in secrets.values() for word in value.split() if len(word) >= _SHORTEST_KEY):
            body = body.replace(key.encode("latin-1"), _HIDDEN.encode())
            path = path.replace(key, _HIDDEN)
            headers = {name: value.replace(key, _HIDDEN) for name, value in headers.items()}
        with self._lock:
            self._entries.append((method, path, headers, body, status))
            self._bytes += len(body)
            while len(self._entries) > MAX_REQUESTS or self._bytes > _MAX_BYTES:
                self._bytes -= len(self._entries.popleft()[3])

    def requests(self) -> list[RecordedRequest]:
        with self._lock:
            entries = list(self._entries)
        return [
            RecordedRequest(method, path, dict(headers), _parsed(body), status)
            for method, path, headers, body, status in entries
        ]


def _parsed(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None
