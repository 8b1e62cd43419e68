"""Drawing requests from a description."""

import math
from typing import TYPE_CHECKING

import numpy as np

from inferplan.workloads.arrays import Floats, Ints
from inferplan.workloads.request import Piece, Request
from inferplan.workloads.sharing import Draw, chat_prompts, interleave, pick_documents

if TYPE_CHECKING:
    from inferplan.workloads.workload import Workload

# One random stream each, so that changing one aspect of a load leaves the others as they were.
_ARRIVALS, _INPUTS, _OUTPUTS, _SHARING, _ORDER = range(5)


def generate(workload: "Workload") -> list[Request]:
    def stream(number: int) -> np.random.Generator:
        return np.random.default_rng([workload.seed, number])

    times = arrivals(workload.count, workload.rate, workload.burstiness, stream(_ARRIVALS)).tolist()
    draw = _draw(workload, stream(_INPUTS), stream(_OUTPUTS), stream(_SHARING))
    if draw.chats[-1] == len(times) - 1:
        return list(map(Request, times, draw.inputs.tolist(), draw.outputs.tolist(), draw.openings))
    order, chats = interleave(draw.chats, _open_chats(workload), stream(_ORDER) if workload.rate else None)
    prompts, output_ids = chat_prompts(draw, chats)
    inputs, outputs = draw.inputs.tolist(), draw.outputs.tolist()
    return [
        Request(time, inputs[index], outputs[index], prompts[index], output_ids[index])
        for time, index in zip(times, order.tolist(), strict=True)
    ]


def arrivals(count: int, rate: float | None, burstiness: float, rng: np.random.Generator) -> Floats:
    """As `vllm bench serve` draws them: gamma gaps, one before the first request, scaled to end at count / rate."""
    if rate is None:
        return np.zeros(count)
    gaps = np.ones(count) if math.isinf(burstiness) else rng.gamma(burstiness, size=count)
    times = np.cumsum(np.maximum(gaps, 1e-300))  # a very bursty draw can underflow to zero
    scaled: Floats = times / times[-1] * (count / rate)
    return scaled


def _open_chats(workload: "Workload") -> int:
    if workload.rate:
        return round(workload.rate * workload.turn_gap_s)  # Little's law
    # A job sends every first turn before any second one.
    return workload.users or workload.count


def _draw(
    workload: "Workload", input_rng: np.random.Generator, output_rng: np.random.Generator, rng: np.random.Generator
) -> Draw:
    count = workload.count
    own = _uniform(workload.own_token_range, count, input_rng)
    outputs = _uniform(workload.output_token_range, count, output_rng)
    chats = np.arange(count) // workload.turns
    if workload.prompts_per_group:
        return _repeated_prompts(workload, own, outputs, rng)

    openings, first_free_id = _openings(workload, int(chats[-1]) + 1, rng)
    inputs = workload.shared_tokens + own
    if workload.turns > 1:
        before = np.cumsum(own + outputs) - (own + outputs)
        inputs += before - before[chats * workload.turns]
        openings = [openings[chat] for chat in chats.tolist()]
    return Draw(inputs, outputs, chats, openings, first_free_id)


def _uniform(bounds: tuple[int, int], count: int, rng: np.random.Generator) -> Ints:
    return rng.integers(*bounds, size=count, endpoint=True)


def _openings(workload: "Workload", count: int, rng: np.random.Generator) -> tuple[list[tuple[Piece, ...]], int]:
    """Ids: 0 is the system prompt, then come the groups' prefixes, then the documents."""
    openings = [_system(workload)] * count
    if workload.prefix_tokens:
        groups = rng.integers(workload.prefix_groups, size=count).tolist()
        by_group = {group: _prefix(workload, group) for group in set(groups)}
        openings = [by_group[group] for group in groups]
    first_document = 1 + workload.prefix_groups
    if workload.documents:
        picks = pick_documents(np.full(count, workload.documents), workload.document_pool, workload.document_skew, rng)
        pieces: dict[int, Piece] = {}
        openings = [
            (*opening, *(pieces.setdefault(rank, (first_document + rank, workload.document_tokens)) for rank in ranks))
            for opening, ranks in zip(openings, picks, strict=True)
        ]
    return openings, first_document + workload.document_pool


def _repeated_prompts(workload: "Workload", own: Ints, outputs: Ints, rng: np.random.Generator) -> Draw:
    """Each group has a few fixed prompts, which come again word for word."""
    groups, per_group = workload.prefix_groups, workload.prompts_per_group
    asked, first, which = np.unique(
        rng.integers(groups * per_group, size=len(own)), return_index=True, return_inverse=True
    )
    prompts = [
        (*_prefix(workload, prompt // per_group), (1 + groups + prompt, tokens))
        for prompt, tokens in zip(asked.tolist(), own[first].tolist(), strict=True)
    ]
    openings = [prompts[index] for index in which.tolist()]
    inputs = workload.shared_tokens + own[first][which]
    return Draw(inputs, outputs, np.arange(len(own)), openings, 1 + groups * (1 + per_group))


def _system(workload: "Workload") -> tuple[Piece, ...]:
    return ((0, workload.system_tokens),) if workload.system_tokens else ()


def _prefix(workload: "Workload", group: int) -> tuple[Piece, ...]:
    return (*_system(workload), (1 + group, workload.prefix_tokens)) if workload.prefix_tokens else _system(workload)
