"""The deployment's router and replicas, driven request by request. It has no clock: the caller says what time it is."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from heapq import heappop, heappush
from itertools import count

from inferplan.deployment import Deployment
from inferplan.errors import InferplanError
from inferplan.mock.metrics import Tally
from inferplan.physics import Started, set_up, start
from inferplan.simulator.core.readings import Snapshot
from inferplan.simulator.core.replica import Replica
from inferplan.simulator.core.sequence import NEVER, Sequence
from inferplan.simulator.fleet import cluster_of
from inferplan.units import PS_PER_S
from inferplan.workloads.request import Request

MAX_REPLICAS = 256
_CONTEXT_STEP = 256


def start_for_any_request(deployment: Deployment) -> Started:
    """With no `max_model_len`, the context is the model's own, or else the longest that leaves room to start."""
    if (replicas := deployment.replicas + deployment.prefill_replicas) > MAX_REPLICAS:
        raise InferplanError(f"the mock runs at most {MAX_REPLICAS} replicas, not {replicas:,}", argument="replicas")

    def too_long(tokens: int) -> bool:
        return set_up(deployment, longest_input=tokens, longest_tokens=tokens).problem is not None

    tokens = deployment.max_model_len or deployment.model.max_context
    if deployment.max_model_len is None and too_long(tokens):
        steps = bisect_left(range(_CONTEXT_STEP, tokens, _CONTEXT_STEP), True, key=too_long)
        tokens = min(tokens, max(steps, 1) * _CONTEXT_STEP)
    return start(deployment, longest_input=tokens, longest_tokens=tokens)


class QueueFull(Exception):
    """The replica that the router chose has no room in its queue."""


@dataclass(eq=False)
class Job:
    """One choice of one request. `notify` is called whenever more tokens have reached the client."""

    request: Request
    finish: str  # stop or length
    max_tokens: int
    n: int
    notify: Callable[[], None]
    delivered: int = 0
    sequence: Sequence = field(init=False)
    delay_ps: int = field(init=False)  # of the front end
    emitted: int = 0  # by the scheduler; a token is delivered one delay later
    groups: int = 0  # that those came in: one a step
    token_ps: int = 0


