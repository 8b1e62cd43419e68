"""How a benchmark's client turned its requests into the figures that it reports."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from inferplan.simulator.gaps import Floats
from inferplan.simulator.outcomes import Outcomes
from inferplan.units import PS_PER_S

LATENCIES: tuple[str, ...] = ("tpot_ms", "ttft_ms", "tpot_tail_ms", "ttft_tail_ms")
_BAND = 0.8  # the requests near a percentile reach this share of the way to the slowest, and as far the other way


@dataclass(frozen=True)
class Counting:
    centre: float | None = None  # the percentile that `tpot_ms` and `ttft_ms` are; None for the mean
    tail: float = 99  # the one that `tpot_tail_ms` and `ttft_tail_ms` are
    from_s: float = 0  # earlier arrivals were a warm-up
    cut_off: bool = False  # the run ended at its last arrival, and unfinished requests were dropped
    by_tokens: bool = False  # mean TPOT counts each request by its answer's length

    def figure(self, outcomes: Outcomes, metric: str) -> float | None:
        values, counted = self._values(outcomes, metric)
        if not counted.any():
            return None
        if percentile := self._percentile(metric):
            return float(np.percentile(values[counted], percentile))
        return float(np.average(values[counted], weights=self.shares(outcomes, metric)[counted]))

    def shares(self, outcomes: Outcomes, metric: str) -> Floats:
        """What each request counts for in the figure, of 1 in all. A percentile is made by the requests near it."""
        values, counted = self._values(outcomes, metric)
        if percentile := self._percentile(metric):
            reach = _BAND * (100 - percentile)
            low = np.percentile(values[counted], max(0, percentile - reach), method="lower")
            high = np.percentile(values[counted], percentile + reach, method="higher")
            counted &= (low <= values) & (values <= high)
        shares = counted * (outcomes.output_tokens if self.by_tokens and metric == "tpot_ms" else 1)
        return np.asarray(shares / shares.sum(), dtype=np.float64)

    def _percentile(self, metric: str) -> float | None:
        return self.tail if "tail" in metric else self.centre

    def _values(self, outcomes: Outcomes, metric: str) -> tuple[Floats, NDArray[np.bool_]]:
        counted = outcomes.completed & (outcomes.arrival_ps >= self.from_s * PS_PER_S)
        if self.cut_off:
            counted &= outcomes.finish_ps <= outcomes.arrival_ps.max()
        if metric.startswith("ttft"):
            return outcomes.ttft_ms, counted
        return outcomes.tpot_ms, counted & (outcomes.output_tokens > 1)
