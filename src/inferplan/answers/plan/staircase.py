"""Where hosting meets an API's bill. That bill is a straight line in the volume, and hosting is a staircase: each step
takes a whole plan to find, so few are looked at.

Volumes are tokens a day, costs are USD a month, and `usd` is the API's monthly bill for each token a day. Two things
are taken as true: a larger volume never costs less, and k copies of a fleet carry k times its volume.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from inferplan.records import Record

ROOM = 1.02  # fleets are sized to within 1%, so a narrower win than this is not counted on
_HUGE_GPUS = 1024  # by now, whole machines, spares and bursts hardly add to the cost of a token
_EXACT_STEPS = 6
_STRIDE = 1.03  # each further step is at least so much longer than the last
_MOST_COPIES = 100


@dataclass(frozen=True)
class Step(Record):
    """The cheapest fleet for one volume."""

    tokens_per_day: float
    usd_per_month: float
    instance: str
    instances: int
    gpus: int


@dataclass
class Staircase:
    sized_for: Callable[[float], Step | None]
    usd: float
    most: float  # the largest volume that can be planned for
    steps: list[Step] = field(default_factory=list)  # those that are known

    def first_win(self, least_usd: float) -> Step | None:
        """The fleet that breaks even first. No fleet costs less than `least_usd`.

        If the fleet for a volume costs more than the API, nothing wins until the API's bill has grown to that cost.
        So the search goes on from there, and passes over no win. Only where the two run so close that this creeps
        does it take longer strides.
        """
        volume, tries, tried_huge = least_usd / self.usd, 0, False
        while (volume := self._past_losses(volume)) * ROOM <= self.most:
            step = self._known_to_carry(volume) or self._size(volume * ROOM)
            if step is None:
                break
            if self.even_at(step) <= volume * (1 + 1e-9):
                return step
            if not tried_huge and not any(map(self.wins, self.steps)):
                tried_huge, huge = True, self._huge(step)
                if huge and not self.wins(huge):
                    return None
            tries += 1
            volume = max(self.even_at(step), volume * _STRIDE ** max(0, tries - _EXACT_STEPS))
        if not tried_huge and not any(step.tokens_per_day >= self.most for step in self.steps):
            self._size(self.most)  # to show how far apart the two stay
        return min(filter(self.wins, self.steps), key=self.even_at, default=None)

    def lasting_win(self, first: Step) -> float | None:
        """A volume above which hosting is always cheaper. It errs high, since it rests on a few fleets."""
        even = self.even_at(first)
        for factor in (2, 4):
            if (self._covered_from() or math.inf) > factor / 2 * even * ROOM and factor * even <= self.most:
                self._size(factor * even)
        covered = self._covered_from()
        return covered and max(covered, even)

    def even_at(self, step: Step) -> float:
        return step.usd_per_month / self.usd

    def wins(self, step: Step) -> bool:
        return self.even_at(step) <= step.tokens_per_day

    def _size(self, volume: float) -> Step | None:
        if step := self.sized_for(volume):
            self.steps.append(step)
        return step

    def _past_losses(self, volume: float) -> float:
        for step in sorted(self.steps, key=lambda step: step.tokens_per_day):
            if step.tokens_per_day <= volume * ROOM:
                volume = max(volume, self.even_at(step))
        return volume

    def _known_to_carry(self, volume: float) -> Step | None:
        large = (step for step in self.steps if step.tokens_per_day >= volume * ROOM)
        return next((step for step in large if self.even_at(step) <= volume * (1 + 1e-9)), None)

    def _huge(self, small: Step) -> Step | None:
        volume = min(self.most, small.tokens_per_day * max(4, _HUGE_GPUS / small.gpus))
        return self._size(volume)

    def _covered_from(self) -> float | None:
        """k copies of a fleet win from k times its break-even to k times its volume. For a large enough k, each such
        stretch meets the next."""
        winners = [(even, step.tokens_per_day) for step in self.steps if (even := self.even_at(step))]
        winners = [(even, volume) for even, volume in winners if even * ROOM <= volume * (1 + 1e-9)]
        if not winners:
            return None
        start = min(math.ceil(even / (volume - even)) * even for even, volume in winners)
        stretches = [(k * even, k * volume) for even, volume in winners for k in range(1, _MOST_COPIES)]
        for low, high in sorted(stretches, reverse=True):
            if low < start <= high:
                start = low
        return start
