"""A Prometheus histogram: its exact mean, and what its coarse buckets say of the rest."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from inferplan import units
from inferplan.workloads.arrays import Floats, Ints
from inferplan.workloads.observed import PERCENTS, ObservedLatency, Range

BINS = 1000
_PAST_THE_LAST_EDGE = 2.5  # vLLM's edges step 1-2-5, and end with the last that its context holds
_BISECTIONS = 40
_MOST_TILT = 12  # as a logarithm; at that, a bucket's lengths all lie on one of its edges


@dataclass(frozen=True)
class Histogram:
    """`below[i]` values are at most `edges[i]`. The last edge is infinite. With no edges, only the mean is known."""

    total: float
    count: float
    edges: tuple[float, ...] = ()
    below: tuple[float, ...] = ()

    @property
    def mean(self) -> float:
        return self.total / self.count

    def bucket_at(self, percent: float) -> Range | None:
        """The edges between which a percentile lies."""
        if not self.edges:
            return None
        at = bisect_left(self.below, self.below[-1] * (percent / 100))
        return self.edges[at - 1] if at else 0.0, self.edges[at]

    def as_latency(self) -> ObservedLatency:
        """From seconds."""
        buckets = map(self.bucket_at, PERCENTS)
        p50, p90, p99 = (bucket and (1000 * bucket[0], 1000 * bucket[1]) for bucket in buckets)
        return ObservedLatency(1000 * self.mean, round(self.count), p50, p90, p99)


@lru_cache(maxsize=64)
def lengths_of(histogram: Histogram, most: int = units.MAX_TOKENS) -> Ints:
    """BINS equally likely lengths of at most `most`, in rising order, that fall in its buckets and have its mean.

    Within a bucket they are even on a log scale. All then lean towards the lower or the upper edges, until the mean
    is right.
    """
    mean = min(max(1.0, histogram.mean), most)
    if not histogram.edges:
        return np.full(BINS, round(mean), dtype=np.int64)
    low, high, within = _places(histogram, most)

    def leaning(tilt: float) -> Floats:
        return np.asarray(low * (high / low) ** (within ** math.exp(-tilt)))

    down, up = float(-_MOST_TILT), float(_MOST_TILT)
    for _ in range(_BISECTIONS):
        tilt = (down + up) / 2
        down, up = (tilt, up) if leaning(tilt).mean() < mean else (down, tilt)
    lengths = leaning(up)
    return np.asarray(np.clip(np.rint(lengths * (mean / lengths.mean())), 1, most), dtype=np.int64)


def _places(histogram: Histogram, most: int) -> tuple[Floats, Floats, Floats]:
    """For each bin, the least and the most that its bucket holds, and its place in that bucket from 0 to 1."""
    edges, below = np.array([0, *histogram.edges]), np.array([0, *histogram.below]) / histogram.below[-1]
    ranks = (np.arange(BINS) + 0.5) / BINS
    at = np.searchsorted(below, ranks)
    low = np.clip(np.floor(edges[at - 1]) + 1, 1, most)
    high, open_ended = np.floor(edges[at]), np.isinf(edges[at])
    if open_ended.any():
        unexplained = (histogram.mean * BINS - high[~open_ended].sum()) / open_ended.sum()
        high[open_ended] = max(_PAST_THE_LAST_EDGE * edges[-2], 2 * unexplained)
    return low, np.clip(high, low, most), (ranks - below[at - 1]) / (below[at] - below[at - 1])
