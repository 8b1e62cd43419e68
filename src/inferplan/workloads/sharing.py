"""Made-up prompts that share text: system prompts, prefixes, documents and earlier turns."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from inferplan.workloads.arrays import Ints
from inferplan.workloads.request import Piece

_TOKENS = itemgetter(1)  # of a piece


@dataclass(frozen=True)
class Draw:
    """The lengths of some requests, in order of chat and turn, and what each takes from the common stock."""

    inputs: Ints
    outputs: Ints
    chats: Ints  # requests with the same number are turns of one chat
    openings: list[tuple[Piece, ...]]  # how the chat's first prompt starts; () throughout where nothing is shared
    first_free_id: int


def take_turns(chats: Ints, users: int) -> Ints:
    """An order of arrival in which each of `users` has whole chats, one after another, and they take strict turns."""
    count = len(chats)
    users = max(1, min(users, count))
    bounds = np.arange(users + 1) * count // users
    bounds[:-1] = np.searchsorted(chats, chats[bounds[:-1]])
    place = np.arange(count) - np.repeat(bounds[:-1], np.diff(bounds))
    return np.argsort(place, kind="stable")


def in_mid_flow(chats: Ints, apart: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """An order of arrival with a chat's turns about `apart` requests apart, and the chats renumbered where it cuts one.

    Turns that would come after the end wrap around to the start, as a chat of their own. So early prompts are no
    shorter than late ones, and only the first gap or two can hold a history that the run has not seen.
    """
    count, apart = len(chats), max(1, apart)
    first = np.searchsorted(chats, chats)
    laps, place = np.divmod(first + (np.arange(count) - first + rng.random(count)) * float(apart), count)
    starts = (np.diff(chats, prepend=-1) != 0) | (np.diff(laps, prepend=-1) != 0)
    return np.argsort(place, kind="stable"), np.cumsum(starts)


def chat_prompts(draw: Draw, chats: Ints) -> tuple[list[tuple[Piece, ...]], list[int | None]]:
    """Each request's pieces and output id, where a later turn repeats the prompt and the answer before it."""
    fresh = itertools.count(draw.first_free_id)
    inputs, outputs = draw.inputs.tolist(), draw.outputs.tolist()
    continues = [*(chats[1:] == chats[:-1]).tolist(), False]
    prompts: list[tuple[Piece, ...]] = []
    output_ids: list[int | None] = []
    history: tuple[Piece, ...] = ()
    for index, opening in enumerate(draw.openings):
        pieces = history or opening
        history, output_id = (), None
        if continues[index]:
            own_tokens = inputs[index] - sum(map(_TOKENS, pieces))
            history = pieces = (*pieces, (next(fresh), own_tokens)) if own_tokens else pieces
            if inputs[index] + outputs[index] < inputs[index + 1]:
                output_id = next(fresh)
                history = (*pieces, (output_id, outputs[index]))
        prompts.append(pieces)
        output_ids.append(output_id)
    return prompts, output_ids


def pick_documents(counts: Ints, pool: int, skew: float, rng: np.random.Generator) -> Iterator[list[int]]:
    """For each count, that many different documents in random order. The one of rank r is asked for as 1 / r^skew."""
    cumulative = np.cumsum(np.arange(1, pool + 1, dtype=float) ** -skew)
    ranks = np.searchsorted(cumulative, rng.random(int(counts.sum())) * cumulative[-1])
    for start, end in itertools.pairwise([0, *np.cumsum(counts).tolist()]):
        picked = ranks[start:end].tolist()
        yield picked if len(set(picked)) == len(picked) else _without_repeats(picked, pool, rng)


def _without_repeats(ranks: list[int], pool: int, rng: np.random.Generator) -> list[int]:
    """A document drawn twice gives way to the next one in the pool."""
    taken: set[int] = set()
    for rank in ranks:
        while rank in taken:
            rank = (rank + 1) % pool
        taken.add(rank)
    picked = sorted(taken)
    rng.shuffle(picked)
    return picked
