"""Where hosting meets an API's bill. That bill is a straight line in the volume, and hosting is a staircase: each step
takes a whole plan to find, so few are looked at.

Volumes are tokens a day, costs are USD a month, and `usd` is the API's monthly bill for each token a day. Two things
are taken as true: a larger volume never costs less, and k copies of a fleet carry k times its volume.
"""

import math
from dataclasses import dataclass, field
from typing import Protocol

from inferplan.records import Record

ROOM = 1.02  # fleets are sized to within 1%, so a narrower win than this is not counted on
# By this size, whole machines, bursts and spares add only a few percent to the cost of a token.
_HUGE_GPUS = 256
_HUGE_FOR_EACH_SPARE = 32
_PATIENCE = 3  # steps, before it is asked whether any fleet will ever win
_LARGER = 4
_SHORT_OF = 0.8  # of a volume that is worked out, and not sized
_EXACT_STEPS = 10
_STRIDE = 1.03  # each further step is at least so much longer than the last
_MOST_COPIES = 100


@dataclass(frozen=True)
class Step(Record):
    """A fleet that was sized for one volume."""

    tokens_per_day: float
    usd_per_month: float
    instance: str
    instances: int
    gpus: int


class Sizer(Protocol):
    def cheapest(self, volume: float, budget_usd: float = math.inf) -> Step | None:
        """A budget rules most fleets out by formula, which is far quicker than sizing them."""

    def like(self, step: Step, volume: float) -> Step | None:
        """Only on the instance of `step`, which is quicker too."""


@dataclass
class Staircase:
    sizer: Sizer
    usd: float
    most: float  # the largest volume that can be planned for
    spares: int = 0
    steps: list[Step] = field(default_factory=list)  # those that are known
    looked_to: float = 0.0  # the largest volume that was tried
    _huge: Step | None = None

    def first_win(self, least_usd: float, *, promising: bool) -> Step | None:
        """The fleet that breaks even first. No fleet costs less than `least_usd`. A win is `promising` if a fleet
        that is kept full beats the API.

        If the fleet for a volume costs more than the API, nothing wins until the API's bill has grown to that cost.
        So the search goes on from there. Only where the two run so close that this creeps does it take longer strides.
        """
        volume, tries = least_usd / self.usd, 0
        while (volume := self._past_losses(volume)) * ROOM <= self.most:
            if (step := self._known_to_carry(volume) or self._size(volume * ROOM)) is None:
                break
            if self._breaks_even_by(step, volume):
                return step
            tries += 1
            if tries == (_PATIENCE if promising else 1) and not self._ever_wins(step, promising):
                return None
            volume = max(self._least_even_after(step), volume * ROOM * _STRIDE ** max(0, tries - _EXACT_STEPS))
        else:
            self.looked_to = self.most
        return min(filter(self.wins, self.steps), key=self.even_at, default=None)

    def lasting_win(self, first: Step) -> float | None:
        """A volume above which hosting is always cheaper. It errs high, since it rests on a few fleets."""
        even = self.even_at(first)
        for factor in (2, 4):
            if (self._covered_from() or math.inf) > factor / 2 * even * ROOM and factor * even <= self.most:
                self.steps += filter(None, [self.sizer.like(first, factor * even)])
        covered = self._covered_from()
        return covered and max(covered, even)

    def even_at(self, step: Step) -> float:
        return step.usd_per_month / self.usd

    def wins(self, step: Step) -> bool:
        return self.even_at(step) <= step.tokens_per_day

    def _ever_wins(self, last: Step, promising: bool) -> bool:
        """A huge fleet is slow to size, so a merely larger one is tried first."""
        larger = min(self.most, _LARGER * last.tokens_per_day)
        if promising and not any(map(self.wins, self.steps)):
            self.steps += filter(None, [self.sizer.like(last, larger)])
        if any(map(self.wins, self.steps)):
            return True
        times = max(_LARGER, _HUGE_GPUS / last.gpus, _HUGE_FOR_EACH_SPARE * self.spares)
        huge = min(self.most, last.tokens_per_day * times)
        self._huge = self._size(huge, self.usd * huge)
        return self._huge is not None

    def _least_even_after(self, loser: Step) -> float:
        """What a fleet costs beyond a huge one's price for its tokens, larger fleets cost too, but for the rounding up
        to a whole instance. Their tokens have to save that much."""
        even = self.even_at(loser)
        if self._huge is None or (share := self.even_at(self._huge) / self._huge.tokens_per_day) >= 1:
            return even
        overhead = even * (1 - 1 / loser.instances) - share * loser.tokens_per_day
        return max(even, min(_SHORT_OF * overhead / (1 - share), self.even_at(self._huge)))

    def _breaks_even_by(self, step: Step, volume: float) -> bool:
        return self.even_at(step) <= volume * (1 + 1e-9)

    def _size(self, volume: float, budget_usd: float = math.inf) -> Step | None:
        self.looked_to = max(self.looked_to, volume)
        if step := self.sizer.cheapest(volume, budget_usd):
            self.steps.append(step)
        return step

    def _past_losses(self, volume: float) -> float:
        for step in sorted(self.steps, key=lambda step: step.tokens_per_day):
            if step.tokens_per_day <= volume * ROOM:
                volume = max(volume, self.even_at(step))
        return volume

    def _known_to_carry(self, volume: float) -> Step | None:
        large = (step for step in self.steps if step.tokens_per_day >= volume * ROOM)
        return next((step for step in large if self._breaks_even_by(step, volume)), None)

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
