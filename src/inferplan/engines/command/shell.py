"""Splits pasted shell text into commands and words. `shlex` loses what this needs: where a command ends, and whether
a dollar sign was quoted."""

import json
import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from inferplan.errors import InferplanError
from inferplan.notes import setting

MAX_LENGTH = 20_000
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.ASCII | re.DOTALL)

# What word processors and web pages make of plain characters.
_PLAIN = str.maketrans(
    {"\u201c": '"', "\u201d": '"', "\u2018": "'", "\u2019": "'", "\xa0": " ", "\u202f": " ", "\u2011": "-"}
    | dict.fromkeys("\ufeff\u200b\x1a", "")
)
_LONG_DASH = re.compile("(?<!\\S)[\u2013\u2014]-?(?=[a-z])")
_FENCE_OR_PROMPT = re.compile(r"^[ \t]*(```.*|[$>%] )", re.MULTILINE)
_SUBSTITUTION = r"\$\((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+\)|\$\{[^}\n]*+\}"
_GAP = r"""[ \t]+ | `\#[^`\n]*+` | [\\^`][ \t]*+(?:\#[^\n]*+)?(?:\n|\Z) | \\[ \t]"""
_PIECE = re.compile(
    rf"""'(?P<single>[^']*+)' | "(?P<double>(?:{_SUBSTITUTION}|[^"\\]|\\.)*+)"
    | (?P<expanded>{_SUBSTITUTION}|\$(?=[\w@*])|`[^`\n]++`) | \\\n(?P<joined>(?=[^\s-]))
    | \\(?P<escaped>[^\w\s]|[ ](?![ \t]*+[-\n])) | (?P<bare>[^\s'"\\;&|<>]|\\(?=\w))""",
    re.VERBOSE | re.DOTALL,
)
_BETWEEN = re.compile(
    rf"""(?P<gap>{_GAP}|\#[^\n]*+) | (?P<redirection>(?:\d|&)?(?:>>?|<)&?) | (?P<end>\n|[;&|]+)""", re.VERBOSE
)
_ESCAPED_IN_QUOTES = re.compile(r'\\([$`"\\\n])')
_EXPANDS_IN_QUOTES = re.compile(r"(?<!\\)(\$[\w{(@*]|`)")


class Word(NamedTuple):
    text: str  # without its quotes
    written: str = ""  # as it was, if a shell would expand a part of it

    @property
    def quoted(self) -> str:
        if self.written:
            return self.written
        named = ASSIGNMENT.fullmatch(self.text)
        return f"{named[1]}={shlex.quote(named[2])}" if named else shlex.quote(self.text)

    @property
    def is_flag(self) -> bool:
        return re.match(r"--?[A-Za-z]", self.text) is not None


def refusal(problem: str) -> InferplanError:
    return InferplanError(f"{setting('command')} {problem}", argument="command")


def commands_in(text: str) -> list[list[Word]]:
    """A command that starts with a flag has lost its backslash, and is left for the caller to join."""
    if len(text) > MAX_LENGTH:
        raise refusal(f"is over the limit of {MAX_LENGTH:,} characters")
    text = re.sub(r"\r\n?", "\n", text).translate(_PLAIN)
    if not re.sub(r"[\n\t]", "", text).isprintable():
        raise refusal("holds a character that cannot be printed")
    text = _FENCE_OR_PROMPT.sub("", _LONG_DASH.sub("--", text))
    if (listed := _as_a_list(text)) is not None:
        return [listed]
    commands: list[list[Word]] = [[]]
    for word in _words(text):
        if word is None:
            commands.append([])
        else:
            commands[-1].append(word)
    return list(filter(None, commands))


def _as_a_list(text: str) -> list[Word] | None:
    """As a Dockerfile, a pod or `docker inspect` gives it."""
    try:
        items = json.loads(re.sub(r"^\s*(CMD|ENTRYPOINT|command:|args:)", "", text))
    except (ValueError, RecursionError):
        return None
    if not isinstance(items, list) or not all(isinstance(item, str | int | float) for item in items):
        return None
    words = [Word(" ".join(str(item).split())) for item in items]
    return words if all(word.text.isprintable() for word in words) else None


def _words(text: str) -> Iterator[Word | None]:
    """None ends a command. Redirections are left out."""
    at, is_target = 0, False
    while at < len(text):
        if between := _BETWEEN.match(text, at):
            at, is_target = between.end(), bool(between["redirection"] or (is_target and between["gap"]))
            if between["end"]:
                yield None
            continue
        word, at = _word(text, at)
        if not is_target:
            yield word
        is_target = False


def _word(text: str, start: int) -> tuple[Word, int]:
    at, expands = start, text[start] == "~"
    parts: list[str] = []
    while piece := _PIECE.match(text, at):
        at, part = piece.end(), piece[piece.lastgroup or 0]
        if piece.lastgroup == "double":
            expands |= _EXPANDS_IN_QUOTES.search(part) is not None
            part = _ESCAPED_IN_QUOTES.sub(r"\1", part)
        expands |= piece.lastgroup == "expanded" or (part == "~" and parts[-1:] == ["="])
        parts.append(part)
    if at == start or text[at : at + 1] in ("'", '"'):
        raise refusal(f"has a quote that is never closed, on line {text.count(chr(10), 0, at) + 1}")
    return Word(_one_line("".join(parts)), _one_line(text[start:at]) if expands else ""), at


def _one_line(text: str) -> str:
    return re.sub(r"(\\?\n|\t)\s*", " ", text)
