"""`inferplan cache`."""

from dataclasses import replace
from typing import Annotated

from inferplan import units
from inferplan.answers.cache import CacheCurve, reuse_by_size
from inferplan.answers.compare import CacheComparison, CacheOption, compare_caches
from inferplan.cli import deployments, misfit, output, tables
from inferplan.cli.flags import CACHING, DeploymentFlags, Json, TargetFlags, WorkloadFlags, argument, option
from inferplan.cli.output import Span, Text
from inferplan.cli.progress import progress
from inferplan.cli.report import ReportFlags
from inferplan.cli.spelling import flag
from inferplan.errors import DoesNotFit, InferplanError
from inferplan.records import FORMAT_VERSION

_BAR_CELLS, _COLUMNS_FOR_BARS = 10, 76
_MODEL_HELP = "With --on: compare the caches' speed and cost for this model."
_SIZES_HELP = "A cache size to show, in tokens. Repeat it for more."


def command(
    load: WorkloadFlags,
    target: TargetFlags,
    settings: DeploymentFlags,
    log: Annotated[str | None, argument("TRACE", "A request log. Or give --preset, or what prompts share.")] = None,
    model: Annotated[str | None, option(None, "MODEL", _MODEL_HELP)] = None,
    capacity_tokens: Annotated[list[str] | None, option(CACHING, "N", _SIZES_HELP)] = None,
    *,
    page: ReportFlags,
    as_json: Json = False,
) -> int:
    """How much of the prompts a prefix cache or CacheBlend would reuse, and whether that would pay.

    With --model and --on, it also compares the wait for the first token, the capacity and the cost.

      inferplan cache requests.csv
      inferplan cache requests.csv --model llama-3.1-8b --on l40s --tier realtime
      inferplan cache --input 4k --documents 6 --document-pool 500 --rate 2
    """
    load = _checked(load, log, model, settings, target)
    deployment = None if model is None else settings.deployment(model)
    slo, workload, comparison = target.slo(), load.workload(), None
    sizes = sorted(units.tokens("capacity_tokens", size, 0, 10**15) for size in capacity_tokens or ())
    try:
        with progress("Counting reuse" if deployment is None else "Comparing caches") as report:
            curves = reuse_by_size(workload, sizes or None)
            if deployment is not None and workload.has_sharing:
                comparison = compare_caches(deployment, workload, slo, report)
    except DoesNotFit as error:
        if deployment is not None:
            page.misfit(error, deployment, workload)
        if as_json or deployment is None:
            raise
        stated = {"model": model} | settings.stated() | load.stated() | target.stated()
        misfit.refuse(error, deployment, workload, ["cache"], stated)
        return 1

    page.cache(curves, comparison)
    if as_json:
        output.print_json({"format_version": FORMAT_VERSION, "curves": curves, "comparison": comparison})
    else:
        _show(curves, comparison, load.notes())
    return 0


def _checked(
    load: WorkloadFlags, log: str | None, model: str | None, settings: DeploymentFlags, target: TargetFlags
) -> WorkloadFlags:
    if log is not None and load.trace is not None:
        raise InferplanError("give the trace once, with --trace or without; a model goes after --model")
    if model is None and (stray := settings.stated() | target.stated()):
        raise InferplanError(f"{flag(next(iter(stray)))} needs --model, the model to serve")
    if log is None and not load.stated():
        raise InferplanError("give a request log, a --preset, or what prompts share; see 'inferplan cache --help'")
    return load if log is None else replace(load, trace=log)


def _show(curves: dict[str, CacheCurve], comparison: CacheComparison | None, notes: list[str]) -> None:
    prefix, blend = curves["prefix"].unbounded, curves["blend"].unbounded
    if not prefix.has_sharing:
        first, *others = prefix.notes
        output.say(output.bold("Nothing to count. "), output.in_words(first))
        output.blank()
        tables.fields([("Load", prefix.workload.describe())])
        output.footer(notes=[*notes, *others])
        return
    if comparison is not None:
        opening, _, rest = comparison.verdict.removesuffix(".").partition(". ")
        output.say(
            (output.good if comparison.pays else output.bold)(f"{opening}. "), output.in_words(rest) if rest else ""
        )
        output.blank()
        _show_options(list(comparison.options.values()))
        output.blank()
    output.say(
        "An unbounded prefix cache would reuse ",
        output.bold(f"{prefix.token_share:.1%}"),
        " of the prompt tokens, and CacheBlend ",
        output.bold(f"{blend.token_share:.1%}"),
        ".",
    )
    output.blank()
    _show_curves(curves)
    output.blank()
    if comparison is None:
        tables.fields([("Load", prefix.workload.describe())])
        output.blank()
        output.say("To see whether that pays in speed and cost, add --model and --on.")
        output.footer(notes=[*notes, *blend.notes])
    else:
        run = comparison.options["off"].simulation
        tables.fields(deployments.question_fields(run.deployment, run.workload, run.slo))
        notes += [
            *comparison.notes,
            *blend.notes,
            *deployments.assumed(run.deployment),
        ]
        output.footer(comparison.warnings, notes, run.evidence.text)


def _show_curves(curves: dict[str, CacheCurve]) -> None:
    rules = list(curves.values())
    rows: list[list[Text]] = [
        [f"{points[0].capacity_tokens:,} tokens", *(_share(point.token_share) for point in points)]
        for points in zip(*(curve.points for curve in rules), strict=True)
    ]
    rows.append(["unbounded", *(_share(curve.unbounded.token_share) for curve in rules)])
    sizes = [curve.tokens_for_90_percent for curve in rules]
    rows.append(["90% of that needs", *("" if size is None else f"{size:,} tokens" for size in sizes)])
    rows.append(["Blocks reused", *(f"{curve.unbounded.block_share:5.1%}" for curve in rules)])
    rows.append(["Hottest tenth gets", *(f"{curve.unbounded.hottest_tenth_share:5.1%} of hits" for curve in rules)])
    tables.table(["Reused, by size", *curves], rows, "llll", drop=(3,))


def _share(share: float) -> Text:
    bar = output.bar([share], 1, _BAR_CELLS) if output.columns() >= _COLUMNS_FOR_BARS else []
    return [Span(f"{share:5.1%} " if bar else f"{share:5.1%}"), *bar]


def _show_options(options: list[CacheOption]) -> None:
    headers = ["Cache", "Reused", "First token\nmean", "p99", "Capacity\nrequests/s", "$/M output\nat capacity"]
    columns = len(headers) - (options[0].simulation.usd_per_hour is None)
    rows = [_option_row(option)[:columns] for option in options]
    tables.table(headers[:columns], rows, drop=(3, 1), fold=True)


def _option_row(option: CacheOption) -> list[Text]:
    run, rate, usd = option.simulation, option.capacity_rate, option.usd_per_m_output
    return [
        option.title,
        f"{run.cached_share:.0%}",
        output.ranged(run.ttft_ms.mean, run.ranges["ttft_ms"], units.duration) if run.ttft_ms else "",
        units.duration(run.ttft_ms.p99) if run.ttft_ms else "",
        output.bad("none") if rate is None else output.ranged(rate, option.ranges["capacity_rate"]),
        "" if usd is None else output.ranged(usd, option.ranges["usd_per_m_output"], units.usd),
    ]
