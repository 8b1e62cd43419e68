"""vLLM's and SGLang's settings, wherever they turn up: in a report's JSON, a start-up log or a script's header."""

import math
import re
from typing import Any

from inferplan.calibration.reports import values
from inferplan.calibration.reports.report import Setup
from inferplan.calibration.reports.speculation import not_modelled, speculation_from
from inferplan.calibration.reports.values import Fields
from inferplan.checks import quoted
from inferplan.engines import server_settings
from inferplan.notes import Note

# key=value, key: value and 'key': value, as Python's reprs and YAML write them. A value without quotes is only looked
# at, since it may open with the next key, as in args=Args(model='x').
_PAIR = re.compile(
    r"""(?<![\w./-])([a-z][a-z_0-9]{1,40}+)['"]?(?:=|: +)"""
    r"""(?:('[^'\n]{0,500}'|"[^"\n]{0,500}")|(?=([^\s,)}]{1,500})))"""
)
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_NUMERIC_ENDINGS = ("_size", "_len", "_length", "_tokens", "_seqs", "_requests", "_utilization", "_static", "_count")
_GPU_LINE = re.compile(r"^[ \t]*gpu_name: +(.+)$", re.MULTILINE)
_POOL_FLAGS = ("kv_cache_memory_bytes", "num_gpu_blocks_override", "max_total_tokens")


def scan(text: str) -> dict[str, str]:
    """The first value that `text` gives each key. Later ones belong to nested settings, such as a draft model's."""
    found = {"gpu_name": line[1].strip("'\" ")} if (line := _GPU_LINE.search(text)) else {}
    for key, in_quotes, bare in _PAIR.findall(text):
        value = in_quotes[1:-1] or bare.removesuffix(".")
        # Logs also name settings in their advice, with no number after them.
        if value not in ("", "None", "null") and (_NUMBER.fullmatch(value) or not key.endswith(_NUMERIC_ENDINGS)):
            found.setdefault(key, value)
    return found


def setup_from(settings: Fields, warnings: list[str]) -> Setup:
    warnings += map(not_modelled, server_settings.unmodelled(settings))
    layout: dict[str, Any] = server_settings.layout_of(settings)
    if "tp" in layout:
        layout["gpus"] = math.prod(layout.get(key) or 1 for key in ("tp", "pp", "attention_dp", "replicas"))
    # A dtype of 16 bits says nothing, since quantized checkpoints compute in it too.
    quantization = values.text(settings, "quantization")
    if quantization == "unquant":
        quantization = None
    return Setup(
        model=values.text(settings, "model_path", "model_id", "model", "model_tag", "huggingface"),
        tokenizer=values.text(settings, "tokenizer_id", "tokenizer"),
        hardware=values.text(settings, "gpu_name"),
        gpus=values.whole(settings, "gpu_count") or None,
        weights=server_settings.weights_of(quantization),
        quantization=quantization,
        kv=kv_format(values.text(settings, "kv_cache_dtype"), warnings),
        pool_flag=next((key for key in _POOL_FLAGS if str(settings.get(key)).isdigit()), None),
        **server_settings.limits_of(settings, layout.get("attention_dp") or 1),
    ).filled_from(Setup(**layout).filled_from(speculation_from(settings, warnings)))


def kv_format(name: str | None, warnings: list[str]) -> str | None:
    known = server_settings.kv_of(name)
    if known is None and name not in (None, "auto"):
        warnings.append(Note("unknown_kv", f"the KV cache format {quoted(name)} is not one that inferplan knows"))
    return known
