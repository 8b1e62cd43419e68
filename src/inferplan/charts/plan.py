"""What a plan's options cost, as expected and in the worst case."""

import textwrap
from collections.abc import Mapping

from inferplan import units
from inferplan.answers.plan import Option
from inferplan.charts.figure import GREY, INK, SURFACE, Figure, axis, colour, dots, figure, label, line, rule

_ROW_HEIGHT = 46
_LINE_HEIGHT = 16
_LINE_LENGTH = 42  # characters that a phone has room for; Plotly wraps nothing


def option_costs(options: Mapping[str, Option], api_usd: float | None = None) -> Figure:
    """A row for each option, under its name. `api_usd` is what the same tokens would cost from an API."""
    rows = list(enumerate(options.values()))
    slow = [(row, cost) for row, option in rows if (cost := option.slow_cost_usd)]
    costs = [option.cost_usd for _, option in rows]
    right = 1.05 * max(*costs, *(cost for _, cost in slow), api_usd or 0)
    traces = [
        *(line([0, costs[row]], [row, row], colour(0), line={"width": 8}) for row, _ in rows),
        *(line([costs[row], cost], [row, row], GREY, line={"width": 1.5}) for row, cost in slow),
        dots(
            [cost for _, cost in slow],
            [row for row, _ in slow],
            GREY,
            "Worst case",
            marker={"size": 9},
            hovertext=[f"{units.usd(cost)} in the worst case" for _, cost in slow],
        ),
        dots(
            costs,
            range(len(rows)),
            colour(0),
            "Expected",
            marker={"size": 14, "line": {"color": SURFACE, "width": 2}},
            hovertext=list(map(units.usd, costs)),
        ),
    ]
    words = {"showarrow": False, "font": {"color": INK, "size": 12}, "yanchor": "bottom", "align": "left"}
    lines = [textwrap.wrap(name, _LINE_LENGTH, break_on_hyphens=False) for name in options]
    row_height = _ROW_HEIGHT + _LINE_HEIGHT * (max(map(len, lines)) - 1)
    names = [
        words | {"text": label(*name), "x": 0, "y": row, "xanchor": "left", "xshift": -2, "yshift": 6}
        for row, name in enumerate(lines)
    ]
    if api_usd:
        names.append(words | {"text": "API", "x": api_usd, "y": 1, "yref": "paper"})
    period = "a month" if rows[0][1].hours is None else "for the whole job"
    return figure(
        traces,
        axis(f"Cost {period}", range=[0, right], tickprefix="$", tickformat="~s" if right > 2000 else "", nticks=6),
        axis(range=[len(rows) - 1 + 18 / row_height, 14 / row_height - 1], visible=False),
        height=64 + row_height * len(rows),
        margin={"l": 10, "r": 18, "t": 18 if api_usd else 2, "b": 44, "autoexpand": False},
        annotations=names,
        shapes=[rule(api_usd, INK)] if api_usd else [],
    )
