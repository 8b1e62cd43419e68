"""Reasoning that a client must hand back untouched: Anthropic's signatures, and OpenAI's encrypted content.

A seal holds the text and a checksum, so any mock can open it, with no state. It keeps nothing secret.
"""

from base64 import b64decode, b64encode
from hashlib import blake2b
from typing import NamedTuple

AFTER_REASONING = "r"  # ends the id of whatever the mock wrote after reasoning, so that it knows when that was dropped
_MARK = b64encode(b"inferplan").decode()
_CHECK_BYTES = 12


class Opened(NamedTuple):
    text: str
    hidden: bool  # from the client


def seal(text: str, *, hidden: bool = False) -> str:
    payload = bytes([hidden]) + text.encode("utf-8", "surrogatepass")
    return _MARK + b64encode(blake2b(payload, digest_size=_CHECK_BYTES).digest() + payload).decode()


def opened(sealed: object) -> Opened | None:
    """None unless it is the mock's own, and whole."""
    if not (isinstance(sealed, str) and sealed.startswith(_MARK)):
        return None
    try:
        payload = b64decode(sealed.removeprefix(_MARK))[_CHECK_BYTES:]
        content = Opened(payload[1:].decode("utf-8", "surrogatepass"), any(payload[:1]))
    except ValueError:
        return None
    return content if seal(content.text, hidden=content.hidden) == sealed else None


def is_broken(sealed: object) -> bool:
    """A provider's seal cannot be checked, and passes, so that a test may replay a real conversation."""
    if not isinstance(sealed, str):
        return True
    return _MARK.startswith(sealed[: len(_MARK)]) and opened(sealed) is None
