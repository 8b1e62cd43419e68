"""Relaying requests, and saving each good answer before the client has the end of it."""

import asyncio
import json
import logging
from collections.abc import Callable

import httpx

from inferplan import files
from inferplan.errors import InferplanError
from inferplan.mock.connection import Connection, HungUp
from inferplan.mock.credentials import without
from inferplan.mock.fields import Json
from inferplan.mock.matching import Asked
from inferplan.mock.recording.answers import READERS, Answer
from inferplan.mock.recording.file import FixtureFile
from inferplan.mock.recording.resuming import for_upstream
from inferplan.mock.recording.upstream import Broken, Upstream, headers_for_the_client
from inferplan.mock.remote import EventReader
from inferplan.mock.response_store import ResponseStore
from inferplan.units import MIB

_LIMIT_MIB = 256  # 2,048 embeddings of 3,072 numbers take half of that

_log = logging.getLogger("inferplan.mock")


class Recorder:
    def __init__(self, record: files.PathLike, upstream: str, *, check_requests: bool) -> None:
        self.check_requests = check_requests
        self.upstream = Upstream(upstream)
        self.file = FixtureFile(record)
        self.own_ids: set[str] = set()  # of the answers that fixtures gave

    async def relay(
        self, connection: Connection, asked: Asked | str, store: ResponseStore, began: Callable[[int], None]
    ) -> None:
        """A request that the mock could not read is passed on too, with the reason in place of `asked`."""
        body = connection.body
        if isinstance(asked, Asked) and (rewritten := for_upstream(asked, self.own_ids)) != connection.json():
            body = json.dumps(rewritten).encode()
        relay = _Relay(self, connection, asked, store, began)
        work, watcher = asyncio.create_task(relay.run(body)), asyncio.create_task(connection.watch())
        try:
            await asyncio.wait((work, watcher), return_when=asyncio.FIRST_COMPLETED)
        finally:
            # Closing the request tells the upstream to stop generating.
            watcher.cancel()
            work.cancel()
        await asyncio.wait((work,))
        if work.cancelled():
            await relay.settle("the client hung up before its end")
        else:
            work.result()


class _Relay:
    def __init__(
        self,
        recorder: Recorder,
        connection: Connection,
        asked: Asked | str,
        store: ResponseStore,
        began: Callable[[int], None],
    ) -> None:
        self._upstream, self._file = recorder.upstream, recorder.file
        self._check_requests = recorder.check_requests
        self._connection = connection
        self._asked = asked
        self._store = store
        self._began = began
        self._answer: Answer = READERS[connection.path]()
        self._settled = False
        # A key in the path is told from a deployment's name there by not being the model.
        model = asked.request.model if isinstance(asked, Asked) else None
        self._keys = connection.keys | (self._upstream.keys - {model})

    async def run(self, body: bytes) -> None:
        connection, streaming = self._connection, False
        try:
            async with self._upstream.post(connection.path, connection.query, connection.headers, body) as response:
                content_type = response.headers.get("content-type", "application/json")
                streaming = response.status_code == 200 and content_type.startswith("text/event-stream")
                await (self._stream if streaming else self._whole)(response, content_type)
        except Broken as broken:
            self._give_up(f"the upstream {broken}")
            raise HungUp if streaming else broken.error from None

    async def settle(self, if_unfinished: str) -> None:
        """Saves the answer, or logs why not. Only the first call counts."""
        asked = self._asked
        if not isinstance(asked, Asked):
            self._give_up(f"the mock cannot read the request: {asked}")
        elif not self._is_complete():
            self._give_up(if_unfinished)
        elif not self._settled:
            self._settled = True
            if self._answer.response and asked.request.settings["store"]:
                self._store.add(asked.request.items, self._answer.response)
            await asyncio.to_thread(self._save, asked)

    async def _whole(self, response: httpx.Response, content_type: str) -> None:
        data = bytearray()
        async for part in response.aiter_bytes():
            data += part
            self._check_size(len(data))
        if response.status_code == 200:
            self._read(self._answer.feed_body, data)
            await self.settle("the answer is unfinished")
        else:
            self._give_up(f"the upstream answered {response.status_code}")
        self._begin(response)
        await self._connection.respond(response.status_code, bytes(data), content_type)

    async def _stream(self, response: httpx.Response, content_type: str) -> None:
        self._begin(response)
        await self._connection.begin(200, content_type, {})
        events, size = EventReader(), 0
        async for part in response.aiter_bytes():
            size += len(part)
            self._check_size(size)
            await self._take(events.feed(part))
            await self._connection.write(part)
        await self._take(events.end())
        if isinstance(self._asked, Asked) and not (self._settled or self._is_complete()):
            raise Broken(f"at {self._upstream.shown} ended its stream part way")
        await self.settle("the answer is unfinished")
        await self._connection.write(b"", last=True)

    async def _take(self, events: list[tuple[str | None, str]]) -> None:
        for _, data in events:
            self._read(self._answer.feed_event, data)
        if self._answer.ended:
            await self.settle("the answer is unfinished")

    def _begin(self, response: httpx.Response) -> None:
        self._connection.response_headers = headers_for_the_client(response)
        self._began(response.status_code)

    def _read(self, feed: Callable[[str], None], data: str | bytearray) -> None:
        try:
            if not self._settled:
                feed(data if isinstance(data, str) else data.decode("utf-8", "replace"))
        except InferplanError as error:
            # The faulty value is left out: cut short, a key in it would no longer be recognised.
            self._give_up(str(error).partition(", not ")[0])

    def _is_complete(self) -> bool:
        asked = self._asked
        return isinstance(asked, Asked) and self._answer.is_complete(asked.request.n * len(asked.request.prompts))

    def _check_size(self, size: int) -> None:
        if size > _LIMIT_MIB * MIB:
            raise Broken(f"at {self._upstream.shown} sent more than {_LIMIT_MIB} MiB")

    def _save(self, asked: Asked) -> None:
        parts = Asked(asked.api, asked.request, asked.body, self._keys).parts()
        try:
            answers = without(self._keys, self._answer.fixtures())
            self._file.append([{"match": _match(part)} | answer for part, answer in zip(parts, answers, strict=True)])
        except InferplanError as error:
            self._warn(str(error))
        except RecursionError:
            self._warn("it is nested too deeply")
        else:
            if asked.request.refusal and self._check_requests:
                words = "A request was recorded that the replay will refuse, unless it does not check requests: %s"
                _log.warning(words, without(self._keys, str(asked.request.refusal)))

    def _give_up(self, reason: str) -> None:
        if not self._settled:
            self._settled = True
            self._warn(reason)

    def _warn(self, reason: str) -> None:
        _log.warning("A request to %s was not recorded: %s.", self._connection.path, without(self._keys, reason))


def _match(asked: Asked) -> Json:
    model = {} if asked.request.model is None else {"model": without(asked.keys, asked.request.model)}
    return {"api": asked.api, **model, "conversation": list(asked.conversation), "settings": asked.settings}
