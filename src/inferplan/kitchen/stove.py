"""What a player's settings mean to the scheduler and the cost model."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from inferplan import units
from inferplan.deployment import Deployment
from inferplan.errors import DoesNotFit
from inferplan.formats import weight_format
from inferplan.hardware import Hardware
from inferplan.models import model_from_config
from inferplan.physics import Cost, set_up
from inferplan.physics.drafter import drafter_of
from inferplan.physics.replica import Chunk, Limits, Pool
from inferplan.physics.windows import Windows
from inferplan.records import Record

_NO_POOL = Pool(size_bytes=0, block_tokens=1, full_bytes_per_token=0)
_TOY_CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": 20,
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_attention_heads": 16,
    "num_key_value_heads": 16,
    "vocab_size": 8192,
    "max_position_embeddings": 4096,
    "tie_word_embeddings": True,
}
# Both are so slow that single steps can be watched. The first has a real GPU's ratio of arithmetic to bandwidth. The
# second has a twentieth of that, so that a hob's few burners are enough to use it up.
HOTPLATE = Hardware("Hotplate", memory_gb=2.2, bandwidth_gb_s=20, tflops_16=6, tflops_8=12)
CAMP_STOVE = Hardware("Camp stove", memory_gb=2.6, bandwidth_gb_s=20, tflops_16=0.3)


@dataclass(frozen=True)
class Settings(Record):
    burners: int
    batching: str = "continuous"
    cache: str = "on"
    bits: int = 16  # of a weight
    guesses: int = 0  # the tokens that an EAGLE3 head drafts in a step


@dataclass(frozen=True)
class Space(Record):
    """How one GPU's memory is divided."""

    total_gib: float
    weights_gib: float
    pool_gib: float
    runtime_gib: float = 0.0


@dataclass(frozen=True)
class Stove:
    """One replica under one choice of settings."""

    settings: Settings
    limits: Limits
    cost: Cost
    space: Space
    plain_cost: Cost  # with no guesses

    def gain(self, orders: int, context: int) -> float:
        """How many times as fast guessing makes so many orders, which have `context` tokens between them."""
        slowing = self.cost.step_ps(orders, context, ()) / self.plain_cost.step_ps(orders, context, ())
        return self.limits.acceptance_length / slowing


@cache
def toy_deployment(hardware: Hardware = HOTPLATE) -> Deployment:
    """Against steps this long the engine's fixed costs are nothing. Its version is pinned, for its block size."""
    model = model_from_config(json.dumps(_TOY_CONFIG), "Crumb")
    return Deployment(model, hardware, engine="vllm", engine_version="0.20", usd_per_hour=0.25)


def light(base: Deployment, settings: Settings, longest: tuple[int, int], *, made_up: bool) -> Stove:
    """`longest` is the longest prompt and the longest whole order. Raises DoesNotFit if the engine would not start."""
    deployment = base.replace(
        engine=base.engine,
        weights=_format(base, settings.bits),
        max_num_seqs=settings.burners,
        batching=settings.batching,
    )
    started = plain = set_up(deployment, longest_input=longest[0], longest_tokens=longest[1])
    if settings.guesses:
        deployment = deployment.replace(speculative="eagle3", speculative_tokens=settings.guesses)
        started = set_up(deployment, longest_input=longest[0], longest_tokens=longest[1])
    limits, memory = started.limits, started.memory
    if made_up:
        # A real runtime's own gigabytes would not fit on the toy, so all that the weights leave is the pool.
        drafter = drafter_of(deployment)
        weights_gib = (deployment.stored.total_bytes + (drafter.held_bytes if drafter else 0)) / units.GIB
        space = Space(memory.total_gib, weights_gib, memory.total_gib - weights_gib)
        limits = replace(limits, pool=replace(limits.pool, size_bytes=int(space.pool_gib * units.GIB)))
    elif started.problem:
        raise DoesNotFit(
            f"{base.model.name} in {settings.bits} bits does not fit on {base.hardware.label}; {started.problem}",
            argument="bits",
        )
    else:
        runtime_gib = memory.total_gib - memory.weights_gib - memory.kv_pool_gib
        space = Space(memory.total_gib, memory.weights_gib, memory.kv_pool_gib, runtime_gib)
    if settings.cache == "off":
        # A prompt can be split over steps only if its first part is kept.
        limits = replace(limits, pool=_NO_POOL, max_batched_tokens=settings.burners * longest[1])
    return Stove(settings, limits, started.cost, space, plain.cost)


def _format(base: Deployment, bits: int) -> str:
    """The checkpoint's own format where it has about that many bits, and otherwise the engine's usual one."""
    engine, own = base.stack.engine, weight_format(base.model.checkpoint.format)
    if not engine.local and int(own.bits) == bits:
        return own.name
    if bits == 16:
        return "fp16" if engine.reads_gguf else "bf16"
    return next(name for name in engine.smaller_weights if int(weight_format(name).bits) == bits)


@dataclass(frozen=True)
class Uncached:
    """Implements StepCost for an engine that keeps no KV: each step takes every sequence's whole text as a prompt."""

    cost: Cost
    contexts: Callable[[], list[int]]  # the length of each sequence that is decoding

    @property
    def caps(self) -> tuple[int, ...]:
        return self.cost.caps

    def decode_line(
        self, decoding: int, context: int, windows: Windows | None = None, all_tokens: int = 0
    ) -> tuple[int, int, int]:
        return self.step_ps(decoding, context, ()), 0, 1

    def step_ps(
        self, decoding: int, context: int, chunks: Sequence[Chunk], windows: Windows | None = None, all_tokens: int = 0
    ) -> int:
        redone = [(0, length) for length in self.contexts()] if decoding else []
        return self.cost.step_ps(0, 0, [*redone, *chunks])

    def intake_ps(self, input_tokens: int) -> int:
        return self.cost.intake_ps(input_tokens)

    def front_end_ps(self, number: int = 0) -> int:
        return self.cost.front_end_ps(number)
