"""The series of vLLM and SGLang, and picking some of them by label."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from inferplan import checks
from inferplan.errors import InferplanError
from inferplan.notes import setting

Labels = tuple[tuple[str, str], ...]  # sorted, and without empty values, which Prometheus drops too
MODEL = "model_name"

# What each series holds, with its names in either engine. The first that a server has is read; later ones are older.
COUNTERS = {
    "finished": ("request_success_total", "num_requests_total"),
    "refused": ("admission_rejections_total",),
    "prompt_tokens": ("prompt_tokens_total",),
    "output_tokens": ("generation_tokens_total",),
    "queries": ("prefix_cache_queries_total", "gpu_prefix_cache_queries_total"),
    "hits": ("prefix_cache_hits_total", "gpu_prefix_cache_hits_total", "cached_tokens_total"),
    "external_hits": ("external_prefix_cache_hits_total",),
    "preemptions": ("num_preemptions_total", "num_retracted_requests_total"),
    "rounds": ("spec_decode_num_drafts_total", "spec_verify_calls_total"),
    "accepted": ("spec_decode_num_accepted_tokens_total",),
}
HISTOGRAMS = {
    "prompts": ("request_prompt_tokens", "prompt_tokens_histogram"),
    "answers": ("request_generation_tokens", "generation_tokens_histogram"),
    "computed": ("request_prefill_kv_computed_tokens", "uncached_prompt_tokens_histogram"),
    "ttft": ("time_to_first_token_seconds",),
    "tpot": ("request_time_per_output_token_seconds",),
    "itl": ("inter_token_latency_seconds", "time_per_output_token_seconds"),
    "e2e": ("e2e_request_latency_seconds",),
    "queue": ("request_queue_time_seconds", "queue_time_seconds"),
}
GAUGES = {
    "running": ("num_requests_running", "num_running_reqs"),
    "waiting": ("num_requests_waiting", "num_queue_reqs"),
    "hit_rate": ("gpu_prefix_cache_hit_rate",),
    "pool": ("max_total_num_tokens",),
    "cache_config": ("cache_config_info",),
    "context": ("context_len",),
    "started": ("request_success_created", "e2e_request_latency_seconds_created"),
}
NAMES = {
    **COUNTERS,
    **GAUGES,
    **{
        f"{role}_{part}": tuple(f"{name}_{part}" for name in names)
        for role, names in HISTOGRAMS.items()
        for part in ("sum", "count", "bucket")
    },
}
GAUGE_NAMES = frozenset(name for names in GAUGES.values() for name in names)
# Some collectors write an underscore for the colon.
FULL_NAME = re.compile(rf"(vllm|sglang)[:_]({'|'.join(name for names in NAMES.values() for name in names)})")

_LABEL = r"[a-zA-Z_]\w*"
_MATCHER = re.compile(
    rf"""\s*({_LABEL})\s*(=~|!~|!=|=)\s*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^,"']*?))\s*(?:,|$)""", re.A
)
_SERVER_LABELS = ("cluster", "namespace", "pod", "instance")


class Sample(NamedTuple):
    engine: str
    name: str  # without the engine's prefix
    labels: Labels
    value: float

    def label(self, name: str) -> str:
        return next((value for key, value in self.labels if key == name), "")

    def without(self, *names: str) -> Labels:
        return tuple(pair for pair in self.labels if pair[0] not in names)

    @property
    def server(self) -> Labels:
        """What tells its server from others behind one Prometheus."""
        return tuple(pair for pair in self.labels if pair[0] in _SERVER_LABELS)


def sample_of(full_name: str, labels: Mapping[str, str], value: float) -> Sample | None:
    """None for a series that is not read."""
    if not (match := FULL_NAME.fullmatch(full_name)):
        return None
    kept = sorted((key, text) for key, text in labels.items() if text and key != "__name__")
    return Sample(match[1], match[2], tuple(kept), value)


class Matcher(NamedTuple):
    """As in PromQL."""

    label: str
    operator: str
    value: str

    def __str__(self) -> str:
        escaped = self.value.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
        return f'{self.label}{self.operator}"{escaped}"'

    def applies_to(self, name: str) -> bool:
        """vLLM's cache settings do not name the model."""
        return not (self.label == MODEL and name in GAUGES["cache_config"])

    def passes(self, sample: Sample) -> bool:
        value = sample.label(self.label)
        same = bool(re.fullmatch(self.value, value)) if "~" in self.operator else value == self.value
        return same != self.operator.startswith("!") or not self.applies_to(sample.name)


def matchers_of(labels: object) -> tuple[Matcher, ...]:
    """From a mapping, or from text such as `job=vllm,pod=~"chat-.*"`."""
    if labels is None:
        return ()
    if isinstance(labels, Mapping) and all(re.fullmatch(_LABEL, str(label), re.A) for label in labels):
        return tuple(Matcher(label, "=", str(value)) for label, value in labels.items())
    wrong = f"{setting('labels')} must be pairs such as job=vllm,namespace=prod, not {checks.quoted(labels)}"
    if not isinstance(labels, str):
        raise InferplanError(wrong, argument="labels")
    text, matchers, at = labels.strip(), [], 0
    text = text[1:-1].strip() if text.startswith("{") and text.endswith("}") else text
    while at < len(text):
        if not (match := _MATCHER.match(text, at)):
            raise InferplanError(wrong, argument="labels")
        quoted = match[3] and re.sub(r'\\(["\\])', r"\1", match[3])
        matchers.append(Matcher(match[1], match[2], quoted or match[4] or match[5] or ""))
        at = match.end()
    for pattern in (each.value for each in matchers if "~" in each.operator):
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError):
            message = f"{setting('labels')}: {checks.quoted(pattern)} is not a regular expression"
            raise InferplanError(message, argument="labels") from None
    return tuple(matchers)


def matching(samples: Iterable[Sample], matchers: Iterable[Matcher]) -> list[Sample]:
    matchers = tuple(matchers)
    return [sample for sample in samples if all(each.passes(sample) for each in matchers)]
