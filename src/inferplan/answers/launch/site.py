"""Where one server runs: its pool, its machine within a replica, and how the others reach it."""

from dataclasses import dataclass
from typing import Literal

from inferplan.answers.launch.command import Expanded
from inferplan.deployment import Deployment
from inferplan.physics import Started

Role = Literal["replica", "prefill", "decode"]

LOOPBACK = "127.0.0.1"
# Where a process sees all the machine's GPUs, the variable that gives it only its own, by backend.
VISIBLE_DEVICES = {
    "cuda": "CUDA_VISIBLE_DEVICES",
    "rocm": "HIP_VISIBLE_DEVICES",
    "xpu": "ZE_AFFINITY_MASK",
    "sycl": "ZE_AFFINITY_MASK",
    "vulkan": "GGML_VK_VISIBLE_DEVICES",
    "gaudi": "HABANA_VISIBLE_DEVICES",
}
_RDMA = ("infiniband", "roce")
_BOOTSTRAP_PORT = 8998


@dataclass(frozen=True)
class Site:
    role: Role = "replica"
    node: int | Expanded = 0  # which of its replica's machines; a variable stands for any but the first
    address: str = LOOPBACK
    leader: str = LOOPBACK  # the address of its replica's first machine
    first_gpu: int = 0  # servers that share a machine's ports are told apart by it
    isolated: bool = False  # it cannot reach the GPUs of another server, even on its own machine

    @property
    def bootstrap_port(self) -> int:
        """Where SGLang's decode servers find a prefill server."""
        return _BOOTSTRAP_PORT + self.first_gpu

    def replica_in(self, fleet: Started) -> Started:
        return fleet.prefill if fleet.prefill and self.role == "prefill" else fleet

    def kv_link(self, deployment: Deployment) -> str:
        """What a KV cache crosses between the pools: "machine", "rack", or what `fabric_of` gives."""
        topology = deployment.topology
        if deployment.hands_off_over_network:
            return fabric_of(deployment)
        if deployment.gpus > topology.gpus_per_machine:
            return "rack"
        return fabric_of(deployment) if self.isolated else "machine"


def fabric_of(deployment: Deployment) -> str:
    """As engines tell networks apart: "rdma", "efa" or "tcp"."""
    fabric = deployment.topology.fabric
    return "rdma" if fabric in _RDMA else "efa" if fabric == "efa" else "tcp"


def pools_of(deployment: Deployment) -> dict[Role, Deployment]:
    if deployment.prefill_pool:
        return {"prefill": deployment.prefill_pool, "decode": deployment}
    return {"replica": deployment}


def is_one_server(deployment: Deployment) -> bool:
    """Whether one command starts all that a request needs."""
    return deployment.prefill_pool is None and deployment.machines_per_replica == 1
