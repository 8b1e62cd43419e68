"""Reuse against the size of the cache."""

from collections.abc import Mapping

from inferplan.answers.cache import CacheCurve
from inferplan.charts.figure import Figure, axis, colour, figure, label, line, log_axis

# Rules often agree, and a dash lets the line below show. The colours are those that a comparison gives the caches.
_STYLES = {"prefix": (1, "solid"), "blend-first-miss": (3, "dot"), "blend": (4, "dash")}


def reuse_curves(curves: Mapping[str, CacheCurve]) -> Figure:
    traces = []
    for rule, curve in curves.items():
        points = [point for point in curve.points if point.capacity_tokens]
        index, dash = _STYLES[rule]
        traces.append(
            line(
                [point.capacity_tokens for point in points],
                [point.token_share for point in points],
                colour(index),
                rule,
                mode="lines+markers",
                line={"dash": dash},
                marker={"size": 5, "color": colour(index)},
                hovertext=[
                    label(rule, f"{point.token_share:.1%} with {point.capacity_tokens:,} tokens") for point in points
                ],
            )
        )
    sizes = [size for trace in traces for size in trace["x"]]
    y_axis = axis("Prompt tokens reused", tickformat=".0%", rangemode="tozero")
    return figure(traces, log_axis("Size of the cache, tokens", sizes), y_axis)
