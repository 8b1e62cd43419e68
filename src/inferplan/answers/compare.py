"""Caches and routers side by side, on the same requests."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from inferplan import checks, units
from inferplan.answers.attribution import attributed
from inferplan.answers.cache import analyze_cache
from inferplan.answers.simulate import Simulation, simulate
from inferplan.deployment import ROUTERS, Deployment
from inferplan.errors import InferplanError
from inferplan.notes import Note, setting
from inferplan.physics import start
from inferplan.physics.steady_state import SteadyState
from inferplan.records import Record, Result, Row, Tabular
from inferplan.simulator.sample import sample_of
from inferplan.trials.parts import Scenario
from inferplan.trials.search import most
from inferplan.trials.trial import Trial, confirm, screen
from inferplan.workloads import SLO, Workload
from inferplan.workloads.arguments import MAX_RATE

Progress = Callable[[float, float], None]

_RAM_GIB_PER_GPU = 64
_CAPACITY_REQUESTS = (1000, 10_000)  # the fewest and the most of a log that a search for the capacity replays
_FILLS = 10  # a sample fills the caches this often, so that their cold start counts for little
_MOST_REPLAYED = 20_000  # requests, at the workload's own load
# Rates are tried in so many equal steps up to a multiple of an even flow's, from this step on, to this precision.
_RATES, _HEADROOM, _LEAST_RATE, _PRECISION = 8192, 2, 16, 0.03
_WORTHWHILE_CAPACITY, _WORTHWHILE_TTFT = 1.1, 1.2  # smaller gains are within the model's error
_WORTHWHILE_SHARE = 0.1
# Routers this close are a tie, since another seed could reverse them. Figures are looked at in this order.
_TIED_ATTAINMENT = 0.005
_TIED_MEANS = {"e2e_ms": (1.05, "the whole answer"), "ttft_ms": (1.1, "the first token")}


@dataclass(frozen=True)
class RouterComparison(Tabular, Result):
    simulations: dict[str, Simulation]  # by router
    best: str  # meets the target most often or, among near equals, has the shortest mean waits
    verdict: str  # the next two together
    headline: str = ""
    reason: str = ""  # the figure that decides
    tied: tuple[str, ...] = ()  # `best`, and those that are too close to tell from it

    _shown = ("router", "cached_share", "ttft_ms_p50", "ttft_ms_p99", "e2e_ms_mean", "slo_attainment")

    def __iter__(self) -> Iterator[Row]:
        return ({"router": router, **run.to_row()} for router, run in self.simulations.items())


@dataclass(frozen=True)
class CacheOption(Record):
    """One way to cache. The gains are factors over no cache, and None where either side has no figure."""

    title: str
    simulation: Simulation  # at the workload's own load
    capacity_rate: float | None  # the most requests a second that it keeps up, within the target if there is one
    usd_per_m_output: float | None  # at that rate
    ranges: dict[str, tuple[float, float]]  # of the two above
    ttft_gain: float | None
    capacity_gain: float | None


@dataclass(frozen=True)
class CacheComparison(Tabular, Result):
    options: dict[str, CacheOption]  # "off", "prefix", and where the model allows them, "prefix-ram" and "blend"
    pays: bool
    verdict: str  # the next two together
    headline: str
    reasons: str
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    _shown = ("title", "simulation_cached_share", "simulation_ttft_ms_p50", "capacity_rate", "usd_per_m_output")

    def __iter__(self) -> Iterator[Row]:
        return ({"cache": name, **option.to_row()} for name, option in self.options.items())


def compare_routers(
    deployment: Deployment,
    workload: Workload,
    slo: SLO | None = None,
    routers: Sequence[str] = ROUTERS,
    progress: Progress = lambda done, total: None,
    *,
    steady: bool | None = None,
    margin: float | None = None,
) -> RouterComparison:
    names = list(dict.fromkeys(checks.one_of("router", router, ROUTERS) for router in routers))
    if max(deployment.replicas, deployment.prefill_replicas) == 1:
        raise InferplanError("routers differ only over several replicas, and there is one", argument="replicas")
    runs = {}
    for name in names:
        runs[name] = simulate(deployment.replace(router=name), workload, slo, steady=steady, margin=margin)
        progress(len(runs), len(names))
    tied, reason = _leading_routers(runs)
    if len(tied) == 1:
        headline = f"{tied[0]} does best"
    else:
        named = [name for name in runs if name in tied]
        headline = "the routers tie" if len(tied) == len(runs) else f"{units.listing(named)} tie for best"
    return RouterComparison(runs, tied[0], f"{headline.capitalize()}: {reason}.", headline, reason, tuple(tied))


def _mean(run: Simulation, metric: str) -> float:
    latency = getattr(run, metric)
    return float(latency.mean) if latency else math.inf


def _leading_routers(runs: dict[str, Simulation]) -> tuple[list[str], str]:
    """Those that no figure sets clearly behind, the best first, and the last figure that told any apart."""
    left, reason = list(runs), ""
    shares = {name: run.slo_attainment or 0 for name, run in runs.items()}
    top = max(left, key=lambda name: (bool(runs[name].slo_met), shares[name]))
    near = [n for n in left if runs[n].slo_met == runs[top].slo_met and shares[top] - shares[n] <= _TIED_ATTAINMENT]
    if behind := [name for name in left if name not in near]:
        rival = max(behind, key=shares.__getitem__)
        reason = f"{shares[top]:.2%} of requests are on target, against {shares[rival]:.2%} with {rival}"
        left = near
    for metric, (factor, words) in _TIED_MEANS.items():
        means = {name: _mean(runs[name], metric) for name in left}
        least = min(means.values())
        if behind := [name for name in left if means[name] > factor * least]:
            rival, left = min(behind, key=means.__getitem__), [name for name in left if name not in behind]
            taken = _span([means[name] for name in left])
            reason = f"{words} takes {taken} on average, against {units.duration(means[rival])} with {rival}"
            reason += f"; within {factor - 1:.0%} of the best is a tie" if len(left) > 1 else ""
    left.sort(key=lambda name: (-shares[name], _mean(runs[name], "e2e_ms")))
    if not runs[left[0]].completed:
        return left, "every request is rejected"
    return left, reason or f"the whole answer takes {_span([_mean(run, 'e2e_ms') for run in runs.values()])} on average"


def _span(times_ms: Sequence[float]) -> str:
    return " to ".join(dict.fromkeys(map(units.duration, (min(times_ms), max(times_ms)))))


def compare_caches(
    deployment: Deployment, workload: Workload, slo: SLO | None = None, progress: Progress = lambda done, total: None
) -> CacheComparison:
    """No cache, a prefix cache and blending. A deployment whose `reuse` is blend-first-miss blends by that rule."""
    if not workload.has_sharing:
        raise InferplanError("caches cannot be compared on a workload that does not say what its prompts share")
    variants, notes = _variants(deployment)
    if workload.replays_hits:  # they are the same in any cache
        variants, notes = {name: variants[name] for name in ("off", "prefix")}, []
    fewest, longest = _CAPACITY_REQUESTS
    filling = max(_requests_to_fill(variant, workload) for _, variant in variants.values())
    enough = min(longest, max(2 * fewest, _FILLS * filling))
    sample = workload.with_load(requests=fewest) if workload.count < fewest else workload.busiest(enough)
    if workload.count > (replayed := max(_MOST_REPLAYED, _FILLS * filling)):
        notes.append(
            Note(
                "partly_simulated", f"The caches are compared on the first {replayed:,} requests of {workload.count:,}."
            )
        )
        workload = workload.with_load(requests=replayed)
    options: dict[str, CacheOption] = {}
    for name, (title, variant) in variants.items():
        run = simulate(variant, workload, slo)
        options[name] = _option(title, run, capacity(variant, sample, slo), options.get("off"))
        progress(len(options), len(variants))

    within = "within the target" if slo and slo.has_limits else "with no latency target"
    over = f"over {sample.count:,} requests of the log with their bursts" if sample.is_replay else "in steady service"
    notes.append(Note("capacity", f"Capacity is the highest mean rate {within}, {over}."))
    runs = [option.simulation for option in options.values()]
    missed = _missed_reuse(options, workload)
    pays, headline, reasons = _cache_verdict(options, could_reuse_more=bool(missed))
    return CacheComparison(
        options=options,
        pays=pays,
        verdict=Note("pays" if pays else "does_not_pay", f"{headline} {reasons}".strip() + missed),
        headline=headline,
        reasons=Note("reasons", reasons + missed),
        notes=tuple(dict.fromkeys([*notes, *(note for run in runs for note in run.notes)])),
        warnings=attributed({option.title: option.simulation.warnings for option in options.values()}),
    )


def _variants(deployment: Deployment) -> tuple[dict[str, tuple[str, Deployment]], list[str]]:
    on_gpu = deployment.replace(reuse="prefix", ram_cache_gib=0.0, disk_cache_gib=0.0)
    variants = {"off": ("no cache", on_gpu.replace(reuse="off")), "prefix": ("prefix cache", on_gpu)}
    if deployment.model.state_elements:
        text = f"{deployment.model.name} has recurrent layers, which rule out blending and a cache in RAM."
        return variants, [Note("recurrent_cache", text)]
    notes: list[str] = []
    if not (deployment.ram_cache_gib or deployment.disk_cache_gib):
        # Blending needs a store off the GPU. A prefix cache gets the same, or blending would get the credit for it.
        gpus = (deployment.prefill_pool or deployment).gpus_per_replica
        deployment = deployment.replace(ram_cache_gib=_RAM_GIB_PER_GPU * gpus)
        text = f"Each replica has {deployment.ram_cache_gib:,.0f} GiB of RAM to cache in ({setting('ram_cache_gib')})."
        notes.append(Note("ram_cache_size", text))
    store = "disk" if deployment.disk_cache_gib else "RAM"
    blend = deployment.reuse if deployment.reuse.startswith("blend") else "blend"
    variants["prefix-ram"] = f"prefix with {store}", deployment.replace(reuse="prefix")
    variants["blend"] = blend, deployment.replace(reuse=blend)
    return variants, notes


def _requests_to_fill(deployment: Deployment, workload: Workload) -> int:
    """How many requests that share nothing would fill every cache of the fleet."""
    started = start(deployment, longest_input=workload.longest_input, longest_tokens=workload.longest_tokens)
    started = started.prefill or started
    tokens = math.ceil(workload.input_tokens + workload.output_tokens)
    off_gpu_bytes = (deployment.ram_cache_gib + deployment.disk_cache_gib) * units.GIB
    off_gpu = off_gpu_bytes / max(1, tokens * started.kv_stored_bytes_per_token)
    return math.ceil(started.deployment.replicas * (started.max_sequences(tokens) + off_gpu))


def capacity(deployment: Deployment, workload: Workload, slo: SLO | None = None) -> float | None:
    """The most requests a second like those of `workload` that `deployment` keeps up with. None if no rate will do."""
    started = start(deployment, longest_input=workload.longest_input, longest_tokens=workload.longest_tokens)
    spec = started.spec()
    sample = sample_of(workload, spec.for_prompts.caching.reuse, spec.limits.max_model_len)
    if sample.rejected_share == 1:
        return None
    # Without a latency limit, the requests that are rejected are left aside.
    target = slo if slo and slo.has_limits else SLO(percentile=max(1, math.floor(95 * (1 - sample.rejected_share))))
    even = deployment.replicas * SteadyState(spec, sample.mean).rate_with_a_queue
    unit = min(_HEADROOM * even, MAX_RATE) / _RATES

    def passes(test: Callable[[Scenario, SLO], Trial], units_sent: int) -> bool:
        load = workload.with_load(rate=units_sent * unit)
        return test(Scenario(spec, deployment.replicas, deployment.router, load), target).passed

    guess = most(partial(passes, screen), _LEAST_RATE, _RATES, _RATES / _HEADROOM, _PRECISION)
    found = most(partial(passes, confirm), _LEAST_RATE, _RATES, guess or _LEAST_RATE, _PRECISION)
    return found and found * unit


def _option(title: str, run: Simulation, rate: float | None, base: CacheOption | None) -> CacheOption:
    ranges, usd = {}, None
    if rate is not None:
        ranges["capacity_rate"] = run.evidence.range("capacity", rate)
        if run.usd_per_hour is not None:
            usd = units.usd_per_million(run.usd_per_hour, rate * run.workload.output_tokens)
            ranges["usd_per_m_output"] = run.evidence.range("usd_at_capacity", usd)
    base_run, base_rate = (base.simulation, base.capacity_rate) if base else (run, rate)
    ttft_gain = base_run.ttft_ms.mean / run.ttft_ms.mean if base_run.ttft_ms and run.ttft_ms else None
    return CacheOption(title, run, rate, usd, ranges, ttft_gain, rate / base_rate if rate and base_rate else None)


def _cache_verdict(options: dict[str, CacheOption], *, could_reuse_more: bool) -> tuple[bool, str, str]:
    """Each option is held against the best of the simpler ones before it."""
    off = best = options["off"]
    if not off.simulation.completed:
        return False, "Every request is rejected, so there is nothing to cache.", ""
    subjects = {
        "prefix": "A prefix cache",
        "prefix-ram": "Keeping more prefixes off the GPU",
        "blend": "Blending, which only approximates the answer,",
    }
    sentences = []
    for name, option in list(options.items())[1:]:
        if gains := _gains(option, best):
            further = "" if best is off else "then "
            sentences.append(f"{subjects[name]} {further}{' and '.join(gains)}.")
            best = option
        else:
            sentences.append(f"{subjects[name].partition(',')[0]} {'gains' if best is off else 'adds'} little.")
    if best is off:
        opening = "Caching does not pay as it is set up." if could_reuse_more else "Caching does not pay here."
        sentences = ["No cache clearly shortens the wait or adds capacity."]
    else:
        saves = best.capacity_rate and best.capacity_rate >= _WORTHWHILE_CAPACITY * (off.capacity_rate or 0)
        opening = "Caching pays." if saves else "Caching shortens the wait, but saves little money."
    if not any(option.capacity_rate for option in options.values()):
        opening = "With or without a cache, the target is missed at any rate."
    return best is not off, opening, " ".join(sentences)


def _missed_reuse(options: dict[str, CacheOption], workload: Workload) -> str:
    """Where the caches find far less than there is, what would find more."""
    run = max((option.simulation for option in options.values()), key=lambda run: run.cached_share)
    possible = analyze_cache(workload).token_share
    if possible - run.cached_share < _WORTHWHILE_SHARE or not run.completed:
        return ""
    deployment = run.deployment.prefill_pool or run.deployment
    means = ["a cache-aware router"] if deployment.replicas > 1 and deployment.router != "cache-aware" else []
    larger = f"a larger {setting('ram_cache_gib')} or {setting('disk_cache_gib')}"
    means.append("more GPU memory" if deployment.model.state_elements else larger)
    found = f"These caches reuse at most {run.cached_share:.0%} of the tokens, where {possible:.0%} repeat"
    return f" {found}: try {', or '.join(means)}."


def _gains(option: CacheOption, other: CacheOption) -> list[str]:
    """What `option` does clearly better than `other`. Nothing, if it carries clearly less."""
    rate, other_rate = option.capacity_rate or 0, other.capacity_rate or 0
    if rate * _WORTHWHILE_CAPACITY < other_rate:
        return []
    gains = []
    before_ms, after_ms = _mean(other.simulation, "ttft_ms"), _mean(option.simulation, "ttft_ms")
    if before_ms >= _WORTHWHILE_TTFT * after_ms:
        gains.append(f"cuts the mean first token from {units.duration(before_ms)} to {units.duration(after_ms)}")
    if rate and not other_rate:
        gains.append("brings the target within reach")
    elif rate and rate >= _WORTHWHILE_CAPACITY * other_rate:
        saving = 1 - other_rate / rate
        gains.append(f"carries {rate / other_rate:.1f} times the load, so that a token costs {saving:.0%} less")
    return gains
