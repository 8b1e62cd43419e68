"""What `plan` returns."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from inferplan import files, units
from inferplan.answers.evidence import Evidence
from inferplan.answers.launch import FleetLaunch, LaunchCommand
from inferplan.answers.plan.api import ApiBill, BreakEven
from inferplan.answers.plan.commitment import Commitment
from inferplan.answers.simulate import Simulation
from inferplan.deployment import Deployment
from inferplan.models import Model
from inferplan.records import FORMAT_VERSION, Record, Result, Row, Tabular
from inferplan.simulator.autoscaler import Autoscaler, Schedule
from inferplan.workloads import SLO, Workload

if TYPE_CHECKING:
    from inferplan.answers.manifests.manifest import Manifest

MANIFESTS = ("kubernetes", "compose")
WELL_MEASURED = ("measured", "calibrated")


@dataclass(frozen=True)
class Option(Record):
    """A fleet of one kind of instance that meets the target, also with every step `margin` slower."""

    deployment: Deployment  # the whole fleet, spare replicas included
    instance: str
    instances: int
    usd_per_hour: float
    usd_per_month: float | None  # None for a job, and the next two are None for a service
    total_usd: float | None
    hours: float | None
    slow_usd_per_hour: float | None  # of the fleet needed at the slow end of the range; None if none would do
    slow_total_usd: float | None
    usd_per_m_output: float  # at the average load
    full_usd_per_m_output: float  # with the fleet kept full, whatever that does to latency
    utilisation: float  # the average load, over what the fleet serves when full
    binds: str  # what goes wrong on a smaller fleet
    precision_changes: tuple[str, ...]  # from the checkpoint's own formats
    break_even_tokens_per_day: float | None  # that of the plan's `break_even`, where the fleet is sized anew
    price_note: str
    evidence: Evidence
    simulation: Simulation  # at the peak load and without the margin; of a part of a large fleet or job
    launch_command: str  # of one replica; where that takes several, all of `launch_commands`, each under its title
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    simulate_command: str | None = None  # gives `simulation` again; None if no flags can name the arguments
    assumes_acceptance: bool = False  # it speculates, and was sized on a typical acceptance length
    launch_commands: tuple[LaunchCommand, ...] = ()
    # With `autoscale`. The costs above are then means over the schedule, and `instances` is the most that it takes.
    autoscaler: Autoscaler | None = None
    schedule: Schedule | None = None
    fixed_usd_per_month: float | None = None  # of the whole fleet, always on
    replay_command: str | None = None  # simulates all of the load with the autoscaler
    committed_instances: int = 0
    commitment: Commitment | None = None  # where `commit` was given, and this instance has such a price
    _launch: FleetLaunch | None = field(default=None, compare=False, repr=False)

    @property
    def cost_usd(self) -> float:
        """What options are ranked by: a job's total, or a service's month."""
        return self.total_usd or self.usd_per_month or 0.0

    @property
    def slow_cost_usd(self) -> float | None:
        if self.slow_usd_per_hour is None:
            return None
        return self.slow_total_usd or self.slow_usd_per_hour * units.HOURS_PER_MONTH

    @property
    def well_measured(self) -> bool:
        return self.evidence.setup_level in WELL_MEASURED

    def write_kubernetes(self, path: files.PathLike) -> None:
        """The replicas, the router that the plan assumed and a service, for `kubectl apply`."""
        self._write("kubernetes", path)

    def write_compose(self, path: files.PathLike) -> None:
        """The replicas of one machine, and a router for those of all, for `docker compose`."""
        self._write("compose", path)

    def _write(self, kind: str, path: files.PathLike) -> None:
        from inferplan.answers.manifests.manifest import check_manifest_path

        inputs = {**self.simulation.workload.files_read, "model": self.deployment.model.source}
        files.check_outputs({"path": path}, inputs)
        check_manifest_path(path)
        files.write_text(path, manifest_of(self, kind).text)


def manifest_of(option: Option, kind: str) -> "Manifest":
    """`kind` is one of MANIFESTS. Raises where no container can run the option."""
    from inferplan.answers.manifests.compose import compose
    from inferplan.answers.manifests.kubernetes import kubernetes

    assert option._launch is not None
    autoscaler = option.autoscaler if option.autoscaler and option.autoscaler.scales else None
    if kind == "kubernetes":
        return kubernetes(option.deployment, option._launch, autoscaler)
    manifest = compose(option.deployment, option._launch)
    fixed = ["Compose does not autoscale, so this is the largest fleet, always on."] if autoscaler else []
    return replace(manifest, needs=(*manifest.needs, *fixed))


@dataclass(frozen=True)
class RuledOut(Record):
    hardware: str  # the card
    instances: tuple[str, ...]
    cause: str  # "price", "engine", "memory", "target", "budget", or "cost" where others are merely cheaper
    reason: str


@dataclass(frozen=True)
class Plan(Tabular, Result):
    """With no options, `problem` says why, and `nearest` is the cheapest option for `nearest_slo`, if any will do."""

    model: Model
    workload: Workload
    slo: SLO
    margin: float
    peak: float
    options: tuple[Option, ...]  # cheapest first
    ruled_out: tuple[RuledOut, ...]
    problem: str | None
    nearest_slo: SLO | None
    nearest: Option | None
    api_usd: float | None  # the same tokens at api_price: for a month, or for the job
    price_credit: str
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    # Where one limit makes the cheapest fleet stand mostly idle: the nearest target that does not, and its option.
    relaxed_slo: SLO | None = None
    relaxed: Option | None = None
    without_speculation: Option | None = None  # where an option speculates: the cheapest that does not, if any will do
    without_pools: Option | None = None  # where an option has separate pools: the cheapest that has none, likewise
    api: ApiBill | None = None  # `api_usd`, and how it came about
    break_even: BreakEven | None = None  # against api_price, for a service
    cheapest_host: ApiBill | None = None  # of the catalog's APIs that serve this model

    def write_csv(self, path: files.PathLike) -> None:
        """One row for each option."""
        files.check_outputs({"path": path}, self.workload.files_read)
        write_csv(path, [self])

    _shown = (
        "instance",
        "instances",
        "weights",
        "tp",
        "speculative",
        "usd_per_month",
        "total_usd",
        "usd_per_m_output",
        "ttft_ms_p99",
        "evidence",
    )

    def __iter__(self) -> Iterator[Row]:
        for rank, option in enumerate(self.options, 1):
            row = _row(option) | {"rank": rank, "target": self.slo.name or self.slo.describe()}
            yield {name: row[name] for name in _COLUMNS}


def write_csv(path: files.PathLike, plans: Iterable[Plan]) -> None:
    with files.writing(path) as file:
        writer = csv.writer(file)
        writer.writerow(_COLUMNS)
        for plan in plans:
            writer.writerows(map(_cell, row.values()) for row in plan)


_OF_DEPLOYMENT = ("gpus", "replicas", "engine", "weights", "kv", "tp", "pp", "ep", "attention_dp")
_OF_SPECULATION = ("speculative", "speculative_tokens", "acceptance_length")
_OF_POOLS = tuple(f"prefill_{name}" for name in ("replicas", "tp", "pp", "ep", "attention_dp"))
_OF_SCALING = ("min_replicas", "max_replicas", "target_rate", "cold_start_s")
_OF_OPTION = (
    *("usd_per_hour", "usd_per_month", "total_usd", "hours", "slow_usd_per_hour", "slow_total_usd"),
    *("usd_per_m_output", "full_usd_per_m_output", "utilisation", "break_even_tokens_per_day", "binds"),
)
_LATENCIES = tuple(f"{name}_{rank}" for name in ("ttft_ms", "tpot_ms", "e2e_ms") for rank in ("p50", "p99"))
_COLUMNS = (
    *("target", "rank", "instance", "instances", "gpu", *_OF_DEPLOYMENT, *_OF_OPTION, *_LATENCIES),
    *("slo_attainment", "evidence", "precision_changes", "price_note", "launch_command", "format_version"),
    *(*_OF_SPECULATION, "assumes_acceptance", *_OF_POOLS, "committed_instances"),
    *(*_OF_SCALING, "fixed_usd_per_month"),
)


def _row(option: Option) -> dict[str, object]:
    simulation = option.simulation
    return {
        **vars(option),
        **{name: getattr(option.deployment, name) for name in (*_OF_DEPLOYMENT, *_OF_SPECULATION, *_OF_POOLS)},
        **{name: getattr(getattr(simulation, name[:-4]), name[-3:], None) for name in _LATENCIES},
        **{name: getattr(option.autoscaler, name, None) for name in _OF_SCALING},
        "format_version": FORMAT_VERSION,
        "gpu": option.deployment.hardware.name,
        "slo_attainment": simulation.slo_attainment,
        "evidence": option.evidence.level,
        "precision_changes": "; ".join(option.precision_changes),
    }


def _cell(value: object) -> object:
    if isinstance(value, str):
        return files.spreadsheet_text(value)
    return round(value, 4) if isinstance(value, float) else value
