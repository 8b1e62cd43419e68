"""All that the simulator knows of the physics: a replica's limits, its caches, and the time that a step takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Protocol

from inferplan.physics.windows import Windows

# Prompt tokens computed in one step for one request: (tokens already in its cache, new tokens).
Chunk = tuple[int, int]

# CacheBlend computes the first layer in full, and the second's projections, to find the tokens that are furthest off.
_FULL_LAYERS = 1.15
# Choosing those tokens, and moving every token's keys into place, as a share of computing a token afresh.
# benchmarks/cacheblend.py fits it to the gain that the CacheBlend paper reports.
_CHOOSING_SHARE = 0.15
# Some texts are easier to draft than others: a request takes up to this share more or fewer rounds. An assumption.
_ROUNDS_SPREAD = 0.2


class StepCost(Protocol):
    """Step times in whole picoseconds, so that sums are exact. `context` is summed over the decoding sequences,
    and counts the token that each feeds in during the step. Without `windows` they are taken to be of one length.
    Under speculative decoding a step is a whole round.

    With `all_tokens`, which is what all attention ranks put in a step, the other arguments are those of the busiest
    rank. Without it they are the whole replica's, and the ranks are taken to share them as evenly as they can."""

    @property
    def caps(self) -> tuple[int, ...]:
        """The sizes of the model's sliding windows, from the smallest."""

    def decode_line(
        self, decoding: int, context: int, windows: Windows | None = None, all_tokens: int = 0
    ) -> tuple[int, int, int]:
        """(first, slope, steps): decode-only step j from now takes first + slope * j, for j < steps.

        In step j the context is `context + decoding * j`. `first` is at least 1, `slope` at least 0, `steps` at
        least 1, and the line gives exactly what `step_ps` gives for each of those steps. With `windows`, the caller
        must also end the line where a sequence reaches a cap.
        """

    def step_ps(
        self, decoding: int, context: int, chunks: Sequence[Chunk], windows: Windows | None = None, all_tokens: int = 0
    ) -> int:
        """One step that decodes and computes the chunks."""

    def intake_ps(self, input_tokens: int) -> int:
        """Parsing and tokenizing. A replica does it for one request at a time, before the scheduler sees that one."""

    def front_end_ps(self, number: int = 0) -> int:
        """HTTP and streaming: a delay that a client waits on top, and that holds up nobody else. It differs with the
        request's `number`, and that of number 0 is the mean."""


