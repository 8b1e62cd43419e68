"""Arrival times: numbers in some unit, or dates."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from inferplan import checks
from inferplan.errors import InferplanError
from inferplan.notes import setting
from inferplan.workloads import columns, numerals
from inferplan.workloads.arrays import Floats
from inferplan.workloads.table import Table, is_blank

_UNIX_RANGE_S = (1.2e9, 4.1e9)  # 2008 to 2099
_DAY_S = 86400
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CLOCK = (
    r"(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?\s*(?:(?P<half>[ap])\.?m\.?)?"
    r"\s*(?P<utc>z|utc|gmt)?\s*(?:(?P<sign>[-+])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?(?:\s*utc)?"
)
_DATES = (
    r"(?P<year>\d{4})[-/.](?P<month>\d{1,2})[-/.](?P<day>\d{1,2})",
    r"(?P<day>\d{1,2})\.(?P<month>\d{1,2})\.(?P<year>\d{4}|\d\d)",
    r"(?P<first>\d{1,2})[-/](?P<other>\d{1,2})[-/](?P<year>\d{4}|\d\d)",
    r"(?P<day>\d{1,2})\.?[-/ ](?P<month>[a-z]{3,9})\.?[-/ ,]+(?P<year>\d{4}|\d\d)",
    r"(?P<month>[a-z]{3,9})\.? (?P<day>\d{1,2})(?:st|nd|rd|th)?,? (?P<year>\d{4})",
)
_CLOCK_ONLY = re.compile(_CLOCK)
_DAY_OR_MONTH = re.compile(r"(?<![\d/-])\d{1,2}[-/]\d{1,2}[-/]\d\d")
_MOMENTS = [
    *(re.compile(rf"(?:[a-z]{{3,9}},? )?{date}(?:(?:[\st:,@]+|\sat\s){_CLOCK})?") for date in _DATES),
    _CLOCK_ONLY,
]
# A clock, a Unix time, or a spreadsheet's serial number with a fraction.
_PAST_MIDNIGHT = re.compile(r"(?<![\d:+-])(?!00:00(?!:\d[1-9]|:[1-9]))\d{1,2}:\d\d|^\d{10}|^\d{5}[.,]\d*[1-9]")
_ROUNDED = re.compile(r"\d[.,](\d{1,6})E\+(09|1\d)")


def parse_unit(time_unit: object) -> str | None:
    if time_unit is None:
        return None
    spelled = columns.UNIT_OF_WORD.get(time_unit.strip().casefold()) if isinstance(time_unit, str) else None
    return spelled or checks.one_of("time_unit", time_unit, columns.TIME_UNITS_S)


def arrival_times(table: Table, time_unit: str | None, usual_unit: str | None) -> Floats:
    """Seconds from the earliest arrival, to the microsecond. `usual_unit` is that of the log's format, if known."""
    cells = table.cells["time"]
    sample = cells[:: max(1, len(cells) // 99)]
    if 2 * sum(map(numerals.is_number, sample)) >= len(sample):
        seconds = _from_numbers(table, time_unit, usual_unit)
    else:
        seconds = _from_dates(table)
    seconds -= seconds.min()
    if 0 < seconds.max() < 1e-6:
        message = f"{table.name} lasts under a microsecond; check {setting('time_unit')}"
        raise InferplanError(message, argument="time_unit")
    return seconds.round(6)


def are_dates_the_arrivals(table: Table) -> bool:
    """In a log with both `date` and a column such as `time_ms`, which may be a clock, an offset or a latency."""
    if "time" in table.named or not columns.is_vague_time(table.header_of["time"]):
        return False
    dates = {str(cell).strip() for cell in table.cells["date"] if not is_blank(cell)}
    if len(dates) < 2:
        return False
    values = numerals.numbers(table, "time", whole=False, refuse=False)
    if np.mean(values >= _UNIX_RANGE_S[0]) > 0.5:
        return False
    if any(_PAST_MIDNIGHT.search(date) for date in dates):
        return True
    if np.mean(np.isfinite(values)) > 0.5 and (np.diff(values) < 0).any():
        raise InferplanError(
            f"{table.name}: {checks.quoted(table.header_of['date'])} has no time of day, and "
            f"{checks.quoted(table.header_of['time'])} may be how long requests took; choose with "
            f"{setting('columns')}, as time=NAME",
            argument="columns",
        )
    return False


def _from_numbers(table: Table, time_unit: str | None, usual_unit: str | None) -> Floats:
    values = numerals.numbers(table, "time", whole=False)
    usable = np.abs(values) < 1e20
    if not usable.all():
        raise table.bad_cell("time", int(np.argmin(usable)), "a number like the others")
    if _ROUNDED.fullmatch(str(table.cells["time"][0]).strip()):
        raise table.bad_cell("time", 0, "a time with all its digits (a spreadsheet has rounded it)")
    unit = time_unit or columns.unit_in(table.header_of["time"]) or _unix_unit(table, values) or usual_unit
    span = values.max() - values.min()
    if unit is None and span:
        raise InferplanError(
            f"{table.name}: {checks.quoted(table.header_of['time'])} runs over {span:,.10g} in no stated unit; "
            f"give {setting('time_unit')} as s, ms, us or ns",
            argument="time_unit",
        )
    seconds: Floats = (values - values.min()) * columns.TIME_UNITS_S[unit or "s"]
    return seconds


def _unix_unit(table: Table, values: Floats) -> str | None:
    """The unit in which the values are recent dates."""
    for unit in ("s", "ms", "us", "ns"):
        seconds = values * columns.TIME_UNITS_S[unit]
        recent = (seconds >= _UNIX_RANGE_S[0]) & (seconds <= _UNIX_RANGE_S[1])
        if recent.all():
            return unit
        if recent.mean() > 0.5:
            raise table.bad_cell("time", int(np.argmin(recent)), f"Unix time in {unit} like the others")
    return None


def _from_dates(table: Table) -> Floats:
    cells = table.cells["time"]
    try:
        moments = list(map(datetime.fromisoformat, cells))
        return np.array([(moment - moments[0]).total_seconds() for moment in moments])
    except (TypeError, ValueError, OverflowError):
        pass
    if "date" in table.cells and _CLOCK_ONLY.fullmatch(_tidy(cells[0])):
        cells = [f"{str(date).strip()} {clock}" for date, clock in zip(table.cells["date"], cells, strict=True)]

    readings = []
    failed_at = 0
    in_doubt = any(_DAY_OR_MONTH.search(_tidy(cell)) for cell in cells)
    for day_first in (True, False) if in_doubt else (True,):
        seconds = _read_all(table, cells, day_first)
        if len(seconds) == len(cells):
            readings.append(np.array(seconds))
        failed_at = max(failed_at, len(seconds))
    if not readings:
        raise table.bad_cell("time", failed_at, "a time such as 2025-03-14 09:26:53.589")
    differs = np.abs(readings[0] - readings[-1]) > 1e-3
    if differs.any():
        row = int(np.argmax(differs))
        raise table.error(row, f"{checks.quoted(cells[row])} may be day/month or month/day; write dates as 2025-03-14")
    return readings[0]


def _read_all(table: Table, cells: list[Any], day_first: bool) -> list[float]:
    """Seconds from the first cell, as far as the cells can be read."""
    seconds: list[float] = []
    for row, cell in enumerate(cells):
        if row and cell == cells[row - 1]:
            seconds.append(seconds[-1])
            continue
        moment = _moment(_tidy(cell), day_first)
        if moment is None:
            break
        if row == 0:
            origin = moment
        if (moment.tzinfo is None) != (origin.tzinfo is None):
            raise table.error(row, f"some times have a time zone and some do not: {checks.quoted(cell)}")
        if (moment.year == 1900) != (origin.year == 1900):
            raise table.error(row, f"some times have a date and some do not: {checks.quoted(cell)}")
        seconds.append((moment - origin).total_seconds())
        if moment.year == 1900 and row and seconds[-2] - seconds[-1] > _DAY_S / 2:
            raise table.error(row, f"{checks.quoted(cell)} may be on the next day; give each time its date")
    return seconds


def _tidy(cell: Any) -> str:
    return " ".join(cell.lower().removeprefix("'").split()) if isinstance(cell, str) and len(cell) < 80 else ""


def _moment(text: str, day_first: bool) -> datetime | None:
    match = next(filter(None, (pattern.fullmatch(text) for pattern in _MOMENTS)), None)
    try:
        return _assemble(match.groupdict(), day_first) if match else datetime.fromisoformat(text.upper())
    except (ValueError, OverflowError):
        return None


def _assemble(parts: dict[str, Any], day_first: bool) -> datetime | None:
    if "year" not in parts and parts["second"] is None:
        return None  # 15:46 may be hours and minutes, or minutes and seconds
    if "first" in parts:
        parts["day"], parts["month"] = (parts["first"], parts["other"])[:: 1 if day_first else -1]
    month = parts.get("month", "1")
    year = int(parts.get("year", 1900))
    hour = int(parts["hour"] or 0)
    if parts["half"]:
        hour = hour % 12 + (12 if parts["half"] == "p" else 0)
    moment = datetime(
        year + 2000 if year < 100 else year,
        int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1,
        int(parts.get("day", 1)),
        hour,
        int(parts["minute"] or 0),
        tzinfo=UTC if parts["utc"] or parts["sign"] else None,
    )
    seconds = float((parts["second"] or "0").replace(",", "."))
    zone = timedelta(hours=int(parts["zone_hours"] or 0), minutes=int(parts["zone_minutes"] or 0))
    return moment + timedelta(seconds=seconds) - (-zone if parts["sign"] == "-" else zone) if seconds < 61 else None


def tick_s(times_s: Floats) -> float | None:
    """The step of the clock that stamped sorted arrivals, if it is so coarse that many of them fall together."""
    gaps = np.diff(times_s)
    steps = gaps[gaps > 0]
    if len(steps) == 0 or len(steps) == len(gaps):
        return None
    return float(np.quantile(steps, 0.1, method="lower"))


def spread_over_ticks(times_s: Floats, tick: float) -> Floats:
    """Arrivals with one stamp, spaced evenly up to the next tick."""
    stamps, first, which, counts = np.unique(times_s, return_index=True, return_inverse=True, return_counts=True)
    widths = np.minimum(np.diff(stamps, append=np.inf), tick)
    spread: Floats = times_s + (np.arange(len(times_s)) - first[which]) * (widths / counts)[which]
    return spread
