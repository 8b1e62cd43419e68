"""The ways to run a model on the machines on offer: a card, a layout and formats, each found once for all shops."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from inferplan import units
from inferplan.answers.plan.speculation import Drafts
from inferplan.deployment import Deployment, tensor_parallel_sizes
from inferplan.engines import support
from inferplan.errors import InferplanError
from inferplan.formats import kv_format, weight_format
from inferplan.hardware import Hardware
from inferplan.hardware.topology import topology_of
from inferplan.models import Model
from inferplan.notes import Note, embed
from inferplan.physics import Cost, Started, set_up
from inferplan.physics.memory import measures_margin
from inferplan.physics.replica import ReplicaSpec
from inferplan.physics.startup import least_budget
from inferplan.workloads import Workload

# Small batch limits leave the most memory, so what does not start with these never will.
LEAST_SEQUENCES = 16
USUAL_BUDGET = 2048
_MEMORY_FRACTION = 0.95  # for an engine that would take all the memory, so that the command states the pool
_GPUS_PER_REPLICA = (1, 2, 4, 8, 16)
_BARE_CARDS_PER_MACHINE = 8


class Fleet(NamedTuple):
    usd_per_hour: float
    instances: int
    replicas: int  # spare ones included
    working: int  # the replicas that are left when all that may fail have failed
    machine: Hardware


class Spares(NamedTuple):
    """What may be out of service at once. A machine takes with it all that one replica spans."""

    replicas: int = 0
    machines: int = 0


@dataclass(frozen=True, eq=False)
class Candidate:
    """One replica that starts, and the machines that can hold it."""

    started: Started
    machines: tuple[Hardware, ...]  # the cheapest of each size
    spares: Spares
    drafts: Drafts | None = None  # if set, it stands for this replica with speculation, at a depth yet to be chosen
    _costs: dict[float, Cost] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def card(self) -> str:
        return card_of(self.machines[0])

    def spec(self, slowdown: float) -> ReplicaSpec:
        """For formulas. Most candidates are only ever asked about one speed, so only that one's cost model is made."""
        started = self.started
        if slowdown not in self._costs:
            self._costs[slowdown] = Cost(started.deployment, started.settings.max_batched_tokens, slowdown)
        return ReplicaSpec(started.limits, self._costs[slowdown])

    def standing_for(self, drafts: Drafts) -> "Candidate":
        other = replace(self, drafts=drafts)
        other._costs.update(self._costs)
        return other

    @property
    def gpus(self) -> int:
        return self.started.deployment.gpus_per_replica

    def instances_of(self, machine: Hardware) -> int:
        """So many are bought together, for one replica to span. The next two figures are for all of them."""
        return -(-self.gpus // (machine.count or 1))

    def replicas_on(self, machine: Hardware) -> int:
        return max(1, (machine.count or 1) // self.gpus)

    def usd_per_hour_of(self, machine: Hardware) -> float:
        return (machine.usd_per_hour or 0) * self.instances_of(machine)

    def fleet(self, machine: Hardware, working: int) -> Fleet:
        """The fewest of these machines that keep so many replicas working, filled up."""
        each, spares = self.replicas_on(machine), self.spares
        in_service = -(-(working + spares.replicas) // each)
        paid = in_service + spares.machines
        return Fleet(
            usd_per_hour=round(self.usd_per_hour_of(machine) * paid, 9),
            instances=paid * self.instances_of(machine),
            replicas=paid * each,
            working=in_service * each - spares.replicas,
            machine=machine,
        )

    def cheapest(self, working: int) -> Fleet:
        """At one price, the most replicas, and then the fewest machines."""
        fleets = (self.fleet(machine, working) for machine in self.machines)
        return min(fleets, key=lambda fleet: (fleet.usd_per_hour, -fleet.working, fleet.instances))

    def most_working(self, usd_per_hour: float) -> int:
        """What this much buys."""
        paid = ((math.floor(usd_per_hour / self.usd_per_hour_of(each) + 1e-9), each) for each in self.machines)
        return (
            max((count - self.spares.machines) * self.replicas_on(each) for count, each in paid) - self.spares.replicas
        )


class Refusal(NamedTuple):
    cause: str
    reason: str


@dataclass(frozen=True)
class Choices:
    """What the user fixed. Formats of None mean the checkpoint's own and 8 bits."""

    weights: tuple[str, ...] | None
    kv: tuple[str, ...] | None
    settings: dict[str, Any]  # other arguments of Deployment
    router: str | None
    spares: Spares
    drafts: Drafts | None = None
    network_gb_s: float | None = None
    disaggregate: bool | None = None

    def as_required(self) -> "Choices":
        """With the speculation that every option must have, at its least depth."""
        if self.drafts is None or not self.drafts.required:
            return replace(self, drafts=None)
        return replace(self, settings=self.settings | self.drafts.at(min(self.drafts.depths)))


def card_of(machine: Hardware) -> str:
    """Options with the same card are not really different, whoever rents it out."""
    return machine.label if machine.label.lower().endswith(".toml") else machine.name


def precision_changes(deployment: Deployment) -> tuple[str, ...]:
    checkpoint, stack = deployment.model.checkpoint, deployment.stack
    own = weight_format(checkpoint.format)
    changes = []
    if stack.weights.bits < own.bits or (stack.weights.bits < 16 and stack.weights.family != own.family):
        changes.append(f"{stack.weights.name} weights")
    if stack.kv.bits < kv_format(checkpoint.kv or stack.quirks.default_kv or "bf16").bits:
        changes.append(f"{stack.kv.name} KV cache")
    return tuple(changes)


def candidates_of(
    model: Model, machines: tuple[Hardware, ...], workload: Workload, choices: Choices
) -> tuple[list[Candidate], dict[Hardware, Refusal]]:
    """Every candidate, and why each machine that holds none does not. They speculate only if all options must."""
    candidates: list[Candidate] = []
    refusals: dict[Hardware, Refusal] = {}
    for offered in by_card(machines):
        cheapest = {machine.count: machine for machine in sorted(offered, key=price_of, reverse=True)}
        card = Card(model, sorted(cheapest.values(), key=gpus_of), workload, choices)
        found = list(card.candidates())
        candidates += found
        least = min((each.started.deployment.gpus_per_replica for each in found), default=math.inf)
        too_small = [machine for machine in offered if gpus_of(machine) < least]
        if too_small:
            refusal = card.refusal(max(too_small, key=gpus_of))
            refusals |= dict.fromkeys(too_small, refusal)
    return candidates, refusals


def by_card(machines: Iterable[Hardware]) -> list[list[Hardware]]:
    groups: dict[Hardware, list[Hardware]] = {}
    for machine in machines:
        bare = replace(machine, count=None, instance=None, usd_per_hour=None, price_note="", host_ram_gib=None)
        groups.setdefault(bare, []).append(machine)
    return list(groups.values())


class Card:
    """The formats and layouts of a model on machines that have the same GPU."""

    def __init__(self, model: Model, machines: list[Hardware], workload: Workload, choices: Choices) -> None:
        self._model, self._machines, self._workload = model, machines, workload
        self._choices = choices.as_required()
        self._error = ""
        self._stacks = list(self._formats())

    def candidates(self) -> Iterator[Candidate]:
        for stack in self._stacks:
            least = None
            for gpus in self._sizes(stack):
                machines = tuple(machine for machine in self._machines if gpus_of(machine) >= gpus)
                for layout in self._layouts(stack, gpus, pipelines=least is None or gpus <= 2 * least):
                    started = self._start(stack, machines[0], layout)
                    if started and not started.problem:
                        least = least or gpus
                        yield Candidate(started, machines, self._choices.spares, self._choices.drafts)

    def spanning(self, machine: Hardware, count: int) -> Iterator[Candidate]:
        """Replicas that take so many of this machine."""
        gpus = count * gpus_of(machine)
        for stack in self._stacks:
            if not stack.stack.engine.local and _holds_layers(stack, gpus):
                for layout in self._spanning_layouts(stack, machine, gpus):
                    started = self._start(stack, machine, layout)
                    if started and not started.problem:
                        yield Candidate(started, (machine,), self._choices.spares, self._choices.drafts)

    def refusal(self, machine: Hardware) -> Refusal:
        """From the closest that it comes to fitting."""
        gpus = gpus_of(machine)
        tries = [
            self._start(stack, machine, layout)
            for stack in self._stacks
            for layout in self._layouts(stack, gpus, pipelines=True)
        ]
        closest = min((started for started in tries if started), key=lambda each: each.shortfall_gib, default=None)
        if closest is None:
            return Refusal("engine", self._error or f"{self._model.name} has no layout for {units.plural(gpus, 'GPU')}")
        formats = f"{closest.deployment.weights} weights"
        reason = f"does not fit on {units.plural(gpus, 'GPU')} with {formats}; {embed(closest.problem or '')}"
        return Refusal("memory", Note("memory", reason))

    def _formats(self) -> Iterator[Deployment]:
        """A deployment for each pair of formats that runs here. One that may not load is tried only on request."""
        choices = self._choices
        plain = self._stack(choices.weights[0] if choices.weights else None, None)
        own = weight_format(self._model.checkpoint.format)
        weights: tuple[str | None, ...] = choices.weights or (own.name,)
        if plain and not choices.weights:
            eight_bits = plain.stack.engine.smaller_weights[0]
            loads = support.loads(plain.stack.engine, own)
            weights = (own.name, eight_bits) if own.bits >= 16 else (own.name if loads else eight_bits,)
            weights = (plain.weights,) if plain.stack.engine.pulls_tags else weights
        for weight in weights:
            first = self._stack(weight, choices.kv[0] if choices.kv else None)
            asked = choices.weights or weight == own.name
            if first and not asked and plain and len(first.warnings) > len(plain.warnings):
                continue
            others = choices.kv[1:] if choices.kv else self._eight_bit_kv(first)
            for stack in (first, *(self._stack(weight, kv) for kv in others)):
                if stack and (choices.kv or not first or len(stack.warnings) <= len(first.warnings)):
                    yield stack

    def _eight_bit_kv(self, stack: Deployment | None) -> tuple[str, ...]:
        if stack is None or stack.stack.kv.bits < 16 or not stack.stack.engine.batches_quantized_kv:
            return ()
        return stack.stack.engine.quantized_kv[:1]

    def _stack(self, weights: str | None, kv: str | None) -> Deployment | None:
        settings, machine = self._choices.settings, self._machines[0]
        family = weight_format(weights or self._model.checkpoint.format).family
        if machine.instance and not settings["engine"] and not (self._model.checkpoint.gguf or self._model.ollama_tag):
            settings = settings | ({} if family in ("gguf", "mlx") else {"engine": "vllm"})
        try:
            pp = len(machine.cards) or 1
            stack = Deployment(self._model, machine, weights=weights, kv=kv, tp=1, pp=pp, replicas=1, **settings)
        except InferplanError as error:
            self._error = self._error or error.message
            return None
        fraction = stack.memory_fraction or (_MEMORY_FRACTION if measures_margin(stack) else None)
        return stack.replace(engine=stack.engine, weights=stack.weights, kv=stack.kv, memory_fraction=fraction)

    def _sizes(self, stack: Deployment) -> list[int]:
        """The GPU counts on offer that might hold it."""
        most = gpus_of(self._machines[-1])
        sizes = sorted({*_GPUS_PER_REPLICA, *map(gpus_of, self._machines)})
        return [gpus for gpus in sizes if gpus <= most and _holds_layers(stack, gpus)]

    def _layouts(self, stack: Deployment, gpus: int, *, pipelines: bool) -> Iterator[dict[str, Any]]:
        """Pipelines are for GPUs with no fast link or heads that do not divide, and only to make room."""
        if stack.stack.engine.local:
            yield from [{"tp": 1, "pp": gpus}] if pipelines else []
            return
        if gpus > self._machines[-1].gpus_per_machine:
            yield from self._spanning_layouts(stack, self._machines[-1], gpus)
            return
        splits = [tp for tp in tensor_parallel_sizes(self._model, gpus) if gpus % tp == 0]
        slow_link = pipelines and stack.hardware.link == "pcie"
        for tp in reversed(splits):
            if tp == gpus or slow_link or (pipelines and tp == splits[-1]):
                yield {"tp": tp, "pp": gpus // tp}
        if gpus > 1 and stack.layer_counts.expert_layers and stack.hardware.link != "pcie":
            yield {"tp": 1, "pp": 1, "ep": gpus, "attention_dp": gpus}
            yield {"tp": gpus, "pp": 1, "ep": gpus}

    def _spanning_layouts(self, stack: Deployment, machine: Hardware, gpus: int) -> Iterator[dict[str, Any]]:
        """A pipeline sends little between machines. The others talk in every layer, which takes a fast network."""
        each, stated = machine.gpus_per_machine, self._choices.network_gb_s
        topology, splits = topology_of(machine, stated), tensor_parallel_sizes(self._model, gpus)
        tp = max(size for size in splits if each % size == 0)
        layouts = [{"tp": tp, "pp": gpus // tp}]
        if topology.is_fast and machine.link != "pcie":
            experts = stack.layer_counts.expert_layers
            layouts += [{"tp": gpus, "pp": 1, "ep": gpus if experts else 1}] if gpus in splits else []
            layouts += [{"tp": 1, "pp": 1, "ep": gpus, "attention_dp": gpus}] if experts else []
        for layout in layouts:
            yield {**layout, "network_gb_s": stated if gpus > topology.domain_gpus else None}

    def _start(self, stack: Deployment, machine: Hardware, layout: dict[str, Any]) -> Started | None:
        engine = stack.stack.engine
        budget = max(USUAL_BUDGET, least_budget(stack)) if engine.chunked_prefill and not engine.whole_slots else None
        if engine.whole_slots and not stack.max_model_len:
            stack = stack.replace(max_model_len=self._workload.longest_tokens)  # a longer one would cost slots
        try:
            deployment = stack.replace(
                hardware=machine, max_num_seqs=LEAST_SEQUENCES, max_batched_tokens=budget, **layout
            )
        except InferplanError:
            return None
        return None if deployment.cuts_own_blocks else started_for(deployment, self._workload)


def with_replicas(deployment: Deployment, replicas: int) -> Deployment:
    """A part of a fleet that ends within a machine pays for its own share of that."""
    machine, part = deployment.hardware, deployment.replace(replicas=replicas)
    each = max(1, (machine.count or 1) // deployment.gpus_per_replica)
    if machine.usd_per_hour and replicas % each:
        return part.replace(usd_per_hour=round(machine.usd_per_hour * replicas / each, 4))
    return part


def started_for(deployment: Deployment, workload: Workload) -> Started:
    usual = math.ceil(workload.input_tokens + workload.output_tokens / 2)
    return set_up(
        deployment, longest_input=workload.longest_input, longest_tokens=workload.longest_tokens, usual_tokens=usual
    )


def _holds_layers(stack: Deployment, gpus: int) -> bool:
    layer_bytes = sum(part.bytes for part in stack.dense_parts) + stack.stored.experts.bytes
    return gpus * stack.hardware.memory_gib > layer_bytes / units.GIB


def gpus_of(machine: Hardware) -> int:
    """The most that a replica can have without spanning several."""
    alone = machine.link == "none" or machine.unified or machine.stack == "cpu"
    return machine.count or (1 if alone else _BARE_CARDS_PER_MACHINE)


def price_of(machine: Hardware) -> tuple[float, str]:
    return machine.usd_per_hour or 0, machine.label
