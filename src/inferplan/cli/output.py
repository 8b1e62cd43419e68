"""Printing. Text is never read as markup, control characters are shown as escapes, and lines wrap to the terminal.

This module does without rich, whose import would take a fifth of the time that `estimate` is allowed.
"""

import json
import os
import re
import shutil
import sys
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, TextIO

from inferplan.errors import InferplanError
from inferplan.notes import spelled
from inferplan.records import plain
from inferplan.reports.model import Link, Piece, Ranged, Series, Styled, Text, pieces
from inferplan.reports.wording import accent, bad, caution, quiet, sentence, strong
from inferplan.settings import as_flag

_PROSE_COLUMNS = 100
_UNLIMITED_COLUMNS = 10_000
_LEAST_COLUMNS = 20
_NO_BREAK = "\u00a0"
_COLOURS = {"strong": "1", "quiet": "2", "bad": "1;31", "good": "1;32", "caution": "33", "first": "34", "accent": "36"}


def columns() -> int:
    """The terminal's width. A pipe has no limit, unless COLUMNS sets one."""
    if not sys.stdout.isatty() and not os.environ.get("COLUMNS"):
        return _UNLIMITED_COLUMNS
    return max(_LEAST_COLUMNS, shutil.get_terminal_size((_PROSE_COLUMNS, 24)).columns)


def prose_columns() -> int:
    return min(columns(), _PROSE_COLUMNS)


def glyph(fancy: str, ascii_form: str) -> str:
    """`fancy` if the console can show it."""
    try:
        fancy.encode(sys.stdout.encoding or "ascii")
    except (UnicodeError, LookupError):
        return ascii_form
    return fancy


def styled(text: Text) -> list[Styled]:
    """`text` as pieces that are safe to print, with settings as flags."""
    parts = (part for piece in pieces(text) for part in _parts(piece))
    return [Styled(printable(spelled(part.text, as_flag)), part.tone) for part in parts if part.text]


def _parts(piece: Piece) -> list[Styled]:
    if isinstance(piece, Ranged):
        return [strong(piece.value), quiet(f" ({piece.bounds})")]
    if isinstance(piece, Link):
        return [Styled(piece.url)]
    if isinstance(piece, Series):
        return [Styled(piece.text)]
    return [Styled(piece) if isinstance(piece, str) else piece]


def unbroken(text: str) -> str:
    """`text`, to be kept on one line."""
    return text.replace(" ", _NO_BREAK)


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(map(_escaped, text))


def _escaped(letter: str) -> str:
    return letter if letter.isprintable() or letter == _NO_BREAK else ascii(letter)[1:-1]


def length(text: Text) -> int:
    """In terminal columns."""
    letters = "".join(part.text for part in styled(text))
    if letters.isascii():
        return len(letters)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") - bool(unicodedata.combining(c)) for c in letters)


def wrap(text: Text, width: int) -> list[list[Styled]]:
    """Lines of at most `width`, broken at spaces only, so that a flag or a path stays whole."""
    words: list[list[Styled]] = [[]]
    for part in styled(text):
        for piece in re.findall(r"[^ ]+ *| +", part.text):
            if words[-1] and words[-1][-1].text.endswith(" ") and piece.strip():
                words.append([])
            words[-1].append(Styled(piece, part.tone))
    lines: list[list[Styled]] = [[]]
    used = 0
    for word in filter(None, words):
        if used and used + length([*word[:-1], word[-1].text.rstrip()]) > width:
            lines.append([])
            used = 0
        lines[-1] += word
        used += length(word)
    return lines


def line(text: Text, stream: TextIO | None = None) -> None:
    """One line as it is, without wrapping."""
    stream = stream or sys.stdout
    parts: list[Styled] = []
    for part in styled(text):
        joins = parts and parts[-1].tone == part.tone
        parts.append(Styled(parts.pop().text + part.text, part.tone) if joins else part)
    while parts and not parts[-1].text.strip():
        parts.pop()
    if parts:
        parts[-1] = Styled(parts[-1].text.rstrip(), parts[-1].tone)
    coloured = _takes_colour(stream)
    joined = "".join(
        f"\x1b[{_COLOURS[part.tone]}m{part.text}\x1b[0m" if part.tone and coloured else part.text for part in parts
    )
    write(joined.replace(_NO_BREAK, " ") + "\n", stream)


def write(text: str, stream: TextIO) -> None:
    """A reader that has left is no fault, but a full disk is."""
    try:
        stream.write(text)
        stream.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        discard(stream)
        raise InferplanError(f"cannot write the answer: {(error.strerror or str(error)).lower()}") from None


def discard(stream: TextIO) -> None:
    """Python flushes a stream again on its way out, and would report the same error then."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _takes_colour(stream: TextIO) -> bool:
    environment = os.environ
    # Windows' old console shows escape codes as text. Those that do not, announce themselves.
    capable = os.name != "nt" or any(name in environment for name in ("WT_SESSION", "TERM_PROGRAM", "TERM"))
    return capable and stream.isatty() and not environment.get("NO_COLOR") and environment.get("TERM") != "dumb"


def say(*parts: Piece, indent: int = 0, lead: Piece = "") -> None:
    """A wrapped paragraph. Its later lines are indented past `lead`."""
    hang = length(lead)
    for number, wrapped in enumerate(wrap(parts, prose_columns() - indent - hang)):
        line([" " * indent, " " * hang if number else lead, *wrapped])


def blank() -> None:
    line("")


def heading(text: str) -> None:
    blank()
    say(strong(text))


def bullets(sentences: Iterable[str], style: Callable[[str], Piece] = str) -> None:
    """The library's sentences as a list, without repeats, and with settings as flags."""
    for text in dict.fromkeys(map(in_words, sentences)):
        say(style(text), lead=quiet("- "))


def in_words(text: str) -> str:
    return sentence(text, as_flag)


def verbatim(text: str, indent: int = 0) -> None:
    """Text to copy, such as a command. The terminal may fold it, but no line break is put in."""
    for row in text.split("\n"):
        line([" " * indent, accent(row)])


def footer(warnings: Iterable[str] = (), notes: Iterable[str] = (), evidence: str = "") -> None:
    """How every answer ends: how far to trust it, what to beware of, and what was assumed."""
    doubts, notes = list(dict.fromkeys(warnings)), list(notes)
    if evidence or doubts:
        blank()
    if evidence:
        say(in_words(evidence))
    for warning in doubts:
        say(in_words(warning), lead=caution("Warning: "))
    if notes:
        heading("Assumed")
        bullets(notes, quiet)


def complain(message: str) -> None:
    _tell([bad("error: "), message])


def aside(message: str) -> None:
    """A line on stderr, such as the name of a file that was written."""
    _tell(quiet(message))


def _tell(text: Text) -> None:
    """If stderr is closed or full, the exit status has to do."""
    if sys.stderr is not None:
        with suppress(InferplanError):
            line(text, sys.stderr)


def print_json(result: Any) -> None:
    """A result's `to_dict()`, or a list or mapping of them."""
    write(json.dumps(plain(result), indent=2, allow_nan=False) + "\n", sys.stdout)
