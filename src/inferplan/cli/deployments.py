"""How every command describes a deployment."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from inferplan import units
from inferplan.cli import output
from inferplan.cli.output import Text
from inferplan.cli.spelling import flag
from inferplan.deployment import Deployment
from inferplan.hardware import PRICE_CREDIT, Hardware

if TYPE_CHECKING:
    from inferplan.answers.evidence import Evidence
    from inferplan.workloads import SLO, Workload

_LEVELS = {
    "calibrated": "Calibrated on your own runs",
    "thin": "Few or no measurements, so wider ranges",
    "unmeasured": "Nothing like it was measured, so the ranges are wide or a guess",
}


def place(hardware: Hardware) -> str:
    """What to call it in a sentence."""
    return "this machine" if hardware.label == "this" else hardware.label


def evidence_text(by_machine: Mapping[str, "Evidence"]) -> str:
    """How far to trust the figures of several machines, in a line or two."""
    if len(texts := {evidence.text for evidence in by_machine.values()}) <= 1:
        return "".join(texts)
    by_level: dict[str, list[str]] = {}
    for label, evidence in by_machine.items():
        by_level.setdefault(evidence.level, []).append(label)
    sentences = ["Ranges hold 4 measurements in 5."] if "measured" in by_level else []
    sentences += [f"{words}: {', '.join(by_level[level])}." for level, words in _LEVELS.items() if level in by_level]
    return " ".join(sentences)


def hardware_text(hardware: Hardware, gpus: int | None = None) -> str:
    """The card with its memory and bandwidth."""
    gpus = gpus or hardware.count or 1
    cards = f"{gpus:,} x {hardware.title}, each " if gpus > 1 else f"{hardware.title}, "
    return f"{cards}{output.gib(hardware.memory_gib)} at {hardware.bandwidth_gb_s:,.0f} GB/s"


def setup_fields(deployment: Deployment) -> list[tuple[Text, Text]]:
    """The machine with its price, then the engine with its formats and layout."""
    hardware, hourly_usd = deployment.hardware, deployment.hourly_usd
    price = "" if hourly_usd is None else f", {units.usd(hourly_usd)}/hour" + " in all" * (deployment.gpus > 1)
    machines = f" in {deployment.machines:,} machines" if hardware.count and deployment.machines > 1 else ""
    parts = [f"{deployment.stack.engine.title} {deployment.engine_version}".strip(), f"{deployment.weights} weights"]
    parts.append(f"{deployment.kv} cache")
    parts += [
        f"{name} {size}" for name in ("tp", "pp", "ep", "attention_dp") if (size := getattr(deployment, name)) > 1
    ]
    parts += [f"{deployment.replicas:,} replicas"] * (deployment.replicas > 1)
    gpus = deployment.machines * (hardware.count or 1)
    return [("Hardware", hardware_text(hardware, gpus) + machines + price), ("Engine", ", ".join(parts))]


def question_fields(deployment: Deployment, workload: "Workload", slo: "SLO | None") -> list[tuple[Text, Text]]:
    """What was asked: the load, any target, the model and what it runs on."""
    target = [] if slo is None else [("Target", slo.describe())]
    return [("Load", workload.describe()), *target, ("Model", deployment.model.name), *setup_fields(deployment)]


def assumed(deployment: Deployment) -> list[str]:
    """The engine and formats that the user left open, and where the price comes from."""
    choices = {"engine": deployment.stack.engine.title, "weights": f"{deployment.weights} weights"}
    choices["kv"] = f"{deployment.kv} cache"
    if deployment.weights != deployment.model.checkpoint.format:
        del choices["weights"]  # the deployment's own notes say why
    unstated = [f"{text} ({flag(name)})" for name, text in choices.items() if name not in deployment.stated]
    defaults = [f"{', '.join(unstated)}, and the engine's default limits"] if unstated else []
    return defaults + price_notes([deployment])


def price_notes(deployments: Sequence[Deployment]) -> list[str]:
    priced = [item.hardware for item in deployments if item.usd_per_hour is None and item.hardware.price_note]
    notes = [f"{'Price' if len(deployments) == 1 else item.label}: {item.price_note}" for item in priced]
    credited = any(word in item.price_note for item in priced for word in ("median", "gpurentalprices"))
    return [*notes, PRICE_CREDIT] if credited else notes
