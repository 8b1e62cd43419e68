"""What a cache would reuse, and whether that pays."""

from collections.abc import Mapping

from inferplan import units
from inferplan.answers.cache import CacheCurve
from inferplan.answers.compare import CacheComparison
from inferplan.charts.cache import reuse_curves
from inferplan.web.markup import Content, Html, join
from inferplan.web.views import parts, simulate


def view(curves: Mapping[str, CacheCurve], comparison: CacheComparison | None = None) -> Html:
    prefix, blend = curves["prefix"].unbounded, curves["blend"].unbounded
    load = prefix.workload.describe()
    if not prefix.has_sharing:
        reason, *notes = prefix.notes
        return join(parts.headline(None, load, "Nothing to count", lead=reason), parts.assumed(*notes))
    if comparison is not None:
        return _compared(curves, comparison)
    shares = [parts.key(f"{analysis.token_share:.1%}") for analysis in (prefix, blend)]
    answer = ["A prefix cache could reuse ", shares[0], " of the prompt tokens, and CacheBlend ", shares[1]]
    return join(parts.headline(None, load, answer), _reuse_card(curves), parts.assumed(*blend.notes))


def _compared(curves: Mapping[str, CacheCurve], comparison: CacheComparison) -> Html:
    options = list(comparison.options.values())
    run = options[0].simulation
    opening, _, rest = comparison.verdict.partition(". ")
    rows = [
        [
            *simulate.opening_cells(index, option.title, option.simulation),
            parts.ranged(option.capacity_rate, option.ranges.get("capacity_rate")) or "none",
            parts.ranged(option.usd_per_m_output, option.ranges.get("usd_per_m_output"), units.usd),
        ]
        for index, option in enumerate(options)
    ]
    headers = ["Cache", *simulate.OPENING_HEADERS, "Most requests/s", "$/M output then"]
    return join(
        parts.headline(None, parts.setup(run.deployment), opening.rstrip("."), lead=rest),
        parts.card("Caches, on the same requests", parts.table("Caches", headers, rows), about=simulate.question(run)),
        parts.trust(run.evidence),
        parts.warnings(comparison.warnings),
        simulate.percentiles_card({option.title: option.simulation for option in options}),
        _reuse_card(curves),
        parts.assumed(*comparison.notes, *curves["blend"].unbounded.notes, *parts.price_notes([run.deployment])),
    )


def _reuse_card(curves: Mapping[str, CacheCurve]) -> Html:
    rows: list[list[Content]] = [
        [
            rule,
            f"{curve.unbounded.token_share:.1%}",
            f"{curve.unbounded.block_share:.1%}",
            None if curve.tokens_for_90_percent is None else f"{curve.tokens_for_90_percent:,}",
            f"{curve.unbounded.hottest_tenth_share:.1%}",
        ]
        for rule, curve in curves.items()
    ]
    headers = [
        "With no limit on size",
        "Tokens reused",
        "Blocks reused",
        "Tokens for 90% of it",
        "Hits on the top tenth",
    ]
    return parts.card(
        "Reuse against the size of the cache",
        parts.chart("reuse", reuse_curves(curves), "Reuse against the size of the cache, for each rule"),
        parts.table("Reuse", headers, rows),
    )
