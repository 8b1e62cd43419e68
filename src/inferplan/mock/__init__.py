"""A server that answers as a deployment would, without the deployment."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from inferplan.mock.journal import RecordedRequest
    from inferplan.mock.server import MockServer

__all__ = ["MockServer", "RecordedRequest"]

# Imported on first use, since pytest loads this package in every project that has inferplan installed.
_HOMES = {"MockServer": "server", "RecordedRequest": "journal"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'inferplan.mock' has no attribute {name!r}")
        return getattr(import_module(f"inferplan.mock.{_HOMES[name]}"), name)
