"""Where the memory goes and, when it does not fit, what would."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from inferplan import settings, units
from inferplan.answers.estimate import Estimate, estimate
from inferplan.answers.remedies import Remedy
from inferplan.deployment import DEFAULTS, Deployment
from inferplan.errors import DoesNotFit, InferplanError
from inferplan.hardware import Hardware
from inferplan.models import catalog_names
from inferplan.notes import kind_of
from inferplan.physics import Memory
from inferplan.reports import deployments
from inferplan.reports.model import MemoryBar, Piece, Report, Section, Suggestion, Suggestions
from inferplan.reports.wording import bad, gib

if TYPE_CHECKING:
    from inferplan.workloads import Workload

_OFTEN_IMPLIED = ("engine", "pp", "ep", "attention_dp", "cpu_moe_layers")


def sections(result: Estimate) -> list[Section]:
    """One for each pool."""
    if (prefill := result.prefill_pool) is None:
        return [_section("Memory", result)]
    bar, about = _bar(prefill.memory, prefill.kv_gib, fits=result.fits), f"{_usable(prefill.memory)} on each GPU"
    return [Section("Memory, prefill pool", [bar], about), _section("Memory, decode pool", result)]


def _bar(memory: Memory, kv_gib: float, *, fits: bool) -> MemoryBar:
    used = {
        "weights": memory.weights_gib,
        "runtime": memory.activations_gib + memory.overhead_gib,
        "KV cache": kv_gib,
    }
    has_room = fits or sum(used.values()) <= memory.usable_gib
    free_gib = max(0.0, memory.kv_pool_gib - kv_gib) if has_room else None
    return MemoryBar(used, free_gib, memory.usable_gib, memory.total_gib)


def _usable(memory: Memory) -> str:
    # "12.0 of 12.0 GiB" would read as a full card.
    usable, total = gib(memory.usable_gib), gib(memory.total_gib)
    return f"{total} usable" if usable == total else f"{units.figure(memory.usable_gib)} of {total} usable"


def _section(title: str, result: Estimate) -> Section:
    memory, deployment = result.memory, result.deployment
    kv_gib = result.reservation.kv_gib if result.reservation else result.kv_gib
    about = _usable(memory)
    if deployment.hardware.cards:
        about += " on the fullest GPU"
    elif deployment.gpus > 1:
        about += " on each GPU"
    if memory.host_gib:
        offloads = deployment.gpu_layers is not None or deployment.cpu_moe_layers
        about += f", with {gib(memory.host_gib)} of {'weights' if offloads else 'lookup tables'} in RAM"
    if reserved := result.reservation:
        about += f". The command reserves a cache of {reserved.tokens:,} tokens"
        about += f" for {reserved.slots} slots" * (reserved.slots > 1)
    if result.fits and not deployment.stack.engine.whole_slots:
        tokens = result.cached_tokens + result.input_tokens + result.output_tokens
        holder = "Each replica" if deployment.replicas > 1 else "It"
        about += f". {holder} holds {units.plural(result.max_sequences, 'sequence')} of {tokens:,} tokens"
    return Section(title, [_bar(memory, kv_gib, fits=result.fits)], about)


def past_a_limit(result: Estimate) -> list[Piece]:
    """The headline where a limit of the model or the engine is at fault, which no card would mend. Else empty."""
    deployment, kind = result.deployment, kind_of(result.problem or "")
    if kind == "batch_limit":
        return [f"a batch of {result.batch:,} is ", bad("too large"), " for the engine's limits"]
    if kind != "past_context":
        return []
    tokens = result.cached_tokens + result.input_tokens + result.output_tokens
    whose = deployment.model.name if tokens > deployment.model.max_context else "the context that is set"
    return [f"a request of {tokens:,} tokens is ", bad("too long"), f" for {whose}"]


def does_not_fit(result: Estimate, remedies: Sequence[Remedy], problem: str) -> Report:
    deployment, limited = result.deployment, past_a_limit(result)
    prefill = deployment.prefill_pool if kind_of(problem) == "prefill_pool" else None
    where = deployments.place((prefill or deployment).hardware)
    suggestions = [Suggestion(remedy.action, remedy.outcome, _changes(remedy)) for remedy in remedies]
    advice = "" if remedies else "No single change makes it fit. A plan searches every machine and layout."
    ways_out = Section("What would work" if limited else "What would fit", [Suggestions(suggestions)], advice)
    return Report(
        "Memory",
        deployments.subject(deployment),
        limited or [f"{deployment.model.name} ", bad("does not fit"), f" on {where}"],
        lead=[problem],
        setup=deployments.setup(deployment),
        body=[ways_out] if limited else [*sections(result), ways_out],
        evidence={"": result.evidence} if remedies else {},
        warnings=result.warnings,
        notes=[*result.notes, *deployments.assumed(deployment)],
    )


def does_not_start(
    error: DoesNotFit, deployment: Deployment, workload: "Workload", kept: Mapping[str, Any]
) -> tuple[Report, DoesNotFit]:
    """With the remedies that hold the whole of the workload's longest request, and the refusal that names the cause.

    Each remedy keeps the settings in `kept`.
    """
    deployment = deployment.replace(**kept)
    usual = round(workload.input_tokens), round(workload.output_tokens)
    if not workload.is_trace and sum(usual) > deployment.model.max_context:
        result = estimate(deployment, *usual)
        if result.problem and past_a_limit(result):
            return does_not_fit(result, result.remedies, result.problem), DoesNotFit(result.problem)
    longest = workload.longest_tokens
    if not deployment.stack.engine.local:
        longest = min(longest, deployment.max_model_len or deployment.model.max_context)
    prompt = max(1, min(workload.longest_input, longest - 1))
    result = estimate(deployment, prompt, max(1, longest - prompt))
    remedies = [
        replace(each, changes={**each.changes, **kept}) for each in result.remedies if each.input_tokens == prompt
    ]
    return does_not_fit(result, remedies, result.problem or error.message), error


def _changes(remedy: Remedy) -> dict[str, Any]:
    changes = _without_defaults(remedy)
    if "hardware" in changes:
        changes["hardware"] = _name_of(remedy.deployment.hardware)
        if changes["hardware"] is None:
            return {}
        # The remedy was tried on the catalog's machine, and not on one with the user's figures.
        changes = {each.key: None for each in settings.HARDWARE_FIGURES} | changes
    return changes


def _without_defaults(remedy: Remedy) -> dict[str, Any]:
    """A remedy's changes, with None for those that would come out the same if left to the defaults."""
    changes, fixed = dict(remedy.changes), remedy.deployment
    if fixed.origin:  # a setting that is cleared would fall back on the command, so flags take its place
        stated = {key: getattr(value, "name", value) for key, value in fixed.stated.items() if key != "profile"}
        model = fixed.model.name if fixed.model.name in catalog_names() else fixed.model.source
        changes = {"command": None, "model": model, **stated, **changes}
    for key in filter(changes.__contains__, _OFTEN_IMPLIED):
        try:
            plainer = fixed.replace(**{key: DEFAULTS[key]})
        except InferplanError:
            continue
        if plainer == fixed:
            changes[key], fixed = None, plainer
    return changes


def _name_of(hardware: Hardware) -> str | None:
    """What to write for a remedy's machine. A file cannot be given with another count of GPUs."""
    if hardware.label == "this":
        return f"{hardware.count}x{hardware.name}"
    return None if hardware.label.lower().endswith(".toml") else hardware.label
