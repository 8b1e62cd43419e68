"""Start an engine on paper: fill in the settings that depend on memory and on the workload, and size the pool."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

from inferplan import units
from inferplan.deployment import Deployment
from inferplan.errors import DoesNotFit
from inferplan.notes import Note, embed, setting
from inferplan.physics import pools
from inferplan.physics.attention import pool_shape
from inferplan.physics.caching import Reuse, reuse_of
from inferplan.physics.cost import Cost
from inferplan.physics.drafter import verified_tokens
from inferplan.physics.memory import CPU_SHARE, Memory, Settings, cache_share, measures_margin, memory_of
from inferplan.physics.network import link_between
from inferplan.physics.offload import MOST_HOST_GIB, host_bandwidth_gb_s, placement_of
from inferplan.physics.replica import Caching, Limits, Pool, PrefillPool, ReplicaSpec
from inferplan.physics.slots import context_notes, default_context, slot_notes
from inferplan.units import GIB

_UNBOUNDED_BYTES = 2**50


@dataclass(frozen=True)
class Started:
    """One replica as its engine would set it up."""

    deployment: Deployment  # with the memory size chosen, where the chip comes in several
    settings: Settings  # as the engine's flags take them
    memory: Memory
    limits: Limits  # of the whole replica, over its pipeline stages and attention ranks
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    usual_tokens: int  # the length that a split pool is divided for
    prefill: "Started | None" = None  # a replica of the prefill pool, if this one only decodes

    @cached_property
    def cost(self) -> Cost:
        return Cost(self.deployment, self.settings.max_batched_tokens)

    @cached_property
    def reuse(self) -> Reuse:
        """With pools, that of the prefill replicas, where prompts are computed."""
        return self.prefill.reuse if self.prefill else reuse_of(self.deployment, self.limits.pool)

    @cached_property
    def split(self) -> pools.Split | None:
        """How to divide the pool, on an engine that does so at start-up."""
        if not pools.is_split(self.deployment, self.limits.pool):
            return None
        return pools.split_of(self.deployment, self.settings, self.limits.pool, self.usual_tokens)

    def serving(self, deployment: Deployment) -> "Started":
        """The same replica in another fleet. It keeps the step times that it has worked out."""
        if deployment is self.deployment:
            return self
        changes = {key: getattr(deployment, key) for key in ("replicas", "prefill_replicas", "router", "usd_per_hour")}
        fleet = self.deployment.replace(**changes)
        prefill = self.prefill.serving(fleet.prefill_pool) if self.prefill and fleet.prefill_pool else None
        moved = replace(self, deployment=fleet, prefill=prefill)
        vars(moved)["cost"] = self.cost
        return moved

    def spec(self, slowdown: float = 1.0) -> ReplicaSpec:
        """With every step `slowdown` times as long, which is all that a margin means: the front end keeps its speed."""
        cost, decode = self.cost if slowdown == 1 else self.cost.slowed(slowdown), self.deployment
        if self.prefill is None:
            return ReplicaSpec(self.limits, cost, self.reuse.caching)
        prefill = self.prefill.deployment
        ratio, link = Fraction(prefill.replicas, decode.replicas), link_between(prefill, decode)
        pool = PrefillPool(self.prefill.spec(slowdown), ratio, link, prefill.gpus / decode.gpus)
        caches = decode.caches_prefixes and self.limits.hand_off != "reserve"
        return ReplicaSpec(self.limits, cost, Caching("prefix" if caches else "off"), pool)

    @property
    def kv_load_bytes_per_token(self) -> int:
        return self.limits.pool.bytes_per_token

    @property
    def kv_stored_bytes_per_token(self) -> int:
        return self.kv_load_bytes_per_token * self.deployment.tp * self.deployment.pp

    def max_sequences(self, tokens: int) -> int:
        """How many sequences of this length the pool holds."""
        pool, ranks, tokens = self.limits.pool, self.deployment.attention_dp, self._held(tokens)
        room_bytes = max(0, pool.size_bytes // ranks - self._prefill_bytes(tokens))
        held = ranks * (room_bytes // max(1, pool.sequence_bytes(tokens)))
        if in_ram_gib := self._ram_gib_each(tokens):
            held = min(held, max(0, int((_ram_gib(self.deployment, self.memory) - self.memory.host_gib) / in_ram_gib)))
        return min(held, self.deployment.most_sequences)

    def _held(self, tokens: int) -> int:
        """The tokens that a sequence of this length takes of the cache."""
        return max(tokens, self.settings.max_model_len) if self.deployment.stack.engine.whole_slots else tokens

    @property
    def shortfall_gib(self) -> float:
        """What the fullest GPU lacks for the engine to start, which takes room for one sequence of full length."""
        own_gib = self.shortfall_for(1, self.settings.max_model_len)
        return max(own_gib, self.prefill.shortfall_gib) if self.prefill else own_gib

    @property
    def problem(self) -> str | None:
        """Why the engine would not start, with the sizes; None if it would."""
        own = self.problem_for(1, self.settings.max_model_len) or self._state_problem()
        if not own and self.prefill and (theirs := self.prefill.problem):
            return Note("prefill_pool", f"the prefill pool is {embed(theirs)}")
        return own

    def kv_gib(self, sequences: int, tokens: int) -> float:
        """What these sequences take on the fullest GPU."""
        return -(-sequences // self.deployment.attention_dp) * self.limits.pool.sequence_bytes(self._held(tokens)) / GIB

    def needed_gib(self, sequences: int, tokens: int) -> float:
        """What the pool must have for them: also room for the last one's prompt to be computed."""
        return self.kv_gib(sequences, tokens) + self._prefill_bytes(tokens) / GIB

    def _prefill_bytes(self, tokens: int) -> int:
        deployment, pool = self.deployment, self.limits.pool
        if not (pool.window_bytes_per_token and deployment.stack.engine.reserves_chunks):
            return 0
        return pools.checked_bytes(deployment, self.settings, pool, tokens) - pool.sequence_bytes(tokens)

    def _state_problem(self) -> str | None:
        engine, sequences = self.deployment.stack.engine, self.settings.max_num_seqs
        if not (engine.checks_state_blocks and self.deployment.layer_counts.recurrent):
            return None
        if sequences <= (blocks := pools.state_blocks(self.deployment, self.limits.pool)):
            return None
        return Note(
            "state_blocks",
            f"{engine.title} needs a block of the pool for each sequence's recurrent state: "
            f"{setting('max_num_seqs')} is {sequences:,}, and the pool has about {blocks:,}",
        )

    def shortfall_for(self, sequences: int, tokens: int) -> float:
        memory, needed = self.memory, self.needed_gib(sequences, tokens)
        if self.deployment.kv_tokens is not None:
            # A serving engine's logged pool outranks the estimate of its activations and its margin.
            most = memory.total_gib - memory.weights_gib - memory.overhead_gib
            most = memory.spare_gib if self.deployment.stack.engine.local else most
            return max(0.0, needed - memory.kv_pool_gib, round(memory.kv_pool_gib - most, 9))
        return max(0.0, needed - memory.spare_gib)

    def problem_for(self, sequences: int, tokens: int) -> str | None:
        tokens = self._held(tokens)
        memory, needed, shortfall = (
            self.memory,
            self.needed_gib(sequences, tokens),
            self.shortfall_for(sequences, tokens),
        )
        if shortfall == 0:
            return self._ram_problem(sequences, tokens)
        where = " on the fullest GPU" if self.deployment.hardware.cards else " on each GPU"
        short = f"{_gib(shortfall)} short{where * (self.deployment.gpus_per_replica > 1)}"
        if memory.spare_gib <= 0 and self.deployment.kv_tokens is None:
            return (
                f"{short}: the weights take {_gib(memory.weights_gib)}, the runtime "
                f"{_gib(memory.activations_gib + memory.overhead_gib)} and the KV cache {_gib(needed)}, "
                f"of {_gib(memory.usable_gib)} usable"
            )
        if needed > memory.kv_pool_gib:
            return (
                f"{short}: the KV cache for {units.plural(sequences, 'sequence')} of {tokens:,} tokens takes "
                f"{_gib(needed)}, and the pool beside {_gib(memory.weights_gib)} of weights has "
                f"{_gib(memory.kv_pool_gib)}"
            )
        return Note(
            "pool_too_large",
            f"{short}: {setting('kv_tokens')} asks for a pool of {_gib(memory.kv_pool_gib)} beside "
            f"{_gib(memory.weights_gib)} of weights, of {_gib(memory.usable_gib)} usable",
        )

    def _ram_gib_each(self, tokens: int) -> float:
        """What a sequence takes of the RAM when layers are offloaded. Unified memory holds the GPU's part too."""
        placement = placement_of(self.deployment)
        if not placement.offloads:
            return 0.0
        share = 1.0 if self.deployment.hardware.unified else 1 - placement.layers
        return pool_shape(self.deployment, share).sequence_bytes(tokens) / GIB

    def _ram_problem(self, sequences: int, tokens: int) -> str | None:
        weights, cache = self.memory.host_gib, sequences * self._ram_gib_each(tokens)
        if not placement_of(self.deployment).offloads or weights + cache <= _ram_gib(self.deployment, self.memory):
            return None
        return (
            f"short of RAM: the weights kept there take {_gib(weights)} and the KV cache {_gib(cache)}, of at most "
            f"{_gib(_ram_gib(self.deployment, self.memory))}"
        )


