"""How a deployment behaves under a workload."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from inferplan import checks, settings
from inferplan.answers import run_notes
from inferplan.answers.break_even import SameLoad, doubts, gain_note
from inferplan.answers.evidence import Evidence, evidence_for
from inferplan.answers.pool_loads import PoolLoads, pool_loads
from inferplan.answers.scaling import packing_of, scaled, scaling_notes
from inferplan.deployment import Deployment
from inferplan.errors import InferplanError
from inferplan.files import PathLike, check_outputs
from inferplan.notes import kind_of, setting
from inferplan.physics import Started, start
from inferplan.records import Result
from inferplan.simulator.autoscaler import Autoscaler, Schedule
from inferplan.simulator.core.readings import StepRun
from inferplan.simulator.fleet import MAX_REPLICAS, FleetRun, run_fleet
from inferplan.simulator.hand_offs import HandOffs
from inferplan.simulator.load import Load, cold_load, steady_load
from inferplan.simulator.metrics import Latency, duration_s, gap_latency, latency_of
from inferplan.simulator.outcomes import Outcomes
from inferplan.simulator.scaled_fleet import run_scaled
from inferplan.trials.overload import overload_of, served_request
from inferplan.workloads import SLO, Request, Workload
from inferplan.workloads.workload import MAX_GENERATED

if TYPE_CHECKING:
    from inferplan.answers.exports import Series
    from inferplan.answers.observed import RealityCheck

MAX_PREFILL_STEPS = 50_000_000


@dataclass(frozen=True)
class Simulation(Result):
    """Latencies are a client's, as `vllm bench serve` defines them, and None where no request gave one."""

    deployment: Deployment
    workload: Workload
    slo: SLO | None
    ttft_ms: Latency | None
    tpot_ms: Latency | None  # over requests; answers of one token are left out
    itl_ms: Latency | None  # over all the gaps between tokens, or between their groups under speculative decoding
    e2e_ms: Latency | None
    queue_ms: Latency | None  # from sending to first admission; a part of TTFT
    output_tok_s: float
    input_tok_s: float
    requests_per_s: float
    duration_s: float
    completed: int
    rejected: int
    preemptions: int
    cached_share: float  # of the prompt tokens
    mean_batch: float  # running requests on a replica, while it is busy
    busy_share: float
    mean_kv_share: float
    peak_kv_share: float
    overloaded: bool  # requests arrive faster than they are served, so the latencies grow with the run's length
    slo_attainment: float | None  # the share of requests that met every limit
    slo_met: bool | None  # at its percentile, by its deadline, and without overload
    usd_per_hour: float | None
    usd_per_m_output: float | None
    ranges: dict[str, tuple[float, float]]  # each holds a measurement 4 times in 5; a mean, but for the two of p99
    evidence: Evidence
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    steady: bool  # measured in the middle of a longer run, and not from a cold start
    _outcomes: Outcomes = field(compare=False, repr=False)
    _setup: "_Setup" = field(compare=False, repr=False)
    observed: "RealityCheck | None" = None  # where the workload's metrics or log measured a real deployment
    pools: PoolLoads | None = None  # with these, the batch and the shares above are those of the decode replicas
    _hand_offs: HandOffs | None = field(default=None, compare=False, repr=False)
    replica_hours: float = 0.0  # over the run, with replicas that are starting and those of a prefill pool
    autoscaler: Autoscaler | None = None  # with one, `deployment` is the largest fleet and the costs are means
    schedule: Schedule | None = None

    def per_request(self) -> Outcomes:
        """Arrays with an entry for each request: `ttft_ms`, `tpot_ms`, `e2e_ms`, `completed`, `replica` and more."""
        return self._outcomes

    def series(self, points: int = 300) -> "Series":
        """The batch, the queue and the KV pool over time. This runs the simulation again."""
        from inferplan.answers import exports

        points = checks.whole("points", points, 1, 100_000)
        started = self._setup.start()
        sampler = exports.Sampler(self._outcomes, points, self.deployment.replicas * started.limits.pool.size_bytes)
        replicas = self.deployment.replicas
        self._setup.run(
            started, watch=lambda run: sampler.add(run) if run.replica < replicas or self.schedule else None
        )
        series = sampler.series()
        if self.schedule is None:
            return series
        ready = np.interp(series.time_s, self.schedule.time_s, self.schedule.ready)
        return replace(series, kv_share=tuple(np.minimum(1, np.array(series.kv_share) * replicas / ready).tolist()))

    def write_csv(self, path: PathLike) -> None:
        """One row for each request."""
        from inferplan.answers import exports

        check_outputs({"path": path}, self.workload.files_read)
        exports.write_csv(path, self._outcomes, self.slo, self._hand_offs)

    def write_timeline(self, path: PathLike) -> None:
        """Steps, requests, queue and KV pool, as JSON for ui.perfetto.dev. This runs the simulation again."""
        from inferplan.answers import exports

        check_outputs({"path": path}, self.workload.files_read)
        started = self._setup.start()
        replicas = int(self._outcomes.replica.max()) + 1 if self.schedule else self.deployment.replicas
        pools_bytes = [started.limits.pool.size_bytes] * replicas
        pools_bytes += [(started.prefill or started).limits.pool.size_bytes] * self.deployment.prefill_replicas
        with exports.timeline(path, self._outcomes, pools_bytes, replicas) as add_run:
            self._setup.run(started, watch=add_run)


