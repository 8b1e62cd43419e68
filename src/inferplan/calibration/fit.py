"""Fit every constant to the published measurements, and cross-validate by whole models, GPUs and sources."""

import math
import tomllib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np

from inferplan.calibration.measurements import DATA, Measurement, published
from inferplan.calibration.mixes import Floats, Mix, record
from inferplan.calibration.problem import Errors, Prior, Problem, solve
from inferplan.errors import DoesNotFit
from inferplan.profiles import Constants, Profile, fitted_constants

LEFT_OUT = ("model", "hardware", "source")
# For each kind of run and figure: the error beyond which it counts as an outlier, and its weight. A closed loop's TTFT
# depends on settings that runs often do not record, and a tail on few requests. Chosen by cross-validation.
_LOSSES: dict[str, dict[str, tuple[float, float]]] = {
    "serving": {"tpot_ms": (0.15, 0.7), "ttft_ms": (0.25, 2.0), "output_tok_s": (0.2, 4.0)},
    "open-loop": {"tpot_ms": (0.1, 1), "ttft_ms": (0.15, 1), "tpot_tail_ms": (0.1, 0.2), "ttft_tail_ms": (0.25, 0.6)},
    "speculative": {"speedup": (0.1, 1), "tpot_ms": (0.15, 0.7)},
    "pools": {"tpot_ms": (0.15, 1.25), "ttft_ms": (0.25, 0.25)},
    "local": {"decode_tok_s": (0.1, 1), "prefill_tok_s": (0.2, 1)},
    "memory": {"weights_gib": (0.01, 1), "kv_gib": (0.01, 1)},
}
# The runs of one sweep are near copies, so each of n counts as `gain / n ** power`.
_SWEEP_WEIGHT = {
    "serving": (0.05, 0.0),
    "open-loop": (1.2, 0.5),
    "pools": (0.05, 0.0),
    "local": (1.0, 0.5),
    "memory": (1.0, 0.5),
    "speculative": (1.0, 0.5),
}
_LEAST_SWEEP = {"open-loop": 8}
# The kinds that are all but linear in their constants, and the nudge that finds the slopes. In a simulated run, a small
# one would be lost in changes of schedule.
_NUDGES = {"memory": 0.01, "speculative": 0.5}
_OUTDATED_WEIGHT = 0.3
_ROUNDS = 2  # the schedules are recorded again with the constants of the first


@dataclass(frozen=True)
class Fit:
    constants: Constants
    # For each way of leaving out, the prediction of each (row of the table, metric) by a fit that did not see it.
    left_out: dict[str, dict[tuple[int, str], float]]


@dataclass(frozen=True)
class _Part:
    """The fit of one kind of measurement. Each figure is a row of the table and a metric."""

    problem: Errors
    priors: dict[str, Prior]
    figures: list[tuple[int, str]]
    weights: Floats
    scales: Floats

    def solve(self, start: Floats, without: Floats | None = None) -> Floats:
        weights = self.weights * (1 if without is None else 1 - without)
        return solve(self.problem, self.priors, weights, self.scales, start)


def read_priors() -> dict[str, dict[str, Prior]]:
    tables = tomllib.loads((DATA / "priors.toml").read_text(encoding="utf-8"))
    return {kind: {name: Prior(*pair) for name, pair in table.items()} for kind, table in tables.items()}


def fit(executor: Executor, say: Callable[[str], None]) -> Fit:
    """Memory goes first, since the size of the KV pool shapes the schedules. Speculation goes last, on top of the
    serving constants, which it leaves alone."""
    priors = read_priors()
    values = {name: float(prior.value) for table in priors.values() for name, prior in table.items()}
    values["memory.graphs_gib"] = _typical_graphs_gib()
    left_out: dict[str, dict[tuple[int, str], float]] = {by: {} for by in LEFT_OUT}
    unseen: dict[str, dict[str, dict[str, float]]] = {by: {} for by in LEFT_OUT}
    for kind in ("memory", "local", "serving", "speculative"):
        rows = [index for index, row in enumerate(published()) if row.formula == kind]
        for number in range(_ROUNDS):
            say(f"{kind}: round {number + 1} of {_ROUNDS}, {len(rows):,} runs")
            part = _part(kind, rows, Constants(dict(values)), priors[kind], executor)
            logs = part.solve(np.log([values[name] for name in priors[kind]]))
            values |= {name: float(f"{math.exp(log):.4g}") for name, log in zip(priors[kind], logs, strict=True)}
        for by in LEFT_OUT:
            say(f"{kind}: leaving out each {by}")
            folds = list(_without_each(part, Constants(dict(values)), by, executor))
            if kind == "serving":
                unseen[by] = {name: {key: constants[key] for key in priors[kind]} for name, _, constants in folds}
            elif kind == "speculative":
                folds = [
                    (name, fold, Constants({**its.values, **unseen[by].get(name, {})})) for name, fold, its in folds
                ]
            left_out[by] |= _cross_validate(part, folds, executor)
    return Fit(Constants(values), left_out)


def constants_without_each(by: str, executor: Executor, kind: str = "serving") -> dict[str, Constants]:
    """The constants of one kind as they would be if one model, GPU or source had never been measured."""
    fitted, priors = fitted_constants(), read_priors()[kind]
    rows = [index for index, row in enumerate(published()) if row.formula == kind]
    part = _part(kind, rows, fitted, priors, executor)
    return {name: constants for name, _, constants in _without_each(part, fitted, by, executor)}


def predict(constants: Constants, row: int) -> dict[str, float]:
    return published()[row].case().under(Profile(_constants=constants)).predict()


