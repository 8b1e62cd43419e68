"""Which model a command's checkpoint is. It is often a folder on another machine, of which only the name is known."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from inferplan.checks import quoted
from inferplan.engines.checkpoints import checkpoint_table, original_of
from inferplan.engines.command.shell import refusal
from inferplan.engines.server_settings import weights_of
from inferplan.errors import InferplanError
from inferplan.models import Model, catalog
from inferplan.notes import Note, embed, kind_of, setting

_PACKAGING = re.compile(r"(-\d{5}-of-\d{5})?\.gguf$|[-_.]gguf(?![a-z])|\?.*", re.IGNORECASE)
_MOST_FOLDERS = 4  # of a path, from its end
_MOST_FORMAT_WORDS = 4


class Checkpoint(NamedTuple):
    model: Model
    weights: str | None = None  # where they are not the model's own
    kv: str | None = None


@dataclass
class Checkpoints:
    load: Callable[[str], Model]
    stated: Model | None  # the user's word for the command's own model
    warnings: list[Note] = field(default_factory=list)

    def served(self, name: str | None) -> Checkpoint:
        if self.stated is None:
            return self.find(name or "", f"write its catalog name or Hub id there, or give {setting('model')}")
        # The name may still say how the weights are stored.
        is_plain = self.stated.checkpoint.format in ("bf16", "fp16", "fp32")
        return Checkpoint(
            self.stated, next(filter(None, map(_format_in, _names_in(name or ""))), None) if is_plain else None
        )

    def find(self, name: str, advice: str = "write its catalog name or Hub id there") -> Checkpoint:
        if (original := original_of(name)) and (model := catalog.find(original[0])):
            return Checkpoint(model, original[1], "fp8" if name in checkpoint_table()["with_fp8_cache"] else None)
        reason = "the text does not set the variable to one value"
        if "$" not in name and "`" not in name:
            try:
                return Checkpoint(self.load(name))
            except InferplanError as error:
                reason = embed(error).partition(";")[0]
        if guess := next(filter(None, map(_by_name, _names_in(name))), None):
            taken = " in ".join(filter(None, (guess.model.name, guess.weights)))
            self.warnings.append(
                Note(f"guessed_{len(self.warnings)}", f"{quoted(name)} is taken by its name as {taken}.")
            )
            return guess
        raise refusal(f"loads {quoted(name)}, which is not known here ({reason}); {advice}")


def _names_in(path: str) -> Iterator[str]:
    """A Hub cache keeps a model under models--OWNER--NAME, and its files some folders further in."""
    for part in re.split(r"[/\\]", path)[: -_MOST_FOLDERS - 1 : -1]:
        if part and "$" not in part:
            yield _PACKAGING.sub("", part.rpartition("--")[2])[:200]


def _splits(name: str) -> Iterator[tuple[str, str]]:
    """Into a stem and a known format, the longest format first."""
    cuts = [found.start() for found in re.finditer(r"[-.:_]", name)][-_MOST_FORMAT_WORDS:]
    for cut in cuts:
        ending = name[cut + 1 :].lower().removeprefix("quantized.")
        if not ending.isdigit() and (weights := weights_of(ending)):
            yield name[:cut], weights


def _format_in(name: str) -> str | None:
    return next((weights for _, weights in _splits(name)), None)


def _by_name(name: str) -> Checkpoint | None:
    """Converters put the maker's name in front, with an underscore. The mere start of a model's name will not do."""
    for stem, weights in (*_splits(name), (name, None)):
        for spelling in (stem, stem.partition("_")[2]):
            model = catalog.find(spelling) if spelling and ":" not in spelling else None
            if model and not {"model_name", "typical_checkpoint"} & set(map(kind_of, model.notes)):
                return Checkpoint(model, weights)
    return None
