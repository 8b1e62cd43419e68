"""Finding the keys that a request carries, so that nothing which is kept or shown holds one."""

import base64
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

HIDDEN = "[hidden]"
SECRET_NAME = re.compile(r"auth|cookie|credential|(?<!idempotency-)key|password|secret|signature|token|^sig$")
# A short key such as "test", "EMPTY" or "lm-studio" is a word that a prompt may well hold.
_NO_WORD = re.compile(r".{12,}|(?=.*\d).{6,}")


def keys_of(headers: Mapping[str, str], query: str = "") -> set[str]:
    named = [*headers.items(), *parse_qsl(query)]
    words = set()
    for name, value in named:
        if SECRET_NAME.search(name.lower()):
            words.update(value.split())
            if name == "cookie":
                words.update(pair.partition("=")[2].strip() for pair in value.split(";"))
            if value.lower().startswith("basic "):
                with suppress(ValueError):
                    words.add(base64.b64decode(value[6:]).decode().partition(":")[2])
    return set(filter(_NO_WORD.fullmatch, words))


def without(keys: Collection[str], value: Any) -> Any:
    """Text or JSON, with each key hidden."""
    if isinstance(value, str):
        for key in sorted(keys, key=len, reverse=True):
            value = value.replace(key, HIDDEN)
    elif isinstance(value, dict):
        return {without(keys, name): without(keys, each) for name, each in value.items()}
    elif isinstance(value, list):
        return [without(keys, each) for each in value]
    return value
