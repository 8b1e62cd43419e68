"""What a latency target costs, on one deployment or several."""

from collections.abc import Iterator, Mapping, Sequence

from inferplan import units
from inferplan.answers.attribution import attributed
from inferplan.answers.price import Price, points_of
from inferplan.answers.price_points import Point
from inferplan.charts.price import cost_curves, throughput_curves
from inferplan.notes import Note, kind_of, setting
from inferplan.reports import deployments, misses
from inferplan.reports.model import (
    Block,
    Bullets,
    Chart,
    Charts,
    Fact,
    Figure,
    Fold,
    Piece,
    Report,
    Section,
    Series,
    Table,
    Text,
)
from inferplan.reports.wording import bad, leading, least, optional, quiet, ranged, strong, tail_ms, tail_name, tok_s
from inferplan.workloads import SLO

_WORDS_LAST = "lrrrrrl"


def report(price: Price) -> Report:
    target, point = chosen(price)
    first_chart, *other_charts = _charts({price.deployment.hardware.label: price})
    return Report(
        "Price",
        deployments.subject(price.deployment),
        _headline(price, point) if point else _missed(price, target),
        lead=[*([] if point else [_alone(price)]), price.saving, *_payoff(price)],
        figures=[*_people(price, point), *_figures(point)] if point else [],
        asked=_asked(price, target),
        setup=deployments.setup(price.deployment),
        body=[first_chart, _tiers("What each tier costs", price), *other_charts],
        evidence={"": price.evidence},
        warnings=price.warnings,
        notes=[*_load_notes(price), *price.notes, *deployments.assumed(price.deployment)],
    )


def chosen(price: Price) -> tuple[str, Point | None]:
    """The user's target or, without one, the strictest tier that can be met."""
    if price.slo is not None:
        return "slo", price.at_slo
    return next(((tier, point) for tier, point in price.tiers.items() if point), ("batch", None))


def _payoff(price: Price) -> list[str]:
    return [price.payoff.summary] if price.payoff else []


def _asked(price: Price, target: str) -> list[Fact]:
    load = f"steady service, {price.input_tokens:,} tokens in and {price.output_tokens:,} out"
    if price.think_s:
        load += f", {units.duration(1000 * price.think_s)} of thinking between requests"
    return deployments.asked(load, price.slo or SLO.tier(target))


def _load_notes(price: Price) -> Iterator[str]:
    if not price.think_s:
        yield Note("no_pause", f"Users ask again without a pause; for people, give {setting('think_s')}.")


def _users(price: Price, users: int) -> list[Piece]:
    """People who pause are carried in far greater numbers, so a count says which kind it is of."""
    verb = "pauses" if users == 1 else "pause"
    habit = f"{verb} for {units.duration(1000 * price.think_s)}" if price.think_s else f"never {verb}"
    return [strong(units.plural(users, "user")), f" who {habit}"]


def _missed(price: Price, target: str) -> list[Piece]:
    causes = misses.of_a_point(price.curve[0], price.slo or SLO.tier(target))
    return ["even one user ", bad("misses"), " this target", *([": ", *causes[0]] if causes else [])]


def _headline(price: Price, point: Point) -> list[Piece]:
    headline: list[Piece] = ["it carries ", *_users(price, point.users)]
    if point.usd_per_m_output is not None:
        headline += [", at ", strong(units.usd(point.usd_per_m_output)), " per million output tokens"]
    return headline


def _alone(price: Price) -> str:
    point = price.curve[0]
    ttft, e2e = (optional(tail_ms(each, price.slo), units.duration) for each in (point.ttft_ms, point.e2e_ms))
    return f"Alone, a user waits {ttft} for the first token, then gets {tok_s(point.tok_s)}: {e2e} in all"


def _people(price: Price, point: Point) -> Iterator[Figure]:
    """Users who pause arrive much as at a rate, which is where the range of capacity was measured."""
    if price.think_s:
        bounds = price.evidence.range("capacity", point.users)
        yield Figure("Users", ranged(point.users, bounds, "{:,.0f}".format), "online at once")


def _figures(point: Point) -> Iterator[Figure]:
    yield Figure("Speed", ranged(point.tok_s, point.ranges["tok_s"], tok_s), "for each user")
    yield Figure("Throughput", ranged(point.output_tok_s, point.ranges["output_tok_s"], tok_s), "for all users")
    if point.usd_per_m_output is not None:
        cost = ranged(point.usd_per_m_output, point.ranges["usd_per_m_output"], units.usd)
        yield Figure("Cost", cost, "per million output tokens")
    yield Figure("Idle compute", f"{point.arithmetic_idle_share:.0%}", "of the datasheet's rate")


