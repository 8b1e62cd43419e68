"""Which GPUs share a fast link, and the network between those that do not."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cache

from inferplan.hardware import catalog
from inferplan.hardware.device import Hardware
from inferplan.notes import Note, setting

_TITLES = {
    "infiniband": "InfiniBand",
    "roce": "RoCE",
    "efa": "EFA",
    "tcpx": "TCPX",
    "tcpxo": "TCPXO",
    "ethernet": "Ethernet",
}
_PLAIN_GB_S = 3.125  # 25 Gbit/s, an assumption for a machine whose network is not known
_RDMA_FROM_GB_S = 25  # a network that is stated to be this fast is taken to reach GPU memory directly


@dataclass(frozen=True)
class Topology:
    gpus_per_machine: int
    domain_gpus: int  # on one fast link: those of a machine, or of a rack
    fabric: str
    network_gb_s: float  # one way, for each machine
    basis: str  # "listed" for this instance, "stated" by the user, "usual" for this card, or "unknown"

    @property
    def is_fast(self) -> bool:
        return self.fabric != "ethernet"

    @property
    def gb_s_per_gpu(self) -> float:
        return self.network_gb_s / self.gpus_per_machine

    @property
    def title(self) -> str:
        return "RDMA" if self.basis == "stated" and self.fabric == "infiniband" else _TITLES[self.fabric]

    def describe(self) -> str:
        return f"{self.title} at {self.network_gb_s:,.4g} GB/s a machine"

    def note(self) -> Note:
        yours = f"set {setting('network_gb_s')} to yours"
        text = {
            "usual": f"Machines are taken to be joined by {self.describe()}, as in the large clouds; {yours}.",
            "unknown": f"No fast network is known for these machines, so {self.describe()} is assumed; {yours}.",
        }
        return Note("network", text.get(self.basis, f"Machines are joined by {self.describe()}."))


def topology_of(hardware: Hardware, network_gb_s: float | None = None) -> Topology:
    """A bare data-centre card is taken to be in the machines that the large clouds build for it. An instance has only
    what the catalog lists for it."""
    each = hardware.gpus_per_machine
    unknown = Topology(
        each, each if hardware.instance else hardware.rack_gpus or each, "ethernet", _PLAIN_GB_S, "unknown"
    )
    found = unknown
    if hardware.instance and (row := catalog.networks().get(hardware.instance.label)):
        found = Topology(each, row["domain_gpus"], row["fabric"], row["gb_s"], "listed")
    elif not hardware.instance and hardware.link in ("nvlink", "infinity-fabric", "roce"):
        found = replace(unknown, fabric="infiniband", network_gb_s=each * _usual_gb_s(hardware.name), basis="usual")
    if (stated := network_gb_s or hardware.network_gb_s) is None:
        return found
    fabric = "infiniband" if stated >= _RDMA_FROM_GB_S else "ethernet"
    keeps_kind = found.basis == "listed" and found.is_fast
    return replace(found, fabric=found.fabric if keeps_kind else fabric, network_gb_s=stated, basis="stated")


@cache
def _usual_gb_s(card: str) -> float:
    """The commonest RDMA rate for each GPU, among this card's instances if it has any."""
    listed = [(offer, catalog.networks().get(offer.label)) for offer in catalog.offers()]
    rates = [(offer.accelerator, row["gb_s"] / offer.count) for offer, row in listed if row and row["rdma"]]
    own = [rate for name, rate in rates if name == card]
    return float(Counter(own or [rate for _, rate in rates]).most_common(1)[0][0])
