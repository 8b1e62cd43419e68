"""One release of an engine: its defaults, what it can do, and how it spells its flags."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

from inferplan import checks, names
from inferplan.errors import InferplanError
from inferplan.notes import Note, setting
from inferplan.releases import Release, Releases, parse_release

MemoryRule = Literal["share-of-total", "measured-margin", "weights-and-kv", "share-of-free", "left-over"]

# For a model with windows or states, what the pool's tokens in a start-up log count: those of every layer, those of
# the full layers alone, those of one group of layers, or the sequences of full length that fit times that length.
LoggedTokens = Literal["all-layers", "full-layers", "per-group", "full-sequences"]

# With separate pools. "recompute": the decode replica fetches the KV after prefill, and computes the first token again.
# "relay": it fetches that token with the KV. "reserve": it makes room before prefill, and KV follows each chunk.
HandOff = Literal["recompute", "relay", "reserve"]

ENGINES = ("vllm", "sglang", "trtllm", "llama.cpp", "ollama", "mlx")
_SPELLINGS = {name: name for name in ENGINES} | {
    "tensorrtllm": "trtllm",
    "tensorrt": "trtllm",
    "trt": "trtllm",
    "llamacpp": "llama.cpp",
    "llamaserver": "llama.cpp",
    "lmstudio": "llama.cpp",
    "mlxlm": "mlx",
}


@dataclass(frozen=True)
class BatchDefaults:
    from_gib: float
    batched_tokens: int
    sequences: int
    unless: tuple[str, ...] = ()
    graph_sequences: int = 0  # the largest batch with a CUDA graph, where the memory fraction depends on it


@dataclass(frozen=True)
class Engine:
    """Code asks these fields what an engine does, and leaves its name and version alone. defaults.toml fills them."""

    name: str
    title: str
    core: str  # the engine that does its computing: itself, or the one that it wraps
    version: str  # as it was given
    release: Release
    newer_than_known: bool
    factors: tuple[str, ...]  # the fitted factors that hold for some releases only, and for this one

    backends: Mapping[str, tuple[str, ...]] = field(hash=False)  # by stack; the first is the default
    weight_families: tuple[str, ...]
    smaller_weights: tuple[str, ...]  # the usual formats below 16 bits, the most exact first
    quantized_kv: tuple[str, ...]  # likewise
    policy: str
    memory_rule: MemoryRule
    block_tokens: int
    devices: tuple[BatchDefaults, ...]
    flags: Mapping[str, str] = field(default_factory=dict, hash=False)  # those that differ between engines or releases
    plugins: Mapping[str, str] = field(default_factory=dict, hash=False)  # the package that a weight family needs
    long_context_variable: str | None = None  # lets it start with more context than the model has
    context_slack: int = 0  # tokens of its context flag that it holds back
    least_compute_capability: float = 7.5
    usual_download: str | None = None  # the format that people fetch, where that is not the maker's checkpoint
    splits_expert_blocks: bool = False  # it can share out an expert through the middle of an FP8 block
    vocabulary_slack: int = 0  # rows by which a draft model's token table may differ, as padding
    reads_gguf: bool = False  # and nothing else

    chunked_prefill: bool = True
    admit_whole_prompt: bool = True
    caps_budget: bool = False  # the default token budget is at most what the sequences could fill
    shares_budget: bool = False  # the default token budget is divided among attention ranks
    whole_media: bool = False  # a step must have room for a whole image or video, where its tokens attend both ways
    reserve_with_attention_dp: float = 1.0  # scales what admission sets aside for answers
    hand_off: HandOff | None = None
    overlap: bool = False  # by default, the host plans the next step while the GPU runs one
    overlaps_pipelines: bool = True
    graphed_tokens: int = 0  # a step with prompts, of up to so many tokens, replays CUDA graphs between its attentions
    graphs_every_model: bool = True  # False: not one with recurrent or sparse layers
    micro_batch: int | None = None
    offloads: bool = False  # it can keep layers or experts in RAM
    batches_quantized_kv: bool = True
    most_sequences: int | None = None
    pulls_tags: bool = False  # it loads the files of Ollama's library
    reserves_kv: bool = False  # it allocates the context that it is told to, and no more, when it starts
    whole_slots: bool = False  # each sequence takes a whole context, however short it is
    default_contexts: tuple[tuple[float, int], ...] = ()  # (from this many GiB of GPU memory, tokens), largest first
    margin_gib: float = 0.0  # it moves layers to RAM rather than leave less than this free on a GPU

    memory_fraction: float = 1.0
    derives_fraction: bool = False  # from its limits, in place of `memory_fraction`
    counts_graphs: bool = True  # CUDA graphs come out of the fraction
    profiles_sampler: bool = False  # it measures its peak with a sampler run for the most sequences
    logits_for_all_tokens: bool = False  # of a micro-batch, rather than for each sequence's last
    loads_towers: bool = True  # vision and audio encoders
    frees_windows: bool = True  # False: layers with a sliding window keep every token all the same
    pads_windows: bool = False  # by a micro-batch
    pages_states: bool = False  # a recurrent state takes one page of the KV pool
    checks_state_blocks: bool = False  # it stops if there are fewer pages than sequences that it may run
    reserves_chunks: bool = False  # sliding layers need room for the steps in flight, beside their windows
    checks_all_steps: bool = False  # its start-up check counts all of those, and not only one
    splits_pool: bool = False  # at start-up, between full layers and states or windows
    cached_states: int = 1  # that a sequence takes with the prefix cache on
    overlapped_states: int = 0  # that it takes on top of those when steps overlap
    window_slack: int = 0  # tokens that a sliding layer may keep past its window
    logged_tokens: LoggedTokens = "all-layers"
    float32_states: bool = False
    prefills_in_latent_space: bool = False

    @property
    def local(self) -> bool:
        """True of the engines made for one's own machine, which have no paged pool sized at start-up."""
        return self.memory_rule == "left-over"

    def batch_defaults(self, memory_gib: float, kind: str) -> BatchDefaults:
        """The defaults on a GPU of this size and kind: its architecture, or "unified"."""
        return next(row for row in self.devices if memory_gib >= row.from_gib and kind not in row.unless)


