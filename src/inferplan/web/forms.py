"""From a form's text to the library's objects. No name here is ever taken as a path or looked up on a network."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from inferplan import checks, names
from inferplan.deployment import Deployment
from inferplan.errors import InferplanError
from inferplan.hardware import Hardware, catalog_hardware, load_hardware
from inferplan.models import Model, catalog_model, model_from_config
from inferplan.profiles import Profile
from inferplan.web import limits
from inferplan.workloads import SLO, Workload

Arguments = dict[str, Any]
Kinds = Mapping[str, type]


def kinds(text: str = "", whole: str = "", real: str = "", switch: str = "") -> dict[str, type]:
    groups = ((text, str), (whole, int), (real, float), (switch, bool))
    return {name: kind for group, kind in groups for name in group.split()}


# Counts that may be written 8k stay text, for the library to read.
MODEL = kinds("model config")
MACHINE = kinds("hardware", real="memory_gb bandwidth_gb_s tflops_16")
SETTINGS = kinds(
    text="engine engine_version backend weights kv kv_tokens max_model_len max_batched_tokens batching micro_batch",
    whole="tp pp ep attention_dp replicas max_num_seqs gpu_layers cpu_moe_layers",
    real="weights_gib memory_fraction host_bandwidth_gb_s usd_per_hour",
    switch="flash_attention",
)
CACHING = kinds("reuse router", real="recompute_share ram_cache_gib disk_cache_gib")
DEPLOYMENT = MODEL | MACHINE | SETTINGS
LENGTHS = kinds("input_tokens output_tokens")
PACE = kinds("users requests", whole="seed", real="rate think_s")
SHAPE = kinds(
    "system_tokens prefix_tokens prefix_groups documents document_tokens document_pool turns", real="spread burstiness"
)
REPLAY = kinds("columns time_unit", real="speed start_s duration_s")
WORKLOAD = kinds("preset trace") | LENGTHS | PACE | SHAPE | REPLAY
TARGET = kinds("tier", real="ttft_ms tok_s e2e_s percentile deadline_h")

PASTED_NAME = "config.json"
_CUSTOM = re.compile(r"(?:(\d{1,3})x)?custom", re.ASCII | re.IGNORECASE)
_GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?", re.ASCII)


@dataclass(frozen=True)
class Upload:
    name: str
    data: bytes


@dataclass(frozen=True)
class Context:
    """What a form cannot say itself: the profile that the server was started with, and the trace that it names."""

    profile: Profile | None = None
    profile_path: str | None = None
    trace: Upload | None = None


def read(values: Mapping[str, object], fields: Kinds) -> Arguments:
    """The fields that are filled in, in their proper types and in the order of `fields`."""
    for name in values:
        if name not in fields:
            raise names.unknown("field", name, fields, argument="field")
    texts = {name: _text(name, values[name]) for name in fields if values.get(name) is not None}
    return {name: _typed(name, text, fields[name]) for name, text in texts.items() if text}


def among(arguments: Arguments, *groups: Kinds) -> Arguments:
    return {name: value for name, value in arguments.items() if any(name in group for group in groups)}


def _text(name: str, value: object) -> str:
    if not isinstance(value, str | int | float):
        raise InferplanError(f"{name} must be text or a number", argument=name)
    text = str(value).strip()
    if name != "config" and (len(text) > limits.TEXT_LENGTH or not text.isprintable()):
        raise InferplanError(f"{name} must be one line of up to {limits.TEXT_LENGTH} characters", argument=name)
    return text


def _typed(name: str, text: str, kind: type) -> object:
    if kind is bool:
        return checks.one_of(name, text, ("true", "false")) == "true"
    try:
        return kind(text.replace(",", "") if kind is not str and _GROUPED.fullmatch(text) else text)
    except ValueError:
        wanted = "a whole number" if kind is int else "a number such as 1500 or 0.5"
        raise InferplanError(f"{name} must be {wanted}, not {checks.quoted(text)}", argument=name) from None


def needed(arguments: Arguments, name: str, message: str) -> Any:
    if name not in arguments:
        raise InferplanError(message, argument=name)
    return arguments[name]


def model(arguments: Arguments) -> Model:
    if "config" in arguments:
        try:
            return model_from_config(arguments["config"], PASTED_NAME)
        except InferplanError as error:
            raise InferplanError(str(error), argument="config") from None
    name = needed(arguments, "model", "choose a model, or paste its config.json")
    try:
        return catalog_model(name)
    except InferplanError as error:
        raise _with_advice(error, "; for any other, paste its config.json", "model") from None


def hardware(arguments: Arguments) -> Hardware:
    name = needed(arguments, "hardware", "choose the hardware")
    figures = {key: value for key, value in among(arguments, MACHINE).items() if key != "hardware"}
    if custom := _CUSTOM.fullmatch(name):
        for key in list(MACHINE)[1:]:
            needed(figures, key, "custom hardware needs this figure")
        return Hardware("custom", **figures, count=int(custom[1]) if custom[1] else None)
    machine = known_hardware(name, "; for any other, choose 'custom'")
    if "memory_gb" in figures:
        machine = machine.with_memory(figures.pop("memory_gb"))
    return replace(machine, **figures) if figures else machine


def known_hardware(name: str, advice: str = "") -> Hardware:
    try:
        return _this_machine() if name.lower() == "this" else catalog_hardware(name)
    except InferplanError as error:
        raise _with_advice(error, advice, "hardware") from None


@cache
def _this_machine() -> Hardware:
    return load_hardware("this")


def _with_advice(error: InferplanError, advice: str, argument: str) -> InferplanError:
    """The library's advice names commands and files, which a page does not take."""
    return InferplanError(re.sub(r"; [`']inferplan list.*", advice, str(error)), argument=argument)


