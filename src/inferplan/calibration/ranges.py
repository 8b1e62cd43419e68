"""Turn cross-validated errors into ranges, for each grade of evidence."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from inferplan.answers.evidence import GRADES, grade_of, traits_of
from inferplan.calibration.measurements import TIMES, published
from inferplan.profiles.errors import Factors, MeasuredErrors

_PERCENTILES = (9.5, 90.5)  # a little over four fifths, since a new model tends to fall further out
_ENOUGH_SAMPLES = 100
# Each grade's range is at least so many times as wide as a well-measured one's. Few runs test the last two, and none
# the last, so these are a judgement.
_LEAST_WIDENING = {"measured": 1.0, "near": 1.1, "thin": 1.3, "unmeasured": 1.7, "untried": 3.5}

LeftOut = Mapping[str, Mapping[tuple[int, str], float]]


@dataclass(frozen=True)
class Sample:
    """One figure, predicted without its model or its GPU, and graded as if those had never been measured."""

    row: int
    metric: str
    by: str
    group: str
    grade: str
    log_ratio: float  # of measured to predicted, as a time for local engines


def measured_errors_of(kind: str, left_out: LeftOut) -> tuple[MeasuredErrors, dict[Sample, tuple[float, float]]]:
    """The ranges, and for each sample the range that the other models' or GPUs' samples would have given it."""
    rows = {index: row for index, row in enumerate(published()) if row.kind == kind and not row.outdated}
    traits = {index: traits_of(row.case().deployment) for index, row in rows.items() if row.measured.get("fits", True)}
    runs = Counter(trait for each in traits.values() for trait in each)
    samples = list(_samples(kind, left_out, traits, runs))
    given = {}
    for by, group in dict.fromkeys((sample.by, sample.group) for sample in samples):
        factors = _factors([sample for sample in samples if rows[sample.row].fold(by) != group])
        for sample in samples:
            if (sample.by, sample.group) == (by, group):
                low, high = factors[sample.grade][TIMES.get(sample.metric, sample.metric)]
                given[sample] = (1 / high, 1 / low) if sample.metric in TIMES else (low, high)
    return MeasuredErrors(dict(sorted(runs.items())), _factors(samples)), given


def _samples(kind: str, left_out: LeftOut, traits: dict[int, dict[str, str]], runs: Counter[str]) -> Iterator[Sample]:
    for by, predictions in left_out.items():
        own: dict[str, Counter[str]] = defaultdict(Counter)
        for index, each in traits.items():
            own[published()[index].fold(by)].update(each.keys())
        others = {group: runs - counted for group, counted in own.items()}
        for (index, metric), predicted in predictions.items():
            if index in traits:
                row = published()[index]
                log_ratio = float(np.log(row.measured[metric] / predicted)) * (-1 if metric in TIMES else 1)
                group = row.fold(by)
                yield Sample(index, metric, by, group, grade_of(traits[index], others[group], kind), log_ratio)


def _factors(samples: list[Sample]) -> dict[str, Factors]:
    by_metric = defaultdict(list)
    for sample in samples:
        by_metric[TIMES.get(sample.metric, sample.metric)].append(sample)
    bounds = {metric: _bounds(its) for metric, its in by_metric.items()}
    factors: dict[str, Factors] = {}
    for grade in GRADES:
        ranges = {
            metric: (round(float(np.exp(b[grade][0])), 3), round(float(np.exp(b[grade][1])), 3))
            for metric, b in bounds.items()
        }
        # Local benchmarks have no throughput under load; it is mostly decode.
        fast, slow = ranges["tpot_ms"]
        factors[grade] = {"output_tok_s": (round(1 / slow, 3), round(1 / fast, 3))} | ranges
    return factors


def _bounds(samples: list[Sample]) -> dict[str, tuple[float, float]]:
    """A well-measured range is the percentiles of its errors. The others are that one, stretched to hold as many."""
    well = [sample.log_ratio for sample in samples if sample.grade in GRADES[:2]]
    low, high = np.percentile(well, _PERCENTILES).tolist()
    bounds, widening = {}, 1.0
    for grade in GRADES:
        own = [
            sample.log_ratio / (low if sample.log_ratio < 0 else high) for sample in samples if sample.grade == grade
        ]
        enough = len(own) >= _ENOUGH_SAMPLES and grade != GRADES[0]
        needed = float(np.percentile(own, _PERCENTILES[1] - _PERCENTILES[0])) if enough else 0.0
        widening = max(widening, needed, _LEAST_WIDENING[grade])
        bounds[grade] = low * widening, high * widening
    return bounds