def start(deployment: Deployment, *, longest_input: int, longest_tokens: int) -> Started:
    """A running replica, for requests of up to these lengths. Raises DoesNotFit if the engine would not start."""
    started = set_up(deployment, longest_input=longest_input, longest_tokens=longest_tokens)
    if started.problem:
        raise DoesNotFit(f"{deployment.model.name} does not fit on {deployment.hardware.label}; " + started.problem)
    return started


def set_up(
    deployment: Deployment, *, longest_input: int, longest_tokens: int, sequences: int = 1, usual_tokens: int = 0
) -> Started:
    """Like `start`, but one that does not fit comes back with its `problem`.

    A chip that is sold in several sizes gets the smallest that holds `sequences` of the longest.
    """
    if deployment.prefill_pool is None:
        return _sized(deployment, longest_input, longest_tokens, sequences, usual_tokens)
    prefill = _sized(deployment.prefill_pool, longest_input, longest_tokens, 1, longest_input)
    decode = _sized(deployment, 1, longest_tokens, sequences, usual_tokens)
    return replace(
        decode,
        limits=replace(decode.limits, hand_off=deployment.stack.engine.hand_off, chunked_prefill=True),
        notes=tuple(dict.fromkeys((*decode.notes, *prefill.notes))),
        # A prompt that was let in on its first chunk could wait for ever for blocks that are yet to be read.
        prefill=replace(prefill, limits=replace(prefill.limits, admit_whole_prompt=True)),
    )


