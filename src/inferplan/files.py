"""Reading files as people really save them, and writing them whole or not at all."""

import codecs
import gzip
import io
import json
import os
import tomllib
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from inferplan.errors import InferplanError

PathLike = str | os.PathLike[str]
_GZIP_MAGIC = b"\x1f\x8b"
_MIB = 2**20


def read_text(path: PathLike, *, limit_mib: int) -> str:
    """The text of a file of at most `limit_mib`, with line ends as LF."""
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(limit_mib * _MIB + 1)
    except (OSError, ValueError, RuntimeError) as error:
        raise InferplanError(f"cannot read {path}: {_cause(error)}") from None
    return decode(data, str(path), limit_mib=limit_mib)


def decode(data: bytes, name: str, *, limit_mib: int) -> str:
    """Text from bytes that may be gzipped, and in UTF-8, UTF-16 or Windows-1252."""
    limit = limit_mib * _MIB
    if data.startswith(_GZIP_MAGIC) and len(data) <= limit:
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(limit + 1)
        except (OSError, EOFError, zlib.error):
            raise InferplanError(f"{name} is a damaged or truncated gzip file") from None
    if len(data) > limit:
        raise InferplanError(f"{name} is larger than the limit of {limit_mib:,} MiB")
    try:
        text = data.decode(_encoding(data))
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise InferplanError(f"{name} is not a text file")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _encoding(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # UTF-16 without a mark shows as a zero beside each ASCII letter.
    if data[1:4:2] == b"\0\0":
        return "utf-16-le"
    return "utf-16-be" if data[0:4:2] == b"\0\0" else "utf-8"


def parse_json(text: str, name: str) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InferplanError(f"{name}, line {error.lineno}: not valid JSON ({error.msg})") from None
    except RecursionError:
        raise InferplanError(f"{name} is nested too deeply") from None
    except ValueError:
        raise InferplanError(f"{name} holds a number with too many digits") from None


def parse_toml(text: str, name: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InferplanError(f"{name} is nested too deeply") from None
    except ValueError as error:
        raise InferplanError(f"{name} is not valid TOML: {error}") from None


@contextmanager
def writing(path: PathLike) -> Iterator[TextIO]:
    """A UTF-8 file that takes the place of `path` only once it is complete."""
    try:
        target = Path(path).expanduser()
        target.resolve()
    except (ValueError, RuntimeError, OSError) as error:
        raise InferplanError(f"cannot write {path}: {_cause(error)}") from None
    try:
        if target.exists() and not target.is_file():
            # A pipe or a device is written in place, and a folder gives its own error.
            with target.open("w", encoding="utf-8", newline="") as file:
                yield file
            return
        target = target.resolve()
        draft = target.with_name(f".{target.name}.{os.getpid()}.part")
        try:
            with draft.open("w", encoding="utf-8", newline="") as file:
                yield file
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InferplanError(f"cannot write {path}: {_cause(error)}") from None


def write_text(path: PathLike, text: str) -> None:
    with writing(path) as file:
        file.write(text)


def spreadsheet_text(text: str) -> str:
    """`text` as a CSV cell that a spreadsheet will not run as a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


def _cause(error: Exception) -> str:
    return (getattr(error, "strerror", None) or str(error)).lower()
