"""Working with requests by the million. Only modules that are imported late may import this one."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


def listed(lengths: Ints) -> list[int]:
    """As `tolist`, but in a long list equal lengths are one object, which saves a third of a request's memory."""
    top = int(lengths.max())
    values: list[int] = (np.arange(top + 1).astype(object)[lengths] if top < len(lengths) else lengths).tolist()
    return values


@contextmanager
def collector_paused() -> Iterator[None]:
    """Millions of new tuples hold no cycles, yet searching them for cycles would take longer than making them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
