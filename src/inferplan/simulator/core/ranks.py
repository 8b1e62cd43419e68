"""A replica's attention ranks. Each has its own queue, token budget and KV pool, and they all step together."""

from mypy_extensions import i64

from inferplan.physics.replica import ReplicaSpec
from inferplan.simulator.core.gaps import GapLog
from inferplan.simulator.core.roles import DecodeScheduler, PrefillScheduler
from inferplan.simulator.core.scheduler import ScheduledStep, Scheduler
from inferplan.simulator.core.sequence import NEVER, Sequence


def most_load(least: i64) -> i64:
    """A cache-aware choice passes over a replica or a rank with more requests than this."""
    return least * 3 // 2 + 4


class Ranks:
    """Most replicas have one. A request stays on the rank that it is given."""

    def __init__(self, spec: ReplicaSpec, role: str, follows_caches: bool, gaps: GapLog | None, seed: int) -> None:
        self.finished: list[Sequence] = []
        self.schedulers = [_scheduler(spec, role, gaps, seed, self.finished) for _ in range(spec.limits.ranks)]
        self.steps = [ScheduledStep() for _ in self.schedulers]  # each one's part of the run in progress
        self._first = self.schedulers[0]
        self._single = len(self.schedulers) == 1
        self._in_turn = spec.limits.policy == "sglang"
        self._follows_caches = follows_caches
        self._last: i64 = -1

    def assign(self, sequence: Sequence) -> Scheduler:
        """SGLang takes its ranks in turn, and the others the one with the fewest requests."""
        if not self._single:
            sequence.rank = self._last = self._choose(sequence)
        scheduler = self.schedulers[sequence.rank]
        scheduler.in_flight += 1
        return scheduler

    def running(self) -> i64:
        if self._single:
            return self._first.running
        total: i64 = 0
        for scheduler in self.schedulers:
            total += scheduler.running
        return total

    def used_bytes(self) -> i64:
        if self._single:
            return self._first.kv.used_bytes
        total: i64 = 0
        for scheduler in self.schedulers:
            total += scheduler.kv.used_bytes
        return total

    def wake_ps(self) -> int:
        if self._single:
            return self._first.wake_ps()
        earliest = NEVER
        for scheduler in self.schedulers:
            if scheduler.in_flight > scheduler.running and (wake_ps := scheduler.wake_ps()) < earliest:
                earliest = wake_ps
        return earliest

    def schedule(self, now_ps: int, seen_ps: int) -> ScheduledStep:
        """The step to price. Every layer waits for all ranks, so that has the decoding of the rank with the most
        context, and the prompts of the one with the most prompt tokens."""
        if self._single:
            self.steps[0] = step = self._first.schedule(now_ps, seen_ps)
            return step
        priced = ScheduledStep()
        most_tokens: i64 = 0
        for rank, scheduler in enumerate(self.schedulers):
            if not (scheduler.in_flight or self.steps[rank].sequences or self.steps[rank].chunks):
                continue
            self.steps[rank] = step = scheduler.schedule(now_ps, seen_ps)
            if step.context > priced.context or (step.context == priced.context and step.sequences > priced.sequences):
                priced.sequences, priced.context, priced.windows = step.sequences, step.context, step.windows
            tokens: i64 = 0
            for _, new in step.chunks:
                tokens += new
            if tokens > most_tokens:
                most_tokens, priced.chunks = tokens, step.chunks
            if step.load_ps > priced.load_ps:
                priced.load_ps = step.load_ps
            priced.repeats = priced.repeats and step.repeats
            priced.all_tokens += step.sequences * scheduler.batch.width + tokens
        return priced

    def steps_alike(self, priced: ScheduledStep, most: i64) -> i64:
        """How many decode steps, up to `most`, pass before a batch changes or another rank has the most context."""
        for scheduler in self.schedulers:
            batch, kv = scheduler.batch, scheduler.kv
            decoding: i64 = len(batch.members)
            if decoding:
                most = batch.steps_alike(most, kv.size_bytes - kv.used_bytes)
                if decoding > priced.sequences:
                    most = min(most, (priced.context - batch.context - 1) // (decoding - priced.sequences) + 1)
        return most

    def _choose(self, sequence: Sequence) -> i64:
        schedulers = self.schedulers
        count: i64 = len(schedulers)
        best = first = (self._last + 1) % count
        if self._in_turn and not self._follows_caches:
            return best
        for offset in range(1, count):
            if schedulers[(first + offset) % count].in_flight < schedulers[best].in_flight:
                best = (first + offset) % count
        if self._follows_caches and sequence.prefixes:
            limit = most_load(schedulers[best].in_flight)
            best_tokens: i64 = 0
            for offset in range(count):
                scheduler = schedulers[(first + offset) % count]
                tokens = scheduler.kv.look_up(sequence).cached_tokens if scheduler.in_flight <= limit else 0
                if tokens > best_tokens or (tokens == best_tokens and scheduler.in_flight < schedulers[best].in_flight):
                    best, best_tokens = (first + offset) % count, tokens
        return best


def _scheduler(spec: ReplicaSpec, role: str, gaps: GapLog | None, seed: int, finished: list[Sequence]) -> Scheduler:
    limits, caching, caps = spec.limits.of_a_rank, spec.caching, spec.cost.caps
    if role == "prefill":
        return PrefillScheduler(limits, caching, caps, None, seed, finished)
    if role == "decode":
        return DecodeScheduler(limits, caching, caps, gaps, seed, finished)
    return Scheduler(limits, caching, caps, gaps, seed, finished)
