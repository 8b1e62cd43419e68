"""The rule by which Kubernetes scales a fleet, and the record of what it did.

This is the HorizontalPodAutoscaler that KEDA makes for a Prometheus trigger, with Kubernetes's default behaviour.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from inferplan import settings, units
from inferplan.errors import InferplanError
from inferplan.notes import setting
from inferplan.records import Record, Row, Tabular, rows_of
from inferplan.workloads.arrays import Floats, Ints

PERIOD_S = 15
TOLERANCE = 0.1
STABILISATION_S = 300  # it shrinks only to the most that it has wanted in this time
GROWTH_REPLICAS = 4  # in one period it adds so many, or doubles, whichever is more
RATE_WINDOW_S = 60  # of the query
IDLE_INSTANCE_S = 600  # the cluster autoscaler keeps an empty node so long
WINDOW_PERIODS = RATE_WINDOW_S // PERIOD_S
_STEP_S = 60  # of a schedule
_Array = TypeVar("_Array", Ints, Floats)


@dataclass(frozen=True)
class Autoscaler(Record):
    """Keeps a replica for every `target_rate` requests a second: those that got a first token in the last minute, and
    those that wait."""

    min_replicas: int
    max_replicas: int
    target_rate: float
    cold_start_s: float | None = None  # from asking for a replica to its first request; None: by the model's size

    def __post_init__(self) -> None:
        for key in ("min_replicas", "max_replicas", "target_rate"):
            vars(self)[key] = settings.checked(key, getattr(self, key) or 0)
        vars(self)["cold_start_s"] = settings.checked("cold_start_s", self.cold_start_s)
        if self.min_replicas > self.max_replicas:
            message = f"{setting('min_replicas')} is {self.min_replicas:,}, above the most of {self.max_replicas:,}"
            raise InferplanError(f"{message} ({setting('max_replicas')})", argument="min_replicas")

    @property
    def scales(self) -> bool:
        return self.min_replicas < self.max_replicas

    @property
    def cold_periods(self) -> int:
        return math.ceil((self.cold_start_s or 0) / PERIOD_S)

    def describe(self) -> str:
        if not self.scales:
            return f"always {units.plural(self.max_replicas, 'replica')}"
        return f"{self.min_replicas:,} to {self.max_replicas:,} replicas, one for each {self.target_rate:g} requests/s"


def decisions(autoscaler: Autoscaler, rates: Iterable[float]) -> Iterator[int]:
    """The replicas to have after seeing each rate, a period apart. The fleet opens at what the first rate calls for."""
    least, most, target = autoscaler.min_replicas, autoscaler.max_replicas, autoscaler.target_rate
    low, high = 1 - TOLERANCE, 1 + TOLERANCE
    recent: deque[int] = deque(maxlen=STABILISATION_S // PERIOD_S)
    replicas = 0
    for rate in rates:
        load = rate / target
        wanted = replicas if low * replicas <= load <= high * replicas else math.ceil(load)
        recent.append(wanted)
        if not replicas:
            replicas = min(most, max(least, wanted))
        elif wanted > replicas:
            replicas = min(most, wanted, max(replicas + GROWTH_REPLICAS, 2 * replicas))
        elif wanted < replicas > least:
            replicas = min(replicas, max(least, max(recent)))
        yield replicas


def ready_of(replicas: Ints, cold_periods: int) -> Ints:
    """In each period. The newest replica is the first to go, so those are ready that have been wanted all the while."""
    return -highest(-replicas, cold_periods + 1)


@dataclass(frozen=True)
class Packing:
    """`replicas` share so many `instances`, which are billed together. One of the two is 1."""

    replicas: int
    instances: int

    def billed(self, replicas: Ints) -> Ints:
        """In each period, with the replicas on as few instances as hold them."""
        return highest(-(-replicas // self.replicas) * self.instances, IDLE_INSTANCE_S // PERIOD_S + 1)


@dataclass(frozen=True)
class Schedule(Tabular, Record):
    """A fleet over time. Each entry holds from its `time_s` for `step_s`."""

    time_s: tuple[float, ...] = field(repr=False)
    replicas: tuple[int, ...] = field(repr=False)  # with those that are still starting
    ready: tuple[int, ...] = field(repr=False)
    instances: tuple[int, ...] = field(repr=False)  # that are billed, with the empty ones not yet given back
    rate: tuple[float, ...] = field(repr=False)  # of arrivals
    step_s: float

    @classmethod
    def of(cls, replicas: Ints, rates: Floats, cold_periods: int, packing: Packing) -> "Schedule":
        """From the replicas and the rate in each period."""
        every = _STEP_S // PERIOD_S if len(replicas) >= _STEP_S else 1
        starts = np.arange(0, len(replicas), every)
        counts = (replicas, ready_of(replicas, cold_periods), packing.billed(replicas))
        means = np.add.reduceat(rates, starts) / np.diff(starts, append=len(rates))
        columns = (starts * float(PERIOD_S), *(each[starts] for each in counts), means.round(4))
        time_s, wanted, ready, instances, rate = (tuple(column.tolist()) for column in columns)
        return cls(time_s, wanted, ready, instances, rate, float(every * PERIOD_S))

    @property
    def duration_s(self) -> float:
        return len(self.time_s) * self.step_s

    @property
    def replica_hours(self) -> float:
        return sum(self.replicas) * self.step_s / 3600

    @property
    def mean_instances(self) -> float:
        return sum(self.instances) / len(self.instances)

    def __iter__(self) -> Iterator[Row]:
        return rows_of({name: getattr(self, name) for name in ("time_s", "replicas", "ready", "instances", "rate")})


def highest(values: _Array, width: int) -> _Array:
    """Of each value and the `width` - 1 before it."""
    most, covered = values.copy(), 1
    while covered < width:
        shift = min(covered, width - covered)
        most[shift:] = np.maximum(most[shift:], most[:-shift])
        covered += shift
    return most
