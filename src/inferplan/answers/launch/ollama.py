"""`ollama serve`, which takes its settings from the environment, and the command that then loads the model.

Checked against the source of Ollama 0.33. Since 0.30 it starts llama-server, which reads its own variables too.
"""

import shlex
from collections.abc import Iterator

from inferplan.answers.launch.checkpoint import checkpoint_notes, source
from inferplan.answers.launch.command import Launch
from inferplan.answers.launch.local import GGML_TYPES, cache_ram_mib, machine_notes, tensor_split
from inferplan.answers.reservation import reservation_of
from inferplan.deployment import Deployment
from inferplan.models import ollama
from inferplan.notes import Note, setting
from inferplan.physics import Started

_OWN_NAME = "my-model"


def launch(started: Started) -> Launch:
    deployment = started.deployment
    variables: dict[str, object] = {
        "OLLAMA_CONTEXT_LENGTH": started.settings.max_model_len,
        "OLLAMA_NUM_PARALLEL": reservation_of(started).slots,
        "OLLAMA_FLASH_ATTENTION": int(deployment.flash_attention),
        "OLLAMA_KV_CACHE_TYPE": GGML_TYPES.get(deployment.kv, deployment.kv),
    }
    if deployment.pp > 1:
        variables["OLLAMA_SCHED_SPREAD"] = 1  # or it would put a small model on one GPU
    passed_on = {
        "cache_ram": cache_ram_mib(deployment),
        "gpu_layers": deployment.gpu_layers,
        "cpu_moe_layers": deployment.cpu_moe_layers or None,
        "tensor_split": tensor_split(deployment),
    }
    spellings = deployment.stack.engine.flags
    variables |= {spellings[key]: value for key, value in passed_on.items() if key in spellings and value is not None}
    notes = (*_loading(deployment), *_without_a_variable(deployment), *machine_notes(started), *_room(started))
    return Launch(("ollama", "serve"), {name: str(value) for name, value in variables.items()}, notes=notes)


def _loading(deployment: Deployment) -> Iterator[Note]:
    model, tag = deployment.model, ollama.tag_of(deployment.model)
    name = model.ollama_tag or (tag.name if tag else None)
    if name and deployment.weights == (ollama.usual_format(model) or deployment.stack.engine.usual_download):
        yield _then(f"ollama run {name}")
    elif name:
        page = f"ollama.com/library/{name.partition(':')[0]}/tags"
        yield Note("checkpoint", f"Then `ollama run` its {deployment.weights} tag, if {page} lists one.")
    elif model.hub_id and model.checkpoint.gguf and deployment.weights == model.checkpoint.format:
        yield _then(shlex.join(["ollama", "run", f"hf.co/{model.source}"]))
    else:
        modelfile = shlex.quote(f"FROM {source(deployment)}")
        yield _then(f"echo {modelfile} > Modelfile && ollama create {_OWN_NAME} && ollama run {_OWN_NAME}")
        yield from checkpoint_notes(deployment)
    yield Note("launch", "If Ollama already runs as an app or a service, set the variables there and restart it.")


def _room(started: Started) -> Iterator[Note]:
    """Without flash attention the buffers would grow with the context too, so the pool would not tell."""
    deployment, slots = started.deployment, reservation_of(started).slots
    most = deployment.model.max_context
    lengths = (most, *(2**power for power in range(most.bit_length() - 1, 9, -1)))
    tokens = next((each for each in lengths if started.max_sequences(each) >= slots), 0)
    if tokens > started.settings.max_model_len and deployment.flash_attention:
        yield Note("more_context", f"A context of {tokens:,} tokens would fit too ({setting('max_model_len')}).")


def _then(command: str) -> Note:
    return Note("launch", f"Then load the model with `{command}` in another terminal.")


def _without_a_variable(deployment: Deployment) -> Iterator[Note]:
    spellings = deployment.stack.engine.flags
    if deployment.gpu_layers is not None and "gpu_layers" not in spellings:
        yield Note("launch", f"Type `/set parameter num_gpu {deployment.gpu_layers}` in the chat.")
    if deployment.cpu_moe_layers and "cpu_moe_layers" not in spellings:
        yield Note("launch", "This release cannot keep experts alone in RAM; update it, or use llama.cpp.")
    tokens = deployment.micro_batch or deployment.max_batched_tokens
    if tokens and tokens != deployment.stack.engine.micro_batch:
        yield Note("launch", f"Type `/set parameter num_batch {tokens}` in the chat.")
    if not deployment.caches_prefixes:
        yield Note("launch", "Ollama always reuses a slot's last prompt, and has no setting to stop that.")
    if deployment.backend == "vulkan" and deployment.hardware.stack != "xpu":
        yield Note("launch", "Ollama chooses its own backend, and may not take Vulkan.")
