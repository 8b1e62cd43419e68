"""The prefix cache: full blocks that keep their identity, in whatever part of the pool no request holds."""

from collections import OrderedDict
from collections.abc import Iterable
from typing import NamedTuple

from inferplan.physics.contract import Pool
from inferplan.simulator.sequence import Sequence, Span, extended


class Extent:
    """Consecutive cached blocks that end inside one piece of a prompt. They are held and released together, and
    evicted from the end, so the work does not grow with the number of blocks."""

    __slots__ = ("block_bytes", "blocks", "holders", "key", "start")

    def __init__(self, key: object, start: int, blocks: int, block_bytes: int) -> None:
        self.key = key
        self.start = start
        self.blocks = blocks
        self.block_bytes = block_bytes
        self.holders = 0


class Match(NamedTuple):
    usable_blocks: int  # need no computing
    found_blocks: int  # are in the cache; more, where the last token or a missing checkpoint has to be computed
    shared_blocks: int  # are held by running requests, and so take no more memory


class PrefixCache:
    """Eviction is vLLM's: least recently released first, and within a request from the last block backwards.

    Text that no other request shares is cached under the sequence itself as key. It serves that sequence after a
    preemption, and otherwise only pushes older blocks out, as it does in a real engine.

    Windowed and recurrent layers keep no history, so a model that has them can resume only from a checkpoint: a copy
    of their memory at one block boundary. A piece has at most one, which waits in the eviction order like a block.
    """

    def __init__(self, pool: Pool) -> None:
        self.idle: OrderedDict[Extent, None] = OrderedDict()  # the next to be evicted comes first
        self.idle_bytes = 0
        self._pool = pool
        self._block = pool.block_tokens
        self._block_bytes = pool.full_bytes_per_token * pool.block_tokens
        self._needs_checkpoints = bool(pool.window_bytes_per_token or pool.state_bytes)
        self._extents: dict[tuple[object, int], Extent] = {}
        self._checkpoints: dict[object, Extent] = {}

    def evict_down_to(self, room_bytes: int) -> None:
        while self.idle_bytes > room_bytes:
            extent = next(iter(self.idle))
            excess = self.idle_bytes - room_bytes
            if excess > (extent.blocks - 1) * extent.block_bytes:
                self._forget(extent)
            else:
                blocks = -(-excess // extent.block_bytes)
                extent.blocks -= blocks
                self.idle_bytes -= blocks * extent.block_bytes

    def knows_start_of(self, sequence: Sequence) -> bool:
        for key, end in sequence.spans:
            if end >= self._block:
                return (key, 0) in self._extents
        return False

    def match(self, sequence: Sequence) -> Match:
        most = (sequence.length - 1) // self._block  # one token at least is computed, to get the next
        found = shared = resumable = 0
        for key, end_token in _own_spans(sequence):
            end = end_token // self._block
            while found < end and (extent := self._extents.get((key, found))):
                found += extent.blocks
                if extent.holders:
                    shared += extent.blocks
            if self._needs_checkpoints and (mark := self._checkpoints.get(key)) and mark.start <= min(found, most):
                resumable = mark.start
            if found < end:
                break
        return Match(resumable if self._needs_checkpoints else min(found, most), found, shared)

    def hold(self, sequence: Sequence, spans: Iterable[Span], computed_tokens: int) -> int:
        """Hold what is cached along `spans`, and add the computed blocks that are not. Identical blocks are merged.
        Returns how many of the newly held blocks others were holding already."""
        held = list(sequence.extents)
        position = held[-1].start + held[-1].blocks if held else 0
        computed = computed_tokens // self._block
        shared = 0
        for key, end_token in spans:
            end = end_token // self._block
            while position < end:
                extent = self._extents.get((key, position))
                if extent is None:
                    if position >= computed:
                        break
                    extent = Extent(key, position, min(end, computed) - position, self._block_bytes)
                    self._extents[key, position] = extent
                elif extent.holders:
                    shared += extent.blocks
                else:
                    self._wake(extent)
                extent.holders += 1
                held.append(extent)
                position += extent.blocks
            if position < end:
                break
        sequence.extents = tuple(held)
        return shared

    def take_back(self, sequence: Sequence) -> None:
        """The blocks that only this preempted sequence can use become its private memory again."""
        start = sequence.spans[-1][1] // self._block if sequence.spans else 0
        if extent := self._extents.get((sequence, start)):
            self._forget(extent)

    def mark_prompt(self, sequence: Sequence) -> None:
        """Keep checkpoints where the prompt left the cached ones, and at its end."""
        if self._needs_checkpoints:
            most = (sequence.length - 1) // self._block
            self._mark(_own_spans(sequence), min(sequence.fork, most))
            self._mark(_own_spans(sequence), most)

    def release(self, sequence: Sequence) -> int:
        """Cache the sequence's full blocks and let go of them. Returns how many that it held others still hold."""
        spans = _answered_spans(sequence) or _own_spans(sequence)
        shared = -self.hold(sequence, spans, sequence.computed)
        if self._needs_checkpoints:
            self._mark(spans, sequence.computed // self._block)
        for extent in reversed(sequence.extents):
            extent.holders -= 1
            if extent.holders:
                shared += extent.blocks
            else:
                self._rest(extent)
        sequence.extents = ()
        return shared

    def _mark(self, spans: Iterable[Span], blocks: int) -> None:
        if not blocks:
            return
        tokens = blocks * self._block
        key = next(key for key, end_token in spans if end_token >= tokens)
        if key in self._checkpoints:
            self._forget(self._checkpoints[key])
        size_bytes = self._pool.sequence_bytes(tokens) - blocks * self._block_bytes
        self._checkpoints[key] = mark = Extent(key, blocks, 1, size_bytes)
        self._rest(mark)

    def _rest(self, extent: Extent) -> None:
        self.idle[extent] = None
        self.idle_bytes += extent.blocks * extent.block_bytes

    def _wake(self, extent: Extent) -> None:
        del self.idle[extent]
        self.idle_bytes -= extent.blocks * extent.block_bytes

    def _forget(self, extent: Extent) -> None:
        self._wake(extent)
        if self._checkpoints.get(extent.key) is extent:
            del self._checkpoints[extent.key]
        else:
            del self._extents[extent.key, extent.start]


def _own_spans(sequence: Sequence) -> tuple[Span, ...]:
    return (*sequence.spans, (sequence, sequence.length))


def _answered_spans(sequence: Sequence) -> tuple[Span, ...]:
    """The prompt and the whole answer as a later turn will quote them, or nothing if none can."""
    request = sequence.request
    if request.output_id is None or sequence.length < sequence.final_length or not sequence.spans:
        return ()
    key, end = sequence.spans[-1]
    if end < request.input_tokens:
        return ()
    return (*sequence.spans, (extended(key, (request.output_id, request.output_tokens)), sequence.length))
