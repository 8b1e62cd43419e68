"""A cluster of a prefill pool and a decode pool, and the hand-off of each request between them."""

from collections.abc import Callable
from heapq import heappop, heappush
from math import ceil
from typing import Final

from mypy_extensions import i64

from inferplan.physics.replica import Link
from inferplan.simulator.core.cluster import Cluster, Group
from inferplan.simulator.core.gaps import GapLog
from inferplan.simulator.core.readings import StepRun
from inferplan.simulator.core.replica import Replica
from inferplan.simulator.core.sequence import NOT_YET, Sequence

# What a request's next message asks for.
_ROOM: Final = 0
_PREFILL: Final = 1
_SEND: Final = 2
_LAND: Final = 3

# For each request that has been answered: its index, its prefill replica, and where its time went, in order.
STAGES: Final = ("index", "replica", "prefill_wait", "prefill", "room_wait", "link_wait", "transfer", "slot_wait")


class _HandOff:
    """One request: as the decode pool and its client know it, and as the prefill pool does."""

    def __init__(self, sequence: Sequence, replica: Replica, ticket: int) -> None:
        self.sequence = sequence
        self.prompt = _prompt_of(sequence)
        self.prompt.replica = replica.number
        self.ticket = ticket
        self.message: i64 = _ROOM
        self.cancelled = self.is_prefilling = self.has_decoder = self.has_landed = False
        self.taken_in_ps = self.asked_ps = self.landed_ps = sequence.arrival_ps
        self.room_wait_ps = self.link_wait_ps = self.transfer_ps = 0


