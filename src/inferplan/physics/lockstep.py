"""A batch of equal sequences that prefill together and then decode together, with no queue."""

from inferplan.physics.cost import Cost
from inferplan.physics.replica import Chunk, Limits, ReplicaSpec

_MOST_STEPS_PRICED = 97  # a longer prefill is sampled; a prime, so as not to fall in step with the prompts


def prefill_steps(limits: Limits, batch: int, input_tokens: int, cached_tokens: int) -> list[tuple[float, list[Chunk]]]:
    """The chunks of each step, and how many steps it stands for. Attention ranks take their prompts side by side."""
    budget, busy = limits.of_a_rank.max_batched_tokens, min(batch, limits.ranks)
    steps = _steps_of_a_rank(budget, -(-batch // limits.ranks), input_tokens, cached_tokens)
    return [(times, chunks * busy) for times, chunks in steps]


def _steps_of_a_rank(budget: int, batch: int, input_tokens: int, cached_tokens: int) -> list[tuple[float, list[Chunk]]]:
    full_steps, rest = divmod(batch * input_tokens, budget)
    priced = min(full_steps, _MOST_STEPS_PRICED)
    starts = (int((index + 0.5) * full_steps / priced) * budget for index in range(priced))
    steps = [(full_steps / priced, _chunks(first, budget, input_tokens, cached_tokens)) for first in starts]
    if rest:
        steps.append((1.0, _chunks(full_steps * budget, rest, input_tokens, cached_tokens)))
    return steps


def _chunks(first: int, tokens: int, input_tokens: int, cached_tokens: int) -> list[Chunk]:
    """`tokens` tokens from the prompts laid end to end, starting at `first`."""
    chunks, done = [], first % input_tokens
    while tokens:
        new = min(tokens, input_tokens - done)
        chunks.append((cached_tokens + done, new))
        tokens, done = tokens - new, 0
    return chunks


def hand_off_ps(decode: ReplicaSpec, prompt_tokens: int, cached_tokens: int) -> int:
    """From the end of a lone prompt on a prefill replica to its first token on a decode one."""
    assert decode.prefill is not None
    link, order = decode.prefill.link, decode.limits.hand_off
    size_bytes = decode.limits.pool.moved_bytes(prompt_tokens, cached_tokens if decode.caching.in_pool else 0)
    whole_ps = moving_ps = round(size_bytes * max(link.out_ps_per_byte, link.in_ps_per_byte))
    if order == "reserve":
        prefill = decode.prefill.spec
        steps = prefill_steps(prefill.limits, 1, prompt_tokens - cached_tokens, cached_tokens)
        prefill_ps = round(sum(times * prefill.cost.step_ps(0, 0, chunks) for times, chunks in steps))
        moving_ps = max(whole_ps - prefill_ps, whole_ps * steps[-1][1][0][1] // prompt_tokens)
    return link.latency_ps + moving_ps + (decode.cost.step_ps(1, prompt_tokens, ()) if order == "recompute" else 0)


def ps_per_token(cost: Cost, limits: Limits, batch: int, prompt_tokens: int, tokens: int) -> float:
    """The mean over so many tokens after the first. Rounds of speculation are fewer, about the same mean context."""
    steps = limits.steps_for(tokens)
    priced = round(steps)
    return decode_ps(cost, batch, prompt_tokens + (tokens - priced) // 2, priced) / tokens * (steps / priced)


def decode_ps(cost: Cost, batch: int, prompt_tokens: int, steps: int) -> int:
    """The time of `steps` decode steps that follow prompts of this length."""
    total, context = 0, batch * (prompt_tokens + 1)
    while steps:
        first, slope, valid = cost.decode_line(batch, context)
        taken = min(steps, valid)
        total += first * taken + slope * taken * (taken - 1) // 2
        steps, context = steps - taken, context + batch * taken
    return total
