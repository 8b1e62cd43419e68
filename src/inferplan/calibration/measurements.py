"""Measured runs: the published ones that the constants are fitted to, and the predictions to set beside them."""

import csv
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cache
from pathlib import Path
from typing import Any

from inferplan.answers.simulate import Simulation, run_simulation
from inferplan.answers.speed import BatchShape, BatchTrial, try_out
from inferplan.calibration.counting import LATENCIES, Counting
from inferplan.calibration.lengths import requests_like
from inferplan.deployment import Deployment
from inferplan.errors import InferplanError
from inferplan.models import catalog_model
from inferplan.physics import Started, start
from inferplan.profiles import Profile
from inferplan.simulator.core.readings import StepRun
from inferplan.workloads import Workload

DATA = Path(__file__).with_name("data")
TABLE = DATA / "measurements.csv"
COLUMNS = ("kind", "source", "model", "hardware", "settings", "load", "measured", "date", "origin", "series")
METRICS = {
    "serving": ("tpot_ms", "ttft_ms", "output_tok_s"),
    "open-loop": LATENCIES,
    "speculative": ("speedup", "tpot_ms"),
    "pools": ("tpot_ms", "ttft_ms"),
    "local": ("decode_tok_s", "prefill_tok_s"),
    "memory": ("weights_gib", "kv_gib"),
}
TIMES = {"decode_tok_s": "tpot_ms", "prefill_tok_s": "ttft_ms"}  # the time that each local rate is the inverse of
_TEXT = ("engine", "engine_version", "backend", "weights", "kv", "speculative", "draft_model", "speedup_of")
_OF_COUNTING = {field.name for field in fields(Counting)}
_DECILES = ("inputs", "outputs")


@dataclass(frozen=True)
class Case:
    """A deployment, what it was asked to do, and what was measured.

    The load of a "serving", "pools" or "open-loop" case holds the arguments of Workload and of Counting, and perhaps
    the deciles of its `inputs` and `outputs`. That of a "local" one is a lock-step batch: prefill of `input_tokens`
    after `cached_tokens`, and decode of `output_tokens` from a context of `decode_start`. A "speculative" case is a
    closed loop, whose `speedup_of` names the figure that it was also measured by without speculation.
    """

    kind: str
    deployment: Deployment
    load: dict[str, Any]
    measured: dict[str, float]

    def under(self, profile: Profile | None) -> "Case":
        return replace(self, deployment=self.deployment.replace(profile=profile))

    def workload(self) -> Workload:
        others = (*_OF_COUNTING, *_DECILES, "speedup_of")
        return Workload(**{key: value for key, value in self.load.items() if key not in others})

    @property
    def counting(self) -> Counting:
        return Counting(**{key: value for key, value in self.load.items() if key in _OF_COUNTING})

    def start(self) -> Started:
        workload = self.workload()
        prompt, total = workload.longest_input, workload.longest_tokens
        if "inputs" in self.load:
            prompt, total = self.load["inputs"][-1], self.load["inputs"][-1] + self.load["outputs"][-1]
        return start(self.deployment, longest_input=prompt, longest_tokens=total)

    def run(self, started: Started, slowdown: float = 1, watch: Callable[[StepRun], None] | None = None) -> Simulation:
        workload = self.workload()
        requests = requests_like(workload, *(self.load[key] for key in _DECILES)) if "inputs" in self.load else None
        return run_simulation(
            self.deployment, workload, slowdown=slowdown, requests=requests, itl=False, started=started, watch=watch
        )

    def trials(self) -> tuple[BatchTrial, BatchTrial]:
        """Of prefill, and of decode."""
        load = self.load
        prefill = BatchShape(max(1, load["input_tokens"]), 1, load["batch"], load["cached_tokens"])
        decode = BatchShape(max(1, load["decode_start"]), max(1, load["output_tokens"]), load["batch"])
        return try_out(self.deployment, prefill), try_out(self.deployment, decode)

    def predict(self) -> dict[str, float]:
        """What inferplan answers. Empty where it refuses, or says that it does not fit."""
        ways = {"local": self._local, "memory": self._memory, "speculative": self._speculative}
        try:
            return ways.get(self.kind, self._serving)()
        except InferplanError:
            return {}

    def _serving(self) -> dict[str, float]:
        run = self.run(self.start())
        figures = {name: self.counting.figure(run.per_request(), name) for name in LATENCIES}
        known = {name: value for name, value in figures.items() if value is not None}
        return known | {"output_tok_s": run.output_tok_s} if run.completed else {}

    def _speculative(self) -> dict[str, float]:
        figures = self._serving()
        if (name := self.load.get("speedup_of")) and figures:
            ratio = figures[name] / replace(self, deployment=self.deployment.without_speculation())._serving()[name]
            figures["speedup"] = 1 / ratio if name.endswith("_ms") else ratio
        return figures

    def _local(self) -> dict[str, float]:
        prefill, decode = self.trials()
        if prefill.problem or decode.problem:
            return {}
        return {
            "prefill_tok_s": prefill.prefill_tok_s(),
            "decode_tok_s": decode.decode_tok_s(),
        }

    def _memory(self) -> dict[str, float]:
        memory = try_out(self.deployment, BatchShape(16, 16)).started.memory
        return {"weights_gib": memory.weights_gib, "kv_gib": memory.kv_pool_gib}


