"""Every command of a deployment: one for each machine of each kind of replica, and the router's."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

from inferplan import units
from inferplan.answers.launch import router, trtllm
from inferplan.answers.launch.checkpoint import source
from inferplan.answers.launch.command import Launch, variable, words_of
from inferplan.answers.launch.server import launch_of
from inferplan.answers.launch.site import LOOPBACK, VISIBLE_DEVICES, Role, Site, fabric_of, is_one_server, pools_of
from inferplan.deployment import Deployment
from inferplan.deployment.placement import Replicas, Seat, seats
from inferplan.engines import load_engine
from inferplan.notes import Note
from inferplan.physics import Started
from inferplan.records import Record

_FIRST_PORT = 8100
_PORTS_PER_GPU = 10  # SGLang takes a run of seven more, at a fixed distance from each server's own
_MOST_REPLICAS = 256  # behind one router, whose command lists them all


@dataclass(frozen=True)
class LaunchCommand(Record):
    role: str  # "replica", "prefill", "decode" or "router"
    node: int  # which of its replica's machines, from 0
    machines: tuple[int, ...]  # run it on each of these, from 1; empty where any will do
    title: str
    command: str


@dataclass(frozen=True)
class FleetLaunch:
    commands: tuple[LaunchCommand, ...]
    notes: tuple[str, ...]
    started: Started = field(compare=False, repr=False)

    @property
    def line(self) -> str:
        """Several commands each come under a comment that says where to run it."""
        if is_one_server(self.started.deployment):
            return self.commands[0].command
        return "\n".join(f"# {each.title}\n{each.command}" for each in self.commands)


class Process(NamedTuple):
    """What runs alike on several machines."""

    site: Site
    machines: tuple[int, ...]
    launch: Launch


def fleet_launch(started: Started) -> FleetLaunch:
    deployment = started.deployment
    # A result keeps this, and has no use for the step times that were worked out.
    kept = replace(started, prefill=started.prefill and replace(started.prefill))
    if is_one_server(deployment):
        launch = launch_of(started)
        command = LaunchCommand("replica", 0, (), "Each replica", launch.line)
        return FleetLaunch(
            (command,), (*launch.notes, *_rank_notes(deployment), *router.router_notes(deployment)), kept
        )
    seated = seats_of(deployment)
    servers, machines = processes_of(started, seated), machines_in(deployment, seated)
    commands = [
        LaunchCommand(site.role, int(site.node), where, _title(site, deployment, where, machines), launch.line)
        for site, where, launch in servers
    ]
    if has_router := deployment.replicas > 1 or router.needs_own_router(deployment):
        front = router_of(deployment, seated, LOOPBACK if machines == 1 else variable("ADDRESS"))
        commands.append(LaunchCommand("router", 0, (), "The router, once those are up", front.line))
    notes = [
        *_usage(deployment, commands, machines, has_router),
        *(note for each in servers for note in each.launch.notes),
        *network_notes(deployment, Site()),
        *fleet_notes(deployment),
    ]
    return FleetLaunch(tuple(commands), tuple(dict.fromkeys(notes)), kept)


def seats_of(deployment: Deployment) -> dict[Role, list[Seat]]:
    """Machines are numbered from 1. Pools on the same hardware share them."""
    pools, groups = pools_of(deployment), _groups(deployment)
    seated: dict[Role, list[Seat]] = {}
    for _, alike in groupby(pools, key=lambda role: pools[role].hardware):
        roles, first = list(alike), 1 + machines_in(deployment, seated)
        sizes = [Replicas(-(-pools[role].replicas // groups), pools[role].gpus_per_replica) for role in roles]
        for role, its in zip(roles, seats(pools[roles[0]].topology.gpus_per_machine, sizes), strict=True):
            seated[role] = [Seat(first + seat.machine, seat.first_gpu) for seat in its]
    return seated


def machines_in(deployment: Deployment, seated: Mapping[Role, Sequence[Seat]]) -> int:
    pools = pools_of(deployment)
    return max((its[-1].machine + pools[role].machines_per_replica - 1 for role, its in seated.items()), default=0)


def processes_of(started: Started, seated: Mapping[Role, Sequence[Seat]]) -> list[Process]:
    """mpirun starts the other machines of a TensorRT-LLM replica."""
    deployment, where = started.deployment, defaultdict(list)
    address = LOOPBACK if machines_in(deployment, seated) == 1 else variable("ADDRESS")
    for role, pool in pools_of(deployment).items():
        for seat in seated[role]:
            for node in range(1 if pool.engine == "trtllm" else pool.machines_per_replica):
                site = Site(role, node, address, variable("LEADER") if node else address, seat.first_gpu)
                where[site].append(seat.machine + node)
    in_order = sorted(where, key=lambda site: (site.role != "prefill", site.first_gpu))
    return [Process(site, tuple(where[site]), _on_a_machine(started, site)) for site in in_order]


def router_of(
    deployment: Deployment, seated: Mapping[Role, Sequence[Seat]], host: str, start_limit_s: int | None = None
) -> Launch:
    is_alone = machines_in(deployment, seated) == 1

    def server(seat: Seat) -> router.Server:
        site = Site(first_gpu=seat.first_gpu)
        address = LOOPBACK if is_alone else variable(f"MACHINE_{seat.machine}")
        return router.Server(address, port_of(site), site.bootstrap_port)

    servers = {role: list(map(server, its)) for role, its in seated.items()}
    return router.router_launch(deployment, host, servers, start_limit_s)


def port_of(site: Site) -> int:
    return _FIRST_PORT + _PORTS_PER_GPU * site.first_gpu


def fleet_notes(deployment: Deployment) -> Iterator[Note]:
    """Those that hold however the servers are started."""
    engine, prefill = deployment.stack.engine, deployment.prefill_pool
    yield from router.router_notes(deployment)
    if not is_one_server(deployment) and engine.release[:2] != (newest := load_engine(engine.name)).release[:2]:
        text = f"The flags that join servers are those of {engine.title} {newest.version}"
        yield Note("launch", f"{text}, and {engine.version} may spell them otherwise.")
    if prefill and source(prefill) != source(deployment):
        text = "Both pools must load the same checkpoint, and only one's layout suits the blocks of its FP8: change"
        yield Note("checkpoint", f"{text} the other's.")
    if prefill and engine.name == "vllm" and prefill.hardware.arch != deployment.hardware.arch:
        yield Note("launch", "vLLM needs the same --attention-backend in both pools: name one that both GPUs have.")


def network_notes(deployment: Deployment, site: Site) -> Iterator[Note]:
    crossed = {fabric_of(pool) for pool in pools_of(deployment).values() if pool.spans_network}
    if "efa" in crossed or (deployment.prefill_pool and site.kv_link(deployment) == "efa"):
        text = "EFA needs libfabric, aws-ofi-nccl and an engine built for them. Without those it falls back to TCP"
        yield Note("slower", f"{text}, far slower than predicted.")


def _on_a_machine(started: Started, site: Site) -> Launch:
    pool, launch = site.replica_in(started).deployment, launch_of(started, site)
    if site.node == 0:
        launch = replace(launch, words=launch.words + words_of([("--host", site.address, "--port", port_of(site))]))
    if pool.gpus_per_replica < pool.topology.gpus_per_machine and pool.backend in VISIBLE_DEVICES:
        gpus = ",".join(str(site.first_gpu + at) for at in range(pool.gpus_per_replica))
        launch = replace(launch, environment={VISIBLE_DEVICES[pool.backend]: gpus, **launch.environment})
    if pool.engine == "trtllm" and pool.machines_per_replica > 1:
        others = [variable(f"NODE_{node}") for node in range(2, pool.machines_per_replica + 1)]
        return trtllm.under_mpi(launch, pool, [site.address, *others])
    return launch


def _groups(deployment: Deployment) -> int:
    return -(-sum(pool.replicas for pool in pools_of(deployment).values()) // _MOST_REPLICAS)


def _title(site: Site, deployment: Deployment, where: Sequence[int], machines: int) -> str:
    pool, title = pools_of(deployment)[site.role], site.role.capitalize()
    if pool.machines_per_replica > 1:
        title += f", node {int(site.node) + 1} of {pool.machines_per_replica}"
    elif pool.gpus_per_replica < pool.topology.gpus_per_machine:
        gpus = range(site.first_gpu, site.first_gpu + pool.gpus_per_replica)
        title += f", GPU{'s' * (len(gpus) > 1)} {_numbers(gpus)}"
    return title if machines == 1 else f"{title}, on machine{'s' * (len(where) > 1)} {_numbers(where)}"


def _numbers(numbers: Sequence[int]) -> str:
    """They are evenly spaced, unless a pool fills the other's gaps."""
    if len(numbers) > 2 and list(numbers) == list(range(numbers[0], numbers[-1] + 1)):
        return f"{numbers[0]} to {numbers[-1]}"
    if len(numbers) > 5 and list(numbers) == list(range(numbers[0], numbers[-1] + 1, numbers[1] - numbers[0])):
        return f"{numbers[0]}, {numbers[1]}, ... {numbers[-1]}"
    return units.listing([str(number) for number in numbers])