def _charts(prices: Mapping[str, Price]) -> list[Section]:
    """Against cost, if any has a price, and against throughput."""
    alone = next(iter(prices.values())) if len(prices) == 1 else None
    description = "{} against speed for each user. The tables give the figures."
    throughput = Charts(
        lambda: [Chart("throughput", throughput_curves(prices), description.format("Throughput"))],
        price_curve=alone if alone and not alone.usd_per_hour else None,
    )
    sections = [Section("Speed against throughput", [throughput])]
    if not any(price.usd_per_hour for price in prices.values()):
        return sections
    caption = "More users share each read of the weights: cheaper for all, slower for each. The band is the range."
    cost = Charts(lambda: [Chart("cost", cost_curves(prices), description.format("Cost"))], caption, alone)
    return [Section("Speed against cost", [cost]), *sections]


def _tiers(title: str, price: Price, about: str = "") -> Section:
    rows = [
        ["Target" if name == "slo" else name.capitalize(), *_cells(price, point), price.limits[name]]
        for name, point in points_of(price).items()
    ]
    if without := price.without_speculation:
        plain_rows = (
            [quiet("no speculation"), *_cells(without, point), without.limits[name]]
            for name, point in points_of(without).items()
        )
        rows = [row for pair in zip(rows, plain_rows, strict=True) for row in pair]
    blocks: list[Block] = [
        Table("Tiers", ["Tier", *_headers(price), "Limited by"], rows, _WORDS_LAST, drop=(5, 3)),
        Bullets(list(_split(price, chosen(price)[1]))),
        Fold("Every point of the curve", "points", [_every_point("Curve", price)]),
        *_speculation_folds(price),
        Fold("What the tiers mean", "points", [Bullets([SLO.tier(tier).describe() for tier in price.tiers])]),
    ]
    return Section(title, blocks, about)


def _every_point(title: str, price: Price) -> Table:
    rows = [
        [*_cells(price, point), f"{point.kv_share:.0%}", f"{point.arithmetic_idle_share:.0%}"] for point in price.curve
    ]
    return Table(title, [*_headers(price), "KV pool\nin use", "Idle\ncompute"], rows, drop=(5, 6, 4))


def _speculation_folds(price: Price) -> Iterator[Fold]:
    if not (price.payoff and price.without_speculation):
        return
    yield Fold("The curve without speculation", "points", [_every_point("Plain curve", price.without_speculation)])
    rows: list[list[Text]] = [[f"{load.users:,}", f"{load.speed_up:.2f}", load.verdict] for load in price.payoff.loads]
    speed_ups = Table("Speed-ups", ["Users", "Speed-up", "Speculation"], rows, "rrl")
    meaning = (
        "A speed-up is in the mean time of a whole answer, waiting included, for the same users. One within 15% of "
        "breaking even may not pay, since predictions are often that far off."
    )
    yield Fold("What speculation gains at each load", "points", [speed_ups, Bullets([meaning])])


def _headers(price: Price) -> list[str]:
    return ["Users", "tok/s\neach", "tok/s\nin all", "$/M\noutput", f"First token\n{tail_name(price.slo)}"]


def _cells(price: Price, point: Point | None) -> list[Text]:
    if point is None:
        return [bad("none"), "", "", "", ""]
    return [
        f"{point.users:,}",
        units.figure(point.tok_s),
        units.figure(point.output_tok_s),
        optional(point.usd_per_m_output, units.usd),
        optional(tail_ms(point.ttft_ms, price.slo), units.duration),
    ]


def _split(price: Price, point: Point | None) -> Iterator[str]:
    if point is None:
        return
    share = f"With {units.plural(point.users, 'user')}, prompts take {point.input_share:.0%} of the GPU's time"
    if price.deployment.prefill_pool:
        share = f"With {units.plural(point.users, 'user')}, and {point.input_share:.0%} of the cost put down to prefill"
    if point.split_usd_per_m_input is not None and point.split_usd_per_m_output is not None:
        share += (
            f": {units.usd(point.split_usd_per_m_input)}/M input, {units.usd(point.split_usd_per_m_output)}/M output"
        )
    yield share


