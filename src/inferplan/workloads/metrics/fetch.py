"""Reading from an address that the user gave, and from no other."""

import ipaddress
import os
import re
import time
import urllib.error
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass, field
from http.client import HTTPException
from typing import Any
from urllib.parse import SplitResult, urlencode, urljoin, urlsplit

from inferplan import units
from inferplan.errors import InferplanError
from inferplan.notes import setting

LIMIT_MIB = 256
_CHUNK = 2**16
_MOST_REDIRECTS = 3
_SCHEMES = re.compile(r"(bearer|basic) ", re.IGNORECASE)
_PRINTABLE = re.compile(r"[ -~]+")
_MOST_QUOTED = 300


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes


@dataclass(frozen=True)
class Client:
    address: str
    timeout_s: float
    authorization: str | None = field(default=None, repr=False)

    @classmethod
    def of(cls, address: str, token_env: str | None, timeout_s: float) -> "Client":
        return cls(_checked(address), timeout_s, None if token_env is None else _authorization(token_env))

    def get(self, path: str = "", query: Mapping[str, object] | None = None) -> Reply:
        """Follows a redirect only on the same server, and only without a token."""
        url = self.address + path + (f"?{urlencode(query)}" if query else "")
        for _ in range(_MOST_REDIRECTS + 1):
            reply, location = self._ask(url)
            if reply.status in (401, 403):
                advice = "it refuses the token" if self.authorization else f"give a token with {setting('token_env')}"
                raise InferplanError(f"{self.address} answers HTTP {reply.status}: {advice}", argument="token_env")
            if location is None:
                return reply
            if self.authorization or urlsplit(location)[:2] != urlsplit(url)[:2]:
                target = self.quoted(re.split(r"[?#]", location)[0])
                raise self.failure(f"redirects to {target}, which is not followed; give that address if you trust it")
            url = location
        raise self.failure("redirects again and again")

    def failure(self, problem: str) -> InferplanError:
        return InferplanError(f"{self.address} {problem}", argument="metrics")

    def quoted(self, text: str) -> str:
        """A server's words, fit for a message. Some repeat the token in an error."""
        if self.authorization:
            text = text.replace(self.authorization.partition(" ")[2], "...")
        return "".join(filter(str.isprintable, " ".join(text.split())))[:_MOST_QUOTED]

    def _ask(self, url: str) -> tuple[Reply, str | None]:
        headers = {"User-Agent": "inferplan"} | ({"Authorization": self.authorization} if self.authorization else {})
        direct = [urllib.request.ProxyHandler({})] if _is_loopback(urlsplit(url)) else []
        opener, deadline = urllib.request.build_opener(_AsItComes, *direct), time.monotonic() + self.timeout_s
        try:
            with opener.open(urllib.request.Request(url, headers=headers), timeout=self.timeout_s) as response:
                moved = response.headers.get("Location") if 300 <= response.status < 400 else None
                return Reply(response.status, self._body(response, deadline)), moved and urljoin(url, moved)
        except (OSError, HTTPException, ValueError) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            if isinstance(cause, TimeoutError):
                message = f"{self.address} did not answer in {self.timeout_s:g} s ({setting('timeout_s')})"
                raise InferplanError(message, argument="timeout_s") from None
            words = self.quoted(getattr(cause, "strerror", None) or str(cause))
            raise self.failure(f"cannot be read: {words}") from None

    def _body(self, response: Any, deadline: float) -> bytes:
        body = bytearray()
        while chunk := response.read1(_CHUNK):
            body += chunk
            if len(body) > LIMIT_MIB * units.MIB:
                raise self.failure(f"sends more than the limit of {LIMIT_MIB} MiB")
            if time.monotonic() > deadline:
                raise TimeoutError
        if response.length:
            raise self.failure("broke off its answer")
        return bytes(body)


class _AsItComes(urllib.request.HTTPErrorProcessor):
    """Hands over every status. urllib's own way with a redirect would send the token on."""

    def http_response(self, request: Any, response: Any) -> Any:
        return response

    https_response = http_response


def _checked(address: str) -> str:
    """An address is printed and saved, so one that may hold a secret is refused without being repeated."""
    if any(mark in address for mark in "@?#"):
        raise InferplanError(
            f"the address of {setting('metrics')} takes no password and no query; put a token in a variable, and name "
            f"that with {setting('token_env')}",
            argument="metrics",
        )
    try:
        parts = urlsplit(address)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and address.isprintable()
    except ValueError:
        valid = False
    if not valid:
        raise InferplanError(f"{setting('metrics')} is no address such as http://localhost:9090", argument="metrics")
    return address


def _authorization(token_env: str) -> str:
    """The name is never repeated either, since the token itself may have been given for it."""
    token = os.environ.get(token_env, "").strip() if isinstance(token_env, str) and token_env.isidentifier() else ""
    if not token:
        problem = "must be the name of an environment variable that is set, and not the token itself"
    elif not _PRINTABLE.fullmatch(token):
        problem = "names a variable that holds more than one line of plain ASCII"
    else:
        return token if _SCHEMES.match(token) else f"Bearer {token}"
    raise InferplanError(f"{setting('token_env')} {problem}", argument="token_env")


def _is_loopback(parts: SplitResult) -> bool:
    try:
        return parts.hostname == "localhost" or ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return False
