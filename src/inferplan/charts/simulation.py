"""How a run's latencies are spread, and how it went over time."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from inferplan import units
from inferplan.answers.exports import Series
from inferplan.answers.simulate import Simulation
from inferplan.charts.figure import (
    INK,
    Figure,
    Part,
    axis,
    band,
    colour,
    figure,
    label,
    line,
    log_axis,
    note,
    rule,
    short_time,
)
from inferplan.simulator.gaps import Floats

_BINS = 32
_PERCENTS = (*range(99), 99, 99.5, 99.9, 100)
_LEAST_MS = 0.001


def histogram(run: Simulation, metric: str) -> Figure:
    """The share of served requests at each `ttft_ms`, `tpot_ms` or `e2e_ms`, with the target's limit."""
    values, limits = _values_ms(run, metric), _limits_ms(run, metric)
    x_axis = log_axis("", [values.min(), values.max(), *limits], short_time, most_ticks=4)
    edges = np.logspace(x_axis["range"][0], x_axis["range"][1], _BINS + 1)
    counts = np.histogram(values, edges)[0]
    hover = [
        f"{units.duration(low)} to {units.duration(high)}: {units.plural(int(count), 'request')}"
        for low, high, count in zip(edges, edges[1:], counts, strict=False)
    ]
    bars = {"type": "bar", "x": edges[:-1].tolist(), "y": (counts / len(values)).tolist(), "offset": 0}
    bars |= {"width": (0.88 * np.diff(edges)).tolist(), "marker": {"color": colour(0), "line": {"width": 0}}}
    return figure(
        [bars | {"hovertext": hover, "hoverinfo": "text"}],
        x_axis,
        axis(tickformat=".0%", nticks=4),
        height=160,
        margin={"l": 38, "r": 18, "t": 18, "b": 26, "autoexpand": False},
        **_marked(limits),
    )


def percentiles(runs: Mapping[str, Simulation], metric: str) -> Figure:
    """For each run, the share of served requests that were at least so quick."""
    curves = {name: np.percentile(_values_ms(run, metric), _PERCENTS) for name, run in runs.items() if run.completed}
    limits = _limits_ms(next(iter(runs.values())), metric)
    traces = [
        line(
            curves[name].tolist(),
            _PERCENTS,
            colour(index),
            name,
            hovertext=[
                label(name, f"{percent:g}% within {units.duration(ms)}")
                for percent, ms in zip(_PERCENTS, curves[name], strict=True)
            ],
        )
        for index, name in enumerate(runs)
        if name in curves
    ]
    ends = [float(ms) for curve in curves.values() for ms in (curve[0], curve[-1])]
    margin = {"l": 44, "r": 14, "t": 20, "b": 26, "autoexpand": False}
    y_axis = axis(range=[0, 102], ticksuffix="%", dtick=25)
    return figure(
        traces, log_axis("", [*ends, *limits], short_time, most_ticks=5), y_axis, 230, margin=margin, **_marked(limits)
    )


def _values_ms(run: Simulation, metric: str) -> Floats:
    outcomes = run.per_request()
    counted = outcomes.completed & (outcomes.output_tokens > 1 if metric == "tpot_ms" else True)
    values: Floats = np.maximum(getattr(outcomes, metric)[counted], _LEAST_MS)
    return values


def _limits_ms(run: Simulation, metric: str) -> list[float]:
    if (slo := run.slo) is None:
        return []
    limits = {
        "ttft_ms": slo.ttft_ms,
        "tpot_ms": slo.tok_s and 1000 / slo.tok_s,
        "e2e_ms": slo.e2e_s and 1000 * slo.e2e_s,
    }
    return [limit] if (limit := limits[metric]) else []


def _marked(limits_ms: list[float]) -> Part:
    return {
        "shapes": [rule(limit, INK) for limit in limits_ms],
        "annotations": [note("target", math.log10(limit), shade=INK) for limit in limits_ms],
    }


def over_time(series: Series) -> dict[str, Figure]:
    """The batch, the queue, the KV pool and the output, on the same time axis."""

    def area(title: str, values: Sequence[float], index: int, **y_settings: object) -> Figure:
        as_text = "{:.0%}".format if values is series.kv_share else units.figure
        hover = [f"{as_text(y)} at {units.duration(1000 * x)}" for x, y in zip(series.time_s, values, strict=True)]
        shade, y = colour(index), [round(value, 4) for value in values]
        traces = [
            band([series.time_s[0], *series.time_s, series.time_s[-1]], [0, *y, 0], shade),
            line(series.time_s, y, shade, hovertext=hover, line={"width": 1.5}),
        ]
        x_axis = axis(ticksuffix=" s", range=[0, series.time_s[-1] + series.time_s[0]], nticks=6)
        y_axis = axis(title, **{"range": [0, 1.08 * max(1, *values)], "nticks": 4} | y_settings)
        margin = {"l": 48, "r": 14, "t": 26, "b": 26, "autoexpand": False}
        return figure(traces, x_axis, y_axis, 160, hovermode="x", margin=margin)

    return {
        "batch": area("Requests in the batch", series.running, 0),
        "queue": area("Requests in the queue", series.waiting, 1),
        "pool": area("KV pool in use", series.kv_share, 2, tickformat=".0%", dtick=0.5),
        "output": area("Output, tok/s", series.output_tok_s, 0),
    }
