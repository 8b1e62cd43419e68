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
        return self._keep(Upload(name, data))

    def join(self, keys: object) -> str:
        """The key of the trace that these uploads make up together."""
        from inferplan.workloads.reading import log_among

        uploads = list(map(self.get, keys if isinstance(keys, list) else [keys]))
        files = dict(sorted((upload.name, upload.data) for upload in uploads))
        name = log_among(files)
        whole = Upload(name, files.pop(name), files)
        if whole.size_bytes > limits.UPLOAD_MIB * units.MIB:
            raise InferplanError(f"the files are over the limit of {limits.UPLOAD_MIB} MiB", argument="trace")
        return self._keep(whole)

    def get(self, key: object, field: str = "trace") -> Upload:
        if not isinstance(key, str) or key not in self._files:
            what = field if field in ("trace", "curve") else "file" if field == "prompts" else "dump"
            raise InferplanError(f"the server does not have this {what}; choose the file again", argument=field)
        return self._files[key]

    def _keep(self, upload: Upload) -> str:
        digest = hashlib.sha256(upload.data)
        for data in upload.beside.values():
            digest.update(hashlib.sha256(data).digest())
        others = f" and {units.plural(len(upload.beside), 'other file')}" if upload.beside else ""
        key = f"{digest.hexdigest()[:_DIGEST_LENGTH]}/{upload.name}{others}"
        self._files.pop(key, None)
        self._files[key] = upload
        while sum(each.size_bytes for each in self._files.values()) > self._kept_bytes:
            del self._files[next(iter(self._files))]
        return key
