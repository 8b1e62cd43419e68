"""The prefill pool of a deployment that has one: its own arguments, and what it must share with the decode pool."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from inferplan import settings
from inferplan.deployment.layout import Layout, tensor_parallel_sizes
from inferplan.deployment.stack import check_layout
from inferplan.errors import InferplanError
from inferplan.files import PathLike
from inferplan.hardware import Hardware, load_hardware
from inferplan.notes import embed, setting

if TYPE_CHECKING:
    from inferplan.deployment.deployment import Deployment

PREFILL_KEYS = tuple(each.key for each in settings.in_groups("pools"))
_OWN = {
    **{key: f"prefill_{key}" for key in ("tp", "pp", "ep", "attention_dp", "replicas", "hardware")},
    "max_batched_tokens": "prefill_batched_tokens",
}
_OF_DECODING = ("kv_tokens", "max_num_seqs", "usd_per_hour", "async_scheduling")
_OF_THE_HARDWARE = ("memory_gb", "profile", "backend")


def load_own_hardware(source: Hardware | PathLike, load: Callable[[Any], Hardware] = load_hardware) -> Hardware:
    try:
        return load(source)
    except InferplanError as error:
        raise InferplanError(embed(error), argument="prefill_hardware") from None


def check_unused(stated: dict[str, Any]) -> None:
    if key := next((key for key in PREFILL_KEYS if key in stated), None):
        raise InferplanError(f"{setting(key)} needs {setting('prefill_replicas')}", argument=key)


def prefill_arguments(decode: "Deployment", hardware: Hardware) -> dict[str, Any]:
    """Those of a Deployment of the prefill replicas alone. Left unsaid, a replica has as many GPUs as a decode one."""
    _check_engine(decode, hardware)
    dropped = (*PREFILL_KEYS, *_OWN, *_OF_DECODING, *(_OF_THE_HARDWARE if decode.prefill_hardware else ()))
    shared = {key: value for key, value in decode.stated.items() if key not in dropped}
    pp = decode.prefill_pp or (1 if decode.prefill_tp or decode.prefill_attention_dp > 1 else decode.pp)
    gpus = max(1, decode.gpus_per_replica // (pp * decode.prefill_attention_dp))
    return shared | {
        **{key: getattr(decode, key) for key in ("engine", "engine_version", "weights", "kv")},
        **{key: getattr(decode, own) for key, own in _OWN.items() if key != "hardware"},
        "tp": decode.prefill_tp or max(tp for tp in tensor_parallel_sizes(decode.model, gpus) if gpus % tp == 0),
        "pp": pp,
    }


def refusal(error: InferplanError) -> InferplanError:
    """An error in the prefill pool's own Deployment, naming the settings that the user has for it."""
    parts = (
        part if isinstance(part, str) else setting(_OWN.get(part.key, part.key), part.value)
        for part in error.message.parts
    )
    if error.argument == "kv":
        return InferplanError(f"both pools need one cache format, but for prefill {embed(error)}", argument="kv")
    argument = _OWN.get(error.argument or "", "prefill_hardware")
    return InferplanError(f"in the prefill pool, {''.join(parts)}", argument=argument)


def check_hand_off(decode: "Deployment", prefill: "Deployment") -> None:
    fewer, more = sorted((decode.tp, prefill.tp))
    if more % fewer:
        raise InferplanError(
            f"the KV cache cannot be dealt out from {setting('prefill_tp', prefill.tp)} to {setting('tp', decode.tp)}: "
            "one must be a multiple of the other",
            argument="prefill_tp",
        )
    for role, pool, other in (("decode", decode, prefill), ("prefill", prefill, decode)):
        layout = Layout(pool.tp, pool.pp, pool.ep, pool.attention_dp, pool.replicas)
        check_layout(pool.stack, pool.model, pool.hardware, layout, pool.speculative, role, other.pp)


def _check_engine(decode: "Deployment", hardware: Hardware) -> None:
    engine = decode.stack.engine
    if engine.hand_off is None:
        raise InferplanError(
            f"{engine.title} has no separate prefill pool; vLLM, SGLang and TensorRT-LLM do",
            argument="prefill_replicas",
        )
    if decode.batching == "static":
        raise InferplanError(f"separate pools cannot have {setting('batching', 'static')}", argument="batching")
    if hardware.stack != decode.hardware.stack:
        raise InferplanError(
            f"both pools need one cache format, and {hardware.name} and {decode.hardware.name} lay theirs out for "
            "different kernels; choose GPUs of one maker",
            argument="prefill_hardware",
        )
