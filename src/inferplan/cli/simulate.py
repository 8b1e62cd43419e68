"""`inferplan simulate`."""

from collections.abc import Iterator
from typing import Annotated

from inferplan import units
from inferplan.answers.attribution import attributed
from inferplan.answers.compare import RouterComparison, compare_routers
from inferplan.answers.simulate import Simulation, simulate
from inferplan.cli import deployments, misfit, output, tables
from inferplan.cli.flags import (
    CACHING,
    OUTPUT,
    DeploymentFlags,
    Json,
    ModelName,
    TargetFlags,
    Without,
    WorkloadFlags,
    option,
)
from inferplan.cli.output import Span, Text
from inferplan.cli.progress import progress
from inferplan.cli.report import ReportFlags
from inferplan.deployment import ROUTERS
from inferplan.errors import DoesNotFit, InferplanError

_LATENCIES = {
    "ttft_ms": "First token",
    "queue_ms": "  queued",
    "tpot_ms": "Per token",
    "itl_ms": "  each gap",
    "e2e_ms": "Whole answer",
}
_ROUTER_HELP = "round-robin, random, least-loaded (the default) or cache-aware. Repeat it, or say all, to compare."


def command(
    model: ModelName,
    load: WorkloadFlags,
    target: TargetFlags,
    settings: Annotated[DeploymentFlags, Without("router")],
    router: Annotated[list[str] | None, option(CACHING, "NAME", _ROUTER_HELP)] = None,
    csv: Annotated[str | None, option(OUTPUT, "FILE", "Write a row for each request.")] = None,
    timeline: Annotated[str | None, option(OUTPUT, "FILE", "Write each step, as JSON for ui.perfetto.dev.")] = None,
    *,
    page: ReportFlags,
    as_json: Json = False,
) -> int:
    """Serve a load step by step, and report latency percentiles, throughput and cost.

    With a latency target, exit status 1 means that it was missed.

      inferplan simulate llama-3.3-70b --on 2xh100 --users 100 --input 1000 --output 1000
      inferplan simulate llama-3.1-8b --on l40s --preset chat --rate 5 --tier realtime
      inferplan simulate llama-3.1-8b --on 4xl4 --tp 1 --trace log.csv --router all
    """
    routers = [name for word in router or () for name in (ROUTERS if word.lower() == "all" else word.split(","))]
    if len(routers) > 1 and (csv or timeline):
        raise InferplanError(f"{'--csv' if csv else '--timeline'} is for one run; give one --router")
    deployment, slo, workload = settings.deployment(model), target.slo(), load.workload()
    try:
        with progress("Simulating") as report:
            if len(routers) > 1:
                comparison = compare_routers(deployment, workload, slo, routers, report)
                run = comparison.simulations[comparison.best]
            else:
                run = simulate(deployment.replace(router=routers[0]) if routers else deployment, workload, slo)
                _write(run, csv, timeline)
    except DoesNotFit as error:
        page.misfit(error, deployment, workload)
        if as_json:
            raise
        stated = settings.stated() | load.stated() | target.stated() | {"router": router}
        misfit.refuse(error, deployment, workload, ["simulate", model], stated)
        return 1

    page.simulation(run, comparison if len(routers) > 1 else None)
    notes = [*load.notes(), *_load_notes(load, run), *deployments.assumed(run.deployment)]
    if as_json:
        output.print_json(comparison if len(routers) > 1 else run)
    elif len(routers) > 1:
        _show_routers(comparison, notes)
    else:
        _show(run, notes)
    for path in filter(None, (csv, timeline)):
        output.aside(f"Wrote {path}")
    return 1 if run.slo_met is False else 0


def _write(run: Simulation, csv: str | None, timeline: str | None) -> None:
    if csv is not None:
        run.write_csv(csv)
    if timeline is not None:
        run.write_timeline(timeline)


def _load_notes(load: WorkloadFlags, run: Simulation) -> Iterator[str]:
    if not load.stated("rate", "users", "requests", "trace"):
        yield "One user; give --users, --rate or --requests for a load."
    if (run.workload.users or 0) > 1:
        pause = "" if load.think_s else ", and ask again without a pause (think_s)"
        yield f"All users start at once, as in a benchmark{pause}."


def _show(run: Simulation, notes: list[str]) -> None:
    output.say(*_verdict(run))
    if run.completed:
        output.blank()
        rows = [_latency_row(run, name) for name in _LATENCIES if getattr(run, name)]
        tables.table(["", "mean", "p50", "p90", "p99"], rows, "llrrr", drop=(3, 2), fold=True)
    output.blank()
    tables.fields([*_result_fields(run), *_setup_fields(run)])
    output.footer(run.warnings, [*notes, *run.notes], run.evidence.text)


