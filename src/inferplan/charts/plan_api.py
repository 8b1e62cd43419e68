"""What hosting and an API cost, against the volume."""

import math

from inferplan import units
from inferplan.answers.plan.api import BreakEven
from inferplan.charts.figure import (
    INK,
    Figure,
    Part,
    colour,
    dots,
    figure,
    label,
    line,
    log_axis,
    note,
    rule,
    short_usd,
)

_POINTS = 240


def costs_by_volume(found: BreakEven, own_tokens_per_day: float) -> Figure:
    """`own_tokens_per_day` is 0 where the plan's load is no rate."""
    steps, even = found.fleets, found.tokens_per_day
    low, high = min(steps[0].tokens_per_day, even or math.inf) / 2, steps[-1].tokens_per_day
    volumes = sorted({*(low * (high / low) ** (at / _POINTS) for at in range(_POINTS)), *_volumes(found)})
    most = [_at_most(found, volume) for volume in volumes]
    api = [found.api_usd_per_month(volume) for volume in (low, high)]
    hover = [label(f"{step.instances:,} x {step.instance}", units.usd(step.usd_per_month)) for step in steps]
    traces = [
        line([low, high], api, colour(1), "API"),
        line(volumes, most, colour(0), line={"width": 1.25, "dash": "dash", "shape": "vh"}),
        dots(_volumes(found), [step.usd_per_month for step in steps], colour(0), "Hosting", hovertext=hover),
    ]
    marks = sorted((x, text) for x, text in ((own_tokens_per_day, "your load"), (even, "break-even")) if x)
    middle = math.sqrt(low * high)
    return figure(
        traces,
        log_axis("Tokens a day, in and out", [low, high], most_ticks=5),
        log_axis("Cost a month", [*api, *most], short_usd),
        shapes=[rule(x) for x, _ in marks],
        annotations=[_named(text, x, row, on_the_right=x > middle) for row, (x, text) in enumerate(marks)],
    )


def _named(text: str, x: float, row: int, *, on_the_right: bool) -> Part:
    """Both costs rise to the right, which leaves the top left and the bottom right free."""
    y, side = (0.02 + 0.07 * row, "right") if on_the_right else (0.93 - 0.07 * row, "left")
    return note(text, math.log10(x), y, INK, xanchor=side)


def _volumes(found: BreakEven) -> list[float]:
    return [step.tokens_per_day for step in found.fleets]


def _at_most(found: BreakEven, volume: float) -> float:
    """With copies of a fleet that was sized."""
    return min(math.ceil(volume / step.tokens_per_day - 1e-9) * step.usd_per_month for step in found.fleets)
