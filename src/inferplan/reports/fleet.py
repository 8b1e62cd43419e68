"""A deployment's router, pools, machines and network, as a diagram."""

from collections import Counter
from collections.abc import Iterator

from inferplan import units
from inferplan.deployment import Deployment
from inferplan.deployment.layout import gpus_per_machine
from inferplan.deployment.placement import Replicas, seats
from inferplan.physics.network import exchanges_of
from inferplan.reports.deployments import layout_text
from inferplan.reports.model import Fleet, Machines, Section, Share, Stage

_MOST_SEATED = 10_000  # replicas; a larger fleet is drawn without its machines


def sections(deployment: Deployment) -> list[Section]:
    """Nothing for one replica in one machine."""
    is_plain = deployment.machines_per_replica == 1 and not deployment.prefill_pool
    if is_plain and deployment.replicas == 1:
        return []
    is_placed = not is_plain or deployment.hardware.count is not None  # bare cards could be anywhere
    fleet = Fleet(
        router=deployment.router if deployment.replicas > 1 or deployment.prefill_pool else "",
        stages=[_stage(pool, role) for role, pool in _pools(deployment).items()],
        machines=lambda: list(_machines(deployment)) if is_placed else [],
        network=_network(deployment),
        is_plain=is_plain,
    )
    return [Section("The fleet", [fleet])]


def _pools(deployment: Deployment) -> dict[str, Deployment]:
    """By role, in the order in which a request meets them."""
    prefill = deployment.prefill_pool
    return {"prefill": prefill, "decode": deployment} if prefill else {"": deployment}


def _stage(pool: Deployment, role: str) -> Stage:
    gpus = f"{pool.gpus_per_replica:,} x " * (pool.gpus_per_replica > 1 and not pool.hardware.cards)
    over = f" over {pool.machines_per_replica} machines" * (pool.machines_per_replica > 1)
    title = units.plural(pool.replicas, f"{role} replica".strip())
    return Stage(role, title, f"{gpus}{pool.hardware.name}{over}", layout_text(pool))


def _network(deployment: Deployment) -> str:
    pools = _pools(deployment).values()
    carried = [*dict.fromkeys(name for pool in pools for name in exchanges_of(pool))]
    carried += ["the KV cache"] * deployment.hands_off_over_network
    if not carried:
        if deployment.machines_per_replica > 1 or deployment.prefill_pool:
            in_rack = deployment.gpus > deployment.topology.gpus_per_machine
            return f"The GPUs need only the links within {'a rack' if in_rack else 'their machine'}"
        return ""
    used = (pool.topology for pool in pools if pool.spans_network or deployment.hands_off_over_network)
    fabrics = dict.fromkeys(each.describe() + " (assumed)" * (each.basis in ("usual", "unknown")) for each in used)
    return f"{' and '.join(fabrics)} {'carries' if len(fabrics) == 1 else 'carry'} {units.listing(carried)}"


def _machines(deployment: Deployment) -> Iterator[Machines]:
    pools = _pools(deployment)
    if sum(pool.replicas for pool in pools.values()) > _MOST_SEATED:
        return
    for hardware in dict.fromkeys(pool.hardware for pool in pools.values()):
        yield from _machines_of({role: pool for role, pool in pools.items() if pool.hardware == hardware})


def _machines_of(pools: dict[str, Deployment]) -> Iterator[Machines]:
    """Of pools on one kind of hardware. Machines that hold the same are counted together."""
    first = next(iter(pools.values()))
    hardware, each = first.hardware, gpus_per_machine(first.hardware, first.stack.engine)
    held: dict[int, list[Share]] = {}
    spans: dict[int, int] = {}
    placed = seats(each, [Replicas(pool.replicas, pool.gpus_per_replica) for pool in pools.values()])
    for (role, pool), its in zip(pools.items(), placed, strict=True):
        for seat in its:
            held.setdefault(seat.machine, []).append(Share(role, min(each, pool.gpus_per_replica)))
            spans[seat.machine] = pool.machines_per_replica
    alike = Counter((tuple(shares), spans[machine]) for machine, shares in held.items())
    # Bare cards are paid for one by one.
    if spare := hardware.count and -sum(spans.values()) % hardware.machines:
        alike[(), 1] = spare
    name = hardware.label if hardware.instance else hardware.name
    for (shares, span), count in alike.items():
        idle = each - sum(share.gpus for share in shares) if hardware.count else 0
        yield Machines(name, count, span, [*shares, *[Share("idle", idle)] * (idle > 0)])