def _sized(
    deployment: Deployment, longest_input: int, longest_tokens: int, sequences: int, usual_tokens: int
) -> Started:
    sizes = deployment.hardware.memory_options_gb
    if not sizes:
        return _set_up(deployment, longest_input, longest_tokens, usual_tokens)
    for size in sizes:
        started = _set_up(deployment.replace(memory_gb=size), longest_input, longest_tokens, usual_tokens)
        fits = not (started.problem or started.problem_for(sequences, longest_tokens))
        if fits:
            break
    which = "the smallest that fits" if fits else "the largest"
    note = f"{deployment.hardware.title} comes with {', '.join(f'{gb:g}' for gb in sizes)} GB; {size:g} GB is {which}."
    return replace(started, notes=(note, *started.notes))


def _set_up(deployment: Deployment, longest_input: int, longest_tokens: int, usual_tokens: int) -> Started:
    engine = deployment.stack.engine
    settings = _settings(deployment, longest_input, longest_tokens)
    if engine.checks_state_blocks and deployment.layer_counts.recurrent and not deployment.max_num_seqs:
        settings = _within_state_blocks(deployment, settings)
    memory, pool = _size_pool(deployment, settings)
    lanes = 1 if engine.local else deployment.pp * deployment.attention_dp
    # An engine that does not chunk by default is taken to have been told to, if its budget is below a prompt.
    told_to_chunk = settings.max_batched_tokens < min(longest_input, settings.max_model_len)
    limits = Limits(
        pool=pool,
        max_num_seqs=settings.max_num_seqs * deployment.attention_dp,
        max_batched_tokens=settings.max_batched_tokens * lanes,
        max_model_len=settings.max_model_len,
        policy=engine.policy,
        chunked_prefill=engine.chunked_prefill or told_to_chunk,
        admit_whole_prompt=engine.admit_whole_prompt,
        overlap=deployment.overlaps,
        static_batching=deployment.batching == "static",
        reserve_scale=engine.reserve_with_attention_dp if deployment.attention_dp > 1 else 1.0,
        verified_tokens=verified_tokens(deployment),
        acceptance_length=deployment.acceptance_length or 1.0,
        ranks=deployment.attention_dp,
    )
    notes: list[str] = [*context_notes(deployment, longest_tokens)]
    if told_to_chunk and not engine.chunked_prefill:
        notes.append("Chunked prefill is taken to be on, since the token budget is below the longest prompt.")
    if measures_margin(deployment) and not (deployment.memory_fraction or deployment.kv_tokens):
        notes.append(
            f"{engine.title} takes all the memory but a margin: a rule from its source, not yet seen in a log."
        )
    if pools.is_split(deployment, pool):
        parts = "recurrent states" if pool.state_bytes else "sliding windows"
        text = f"{engine.title} gives {parts} a fixed part of the pool. The launch command sizes it for these lengths"
        notes.append(Note("split_pool", f"{text}; the default split may hold far fewer."))
    if placement_of(deployment).offloads and not deployment.hardware.unified:
        source = "" if deployment.host_bandwidth_gb_s else f" (set {setting('host_bandwidth_gb_s')} to yours)"
        speed = f"{host_bandwidth_gb_s(deployment):g} GB/s{source}"
        notes.append(Note("offloaded", f"{_gib(memory.host_gib)} of weights stay in RAM, at {speed}."))
    usual_tokens = min(usual_tokens or longest_tokens, settings.max_model_len)
    warnings = tuple(_warnings(deployment, settings))
    started = Started(deployment, settings, memory, limits, tuple(notes), warnings, usual_tokens)
    if engine.whole_slots:
        slots = max(1, min(settings.max_num_seqs, started.max_sequences(settings.max_model_len)))
        notes += slot_notes(deployment, slots)
        return replace(started, limits=replace(limits, max_num_seqs=slots), notes=tuple(notes))
    return started


