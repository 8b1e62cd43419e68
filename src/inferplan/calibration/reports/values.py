"""Picking checked values and runs out of a parsed file."""

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from inferplan.calibration.reports.report import BenchmarkRun, Report, Setup
from inferplan.engines.fields import Fields, flag, given, number, positive, section, text, whole
from inferplan.errors import InferplanError
from inferplan.notes import Note

__all__ = ["Fields", "flag", "given", "number", "positive", "section", "text", "whole"]

T = TypeVar("T")

MAX_RUNS = 10_000


def sections(record: Fields, key: str) -> list[Fields]:
    """The objects in the list at `key`."""
    items = record.get(key)
    return [item for item in items if isinstance(item, Mapping)] if isinstance(items, list) else []


def statistic(metric: Fields, name: str, which: str) -> float | None:
    """One of a metric's figures, such as its mean, with the metric's name in any complaint."""
    return positive({f"{name} {which}": metric.get(which)}, f"{name} {which}")


def needed(value: T | None, what: str) -> T:
    if value is None:
        raise InferplanError(f"it does not give {what}")
    return value


def gather(tool: str, items: Iterable[T], read: Callable[[T, list[str]], Iterable[BenchmarkRun]]) -> Report:
    """The report of every item that `read` can use. One that it cannot is left out with a warning."""
    runs: list[BenchmarkRun] = []
    warnings: list[str] = []
    faults: list[str] = []
    for place, item in enumerate(items, 1):
        if place > MAX_RUNS:
            raise InferplanError(f"it holds more than the limit of {MAX_RUNS:,} runs")
        remarks: list[str] = []
        try:
            runs += list(read(item, remarks))
            warnings += remarks
        except InferplanError as error:
            faults.append(str(error))
            warnings.append(Note("run_left_out", f"run {place} is left out: {error}"))
    if not runs:
        raise InferplanError(f"this {tool} report has no usable run" + (f": {faults[0]}" if faults else ""))
    return Report(tool, tuple(runs), Setup.shared_by([run.setup for run in runs]), tuple(dict.fromkeys(warnings)))
