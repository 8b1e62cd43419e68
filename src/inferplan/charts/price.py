"""Speed for each user against cost, and against throughput, for one deployment or several."""

from collections.abc import Iterator, Mapping

from inferplan import units
from inferplan.answers.price import READING_TOK_S, Price
from inferplan.answers.price_points import Point
from inferplan.charts.figure import (
    GREY,
    INK,
    SURFACE,
    WASH,
    Figure,
    Part,
    axis,
    band,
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

_COST, _THROUGHPUT = "usd_per_m_output", "output_tok_s"
_CLEAR = 0.025  # of the axis: tiers closer together than this share a label
_LABEL_PLACES = {
    _COST: ("bottom right", "top center", "bottom left"),
    _THROUGHPUT: ("top right", "bottom center", "top left"),
}


def cost_curves(prices: Mapping[str, Price]) -> Figure:
    """Leaves out deployments that have no price, though each keeps its colour."""
    priced = [price for price in (*prices.values(), _plain(prices)) if price and price.usd_per_hour]
    costs = [cost for price in priced for point in price.curve for cost in point.ranges[_COST]]
    y_axis = log_axis("Cost of a million output tokens", [0.85 * min(costs), *costs], short_usd)  # room for labels
    return _curves(prices, _COST, y_axis, height=360)


def throughput_curves(prices: Mapping[str, Price]) -> Figure:
    return _curves(prices, _THROUGHPUT, axis("Output in all, tok/s", rangemode="tozero", tickformat="~s"), height=280)


def _plain(prices: Mapping[str, Price]) -> Price | None:
    """The curve without speculation, which only a lone deployment has room for."""
    first, *others = prices.values()
    return None if others else first.without_speculation


def _curves(prices: Mapping[str, Price], metric: str, y_axis: Part, height: int) -> Figure:
    slo = next(iter(prices.values())).slo
    targets = [slo.tok_s] if slo and slo.tok_s else []
    plain = _plain(prices)
    fastest = max(point.ranges["tok_s"][1] for price in (*prices.values(), plain) if price for point in price.curve)
    right = 1.04 * max(fastest, READING_TOK_S[1], *targets)
    shown = [
        (colour(index), *item) for index, item in enumerate(prices.items()) if metric != _COST or item[1].usd_per_hour
    ]
    alone = len(prices) == 1
    traces = [_band(price, metric, shade, 0.14 if alone else 0.08) for shade, _, price in shown]
    if plain and (metric != _COST or plain.usd_per_hour):
        traces.append(_curve("Without speculation", plain, metric, GREY, dash="dash"))
    for shade, name, price in shown:
        traces.append(_curve(_drafting(price) if alone else name, price, metric, shade))
        traces += _marks(price, metric, shade, _CLEAR * right if alone else None)
    reading = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "x0": READING_TOK_S[0], "x1": READING_TOK_S[1]}
    corner: Part = {"y": 0.98, "yanchor": "top"} if metric == _COST else {"y": 0.02}
    return figure(
        traces,
        axis("Speed for each user, tok/s", range=[0, right]),
        y_axis,
        height,
        shapes=[
            reading | {"fillcolor": WASH, "line": {"width": 0}, "layer": "below"},
            *(rule(x, INK) for x in targets),
        ],
        annotations=[note("reading speed", READING_TOK_S[1], xanchor="left", textangle=-90, **corner)],
    )


def _band(price: Price, metric: str, shade: str, opacity: float) -> Part:
    """From the curve if every step is slower than predicted, to the curve if every step is faster."""
    worse, better = (1, 0) if metric == _COST else (0, 1)
    slow = [(point.ranges["tok_s"][0], point.ranges[metric][worse]) for point in price.curve]
    fast = [(point.ranges["tok_s"][1], point.ranges[metric][better]) for point in reversed(price.curve)]
    x, y = zip(*slow, *fast, strict=True)
    return band(x, y, shade, opacity)


def _drafting(price: Price) -> str:
    speculation = price.deployment.speculation
    return f"With {speculation.describe()}" if speculation else ""


def _curve(name: str, price: Price, metric: str, shade: str, **style: str) -> Part:
    return line(
        [point.tok_s for point in price.curve],
        [getattr(point, metric) for point in price.curve],
        shade,
        name,
        line=style,
        mode="lines+markers",
        marker={"size": 5, "color": shade},
        hovertext=[_hover(name, point) for point in price.curve],
    )


def _marks(price: Price, metric: str, shade: str, clear_tok_s: float | None) -> Iterator[Part]:
    """The tiers and the target. They are named on the chart only where `clear_tok_s` says how much room that takes."""
    tiers = {name: point for name, point in price.tiers.items() if point}
    beside: dict[str, list[str]] = {}
    for name, point in tiers.items():
        near = (other for other in beside if abs(tiers[other].tok_s - point.tok_s) < (clear_tok_s or 0))
        beside.setdefault(next(near, name), []).append(name)
    places = dict(zip(beside, _LABEL_PLACES[metric], strict=False))
    yield dots(
        [point.tok_s for point in tiers.values()],
        [getattr(point, metric) for point in tiers.values()],
        SURFACE,
        marker={"size": 9, "line": {"color": shade, "width": 2}},
        mode="markers+text" if clear_tok_s else "markers",
        text=[", ".join(reversed(beside.get(name, []))) for name in tiers],
        textposition=[places.get(name, "top center") for name in tiers],
        textfont={"color": INK},
        hovertext=[
            _hover(", ".join(name for name in tiers if tiers[name] == point), point) for point in tiers.values()
        ],
    )
    if chosen := price.at_slo:
        hover = [_hover("Your target", chosen)]
        yield dots([chosen.tok_s], [getattr(chosen, metric)], shade, marker={"size": 14}, hovertext=hover)


def _hover(title: str, point: Point) -> str:
    return label(
        title,
        f"{units.plural(point.users, 'user')} at {units.figure(point.tok_s)} tok/s each",
        f"{units.figure(point.output_tok_s)} tok/s in all",
        f"First token in {units.duration(point.ttft_ms.mean)}",
        "" if point.usd_per_m_output is None else f"{units.usd(point.usd_per_m_output)} per million",
    )
