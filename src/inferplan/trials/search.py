"""One monotone search, over replicas or over load."""

import math
from collections.abc import Callable


def fewest(
    passes: Callable[[int], bool], low: int, high: int, guess: float, tolerance: float, stride: float = 0
) -> int | None:
    """The least number from `low` to `high` that passes, given that all larger ones do. None if none does.

    It strides away from `guess` until one passes and one fails, and closes the gap to a share `tolerance`. The
    first stride is a share `stride`, or else twice the tolerance.
    """
    best, failed = None, False
    number, stride = round(min(max(guess, low), high)), max(stride, 2 * tolerance)
    while low <= high and (best is None or best - low + 1 > tolerance * abs(best)):
        step = max(1, math.ceil(abs(number) * stride))
        if passes(number):
            best, high, number = number, number - 1, number - step
        else:
            failed, low, number = True, number + 1, number + step
        number = (low + high) // 2 if failed and best is not None else min(max(number, low), high)
        stride *= 2
    return best


def most(passes: Callable[[int], bool], low: int, high: int, guess: float, tolerance: float) -> int | None:
    """The greatest number from `low` to `high` that passes, given that all smaller ones do."""
    found = fewest(lambda negated: passes(-negated), -high, -low, -guess, tolerance)
    return None if found is None else -found
