"""Prices age."""

import os
from collections.abc import Iterator
from datetime import date

from inferplan import checks
from inferplan.errors import InferplanError
from inferplan.hardware.device import Hardware
from inferplan.notes import Note, embed, kind_of

_MOST_MONTHS = 6


def today() -> date:
    """INFERPLAN_TODAY fixes it, so that an answer can be repeated word for word."""
    stated = os.environ.get("INFERPLAN_TODAY", "").strip()
    try:
        return date.fromisoformat(stated) if stated else date.today()
    except ValueError:
        message = f"INFERPLAN_TODAY must be a date such as 2026-08-01, not {checks.quoted(stated)}"
        raise InferplanError(message) from None


def price_warnings(hardware: Hardware) -> Iterator[Note]:
    """A user's own price has no date."""
    is_listed = kind_of(hardware.price_note) in ("listed_price", "median_price")
    return age_warnings(f"The price of {hardware.label}", hardware._price_date if is_listed else None)


def age_warnings(what: str, as_of: str | None, advice: str = "") -> Iterator[Note]:
    """`as_of` is a day, or a month, which counts from its start."""
    if not as_of:
        return
    now, then = today(), date.fromisoformat(f"{as_of}-01"[:10])
    months = 12 * (now.year - then.year) + now.month - then.month - (now.day <= then.day)
    if months >= _MOST_MONTHS:
        text = f"{what} is over {months} months old ({as_of}). Check it before you spend{embed(advice)}."
        yield Note("old_price", text)
