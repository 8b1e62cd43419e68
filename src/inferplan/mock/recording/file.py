"""A file of fixtures that only grows."""

import json
import os
import tempfile
import threading
from hashlib import blake2b
from pathlib import Path

from filelock import FileLock

from inferplan import checks, files
from inferplan.errors import InferplanError
from inferplan.mock.fields import Json
from inferplan.mock.fixtures import FORMAT_VERSION, LIMIT_MIB, MAX_FIXTURES, Fixture, load_fixtures, read_document
from inferplan.notes import setting
from inferplan.units import MIB

_LOCK_TIMEOUT_S = 60


class FixtureFile:
    """Whatever an editor or another recorder writes to it meanwhile is kept."""

    def __init__(self, path: files.PathLike) -> None:
        if not isinstance(path, str | os.PathLike):
            message = f"{setting('record')} must be a file's path, not {checks.quoted(path)}"
            raise InferplanError(message, argument="record")
        self.name = str(path)
        self.path = _writable(path)
        self.fixtures: list[Fixture] = load_fixtures(path) if files.holds_data(path) else []  # that it had at first
        self._turn = threading.Lock()
        self._written = ""
        self._note: object = None
        self._entries: list[str] = []  # as JSON, so that a long recording is not laid out again for each answer

    def is_at(self, path: object) -> bool:
        try:
            return isinstance(path, str | os.PathLike) and Path(path).expanduser().resolve() == self.path
        except (OSError, ValueError, RuntimeError):
            return False

    def append(self, entries: list[Json]) -> None:
        """Raises InferplanError, and leaves the file as it was, if the result could not be loaded."""
        load_fixtures(entries)
        with self._turn:
            try:
                with FileLock(self._lock_path(), timeout=_LOCK_TIMEOUT_S):
                    self._append(list(map(_laid_out, entries)))
            except OSError as error:
                raise InferplanError(f"cannot lock {self.name}: {error}") from None

    def _append(self, new: list[str]) -> None:
        self._catch_up()
        entries = self._entries + new
        note = "" if self._note is None else f'  "note": {_line(self._note)},\n'
        text = (
            f'{{\n  "format_version": {FORMAT_VERSION},\n{note}  "fixtures": [\n' + ",\n".join(entries) + "\n  ]\n}\n"
        )
        if len(entries) > MAX_FIXTURES or len(text.encode()) > LIMIT_MIB * MIB:
            raise InferplanError(f"{self.name} is full, at {MAX_FIXTURES:,} fixtures or {LIMIT_MIB} MiB")
        files.write_text(self.path, text)
        self._written, self._entries = text, entries

    def _catch_up(self) -> None:
        text = files.read_text(self.path, limit_mib=LIMIT_MIB) if files.holds_data(self.path) else ""
        if text != self._written:
            document = read_document(text, self.name) if text else {"fixtures": []}
            self._note, self._entries = document.get("note"), list(map(_laid_out, document["fixtures"]))
            self._written = text

    def _lock_path(self) -> Path:
        """A lock file stays behind, so it is kept out of the user's project."""
        name = blake2b(os.fsencode(os.path.normcase(self.path)), digest_size=12).hexdigest()
        return Path(tempfile.gettempdir(), f"inferplan-{name}.lock")


def _writable(path: files.PathLike) -> Path:
    """Checked at the start, since an answer that cannot be saved may have been paid for."""
    try:
        file = Path(path).expanduser().resolve()
        if file.exists() and not file.is_file():
            cause = "it is not a file"
        elif not file.parent.is_dir():
            cause = "its folder does not exist"
        elif not all(os.access(each, os.W_OK) for each in (file, file.parent) if each.exists()):
            cause = "permission denied"
        else:
            return file
    except (OSError, ValueError, RuntimeError) as error:
        cause = (getattr(error, "strerror", None) or str(error)).lower()
    raise InferplanError(f"cannot record to {path}: {cause}", argument="record")


def _laid_out(value: object, indent: str = "    ", key: str = "") -> str:
    """What is short stands on one line, and so does a vector."""
    line = f"{indent}{key}{_line(value)}"
    if len(line) <= 120 or not isinstance(value, dict | list) or not value:
        return line
    if isinstance(value, dict):
        rows, marks = [_laid_out(each, indent + "  ", f"{_line(name)}: ") for name, each in value.items()], "{}"
    elif isinstance(value[0], int | float):
        return line
    else:
        rows, marks = [_laid_out(each, indent + "  ") for each in value], "[]"
    return f"{indent}{key}{marks[0]}\n" + ",\n".join(rows) + f"\n{indent}{marks[1]}"


def _line(value: object) -> str:
    """Half of a surrogate pair cannot be written as UTF-8, so it keeps its escape."""
    return json.dumps(value, ensure_ascii=False).encode("utf-8", "backslashreplace").decode()
