"""Score the runs at a rate and the speculative ones with the reference folder's own scorer, each source with constants
fitted without it. The runs on separate pools have one source, so each GPU is left out instead.

The project's table keeps only the deciles of a run's lengths, and draws its own arrivals. That scorer replays each
run's own requests where it has them.

Usage: python benchmarks/left_out_sources.py REFERENCE_FOLDER
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from inferplan.calibration.fit import constants_without_each
from inferplan.profiles import Profile


def main(folder):
    sys.path.insert(0, str(folder / "tools"))
    import score

    with ProcessPoolExecutor() as executor:
        constants = constants_without_each("source", executor)
        # No source has both kinds of run.
        constants |= constants_without_each("source", executor, "speculative")
        constants |= constants_without_each("hardware", executor)
    as_fitted = score.deployment_of
    score.deployment_of = lambda row, **more: as_fitted(
        row, profile=Profile(_constants=constants[row["hardware" if row.get("prefill_replicas") else "source"]]), **more
    )
    for kind in ("open-loop", "small-cards", "speculative", "pools"):
        score.report(kind, score.score(kind, folder / "measurements" / f"{kind}.csv"), worst=0)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
