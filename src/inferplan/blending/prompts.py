"""The prompts to measure on: lines of JSON, each with documents, a question and perhaps its answer."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from inferplan import checks, files, units
from inferplan.errors import InferplanError
from inferplan.notes import Note

LIMIT_MIB = 64
_KEYS = ("documents", "question", "answer")
_KEYS_SHOWN = 5


@dataclass(frozen=True)
class Prompt:
    place: str  # as in "prompts.jsonl, line 3"
    documents: tuple[str, ...]
    question: str
    answers: tuple[str, ...]  # any of them is right


@dataclass(frozen=True)
class Prompts:
    items: tuple[Prompt, ...]
    warnings: tuple[str, ...]


Source = Prompts | files.PathLike | Iterable[Mapping[str, Any]]


def read_prompts(source: Source) -> Prompts:
    """From a file, or from what its lines would hold."""
    if isinstance(source, Prompts):
        return source
    if isinstance(source, str | os.PathLike):
        return parse_prompts(files.read_text(source, limit_mib=LIMIT_MIB), str(source))
    if isinstance(source, Mapping | bytes) or not isinstance(source, Iterable):
        raise _refusal(f"prompts must be a path or a list of dicts, not {checks.quoted(source)}")
    return _checked({f"prompt {number}": row for number, row in enumerate(source, 1)}, "the list")


def parse_prompts(text: str, name: str) -> Prompts:
    if text.lstrip().startswith("[") and isinstance(rows := files.parse_json(text, name), list):
        return _checked({f"{name}, prompt {number}": row for number, row in enumerate(rows, 1)}, name)
    # Not `splitlines`, which would also break at separators that JSON allows inside a string.
    lines = {f"{name}, line {number}": line.lstrip("\ufeff") for number, line in enumerate(text.split("\n"), 1)}
    return _checked({place: _parsed(line, place) for place, line in lines.items() if line.strip()}, name)


def _parsed(line: str, place: str) -> object:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "too deep or too long").removesuffix(" starting at").removesuffix(" at")
        raise _refusal(f"{place}: not valid JSON ({cause}); each line must hold one whole prompt") from None


def _checked(rows: Mapping[str, Any], name: str) -> Prompts:
    prompts = [_prompt(row, place) for place, row in rows.items()]
    kept = tuple(prompt for prompt in prompts if prompt.documents)
    if not kept:
        raise _refusal(f"{name} holds no prompt{' with a document to blend' * bool(prompts)}")
    warnings = []
    if bare := len(prompts) - len(kept):
        warnings.append(Note("no_documents", f"left out, for having no documents: {units.plural(bare, 'prompt')}"))
    if unread := list(dict.fromkeys(key for row in rows.values() for key in row if key not in _KEYS)):
        shown = ", ".join(map(checks.quoted, unread[:_KEYS_SHOWN]))
        warnings.append(Note("unread_keys", f"only {units.listing(_KEYS)} are read, and not {shown}"))
    return Prompts(kept, tuple(warnings))


def _prompt(row: object, place: str) -> Prompt:
    if not isinstance(row, Mapping):
        raise _refusal(f'{place}: must be an object with "documents" and "question", not {checks.quoted(row)}')
    for key in ("documents", "question"):
        if key not in row:
            raise _refusal(f'{place}: "{key}" is missing')
    documents, answer = row["documents"], row.get("answer")
    if not isinstance(documents, list | tuple):
        raise _refusal(f'{place}: "documents" must be a list of texts, not {checks.quoted(documents)}')
    answers = answer if isinstance(answer, list | tuple) else [] if answer in (None, "") else [answer]
    return Prompt(
        place,
        tuple(_text(each, f"document {number}", place) for number, each in enumerate(documents, 1)),
        _text(row["question"], '"question"', place),
        tuple(_text(str(each) if type(each) in (int, float) else each, '"answer"', place) for each in answers),
    )


def _text(value: object, what: str, place: str) -> str:
    if not isinstance(value, str):
        raise _refusal(f"{place}: {what} must be text, not {checks.quoted(value)}")
    if not value.strip():
        raise _refusal(f"{place}: {what} is empty")
    try:
        value.encode()
    except UnicodeEncodeError:
        raise _refusal(f"{place}: {what} holds half of a Unicode surrogate pair") from None
    return value


def _refusal(message: str) -> InferplanError:
    return InferplanError(message, argument="prompts")
