"""Caches side by side, on the same requests."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from inferplan import units
from inferplan.answers.attribution import attributed
from inferplan.answers.cache import analyze_cache
from inferplan.answers.simulate import Simulation, simulate
from inferplan.deployment import Deployment
from inferplan.errors import InferplanError
from inferplan.notes import Note, kind_of, setting
from inferplan.physics import start
from inferplan.physics.caching import blend_obstacle, blend_ram_gib
from inferplan.physics.steady_state import SteadyState
from inferplan.records import Record, Result, Row, Tabular
from inferplan.simulator.sample import sample_of
from inferplan.trials.parts import Scenario
from inferplan.trials.search import most
from inferplan.trials.trial import Trial, confirm, screen
from inferplan.workloads import SLO, Workload
from inferplan.workloads.arguments import MAX_RATE

Progress = Callable[[float, float], None]

_CAPACITY_REQUESTS = (1000, 10_000)  # the fewest and the most of a log that a search for the capacity replays
_FILLS = 10  # a sample fills the caches this often, so that their cold start counts for little
_MOST_REPLAYED = 20_000  # requests, at the workload's own load
# Rates are tried in so many equal steps up to a multiple of an even flow's, from this step on, to this precision.
_RATES, _HEADROOM, _LEAST_RATE, _PRECISION = 8192, 2, 16, 0.03
_WORTHWHILE_CAPACITY, _WORTHWHILE_TTFT = 1.1, 1.2  # smaller gains are within the model's error
_WORTHWHILE_SHARE = 0.1
_SUBJECTS = {"prefix": ("A prefix cache", ""), "prefix-ram": ("Keeping more prefixes off the GPU", "")}
_BLENDING = "Blending by LMCache's rule (blend-first-miss)", ", which only approximates the answer,"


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
    deployable: bool = True  # False where no released software caches so; the verdict leaves those out


@dataclass(frozen=True)
class CacheComparison(Tabular, Result):
    # "off", "prefix", and where the model allows them, "prefix-ram", "blend-first-miss" and "blend"
    options: dict[str, CacheOption]
    pays: bool
    verdict: str  # the next two together
    headline: str
    reasons: str
    notes: tuple[str, ...]
    warnings: tuple[str, ...]

    _shown = ("title", "simulation_cached_share", "simulation_ttft_ms_p50", "capacity_rate", "usd_per_m_output")

    def __iter__(self) -> Iterator[Row]:
        return ({"cache": name, **option.to_row()} for name, option in self.options.items())


def compare_caches(
    deployment: Deployment, workload: Workload, slo: SLO | None = None, progress: Progress = lambda done, total: None
) -> CacheComparison:
    """No cache, a prefix cache, and blending by LMCache's rule and by the paper's. A deployment whose `reuse` is
    blend-first-miss blends by that rule alone, under the key "blend"."""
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
        warnings=attributed({option.title: list(_warnings(option)) for option in options.values()}),
    )


def _warnings(option: CacheOption) -> Iterator[str]:
    """The capacity comes from a longer run, so it overrules a short one's overload. The verdict says what deploys."""
    rate = option.simulation.workload.rate
    for warning in option.simulation.warnings:
        if kind_of(warning) == "overloaded" and rate and rate <= (option.capacity_rate or 0):
            text = "The load is near the capacity, so bursts queue for long and the first token depends on their luck."
            yield Note("bursts", text)
        elif kind_of(warning) != "blend_not_deployable":
            yield warning


