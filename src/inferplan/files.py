"""Reading files as people really save them, and writing them whole or not at all."""

import codecs
import gzip
import io
import json
import os
import re
import signal
import stat
import sys
import threading
import tomllib
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from inferplan.errors import InferplanError
from inferplan.notes import setting

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike] | None
_READ_FROM_FOLDERS = (".json", ".jsonl", ".gz", ".safetensors", ".gguf")  # of a trace or a model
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


def check_outputs(outputs: Mapping[str, Paths], inputs: Mapping[str, Paths]) -> None:
    """Refuses an output that has no folder, or would replace an input or another output, before a long run is lost.

    Both map a setting's key to its paths. An input that names no file, such as a catalog's model, is passed over.
    """
    taken = {_identity(file): key for key, path in _each(inputs) for file in _files_read_at(path)}
    for key, path in _each(outputs):
        identity = _identity(path)
        if identity is None:
            continue
        if not path.parent.is_dir():
            raise InferplanError(f"cannot write {path}: there is no folder {path.parent}", argument=key)
        if identity in taken:
            other = taken[identity]
            use = "writes" if other in outputs else "reads"
            message = f"{setting(key)} would replace {path}, which {setting(other)} {use}; choose another path"
            raise InferplanError(message, argument=key)
        if _descriptor(path) is None:  # outputs that share a stream follow one another in it
            taken[identity] = key


def _each(paths: Mapping[str, Paths]) -> Iterator[tuple[str, Path]]:
    for key, given in paths.items():
        for path in given if isinstance(given, list | tuple) else [given]:
            if isinstance(path, str | os.PathLike):
                with suppress(RuntimeError):  # an unknown ~user, which reading or writing reports
                    yield key, Path(path).expanduser()


def _files_read_at(path: Path) -> list[Path]:
    try:
        if path.is_dir():
            return [file for file in path.iterdir() if file.suffix in _READ_FROM_FOLDERS]
        return [path] if path.is_file() else []
    except OSError:
        return []


def _identity(path: Path) -> object:
    """Equal for all the names of one file, even if it is yet to be written. None for a device, a pipe or a bad path."""
    try:
        if not path.exists():
            return os.path.normcase(path.resolve())
        status = path.stat()
    except (OSError, ValueError, RuntimeError):
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def holds_data(path: PathLike) -> bool:
    """Whether writing to `path` would replace anything."""
    try:
        file = Path(path).expanduser()
        return file.is_file() and file.stat().st_size > 0 and _descriptor(file) is None
    except (OSError, ValueError, RuntimeError):
        return False


@contextmanager
def writing(path: PathLike) -> Iterator[TextIO]:
    """A UTF-8 file that takes the place of `path` only once it is complete. A stream is written where it stands."""
    try:
        target = Path(path).expanduser()
        target.resolve()
    except (TypeError, ValueError, RuntimeError, OSError) as error:
        raise InferplanError(f"cannot write {path}: {_cause(error)}") from None
    try:
        with _opened(target) as file:
            yield file
    except OSError as error:
        raise InferplanError(f"cannot write {path}: {_cause(error)}") from None


def _opened(target: Path) -> AbstractContextManager[TextIO]:
    descriptor = _descriptor(target)
    if descriptor is not None:
        # Opening /dev/stdout by name would empty the file that the shell appends to.
        if sys.stdout is not None:
            sys.stdout.flush()
        return os.fdopen(os.dup(descriptor), "w", encoding="utf-8", newline="")
    if target.exists() and not target.is_file():
        # A pipe or a device is written in place, and a folder gives its own error.
        return target.open("w", encoding="utf-8", newline="")
    return _replacing(target.resolve())


def _descriptor(path: Path) -> int | None:
    """The open stream that `path` names: /dev/fd/3, /dev/stdout, or the file that standard output goes to."""
    numbered = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d{1,9})", str(path))
    for descriptor in [int(numbered[1])] if numbered else [1, 2]:
        with suppress(OSError, ValueError):
            status = path.stat()
            # Windows numbers every pipe and console 0.
            if status.st_ino and os.path.samestat(status, os.fstat(descriptor)):
                return descriptor
    return None


@contextmanager
def _replacing(target: Path) -> Iterator[TextIO]:
    draft = target.with_name(f".{target.name[:50]}.{os.urandom(4).hex()}.part")
    with _removed_at_the_end(draft):
        with draft.open("x", encoding="utf-8", newline="") as file:
            # Before any content, since the old file may be private. Some file systems have no modes.
            with suppress(OSError):
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            yield file
        draft.replace(target)


@contextmanager
def _removed_at_the_end(draft: Path) -> Iterator[None]:
    """Also on SIGTERM and SIGHUP, which by default end Python without running any `finally`."""

    def remove_and_die(number: int, _frame: object) -> None:
        draft.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    fatal = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    may_handle = threading.current_thread() is threading.main_thread()
    unhandled = [number for number in fatal if may_handle and signal.getsignal(number) == signal.SIG_DFL]
    for number in unhandled:
        signal.signal(number, remove_and_die)
    try:
        yield
    finally:
        with suppress(OSError):
            draft.unlink()
        for number in unhandled:
            signal.signal(number, signal.SIG_DFL)


def write_text(path: PathLike, text: str) -> None:
    with writing(path) as file:
        file.write(text)


def spreadsheet_text(text: str) -> str:
    """`text` as a CSV cell that a spreadsheet will not run as a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


def _cause(error: Exception) -> str:
    return (getattr(error, "strerror", None) or str(error)).lower()
