"""Predicted beside observed, for any answer about a running deployment."""

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from inferplan import units
from inferplan.charts.observed import rate_over_time
from inferplan.notes import kind_of
from inferplan.reports.model import Block, Chart, Charts, Section, Table, Text
from inferplan.reports.wording import optional

if TYPE_CHECKING:
    from inferplan.answers.observed import LatencyCheck, RealityCheck
    from inferplan.workloads import Workload
    from inferplan.workloads.observed import Range

LATENCY_TITLES = {
    "ttft_ms": "First token",
    "queue_ms": "In the queue",
    "tpot_ms": "Per token",
    "itl_ms": "Between tokens",
    "e2e_ms": "Whole answer",
}
_OWN_TITLES = {"queue_ms": "Queue, once tokenized"}
_HEADERS = ("", "Observed\nmean", "Predicted\nmean", "Off by", "Observed\np99", "Predicted\np99")
_LEAST_MS = 1  # a share of less says nothing
_CONTRARY = {
    "metrics_overloaded": "was overloaded",
    "observed_missed": "missed this target",
    "observed_slower": "was slower than predicted",
}


def sections(check: "RealityCheck | None", workload: "Workload") -> Iterator[Block]:
    if check is not None:
        rows = [_latency_row(name, each) for name, each in check.latencies.items()]
        if pool := check.kv_tokens:
            off = _off_by(pool.predicted, pool.observed)
            rows.append(["KV pool, tokens", f"{pool.observed:,}", f"{pool.predicted:,}", off, "", ""])
        load = f", at {units.figure(check.rate)} requests/s" if check.rate else ""
        table = Table("Predicted beside observed", _HEADERS, rows, drop=(5, 4))
        yield Section("Predicted beside observed", [table], about=f"over {check.over}{load}")
    if (curve := workload.rate_curve) is not None:
        description = "Requests a second over time, with the rate that this answer is for"
        charts = Charts(lambda: [Chart("rate", rate_over_time(curve, workload.rate), description)])
        yield Section("The rate over time", [charts])


def load_in_words(workload: "Workload") -> str:
    """What headroom is counted over."""
    metrics = workload.metrics
    if metrics is None or workload.rate is None or workload.rate != metrics.rate:
        return "today's load"
    return f"the load {metrics.rate_words}" if metrics.curve else "the mean load"


def contrary(warnings: Iterable[str]) -> str:
    """What the metrics have against a prediction of headroom, or nothing."""
    kinds = set(map(kind_of, warnings))
    sign = next((words for kind, words in _CONTRARY.items() if kind in kinds), None)
    return f"But the real server {sign}, so do not count on that headroom" if sign else ""


def _latency_row(name: str, check: "LatencyCheck") -> list[Text]:
    observed, predicted = check.observed, check.predicted
    # An observed wait of next to nothing is right however many times off it is.
    off = _off_by(predicted.mean, observed.mean) if predicted and observed.mean >= _LEAST_MS else ""
    mean, p99 = (
        optional(value, units.duration) for value in ((predicted.mean, predicted.p99) if predicted else [None] * 2)
    )
    return [
        _OWN_TITLES.get(name, LATENCY_TITLES[name]),
        units.duration(observed.mean),
        mean,
        off,
        _between(observed.p99),
        p99,
    ]


def _off_by(predicted: float, observed: float) -> str:
    return f"{predicted / observed - 1:+.0%}".replace("-0%", "+0%")


def _between(bounds: "Range | None") -> str:
    """The edges of a histogram's bucket, or a log's exact figure."""
    if bounds is None:
        return ""
    low, high = bounds
    if low == high:
        return units.duration(low)
    if math.isinf(high):
        return f"over {units.duration(low)}"
    if not low:
        return f"under {units.duration(high)}"
    (start, unit), end = units.duration(low).split(), units.duration(high)
    return f"{start} to {end}" if end.endswith(f" {unit}") else f"{start} {unit} to {end}"
