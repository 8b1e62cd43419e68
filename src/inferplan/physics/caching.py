"""A deployment's cache settings in the simulator's terms, with what had to be assumed."""

from collections.abc import Iterator
from typing import NamedTuple

from inferplan.deployment import Deployment
from inferplan.notes import Note, setting
from inferplan.physics.replica import Caching, Pool, Tier
from inferplan.units import GB, GIB, PS_PER_S

_BLEND_RAM_GIB_PER_GPU = 64
_PCIE_COPY_SHARE = 0.8  # of the nominal rate


class Reuse(NamedTuple):
    caching: Caching
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


def reuse_of(deployment: Deployment, pool: Pool) -> Reuse:
    caching = Caching(deployment.reuse, (), deployment.recompute_share, len(deployment.model.layers))
    ram_gib, disk_gib = deployment.ram_cache_gib, deployment.disk_cache_gib
    if not (caching.blends or ram_gib or disk_gib):
        return Reuse(caching)
    if deployment.reuse == "off":
        text = f"The RAM and disk caches are unused, since {setting('reuse')} is off."
        return Reuse(caching, (Note("unused_cache", text),))
    if pool.state_bytes:
        warning = Note(
            "recurrent_cache",
            f"{deployment.model.name} has recurrent layers, whose state cannot be blended or loaded piece by piece; "
            "only the GPU's prefix cache is simulated.",
        )
        return Reuse(Caching("prefix"), warnings=(warning,))

    notes = []
    if not (ram_gib or disk_gib):
        ram_gib = blend_ram_gib(deployment)
        text = f"Each replica keeps documents in {ram_gib:,} GiB of RAM (set {setting('ram_cache_gib')} to yours)."
        notes.append(Note("ram_cache_size", text))
    ram_gb_s = deployment.ram_cache_gb_s or deployment.hardware.pcie_gb_s * _PCIE_COPY_SHARE
    if ram_gib and deployment.ram_cache_gb_s is None:
        text = f"The RAM cache loads at {ram_gb_s:.3g} GB/s into each GPU (set {setting('ram_cache_gb_s')} to yours)."
        notes.append(Note("ram_cache_speed", text))
    if not caching.in_pool:
        text = "With blend-first-miss the engine's own prefix cache is off, as LMCache requires."
        notes.append(Note("prefix_cache_off", text))

    # Each GPU reads RAM over its own link, but all of a replica's share one disk.
    stored_bytes = max(1, pool.bytes_per_token * deployment.tp * deployment.pp)
    ram_s = pool.bytes_per_token / (ram_gb_s * GB)
    disk_s = max(ram_s, stored_bytes / (deployment.disk_cache_gb_s * GB))
    tiers = tuple(
        Tier(int(gib * GIB) // stored_bytes, round(seconds * PS_PER_S))
        for gib, seconds in ((ram_gib, ram_s), (disk_gib, disk_s))
        if gib
    )
    caching = Caching(caching.reuse, tiers, caching.recompute_share, caching.layers)
    return Reuse(caching, tuple(notes), tuple(_blend_warnings(deployment)) if caching.blends else ())


def blend_ram_gib(deployment: Deployment) -> int:
    """The store of a replica that blends, where none is given."""
    return _BLEND_RAM_GIB_PER_GPU * (deployment.prefill_pool or deployment).gpus_per_replica


def blend_obstacle(deployment: Deployment) -> str | None:
    """Why no released software blends as `deployment` does, if that is so.

    From LMCache 0.5.7's source. Its in-process blending stops at the first miss, and has adapters for three of vLLM's
    model classes. Its separate server finds documents anywhere, but comes with no connector that asks it to.
    A model's class is not known here, so only shapes that none of the three has are ruled out.
    """
    if not deployment.reuse.startswith("blend"):
        return None
    model = deployment.model
    attention = (layer.attention for layer in model.layers)
    if model.kind != "dense" or any(each and (each.latent_dim or each.window) for each in attention):
        return "LMCache blends only dense Llama, Qwen2 and Qwen3 models"
    if deployment.engine != "vllm":
        return "LMCache blends only in vLLM"
    if deployment.reuse == "blend":
        return "no released engine blends past a new document"
    return None


def _blend_warnings(deployment: Deployment) -> Iterator[Note]:
    yield Note(
        "blend_quality",
        f"Blending recomputes only {deployment.recompute_share:.0%} of each reused document, so it approximates "
        "the model's answer. Quality is not predicted: `inferplan blend` measures it.",
    )
    if obstacle := blend_obstacle(deployment):
        lmcache = deployment.replace(reuse="blend-first-miss")
        instead = "prefix" if blend_obstacle(lmcache) else lmcache.reuse
        text = f"This cannot be deployed: {obstacle}. For figures that can, use {setting('reuse', instead)}."
        yield Note("blend_not_deployable", text)