def _typical_graphs_gib() -> float:
    """The logged versions leave CUDA graphs out of their budget, but print their size."""
    sizes = [row.measured["graphs_gib"] for row in published() if "graphs_gib" in row.measured]
    return round(float(np.median([size for size in sizes if size > 0])), 2)


def _part(kind: str, rows: list[int], constants: Constants, priors: dict[str, Prior], executor: Executor) -> _Part:
    problem: Errors
    leverages: Floats | float = 1.0
    if kind in _NUDGES:
        figures = [(row, name) for row in rows for name in published()[row].scored_metrics()]
        problem = _LinearProblem(figures, constants, tuple(priors), _NUDGES[kind])
    else:
        recorded = zip(rows, executor.map(partial(_record, constants), rows, chunksize=16), strict=True)
        mixes = [(row, pool) for row, mix in recorded if mix for pool in (mix, mix.prefill) if pool]
        figures = [(row, figure.metric) for row, mix in mixes for figure in mix.figures]
        problem = Problem([mix for _, mix in mixes], constants, tuple(priors))
        leverages = np.array([figure.leverage for figure in problem.figures])
    scales = np.array([_LOSSES[published()[row].kind][metric][0] for row, metric in figures])
    return _Part(problem, priors, figures, _weights(figures), scales / leverages)


def _record(constants: Constants, row: int) -> Mix | None:
    try:
        return record(published()[row].case().under(Profile(_constants=constants)))
    except DoesNotFit:
        return None


def _weights(figures: Sequence[tuple[int, str]]) -> Floats:
    rows = [(published()[row], metric) for row, metric in figures]
    sweeps = Counter((row.sweep, metric) for row, metric in rows)

    def weight(row: Measurement, metric: str) -> float:
        gain, power = _SWEEP_WEIGHT[row.kind]
        share = _OUTDATED_WEIGHT if row.outdated else _LOSSES[row.kind][metric][1]
        return float(share * gain / max(sweeps[row.sweep, metric], _LEAST_SWEEP.get(row.kind, 1)) ** power)

    return np.array([weight(row, metric) for row, metric in rows])


def _folds(part: _Part, by: str) -> dict[str, Floats]:
    """For each model, GPU or source, 1 for its figures and 0 for the others."""
    rows = [published()[row] for row, _ in part.figures]
    groups = np.array([row.fold(by) for row in rows])
    return {name: 1.0 * (groups == name) for name in sorted({row.fold(by) for row in rows if not row.outdated})}


def _without_each(
    part: _Part, fitted: Constants, by: str, executor: Executor
) -> Iterator[tuple[str, Floats, Constants]]:
    folds = _folds(part, by)
    solve_from_fitted = partial(part.solve, np.log([fitted[name] for name in part.priors]))
    solved = executor.map(solve_from_fitted, folds.values(), chunksize=4)
    for (name, fold), logs in zip(folds.items(), solved, strict=True):
        yield name, fold, Constants({**fitted.values, **dict(zip(part.priors, np.exp(logs).tolist(), strict=True))})


def _cross_validate(
    part: _Part, folds: list[tuple[str, Floats, Constants]], executor: Executor
) -> dict[tuple[int, str], float]:
    """A run at a rate is simulated again, since its schedule depends on the constants, and so is a speculative one,
    since it rests on the serving constants too, and one on pools, whose queues do. Others keep their schedules."""
    predictions, again = {}, {}
    for _, fold, constants in folds:
        errors = part.problem.errors(np.log([constants[name] for name in part.priors]))
        for index in np.flatnonzero(fold):
            row, metric = part.figures[index]
            if published()[row].kind in ("open-loop", "speculative", "pools"):
                again[row] = constants
            else:
                # The error of a rate is that of its time, turned over.
                ratio = math.exp(-errors[index] if metric.endswith("tok_s") else errors[index])
                predictions[row, metric] = published()[row].measured[metric] * ratio
    for row, predicted in zip(again, executor.map(predict, again.values(), again, chunksize=4), strict=True):
        predictions |= {(row, name): predicted[name] for name in published()[row].scored_metrics() if name in predicted}
    return predictions


class _LinearProblem:
    """One set of slopes serves for a round."""

    def __init__(
        self, figures: list[tuple[int, str]], constants: Constants, free: tuple[str, ...], nudge: float
    ) -> None:
        self.free = free
        self._start = np.array([constants[name] for name in free])
        rows: list[Measurement] = [published()[row] for row, _ in figures]
        self._measured = np.array([row.measured[metric] for row, (_, metric) in zip(rows, figures, strict=True)])

        def predict(changes: dict[str, float]) -> Floats:
            profile = Profile(_constants=Constants({**constants.values, **changes}))
            found = {row: published()[row].case().under(profile).predict() for row in dict(figures)}
            return np.array([found[row][metric] for row, metric in figures])

        self._predicted = predict({})
        nudged = np.array([predict({name: constants[name] * (1 + nudge)}) for name in free]).T
        self._per_unit = (nudged - self._predicted[:, None]) / (nudge * self._start)

    def errors(self, logs: Floats) -> Floats:
        errors: Floats = np.log(self._figures(logs) / self._measured)
        return errors

    def slopes(self, logs: Floats) -> Floats:
        slopes: Floats = self._per_unit * np.exp(logs) / self._figures(logs)[:, None]
        return slopes

    def _figures(self, logs: Floats) -> Floats:
        figures: Floats = np.maximum(self._predicted + self._per_unit @ (np.exp(logs) - self._start), 0.01)
        return figures
