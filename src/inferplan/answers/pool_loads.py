"""How hard each part of a fleet with separate pools works, and which of them binds."""

import math
from dataclasses import dataclass

from inferplan.physics.replica import ReplicaSpec
from inferplan.physics.steady_state import SteadyState
from inferplan.records import Record
from inferplan.simulator.fleet import FleetRun
from inferplan.simulator.metrics import Latency, latency_of
from inferplan.trials.overload import served_request
from inferplan.units import PS_PER_MS

_STAGES = ("prefill_wait", "prefill", "room_wait", "link_wait", "transfer", "slot_wait")


@dataclass(frozen=True)
class PoolLoads(Record):
    """The three parts are "prefill", "transfer" and "decode"."""

    binds: str  # the part that is nearest its limit
    loads: dict[str, float]  # of each part: the rate of requests over the most that it could pass; above 1 in overload
    busy_shares: dict[str, float]  # of the time
    prefill_peak_kv_share: float
    transfer_ms: Latency  # from the end of a prompt, or from having room for it, until its KV has landed
    # The mean time before the first token: in the prefill queue, in prefill, waiting for blocks on the decode side,
    # for a free port, in transfer, and for a place in the batch.
    stages_ms: dict[str, float]


def pool_loads(
    run: FleetRun, spec: ReplicaSpec, replicas: int, requests_per_s: float, *, overloaded: bool = False
) -> PoolLoads | None:
    """None without pools, or if no request passed through them. A fleet that kept up is never past its limit."""
    if run.hand_offs is None:
        return None
    hand_offs, stages_ps = run.hand_offs, run.hand_offs.stages_ps
    transfer_ms = latency_of((stages_ps["link_wait"] + stages_ps["transfer"]) / PS_PER_MS)
    if transfer_ms is None:
        return None
    rates = SteadyState(spec, served_request(run.outcomes)).pool_rates._asdict()
    most = math.inf if overloaded else 1.0
    loads = {part: min(most, requests_per_s / (replicas * rate)) for part, rate in rates.items()}
    return PoolLoads(
        binds=min(rates, key=rates.__getitem__),
        loads=loads,
        busy_shares={
            "prefill": hand_offs.prefill_busy_share,
            "transfer": hand_offs.link_busy_share,
            "decode": run.busy_share,
        },
        prefill_peak_kv_share=hand_offs.prefill_kv_share,
        transfer_ms=transfer_ms,
        stages_ms={stage: float(stages_ps[stage].mean()) / PS_PER_MS for stage in _STAGES},
    )
