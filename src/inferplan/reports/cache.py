"""What a cache would reuse, and whether that pays."""

from collections.abc import Mapping

from inferplan import units
from inferplan.answers.cache import CacheCurve
from inferplan.answers.compare import CacheComparison
from inferplan.charts.cache import reuse_curves
from inferplan.notes import Note, setting
from inferplan.reports import deployments, simulate
from inferplan.reports.model import Chart, Charts, Piece, Report, Section, Table
from inferplan.reports.wording import bad, ranged, strong


def report(curves: Mapping[str, CacheCurve], comparison: CacheComparison | None) -> Report:
    prefix, blend = curves["prefix"].unbounded, curves["blend"].unbounded
    asked = deployments.asked(prefix.workload.describe(), None)
    if not prefix.has_sharing:
        return Report(
            "Caching", "Reuse", "nothing to count", lead=prefix.notes[:1], asked=asked, notes=prefix.notes[1:]
        )
    if comparison is not None:
        return _compared(curves, comparison)
    headline: list[Piece] = ["an unbounded prefix cache would reuse ", strong(f"{prefix.token_share:.1%}")]
    headline += [" of the prompt tokens, and CacheBlend ", strong(f"{blend.token_share:.1%}"), " by its paper's rule"]
    headline += [" or ", strong(f"{curves['blend-first-miss'].unbounded.token_share:.1%}"), " as LMCache runs it"]
    if prefix.workload.replays_hits:
        headline = ["the log found ", strong(f"{prefix.token_share:.1%}"), " of the prompt tokens in a cache"]
    advice = f"To see whether that pays in speed and cost, add a model and {setting('hardware')}."
    lead = [Note("no_deployment", advice)]
    return Report(
        "Caching",
        "Reuse",
        headline,
        lead=lead,
        asked=asked,
        body=_reuse(curves),
        warnings=prefix.workload.warnings,
        notes=blend.notes,
    )


def _compared(curves: Mapping[str, CacheCurve], comparison: CacheComparison) -> Report:
    options = list(comparison.options.values())
    run = options[0].simulation
    rows = [
        [
            *simulate.opening_cells(index, option.title, option.simulation),
            ranged(option.capacity_rate, option.ranges.get("capacity_rate")) or bad("none"),
            ranged(option.usd_per_m_output, option.ranges.get("usd_per_m_output"), units.usd),
        ]
        for index, option in enumerate(options)
    ]
    headers = ["Cache", *simulate.opening_headers(run), "Capacity\nrequests/s", "$/M output\nat capacity"]
    return Report(
        "Caching",
        deployments.subject(run.deployment),
        comparison.headline.removesuffix("."),
        lead=[comparison.reasons],
        asked=deployments.asked(run.workload.describe(), run.slo),
        setup=deployments.setup(run.deployment),
        body=[
            Section("Caches, on the same requests", [Table("Caches", headers, rows, drop=(4, 2))]),
            simulate.percentiles_section({option.title: option.simulation for option in options}),
            *_reuse(curves),
        ],
        evidence={"": run.evidence},
        warnings=comparison.warnings,
        notes=[*comparison.notes, *curves["blend"].unbounded.notes, *deployments.assumed(run.deployment)],
    )


def _reuse(curves: Mapping[str, CacheCurve]) -> list[Section]:
    rules = list(curves.values())
    if rules[0].unbounded.workload.replays_hits:
        return []
    rows = [
        [f"{points[0].capacity_tokens:,} tokens", *(f"{point.token_share:.1%}" for point in points)]
        for points in zip(*(curve.points for curve in rules), strict=True)
    ]
    sizes = [curve.tokens_for_90_percent for curve in rules]
    rows += [
        ["unbounded", *(f"{curve.unbounded.token_share:.1%}" for curve in rules)],
        ["Tokens for 90% of that", *("" if size is None else f"{size:,}" for size in sizes)],
        ["Blocks reused", *(f"{curve.unbounded.block_share:.1%}" for curve in rules)],
        ["Hits on the hottest tenth", *(f"{curve.unbounded.hottest_tenth_share:.1%}" for curve in rules)],
    ]
    chart = Charts(lambda: [Chart("reuse", reuse_curves(curves), "Reuse against the size of the cache, for each rule")])
    table = Table("Reuse", ["Reused, by cache size", *curves], rows, drop=(3,))
    return [Section("Reuse against the size of the cache", [chart, table])]
