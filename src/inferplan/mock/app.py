"""The mock's routes, as a bare ASGI application: a framework's layers would cost more than a token does."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from prometheus_client import generate_latest

from inferplan.checks import quoted
from inferplan.errors import InferplanError
from inferplan.mock import anthropic_api, embeddings_api, openai_api, responses_api, responses_input, tokenize_api
from inferplan.mock.chat import ApiError, ChatRequest, Endpoint, Headers
from inferplan.mock.connection import Connection, HungUp, Receive, Send
from inferplan.mock.delivery import send_stream, send_whole
from inferplan.mock.fields import Fields, Json
from inferplan.mock.live import QueueFull
from inferplan.mock.metrics import Scrape
from inferplan.mock.pacer import Pacer
from inferplan.mock.response_store import ResponseStore
from inferplan.mock.service import Exchange, Service
from inferplan.mock.tokenize_api import Vocabulary

_MODEL_ROUTE = "/v1/models/"
_RESPONSE_ROUTE = "/v1/responses/"
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class App:
    """It must be created on the event loop that runs it."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._pacer = Pacer(service.fleet, service.speed)
        self._started_s = time.time()
        self._created = int(self._started_s)
        self._store = ResponseStore()
        self._vocabulary = Vocabulary()
        self._routes: dict[str, dict[str, Callable[[Connection], Awaitable[None]]]] = {
            "/v1/chat/completions": {"POST": partial(self._generate, openai_api.CHAT)},
            "/v1/completions": {"POST": partial(self._generate, openai_api.COMPLETIONS)},
            "/v1/responses": {"POST": partial(self._generate, responses_api.endpoint(self._store))},
            "/v1/responses/input_tokens": {"POST": self._count_input_tokens},
            f"{_RESPONSE_ROUTE}ID": {"GET": self._retrieve, "DELETE": self._delete},
            "/v1/embeddings": {"POST": partial(self._generate, embeddings_api.EMBEDDINGS)},
            "/v1/messages": {"POST": partial(self._generate, anthropic_api.MESSAGES)},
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
        # The server closes a connection whose response was left unfinished.
        with suppress(HungUp):
            try:
                await connection.read()
                await self._route(connection)
            except ApiError as error:
                await self._refuse(connection, error)
            except InferplanError as error:
                await self._refuse(connection, ApiError(400, str(error), param=error.argument))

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
        exchange = self._service.prepare(_api_of(connection), _read_request(connection, endpoint.read), connection.stir)
        self._submit(exchange, arrival_s)
        self._record(connection, 200)
        watcher = asyncio.create_task(connection.watch())
        try:
            send = send_stream if exchange.answer.request.stream else send_whole
            await send(connection, endpoint, exchange, self._service.stall_s)
        finally:
            watcher.cancel()
            self._pacer.cancel(exchange.jobs)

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
        status, body = (anthropic_api.error if _api_of(connection) == "anthropic" else openai_api.error)(error)
        self._record(connection, status)
        headers = {} if error.retry_after_s is None else {"retry-after": error.retry_after_s}
        await connection.respond(status, json.dumps(body).encode(), headers=headers)

    def _record(self, connection: Connection, status: int) -> None:
        self._service.journal.add(connection.method, connection.path, connection.headers, connection.body, status)


def _api_of(connection: Connection) -> str:
    """Both APIs have /v1/models, and only Anthropic's clients send its version header."""
    if connection.path.endswith("/completions"):
        return "openai"
    if connection.path.startswith(("/v1/responses", "/v1/embeddings")):
        return "responses" if connection.path.startswith("/v1/responses") else "embeddings"
    anthropic = connection.path.startswith("/v1/messages") or "anthropic-version" in connection.headers
    return "anthropic" if anthropic else "openai"


def _read_request(connection: Connection, read: Callable[[Fields, Headers], ChatRequest]) -> ChatRequest:
    try:
        return read(Fields(connection.json()), connection.headers)
    except RecursionError:
        raise ApiError(400, "The request body is nested too deeply.") from None
    except ValueError:
        raise ApiError(400, "The request body holds a number that JSON does not have, such as NaN.") from None
