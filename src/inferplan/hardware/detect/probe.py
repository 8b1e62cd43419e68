"""A script that prints the CPU's read bandwidth in GB/s and its FP32 arithmetic in TFLOPS, in about a second."""

import sys
import time
from collections.abc import Callable

import numpy as np

_BUDGET_S = 0.3
_WIDTH = 4096
_SIDE = 1536


def fastest_s(work: Callable[[], object]) -> float:
    """The best of several tries, since other programs can only slow one down."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < _BUDGET_S:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def main(buffer_mib: int) -> None:
    # A matrix too large for the caches, times a vector: what a decode step does.
    weights = np.ones((buffer_mib * 2**20 // 4 // _WIDTH, _WIDTH), np.float32)
    vector = np.ones(_WIDTH, np.float32)
    square = np.ones((_SIDE, _SIDE), np.float32)
    read_gb_s = weights.nbytes / fastest_s(lambda: weights @ vector) / 1e9
    tflops = 2 * _SIDE**3 / fastest_s(lambda: square @ square) / 1e12
    print(f"{read_gb_s:.3g} {tflops:.3g}")


if __name__ == "__main__":
    main(int(sys.argv[1]))