def _verdict(run: Simulation) -> list[str | Span]:
    if run.ttft_ms is None:
        return [output.bad("Every request is rejected.")]
    parts: list[str | Span] = []
    if run.overloaded:
        parts.append(output.bad("Overloaded: the queue keeps growing. "))
    if run.slo is not None:
        parts.append(output.good("The target is met") if run.slo_met else output.bad("The target is missed"))
        reasons = []
        if run.slo.has_limits or run.rejected:
            reasons.append(
                f"{_percent(run.slo_attainment)} of requests are within it, and {run.slo.percentile:g}% must be"
            )
        if run.slo.deadline_h is not None:
            reasons.append(f"the job takes {units.duration(1000 * run.duration_s)}")
        parts.append(f": {'; '.join(reasons)}. " if reasons else ". ")
    if run.rejected:
        parts.append(output.bad(f"{run.rejected:,} of {run.rejected + run.completed:,} requests are rejected. "))
    parts += ["The first token takes ", output.bold(units.duration(run.ttft_ms.mean)), " on average"]
    if run.tpot_ms:
        parts += [", then each user gets ", output.bold(output.tok_s(1000 / run.tpot_ms.mean))]
    return [*parts, ", with ", output.bold(output.tok_s(run.output_tok_s)), " in all."]


def _percent(share: float | None) -> str:
    """Rounded down, so that a near miss never reads as a pass."""
    return "" if share is None else f"{int(share * 1000 + 1e-9) / 10:g}%"


def _latency_row(run: Simulation, name: str) -> list[Text]:
    latency = getattr(run, name)
    mean = output.ranged(latency.mean, run.ranges.get(name), units.duration)
    return [_LATENCIES[name], mean, *map(units.duration, (latency.p50, latency.p90, latency.p99))]


def _result_fields(run: Simulation) -> Iterator[tuple[Text, Text]]:
    if not run.completed:
        return
    rate = f", {units.figure(run.requests_per_s)} requests a second"
    yield "Output", [*output.ranged(run.output_tok_s, run.ranges["output_tok_s"], output.tok_s), rate]
    if run.usd_per_m_output is not None:
        cost = output.ranged(run.usd_per_m_output, run.ranges["usd_per_m_output"], units.usd)
        yield "Cost", [*cost, " per million output tokens"]
    served = f"{run.completed:,} served in {units.duration(1000 * run.duration_s)}"
    yield "Requests", f"{served}, {run.rejected:,} rejected, {units.plural(run.preemptions, 'preemption')}"
    yield "Batch", f"{units.figure(run.mean_batch)} on average; busy {run.busy_share:.0%} of the time"
    pool = f"{run.mean_kv_share:.0%} full on average and {run.peak_kv_share:.0%} at most"
    yield "KV cache", pool + (f"; {run.cached_share:.0%} of prompt tokens reused" if run.workload.has_sharing else "")


def _setup_fields(run: Simulation) -> list[tuple[Text, Text]]:
    return deployments.question_fields(run.deployment, run.workload, run.slo)


def _show_routers(comparison: RouterComparison, notes: list[str]) -> None:
    runs, best = comparison.simulations, comparison.simulations[comparison.best]
    missed = [output.bad("Every router misses the target. ")] if best.slo_met is False else []
    if all(run.overloaded for run in runs.values()):
        missed.insert(0, output.bad("Overloaded, whatever the router. "))
    output.say(*missed, output.bold(comparison.verdict))
    output.blank()
    headers = [
        "Router",
        "First token\nmean",
        "First token\np99",
        "Per token\nmean",
        "Output\ntok/s",
        "Reused",
        "$/M\noutput",
    ]
    rows = [_router_row(name, run) for name, run in runs.items()]
    tables.table([*headers, "On\ntarget" if best.slo else ""], rows, drop=(6, 3, 2, 4))
    output.blank()
    spreads = [("first token", "ttft_ms", units.duration), ("per token", "tpot_ms", units.duration)]
    ranges = [
        f"{words} {output.between(best.ranges[name], show)}" for words, name, show in spreads if name in best.ranges
    ]
    ranges.append(f"output {output.between(best.ranges['output_tok_s'], output.tok_s)}")
    tables.fields([("Ranges", f"for {comparison.best}: {', '.join(ranges)}"), *_setup_fields(best)])
    warnings = attributed({name: run.warnings for name, run in runs.items()})
    output.footer(warnings, [*notes, *best.notes], best.evidence.text)


def _router_row(name: str, run: Simulation) -> list[Text]:
    return [
        name,
        units.duration(run.ttft_ms.mean) if run.ttft_ms else "",
        units.duration(run.ttft_ms.p99) if run.ttft_ms else "",
        units.duration(run.tpot_ms.mean) if run.tpot_ms else "",
        units.figure(run.output_tok_s),
        f"{run.cached_share:.0%}",
        "" if run.usd_per_m_output is None else units.usd(run.usd_per_m_output),
        (output.good if run.slo_met else output.bad)(_percent(run.slo_attainment)),
    ]
