"""llama-server's flags as the arguments of a deployment."""

import re

from inferplan.checks import quoted
from inferplan.deployment.command.reading import Reading
from inferplan.engines import fields, server_settings
from inferplan.models import catalog

_CACHE_RAM_MIB = 8192
_DRAFTED_TOKENS = 16
_DRAFTERS = {"draft-simple": "draft", "draft-eagle3": "eagle3", "draft-mtp": "mtp"}
_ALL_EXPERTS = re.compile(r"(?:\\?\.|\.\*|ffn_|_|\((?:up|down|gate|\|)+\))*exps(?:\\?\.|\.\*|weight)*=CPU")
_EVEN_SPLIT = 1.3
_ALL = 10_000  # layers


def read(reading: Reading) -> None:
    given = reading.fields
    repository, file = fields.text(given, "hf_repo"), fields.text(given, "hf_file")
    name = f"{repository}/{file}" if repository and file else repository or fields.text(given, "model", "model_url")
    checkpoint = reading.checkpoints.served(name)
    reading.model = checkpoint.model
    reading.set(engine="llama.cpp", engine_version=reading.command.version, weights=checkpoint.weights)
    reading.set(max_batched_tokens=fields.whole(given, "batch_size"), micro_batch=fields.whole(given, "ubatch_size"))
    if fields.flag(given, "flash_attn") is False:
        reading.set(flash_attention=False)
    _cache(reading)
    _offload(reading)
    _split(reading)
    _speculation(reading)


def _cache(reading: Reading) -> None:
    """Slots share one pool if their count is left to the server. Otherwise each has its part."""
    given = reading.fields
    tokens, slots = fields.whole(given, "ctx_size") or None, fields.whole(given, "parallel") or None
    is_shared = slots is None or fields.flag(given, "kv_unified")
    context = tokens and (tokens if is_shared else tokens // (slots or 1))
    fits_model = context and context <= reading.model.max_context
    reading.set(kv_tokens=tokens, max_num_seqs=slots, max_model_len=context if fits_model else None)

    names = [fields.text(given, key) or "f16" for key in ("cache_type_k", "cache_type_v")]
    keys, values = map(server_settings.kv_of, names)
    if keys is None or keys != values:
        kept = f"keys in {quoted(names[0])} and values in {quoted(names[1])}"
        reading.warn(f"The command keeps {kept}: both are taken as {keys or 'f16'}.")
    reading.set(kv=keys if keys != "fp16" else None)
    ram_mib = fields.whole(given, "cache_ram")
    if fields.flag(given, "cache_prompt") is False:
        reading.set(reuse="off")
    else:
        reading.set(ram_cache_gib=(_CACHE_RAM_MIB if ram_mib is None else ram_mib) / 1024 or None)


def _offload(reading: Reading) -> None:
    given, layers = reading.fields, len(reading.model.layers)
    if reading.hardware.stack == "cpu":
        return
    on_gpu = None if given.get("n_gpu_layers") in ("all", "auto") else fields.whole(given, "n_gpu_layers")
    on_gpu = 0 if given.get("device") == "none" else on_gpu
    reading.set(gpu_layers=on_gpu if on_gpu is not None and on_gpu <= layers else None)
    pattern = fields.text(given, "override_tensor")
    all_experts = fields.flag(given, "cpu_moe") or (pattern and _ALL_EXPERTS.fullmatch(pattern))
    if pattern and not _ALL_EXPERTS.fullmatch(pattern):
        reading.not_modelled("some tensors on other devices (--override-tensor)")
    if any(layer.experts for layer in reading.model.layers):
        reading.set(cpu_moe_layers=min(layers, _ALL if all_experts else fields.whole(given, "n_cpu_moe") or 0) or None)


def _split(reading: Reading) -> None:
    """It spreads the layers over every GPU that it sees."""
    given, hardware = reading.fields, reading.hardware
    mode, shares = given.get("split_mode", "layer"), fields.text(given, "tensor_split")
    visible = reading.command.variables.get("CUDA_VISIBLE_DEVICES")
    devices = shares or fields.text(given, "device") or (visible.text if visible and not visible.written else None)
    parts = [
        part for part in re.split(r"[,/]", devices or "") if part and not (shares and re.fullmatch(r"[0.]+", part))
    ]
    reading.set(pp=1 if mode == "none" else len(parts) or hardware.count or 1)
    if mode not in ("none", "layer"):
        reading.not_modelled(f"a split by {quoted(mode)}")
    # Shares that differ by a layer or two only make up for the output head.
    sizes = [fields.number({"--tensor-split": part}, "--tensor-split") or 0 for part in parts if shares]
    if sizes and max(sizes) > _EVEN_SPLIT * min(sizes) and not hardware.cards:
        reading.not_modelled("an uneven split over GPUs that are alike")


def _speculation(reading: Reading) -> None:
    given = reading.fields
    drafter, kind = fields.text(given, "spec_draft_model", "spec_draft_hf"), fields.text(given, "spec_type")
    if not (drafter or kind):
        return
    if (method := _DRAFTERS.get(kind or "draft-simple")) is None:
        reading.not_modelled(f"speculative decoding by {quoted(kind)}")
        return
    reading.set(speculative=method, speculative_tokens=fields.whole(given, "spec_draft_n_max") or _DRAFTED_TOKENS)
    if drafter and method == "draft":
        model, weights, _ = reading.checkpoints.find(drafter)
        is_alike = weights in (None, reading.arguments.get("weights"))
        reading.set(draft_model=model if is_alike else catalog.find(f"{model.name}-{weights}") or model)
    if fields.number(given, "spec_draft_p_min") != 0:
        reading.not_modelled("rounds that end where the drafter doubts (--draft-p-min above 0, as by default)")
