"""How a request differs from a fixture, in a few words, and by how much."""

from itertools import zip_longest
from typing import NamedTuple

from inferplan.mock.fields import in_order

KEPT = 1000  # the characters at each end of a long message that a fixture holds
_EXCERPT = 60
_COMPARED = 300  # letters at each end, in looking for the nearest


class Difference(NamedTuple):
    words: str
    size: float = 1.0  # up to 1


def first_difference(wanted: tuple[str, ...], found: tuple[str, ...]) -> Difference:
    unequal = [(at, *lines) for at, lines in enumerate(zip_longest(wanted, found)) if lines[0] != lines[1]]
    at, ours, theirs = unequal[0]
    words = f"match.conversation[{at}] {contrast(ours, theirs)}"
    if ours and theirs and ours[:KEPT] == theirs[:KEPT] and max(len(ours), len(theirs)) > 2 * KEPT:
        words = f"match.conversation[{at}] {_contrast_of_ends(ours[-KEPT:], theirs[-KEPT:])}"
    # Only the first and the last are compared by their words, since there may be thousands of fixtures to try.
    ends = distance(ours or "", theirs or "") + distance("".join(wanted[-1:]), "".join(found[-1:]))
    return Difference(words, (ends + len(unequal) / max(len(wanted), len(found))) / 3)


def distance(one: str, other: str) -> float:
    """The share of their runs of three letters that two texts do not have in common."""
    ends = ((text[:_COMPARED] + text[_COMPARED:][-_COMPARED:]).lower() for text in (one, other))
    ours, theirs = ({text[at : at + 3] for at in range(len(text))} for text in ends)
    return len(ours ^ theirs) / max(1, len(ours | theirs))


def contrast(wanted: object, found: object) -> str:
    """Long values are shown from just before the place where they part."""
    ours, theirs = (None if each is None else in_order(each) for each in (wanted, found))
    shared = _shared_start(ours or "", theirs or "")
    start = shared - _EXCERPT // 3 if shared > _EXCERPT // 2 else 0
    return f"is {_excerpt(ours, start)}, and the request has {_excerpt(theirs, start)}"


def _contrast_of_ends(wanted: str, found: str) -> str:
    """They are shown up to just after the last place where they differ."""
    if wanted == found:
        return f"differs from the request's in its middle; only {KEPT:,} characters at each end are saved"
    beyond = max(0, _shared_start(wanted[::-1], found[::-1]) - _EXCERPT // 3)
    ours, theirs = (in_order(text[: len(text) - beyond][-_EXCERPT:]) for text in (wanted, found))
    return f"has {ours} near its end, and the request has {theirs}"


def redefined(key: str, wanted: object, found: object) -> str | None:
    """Where the tools have the same names, and only a checksum tells them apart."""
    if key != "tools" or not (isinstance(wanted, list) and isinstance(found, list)):
        return None
    names, others = ([str(tool).rpartition(" #")[0] for tool in tools] for tools in (wanted, found))
    changed = [name for name, ours, theirs in zip(names, wanted, found, strict=False) if ours != theirs]
    return f"defines {', '.join(changed)} otherwise than the request" if names == others else None


def shown(text: str | None) -> str:
    return _excerpt(None if text is None else in_order(text), 0)


def _shared_start(one: str, other: str) -> int:
    return next(at for at, pair in enumerate(zip_longest(one, other)) if pair[0] != pair[1])


def _excerpt(text: str | None, start: int) -> str:
    if text is None:
        return "nothing"
    return "..." * (start > 0) + text[start : start + _EXCERPT] + "..." * (start + _EXCERPT < len(text))