def engine_name(name: object) -> str:
    found = _SPELLINGS.get(names.squash(str(name)))
    if found is None:
        raise InferplanError(
            f"unknown engine {checks.quoted(name)}; choose from {', '.join(ENGINES)}", argument="engine"
        )
    return found


def version_warnings(given: object) -> list[Note]:
    """A float has lost any zero that ended it, so 0.20 arrives as 0.2."""
    if isinstance(given, str) or not re.fullmatch(r"\d+\.[1-9]", str(given)):
        return []
    advice = f'give {setting("engine_version")} as text, such as "{given}0"'
    return [Note("version_as_number", f"The number {given} is read as version {given}, not {given}0; {advice}.")]


def load_engine(name: str, version: str | None = None) -> Engine:
    """With no version, the newest release that is known."""
    name, text = engine_name(name), None if version is None else str(version).strip()
    if text and not isinstance(version, str) and _counts_builds(name):
        text = text.removesuffix(".0")  # as a column of floats holds it
    return _engine(name, text)


@cache
def _table() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("defaults.toml").read_text(encoding="utf-8"))


def _counts_builds(name: str) -> bool:
    return len(parse_release(_table()[name]["newest"])) == 1


@cache
def _engine(name: str, version: str | None) -> Engine:
    entry = _table()[name]
    version = entry["newest"] if version is None else version
    release, newest = parse_release(version), parse_release(entry["newest"])
    core = entry.get("wraps", name)
    if core != name and len(release) == 1:
        # A build number is that of the engine inside.
        return replace(_engine(name, None), version=version, factors=_engine(core, version).factors)
    if not _counts_builds(name):
        release = (*release, 0, 0)[:3]
    elif len(release) > 1:
        release = newest  # a dotted version is that of a wrapper, and tells nothing of the build inside
    changes = [change for change in entry["releases"] if release in Releases(since=change["since"])]
    settings: dict[str, Any] = {}
    for change in (*(_table()[core]["releases"] if core != name else ()), *changes):
        settings |= change | {"flags": settings.get("flags", {}) | change.get("flags", {})}
    del settings["since"]
    settings = _frozen(settings)
    settings["devices"] = tuple(BatchDefaults(**row) for row in settings["devices"])
    factors = tuple(factor for factor, span in entry.get("factors", {}).items() if release in Releases(**span))
    return Engine(name, entry["title"], core, version, release, release[:2] > newest[:2], factors, **settings)


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _frozen(item) for key, item in value.items()}
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
