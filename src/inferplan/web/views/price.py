"""What a latency target costs, on one deployment or several."""

from collections.abc import Iterator, Mapping, Sequence

from inferplan import units
from inferplan.answers.attribution import attributed
from inferplan.answers.price import Price
from inferplan.answers.price_points import Point
from inferplan.charts.figure import colour
from inferplan.charts.price import cost_curves, throughput_curves
from inferplan.web.markup import Content, Html, join, tag
from inferplan.web.views import parts
from inferplan.workloads import SLO

_HEADERS = ("Users", "tok/s each", "First token", "tok/s in all", "$/M output", "Stopped by")


def view(results: Sequence[Price], left_out: Sequence[str] = ()) -> Html:
    """`left_out` says why other deployments have no curve."""
    prices = dict(zip(_names(results), results, strict=True))
    first, alone = results[0], len(results) == 1
    evidence = {result.evidence.text: result.evidence for result in results}
    whose = {text: ", ".join(name for name in prices if prices[name].evidence.text == text) for text in evidence}
    return join(
        _answer(first) if alone else _comparison(prices),
        tag("div.trusts", (parts.trust(evidence[text], whose[text] * (len(whose) > 1)) for text in evidence)),
        parts.warnings([*left_out, *attributed({name: price.warnings for name, price in prices.items()})]),
        _curves_card(prices),
        None if alone else _side_by_side(prices),
        (_tiers_card(price, "" if alone else name) for name, price in prices.items()),
        _throughput_card(prices) if _any_priced(prices) else None,
        parts.assumed(
            f"Steady service, with {first.input_tokens:,} tokens in and {first.output_tokens:,} out.",
            *attributed({name: price.notes for name, price in prices.items()}),
            *parts.price_notes(result.deployment for result in results),
        ),
    )


def _names(results: Sequence[Price]) -> list[str]:
    """The hardware, and whatever else tells the deployments apart."""
    traits = [
        (item.model.name, item.stack.engine.title, item.weights) for item in (result.deployment for result in results)
    ]
    differing = [index for index, column in enumerate(zip(*traits, strict=True)) if len(set(column)) > 1]
    names = [
        ", ".join([result.deployment.hardware.label, *(own[index] for index in differing)])
        for result, own in zip(results, traits, strict=True)
    ]
    return [f"{name} ({place})" if names.count(name) > 1 else name for place, name in enumerate(names, 1)]


def _any_priced(prices: Mapping[str, Price]) -> bool:
    return any(price.usd_per_hour for price in prices.values())


def _chosen(price: Price) -> tuple[str, Point | None]:
    """The user's target or, without one, the strictest tier that can be met."""
    if price.slo is not None:
        return "slo", price.at_slo
    return next(((tier, point) for tier, point in price.tiers.items() if point), ("batch", None))


def _target(price: Price, name: str) -> SLO:
    return price.slo or SLO.tier(name)


def _answer(price: Price) -> Html:
    name, point = _chosen(price)
    subject, target = parts.setup(price.deployment), parts.target(_target(price, name))
    if point is None:
        lone = price.curve[0]
        best = (
            f"Alone, a user waits {units.duration(lone.ttft_ms.mean)} and then gets {units.figure(lone.tok_s)} tok/s."
        )
        return parts.headline(
            parts.badge("Out of reach", "bad"), subject, "Even one user misses this target", lead=f"{target} {best}"
        )
    answer: list[Content] = ["It carries ", parts.key(units.plural(point.users, "user"))]
    if point.usd_per_m_output is not None:
        answer += [", at ", parts.key(units.usd(point.usd_per_m_output)), " per million output tokens"]
    return join(
        parts.headline(None, subject, answer, lead=f"{target} {price.saving}"),
        parts.stats(
            parts.ranged_stat("Speed for each user", point.tok_s, point.ranges["tok_s"], units.figure, "tok/s"),
            parts.ranged_stat("Output in all", point.output_tok_s, point.ranges["output_tok_s"], units.figure, "tok/s"),
            parts.ranged_stat(
                "A million output tokens", point.usd_per_m_output, point.ranges.get("usd_per_m_output"), units.usd
            ),
            parts.stat("Arithmetic left idle", f"{point.arithmetic_idle_share:.0%}", detail="of the datasheet's rate"),
        ),
    )


def _compared_at(prices: Mapping[str, Price]) -> tuple[str, dict[str, Point | None]]:
    first = next(iter(prices.values()))
    if first.slo is not None:
        return "slo", {name: price.at_slo for name, price in prices.items()}
    tier = next((tier for tier in first.tiers if any(price.tiers[tier] for price in prices.values())), "batch")
    return tier, {name: price.tiers[tier] for name, price in prices.items()}


