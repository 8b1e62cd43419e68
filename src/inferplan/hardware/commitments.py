"""What clouds charge for an instance that is taken for a year or for three."""

from dataclasses import dataclass
from functools import cache

from inferplan.hardware import catalog

TERM_MONTHS = {"1y": 12, "3y": 36}


@dataclass(frozen=True)
class TermPrice:
    provider: str
    name: str
    term: str
    usd_per_hour: float  # with any upfront payment spread over the term
    terms: str
    as_of: str


@cache
def term_prices(term: str) -> dict[str, TermPrice]:
    """By the label of each instance that has one."""
    rows = (row for row in catalog.rows("commitments.json") if row["term"] == term)
    return {f"{row['provider']}/{row['name']}": TermPrice(**row) for row in rows}