@dataclass(frozen=True)
class _Setup:
    """Runs are deterministic, so this is all that it takes to see one again in more detail."""

    deployment: Deployment
    workload: Workload
    slowdown: float
    steady: bool
    requests: list[Request] | None
    autoscaler: Autoscaler | None = None

    def start(self) -> Started:
        workload = self.workload
        return start(self.deployment, longest_input=workload.longest_input, longest_tokens=workload.longest_tokens)

    def run(
        self, started: Started, *, keep_gaps: bool = False, watch: Callable[[StepRun], None] | None = None
    ) -> FleetRun:
        workload, spec = self.workload, started.spec(self.slowdown)
        replicas, router = self.deployment.replicas, self.deployment.router
        if self.requests:
            load = Load.cold(self.requests, workload.users, workload.think_s, workload.seed)
        else:
            load = steady_load(workload, spec, replicas, router) if self.steady else cold_load(workload)
        if self.autoscaler:
            packing = packing_of(self.deployment)
            return run_scaled(load, spec, router, self.autoscaler, packing, keep_gaps=keep_gaps, watch=watch)
        return run_fleet(load, spec, replicas, router, keep_gaps=keep_gaps, watch=watch)


def simulate(
    deployment: Deployment,
    workload: Workload,
    slo: SLO | None = None,
    *,
    steady: bool | None = None,
    margin: float | None = None,
    autoscaler: Autoscaler | None = None,
) -> Simulation:
    """Serve every request of `workload` step by step. The same arguments always give the same result.

    `steady=True` measures a service that has long been running: caches are warm, arrivals are left to chance, and users
    pause for random times. `steady=False` starts cold, as a benchmark tool does. Unless told, it is steady for users
    who pause and for metrics. `margin` makes every step that much slower, as `plan` does. An `autoscaler` sets the
    number of replicas as the run goes. Raises DoesNotFit if the engine would not start.
    """
    for name, value, kind in (("deployment", deployment, Deployment), ("workload", workload, Workload)):
        if not isinstance(value, kind):
            raise InferplanError(f"{name} must be a {kind.__name__}, not {checks.quoted(value)}", argument=name)
    if slo is not None and not isinstance(slo, SLO):
        raise InferplanError(
            f"slo must be an SLO, such as SLO.tier('realtime'), not {checks.quoted(slo)}", argument="slo"
        )
    if steady is None:
        steady = is_steady_by_default(workload) and autoscaler is None
    elif settings.checked("steady", steady) and (autoscaler or workload.rhythm):
        message = f"a curve or an autoscaler is followed from its start, so the run cannot be {setting('steady')}"
        raise InferplanError(message, argument="steady")
    elif settings.checked("steady", steady) and workload.is_job:
        raise InferplanError(
            f"a job arrives all at once, so it is never {setting('steady')}; give {setting('rate')} or "
            f"{setting('users')}",
            argument="steady",
        )
    slowdown = 1.0 if margin is None else 1 + settings.checked("margin", margin)
    from inferplan.answers.observed import with_reality_check

    workload = workload.sampled(deployment.max_model_len or deployment.model.max_context)
    if autoscaler is not None:
        deployment, autoscaler = scaled(deployment, workload, autoscaler)
        return run_simulation(deployment, workload, slo, slowdown=slowdown, autoscaler=autoscaler)
    return with_reality_check(_with_gain(run_simulation(deployment, workload, slo, steady=steady, slowdown=slowdown)))


