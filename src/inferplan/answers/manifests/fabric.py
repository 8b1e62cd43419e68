"""What a pod asks for to reach the fast network between machines."""

from collections.abc import Iterator

from inferplan.answers.launch.site import fabric_of, pools_of
from inferplan.deployment import Deployment

_EFA, _RDMA = "vpc.amazonaws.com/efa", "rdma/ib"
# The network cards that take an EFA, from EC2's user guide.
_EFA_CARDS = {
    "p4d.24xlarge": 4,
    "p4de.24xlarge": 4,
    "p5.48xlarge": 32,
    "p5e.48xlarge": 32,
    "p5en.48xlarge": 16,
    "p6-b200.48xlarge": 8,
    "p6-b300.48xlarge": 16,
}


def resources_of(fleet: Deployment, pool: Deployment) -> dict[str, int]:
    """A pod has its GPUs' share of the EFA cards. RDMA's device plugin shares all the cards among pods."""
    instance, each = pool.hardware.instance, pool.topology.gpus_per_machine
    if not (fleet.prefill_pool or pool.spans_network) or _is_on_gke(pool):
        return {}
    if fabric_of(pool) == "efa":
        cards = _EFA_CARDS.get(instance.name if instance else "", 1)
        return {_EFA: max(1, cards * min(each, pool.gpus_per_replica) // each)}
    return {_RDMA: 1} if fabric_of(pool) == "rdma" else {}


def needs_of(fleet: Deployment) -> Iterator[str]:
    for pool in pools_of(fleet).values():
        asked = resources_of(fleet, pool)
        if _EFA in asked:
            yield f"The pods ask for {_EFA}, which takes AWS's EFA device plugin, and nodes in one placement group."
        if _RDMA in asked:
            yield f"The pods ask for {_RDMA}: put the name that your RDMA device plugin gives it in its place."
        if _is_on_gke(pool) and pool.topology.is_fast and (fleet.prefill_pool or pool.spans_network):
            yield (
                "On GKE, add your cluster's GPU networks to each pod, in networking.gke.io/interfaces, and Google's "
                "NCCL plugin. Without them the pods use the ordinary network, far slower than predicted."
            )
        in_a_rack = pool.topology.domain_gpus > pool.topology.gpus_per_machine
        if in_a_rack and (pool.machines_per_replica > 1 or fleet.prefill_pool):
            yield "For NVLink between machines, keep the pods in one rack, and give them a claim on a ComputeDomain."
    if fleet.prefill_pool and not fleet.hands_off_over_network and fleet.gpus <= fleet.topology.gpus_per_machine:
        yield (
            "Pods do not reach each other's GPUs, so the KV cache crosses the network, more slowly than predicted. "
            "The Compose file keeps it within the machine."
        )


def _is_on_gke(pool: Deployment) -> bool:
    return bool(pool.hardware.instance and pool.hardware.instance.provider == "gcp")
