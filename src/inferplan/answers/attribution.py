"""Notes and warnings from several answers, as one list."""

import re
from collections.abc import Iterable, Mapping


def attributed(sentences: Mapping[str, Iterable[str]]) -> tuple[str, ...]:
    """Each sentence once. One that not every answer gave starts with the names of those that did.

    Of sentences that differ only in their figures, the first stands for the rest.
    """
    kinds: dict[str, dict[str, str]] = {}
    for name, given in sentences.items():
        for sentence in given:
            kinds.setdefault(re.sub(r"(?<![\w.-])\d[\d.,]*( (ms|s|min|h)\b)?", "", sentence), {})[name] = sentence
    return tuple(_with_names(by_name, len(sentences)) for by_name in kinds.values())


def _with_names(by_name: dict[str, str], answers: int) -> str:
    first, *others = by_name
    if len(set(by_name.values())) > 1:
        return f"({first}; likewise {', '.join(others)}) {by_name[first]}"
    return by_name[first] if len(by_name) == answers else f"({', '.join(by_name)}) {by_name[first]}"
