"""A deployment's cache settings in the simulator's terms, with what had to be assumed."""

from typing import NamedTuple

from inferplan.physics import Started
from inferplan.simulator.tiers import Caching, Tier
from inferplan.units import GB, GIB, PS_PER_S

_BLEND_RAM_GIB_PER_GPU = 64
_PCIE_COPY_SHARE = 0.8  # of the nominal rate


class Reuse(NamedTuple):
    caching: Caching
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def reuse_of(started: Started) -> Reuse:
    deployment = started.deployment
    caching = Caching(deployment.reuse, (), deployment.recompute_share, len(deployment.model.layers))
    ram_gib, disk_gib = deployment.ram_cache_gib, deployment.disk_cache_gib
    if not (caching.blends or ram_gib or disk_gib):
        return Reuse(caching)
    if deployment.reuse == "off":
        return Reuse(caching, ("The RAM and disk caches are unused, since reuse is off.",))
    if started.limits.pool.state_bytes:
        warning = (
            f"{deployment.model.name} has recurrent layers, whose state cannot be blended or loaded piece by piece; "
            "only the GPU's prefix cache is simulated."
        )
        return Reuse(Caching("prefix"), warnings=(warning,))

    notes = []
    if not (ram_gib or disk_gib):
        ram_gib = _BLEND_RAM_GIB_PER_GPU * deployment.gpus_per_replica
        notes.append(f"Each replica keeps documents in {ram_gib:,} GiB of RAM (set ram_cache_gib to yours).")
    ram_gb_s = deployment.ram_cache_gb_s or deployment.hardware.pcie_gb_s * _PCIE_COPY_SHARE
    if ram_gib and deployment.ram_cache_gb_s is None:
        notes.append(f"The RAM cache loads at {ram_gb_s:.3g} GB/s into each GPU (set ram_cache_gb_s to yours).")
    if not caching.in_pool:
        notes.append("The engine's own prefix cache is off, as LMCache's in-process blending requires.")

    # Each GPU reads RAM over its own link, but all of a replica's share one disk.
    stored_bytes = max(1, started.kv_stored_bytes_per_token)
    ram_s = started.kv_load_bytes_per_token / (ram_gb_s * GB)
    disk_s = max(ram_s, stored_bytes / (deployment.disk_cache_gb_s * GB))
    tiers = tuple(
        Tier(int(gib * GIB) // stored_bytes, round(seconds * PS_PER_S))
        for gib, seconds in ((ram_gib, ram_s), (disk_gib, disk_s))
        if gib
    )
    warning = (
        f"Blending recomputes only {deployment.recompute_share:.0%} of each reused document, so it approximates "
        "the model's answer. Quality is not predicted."
    )
    caching = Caching(caching.reuse, tiers, caching.recompute_share, caching.layers)
    return Reuse(caching, tuple(notes), (warning,) if caching.blends else ())
