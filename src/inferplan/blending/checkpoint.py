"""Whether a checkpoint can be blended, and where its files are. Nothing here loads weights."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inferplan import checks, files
from inferplan.errors import InferplanError
from inferplan.models import Model, load_model
from inferplan.models.config.reader import CONFIG_LIMIT_MIB
from inferplan.models.load import revision_of
from inferplan.notes import embed

FAMILIES = ("llama", "mistral", "ministral", "qwen2", "qwen3")
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
_SUPPORTED = "blend takes dense Llama, Mistral, Qwen2 and Qwen3 models"
_FIXED_ROPES = ("default", "linear", "llama3", "yarn")
_INDEX_LIMIT_MIB = 16
_CAUSE_LENGTH = 200


@dataclass(frozen=True)
class Checkpoint:
    model: Model
    folder: Path | None  # None if it is on the Hub
    revision: str = "main"


def refusal(message: str) -> InferplanError:
    return InferplanError(message, argument="model")


@contextmanager
def failing_as(what: str) -> Iterator[None]:
    """The libraries that read a checkpoint raise every kind of error for a damaged one, in many lines."""
    try:
        yield
    except InferplanError:
        raise
    except Exception as error:
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise refusal(f"{what}: {cause[:_CAUSE_LENGTH]}") from error


@contextmanager
def needing_weights() -> Iterator[None]:
    """Other commands can do with a model's config alone, and advise that. Here it would be no help."""
    try:
        yield
    except InferplanError as error:
        raise type(error)(re.sub(r", or give its config\.json.*", "", embed(error)), argument=error.argument) from None


def locate(source: Model | files.PathLike) -> Checkpoint:
    """Refuses what the model's layers already rule out, which for a built-in name takes no network."""
    with needing_weights():
        model = load_model(source)
    if problem := _layer_problem(model):
        raise refusal(f"{model.name} {problem}; {_SUPPORTED}")
    if model.checkpoint.gguf or model.ollama_tag:
        raise refusal(f"{model.name} is a GGUF model, and blend reads only safetensors; give the original's Hub id")
    if model.hub_id:
        return Checkpoint(model, None, revision_of(source) if isinstance(source, str) else "main")
    if not (model.source and Path(model.source).is_dir()):
        raise refusal(f"{model.name} is only a config, and blend needs weights: give the model's folder or Hub id")
    return Checkpoint(model, Path(model.source))


def _layer_problem(model: Model) -> str | None:
    if any(layer.recurrent for layer in model.layers):
        return "has recurrent layers, whose state cannot be joined document by document"
    if any(layer.attention and layer.attention.latent_dim for layer in model.layers):
        return "has latent attention"
    if any(layer.experts for layer in model.layers):
        return "is a mixture of experts"
    if model.tower_parameters:
        return "also reads images or sound"
    if model.checkpoint.format not in ("bf16", "fp16"):
        return f"is quantized to {model.checkpoint.format}, so give the original"
    return "has only one layer, and tokens are chosen in the second" if len(model.layers) < 2 else None


def read_json(path: Path, limit_mib: int = CONFIG_LIMIT_MIB) -> Mapping[str, Any]:
    content = files.parse_json(files.read_text(path, limit_mib=limit_mib), str(path))
    if not isinstance(content, dict):
        raise refusal(f"{path} does not hold a JSON object")
    return content


def check_config(config: Mapping[str, Any], name: str) -> None:
    if config.get("model_type") not in FAMILIES:
        raise refusal(f"{name} is of the type {checks.quoted(config.get('model_type'))}; {_SUPPORTED}")
    if config.get("auto_map"):
        raise refusal(f"{name} needs code of its own (auto_map in its config), which is never run")
    if config.get("quantization_config") or config.get("quantization"):
        raise refusal(f"{name} is quantized, so give the original; {_SUPPORTED}")
    if "transformers_weights" in config:
        raise refusal(f"{name} names a weights file of its own, and blend reads only {WEIGHTS} or its shards")
    if not str(config.get("architectures") or "ForCausalLM").count("ForCausalLM"):
        raise refusal(f"{name} does not generate text: it is {checks.quoted(config['architectures'])}")


def context_of(config: Any, name: str) -> tuple[int, str]:
    """The most tokens that can be blended, and why. `config` is that of transformers."""
    rope = config.rope_parameters
    kind = rope.get("rope_type", "default")
    if kind not in (*_FIXED_ROPES, "dynamic", "longrope") or rope.get("partial_rotary_factor", 1) != 1:
        raise refusal(f"{name} has rotary positions that blend cannot move: {checks.quoted(rope)}")
    if kind in _FIXED_ROPES:
        # Qwen's configs keep the trained length when YaRN is added to stretch it.
        stretched = rope["original_max_position_embeddings"] * (rope.get("factor") or 1) if kind == "yarn" else 0
        return max(config.max_position_embeddings, int(stretched)), f"the context of {name}"
    start = rope["original_max_position_embeddings"] if kind == "longrope" else config.max_position_embeddings
    return start, f"the length up to which the {kind} rotary positions of {name} stay fixed"


def weight_files(folder: Path, listed: list[str], name: str) -> list[str]:
    """Of the `listed` files, those that hold the weights. `folder` has the index, if there is one."""
    if WEIGHTS in listed:
        return [WEIGHTS]
    if INDEX not in listed:
        raise refusal(f"{name} has no {WEIGHTS}; other formats can run code as they load, and are not read")
    places = read_json(folder / INDEX, _INDEX_LIMIT_MIB).get("weight_map")
    shards = sorted(set(map(str, places.values()))) if isinstance(places, dict) else []
    if not shards or not all(re.fullmatch(r"[\w.-]+\.safetensors", shard) for shard in shards):
        raise refusal(f"the {INDEX} of {name} must list safetensors files beside it, and nothing else")
    if missing := [shard for shard in shards if shard not in listed]:
        raise refusal(f"{name} lacks {missing[0]}")
    return shards
