"""How the predictions compare with the published measurements."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from inferplan import checks
from inferplan.answers.evidence import Evidence, engine_kind, evidence_for
from inferplan.calibration.measurements import METRICS
from inferplan.calibration.scores import WAYS, ScoredFigure, ScoredRun, scored_runs
from inferplan.calibration.selection import Selection
from inferplan.calibration.sweeps import sweeps_of
from inferplan.calibration.verdicts import Verdicts, verdicts
from inferplan.deployment import Deployment
from inferplan.hardware import catalog_hardware
from inferplan.models import catalog_model
from inferplan.profiles.errors import measured_errors
from inferplan.records import Record, Result, Row, Tabular

__all__ = ["GROUPINGS", "Accuracy", "Score", "ScoreLine", "accuracy", "scored_runs"]

GROUPINGS = ("source", "hardware", "engine", "model-kind")
NEVER_CHECKED = (
    "arrivals at a rate and percentiles, except for vLLM on NVIDIA GPUs; bursts, and several replicas at a rate",
    "prefix caching (prompts that recur whole aside), CacheBlend and routing (a few published experiments aside)",
    "prompts of over 33,000 tokens on serving engines, or over 8,000 at a rate",
    "speculative decoding at a rate, by n-gram lookup or on local engines; its speed-up past 1,100 prompt tokens",
    "separate pools at a rate, with dense models or on two kinds of GPU; pipelines across machines, and any network "
    "but InfiniBand",
    "serving engines on CPUs, Intel GPUs, Gaudi and the T4, and their latency on the A10G and L4",
    "llama.cpp on a CPU alone, or with a quantized KV cache",
    "the speed of vLLM after 0.28, its start-up memory after 0.19, and that of TensorRT-LLM",
)
LEAST_RUNS = 10  # with fewer there is no one run in ten to speak of
_NEAREST = 8
_WORST = 6


@dataclass(frozen=True)
class Score(Record):
    """Absolute errors in percent, over the runs that measured one metric."""

    runs: int
    median: float
    p90: float
    range_holds: float | None  # the share of measurements inside the range, where it was left out of the fit
    range_factor: float | None  # the median of high / low

    @property
    def too_few(self) -> bool:
        return self.runs < LEAST_RUNS


@dataclass(frozen=True)
class ScoreLine(Record):
    kind: str  # "serving" (closed loops), "open-loop" (at a rate), "speculative", "pools", "local" or "memory"
    by: str  # one of GROUPINGS, or "all"
    group: str
    runs: int
    scores: dict[str, dict[str, Score]]  # by metric, then by each of WAYS
    verdicts: dict[str, Verdicts]  # by each of WAYS, where the runs measured tails


@dataclass(frozen=True)
class Accuracy(Tabular, Result):
    lines: tuple[ScoreLine, ...]
    never_checked: tuple[str, ...]
    deployment: Deployment | None
    evidence: Evidence | None
    nearest: tuple[ScoredRun, ...]  # the measured runs most like the deployment
    worst_misses: tuple[ScoredRun, ...] = ()  # of a selection
    refused: tuple[ScoredRun, ...] = ()
    # Of the capacities that all the sweeps show, with each source left out: their number, errors and range's share.
    capacity_check: dict[str, float] = field(default_factory=dict)

    def __iter__(self) -> Iterator[Row]:
        for line in self.lines:
            group = {"kind": line.kind, "by": line.by, "group": line.group}
            for metric, scores in line.scores.items():
                yield from (group | {"metric": metric, "way": way} | score.to_row() for way, score in scores.items())


def accuracy(deployment: Deployment | None = None, *, by: str | None = None, only: Selection | None = None) -> Accuracy:
    """The scoreboard: in all, and by each grouping or by the one named. With a deployment, also its nearest runs.
    With `only`, it is that of some of the runs, and has their worst misses."""
    groupings = GROUPINGS if by is None else (checks.one_of("by", by, GROUPINGS),)
    result = Accuracy(_lines((only or Selection()).runs(), groupings), NEVER_CHECKED, None, None, ())
    if only is None:
        result = replace(result, capacity_check=dict(measured_errors("serving").capacity_check))
    else:
        shown = only.with_metric()
        judged = (shown.runs(), str(shown.metric), shown.way)
        result = replace(result, worst_misses=worst_misses(*judged), refused=refused_runs(*judged))
    if deployment is None:
        return result
    checks.instance("deployment", deployment, Deployment)
    return replace(result, deployment=deployment, evidence=evidence_for(deployment), nearest=_nearest(deployment))


def worst_misses(runs: Sequence[ScoredRun], metric: str, way: str) -> tuple[ScoredRun, ...]:
    """By ratio, since in percent a prediction that is too low can never be more than 100% off."""

    def distance(run: ScoredRun) -> float:
        return abs(math.log(getattr(run.figures[metric], way) / run.figures[metric].measured))

    predicted = (run for run in runs if getattr(run.figures[metric], way))
    return tuple(sorted(predicted, key=distance, reverse=True)[:_WORST])


def refused_runs(runs: Sequence[ScoredRun], metric: str, way: str) -> tuple[ScoredRun, ...]:
    return tuple(run for run in runs if getattr(run.figures[metric], way) is None)


def _lines(selected: Sequence[ScoredRun], groupings: Sequence[str]) -> tuple[ScoreLine, ...]:
    lines = []
    for kind in METRICS:
        if not (runs := [run for run in selected if run.kind == kind]):
            continue
        lines.append(score_line(runs, "all", "all"))
        for grouping in groupings:
            groups = defaultdict(list)
            for run in runs:
                groups[getattr(run, grouping.replace("-", "_"))].append(run)
            lines += [score_line(groups[name], grouping, name) for name in sorted(groups)]
    return tuple(lines)


def score_line(runs: Sequence[ScoredRun], by: str, group: str) -> ScoreLine:
    """The scores of runs of one kind."""
    figures = {name: [run.figures[name] for run in runs if name in run.figures] for name in METRICS[runs[0].kind]}
    scores = {name: {way: _score(its, way) for way in WAYS} for name, its in figures.items() if its}
    judged = {way: found for way in WAYS if (found := verdicts(runs, way))}
    return ScoreLine(runs[0].kind, by, group, len(runs), scores, judged)


def _score(figures: list[ScoredFigure], way: str) -> Score:
    median, p90 = np.percentile([figure.error_percent(way) for figure in figures], [50, 90]).tolist()
    ranged = [(figure.measured, *bounds) for figure in figures if (bounds := getattr(figure, f"{way}_range", None))]
    if not ranged:
        return Score(len(figures), median, p90, None, None)
    measured, low, high = np.array(ranged).T
    holds = float(np.mean((low <= measured) & (measured <= high)))
    return Score(len(figures), median, p90, holds, float(np.median(high / low)))


def _nearest(deployment: Deployment) -> tuple[ScoredRun, ...]:
    """The nearest set-ups, and at least one of each kind of run."""
    kinds: tuple[str, ...] = ("serving", "open-loop") if engine_kind(deployment) == "serving" else ("local",)
    kinds += ("speculative",) if deployment.speculation and "serving" in kinds else ()
    setups = defaultdict(list)
    for run in scored_runs():
        if run.kind in kinds:
            layout = (run.settings.get(name) for name in ("weights", "tp", "pp", "speculative_tokens"))
            setups[run.kind, run.source, run.model, run.hardware, run.engine, *layout].append(run)
    nearest: list[ScoredRun] = []
    for runs in sorted(setups.values(), key=lambda runs: _distance(runs[0], deployment)):
        if len(nearest) < _NEAREST or all(run.kind != runs[0].kind for run in nearest):
            nearest += _three_loads(runs)
    return tuple(nearest)


def _three_loads(runs: Sequence[ScoredRun]) -> list[ScoredRun]:
    """The lightest, the middle and the heaviest. At a rate they are of one sweep, so that they can be compared."""

    def load(run: ScoredRun) -> tuple[float, int]:
        return run.load.get("rate") or run.load.get("users") or run.load["batch"], run.load["input_tokens"]

    ordered = sorted(sweeps[0].runs if (sweeps := sweeps_of(runs)) else runs, key=load)
    return [ordered[index] for index in sorted({0, len(ordered) // 2, len(ordered) - 1})]


def _distance(run: ScoredRun, deployment: Deployment) -> float:
    """In factors of e: a different GPU counts about as much as a model of twice the size."""
    model, card, ours = catalog_model(run.model), catalog_hardware(run.hardware), deployment.hardware
    ratios = (
        model.parameters / deployment.model.parameters,
        model.active_parameters / deployment.model.active_parameters,
        card.bandwidth_gb_s / ours.bandwidth_gb_s,
        run.settings.get("tp", 1) / deployment.tp,
    )
    differences = (
        0.7 * (card.name != ours.name),
        0.6 * (card.arch != ours.arch),
        1.5 * (card.stack != ours.stack),
        1.0 * (model.kind != deployment.model.kind),
        0.5 * (run.engine != deployment.engine),
        0.4 * (run.settings["weights"] != deployment.weights),
        1.0 * ((run.kind == "pools") != bool(deployment.prefill_replicas)),
        1.0 * (run.settings.get("speculative") != deployment.speculative),
    )
    return sum(abs(math.log(ratio)) for ratio in ratios) / 2 + sum(differences)
