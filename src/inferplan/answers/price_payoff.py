"""At what loads speculative decoding pays: the same users, on a replica with it and on one without."""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise

from inferplan import units
from inferplan.answers.break_even import DOES_NOT_PAY, MAY_NOT_PAY, PAYS, verdict_of
from inferplan.answers.price_points import Bench
from inferplan.records import Record

_PRECISION = 0.05  # of the users at which a verdict changes
_APART = 1.2  # two loads closer than this would say the same
_THROUGHOUT = {
    PAYS: "pays at every load that fits",
    MAY_NOT_PAY: "may not pay: at every load that fits, it is close to breaking even",
    DOES_NOT_PAY: "does not pay at any load that fits",
}


@dataclass(frozen=True)
class SpeedUp(Record):
    users: int
    speed_up: float  # the mean time of a whole answer without speculation, over that with it. Waiting counts
    verdict: str  # "pays", "may not pay" or "does not pay"


@dataclass(frozen=True)
class Payoff(Record):
    loads: tuple[SpeedUp, ...]  # from one user until both replicas are full, and closely where the verdict changes
    pays_up_to_users: int  # every load up to this one pays; 0 if one user does not
    break_even_users: int | None  # the fewest whom it makes no faster
    summary: str

    def describe(self) -> str:
        return self.summary


def payoff_of(speculating: Bench, plain: Bench) -> Payoff:
    def speed_up(users: int) -> float:
        return plain.answer_ms(users) / speculating.answer_ms(users)

    tried = _both_grids(speculating, plain)
    for judge in (lambda users: verdict_of(speed_up(users)), lambda users: speed_up(users) > 1):
        tried = [1, *(users for fewer, more in pairwise(tried) for users in _closed_in(fewer, more, judge))]
    deployment = speculating.started.deployment
    # One user in all has a replica to itself, as does each of as many users as there are replicas.
    in_all = {1: 1} | {users * speculating.parts: users for users in tried}
    loads = tuple(SpeedUp(users, speed_up(own), verdict_of(speed_up(own))) for users, own in in_all.items())
    ends = [list(run)[-1] for _, run in groupby(loads, lambda load: load.verdict)]
    even = next((load.users for load in loads if load.speed_up <= 1), None)
    summary = f"At {deployment.acceptance_length:.1f} tokens a round, {_summary(loads[0], ends, even)}"
    return Payoff(loads, ends[0].users if ends[0].verdict == PAYS else 0, even, summary)


def _both_grids(speculating: Bench, plain: Bench) -> list[int]:
    """One's loads, whose runs are made already, and those of the other that lie beyond."""
    fewer, more = sorted((speculating.grid, plain.grid), key=max)
    return sorted({*fewer, *(users for users in more if users > _APART * fewer[-1]), more[-1]})


def _closed_in(fewer: int, more: int, judge: Callable[[int], Hashable]) -> Iterator[int]:
    """`more`, after the loads that it takes to find where the judgement changes on the way from `fewer`."""
    if more - fewer <= max(1, _PRECISION * fewer) or judge(fewer) == judge(more):
        yield more
        return
    middle = max(fewer + 1, math.isqrt(fewer * more))
    yield from _closed_in(fewer, middle, judge)
    yield from _closed_in(middle, more, judge)


def _summary(alone: SpeedUp, ends: list[SpeedUp], even: int | None) -> str:
    """`ends` has the last load of each verdict in turn."""
    *first, last = ends
    if first:
        spans = [f"{end.verdict} up to {units.plural(end.users, 'user')}" for end in first]
        loads = f"{', '.join(spans)}, and {last.verdict} with more"
    else:
        loads = _THROUGHOUT[last.verdict]
    speed = f"Alone, a user's answer comes {units.figure(alone.speed_up)} times as fast as without it"
    if even and even > 1:
        speed += f"; with {even:,} users, no faster"
    return f"speculative decoding {loads}. {speed}."
