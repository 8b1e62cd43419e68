"""What blending costs on two small models, as the table in docs/caching.md. It needs the `blend` extra.

    python benchmarks/blend_quality.py [MODEL ...]

Each model runs examples/prompts.jsonl twice: with tokens chosen by values, as `inferplan blend` does by default, and by
keys. Only the times depend on the machine, which should be quiet. The exit status is 1 unless, on the first model, a
share of 0.15 at least halves the KL of no recomputation, beats a random choice, and prefills twice as fast.
"""

import json
import sys
import time
from pathlib import Path

import inferplan

MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-360M-Instruct")
PROMPTS = Path(__file__).resolve().parents[1] / "examples" / "prompts.jsonl"


def curve(model):
    start = time.perf_counter()
    result = inferplan.blend(model, PROMPTS)
    seconds = time.perf_counter() - start
    # Without right answers, none is written at each share, which halves the time.
    questions = [json.loads(line) | {"answer": None} for line in PROMPTS.read_text(encoding="utf-8").splitlines()]
    by_keys = inferplan.blend(model, questions, choose_by="keys")

    print(f"\n{model}, {result.dtype}, {result.device}: the default run took {seconds:.0f} s\n")
    rows = {
        "KL by values": [f"{point.kl:.3f}" for point in result.points],
        "by keys": [f"{point.kl:.3f}" for point in by_keys.points],
        "at random": [f"{point.random_kl:.3f}" for point in result.points],
        "Agreement": [f"{point.agreement:.0%}" for point in result.points],
        "F1": [f"{point.f1:.2f}" for point in result.points],
        "Speed-up": [f"{point.speedup:.1f}" for point in result.points],
    }
    print("| Share |", " | ".join(f"{point.recompute_share:g}" for point in result.points), "|")
    for name, cells in rows.items():
        print(f"| {name} |", " | ".join(cells), "|")
    for each in (result, by_keys):
        print(f"By {each.choose_by}, use {each.recompute_share}; range {each.recompute_share_range}", flush=True)
    return result


def main(models):
    first, *_ = [curve(model) for model in models]
    none, some = first.at(0), first.at(0.15)
    return not (some.kl <= none.kl / 2 and some.kl < some.random_kl and some.speedup >= 2)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or MODELS))
