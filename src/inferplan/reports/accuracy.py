"""How near the predictions come to published measurements."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from inferplan import units
from inferplan.calibration.accuracy import LEAST_RUNS, NEVER_CHECKED, Score, refused_runs, score_line
from inferplan.calibration.scores import ScoredRun
from inferplan.calibration.selection import Selection
from inferplan.calibration.sweeps import sweeps_of
from inferplan.calibration.verdicts import TARGET_MS, Verdicts, verdicts
from inferplan.charts.accuracy import BAND, predicted_against_measured
from inferplan.reports import accuracy_misses, accuracy_sweep
from inferplan.reports.model import Bullets, Chart, Charts, Facts, Figure, Report, Section, Table, Text
from inferplan.reports.wording import caution, strong


class Metric(NamedTuple):
    title: str
    unit: str
    of: str


METRICS = {
    "tpot_ms": Metric("Time per token", "ms", "serving engines"),
    "ttft_ms": Metric("Time to the first token", "ms", "serving engines"),
    "output_tok_s": Metric("Throughput", "tok/s", "serving engines"),
    "tpot_tail_ms": Metric("The tail of the time per token", "ms", "serving engines"),
    "ttft_tail_ms": Metric("The tail of the first token", "ms", "serving engines"),
    "speedup": Metric("The speed-up of speculation", "times", "serving engines"),
    "decode_tok_s": Metric("Decode speed", "tok/s", "llama.cpp and MLX"),
    "prefill_tok_s": Metric("Prefill speed", "tok/s", "llama.cpp and MLX"),
    "weights_gib": Metric("Memory for weights", "GiB", "start-up logs"),
    "kv_gib": Metric("The KV pool", "GiB", "start-up logs"),
}
RUN_KINDS = {
    "serving": "Closed loops",
    "open-loop": "At a rate",
    "speculative": "Speculative",
    "pools": "Separate pools",
    "local": "Local engines",
    "memory": "Start-up logs",
}
TARGET = "tails of {} to the first token and {} a token".format(*(f"{most:,} ms" for most in TARGET_MS.values()))
STATISTICS = (
    "At a rate, a figure is the mean or else the median, and a tail is p99 or else p95, as the source gives them."
)
FAMILY_TITLES = {"macs": "Macs", "nvidia": "NVIDIA GPUs", "amd": "AMD GPUs"}
TOO_FEW = f"A group of fewer than {LEAST_RUNS} runs has too few for a 90th percentile."
_WAYS = {
    "fitted": ("Fitted", "These runs were part of the fit, so this flatters it."),
    "model_left_out": ("Model left out", "Each run is predicted by a fit that never saw its model."),
    "gpu_left_out": ("GPU left out", "Each run is predicted by a fit that never saw its GPU."),
    "source_left_out": ("Source left out", "Each run is predicted by a fit that saw no run from its source."),
}


def report(selection: Selection, by: str) -> Report:
    """`by` is the grouping."""
    shown, by = selection.with_metric(), by.replace("-", "_")
    runs, metric, way = shown.runs(), str(shown.metric), shown.way
    about = METRICS[metric]
    if not runs:
        return Report(
            "Accuracy", _subject(shown, 0), "no published run matches these filters", lead=_others(selection, shown)
        )
    grouped = defaultdict(list)
    for run in runs:
        grouped[getattr(run, by)].append(run)
    groups = dict(sorted(grouped.items(), key=lambda item: (-len(item[1]), item[0])))
    score = _scores(runs, metric)[way]
    refused = len(refused_runs(runs, metric, way))
    errors = sorted(run.figures[metric].error_percent(way) for run in runs)
    caption = f"Each point is a run. The line is exact, and the band is within a factor of {BAND:g}."
    caption += f" {units.plural(refused, 'run')} got no prediction, which counts as 100% wrong." if refused else ""
    chart = Charts(
        lambda: [Chart("accuracy", predicted_against_measured(groups, metric, way, about.unit), about.title)], caption
    )
    at_a_rate = shown.run_kind == "open-loop"
    pictures = [Section("Predicted against measured", [chart])]
    pictures += [accuracy_sweep.section(each, way, with_table=at_a_rate) for each in sweeps_of(selection.runs())[:1]]
    return Report(
        "Accuracy",
        _subject(shown, len(runs)),
        _headline(about.title, score, errors),
        verdicts=[caution("too few runs")] * score.too_few,
        lead=[
            *[f"It takes {LEAST_RUNS} runs or more to say what is typical."] * score.too_few,
            _WAYS[way][1],
            *[STATISTICS] * at_a_rate,
            *([] if selection.metric or selection == Selection(way=way) else _others(selection, shown)),
            *_runs_at_a_rate(selection, shown),
        ],
        figures=list(_counted_figures(score, errors) if score.too_few else _figures(score)),
        body=[
            *(reversed(pictures) if at_a_rate else pictures),
            *_wrong_verdicts(verdicts(runs, way)),
            _scoreboard(groups, metric, way, by.replace("model_kind", "kind of model")),
            *accuracy_misses.sections(runs, metric, way, about.unit),
            Section("Never checked against a measurement", [Bullets(NEVER_CHECKED)]),
        ],
    )


def _subject(selection: Selection, runs: int) -> str:
    hardware = f" on {FAMILY_TITLES.get(selection.hardware, selection.hardware)}" if selection.hardware else ""
    kinds = {"open-loop": " at a rate", "speculative": " with speculation", "pools": " on separate pools"}
    kind = kinds.get(str(selection.run_kind), "")
    return f"{units.plural(runs, 'published run')}{kind}{hardware}, from {METRICS[str(selection.metric)].of}"


def _runs_at_a_rate(selection: Selection, shown: Selection) -> Iterator[str]:
    """They are scored apart from closed loops, so a reader of those is told of them."""
    others = replace(shown, run_kind="open-loop").runs()
    if others and not selection.run_kind and shown.run_kind == "serving":
        yield f"These are closed loops; the runs at a rate ({len(others):,}) are scored apart."


def _wrong_verdicts(found: Verdicts | None) -> Iterator[Section]:
    if found:
        shares = {"Wrongly passed": found.wrongly_passed, "Wrongly failed": found.wrongly_failed}
        rows = [
            (words, f"{share:.1%}, or {round(share * found.runs):,} of {found.runs:,}")
            for words, share in shares.items()
        ]
        yield Section("Wrong verdicts", [Facts(rows)], f"The target is {TARGET}.")


def _others(selection: Selection, shown: Selection) -> list[str]:
    titles = [METRICS[name].title for name in selection.choices("metric") if name != shown.metric]
    listed = ", ".join(title[0].lower() + title[1:] for title in titles)
    return [f"These filters also have runs for: {listed}."] if titles else []


def _headline(title: str, score: Score, errors: Sequence[float]) -> Text:
    if not score.too_few:
        return [f"{title} is typically within ", strong(_error(score.median)), " of the measurement"]
    span = " to ".join(dict.fromkeys(map(_error, (errors[0], errors[-1]))))
    return [f"{title[0].lower()}{title[1:]} was off by ", strong(span), f" in {units.plural(score.runs, 'run')}"]


def _counted_figures(score: Score, errors: Sequence[float]) -> Iterator[Figure]:
    if score.runs > 1:
        yield Figure("Smallest error", _error(errors[0]))
    yield Figure("Largest error" if score.runs > 1 else "Error", _error(errors[-1]))


def _scores(runs: Sequence[ScoredRun], metric: str) -> dict[str, Score]:
    return score_line(runs, "", "").scores[metric]


def _error(percent: float) -> str:
    return f"{percent:,.1f}%"


def _figures(score: Score) -> Iterator[Figure]:
    yield Figure("Median error", _error(score.median), "or less in half the runs")
    yield Figure("90th percentile", _error(score.p90), "or more in one run of ten")
    if score.range_holds is not None:
        yield Figure("Inside the range", f"{score.range_holds:.0%}", "of the runs; it aims at 80%")
        yield Figure("Width of a range", f"{score.range_factor:.2f} times", "from its bottom to its top")


def _scoreboard(groups: dict[str, list[ScoredRun]], metric: str, way: str, by: str) -> Section:
    rows: list[list[Text]] = []
    for name, runs in groups.items():
        scores = _scores(runs, metric)
        errors = [_pair(scores[each]) for each in _WAYS]
        holds = None if scores[way].too_few else scores[way].range_holds
        rows.append([name, f"{len(runs):,}", *errors, "" if holds is None else f"{holds:.0%}"])
    has_few = any(len(runs) < LEAST_RUNS for runs in groups.values())
    about = "Median error / 90th percentile." + f" {TOO_FEW}" * has_few
    headers = [
        by.capitalize(),
        "Runs",
        *(title.replace(" ", "\n", 1) for title, _ in _WAYS.values()),
        "Inside\nthe range",
    ]
    others = [column for column, each in enumerate(_WAYS, 2) if each != way]
    return Section(f"By {by}", [Table(f"By {by}", headers, rows, drop=others)], about)


def _pair(score: Score) -> Text:
    return f"{_error(score.median)} / {'few' if score.too_few else f'{score.p90:,.0f}%'}"
