"""The requests that a deployment has to serve, and the latency that they should get."""

from inferplan.workloads.presets import PRESETS
from inferplan.workloads.request import Piece, Request
from inferplan.workloads.slo import SLO, TIERS
from inferplan.workloads.workload import Workload

__all__ = ["PRESETS", "SLO", "TIERS", "Piece", "Request", "Workload"]
