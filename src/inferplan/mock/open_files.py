"""Each connection is an open file, and macOS starts a process with room for 256."""

import asyncio
import errno
import logging
import socket
import sys
from contextlib import suppress
from typing import Any

_WANTED = (2**16, 10_240)  # macOS may refuse more than its OPEN_MAX, though its hard limit reads as none
_FULL = (errno.EMFILE, errno.ENFILE)

_log = logging.getLogger("inferplan.mock")


def raise_limit() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        for wanted in _WANTED:
            limit = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
            if soft == resource.RLIM_INFINITY or soft >= limit:
                return
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
                return


class ListeningSocket(socket.socket):
    """Out of files, asyncio tries again in a second. But it first goes on through its whole backlog, and sets a timer
    for each failure, and those multiply. So after one failure this socket says that nobody else is waiting."""

    _just_failed = False

    def accept(self) -> tuple[socket.socket, Any]:
        if self._just_failed:
            self._just_failed = False
            raise BlockingIOError
        try:
            return super().accept()
        except OSError as error:
            self._just_failed = error.errno in _FULL
            raise


def warn_once_when_full(loop: asyncio.AbstractEventLoop) -> None:
    """In place of asyncio's traceback for each connection that has to wait."""
    warned = False

    def handle(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        nonlocal warned
        if getattr(context.get("exception"), "errno", None) not in _FULL:
            loop.default_exception_handler(context)
        elif not warned:
            warned = True
            _log.warning(
                "The mock has as many files open as it may, so new connections wait for others to close, and clients "
                "measure it slower than the deployment. Raise the hard limit (ulimit -Hn), or open fewer at once."
            )

    loop.set_exception_handler(handle)
