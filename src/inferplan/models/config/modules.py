"""Matches a model's tensors against the lists of module names in a quantization config."""

import fnmatch
import re
import time
from functools import lru_cache

from inferplan.checks import quoted
from inferplan.models.tensors import Tensor

# Families name the same block differently, so a tensor is tried under each name.
_FEED_FORWARD = ("mlp", "feed_forward", "block_sparse_moe", "mixer")
_SHARED = ("shared_experts", "shared_expert")
_BLOCKS = {
    "attention": ("self_attn", "attn", "mixer"),
    "recurrent": ("linear_attn", "mixer", "mamba", "conv"),
    "mlp": _FEED_FORWARD,
    "shared": (*(f"{block}.{shared}" for block in _FEED_FORWARD for shared in _SHARED), "shared_mlp"),
    "experts": tuple(f"{block}.experts{number}" for block in _FEED_FORWARD for number in (".0", "")),
}
_OTHER_NAMES = {
    "gate_proj": ("w1", "gate_up_proj"),
    "up_proj": ("w3", "gate_up_proj"),
    "down_proj": ("w2",),
    "q_proj": ("qkv_proj",),
    "k_proj": ("qkv_proj",),
    "v_proj": ("qkv_proj",),
    "in_proj_qkv": ("in_proj_qkvz",),
    "in_proj_z": ("in_proj_qkvz",),
    "in_proj_a": ("in_proj_ba",),
    "in_proj_b": ("in_proj_ba",),
}
_PREFIX = re.compile(r"^(?:(?:model|language_model|backbone|transformer|thinker)\.)+")
_PREFIXES = ("", "model.", "language_model.model.", "model.language_model.", "backbone.")
_MAX_REPEATS = 4
_MAX_CHOICES = 6
_MAX_PATTERN_LENGTH = 400
_MAX_PATTERNS = 4096
_TIME_LIMIT_S = 5.0


class TooIntricate(Exception):
    """The patterns cannot be matched in reasonable time."""


def names_of(tensor: Tensor, beside_experts: bool) -> tuple[str, ...]:
    """What the tensor may be called in a checkpoint, without the prefix that leads to the language model."""
    if tensor.layer is None:
        return (tensor.matrix.name,)
    kind = "shared" if tensor.part == "mlp" and beside_experts else tensor.part
    # Kimi's recurrent layers are called attention, and have matrices of the same names.
    if kind == "recurrent" and re.fullmatch(r"[qkvobfg](_[ab])?_proj", tensor.matrix.name):
        kind = "attention"
    return tuple(f"layers.{tensor.layer}.{tail}" for tail in _tails(kind, tensor.matrix.name))


@lru_cache(maxsize=256)
def _tails(kind: str, name: str) -> tuple[str, ...]:
    return tuple(f"{block}.{leaf}" for block in _BLOCKS[kind] for leaf in (name, *_OTHER_NAMES.get(name, ())))


@lru_cache(maxsize=256)
def _runs(tails: tuple[str, ...]) -> tuple[set[str], set[str]]:
    """Of names cut after their layer number: the ways that they start, and their endings and single words."""
    split = [tail.split(".") for tail in tails]
    starts = {".".join(words[: cut + 1]) for words in split for cut in range(len(words))}
    endings = {".".join(words[cut:]) for words in split for cut in range(1, len(words))}
    return starts, endings | {word for words in split for word in words[1:]} | {"layers"}


class Modules:
    """A list of modules: whole names, the start or end of names, shell patterns, or `re:` and a regular expression."""

    def __init__(self, entries: object) -> None:
        texts = [entry for entry in entries if isinstance(entry, str)] if isinstance(entries, list) else []
        plain = {_PREFIX.sub("", text).removesuffix(".weight").strip(".") for text in texts if text[:3] != "re:"}
        self.literals = {text for text in plain if "*" not in text}
        expressions = {text[3:] for text in texts if text[:3] == "re:"}
        globs = plain - self.literals
        if len(expressions) + len(globs) > _MAX_PATTERNS:
            raise TooIntricate(f"more than {_MAX_PATTERNS:,} patterns")
        self.expressions = [_compiled(text) for text in sorted(expressions)]
        # Most shell patterns name one layer, and need be tried on that layer alone.
        self.globs: dict[str, list[str]] = {}
        for glob in globs:
            layer = re.match(r"layers\.\d+\.", glob)
            self.globs.setdefault(layer[0] if layer else "", []).append(glob[:_MAX_PATTERN_LENGTH])
        self.deadline = time.monotonic() + _TIME_LIMIT_S

    def holds(self, names: tuple[str, ...]) -> bool:
        if not (self.literals or self.globs or self.expressions):
            return False
        if time.monotonic() > self.deadline:
            raise TooIntricate("patterns that take too long to match")
        return self._literal(names) or any(self._glob(name) or self._expression(name) for name in names)

    def _literal(self, names: tuple[str, ...]) -> bool:
        if not names[0].startswith("layers."):
            return names[0] in self.literals
        layer = ".".join(names[0].split(".", 2)[:2])
        starts, elsewhere = _runs(tuple(name[len(layer) :] for name in names))
        return not self.literals.isdisjoint(elsewhere) or any(layer + start in self.literals for start in starts)

    def _glob(self, name: str) -> bool:
        if not self.globs:
            return False
        globs = self.globs.get("", []) + self.globs.get(".".join(name.split(".")[:2]) + ".", [])
        return any(fnmatch.fnmatchcase(f"model.{name}.", f"*{glob}.*") for glob in globs)

    def _expression(self, name: str) -> bool:
        return any(expression.match(prefix + name) for expression in self.expressions for prefix in _PREFIXES)


def _compiled(text: str) -> re.Pattern[str]:
    """A user's regular expression, provided that it is of a plain kind that cannot backtrack for long."""
    bare = re.sub(r"\\.", "x", text).replace("(?", "(")
    plain = (
        len(text) <= _MAX_PATTERN_LENGTH
        and len(re.findall(r"[*+{]", bare)) <= _MAX_REPEATS
        and bare.count("?") + bare.count("(") <= _MAX_CHOICES
        and not re.search(r"\)[*+{]", bare)
    )
    try:
        if plain:
            return re.compile(text)
    except (re.error, OverflowError):
        pass
    raise TooIntricate(f"the pattern {quoted(text)}")
