"""A prediction beside what the running deployment measured, under the same load and counted the same way."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from inferplan import units
from inferplan.answers.simulate import Simulation, run_simulation
from inferplan.deployment import Deployment
from inferplan.errors import InferplanError
from inferplan.notes import Note, kind_of, setting
from inferplan.physics import start
from inferplan.records import Record
from inferplan.simulator.metrics import Latency, latency_of
from inferplan.units import PS_PER_MS
from inferplan.workloads import SLO, Workload
from inferplan.workloads.arguments import MAX_RATE, MIN_RATE
from inferplan.workloads.observed import PERCENTS, Observed, ObservedLatency

LATENCIES = ("ttft_ms", "queue_ms", "tpot_ms", "itl_ms", "e2e_ms")
_REQUESTS = 3000
_TOLERANCE = 0.05
_ENOUGH_REQUESTS = 30  # for an observed mean to say anything


@dataclass(frozen=True)
class LatencyCheck(Record):
    observed: ObservedLatency
    predicted: Latency | None  # None where the load that it was observed under cannot be simulated


@dataclass(frozen=True)
class PoolCheck(Record):
    """In tokens, of one replica with all its attention ranks."""

    observed: int
    predicted: int


@dataclass(frozen=True)
class RealityCheck(Record):
    over: str  # the time that was observed
    rate: float | None  # requests a second in that time
    latencies: dict[str, LatencyCheck]
    kv_tokens: PoolCheck | None
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


def reality_check(deployment: Deployment, workload: Workload, run: Simulation | None = None) -> RealityCheck | None:
    """None if nothing was observed. A `run` of the observed load is used again, so that it shows the same figures."""
    seen = next(iter(workload.as_observed()), None)
    if seen is None or seen.observed is None:
        return None
    observed, obstacle = seen.observed, _obstacle(seen)
    measured = {name: latency for name in LATENCIES if (latency := getattr(observed, name))}
    pool = _pool(deployment, seen, observed)
    if not measured and pool is None:
        return None
    run = _run_of(like_for_like(seen, deployment), deployment, run) if measured and not obstacle else None
    predicted = _counted_alike(run, observed) if run else {}
    return RealityCheck(
        over=_time_of(workload, seen),
        rate=observed.rate,
        latencies={name: LatencyCheck(latency, predicted.get(name)) for name, latency in measured.items()},
        kv_tokens=pool,
        notes=(obstacle,) if obstacle and measured else tuple(_caveats(seen, observed, deployment)),
        warnings=(*_other_setup(deployment, observed, pool), *(_misses(run, seen, observed) if run else ())),
    )


def like_for_like(seen: Workload, deployment: Deployment) -> Workload:
    """The load that gives each replica of `deployment` what each observed one had."""
    if seen.metrics is None or seen.observed is None or seen.rate is None:
        return seen
    rate = seen.rate * _ranks(deployment) / (seen.observed.replicas or 1)
    paced = seen.with_load(rate=min(max(rate, MIN_RATE), MAX_RATE), requests=_REQUESTS)
    return paced.sampled(deployment.max_model_len or deployment.model.max_context)


def _run_of(load: Workload, deployment: Deployment, run: Simulation | None) -> Simulation:
    steady = load.metrics is not None
    is_alike = run and run.steady == steady and not any(kind_of(note) == "margin" for note in run.notes)
    if run and is_alike and run.workload == (load.with_load(requests=run.workload.count) if steady else load):
        return run
    return run_simulation(deployment, load, steady=steady)


def _ranks(deployment: Deployment) -> int:
    return deployment.replicas * deployment.attention_dp


def _time_of(workload: Workload, seen: Workload) -> str:
    if workload.metrics is None or seen.metrics is None:
        return "the log"
    if workload.metrics.stretches:
        return seen.metrics.name
    return "the server's whole life" if seen.metrics.is_lifetime else "the time that the metrics cover"


def _obstacle(seen: Workload) -> Note | None:
    if seen.rate is None:
        return Note("observed_no_rate", "No latency is predicted beside the observed ones: their load is unknown.")
    if seen.metrics and seen.metrics.overload:
        text = "No latency is predicted beside the observed ones: an overloaded server's depend on its backlog."
        return Note("observed_overloaded", text)
    return None


def _counted_alike(run: Simulation, observed: Observed) -> dict[str, Latency | None]:
    predicted: dict[str, Latency | None] = {name: getattr(run, name) for name in LATENCIES}
    outcomes, done = run.per_request(), run.per_request().completed
    if observed.engine:  # its queue opens once a prompt is tokenized
        predicted["queue_ms"] = latency_of((outcomes.start_ps - outcomes.ready_ps)[done] / PS_PER_MS)
    if observed.engine == "vllm":  # counts an answer of one token as 0
        predicted["tpot_ms"] = latency_of(outcomes.tpot_ms[done])
    elif run.deployment.speculation and run.itl_ms:
        # vLLM and the simulator time the gaps between rounds. SGLang shares each among the round's tokens.
        tokens = run.deployment.speculation.acceptance_length
        gaps = run.itl_ms
        predicted["itl_ms"] = Latency(gaps.mean / tokens, gaps.p50 / tokens, gaps.p90 / tokens, gaps.p99 / tokens)
    return predicted


def _pool(deployment: Deployment, seen: Workload, observed: Observed) -> PoolCheck | None:
    """Engines count a pool with windows or states in different ways, so only a plain one is compared."""
    if observed.kv_tokens is None:
        return None
    try:
        pool = start(deployment, longest_input=seen.longest_input, longest_tokens=seen.longest_tokens).limits.pool
    except InferplanError:
        return None
    if pool.window_tokens or pool.state_bytes or not pool.bytes_per_token:
        return None
    return PoolCheck(observed.kv_tokens * deployment.attention_dp, pool.size_bytes // pool.bytes_per_token)


def _caveats(seen: Workload, observed: Observed, deployment: Deployment) -> Iterator[Note]:
    if seen.metrics is None:
        text = "A log's latencies test the prediction only if this deployment served it, and they include the network."
        yield Note("observed_log", text)
    elif seen.metrics.is_lifetime:
        text = "The observed latencies mix warm-up, quiet and busy times; the predicted ones are of a steady load."
        yield Note("observed_lifetime", text)
    if observed.replicas not in (None, _ranks(deployment)):
        yield Note("observed_scaled", "Beside the observed latencies, each replica gets the load that a real one had.")


def _other_setup(deployment: Deployment, observed: Observed, pool: PoolCheck | None) -> Iterator[Note]:
    if observed.replicas not in (None, _ranks(deployment)):
        text = (
            f"The metrics cover {units.plural(observed.replicas or 1, 'replica')} or data-parallel ranks, and this "
            f"deployment has {_ranks(deployment):,} for all their load. Check {setting('hardware')} and "
            f"{setting('replicas')}, or pick series with {setting('labels')}."
        )
        yield Note("observed_replicas", text)
    if observed.engine not in (None, deployment.engine):
        yield Note("observed_engine", f"The metrics are another engine's: give {setting('engine', observed.engine)}.")
    if observed.acceptance_length:
        stated = deployment.speculation.acceptance_length if deployment.speculation else 1
        if abs(stated / observed.acceptance_length - 1) > _TOLERANCE:
            length = setting("acceptance_length", f"{observed.acceptance_length:.2f}")
            method = "" if deployment.speculation else f"{setting('speculative')} and "
            yield Note("observed_speculation", f"The server decodes speculatively: give {method}{length}.")
    if pool and abs(pool.predicted / pool.observed - 1) > _TOLERANCE:
        text = (
            f"The server's KV pool differs from the predicted one. Check {setting('kv')} and "
            f"{setting('memory_fraction')}, or give {setting('kv_tokens', pool.observed)}."
        )
        yield Note("observed_pool", text)


def _misses(run: Simulation, seen: Workload, observed: Observed) -> Iterator[Note]:
    """Where the server is outside the prediction's range."""
    kind = "observed_differs"
    if run.overloaded and seen.metrics:
        problem = "The server kept up with a load that is predicted to overload it"
    elif seen.count < _ENOUGH_REQUESTS or not (ratios := dict(_outside(run, observed))):
        return
    else:
        listed = units.listing([f"{units.figure(ratio)} times the predicted {name}" for name, ratio in ratios.items()])
        problem = f"The {'server' if seen.metrics else 'log'} shows {listed}, outside the prediction's range"
        if max(ratios.values()) > 1:
            problem += ", so its real limit may be lower"
            kind = "observed_slower" if seen.metrics else kind
    advice = "If this is the deployment that was measured, check its settings or run 'inferplan calibrate'."
    yield Note(kind, f"{problem}. {advice}")


