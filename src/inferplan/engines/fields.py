"""Picking checked values out of an engine's settings. Only the keys asked for are ever quoted, so secrets stay put."""

import contextlib
import unicodedata
from collections.abc import Mapping
from typing import Any

from inferplan import checks

Fields = Mapping[str, Any]

_LARGEST = 1e15
_MAX_TEXT = 500
_BLANKS = ("", "none", "null", "n/a")


def section(record: object, *path: str) -> Fields:
    """The object at `path`, or an empty one."""
    for key in path:
        record = record.get(key) if isinstance(record, Mapping) else None
    return record if isinstance(record, Mapping) else {}


def given(record: Fields, *keys: str) -> tuple[str, Any]:
    """The first of `keys` that has a value, and that value; None if none has."""
    for key in keys:
        value = record.get(key)
        if value is not None and not (isinstance(value, str) and value.strip().lower() in _BLANKS):
            return key, value
    return keys[0], None


def number(record: Fields, *keys: str, low: float = 0, high: float = _LARGEST) -> float | None:
    key, value = given(record, *keys)
    if isinstance(value, str):
        with contextlib.suppress(ValueError):
            value = float(value)
    return None if value is None else checks.real(key, value, low, high)


def positive(record: Fields, *keys: str) -> float | None:
    """Tools write 0 or -1 for what they did not measure or do not limit."""
    value = number(record, *keys, low=-1)
    return value if value is not None and value > 1e-9 else None


def whole(record: Fields, *keys: str) -> int | None:
    value = number(record, *keys, low=-1)
    return None if value is None or value < 0 else checks.whole(given(record, *keys)[0], value, 0, int(_LARGEST))


def flag(record: Fields, *keys: str) -> bool | None:
    """True or false however it is spelled; None for anything else, such as `auto`."""
    spelled = str(given(record, *keys)[1]).strip().lower().removesuffix(".0")
    return True if spelled in ("1", "true", "on") else False if spelled in ("0", "false", "off") else None


def text(record: Fields, *keys: str) -> str | None:
    value = given(record, *keys)[1]
    if isinstance(value, list) and value:
        value = value[0]
    if not isinstance(value, str):
        return None
    return "".join(filter(str.isprintable, unicodedata.normalize("NFKC", value[:_MAX_TEXT]))).strip() or None
