"""`llama-server` and `mlx_lm.server`."""

import math
from collections.abc import Iterator

from inferplan.answers.launch.checkpoint import source
from inferplan.answers.launch.command import Flag, Launch, spelling, words_of
from inferplan.answers.launch.drafter import drafter_source
from inferplan.answers.reservation import reservation_of
from inferplan.deployment import Deployment
from inferplan.notes import Note
from inferplan.physics import Started
from inferplan.physics.memory import gpu_share
from inferplan.physics.slots import slot_notes
from inferplan.physics.split import is_uneven, stages_of
from inferplan.units import GIB

GGML_TYPES = {"fp16": "f16", "fp32": "f32"}
_MLX_PROMPTS = 8  # the default of --prompt-concurrency
_ALONE_SHARE = 0.8  # of a card's memory, which leaves room for the runtime and a cache


def llama_cpp(started: Started) -> Launch:
    fewer = slot_notes(started.deployment, reservation_of(started).slots)
    return Launch(words_of(_llama_cpp_flags(started)), notes=(*fewer, *machine_notes(started)))


def mlx(started: Started) -> Launch:
    return Launch(words_of(_mlx_flags(started)), notes=(*_mlx_notes(started.deployment), *machine_notes(started)))


def wired_limit_command(started: Started) -> str:
    """Lets a Mac's GPU use the memory that this replica counts on."""
    return f"sudo sysctl iogpu.wired_limit_mb={int(started.memory.usable_gib * 1024) + 1}"


def cache_ram_mib(deployment: Deployment) -> int:
    """Left alone, llama-server keeps up to 8 GiB of old prompts in RAM, which no answer counts on."""
    return math.ceil(deployment.ram_cache_gib * 1024) if deployment.caches_prefixes else 0


def tensor_split(deployment: Deployment) -> str | None:
    return ",".join(str(stage.tensor_split) for stage in stages_of(deployment)) if is_uneven(deployment) else None


def machine_notes(started: Started) -> Iterator[Note]:
    hardware, share = started.deployment.hardware, started.deployment.memory_fraction
    if hardware.stack == "metal" and share and share > gpu_share(hardware):
        yield Note("launch", f"First let the GPU use {share:.0%} of the memory: {wired_limit_command(started)}")
    if hardware.cards:
        order = ", ".join(card.name for card in hardware.cards)
        yield Note("launch", f"The split is for the order {order}; if the log lists another, ask again in that order.")
        fastest = max(hardware.cards, key=lambda card: card.bandwidth_gb_s)
        if started.deployment.stored.total_bytes / GIB < _ALONE_SHARE * fastest.memory_gib:
            text = (
                f"The weights would fit on the {fastest.name} alone, and run faster there with less room for context."
            )
            yield Note("launch", text)


def _llama_cpp_flags(started: Started) -> Iterator[Flag]:
    """The slots share one pool, which is no larger than they can fill."""
    deployment, settings = started.deployment, started.settings
    reserved = reservation_of(started)
    cache_type = GGML_TYPES.get(deployment.kv, deployment.kv)
    model, weights = deployment.model, source(deployment)
    # --model takes only a path. From the Hub it would also load any vision tower, which is not counted.
    from_hub = model.hub_id and weights.startswith(model.hub_id)
    yield "llama-server", *(("--hf-repo", weights, "--no-mmproj") if from_hub else ("--model", weights))
    yield "--ctx-size", reserved.tokens
    yield "--parallel", reserved.slots, "--kv-unified"
    yield "--batch-size", settings.max_batched_tokens
    yield "--ubatch-size", deployment.micro_batch or deployment.stack.engine.micro_batch
    on_gpu = 0 if deployment.backend == "cpu" else len(deployment.model.layers) + 1
    yield "--n-gpu-layers", on_gpu if deployment.gpu_layers is None else deployment.gpu_layers
    if deployment.cpu_moe_layers:
        yield "--n-cpu-moe", deployment.cpu_moe_layers
    if deployment.pp > 1:
        yield "--split-mode", "layer"
    if split := tensor_split(deployment):
        yield "--tensor-split", split
    yield "--flash-attn", "on" if deployment.flash_attention else "off"
    yield "--cache-type-k", cache_type, "--cache-type-v", cache_type
    if not deployment.caches_prefixes:
        yield ("--no-cache-prompt",)
    yield "--cache-ram", cache_ram_mib(deployment)
    if (draft := deployment.draft_model) and (name := drafter_source(deployment)):
        yield "--hf-repo-draft" if draft.hub_id and name.startswith(draft.hub_id) else "--model-draft", name
        yield *spelling(deployment, "draft_tokens"), deployment.speculative_tokens
        yield "--draft-p-min", 0  # or a round ends at the first token that the draft model doubts
        yield "--gpu-layers-draft", 0 if deployment.backend == "cpu" else len(draft.layers) + 1
        if deployment.stack.kv.bits != 16:
            yield "--cache-type-k-draft", cache_type, "--cache-type-v-draft", cache_type


def _mlx_flags(started: Started) -> Iterator[Flag]:
    """It has no context limit to set: its cache grows with each request."""
    deployment, settings = started.deployment, started.settings
    yield "mlx_lm.server", "--model", source(deployment)
    sequences = max(1, min(settings.max_num_seqs, started.max_sequences(settings.max_model_len)))
    yield "--decode-concurrency", sequences
    yield "--prompt-concurrency", min(sequences, _MLX_PROMPTS)  # it decodes at least this many at once
    yield "--max-tokens", settings.max_model_len  # or answers stop at 512
    yield "--prefill-step-size", deployment.micro_batch or settings.max_batched_tokens
    if deployment.stack.kv.bits < 16:
        yield "--kv-bits", int(deployment.stack.kv.bits), "--quantized-kv-start", 0
    if not deployment.caches_prefixes:
        yield "--prompt-cache-size", 0
    else:
        yield "--prompt-cache-bytes", int(started.memory.kv_pool_gib * GIB)  # with the running requests' caches
    if name := drafter_source(deployment):
        yield "--draft-model", name, "--num-draft-tokens", deployment.speculative_tokens


def _mlx_notes(deployment: Deployment) -> Iterator[Note]:
    if deployment.ram_cache_gib and not deployment.disk_cache_gib and not deployment.reuse.startswith("blend"):
        yield Note("launch", "The cache outside the GPU needs a storage connector, which this command leaves out.")
    if deployment.stack.kv.bits < 16:
        yield Note("launch", "mlx_lm.server serves one request at a time when its KV cache is quantized.")
