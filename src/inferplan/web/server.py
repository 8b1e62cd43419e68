"""Serving the app on this machine alone."""

import errno
import os
import socket
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI

from inferplan import checks
from inferplan.errors import InferplanError


def serve(app: FastAPI, port: int, on_ready: Callable[[str], None]) -> None:
    """Runs until Ctrl-C. Port 0 is any free one; `on_ready` gets the address."""
    with _listen(checks.whole("port", port, 0, 65535)) as listener:

        class Server(uvicorn.Server):
            async def startup(self, sockets: list[socket.socket] | None = None) -> None:
                await super().startup(sockets)
                on_ready(f"http://127.0.0.1:{listener.getsockname()[1]}/")

            async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
                app.state.workers.close()  # first, or open streams would keep the server waiting
                await super().shutdown(sockets)

        config = uvicorn.Config(app, log_level="error", ws="none", server_header=False, timeout_graceful_shutdown=3)
        Server(config).run([listener])


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        reason = "in use" if error.errno == errno.EADDRINUSE else f"not available ({os.strerror(error.errno or 0)})"
        raise InferplanError(f"port {port} is {reason}; give another, or 0 for any free one", argument="port") from None
    # Connections inherit this. Without it, a reply's body can wait 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
