"""How far to trust a prediction."""

from dataclasses import dataclass

from inferplan.deployment import Deployment
from inferplan.records import Record


@dataclass(frozen=True)
class Evidence(Record):
    """What the published measurements say of set-ups like this one."""

    level: str  # "measured", "thin", "unmeasured" or "calibrated"
    runs: int  # published runs on this GPU with this kind of engine
    text: str
    factors: dict[str, tuple[float, float]]  # a prediction times these holds a measured mean 4 times in 5

    def range(self, metric: str, value: float) -> tuple[float, float]:
        """`metric` is tpot_ms, ttft_ms, output_tok_s, or an inverse of these: tok_s, prefill_tok_s, usd."""
        inverse = {"tok_s": "tpot_ms", "prefill_tok_s": "ttft_ms", "usd": "output_tok_s"}.get(metric)
        low, high = self.factors[inverse or metric]
        return (value / high, value / low) if inverse else (value * low, value * high)


def evidence_for(deployment: Deployment, *, open_loop: bool = False) -> Evidence:
    factors = {"tpot_ms": (0.8, 1.25), "ttft_ms": (0.6, 2.0), "output_tok_s": (0.8, 1.25)}
    return Evidence("thin", 0, "The constants are starting values.", factors)
