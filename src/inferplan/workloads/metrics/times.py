"""A length of time and a moment, as people write them."""

import re
from datetime import UTC, datetime, timedelta

from inferplan import checks, units
from inferplan.errors import InferplanError
from inferplan.notes import setting

_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_PART = re.compile(r"(\d{1,9}(?:\.\d{1,9})?) ?(min|[smhdw]|$) ?", re.ASCII)
_LONGEST_DAYS = 100
_UNIX_TIMES = (1e9, 1e10)  # 2001 to 2286


def seconds_of(window: object) -> float:
    """From seconds, a timedelta, or text such as 90s or 1h30m."""
    seconds = window.total_seconds() if isinstance(window, timedelta) else window
    if isinstance(window, str) and not _PART.sub("", text := window.strip().lower()):
        seconds = sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(text))
    if isinstance(seconds, bool) or not isinstance(seconds, int | float) or not 0 < seconds <= _LONGEST_DAYS * 86_400:
        wanted = f"a time such as 90s, 10m, 24h or 7d, of up to {_LONGEST_DAYS} days"
        raise InferplanError(f"{setting('window')} must be {wanted}, not {checks.quoted(window)}", argument="window")
    return float(seconds)


def unix_time_of(end: object) -> float:
    """From a Unix time, a datetime or ISO 8601. With no zone, a date is in UTC, as Prometheus shows it."""
    try:
        moment = end
        if isinstance(end, str):
            moment = float(end) if re.fullmatch(r"\d{10}(\.\d+)?", end.strip()) else datetime.fromisoformat(end.strip())
        if isinstance(moment, datetime):
            moment = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        if isinstance(moment, int | float) and _UNIX_TIMES[0] <= moment <= _UNIX_TIMES[1]:
            return float(moment)
    except (ValueError, OverflowError):
        pass
    wanted = "a time such as 2026-03-01T12:00Z, or in Unix seconds"
    raise InferplanError(f"{setting('end')} must be {wanted}, not {checks.quoted(end)}", argument="end")


def lasting(seconds: float) -> str:
    return units.duration(1000 * seconds).replace(".00 ", " ").replace(".0 ", " ")


def when(time_s: float) -> str:
    return f"{datetime.fromtimestamp(time_s, UTC):%Y-%m-%d %H:%M} UTC"
