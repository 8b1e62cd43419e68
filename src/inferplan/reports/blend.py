"""What blending cost on a real model, and the share to use."""

from inferplan import units
from inferplan.blending.result import Blend, BlendPoint
from inferplan.charts.blend import loss_curve, speed_curve
from inferplan.notes import Note, setting
from inferplan.reports.model import Bar, Bars, Block, Chart, Charts, Figure, Piece, Report, Section, Table, Text
from inferplan.reports.wording import bad, good, optional, percent, ranged, strong


def report(result: Blend) -> Report:
    share, count = result.recompute_share, len(result.prompts)
    tokens = [prompt.input_tokens for prompt in result.prompts]
    lengths = " to ".join(f"{length:,}" for length in sorted({min(tokens), max(tokens)}))
    limit = f"the mean KL within {result.tolerance:g}"
    headline: list[Piece] = [f"of the shares tried, none below 100% keeps {limit}"]
    if share is not None:
        headline = ["recompute ", strong(_share(share)), f" of the documents' tokens to keep {limit}"]
    return Report(
        "Blend",
        f"{result.model.name} on {result.device}",
        headline,
        verdicts=[bad("tolerance missed")] if share is None else [],
        lead=[*_certainty(result), _carrying_over(result)],
        figures=[] if share is None else _figures(result.at(share)),
        asked=[("Prompts", f"{count:,}, of {lengths} tokens")],
        setup=[("Model", f"{result.model.name} in {result.dtype}, on {result.device}")],
        body=[Section("Quality and speed at each share", [_table(result)]), _curves(result)],
        warnings=result.warnings,
        notes=[
            "KL is in nats for each token of the full prefill's answer; agreement is how often that token stays the "
            "likeliest",
            *["a range is a 90% interval for the mean over such prompts"] * bool(result.recompute_share_range),
            Note("shares", f"only the shares in the table were tried; {setting('shares')} gives others"),
            *result.notes,
        ],
    )


def _share(share: float) -> str:
    return f"{share * 100:g}%"


def _kl(kl: float) -> str:
    return f"{kl:.4f}" if 0 < kl < 0.01 else f"{kl:.3f}"


def _certainty(result: Blend) -> list[str]:
    if result.recompute_share is None:
        larger = f"{(result.points[-2].recompute_share + 1) / 2:.3g}"
        return [Note("shares", f"try a larger one, such as {setting('shares', larger)}, though it saves less")]
    if result.recompute_share_range is None:
        return []
    low, high = map(_share, result.recompute_share_range)
    if low == high:
        return ["that holds at both ends of the range over prompts"]
    return [f"over more prompts like these, the share needed is likely {low} to {high}"]


def _carrying_over(result: Blend) -> str:
    if result.choose_by == "keys":
        return Note("choose_by", "tokens were chosen by their keys, as LMCache chooses them")
    advice = f"LMCache goes by keys, so for its share measure with {setting('choose_by', 'keys')}"
    return Note("choose_by", f"tokens were chosen by their values. {advice}")


def _figures(point: BlendPoint) -> list[Figure]:
    return [
        Figure("KL", ranged(point.kl, point.kl_range, _kl), "nats a token"),
        Figure("Agreement", percent(point.agreement), "of the answers' tokens"),
        Figure("Prefill", f"{point.speedup:.1f} times", "as fast as in full"),
    ]


def _table(result: Blend) -> Table:
    rows: list[list[Text]] = [
        [
            (good if point.recompute_share == result.recompute_share else str)(_share(point.recompute_share)),
            ranged(point.kl, point.kl_range if point.recompute_share < 1 else None, _kl),
            _kl(point.random_kl),
            percent(point.agreement),
            optional(point.f1, "{:.2f}".format),
            units.duration(point.prefill_ms),
            f"{point.speedup:.2f}",
        ]
        for point in result.points
    ]
    full_f1 = optional(result.full_f1, "{:.2f}".format)
    rows.append(["Full prefill", "", "", "", full_f1, units.duration(result.full_prefill_ms), ""])
    headers = ["Recomputed", "KL", "KL at\nrandom", "Agreement", "F1", "Prefill", "Speed-up"]
    return Table("Shares", headers, rows, drop=(5, 3))


def _curves(result: Blend) -> Block:
    bars = Bars(
        [Bar(_share(point.recompute_share), point.kl, point.random_kl) for point in result.points],
        (f"KL, chosen by {result.choose_by}", "at random"),
        result.tolerance,
        "tolerance",
    )
    charts = Charts(
        lambda: [
            Chart("loss", loss_curve(result), "KL against the share recomputed, by deviation and at random"),
            Chart("speed", speed_curve(result), "The prefill's speed-up against the share recomputed"),
        ],
        bars=bars,
    )
    return Section("Against the share recomputed", [charts])