def _variants(deployment: Deployment) -> tuple[dict[str, tuple[str, Deployment]], list[str]]:
    on_gpu = deployment.replace(reuse="prefix", ram_cache_gib=0.0, disk_cache_gib=0.0)
    variants = {"off": ("no cache", on_gpu.replace(reuse="off")), "prefix": ("prefix cache", on_gpu)}
    if deployment.model.state_elements:
        text = f"{deployment.model.name} has recurrent layers, which rule out blending and a cache in RAM."
        return variants, [Note("recurrent_cache", text)]
    notes: list[str] = []
    if not (deployment.ram_cache_gib or deployment.disk_cache_gib):
        # Blending needs a store off the GPU. A prefix cache gets the same, or blending would get the credit for it.
        deployment = deployment.replace(ram_cache_gib=blend_ram_gib(deployment))
        text = f"Each replica has {deployment.ram_cache_gib:,.0f} GiB of RAM to cache in ({setting('ram_cache_gib')})."
        notes.append(Note("ram_cache_size", text))
    store = "disk" if deployment.disk_cache_gib else "RAM"
    variants["prefix-ram"] = f"prefix with {store}", deployment.replace(reuse="prefix")
    if deployment.reuse == "blend-first-miss":
        return variants | {"blend": (deployment.reuse, deployment)}, notes
    return variants | {rule: (rule, deployment.replace(reuse=rule)) for rule in ("blend-first-miss", "blend")}, notes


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
    capacity_gain = rate / base_rate if rate and base_rate else None
    return CacheOption(title, run, rate, usd, ranges, ttft_gain, capacity_gain, not blend_obstacle(run.deployment))


def _cache_verdict(options: dict[str, CacheOption], *, could_reuse_more: bool) -> tuple[bool, str, str]:
    """Each option that can be deployed is held against the best of the simpler ones before it."""
    off = best = options["off"]
    if not off.simulation.completed:
        return False, "Every request is rejected, so there is nothing to cache.", ""
    deployable = {name: option for name, option in options.items() if option.deployable}
    sentences = []
    for name, option in list(deployable.items())[1:]:
        subject, aside = _SUBJECTS.get(name, _BLENDING)
        if gains := _gains(option, best):
            sentences.append(f"{subject}{aside} {'' if best is off else 'then '}{' and '.join(gains)}.")
            best = option
        else:
            sentences.append(f"{subject} {_no_gain(option, best, is_first=best is off)}.")
    if best is off:
        opening = "Caching does not pay as it is set up." if could_reuse_more else "Caching does not pay here."
        sentences = ["No cache clearly shortens the wait or adds capacity."]
    else:
        saves = best.capacity_rate and best.capacity_rate >= _WORTHWHILE_CAPACITY * (off.capacity_rate or 0)
        opening = "Caching pays." if saves else "Caching shortens the wait, but saves little money."
    if not any(option.capacity_rate for option in deployable.values()):
        opening = "With or without a cache, the target is missed at any rate."
    if (blend := options.get("blend")) and not blend.deployable:
        sentences.append(_out_of_reach(blend, best))
    return best is not off, opening, " ".join(sentences)


def _no_gain(option: CacheOption, best: CacheOption, *, is_first: bool) -> str:
    rate, best_rate = option.capacity_rate, best.capacity_rate
    if not (rate and best_rate and best_rate > (1 + 2 * _PRECISION) * rate):
        return "gains little" if is_first else "adds little"
    rival = best.title if is_first else "a prefix cache"
    return f"is dearer than {rival}: a token costs {best_rate / rate - 1:.0%} more"


def _out_of_reach(blend: CacheOption, best: CacheOption) -> str:
    deployment = blend.simulation.deployment
    rule = "the paper's" if deployment.reuse == "blend" else "LMCache's"
    gains = " and ".join(_gains(blend, best)) or "adds little"
    return f"By {rule} rule, blending {gains}. That cannot be deployed: {blend_obstacle(deployment)}."


def _missed_reuse(options: dict[str, CacheOption], workload: Workload) -> str:
    """Where the caches find far less than there is, what would find more."""
    runs = (option.simulation for option in options.values() if option.deployable)
    run = max(runs, key=lambda run: run.cached_share)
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
    before_ms, after_ms = _mean_ttft_ms(other), _mean_ttft_ms(option)
    if before_ms >= _WORTHWHILE_TTFT * after_ms:
        gains.append(f"cuts the mean first token from {units.duration(before_ms)} to {units.duration(after_ms)}")
    if rate and not other_rate:
        gains.append("brings the target within reach")
    elif rate and rate >= _WORTHWHILE_CAPACITY * other_rate:
        saving = 1 - other_rate / rate
        gains.append(f"carries {rate / other_rate:.1f} times the load, so that a token costs {saving:.0%} less")
    return gains


def _mean_ttft_ms(option: CacheOption) -> float:
    return option.simulation.ttft_ms.mean if option.simulation.ttft_ms else math.inf
