"""How every report describes a deployment and a load."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from inferplan import units
from inferplan.deployment import Deployment
from inferplan.hardware import PRICE_CREDIT, Hardware, accelerators
from inferplan.notes import Note, kind_of, setting
from inferplan.reports.model import Fact
from inferplan.reports.wording import gib

if TYPE_CHECKING:
    from inferplan.workloads import SLO


def place(hardware: Hardware) -> str:
    """What to call it in a sentence."""
    return "this machine" if hardware.label == "this" else hardware.label


def subject(deployment: Deployment) -> str:
    price = deployment.hourly_usd
    return deployment.describe() + ("" if price is None else f", {units.usd(price)}/hour")


def hardware_text(hardware: Hardware, gpus: int | None = None) -> str:
    """The card with its memory and bandwidth."""
    if hardware.cards:
        return "; ".join(hardware_text(card, hardware.cards.count(card)) for card in dict.fromkeys(hardware.cards))
    gpus = gpus or hardware.count or 1
    cards = f"{gpus:,} x {hardware.title}, each " if gpus > 1 else f"{hardware.title}, "
    return f"{cards}{gib(hardware.memory_gib)} at {hardware.bandwidth_gb_s:,.0f} GB/s"


def engine_text(deployment: Deployment) -> str:
    """The engine with its formats and layout."""
    parts = [f"{deployment.stack.engine.title} {deployment.engine_version}".strip()]
    parts += [f"{deployment.weights} weights", f"{deployment.kv} cache"]
    if prefill := deployment.prefill_pool:
        parts += [_pool_text(prefill, "prefill"), _pool_text(deployment, "decode")]
    else:
        parts += [layout_text(deployment), f"{deployment.replicas:,} replicas" * (deployment.replicas > 1)]
    parts += [deployment.speculation.describe()] if deployment.speculation else []
    return ", ".join(filter(None, parts))


def layout_text(deployment: Deployment) -> str:
    """Of one replica; empty for one GPU."""
    sizes = {key: getattr(deployment, key) for key in ("tp", "pp", "ep", "attention_dp")}
    return ", ".join(f"{key} {size}" for key, size in sizes.items() if size > 1)


def _pool_text(pool: Deployment, role: str) -> str:
    return f"{pool.replicas:,} {role}" + (f" ({layout})" if (layout := layout_text(pool)) else "")


def paid_gpus(deployment: Deployment) -> int:
    return deployment.paid_gpus


def setup(deployment: Deployment) -> list[Fact]:
    machine = "; ".join(_bought_text(*each) for each in reversed(deployment.bought))
    if deployment.hourly_usd is not None:
        machine += f", {units.usd(deployment.hourly_usd)}/hour" + " in all" * (deployment.gpus > 1)
    return [("Model", deployment.model.name), ("Hardware", machine), ("Engine", engine_text(deployment))]


def _bought_text(hardware: Hardware, count: int) -> str:
    text = hardware_text(hardware, count * (hardware.count or 1))
    if hardware.count and (machines := count * hardware.machines) > 1:
        text += f" in {machines:,} machines" + f" of {hardware.gpus_per_machine}" * (hardware.gpus_per_machine > 1)
    return f"{hardware.label}: {text}" if hardware.instance else text


def asked(load: str, slo: "SLO | None") -> list[Fact]:
    return [("Load", load)] if slo is None else [("Load", load), ("Target", slo.describe())]


def assumed(deployment: Deployment) -> list[str]:
    """The engine and formats that the user left open, and where the price comes from."""
    choices = {
        "engine": deployment.stack.engine.title,
        "weights": f"{deployment.weights} weights",
        "kv": f"{deployment.kv} cache",
    }
    if deployment.weights != deployment.model.checkpoint.format or "default_weights" in map(kind_of, deployment.notes):
        del choices["weights"]  # the deployment's own notes say why
    unstated = ", ".join(f"{text} ({setting(key)})" for key, text in choices.items() if key not in deployment.stated)
    has_limits = deployment.stated.keys() & {"max_num_seqs", "max_batched_tokens", "memory_fraction"}
    limits = "defaults for other limits" if has_limits else "default limits"
    defaults = [Note("defaults", f"{unstated}, and the engine's {limits}")] if unstated else []
    return [*defaults, *price_notes([deployment])]


def price_notes(deployments: Sequence[Deployment]) -> list[str]:
    """Where each price comes from and its date, then the credit."""
    bought = [(each, hardware) for each in deployments for hardware, _ in each.bought]
    priced = [hardware for each, hardware in bought if each.usd_per_hour is None and hardware.price_note]
    notes = [f"Price{f' of {each.label}' * (len(bought) > 1)}: {each.price_note}" for each in priced]
    return [*notes, PRICE_CREDIT] if any(map(needs_credit, priced)) else notes


def needs_credit(hardware: Hardware) -> bool:
    """Whether its price may rest on the credited data. A bare card's is a median over all the sources."""
    if kind_of(hardware.price_note) == "own_price":
        return False
    if hardware.instance is not None:
        return "gpurentalprices.com" in hardware.instance.source
    return hardware.usd_per_hour is not None and any(card.name == hardware.name for card in accelerators())
