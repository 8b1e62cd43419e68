"""One replica under a perfectly even load, by Little's law and with no simulation. It is the only queueing formula.

Real traffic is never even, so this is the most that a replica can do. Searches start from it and prune by it, and no
latency that is reported comes from it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from inferplan.physics.lockstep import hand_off_ps, prefill_steps
from inferplan.physics.replica import Chunk, PrefillPool, ReplicaSpec
from inferplan.physics.windows import Windows
from inferplan.units import PS_PER_S

_MOST_PROMPTS_IN_A_STEP = 32


@dataclass(frozen=True)
class MeanRequest:
    fresh_tokens: float  # of the prompt, to be computed
    cached_tokens: float
    output_tokens: float
    # These two are means over decode steps, in which long answers count for more.
    context_tokens: float
    final_tokens: float  # the prompt with its whole answer
    contexts: tuple[int, ...] = ()  # equally likely ones, where lengths differ; sliding windows cap each on its own

    @classmethod
    def of(cls, input_tokens: float, output_tokens: float, cached_tokens: float = 0) -> "MeanRequest":
        """Of requests that are all of one length."""
        context, final = input_tokens + output_tokens / 2, input_tokens + output_tokens
        return cls(input_tokens - cached_tokens, cached_tokens, output_tokens, context, final)


class PoolRates(NamedTuple):
    """The most requests a second that each part of a pooled fleet passes, for each decode replica."""

    prefill: float
    transfer: float
    decode: float


def prefill_rate(spec: ReplicaSpec, request: MeanRequest) -> float:
    """Requests a second, on a replica that only prefills and always has prompts waiting."""
    fresh, cached = max(1, round(request.fresh_tokens)), round(request.cached_tokens)
    rank = spec.limits.of_a_rank
    if rank.chunked_prefill and fresh > rank.max_batched_tokens:
        chunks = [(cached + (fresh - rank.max_batched_tokens) // 2, rank.max_batched_tokens)]
    else:
        chunks = [(cached, fresh)] * max(1, min(rank.max_num_seqs, rank.max_batched_tokens // fresh))
    chunks *= spec.limits.ranks
    prompts_per_s = sum(new for _, new in chunks) / fresh * PS_PER_S / spec.cost.step_ps(0, 0, chunks)
    return min(prompts_per_s, PS_PER_S / max(1, spec.cost.intake_ps(fresh + cached)))


def spare_rate(wait_s: float, share: float, burstiness: float) -> float:
    """The requests a second that a pool needs beyond its load, for only `share` of random arrivals to wait longer than
    `wait_s`. This is Kingman's approximation for a busy queue with even service times."""
    return -math.log(max(share, 1e-6)) / (2 * wait_s * burstiness)


