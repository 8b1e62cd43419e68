"""A rate that varies with time."""

from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import accumulate
from statistics import fmean
from typing import NamedTuple

from inferplan.records import Record


class Stretch(NamedTuple):
    start_s: float
    duration_s: float
    rate: float  # its mean


@dataclass(frozen=True)
class RateCurve(Record):
    """Requests a second, in steps of `step_s` that start at `times_s`. A step of which nothing is known is absent."""

    times_s: tuple[float, ...] = field(hash=False, repr=False)
    rates: tuple[float, ...] = field(hash=False, repr=False)
    step_s: float

    @property
    def mean(self) -> float:
        return fmean(self.rates)

    @property
    def duration_s(self) -> float:
        """From its start to its end, with any gaps."""
        return self.times_s[-1] + self.step_s - self.times_s[0]

    def stretches(self, duration_s: float) -> list[Stretch]:
        """One from each step on, of about that length and with no gap. If there is none so long, the single steps."""
        steps = min(max(1, round(duration_s / self.step_s)), len(self.rates))
        sums, times = list(accumulate(self.rates, initial=0.0)), self.times_s
        whole = [
            Stretch(times[at], steps * self.step_s, (sums[at + steps] - sums[at]) / steps)
            for at in range(len(times) - steps + 1)
            if times[at + steps - 1] - times[at] < (steps - 0.5) * self.step_s
        ]
        return whole or self.stretches(self.step_s)

    def busiest(self, duration_s: float) -> Stretch:
        return max(self.stretches(duration_s), key=lambda stretch: stretch.rate)

    def rate_over(self, start_s: float, duration_s: float) -> float:
        first, last = (bisect_left(self.times_s, time - self.step_s / 2) for time in (start_s, start_s + duration_s))
        return fmean(self.rates[first:last])
