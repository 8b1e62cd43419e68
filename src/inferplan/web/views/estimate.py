"""An estimate: the speed, the memory, one request at its pace, and why."""

from collections.abc import Sequence

from inferplan import units
from inferplan.answers.estimate import Estimate
from inferplan.answers.launch import launch_command, launch_notes
from inferplan.answers.speed import Ask, try_out
from inferplan.charts.roofline import roofline
from inferplan.web.markup import Content, Html, join, tag
from inferplan.web.views import misfit, parts


def view(result: Estimate) -> Html:
    if result.tpot_ms is None or result.ttft_ms is None or result.e2e_ms is None:
        return misfit.view(result, result.remedies, result.problem or "")
    who = "One user gets" if result.batch == 1 else f"Each of {result.batch:,} users gets"
    return join(
        parts.headline(
            parts.badge("Fits", "good"),
            parts.setup(result.deployment),
            f"{who} about ",
            parts.key(f"{units.figure(1000 / result.tpot_ms)} tokens a second"),
        ),
        _stats(result, result.tpot_ms),
        parts.trust(result.evidence),
        parts.warnings(result.warnings),
        misfit.memory_card(result),
        _why(result),
        _playback(result, result.ttft_ms, result.e2e_ms),
        _launch(result),
        parts.assumed(*result.notes, *parts.price_notes([result.deployment])),
    )


def side_by_side(results: Sequence[Estimate]) -> Html:
    """One model on several machines: a table, then each in full."""
    rows: list[list[Content]] = []
    for result in results:
        speed = parts.badge("does not fit", "bad")
        if result.tpot_ms is not None:
            speed = parts.ranged(1000 / result.tpot_ms, _speed_range(result))
        rows.append(
            [
                result.deployment.hardware.label,
                speed,
                parts.ranged(result.ttft_ms, result.ranges.get("ttft_ms"), units.duration),
                f"{result.max_sequences:,}" if result.fits else None,
                parts.ranged(result.usd_per_m_output, result.ranges.get("usd_per_m_output"), units.usd),
            ]
        )
    fitting = parts.key(f"{sum(result.fits for result in results)} of {len(results)}")
    headers = ["Hardware", "tok/s each", "First token", "Sequences that fit", "$/M output"]
    return join(
        parts.headline(None, results[0].deployment.model.name, "It fits on ", fitting),
        parts.card("Side by side", parts.table("Side by side", headers, rows)),
        ([Html("<hr>"), view(result)] for result in results),
    )


def _speed_range(result: Estimate) -> parts.Bounds:
    fast_ms, slow_ms = result.ranges["tpot_ms"]
    return 1000 / slow_ms, 1000 / fast_ms


def _launch(result: Estimate) -> Html:
    ask = Ask(result.input_tokens, result.output_tokens, result.batch, result.cached_tokens)
    started = try_out(result.deployment, ask).started
    tight = [] if result.deployment.max_model_len else ["Its context is just what this request needs."]
    return tag(
        "section.shell",
        tag("h3", "Start it with"),
        parts.code(launch_command(started), "the launch command"),
        parts.bullets([*launch_notes(started), *tight]),
    )


def _stats(result: Estimate, tpot_ms: float) -> Html:
    def shown(title: str, name: str, show: parts.Show, unit: str = "") -> Html | None:
        return parts.ranged_stat(title, getattr(result, name), result.ranges.get(name), show, unit)

    return parts.stats(
        parts.ranged_stat("Speed for each user", 1000 / tpot_ms, _speed_range(result), units.figure, "tok/s"),
        shown("All together", "decode_tok_s", units.figure, "tok/s") if result.batch > 1 else None,
        shown("First token", "ttft_ms", units.duration),
        shown("Whole answer", "e2e_ms", units.duration),
        shown("A million output tokens", "usd_per_m_output", units.usd),
    )


def _why(result: Estimate) -> Html:
    description = f"Roofline. {result.explanation[-1]}"
    return parts.card(
        "Why it is this fast",
        tag(
            "div.pair",
            parts.chart("roofline", roofline(result.roofline), description),
            parts.bullets(map(parts.emphasised, result.explanation), "steps"),
        ),
    )


def _playback(result: Estimate, ttft_ms: float, e2e_ms: float) -> Html:
    """static/js/playback.js plays this."""
    stages = [
        tag("i.prefill", style=f"flex-grow:{ttft_ms / e2e_ms:.5f}"),
        tag("i.decode", style=f"flex-grow:{1 - ttft_ms / e2e_ms:.5f}"),
    ]
    stage = tag(
        "div.playback",
        tag("button.button.small", "Play", type="button"),
        tag("div.track", stages, aria_hidden="true"),
        tag("p.clock", aria_hidden="true"),
        tag("div.stream", tag("p", "Press Play to watch it."), aria_hidden="true"),
        data_ttft_ms=ttft_ms,
        data_tpot_ms=result.tpot_ms,
        data_tokens=result.output_tokens,
    )
    about = (
        f"A pause of {units.duration(ttft_ms)} while prefill reads {units.plural(result.input_tokens, 'token')}, "
        f"then {units.plural(result.output_tokens, 'token')} one by one. The words are filler."
    )
    return parts.card("One request, at its predicted pace", stage, about=about)
