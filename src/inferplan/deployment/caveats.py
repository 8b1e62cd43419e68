"""A deployment's notes and warnings."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from inferplan import units
from inferplan.deployment.layout import gpus_per_machine
from inferplan.deployment.speculation import acceptance_note, draft_warnings
from inferplan.hardware.topology import Topology
from inferplan.notes import Note, setting

if TYPE_CHECKING:
    from inferplan.deployment.deployment import Deployment


def notes_of(deployment: "Deployment") -> tuple[str, ...]:
    parts = (*deployment.model.notes, *deployment.hardware.notes)
    theirs = deployment.prefill_pool.hardware.notes if deployment.prefill_pool else ()
    own = (*deployment.stack.notes, *_machine_notes(deployment), *_speculation_notes(deployment))
    return tuple(dict.fromkeys((*parts, *theirs, *own)))


def warnings_of(deployment: "Deployment") -> tuple[str, ...]:
    profile, origin, prefill = deployment.profile, deployment.origin, deployment.prefill_pool
    misuse = profile.warnings_for(deployment.hardware.name, *deployment.calibrated_as) if profile else ()
    misuse += origin.warnings_for(deployment) if origin else ()
    own = (*_layout_warnings(deployment), *_network_warnings(deployment), *_speculation_warnings(deployment))
    theirs = (*prefill.stack.warnings, *_layout_warnings(prefill)) if prefill else ()
    return tuple(dict.fromkeys((*deployment.model.warnings, *deployment.stack.warnings, *own, *theirs, *misuse)))


def _machine_notes(deployment: "Deployment") -> Iterator[Note]:
    hardware, each = deployment.hardware, gpus_per_machine(deployment.hardware, deployment.stack.engine)
    if hardware.count and each < hardware.count:
        text = f"{hardware.label} is taken as {hardware.machines} machines of {each}"
        yield Note("machines", f"{text}; a hardware file can describe a larger one.")
    elif hardware.count is None and deployment.machines_per_replica > 1:
        yield Note("machines", f"A replica spans {deployment.machines_per_replica} machines of {each}.")
    yield from (each.note() for each in _networks(deployment) if each.basis != "unknown")
    # A price of the user's own may be for the GPUs in use alone.
    if deployment.usd_per_hour is None and (idle := deployment.paid_gpus - deployment.gpus):
        yield Note("idle_gpus", f"The layout leaves {units.plural(idle, 'GPU')} idle but paid for.")


def _networks(deployment: "Deployment") -> list[Topology]:
    """Those that this deployment's speed depends on."""
    pools = filter(None, (deployment, deployment.prefill_pool))
    return [pool.topology for pool in pools if pool.spans_network or deployment.hands_off_over_network]


def _network_warnings(deployment: "Deployment") -> Iterator[Note]:
    yield from (each.note() for each in _networks(deployment) if each.basis == "unknown")
    if deployment.network_gb_s and not _networks(deployment):
        yield Note("unused_network", f"Nothing crosses the network, so {setting('network_gb_s')} has no effect.")


def _speculation_notes(deployment: "Deployment") -> Iterator[str]:
    if deployment.speculation is None:
        return
    quirks, title = deployment.stack.quirks, deployment.stack.engine.title
    if deployment.draft_model:
        yield from deployment.draft_model.notes
    if "acceptance_length" not in deployment.stated:
        yield acceptance_note(deployment.speculation, deployment.text_kind)
    if quirks.default_requests and not deployment.max_num_seqs:
        text = f"When it speculates, {title} runs at most {quirks.default_requests} requests at once"
        yield Note("speculation_limit", f"{text}; {setting('max_num_seqs')} lifts that.")
    if quirks.one_at_a_time:
        yield Note("speculation_limit", f"With a draft model, {title} serves one request at a time.")


def _speculation_warnings(deployment: "Deployment") -> Iterator[str]:
    if deployment.draft_model:
        yield from draft_warnings(deployment.model, deployment.draft_model)
    if deployment.async_scheduling and deployment.stack.quirks.stops_overlap:
        engine = f"{deployment.stack.engine.title} {deployment.engine_version}"
        text = f"{engine} usually turns {setting('async_scheduling')} off"
        yield Note("doubtful_overlap", f"{text} with {setting('speculative', deployment.speculative)}.")


def _layout_warnings(deployment: "Deployment") -> list[Note]:
    if not deployment.cuts_own_blocks:
        return []
    remedy = f"set {setting('ep')}, or " if deployment.layer_counts.expert_layers else ""
    text = "This layout cuts through the checkpoint's FP8 blocks of 128, so it may not load"
    return [Note("cuts_blocks", f"{text}: {remedy}lower {setting('tp')}.")]
