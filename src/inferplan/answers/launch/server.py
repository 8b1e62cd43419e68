"""The command of one server: a replica, or one machine's part of it."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from inferplan.answers.launch import local, ollama, sglang, trtllm, vllm
from inferplan.answers.launch.blend import blend_notes
from inferplan.answers.launch.checkpoint import checkpoint_notes
from inferplan.answers.launch.command import Launch
from inferplan.answers.launch.drafter import drafter_notes
from inferplan.answers.launch.experts import expert_notes
from inferplan.answers.launch.site import Site
from inferplan.deployment import Deployment
from inferplan.notes import Note
from inferplan.physics import Started

_SERVING: dict[str, Callable[[Started, Site], Launch]] = {
    "vllm": vllm.launch,
    "sglang": sglang.launch,
    "trtllm": trtllm.launch,
}
_LOCAL: dict[str, Callable[[Started], Launch]] = {
    "llama.cpp": local.llama_cpp,
    "ollama": ollama.launch,
    "mlx": local.mlx,
}
_ALONE = Site()


def launch_of(fleet: Started, site: Site = _ALONE) -> Launch:
    """It leaves out the address and the port to listen on."""
    started = site.replica_in(fleet)
    deployment, engine = started.deployment, started.deployment.engine
    launch = _SERVING[engine](fleet, site) if engine in _SERVING else _LOCAL[engine](started)
    of_checkpoint = () if deployment.stack.engine.pulls_tags else checkpoint_notes(deployment)
    notes = (*of_checkpoint, *drafter_notes(deployment), *_without_a_flag(deployment), *launch.notes)
    launch = replace(launch, notes=(*notes, *expert_notes(started, site.role)))
    is_too_long = started.settings.max_model_len > deployment.model.max_context
    return _past_the_context(launch, deployment) if is_too_long else launch


def _past_the_context(launch: Launch, deployment: Deployment) -> Launch:
    engine = deployment.stack.engine
    if not engine.long_context_variable:
        return launch
    text = (
        f"{engine.title} takes more context than the model has only with {engine.long_context_variable}. "
        "Add the RoPE scaling from the model's card, or longer requests may give nonsense."
    )
    environment = {**launch.environment, engine.long_context_variable: "1"}
    return replace(launch, environment=environment, notes=(*launch.notes, Note("launch", text)))


def _without_a_flag(deployment: Deployment) -> Iterator[Note]:
    if deployment.reuse.startswith("blend"):
        yield from blend_notes(deployment)
    elif deployment.disk_cache_gib:
        yield Note("launch", "The cache outside the GPU needs a storage connector, which this command leaves out.")
    if deployment.batching == "static":
        title = deployment.stack.engine.title
        yield Note("launch", f"{title} always batches continuously; static batching has no flag.")
