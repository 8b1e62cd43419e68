"""Latency targets."""

from dataclasses import dataclass, field, replace
from typing import Any

from inferplan import checks, settings
from inferplan.names import squash
from inferplan.records import Record

TIERS = ("realtime", "async", "batch")

_REALTIME_TTFT_MS = 1000.0
_REALTIME_TOK_S = 15.0
_ASYNC_E2E_S = 30.0


@dataclass(frozen=True)
class SLO(Record):
    """`percentile` percent of requests must each meet every limit. `deadline_h` is for a whole job."""

    ttft_ms: float | None = None
    tok_s: float | None = None  # after the first token: 1000 / TPOT
    e2e_s: float | None = None
    percentile: float = 99
    deadline_h: float | None = None
    name: str | None = field(default=None, kw_only=True)  # of the tier

    def __post_init__(self) -> None:
        for key in ("ttft_ms", "tok_s", "e2e_s", "percentile", "deadline_h"):
            object.__setattr__(self, key, settings.checked(key, getattr(self, key)))
        if self.name is not None:
            object.__setattr__(self, "name", checks.one_of("tier", self.name, TIERS))

    @classmethod
    def tier(cls, name: str, percentile: float = 99) -> "SLO":
        """realtime: first token within 1 s, then 15 tok/s. async: all within 30 s, or else that. batch: no limit."""
        slo = cls(percentile=percentile, name=checks.one_of("tier", _tier_spelling(name), TIERS))
        if slo.name == "realtime":
            return replace(slo, ttft_ms=_REALTIME_TTFT_MS, tok_s=_REALTIME_TOK_S)
        return replace(slo, e2e_s=_ASYNC_E2E_S) if slo.name == "async" else slo

    @property
    def has_limits(self) -> bool:
        """Whether a single request can miss. A deadline is not such a limit."""
        return not (self.ttft_ms is None and self.tok_s is None and self.e2e_s is None)

    def met_by(self, ttft_ms: Any, tpot_ms: Any, e2e_ms: Any) -> Any:
        """Whether a request meets the limits, or for arrays whether each does. A one-token answer has TPOT 0."""
        met = ttft_ms >= 0  # true, in the shape of the arguments
        if self.ttft_ms is not None:
            met = met & (ttft_ms <= self.ttft_ms)
        if self.tok_s is not None:
            met = met & (tpot_ms <= 1000 / self.tok_s)
        if self.e2e_s is not None:
            in_time = e2e_ms / 1000 <= self.e2e_s
            if self.name == "async":
                in_time = in_time | ((ttft_ms <= _REALTIME_TTFT_MS) & (tpot_ms <= 1000 / _REALTIME_TOK_S))
            met = met & in_time
        return met

    def describe(self) -> str:
        limits = _streaming_limits(self.ttft_ms, self.tok_s)
        if self.e2e_s is not None:
            limits.append(f"whole answer within {_time(self.e2e_s * 1000)}")
            if self.name == "async":
                limits[-1] += " (or else " + " and ".join(_streaming_limits(_REALTIME_TTFT_MS, _REALTIME_TOK_S)) + ")"
        text = f"{' and '.join(limits)}, for {self.percentile:g}% of requests" if limits else "no latency limit"
        if self.deadline_h is not None:
            text += f"; the whole job within {self.deadline_h:g} h"
        return f"{self.name}: {text}" if self.name else text


def _tier_spelling(name: object) -> object:
    return "realtime" if isinstance(name, str) and squash(name) == "realtime" else name


def _streaming_limits(ttft_ms: float | None, tok_s: float | None) -> list[str]:
    limits = [] if ttft_ms is None else [f"first token within {_time(ttft_ms)}"]
    return limits if tok_s is None else [*limits, f"{tok_s:g} tok/s or more"]


def _time(ms: float) -> str:
    return f"{ms:g} ms" if ms < 1000 else f"{ms / 1000:,g} s"


def ways_to_meet(slo: SLO) -> tuple[SLO, ...]:
    """Targets with no alternative in them, each of which is enough for this one."""
    if slo.name != "async":
        return (slo,)
    own = replace(slo, name=None)
    return own, replace(own, ttft_ms=_REALTIME_TTFT_MS, tok_s=_REALTIME_TOK_S, e2e_s=None)
