"""The most load that each set of settings carries, beside today's."""

from collections.abc import Mapping

from inferplan import units
from inferplan.answers.capacity import CapacityOption
from inferplan.charts.figure import GREY, INK, SURFACE, Figure, axis, colour, dots, figure, label, line, rule

_ROW_HEIGHT = 46
_LONGEST_NAME = 52  # letters that fit on a phone


def limits(options: Mapping[str, CapacityOption], measure: str) -> Figure:
    """A row for each option, under its name. `measure` is rate or users."""
    loads = [getattr(option, measure) for option in options.values()]
    ranges = [option.ranges[measure] for option in options.values()]
    shades = [colour(0) if option.changes else GREY for option in options.values()]
    headroom = next(iter(options.values())).headroom
    today = headroom and loads[0] / headroom
    traces = []
    for row, (load, (low, high), shade) in enumerate(zip(loads, ranges, shades, strict=True)):
        hover = f"{units.figure(load)}; a real server {units.figure(low)} to {units.figure(high)}"
        marker = {"size": 14, "line": {"color": SURFACE, "width": 2}}
        traces += [
            line([0, load], [row, row], shade, line={"width": 8}),
            line([low, high], [row, row], INK, "" if row else "Range on a real server", line={"width": 1.5}),
            dots([load], [row], shade, marker=marker, hovertext=[hover]),
        ]
    words = {"showarrow": False, "font": {"color": INK, "size": 12}, "yanchor": "bottom"}
    beside = {"x": 0, "xanchor": "left", "xshift": -2, "yshift": 7, "bgcolor": SURFACE}
    names = [words | beside | {"text": label(_short(name)), "y": row} for row, name in enumerate(options)]
    if today:
        names.append(words | {"text": "Today", "x": today, "y": 1, "yref": "paper"})
    right = 1.05 * max(today or 0, *(high for _, high in ranges))
    return figure(
        traces,
        axis("Users" if measure == "users" else "Requests a second", range=[0, right], nticks=6),
        axis(range=[len(options) - 0.6, -0.7], visible=False),
        height=64 + _ROW_HEIGHT * len(options),
        margin={"l": 18, "r": 18, "t": 18 if today else 2, "b": 44, "autoexpand": False},
        annotations=names,
        shapes=[rule(today, INK)] if today else [],
    )


def _short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[:_LONGEST_NAME].rpartition(",")[0] + ", …"
