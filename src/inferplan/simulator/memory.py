"""A replica's KV pool: what running requests hold of it, and what a new one can reuse."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from inferplan.physics.contract import Pool
from inferplan.simulator.prefix_cache import Match, PrefixCache
from inferplan.simulator.sequence import Sequence
from inferplan.simulator.tiers import Caching, TierStore


class Hit(NamedTuple):
    """What the caches have for a sequence."""

    cached_tokens: int = 0
    saved_tokens: int = 0  # of computing; fewer than the cached ones when blending
    found_tokens: int = 0  # in blocks of the pool, which it would hold
    shared_bytes: int = 0  # of those blocks, the ones that running requests hold already
    load_ps: int = 0


_MISS = Hit()
_NO_MATCH = Match(0, 0, 0)


@lru_cache(maxsize=4)
def _remembered_sizes(pool: Pool) -> Callable[[int], int]:
    return lru_cache(maxsize=2**14)(pool.sequence_bytes)


class Memory:
    """Idle cached blocks count as free. Between releases `used_bytes` only grows, so the evictions that it causes
    are settled in one go, just before the cache is next used."""

    def __init__(self, pool: Pool, caching: Caching, *, shares_blocks: bool) -> None:
        self.size_bytes = pool.size_bytes
        self.used_bytes = 0
        self.promised_bytes = 0  # what would be used with every running request at its longest
        self.bytes_for = _remembered_sizes(pool)
        self._block = pool.block_tokens
        self._block_bytes = pool.full_bytes_per_token * pool.block_tokens
        self._shares_blocks = shares_blocks
        self._cache = PrefixCache(pool) if caching.in_pool and pool.sequence_bytes(1) else None
        self._tiers = TierStore(caching) if caching.tiers and caching.reuse != "off" else None

    def look_up(self, sequence: Sequence) -> Hit:
        if not sequence.spans and not sequence.preemptions:
            return _MISS
        match = self._settled(self._cache).match(sequence) if self._cache else _NO_MATCH
        tokens = match.usable_blocks * self._block
        loaded, saved, load_ps = self._tiers.find(sequence, tokens) if self._tiers else (0, 0, 0)
        sequence.fork = match.found_blocks
        found_tokens = match.found_blocks * self._block if self._shares_blocks else 0
        return Hit(tokens + loaded, tokens + saved, found_tokens, match.shared_blocks * self._block_bytes, load_ps)

    def may_have(self, sequence: Sequence) -> bool:
        """A quick test for a new request: where it fails, `look_up` would find nothing."""
        return self._tiers is not None or (self._cache is not None and self._cache.knows_start_of(sequence))

    def evict_for(self, more_bytes: int) -> None:
        """Settle the evictions for blocks that a leap in progress has taken, but not yet counted."""
        if self._cache:
            self._cache.evict_down_to(self.size_bytes - self.used_bytes - more_bytes)

    def admit(self, sequence: Sequence, hit: Hit, tokens: int) -> None:
        """Give a sequence the blocks of the hit that was just looked up, and more up to `tokens`."""
        if self._cache and hit is not _MISS:
            if sequence.preemptions:
                self._cache.take_back(sequence)
            if hit.found_tokens:
                self._cache.hold(sequence, sequence.spans, 0)
        sequence.held_tokens = tokens
        self.used_bytes += self.bytes_for(tokens) - hit.shared_bytes
        self.promised_bytes += sequence.peak_bytes - hit.shared_bytes

    def grow(self, sequence: Sequence, tokens: int) -> bool:
        """Give a sequence blocks for `tokens`, if they are there."""
        if tokens > sequence.held_tokens:
            used_bytes = self.used_bytes + self.bytes_for(tokens) - self.bytes_for(sequence.held_tokens)
            if used_bytes > self.size_bytes:
                return False
            self.used_bytes = used_bytes
            sequence.held_tokens = tokens
        return True

    def publish(self, sequence: Sequence) -> None:
        """The last chunk of a prompt is scheduled. From now on others can hit it, even in this same step."""
        if self._tiers:
            self._tiers.save(sequence)
        if self._cache and sequence.spans:
            cache = self._settled(self._cache)
            if self._shares_blocks:
                merged_bytes = cache.hold(sequence, sequence.spans, sequence.computed) * self._block_bytes
                self.used_bytes -= merged_bytes
                self.promised_bytes -= merged_bytes
            cache.mark_prompt(sequence)

    def release(self, sequence: Sequence) -> None:
        cache = self._cache
        shared_bytes = 0
        # Blocks that nobody will ask for, first in line for eviction, are as good as free.
        if cache and (sequence.spans or cache.idle or sequence.length < sequence.final_length):
            shared_bytes = self._settled(cache).release(sequence) * self._block_bytes
        self.used_bytes -= self.bytes_for(sequence.held_tokens) - shared_bytes
        self.promised_bytes -= sequence.peak_bytes - shared_bytes
        sequence.held_tokens = sequence.computed = 0

    def resize(self, size_bytes: int) -> None:
        """To no less than is used."""
        self.evict_for(0)
        self.size_bytes = size_bytes

    def _settled(self, cache: PrefixCache) -> PrefixCache:
        cache.evict_down_to(self.size_bytes - self.used_bytes)
        return cache
