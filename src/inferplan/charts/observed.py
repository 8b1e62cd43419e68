"""The rate that Prometheus recorded."""

import math
from datetime import UTC, datetime
from statistics import fmean
from typing import TYPE_CHECKING, Any

from inferplan import units
from inferplan.charts.figure import INK, Figure, axis, colour, figure, line

if TYPE_CHECKING:
    from inferplan.workloads.curve import RateCurve

_MOST_POINTS = 2100  # five minutes each, for a week


def rate_over_time(curve: "RateCurve", used: float | None) -> Figure:
    """With a level line at the rate that an answer `used`. A time with no samples is a break in the curve."""
    point_s = curve.step_s * math.ceil(curve.duration_s / curve.step_s / _MOST_POINTS)
    points: list[list[float]] = [[] for _ in range(math.ceil(curve.duration_s / point_s) + 1)]
    for time_s, rate in zip(curve.times_s, curve.rates, strict=True):
        points[int((time_s - curve.times_s[0] + curve.step_s / 2) / point_s)].append(rate)
    moments = [datetime.fromtimestamp(curve.times_s[0] + at * point_s, UTC) for at in range(len(points))]
    x: list[Any] = [moment.replace(tzinfo=None).isoformat(" ", "milliseconds") for moment in moments]
    y: list[Any] = [round(fmean(rates), 4) if rates else None for rates in points]
    hover = [
        f"{units.figure(rate or 0)} at {moment:%a %d %b %H:%M} UTC" for moment, rate in zip(moments, y, strict=True)
    ]
    traces = [line(x, y, colour(0), "Recorded", hovertext=hover, line={"width": 1.5})]
    if used:
        traces.append(line([x[0], x[-1]], [used] * 2, INK, "This answer's rate", line={"width": 1.25, "dash": "dot"}))
    y_axis = axis("Requests a second", range=[0, 1.08 * max(used or 0, *filter(None, y), 1e-9)], nticks=5)
    return figure(traces, axis("UTC", type="date", nticks=7), y_axis, 230, hovermode="x")
