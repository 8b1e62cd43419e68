"""What a workload's requests are like in the long run, from a sample of them."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import fmean

import numpy as np

from inferplan.physics.steady_state import MeanRequest
from inferplan.workloads import Request, Workload

_SAMPLE = 2400
_MOST_SAMPLED = 20_000
_CONTEXT_BINS = 24
_TURN_GAPS = 3  # a chat's next turn has nearly always come within so many mean gaps
_DRAWS = 5  # after so many draws for each, 99% of the prefixes or documents have been seen


@dataclass(frozen=True, eq=False)
class RequestSample:
    """It leaves out requests that are longer than the context, unless all are. Caches are taken to have no limit."""

    mean: MeanRequest
    fresh_tokens: list[int]  # of each prompt
    output_tokens: list[int]
    rejected_share: float


def sample_of(workload: Workload, reuse: str, context: float) -> RequestSample:
    if not (workload.is_trace or workload.is_job):
        # What requests share does not depend on the load, and at this one a sample spans many turns of a chat.
        workload = replace(workload, rate=1.0, users=None, requests=None, burstiness=1.0, turn_gap_s=30.0)
    return _sample(workload, reuse, context if context < workload.longest_tokens else math.inf)


@lru_cache(maxsize=8)
def _sample(workload: Workload, reuse: str, context: float) -> RequestSample:
    if workload.is_trace or workload.is_job:
        history, count = 0, min(workload.count, _MOST_SAMPLED if workload.has_sharing else _SAMPLE)
    else:
        history, count = min(reuse_horizon(workload), _MOST_SAMPLED), _SAMPLE
    if workload.is_replay and workload.count > count:
        workload = replace(workload, rate=None, users=1)  # with no times to keep, the sample spans the whole log
    requests = workload.with_load(requests=history + count).generate()
    drawn = list(zip(requests, _fresh_tokens(requests, reuse), strict=True))[history:]
    served = [(each, fresh) for each, fresh in drawn if each.input_tokens + each.output_tokens <= context]
    inputs = [min(each.input_tokens, context) for each, _ in served or drawn]
    outputs = [int(min(each.output_tokens, context)) for each, _ in served or drawn]
    fresh = [int(min(tokens, context)) for _, tokens in served or drawn]
    prompt_tokens, answer_tokens = fmean(inputs, outputs), fmean(outputs, outputs)
    mean = MeanRequest(
        fresh_tokens=fmean(fresh),
        cached_tokens=fmean(inputs) - fmean(fresh),
        output_tokens=fmean(outputs),
        context_tokens=prompt_tokens + answer_tokens / 2,
        final_tokens=prompt_tokens + answer_tokens,
        contexts=_contexts(inputs, outputs),
    )
    return RequestSample(mean, fresh, outputs, 1 - len(served) / len(drawn))


def _contexts(inputs: list[float], outputs: list[int]) -> tuple[int, ...]:
    """Quantiles of the context over all decode steps."""
    prompts, answers = np.array(inputs), np.array(outputs)
    ends = np.cumsum(answers)
    steps = (np.arange(_SAMPLE) + 0.5) / _SAMPLE * ends[-1]
    request = np.searchsorted(ends, steps)
    contexts = np.sort(prompts[request] + answers[request] - (ends[request] - steps))
    return tuple(contexts.reshape(_CONTEXT_BINS, -1).mean(axis=1).astype(int).tolist())


def reuse_horizon(workload: Workload) -> int:
    """After so many requests, a cache with no limit has nearly all that later ones will find in it."""
    if not workload.has_sharing:
        return 0
    apart = workload.users or (workload.rate or 0) * workload.turn_gap_s
    prefixes = workload.prefix_groups * max(1, workload.prompts_per_group)
    documents = workload.document_pool / max(1, workload.documents)
    return math.ceil(max(_TURN_GAPS * apart * workload.has_chats, _DRAWS * max(prefixes, documents, 20)))


def _fresh_tokens(requests: list[Request], reuse: str) -> list[int]:
    """What each prompt would have to compute."""
    if reuse == "off":
        return [request.input_tokens for request in requests]
    seen: set[int] = set()
    fresh = []
    for request in requests:
        key, cached = 0, request.cached_tokens
        for content, tokens in request.pieces:
            key = hash((key if reuse == "prefix" else 0, content))
            cached += tokens if key in seen else 0
            seen.add(key)
        if request.output_id is not None:
            seen.add(hash((key if reuse == "prefix" else 0, request.output_id)))
        fresh.append(max(1, request.input_tokens - cached))
    return fresh
