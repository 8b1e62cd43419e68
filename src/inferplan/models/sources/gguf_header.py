"""The header of a GGUF file, read in bounded time and memory.

The gguf package's reader is not used: it maps the whole file, builds an object for each token of the vocabulary,
which takes many seconds, and believes any count that a damaged file states.
"""

import math
import re
import struct
from dataclasses import dataclass
from typing import Any, NamedTuple

from inferplan.checks import quoted
from inferplan.errors import InferplanError
from inferplan.formats import GGUF_TYPES
from inferplan.models.sources.store import Store

MAGIC = b"GGUF"
SPLIT_NAME = re.compile(r"(.*)-(\d{5})-of-(\d{5})(\.gguf)", re.IGNORECASE)
_MAX_HEADER_BYTES = 2**27
_MAX_KEYS = 2**14
_MAX_TENSORS = 2**16
_MAX_STRINGS = 2**21  # in all arrays; the largest tokenizers have under a million tokens and merges
_MAX_PARTS = 1024
_KEPT_ITEMS, _KEPT_CHARACTERS = 1024, 256  # longer arrays are passed over, and longer strings are cut
_FIRST_READ, _LARGEST_READ = 2**16, 2**22
_SCALARS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_TYPES = {kind.number: (name, kind.block, kind.block_bytes) for name, kind in GGUF_TYPES.items()}
_TYPES |= {24: ("f32", 1, 1), 25: ("f32", 1, 2), 26: ("f32", 1, 4), 27: ("f32", 1, 8)}  # tables of whole numbers


