"""What blending costs and what it gains, against the share that is recomputed."""

from inferplan.blending.result import Blend
from inferplan.charts.figure import GREY, Figure, Part, axis, band, colour, figure, label, line, note, rule


def loss_curve(result: Blend) -> Figure:
    points = result.points
    traces = []
    if ranged := [(point.recompute_share, *point.kl_range) for point in points if point.kl_range]:
        shares, lows, highs = zip(*ranged, strict=True)
        traces.append(band([*shares, *shares[::-1]], [*lows, *highs[::-1]], colour(0)))
    traces += [
        line([0, 1], [result.tolerance] * 2, GREY, "Tolerance", line={"dash": "dash", "width": 1.25}),
        _curve(result, [point.random_kl for point in points], 1, "Chosen at random", "KL {:.3f}"),
        _curve(result, [point.kl for point in points], 0, f"Chosen by {result.choose_by}", "KL {:.3f}"),
    ]
    return _against_share(result, traces, "KL from a full prefill, nats a token")


def speed_curve(result: Blend) -> Figure:
    traces = [
        line([0, 1], [1, 1], GREY, "Full prefill", line={"dash": "dash", "width": 1.25}),
        _curve(result, [point.speedup for point in result.points], 0, "Blended", "{:.2f} times as fast"),
    ]
    return _against_share(result, traces, "Prefill speed-up")


def _curve(result: Blend, values: list[float], index: int, name: str, wording: str) -> Part:
    shares = [point.recompute_share for point in result.points]
    texts = [label(name, f"{wording.format(y)} at {x * 100:g}%") for x, y in zip(shares, values, strict=True)]
    marker = {"size": 5, "color": colour(index)}
    return line(shares, values, colour(index), name, mode="lines+markers", marker=marker, hovertext=texts)


def _against_share(result: Blend, traces: list[Part], title: str) -> Figure:
    x_axis = axis("Documents' tokens recomputed", tickformat=".0%", range=[-0.02, 1.02])
    share = result.recompute_share
    marks: Part = {} if share is None else {"shapes": [rule(share)]}
    words = [] if share is None else [note(f" use {share * 100:g}%", share, 0.92, xanchor="left")]
    return figure(traces, x_axis, axis(title, rangemode="tozero"), annotations=words, **marks)
