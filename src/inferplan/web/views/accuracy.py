"""How near the predictions come to published measurements."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from inferplan import units
from inferplan.calibration.accuracy import NEVER_CHECKED, Score, score_line
from inferplan.calibration.scores import ScoredRun
from inferplan.charts.accuracy import BAND, predicted_against_measured
from inferplan.web.markup import Content, Html, join, tag
from inferplan.web.views import parts


class Metric(NamedTuple):
    title: str
    unit: str
    of: str


METRICS = {
    "tpot_ms": Metric("Time per token", "ms", "serving engines"),
    "ttft_ms": Metric("Time to the first token", "ms", "serving engines"),
    "output_tok_s": Metric("Throughput", "tok/s", "serving engines"),
    "decode_tok_s": Metric("Decode speed", "tok/s", "llama.cpp and MLX"),
    "prefill_tok_s": Metric("Prefill speed", "tok/s", "llama.cpp and MLX"),
    "weights_gib": Metric("Memory for weights", "GiB", "start-up logs"),
    "kv_gib": Metric("The KV pool", "GiB", "start-up logs"),
}
_WAYS = {
    "fitted": ("Fitted", "These runs were part of the fit, so this flatters it."),
    "model_left_out": ("Model left out", "Each run is predicted by a fit that never saw its model."),
    "gpu_left_out": ("GPU left out", "Each run is predicted by a fit that never saw its GPU."),
}


def view(runs: Sequence[ScoredRun], metric: str, way: str, by: str) -> Html:
    """`runs` all measured `metric`. `by` names the field that groups them."""
    about = METRICS[metric]
    if not runs:
        return parts.headline(None, about.of, "No published run matches these filters")
    grouped = defaultdict(list)
    for run in runs:
        grouped[getattr(run, by)].append(run)
    groups = dict(sorted(grouped.items(), key=lambda item: (-len(item[1]), item[0])))
    score = _scores(runs, metric)[way]
    refused = sum(getattr(run.figures[metric], way) is None for run in runs)
    caption = f"Each point is a run. The line is exact, and the band is within a factor of {BAND:g}."
    caption += f" {units.plural(refused, 'run')} got no prediction, which counts as 100% wrong." if refused else ""
    figure = predicted_against_measured(groups, metric, way, about.unit)
    return join(
        parts.headline(
            None,
            f"{units.plural(len(runs), 'published run')}, from {about.of}",
            [f"{about.title} is typically within ", parts.key(_error(score.median)), " of the measurement"],
            lead=_WAYS[way][1],
        ),
        _stats(score),
        parts.card("Predicted against measured", parts.chart("accuracy", figure, f"{about.title}"), about=caption),
        _scoreboard(groups, metric, way, by.replace("model_kind", "kind of model")),
        parts.card("Never checked against a measurement", parts.bullets(map(parts.sentence, NEVER_CHECKED))),
    )


def _scores(runs: Sequence[ScoredRun], metric: str) -> dict[str, Score]:
    return score_line(runs, "", "").scores[metric]


def _error(percent: float) -> str:
    return f"{percent:,.1f}%"


def _stats(score: Score) -> Html:
    ranges = []
    if score.range_holds is not None:
        ranges = [
            parts.stat("Inside the range", f"{score.range_holds:.0%}", detail="it aims at 80%"),
            parts.stat("Width of a range", f"{score.range_factor:.2f}", "times", "its top over its bottom"),
        ]
    return parts.stats(
        parts.stat("Median error", _error(score.median), detail="half the runs are nearer"),
        parts.stat("90th percentile", _error(score.p90), detail="one in ten is further off"),
        ranges,
    )


def _scoreboard(groups: dict[str, list[ScoredRun]], metric: str, way: str, by: str) -> Html:
    rows: list[list[Content]] = []
    for name, runs in groups.items():
        scores = _scores(runs, metric)
        errors = [[_error(scores[each].median), tag("span.muted", f" / {scores[each].p90:,.0f}%")] for each in _WAYS]
        holds = scores[way].range_holds
        rows.append([name, f"{len(runs):,}", *errors, None if holds is None else f"{holds:.0%}"])
    headers = [by.capitalize(), "Runs", *(title for title, _ in _WAYS.values()), "Inside the range"]
    return parts.card(f"By {by}", parts.table(f"By {by}", headers, rows), about="Median error / 90th percentile.")
