"""A replica that serves only mean requests, by formula. It is rough, so no latency that is reported comes from it."""

from inferplan.physics.contract import Limits, StepCost
from inferplan.units import PS_PER_S

_MANY_PROMPTS = 32


class Typical:
    def __init__(
        self, limits: Limits, cost: StepCost, *, input_tokens: float, output_tokens: float, cached_tokens: float
    ) -> None:
        prompt = min(limits.max_model_len, round(input_tokens))
        cached = min(round(cached_tokens), prompt - 1)
        self._cost = cost
        self._budget = limits.max_batched_tokens
        self._output = min(limits.max_model_len, output_tokens)
        self._context = prompt + int(self._output / 2)
        self._chunk = (cached, prompt - cached)
        held_bytes = max(1, limits.pool.sequence_bytes(self._context - cached))
        self.most_running = max(1, min(limits.max_num_seqs, limits.pool.size_bytes // held_bytes))

    def rate(self, running: int, together: int = 1) -> float:
        """Requests a second, with `running` always in the batch. Each sits through one prompt for every member,
        and prompts are computed `together` at a time."""
        step_ps = self._cost.step_ps(running, running * self._context, ())
        prompt_ps = self._cost.step_ps(running, running * self._context, [self._chunk] * together) - step_ps
        return running * PS_PER_S / (self._output * step_ps + running * max(0, prompt_ps) / together)

    def capacity(self) -> float:
        """Requests a second at best. Pipeline stages and attention ranks need several prompts to keep them all busy."""
        many = min(self.most_running, max(_MANY_PROMPTS, self._budget // self._chunk[1]))
        return max(self.rate(self.most_running), self.rate(self.most_running, many))

    def running(self, rate: float, users: float = 0, think_s: float = 0) -> int:
        """The least batch that serves `rate`, or else that leaves no more users than are thinking (Little's law)."""
        low, high = 1, self.most_running
        while low < high:
            middle = (low + high) // 2
            served = self.rate(middle)
            if middle + served * think_s >= users if users else served >= rate:
                high = middle
            else:
                low = middle + 1
        return low
