"""Predict every published run with today's code. Fail if accuracy got worse, or if docs/accuracy.md is out of date.

Usage: python scripts/check_accuracy.py
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

from accuracy_page import PAGE, page

from inferplan.calibration.accuracy import score_line
from inferplan.calibration.measurements import METRICS, published
from inferplan.calibration.scores import scored_runs
from inferplan.profiles.errors import measured_errors

# The most that the median and the 90th percentile may be, in percent: fitted, then with the model left out, or with
# what JUDGED_WITHOUT says. Lower them when a change allows it. Raise one only when new measurements join the fit.
LIMITS = {
    ("serving", "tpot_ms"): ((6.6, 21.5), (8.3, 24)),
    ("serving", "ttft_ms"): ((19.2, 74.5), (21.7, 78.5)),
    ("serving", "output_tok_s"): ((6.6, 21.5), (8.0, 24.5)),
    ("open-loop", "tpot_ms"): ((4.2, 11.5), (9.8, 30)),
    ("open-loop", "ttft_ms"): ((8.8, 27), (11.2, 36)),
    ("open-loop", "tpot_tail_ms"): ((5.8, 25), (10.7, 35)),
    ("open-loop", "ttft_tail_ms"): ((11, 59), (13.5, 62)),
    ("speculative", "speedup"): ((5.8, 14.5), (10, 21)),
    ("speculative", "tpot_ms"): ((7.4, 35), (8.4, 35)),
    ("pools", "tpot_ms"): ((10, 26), (11, 35)),
    ("pools", "ttft_ms"): ((45, 93), (45, 93)),
    ("local", "decode_tok_s"): ((6.5, 26), (8.5, 30)),
    ("local", "prefill_tok_s"): ((7.5, 47), (13.5, 55)),
    ("memory", "weights_gib"): ((0.3, 3), (0.4, 4)),
    ("memory", "kv_gib"): ((0.5, 4), (0.7, 5)),
}
JUDGED_WITHOUT = {"open-loop": "source", "pools": "gpu"}
CAPACITY_LIMIT = (9.8, 50)
MOST_WRONG_AT_A_RATE = 0.04  # of each kind of verdict
# The share of measurements that a range holds, with each source left out.
RANGES_HOLD = (0.75, 0.88)
LEAST_RIGHT_VERDICTS = 0.99
# The left-out errors are the stored ones, so today's predictions must be too. Rounding on another machine can tip a
# few schedules.
MOST_DRIFT, MOST_MOVED = 0.01, 3


def predict(row):
    return row.case().predict()


def worse(name, way, median, p90, limit):
    print(f"{name:24}{way:16}{median:5.1f} /{p90:5.1f}   limit {limit[0]} / {limit[1]}")
    if median > limit[0] or p90 > limit[1]:
        yield f"{name} ({way}) got worse"


def off_target(name, share, bounds):
    print(f"{name:24}{'range holds':16}{share:12.1%}   from {bounds[0]:.1%} to {bounds[1]:.1%}")
    if not bounds[0] <= share <= bounds[1]:
        yield f"the range of {name} holds {share:.1%} of the measurements"


def worse_scores(line):
    judged = ("fitted", f"{JUDGED_WITHOUT.get(line.kind, 'model')}_left_out")
    ranged = "gpu_left_out" if line.kind == "pools" else "source_left_out"  # pools have only one source
    for metric, ways in line.scores.items():
        name = f"{line.kind} {metric}"
        for way, limit in zip(judged, LIMITS[line.kind, metric], strict=True):
            yield from worse(name, way, ways[way].median, ways[way].p90, limit)
        if (share := ways[ranged].range_holds) is not None:
            yield from off_target(name, share, RANGES_HOLD)
    for way in judged if line.verdicts else ():
        wrong = line.verdicts[way]
        print(f"{line.kind:24}{way:16}{wrong.wrongly_passed:.1%} wrongly passed, {wrong.wrongly_failed:.1%} failed")
        if max(wrong.wrongly_passed, wrong.wrongly_failed) >= MOST_WRONG_AT_A_RATE:
            yield f"too many verdicts on a latency target are wrong ({way})"


def faults(rows, predictions):
    scored = [each for row, each in zip(rows, predictions, strict=True) if row.scored_metrics()]
    today = [
        replace(run, figures={name: replace(it, fitted=predicted.get(name)) for name, it in run.figures.items()})
        for run, predicted in zip(scored_runs(), scored, strict=True)
    ]
    moved = [
        f"{now.model} on {now.hardware}"
        for now, stored in zip(today, scored_runs(), strict=True)
        if any(
            abs((it.fitted or 1) / (stored.figures[name].fitted or 1) - 1) > MOST_DRIFT
            for name, it in now.figures.items()
        )
    ]
    if len(moved) > MOST_MOVED:
        yield f"{len(moved)} predictions have moved, such as {moved[0]}; run make fit, which cross-validates again"
    for kind in METRICS:
        yield from worse_scores(score_line([run for run in today if run.kind == kind], "all", "all"))
    capacity = measured_errors("serving").capacity_check
    yield from worse("capacity", "source_left_out", capacity["median"], capacity["p90"], CAPACITY_LIMIT)
    yield from off_target("capacity", capacity["holds"], RANGES_HOLD)
    local = [
        row.measured["fits"] == bool(each) for row, each in zip(rows, predictions, strict=True) if row.kind == "local"
    ]
    print(f"{sum(local)} of {len(local)} verdicts on whether a model fits are right")
    if sum(local) < LEAST_RIGHT_VERDICTS * len(local):
        yield "too many verdicts on whether a model fits are wrong"
    if PAGE.read_text(encoding="utf-8") != page():
        yield "docs/accuracy.md is out of date; run scripts/accuracy_page.py"


if __name__ == "__main__":
    with ProcessPoolExecutor() as executor:
        found = list(faults(published(), list(executor.map(predict, published(), chunksize=16))))
    sys.exit("\n".join(found) or None)