def deployment(arguments: Arguments, context: Context) -> Deployment:
    settings = among(arguments, SETTINGS, CACHING)
    return Deployment(model(arguments), hardware(arguments), profile=context.profile, **settings)


def workload(arguments: Arguments, context: Context) -> Workload:
    if "trace" in arguments and context.trace is not None:
        _refuse(arguments, "a trace, which brings its own requests", {"preset": str}, LENGTHS, SHAPE)
        pace = among(arguments, PACE)
        options: Arguments = among(arguments, REPLAY) | {
            "requests": pace.pop("requests", None),
            "limit_mib": limits.UPLOAD_MIB,
        }
        try:
            replay = Workload.from_trace_data(context.trace.data, context.trace.name, **options)
        except InferplanError as error:
            raise InferplanError(str(error), argument=error.argument or "trace") from None
        return replay.with_load(**pace)
    _refuse(arguments, "anything but a trace", REPLAY)
    if "preset" in arguments:
        _refuse(arguments, "a preset, which brings its own requests", LENGTHS, SHAPE)
        return Workload.preset(arguments["preset"], **among(arguments, PACE))
    return Workload(**lengths(arguments), **among(arguments, PACE, SHAPE))


def lengths(arguments: Arguments) -> Arguments:
    return {name: needed(arguments, name, "give a length in tokens") for name in LENGTHS}


def _refuse(arguments: Arguments, source: str, *groups: Kinds) -> None:
    if stray := list(among(arguments, *groups)):
        raise InferplanError(f"{stray[0]} cannot go with {source}", argument=stray[0])


def target(arguments: Arguments) -> SLO | None:
    """A limit beside a tier takes the place of the tier's own."""
    stated = among(arguments, TARGET)
    tier = stated.pop("tier", None)
    if tier is not None:
        slo = replace(SLO.tier(tier), **stated)
        return replace(slo, name=None) if stated.keys() & {"ttft_ms", "tok_s", "e2e_s"} else slo
    if list(stated) == ["percentile"]:
        raise InferplanError("percentile needs a limit to apply to", argument="percentile")
    return SLO(**stated) if stated else None
