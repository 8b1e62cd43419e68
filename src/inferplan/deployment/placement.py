"""Which machine each replica runs on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple


@dataclass(frozen=True)
class Replicas:
    count: int
    gpus_each: int


class Seat(NamedTuple):
    """Where one replica is. One that spans machines takes all of this one and of those that follow."""

    machine: int
    first_gpu: int


def machines_for(gpus_per_machine: int, pools: Sequence[Replicas]) -> int:
    """Of one or two pools. The larger replicas are placed first, and the smaller fill the gaps."""
    larger, smaller = sorted([*pools, Replicas(0, 1)], key=lambda pool: -pool.gpus_each)[:2]
    machines, room = _machines(gpus_per_machine, larger), 0
    if larger.gpus_each <= gpus_per_machine:
        each = gpus_per_machine // larger.gpus_each
        full, rest = divmod(larger.count, each)
        room = full * (gpus_per_machine % larger.gpus_each // smaller.gpus_each)
        room += (gpus_per_machine - rest * larger.gpus_each) // smaller.gpus_each if rest else 0
    return machines + _machines(gpus_per_machine, replace(smaller, count=max(0, smaller.count - room)))


def seats(gpus_per_machine: int, pools: Sequence[Replicas]) -> list[list[Seat]]:
    """For each pool, a seat for each of its replicas, on the machines that `machines_for` counts."""
    used: list[int] = []  # GPUs, on each machine
    found = {
        place: list(_seated(gpus_per_machine, pools[place], used))
        for place in sorted(range(len(pools)), key=lambda place: -pools[place].gpus_each)
    }
    return [found[place] for place in range(len(pools))]


def _seated(gpus_per_machine: int, pool: Replicas, used: list[int]) -> Iterator[Seat]:
    machine, gpus = 0, min(pool.gpus_each, gpus_per_machine)
    for _ in range(pool.count):
        while machine < len(used) and used[machine] + gpus > gpus_per_machine:
            machine += 1
        spanned = range(machine, machine + pool.gpus_each // gpus)
        used += [0] * (spanned.stop - len(used))
        yield Seat(machine, used[machine])
        for each in spanned:
            used[each] += gpus


def _machines(gpus_per_machine: int, pool: Replicas) -> int:
    if pool.gpus_each > gpus_per_machine:
        return pool.count * (pool.gpus_each // gpus_per_machine)
    return -(-pool.count // (gpus_per_machine // pool.gpus_each))