@dataclass(frozen=True)
class Measurement:
    """One row of the published table."""

    kind: str
    source: str
    model: str
    hardware: str
    settings: dict[str, Any]
    load: dict[str, Any]
    measured: dict[str, Any]
    date: str
    origin: str
    series: str | None  # names the runs that differ only in their rate

    @property
    def formula(self) -> str:
        """Whose constants it bears on."""
        return "serving" if self.kind in ("open-loop", "pools") else self.kind

    @property
    def engine(self) -> str:
        return str(self.settings["engine"])

    @property
    def outdated(self) -> bool:
        """Speeds from builds of local engines before 2025 help the fit, but are not scored."""
        return self.kind == "local" and "" < self.date < "2025"

    @property
    def sweep(self) -> tuple[object, ...]:
        """What the runs of one sweep over loads and layouts share."""
        return self.source, self.model, self.hardware, *map(self.settings.get, ("engine", "backend", "weights"))

    def fold(self, by: str) -> str:
        """What is left out together: a source's runs, the models of one shape, or the editions of one GPU."""
        if by == "source":
            return self.source
        if by == "model":
            return _first_of_its_shape(self.model)
        return self.hardware.removesuffix("-server").removesuffix("-max-q")

    def scored_metrics(self) -> list[str]:
        return [] if self.outdated else [name for name in METRICS[self.kind] if self.measured.get(name, 0) > 0]

    def case(self) -> Case:
        return Case(
            self.kind, Deployment(catalog_model(self.model), self.hardware, **self.settings), self.load, self.measured
        )


@cache
def published() -> tuple[Measurement, ...]:
    with TABLE.open(encoding="utf-8", newline="") as file:
        rows: list[dict[str, Any]] = list(csv.DictReader(file))
    for row in rows:
        row.update({name: _pairs(row[name]) for name in ("settings", "load", "measured")})
    return tuple(Measurement(**row) for row in rows)


@cache
def _first_of_its_shape(name: str) -> str:
    names = sorted({row.model for row in published()})
    return next(other for other in names if catalog_model(other).parameters == catalog_model(name).parameters)


def _pairs(cell: str) -> dict[str, Any]:
    return {name: _value(name, text) for name, text in (pair.split("=") for pair in cell.split())}


def _value(name: str, text: str) -> object:
    if name in _TEXT:
        return text
    if name in _DECILES:
        return tuple(map(int, text.split("/")))
    if text in ("true", "false"):
        return text == "true"
    return int(text) if text.isdigit() else float(text)
