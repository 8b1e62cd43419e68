"""Fit a profile's factors to a few runs."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from inferplan.calibration.measurements import TIMES, Case
from inferplan.calibration.mixes import Floats, Mix, record
from inferplan.calibration.problem import Prior, Problem, solve
from inferplan.profiles import FACTORS, Profile, constants_with

# How much each factor varies from one set-up to another, as the standard deviation of its logarithm.
_SPREADS = {
    "bandwidth": 0.08,
    "matmul": 0.2,
    "experts": 0.2,
    "kv_bandwidth": 0.25,
    "attention": 0.3,
    "link": 0.3,
    "link_time": 0.5,
    "activation_time": 0.3,
    "layer_time": 0.3,
    "sequence_time": 0.6,
    "launch_time": 0.6,
    "front_end_time": 0.7,
}
# How closely the model follows one set-up's runs. TTFT depends on settings that reports do not record.
_SCALES = {"tpot_ms": 0.05, "output_tok_s": 0.07, "ttft_ms": 0.3, "decode_tok_s": 0.05, "prefill_tok_s": 0.07}
_USUAL_ERROR = 0.15  # runs that are all further off than this show that the spreads are too narrow for this hardware
_ENOUGH_RUNS = 3  # fewer could be a fluke, so they count for less
_MOST_FOLDS = 8
_NAMES = tuple(f"profile.{name}" for name in FACTORS)


def tuned(cases: Sequence[Case], profile: Profile) -> Profile:
    """`profile` with the factors that suit these runs best, and their error on runs left out.

    Open-loop schedules depend on the speed, so the runs are recorded again with the factors found.
    """
    for _ in range(3 if any("rate" in case.load for case in cases) else 2):
        mixes = [mix for case in cases if (mix := record(case.under(profile)))]
        if not mixes:
            return profile
        tuning = _Tuning(mixes, profile)
        logs = tuning.solve(np.ones(len(mixes)))
        factors = {name: round(math.exp(log), 3) for name, log in zip(FACTORS, logs, strict=True)}
        profile = replace(profile, factors={name: value for name, value in factors.items() if value != 1})
    return replace(profile, runs=len(mixes), errors=tuning.errors_left_out(logs))


class _Tuning:
    def __init__(self, mixes: list[Mix], profile: Profile) -> None:
        self._problem = Problem(mixes, constants_with(profile), _NAMES)
        self._runs = len(mixes)
        self._metrics = [figure.metric for figure in self._problem.figures]
        self._scales = np.array([_SCALES[metric] for metric in self._metrics])
        # No profile may have weights read faster than the datasheet allows.
        fitted = constants_with(replace(profile, factors={}))
        self._most_bandwidth = 1 / max(fitted.product(mix.cost.formula.recipe["bandwidth"]) for mix in mixes)

    def solve(self, used: Floats, near: Floats | None = None) -> Floats:
        """The logarithms of the factors, from the runs for which `used` is 1. `near` is a place to start."""
        problem, runs = self._problem, used.sum()
        counted, logs = used[problem.run_of_figure], np.zeros(len(_NAMES))
        telling = (counted > 0) & (self._scales <= self._scales[counted > 0].min() * 2)
        off = float(np.median(np.abs(problem.errors(logs))[telling]))
        widening = max(1.0, off / _USUAL_ERROR) if runs >= _ENOUGH_RUNS else 1.0
        priors = {f"profile.{name}": Prior(1.0, spread * widening) for name, spread in _SPREADS.items()}
        priors["profile.bandwidth"] = replace(priors["profile.bandwidth"], most=max(1.001, self._most_bandwidth))
        wide = np.maximum(self._scales, off)
        if runs < _ENOUGH_RUNS:
            # Too few to tell an outlier: each pulls a set share of the way, however far off it is.
            return solve(problem, priors, counted * (runs / _ENOUGH_RUNS) ** 3 * (wide / self._scales) ** 2, wide, logs)
        if near is not None:
            return solve(problem, priors, counted, self._scales, near)
        # Cauchy's loss would take runs that are all far off for outliers, so it starts wide and narrows.
        for scales in (wide, np.maximum(self._scales, off / 3), self._scales):
            logs = solve(problem, priors, counted, scales, logs)
        return logs

    def errors_left_out(self, logs: Floats) -> dict[str, float]:
        if self._runs < _ENOUGH_RUNS:
            return {}
        fold_of_run = np.arange(self._runs) % _MOST_FOLDS
        errors = np.zeros(len(self._metrics))
        for fold in np.unique(fold_of_run):
            left_out = fold_of_run[self._problem.run_of_figure] == fold
            errors[left_out] = self._problem.errors(self.solve(1.0 * (fold_of_run != fold), logs))[left_out]
        names = np.array([TIMES.get(metric, metric) for metric in self._metrics])
        return {str(name): round(float(np.median(np.abs(errors[names == name]))), 3) for name in np.unique(names)}
