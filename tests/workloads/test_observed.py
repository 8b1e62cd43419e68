import math

from inferplan import Workload
from inferplan.workloads.observed import ObservedLatency


def test_a_latency_leaves_out_requests_that_have_none():
    latency = ObservedLatency.of([*range(101), math.nan])
    assert latency == ObservedLatency(50, 101, (50, 50), (90, 90), (99, 99))
    assert ObservedLatency.of([math.nan]) is None


def test_made_up_traffic_has_nothing_observed():
    assert Workload(100, 10, rate=1).observed is None
