"""The settings that make a preset's, a log's or a server's workload again. None where no flags would.

`changed` has the workload's arguments that differ from their defaults, or from what its source brings.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from inferplan.workloads import arguments
from inferplan.workloads.columns import ColumnNames, spelled
from inferplan.workloads.presets import Preset

if TYPE_CHECKING:
    from inferplan.workloads.metered import Metered
    from inferplan.workloads.trace import Trace

_WITH_PRESET = (*arguments.OF_THE_LOAD, "input_tokens", "output_tokens", "burstiness")


def of_preset(preset: Preset, changed: dict[str, Any]) -> dict[str, Any] | None:
    return None if changed.keys() - _WITH_PRESET else {"preset": preset.name, **changed}


def of_metrics(metrics: "Metered", changed: dict[str, Any], usual_count: int) -> dict[str, Any] | None:
    if metrics.read_with is None:
        return None
    usual = {"rate": metrics.rate, "requests": usual_count, "users": None if metrics.rate else 1}
    return {**metrics.read_with, **{key: value for key, value in changed.items() if value != usual.get(key)}}


def of_trace(trace: "Trace", changed: dict[str, Any]) -> dict[str, Any] | None:
    if trace.read_with is None or changed.keys() - arguments.OF_THE_LOAD:
        return None
    load = dict(changed)
    # With a trace, `requests` takes the first so many, which `with_load` does not.
    if load.pop("requests", None) != trace.read_with.get("requests", len(trace)):
        return None
    if load.get("rate") == trace.rate:
        load.pop("rate", None)
    return {**trace.read_with, **load}


def read_with(
    trace: "Trace",
    path: str,
    model: str | None,
    columns: ColumnNames,
    time_unit: str | None,
    requests: int | None,
    stretch: dict[str, Any],
) -> "Trace":
    """With the settings that would read it again."""
    stated = {"trace": path, "trace_model": model, "columns": spelled(columns), "time_unit": time_unit, **stretch}
    stated |= {"requests": arguments.checked("requests", requests)} | ({"speed": None} if stretch["speed"] == 1 else {})
    return replace(trace, read_with={key: value for key, value in stated.items() if value})
