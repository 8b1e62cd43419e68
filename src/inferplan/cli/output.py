"""Printing. Text is never read as markup, control characters are shown as escapes, and lines wrap to the terminal.

This module does without rich, whose import would take a fifth of the time that `estimate` is allowed.
"""

import json
import os
import re
import shutil
import sys
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TextIO

from inferplan import units
from inferplan.records import plain

_PROSE_COLUMNS = 100
_UNLIMITED_COLUMNS = 10_000
_LEAST_COLUMNS = 20
_NO_BREAK = "\u00a0"
_BOLD, _DIM, _RED, _GREEN, _YELLOW, _BLUE, _CYAN = "1", "2", "1;31", "1;32", "33", "34", "36"
_FILLS, _ASCII_FILLS, _FILL_STYLES = "█▓▒░", "#=+:", (_BLUE, _YELLOW, _CYAN, _GREEN)


class Span(NamedTuple):
    text: str
    style: str = ""


Text = str | Span | Sequence[str | Span]


def bold(text: str) -> Span:
    return Span(text, _BOLD)


def dim(text: str) -> Span:
    return Span(text, _DIM)


def good(text: str) -> Span:
    return Span(text, _GREEN)


def bad(text: str) -> Span:
    return Span(text, _RED)


def caution(text: str) -> Span:
    return Span(text, _YELLOW)


def accent(text: str) -> Span:
    return Span(text, _CYAN)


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


def spans(text: Text) -> list[Span]:
    """`text` as styled pieces that are safe to print."""
    parts = [text] if isinstance(text, str | Span) else text
    styled = (part if isinstance(part, Span) else Span(part) for part in parts)
    return [Span(printable(part.text), part.style) for part in styled if part.text]


def unbroken(text: str) -> str:
    """`text`, to be kept on one line."""
    return text.replace(" ", _NO_BREAK)


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(map(_escaped, text))


def _escaped(letter: str) -> str:
    return letter if letter.isprintable() or letter == _NO_BREAK else ascii(letter)[1:-1]


def length(text: Text) -> int:
    """In terminal columns."""
    letters = "".join(span.text for span in spans(text))
    if letters.isascii():
        return len(letters)
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") - bool(unicodedata.combining(c)) for c in letters)


def wrap(text: Text, width: int) -> list[list[Span]]:
    """Lines of at most `width`, broken at spaces only, so that a flag or a path stays whole."""
    words: list[list[Span]] = [[]]
    for span in spans(text):
        for piece in re.findall(r"[^ ]+ *| +", span.text):
            if words[-1] and words[-1][-1].text.endswith(" ") and piece.strip():
                words.append([])
            words[-1].append(Span(piece, span.style))
    lines: list[list[Span]] = [[]]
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
    parts: list[Span] = []
    for span in spans(text):
        joins = parts and parts[-1].style == span.style
        parts.append(Span(parts.pop().text + span.text, span.style) if joins else span)
    while parts and not parts[-1].text.strip():
        parts.pop()
    if parts:
        parts[-1] = Span(parts[-1].text.rstrip(), parts[-1].style)
    coloured = _takes_colour(stream)
    joined = "".join(f"\x1b[{style}m{text}\x1b[0m" if style and coloured else text for text, style in parts)
    print(joined.replace(_NO_BREAK, " "), file=stream)


def _takes_colour(stream: TextIO) -> bool:
    environment = os.environ
    # Windows' old console shows escape codes as text. Those that do not, announce themselves.
    capable = os.name != "nt" or any(name in environment for name in ("WT_SESSION", "TERM_PROGRAM", "TERM"))
    return capable and stream.isatty() and not environment.get("NO_COLOR") and environment.get("TERM") != "dumb"


def say(*parts: str | Span, indent: int = 0, lead: str | Span = "") -> None:
    """A wrapped paragraph. Its later lines are indented past `lead`."""
    hang = length(lead)
    for number, wrapped in enumerate(wrap(parts, prose_columns() - indent - hang)):
        line([" " * indent, " " * hang if number else lead, *wrapped])


def blank() -> None:
    line("")


def heading(text: str) -> None:
    blank()
    say(bold(text))


def bullets(sentences: Iterable[str], style: Callable[[str], str | Span] = str) -> None:
    """The library's sentences as a list, without repeats, and with argument names as flags."""
    for sentence in dict.fromkeys(map(in_words, sentences)):
        say(style(sentence), lead=dim("- "))


def in_words(sentence: str) -> str:
    from inferplan.cli.flags import in_flags

    sentence = re.sub(r"^(the|an?|no|this|each|one)\b(?!-)", lambda word: word[0].capitalize(), sentence)
    return in_flags(sentence if sentence.endswith((".", "?")) else f"{sentence}.")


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
        bullets(notes, dim)


def complain(message: str) -> None:
    line([bad("error: "), message], sys.stderr)


def aside(message: str) -> None:
    """A line on stderr, such as the name of a file that was written."""
    line(dim(message), sys.stderr)


def print_json(result: Any) -> None:
    """A result's `to_dict()`, or a list or mapping of them."""
    print(json.dumps(plain(result), indent=2, allow_nan=False))


def between(bounds: tuple[float, float], show: Callable[[float], str] = units.figure) -> str:
    """A range such as `21.0 to 33.5` or `80 to 120 ms`."""
    low, high = map(show, bounds)
    number, _, unit = low.partition(" ")
    return f"{number if unit and high.endswith(f' {unit}') else low} to {high}"


def ranged(value: float, bounds: tuple[float, float] | None, show: Callable[[float], str] = units.figure) -> list[Span]:
    """A prediction with its range beside it."""
    text = show(value)
    if bounds is None:
        return [bold(text)]
    _, space, unit = text.partition(" ")
    spread = between(bounds, show)
    return [bold(text), dim(f" ({spread.removesuffix(space + unit) if spread.count(' ') == 3 else spread})")]


def tok_s(value: float) -> str:
    return f"{units.figure(value)} tok/s"


def gib(value: float) -> str:
    return f"{units.figure(value)} GiB"


def fill(index: int, cells: int = 1) -> Span:
    """So many cells of a bar's part number `index`. The parts differ without colour too."""
    return Span(glyph(_FILLS, _ASCII_FILLS)[index] * cells, _FILL_STYLES[index])


def bar(parts: Sequence[float], whole: float, width: int) -> list[Span]:
    """Up to four parts end to end, where `width` cells stand for `whole`."""
    pieces, used, total = [], 0, 0.0
    for index, part in enumerate(parts):
        total += max(part, 0)
        end = min(width, round(width * total / whole)) if whole > 0 else 0
        pieces.append(fill(index, end - used))
        used = end
    return [*pieces, dim(glyph("·", ".") * (width - used))]