class PooledCluster(Cluster):
    """The pools talk by messages, which take at least a picosecond. At one instant, steps end, then messages are
    delivered, the oldest request's first, and then new requests arrive."""

    def __init__(
        self,
        decode: Group,
        prefill: Group,
        link: Link,
        gaps: GapLog | None = None,
        watch: Callable[[StepRun], None] | None = None,
    ) -> None:
        super().__init__([decode, prefill], gaps, watch)
        self.stages: list[int] = []  # rows of STAGES, end to end; the caller empties it
        self.sending_ps = self.receiving_ps = 0  # summed over the ports of each pool
        self._entry, self._decode = prefill, decode
        self._link = link
        self._pool = decode.spec.limits.pool
        self._reserves_first = decode.spec.limits.hand_off == "reserve"
        self._under_way: dict[Sequence, _HandOff] = {}  # by both of its sequences
        self._messages: list[tuple[int, int, _HandOff]] = []
        self._port_free_ps: dict[tuple[int, int], int] = {}  # by replica and attention rank
        self._tickets = 0

    def submit(self, sequence: Sequence, replica: Replica) -> None:
        now_ps = sequence.arrival_ps
        self._tickets += 1
        hand_off = _HandOff(sequence, replica, self._tickets)
        sequence.rejected = self._decode.router.replicas[0].why_not(sequence) or replica.why_not(hand_off.prompt)
        if sequence.rejected is not None:
            sequence.replica, sequence.finish_ps = replica.number, now_ps
            self.finished.append(sequence)
        elif sequence.computed:
            super().submit(sequence, self._decode.router.choose(sequence))
        else:
            self._under_way[sequence] = self._under_way[hand_off.prompt] = hand_off
            replica.in_flight += 1
            hand_off.prompt.ready_ps = hand_off.taken_in_ps = replica.take_in(sequence, now_ps)
            if self._reserves_first:
                self._ask_for_room(hand_off, now_ps)
            else:
                self._prefill(hand_off, now_ps)

    def cancel(self, sequence: Sequence, now_ps: int) -> None:
        """The cluster must have been advanced to `now_ps`."""
        hand_off = self._under_way.get(sequence)
        if hand_off is not None:
            if hand_off.cancelled:
                return
            hand_off.cancelled = True
            self._cancel_prompt(hand_off, now_ps)
            if not hand_off.has_decoder:
                sequence.replica, sequence.cancelled, sequence.finish_ps = hand_off.prompt.replica, True, now_ps
                self._finish(sequence)
                return
        super().cancel(sequence, now_ps)

    def warm(self, sequences: list[Sequence], in_flight: int) -> None:
        super().warm([_prompt_of(sequence) for sequence in sequences], in_flight)

    def keep_order(self, wanted: bool) -> None:
        """Any replica may hand another a request at any time."""

    def next_event_ps(self) -> int:
        event_ps = super().next_event_ps()
        return min(event_ps, self._messages[0][0]) if self._messages else event_ps

    def advance(self, to_ps: int) -> None:
        while (now_ps := self.next_event_ps()) <= to_ps:
            if self._events and self._events[0][0] == now_ps:
                super().advance(now_ps)
            else:
                self._deliver(heappop(self._messages)[2], now_ps)

    def _deliver(self, hand_off: _HandOff, now_ps: int) -> None:
        if hand_off.cancelled:
            return
        if hand_off.message == _ROOM:
            self._ask_for_room(hand_off, now_ps)
        elif hand_off.message == _PREFILL:
            self._prefill(hand_off, now_ps)
        elif hand_off.message == _SEND:
            self._send(hand_off, now_ps)
        else:
            self._land(hand_off, now_ps)

    def _post(self, hand_off: _HandOff, message: i64, at_ps: int) -> None:
        hand_off.message = message
        heappush(self._messages, (at_ps, hand_off.ticket, hand_off))

    def _prefill(self, hand_off: _HandOff, now_ps: int) -> None:
        hand_off.is_prefilling = True
        self._queue(hand_off.prompt, self.replicas[hand_off.prompt.replica], now_ps)

    def _ask_for_room(self, hand_off: _HandOff, now_ps: int) -> None:
        sequence = hand_off.sequence
        replica = self._decode.router.choose(sequence)
        replica.in_flight += 1
        sequence.replica, hand_off.has_decoder, hand_off.asked_ps = replica.number, True, now_ps
        self._queue(sequence, replica, now_ps)

    def _queue(self, sequence: Sequence, replica: Replica, now_ps: int) -> None:
        event_ps = replica.next_event_ps
        replica.queue(sequence, now_ps)
        self._settle(replica, event_ps)

    def _send(self, hand_off: _HandOff, now_ps: int) -> None:
        """Each end's port moves one request at a time. Where room was made first, the KV follows each chunk, so only
        the last has to come after the prompt."""
        sequence, prompt, pool, link = hand_off.sequence, hand_off.prompt, self._pool, self._link
        size_bytes = float(pool.moved_bytes(sequence.length, sequence.length - sequence.moved_tokens))
        out_ps, in_ps = ceil(size_bytes * link.out_ps_per_byte), ceil(size_bytes * link.in_ps_per_byte)
        from_ps, last_ps = now_ps, max(out_ps, in_ps)
        if self._reserves_first:
            from_ps, last_ps = prompt.start_ps, last_ps * int(prompt.moved_tokens) // int(sequence.length)
        soonest_ps = max(from_ps + max(out_ps, in_ps), now_ps + last_ps)
        end_ps = max(soonest_ps, self._occupy(prompt, from_ps, out_ps), self._occupy(sequence, from_ps, in_ps))
        self.sending_ps += out_ps
        self.receiving_ps += in_ps
        hand_off.link_wait_ps, hand_off.transfer_ps = end_ps - soonest_ps, soonest_ps - now_ps + link.latency_ps
        self._post(hand_off, _LAND, max(now_ps + 1, end_ps + link.latency_ps))

    def _occupy(self, sequence: Sequence, from_ps: int, duration_ps: int) -> int:
        port = int(sequence.replica), int(sequence.rank)
        end_ps = self._port_free_ps[port] = max(self._port_free_ps.get(port, 0), from_ps) + duration_ps
        return end_ps

    def _land(self, hand_off: _HandOff, now_ps: int) -> None:
        hand_off.has_landed, hand_off.landed_ps = True, now_ps
        self._let_go(hand_off.prompt, now_ps)
        replica = self.replicas[hand_off.sequence.replica]
        event_ps = replica.next_event_ps
        replica.land(hand_off.sequence, now_ps)
        self._settle(replica, event_ps)

    def _let_go(self, prompt: Sequence, now_ps: int) -> None:
        replica = self.replicas[prompt.replica]
        event_ps = replica.next_event_ps
        replica.let_go(prompt, now_ps)
        self._settle(replica, event_ps)

    def _cancel_prompt(self, hand_off: _HandOff, now_ps: int) -> None:
        prompt = hand_off.prompt
        if not hand_off.is_prefilling:
            del self._under_way[prompt]
            self._lighten(self.replicas[prompt.replica])
        elif prompt.finish_ps == NOT_YET:
            super().cancel(prompt, now_ps)
        elif not hand_off.has_landed:
            self._let_go(prompt, now_ps)

    def _settle(self, replica: Replica, event_ps: int) -> None:
        super()._settle(replica, event_ps)
        for sequence in replica.take_reserved():
            hand_off = self._under_way[sequence]
            hand_off.room_wait_ps = sequence.ready_ps - hand_off.asked_ps
            self._post(hand_off, _PREFILL if self._reserves_first else _SEND, sequence.ready_ps + 1)

    def _finish(self, sequence: Sequence) -> None:
        hand_off = self._under_way.pop(sequence, None)
        if hand_off is None or sequence is hand_off.sequence:
            if hand_off is not None and not sequence.cancelled:
                self._account(hand_off)
            self.finished.append(sequence)
        elif not hand_off.cancelled:
            self._post(hand_off, _SEND if self._reserves_first else _ROOM, sequence.finish_ps + 1)
        elif not sequence.cancelled:
            self._let_go(sequence, sequence.finish_ps)  # it was cancelled in the step that completed it

    def _account(self, hand_off: _HandOff) -> None:
        """The request's start becomes the time at which it would have started, had all its waiting come first."""
        sequence, prompt = hand_off.sequence, hand_off.prompt
        prefill_ps, slot_wait_ps = prompt.finish_ps - prompt.start_ps, sequence.start_ps - hand_off.landed_ps
        self.stages += [
            *(sequence.index, prompt.replica, prompt.start_ps - prompt.ready_ps, prefill_ps),
            *(hand_off.room_wait_ps, hand_off.link_wait_ps, hand_off.transfer_ps, slot_wait_ps),
        ]
        sequence.ready_ps = hand_off.taken_in_ps
        sequence.start_ps -= prefill_ps + hand_off.transfer_ps
        sequence.cached_tokens = prompt.cached_tokens
        sequence.preemptions += prompt.preemptions


def _prompt_of(sequence: Sequence) -> Sequence:
    return Sequence(sequence.request._replace(output_tokens=1, output_id=None), sequence.arrival_ps, sequence.index)