def _settings(deployment: Deployment, longest_input: int, longest_tokens: int) -> Settings:
    engine, hardware = deployment.stack.engine, deployment.hardware
    needed = longest_tokens if engine.local else min(longest_tokens, deployment.model.max_context)
    max_model_len = deployment.max_model_len or max(needed, default_context(deployment) or 0)
    defaults = engine.batch_defaults(hardware.memory_gib, "unified" if hardware.unified else hardware.arch)
    sequences = deployment.sequence_limit or defaults.sequences
    budget = deployment.max_batched_tokens
    if budget is None:
        budget = max(1, defaults.batched_tokens // (deployment.attention_dp if engine.shares_budget else 1))
        if not engine.chunked_prefill:
            # A whole prompt has to fit in one step, beside the tokens of the sequences that are decoding.
            budget = max(budget, min(longest_input, max_model_len) + sequences * verified_tokens(deployment))
        if engine.caps_budget:
            budget = min(budget, sequences * max_model_len)
        if engine.shares_budget:
            sequences = min(sequences, deployment.sequence_limit or budget)
        budget = max(budget, sequences, deployment.micro_batch or 1, least_budget(deployment))
    return Settings(max_model_len, min(sequences, budget), budget)


def least_budget(deployment: Deployment) -> int:
    """The token budget below which the engine starts only with images and video turned off."""
    return deployment.stack.family.media_tokens if deployment.stack.engine.whole_media else 0


def _within_state_blocks(deployment: Deployment, settings: Settings) -> Settings:
    """Lowers the default limit to the most sequences that the pool could hold, which is well below its blocks."""
    # A lower limit leaves a larger pool.
    _, pool = _size_pool(deployment, settings._replace(max_num_seqs=1))
    most = pool.size_bytes // deployment.attention_dp // pool.sequence_bytes(1)
    settings = settings._replace(max_num_seqs=max(1, min(settings.max_num_seqs, most)))
    blocks = pools.state_blocks(deployment, _size_pool(deployment, settings)[1])
    return settings._replace(max_num_seqs=max(1, min(settings.max_num_seqs, blocks)))


def _size_pool(deployment: Deployment, settings: Settings) -> tuple[Memory, Pool]:
    memory, shape = memory_of(deployment, settings), pool_shape(deployment, cache_share(deployment, settings))
    bytes_per_token = shape.bytes_per_token
    if deployment.kv_tokens is not None and bytes_per_token:
        size_bytes = pools.logged_bytes(deployment, settings, shape, deployment.kv_tokens)
        pool_gib = size_bytes / deployment.attention_dp / GIB
        usable_gib = min(memory.total_gib, memory.usable_gib - memory.spare_gib + pool_gib)
        if deployment.stack.engine.local:
            usable_gib = min(usable_gib, memory.usable_gib)
        return replace(memory, kv_pool_gib=pool_gib, usable_gib=usable_gib), replace(shape, size_bytes=size_bytes)
    if not bytes_per_token and not shape.state_bytes:
        # With no layer on the GPU, the whole cache is in RAM.
        return memory, replace(shape, size_bytes=_UNBOUNDED_BYTES, full_bytes_per_token=1)
    return memory, replace(shape, size_bytes=int(memory.kv_pool_gib * GIB) * deployment.attention_dp)


def _ram_gib(deployment: Deployment, memory: Memory) -> float:
    """What there is for offloaded weights and their cache."""
    hardware = deployment.hardware
    if hardware.unified:
        return max(0.0, CPU_SHARE * memory.total_gib - memory.weights_gib - memory.activations_gib)
    return CPU_SHARE * hardware.host_ram_gib if hardware.host_ram_gib else MOST_HOST_GIB


def _warnings(deployment: Deployment, settings: Settings) -> Iterator[str]:
    model, most_fraction = deployment.model, deployment.stack.quirks.most_fraction
    if settings.max_model_len > model.max_context:
        yield (
            f"{settings.max_model_len:,} tokens is past the {model.max_context:,} that {model.name} was trained for; "
            "it needs RoPE scaling, and answers may suffer."
        )
    if (deployment.memory_fraction or 0) > most_fraction:
        text = f"The system needs the same memory as the GPU, so {setting('memory_fraction')} above {most_fraction:g}"
        yield Note("shared_memory", f"{text} may run out of it.")


def _gib(size: float) -> str:
    return f"{units.figure(size)} GiB"
