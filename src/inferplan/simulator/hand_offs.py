"""What a run on separate pools adds: where requests spent their time before the first token, and each part's load."""

from dataclasses import dataclass

import numpy as np

from inferplan.physics.replica import ReplicaSpec
from inferplan.simulator.core.pools import STAGES, PooledCluster
from inferplan.simulator.gaps import Floats
from inferplan.simulator.load import Load


@dataclass(frozen=True, eq=False)
class HandOffs:
    stages_ps: dict[str, Floats]  # for each of STAGES, an entry for each measured request that was completed
    prefill_busy_share: float
    prefill_kv_share: float  # at its peak
    link_busy_share: float  # of the ports of the pool whose ports are busier


def hand_offs_of(cluster: PooledCluster, spec: ReplicaSpec, replicas: int, load: Load, last_ps: int) -> HandOffs:
    rows = np.array(cluster.stages, dtype=np.float64).reshape(-1, len(STAGES))
    rows = rows[(rows[:, 0] >= 0) & (rows[:, 0] < len(load.measured))]
    if load.order is not None:
        rows[:, 0] = np.array(load.order)[rows[:, 0].astype(np.int64)]
    prefillers, limits, run_ps = cluster.replicas[replicas:], spec.for_prompts.limits, max(last_ps, 1)
    out_ps, in_ps = (
        cluster.sending_ps / len(prefillers) / limits.ranks,
        cluster.receiving_ps / replicas / spec.limits.ranks,
    )
    return HandOffs(
        stages_ps=dict(zip(STAGES, rows.T, strict=True)),
        prefill_busy_share=min(1.0, sum(each.busy_ps for each in prefillers) / len(prefillers) / run_ps),
        prefill_kv_share=max(each.peak_bytes for each in prefillers) / max(1, limits.pool.size_bytes),
        link_busy_share=min(1.0, max(out_ps, in_ps) / run_ps),
    )
