"""Groups of replicas that grow, drain and hand requests on. A step takes 100 ps."""

from toy_engine import ToyCost, toy_limits

from inferplan.physics.replica import ReplicaSpec
from inferplan.simulator.core.cluster import Cluster, Group
from inferplan.simulator.core.sequence import NEVER, Sequence
from inferplan.workloads import Request

SPEC = ReplicaSpec(toy_limits(), ToyCost())


def send(cluster, now_ps, output=5, pieces=()):
    sequence = Sequence(Request(0, 10, output, pieces), now_ps)
    cluster.advance(now_ps)
    cluster.submit(sequence, cluster.route(sequence))
    return sequence


def test_a_new_replica_takes_requests_and_a_drained_one_only_finishes_its_own():
    group = Group(SPEC, 1)
    cluster = Cluster([group])
    early = [send(cluster, 0) for _ in range(2)]
    cluster.add(group)
    middle = [send(cluster, 50) for _ in range(3)]
    cluster.drain(cluster.replicas[0])
    late = [send(cluster, 60) for _ in range(2)]
    cluster.advance(NEVER - 1)
    assert [each.replica for each in early + middle + late] == [0, 0, 1, 1, 0, 1, 1]
    assert [each.finish_ps for each in early + middle + late] == [500, 500, 550, 550, 600, 650, 650]
    assert len(cluster.finished) == 7
    assert [replica.in_flight for replica in cluster.replicas] == [0, 0]


def test_warming_leaves_each_prefix_where_the_router_will_find_it():
    cluster = Cluster([Group(SPEC, 3, "cache-aware")])
    cluster.warm([Sequence(Request(0, 10, 5, ((text, 8),)), 0) for text in (0, 1, 2, 1)], in_flight=2)
    assert cluster.next_event_ps() == NEVER
    sent = [send(cluster, 0, pieces=((text, 8),)) for text in (2, 1, 0, 7)]
    cluster.advance(NEVER - 1)
    assert [(each.replica, each.cached_tokens) for each in sent[:3]] == [(2, 8), (1, 8), (0, 8)]
    assert sent[3].cached_tokens == 0
