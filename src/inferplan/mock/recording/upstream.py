"""Passing one request to the server that the user named, and its response back as it arrives."""

import os
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import httpx

from inferplan import checks
from inferplan.mock.chat import ApiError
from inferplan.mock.headers import Headers
from inferplan.mock.remote import base_url, is_loopback

_CONNECT_S, _SILENCE_S = 10, 600  # the SDKs wait as long
# These describe the client's connection to the mock, or the page that it runs in.
_NOT_SENT_ON = re.compile(
    r"host|connection|keep-alive|te|trailer|transfer-encoding|upgrade|expect|content-length|accept-encoding"
    r"|origin|referer|proxy-.*|sec-.*"
)
_SENT_BACK = re.compile(
    r"(x-)?request-id|retry-after(-ms)?|x-should-retry|cache-control|(x-ratelimit|anthropic|openai)-.*"
)


class Broken(Exception):
    """The upstream did not answer, or stopped part way. The message holds nothing that it sent."""

    def __init__(self, message: str, status: int = 502) -> None:
        super().__init__(message)
        self.error = ApiError(status, f"The mock's upstream {message}.", code="upstream_error")


class Upstream:
    def __init__(self, url: str) -> None:
        checks.instance("upstream", url, str)
        self._url = base_url(url, "upstream")
        parts = urlsplit(self._url)
        self.shown = f"{parts.scheme}://{parts.netloc}"
        # Some gateways take their key as a part of the path.
        self.keys = {part for part in parts.path.split("/") if re.fullmatch(r"(?=.*\d).{12,}|.{24,}", part)}
        self._via = f"1.1 inferplan-{os.urandom(4).hex()}"
        self._client: httpx.AsyncClient | None = None

    @asynccontextmanager
    async def post(
        self, path: str, query: str, headers: Mapping[str, str], body: bytes
    ) -> AsyncIterator[httpx.Response]:
        """A redirect is neither followed nor passed on, since either would take the key to another address."""
        if self._via in headers.get("via", ""):
            raise Broken(f"at {self.shown} is the mock itself; give one of them another port", 508)
        headers = {**headers, "via": ", ".join(filter(None, (headers.get("via"), self._via)))}
        lines = [(name, value) for name, value in headers.items() if not _NOT_SENT_ON.fullmatch(name)]
        try:
            # Built apart from the client, so that it gets no cookie that another caller's response set.
            request = httpx.Request(
                "POST",
                self._url + path + f"?{query}" * bool(query),
                headers=[(name.encode("latin-1"), value.encode("latin-1")) for name, value in lines],
                content=body,
                extensions={"timeout": httpx.Timeout(_SILENCE_S, connect=_CONNECT_S).as_dict()},
            )
            response = await self._connected().send(request, stream=True, follow_redirects=False)
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, ImportError) as error:
            raise self._broken("gave no answer", error) from None
        try:
            if 300 <= response.status_code < 400:
                words = "which is not followed: give the final address"
                raise Broken(f"at {self.shown} answered with a redirect ({response.status_code}), {words}")
            yield response
        except httpx.HTTPError as error:
            raise self._broken("broke off its answer", error) from None
        finally:
            await response.aclose()

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()

    def _connected(self) -> httpx.AsyncClient:
        if self._client is None:
            limits = httpx.Limits(max_connections=None, max_keepalive_connections=20)
            # A client that is given its transport takes no proxy from the environment.
            direct = httpx.AsyncHTTPTransport(limits=limits) if is_loopback(self._url) else None
            self._client = httpx.AsyncClient(limits=limits, transport=direct)
        return self._client

    def _broken(self, what: str, error: BaseException) -> Broken:
        status = 504 if isinstance(error, httpx.TimeoutException) else 502
        return Broken(f"at {self.shown} {what} ({_cause(error)})", status)


def headers_for_the_client(response: httpx.Response) -> Headers:
    return {name: value for name, value in response.headers.items() if _SENT_BACK.fullmatch(name) and value.isascii()}


def _cause(error: BaseException) -> str:
    """An exception's own text can quote what the server sent, so only the system's words are used."""
    name, inner = type(error).__name__, error.__cause__
    for _ in range(10):
        if isinstance(inner, ConnectionRefusedError):
            return "connection refused"
        if isinstance(inner, OSError) and inner.strerror:
            return inner.strerror
        inner = inner and (inner.__cause__ or inner.__context__)
    return name
