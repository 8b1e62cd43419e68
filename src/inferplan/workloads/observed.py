"""What a running deployment measured of itself, in its metrics or in a log of its requests."""

from collections.abc import Iterable
from dataclasses import dataclass

from inferplan.records import Record

Range = tuple[float, float]
PERCENTS = (50, 90, 99)


@dataclass(frozen=True)
class ObservedLatency(Record):
    """In milliseconds. A histogram gives a percentile only as the edges of its bucket; a log's two ends are equal."""

    mean: float
    count: int
    p50: Range | None = None
    p90: Range | None = None
    p99: Range | None = None

    @classmethod
    def of(cls, values_ms: Iterable[float]) -> "ObservedLatency | None":
        """From each request's own time. NaN stands for a request that has none."""
        import numpy as np

        values = np.fromiter(values_ms, dtype=np.float64)
        values = values[np.isfinite(values)]
        if not len(values):
            return None
        p50, p90, p99 = ((value, value) for value in np.percentile(values, PERCENTS).tolist())
        return cls(float(values.mean()), len(values), p50, p90, p99)


@dataclass(frozen=True)
class Observed(Record):
    """Measurements to hold a prediction against. Whatever the source does not give is None."""

    rate: float | None = None  # the mean requests a second, over all replicas, while these were measured
    ttft_ms: ObservedLatency | None = None
    tpot_ms: ObservedLatency | None = None  # one value for each request: its time after the first token, per token
    itl_ms: ObservedLatency | None = None  # one value for each gap between two tokens
    e2e_ms: ObservedLatency | None = None
    queue_ms: ObservedLatency | None = None
    kv_tokens: int | None = None  # the KV pool of one replica
    hit_rate: float | None = None  # the share of prompt tokens that came from the prefix cache
    replicas: int | None = None  # here and in `kv_tokens`, each data-parallel rank counts as one
    engine: str | None = None  # whose metrics these are; None for a log, whose times are a client's or a gateway's
    acceptance_length: float | None = None  # the tokens that a round of speculative decoding yielded

    @property
    def has_latencies(self) -> bool:
        return any((self.ttft_ms, self.tpot_ms, self.itl_ms, self.e2e_ms))
