"""What the mock has served, under the names that vLLM gives Prometheus. Times are the deployment's, at any speed."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from inferplan.physics import Started
from inferplan.simulator.core.readings import Snapshot

# vLLM's buckets.
_SLOW_S = (0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80)
_FIRST_S = (0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, *_SLOW_S, 160, 640, 2560)
_TOKEN_S = (0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, *_SLOW_S)
_REQUEST_S = (0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680)
_TOKENS = tuple(digit * 10**power for power in range(7) for digit in (1, 2, 5))

_HISTOGRAMS: dict[str, tuple[tuple[float, ...], str]] = {
    "time_to_first_token_seconds": (_FIRST_S, "From a request's arrival to its first token."),
    "inter_token_latency_seconds": (_TOKEN_S, "Each gap between two tokens."),
    "request_time_per_output_token_seconds": (_TOKEN_S, "Each request's mean gap between tokens."),
    "e2e_request_latency_seconds": (_REQUEST_S, "From a request's arrival to its last token."),
    "request_queue_time_seconds": (_REQUEST_S, "From joining the queue to being admitted."),
    "request_prefill_time_seconds": (_REQUEST_S, "From being admitted to the first token."),
    "request_decode_time_seconds": (_REQUEST_S, "From the first token to the last."),
    "request_inference_time_seconds": (_REQUEST_S, "From being admitted to the last token."),
    "request_prompt_tokens": (_TOKENS, "Each request's prompt."),
    "request_generation_tokens": (_TOKENS, "Each request's answer."),
    "request_prefill_kv_computed_tokens": (_TOKENS, "The part of each prompt that no cache held."),
    "request_params_max_tokens": (_TOKENS, "Each request's limit on its answer."),
    "request_params_n": ((1, 2, 5, 10, 20), "The choices that each request asked for."),
}
# Each is a field of a replica's snapshot.
_GAUGES = {
    "num_requests_running": ("running", "Requests in the batch."),
    "num_requests_waiting": ("waiting", "Requests in the queue."),
    "kv_cache_usage_perc": ("kv_share", "The share of the KV pool in use, from 0 to 1."),
}
_COUNTERS = {
    "prompt_tokens": ("prompt_tokens", "Prompt tokens admitted."),
    "prompt_tokens_cached": ("cached_tokens", "Prompt tokens that a cache held."),
    "generation_tokens": ("output_tokens", "Tokens generated."),
    "num_preemptions": ("preemptions", "Requests put back in the queue for want of KV blocks."),
    "prefix_cache_queries": ("prompt_tokens", "Tokens looked up in the prefix cache."),
    "prefix_cache_hits": ("cached_tokens", "Tokens found in the prefix cache."),
}
_OF_SPECULATION = {
    "drafts": "Rounds of speculative decoding, summed over requests.",
    "draft_tokens": "Tokens drafted.",
    "accepted_tokens": "Drafted tokens that the model kept.",
}
# Names that vLLM has dropped, and that gateways and autoscalers still read.
_ALIASES = {
    "kv_cache_usage_perc": "gpu_cache_usage_perc",
    "inter_token_latency_seconds": "time_per_output_token_seconds",
}
_LABELS = ("model_name", "engine")


class Histogram:
    """Unlike prometheus_client's, it takes many equal values at once, as a leap over decode steps gives them."""

    def __init__(self, bounds: tuple[float, ...]) -> None:
        self._bounds = bounds
        self._counts = [0] * (len(bounds) + 1)
        self.sum = 0.0

    def add(self, value: float, times: int = 1) -> None:
        self._counts[bisect_left(self._bounds, value)] += times
        self.sum += value * times

    def buckets(self) -> list[tuple[str, float]]:
        return list(
            zip([*(str(float(bound)) for bound in self._bounds), "+Inf"], accumulate(self._counts), strict=True)
        )


class Tally:
    """Of one replica."""

    def __init__(self) -> None:
        self.histograms = {name: Histogram(bounds) for name, (bounds, _) in _HISTOGRAMS.items()}
        self.finished = Counter(stop=0, length=0, abort=0)
        self.rounds = 0  # the steps after a request's first token, summed over requests
        self.accepted = 0  # drafted tokens

    def add(self, **values: float) -> None:
        for name, value in values.items():
            self.histograms[name].add(value)


@dataclass(frozen=True)
class Scrape:
    """One reading, as a collector for prometheus_client. Each replica is an `engine`."""

    model: str
    started: Started
    replicas: list[tuple[Snapshot, Tally]]
    lag_s: float
    late_tokens: int
    started_s: float  # Unix time

    def collect(self) -> Iterator[Metric]:
        rows = [((self.model, str(number)), *replica) for number, replica in enumerate(self.replicas)]
        for kind, table in ((GaugeMetricFamily, _GAUGES), (CounterMetricFamily, _COUNTERS)):
            for name, (source, meaning) in table.items():
                for shown in _spellings(name):
                    family = kind(shown, meaning, labels=_LABELS)
                    for labels, snapshot, _ in rows:
                        family.add_metric(labels, getattr(snapshot, source))
                    yield family
        for name, (_, meaning) in _HISTOGRAMS.items():
            for shown in _spellings(name):
                histograms = HistogramMetricFamily(shown, meaning, labels=_LABELS)
                for labels, _, tally in rows:
                    histograms.add_metric(labels, tally.histograms[name].buckets(), tally.histograms[name].sum)
                yield histograms
        ended = CounterMetricFamily(
            "vllm:request_success", "Requests that ended.", labels=(*_LABELS, "finished_reason")
        )
        for labels, _, tally in rows:
            for reason, count in tally.finished.items():
                ended.add_metric((*labels, reason), count, created=self.started_s)
        yield ended
        if speculation := self.started.deployment.speculation:
            yield from _speculation_counters([(labels, tally) for labels, _, tally in rows], speculation.tokens)
        yield self._cache_config()
        yield GaugeMetricFamily("inferplan:mock_lag_seconds", "How late the mock sent its latest token.", self.lag_s)
        yield CounterMetricFamily("inferplan:mock_late_tokens", "Tokens that the mock sent late.", self.late_tokens)

    def _cache_config(self) -> Metric:
        pool = self.started.limits.pool
        block_bytes = pool.bytes_per_token * pool.block_tokens or pool.state_bytes
        settings = {
            "block_size": pool.block_tokens,
            "num_gpu_blocks": pool.size_bytes // block_bytes,
            "enable_prefix_caching": self.started.deployment.reuse != "off",
        }
        if pool.bytes_per_token:
            settings["kv_cache_size_tokens"] = pool.size_bytes // pool.bytes_per_token
        family = GaugeMetricFamily("vllm:cache_config_info", "The KV pool.", labels=("engine", *settings))
        for number in range(len(self.replicas)):
            family.add_metric([str(value) for value in (number, *settings.values())], 1)
        return family


def _speculation_counters(rows: list[tuple[tuple[str, str], Tally]], depth: int) -> Iterator[Metric]:
    drafts, drafted, accepted = (
        CounterMetricFamily(f"vllm:spec_decode_num_{name}", meaning, labels=_LABELS)
        for name, meaning in _OF_SPECULATION.items()
    )
    for labels, tally in rows:
        drafts.add_metric(labels, tally.rounds)
        drafted.add_metric(labels, depth * tally.rounds)
        accepted.add_metric(labels, tally.accepted)
    yield from (drafts, drafted, accepted)


def _spellings(name: str) -> list[str]:
    return [f"vllm:{each}" for each in (name, _ALIASES.get(name)) if each]