class GgufTensor(NamedTuple):
    name: str
    shape: tuple[int, ...]  # the length of a row comes first
    type: str
    bytes: int

    @property
    def parameters(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Header:
    metadata: dict[str, Any]
    tensors: list[GgufTensor]


def first_part(name: str) -> str:
    split = SPLIT_NAME.fullmatch(name)
    return f"{split[1]}-00001-of-{split[3]}{split[4]}" if split else name


def read_header(store: Store, name: str) -> Header:
    """The header of a file, or of all its parts where it is split. `name` may be that of any part."""
    first = _read_part(store, first_part(name))
    parts, split = first.metadata.get("split.count") or 1, SPLIT_NAME.fullmatch(name)
    if parts == 1:
        return first
    if type(parts) is not int or not 1 < parts <= _MAX_PARTS or not split or parts != int(split[3]):
        cause = f"is one of {quoted(parts)} parts, which must keep names that end as in -00001-of-00002.gguf"
        raise InferplanError(f"{store.label(name)} {cause}", argument="model")
    tensors = list(first.tensors)
    for number in range(2, parts + 1):
        tensors += _read_part(store, f"{split[1]}-{number:05}-of-{split[3]}{split[4]}").tensors
        if len(tensors) > _MAX_TENSORS:
            raise InferplanError(f"{store.label(name)} has more than {_MAX_TENSORS:,} tensors", argument="model")
    if first.metadata.get("split.tensors.count", len(tensors)) != len(tensors):
        raise InferplanError(f"the parts of {store.label(name)} do not belong together", argument="model")
    return Header(first.metadata, tensors)


def _read_part(store: Store, name: str) -> Header:
    reader = _Reader(store, name)
    if reader.buffer[:4] != MAGIC:
        raise reader.refusal("is not a GGUF file")
    _, version, tensor_count, key_count = reader.unpack("4sIQQ")
    if version not in (2, 3):
        raise reader.refusal(f"is of GGUF version {version}; versions 2 and 3, little-endian, can be read")
    if tensor_count > _MAX_TENSORS or key_count > _MAX_KEYS:
        raise reader.refusal(f"is damaged: it claims {tensor_count:,} tensors and {key_count:,} keys")
    metadata = {reader.text(): reader.value(reader.unpack("I")[0]) for _ in range(key_count)}
    placed = [reader.tensor() for _ in range(tensor_count)]
    alignment = metadata.get("general.alignment", 32)
    if type(alignment) is not int or alignment < 1:
        raise reader.refusal(f"is damaged: its alignment is {quoted(alignment)}")
    data_start = -(-reader.position // alignment) * alignment
    needed = max((data_start + offset + tensor.bytes for tensor, offset in placed), default=0)
    if reader.file_size is not None and needed > reader.file_size:
        raise reader.refusal(f"is truncated: it has {reader.file_size:,} bytes, and its tensors need {needed:,}")
    return Header(metadata, [tensor for tensor, _ in placed])


class _Reader:
    """Reads forwards through a file, holding one piece of it at a time."""

    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name = store, name
        first = store.read(name, 0, _FIRST_READ)
        if first is None:
            raise self.refusal("is missing")
        self.buffer, self.file_size = first
        self.buffer_start = 0
        self.position = 0
        self.strings_left = _MAX_STRINGS
        self.kept_left = 2**20

    def refusal(self, cause: str) -> InferplanError:
        return InferplanError(f"{self.store.label(self.name)} {cause}", argument="model")

    def skip(self, length: int) -> None:
        self.position += length
        if self.file_size is not None and self.position > self.file_size:
            raise self.refusal("is truncated or damaged: its header runs past the end of the file")
        if self.position > _MAX_HEADER_BYTES:
            raise self.refusal(f"is damaged: its header is longer than {_MAX_HEADER_BYTES // 2**20} MiB")

    def take(self, length: int) -> bytes:
        start = self.position
        self.skip(length)
        if self.position > self.buffer_start + len(self.buffer):
            piece = self.store.read(self.name, start, max(length, min(_LARGEST_READ, 4 * len(self.buffer))))
            if piece is None or len(piece.data) < length:
                raise self.refusal("is truncated: it ends inside its header")
            self.buffer, self.buffer_start = piece.data, start
        return self.buffer[start - self.buffer_start : self.position - self.buffer_start]

    def unpack(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{layout}", self.take(struct.calcsize(f"<{layout}")))

    def text(self) -> str:
        (length,) = self.unpack("Q")
        kept = self.take(min(length, _KEPT_CHARACTERS))
        self.skip(length - len(kept))
        return kept.decode("utf-8", errors="replace")

    def value(self, kind: int) -> Any:
        if kind in _SCALARS:
            return self.unpack(_SCALARS[kind])[0]
        if kind == _STRING:
            return self.text()
        item_kind, count = self.unpack("IQ") if kind == _ARRAY else (None, 0)
        if item_kind == _STRING:
            self._skip_strings(count)
        elif item_kind not in _SCALARS:
            raise self.refusal("is damaged: its header has a value of an unknown type")
        elif count <= min(_KEPT_ITEMS, self.kept_left):
            self.kept_left -= count
            return list(self.unpack(f"{count}{_SCALARS[item_kind]}"))
        else:
            self.skip(count * struct.calcsize(_SCALARS[item_kind]))
        return None

    def _skip_strings(self, count: int) -> None:
        self.strings_left -= count
        if self.strings_left < 0:
            raise self.refusal(f"is damaged: its header claims more than {_MAX_STRINGS:,} strings")
        length_at = struct.Struct("<Q").unpack_from
        while count:
            self.skip(self.unpack("Q")[0])
            count -= 1
            # The vocabulary is most of a header, so the strings within the buffer get a loop with no calls in it.
            buffer, offset = self.buffer, self.position - self.buffer_start
            last = len(buffer) - 8
            while count and offset <= last:
                offset += 8 + length_at(buffer, offset)[0]
                count -= 1
            self.skip(self.buffer_start + offset - self.position)

    def tensor(self) -> tuple[GgufTensor, int]:
        """A tensor, and where its data starts."""
        name = self.text()
        (rank,) = self.unpack("I")
        if not 1 <= rank <= 4:
            raise self.refusal(f"is damaged: the tensor {quoted(name)} claims {rank:,} dimensions")
        *shape, number, offset = self.unpack(f"{rank}QIQ")
        if number not in _TYPES:
            raise self.refusal(f"holds the tensor {quoted(name)} in a type that inferplan does not know ({number})")
        type_name, block, block_bytes = _TYPES[number]
        if not all(shape) or shape[0] % block:
            raise self.refusal(f"is damaged: the tensor {quoted(name)} has an impossible shape")
        return GgufTensor(name, tuple(shape), type_name, math.prod(shape) // block * block_bytes), offset
