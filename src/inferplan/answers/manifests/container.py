"""One server as a container, whichever file describes it."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from inferplan.answers.cold_start import SLOWEST, checkpoint_gib, cold_start_s
from inferplan.answers.launch import Launch
from inferplan.answers.launch.checkpoint import source
from inferplan.answers.launch.command import words_of
from inferplan.answers.launch.drafter import drafter_source
from inferplan.answers.launch.router import PORT
from inferplan.answers.manifests.images import Image, image_for
from inferplan.deployment import Deployment
from inferplan.models import Model
from inferplan.notes import kind_of
from inferplan.physics.drafter import drafter_of
from inferplan.units import GIB

EVERY_ADDRESS = "0.0.0.0"
HEALTH_PATH = "/health"
CONFIGS = "/etc/inferplan"
MODELS = "/models"
DRAFTERS = "/drafters"  # apart from MODELS, since the two checkpoints may have one name
HUB_CACHE = "/root/.cache/huggingface"
DRAIN_S = 120  # for the answers in flight, once a replica is told to stop

_DRAFTER_FLAGS = ("--speculative-draft-model-path", "--model-draft", "--draft-model")
_NAME_LENGTH = 40  # leaves room in a DNS label for a suffix, and for the hashes in a pod's name
_SHM_GIB_PER_GPU = 4  # workers and NCCL talk through /dev/shm, of which a container gets 64 MiB by default


@dataclass(frozen=True)
class Container:
    name: str  # legal as a DNS label, a Kubernetes service and a Compose project
    image: Image
    program: tuple[str, ...]
    arguments: tuple[str, ...]
    environment: Mapping[str, str]
    files: Mapping[str, str]  # the text of each file in CONFIGS, by name
    checkpoint: Path | None  # on the user's side, to be mounted in MODELS; None for one from the Hub
    drafter: Path | None  # likewise, in DRAFTERS; also None where no checkpoint of its own drafts
    download_gib: float  # of the two, what comes from the Hub
    gpus: int
    shm_gib: int
    start_limit_s: int
    needs: tuple[str, ...]  # what the user has to supply or check before it starts
    notes: tuple[str, ...]


def container_of(deployment: Deployment, launch: Launch, host: str = EVERY_ADDRESS, port: int = PORT) -> Container:
    """`deployment` is the server's own pool."""
    image, word = image_for(deployment), source(deployment)
    checkpoint = _local_path(word, deployment.model) if word in launch.words else None
    drafter_word = drafter_source(deployment)
    drafter = _local_path(drafter_word, deployment.draft_model) if drafter_word else None
    if drafter:
        launch = _with_drafter_at(launch, f"{DRAFTERS}/{drafter.name}")
    program, *arguments = launch.words
    if checkpoint:
        arguments[arguments.index(word)] = f"{MODELS}/{checkpoint.name}"
    inside = {name: f"{CONFIGS}/{name}" for name in launch.files}
    download_gib = 0.0 if checkpoint else checkpoint_gib(deployment)
    if drafter_word and not drafter and (drafting := drafter_of(deployment)):
        download_gib += drafting.stored.total_bytes / GIB
    gpus = deployment.gpus_per_replica // deployment.machines_per_replica
    ram_cache_gib = 0 if deployment.prefill_pool else deployment.ram_cache_gib / deployment.machines_per_replica
    return Container(
        name=_dns_label(deployment.model.name),
        image=image,
        program=image.program or (program,),
        arguments=(*(inside.get(word, word) for word in arguments), *words_of([("--host", host, "--port", port)])),
        environment=launch.environment,
        files=launch.files,
        checkpoint=checkpoint,
        drafter=drafter,
        download_gib=download_gib,
        gpus=gpus,
        shm_gib=_SHM_GIB_PER_GPU * gpus + math.ceil(ram_cache_gib),
        start_limit_s=60 * math.ceil(cold_start_s(deployment, SLOWEST) / 60),
        needs=(*image.notes, *(note for note in launch.notes if kind_of(note) == "checkpoint")),
        notes=(
            *(note for note in launch.notes if kind_of(note) != "checkpoint"),
            *(note for note in deployment.notes if kind_of(note) == "acceptance"),
        ),
    )


def _with_drafter_at(launch: Launch, path: str) -> Launch:
    """vLLM names the drafter inside a JSON argument, TensorRT-LLM inside a file, and the others after a flag."""
    words = list(launch.words)
    for at, flag in enumerate(launch.words[:-1], 1):
        if flag in _DRAFTER_FLAGS:
            words[at] = path
        elif flag == "--speculative-config":
            words[at] = json.dumps(json.loads(words[at]) | {"model": path}, separators=(",", ":"))
    configs = {name: json.loads(text) for name, text in launch.files.items()}
    for config in configs.values():
        config["speculative_config"]["speculative_model_dir"] = path
    return replace(launch, words=tuple(words), files={name: json.dumps(config) for name, config in configs.items()})


def _local_path(word: str, model: Model | None) -> Path | None:
    """Of a checkpoint as a command names it. A placeholder stays relative, so that it can be put beside the file."""
    if not (word.startswith("./") or (model and word == model.source and not model.hub_id)):
        return None
    path = Path(word)
    try:
        return (path.absolute() if path.name not in ("", "..") else path.resolve()) if path.exists() else path
    except OSError:
        return path


def _dns_label(name: str) -> str:
    label = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
    return (label if label[:1].isalpha() else f"model-{label}")[:_NAME_LENGTH].rstrip("-")
