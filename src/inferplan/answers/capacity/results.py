"""What `capacity` returns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from inferplan.answers.evidence import Evidence
from inferplan.answers.observed import RealityCheck
from inferplan.deployment import Deployment
from inferplan.records import Record, Result, Row, Tabular
from inferplan.simulator.metrics import Latency
from inferplan.workloads import SLO, Workload


@dataclass(frozen=True)
class CapacityOption(Record):
    """One way to run the GPUs, at the most load that it carries within the target."""

    deployment: Deployment
    rate: float  # requests a second
    users: int
    headroom: float | None  # its limit over the workload's own load; below 1, that load is too much
    gain: float | None  # its limit over that of the deployment as given
    binds: str  # what goes wrong under more load
    cause: str  # why, in a clause, where a full pool, a full batch or long prompts explain it
    changes: dict[str, Any]  # for `Deployment.replace`
    precision_changes: tuple[str, ...]  # those of the changes that may cost quality
    assumes_acceptance: bool  # its limit rests on a typical acceptance length
    ttft_ms: Latency | None  # at the limit, with the margin
    tpot_ms: Latency | None
    ranges: dict[str, tuple[float, float]]  # of rate, users and headroom
    evidence: Evidence
    launch_command: str
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Capacity(Tabular, Result):
    """It iterates as a row for `current`, if there is one, and a row for each option."""

    deployment: Deployment
    workload: Workload
    slo: SLO
    margin: float
    measure: str  # "rate" or "users": what the search raised, and what gains and headroom are in
    has_load: bool  # a job, or a single user, stands for none
    current: CapacityOption | None  # None if the deployment cannot meet the target
    options: tuple[CapacityOption, ...]  # other settings on the same GPUs, best first
    problem: str | None  # why there is no `current`
    launch_command: str  # of the deployment as given
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    observed: RealityCheck | None = None  # where the workload's metrics or log measured a real deployment

    _shown = ("deployment", "rate", "users", "headroom", "gain", "binds")

    def __iter__(self) -> Iterator[Row]:
        return (option.to_row() for option in (self.current, *self.options) if option)
