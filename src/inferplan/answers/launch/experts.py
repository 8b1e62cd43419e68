"""How tokens reach experts that are spread over machines."""

from collections.abc import Iterator
from typing import NamedTuple

from inferplan.answers.launch.site import Role, fabric_of
from inferplan.deployment import Deployment
from inferplan.engines.rules import capability_of
from inferplan.notes import Note, setting
from inferplan.physics import Started
from inferplan.physics.drafter import verified_tokens

_HOPPER = 9.0
_BUFFER_TOKENS = (256, 512, 1024)  # vLLM's default for DeepEP's low-latency mode, up to the most that it takes


class Buffer(NamedTuple):
    """What DeepEP's low-latency mode sets room aside for, on each attention rank."""

    tokens: int
    sequences: int


def all_to_all(deployment: Deployment, role: Role) -> str | None:
    """The library to ask for, "deepep" or "mori". None leaves it to the engine."""
    if not _is_wide(deployment) or deployment.engine == "trtllm" or _picks_its_own(deployment):
        return None
    if deployment.ep < deployment.tp * deployment.attention_dp:
        return None
    if deployment.spans_network and fabric_of(deployment) != "rdma":
        return None
    if deployment.hardware.stack == "rocm":
        return "mori"
    has_kernels = capability_of(deployment.hardware) >= _HOPPER and deployment.weights == "fp8"
    # vLLM keeps to one of DeepEP's two modes, and neither suits both prompts and answers.
    return "deepep" if has_kernels and (deployment.engine, role) != ("vllm", "replica") else None


def buffer_of(started: Started, role: Role) -> Buffer | None:
    """For as many sequences as the pool holds, unless a limit was stated."""
    deployment, most = started.deployment, started.settings.max_num_seqs
    if role == "prefill" or all_to_all(deployment, role) != "deepep":
        return None
    held = started.max_sequences(started.usual_tokens) // deployment.attention_dp
    each = verified_tokens(deployment)
    wanted = each * (most if deployment.max_num_seqs else min(most, held))
    tokens = next((size for size in _BUFFER_TOKENS if size >= wanted), _BUFFER_TOKENS[-1])
    return Buffer(tokens, min(most, tokens // each))


def expert_notes(started: Started, role: Role) -> Iterator[Note]:
    deployment, engine = started.deployment, started.deployment.stack.engine
    crosses = deployment.spans_network and _is_wide(deployment)
    if buffer := buffer_of(started, role):
        text = f"DeepEP's buffers, for {buffer.sequences:,} requests on each attention rank, take several GiB that are"
        yield Note("launch", f"{text} not counted here. If memory runs out, lower {setting('max_num_seqs')}.")
    elif crosses and engine.name != "trtllm" and not all_to_all(deployment, role):
        text = f"No all-to-all library is sure to suit this setup, so {engine.title} sends every token to every machine"
        yield Note("slower", f"{text}, which may be slower than predicted.")


def _is_wide(deployment: Deployment) -> bool:
    return (
        deployment.attention_dp > 1 and deployment.tp * deployment.attention_dp > deployment.topology.gpus_per_machine
    )


def _picks_its_own(deployment: Deployment) -> bool:
    """Within a rack, vLLM takes FlashInfer's kernels for NVLink."""
    return deployment.engine == "vllm" and not deployment.spans_network
