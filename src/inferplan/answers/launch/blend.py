"""What a command lacks of blending. LMCache stops a stock vLLM from starting, so its settings are given as notes."""

from collections.abc import Iterator

from inferplan.deployment import Deployment
from inferplan.notes import Note
from inferplan.physics.caching import blend_obstacle, blend_ram_gib

_CONNECTOR = """--kv-transfer-config '{"kv_connector":"LMCacheConnectorV1","kv_role":"kv_both"}'"""


def blend_notes(deployment: Deployment) -> Iterator[Note]:
    if obstacle := blend_obstacle(deployment):
        yield Note("launch", f"This command does not blend, so it will be slower than predicted: {obstacle}.")
        return
    settings = " ".join(f"LMCACHE_{key}={value}" for key, value in _settings(deployment))
    yield Note(
        "launch",
        f"This command does not blend yet. Install LMCache, add {_CONNECTOR}, set {settings}, and put ' # # ' between "
        "documents. Leave vLLM's own prefix cache off.",
    )
    yield Note(
        "launch",
        "LMCache 0.5.7 blends only dense Llama, Qwen2 and Qwen3 models, and only once vLLM's GPU worker is patched to "
        "call its VLLMModelTracker.register_model. Without that, vLLM does not start.",
    )
    # Both are from the source of 0.5.7.post1, in v1/compute/models/base.py.
    parallel = " Its authors list a model split over GPUs as untested." * (deployment.tp * deployment.pp > 1)
    yield Note(
        "launch",
        "LMCache moves keys as if there were no RoPE scaling. Llama 3.1 and later have it, as does any model with "
        f"YaRN, so their answers may be worse than `inferplan blend` measures.{parallel}",
    )


def _settings(deployment: Deployment) -> Iterator[tuple[str, str]]:
    """Each GPU's worker has a store of its own, whose size is in GiB."""
    yield "ENABLE_BLENDING", "True"
    yield "USE_LAYERWISE", "True"
    yield "BLEND_CHECK_LAYERS", "1"
    yield "BLEND_RECOMPUTE_RATIOS", f"{deployment.recompute_share:g}"
    gpus = (deployment.prefill_pool or deployment).gpus_per_replica
    ram_gib, disk_gib = deployment.ram_cache_gib, deployment.disk_cache_gib
    if ram_gib or not disk_gib:
        yield "MAX_LOCAL_CPU_SIZE", f"{(ram_gib or blend_ram_gib(deployment)) / gpus:g}"
    if disk_gib:
        yield "LOCAL_DISK", "file:///YOUR/FOLDER/"
        yield "MAX_LOCAL_DISK_SIZE", f"{disk_gib / gpus:g}"