def _usage(
    deployment: Deployment, commands: Sequence[LaunchCommand], machines: int, has_router: bool
) -> Iterator[Note]:
    meanings = {
        "ADDRESS": "`ADDRESS` to the machine's own private IP address",
        "LEADER": "`LEADER` to that of its replica's node 1",
        "NODE_2": "`NODE_n` to that of its replica's node n (the next machines, which mpirun reaches by SSH)",
        "MACHINE_1": "`MACHINE_n` to that of machine n",
    }
    used = [text for name, text in meanings.items() if any(f"${{{name}:?}}" in each.command for each in commands)]
    text = f"Run each in a shell of its own{f', and first set {units.listing(used)}' if used else ''}."
    api = f"port {router.PORT} of the router" if has_router else f"port {_FIRST_PORT} of node 1"
    yield Note("launch", f"{text} The API is on {api}, and asks for no key.")
    if has_router and (program := router.program_of(deployment)) != "trtllm-serve":
        yield Note("launch", f"The router comes from `pip install {program}`.")
    if (groups := _groups(deployment)) > 1:
        text = f"These start {machines:,} machines. Run {groups:,} such groups, and spread requests over their routers."
        yield Note("launch", text)


def _rank_notes(deployment: Deployment) -> Iterator[Note]:
    if router.picks_ranks(deployment):
        flags = " ".join(words_of([router.rank_flags(deployment)]))
        text = f"Each attention rank has its own cache: route with `{router.program_of(deployment)}`, given `{flags}`."
        yield Note("launch", text)
