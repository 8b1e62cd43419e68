"""From what the counters did to the traffic that it describes."""

from collections.abc import Iterator
from statistics import fmean, median_low

from inferplan import units
from inferplan.errors import InferplanError
from inferplan.notes import Note, setting
from inferplan.workloads.histogram import Histogram
from inferplan.workloads.metered import Metered
from inferplan.workloads.metrics.period import Period
from inferplan.workloads.metrics.series import HISTOGRAMS, MODEL, Sample
from inferplan.workloads.observed import Observed

_LATENCIES = ("ttft", "tpot", "itl", "e2e", "queue")
_SETTINGS = {
    MODEL: "model",
    "cache_dtype": "kv_cache_dtype",
    **{name: name for name in ("gpu_memory_utilization", "kv_cache_memory_bytes", "num_gpu_blocks_override")},
}
_NOTABLE = 0.01  # of the requests
_FEW_REQUESTS = 100
_LONG_WAIT_S = 1
_BACKLOG = 0.05  # of the arrivals, left waiting
_LEAST_BACKLOG = 10  # requests


def traffic_of(name: str, period: Period) -> Metered:
    """At the period's mean rate."""
    prompts, answers = (
        _lengths(name, period, "prompts", "prompt_tokens"),
        _lengths(name, period, "answers", "output_tokens"),
    )
    histograms = {role: period.counted.histogram(role) for role in _LATENCIES}
    ttft, tpot, itl, e2e, queue = (each.as_latency() if each else None for each in histograms.values())
    observed = Observed(
        rate=period.arrived / period.duration_s if period.duration_s and period.arrived else None,
        ttft_ms=ttft,
        tpot_ms=tpot,
        itl_ms=itl,
        e2e_ms=e2e,
        queue_ms=queue,
        kv_tokens=_pool_tokens(period),
        hit_rate=_hit_rate(period),
        replicas=period.replicas,
        engine=period.engine,
        acceptance_length=_acceptance_length(period),
    )
    count, computed, overload = max(1, round(period.finished)), period.counted.histogram("computed"), _overload(period)
    traffic = Metered(
        name, count, prompts, answers, computed, observed, observed.rate, overload=overload, settings=_settings(period)
    )
    context = min((each.value for each in period.last.of("context")), default=units.MAX_TOKENS)
    return traffic.within(int(context))


def _lengths(name: str, period: Period, histogram: str, counter: str) -> Histogram:
    lengths = period.counted.histogram(histogram)
    if lengths is None and (tokens := period.counted.total(counter)) is not None and period.finished:
        lengths = Histogram(tokens, period.finished)
    if lengths is None:
        series = " or ".join(HISTOGRAMS[histogram])
        raise InferplanError(f"{name} lacks the lengths of {histogram} ({series})", argument="metrics")
    if lengths.mean >= units.MAX_TOKENS / 2:
        raise InferplanError(f"{name} gives {histogram} of {lengths.mean:.3g} tokens on average", argument="metrics")
    return lengths


def _hit_rate(period: Period) -> float | None:
    """None where nothing was looked up. SGLang's own gauge covers only its last batch, so it is not read."""
    total = period.counted.total
    if period.engine == "sglang":
        # Its counter appears with the first hit. A release with no counter of requests has none of hits either.
        asked = total("prompt_tokens") if period.counted.of("finished") else None
    elif (asked := total("queries")) is None:
        shares = [each.value for each in period.last.of("hit_rate") if 0 <= each.value <= 1]
        return fmean(shares) if shares else None
    return min(1.0, ((total("hits") or 0) + (total("external_hits") or 0)) / asked) if asked else None


def _cache_configs(period: Period) -> list[Sample]:
    """They name no model, so those of other models' servers are told apart by the server."""
    servers = {each.server for each in period.last.of("running")}
    return [each for each in period.last.of("cache_config") if each.server in servers or not servers]


def _settings(period: Period) -> tuple[tuple[str, str], ...]:
    series = [*_cache_configs(period)[:1], *period.counted.of("e2e_count")[:1]]
    return tuple((key, value) for each in series for label, key in _SETTINGS.items() if (value := each.label(label)))


def _pool_tokens(period: Period) -> int | None:
    configs = _cache_configs(period)
    sizes = [each.value for each in period.last.of("pool")]
    sizes += (_configured_tokens(each, sum(other.server == each.server for other in configs)) for each in configs)
    known = [int(size) for size in sizes if size >= 1]
    return median_low(known) if known else None


def _configured_tokens(config: Sample, engines: int) -> int:
    """0 if unknown. Blocks hold other things than tokens in a hybrid model, and their count is of all the engines."""

    def number(label: str) -> int:
        text = config.label(label)
        return int(text) if text.isascii() and text.isdigit() and len(text) < 16 else 0

    if number("kv_cache_size_tokens") or number("mamba_block_size") or number("sliding_window"):
        return number("kv_cache_size_tokens")
    return number("num_gpu_blocks") * number("block_size") // engines


def _acceptance_length(period: Period) -> float | None:
    total = period.counted.total
    if (rounds := total("rounds") or 0) < 1:
        return None
    tokens = rounds + (total("accepted") or 0) if period.engine == "vllm" else total("output_tokens") or 0
    return max(1.0, tokens / rounds)


def _overload(period: Period) -> str | None:
    queue, e2e = period.counted.histogram("queue"), period.counted.histogram("e2e")
    if queue and e2e and queue.mean > max(_LONG_WAIT_S, e2e.mean - queue.mean):
        return f"requests waited {units.duration(1000 * queue.mean)} in the queue on average"
    if (backlog := period.growth("waiting")) > max(_LEAST_BACKLOG, _BACKLOG * period.arrived):
        return f"the queue grew {'to' if period.is_lifetime else 'by'} {backlog:,.0f} requests"
    if (refused := period.counted.total("refused") or 0) > _NOTABLE * period.arrived:
        return f"a limit on the queue turned away {refused:,.0f} requests, which the rate leaves out"
    return None


def notes_on(traffic: Metered, period: Period) -> Iterator[Note]:
    if not traffic.prompts.edges or not traffic.answers.edges:
        text = "The metrics give only mean lengths, so all requests are taken to be alike. Real tails are longer."
        yield Note("metrics_one_length", text)
    unfinished = period.begun - (period.finished - period.failed) - max(0.0, period.growth("running"))
    if unfinished > max(_LEAST_BACKLOG, _NOTABLE * period.begun):
        text = f"{unfinished:,.0f} requests got a first token and no finish, as cancelled ones do. They count as load."
        yield Note("metrics_cancelled", text)
    if failed := round(period.failed):
        yield Note("metrics_failed", f"{failed:,} of the {traffic.count:,} finished requests ended in an error.")
    if preemptions := round(period.counted.total("preemptions") or 0):
        yield Note("metrics_preempted", f"The metrics count {units.plural(preemptions, 'preemption')}.")
    if hit_rate := traffic.observed.hit_rate:
        yield Note("metrics_hits", f"{hit_rate:.1%} of prompt tokens hit the cache, and do so again in any deployment.")


def warnings_on(traffic: Metered) -> Iterator[Note]:
    if traffic.count < _FEW_REQUESTS:
        few = units.plural(traffic.count, "request")
        yield Note("metrics_few", f"The metrics cover only {few}; give a longer {setting('window')} or a later dump.")
    if overload := next(filter(None, (each.overload for each in (*traffic.stretches[:1], traffic))), None):
        text = f"The metrics are of an overloaded server: {overload}. Its users may want more than it let them send."
        yield Note("metrics_overloaded", text)
