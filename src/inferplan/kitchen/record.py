"""What is noted of a run: a sample and a frame at each tick, and each order's fate."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from inferplan.kitchen.stove import Settings

TICKS_PER_S = 10

# What becomes of an order.
SERVED, WALKED_OUT, TOO_SLOW, UNFINISHED = "served", "walked-out", "too-slow", "unfinished"


class Fate(NamedTuple):
    kind: str
    tick: int
    tok_s: float | None  # from its first token to its last, if it got several


class Sample(NamedTuple):
    """The step in progress at one tick."""

    settings: Settings  # that it was scheduled under, which a later change leaves as they were
    cooking: int
    waiting: int
    holdup: str | None
    kv_gib: float
    tokens: float = 0  # that the step makes, with guesses at each order's mean
    step_ms: float = 0.0
    weights_ms: float = 0.0  # what it would take for one order with no context
    cache_ms: float = 0.0  # what the others and their contexts add
    guess_ms: float = 0.0  # what drafting and checking guesses add; the rest of the step computes prompts
    tokens_each: float = 1.0  # that the step gives an order
    gain: float = 1.0  # how many times as fast guessing makes the orders that are past their prompts


class Stretch:
    """Means over some ticks. A tick falls in a long step more often than in a short one, so a mean over steps weighs
    each sample by the inverse of its step's time."""

    def __init__(self, samples: Iterable[Sample]) -> None:
        self.samples = list(samples)
        self.busy = [sample for sample in self.samples if sample.cooking]
        self._steps = sum(1 / sample.step_ms for sample in self.busy)

    def per_step(self, field: str) -> float:
        if not self.busy:
            return 0.0
        total: float = sum(getattr(sample, field) / sample.step_ms for sample in self.busy)
        return total / self._steps

    @property
    def seconds(self) -> float:
        return len(self.samples) / TICKS_PER_S

    @property
    def steps_per_s(self) -> float:
        """While cooking."""
        return 1000 * self._steps / len(self.busy) if self.busy else 0.0

    @property
    def tok_s(self) -> float:
        """While cooking."""
        return self.per_step("tokens") * self.steps_per_s

    @property
    def diner_tok_s(self) -> float:
        return self.per_step("tokens_each") * self.steps_per_s

    def held_s(self, holdup: str) -> float:
        return sum(sample.holdup == holdup for sample in self.samples) / TICKS_PER_S


class Pan(NamedTuple):
    order: int
    tokens: int
    kv_gib: float
    time_left: float | None  # the share, where an order must be served in time


class Ticket(NamedTuple):
    order: int
    patience: float  # the share that is left


@dataclass(frozen=True)
class Frame:
    """All that a page shows at one tick. Speeds are means over the last second, or the last few."""

    stove: int  # a place in the run's list
    pans: list[Pan | None]  # one for each burner
    line: list[Ticket]  # its head
    cooking: int
    waiting: int
    served: int
    lost: int
    holdup: str | None
    status: str
    news: str  # of the bus party
    kv_gib: float
    step_parts_ms: tuple[float, float, float, float]  # weights, cache, prompts, guesses
    step_ms: float
    tok_s: float
    diner_tok_s: float
    usd_per_m: float | None  # of the shift so far
