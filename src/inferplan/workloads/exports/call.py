"""One request of a known format, under names that the reader of plain logs understands."""

import json
from enum import Enum
from typing import Any

Json = dict[str, Any]


class Skip(Enum):
    """Why a row is not a request."""

    OTHER = "other"
    FAILED = "failed"
    TOTAL = "total"
    REPEAT = "repeat"
    ANSWERED_BY_GATEWAY = "answered_by_gateway"


class Call(dict[str, Any]):
    """`cache_read_input_tokens` and `thoughts_token_count` come on top of the input and the output, as their makers
    write them; `cached_tokens` and `reasoning_tokens` are parts. Rows with one `message_id` are one request."""

    __slots__ = ("source",)

    def __init__(self, source: Json, /, **fields: Any) -> None:
        super().__init__({"input_tokens": None, "output_tokens": None})
        self.update({key: value for key, value in fields.items() if value is not None})
        self.source = source  # where to look for the columns that the user names


def at(value: Any, *path: str) -> Any:
    """What is nested under these keys, or None."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def first(record: Any, *keys: str) -> Any:
    """The value of the first of these keys that has one."""
    if isinstance(record, dict):
        for key in keys:
            if (value := record.get(key)) is not None and value != "":
                return value
    return None


def as_number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def as_object(value: Any) -> Json:
    """An object, which a database or a CSV file holds as text. Anything else is empty."""
    if isinstance(value, str) and value.startswith("{"):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return {}
    return value if isinstance(value, dict) else {}


def objects_in(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def flat(record: dict[str, Any], depth: int = 4) -> dict[str, Any]:
    """`record` with what is nested in it also under keys such as `usage.prompt_tokens`."""
    whole = dict(record)
    for key, value in record.items():
        if type(value) is dict and depth and key.lower() != "hash_ids":
            for inner, item in flat(value, depth - 1).items():
                whole[f"{key}.{inner}"] = item
    return whole
