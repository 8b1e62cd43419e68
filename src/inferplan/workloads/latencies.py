"""How long a log says that its requests took."""

from dataclasses import replace

import numpy as np

from inferplan import checks
from inferplan.errors import InferplanError
from inferplan.notes import Note, setting
from inferplan.workloads import columns, numerals, times
from inferplan.workloads.arrays import Floats
from inferplan.workloads.table import Table

_LONGEST_MS = 1e10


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
    e2e_ms = _stated_ms(table, "latency", until_end_ms)
    until_first_ms = since_arrival_ms(table, "first_token", time_unit)
    # An answer that is not streamed has its first token stamped at its end.
    ttft_ms = _stated_ms(table, "ttft", np.where(until_first_ms >= until_end_ms, np.nan, until_first_ms))
    found = {"e2e_ms": e2e_ms, "ttft_ms": ttft_ms, "queue_ms": _stated_ms(table, "queue", np.nan * e2e_ms)}
    found = {name: values for name, values in found.items() if not np.isnan(values).all()}
    notes: list[str] = []
    for role, name in (("latency", "e2e_ms"), ("ttft", "ttft_ms")):
        if role in table.cells and name not in found:
            header = table.header_of[role]
            advice = f"{setting('columns')} can give it, as {role}_ms=NAME or {role}_s=NAME"
            notes.append(Note("latency_unit", f"{checks.quoted(header)} is not used, for want of a unit: {advice}."))
    return found, notes


def _stated_ms(table: Table, stem: str, otherwise_ms: Floats) -> Floats:
    values_ms = otherwise_ms
    for role, factor in ((f"{stem}_s", 1000), (f"{stem}_ms", 1)):
        if role in table.cells:
            stated_ms = _sound(numerals.numbers(table, role, whole=False, refuse=False)) * factor
            values_ms = np.where(np.isnan(stated_ms), values_ms, stated_ms)
    return values_ms


def _sound(values: Floats) -> Floats:
    """Loggers write 0 or -1 for what they did not measure."""
    return np.where((values > 0) & (values < _LONGEST_MS), values, np.nan)
