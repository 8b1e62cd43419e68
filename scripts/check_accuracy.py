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

# The most that the median and the 90th percentile may be, in percent: fitted, then with the model left out.
# Lower them when a change allows it; never raise them to let one through.
LIMITS = {
    "tpot_ms": ((7.0, 21), (10.2, 27)),
    "ttft_ms": ((20.5, 77), (24.5, 83)),
    "output_tok_s": ((7.0, 21), (9.0, 24.5)),
    "decode_tok_s": ((6.5, 26), (8.5, 30)),
    "prefill_tok_s": ((7.5, 47), (13.5, 55)),
    "weights_gib": ((0.3, 3), (0.4, 4)),
    "kv_gib": ((0.5, 4), (0.7, 5)),
}
LEAST_RIGHT_VERDICTS = 0.99
# The left-out errors are the stored ones, so today's predictions must be too. Rounding on another machine can tip a
# few schedules.
MOST_DRIFT, MOST_MOVED = 0.01, 3


def predict(row):
    return row.case().predict()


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
        for metric, ways in score_line([run for run in today if run.kind == kind], "all", "all").scores.items():
            for way, (median, p90) in zip(("fitted", "model_left_out"), LIMITS[metric], strict=True):
                print(f"{metric:14}{way:15}{ways[way].median:5.1f} /{ways[way].p90:5.1f}   limit {median} / {p90}")
                if ways[way].median > median or ways[way].p90 > p90:
                    yield f"{metric} ({way}) got worse"
    local = [
        row.measured["fits"] == bool(each) for row, each in zip(rows, predictions, strict=True) if row.kind == "local"
    ]
    print(f"{sum(local)} of {len(local)} verdicts on whether a model fits are right")
    if sum(local) < LEAST_RIGHT_VERDICTS * len(local):
        yield "too many verdicts are wrong"
    if PAGE.read_text(encoding="utf-8") != page():
        yield "docs/accuracy.md is out of date; run scripts/accuracy_page.py"


if __name__ == "__main__":
    with ProcessPoolExecutor() as executor:
        found = list(faults(published(), list(executor.map(predict, published(), chunksize=16))))
    sys.exit("\n".join(found) or None)
