"""Turns whatever names a model into one. The readers are imported late, since most names are in the catalog."""

import os
import re
from dataclasses import replace
from pathlib import Path

from inferplan import files
from inferplan.checks import quoted
from inferplan.errors import InferplanError
from inferplan.models import catalog
from inferplan.models.model import Model

_ON_HUB = re.compile(
    r"(?:hf://|(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/)?"
    r"(?P<id>\w[\w.-]{0,95}/\w[\w.-]{0,95})"
    r"(?:(?:@|/(?:tree|blob|resolve)/)(?P<revision>\w[\w.-]{0,95}))?"
    r"(?::(?P<tag>[\w.-]{1,95})|/(?P<file>(?:\w[\w.+-]{0,200}/){0,4}\w[\w.+-]{0,200}\.gguf)|/config\.json|/)?"
    r"(?:\?\S{0,200})?",
    re.ASCII,
)
_LIKE_A_PATH = re.compile(r"[/\\]|^[.~]|\.(json|gguf|safetensors)$", re.IGNORECASE)


def load_model(source: Model | files.PathLike) -> Model:
    """A model from a built-in name, a Hub id, a folder, a config.json or a GGUF file. Weights are never read."""
    if isinstance(source, Model):
        return source
    if not isinstance(source, str | os.PathLike):
        raise InferplanError(f"model must be a name or a path, not {quoted(source)}", argument="model")
    text = os.fsdecode(source).strip() if isinstance(source, str) else os.fsdecode(source)
    path = _existing(text)
    if path and (model := _from_path(path)):
        return model
    on_hub = _ON_HUB.fullmatch(text) if isinstance(source, str) and not _is_local(text) else None
    if isinstance(source, str):
        whole_repository = on_hub and on_hub["revision"] in (None, "main") and not (on_hub["tag"] or on_hub["file"])
        if model := catalog.find(on_hub["id"] if on_hub and whole_repository else text):
            return model
    if path:
        raise InferplanError(f"{path} holds no config.json and no GGUF file", argument="model")
    if on_hub:
        from inferplan.models.sources.checkpoints import from_hub

        return from_hub(on_hub["id"], on_hub["revision"] or "main", on_hub["file"], on_hub["tag"])
    if not isinstance(source, str) or _LIKE_A_PATH.search(text):
        shown = text if len(text) < 300 and text.isprintable() else quoted(text)
        hint = (
            f" (for the Hub model, write hf.co/{text})" if re.fullmatch(r"\w[\w-]*/[\w-]+(\.\d[\w-]*)*", shown) else ""
        )
        raise InferplanError(f"cannot read {shown}: no such file or folder{hint}", argument="model")
    raise catalog.unknown_model(text)


def revision_of(name: str) -> str:
    """The branch, tag or commit that a Hub model's name asks for."""
    on_hub = _ON_HUB.fullmatch(name.strip())
    return (on_hub["revision"] if on_hub else None) or "main"


def model_from_config(text: str, name: str = "config.json") -> Model:
    """A model from the text of a config.json. This touches neither the user's files nor the network."""
    from inferplan.models.config.reader import CONFIG_LIMIT_MIB, parse, read_config

    clean = files.decode(text.encode("utf-8", errors="replace"), name, limit_mib=CONFIG_LIMIT_MIB)
    return replace(read_config(parse(clean, name), name, name), source=name)


def _existing(text: str) -> Path | None:
    try:
        path = Path(text).expanduser()
        return path if text and path.exists() else None
    except (OSError, ValueError, RuntimeError):
        return None


def _is_local(text: str) -> bool:
    """Whether a name with the form of a Hub id is more likely a mistyped path, which must not leave the machine."""
    first, _, rest = text.partition("/")
    if first in ("hf:", "http:", "https:", "hf.co", "huggingface.co"):
        return False
    is_file = text.lower().endswith((".json", ".safetensors")) or (text.lower().endswith(".gguf") and "/" not in rest)
    return is_file or _existing(first) is not None


def _from_path(path: Path) -> Model | None:
    from inferplan.models.sources.checkpoints import from_file, from_folder

    return from_folder(path) if path.is_dir() else from_file(path)
