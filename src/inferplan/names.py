"""Matching names the way people type them."""

import re
from collections.abc import Iterable

from inferplan.checks import quoted
from inferplan.errors import InferplanError


def squash(name: str) -> str:
    """`name` without case, spaces, dashes or underscores."""
    return re.sub(r"[\s_\-\u2010-\u2015]+", "", name).casefold()


def nearest(name: str, known: Iterable[str], count: int = 3) -> list[str]:
    """The known names most like `name`: those that contain it, then those spelled alike."""
    import difflib

    wanted = squash(name[:200])
    by_key = {squash(candidate): candidate for candidate in known}
    containing = sorted((key for key in by_key if wanted and wanted in key), key=len)
    alike = difflib.get_close_matches(wanted, by_key, n=count, cutoff=0.5)
    return [by_key[key] for key in dict.fromkeys(containing + alike)][:count]


def unknown(what: str, name: object, known: Iterable[str], *, argument: str, hint: str = "") -> InferplanError:
    """The error for a name that matches nothing, with the nearest matches."""
    matches = nearest(str(name), known)
    parts = [f"unknown {what} {quoted(name)}", f"nearest: {', '.join(matches)}" if matches else "", hint]
    return InferplanError("; ".join(filter(None, parts)), argument=argument)
