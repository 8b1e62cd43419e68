"""One GPU's limits, with prefill and decode placed against them."""

import math

from inferplan import units
from inferplan.answers.roofline import Phase, Roofline
from inferplan.charts.figure import GREY, INK, SURFACE, Figure, Part, colour, dots, figure, label, line, log_axis, note


def roofline(roof: Roofline) -> Figure:
    phases = {name: phase for name, phase in (("Decode", roof.decode), ("Prefill", roof.prefill)) if phase}
    knee, peak = roof.break_even_operations_per_byte, roof.peak_tflops
    intensities = [knee, *(phase.operations_per_byte for phase in phases.values())]
    left, right = min(*intensities, 1) / 2, max(intensities) * 6
    foot = peak * left / knee
    limits = (
        f"{roof.bandwidth_gb_s:,.0f} GB/s",
        f"Breaks even at {units.figure(knee)} operations per byte",
        f"{units.figure(peak)} TFLOPS",
    )
    return figure(
        [
            line([left, knee, right], [foot, peak, peak], GREY, hovertext=limits),
            *(_phase(name, phase, colour(index)) for index, (name, phase) in enumerate(phases.items())),
        ],
        log_axis("Operations per byte read", [left, right], most_ticks=6),
        log_axis("TFLOPS", [foot, peak * 2, *(phase.tflops / 2 for phase in phases.values())], most_ticks=6),
        annotations=[
            note(
                "arithmetic limit",
                math.log10(right),
                math.log10(peak),
                yref="y",
                xanchor="right",
                yshift=2,
                bgcolor=SURFACE,
            ),
            note(
                "bandwidth limit",
                math.log10(math.sqrt(left * knee)),
                math.log10(math.sqrt(foot * peak)),
                yref="y",
                xanchor="right",
            ),
        ],
    )


def _phase(name: str, phase: Phase, shade: str) -> Part:
    hover = label(
        f"{name}: {units.plural(phase.tokens, 'token')} in {units.duration(phase.step_ms)}",
        f"{units.figure(phase.operations_per_byte)} operations per byte, {units.figure(phase.tflops)} TFLOPS",
        f"Bound by {phase.bound_by}",
    )
    return dots(
        [phase.operations_per_byte],
        [phase.tflops],
        shade,
        mode="markers+text",
        text=[name],
        textposition="bottom right",
        textfont={"color": INK, "size": 12},
        hovertext=[hover],
        marker={"size": 13},
    )
