"""A whole run: a load served by a fleet of equal replicas, or by two pools of them."""

from collections.abc import Callable
from dataclasses import dataclass

from inferplan.physics.replica import ReplicaSpec
from inferplan.simulator.autoscaler import Schedule
from inferplan.simulator.core.clients import serve
from inferplan.simulator.core.cluster import Cluster, Group
from inferplan.simulator.core.gaps import GapLog
from inferplan.simulator.core.pools import PooledCluster
from inferplan.simulator.core.readings import StepRun
from inferplan.simulator.core.sequence import Sequence
from inferplan.simulator.gaps import TokenGaps
from inferplan.simulator.hand_offs import HandOffs, hand_offs_of
from inferplan.simulator.load import Load
from inferplan.simulator.outcomes import Outcomes, OutcomeTable
from inferplan.workloads.arrays import collector_paused

MAX_REPLICAS = 4096

# Finished requests are packed into arrays this many at a time: fewer at first, where the caller may want to stop.
_PART = 4096
_FIRST_WATCHED_PART = 128


@dataclass(frozen=True, eq=False)
class FleetRun:
    """With pools, the shares and the batch are those of the decode replicas."""

    outcomes: Outcomes  # of every measured request, unless the run was stopped
    gaps: TokenGaps | None
    stopped: bool
    steady: bool
    busy_share: float
    mean_batch: float  # running requests on a replica, while it is busy
    mean_kv_share: float
    peak_kv_share: float
    hand_offs: HandOffs | None = None
    schedule: Schedule | None = None  # of an autoscaled fleet


def cluster_of(
    spec: ReplicaSpec,
    replicas: int,
    router: str,
    seed: int,
    gaps: GapLog | None = None,
    watch: Callable[[StepRun], None] | None = None,
) -> Cluster:
    """Decode replicas come first. Prompts are cached on the prefill ones, so only their router looks at caches."""
    if spec.prefill is None:
        return Cluster([Group(spec, replicas, router, seed=seed)], gaps, watch)
    prefill = Group(spec.prefill.spec, spec.prefill.replicas_for(replicas), router, seed=seed + 1, role="prefill")
    decode = Group(spec, replicas, "least-loaded" if router == "cache-aware" else router, seed=seed, role="decode")
    return PooledCluster(decode, prefill, spec.prefill.link, gaps, watch)


@collector_paused()
def run_fleet(
    load: Load,
    spec: ReplicaSpec,
    replicas: int = 1,
    router: str = "least-loaded",
    *,
    keep_gaps: bool = False,
    watch: Callable[[StepRun], None] | None = None,
    stop: Callable[[Outcomes], bool] | None = None,
) -> FleetRun:
    """`watch` sees each run of steps on each replica. `stop` sees all the requests that have finished so far, each time
    that there are a fifth more of them, and ends the run with True."""
    log, gaps = (GapLog(), TokenGaps()) if keep_gaps else (None, None)
    cluster = cluster_of(spec, replicas, router, load.seed, log, watch)
    history = [Sequence(request, 0) for request in load.history]
    cluster.warm(history, load.occupancy.in_flight if load.occupancy else 0)
    clients, count = load.clients(spec.cost), len(load.measured)
    table = OutcomeTable(count, load.order)
    next_look = _FIRST_WATCHED_PART if stop else count
    while table.finished < count:
        table.add(serve(cluster, clients, count, min(_PART, min(next_look, count) - table.finished)))
        if log and gaps:
            gaps.add(log.take())
        if stop and next_look <= table.finished < count:
            if stop(table.outcomes()):
                break
            next_look = table.finished + max(_FIRST_WATCHED_PART, table.finished // 5)

    members = cluster.replicas[:replicas]
    last_ps = finish_steps(cluster)
    if log and gaps:
        gaps.add(log.take())
    busy_ps = sum(member.busy_ps for member in members)
    fleet_ps = max(busy_ps, last_ps * replicas, 1)
    pool_bytes = max(spec.limits.pool.size_bytes, 1)
    peak_kv_share = max(member.peak_bytes for member in members) / pool_bytes
    return FleetRun(
        outcomes=table.outcomes(),
        gaps=gaps,
        stopped=table.finished < count,
        steady=load.steady,
        busy_share=busy_ps / fleet_ps,
        mean_batch=sum(member.batch_ps for member in members) / max(busy_ps, 1),
        mean_kv_share=min(peak_kv_share, sum(member.used_byte_ps for member in members) / (fleet_ps * pool_bytes)),
        peak_kv_share=peak_kv_share,
        hand_offs=hand_offs_of(cluster, spec, replicas, load, last_ps) if isinstance(cluster, PooledCluster) else None,
    )


def finish_steps(cluster: Cluster) -> int:
    """Bring every replica's totals up to the same time, which is returned."""
    now_ps = max(replica.now_ps for replica in cluster.replicas)
    for replica in cluster.replicas:
        replica.advance(now_ps)
        replica.end_leap()
        replica.advance(replica.next_step_ps() or now_ps)
    return now_ps
