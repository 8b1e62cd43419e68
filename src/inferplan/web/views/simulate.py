"""A simulation, and several side by side."""

from collections.abc import Mapping

from inferplan import units
from inferplan.answers.attribution import attributed
from inferplan.answers.compare import RouterComparison
from inferplan.answers.simulate import Simulation
from inferplan.charts import simulation as charts
from inferplan.charts.figure import colour
from inferplan.web.markup import Content, Html, join, tag
from inferplan.web.views import parts

_LATENCIES = {
    "ttft_ms": "First token",
    "queue_ms": "In the queue",
    "tpot_ms": "Per token",
    "itl_ms": "Single gaps",
    "e2e_ms": "Whole answer",
}
_SERIES_POINTS = 200


def view(run: Simulation) -> Html:
    closing = parts.assumed(*_load_notes(run), *run.notes, *parts.price_notes([run.deployment]))
    if run.ttft_ms is None:
        mark, subject = parts.badge("Rejected", "bad"), parts.setup(run.deployment)
        opening = parts.headline(mark, subject, "Every request is rejected", lead=question(run))
        return join(opening, parts.warnings(run.warnings), closing)
    answer: list[Content] = ["On average the first token takes ", parts.key(units.duration(run.ttft_ms.mean))]
    if run.tpot_ms:
        answer += [", then a user gets ", parts.key(f"{units.figure(1000 / run.tpot_ms.mean)} tok/s")]
    return join(
        parts.headline(_marks(run), parts.setup(run.deployment), answer, lead=question(run)),
        _stats(run),
        parts.trust(run.evidence),
        parts.warnings(run.warnings),
        _latency_card(run),
        _time_card(run),
        closing,
    )


def question(run: Simulation) -> str:
    load = run.workload.describe()
    return (f"{load}." if run.workload.is_trace else parts.sentence(load)) + (
        f" {parts.target(run.slo)}" if run.slo else ""
    )


def _load_notes(run: Simulation) -> list[str]:
    return ["All users start at once, as in a benchmark."] if (run.workload.users or 0) > 1 else []


def _marks(run: Simulation) -> list[Content]:
    marks: list[Content] = [parts.badge("Overloaded", "bad") if run.overloaded else None]
    if run.slo_met is not None:
        marks.append(parts.badge("Target met", "good") if run.slo_met else parts.badge("Target missed", "bad"))
    return marks


def _stats(run: Simulation) -> Html:
    on_target = None
    if run.slo and run.slo_attainment is not None:
        on_target = parts.stat(
            "On target", parts.percent(run.slo_attainment), detail=f"{run.slo.percentile:g}% must be"
        )
    return parts.stats(
        on_target,
        parts.ranged_stat(
            "Mean first token", run.ttft_ms.mean if run.ttft_ms else None, run.ranges["ttft_ms"], units.duration
        ),
        parts.ranged_stat("Output in all", run.output_tok_s, run.ranges["output_tok_s"], units.figure, "tok/s"),
        parts.ranged_stat(
            "A million output tokens", run.usd_per_m_output, run.ranges.get("usd_per_m_output"), units.usd
        ),
        parts.stat("Reused", f"{run.cached_share:.0%}", detail="of prompt tokens")
        if run.workload.has_sharing
        else None,
    )


def _latency_card(run: Simulation) -> Html:
    spreads = [
        tag("div", tag("h4", title), parts.chart(name, charts.histogram(run, name), f"{title}: share of requests"))
        for name, title in _LATENCIES.items()
        if name in ("ttft_ms", "tpot_ms", "e2e_ms") and getattr(run, name)
    ]
    rows: list[list[Content]] = []
    for name, title in _LATENCIES.items():
        if latency := getattr(run, name):
            mean = parts.ranged(latency.mean, run.ranges.get(name), units.duration)
            rows.append([title, mean, *map(units.duration, (latency.p50, latency.p90, latency.p99))])
    return parts.card(
        "Latency",
        tag("div.trio", spreads),
        parts.table("Latency", ["Wait", "Mean", "p50", "p90", "p99"], rows),
        about=f"{units.plural(run.completed, 'request')} served in {units.duration(1000 * run.duration_s)}, "
        f"{run.rejected:,} rejected, {units.plural(run.preemptions, 'preemption')}.",
    )


def _time_card(run: Simulation) -> Html:
    figures = charts.over_time(run.series(_SERIES_POINTS))
    return parts.card(
        "Over time",
        tag("div.pair", (parts.chart(name, figure, f"The {name} over time") for name, figure in figures.items())),
        about=f"A replica is busy {run.busy_share:.0%} of the time, with a mean batch of "
        f"{units.figure(run.mean_batch)}. The KV pool is {run.mean_kv_share:.0%} full on average and "
        f"{run.peak_kv_share:.0%} at most.",
    )


def routers_view(comparison: RouterComparison) -> Html:
    runs, best = comparison.simulations, comparison.simulations[comparison.best]
    opening, _, rest = comparison.verdict.partition(": ")
    lead = f"{parts.sentence(rest)} {question(best)}" if rest else question(best)
    rows = [
        [
            *opening_cells(index, name, run),
            parts.ranged(run.tpot_ms.mean if run.tpot_ms else None, run.ranges.get("tpot_ms"), units.duration),
            parts.ranged(run.output_tok_s, run.ranges["output_tok_s"]),
            parts.ranged(run.usd_per_m_output, run.ranges.get("usd_per_m_output"), units.usd),
        ]
        for index, (name, run) in enumerate(runs.items())
    ]
    headers = ["Router", *OPENING_HEADERS, "Per token", "tok/s in all", "$/M output"]
    return join(
        parts.headline(_marks(best), parts.setup(best.deployment), opening.rstrip("."), lead=lead),
        parts.card("Routers, on the same requests", parts.table("Routers", headers, rows)),
        parts.trust(best.evidence),
        parts.warnings(attributed({name: run.warnings for name, run in runs.items()})),
        percentiles_card(runs),
        parts.assumed(*_load_notes(best), *best.notes, *parts.price_notes([best.deployment])),
    )


OPENING_HEADERS = ("On target", "Reused", "First token", "p99")


def opening_cells(index: int, name: str, run: Simulation) -> list[Content]:
    """The start of a run's row in a comparison: its name, then a cell for each of OPENING_HEADERS."""
    attainment = run.slo_attainment
    return [
        [parts.swatch(colour(index)), name],
        None if attainment is None else parts.badge(parts.percent(attainment), "good" if run.slo_met else "bad"),
        f"{run.cached_share:.0%}",
        parts.ranged(run.ttft_ms.mean if run.ttft_ms else None, run.ranges.get("ttft_ms"), units.duration),
        units.duration(run.ttft_ms.p99) if run.ttft_ms else None,
    ]


def percentiles_card(runs: Mapping[str, Simulation]) -> Html | None:
    if not any(run.completed for run in runs.values()):
        return None
    figures = {name: charts.percentiles(runs, name) for name in ("ttft_ms", "e2e_ms")}
    pair = [
        tag(
            "div",
            tag("h4", _LATENCIES[name]),
            parts.chart(f"percentiles-{name}", figure, f"{_LATENCIES[name]}: percentiles", with_legend=False),
        )
        for name, figure in figures.items()
    ]
    names = tag("ul.legend", (tag("li", parts.swatch(colour(index)), name) for index, name in enumerate(runs)))
    return parts.card("How many requests are this quick", tag("div.pair", pair), names, about="Further left is better.")
