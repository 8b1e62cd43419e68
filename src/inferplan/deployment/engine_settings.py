"""Refusing the settings that a deployment's engine lacks, or cannot combine."""

from typing import TYPE_CHECKING

from inferplan import units
from inferplan.errors import InferplanError
from inferplan.notes import setting

if TYPE_CHECKING:
    from inferplan.deployment.deployment import Deployment

MAX_SEQUENCES = 100_000


def check_engine_settings(deployment: "Deployment") -> None:
    engine = deployment.stack.engine
    offload = [name for name in ("gpu_layers", "cpu_moe_layers") if name in deployment.stated]
    if offload and not engine.offloads:
        raise InferplanError(
            f"{setting(offload[0])} is a setting of llama.cpp, not of {engine.title}", argument=offload[0]
        )
    if deployment.micro_batch is not None and not engine.local:
        raise InferplanError(
            f"{setting('micro_batch')} is a setting of llama.cpp and MLX; "
            f"{engine.title} has {setting('max_batched_tokens')}",
            argument="micro_batch",
        )
    if deployment.async_scheduling is not None and engine.local:
        raise InferplanError(
            f"{setting('async_scheduling')} is a setting of vLLM, SGLang and TensorRT-LLM, not of {engine.title}",
            argument="async_scheduling",
        )
    if deployment.async_scheduling and deployment.pp > 1 and not engine.overlaps_pipelines:
        raise InferplanError(
            f"{engine.title} {engine.version} cannot have {setting('async_scheduling')} "
            f"with {setting('pp', deployment.pp)}",
            argument="async_scheduling",
        )
    if (
        deployment.speculative_tokens
        and (deployment.max_batched_tokens or units.MAX_TOKENS) <= deployment.speculative_tokens
    ):
        raise InferplanError(
            f"{setting('max_batched_tokens')} must be at least {deployment.speculative_tokens + 1}, to verify a round "
            f"of {setting('speculative_tokens', deployment.speculative_tokens)}",
            argument="max_batched_tokens",
        )
    if (deployment.max_num_seqs or 1) > (engine.most_sequences or MAX_SEQUENCES):
        raise InferplanError(
            f"{engine.title} has at most {engine.most_sequences} slots; lower {setting('max_num_seqs')}, or add "
            f"{setting('replicas')}",
            argument="max_num_seqs",
        )
    if not deployment.flash_attention and not engine.local:
        raise InferplanError(f"{engine.title} always uses flash attention", argument="flash_attention")
    if deployment.cpu_moe_layers and not any(layer.experts for layer in deployment.model.layers):
        raise InferplanError(
            f"{setting('cpu_moe_layers')} needs a model with experts, and {deployment.model.name} has none; "
            f"use {setting('gpu_layers')}",
            argument="cpu_moe_layers",
        )
