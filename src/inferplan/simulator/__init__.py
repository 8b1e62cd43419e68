"""The scheduler, the KV pool and its caches, the router and the metrics."""

from inferplan.simulator.fleet import Run, run_fleet
from inferplan.simulator.outcomes import Outcomes
from inferplan.simulator.replica import NEVER, Replica, Snapshot, Turn
from inferplan.simulator.sequence import NOT_YET, Sequence
from inferplan.simulator.tiers import Caching, Tier

__all__ = [
    "NEVER",
    "NOT_YET",
    "Caching",
    "Outcomes",
    "Replica",
    "Run",
    "Sequence",
    "Snapshot",
    "Tier",
    "Turn",
    "run_fleet",
]