def _with_gain(run: Simulation) -> Simulation:
    if not (run.deployment.speculation and run.tpot_ms):
        return run
    load = _same_load(run._setup.start(), run.workload, run.per_request(), run, run.overloaded)
    return replace(run, notes=(*run.notes, *gain_note(load.started.deployment, load.time_s)))


def _same_load(
    started: Started, workload: Workload, outcomes: Outcomes, run: Simulation | FleetRun, overloaded: bool
) -> SameLoad:
    users = None if workload.rate else (workload.users or len(outcomes)) / started.deployment.replicas
    request = served_request(outcomes)
    return SameLoad(started, request, run.mean_batch, run.busy_share, users, workload.think_s, overloaded)


def is_steady_by_default(workload: Workload) -> bool:
    return bool((workload.users and workload.think_s) or (workload.rate and workload.metrics and not workload.rhythm))


def steady_notes(workload: Workload) -> list[str]:
    """Its notes, but for the one about a short run from a cold cache."""
    return [note for note in workload.notes if kind_of(note) != "short_for_chats"]


def run_simulation(
    deployment: Deployment,
    workload: Workload,
    slo: SLO | None = None,
    *,
    slowdown: float = 1.0,
    steady: bool = False,
    requests: list[Request] | None = None,
    itl: bool = True,
    started: Started | None = None,
    watch: Callable[[StepRun], None] | None = None,
    autoscaler: Autoscaler | None = None,
) -> Simulation:
    """`simulate`, for other answers and for checks on them.

    `slowdown` stretches every step. `requests` replace the workload's own, from a cold start. A reused `started`
    remembers its step times.
    """
    if (replicas := max(deployment.replicas, deployment.prefill_replicas)) > MAX_REPLICAS:
        raise InferplanError(
            f"at most {MAX_REPLICAS:,} replicas can be simulated, not {replicas:,}; "
            "simulate fewer at the same load each",
            argument="replicas",
        )
    setup = _Setup(deployment, workload, slowdown, steady, requests, autoscaler)
    started = started.serving(deployment) if started else setup.start()
    check_prefill_steps(started, workload, len(requests) if requests else min(workload.count, MAX_GENERATED))
    return _summary(setup, started, setup.run(started, keep_gaps=itl, watch=watch), slo)


def check_prefill_steps(started: Started, workload: Workload, count: int) -> None:
    limits = (started.prefill or started).limits.of_a_rank
    chunks = count * min(workload.input_tokens, limits.max_model_len) // limits.max_batched_tokens
    if chunks > MAX_PREFILL_STEPS:
        raise InferplanError(
            f"these prompts take {chunks:,} steps at this token budget, and at most {MAX_PREFILL_STEPS:,} can be "
            f"simulated; raise {setting('max_batched_tokens')} or simulate fewer requests",
            argument="max_batched_tokens" if started.deployment.max_batched_tokens else "requests",
        )