class SteadyState:
    """`running` sequences are always in the batch, and each sits through one prompt for every member, unless a prefill
    pool computes those."""

    def __init__(self, spec: ReplicaSpec, request: MeanRequest) -> None:
        self._cost, self._limits, self._request = spec.cost, spec.limits, request
        self._spec, self._prefill = spec, spec.prefill
        # The decode steps of a request, with that of its first token.
        self._steps = request.output_tokens
        if spec.limits.verified_tokens > 1:
            self._steps = 1 + spec.limits.steps_for(request.output_tokens - 1)
        self._times: dict[int, tuple[float, float]] = {}

    @cached_property
    def pool_holds(self) -> int:
        """As the engine admits them. Cached tokens are taken to be shared with another running sequence."""
        limits, pool, request = self._limits, self._limits.of_a_rank.pool, self._request
        shares = limits.shares_blocks and (self._prefill is None or self._spec.caching.in_pool)
        shared_tokens = request.cached_tokens if shares else 0
        shared_tokens -= limits.reserved_tokens if limits.hand_off == "reserve" else 0
        if limits.reserves_answers:
            ends = [round(request.final_tokens - shared_tokens) - 1]
        else:
            # A sequence that is growing has half of its last block to spare, on average.
            steps = (step for step in (-1, 0, 1, 2) if step <= request.output_tokens)
            ends = [round(request.context_tokens - shared_tokens) + step * pool.block_tokens // 4 for step in steps]
        sizes = [pool.sequence_bytes(max(1, tokens)) for tokens in ends]
        return limits.ranks * max(1, pool.size_bytes * len(sizes) // max(1, sum(sizes)))

    @cached_property
    def most_running(self) -> int:
        """The token budget caps the batch too: it must leave room for the prompts that keep the batch full."""
        limits, request = self._limits, self._request
        fed = limits.max_batched_tokens * self._steps / (request.fresh_tokens + self._steps * limits.verified_tokens)
        if limits.policy == "sglang" or not limits.chunked_prefill or self._prefill:
            fed = limits.most_decoding
        return max(1, min(self.pool_holds, limits.max_num_seqs, limits.most_decoding, math.ceil(fed)))

    @cached_property
    def intake_rate(self) -> float:
        """The server parses and tokenizes one request at a time. With pools, this is what they can hand over."""
        if self._prefill:
            return min(self._supply(self._prefill))
        return PS_PER_S / max(1, self._cost.intake_ps(round(self._request.fresh_tokens + self._request.cached_tokens)))

    @property
    def pool_rates(self) -> PoolRates:
        assert self._prefill is not None
        return PoolRates(
            *self._supply(self._prefill), self.most_running / (self._steps * self._seconds(self.most_running)[0])
        )

    def _supply(self, prefill: PrefillPool) -> tuple[float, float]:
        """The rates of prefill and of transfer."""
        request, link = self._request, prefill.link
        cached = round(request.cached_tokens) if self._spec.caching.in_pool else 0
        size_bytes = self._limits.pool.moved_bytes(round(request.fresh_tokens + request.cached_tokens), cached)
        out_ports = float(prefill.ratio) * prefill.spec.limits.ranks
        port_ps = size_bytes * max(link.out_ps_per_byte / out_ports, link.in_ps_per_byte / self._limits.ranks)
        return float(prefill.ratio) * prefill_rate(prefill.spec, request), PS_PER_S / max(1.0, port_ps)

    @property
    def full_rate(self) -> float:
        return self.rate(self.most_running)

    @property
    def rate_with_a_queue(self) -> float:
        """A backlog can do better than an even load: prompts that wait are computed many to a step, which also keeps
        all pipeline stages and attention ranks busy."""
        running, request = self.most_running, self._request
        if self._prefill:
            return self.full_rate
        fresh = max(1, round(request.fresh_tokens))
        many = min(running, max(_MOST_PROMPTS_IN_A_STEP, self._limits.max_batched_tokens // fresh))
        step_s, prompt_s = self._step_and_prompt_s(running, [(round(request.cached_tokens), fresh)] * many)
        return max(self.full_rate, min(self.intake_rate, running / (self._steps * step_s + running * prompt_s)))

    def rate(self, running: int) -> float:
        """Requests a second."""
        step_s, prompt_s = self._seconds(running)
        return min(self.intake_rate, running / (self._steps * step_s + running * prompt_s))

    def running_at(self, rate: float) -> float:
        """The mean batch at so many requests a second. Below one, the share of the time that a request is there."""
        running = min(self.most_fed, 1 + self.largest(lambda running: self.rate(running) < rate))
        return running * min(1.0, rate / self.rate(running))

    def running_for(self, users: float, think_s: float) -> int:
        """The least batch that leaves no more of the users than are thinking."""
        fewer = self.largest(lambda running: running + self.rate(running) * think_s < users)
        return min(1 + fewer, self.most_fed)

    @cached_property
    def most_fed(self) -> int:
        """The largest batch that a prefill pool can keep up, or without one that the replica can hold."""
        unfed = self.largest(lambda running: self.rate(running) < self.intake_rate) if self._prefill else math.inf
        return int(min(self.most_running, 1 + unfed))

    def tpot_s(self, running: int) -> float:
        step_s, prompt_s = self._seconds(running)
        if self._limits.verified_tokens > 1 and self._request.output_tokens > 1:
            step_s *= (self._steps - 1) / (self._request.output_tokens - 1)
        return step_s + (running - 1) * prompt_s / self._request.output_tokens

    def prefill_s(self, running: int) -> float:
        """How long a prompt holds up the next. Short prompts share a step, but a long one fills several."""
        if self._prefill:
            return 1 / self.intake_rate
        step_s, prompt_s = self._seconds(running)
        return prompt_s + step_s * self._request.fresh_tokens / self._room(running)

    def prompt_s(self, running: int) -> float:
        """What one prompt adds to the steps that it joins."""
        return self._seconds(running)[1]

    def input_share(self, running: int) -> float:
        """Of the GPU's time."""
        return self._prefill.gpu_share if self._prefill else self.prompt_s(running) * self.rate(running)

    def alone_ttft_s(self, fresh_tokens: int) -> float:
        spec = self._spec.for_prompts
        prefill_ps = sum(
            times * spec.cost.step_ps(0, 0, chunks) for times, chunks in prefill_steps(spec.limits, 1, fresh_tokens, 0)
        )
        return (prefill_ps + (hand_off_ps(self._spec, fresh_tokens, 0) if self._prefill else 0)) / PS_PER_S

    def largest(self, holds: Callable[[int], bool]) -> int:
        """The largest batch for which `holds`, given that it does for all smaller ones. 0 if there is none."""
        low, high = 0, self.most_running
        middle = high
        while low < high:
            low, high = (middle, high) if holds(middle) else (low, middle - 1)
            middle = (low + high + 1) // 2
        return low

    def _room(self, running: int) -> int:
        """What decoding leaves of the token budget."""
        limits = self._limits
        return max(
            1, limits.max_batched_tokens - running * (1 if limits.policy == "sglang" else limits.verified_tokens)
        )

    def _seconds(self, running: int) -> tuple[float, float]:
        if running not in self._times:
            self._times[running] = self._step_and_prompt_s(running, self._chunks(running))
        return self._times[running]

    def _step_and_prompt_s(self, running: int, chunks: list[Chunk]) -> tuple[float, float]:
        """A decode step, and what a whole prompt adds when prompts come in such chunks."""
        context = round(running * self._request.context_tokens)
        windows = self._windows(running)
        step_ps = self._cost.step_ps(running, context, (), windows)
        if self._prefill:
            return step_ps / PS_PER_S, 0.0
        if self._limits.policy == "sglang":
            added_ps = self._cost.step_ps(0, 0, chunks)
        else:
            added_ps = max(0, self._cost.step_ps(running, context, chunks, windows) - step_ps)
        prompt_ps = added_ps * self._request.fresh_tokens / sum(new for _, new in chunks)
        return step_ps / PS_PER_S, prompt_ps / PS_PER_S

    def _windows(self, running: int) -> Windows | None:
        caps, contexts = self._cost.caps, self._request.contexts
        if not (caps and contexts):
            return None
        windows = Windows(caps)
        windows.tokens = [running * sum(min(each, cap) for each in contexts) // len(contexts) for cap in caps]
        return windows

    def _chunks(self, running: int) -> list[Chunk]:
        """The prompts of a typical step that has any: one, a part of one, or as many as arrive during a step."""
        request = self._request
        fresh, cached = max(1, round(request.fresh_tokens)), round(request.cached_tokens)
        ranks = self._limits.ranks
        room = max(1, self._room(running) // ranks)
        parts = -(-fresh // room)
        arriving = math.ceil(running * (parts if ranks > 1 else 1) / self._steps)
        if parts > 1:
            size = -(-fresh // parts)
            return [(cached + (fresh - size) // 2, size)] * min(arriving, ranks)
        whole = min(arriving, ranks * (room // fresh), _MOST_PROMPTS_IN_A_STEP)
        # Where more arrive than fit, the start of the next fills the step.
        fills = self._limits.chunked_prefill and ranks == 1 and arriving > whole == room // fresh and room % fresh
        return [(cached, fresh)] * whole + [(cached, room % fresh)] * bool(fills)
