"""Learn from a user's own benchmarks, and from what a production server measured."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from statistics import median
from typing import Any

from inferplan import checks, names, units
from inferplan.calibration import production
from inferplan.calibration.cases import Source, case_of
from inferplan.calibration.doubts import beyond_limits, contradictions
from inferplan.calibration.measurements import Case
from inferplan.calibration.reports import Report, Setup, read_report
from inferplan.deployment import DEFAULTS, Deployment
from inferplan.errors import InferplanError
from inferplan.files import PathLike
from inferplan.hardware import Hardware, load_hardware
from inferplan.models import Model, load_model
from inferplan.notes import Note, embed, setting
from inferplan.physics import set_up, start
from inferplan.profiles import Profile, fitted_constants
from inferplan.records import Record, Result, Row, Tabular
from inferplan.workloads import Workload

MAX_RUNS = 1000
_MOST_POOL_ERROR_SHARE = 0.2  # of the device's memory; a log that is further off is of another set-up
_UNSTATED_LENGTH = 2048


@dataclass(frozen=True)
class Comparison(Record):
    measured: float
    before: float
    after: float


@dataclass(frozen=True)
class CalibratedRun(Record):
    name: str  # its file, and its number there if the file has several
    load: dict[str, Any]
    figures: dict[str, Comparison]


@dataclass(frozen=True)
class Calibration(Tabular, Result):
    """`profile.save(path)` writes the file that `Deployment(profile=...)` and `--profile` take."""

    profile: Profile
    deployment: Deployment  # of the first run, without the profile
    runs: tuple[CalibratedRun, ...]
    median_error_before: dict[str, float]  # by metric, as a share
    median_error_after: dict[str, float]
    kv_pool_gib: Comparison | None  # per GPU, where a start-up log gave it
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    def __iter__(self) -> Iterator[Row]:
        for run in self.runs:
            for metric, figure in run.figures.items():
                yield {"run": run.name, **run.load, "metric": metric, **figure.to_row()}


def calibrate(
    results: PathLike | Workload | Iterable[PathLike | Workload],
    *,
    model: Model | PathLike | None = None,
    hardware: Hardware | PathLike | None = None,
    **settings: Any,
) -> Calibration:
    """Fit a profile to benchmark reports and start-up logs of one engine on one kind of hardware.

    A result may also be a Workload from metrics, or from a log that has latencies.
    `model`, `hardware` and any other argument of Deployment say what the files do not, and override what they do.
    """
    stated = _stated(model, hardware, settings)
    reports, workloads = _read(results)
    logged = reduce(Setup.filled_from, (report.setup for report in reports.values() if not report.runs), Setup())
    warnings = [f"{name}: " + warning for name, report in reports.items() for warning in report.warnings]

    named: dict[str, Case] = {}
    pools = []
    for name, report in reports.items():
        source = Source(name, stated)
        for number, run in enumerate(report.runs, 1):
            label = f"{name} run {number}" if len(report.runs) > 1 else name
            named[label] = case_of(run, source.deployment(run.setup.filled_from(logged)))
        if report.setup.kv_gib or report.setup.kv_tokens:
            pools.append((name, source.deployment(report.setup.filled_from(logged)), report.setup))
    deployments = [*(case.deployment for case in named.values()), *(each for _, each, _ in pools)]
    unfit: dict[str, str] = {}
    for name, workload in workloads.items():
        setup = production.setup_of(workload, warnings)
        served = Source(name, stated).deployment(replace(setup, kv_tokens=None).filled_from(logged))
        deployments.append(served)
        for label, case in production.cases_of(name, workload, served):
            if isinstance(case, Case):
                named[label] = case
            else:
                unfit[label] = case
        if setup.kv_tokens:
            pools.append((name, served, setup))
    deployment = _one_setup(deployments)
    if len({(setup.kv_gib, setup.kv_tokens) for _, _, setup in pools}) > 1:
        warnings.append(
            Note("pools_differ", f"The files give different KV pools, and only that of {pools[0][0]} is used.")
        )

    pool = _logged_pool(*pools[0], warnings) if pools else None
    setups = tuple(dict.fromkeys(each.setup for each in deployments))
    profile = Profile(
        deployment.hardware.name,
        deployment.engine,
        setups,
        fit=fitted_constants().fingerprint,
        engine_version=deployment.engine_version,
    )
    profile = replace(profile, extra_overhead_gib=round(pool.before - pool.measured, 3) if pool else 0.0)
    named = dict(_usable(named, unfit, profile, warnings, required=pool is None))
    cases = list(named.values())
    if cases:
        from inferplan.calibration.tuning import tuned

        profile = tuned(cases, profile)

    after = [case.under(profile).predict() for case in cases]
    runs = tuple(_compared(name, case, predicted) for (name, case), predicted in zip(named.items(), after, strict=True))
    return Calibration(
        profile=profile,
        deployment=deployment,
        runs=runs,
        median_error_before=_median_errors(runs, "before"),
        median_error_after=_median_errors(runs, "after"),
        kv_pool_gib=pool,
        notes=deployment.notes,
        warnings=(*warnings, *contradictions(list(named), cases, after), *deployment.warnings),
    )


def _stated(
    model: Model | PathLike | None, hardware: Hardware | PathLike | None, settings: dict[str, Any]
) -> dict[str, Any]:
    known = DEFAULTS.keys() - {"profile"}
    for name in settings.keys() - known:
        raise names.unknown("setting", name, known, argument=name)
    stated = {name: value for name, value in settings.items() if value is not None}
    if model is not None:
        stated["model"] = load_model(model)
    if hardware is not None:
        stated["hardware"] = load_hardware(hardware)
    return stated


def _read(results: object) -> tuple[dict[str, Report], dict[str, Workload]]:
    """By file name, or by path where two have the same name. Whatever is given twice counts once."""
    given = [results] if isinstance(results, str | os.PathLike | Workload) else results
    if not isinstance(given, Iterable):
        raise InferplanError(f"results must be a path or several, not {checks.quoted(results)}", argument="results")
    unique = dict.fromkeys(each if isinstance(each, Workload) else Path(each) for each in given)
    if not 0 < len(unique) <= MAX_RUNS:
        raise InferplanError(f"give from 1 to {MAX_RUNS:,} reports, not {len(unique):,}", argument="results")
    paths = [each for each in unique if isinstance(each, Path)]
    distinct = len({path.name for path in paths}) == len(paths)
    reports = {path.name if distinct else str(path): read_report(path) for path in paths}
    if (runs := sum(len(report.runs) for report in reports.values())) > MAX_RUNS:
        raise InferplanError(f"the reports hold {runs:,} runs, and the limit is {MAX_RUNS:,}", argument="results")
    return reports, production.by_name([each for each in unique if isinstance(each, Workload)])


def _one_setup(deployments: list[Deployment]) -> Deployment:
    pools = (pool for each in deployments for pool in (each, each.prefill_pool) if pool)
    setups = list(dict.fromkeys(f"{pool.engine} on {pool.hardware.name}" for pool in pools))
    if len(setups) > 1:
        raise InferplanError(f"a profile is for one engine on one kind of hardware, not {' and '.join(setups[:3])}")
    if not deployments:
        raise InferplanError("the files hold no run and no KV pool", argument="results")
    return deployments[0]


def _logged_pool(name: str, deployment: Deployment, setup: Setup, warnings: list[str]) -> Comparison | None:
    if setup.pool_flag:
        text = (
            f"{name}: {setup.pool_flag} set its KV pool, so the pool does not show how much memory is free; not used."
        )
        warnings.append(Note("pool_set_by_flag", text))
        return None
    length = deployment.max_model_len or _UNSTATED_LENGTH
    started = set_up(deployment.replace(kv_tokens=None), longest_input=length, longest_tokens=length)
    if setup.kv_gib is None and (started.limits.pool.window_tokens or started.limits.pool.state_bytes):
        warnings.append(
            Note(
                "pool_in_tokens",
                f"{name}: its KV pool is in tokens, which misleads for a model with windows or state; not used.",
            )
        )
        return None
    measured = setup.kv_gib or (setup.kv_tokens or 0) * started.kv_load_bytes_per_token / units.GIB
    before = started.memory.spare_gib
    if abs(before - measured) > _MOST_POOL_ERROR_SHARE * started.memory.total_gib:
        warnings.append(
            Note(
                "pool_implausible",
                f"{name}: its KV pool of {units.figure(measured)} GiB is not used, since "
                f"{units.figure(max(0, before))} GiB was expected; check the model, its weights, the layout "
                f"and {setting('memory_fraction')}.",
            )
        )
        return None
    return Comparison(measured, before, measured)


def _usable(
    named: dict[str, Case], unfit: dict[str, str], profile: Profile, warnings: list[str], *, required: bool
) -> Iterator[tuple[str, Case]]:
    """The runs that could have happened on this deployment. The others get a warning, or an error if none is left."""
    problems = {name: problem for name, case in named.items() if (problem := _problem(case.under(profile)))}
    problems |= unfit
    if required and problems.keys() >= named.keys():
        reasons = [f"{name}: " + problem for name, problem in problems.items()] or warnings[-1:]
        raise InferplanError(f"nothing can be learned from these files; {embed(reasons[0])}")
    warnings += [Note("run_left_out", f"{name} is left out: {embed(problem)}.") for name, problem in problems.items()]
    return ((name, case) for name, case in named.items() if name not in problems)


def _problem(case: Case) -> str | None:
    if not case.measured:
        return "it has no speed to compare"
    if case.kind == "local":
        problem = next(filter(None, (trial.problem for trial in case.trials())), None)
        return "it would not fit, being " + problem if problem else beyond_limits(case)
    try:
        workload = case.workload()
        started = start(case.deployment, longest_input=workload.longest_input, longest_tokens=workload.longest_tokens)
    except InferplanError as error:
        return error.message
    if workload.input_tokens + workload.output_tokens > started.limits.max_model_len:
        return f"its requests are longer than the context of {started.limits.max_model_len:,} tokens"
    return beyond_limits(case)


def _compared(name: str, case: Case, after: dict[str, float]) -> CalibratedRun:
    # A run that fits only with the logged pool has no prediction without it.
    before = case.predict() or after
    shared = (metric for metric in case.measured if metric in after and metric in before)
    figures = {metric: Comparison(case.measured[metric], before[metric], after[metric]) for metric in shared}
    return CalibratedRun(name, case.load, figures)


def _median_errors(runs: tuple[CalibratedRun, ...], when: str) -> dict[str, float]:
    metrics = dict.fromkeys(metric for run in runs for metric in run.figures)
    figures = {metric: [run.figures[metric] for run in runs if metric in run.figures] for metric in metrics}
    return {name: median(abs(getattr(f, when) / f.measured - 1) for f in its) for name, its in figures.items()}
