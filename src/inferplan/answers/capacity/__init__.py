"""How much load a deployment carries within a target, and which settings would carry more on the same GPUs."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from inferplan import checks, settings, units
from inferplan.answers.capacity.gauge import STEP, Gauge, Limit
from inferplan.answers.capacity.layouts import Changes
from inferplan.answers.capacity.options import option_of
from inferplan.answers.capacity.results import Capacity, CapacityOption
from inferplan.answers.capacity.search import Search
from inferplan.answers.capacity.variants import likely_load
from inferplan.answers.launch.edited import own_launch
from inferplan.answers.observed import missed_in_metrics, reality_check
from inferplan.answers.plan.bounds import alone
from inferplan.answers.plan.candidates import started_for
from inferplan.answers.plan.demand import Demand, demand_of
from inferplan.answers.simulate import check_prefill_steps, steady_notes
from inferplan.deployment import Deployment
from inferplan.errors import DoesNotFit, InferplanError
from inferplan.notes import Note, embed, kind_of, setting
from inferplan.physics import Started
from inferplan.trials.trial import CONFIRMED_REQUESTS, is_one_length
from inferplan.workloads import SLO, Workload

__all__ = ["Capacity", "CapacityOption", "capacity"]

_USUAL_STEPS = 30  # of a search, for its progress
_LEAST_IN_THE_TAIL = 10  # requests


def capacity(
    deployment: Deployment,
    workload: Workload,
    slo: SLO,
    *,
    margin: float = 0.15,
    progress: Callable[[float, float], None] | None = None,
) -> Capacity:
    """The most load that meets the target with every step `margin` slower, as given and with better settings.

    A workload of `users` is measured in users, and any other as a rate. The other figure follows from that one, but
    where the workload has no load and no pause, each has a search of its own. `progress(done,
    total)` may raise to cancel. Raises DoesNotFit if no settings make the model start on these GPUs.
    """
    checks.instance("deployment", deployment, Deployment)
    checks.instance("workload", workload, Workload)
    if workload.rhythm:
        raise InferplanError("capacity is for a steady load: give the rate at the peak, and no curve", argument="curve")
    checks.instance("slo", slo, SLO)
    margin = settings.checked("margin", margin)
    if progress is not None and not callable(progress):
        raise InferplanError(f"progress must be a function, not {checks.quoted(progress)}", argument="progress")
    if slo.deadline_h is not None:
        message = f"{setting('deadline_h')} is for a job, and capacity is that of a service; simulate times a job"
        raise InferplanError(message, argument="deadline_h")

    workload = workload.sampled(deployment.max_model_len or deployment.model.max_context)
    started = started_for(deployment, workload)
    given, loaded = started.deployment, _with_a_load(workload)
    check_prefill_steps(started, loaded, CONFIRMED_REQUESTS)
    demand = _demand(started, loaded, slo, margin)
    search = Search(given, demand, _ticker(progress))
    own = search.gauge({})
    limit = own and search.limit(own[1])
    better = search.better(limit)
    if started.problem and not better:
        raise DoesNotFit(f"{given.model.name} does not fit on {given.hardware.label}; " + started.problem)

    def option(changes: Changes, gauge: Gauge, found: Limit) -> CapacityOption:
        own_load = demand.load if _has_load(workload) else None
        if not (own_load or workload.think_s):
            found = _with_both(found, gauge.started, demand)
        return option_of(started, changes, gauge.started, found, demand, own_load, limit.load if limit else None)

    observed = reality_check(given, workload) if own else None
    return Capacity(
        deployment=given,
        workload=workload,
        slo=slo,
        margin=margin,
        measure="users" if loaded.users else "rate",
        has_load=_has_load(workload),
        current=option(*own, limit) if own and limit else None,
        options=tuple(option(*each) for each in better),
        problem=None if limit else _problem(started, own and own[1], demand),
        launch_command=own_launch(started)[0],
        notes=(*_notes(workload, demand, margin), *steady_notes(loaded), *(observed.notes if observed else ())),
        warnings=(
            *_warnings(workload, loaded, slo),
            *missed_in_metrics(workload, slo),
            *(observed.warnings if observed else ()),
            *given.warnings,
            *started.warnings,
        ),
        observed=observed,
    )


def _has_load(workload: Workload) -> bool:
    """A workload that was given no load has one user."""
    return not workload.is_job and workload.users != 1


def _with_both(limit: Limit, started: Started, demand: Demand) -> Limit:
    """With the other measure from a search of its own. It is 0 if no load of that kind meets the target."""
    workload = demand.workload
    loaded = workload.with_load(rate=1.0) if workload.users else workload.with_load(users=1)
    other = _demand(started, loaded, demand.slo, demand.slowdown - 1)
    found = Gauge(started, other).limit(likely_load(started, other))
    if workload.users:
        return replace(limit, rate=found.rate if found else 0.0)
    return replace(limit, users=found.users if found else 0)


def _with_a_load(workload: Workload) -> Workload:
    if not workload.is_job:
        return workload
    return workload.with_load(users=1) if workload.think_s else workload.with_load(rate=1.0)


def _demand(started: Started, workload: Workload, slo: SLO, margin: float) -> Demand:
    """A cache that is off may be turned on, so the bounds count on one."""
    reuse = started.deployment.reuse.replace("off", "prefix")
    return demand_of(workload, slo, margin=margin, reuse=reuse, router=None, context=started.limits.max_model_len)


def _ticker(progress: Callable[[float, float], None] | None) -> Callable[[], None]:
    done = 0

    def tell() -> None:
        nonlocal done
        done += 1
        if progress:
            progress(done, max(_USUAL_STEPS, done + 3))

    return tell


def _problem(started: Started, gauge: Gauge | None, demand: Demand) -> Note:
    slo = demand.slo
    if gauge is None:
        return Note("memory", f"It does not start: {embed(started.problem or '')}.")
    if round(100 * (1 - demand.rejected_share), 9) < slo.percentile:
        limit = setting("max_model_len") if started.deployment.max_model_len else "the model's context"
        share = f"{100 * demand.rejected_share:.3g}% of the requests are rejected"
        return Note("past_context", f"{share}, being longer than {limit}: {started.limits.max_model_len:,} tokens.")
    ttft_ms, tpot_ms, _ = alone(started.spec(demand.slowdown), demand)
    lone = f"a first token after {units.duration(ttft_ms)}, then {units.figure(1000 / tpot_ms)} tok/s"
    which = "A lone request" if is_one_length(demand.workload) else "One of the longest requests, alone,"
    slower = ", with the margin" * (demand.slowdown > 1)
    return Note("target", f"Even a light load misses on the {gauge.failure()}. {which} gets {lone}{slower}.")


def _notes(workload: Workload, demand: Demand, margin: float) -> Iterator[Note]:
    slo, loaded = demand.slo, demand.workload
    slower = f" with every step {margin:.0%} slower ({setting('margin')})" if margin else ""
    others = " Simulate and price take no margin, so they show more." if margin else ""
    run = "the whole log at that pace" if loaded.is_replay else "a long run"
    yield Note("margin", f"Each limit is confirmed on {run}{slower}, to within {STEP - 1:.0%}.{others}")
    if not _has_load(workload):
        yield Note("no_load", f"Give today's {setting('rate')}, {setting('users')} or {setting('trace')} for headroom.")
    if (workload.users or workload.is_job) and not workload.think_s:
        text = f"Users ask again as soon as they have an answer; people take time to think ({setting('think_s')})."
        yield Note("no_pause", text)
    if (workload.users or workload.is_job) and not (slo.ttft_ms or slo.e2e_s):
        text = "Nothing limits the wait in the queue, so users are counted only until the batch is full"
        yield Note(
            "unlimited_wait", f"{text}; give {setting('ttft_ms')} or {setting('e2e_s')} to count those who wait."
        )
    if is_one_length(workload) and not (workload.is_trace or workload.metrics):
        varied = f"{setting('spread')}, {setting('preset')} or {setting('trace')}"
        yield Note("one_length", f"All requests are taken to be one length. Real ones vary: give {varied}.")


def _warnings(workload: Workload, loaded: Workload, slo: SLO) -> Iterator[str]:
    yield from (warning for warning in loaded.warnings if kind_of(warning) != "unused_burstiness" or workload.users)
    if workload.is_job and workload.requests and not workload.is_trace:
        yield Note("unused_requests", f"{setting('requests')} has no effect: capacity is that of a lasting service.")
    if workload.is_replay and workload.count * max(100 - slo.percentile, 1) / 100 < _LEAST_IN_THE_TAIL:
        count = units.plural(workload.count, "request")
        yield Note("short_log", f"The log has only {count}, too few to know its slowest ones or its busiest time.")
