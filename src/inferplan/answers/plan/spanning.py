"""Candidates whose replicas take several machines each."""

from collections.abc import Iterator
from dataclasses import dataclass

from inferplan.answers.plan.candidates import Candidate, Card, Choices, by_card, card_of, gpus_of, price_of
from inferplan.hardware import Hardware
from inferplan.hardware.topology import Topology, topology_of
from inferplan.models import Model
from inferplan.workloads import Workload

MOST_MACHINES = 4
_MACHINES_IN_A_RACK = 8  # are tried too, since they share one fast link
_QUICKEST_FABRICS = ("infiniband", "roce")


@dataclass(frozen=True)
class Spanning:
    model: Model
    machines: tuple[Hardware, ...]
    workload: Workload
    choices: Choices
    within: list[Candidate]  # those that fit in one machine

    def for_room(self) -> list[Candidate]:
        """Where the weights leave a machine little room or none. A slow network is the last resort."""
        found = [each for machine in self._networked() if self._is_tight(machine) for each in self._on(machine)]
        if found or self.within:
            return found
        largest = (min(same, key=lambda each: (-gpus_of(each), price_of(each))) for same in by_card(self.machines))
        return [each for machine in largest for each in self._on(machine)]

    def for_speed(self) -> list[Candidate]:
        """The rest, for a target that one machine is too slow for."""
        return [each for machine in self._networked() if not self._is_tight(machine) for each in self._on(machine)]

    def _networked(self) -> list[Hardware]:
        return networked(self.machines, self.choices.network_gb_s)

    def _is_tight(self, machine: Hardware) -> bool:
        """Experts gain from being spread wider sooner than dense layers do."""
        sizes = (each.gpus for each in self.within if each.card == card_of(machine))
        gain = 2 if self.model.active_parameters < self.model.parameters / 2 else 1
        return gain * min(sizes, default=gpus_of(machine)) >= gpus_of(machine)

    def _on(self, machine: Hardware) -> Iterator[Candidate]:
        if machine.machines > 1:
            return  # it is several already
        card, counts = Card(self.model, [machine], self.workload, self.choices), [*range(2, MOST_MACHINES + 1)]
        if topology_of(machine).domain_gpus >= _MACHINES_IN_A_RACK * gpus_of(machine):
            counts.append(_MACHINES_IN_A_RACK)
        for count in counts:
            yield from card.spanning(machine, count)


def networked(machines: tuple[Hardware, ...], network_gb_s: float | None) -> list[Hardware]:
    """Of each card's largest machines with a fast network, those that no cheaper one is as well joined as."""
    found = []
    for same in by_card(machines):
        fast = [each for each in sorted(same, key=price_of) if topology_of(each, network_gb_s).is_fast]
        kept: list[Topology] = []
        for machine in (each for each in fast if gpus_of(each) == max(map(gpus_of, fast))):
            topology = topology_of(machine, network_gb_s)
            if not any(_is_as_good(cheaper, topology) for cheaper in kept):
                kept.append(topology)
                found.append(machine)
    return found


def _is_as_good(one: Topology, other: Topology) -> bool:
    is_as_quick = one.fabric in (*_QUICKEST_FABRICS, other.fabric)
    return is_as_quick and one.network_gb_s >= other.network_gb_s and one.domain_gpus >= other.domain_gpus
