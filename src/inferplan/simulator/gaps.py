"""The gaps between tokens, kept as runs, and their percentiles."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_MOST_RUNS = 250_000
_BINS_PER_DOUBLING = 2048  # 0.03% wide
_NEAR = 0.002  # the histogram's percentiles are seldom further off


class TokenGaps:
    """A run is (first gap, slope, steps, sequences). Percentiles are exact until there are too many runs to keep, and
    then come from a histogram."""

    def __init__(self) -> None:
        self.count = 0
        self._total_ps = 0.0
        self._parts: list[Floats] = []
        self._kept = 0
        self._histogram: _Histogram | None = None  # of the runs that are no longer kept
        self._all_binned: _Histogram | None = None

    def add(self, cells: list[int]) -> None:
        try:
            flat = np.fromiter(cells, np.int64, len(cells))  # twice as quick as straight to floats
        except OverflowError:
            flat = np.array(cells, np.float64)
        part = np.ascontiguousarray(flat.reshape(-1, 4).T, np.float64)
        self._all_binned = None
        first, slope, steps, sequences = part
        self.count += int((steps * sequences).sum())
        self._total_ps += float(((first + slope * (steps - 1) / 2) * steps * sequences).sum())
        self._parts.append(part)
        self._kept += len(first)
        if self._kept > _MOST_RUNS:
            self._histogram, self._parts, self._kept = self._binned(), [], 0

    def runs(self) -> Floats:
        """Four rows, of the runs that are kept whole."""
        if len(self._parts) != 1:
            self._parts = [np.concatenate([np.empty((4, 0)), *self._parts], axis=1)]
        return self._parts[0]

    def mean_ps(self) -> float:
        return self._total_ps / self.count

    def rough_percentiles_ps(self, percents: Floats) -> Floats:
        """From the histogram, which is quick for many."""
        return self._binned().at_shares(percents / 100)

    def percentile_ps(self, percent: float) -> float:
        """Interpolated between ranks, as numpy does it."""
        rough = float(self.rough_percentiles_ps(np.array([percent]))[0])
        if self._histogram is not None:
            return rough
        rank, fraction = divmod((self.count - 1) * percent / 100, 1)
        value = self._at_rank(int(rank), rough)
        first, slope, steps, sequences = self.runs()
        within = _steps_within(value, first, slope, steps)
        if not fraction or (within * sequences).sum() > rank + 1:
            return value
        following = (first + slope * within)[within < steps].min()
        return float(value + (following - value) * fraction)

    def _binned(self) -> "_Histogram":
        self._all_binned = self._all_binned or _Histogram(self.runs(), self._histogram)
        return self._all_binned

    def _at_rank(self, rank: int, rough_ps: float) -> int:
        """Bisect on the value, dropping the runs that lie wholly outside what is left of the range."""
        first, slope, steps, sequences = self.runs()
        last = first + slope * (steps - 1)
        low, high = int(first.min()), int(last.max())
        cuts = [int(rough_ps * (1 + _NEAR)), int(rough_ps * (1 - _NEAR))]  # made first, since they leave few runs
        while low < high:
            middle = min(max(cuts.pop(), low), high - 1) if cuts else (low + high) // 2
            if (_steps_within(middle, first, slope, steps) * sequences).sum() > rank:
                high = middle
                keep = first <= middle
            else:
                low = middle + 1
                keep = last > middle
                rank -= int((steps * sequences * ~keep).sum())
            if not keep.all():
                kept = np.flatnonzero(keep)
                first, slope, steps, sequences, last = (row[kept] for row in (first, slope, steps, sequences, last))
                low, high = max(low, int(first.min())), min(high, int(last.max()))
        return low


def _steps_within(limit_ps: int, first: Floats, slope: Floats, steps: Floats) -> Floats:
    """How many gaps of each run are at most `limit_ps`. A flat run counts whole or not at all."""
    reach = np.ceil((limit_ps + 0.5 - first) / np.maximum(slope, 1e-18))
    return np.maximum(np.minimum(reach, steps), 0.0)


class _Histogram:
    """Bin b starts at 2 ** (b / _BINS_PER_DOUBLING) ps. A run's gaps are spread evenly from its first to its last."""

    def __init__(self, runs: Floats, earlier: "_Histogram | None") -> None:
        first, slope, steps, sequences = runs
        low, high = _bin_of(first), _bin_of(first + slope * (steps - 1)) + 1
        known = [earlier.start, earlier.start + len(earlier.counts)] if earlier else []
        ends = np.concatenate([low, high, np.array(known, dtype=np.int64)])
        self.start: int = int(ends.min())
        size = int(ends.max()) - self.start
        self.edges_ps = np.exp2((self.start + np.arange(size + 1)) / _BINS_PER_DOUBLING)
        low, high = low - self.start, high - self.start
        density = steps * sequences / (self.edges_ps[high] - self.edges_ps[low])
        changes = np.bincount(low, density, size + 1) - np.bincount(high, density, size + 1)
        self.counts: Floats = changes.cumsum()[:-1].clip(0) * np.diff(self.edges_ps)
        if earlier:
            self.counts[known[0] - self.start : known[1] - self.start] += earlier.counts

    def at_shares(self, shares: Floats) -> Floats:
        below = np.concatenate([[0.0], self.counts.cumsum()])
        return np.asarray(np.interp(shares * below[-1], below, self.edges_ps))


def _bin_of(gaps_ps: Floats) -> NDArray[np.int64]:
    return (np.log2(np.maximum(gaps_ps, 1)) * _BINS_PER_DOUBLING).astype(np.int64)
