"""Which tensor type each matrix gets in a GGUF mix, following llama.cpp's quantizer (src/llama-quant.cpp)."""

from inferplan.formats import GGUF_MIXES, GGUF_TYPES, WEIGHT_FORMATS, WeightFormat, format_of_gguf_type
from inferplan.models.model import Model
from inferplan.models.tensors import Storage, Tensor, plainly

_UNDER_3_BITS = ("iq2_xxs", "iq2_xs", "iq2_s", "iq2_m", "iq1_s", "iq1_m")
# What stands in for a type whose blocks of 256 do not divide a row. The rest fall back to iq4_nl.
_FALLBACKS = {"q6_k": "q8_0", "q5_k": "q5_1", "q4_k": "q5_0", "q3_k": "q4_0", "q2_k": "q4_0"}
_VALUES = ("v_proj", "kv_b_proj", "in_proj_qkv")


class Mix:
    """One mix applied to one model."""

    def __init__(self, model: Model, format: WeightFormat) -> None:
        self.format = format
        self.name = format.name
        self.base = GGUF_MIXES.get(format.name, "")
        self.layers = len(model.layers)
        self.experts = max((layer.experts.count for layer in model.layers if layer.experts), default=0)
        attentions = [layer.attention for layer in model.layers if layer.attention]
        self.group = max((block.heads // block.kv_heads for block in attentions), default=1)
        self.is_70b = self.layers == 80 and self.group > 1 and not self.experts
        self.experts_stay_fp4 = model.checkpoint.format in ("mxfp4", "mxfp4_moe") and self.experts > 0
        mixers = [(index, layer.attention or layer.recurrent) for index, layer in enumerate(model.layers)]
        with_values = [i for i, block in mixers if block and any(m.name in _VALUES for m in block.matrices)]
        self.value_rank = {index: rank for rank, index in enumerate(with_values)}

    def storage(self, tensor: Tensor) -> Storage:
        if not tensor.matrix.name:
            return plainly(WEIGHT_FORMATS["fp32"])
        if self.format.family == "float":
            return plainly(self.format)
        chosen = self._type(tensor)
        if tensor.matrix.inputs % GGUF_TYPES[chosen].block:
            chosen = _FALLBACKS.get(chosen, "iq4_nl") if tensor.matrix.inputs % 32 == 0 else "f16"
        return Storage(format_of_gguf_type(chosen, self.format), GGUF_TYPES[chosen].bits)

    def _type(self, tensor: Tensor) -> str:
        name = tensor.matrix.name
        if tensor.part == "experts" and (self.experts_stay_fp4 or self.name == "mxfp4_moe"):
            return "mxfp4"
        if self.name in ("mxfp4_moe", "q8_0"):
            return "q8_0"
        if tensor.part == "head":
            if tensor.matrix.inputs % GGUF_TYPES[self.base].block:
                return "q8_0"
            return "q5_k" if self.name in (*_UNDER_3_BITS, "iq3_xxs") else "q6_k"
        if tensor.layer is None:
            return self._embedding()
        if self.name in _UNDER_3_BITS:
            return self._under_3_bits(tensor, tensor.layer)
        if name in _VALUES:
            return self._values(self.value_rank[tensor.layer])
        if name == "down_proj":
            return self._down(tensor.layer)
        if name == "o_proj":
            return self._output()
        if name == "k_proj" and self.experts == 8:
            return "q8_0"
        if name in ("q_proj", "k_proj"):
            return {"iq3_xs": "iq3_xxs", "iq3_xxs": "iq2_s"}.get(self.name, self.base)
        inner = self.layers // 8 <= tensor.layer < 7 * self.layers // 8
        return "iq3_xxs" if self.name == "iq3_xs" and name in ("gate_proj", "up_proj") and inner else self.base

    def _embedding(self) -> str:
        if self.name in ("iq2_s", "iq2_m", "iq3_xxs"):
            return "iq3_s"
        if self.name in _UNDER_3_BITS:
            return "q2_k"
        return "q4_k" if self.name in ("tq1_0", "tq2_0") else self.base

    def _under_3_bits(self, tensor: Tensor, layer: int) -> str:
        name = tensor.matrix.name
        larger = self.name in ("iq2_s", "iq2_m")
        raised = "iq3_s" if larger else "q2_k"
        if name in _VALUES:
            return "q4_k" if self.group >= 4 or self.experts >= 4 else raised
        if name == "k_proj" and self.experts == 8:
            return "q4_k"
        if name == "down_proj" and layer < self.layers // 8:
            return raised
        if name == "o_proj" and self.experts == 8:
            return "q5_k"
        if name == "o_proj" and self.name.startswith("iq1"):
            return "iq2_xxs"
        return "iq3_s" if name == "o_proj" and larger else self.base

    def _values(self, rank: int) -> str:
        if self.experts == 8:
            return "q8_0"
        grouped = self.group >= 4
        more = _more_bits(rank, len(self.value_rank))
        chosen = {
            "q2_k": "q4_k" if grouped else "q3_k",
            "q2_k_s": "q4_k" if grouped else None,
            "iq3_xxs": "q4_k" if grouped else None,
            "iq3_xs": "q4_k" if grouped else None,
            "iq3_s": "q4_k" if grouped else None,
            "iq3_m": "q4_k",
            "q3_k_m": "q5_k" if rank < 2 else "q4_k",
            "q3_k_l": "q5_k",
            "iq4_nl": "q5_k" if grouped else None,
            "iq4_xs": "q5_k" if grouped else None,
            "q4_k_s": "q5_k" if rank < 4 else None,
            "q4_k_m": "q6_k" if more else None,
            "q5_k_m": "q6_k" if more else None,
        }.get(self.name) or self.base
        return "q5_k" if self.is_70b and chosen in ("q3_k", "q4_k") else chosen

    def _down(self, layer: int) -> str:
        early = layer < self.layers // 8
        more = _more_bits(layer, self.layers)
        return {
            "q2_k": "q3_k",
            "q2_k_s": "q4_k" if early else None,
            "iq3_m": "q4_k" if early or (self.experts == 8 and more) else None,
            "q3_k_m": "q5_k" if layer < self.layers // 16 else "q4_k",
            "q3_k_l": "q5_k",
            "iq4_nl": "q5_k" if early else None,
            "iq4_xs": "q5_k" if early else None,
            "q4_k_s": "q5_k" if early else None,
            "q4_k_m": "q6_k" if more else None,
            "q5_k_m": "q6_k" if more else None,
        }.get(self.name) or self.base

    def _output(self) -> str:
        if self.experts == 8:
            raised = GGUF_TYPES[self.base].block == 256 and self.name not in ("q3_k_l", "q2_k_s", "tq1_0", "tq2_0")
            return "q5_k" if (raised and self.format.bits < 5) or self.name == "iq4_nl" else self.base
        by_mix = {"q2_k": "q3_k", "iq3_xxs": "iq3_s", "iq3_m": "q4_k", "q3_k_m": "q4_k", "q3_k_l": "q5_k"}
        return by_mix.get(self.name, self.base)


def _more_bits(index: int, count: int) -> bool:
    """The first eighth of the layers, the last eighth, and every third one between."""
    return index < count // 8 or index >= 7 * count // 8 or (index - count // 8) % 3 == 2
