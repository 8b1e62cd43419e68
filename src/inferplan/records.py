"""Results as plain JSON values."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

FORMAT_VERSION = 1


class Record:
    """A dataclass whose `to_dict()` holds each field that does not start with an underscore."""

    def to_dict(self) -> dict[str, Any]:
        return _public_fields(self)


class Result(Record):
    """A whole answer. Users keep these, so they carry a format version."""

    def to_dict(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **super().to_dict()}


def plain(value: Any) -> Any:
    """`value` in the types that strict JSON has. An infinite number becomes None."""
    if hasattr(value, "to_dict"):
        return value.to_dict()
    if dataclasses.is_dataclass(value):
        return _public_fields(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return None if math.isinf(value) else float(value)
    return value


def _public_fields(record: Any) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(record))
    return {name: plain(getattr(record, name)) for name in names if not name.startswith("_")}
