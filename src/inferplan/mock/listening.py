"""A socket, and uvicorn serving the mock on it from a thread of its own."""

import asyncio
import errno
import logging
import os
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

import uvicorn

from inferplan.checks import quoted
from inferplan.errors import InferplanError
from inferplan.mock import open_files
from inferplan.mock.app import App
from inferplan.mock.origins import allowing
from inferplan.mock.service import Service

if TYPE_CHECKING:
    from inferplan.mock.recording.recorder import Recorder

_BACKLOG = 4096
_KEEP_ALIVE_S = 120  # longer than clients keep an idle connection, so that they never reuse one as it closes
_THREAD_NAME = "inferplan-mock"


class Listener:
    """It is answering by the time that it has been created."""

    def __init__(self, service: Service, recorder: "Recorder | None", origins: list[str], host: str, port: int) -> None:
        self._recorder, self._origins = recorder, origins
        open_files.raise_limit()
        self._socket = _bound(host, port)
        self.host, self.port = self._socket.getsockname()[:2]
        self._running: Future[Callable[[], object]] = Future()  # gives the way to stop it
        for name in ("uvicorn.error", "uvicorn.access"):
            logging.getLogger(name).addFilter(_worth_logging)
        self._thread = threading.Thread(target=self._run, args=(service,), name=_THREAD_NAME, daemon=True)
        self._thread.start()
        self._running.result()

    def close(self) -> None:
        """Answers in progress are cut off."""
        self._running.result()()
        self._thread.join()

    def _run(self, service: Service) -> None:
        try:
            with self._socket:
                asyncio.run(self._serve(service))
        except BaseException as error:
            if self._running.done():
                raise
            self._running.set_exception(error)

    async def _serve(self, service: Service) -> None:
        open_files.warn_once_when_full(asyncio.get_running_loop())
        config = uvicorn.Config(
            allowing(self._origins, App(service, self._recorder)),
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            proxy_headers=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_S,
        )
        await _Server(config, self._running).serve([self._socket])
        if self._recorder:
            await self._recorder.upstream.close()


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, running: Future[Callable[[], object]]) -> None:
        super().__init__(config)
        self._running = running

    async def main_loop(self) -> None:
        stopping = asyncio.Event()
        self._running.set_result(partial(asyncio.get_running_loop().call_soon_threadsafe, stopping.set))
        await stopping.wait()
        for listener in self.servers:
            listener.close()
        # uvicorn would wait for each answer to end, and a slow deployment's can take minutes.
        while self.server_state.connections or self.server_state.tasks:
            for connection in list(self.server_state.connections):
                connection.transport.abort()
            await asyncio.sleep(0.001)


def _bound(host: str, port: int) -> socket.socket:
    try:
        family, kind, protocol, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        with ExitStack() as on_failure:
            # Only a socket that names TCP as its protocol gets asyncio's TCP_NODELAY, and so sends each token at once.
            bound = on_failure.enter_context(open_files.ListeningSocket(family, kind, protocol or socket.IPPROTO_TCP))
            if os.name != "nt":
                bound.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            bound.bind(address)
            bound.listen(_BACKLOG)
            on_failure.pop_all()
    except (OSError, ValueError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise InferplanError(f"port {port} is in use; give another, or 0 for a free one", argument="port") from None
        cause = getattr(error, "strerror", None) or "not a host name"
        raise InferplanError(f"cannot listen on {quoted(host)}, port {port}: {cause.lower()}") from None
    return bound


def _worth_logging(record: logging.LogRecord) -> bool:
    """Of the mock's own server, leave out the chatter, and the complaint about an answer that was cut on purpose."""
    if record.threadName != _THREAD_NAME:
        return True
    return record.levelno >= logging.WARNING and "without completing response" not in record.getMessage()
