"""The lengths that a synthetic load can draw."""

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from inferplan.workloads.workload import Workload


def shared_tokens(workload: "Workload") -> int:
    return workload.system_tokens + workload.prefix_tokens + workload.documents * workload.document_tokens


def least_input(workload: "Workload") -> int:
    """The mean prompt if each turn adds a single token of its own."""
    return shared_tokens(workload) + math.ceil(1 + (workload.output_tokens + 1) * (workload.turns - 1) / 2)


def own_range(workload: "Workload") -> tuple[int, int]:
    """The new text of a turn. Turn k holds k of these and k - 1 answers, and the turns average `input_tokens`."""
    answers = workload.output_tokens * (workload.turns - 1) / 2
    mean = (workload.input_tokens - shared_tokens(workload) - answers) * 2 / (workload.turns + 1)
    return _token_range(round(mean), workload.spread)


def output_range(workload: "Workload") -> tuple[int, int]:
    return _token_range(workload.output_tokens, workload.spread)


def longest(workload: "Workload") -> tuple[int, int]:
    """The longest prompt, and the longest prompt with its answer."""
    output = output_range(workload)[1]
    tokens = shared_tokens(workload) + workload.turns * (own_range(workload)[1] + output)
    return tokens - output, tokens


def _token_range(mean: int, spread: float) -> tuple[int, int]:
    """As `vllm bench serve` rounds it. The inner rounding keeps 1000 * 1.1 from becoming 1101."""
    return max(1, math.floor(round(mean * (1 - spread), 6))), math.ceil(round(mean * (1 + spread), 6))