def _summary(setup: _Setup, started: Started, run: FleetRun, slo: SLO | None) -> Simulation:
    deployment, workload, outcomes = started.deployment, setup.workload, run.outcomes
    done = outcomes.completed
    completed = int(done.sum())
    input_tokens, output_tokens = int(outcomes.input_tokens[done].sum()), int(outcomes.output_tokens[done].sum())
    seconds = duration_s(outcomes, steady=run.steady, users=workload.users, think_s=workload.think_s)
    per_s = 1 / seconds if seconds else 0.0
    open_loop = workload.rate is not None
    spec = started.spec(setup.slowdown)
    overload = overload_of(outcomes, workload.rate, spec, setup.deployment.replicas)
    asked_per_s = workload.rate * float(done.mean()) if workload.rate else completed * per_s

    attainment = met = None
    if slo is not None:
        attainment = float(outcomes.met(slo).mean())
        in_time = slo.deadline_h is None or seconds <= slo.deadline_h * 3600
        met = round(attainment * 100, 9) >= slo.percentile and in_time and not overload

    usd_per_hour, schedule = deployment.hourly_usd, run.schedule
    replica_hours = (deployment.replicas + deployment.prefill_replicas) * seconds / 3600
    if schedule:
        usd_per_hour = usd_per_hour and usd_per_hour * schedule.mean_instances / deployment.machines
        replica_hours = schedule.replica_hours
    usd_per_m = usd_per_hour / 3600 * seconds / output_tokens * 1e6 if usd_per_hour is not None and completed else None
    ttft, e2e = latency_of(outcomes.ttft_ms[done]), latency_of(outcomes.e2e_ms[done])
    tpot = latency_of(outcomes.tpot_ms[done & (outcomes.output_tokens > 1)])
    queue = latency_of(outcomes.queue_ms[done])
    evidence = evidence_for(deployment, workload.input_tokens + workload.output_tokens / 2, open_loop=open_loop)
    ranging = _paced(evidence, completed) if open_loop and not overload else evidence

    warnings = [run_notes.overloaded(overload, workload.rate or 0, completed * per_s)] if overload else []
    warnings += (*run_notes.rejections(outcomes, started), *run_notes.saturation(outcomes))
    if deployment.speculation and completed:
        warnings += doubts(_same_load(started, workload, outcomes, run, bool(overload)).speed_up(), "at this load")
    if open_loop and not overload and e2e and ttft and queue:
        warnings += run_notes.bursts(queue, ttft)
        warnings += () if run.steady else run_notes.short_run(outcomes, e2e)
    return Simulation(
        deployment=deployment,
        workload=workload,
        slo=slo,
        ttft_ms=ttft,
        tpot_ms=tpot,
        itl_ms=gap_latency(run.gaps),
        e2e_ms=e2e,
        queue_ms=queue,
        output_tok_s=output_tokens * per_s,
        input_tok_s=input_tokens * per_s,
        requests_per_s=completed * per_s,
        duration_s=seconds,
        completed=completed,
        rejected=len(outcomes) - completed,
        preemptions=int(outcomes.preemptions.sum()),
        cached_share=int(outcomes.cached_tokens.sum()) / max(input_tokens, 1),
        mean_batch=run.mean_batch,
        busy_share=run.busy_share,
        mean_kv_share=run.mean_kv_share,
        peak_kv_share=run.peak_kv_share,
        overloaded=overload is not None,
        slo_attainment=attainment,
        slo_met=met,
        usd_per_hour=usd_per_hour,
        usd_per_m_output=usd_per_m,
        ranges=_ranges(ranging, ttft, tpot, output_tokens * per_s, usd_per_m),
        evidence=evidence,
        notes=(
            *deployment.notes,
            *started.notes,
            *(steady_notes(workload) if run.steady else workload.notes),
            *started.reuse.notes,
            *run_notes.opening(run, workload),
            *run_notes.margin(setup.slowdown),
            *(scaling_notes(setup.autoscaler, deployment) if setup.autoscaler else ()),
        ),
        warnings=(
            *warnings,
            *deployment.warnings,
            *started.warnings,
            *started.reuse.warnings,
            *workload.warnings,
            *deployment.price_warnings,
        ),
        steady=run.steady,
        _outcomes=outcomes,
        _setup=setup,
        _hand_offs=run.hand_offs,
        replica_hours=replica_hours,
        autoscaler=setup.autoscaler,
        schedule=schedule,
        pools=pool_loads(run, spec, deployment.replicas, asked_per_s, overloaded=overload is not None),
    )


def _paced(evidence: Evidence, completed: int) -> Evidence:
    """A server that keeps up cannot serve more than arrives, but for the chance in the count of arrivals."""
    low, high = evidence.factors["output_tok_s"]
    return replace(
        evidence, factors=evidence.factors | {"output_tok_s": (low, min(high, 1 + 1.28 / max(1, completed) ** 0.5))}
    )


def _ranges(
    evidence: Evidence, ttft: Latency | None, tpot: Latency | None, output_tok_s: float, usd_per_m: float | None
) -> dict[str, tuple[float, float]]:
    ranges = {name: evidence.range(name, stats.mean) for name, stats in (("ttft_ms", ttft), ("tpot_ms", tpot)) if stats}
    for name, stats in (("ttft", ttft), ("tpot", tpot)):
        if stats:
            ranges[f"{name}_p99_ms"] = evidence.range(f"{name}_tail_ms", stats.p99)
    ranges["output_tok_s"] = evidence.range("output_tok_s", output_tok_s)
    if usd_per_m is not None:
        ranges["usd_per_m_output"] = evidence.range("usd", usd_per_m)
    return ranges
