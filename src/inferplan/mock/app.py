"""The mock's routes, as a bare ASGI application: a framework's layers would cost more than a token does."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from prometheus_client import generate_latest

from inferplan.checks import quoted
from inferplan.errors import InferplanError
from inferplan.mock import anthropic_api, embeddings_api, openai_api, responses_api, responses_input, tokenize_api
from inferplan.mock.chat import ApiError, ChatRequest, Endpoint, Headers, as_sent
from inferplan.mock.connection import Connection, HungUp, Receive, Send
from inferplan.mock.delivery import send_stream, send_whole
from inferplan.mock.fields import Fields, Json
from inferplan.mock.headers import REQUEST_ID, retry_headers
from inferplan.mock.live import QueueFull
from inferplan.mock.matching import Asked
from inferplan.mock.metrics import Scrape
from inferplan.mock.pacer import Pacer
from inferplan.mock.rate_limits import OverTheLimit
from inferplan.mock.response_store import ResponseStore
from inferplan.mock.service import Exchange, Service
from inferplan.mock.tokenize_api import Vocabulary

if TYPE_CHECKING:
    from inferplan.mock.recording.recorder import Recorder

_MODEL_ROUTE = "/v1/models/"
_RESPONSE_ROUTE = "/v1/responses/"
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class App:
    """It must be created on the event loop that runs it."""

    def __init__(self, service: Service, recorder: "Recorder | None" = None) -> None:
        self._service = service
        self._recorder = recorder
        self._pacer = Pacer(service.fleet, service.speed)
        self._started_s = time.time()
        self._created = int(self._started_s)
        self._store, self._threads = ResponseStore(), ResponseStore()
        self._vocabulary = Vocabulary()
        self._routes: dict[str, dict[str, Callable[[Connection], Awaitable[None]]]] = {
            "/v1/chat/completions": {"POST": partial(self._generate, openai_api.CHAT)},
            "/v1/completions": {"POST": partial(self._generate, openai_api.COMPLETIONS)},
            "/v1/responses": {"POST": partial(self._generate, responses_api.endpoint(self._store))},
            "/v1/responses/input_tokens": {"POST": self._count_input_tokens},
            f"{_RESPONSE_ROUTE}ID": {"GET": self._retrieve, "DELETE": self._delete},
            "/v1/embeddings": {"POST": partial(self._generate, embeddings_api.EMBEDDINGS)},
            "/v1/messages": {"POST": partial(self._generate, anthropic_api.endpoint(self._threads))},
            "/v1/messages/count_tokens": {"POST": self._count_tokens},
            "/v1/models": {"GET": self._models},
            "/tokenize": {"POST": self._tokenize},
            "/detokenize": {"POST": self._detokenize},
            "/health": {"GET": self._health},
            "/ping": {"GET": self._health, "POST": self._health},
            "/metrics": {"GET": self._metrics},
        }

    async def __call__(self, scope: Mapping[str, Any], receive: Receive, send: Send) -> None:
        connection = Connection(scope, receive, send)
        connection.response_headers[REQUEST_ID[_provider_of(connection)]] = self._service.request_id()
        # The server closes a connection whose response was left unfinished.
        with suppress(HungUp):
            try:
                await connection.read()
                await self._route(connection)
            except ApiError as error:
                await self._refuse(connection, error)
            except InferplanError as error:
                await self._refuse(connection, ApiError(400, str(error), param=error.argument))
            except RecursionError:
                await self._refuse(connection, ApiError(400, "The request body is nested too deeply."))

    async def _route(self, connection: Connection) -> None:
        path = "/v1/models" if connection.path.startswith(_MODEL_ROUTE) else connection.path
        if path not in self._routes and path.rpartition("/")[0] + "/" == _RESPONSE_ROUTE:
            path = f"{_RESPONSE_ROUTE}ID"
        if path not in self._routes:
            raise ApiError(404, f"The mock has no route {quoted(path)}. It serves {', '.join(self._routes)}.")
        handlers = self._routes[path]
        if connection.method not in handlers:
            raise ApiError(405, f"{path} takes {' or '.join(handlers)}.")
        await handlers[connection.method](connection)

    async def _generate(self, endpoint: Endpoint, connection: Connection) -> None:
        arrival_s = asyncio.get_running_loop().time()
        asked = await self._asked_of_the_mock(endpoint, connection)
        if asked is None:
            return
        exchange = self._service.prepare(asked, connection.stir, arrival_s)
        self._submit(exchange, arrival_s)
        if self._recorder:
            self._recorder.own_ids.add(exchange.answer.id)
        written = 0 if asked.request.max_tokens == 0 else sum(job.request.output_tokens for job in exchange.jobs)
        self._service.limits.charge(exchange.answer.prompt_tokens + written, arrival_s)
        connection.response_headers |= self._service.limits.headers(_provider_of(connection), arrival_s)
        self._record(connection, 200)
        watcher = asyncio.create_task(connection.watch())
        try:
            send = send_stream if exchange.answer.request.stream else send_whole
            await send(connection, endpoint, exchange, self._service.stall_s)
        finally:
            watcher.cancel()
            self._pacer.cancel(exchange.jobs)

    async def _asked_of_the_mock(self, endpoint: Endpoint, connection: Connection) -> Asked | None:
        """None if the upstream has answered it. What the upstream accepts is for the upstream to say."""
        began = partial(self._record, connection)
        store = self._threads if _api_of(connection) == "anthropic" else self._store
        try:
            asked = _asked(connection, endpoint.read, endpoint.in_full)
        except (ApiError, InferplanError) as error:
            if not self._recorder:
                raise
            await self._recorder.relay(connection, str(error), store, began)
            return None
        if self._recorder and not self._service.fixtures.cover(asked):
            await self._recorder.relay(connection, asked, store, began)
            return None
        return asked

    def _submit(self, exchange: Exchange, arrival_s: float) -> None:
        try:
            self._pacer.submit(exchange.jobs, arrival_s)
        except QueueFull:
            message = "The server is overloaded: its queue is full."
            raise ApiError(503, message, code="overloaded", retry_after_s=self._service.retry_after_s) from None
        if any(job.sequence.rejected for job in exchange.jobs):
            self._pacer.cancel(exchange.jobs)
            message = "The request is longer than the deployment's KV pool or token budget can ever take."
            raise ApiError(400, message, code="context_length_exceeded")

    async def _count_tokens(self, connection: Connection) -> None:
        request = _read_request(connection, anthropic_api.read_prompt)
        await self._answer(connection, {"input_tokens": self._service.count_tokens(request)})

    async def _count_input_tokens(self, connection: Connection) -> None:
        tokens = self._service.count_tokens(_read_request(connection, partial(responses_input.read, self._store)))
        await self._answer(connection, {"object": "response.input_tokens", "input_tokens": tokens})

    async def _retrieve(self, connection: Connection) -> None:
        await self._answer(connection, self._store.response(connection.path.removeprefix(_RESPONSE_ROUTE)))

    async def _delete(self, connection: Connection) -> None:
        await self._answer(connection, self._store.delete(connection.path.removeprefix(_RESPONSE_ROUTE)))

    async def _tokenize(self, connection: Connection) -> None:
        request = _read_request(connection, tokenize_api.read)
        self._service.count_tokens(request)  # which refuses a prompt that would take too long to split
        await self._answer(connection, self._vocabulary.tokenize(request, self._service.max_model_len))

    async def _detokenize(self, connection: Connection) -> None:
        await self._answer(connection, self._vocabulary.detokenize(Fields(connection.json())))

    async def _models(self, connection: Connection) -> None:
        """A request may name any model, so any can be looked up."""
        one = connection.path.startswith(_MODEL_ROUTE)
        name = connection.path.removeprefix(_MODEL_ROUTE) if one else self._service.model
        if _api_of(connection) == "anthropic":
            entry, listed = anthropic_api.model(name, self._created, self._service.max_model_len), anthropic_api.listed
        else:
            entry, listed = openai_api.model(name, self._created), openai_api.listed
        await self._answer(connection, entry if one else listed(entry))

    async def _health(self, connection: Connection) -> None:
        await connection.respond(200, b"", "text/plain")

    async def _metrics(self, connection: Connection) -> None:
        service, pacer = self._service, self._pacer
        scrape = Scrape(
            service.model, service.started, service.fleet.readings(), pacer.lag_s, pacer.late_tokens, self._started_s
        )
        await connection.respond(200, generate_latest(scrape), _METRICS_TYPE)

    async def _answer(self, connection: Connection, body: Json) -> None:
        self._record(connection, 200)
        await connection.respond(200, json.dumps(body).encode())

    async def _refuse(self, connection: Connection, error: ApiError) -> None:
        provider = _provider_of(connection)
        status, body = (anthropic_api.error if provider == "anthropic" else openai_api.error)(error)
        if provider == "anthropic":
            body["request_id"] = connection.response_headers[REQUEST_ID[provider]]
        headers = retry_headers(error.retry_after_s)
        if status == 429:
            refused_for_s = None if isinstance(error, OverTheLimit) else error.retry_after_s
            headers |= self._service.limits.headers(provider, asyncio.get_running_loop().time(), refused_for_s)
        self._record(connection, status)
        await connection.respond(status, json.dumps(body).encode(), headers=headers)

    def _record(self, connection: Connection, status: int) -> None:
        sent = connection.response_headers.get(REQUEST_ID[_provider_of(connection)])
        request = connection.method, connection.path, connection.headers, connection.body
        self._service.journal.add(*request, status, None if sent is None else str(sent))


def _provider_of(connection: Connection) -> str:
    return "anthropic" if _api_of(connection) == "anthropic" else "openai"


def _api_of(connection: Connection) -> str:
    """Both APIs have /v1/models, and only Anthropic's clients send its version header."""
    if connection.path.endswith("/completions"):
        return "openai"
    if connection.path.startswith(("/v1/responses", "/v1/embeddings")):
        return "responses" if connection.path.startswith("/v1/responses") else "embeddings"
    anthropic = connection.path.startswith("/v1/messages") or "anthropic-version" in connection.headers
    return "anthropic" if anthropic else "openai"


def _read_request(connection: Connection, read: Callable[[Fields, Headers], ChatRequest]) -> ChatRequest:
    return _asked(connection, read).request


def _asked(
    connection: Connection,
    read: Callable[[Fields, Headers], ChatRequest],
    in_full: Callable[[Fields], Fields] = as_sent,
) -> Asked:
    try:
        body = in_full(Fields(connection.json()))
        return Asked(_api_of(connection), read(body, connection.headers), body.values, connection.keys)
    except RecursionError:
        raise ApiError(400, "The request body is nested too deeply.") from None
    except ValueError:
        raise ApiError(400, "The request body holds a number that JSON does not have, such as NaN.") from None
