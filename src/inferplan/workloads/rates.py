"""A rate over time from a file: a table of rates, a table of counts, or a log of requests."""

import csv
import io
import os
import re
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from inferplan import checks, files
from inferplan.errors import InferplanError
from inferplan.notes import Note, embed, setting
from inferplan.workloads import columns, numerals, reading, times
from inferplan.workloads.arrays import Floats
from inferplan.workloads.metered import Metered
from inferplan.workloads.rhythm import LEAST_STEP_S, Rhythm
from inferplan.workloads.table import TOTAL_LABEL, Table, is_blank

DAILY, RECORDED = "daily", "recorded"
_DAILY_NOTE = Note(
    "daily_curve", "The daily shape is the mean day of one public service (ServeGen). Yours may have steeper ramps."
)
_HEAD_LINES = 20
_MOST_A_SECOND = 1e9
_SECONDS = {"s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hr": 3600, "hour": 3600}
# The seconds in which each name of a rate counts requests.
_RATES = {"rps": 1, "qps": 1, "requestrate": 1, "rpm": 60, "qpm": 60} | {
    f"{noun}{per}{unit}": seconds
    for noun in ("requests", "request", "req", "reqs", "queries")
    for per in ("per", "")
    for unit, seconds in _SECONDS.items()
    if f"{noun}{per}{unit}" not in ("requests", "reqs")
}
_VAGUE_RATES = ("rate", "value", "load")  # in a log of requests these are something else
_CLOCKS = {"second": 1, "seconds": 1, "minute": 60, "minutes": 60, "hour": 3600, "hours": 3600}
_TIME_OF_DAY = re.compile(r"([01]?\d|2[0-3]):\d\d")


@dataclass(frozen=True)
class UploadedRates:
    name: str
    data: bytes
    path: str  # where a command would find the same file
    limit_mib: int


def rhythm_of(source: "files.PathLike | UploadedRates", metrics: Metered | None) -> Rhythm:
    try:
        if isinstance(source, str) and source.lower() == RECORDED:
            if metrics is None or metrics.curve is None:
                raise InferplanError(f"a recorded curve needs the address of Prometheus as {setting('metrics')}")
            return replace(Rhythm.of_record("as recorded", metrics.curve), stated=RECORDED)
        if isinstance(source, UploadedRates):
            text = files.decode(source.data, source.name, limit_mib=source.limit_mib)
            return replace(_read(text, source.name), stated=source.path)
        if not isinstance(source, str | os.PathLike):
            raise InferplanError(f"a curve is {DAILY!r} or a file, not {checks.quoted(source)}")
        if isinstance(source, str) and source.lower() == DAILY:
            text = Path(__file__).with_name("daily.csv").read_text(encoding="utf-8")
            return replace(_read(text, "the daily shape"), stated=DAILY, notes=(_DAILY_NOTE,))
        if isinstance(source, str) and source.isalpha() and len(source) < 20 and not Path(source).exists():
            raise InferplanError(
                f"there is no file {checks.quoted(source)}; a curve is {DAILY!r}, {RECORDED!r} or a file"
            )
        rhythm = _read(files.read_text(source, limit_mib=reading.LIMIT_MIB), Path(source).name)
        return replace(rhythm, stated=os.fspath(source), path=Path(source).expanduser().absolute())
    except InferplanError as error:
        raise InferplanError(embed(error), argument="curve") from None


def _read(text: str, name: str) -> Rhythm:
    table = _table(text, name)
    if table is None or ("requests" in table.cells and _is_log(table)):
        return Rhythm.of_arrivals(name, reading.read_log(text, name, reading.Options.of(None, None, None)).times_s)
    starts_s, row_of = np.unique(_times_s(table), return_inverse=True)
    if len(starts_s) < 2:
        raise InferplanError(f"{name} needs at least two times, to give a rate over time")
    gaps_s = np.diff(starts_s).round(3).clip(0.001)
    least_s = float(gaps_s.min())
    on_a_grid = bool(np.allclose(gaps_s / least_s, np.rint(gaps_s / least_s), atol=0.01))
    step_s = max(least_s, LEAST_STEP_S) if on_a_grid else LEAST_STEP_S
    edges_s = np.append(starts_s, starts_s[-1] + (least_s if on_a_grid else np.median(gaps_s)))
    if "rate" in table.cells:
        if len(starts_s) < len(table):
            again = np.setdiff1d(np.arange(len(table)), np.unique(row_of, return_index=True)[1])[0]
            raise table.error(int(again), "this time has a rate already; give one rate for each time")
        per_s = _RATES.get(columns.squashed(table.header_of["rate"]), 1)
        counts = np.bincount(row_of, _amounts(table, "rate")) / per_s * np.diff(edges_s)
        return Rhythm.of_totals(name, edges_s, np.cumsum([0, *counts]), step_s)
    # Reports have a row for each model or key, and none for a period without requests.
    totals = np.cumsum([0, *np.bincount(row_of, _amounts(table, "requests"))])
    if on_a_grid:
        ends_s = np.minimum(starts_s + least_s, edges_s[1:])
        edges_s, totals = np.column_stack([starts_s, ends_s]).ravel(), np.repeat(totals, 2)[1:-1]
    return Rhythm.of_totals(name, edges_s, totals, step_s)


