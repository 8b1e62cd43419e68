"""Letting the pages that the user names call the mock from a browser."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from inferplan import checks
from inferplan.errors import InferplanError
from inferplan.notes import setting

_USUAL_PORTS = {"http": 80, "https": 443}


def origins_of(given: str | Sequence[str] | None) -> list[str]:
    """As a browser spells them in its Origin header."""
    return [_origin(each) for each in (given if isinstance(given, list | tuple) else [] if given is None else [given])]


def allowing(origins: list[str], app: Any) -> Any:
    if not origins:
        return app
    from starlette.middleware.cors import CORSMiddleware

    # The SDKs send many headers of their own, and read the request's id and the time to wait.
    return CORSMiddleware(app, allow_origins=origins, allow_methods=["*"], allow_headers=["*"], expose_headers=["*"])


def _origin(given: object) -> str:
    try:
        parts = urlsplit(given.strip().lower() if isinstance(given, str) else "")
        bare = parts.path in ("", "/") and not (parts.query or parts.fragment or set(parts.netloc) & set("@*, "))
        if parts.scheme and parts.hostname and bare:
            usual = parts.port is not None and parts.port == _USUAL_PORTS.get(parts.scheme)
            host = parts.netloc.rpartition(":")[0] if usual else parts.netloc
            return f"{parts.scheme}://{host.encode('idna').decode()}"
    except ValueError:
        pass
    raise InferplanError(
        f"{setting('cors_origins')} must name each origin in full and with no path, as in http://localhost:5173, "
        f"not {checks.quoted(given)}",
        argument="cors_origins",
    )
