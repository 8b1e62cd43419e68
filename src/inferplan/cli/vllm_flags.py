"""Those of vLLM's flags that may stand among our own, and are more than another name for a setting."""

import math
from collections.abc import Collection
from typing import Any

from inferplan.cli import output
from inferplan.engines.server_settings import layout_of, reuse_of
from inferplan.errors import InferplanError
from inferplan.settings import Setting

SETTINGS = (
    Setting("dtype", "text", "As --weights, unless that or --quantization is given.", "vLLM", metavar="FORMAT"),
    Setting("enable_expert_parallel", "switch", "--ep over all of a replica's GPUs.", "vLLM", default=False),
    Setting("enable_prefix_caching", "switch", "As --reuse prefix, or --reuse off.", "vLLM"),
)
# Printed commands have these, and they change no answer.
_IGNORED = (
    *(
        Setting(key, "switch", "Ignored.", "vLLM", default=False)
        for key in ("enable_auto_tool_choice", "trust_remote_code", "language_model_only")
    ),
    *(Setting(key, "text", "Ignored.", "vLLM", metavar="NAME") for key in ("tool_call_parser", "reasoning_parser")),
)


def beside(own: Collection[Setting]) -> tuple[Setting, ...]:
    """Those that a command takes: all if it takes a whole layout, and prefix caching if it takes a cache rule."""
    keys = {each.key for each in own}
    return (*SETTINGS, *_IGNORED) if "ep" in keys else SETTINGS[-1:] if "reuse" in keys and "weights" in keys else ()


def translated(values: dict[str, Any], taken: Collection[str]) -> dict[str, Any]:
    """`values` in our own settings alone."""
    defaults = {key for key in ("dtype", "kv") if values.get(key) in ("auto", ["auto"], ("auto",))}
    dropped = defaults | {each.key for each in _IGNORED}
    values = {key: value for key, value in values.items() if key not in dropped}
    if values.get("rate") == math.inf and "requests" in values:
        del values["rate"]  # `vllm bench serve` then sends all at once, as a job does
    if "dtype" in values:
        values.setdefault("weights", values.pop("dtype"))
    if values.pop("enable_expert_parallel", False):
        if not values.keys() & {"tp", "attention_dp"}:
            raise InferplanError("--enable-expert-parallel needs --tensor-parallel-size or --data-parallel-size")
        sizes = {"tensor_parallel_size": values.get("tp", 1), "data_parallel_size": values.get("attention_dp")}
        values.setdefault("ep", layout_of(sizes | {"enable_expert_parallel": True})["ep"])
    if (caches := values.pop("enable_prefix_caching", None)) is not None:
        if "reuse" in taken:
            values.setdefault("reuse", reuse_of({"enable_prefix_caching": caches}))
        else:
            output.aside("Prefix caching has no effect on this command.")
    return values
