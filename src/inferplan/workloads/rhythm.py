"""How a workload's rate rises and falls over a day or a week."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from inferplan import units
from inferplan.errors import InferplanError
from inferplan.notes import Note
from inferplan.workloads.arrays import Floats, collector_paused
from inferplan.workloads.curve import RateCurve
from inferplan.workloads.request import Request

MOST_DAYS = 62
LEAST_STEP_S = 60  # quicker swings are bursts, which no autoscaler follows
_COUNTED_STEP_S = 300
_LONGEST_COUNTED_STEP_S = 3600
_LEAST_IN_A_STEP = 100  # requests, for chance to move its rate by no more than a tenth


@dataclass(frozen=True)
class Rhythm:
    """Requests a second at the source's own scale, each for `step_s`. After the last step it starts again."""

    name: str
    rates: tuple[float, ...] = field(hash=False, repr=False)
    step_s: float
    notes: tuple[Note, ...] = ()
    stated: str | None = None  # as a command would give it
    path: Path | None = None

    def __post_init__(self) -> None:
        if not any(self.rates):
            raise InferplanError(f"{self.name} has no requests at any time", argument="curve")

    @classmethod
    def of_totals(cls, name: str, edges_s: Floats, totals: Floats, step_s: float) -> "Rhythm":
        """From the requests that have come by each of `edges_s`, at an even pace in between."""
        span_s = float(edges_s[-1] - edges_s[0])
        if span_s > MOST_DAYS * 86_400:
            message = f"{name} lasts {span_s / 86_400:,.0f} days, over the limit of {MOST_DAYS}; cut out a week or so"
            raise InferplanError(message, argument="curve")
        steps = max(1, round(span_s / step_s))
        step_s = span_s / steps
        counts = np.diff(np.interp(edges_s[0] + step_s * np.arange(steps + 1), edges_s, totals))
        return cls(name, tuple(float(f"{count / step_s:.9g}") for count in counts.clip(0)), step_s)

    @classmethod
    def of_arrivals(cls, name: str, times_s: Floats, weights: Floats | None = None) -> "Rhythm":
        """In steps of five minutes, or longer ones where so few requests come that chance would pass for a shape."""
        if not (span_s := float(times_s[-1] - times_s[0])):
            raise InferplanError(f"{name} has no arrival times, so it gives no rate over time", argument="curve")
        enough = math.ceil(_LEAST_IN_A_STEP * span_s / len(times_s) / _COUNTED_STEP_S)
        totals = np.cumsum(np.ones(len(times_s)) if weights is None else weights)
        return cls.of_totals(name, times_s, totals, min(_COUNTED_STEP_S * enough, _LONGEST_COUNTED_STEP_S))

    @classmethod
    def of_record(cls, name: str, curve: RateCurve) -> "Rhythm":
        """A step of which nothing is known keeps the rate before it."""
        edges_s = np.array([*curve.times_s, curve.times_s[-1] + curve.step_s])
        totals = np.cumsum([0, *(np.diff(edges_s) * curve.rates)])
        return cls.of_totals(name, edges_s, totals, max(curve.step_s, _COUNTED_STEP_S))

    @cached_property
    def mean(self) -> float:
        return math.fsum(self.rates) / len(self.rates)

    @property
    def peak(self) -> float:
        """Over the mean."""
        return round(max(self.rates) / self.mean, 6)

    @property
    def duration_s(self) -> float:
        return len(self.rates) * self.step_s

    def describe(self, rate: float) -> str:
        low, high = (units.figure(each(self.rates) * rate / self.mean) for each in (min, max))
        return f"{low} to {high} requests/s over {units.duration(1000 * self.duration_s)} ({self.name})"

    def notes_at(self, rate: float) -> tuple[Note, ...]:
        """A file that is played at another mean than its own says so."""
        if self.stated in ("daily", "recorded") or math.isclose(rate, self.mean, rel_tol=0.005):
            return self.notes
        text = f"{self.name} averages {units.figure(self.mean)} requests/s, and is scaled to {units.figure(rate)}."
        return (*self.notes, Note("scaled_curve", text))

    def at_mean(self, rate: float) -> RateCurve:
        times_s = tuple(at * self.step_s for at in range(len(self.rates)))
        return RateCurve(times_s, tuple(each * rate / self.mean for each in self.rates), self.step_s)

    def shares(self, period_s: float) -> Floats:
        """The rate over the mean, in each period of that length."""
        ends_s = period_s * np.arange(max(1, round(self.duration_s / period_s)) + 1)
        return np.asarray(np.diff(np.interp(ends_s, self._edges_s, self._even_s)) / period_s)

    @collector_paused()
    def follow(self, requests: list[Request]) -> list[Request]:
        """Moves requests that arrive at an even rate, in place."""
        times_s = np.array([request.arrival_s for request in requests])
        laps = np.maximum(np.ceil(times_s / self.duration_s - 1e-9) - 1, 0)
        within_s = np.interp(times_s - laps * self.duration_s, self._even_s, self._edges_s)
        within_s = within_s.clip(max=self.duration_s - 1e-6)  # the last one would open another lap
        for at, time_s in enumerate((laps * self.duration_s + within_s).tolist()):
            requests[at] = Request(time_s, *requests[at][1:])
        return requests

    @property
    def _edges_s(self) -> Floats:
        return self.step_s * np.arange(len(self.rates) + 1.0)

    @property
    def _even_s(self) -> Floats:
        """When the mean rate would have brought as many requests as have come by each edge."""
        return np.asarray(np.cumsum([0, *self.rates]) * (self.step_s / self.mean))
