"""An estimate: the speed, the memory, why, and how to start it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from inferplan import units
from inferplan.answers.attribution import attributed
from inferplan.answers.break_even import GAIN
from inferplan.answers.estimate import Estimate
from inferplan.answers.launch import fleet_launch
from inferplan.answers.reservation import as_launched
from inferplan.answers.speed import BatchShape, try_out
from inferplan.charts.roofline import roofline
from inferplan.notes import Note, kind_of, setting
from inferplan.reports import deployments, fleet, launch, memory
from inferplan.reports.model import (
    Block,
    Bullets,
    Chart,
    Charts,
    Figure,
    Playback,
    Ranged,
    Report,
    Section,
    Table,
    Text,
)
from inferplan.reports.wording import Show, bad, good, leading, least, optional, ranged, strong, tok_s


def report(result: Estimate) -> Report:
    if result.tpot_ms is None or result.ttft_ms is None:
        return memory.does_not_fit(result, result.remedies, result.problem or "")
    who = "one user gets" if result.batch == 1 else f"each of {result.batch:,} users gets"
    return Report(
        "Estimate",
        deployments.subject(result.deployment),
        [f"{who} about ", strong(f"{units.figure(1000 / result.tpot_ms)} tokens a second")],
        verdicts=[good("fits")],
        lead=[note for note in result.notes if kind_of(note) == GAIN],
        figures=list(_figures(result)),
        setup=deployments.setup(result.deployment),
        body=[
            *fleet.sections(result.deployment),
            *memory.sections(result),
            _why(result),
            _playback(result, result.ttft_ms, result.tpot_ms),
            _launch(result),
        ],
        evidence={"": result.evidence},
        warnings=result.warnings,
        notes=[*_assumed(result), *deployments.assumed(result.deployment)],
    )


def _assumed(result: Estimate) -> list[str]:
    return [note for note in result.notes if kind_of(note) != GAIN]


def _figures(result: Estimate) -> Iterator[Figure]:
    yield Figure("Speed", _speed(result, tok_s), "for each user")
    if result.batch > 1:
        yield Figure("Throughput", _ranged(result, "decode_tok_s", tok_s), "for the whole batch")
    prompt = f"for {result.input_tokens:,} tokens" + " each" * (result.batch > 1)
    yield Figure("First token", _ranged(result, "ttft_ms", units.duration), prompt)
    yield Figure("Whole answer", _ranged(result, "e2e_ms", units.duration), f"for {result.output_tokens:,} tokens")
    if result.usd_per_m_output is not None:
        yield Figure("Cost", _ranged(result, "usd_per_m_output", units.usd), "per million output tokens")


def _ranged(result: Estimate, name: str, show: Show) -> str | Ranged:
    return ranged(getattr(result, name), result.ranges.get(name), show)


def _speed(result: Estimate, show: Show) -> str | Ranged:
    if result.tpot_ms is None:
        return ""
    fast_ms, slow_ms = result.ranges["tpot_ms"]
    return ranged(1000 / result.tpot_ms, (1000 / slow_ms, 1000 / fast_ms), show)


def _why(result: Estimate) -> Section:
    def charts() -> list[Chart]:
        own, description = result.roofline, f"Roofline. {result.explanation[-1]}"
        if own.of_prefill_pool is None:
            return [Chart("roofline", roofline(own), description)]
        return [
            Chart("prefill-roofline", roofline(own.of_prefill_pool), description, "Prefill pool"),
            Chart("roofline", roofline(replace(own, prefill=None)), description, "Decode pool"),
        ]

    return Section(
        "Why it is this fast", [Charts(charts), Bullets(result.explanation, is_arithmetic=True)], side_by_side=True
    )


def _playback(result: Estimate, ttft_ms: float, tpot_ms: float) -> Section:
    caption = (
        f"A pause of {units.duration(ttft_ms)} while prefill reads {units.plural(result.input_tokens, 'token')}, "
        f"then {units.plural(result.output_tokens, 'token')} "
        f"{'at their mean pace' if result.deployment.speculation else 'one by one'}. The words are filler."
    )
    return Section("One request, at its predicted pace", [Playback(ttft_ms, tpot_ms, result.output_tokens, caption)])


def _launch(result: Estimate) -> Block:
    shape = BatchShape(result.input_tokens, result.output_tokens, result.batch, result.cached_tokens)
    started = as_launched(try_out(result.deployment, shape))
    launched = fleet_launch(started)
    notes = list(launched.notes)
    if not result.deployment.max_model_len and not result.deployment.stack.engine.local:
        text = f"The context is the longest that costs nothing here; set {setting('max_model_len')} for another."
        notes.append(Note("context", text))
    elif not result.deployment.max_model_len and started.settings.max_model_len == shape.tokens:
        tight = f"The context is just the {shape.tokens:,} tokens that were asked for"
        notes.append(Note("context", f"{tight}; set {setting('max_model_len')} for more."))
    return launch.commands("Start it with", launched.commands, notes)


def side_by_side(results: Sequence[Estimate]) -> Report:
    """One model on several machines."""
    name, fitting = results[0].deployment.model.name, [result for result in results if result.fits]
    where = "each of these" if len(fitting) == len(results) else f"{len(fitting)} of {len(results)}"
    headers = ["Hardware", "GiB", "GB/s", "Engine", "Weights", "tok/s each", "First token", "Sequences\nthat fit"]
    headers += ["$/hour", "$/M output"]
    table = Table("Machines", headers, list(map(_row, results)), "lrrllrrrrr", drop=(3, 1, 2, 7, 9, 8, 6))
    problems = [f"{_label(result)}: " + result.problem for result in results if result.problem]
    if problems:
        problems.append("Ask about one machine alone to see what would fit on it.")
    limited = [] if fitting else [memory.past_a_limit(result) for result in results]
    fits: Text = [f"{name} fits on ", strong(where) if fitting else bad("none of these")]
    return Report(
        "Estimate",
        name,
        limited[0] if limited and all(limited) else fits,
        lead=list(_winners(fitting)),
        body=[Section("Side by side", [table, Bullets(problems)])],
        evidence={_label(result): result.evidence for result in fitting},
        warnings=_by_machine(results, lambda result: result.warnings),
        notes=[
            *_by_machine(results, lambda result: [deployments.engine_text(result.deployment), *_assumed(result)]),
            *deployments.price_notes([result.deployment for result in fitting]),
        ],
        appendices=list(map(report, results)),
    )


def _winners(fitting: Sequence[Estimate]) -> Iterator[str]:
    if fitting:
        yield leading(least({_label(result): result.tpot_ms or 0 for result in fitting}), "fastest")
    costs = {_label(result): result.usd_per_m_output for result in fitting if result.usd_per_m_output is not None}
    if len(costs) > 1:
        yield leading(least(costs), f"cheapest per token for {units.plural(fitting[0].batch, 'user')}")
    if len({result.deployment.weights for result in fitting}) > 1:
        yield "Their weight formats differ, and so does the quality of their answers"


def _label(result: Estimate) -> str:
    return result.deployment.hardware.label


def _row(result: Estimate) -> list[Text]:
    deployment, hardware = result.deployment, result.deployment.hardware
    return [
        hardware.label,
        units.figure(hardware.memory_gib),
        f"{hardware.bandwidth_gb_s:,.0f}",
        deployment.engine,
        deployment.weights,
        _speed(result, units.figure) or bad("past a limit" if memory.past_a_limit(result) else "does not fit"),
        _ranged(result, "ttft_ms", units.duration),
        f"{result.max_sequences:,}" if result.fits else "",
        optional(deployment.hourly_usd, units.usd),
        _ranged(result, "usd_per_m_output", units.usd),
    ]


def _by_machine(results: Sequence[Estimate], sentences_of: Callable[[Estimate], Iterable[str]]) -> tuple[str, ...]:
    return attributed({_label(result): sentences_of(result) for result in results})