class LiveFleet:
    def __init__(self, started: Started, *, max_queue: int, seed: int) -> None:
        deployment = started.deployment
        self.now_ps = 0
        self._cost = started.cost
        self._max_queue = max_queue
        self._cluster = cluster_of(started.spec(), deployment.replicas, deployment.router, seed)
        self._has_pools = started.prefill is not None
        # Where a decode replica makes room first, it counts a request as waiting all through its prefill.
        gauges = [] if started.limits.hand_off == "reserve" else ["running", "waiting"]
        self._of_prefill = ["cached_tokens", "preemptions", *gauges]
        self._replicas = self._cluster.replicas[: deployment.replicas]  # those that answer
        self._tallies = [Tally() for _ in self._replicas]
        self._jobs: dict[Sequence, Job] = {}
        # A heap of (when, tie-break, job, its tokens so far, when the first of the new ones was due).
        self._deliveries: list[tuple[int, int, Job, int, int]] = []
        self._order = count()
        self._numbers = count()

    def submit(self, jobs: list[Job]) -> None:
        """The choices of one request arrive now, and go to one replica. Look for `sequence.rejected` afterwards."""
        for job in jobs:
            job.sequence = Sequence(job.request, self.now_ps, next(self._numbers))
            job.delay_ps = self._cost.front_end_ps(job.sequence.index)
        replica = self._cluster.route(jobs[0].sequence)
        if max(replica.snapshot().waiting, self._waiting_for_room()) >= self._max_queue:
            raise QueueFull
        for job in jobs:
            self._jobs[job.sequence] = job
            self._cluster.submit(job.sequence, replica)
        self._collect(replica, self.now_ps)

    def cancel(self, job: Job) -> None:
        if job.sequence in self._jobs:
            self._cluster.cancel(job.sequence, self.now_ps)
            self._collect(self._cluster.replicas[job.sequence.replica], self.now_ps)

    def next_ps(self) -> int:
        """When a step next ends or a token is next due; NEVER if there is nothing to wait for."""
        return min(self._deliveries[0][0] if self._deliveries else NEVER, self._next_step_ps())

    def advance(self, to_ps: int) -> list[tuple[int, int]]:
        """Run to a time, or with NEVER until all is answered. Returns each delivery's due time and its tokens."""
        (self._advance_together if self._has_pools else self._advance_each)(to_ps)
        delivered = []
        while self._deliveries and self._deliveries[0][0] <= to_ps:
            _, _, job, tokens, due_ps = heappop(self._deliveries)
            delivered.append((due_ps, tokens - job.delivered))
            job.delivered = tokens
            job.notify()
        if to_ps != NEVER:
            self.now_ps = max(self.now_ps, to_ps)
        return delivered

    def readings(self) -> list[tuple[Snapshot, Tally]]:
        """One for each replica that answers. The prefill replicas are dealt out among those, so sums are right."""
        snapshots = [replica.snapshot() for replica in self._replicas]
        for replica in self._cluster.replicas[len(snapshots) :]:
            at = replica.number % len(snapshots)
            snapshots[at] = _summed(snapshots[at], replica.snapshot(), self._of_prefill)
        return list(zip(snapshots, self._tallies, strict=True))

    def _advance_each(self, to_ps: int) -> None:
        for replica in self._busy():
            while (step_ps := replica.next_step_ps()) is not None and step_ps <= to_ps:
                # Steps whose run is already over are taken in one leap.
                event_ps = replica.next_event_ps
                self._cluster.advance_replica(replica, event_ps if event_ps <= to_ps else step_ps)
                self._collect(replica, step_ps)
            self.now_ps = max(self.now_ps, replica.now_ps)
        self._cluster.advance(to_ps)  # no replica has an event left, but the cluster forgets those that have passed

    def _advance_together(self, to_ps: int) -> None:
        """Pools hand requests to one another, so none may run ahead."""
        while (step_ps := self._next_step_ps()) <= to_ps and step_ps != NEVER:
            busy = self._busy()
            self._cluster.advance(step_ps)
            for replica in busy:
                self._cluster.advance_replica(replica, step_ps)
            for replica in busy:
                self._collect(replica, step_ps)
            self.now_ps = max(self.now_ps, step_ps)

    def _next_step_ps(self) -> int:
        steps = (replica.next_step_ps() or NEVER for replica in self._busy())
        return min([self._cluster.next_event_ps() if self._has_pools else NEVER, *steps])

    def _waiting_for_room(self) -> int:
        """On the decode replica with the shortest queue."""
        return min(replica.snapshot().waiting for replica in self._replicas) if self._has_pools else 0

    def _busy(self) -> list[Replica]:
        return [replica for replica in self._replicas if replica.in_flight]

    def _collect(self, replica: Replica, first_ps: int) -> None:
        """Send on their way the tokens that a replica has made since `first_ps`, and let go of what has ended."""
        ended, self._cluster.finished = self._cluster.finished, []
        for sequence in (*(replica.running() if replica.number < len(self._replicas) else ()), *ended):
            job, emitted = self._jobs[sequence], replica.emitted(sequence)
            if emitted > job.emitted:
                groups = emitted - replica.accepted(sequence)
                _tally_tokens(self._tally_of(sequence), job, emitted, groups, replica.now_ps)
                job.emitted, job.groups, job.token_ps = emitted, groups, replica.now_ps
                last_due_ps, first_due_ps = replica.now_ps + job.delay_ps, first_ps + job.delay_ps
                heappush(self._deliveries, (last_due_ps, next(self._order), job, emitted, first_due_ps))
        for sequence in ended:
            _tally_end(self._tally_of(sequence), self._jobs.pop(sequence))

    def _tally_of(self, sequence: Sequence) -> Tally:
        """One that never left the prefill pool is counted by a decode replica too."""
        return self._tallies[sequence.replica % len(self._tallies)]


def _summed(decode: Snapshot, prefill: Snapshot, names: list[str]) -> Snapshot:
    return replace(decode, **{name: getattr(decode, name) + getattr(prefill, name) for name in names})


def _tally_tokens(tally: Tally, job: Job, emitted: int, groups: int, now_ps: int) -> None:
    tally.rounds += groups - max(1, job.groups)
    tally.accepted += (emitted - groups) - (job.emitted - job.groups)
    if job.emitted:
        gaps = groups - job.groups
        tally.histograms["inter_token_latency_seconds"].add((now_ps - job.token_ps) / gaps / PS_PER_S, gaps)
    else:
        tally.add(time_to_first_token_seconds=(now_ps - job.sequence.arrival_ps + job.delay_ps) / PS_PER_S)


def _tally_end(tally: Tally, job: Job) -> None:
    sequence, request = job.sequence, job.request
    if sequence.rejected:
        return
    tally.finished["abort" if sequence.cancelled else job.finish] += 1
    if sequence.cancelled:
        return
    decode_s = (sequence.finish_ps - sequence.first_token_ps) / PS_PER_S
    tally.add(
        e2e_request_latency_seconds=(sequence.finish_ps - sequence.arrival_ps + job.delay_ps) / PS_PER_S,
        request_queue_time_seconds=(sequence.start_ps - sequence.ready_ps) / PS_PER_S,
        request_prefill_time_seconds=(sequence.first_token_ps - sequence.start_ps) / PS_PER_S,
        request_decode_time_seconds=decode_s,
        request_inference_time_seconds=(sequence.finish_ps - sequence.start_ps) / PS_PER_S,
        request_prompt_tokens=request.input_tokens,
        request_generation_tokens=request.output_tokens,
        request_prefill_kv_computed_tokens=request.input_tokens - int(sequence.cached_tokens),
        request_params_max_tokens=job.max_tokens,
        request_params_n=job.n,
    )
    if request.output_tokens > 1:
        tally.add(request_time_per_output_token_seconds=decode_s / (request.output_tokens - 1))
