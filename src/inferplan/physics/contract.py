"""What the physics hands to the simulator: a replica's limits, and the time that a step takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

# Prompt tokens computed in one step for one request: (tokens already in its cache, new tokens).
Chunk = tuple[int, int]


class StepCost(Protocol):
    """Step times in whole picoseconds, so that sums are exact. `context` is summed over the decoding sequences,
    and counts the token that each feeds in during the step."""

    def decode_line(self, decoding: int, context: int) -> tuple[int, int, int]:
        """(first, slope, steps): decode-only step j from now takes first + slope * j, for j < steps.

        In step j the context is `context + decoding * j`. `first` is at least 1, `slope` at least 0, `steps` at
        least 1, and the line gives exactly what `step_ps` gives for each of those steps.
        """

    def step_ps(self, decoding: int, context: int, chunks: Sequence[Chunk]) -> int:
        """One step that decodes and computes the chunks."""

    def intake_ps(self, input_tokens: int) -> int:
        """Parsing and tokenizing. A replica does it for one request at a time, before the scheduler sees that one."""

    def front_end_ps(self, input_tokens: int) -> int:
        """HTTP and streaming: a delay that a client waits on top, and that holds up nobody else."""


@dataclass(frozen=True)
class Pool:
    """The KV pool of a replica, and what a sequence takes of it, in the bytes of one GPU."""

    size_bytes: int
    block_tokens: int
    full_bytes_per_token: int  # of the layers that keep every token
    window_bytes_per_token: int = 0  # of the layers that keep only `window_tokens`
    window_tokens: int = 0
    state_bytes: int = 0  # recurrent state, per sequence

    def sequence_bytes(self, tokens: int) -> int:
        """What a decoding sequence holds, in whole blocks. A window straddles one block more than its size."""
        blocks = -(-tokens // self.block_tokens)
        per_token = blocks * self.full_bytes_per_token
        if self.window_bytes_per_token:
            per_token += min(blocks, -(-self.window_tokens // self.block_tokens) + 1) * self.window_bytes_per_token
        return per_token * self.block_tokens + self.state_bytes


@dataclass(frozen=True)
class Limits:
    """Everything that the scheduler needs to know of one replica."""

    pool: Pool
    max_num_seqs: int
    max_batched_tokens: int
    max_model_len: int
    policy: str = "vllm"  # whose rules: vllm, sglang, trtllm or llama.cpp
    chunked_prefill: bool = True
    admit_whole_prompt: bool = True  # False: only the first chunk has to fit, as in older vLLM
    overlap: bool = False  # the next step is planned while one runs, so an arrival misses a step
    static_batching: bool = False
