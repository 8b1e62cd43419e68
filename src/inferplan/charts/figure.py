"""What all figures share: colours, axes, and labels that stay text."""

import html
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

Part = dict[str, Any]
Figure = dict[str, Any]

INK, MUTED, GRID, SURFACE = "var(--ink)", "var(--muted)", "var(--line)", "var(--surface)"
GREY, WASH = "var(--series-grey)", "var(--sunken)"
_SERIES = 5
_MOST_TICKS = 7


def colour(index: int) -> str:
    return f"var(--series-{index % _SERIES + 1})"


def label(*lines: str) -> str:
    """Plotly reads tags, links included, in any label. Here they are shown as they were written."""
    return "<br>".join(html.escape(line, quote=False) for line in lines if line)


def figure(traces: Iterable[Part], x: Part, y: Part, height: int = 300, **layout: Any) -> Figure:
    return {
        "data": list(traces),
        "layout": {
            "height": height,
            "margin": {"l": 48, "r": 14, "t": 26, "b": 44, "autoexpand": False},
            "font": {"size": 11.5, "color": MUTED},
            "paper_bgcolor": "rgba(0,0,0,0)",
            "plot_bgcolor": "rgba(0,0,0,0)",
            "showlegend": False,
            "dragmode": False,
            "hovermode": "closest",
            "hoverlabel": {"bgcolor": SURFACE, "bordercolor": GREY, "font": {"color": INK}, "align": "left"},
            "xaxis": x | {"showgrid": False, "showline": True, "ticks": "outside", "tickangle": 0},
            "yaxis": {name: value for name, value in y.items() if name != "title"},
        }
        | layout
        | {"annotations": [*layout.get("annotations", ()), *_title_above(y, layout.get("margin", {}).get("l", 48))]},
    }


def _title_above(y: Part, margin: int) -> list[Part]:
    """Level text is easier to read than a turned title, and leaves a phone more width."""
    place = {"xref": "paper", "yref": "paper", "x": 0, "y": 1, "xanchor": "left", "yanchor": "bottom"}
    title = y["title"]["text"]
    return [{"text": title, "showarrow": False, "xshift": -margin, "yshift": 8, **place}] if title else []


def axis(title: str = "", **settings: Any) -> Part:
    return {
        "title": {"text": title, "standoff": 8, "font": {"size": 11.5}},
        "gridcolor": GRID,
        "linecolor": GRID,
        "tickcolor": GRID,
        "ticklen": 4,
        "ticklabelstandoff": 3,
        "zeroline": False,
        "fixedrange": True,
        "separatethousands": True,
        "exponentformat": "none",
        **settings,
    }


def short(value: float) -> str:
    """A round number for a tick: 0.05, 200, 10k, 3M."""
    size, suffix = next((pair for pair in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if value >= pair[0]), (1, ""))
    return f"{value / size:.6f}".rstrip("0").rstrip(".") + suffix


def short_time(ms: float) -> str:
    return f"{short(ms)} ms" if ms < 1000 else f"{short(ms / 1000)} s"


def short_usd(amount: float) -> str:
    return f"${amount:.2f}" if 0.01 <= amount < 1 else f"${short(amount)}"


def log_axis(
    title: str, values: Iterable[float], show: Callable[[float], str] = short, most_ticks: int = _MOST_TICKS
) -> Part:
    """An axis that holds all the positive `values`, with ticks at round numbers."""
    logs = [math.log10(value) for value in values if value > 0] or [0.0]
    room = max(0.04 * (max(logs) - min(logs)), (0.5 - (max(logs) - min(logs))) / 2)
    low, high = min(logs) - room, max(logs) + room
    decades = range(math.floor(low), math.ceil(high) + 1)
    for steps in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
        ticks = [tick for power in decades for step in steps if low <= math.log10(tick := step * 10.0**power) <= high]
        if len(ticks) <= most_ticks:
            break
    ticks = ticks[:: math.ceil(len(ticks) / most_ticks) or 1]
    return axis(title, type="log", range=[low, high], tickvals=ticks, ticktext=list(map(show, ticks)))


def line(x: Sequence[float], y: Sequence[float], shade: str, name: str = "", **settings: Any) -> Part:
    """A trace with a `name` gets an entry in the legend."""
    style = {"color": shade, "width": 2} | settings.pop("line", {})
    named = {"name": label(name)} if name else {}
    return {"type": "scatter", "mode": "lines", "x": list(x), "y": list(y), "line": style, **named} | _hover(settings)


def band(x: Sequence[float], y: Sequence[float], shade: str, opacity: float = 0.14) -> Part:
    """A pale area inside the outline of the points."""
    return line(x, y, shade, line={"width": 0}, fill="toself", fillcolor=shade, opacity=opacity)


def dots(x: Sequence[float], y: Sequence[Any], shade: str, name: str = "", **settings: Any) -> Part:
    style = {"color": shade, "size": 11, "line": {"color": SURFACE, "width": 1.5}} | settings.pop("marker", {})
    trace = {"type": "scatter", "mode": "markers", "x": list(x), "y": list(y), "marker": style, "cliponaxis": False}
    return trace | ({"name": label(name)} if name else {}) | _hover(settings)


def _hover(settings: Part) -> Part:
    return {"hoverinfo": "text" if "hovertext" in settings else "skip"} | settings


def rule(x: float, shade: str = GREY) -> Part:
    """A dotted line from the bottom to the top."""
    style = {"color": shade, "width": 1.25, "dash": "dot"}
    return {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "line": style}


def note(text: str, x: float, y: float = 1, shade: str = MUTED, **settings: Any) -> Part:
    """Words at `x` on the axis (its logarithm, on a log axis), and at the share `y` of the height."""
    place = {"x": x, "y": y, "yref": "paper", "yanchor": "bottom"}
    return {"text": label(text), "showarrow": False, "font": {"color": shade, "size": 11}} | place | settings


def legend(chart: Figure) -> list[tuple[str, str]]:
    """Each named trace's name, as plain text, and its colour. Pages draw legends themselves, so that they wrap."""
    named = (trace for trace in chart["data"] if "name" in trace)
    return [(html.unescape(trace["name"]), (trace.get("marker") or trace["line"])["color"]) for trace in named]
