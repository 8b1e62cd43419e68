"""The latest responses of one API, for later requests to build on."""

import json
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

from inferplan.mock.chat import ApiError
from inferplan.mock.fields import Json
from inferplan.units import MIB

MAX_RESPONSES = 10_000
MAX_MIB = 64


class _Entry(NamedTuple):
    """Kept as JSON, so that its size is known. It holds its whole conversation, and so outlives those before it."""

    response: str
    before: str  # the items that led to it
    item_ids: tuple[str, ...]  # of its output

    @property
    def size(self) -> int:
        return len(self.response) + len(self.before)


class ResponseStore:
    def __init__(self) -> None:
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        self._owners: dict[str, str] = {}  # the response that each item came in
        self._bytes = 0

    def __contains__(self, response_id: str) -> bool:
        return response_id in self._entries

    def add(self, before: Sequence[Json], response: Json) -> None:
        """The oldest go first, and the newest stays whatever its size."""
        response_id = str(response["id"])
        if response_id in self._entries:
            self._drop(response_id)
        item_ids = tuple(str(item.get("id")) for item in _output(response))
        entry = self._entries[response_id] = _Entry(json.dumps(response), json.dumps(before), item_ids)
        self._owners |= dict.fromkeys(item_ids, response_id)
        self._bytes += entry.size
        while len(self._entries) > MAX_RESPONSES or (self._bytes > MAX_MIB * MIB and len(self._entries) > 1):
            self._drop(next(iter(self._entries)))

    def response(self, response_id: str) -> Json:
        if response_id not in self._entries:
            raise ApiError(404, f"Response with id '{response_id}' not found.")
        response: Json = json.loads(self._entries[response_id].response)
        return response

    def delete(self, response_id: str) -> Json:
        self.response(response_id)
        self._drop(response_id)
        return {"id": response_id, "object": "response.deleted", "deleted": True}

    def conversation(self, response_id: str) -> list[Json]:
        """The items up to the end of that response."""
        if response_id not in self._entries:
            message = f"Previous response with id '{response_id}' not found."
            raise ApiError(400, message, param="previous_response_id", code="previous_response_not_found")
        return [*json.loads(self._entries[response_id].before), *_output(self.response(response_id))]

    def item(self, item_id: str) -> Json | None:
        output = _output(self.response(self._owners[item_id])) if item_id in self._owners else []
        return next((item for item in output if item.get("id") == item_id), None)

    def _drop(self, response_id: str) -> None:
        entry = self._entries.pop(response_id)
        self._bytes -= entry.size
        for item_id in entry.item_ids:
            if self._owners.get(item_id) == response_id:
                del self._owners[item_id]


def _output(response: Json) -> list[Json]:
    """A fixture may have put anything there."""
    output = response.get("output")
    return [item for item in output if isinstance(item, dict)] if isinstance(output, list) else []