def _comparison(prices: Mapping[str, Price]) -> Html:
    first, (target, points) = next(iter(prices.values())), _compared_at(prices)
    met = {name: point for name, point in points.items() if point}
    costs = {name: point.usd_per_m_output for name, point in met.items() if point.usd_per_m_output is not None}
    models = " and ".join(dict.fromkeys(price.deployment.model.name for price in prices.values()))
    answer: list[Content] = ["None of these meets the target, even for one user"]
    lead = parts.target(_target(first, target))
    if costs:
        best = min(costs, key=costs.__getitem__)
        dearest = met[best].ranges["usd_per_m_output"][1]
        if close := [name for name in costs if name != best and costs[name] < dearest]:
            lead += f" Its range reaches past {' and '.join(close)}, so measure before you choose."
        among = " of those with a price" if len(costs) < len(met) else ""
        answer = [
            f"{best} is the cheapest{among}, at ",
            parts.key(units.usd(costs[best])),
            " per million output tokens",
        ]
    elif met:
        best = max(met, key=lambda name: met[name].users)
        answer = [f"{best} carries the most: ", parts.key(units.plural(met[best].users, "user"))]
    subject = f"{models} on {len(prices)} deployments"
    return parts.headline(None, subject, answer, lead=lead)


def _curves_card(prices: Mapping[str, Price]) -> Html:
    if not _any_priced(prices):
        return _throughput_card(prices)
    description = "Cost against speed for each user. The tables below give the figures."
    about = "More users share each read of the weights: cheaper for all, slower for each. The band is the range."
    return parts.card("Speed against cost", parts.chart("cost", cost_curves(prices), description), about=about)


def _throughput_card(prices: Mapping[str, Price]) -> Html:
    description = "Throughput against speed for each user. The tables give the figures."
    return parts.card("Speed against throughput", parts.chart("throughput", throughput_curves(prices), description))


def _side_by_side(prices: Mapping[str, Price]) -> Html:
    target, points = _compared_at(prices)
    rows = []
    for index, (name, price) in enumerate(prices.items()):
        hourly = "no price" if price.usd_per_hour is None else f"{units.usd(price.usd_per_hour)}/hour"
        rows.append(
            [parts.cell([parts.swatch(colour(index)), name], hourly), *_cells(points[name]), price.limits[target]]
        )
    title = "At your target" if target == "slo" else f"At the {target} tier"
    return parts.card(title, parts.table(title, ["Deployment", *_HEADERS], rows, words=[6]))


def _tiers_card(price: Price, name: str) -> Html:
    points = ({"slo": price.at_slo} if price.slo and not name else {}) | price.tiers
    rows = [
        ["Your target" if tier == "slo" else tier.capitalize(), *_cells(point), price.limits[tier]]
        for tier, point in points.items()
    ]
    curve = [[f"{point.users:,}", *_cells(point)[1:], f"{point.kv_share:.0%}"] for point in price.curve]
    return parts.card(
        f"Tiers on {name}" if name else "What each tier costs",
        parts.table("Tiers", ["Tier", *_HEADERS], rows, words=[6]),
        (tag("p.aside", text) for text in _split(_chosen(price)[1])),
        parts.fold("Every point of the curve", parts.table("Curve", [*_HEADERS[:-1], "KV pool"], curve)),
        about=price.saving if name else " ".join(parts.sentence(SLO.tier(tier).describe()) for tier in price.tiers),
    )


def _cells(point: Point | None) -> list[Content]:
    if point is None:
        return [parts.badge("missed", "bad"), None, None, None, None]
    return [
        f"{point.users:,}",
        parts.ranged(point.tok_s, point.ranges["tok_s"]),
        parts.cell(units.duration(point.ttft_ms.mean), f"p99 {units.duration(point.ttft_ms.p99)}"),
        parts.ranged(point.output_tok_s, point.ranges["output_tok_s"]),
        parts.ranged(point.usd_per_m_output, point.ranges.get("usd_per_m_output"), units.usd),
    ]


def _split(point: Point | None) -> Iterator[str]:
    if point and point.split_usd_per_m_input is not None and point.split_usd_per_m_output is not None:
        yield (
            f"With {units.plural(point.users, 'user')}, prompts take {point.input_share:.0%} of the GPU's time. Split "
            f"that way, a million tokens cost {units.usd(point.split_usd_per_m_input)} in and "
            f"{units.usd(point.split_usd_per_m_output)} out."
        )
