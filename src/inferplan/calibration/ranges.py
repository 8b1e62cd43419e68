"""Turn cross-validated errors into ranges, for each grade of evidence."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from inferplan.answers.evidence import AT_A_RATE, GRADES, ON_POOLS, grade_of, traits_of
from inferplan.calibration.capacities import capacity_errors
from inferplan.calibration.measurements import TIMES, Measurement, published
from inferplan.profiles.errors import Factors, MeasuredErrors, spanning

# The percent of errors that lies beyond each end of a range. Errors come in clumps, by source and by model, so these
# are set for a range to hold about four in five of those of a new one.
_BEYOND = {"ttft_ms": 7.5, "output_tok_s": 12, "tpot_tail_ms": 11, "capacity": 7.5, ON_POOLS["ttft_ms"]: 16}
_USUALLY_BEYOND = 9.5
_ENOUGH_SAMPLES = 100
# Each grade's range is at least so many times as wide as a well-measured one's. Few runs test the last two, and none
# the last, so these are a judgement.
_LEAST_WIDENING = {"measured": 1.0, "near": 1.1, "thin": 1.3, "unmeasured": 1.7, "untried": 3.5}
# Few sources have runs at a rate. The same steps are in the far more numerous closed loops, so their errors count too.
_NO_NARROWER = {"tpot_at_rate_ms": "tpot_ms", "capacity": "output_tok_s"}
_NO_NARROWER |= {own: plain for plain, own in ON_POOLS.items()}

LeftOut = Mapping[str, Mapping[tuple[int, str], float]]
Traits = Mapping[int, Mapping[str, str]]


@dataclass(frozen=True)
class Sample:
    """One figure, predicted without its model, GPU or source, and graded as if those had never been measured."""

    row: int
    metric: str
    by: str
    group: str
    grade: str
    log_ratio: float  # of measured to predicted, as a time for local engines

    @property
    def range_name(self) -> str:
        names = {"open-loop": AT_A_RATE, "pools": ON_POOLS}.get(published()[self.row].kind, TIMES)
        return names.get(self.metric, self.metric)


def measured_errors_of(kind: str, left_out: LeftOut) -> tuple[MeasuredErrors, dict[Sample, tuple[float, float]]]:
    """The ranges, and for each sample the range that the samples of the other models, GPUs or sources would give it."""
    formulas = (kind, "speculative") if kind == "serving" else (kind,)
    rows = {index: row for index, row in enumerate(published()) if row.formula in formulas and not row.outdated}
    traits = {index: _traits(row) for index, row in rows.items() if row.measured.get("fits", True)}
    runs = Counter(trait for index, each in traits.items() for trait in _vouched_for(rows[index], each))
    samples = list(_samples(kind, left_out, traits, runs))
    # Speculative runs are too few to shape the ranges. They only test them.
    shaping = [sample for sample in samples if rows[sample.row].formula == kind]
    given = {}
    for by, group in dict.fromkeys((sample.by, sample.group) for sample in samples):
        factors = _factors([sample for sample in shaping if rows[sample.row].fold(by) != group])
        for sample in samples:
            if (sample.by, sample.group) == (by, group):
                ranges = factors[sample.grade]
                low, high = ranges.get(sample.range_name) or ranges[sample.metric]
                given[sample] = (1 / high, 1 / low) if sample.metric in TIMES else (low, high)
    return MeasuredErrors(dict(sorted(runs.items())), _factors(shaping), _capacity_check(given)), given


def _traits(row: Measurement) -> dict[str, str]:
    load = row.load
    context_tokens = load.get("cached_tokens", 0) + load["input_tokens"] + load["output_tokens"] / 2
    return traits_of(row.case().deployment, max(context_tokens, load.get("decode_start", 0)))


def _vouched_for(row: Measurement, traits: Mapping[str, str]) -> list[str]:
    """A run that does not record its release is predicted as the newest, but says nothing of that one. A
    speculative run vouches only for its method, and only if it measured a figure that has a range."""
    if row.kind == "speculative":
        return [trait for trait in traits if trait.startswith("feature:speculation") and "tpot_ms" in row.measured]
    return [trait for trait in traits if "engine_version" in row.settings or not trait.startswith("release:")]


def _samples(kind: str, left_out: LeftOut, traits: Traits, runs: Counter[str]) -> Iterator[Sample]:
    for by, predictions in left_out.items():
        own: dict[str, Counter[str]] = defaultdict(Counter)
        for index, each in traits.items():
            own[published()[index].fold(by)].update(_vouched_for(published()[index], each))
        others = {group: runs - counted for group, counted in own.items()}
        ratios = [
            (index, metric, (published()[index].measured[metric] / predicted) ** (-1 if metric in TIMES else 1))
            for (index, metric), predicted in predictions.items()
        ]
        ratios += [(index, "capacity", ratio) for index, ratio in capacity_errors(predictions)]
        for index, metric, ratio in ratios:
            if index in traits and metric != "speedup":
                group = published()[index].fold(by)
                yield Sample(index, metric, by, group, grade_of(traits[index], others[group], kind), math.log(ratio))


def _capacity_check(given: Mapping[Sample, tuple[float, float]]) -> dict[str, float]:
    """How capacities and their ranges fare with each source left out."""
    samples = [sample for sample in given if (sample.metric, sample.by) == ("capacity", "source")]
    if not samples:
        return {}
    median, p90 = np.percentile([abs(math.exp(-sample.log_ratio) - 1) * 100 for sample in samples], [50, 90]).tolist()
    holds = float(np.mean([given[each][0] <= math.exp(each.log_ratio) <= given[each][1] for each in samples]))
    return {"capacities": len(samples), "median": round(median, 1), "p90": round(p90, 1), "holds": round(holds, 3)}


def _factors(samples: list[Sample]) -> dict[str, Factors]:
    by_name = defaultdict(list)
    for sample in samples:
        by_name[sample.range_name].append(sample)
    on_pools = {name: by_name.pop(name) for name in ON_POOLS.values() if name in by_name}
    bounds = {name: _bounds(its, _BEYOND.get(name, _USUALLY_BEYOND)) for name, its in by_name.items()}
    for name, its in on_pools.items():
        # These errors come from the runs' warm-up and unknown settings, whatever the grade.
        beyond = _BEYOND.get(name, _USUALLY_BEYOND)
        low, high = np.percentile([each.log_ratio for each in its], (beyond, 100 - beyond)).tolist()
        bounds[name] = dict.fromkeys(GRADES, (low, high))
    factors: dict[str, Factors] = {}
    for grade in GRADES:
        ranges = {
            name: (round(math.exp(its[grade][0]), 3), round(math.exp(its[grade][1]), 3)) for name, its in bounds.items()
        }
        # Local benchmarks have no throughput under load; it is mostly decode.
        fast, slow = ranges["tpot_ms"]
        ranges = {"output_tok_s": (round(1 / slow, 3), round(1 / fast, 3))} | ranges
        factors[grade] = ranges | {
            name: spanning(ranges[name], ranges[closed]) for name, closed in _NO_NARROWER.items() if name in ranges
        }
    return factors


def _bounds(samples: list[Sample], beyond: float) -> dict[str, tuple[float, float]]:
    """A well-measured range is the percentiles of its errors. The others are that one, stretched to hold as many."""
    well = [sample.log_ratio for sample in samples if sample.grade in GRADES[:2]]
    low, high = np.percentile(well, (beyond, 100 - beyond)).tolist()
    bounds, widening = {}, 1.0
    for grade in GRADES:
        own = [
            sample.log_ratio / (low if sample.log_ratio < 0 else high) for sample in samples if sample.grade == grade
        ]
        enough = len(own) >= _ENOUGH_SAMPLES and grade != GRADES[0]
        needed = float(np.percentile(own, 100 - 2 * beyond)) if enough else 0.0
        widening = max(widening, needed, _LEAST_WIDENING[grade])
        bounds[grade] = low * widening, high * widening
    return bounds
