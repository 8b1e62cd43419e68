"""Uploaded traces, kept in memory until newer ones need the room."""

import hashlib
import re

from inferplan import units
from inferplan.errors import InferplanError
from inferplan.web import limits
from inferplan.web.forms import Upload

_DIGEST_LENGTH = 12
_NAME_LENGTH = 200


class Uploads:
    def __init__(self, kept_bytes: int = limits.KEPT_UPLOADS_MIB * units.MIB) -> None:
        self._kept_bytes = kept_bytes
        self._files: dict[str, Upload] = {}

    def add(self, name: str, data: bytes) -> str:
        """The key for a page's address. The same file always gets the same, so an old link works after an upload."""
        if not data:
            raise InferplanError("the file is empty", argument="trace")
        name = "".join(filter(str.isprintable, re.split(r"[/\\]", name)[-1])).strip()[:_NAME_LENGTH] or "trace"
        key = f"{hashlib.sha256(data).hexdigest()[:_DIGEST_LENGTH]}/{name}"
        self._files.pop(key, None)
        self._files[key] = Upload(name, data)
        while sum(len(upload.data) for upload in self._files.values()) > self._kept_bytes:
            del self._files[next(iter(self._files))]
        return key

    def get(self, key: object) -> Upload:
        if not isinstance(key, str) or key not in self._files:
            raise InferplanError("the server does not have this trace; choose the file again", argument="trace")
        return self._files[key]
