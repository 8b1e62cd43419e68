"""Number formats for weights and for the KV cache."""

from dataclasses import dataclass
from typing import Literal

from inferplan import names

Family = Literal["float", "fp8", "int8", "int4", "nvfp4", "mxfp4", "bnb", "gguf", "mlx"]


@dataclass(frozen=True)
class WeightFormat:
    name: str
    bits: float  # per quantized weight, scales included
    family: Family  # formats of one family run on the same kernels
    k_quant: bool = False  # a GGUF type with super-blocks, which costs more to unpack


@dataclass(frozen=True)
class KvFormat:
    name: str
    bits: float


WEIGHT_FORMATS = {
    format.name: format
    for format in (
        WeightFormat("bf16", 16, "float"),
        WeightFormat("fp16", 16, "float"),
        WeightFormat("fp8", 8.002, "fp8"),
        WeightFormat("int8", 8.002, "int8"),
        WeightFormat("int4", 4.156, "int4"),
        WeightFormat("awq", 4.156, "int4"),
        WeightFormat("gptq", 4.156, "int4"),
        WeightFormat("nvfp4", 4.5, "nvfp4"),
        WeightFormat("mxfp4", 4.25, "mxfp4"),
        WeightFormat("q8_0", 8.5, "gguf"),
        WeightFormat("q6_k", 6.5625, "gguf", k_quant=True),
        WeightFormat("q5_k_m", 5.5, "gguf", k_quant=True),
        WeightFormat("q4_k_m", 4.5, "gguf", k_quant=True),
        WeightFormat("q4_0", 4.5, "gguf"),
        WeightFormat("q3_k_m", 3.4375, "gguf", k_quant=True),
        WeightFormat("q3_k_s", 3.4375, "gguf", k_quant=True),
        WeightFormat("q2_k", 2.625, "gguf", k_quant=True),
        *(WeightFormat(f"mlx-{bits}bit", bits + 0.5, "mlx") for bits in (8, 6, 5, 4, 3, 2)),
    )
}

KV_FORMATS = {
    name: KvFormat(name, bits)
    for name, bits in {
        "bf16": 16,
        "fp16": 16,
        "fp8": 8,
        "nvfp4": 4.5,
        "q8_0": 8.5,
        "q5_1": 6,
        "q5_0": 5.5,
        "q4_1": 5,
        "q4_0": 4.5,
        "iq4_nl": 4.5,
        "mlx-8bit": 8.5,
        "mlx-4bit": 4.5,
    }.items()
}


def weight_format(name: str) -> WeightFormat:
    found = {names.squash(key): value for key, value in WEIGHT_FORMATS.items()}.get(names.squash(str(name)))
    if found is None:
        raise names.unknown("weight format", name, WEIGHT_FORMATS, argument="weights")
    return found


def kv_format(name: str) -> KvFormat:
    found = {names.squash(key): value for key, value in KV_FORMATS.items()}.get(names.squash(str(name)))
    if found is None:
        raise names.unknown("KV cache format", name, KV_FORMATS, argument="kv")
    return found
