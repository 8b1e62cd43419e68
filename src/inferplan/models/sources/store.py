"""A place that holds a checkpoint's files."""

import os
from pathlib import Path
from typing import NamedTuple, Protocol

from inferplan.errors import InferplanError


class Unreachable(InferplanError):
    """The Hub gave no usable answer."""


class Piece(NamedTuple):
    data: bytes
    file_size: int | None  # None where a server does not say


class Store(Protocol):
    def label(self, name: str) -> str:
        """What to call a file in a message."""

    def names(self) -> list[str]:
        """The files that it holds."""

    def read(self, name: str, start: int, length: int) -> Piece | None:
        """Up to `length` bytes of a file, or None if there is no such file."""


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def label(self, name: str) -> str:
        return str(self.path / name)

    def names(self) -> list[str]:
        try:
            return sorted(entry.name for entry in self.path.iterdir() if entry.is_file())
        except OSError as error:
            raise _unreadable(str(self.path), error) from None

    def read(self, name: str, start: int, length: int) -> Piece | None:
        path = self.path / name
        try:
            # Opening a pipe would wait for ever.
            if not path.is_file():
                return None
            with path.open("rb") as file:
                size = os.fstat(file.fileno()).st_size
                file.seek(min(start, size))
                return Piece(file.read(max(0, min(length, size - start))), size)
        except OSError as error:
            raise _unreadable(str(path), error) from None


def _unreadable(label: str, error: OSError) -> InferplanError:
    return InferplanError(f"cannot read {label}: {(error.strerror or str(error)).lower()}", argument="model")
