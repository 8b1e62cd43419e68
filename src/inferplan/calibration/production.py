"""Runs to learn from in what a production server measured: its metrics, or the latencies in a log of its requests."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from inferplan import units
from inferplan.answers.observed import like_for_like
from inferplan.answers.simulate import Simulation, run_simulation
from inferplan.answers.speed import BatchShape, try_out
from inferplan.calibration.measurements import Case
from inferplan.calibration.reports import Setup
from inferplan.calibration.reports.settings import setup_from
from inferplan.deployment import Deployment
from inferplan.errors import InferplanError
from inferplan.notes import Note, setting
from inferplan.physics import Started
from inferplan.simulator.core.readings import StepRun
from inferplan.workloads import Workload
from inferplan.workloads.observed import Observed

_LEAST_REQUESTS = 30
_MOST_RUNS = 5
_LEAST_PART, _LARGEST_PART = 500, 4000  # requests of a log in one run; each starts with an empty server
_LONG_WAIT_MS = 1000
_PREFILLS_IN_A_WAIT = 10  # a first token that takes so many times its prompt's own computing has waited in a queue
_MOST_PREFILL_SHARE = 0.2  # of a whole answer's time, for the rest to stand for the time per token


@dataclass(frozen=True)
class ProductionCase(Case):
    """Its requests are those of `traffic`, and its `load` only describes them."""

    traffic: Workload

    def workload(self) -> Workload:
        return self.traffic

    def run(self, started: Started, slowdown: float = 1, watch: Callable[[StepRun], None] | None = None) -> Simulation:
        steady = self.traffic.metrics is not None
        return run_simulation(
            self.deployment, self.traffic, slowdown=slowdown, steady=steady, itl=False, started=started, watch=watch
        )


def by_name(workloads: Sequence[Workload]) -> dict[str, Workload]:
    """Numbered where names repeat, as for several ranges from one Prometheus."""
    names = [described["metrics"] or described["trace"] for described in map(Workload.to_dict, workloads)]
    if not all(names):
        raise InferplanError("a Workload teaches only if it is from metrics or from a log", argument="results")
    numbered = names if len(set(names)) == len(names) else [f"{name} ({at})" for at, name in enumerate(names, 1)]
    return dict(zip(numbered, workloads, strict=True))


def setup_of(workload: Workload, warnings: list[str]) -> Setup:
    """What the metrics record of the deployment. The pool is that of one attention rank."""
    observed, metrics = workload.observed, workload.metrics
    if observed is None or metrics is None:
        return Setup()
    measured = Setup(engine=observed.engine, kv_tokens=observed.kv_tokens, acceptance_length=observed.acceptance_length)
    return measured.filled_from(setup_from(dict(metrics.settings), warnings))


def cases_of(name: str, workload: Workload, deployment: Deployment) -> Iterator[tuple[str, Case | str]]:
    """For each stretch of steady load, its name and its case, or the reason that it can teach nothing."""
    stretches = workload.as_observed(min(max(workload.count // _MOST_RUNS + 1, _LEAST_PART), _LARGEST_PART))
    if len(stretches) > _MOST_RUNS:
        stretches = [stretches[(len(stretches) - 1) * run // (_MOST_RUNS - 1)] for run in range(_MOST_RUNS)]
    if not any(each.observed and each.observed.has_latencies for each in stretches):
        yield name, "it records no latencies"
        return
    for number, seen in enumerate(stretches, 1):
        label = name if len(stretches) == 1 else f"{name}, {seen.metrics.name if seen.metrics else f'part {number}'}"
        yield label, _case(seen, seen.observed or Observed(), deployment)


def _case(seen: Workload, observed: Observed, deployment: Deployment) -> Case | str:
    if problem := _problem(seen):
        return problem
    traffic = like_for_like(seen, deployment)
    prefill_ms = _prefill_ms(traffic, deployment)
    ttft, e2e = observed.ttft_ms, observed.e2e_ms
    if not observed.queue_ms and ttft and ttft.mean > max(_LONG_WAIT_MS, _PREFILLS_IN_A_WAIT * prefill_ms):
        return _overloaded(f"first tokens took {units.duration(ttft.mean)} on average")

    measured, by_tokens = {"ttft_ms": ttft.mean if ttft else 0.0}, True
    if observed.itl_ms:
        per_round = observed.acceptance_length if observed.engine == "vllm" else None
        measured["tpot_ms"] = observed.itl_ms.mean / (per_round or 1)
    elif observed.tpot_ms:
        measured["tpot_ms"], by_tokens = observed.tpot_ms.mean, False
    elif e2e and not ttft and traffic.output_tokens > 1:
        if prefill_ms > _MOST_PREFILL_SHARE * e2e.mean:
            return "it times only whole answers, and these are too short to tell a prompt's time from a token's"
        measured["tpot_ms"] = (e2e.mean - prefill_ms) / (traffic.output_tokens - 1)
    load = {key: getattr(traffic, key) for key in ("input_tokens", "output_tokens", "rate")} | {"by_tokens": by_tokens}
    return ProductionCase("open-loop", deployment, load, {key: ms for key, ms in measured.items() if ms}, traffic)


def _problem(seen: Workload) -> str | None:
    metrics = seen.metrics
    if metrics and metrics.overload:
        return _overloaded(metrics.overload)
    if metrics and metrics.is_lifetime:
        return Note(
            "lifetime",
            f"it mixes all the loads of the server's life; give an earlier dump as {setting('before')}, an address "
            f"with {setting('window')}, or a Prometheus server",
        )
    if seen.rate is None:
        return "it does not say when its requests arrived"
    if seen.count < _LEAST_REQUESTS:
        return f"it has only {units.plural(seen.count, 'request')}, and a run needs {_LEAST_REQUESTS}"
    return None


def _overloaded(sign: str) -> str:
    return f"the server was overloaded ({sign}), so its latencies show its backlog and not its speed"


def _prefill_ms(traffic: Workload, deployment: Deployment) -> float:
    """Of a mean prompt on an idle replica."""
    requests = traffic.generate()
    cached = min(round(fmean(each.cached_tokens for each in requests)), traffic.input_tokens - 1)
    return try_out(deployment, BatchShape(traffic.input_tokens - cached, 1, 1, cached)).prefill_ms()
