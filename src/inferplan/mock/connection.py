"""One HTTP request and its response, over ASGI."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from inferplan.mock.chat import ApiError
from inferplan.mock.credentials import keys_of
from inferplan.units import MIB

Receive = Callable[[], Awaitable[Mapping[str, Any]]]
Send = Callable[[Any], Awaitable[None]]
MAX_BODY_MIB = 32


class HungUp(Exception):
    """The client has gone, or is to be cut off."""


class Connection:
    def __init__(self, scope: Mapping[str, Any], receive: Receive, send: Send) -> None:
        self.method: str = scope["method"]
        self.path: str = scope["path"].rstrip("/") or "/"
        self.headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        self.query: str = scope.get("query_string", b"").decode("latin-1")
        self.body = b""
        self.response_headers: dict[str, object] = {}  # that whatever is sent will have
        self._receive = receive
        self._send = send
        self._stirred = asyncio.Event()
        self._gone = asyncio.Event()

    @cached_property
    def keys(self) -> set[str]:
        return keys_of(self.headers, self.query)

    async def read(self) -> None:
        """An oversized body is read to its end and dropped: a client that is still sending would miss the error."""
        parts, size, more = [], 0, True
        while more:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise HungUp
            size += len(message.get("body", b""))
            if size <= MAX_BODY_MIB * MIB:
                parts.append(message.get("body", b""))
            more = message.get("more_body", False)
        if size > MAX_BODY_MIB * MIB:
            raise ApiError(413, f"The request body is larger than the limit of {MAX_BODY_MIB} MiB.")
        self.body = b"".join(parts)

    def json(self) -> object:
        try:
            return json.loads(self.body)
        except json.JSONDecodeError as error:
            raise ApiError(400, f"The request body is not valid JSON: {error}") from None
        except RecursionError:
            raise ApiError(400, "The request body is nested too deeply.") from None
        except ValueError:
            raise ApiError(400, "The request body is not valid JSON.") from None

    async def watch(self) -> None:
        """Run beside the response, to notice the client hanging up."""
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self._gone.set()
        self.stir()

    def stir(self) -> None:
        self._stirred.set()

    async def wait(self) -> None:
        """Until `stir`."""
        await self._stirred.wait()
        self._stirred.clear()
        self._check()

    async def pause(self, seconds: float) -> None:
        if seconds:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._gone.wait(), seconds)
        else:
            await asyncio.sleep(0)
        self._check()

    async def begin(self, status: int, content_type: str, headers: Mapping[str, object]) -> None:
        headers = {"content-type": content_type, **self.response_headers, **headers}
        lines = [(name.encode(), str(value).encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": lines})

    async def write(self, data: bytes, *, last: bool = False) -> None:
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})

    async def respond(
        self, status: int, data: bytes, content_type: str = "application/json", headers: Mapping[str, object] = {}
    ) -> None:
        await self.begin(status, content_type, {"content-length": len(data), **headers})
        await self.write(data, last=True)

    def _check(self) -> None:
        if self._gone.is_set():
            raise HungUp
