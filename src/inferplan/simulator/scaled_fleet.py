"""A whole run of a fleet that an autoscaler grows and shrinks."""

from collections import deque
from collections.abc import Callable, Iterator

import numpy as np

from inferplan.physics.replica import ReplicaSpec
from inferplan.simulator.autoscaler import (
    PERIOD_S,
    RATE_WINDOW_S,
    WINDOW_PERIODS,
    Autoscaler,
    Packing,
    Schedule,
    decisions,
)
from inferplan.simulator.core.clients import outcome_row
from inferplan.simulator.core.cluster import Cluster, Group
from inferplan.simulator.core.gaps import GapLog
from inferplan.simulator.core.readings import StepRun
from inferplan.simulator.core.sequence import Sequence
from inferplan.simulator.fleet import FleetRun, finish_steps
from inferplan.simulator.gaps import TokenGaps
from inferplan.simulator.load import Load
from inferplan.simulator.outcomes import OutcomeTable
from inferplan.units import PS_PER_S
from inferplan.workloads.arrays import collector_paused

_PERIOD_PS = PERIOD_S * PS_PER_S


class _Fleet:
    """The replicas that are ready, those on their way, and the counter that the autoscaler's query reads."""

    def __init__(self, cluster: Cluster, group: Group, cold_periods: int, opening: int) -> None:
        self.unanswered: list[Sequence] = []
        self._cluster, self._group, self._cold_periods = cluster, group, cold_periods
        self._starting: deque[int] = deque()  # the period in which each will be ready
        self._first_tokens = deque([opening / WINDOW_PERIODS] * WINDOW_PERIODS, maxlen=WINDOW_PERIODS)

    def rates(self) -> Iterator[float]:
        """The first tokens of the window that has just ended, and the queue. Before the run, the load was that of its
        first window."""
        yield sum(self._first_tokens) / RATE_WINDOW_S
        while True:
            served = [each for each in self.unanswered if each.rejected is None]
            self.unanswered = [each for each in served if each.first_token_ps < 0]
            self._first_tokens.append(len(served) - len(self.unanswered))
            yield (sum(self._first_tokens) + sum(each.start_ps < 0 for each in self.unanswered)) / RATE_WINDOW_S

    def resize(self, replicas: int, period: int) -> None:
        """Kubernetes ends pods that are not ready first, and then the newest. The opening ones are ready at once."""
        ready, starting = self._group.router.replicas, self._starting
        starting.extend([period and period + self._cold_periods] * (replicas - len(ready) - len(starting)))
        while len(ready) + len(starting) > replicas:
            if starting:
                starting.pop()
            else:
                self._cluster.drain(ready[-1])
        while starting and starting[0] <= period:
            starting.popleft()
            self._cluster.add(self._group)


@collector_paused()
def run_scaled(
    load: Load,
    spec: ReplicaSpec,
    router: str,
    autoscaler: Autoscaler,
    packing: Packing,
    *,
    keep_gaps: bool = False,
    watch: Callable[[StepRun], None] | None = None,
) -> FleetRun:
    """For an open loop from a cold start. The schedule ends with the arrivals."""
    log, gaps = (GapLog(), TokenGaps()) if keep_gaps else (None, None)
    group = Group(spec, 0, router, seed=load.seed)
    cluster, clients, count = Cluster([group], log, watch), load.clients(spec.cost), len(load.measured)
    periods = [int(request.arrival_s // PERIOD_S) for request in load.requests]
    arrivals = np.bincount(periods)
    fleet = _Fleet(cluster, group, autoscaler.cold_periods, int(arrivals[:WINDOW_PERIODS].sum()))
    table, replicas, ready_periods = OutcomeTable(count, load.order), [], 0

    def collect() -> None:
        table.add([cell for sequence in cluster.finished for cell in outcome_row(sequence, spec.cost)])
        cluster.finished = []
        if log and gaps:
            gaps.add(log.take())

    for period, wanted in zip(range(len(arrivals)), decisions(autoscaler, fleet.rates()), strict=False):
        fleet.resize(wanted, period)
        replicas.append(wanted)
        ready_periods += len(group.router.replicas)
        for _ in range(arrivals[period]):
            cluster.advance(clients.next_ps)
            sequence = clients.send()
            cluster.submit(sequence, cluster.route(sequence))
            fleet.unanswered.append(sequence)
        cluster.advance((period + 1) * _PERIOD_PS)
        if cluster.finished:
            collect()
    while table.finished + len(cluster.finished) < count:
        cluster.advance(cluster.next_event_ps())
    finish_steps(cluster)
    collect()

    members, pool_bytes = cluster.replicas, max(spec.limits.pool.size_bytes, 1)
    busy_ps = sum(member.busy_ps for member in members)
    fleet_ps = max(busy_ps, ready_periods * _PERIOD_PS)
    peak_kv_share = max(member.peak_bytes for member in members) / pool_bytes
    return FleetRun(
        outcomes=table.outcomes(),
        gaps=gaps,
        stopped=False,
        steady=False,
        busy_share=busy_ps / fleet_ps,
        mean_batch=sum(member.batch_ps for member in members) / max(busy_ps, 1),
        mean_kv_share=min(peak_kv_share, sum(member.used_byte_ps for member in members) / (fleet_ps * pool_bytes)),
        peak_kv_share=peak_kv_share,
        schedule=Schedule.of(np.array(replicas), arrivals / PERIOD_S, autoscaler.cold_periods, packing),
    )