def side_by_side(results: Sequence[Price], alerts: Sequence[str] = ()) -> Report:
    """`alerts` say why other deployments have no curve, and how these differ unasked."""
    prices, first = dict(zip(_names(results), results, strict=True)), results[0]
    met_tiers = (tier for tier in first.tiers if any(price.tiers[tier] for price in results))
    target = "slo" if first.slo else next(met_tiers, "batch")
    points = {name: price.at_slo if price.slo else price.tiers[target] for name, price in prices.items()}
    rows: list[list[Text]] = [
        [[Series(name, index), quiet(_hourly(price))], *_cells(price, points[name]), price.limits[target]]
        for index, (name, price) in enumerate(prices.items())
    ]
    table = Table("Deployments", ["Deployment", *_headers(first), "Limited by"], rows, _WORDS_LAST)
    first_chart, *other_charts = _charts(prices)
    headline, lead = _winner(first, {name: point for name, point in points.items() if point})
    models = " and ".join(dict.fromkeys(price.deployment.model.name for price in results))
    return Report(
        "Price",
        f"{models} on {units.plural(len(prices), 'deployment')}",
        headline,
        lead=lead,
        alerts=alerts,
        asked=_asked(first, target),
        body=[
            first_chart,
            Section("At your target" if first.slo else f"At the {target} tier", [table]),
            *(
                _tiers(f"Tiers on {name}", price, " ".join([price.saving, *_payoff(price)]))
                for name, price in prices.items()
            ),
            *other_charts,
        ],
        evidence={name: price.evidence for name, price in prices.items()},
        warnings=_warnings(prices),
        notes=[
            *_load_notes(first),
            *attributed({name: price.notes for name, price in prices.items()}),
            *deployments.price_notes([price.deployment for price in results]),
        ],
    )


def _warnings(prices: Mapping[str, Price]) -> list[str]:
    """Whether speculation pays is each deployment's own, so one's verdict cannot stand for another's."""
    own = {name: [each for each in price.warnings if kind_of(each) == "break_even"] for name, price in prices.items()}
    rest = {name: [each for each in price.warnings if each not in own[name]] for name, price in prices.items()}
    return [*attributed(rest), *(f"({name}) " + each for name, verdicts in own.items() for each in verdicts)]


def _hourly(price: Price) -> str:
    return "no price" if price.usd_per_hour is None else f"{units.usd(price.usd_per_hour)}/hour"


def _names(results: Sequence[Price]) -> list[str]:
    """The hardware, and whatever else tells the deployments apart."""
    deployed = [result.deployment for result in results]
    names = [each.describe_hardware() + ", pools" * bool(each.prefill_pool) for each in deployed]
    traits = (
        (each.model.name, each.stack.engine.title, each.weights, each.speculative or "no speculation")
        for each in deployed
    )
    for trait in zip(*traits, strict=True):
        if len(set(trait)) > 1:
            names = [f"{name}, {own}" for name, own in zip(names, trait, strict=True)]
    for trait in zip(*((f"tp {each.deployment.tp}", _hourly(each)) for each in results), strict=True):
        pairs = list(zip(names, trait, strict=True))
        names = [f"{name}, {own}" if pairs.count((name, own)) < names.count(name) else name for name, own in pairs]
    return [f"{name} ({place})" if names.count(name) > 1 else name for place, name in enumerate(names, 1)]


def _winner(first: Price, met: Mapping[str, Point]) -> tuple[Text, list[str]]:
    """The headline and its lead, among the deployments that meet the target."""
    costs = {name: point.usd_per_m_output for name, point in met.items() if point.usd_per_m_output is not None}
    if not met:
        return "none of these meets the target, even for one user", []
    if not costs:
        tied = least({name: 1 / point.users for name, point in met.items()})
        most = f"{units.listing(tied)} {'carries' if len(tied) == 1 else 'carry'} the most: "
        return [most, *_users(first, met[tied[0]].users)], []
    best, *_ = tied = least(costs)
    close = [name for name in costs if name not in tied and costs[name] < met[best].ranges["usd_per_m_output"][1]]
    lead = [f"The range reaches past {units.listing(close)}, so measure before you choose."] if close else []
    cheapest = leading(tied, "cheapest" + " of those with a price" * (len(costs) < len(met)))
    return [f"{cheapest}, at ", strong(units.usd(costs[best])), " per million output tokens"], lead
