"""The gaps between tokens, kept as runs, and their exact percentiles."""

import math
from array import array

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


class TokenGaps:
    """Every decoding sequence sees the same gaps, and in a leap they lie on a line, so one run stands for them all."""

    def __init__(self) -> None:
        self._runs = array("d")

    def add(self, first_ps: int, slope_ps: int, steps: int, sequences: int) -> None:
        self._runs.fromlist([first_ps, slope_ps, steps, sequences])

    def runs(self) -> Floats:
        """Four rows: first gap, slope, steps and sequences."""
        return np.frombuffer(self._runs).reshape(-1, 4).T

    def count(self) -> int:
        _, _, steps, sequences = self.runs()
        return int((steps * sequences).sum())

    def mean_ps(self) -> float:
        first, slope, steps, sequences = self.runs()
        return float(((first + slope * (steps - 1) / 2) * steps * sequences).sum()) / self.count()

    def percentile_ps(self, percent: float) -> float:
        """Interpolated between ranks, as numpy does it."""
        rank = (self.count() - 1) * percent / 100
        low, high = self._at_rank(math.floor(rank)), self._at_rank(math.ceil(rank))
        return low + (high - low) * (rank % 1)

    def _at_rank(self, rank: int) -> int:
        """Bisect on the value, dropping the runs that lie wholly outside what is left of the range."""
        first, slope, steps, sequences = self.runs()
        last = first + slope * (steps - 1)
        slope = np.maximum(slope, 1e-18)  # a flat run is counted whole or not at all
        low, high = int(first.min()), int(last.max())
        while low < high:
            middle = (low + high) // 2
            within = np.minimum(np.floor((middle - first + 0.5) / slope) + 1, steps).clip(0)
            if (within * sequences).sum() > rank:
                high = middle
                keep = first <= middle
            else:
                low = middle + 1
                keep = last > middle
                rank -= int((steps * sequences)[~keep].sum())
            if not keep.all():
                first, slope, steps, sequences, last = (row[keep] for row in (first, slope, steps, sequences, last))
                low, high = max(low, int(first.min())), min(high, int(last.max()))
        return low
