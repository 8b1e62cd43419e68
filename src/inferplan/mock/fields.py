"""Reading a JSON object that someone else wrote: each fault is one line that names its place."""

import json
from typing import Any, TypeVar

from inferplan import checks, names
from inferplan.errors import InferplanError

Json = dict[str, Any]
MAX_ENTRIES = 100_000

_Kind = TypeVar("_Kind")
_KINDS: dict[type, str] = {str: "a string", bool: "true or false", list: "a list", dict: "an object"}


class Fields:
    """A null counts as absent, since benchmark clients send many."""

    def __init__(self, value: object, place: str = "") -> None:
        if not isinstance(value, dict):
            what = place or "the top level"
            raise InferplanError(f"{what} must be an object, not {checks.quoted(value)}", argument=place or None)
        self.values: Json = value
        self.place = place

    def path(self, key: str) -> str:
        return f"{self.place}.{key}" if self.place else key

    def raw(self, key: str) -> Any:
        return self.values.get(key)

    def fault(self, key: str, complaint: str) -> InferplanError:
        return InferplanError(f"{self.path(key)} {complaint}", argument=self.path(key))

    def get(self, key: str, kind: type[_Kind]) -> _Kind | None:
        value = self.raw(key)
        if value is not None and not isinstance(value, kind):
            raise self.fault(key, f"must be {_KINDS[kind]}, not {checks.quoted(value)}")
        return value

    def need(self, key: str, kind: type[_Kind]) -> _Kind:
        value = self.get(key, kind)
        if value is None:
            raise self.fault(key, "is required")
        return value

    def choice(self, key: str, choices: tuple[str, ...]) -> str:
        value = self.need(key, str)
        if value not in choices:
            raise self.fault(key, f"must be one of {', '.join(choices)}, not {checks.quoted(value)}")
        return value

    def whole(self, key: str, low: int, high: int) -> int | None:
        return None if self.raw(key) is None else checks.whole(self.path(key), self.raw(key), low, high)

    def child(self, key: str) -> "Fields":
        return Fields(self.get(key, dict) or {}, self.path(key))

    def children(self, key: str) -> list["Fields"]:
        entries = self.get(key, list) or []
        if len(entries) > MAX_ENTRIES:
            raise self.fault(key, f"has {len(entries):,} entries, and the limit is {MAX_ENTRIES:,}")
        return [Fields(entry, f"{self.path(key)}[{index}]") for index, entry in enumerate(entries)]

    def only(self, *keys: str) -> None:
        for key in self.values:
            if key not in keys:
                error = names.unknown("key", key, keys, argument=self.place, hint=f"the keys are {', '.join(keys)}")
                raise InferplanError(f"{self.place}: {error}" if self.place else str(error))


def dumps(value: object) -> str:
    """JSON as a model would write it. The same value always gives the same text, so it can be found in a cache."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def in_order(value: object) -> str:
    """JSON in which the order of keys makes no difference."""
    return json.dumps(value, ensure_ascii=False, sort_keys=True)
