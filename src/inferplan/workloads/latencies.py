"""How long a log says that its requests took."""

import re
from dataclasses import replace

import numpy as np

from inferplan import checks, units
from inferplan.errors import InferplanError
from inferplan.notes import Note, setting
from inferplan.workloads import columns, numerals, times
from inferplan.workloads.arrays import Flags, Floats
from inferplan.workloads.table import Table

_LONGEST_MS = 1e10
_WITH_UNIT = re.compile(r"\s*([0-9]{1,12}(?:\.[0-9]{1,12})?)\s*([^\W\d]{1,12})\s*")


def since_arrival_ms(table: Table, role: str, time_unit: str | None) -> Floats:
    """From each arrival to the time under `role`. NaN where that is missing, or not written as the arrivals are."""
    spans_ms = np.full(len(table), np.nan)
    rows = np.flatnonzero(~table.blank(role)).tolist()
    if not rows or "time" not in table.cells:
        return spans_ms
    if columns.unit_in(table.header_of[role]) != columns.unit_in(table.header_of["time"]):
        return spans_ms
    cells = [table.cells[each][row] for each in ("time", role) for row in rows]
    both = {"time": cells, "input": [], "output": []}
    try:
        seconds = times.arrival_times(replace(table, cells=both, lines=[0] * len(cells), layouts=[]), time_unit, None)
    except InferplanError:
        return spans_ms
    spans_ms[rows] = np.round((seconds[len(rows) :] - seconds[: len(rows)]) * 1000, 3)
    return _sound(spans_ms)


def read(table: Table, until_end_ms: Floats, time_unit: str | None) -> tuple[dict[str, Floats], list[str]]:
    """By the names of `Observed`, each with NaN for a request that has none. A duration wins over two times."""
    until_first_ms = since_arrival_ms(table, "first_token", time_unit)
    # An answer that is not streamed has its first token stamped at its end.
    until_first_ms[until_first_ms >= until_end_ms] = np.nan
    sources = (
        ("e2e_ms", "latency", until_end_ms),
        ("ttft_ms", "ttft", until_first_ms),
        ("queue_ms", "queue", np.full(len(table), np.nan)),
    )
    found: dict[str, Floats] = {}
    notes: list[str] = []
    for name, stem, values_ms in sources:
        for role, unit_ms in ((stem, np.nan), (f"{stem}_s", 1000), (f"{stem}_ms", 1)):
            if role in table.cells:
                stated_ms = _durations_ms(table, role, unit_ms)
                values_ms = np.where(np.isnan(_sound(stated_ms)), values_ms, stated_ms)
                notes += _unread_notes(table, role, np.isnan(stated_ms) & np.isnan(values_ms) & ~table.blank(role))
        if not np.isnan(values_ms).all():
            found[name] = values_ms
    return found, notes


def _durations_ms(table: Table, role: str, unit_ms: float) -> Floats:
    """`unit_ms` is the header's unit, or NaN. A cell may have its own, as in 1.2 s."""
    values_ms = np.clip(numerals.numbers(table, role, whole=False, refuse=False), -1, _LONGEST_MS) * unit_ms
    cells = table.cells[role]
    for row in np.flatnonzero(np.isnan(values_ms)).tolist():
        match = _WITH_UNIT.fullmatch(cells[row]) if isinstance(cells[row], str) else None
        if match and (unit := columns.UNIT_OF_WORD.get(match[2].casefold())):
            values_ms[row] = float(match[1]) * columns.TIME_UNITS_S[unit] * 1000
    return values_ms


def _unread_notes(table: Table, role: str, unread: Flags) -> list[str]:
    """They are no reason to refuse a log, whose requests do not depend on them."""
    if not unread.any():
        return []
    cells = f"{units.plural(int(unread.sum()), 'cell')} of {checks.quoted(table.header_of[role])}"
    if role.endswith(("_s", "_ms")):
        return [Note(f"unread_{role}", f"The measured times leave out {cells} with no plain number.")]
    advice = f"{setting('columns')} can give it, as {role}_ms=NAME or {role}_s=NAME"
    return [Note(f"unread_{role}", f"The measured times leave out {cells}, for want of a unit: {advice}.")]


def _sound(values: Floats) -> Floats:
    """Loggers write 0 or -1 for what they did not measure."""
    return np.where((values > 0) & (values < _LONGEST_MS), values, np.nan)
