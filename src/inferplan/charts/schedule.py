"""An autoscaled fleet against its load."""

from collections.abc import Callable, Sequence
from itertools import count
from statistics import fmean

from inferplan import units
from inferplan.charts.figure import GREY, INK, Figure, axis, band, colour, figure, line
from inferplan.simulator.autoscaler import Autoscaler, Schedule

_MOST_POINTS = 720
_ROOM = 1.06
_UNITS = ((3 * 86_400, 86_400, "Days"), (3 * 3600, 3600, "Hours"), (0, 60, "Minutes"))


def replicas_against_load(schedule: Schedule, autoscaler: Autoscaler) -> Figure:
    """The load has the right axis, on which its peak is level with the largest fleet. Where a point stands for several
    entries, it has the most replicas that were billed and the fewest that were ready."""
    unit_s, title = next((unit_s, title) for least_s, unit_s, title in _UNITS if schedule.duration_s >= least_s)
    each = -(-len(schedule.time_s) // _MOST_POINTS)
    starts = range(0, len(schedule.time_s), each)
    x = [round(time_s / unit_s, 4) for time_s in (*schedule.time_s[::each], schedule.duration_s)]

    def points(column: tuple[float, ...], pick: Callable[[Sequence[float]], float]) -> list[float]:
        values = [pick(column[at : at + each]) for at in starts]
        return [*values, values[-1]]

    billed, ready, rates = (
        points(schedule.replicas, max),
        points(schedule.ready, min),
        points(schedule.rate, fmean),
    )
    load = [round(rate, 4) for rate in rates]
    hover = [
        f"{units.figure(rate)} requests/s; {up:,} of {units.plural(int(paid), 'replica')} ready"
        for rate, up, paid in zip(rates, ready, billed, strict=True)
    ]
    steps, most = {"shape": "hv"}, autoscaler.max_replicas
    traces = [
        band([x[0], *x, x[-1]], [0, *load, 0], GREY, 0.25) | {"yaxis": "y2"},
        line(x, load, GREY, "Requests a second, on the right", line={"width": 1}, yaxis="y2"),
        line(x, billed, colour(1), "Replicas billed", line=steps | {"width": 1.25}),
        line(x, ready, colour(0), "Replicas ready", line=steps, hovertext=hover),
        line([x[0], x[-1]], [most] * 2, INK, "A fixed fleet", line={"width": 1.25, "dash": "dot"}),
    ]
    # Left alone, Plotly puts an overlaid axis's ticks level with the other's, at fractions of a replica.
    y_axis = axis("Replicas", range=[0, _ROOM * most], overlaying="y2", tickmode="linear", dtick=_tick(most))
    right = axis(range=[0, _ROOM * max(load)], side="right", showgrid=False, nticks=6)
    margin = {"l": 48, "r": 44, "t": 26, "b": 44, "autoexpand": False}
    x_axis = axis(title, range=[x[0], x[-1]], nticks=9)
    return figure(traces, x_axis, y_axis, 270, hovermode="x", yaxis2=right, margin=margin)


def _tick(most: int) -> int:
    return next(step for power in count() for each in (1, 2, 5) if most < 7 * (step := each * int(10**power)))
