"""What the counters of one deployment did over some time, with its many series for each figure added up."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

from inferplan import checks, units
from inferplan.errors import InferplanError
from inferplan.notes import setting
from inferplan.workloads.histogram import Histogram
from inferplan.workloads.metrics.series import GAUGE_NAMES, MODEL, NAMES, Labels, Matcher, Sample

# The ranks of one SGLang scheduler all report the same requests.
RANKS = ("tp_rank", "pp_rank", "moe_ep_rank")
FAILED = "error"
_MOST_LISTED = 4


class Readings:
    """One value for each series."""

    def __init__(self, samples: Iterable[Sample]) -> None:
        self._by_name: dict[str, list[Sample]] = defaultdict(list)
        for sample in _each_once(samples):
            self._by_name[sample.name].append(sample)

    def of(self, role: str) -> list[Sample]:
        return next((self._by_name[name] for name in NAMES[role] if name in self._by_name), [])

    def total(self, role: str) -> float | None:
        samples = self.of(role)
        return math.fsum(sample.value for sample in samples) if samples else None

    def histogram(self, role: str) -> Histogram | None:
        total, count = self.total(f"{role}_sum"), self.total(f"{role}_count")
        if total is None or count is None or count < 0.5:
            return None
        buckets: dict[Labels, dict[float, float]] = defaultdict(dict)
        for sample in self.of(f"{role}_bucket"):
            buckets[sample.without("le")][float(sample.label("le"))] = sample.value
        # Flags change the edges, so replicas may have only some in common.
        edges = sorted(set.intersection(*map(set, buckets.values()))) if buckets else []
        below = list(accumulate((sum(each[edge] for each in buckets.values()) for edge in edges), max))
        if len(edges) < 2 or edges[-1] != math.inf or not below[-1]:
            return Histogram(total, count)
        return Histogram(total, count, tuple(edges), tuple(below))


def _each_once(samples: Iterable[Sample]) -> list[Sample]:
    """Of the ranks of one scheduler, only the first. SGLang's gauges with a priority are parts of the one without."""
    first: dict[tuple[str, Labels], Sample] = {}
    for sample in sorted(samples, key=lambda sample: [(len(rank), rank) for rank in map(sample.label, RANKS)]):
        first.setdefault((sample.name, sample.without(*RANKS)), sample)
    return [
        sample
        for sample in first.values()
        if not (sample.name in GAUGE_NAMES and sample.label("priority"))
        or (sample.name, sample.without(*RANKS, "priority")) not in first
    ]


@dataclass(frozen=True)
class Period:
    engine: str
    counted: Readings  # what each counter gained
    last: Readings  # the gauges at its end
    first: Readings  # and at its start
    duration_s: float | None
    is_lifetime: bool = False  # it began with the server

    @property
    def finished(self) -> float:
        return self.counted.total("finished") or self.counted.total("e2e_count") or 0.0

    @property
    def failed(self) -> float:
        return sum(each.value for each in self.counted.of("finished") if each.label("finished_reason") == FAILED)

    @property
    def begun(self) -> float:
        """Requests that the engine worked on. vLLM counts no finish for one that its client cancels."""
        return max(self.counted.total("ttft_count") or 0.0, self.finished - self.failed)

    def growth(self, gauge: str) -> float:
        return (self.last.total(gauge) or 0.0) - (self.first.total(gauge) or 0.0)

    @property
    def arrived(self) -> float:
        return max(0.0, self.begun + self.growth("waiting"))

    @property
    def replicas(self) -> int:
        """Each data-parallel rank counts as one."""
        samples = self.last.of("running") or self.counted.of("e2e_count") or self.counted.of("finished")
        return max(1, len({(each.server, each.label("engine"), each.label("dp_rank")) for each in samples}))


def one_deployment(name: str, counted: Sequence[Sample]) -> tuple[str, list[Matcher]]:
    """The engine that finished requests, and the matchers that leave only its model's series, each request once."""
    counters = (*NAMES["finished"], *NAMES["e2e_count"])
    busy = [sample for sample in counted if sample.name in counters and sample.value > 0]
    if not busy:
        raise InferplanError(f"{name} counts no finished request", argument="metrics")
    models = sorted({sample.label(MODEL) for sample in busy})
    if len(models) > 1:
        raise _several(name, f"{len(models):,} models", MODEL, models)
    if len({sample.engine for sample in busy}) > 1:
        message = f"{name} has series of both vLLM and SGLang; pick one's by label with {setting('labels')}"
        raise InferplanError(message, argument="labels")
    jobs = {(sample.server, sample.label("job")) for sample in busy if sample.label("instance")}
    if len(jobs) > len({server for server, _ in jobs}):
        raise _several(name, "one server under several jobs", "job", sorted({job for _, job in jobs}))
    matchers = [Matcher(MODEL, "=", models[0])]
    if any(sample.label("engine_type") == "decode" for sample in busy):
        matchers.append(Matcher("engine_type", "!=", "prefill"))  # prefill workers count the same requests
    return busy[0].engine, matchers


def _several(name: str, what: str, label: str, values: Sequence[str]) -> InferplanError:
    listed = [*map(checks.quoted, values[:_MOST_LISTED]), *["others"][: len(values) > _MOST_LISTED]]
    pick = setting("labels", f"{label}=NAME")
    return InferplanError(f"{name} has {what}, {units.listing(listed)}; pick one with {pick}", argument="labels")
