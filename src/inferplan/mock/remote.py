"""What talking to a server that the user names takes: its address, and its server-sent events."""

import ipaddress
import re
from urllib.parse import urlsplit

from inferplan.errors import InferplanError
from inferplan.notes import setting

DONE = "[DONE]"


def base_url(url: str, argument: str) -> str:
    """Without /v1. The address is never quoted in a refusal, since a faulty one may hold a key."""
    try:
        parts = urlsplit(url.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not re.fullmatch(r"[!-~]+", url.strip()):
        raise InferplanError(f"{setting(argument)} must be an address such as http://127.0.0.1:8080", argument=argument)
    if "@" in parts.netloc or parts.query or parts.fragment:
        message = f"{setting(argument)} must be an address without a user, a password or a query"
        raise InferplanError(message, argument=argument)
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/').removesuffix('/v1')}"


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class EventReader:
    """A stream's bytes may come cut anywhere, even within a character."""

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []
        self._name: str | None = None
        self._data: list[str] = []

    def feed(self, part: bytes) -> list[tuple[str | None, str]]:
        """The name and the data of each event that `part` completes."""
        self._unfinished.append(part)
        if b"\n" not in part:
            return []
        *lines, rest = b"".join(self._unfinished).split(b"\n")
        self._unfinished = [rest]
        events = []
        for line in lines:
            field, colon, value = line.decode("utf-8", "replace").strip("\ufeff\r").partition(":")
            if field == "event":
                self._name = value.strip()
            elif field == "data":
                self._data.append(value.strip(" "))
            elif not field and not colon:
                if data := "\n".join(self._data):
                    events.append((self._name, data))
                self._name, self._data = None, []
        return events

    def end(self) -> list[tuple[str | None, str]]:
        """Some servers leave out the blank line after their last event."""
        return self.feed(b"\n\n")
