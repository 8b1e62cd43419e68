"""Sentences that carry a kind, and name settings in a way that each front can spell as its user types them.

    note = Note("no_price", f"{label} has no price: give {setting('usd_per_hour')}, or try {setting('tp', 2)}.")
    note == "H100 has no price: give usd_per_hour, or try tp=2."   # a terminal shows --usd-per-hour and --tp 2
    note.kind == "no_price"                                        # code tests this, never the words

    Note(note.kind, f"({name}) {embed(note)}")                     # inside a longer sentence; `+` keeps them too
    InferplanError(f"{setting('tp')} must divide the heads", argument="tp")
    InferplanError(f"{path}: {embed(error)}", argument=error.argument)

`setting` and `embed` return marked text, which must end up in a Note or an InferplanError. Any other string operation
on a Note gives plain text, in which a setting is just its key.
"""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

# Drawn afresh in each process, so that no user's text can hold it. It never outlives the making of a Note.
_MARK = f"\0{os.urandom(8).hex()}\0"
_ARGUMENTS = {"trace_model": "model"}  # where the library's name for a setting is not its key


class Mention(NamedTuple):
    """A setting that a sentence names, with the value that it suggests or an empty one."""

    key: str
    value: str = ""

    def __str__(self) -> str:
        name = _ARGUMENTS.get(self.key, self.key)
        return f"{name}={self.value}" if self.value else name


class Note(str):
    """One sentence for the user. Sentences that differ only in their figures share a `kind`."""

    kind: str
    parts: tuple[str | Mention, ...]

    def __new__(cls, kind: str, text: str) -> "Note":
        first, *rest = embed(text).split(_MARK)
        parts: list[str | Mention] = [first]
        for key, value, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            parts += [Mention(key, value), after]
        return _from_parts(kind, tuple(filter(None, parts)))

    @property
    def settings(self) -> tuple[str, ...]:
        """The keys of the settings that it names."""
        return tuple(part.key for part in self.parts if isinstance(part, Mention))

    def __add__(self, other: str) -> "Note":
        return Note(self.kind, embed(self) + embed(other))

    def __radd__(self, other: str) -> "Note":
        return Note(self.kind, embed(other) + embed(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_parts, (self.kind, self.parts)


def _from_parts(kind: str, parts: tuple[str | Mention, ...]) -> Note:
    note = str.__new__(Note, "".join(map(str, parts)))
    note.kind, note.parts = kind, parts
    return note


def setting(key: str, value: object = "") -> str:
    """Names a setting, and perhaps a value for it, in the f-string of a Note or an InferplanError."""
    return f"{_MARK}{key}{_MARK}{value}{_MARK}"


def embed(text: str | Exception) -> str:
    """A Note or an error, for use in the f-string of another. Plain text passes as it is."""
    return spelled(text, lambda mention: setting(*mention))


def spelled(text: str | Exception, spell: Callable[[Mention], str]) -> str:
    """A Note or an error's message, with each setting as `spell` writes it."""
    source = getattr(text, "message", text)
    if not isinstance(source, Note):
        return str(text)
    return "".join(spell(part) if isinstance(part, Mention) else part for part in source.parts)


def kind_of(text: str) -> str:
    """A Note's kind. Plain text is a kind of its own."""
    return text.kind if isinstance(text, Note) else text
