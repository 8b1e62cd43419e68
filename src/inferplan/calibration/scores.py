"""Every published measurement beside its predictions, as `make fit` stored them."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import quote

from inferplan import files
from inferplan.calibration.measurements import DATA, Measurement, published
from inferplan.models import catalog_model
from inferplan.records import Record

PREDICTIONS = DATA / "predictions.csv"
WAYS = ("fitted", "model_left_out", "gpu_left_out", "source_left_out")
_COLUMNS = ("row", "metric", *WAYS, *(f"{by}_{end}" for by in ("model", "gpu", "source") for end in ("low", "high")))
_REFUSED_PERCENT = 100.0

Bounds = tuple[float, float]


@dataclass(frozen=True)
class ScoredFigure(Record):
    """One measured figure. A prediction is None where inferplan refuses the run, which counts as 100% wrong."""

    measured: float
    fitted: float | None
    model_left_out: float | None
    gpu_left_out: float | None
    model_left_out_range: tuple[float, float] | None = None
    gpu_left_out_range: tuple[float, float] | None = None
    source_left_out: float | None = None
    source_left_out_range: tuple[float, float] | None = None

    @classmethod
    def of(
        cls, measured: float, predictions: Sequence[float | None], ranges: Sequence[Bounds | None]
    ) -> "ScoredFigure":
        """A prediction for each of WAYS, and a range for each but the first."""
        fitted, by_model, by_gpu, by_source = predictions
        return cls(measured, fitted, by_model, by_gpu, ranges[0], ranges[1], by_source, ranges[2])

    def error_percent(self, way: str) -> float:
        predicted = getattr(self, way)
        return _REFUSED_PERCENT if predicted is None else abs(predicted / self.measured - 1) * 100


@dataclass(frozen=True)
class ScoredRun(Record):
    kind: str  # "serving", "open-loop", "speculative", "pools", "local" or "memory"
    source: str
    model: str
    model_kind: str
    hardware: str
    engine: str
    settings: dict[str, Any]
    load: dict[str, Any]
    date: str
    origin: str
    figures: dict[str, ScoredFigure]
    url: str  # of the origin
    series: str | None = None  # names the runs that differ only in their rate


@cache
def scored_runs() -> tuple[ScoredRun, ...]:
    figures: dict[int, dict[str, ScoredFigure]] = defaultdict(dict)
    with PREDICTIONS.open(encoding="utf-8", newline="") as file:
        for row, metric, *cells in list(csv.reader(file))[1:]:
            values = [float(cell) if cell else None for cell in cells]
            predictions, bounds = values[: len(WAYS)], values[len(WAYS) :]
            ranges = [
                (low, high) if low and high else None for low, high in zip(bounds[::2], bounds[1::2], strict=True)
            ]
            figures[int(row)][metric] = ScoredFigure.of(published()[int(row)].measured[metric], predictions, ranges)
    kinds = {name: catalog_model(name).kind for name in {row.model for row in published()}}
    return tuple(_scored(published()[row], kinds[published()[row].model], its) for row, its in figures.items())


def _scored(row: Measurement, model_kind: str, figures: dict[str, ScoredFigure]) -> ScoredRun:
    setup = (row.model, model_kind, row.hardware, row.engine, row.settings)
    return ScoredRun(
        row.kind, row.source, *setup, row.load, row.date, row.origin, figures, _url(row.origin), row.series or None
    )


def _url(origin: str) -> str:
    """An origin is an address, or a file on GitHub as owner/repository:path@commit."""
    if file := re.fullmatch(r"([\w.-]+/[\w.-]+):(.+)@(\w+)", origin):
        return f"https://github.com/{file[1]}/blob/{file[3]}/{quote(file[2])}"
    return origin


def write_predictions(figures: Iterable[tuple[int, str, ScoredFigure]]) -> None:
    with files.writing(PREDICTIONS) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(_COLUMNS)
        for row, metric, figure in figures:
            bounds = [bound for way in WAYS[1:] for bound in getattr(figure, f"{way}_range") or (None, None)]
            values = (*(getattr(figure, way) for way in WAYS), *bounds)
            writer.writerow((row, metric, *("" if value is None else f"{value:.5g}" for value in values)))
