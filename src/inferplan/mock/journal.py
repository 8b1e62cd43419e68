"""The latest requests, for a test to look at."""

import json
import re
import threading
from collections import deque
from dataclasses import dataclass, replace
from typing import Any

from inferplan.mock.credentials import HIDDEN, SECRET_NAME, keys_of, without

MAX_REQUESTS = 1000
_MAX_BYTES = 64 * 2**20
_SECRET_FIELD = re.compile(rb'("(?:api[_-]?key|authorization(?:_token)?)"\s*:\s*")(?:[^"\\]++|\\.)*+', re.IGNORECASE)


@dataclass(frozen=True)
class RecordedRequest:
    """A request that the mock received, with every credential hidden."""

    method: str
    path: str  # without the query
    headers: dict[str, str]  # by lower-case name
    body: Any  # the parsed JSON; None if there was none, or it could not be read
    status: int  # of the response
    request_id: str | None = None  # that the response's header gave


class Journal:
    """The server's thread writes it and the test's reads it. Bodies are kept as bytes, so their size is known."""

    def __init__(self) -> None:
        self._entries: deque[tuple[RecordedRequest, bytes]] = deque()
        self._bytes = 0
        self._lock = threading.Lock()

    def add(
        self, method: str, path: str, headers: dict[str, str], body: bytes, status: int, request_id: str | None = None
    ) -> None:
        keys = keys_of(headers)
        headers = {name: HIDDEN if SECRET_NAME.search(name) else without(keys, each) for name, each in headers.items()}
        body = _SECRET_FIELD.sub(rb"\1" + HIDDEN.encode(), body)
        for key in keys:
            body = body.replace(key.encode("latin-1", "replace"), HIDDEN.encode())
        request = RecordedRequest(method, without(keys, path), headers, None, status, request_id)
        with self._lock:
            self._entries.append((request, body))
            self._bytes += len(body)
            while len(self._entries) > MAX_REQUESTS or self._bytes > _MAX_BYTES:
                self._bytes -= len(self._entries.popleft()[1])

    def requests(self) -> list[RecordedRequest]:
        with self._lock:
            entries = list(self._entries)
        return [replace(request, headers=dict(request.headers), body=_parsed(body)) for request, body in entries]


def _parsed(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None
