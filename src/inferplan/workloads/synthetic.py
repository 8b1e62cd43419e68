"""Drawing requests from a description."""

import math
from collections.abc import Iterable
from functools import lru_cache
from itertools import repeat

import numpy as np

from inferplan.workloads.arrays import Ints, collector_paused, listed
from inferplan.workloads.arrivals import Arrivals
from inferplan.workloads.presets import Preset
from inferplan.workloads.request import Piece, Request
from inferplan.workloads.shape import Shape
from inferplan.workloads.sharing import Draw, chat_prompts, in_mid_flow, pick_documents, take_turns

# One random stream each, so that changing one aspect of a load leaves the others as they were.
_ARRIVALS, _INPUTS, _OUTPUTS, _SHARING, _ORDER = range(5)
_MOST_KEPT = 200_000  # requests: a search wants the same lengths at one load after another


@collector_paused()
def generate(source: Shape | Preset, arrivals: Arrivals, *, rescaled: bool) -> list[Request]:
    count, seed = arrivals.count, arrivals.seed
    times = arrival_times(arrivals, rescaled=rescaled)
    draw = (_remembered if count <= _MOST_KEPT else _drawn)(source, count, seed)
    if draw.chats[-1] == count - 1:
        return _requests(times, draw.inputs, draw.outputs, draw.openings, repeat(None))
    if arrivals.rate or (arrivals.users and not rescaled):
        apart = arrivals.users or round((arrivals.rate or 0) * arrivals.turn_gap_s)
        order, chats = in_mid_flow(draw.chats, apart, _stream(seed, _ORDER))
    else:
        # A job sends every first turn before any second one.
        order, chats = take_turns(draw.chats, arrivals.users or count), draw.chats
    prompts, output_ids = chat_prompts(draw, chats)
    places = order.tolist()
    texts = map(prompts.__getitem__, places), map(output_ids.__getitem__, places)
    return _requests(times, draw.inputs[order], draw.outputs[order], *texts)


def _requests(
    times: list[float], inputs: Ints, outputs: Ints, prompts: Iterable[tuple[Piece, ...]], ids: Iterable[int | None]
) -> list[Request]:
    """A named tuple's own constructor is Python, and would take twice as long."""
    rows = zip(times, listed(inputs), listed(outputs), prompts, ids, repeat(0), strict=False)
    return list(map(tuple.__new__, repeat(Request), rows))


def _drawn(source: Shape | Preset, count: int, seed: int) -> Draw:
    return _draw(source, count, seed) if isinstance(source, Shape) else _draw_preset(source, count, seed)


_remembered = lru_cache(maxsize=4)(_drawn)


def arrival_times(arrivals: Arrivals, *, rescaled: bool) -> list[float]:
    """Gamma gaps, one before the first request. `vllm bench serve` rescales them to end at exactly count / rate, which
    takes out the chance that a whole run is busier than the mean."""
    count, burstiness = arrivals.count, arrivals.burstiness
    if arrivals.rate is None:
        return [0.0] * count
    gaps = np.ones(count) if math.isinf(burstiness) else _stream(arrivals.seed, _ARRIVALS).gamma(burstiness, size=count)
    ends = np.cumsum(np.maximum(gaps, 1e-300))  # a very bursty draw can underflow to zero
    whole = ends[-1] if rescaled or math.isinf(burstiness) else count * burstiness
    times: list[float] = (ends / whole * (count / arrivals.rate)).tolist()
    return times


def _stream(seed: int, number: int) -> np.random.Generator:
    return np.random.default_rng([number, seed])


def _draw(shape: Shape, count: int, seed: int) -> Draw:
    rng = _stream(seed, _SHARING)
    own = _stream(seed, _INPUTS).integers(*shape.own_range, size=count, endpoint=True)
    outputs = _stream(seed, _OUTPUTS).integers(*shape.output_range, size=count, endpoint=True)
    chats = np.arange(count) // shape.turns
    if shape.prompts_per_group:
        return _repeated_prompts(shape, own, outputs, rng)

    openings, first_free_id = _openings(shape, int(chats[-1]) + 1, rng)
    inputs = shape.shared_tokens + own
    if shape.turns > 1:
        before = np.cumsum(own + outputs) - (own + outputs)
        inputs += before - before[chats * shape.turns]
        openings = [openings[chat] for chat in chats.tolist()]
    return Draw(inputs, outputs, chats, openings, first_free_id)


