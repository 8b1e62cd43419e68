"""Makes workloads/daily.csv: the mean day of a week of ServeGen's rates.

python scripts/build_daily.py WEEK.csv
"""

import csv
import sys
from pathlib import Path

import numpy as np

STEP_S = 600
OUTPUT = Path(__file__).parents[1] / "src/inferplan/workloads/daily.csv"


def mean_day(week: Path) -> str:
    """With a mean of 1. The source has no clock, so the day is turned to start at its quietest time."""
    with week.open(newline="") as file:
        rates = np.array([float(row["requests_per_s"]) for row in csv.DictReader(file)])
    day = rates.reshape(-1, 86_400 // STEP_S).mean(axis=0)
    day = np.roll(day, -int(day.argmin())) / day.mean()
    return "start_s,requests_per_s\n" + "".join(f"{at * STEP_S},{rate:.4f}\n" for at, rate in enumerate(day))


if __name__ == "__main__":
    OUTPUT.write_text(mean_day(Path(sys.argv[1])), encoding="utf-8")
