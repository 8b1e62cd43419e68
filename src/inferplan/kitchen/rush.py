"""The orders of a shift. They come from a fixed seed, so every player gets the same."""

import math
import random
from dataclasses import dataclass
from itertools import cycle
from typing import NamedTuple

from inferplan.workloads.request import Request

SHIFT_S = 60
CLEARING_S = 5
_LAST_ORDERS_S = 50
_QUIET_SHARE = 0.35  # of the peak rate, when the doors open
_ENDLESS_ORDERS = 400  # several times what the made-up GPU can cook in a shift
_SEED = 7


class Dish(NamedTuple):
    input_tokens: int
    output_tokens: int
    last_order_s: float = _LAST_ORDERS_S  # earlier for one that takes long, so that it can be done by closing


class Party(NamedTuple):
    """A crowd that has the kitchen to itself: nobody else orders from CLEARING_S before it until as long after."""

    dish: Dish
    rate: float  # orders a second
    from_s: float
    until_s: float

    def shuts_out(self, at_s: float) -> bool:
        return self.from_s - CLEARING_S < at_s < self.until_s + CLEARING_S

    def holds_kitchen(self, at_s: float) -> bool:
        return self.from_s <= at_s and self.shuts_out(at_s)


@dataclass(frozen=True)
class Rush:
    """Dishes are ordered in the turn of the menu, with lengths within `spread` of the menu's."""

    menu: tuple[Dish, ...]
    peak_rate: float | None  # orders a second; None for a line that never ends
    spread: float = 0.2
    party: Party | None = None  # with one, the other orders keep to the peak rate

    def orders(self) -> list[Request]:
        draw = random.Random(_SEED)
        if not (self.party and self.peak_rate):
            return self._swelling(draw)
        party, (dish,) = self.party, self.menu
        others = self._even(draw, dish, self.peak_rate, 0, dish.last_order_s)
        crowd = self._even(draw, party.dish, party.rate, party.from_s, party.until_s)
        kept = (order for order in others if not party.shuts_out(order.arrival_s))
        return sorted([*kept, *crowd], key=lambda order: order.arrival_s)

    def _even(self, draw: random.Random, dish: Dish, rate: float, from_s: float, until_s: float) -> list[Request]:
        return [self._order(draw, dish, from_s + place / rate) for place in range(int((until_s - from_s) * rate) + 1)]

    def _order(self, draw: random.Random, dish: Dish, at_s: float) -> Request:
        lengths = [max(1, round(tokens * draw.uniform(1 - self.spread, 1 + self.spread))) for tokens in dish[:2]]
        return Request(at_s, lengths[0], lengths[1])

    def _swelling(self, draw: random.Random) -> list[Request]:
        orders: list[Request] = []
        now_s = 0.0
        for dish in cycle(self.menu):
            order = self._order(draw, dish, now_s)
            if now_s <= dish.last_order_s:
                orders.append(order)
            if self.peak_rate is not None:
                swell = _QUIET_SHARE + (1 - _QUIET_SHARE) * math.sin(math.pi * now_s / SHIFT_S)
                now_s += draw.uniform(0.2, 1.8) / (self.peak_rate * swell)
            if now_s > _LAST_ORDERS_S or (self.peak_rate is None and len(orders) == _ENDLESS_ORDERS):
                break
        return orders