def _openings(shape: Shape, count: int, rng: np.random.Generator) -> tuple[list[tuple[Piece, ...]], int]:
    """Ids: 0 is the system prompt, then come the groups' prefixes, then the documents."""
    openings = [_system(shape)] * count
    if shape.prefix_tokens:
        groups = rng.integers(shape.prefix_groups, size=count).tolist()
        by_group = {group: _prefix(shape, group) for group in set(groups)}
        openings = [by_group[group] for group in groups]
    first_document = 1 + shape.prefix_groups
    if shape.documents:
        picks = pick_documents(np.full(count, shape.documents), shape.document_pool, shape.document_skew, rng)
        pieces: dict[int, Piece] = {}
        openings = [
            (*opening, *(pieces.setdefault(rank, (first_document + rank, shape.document_tokens)) for rank in ranks))
            for opening, ranks in zip(openings, picks, strict=True)
        ]
    return openings, first_document + shape.document_pool


def _repeated_prompts(shape: Shape, own: Ints, outputs: Ints, rng: np.random.Generator) -> Draw:
    """Each group has a few fixed prompts, which come again word for word."""
    groups, per_group = shape.prefix_groups, shape.prompts_per_group
    asked, first, which = np.unique(
        rng.integers(groups * per_group, size=len(own)), return_index=True, return_inverse=True
    )
    prompts = [
        (*_prefix(shape, prompt // per_group), (1 + groups + prompt, tokens))
        for prompt, tokens in zip(asked.tolist(), own[first].tolist(), strict=True)
    ]
    openings = [prompts[index] for index in which.tolist()]
    inputs = shape.shared_tokens + own[first][which]
    return Draw(inputs, outputs, np.arange(len(own)), openings, 1 + groups * (1 + per_group))


def _system(shape: Shape) -> tuple[Piece, ...]:
    return ((0, shape.system_tokens),) if shape.system_tokens else ()


def _prefix(shape: Shape, group: int) -> tuple[Piece, ...]:
    return (*_system(shape), (1 + group, shape.prefix_tokens)) if shape.prefix_tokens else _system(shape)


def _draw_preset(preset: Preset, count: int, seed: int) -> Draw:
    """A chat's prompts are drawn like any others and then sorted, so that chats leave the lengths as summarised."""
    rng = _stream(seed, _SHARING)
    ends = np.cumsum([kind.share for kind in preset.kinds])
    counts = np.diff(np.round(ends / ends[-1] * count).astype(int), prepend=0)
    kinds = np.repeat(np.arange(len(counts)), counts)
    input_rng, output_rng = _stream(seed, _INPUTS), _stream(seed, _OUTPUTS)
    sized = list(zip(preset.kinds, counts.tolist(), strict=True))
    inputs = np.concatenate([stratified(kind.inputs, size, input_rng) for kind, size in sized])
    outputs = np.concatenate([stratified(kind.outputs, size, output_rng) for kind, size in sized])

    starts = (rng.random(len(kinds)) < 1 / preset.mean_turns) | (np.diff(kinds, prepend=-1) != 0)
    chats = rng.permutation(int(starts.sum()))[np.cumsum(starts) - 1]
    order = np.lexsort([inputs, chats])
    inputs, outputs, kinds, chats = inputs[order], outputs[order], kinds[order], chats[order]

    prefixes = [((place, kind.prefix_tokens),) if kind.prefix_tokens else () for place, kind in enumerate(preset.kinds)]
    openings: list[tuple[Piece, ...]] = [prefixes[kind] for kind in kinds.tolist()]
    if preset.document_share:
        room = inputs - np.array([kind.prefix_tokens for kind in preset.kinds])[kinds]
        openings = _with_documents(openings, room, preset, rng)
    return Draw(inputs, outputs, chats, openings, len(prefixes) + preset.document_pool + len(inputs))


def stratified(bins: tuple[int, ...], count: int, rng: np.random.Generator) -> Ints:
    """Every bin in its proportion, so that even a short run has the right mix of lengths."""
    places = (rng.permutation(count) + rng.random()) * len(bins) / max(count, 1)
    return np.take(np.array(bins, dtype=np.int64), places.astype(np.int64), mode="clip")


def _with_documents(
    openings: list[tuple[Piece, ...]], room: Ints, preset: Preset, rng: np.random.Generator
) -> list[tuple[Piece, ...]]:
    """As in the traced service, text of the request's own stands before its documents, and breaks the prefix."""
    size, first = preset.document_tokens, len(preset.kinds)
    counts = np.minimum(room * preset.document_share / size + rng.random(len(room)), (room - 2) // size)
    counts = np.maximum(counts, 0).astype(np.int64)
    documents = [(first + rank, size) for rank in range(preset.document_pool)]
    own = enumerate(((room - counts * size) // 2).tolist(), first + preset.document_pool)
    picks = pick_documents(counts, preset.document_pool, preset.document_skew, rng)
    return [
        (*opening, piece, *(documents[rank] for rank in ranks)) if ranks else opening
        for opening, piece, ranks in zip(openings, own, picks, strict=True)
    ]
