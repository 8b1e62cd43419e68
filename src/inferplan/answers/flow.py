"""One replica under a perfectly even load, by Little's law and with no simulation.

Real traffic is never even, so this is the most that a replica can do. Searches start from it and prune by it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from inferplan.physics.contract import Chunk, Limits, StepCost
from inferplan.physics.lockstep import prefill_steps
from inferplan.units import PS_PER_S

_MOST_PROMPTS_IN_A_STEP = 32


@dataclass(frozen=True)
class MeanRequest:
    fresh_tokens: float  # of the prompt, to be computed
    cached_tokens: float
    output_tokens: float
    context_tokens: float  # the mean over decode steps, in which long answers count for more

    @classmethod
    def of(cls, input_tokens: int, output_tokens: int) -> "MeanRequest":
        return cls(input_tokens, 0, output_tokens, input_tokens + output_tokens / 2)


class Flow:
    """`running` sequences are always in the batch, and each sits through one prompt for every member."""

    def __init__(self, cost: StepCost, limits: Limits, request: MeanRequest) -> None:
        self._cost, self._limits, self._request = cost, limits, request
        self._times: dict[int, tuple[float, float]] = {}

    @cached_property
    def pool_holds(self) -> int:
        """Cached tokens are taken to be shared with another running sequence."""
        pool, request = self._limits.pool, self._request
        own_tokens = max(1, round(request.context_tokens - request.cached_tokens))
        # A sequence that is growing has half of its last block to spare, on average.
        ends = (own_tokens + step * pool.block_tokens // 4 for step in (-1, 0, 1, 2) if step <= request.output_tokens)
        sizes = [pool.sequence_bytes(max(1, tokens)) for tokens in ends]
        return max(1, pool.size_bytes * len(sizes) // max(1, sum(sizes)))

    @cached_property
    def most_running(self) -> int:
        """The token budget caps the batch too: it must leave room for the prompts that keep the batch full."""
        limits, request = self._limits, self._request
        fed = limits.max_batched_tokens * request.output_tokens / (request.fresh_tokens + request.output_tokens)
        if limits.policy == "sglang" or not limits.chunked_prefill:
            fed = limits.max_batched_tokens
        return max(1, min(self.pool_holds, limits.max_num_seqs, math.ceil(fed)))

    @cached_property
    def intake_rate(self) -> float:
        """The server parses and tokenizes one request at a time."""
        return PS_PER_S / max(1, self._cost.intake_ps(round(self._request.fresh_tokens + self._request.cached_tokens)))

    def rate(self, running: int) -> float:
        """Requests a second."""
        step_s, prompt_s = self._seconds(running)
        return min(self.intake_rate, running / (self._request.output_tokens * step_s + running * prompt_s))

    def tpot_s(self, running: int) -> float:
        step_s, prompt_s = self._seconds(running)
        return step_s + (running - 1) * prompt_s / self._request.output_tokens

    def prefill_s(self, running: int) -> float:
        """How long a prompt holds up the next. Short prompts share a step, but a long one fills several."""
        step_s, prompt_s = self._seconds(running)
        room = max(1, self._limits.max_batched_tokens - running)
        return prompt_s + step_s * self._request.fresh_tokens / room

    def prompt_s(self, running: int) -> float:
        """What one prompt adds to the steps that it joins."""
        return self._seconds(running)[1]

    def input_share(self, running: int) -> float:
        """Of the GPU's time."""
        return self.prompt_s(running) * self.rate(running)

    def alone_ttft_s(self, fresh_tokens: int) -> float:
        steps = prefill_steps(self._limits.max_batched_tokens, 1, fresh_tokens, 0)
        return sum(times * self._cost.step_ps(0, 0, chunks) for times, chunks in steps) / PS_PER_S

    def largest(self, holds: Callable[[int], bool]) -> int:
        """The largest batch for which `holds`, given that it does for all smaller ones. 0 if there is none."""
        low, high = 0, self.most_running
        middle = high
        while low < high:
            low, high = (middle, high) if holds(middle) else (low, middle - 1)
            middle = (low + high + 1) // 2
        return low

    def _seconds(self, running: int) -> tuple[float, float]:
        """A decode step, and a prompt."""
        if running not in self._times:
            request, context = self._request, round(running * self._request.context_tokens)
            step_ps = self._cost.step_ps(running, context, ())
            chunks = self._chunks(running)
            if self._limits.policy == "sglang":
                added_ps = self._cost.step_ps(0, 0, chunks)
            else:
                added_ps = max(0, self._cost.step_ps(running, context, chunks) - step_ps)
            prompt_ps = added_ps * request.fresh_tokens / sum(new for _, new in chunks)
            self._times[running] = step_ps / PS_PER_S, prompt_ps / PS_PER_S
        return self._times[running]

    def _chunks(self, running: int) -> list[Chunk]:
        """The prompts of a typical step that has any: one, a part of one, or as many as arrive during a step."""
        request = self._request
        fresh, cached = max(1, round(request.fresh_tokens)), round(request.cached_tokens)
        room = max(1, self._limits.max_batched_tokens - running)
        if fresh > room:
            size = -(-fresh // -(-fresh // room))
            return [(cached + (fresh - size) // 2, size)]
        arriving = math.ceil(running / request.output_tokens)
        return [(cached, fresh)] * min(arriving, room // fresh, _MOST_PROMPTS_IN_A_STEP)
