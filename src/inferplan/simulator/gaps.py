"""The gaps between tokens, kept as runs, and their exact percentiles."""

import struct

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
_pack_run = struct.Struct("4d").pack


class TokenGaps:
    """Every decoding sequence sees the same gaps, and in a leap they lie on a line, so one run stands for them all."""

    def __init__(self) -> None:
        self._runs = bytearray()

    def add(self, first_ps: int, slope_ps: int, steps: int, sequences: int) -> None:
        self._runs += _pack_run(first_ps, slope_ps, steps, sequences)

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
        rank, fraction = divmod((self.count() - 1) * percent / 100, 1)
        value = self._at_rank(int(rank))
        first, slope, steps, sequences = self.runs()
        within = _steps_within(value, first, slope, steps)
        if not fraction or (within * sequences).sum() > rank + 1:
            return value
        following = (first + slope * within)[within < steps].min()
        return float(value + (following - value) * fraction)

    def _at_rank(self, rank: int) -> int:
        """Bisect on the value, dropping the runs that lie wholly outside what is left of the range."""
        first, slope, steps, sequences = self.runs()
        last = first + slope * (steps - 1)
        low, high = int(first.min()), int(last.max())
        while low < high:
            middle = (low + high) // 2
            if (_steps_within(middle, first, slope, steps) * sequences).sum() > rank:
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


def _steps_within(limit_ps: int, first: Floats, slope: Floats, steps: Floats) -> Floats:
    """How many gaps of each run are at most `limit_ps`. A flat run counts whole or not at all."""
    reach = np.ceil((limit_ps + 0.5 - first) / np.maximum(slope, 1e-18))
    return np.maximum(np.minimum(reach, steps), 0.0)
