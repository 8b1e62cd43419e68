"""`inferplan price`."""

from collections.abc import Iterator
from typing import Annotated

from inferplan import units
from inferplan.answers.price import Price, price
from inferplan.answers.price_points import Point
from inferplan.cli import deployments, misfit, output, price_chart, tables
from inferplan.cli.flags import (
    OUTPUT,
    DeploymentFlags,
    Json,
    ModelName,
    Only,
    TargetFlags,
    Without,
    WorkloadFlags,
    option,
)
from inferplan.cli.output import Span, Text
from inferplan.cli.progress import progress
from inferplan.cli.report import ReportFlags
from inferplan.errors import DoesNotFit

_CACHING = (
    "reuse",
    "recompute_share",
    "ram_cache_gib",
    "ram_cache_gb_s",
    "disk_cache_gib",
    "disk_cache_gb_s",
    "router",
)
_HEADERS = ["Users", "tok/s\neach", "tok/s\nin all", "$/M\noutput", "TTFT\np99"]


def command(
    model: ModelName,
    load: Annotated[WorkloadFlags, Only("input_tokens", "output_tokens", "think_s")],
    target: Annotated[TargetFlags, Without("deadline_h")],
    settings: Annotated[DeploymentFlags, Without(*_CACHING)],
    points: Annotated[bool, option(OUTPUT, "", "List every point of the curve.")] = False,
    *,
    page: ReportFlags,
    as_json: Json = False,
) -> int:
    """Show what speed costs on one deployment: speed per user against throughput and $/M tokens.

    With a latency target it says how many users that carries, and exit status 1 means that even one misses it.

      inferplan price llama-3.3-70b --on h200 --weights fp8 --input 1000 --output 1000
      inferplan price qwen3.8-27b --on g6e.xlarge --weights fp8 --ttft-ms 1000 --tok-s 15 --think-s 30
    """
    deployment, slo = settings.deployment(model), target.slo()
    try:
        with progress("Simulating"):
            result = price(deployment, slo=slo, **load.lengths(), **load.stated("think_s"))
    except DoesNotFit as error:
        page.misfit(error, deployment, load.workload())
        if as_json:
            raise
        misfit.refuse(
            error, deployment, load.workload(), ["price", model], settings.stated() | load.stated() | target.stated()
        )
        return 1
    page.price(result)
    if as_json:
        output.print_json(result)
    else:
        _show(result, load.notes(), points=points)
    return 1 if slo and not result.at_slo else 0


def _show(result: Price, notes: list[str], *, points: bool) -> None:
    output.say(*_verdict(result), " ", result.saving)
    output.blank()
    if price_chart.draw(result):
        output.blank()
    marked = {"slo": result.at_slo} if result.slo else {}
    rows: list[list[Text]] = [
        [
            [output.bold(price_chart.MARKS[name]), " your target" if name == "slo" else f" {name}"],
            *(_cells(point) if point else [output.bad("none"), "", "", "", ""]),
            result.limits[name],
        ]
        for name, point in (marked | result.tiers).items()
    ]
    tables.table(["", *_HEADERS, "Stopped by"], rows, "lrrrrrl", drop=(5, 3))
    if points:
        output.blank()
        rows = [
            [*_cells(point), f"{point.kv_share:.0%}", f"{point.arithmetic_idle_share:.0%}"] for point in result.curve
        ]
        tables.table([*_HEADERS, "KV pool\nin use", "Arithmetic\nidle"], rows, "r" * 7, drop=(5, 6, 4))
    output.blank()
    tables.fields([*_details(result), *_question(result)])
    pause = [] if result.think_s else ["Users ask again without a pause; for people, give think_s."]
    output.footer(
        result.warnings, [*notes, *pause, *deployments.assumed(result.deployment), *result.notes], result.evidence.text
    )


def _verdict(result: Price) -> Iterator[str | Span]:
    alone, full = result.curve[0], result.tiers["batch"] or result.curve[-1]
    if result.slo and result.at_slo:
        yield from (output.good(f"It carries {units.plural(result.at_slo.users, 'user')}"), " at your target")
        yield from _at(result.at_slo)
    elif result.slo:
        yield output.bad("Even one user misses your target: ")
        yield f"{units.duration(alone.ttft_ms.p99)} to the first token, then {output.tok_s(alone.tok_s)}, and "
        yield f"{units.duration(alone.e2e_ms.p99)} in all."
    else:
        yield from ("One user gets ", output.bold(output.tok_s(alone.tok_s)), ". Full, ")
        yield from (f"{units.plural(full.users, 'user')} share ", output.bold(output.tok_s(full.output_tok_s)))
        yield from _at(full)


def _at(point: Point) -> Iterator[str | Span]:
    if point.usd_per_m_output is not None:
        yield from (", at ", output.bold(units.usd(point.usd_per_m_output)), " per million output tokens")
    yield "."


def _cells(point: Point) -> list[Text]:
    cost = "" if point.usd_per_m_output is None else units.usd(point.usd_per_m_output)
    speeds = units.figure(point.tok_s), units.figure(point.output_tok_s)
    return [f"{point.users:,}", *speeds, cost, units.duration(point.ttft_ms.p99)]


def _details(result: Price) -> Iterator[tuple[Text, Text]]:
    """Of the user's own target, or else of the strictest tier that is met."""
    name, point = next((name, point) for name, point in {"your target": result.at_slo, **result.tiers}.items() if point)
    ranges = [f"{output.between(point.ranges['tok_s'], output.tok_s)} each"]
    if point.usd_per_m_output is not None:
        ranges.append(f"{output.between(point.ranges['usd_per_m_output'], units.usd)} per million")
    yield "Range", f"at {name}, {' and '.join(ranges)}"
    split = f"prompts take {point.input_share:.0%} of the GPU's time"
    if point.split_usd_per_m_input is not None and point.split_usd_per_m_output is not None:
        split += (
            f": {units.usd(point.split_usd_per_m_input)}/M input, {units.usd(point.split_usd_per_m_output)}/M output"
        )
    yield "Split", split
    alone = result.curve[0].arithmetic_idle_share
    yield "Idle", f"{point.arithmetic_idle_share:.0%} of the arithmetic units there, and {alone:.1%} with one user"


def _question(result: Price) -> list[tuple[Text, Text]]:
    load = f"{result.input_tokens:,} tokens in and {result.output_tokens:,} out"
    load += f", {units.duration(1000 * result.think_s)} of thinking between requests" if result.think_s else ""
    target: list[tuple[Text, Text]] = [("Target", result.slo.describe())] if result.slo else []
    deployment = result.deployment
    return [("Load", load), *target, ("Model", deployment.model.name), *deployments.setup_fields(deployment)]
