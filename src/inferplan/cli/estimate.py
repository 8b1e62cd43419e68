"""`inferplan estimate`."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any

from inferplan import units
from inferplan.answers.attribution import attributed
from inferplan.answers.estimate import Estimate, estimate
from inferplan.answers.launch import launch_command, launch_notes
from inferplan.answers.speed import Ask, try_out
from inferplan.cli import deployments, misfit, output, tables
from inferplan.cli.flags import LOAD, DeploymentFlags, Json, ModelName, Only, Without, WorkloadFlags, in_flags, option
from inferplan.cli.output import Span, Text
from inferplan.cli.report import ReportFlags
from inferplan.deployment import Deployment
from inferplan.models import load_model
from inferplan.records import FORMAT_VERSION

_ABOUT_TRAFFIC = (
    *("batching", "reuse", "router", "recompute_share"),
    *("ram_cache_gib", "ram_cache_gb_s", "disk_cache_gib", "disk_cache_gb_s"),
)
_BAR_CELLS = 48
_LABEL_COLUMNS = 14


def command(
    model: ModelName,
    load: Annotated[WorkloadFlags, Only("input_tokens", "output_tokens")],
    settings: Annotated[DeploymentFlags, Without(*_ABOUT_TRAFFIC)],
    batch: Annotated[int | None, option(LOAD, "N", "Sequences in lock step, with no queue. Default: 1.")] = None,
    cached_tokens: Annotated[str | None, option(LOAD, "N", "Context that is already there, before --input.")] = None,
    *,
    page: ReportFlags,
    as_json: Json = False,
) -> int:
    """Does a model fit, how fast is it for one user, and why? If it does not fit, what would?

    Give --on several times to compare machines. Exit status 1 means that it fits on none.

      inferplan estimate qwen3.8-27b --on g6e.xlarge --weights fp8
      inferplan estimate llama-3.3-70b --on 'RTX 4090' --input 8k
      inferplan estimate llama-3.1-8b --on l4 --on h100 --on m4-pro
    """
    sizes: dict[str, Any] = {"batch": batch, "cached_tokens": cached_tokens}
    sizes = {name: value for name, value in sizes.items() if value is not None}
    machines, loaded = settings.machines(), load_model(model)
    results = [
        estimate(Deployment(loaded, machine, **settings.arguments()), **load.lengths(), **sizes) for machine in machines
    ]
    page.estimates(results)
    first, *others = results
    if as_json:
        output.print_json({"format_version": FORMAT_VERSION, "estimates": results} if others else first)
    elif others:
        _show_side_by_side(results, load.notes())
    else:
        _show(first)
        notes = [*load.notes(), *first.notes, *deployments.assumed(first.deployment)]
        if first.fits:
            _show_launch(first)
        else:
            misfit.show_remedies(first.remedies, ["estimate", model], settings.stated() | load.stated() | sizes)
        output.footer(first.warnings, notes, first.evidence.text if first.fits or first.remedies else "")
    return 0 if any(result.fits for result in results) else 1


def _show(result: Estimate) -> None:
    deployment = result.deployment
    name, place = deployment.model.name, deployments.place(deployment.hardware)
    if result.tpot_ms is None:
        output.say(output.bad(f"{name} does not fit on {place}"), in_flags(f"; {result.problem}."))
    else:
        who = "one user" if result.batch == 1 else f"each of {result.batch:,} users"
        speed = output.bold(output.tok_s(1000 / result.tpot_ms))
        output.say(output.good(f"{name} fits on {place}"), f" and gives {who} about ", speed, ".")
    output.blank()
    tables.fields([*_speed_fields(result), *_memory_fields(result), *deployments.setup_fields(deployment)])
    if result.explanation:
        output.heading("Why")
        output.bullets(result.explanation)


def _show_launch(result: Estimate) -> None:
    ask = Ask(result.input_tokens, result.output_tokens, result.batch, result.cached_tokens)
    started = try_out(result.deployment, ask).started
    output.heading("Start it")
    output.verbatim(launch_command(started), indent=2)
    tight = f"The context is just the {ask.tokens:,} tokens that were asked for; set max_model_len for more."
    output.bullets([*launch_notes(started), *([] if result.deployment.max_model_len else [tight])], output.dim)


def _speed_fields(result: Estimate) -> list[tuple[Text, Text]]:
    if result.tpot_ms is None or result.decode_tok_s is None or result.prefill_tok_s is None:
        return []
    ceiling = f"; one user's ceiling is {units.figure(result.ceiling_tok_s)}"
    rows: list[tuple[Text, Text]] = [("Speed", [*_speed(result, output.tok_s), ceiling])]
    if result.batch > 1:
        rows.append(("All together", _ranged(result, "decode_tok_s", output.tok_s)))
    prompt = f" for {result.input_tokens:,} tokens" + " each" * (result.batch > 1)
    rows.append(("First token", [*_ranged(result, "ttft_ms", units.duration), prompt]))
    rows.append(("Whole answer", [*_ranged(result, "e2e_ms", units.duration), f" for {result.output_tokens:,} tokens"]))
    if result.usd_per_m_output is not None:
        users = f" per million output tokens, at {units.plural(result.batch, 'user')}"
        rows.append(("Cost", [*_ranged(result, "usd_per_m_output", units.usd), users]))
    return rows


def _ranged(result: Estimate, name: str, show: Callable[[float], str]) -> list[Span]:
    value = getattr(result, name)
    return [] if value is None else output.ranged(value, result.ranges.get(name), show)


def _speed(result: Estimate, show: Callable[[float], str]) -> list[Span]:
    if result.tpot_ms is None:
        return []
    fast_ms, slow_ms = result.ranges["tpot_ms"]
    return output.ranged(1000 / result.tpot_ms, (1000 / slow_ms, 1000 / fast_ms), show)


def _memory_fields(result: Estimate) -> list[tuple[Text, Text]]:
    memory, deployment = result.memory, result.deployment
    parts = {
        "weights": memory.weights_gib,
        "runtime": memory.activations_gib + memory.overhead_gib,
        "KV cache": result.kv_gib,
    }
    if result.fits:
        parts["free"] = max(0.0, memory.kv_pool_gib - result.kv_gib)
    cells = max(8, min(_BAR_CELLS, output.prose_columns() - _LABEL_COLUMNS - 2))
    legend: list[str | Span] = []
    for index, (name, size) in enumerate(parts.items()):
        legend += [output.fill(index), output.unbroken(f" {name} {units.figure(size)}"), "  "]
    each = " on each GPU" if deployment.gpus > 1 else ""
    usable = f"{units.figure(memory.usable_gib)} of {output.gib(memory.total_gib)} usable{each}"
    if memory.host_gib:
        usable += f"; {output.gib(memory.host_gib)} more in RAM"
    needed = sum(parts.values())
    if result.fits or needed <= memory.usable_gib:
        bar = output.bar(list(parts.values()), memory.total_gib, cells)
    else:
        bar = _overflowing(list(parts.values()), memory.usable_gib, cells)
    rows: list[tuple[Text, Text]] = [("Memory", usable), ("", bar), ("", legend)]
    if result.fits:
        tokens = result.cached_tokens + result.input_tokens + result.output_tokens
        replica = " on each replica" if deployment.replicas > 1 else ""
        rows.append(("Room for", f"{units.plural(result.max_sequences, 'sequence')} of {tokens:,} tokens{replica}"))
    return rows


def _overflowing(parts: list[float], usable_gib: float, cells: int) -> list[Span]:
    """A bar of all that is needed, with a mark where the memory ends."""
    letters = [Span(letter, span.style) for span in output.bar(parts, sum(parts), cells) for letter in span.text]
    end = min(cells - 1, round(cells * usable_gib / sum(parts)))
    return [*letters[:end], output.bold("|"), *(output.bad(letter.text) for letter in letters[end:])]


def _show_side_by_side(results: list[Estimate], notes: list[str]) -> None:
    name, fitting = results[0].deployment.model.name, [result for result in results if result.fits]
    if fitting:
        fastest = min(fitting, key=lambda result: result.tpot_ms or 0)
        verdict = f"; {_label(fastest)} is the fastest"
        priced = [result for result in fitting if result.usd_per_m_output is not None]
        if len(priced) > 1:
            cheapest = min(priced, key=lambda result: result.usd_per_m_output or 0)
            which = " and" if cheapest is fastest else f", and {_label(cheapest)}"
            verdict += f"{which} the cheapest per token for {units.plural(fastest.batch, 'user')}"
        if len({result.deployment.weights for result in fitting}) > 1:
            verdict += ". Their weight formats differ, and so does the quality of their answers"
        where = "each of these" if len(fitting) == len(results) else f"{len(fitting)} of {len(results)}"
        output.say(output.good(f"{name} fits on {where}"), verdict, ".")
    else:
        output.say(output.bad(f"{name} fits on none of these."))
    output.blank()
    headers = ["Hardware", "GiB", "GB/s", "Engine", "Weights", "tok/s each", "First token", "Room\nfor", "$/hour"]
    tables.table(
        [*headers, "$/M output"], list(map(_row, results)), "lrrllllrrl", drop=(3, 1, 2, 7, 9, 8, 6), fold=True
    )
    if len(fitting) < len(results):
        output.blank()
        output.bullets(f"{_label(result)}: {result.problem}" for result in results if not result.fits)
        output.say("With one --on, estimate shows what would fit.")
    formats = _by_machine(
        results, lambda result: [f"{result.deployment.stack.engine.title}, {result.deployment.kv} cache"]
    )
    notes += [*formats, *_by_machine(results, lambda result: result.notes)]
    notes += deployments.price_notes([result.deployment for result in fitting])
    evidence = deployments.evidence_text({_label(result): result.evidence for result in fitting})
    output.footer(_by_machine(results, lambda result: result.warnings), notes, evidence)


def _label(result: Estimate) -> str:
    return result.deployment.hardware.label


def _row(result: Estimate) -> list[Text]:
    deployment, hardware = result.deployment, result.deployment.hardware
    return [
        _label(result),
        units.figure(hardware.memory_gib),
        f"{hardware.bandwidth_gb_s:,.0f}",
        deployment.engine,
        deployment.weights,
        _speed(result, units.figure) or output.bad("does not fit"),
        _ranged(result, "ttft_ms", units.duration),
        f"{result.max_sequences:,}" if result.fits else "",
        "" if deployment.hourly_usd is None else units.usd(deployment.hourly_usd),
        _ranged(result, "usd_per_m_output", units.usd),
    ]


def _by_machine(results: list[Estimate], sentences_of: Callable[[Estimate], Iterable[str]]) -> tuple[str, ...]:
    return attributed({_label(result): sentences_of(result) for result in results})
