"""A simulation, and several side by side."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from inferplan import units
from inferplan.answers.attribution import attributed
from inferplan.answers.break_even import GAIN
from inferplan.answers.routers import RouterComparison
from inferplan.answers.simulate import Simulation
from inferplan.charts import simulation as charts
from inferplan.notes import Note, kind_of, setting
from inferplan.reports import deployments, fleet, misses, observed, pools, scaling
from inferplan.reports.model import (
    Block,
    Chart,
    Charts,
    Facts,
    Figure,
    Piece,
    Ranged,
    Report,
    Section,
    Series,
    Styled,
    Table,
    Text,
    in_plain_words,
)
from inferplan.reports.observed import LATENCY_TITLES
from inferplan.reports.wording import (
    bad,
    good,
    optional,
    percent,
    percentile_of,
    ranged,
    strong,
    tail_ms,
    tail_name,
    tok_s,
)

_SERIES_POINTS = 200


def report(run: Simulation) -> Report:
    """A missed target leads with the limit that failed, since the means may well be within it."""
    headline, *others = [*_misses(run), _means(run)]
    return Report(
        "Simulation",
        deployments.subject(run.deployment),
        headline,
        verdicts=list(_verdicts(run)),
        lead=[*map(in_plain_words, others), *_lead(run)],
        alerts=[note for note in run.notes if kind_of(note) == "sharing_unknown"],
        figures=list(_figures(run)) if run.completed else [],
        asked=deployments.asked(run.workload.describe(), run.slo),
        setup=deployments.setup(run.deployment),
        body=_body(run) if run.completed else [],
        evidence={"": run.evidence},
        warnings=run.warnings,
        notes=[
            *_load_notes(run),
            *(note for note in run.notes if kind_of(note) != GAIN),
            *deployments.assumed(run.deployment),
        ],
    )


def _body(run: Simulation) -> list[Block]:
    return [
        _latency(run),
        *observed.sections(run.observed, run.workload),
        *scaling.of_a_run(run),
        *pools.sections(run),
        *fleet.sections(run.deployment),
        _over_time(run),
    ]


def _misses(run: Simulation) -> list[list[Piece]]:
    return misses.of_a_run(run) if run.completed else []


def _means(run: Simulation) -> list[Piece]:
    if run.ttft_ms is None:
        return ["every request is ", bad("rejected")]
    headline: list[Piece] = ["on average the first token takes ", strong(units.duration(run.ttft_ms.mean))]
    return [*headline, ", then a user gets ", strong(tok_s(1000 / run.tpot_ms.mean))] if run.tpot_ms else headline


def _verdicts(run: Simulation) -> Iterator[Styled]:
    if run.overloaded:
        yield bad("overloaded")
    if run.slo_met is not None:
        yield good("target met") if run.slo_met else bad("target missed")


def _lead(run: Simulation) -> Iterator[str]:
    if run.overloaded:
        yield "The queue keeps growing"
    yield from pools.lead(run)
    yield from (note for note in run.notes if kind_of(note) == GAIN)
    if ends := misses.within_range(run):
        yield f"A real server could still miss: the range of p99 reaches {' and '.join(ends)}"
    if run.rejected and run.completed:
        yield f"{run.rejected:,} of {run.rejected + run.completed:,} requests are rejected"
    if run.slo and run.slo.deadline_h is not None and run.duration_s <= 3600 * run.slo.deadline_h:
        yield f"The job takes {units.duration(1000 * run.duration_s)}"


def _load_notes(run: Simulation) -> Iterator[str]:
    if (run.workload.users or 0) > 1 and not run.steady and not run.workload.think_s:
        pause = f"ask again without a pause ({setting('think_s')})"
        yield Note("cold_start", f"All users start at once, as in a benchmark, and {pause}.")


def _figures(run: Simulation) -> Iterator[Figure]:
    if run.slo and run.slo_attainment is not None and (run.slo.has_limits or run.rejected):
        yield Figure("On target", percent(run.slo_attainment), f"against {run.slo.percentile:g}% needed")
    yield Figure("First token", mean(run, "ttft_ms"), "on average")
    rate = f"from {units.figure(run.requests_per_s)} requests/s"
    yield Figure("Throughput", ranged(run.output_tok_s, run.ranges["output_tok_s"], tok_s), rate)
    if run.usd_per_m_output is not None:
        cost = ranged(run.usd_per_m_output, run.ranges["usd_per_m_output"], units.usd)
        yield Figure("Cost", cost, "per million output tokens")
    if run.pools:
        moved = run.pools.transfer_ms
        yield Figure("In transfer", units.duration(moved.mean), f"on average, and {units.duration(moved.p99)} at p99")
    if run.workload.has_sharing:
        yield Figure("Reused", f"{run.cached_share:.0%}", "of prompt tokens")


def mean(run: Simulation, metric: str) -> str | Ranged:
    latency = getattr(run, metric)
    return ranged(latency and latency.mean, run.ranges.get(metric), units.duration)


def _percentile(run: Simulation, metric: str, percent: float) -> str | Ranged:
    bounds = run.ranges.get(metric.replace("_ms", f"_p{percent:g}_ms"))
    return ranged(getattr(run, metric).percentile(percent), bounds, units.duration)


def _latency(run: Simulation) -> Section:
    def histograms() -> list[Chart]:
        metrics = (name for name in ("ttft_ms", "tpot_ms", "e2e_ms") if getattr(run, name))
        return [
            Chart(name, charts.histogram(run, name), f"{LATENCY_TITLES[name]}: share of requests", LATENCY_TITLES[name])
            for name in metrics
        ]

    percentiles = sorted({50, 90, 99, percentile_of(run.slo)})
    rows = [
        [title, mean(run, name), *(_percentile(run, name, each) for each in percentiles)]
        for name, title in LATENCY_TITLES.items()
        if getattr(run, name)
    ]
    headers = ["Latency", "Mean", *(f"p{each:g}" for each in percentiles)]
    lesser = [at for at, each in enumerate(percentiles, 2) if each != percentile_of(run.slo)]
    return Section("Latency", [Charts(histograms), Table("Latency", headers, rows, drop=lesser[::-1])])


def _over_time(run: Simulation) -> Section:
    def series() -> list[Chart]:
        figures = charts.over_time(run.series(_SERIES_POINTS))
        return [Chart(name, figure, f"The {name} over time") for name, figure in figures.items()]

    served = f"{run.completed:,} served in {units.duration(1000 * run.duration_s)}"
    facts = [
        ("Requests", f"{served}, {run.rejected:,} rejected, {units.plural(run.preemptions, 'preemption')}"),
        ("Batch", f"{units.figure(run.mean_batch)} on average; busy {run.busy_share:.0%} of the time"),
        ("KV cache", f"{run.mean_kv_share:.0%} full on average and {run.peak_kv_share:.0%} at most"),
    ]
    about = "with the batch and the KV cache of the decode pool" if run.pools else ""
    return Section("Over the run", [Facts(facts), Charts(series)], about)


def routers(comparison: RouterComparison) -> Report:
    """The best router's report, with the comparison in place of its details."""
    runs, best = comparison.simulations, comparison.simulations[comparison.best]
    rows = [
        [
            *opening_cells(index, name, run),
            optional(run.e2e_ms.mean if run.e2e_ms else None, units.duration),
            optional(run.tpot_ms.mean if run.tpot_ms else None, units.duration),
            units.figure(run.output_tok_s),
            optional(run.usd_per_m_output, units.usd),
        ]
        for index, (name, run) in enumerate(runs.items())
    ]
    headers = [
        "Router",
        *opening_headers(best),
        "Whole answer\nmean",
        "Per token\nmean",
        "Output\ntok/s",
        "$/M\noutput",
    ]
    table = Table("Routers", headers, rows, drop=(8, 7, 6, 4))
    missed = _misses(best)
    return replace(
        report(best),
        headline=[comparison.headline, ", but ", *missed[0]] if missed else comparison.headline,
        lead=[comparison.reason, f"The figures that follow are with {comparison.best}", *_lead(best)],
        body=[Section("Routers, on the same requests", [table]), percentiles_section(runs)],
        warnings=attributed({name: run.warnings for name, run in runs.items()}),
    )


def opening_headers(run: Simulation) -> list[str]:
    return ["On\ntarget", "Reused", "First token\nmean", f"First token\n{tail_name(run.slo)}"]


def opening_cells(index: int, name: str, run: Simulation) -> list[Text]:
    """The start of a run's row in a comparison: its name, then a cell for each of `opening_headers`."""
    return [
        Series(name, index),
        "" if run.slo_attainment is None else (good if run.slo_met else bad)(percent(run.slo_attainment)),
        f"{run.cached_share:.0%}",
        optional(run.ttft_ms.mean if run.ttft_ms else None, units.duration),
        optional(tail_ms(run.ttft_ms, run.slo), units.duration),
    ]


def percentiles_section(runs: Mapping[str, Simulation]) -> Section:
    def curves() -> list[Chart]:
        metrics = ("ttft_ms", "e2e_ms") if any(run.completed for run in runs.values()) else ()
        return [
            Chart(f"percentiles-{name}", charts.percentiles(runs, name), f"{title}: percentiles", title)
            for name in metrics
            if (title := LATENCY_TITLES[name])
        ]

    return Section("Share of requests within each latency", [Charts(curves, "Further left is better.")])
