"""Fits the cost of choosing CacheBlend's tokens to the gain in TTFT that its paper reports, 2.2 to 3.3 times.

    python benchmarks/cacheblend.py

Yao et al., "CacheBlend", EuroSys 2025: Mistral-7B and Yi-34B (8-bit) on one A40, Llama-70B (8-bit) on two. A prompt is
six documents of 512 tokens and a question, 15% of the reused tokens are recomputed, and the KV is in RAM or on an SSD
that reads 4.8 GB/s. The paper does not say what share of the documents was found, so several cases are shown.
Requests come one at a time, so nothing queues.

The one constant is fitted with every document found in RAM, so that the three models' gains and the published range
have the same geometric mean. Exits 1 if the shipped constant is not that, or a gain is outside the range.
"""

import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

from scipy.optimize import brentq

from inferplan import Deployment
from inferplan.physics import start
from inferplan.physics.replica import Caching
from inferplan.simulator.fleet import run_fleet
from inferplan.simulator.load import Load
from inferplan.workloads import Request

DOCUMENTS, DOCUMENT_TOKENS, QUESTION_TOKENS = 6, 512, 32
INPUT_TOKENS = DOCUMENTS * DOCUMENT_TOKENS + QUESTION_TOKENS
PUBLISHED = (2.2, 3.3)
RAM, SSD = {"ram_cache_gib": 128}, {"disk_cache_gib": 1000, "disk_cache_gb_s": 4.8}
CASES = {"RAM, all 6": (RAM, 6), "RAM, 5 of 6": (RAM, 5), "RAM, 4 of 6": (RAM, 4), "SSD, all 6": (SSD, 6)}
YI_34B = {
    "model_type": "llama",
    "num_hidden_layers": 60,
    "hidden_size": 7168,
    "intermediate_size": 20480,
    "num_attention_heads": 56,
    "num_key_value_heads": 8,
    "vocab_size": 64000,
    "max_position_embeddings": 4096,
}


def ttft_ms(deployment: Deployment, found: int, choosing_share: float = Caching.choosing_share) -> float:
    """Of a request that has `found` of the documents of the one before it, in another order, and then new ones."""
    first = list(range(DOCUMENTS))
    second = [*reversed(first)][:found] + [DOCUMENTS + new for new in range(DOCUMENTS - found)]
    requests = [
        Request(0, INPUT_TOKENS, 1, tuple((name, DOCUMENT_TOKENS) for name in each)) for each in (first, second)
    ]
    started = start(deployment, longest_input=INPUT_TOKENS, longest_tokens=INPUT_TOKENS + 1)
    spec = started.spec()
    spec = replace(spec, caching=replace(spec.caching, choosing_share=choosing_share))
    outcomes = run_fleet(Load.cold(requests, users=1), spec).outcomes
    assert outcomes.cached_tokens[1] == (found * DOCUMENT_TOKENS if started.reuse.caching.blends else 0)
    return float(outcomes.ttft_ms[1])


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.json")
        config.write_text(json.dumps(YI_34B), encoding="utf-8")
        settings = {"max_batched_tokens": 4096, "reuse": "prefix"}
        deployments = {
            "Mistral-7B": Deployment("mistral-7b-v0.2", "a40", **settings),
            "Yi-34B": Deployment(config, "a40", weights="int8", **settings),
            "Llama-70B": Deployment("llama-2-70b", "a40", tp=2, weights="int8", **settings),
        }

    print(f"{'':12}{'full prefill':>13}" + "".join(f"{case:>13}" for case in CASES))
    gains = {case: [] for case in CASES}
    for name, deployment in deployments.items():
        full_ms = ttft_ms(deployment, DOCUMENTS)
        for case, (tier, found) in CASES.items():
            gains[case].append(full_ms / ttft_ms(deployment.replace(reuse="blend", **tier), found))
        print(f"{name:12}{full_ms:10.0f} ms" + "".join(f"{gains[case][-1]:12.1f}x" for case in CASES))

    def mean_gain(choosing_share: float) -> float:
        return geometric_mean(
            ttft_ms(each, DOCUMENTS) / ttft_ms(each.replace(reuse="blend", **RAM), DOCUMENTS, choosing_share)
            for each in deployments.values()
        )

    fitted = round(brentq(lambda share: mean_gain(share) - geometric_mean(PUBLISHED), 0, 1, xtol=1e-3), 2)
    print(
        f"\nChoosing costs {fitted} of a new token by the fit, and {Caching.choosing_share} as shipped. "
        f"Uncharged, the mean gain would be {mean_gain(0):.1f}.\n"
        "The paper also gives 4.1 to 6.6 for Yi-34B, and does not reconcile the two: the fit takes the cautious one."
    )
    within = all(PUBLISHED[0] <= gain <= PUBLISHED[1] for gain in gains["RAM, all 6"])
    return int(fitted != Caching.choosing_share or not within)


if __name__ == "__main__":
    sys.exit(main())
