"""A replica's KV pool: what running requests hold of it, and what a new one can reuse."""

from collections.abc import Callable
from functools import lru_cache
from typing import Final

from mypy_extensions import i64

from inferplan.physics.replica import Caching, Pool
from inferplan.simulator.core.prefix_cache import Match, PrefixCache
from inferplan.simulator.core.sequence import Sequence
from inferplan.simulator.core.tiers import TierStore


class Hit:
    """What the caches have for a sequence."""

    __slots__ = ("cached_tokens", "found_tokens", "load_ps", "saved_tokens", "shared_bytes")

    def __init__(self, cached_tokens: i64, saved_tokens: i64, found_tokens: i64, shared_bytes: i64, load_ps: int):
        self.cached_tokens = cached_tokens
        self.saved_tokens = saved_tokens  # of computing; fewer than the cached ones when blending
        self.found_tokens = found_tokens  # in blocks of the pool, which it would hold
        self.shared_bytes = shared_bytes  # of those blocks, the ones that running requests hold already
        self.load_ps = load_ps


_MISS: Final = Hit(0, 0, 0, 0, 0)
_NO_MATCH: Final = Match(0, 0, 0)


@lru_cache(maxsize=4)
def _remembered_sizes(pool: Pool) -> Callable[[int], int]:
    return lru_cache(maxsize=2**14)(pool.sequence_bytes)


class KvCache:
    """Idle cached blocks count as free. Between releases `used_bytes` only grows, so the evictions that it causes
    are settled in one go, just before the cache is next used."""

    def __init__(self, pool: Pool, caching: Caching, shares_blocks: bool) -> None:
        self.size_bytes: i64 = pool.size_bytes
        self.used_bytes: i64 = 0
        self.promised_bytes: i64 = 0  # what would be used with every running request at its longest
        self.bytes_for = _remembered_sizes(pool)
        self._block: i64 = pool.block_tokens
        self._block_bytes: i64 = pool.full_bytes_per_token * pool.block_tokens
        self._shares_blocks = shares_blocks
        self._reuses = caching.reuse != "off"
        self._cache = PrefixCache(pool) if caching.in_pool and pool.sequence_bytes(1) else None
        self._tiers = TierStore(caching) if caching.tiers and self._reuses else None

    def look_up(self, sequence: Sequence) -> Hit:
        if not sequence.prefixes and not sequence.preemptions:
            return self._logged_hit(sequence)
        match = _NO_MATCH if self._cache is None else self._settled(self._cache).match(sequence)
        tokens = match.usable_blocks * self._block
        loaded, saved, load_ps = (0, 0, 0) if self._tiers is None else self._tiers.find(sequence, tokens)
        sequence.fork = match.found_blocks
        found_tokens = match.found_blocks * self._block if self._shares_blocks else 0
        return Hit(tokens + loaded, tokens + saved, found_tokens, match.shared_blocks * self._block_bytes, load_ps)

    def _logged_hit(self, sequence: Sequence) -> Hit:
        """It saves computing but no memory, since a log does not say which running requests have the same blocks."""
        tokens: i64 = sequence.request.cached_tokens
        if not tokens or not self._reuses:
            return _MISS
        tokens = min(tokens, sequence.input_tokens - 1)
        return Hit(tokens, tokens, 0, 0, 0)

    def place_of(self, sequence: Sequence, tokens: i64) -> object:
        """What `may_have` must find for a new request to hit so many tokens. It is the same on every replica."""
        for key, end_token in sequence.prefixes:
            if end_token // self._block * self._block >= max(tokens, self._block):
                return key
        return None

    def may_have(self, place: object) -> bool:
        """A quick test. Where it fails, `look_up` would find fewer tokens than the place stands for."""
        return self._tiers is not None or (place is not None and self._cache is not None and self._cache.has(place))

    def evict_for(self, more_bytes: i64) -> None:
        """Settle the evictions for blocks that a leap in progress has taken, but not yet counted."""
        if self._cache is not None:
            self._cache.evict_down_to(self.size_bytes - self.used_bytes - more_bytes)

    def admit(self, sequence: Sequence, hit: Hit, tokens: i64) -> None:
        """Give a sequence the blocks of the hit that was just looked up, and more up to `tokens`."""
        if self._cache is not None and hit is not _MISS:
            if sequence.preemptions:
                self._cache.take_back(sequence)
            if hit.found_tokens:
                self._cache.hold(sequence, sequence.prefixes, 0)
        sequence.held_tokens = tokens
        self.used_bytes += self.bytes_for(tokens) - hit.shared_bytes
        self.promised_bytes += sequence.peak_bytes - hit.shared_bytes

    def grow(self, sequence: Sequence, tokens: i64) -> bool:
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
        if self._tiers is not None:
            self._tiers.save(sequence)
        if self._cache is not None and sequence.prefixes:
            cache = self._settled(self._cache)
            if self._shares_blocks:
                merged_bytes = cache.hold(sequence, sequence.prefixes, sequence.computed) * self._block_bytes
                self.used_bytes -= merged_bytes
                self.promised_bytes -= merged_bytes
            cache.mark_prompt(sequence)

    def release(self, sequence: Sequence) -> None:
        cache = self._cache
        shared_bytes: i64 = 0
        # Blocks that nobody will ask for, first in line for eviction, are as good as free.
        if cache is not None and (sequence.prefixes or cache.idle or sequence.length < sequence.final_length):
            shared_bytes = self._settled(cache).release(sequence) * self._block_bytes
        self.used_bytes -= self.bytes_for(sequence.held_tokens) + sequence.odd_bytes - shared_bytes
        self.promised_bytes -= sequence.peak_bytes - shared_bytes
        sequence.held_tokens = sequence.computed = sequence.odd_bytes = 0

    def warm(self, sequence: Sequence) -> None:
        """Leave the caches of an idle replica as if it had just served this request."""
        if self.bytes_for(sequence.final_length - 1) <= self.size_bytes:
            self.admit(sequence, self.look_up(sequence), sequence.final_length - 1)
            sequence.computed = sequence.length
            self.publish(sequence)
            sequence.length, sequence.computed = sequence.final_length, sequence.final_length - 1
            self.release(sequence)

    def resize(self, size_bytes: i64) -> None:
        """To no less than is used."""
        self.evict_for(0)
        self.size_bytes = size_bytes

    def _settled(self, cache: PrefixCache) -> PrefixCache:
        cache.evict_down_to(self.size_bytes - self.used_bytes)
        return cache