def _table(text: str, name: str) -> Table | None:
    """None unless it is a CSV file with a column of rates or of counts."""
    for number, line in enumerate(islice(io.StringIO(text), _HEAD_LINES), 1):
        if line.lstrip().startswith(("{", "[")):
            return None
        for delimiter in ",;\t|":
            headers = next(csv.reader([line[:10_000].rstrip("\n")], delimiter=delimiter, skipinitialspace=True), [])
            found = {role: places[0] for role, places in columns.candidates(headers, {}).items()}
            if len(headers) > 1 and (places := _places(headers, found)):
                table = Table(name, {}, delimiter, headers, {role: headers[at].strip() for role, at in places.items()})
                return _filled(table, text, number, places)
            if all(role in found for role in columns.REQUIRED):
                return None
    if text.strip():
        raise InferplanError(f"{name} needs a column of times, and one such as requests_per_s or requests")
    return None


def _places(headers: list[str], found: dict[str, int]) -> dict[str, int] | None:
    names = [columns.squashed(header) for header in headers]
    known = (*_RATES, *(() if "input" in found else _VAGUE_RATES))
    rate = next((names.index(name) for name in known if name in names), None)
    time = found.get("time", next((at for at, name in enumerate(names) if name in _CLOCKS), found.get("date")))
    if time is None or (rate is None and "requests" not in found):
        return None
    places = {"time": time} | ({"requests": found["requests"]} if rate is None else {"rate": rate})
    return places | ({"date": found["date"]} if found.get("date", time) != time else {})


def _filled(table: Table, text: str, header_line: int, places: dict[str, int]) -> Table:
    table.cells = {role: [] for role in places}
    lines, width = islice(io.StringIO(text), header_line, None), len(table.headers)
    reader = csv.reader(lines, delimiter=table.delimiter or ",", skipinitialspace=True, strict=True)
    try:
        for row in reader:
            first = next((cell for cell in row if cell.strip()), "#")
            if first.startswith("#") or row == table.headers or TOTAL_LABEL.fullmatch(first):
                continue
            table.lines.append(header_line + reader.line_num)
            if any(cell.strip() for cell in row[width:]):
                raise table.error(len(table) - 1, f"{len(row)} cells under {width} headers")
            for role, place in places.items():
                table.cells[role].append(row[place] if place < len(row) else "")
    except csv.Error:
        line = header_line + reader.line_num
        raise InferplanError(f"{table.name}, line {line}: a quotation mark is out of place") from None
    if not table.lines:
        raise InferplanError(f"{table.name} has no rows")
    return table


def _is_log(table: Table) -> bool:
    """Its count is of something else, or always 1."""
    has_lengths = all(role in columns.candidates(table.headers, {}) for role in columns.REQUIRED)
    has_ids = any(columns.squashed(header) == "requestid" for header in table.headers)
    return has_lengths and (has_ids or all(is_blank(cell) or cell.strip() == "1" for cell in table.cells["requests"]))


def _times_s(table: Table) -> Floats:
    header = table.header_of["time"]
    words = columns.words(header) or [""]
    seconds = _CLOCKS.get(words[-1]) or (_SECONDS.get(words[-1]) if len(words) > 1 else None)
    if seconds and numerals.is_number(table.cells["time"][0]):
        return times.arrival_times(table, "s", None) * seconds
    if "date" not in table.cells and all(_TIME_OF_DAY.fullmatch(cell.strip()) for cell in table.cells["time"]):
        # Only in a log of requests could these be minutes and seconds.
        table.cells["time"] = [f"{cell.strip()}:00" for cell in table.cells["time"]]
    try:
        return times.arrival_times(table, None, None)
    except InferplanError as error:
        if error.argument != "time_unit":
            raise
        message = f"{table.name}: {checks.quoted(header)} has no unit; name it time_s, minute or hour, or write dates"
        raise InferplanError(message) from None


def _amounts(table: Table, role: str) -> Floats:
    values = numerals.numbers(table, role, whole=role == "requests")
    most = columns.MOST_SUMMED if role == "requests" else _MOST_A_SECOND
    if not (usable := (values >= 0) & (values <= most)).all():
        raise table.bad_cell(role, int(np.argmin(usable)), f"a number from 0 to {most:,.0f}")
    return values