@dataclass(frozen=True)
class Pool:
    """The KV pool of a replica, and what a sequence takes of it, in the bytes of one GPU."""

    size_bytes: int
    block_tokens: int
    full_bytes_per_token: int  # of the layers that keep every token
    window_bytes_per_token: int = 0  # of the layers that keep only `window_tokens`
    window_tokens: int = 0
    state_bytes: int = 0  # recurrent state, per sequence
    lookahead_bytes: int = 0  # per sequence, for drafted tokens: a slot and a recurrent state each

    @property
    def bytes_per_token(self) -> int:
        return self.full_bytes_per_token + self.window_bytes_per_token

    def sequence_bytes(self, tokens: int) -> int:
        """What a decoding sequence holds, in whole blocks. A window straddles one block more than its size."""
        blocks = -(-tokens // self.block_tokens)
        per_token = blocks * self.full_bytes_per_token
        if self.window_bytes_per_token:
            per_token += min(blocks, -(-self.window_tokens // self.block_tokens) + 1) * self.window_bytes_per_token
        return per_token * self.block_tokens + self.state_bytes + self.lookahead_bytes

    def moved_bytes(self, tokens: int, cached_tokens: int) -> int:
        """What another replica has to send of a prompt."""
        return self.sequence_bytes(tokens) - self.lookahead_bytes - cached_tokens * self.full_bytes_per_token


@dataclass(frozen=True)
class Limits:
    """Everything that the scheduler needs to know of one replica. The first three are sums over its attention ranks."""

    pool: Pool
    max_num_seqs: int
    max_batched_tokens: int
    max_model_len: int
    policy: str = "vllm"  # whose rules: vllm, sglang, trtllm or llama.cpp
    chunked_prefill: bool = True
    admit_whole_prompt: bool = True  # False: only the first chunk has to fit, as in older vLLM
    overlap: bool = False  # the next step is planned while one runs, so an arrival misses a step
    static_batching: bool = False
    reserve_scale: float = 1.0  # of what SGLang sets aside for answers
    verified_tokens: int = 1  # of the budget, for each decoding sequence: its last token and those drafted after it
    acceptance_length: float = 1.0  # the tokens that it gets of those, on average
    ranks: int = 1
    hand_off: str | None = None  # on a replica that only decodes, the engine's order of events
    reserved_tokens: int = 512  # that SGLang then sets aside for each answer

    @cached_property
    def of_a_rank(self) -> "Limits":
        pool = replace(self.pool, size_bytes=self.pool.size_bytes // self.ranks)
        sequences, budget = max(1, self.max_num_seqs // self.ranks), max(1, self.max_batched_tokens // self.ranks)
        return replace(self, pool=pool, max_num_seqs=sequences, max_batched_tokens=budget, ranks=1)

    @property
    def most_decoding(self) -> int:
        """The sequences that the token budget has room for. SGLang does not count drafted tokens against it."""
        counted = 1 if self.policy == "sglang" and not self.static_batching else self.verified_tokens
        return self.ranks * max(1, self.max_batched_tokens // self.ranks // counted)

    @property
    def rounds_spread(self) -> float:
        """How far a request's rounds per token lie from the mean, at most. A round yields 1 to `verified_tokens`."""
        mean = 1 / self.acceptance_length
        return min(_ROUNDS_SPREAD * mean, 1 - mean, mean - 1 / self.verified_tokens)

    def steps_for(self, tokens: float) -> float:
        """The mean number of decode steps that yield so many tokens. A request's last round counts whole."""
        mean, reach = tokens / self.acceptance_length, tokens * self.rounds_spread
        if reach < 1e-6:
            return mean if self.acceptance_length == 1 else math.ceil(mean)
        return (_area_under_ceiling(mean + reach) - _area_under_ceiling(mean - reach)) / (2 * reach)

    @property
    def shares_blocks(self) -> bool:
        """Whether running requests with the same prefix hold one copy of it. llama.cpp's slots each have their own."""
        return self.policy != "llama.cpp"

    @property
    def reserves_answers(self) -> bool:
        """Whether a request is admitted only once there is room for its whole answer."""
        return self.static_batching or self.policy in ("trtllm", "llama.cpp")


def _area_under_ceiling(end: float) -> float:
    """The integral of ceil(x) from 0."""
    whole = math.floor(end)
    return (whole + 1) * (end - whole / 2)


@dataclass(frozen=True)
class Tier:
    capacity_tokens: int
    load_ps_per_token: int


@dataclass(frozen=True)
class Caching:
    """What a replica reuses. Blending reuses only what its tiers hold."""

    reuse: str = "prefix"  # off, prefix, blend or blend-first-miss
    tiers: tuple[Tier, ...] = ()  # fastest first
    recompute_share: float = 0.15
    layers: int = 32
    choosing_share: float = _CHOOSING_SHARE

    @property
    def blends(self) -> bool:
        return self.reuse in ("blend", "blend-first-miss")

    @property
    def in_pool(self) -> bool:
        """LMCache's in-process blending, which stops at the first miss, needs the engine's own prefix cache off."""
        return self.reuse in ("prefix", "blend")

    @property
    def blend_work_share(self) -> float:
        """What a blended token costs, as a share of computing it afresh."""
        full = min(_FULL_LAYERS, self.layers)
        return min(1.0, self.choosing_share + (full + (self.layers - full) * self.recompute_share) / self.layers)


@dataclass(frozen=True)
class ReplicaSpec:
    limits: Limits
    cost: StepCost
    caching: Caching = Caching()
    prefill: "PrefillPool | None" = None  # if it has one, this replica only decodes

    @property
    def for_prompts(self) -> "ReplicaSpec":
        """The replica that computes and caches them."""
        return self.prefill.spec if self.prefill else self


@dataclass(frozen=True)
class Link:
    """The way of a prompt's KV between pools. Each attention rank has a port, and the times are for each byte that one
    decode GPU holds."""

    latency_ps: int = 0
    out_ps_per_byte: float = 0.0
    in_ps_per_byte: float = 0.0


@dataclass(frozen=True)
class PrefillPool:
    spec: ReplicaSpec
    ratio: Fraction  # of its replicas to the decode ones, so that a part of a fleet has its part of them
    link: Link = Link()
    gpu_share: float = 0.5  # of both pools' GPUs

    def replicas_for(self, decode_replicas: int) -> int:
        return math.ceil(self.ratio * decode_replicas)
