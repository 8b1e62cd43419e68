"""How large a least-recently-used cache must be for each piece of each prompt to be found in it.

One pass serves every size (Mattson et al., 1970): a piece is in the cache if the different pieces used since it
last was, itself included, fit.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from inferplan.workloads import Piece, Request
from inferplan.workloads.arrays import Flags, Floats, Ints

_UNIQUE, _GRANTED = -1, -2


@dataclass(frozen=True)
class Lookups:
    """Every piece of every prompt, with the tokens of cache that it needs to be a hit."""

    keys: Ints
    tokens: Ints
    needs: Floats  # infinite where no cache would hold it

    def hits(self, capacity: float) -> Flags:
        return np.isfinite(self.needs) & (self.needs <= capacity)

    def shares(self, capacity: float) -> tuple[float, float]:
        """Of tokens, and of pieces."""
        hits = self.hits(capacity)
        return float(self.tokens[hits].sum() / self.tokens.sum()), float(hits.mean())

    def distinct(self) -> tuple[int, int]:
        """The number of different pieces, and their tokens."""
        firsts = np.unique(self.keys, return_index=True)[1]
        return len(firsts), int(self.tokens[firsts].sum())

    def concentration(self, capacity: float) -> tuple[float, float]:
        """The share of hits that go to the hottest tenth of all pieces, and of the pieces that are ever hit."""
        counts = np.sort(np.unique(self.keys[self.hits(capacity)], return_counts=True)[1])[::-1]
        if not len(counts):
            return 0.0, 0.0
        of_all, of_reused = (counts[: max(1, total // 10)].sum() for total in (self.distinct()[0], len(counts)))
        return float(of_all / counts.sum()), float(of_reused / counts.sum())

    def capacity_for(self, share: float) -> int | None:
        """The smallest cache that reuses this share of the tokens that an unbounded one does."""
        hits = np.flatnonzero(self.hits(np.inf))
        if not len(hits):
            return None
        hits = hits[np.argsort(self.needs[hits])]
        reused = np.cumsum(self.tokens[hits])
        return int(self.needs[hits[np.searchsorted(reused, share * reused[-1])]])


def look_up(requests: Sequence[Request], rules: Sequence[str], block_tokens: int | None) -> list[Lookups]:
    by_content = _list_uses(requests)

    @cache
    def found(chained: bool) -> tuple[_Uses, Floats]:
        uses = replace(by_content, keys=_chain(by_content)) if chained else by_content
        return uses, _depths(uses, block_tokens)

    def under(rule: str) -> Lookups:
        uses, needs = found(not rule.startswith("blend"))
        # A hit that a request brings with it is found in any cache that has room for it.
        needs = np.where(uses.is_granted, uses.tokens, needs)
        if rule == "blend-first-miss":
            needs = _until_first_miss(needs, uses.requests)
        elif rule == "off":
            needs = np.full_like(needs, np.inf)
        return Lookups(uses.keys[uses.is_prompt], uses.tokens[uses.is_prompt], needs[uses.is_prompt])

    return [under(rule) for rule in rules]


@dataclass(frozen=True)
class _Uses:
    """Every piece of every request in order: the prompt, its unique end, and an answer that comes back later."""

    keys: Ints  # equal keys are one entry of the cache
    tokens: Ints
    requests: Ints  # the request that each belongs to
    is_prompt: Flags
    is_granted: Flags


def _list_uses(requests: Sequence[Request]) -> _Uses:
    rows = [_stored_pieces(request) for request in requests]
    flat = np.fromiter(itertools.chain.from_iterable(itertools.chain.from_iterable(rows)), dtype=np.int64)
    ids, tokens = flat[0::2].copy(), flat[1::2]
    is_granted = ids == _GRANTED
    unique = np.flatnonzero((ids == _UNIQUE) | is_granted)
    ids[unique] = max(0, ids.max() + 1) + np.arange(len(unique))
    sizes = np.array([len(row) for row in rows])
    ends = np.cumsum(sizes)
    is_prompt = np.ones(len(ids), dtype=bool)
    is_prompt[ends[[request.output_id is not None for request in requests]] - 1] = False
    keys = np.unique(ids, return_inverse=True)[1]
    return _Uses(keys, tokens, np.repeat(np.arange(len(rows)), sizes), is_prompt, is_granted)


def _stored_pieces(request: Request) -> tuple[Piece, ...]:
    known = ((_GRANTED, request.cached_tokens),) if request.cached_tokens else request.pieces
    rest = request.input_tokens - sum([tokens for _, tokens in known])
    pieces = (*known, (_UNIQUE, rest)) if rest > 0 else known
    return pieces if request.output_id is None else (*pieces, (request.output_id, request.output_tokens))


def _chain(uses: _Uses) -> Ints:
    """Keys that stand for a piece with everything before it, as a prefix cache has them; one place at a time."""
    ids, sizes = uses.keys, np.bincount(uses.requests)
    starts, keys = np.cumsum(sizes) - sizes, np.empty_like(ids)
    before, taken = np.zeros_like(starts), 0
    for place in range(int(sizes.max())):
        reaches = sizes > place
        starts, sizes, before = starts[reaches], sizes[reaches], before[reaches]
        pairs, before = np.unique(before * len(ids) + ids[starts + place], return_inverse=True)
        keys[starts + place] = taken + before
        taken += len(pairs)
    return keys


def _depths(uses: _Uses, block_tokens: int | None) -> Floats:
    """For each use, the tokens of cache that it needs to be a hit; infinite if no earlier request had the piece.

    A request looks up all its pieces and then stores them, last first, so that a prompt's end is evicted before its
    start. A partial block takes the room of a whole one.
    """
    count, last_request = len(uses.keys), int(uses.requests[-1])
    bounds = np.searchsorted(uses.requests, np.arange(last_request + 2))
    starts = bounds[uses.requests]
    mirrored = starts + bounds[uses.requests + 1] - 1 - np.arange(count)  # to the order of storing, and back
    keys = uses.keys[mirrored]
    room = uses.tokens[mirrored]
    if block_tokens:
        room = -(-room // block_tokens) * block_tokens

    by_key = np.argsort(keys, kind="stable")
    repeats = keys[by_key[1:]] == keys[by_key[:-1]]
    earlier, later = by_key[:-1][repeats], by_key[1:][repeats]
    next_request = np.full(count, last_request + 1)
    next_request[earlier] = uses.requests[later]

    across = uses.requests[earlier] < uses.requests[later]
    found = np.full(count, np.inf)
    # What was stored since, and not stored again before this request, is each a different piece.
    found[later[across]] = _sums_from(
        next_request, room, earlier[across], starts[later[across]], uses.requests[later[across]]
    )
    for first, again in zip(earlier[~across].tolist(), later[~across].tolist(), strict=True):
        found[again] = found[first]  # a piece that a prompt holds twice
    return found[mirrored]


def _sums_from(values: Ints, weights: Ints, starts: Ints, stops: Ints, least: Ints) -> Ints:
    """For each query, the sum of `weights[start:stop]` where `values >= least`.

    A wavelet matrix: bit by bit from the top, values are partitioned and each query follows its own bit.
    """
    sums = np.zeros(len(starts), dtype=np.int64)
    for bit in reversed(range(int(values.max()).bit_length())):
        is_one = (values >> bit) & 1 == 1
        ones, one_weights = _running_sum(is_one), _running_sum(weights * is_one)
        wants_one = (least >> bit) & 1 == 1
        sums += np.where(wants_one, 0, one_weights[stops] - one_weights[starts])
        zeros = len(values) - ones[-1]
        starts, stops = (np.where(wants_one, zeros + ones[edge], edge - ones[edge]) for edge in (starts, stops))
        order = np.argsort(is_one, kind="stable")
        values, weights = values[order], weights[order]
    equal_weights = _running_sum(weights)
    return sums + equal_weights[stops] - equal_weights[starts]


def _running_sum(values: Ints | Flags) -> Ints:
    return np.concatenate([[0], np.cumsum(values, dtype=np.int64)])


def _until_first_miss(found: Floats, requests: Ints) -> Floats:
    """A piece needs as much cache as any before it in its prompt."""
    levels, ranks = np.unique(found, return_inverse=True)
    lift = requests * len(levels)  # keeps the running maximum from reaching into the next request
    return levels[np.maximum.accumulate(ranks + lift) - lift]