def _outside(run: Simulation, observed: Observed) -> Iterator[tuple[str, float]]:
    counted = _counted_alike(run, observed)
    per_token = "tpot_ms" if observed.tpot_ms else "itl_ms"
    for name, metric, words in (
        ("ttft_ms", "ttft_ms", "time to the first token"),
        (per_token, "tpot_ms", "time per token"),
    ):
        if (real := getattr(observed, name)) and (predicted := counted[name]) and predicted.mean:
            low, high = run.evidence.range(metric, predicted.mean)
            if not low <= real.mean <= high:
                yield words, real.mean / predicted.mean


def missed_in_metrics(workload: Workload, slo: SLO) -> Iterator[Note]:
    """Where the buckets prove it. They cannot for the async tier, whose requests may meet either of two limits."""
    seen = next(iter(workload.as_observed()), None) if workload.metrics else None
    percent = max((each for each in PERCENTS if each <= slo.percentile), default=None)
    if seen is None or seen.count < _ENOUGH_REQUESTS or percent is None or slo.name == "async":
        return
    latencies = (getattr(seen.observed, name) for name in ("ttft_ms", "tpot_ms", "e2e_ms"))
    buckets = (getattr(each, f"p{percent}", None) or (0.0, 0.0) for each in latencies)
    if not slo.met_by(*(math.nextafter(low, math.inf) for low, _ in buckets)):  # a bucket leaves out its lower edge
        yield Note("observed_missed", f"The observed latencies miss this target, over {_time_of(workload, seen)}.")


def with_reality_check(run: Simulation) -> Simulation:
    check = reality_check(run.deployment, run.workload, run)
    if check is None:
        return run
    return replace(run, observed=check, notes=(*run.notes, *check.notes), warnings=(*run.warnings, *check.warnings))
