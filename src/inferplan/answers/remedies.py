"""What to change when it does not fit. Every remedy has been tried, and fits."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from inferplan import units
from inferplan.answers import upgrades
from inferplan.answers.launch import wired_limit_command
from inferplan.answers.speed import BatchShape, BatchTrial, try_out
from inferplan.deployment import DEFAULTS, Deployment, tensor_parallel_sizes
from inferplan.engines import load_engine
from inferplan.errors import InferplanError
from inferplan.formats import weight_format
from inferplan.hardware import Hardware
from inferplan.notes import Note, kind_of, setting
from inferplan.physics.memory import gpu_share
from inferplan.records import Record

_LOSSY_BITS = 4  # below this, answers get clearly worse
_MOST_SERVING_FRACTION = 0.95
_SMALL_STEP_TOKENS = 2048
_MOST_MAC_SHARE = 0.9
_LEAST_SYSTEM_GIB = 4
_SHORTEST_USEFUL_TOKENS = 256
_MORE_MACHINES = (2, 3, 4, 8)
_LIKE_DECODE: dict[str, Any] = {"prefill_tp": None, "prefill_pp": None, "prefill_ep": 1, "prefill_attention_dp": 1}
_NEW_MACHINE: dict[str, Any] = dict.fromkeys(("tp", "pp", "memory_gb", "kv_tokens", "usd_per_hour", "profile")) | {
    "ep": 1,
    "attention_dp": 1,
}


@dataclass(frozen=True)
class Remedy(Record):
    """A change that makes it fit, and the speed that results."""

    kind: str  # "weights", "kv", "share", "offload", "gpus", "machines", "hardware", "sequences" or "context"
    text: str  # the next two, as a sentence
    action: str
    outcome: str
    changes: dict[str, Any]  # arguments of Deployment, and of `estimate` where the lengths or the batch change
    deployment: Deployment
    input_tokens: int
    output_tokens: int
    batch: int
    cached_tokens: int
    ttft_ms: float
    decode_tok_s: float


def remedies_for(trial: BatchTrial) -> tuple[Remedy, ...]:
    """The least change of each kind. Those that keep the lengths and the batch come first."""
    search, deployment = _Search(trial), trial.started.deployment
    if trial.shape.tokens > max(trial.started.limits.max_model_len, deployment.model.max_context):
        return _past_the_context(search)
    weights, hardware = search.smaller_weights(), search.larger_hardware({})
    gpus = search.larger_prefill_replicas() or search.more_gpus({})
    machines = None if gpus else search.more_machines()
    if not weights and not gpus:
        gpus = next(filter(None, map(search.more_gpus, search.weight_changes())), None)
    if not weights and not hardware:
        hardware = next(filter(None, map(search.larger_hardware, search.weight_changes())), None)
    fewer, weights = search.fewer_sequences(), weights or search.gguf_weights()
    lossy = weights is not None and weights.deployment.stack.weights.bits < _LOSSY_BITS
    limits = search.smaller_context() or search.limit_changes()
    holds_the_request = limits and trial.started.settings.max_model_len > trial.shape.tokens
    found = (
        limits,
        search.quantized_cache(),
        search.higher_share(),
        None if lossy else weights,
        # A batch is slower in RAM than it is split in two.
        None if fewer else search.offload(),
        weights if lossy else None,
        gpus,
        hardware,
        machines,
        fewer,
        None if holds_the_request else search.shorter_context(),
    )
    return tuple(filter(None, found))


def _past_the_context(search: "_Search") -> tuple[Remedy, ...]:
    """Only a shorter request helps, and that may need more besides."""
    if shorter := search.shorter_context():
        return (shorter,)
    deployment = search.deployment
    shape = search.shape.cut_to(deployment.model.max_context)
    cut = f", with the context cut to {shape.tokens:,} tokens or fewer"
    return tuple(
        replace(
            remedy,
            text=_sentence(remedy.action + cut, remedy.outcome),
            action=remedy.action + cut,
            changes={name: value for name, value in vars(shape).items() if value != vars(search.shape)[name]}
            | remedy.changes,
        )
        for remedy in remedies_for(try_out(deployment, shape))
    )


def _sentence(action: str, outcome: str) -> str:
    return action + f": {outcome}."


def _doubts(deployment: Deployment) -> set[str]:
    return set(map(kind_of, deployment.warnings)) & {"doubtful_kv", "doubtful_engine", "cuts_blocks"}


class _Search:
    def __init__(self, trial: BatchTrial) -> None:
        self.trial, self.shape, self.deployment = trial, trial.shape, trial.started.deployment
        self._doubts = _doubts(self.deployment)

    def attempt(self, changes: dict[str, Any], shape: BatchShape | None = None) -> BatchTrial | None:
        """The changed deployment, if it can run and fits, and brings no new doubt that it starts."""
        try:
            trial = try_out(self.deployment.replace(**changes), shape or self.shape)
        except InferplanError:
            return None
        return None if trial.problem or _doubts(trial.started.deployment) - self._doubts else trial

    def first(
        self,
        kind: str,
        candidates: Iterable[dict[str, Any]],
        words: Callable[[BatchTrial], str],
        shape: BatchShape | None = None,
    ) -> Remedy | None:
        for changes in candidates:
            if trial := self.attempt(changes, shape):
                return self._remedy(kind, changes, trial, words(trial))
        return None

    def _remedy(self, kind: str, changes: dict[str, Any], trial: BatchTrial, words: str) -> Remedy:
        deployment, tpot_ms, ttft_ms = trial.started.deployment, trial.tpot_ms(), trial.ttft_ms()
        if self.deployment.kv_tokens and not deployment.kv_tokens:
            words += ", and let the engine size the pool"
        outcome = f"{units.figure(1000 / tpot_ms)} tok/s each, first token in {units.duration(ttft_ms)}"
        if deployment.hourly_usd is not None and deployment.hourly_usd != self.deployment.hourly_usd:
            outcome += f", {units.usd(deployment.hourly_usd)}/hour"
        before = DEFAULTS | self.deployment.stated | vars(self.shape)
        shown = {name: value for name, value in (changes | vars(trial.shape)).items() if value != before.get(name)}
        if shown.get("engine") == self.deployment.engine:
            # The engine was pinned only in case the change would have led to another default.
            unpinned = self.attempt(changes | {"engine": None}, trial.shape)
            if unpinned and unpinned.started.deployment.engine == self.deployment.engine:
                del shown["engine"]
        if shown.get("hardware") == self.deployment.hardware:
            del shown["hardware"]
        if "hardware" in shown:
            shown["hardware"] = deployment.hardware.label
        action = Note(kind, words)
        return Remedy(
            kind=kind,
            text=_sentence(action, outcome),
            action=action,
            outcome=outcome,
            changes=shown,
            deployment=deployment,
            **vars(trial.shape),
            ttft_ms=ttft_ms,
            decode_tok_s=trial.decode_tok_s(),
        )

    def limit_changes(self) -> Remedy | None:
        """A stated limit that is too tight for the request, or that reserves more than the request needs."""
        changes: dict[str, Any] = {}
        if self.deployment.max_model_len and self.shape.tokens <= self.deployment.model.max_context:
            changes["max_model_len"] = self.shape.tokens
        if (self.deployment.max_num_seqs or self.shape.batch) < self.shape.batch:
            changes["max_num_seqs"] = self.shape.batch
        if kind_of(self.trial.started.problem or "") == "state_blocks":
            most = try_out(self.deployment.replace(max_num_seqs=None), self.shape).started.settings.max_num_seqs
            lower = f"Lower {setting('max_num_seqs')} to {most:,}"
            return self.first("sequences", [changes | {"max_num_seqs": most}], lambda _: lower)
        if (self.deployment.max_batched_tokens or self.shape.batch) < self.shape.batch:
            changes["max_batched_tokens"] = self.shape.batch
        if self.deployment.kv_tokens and not self.attempt(changes):
            return self.first("kv", [changes | {"kv_tokens": None}], lambda _: f"Leave out {setting('kv_tokens')}")
        words = "Set " + " and ".join(f"{setting(name)} to {value:,}" for name, value in changes.items())
        kind = "context" if "max_model_len" in changes else "sequences"
        return self.first(kind, [changes] if changes else [], lambda _: f"{words}, which is what these requests need")

    def smaller_context(self) -> Remedy | None:
        """Half of the context, stated or the engine's default, or a quarter, and so on while it holds the request."""
        context = self.trial.started.settings.max_model_len
        halves = ({"max_model_len": context >> n} for n in range(1, 9) if context >> n >= self.shape.tokens)
        return self.first(
            "context", halves, lambda trial: f"Set the context to {trial.started.settings.max_model_len:,} tokens"
        )

    def weight_changes(self) -> list[dict[str, Any]]:
        names = self.deployment.stack.engine.smaller_weights
        bits = self.deployment.stack.weights.bits
        keep = {"engine": self.deployment.engine, "weights_gib": None, "kv_tokens": None}
        return [{"weights": name} | keep for name in names if weight_format(name).bits < bits - 0.2]

    def smaller_weights(self) -> Remedy | None:
        cache = {"kv": self.deployment.stack.engine.quantized_kv[0]}
        candidates = [changes | more for changes in self.weight_changes() for more in ({}, cache)]
        return self.first("weights", candidates, lambda trial: f"Use {self._formats(trial)}")

    def gguf_weights(self) -> Remedy | None:
        """llama.cpp has smaller formats than the serving engines do."""
        if self.deployment.stack.engine.local:
            return None
        names = (name for name in load_engine("llama.cpp").smaller_weights if weight_format(name).bits < 5)
        candidates = (self._on_llama_cpp() | {"weights": name} for name in names)
        return self.first("weights", candidates, lambda trial: f"Use llama.cpp with {self._formats(trial)}")

    def _on_llama_cpp(self) -> dict[str, Any]:
        """The changes that move the deployment to llama.cpp on the same GPUs."""
        deployment = self.deployment
        if deployment.stack.engine.offloads:
            return {}
        cleared = ("engine_version", "weights", "weights_gib", "kv", "memory_fraction", "max_batched_tokens")
        changes = _NEW_MACHINE | dict.fromkeys(cleared) | {"engine": "llama.cpp"}
        spread = {"pp": deployment.gpus_per_replica} if deployment.gpus_per_replica > 1 else {}
        return changes | spread | {"usd_per_hour": deployment.usd_per_hour, "memory_gb": deployment.memory_gb}

    def _formats(self, trial: BatchTrial) -> str:
        """The formats that a trial changed, in words; empty if none."""
        new, parts = trial.started.deployment, []
        if new.weights != self.deployment.weights:
            loss = ", at a clear loss of quality" if new.stack.weights.bits < _LOSSY_BITS else ""
            parts.append(f"{new.weights} weights ({units.figure(new.stored.total_bytes / units.GIB)} GiB{loss})")
        if new.stack.kv.bits < self.deployment.stack.kv.bits:
            parts.append(f"a KV cache in {new.kv}")
        return " and ".join(parts)

    def quantized_cache(self) -> Remedy | None:
        names = self.deployment.stack.engine.quantized_kv
        usable = (name for name in names if name != "nvfp4" or self.deployment.hardware.tflops_4)
        return self.first("kv", ({"kv": name} for name in usable), lambda trial: f"Use {self._formats(trial)}")

    def higher_share(self) -> Remedy | None:
        deployment, hardware = self.deployment, self.deployment.hardware
        if hardware.stack != "metal":
            if deployment.stack.engine.local and deployment.memory_fraction is None:
                return None
            if deployment.stack.engine.derives_fraction:
                return self._smaller_steps()
            most = min(_MOST_SERVING_FRACTION, deployment.stack.quirks.most_fraction)
            changes = [{"memory_fraction": most}]
            return self.first("share", changes, lambda _: f"Let the engine take {most:.0%} of the memory")
        now = deployment.memory_fraction or gpu_share(hardware)
        most = min(_MOST_MAC_SHARE, 1 - _LEAST_SYSTEM_GIB / hardware.memory_gib)
        shares = (percent / 100 for percent in range(int(now * 100) + 1, int(most * 100) + 1))

        def words(trial: BatchTrial) -> str:
            share = trial.started.deployment.memory_fraction
            return f"Let the GPU use {share:.0%} of the memory ({wired_limit_command(trial.started)})"

        return self.first("share", ({"memory_fraction": share} for share in shares), words)

    def _smaller_steps(self) -> Remedy | None:
        """SGLang's fraction leaves out what a step needs, so it can rise only as far as steps shrink."""
        changes = {"memory_fraction": None, "max_batched_tokens": _SMALL_STEP_TOKENS}
        words = f"Compute {_SMALL_STEP_TOKENS:,} tokens in a step, and let the engine take the memory that this frees"
        return self.first("share", [changes], lambda _: words)

    def offload(self) -> Remedy | None:
        """The fastest split between the GPU and RAM. Only llama.cpp is modelled as offloading."""
        deployment, engine = self.deployment, self.deployment.stack.engine
        if deployment.hardware.unified or deployment.hardware.stack == "cpu" or (engine.local and not engine.offloads):
            return None
        base = self._on_llama_cpp() | {"gpu_layers": None, "cpu_moe_layers": 0}
        layers = len(deployment.model.layers)
        if self.attempt(base):
            return self.first("offload", [base], self._split) if engine.offloads else None
        ladders = [[base | {"gpu_layers": count} for count in range(layers, -1, -1)]]
        if deployment.layer_counts.expert_layers:
            ladders.append([base | {"cpu_moe_layers": count} for count in range(1, layers + 1)])
        found = (self.first("offload", self._least(ladder), self._split) for ladder in ladders)
        return max(filter(None, found), key=lambda remedy: remedy.decode_tok_s, default=None)

    def _least(self, ladder: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """The first rung whose GPU memory suffices, where each frees more than the last."""

        def gpu_suffices(changes: dict[str, Any]) -> bool:
            try:
                return try_out(self.deployment.replace(**changes), self.shape).shortfall_gib == 0
            except InferplanError:
                return False

        index = bisect_left(ladder, True, key=gpu_suffices)
        return ladder[index : index + 1]

    def _split(self, trial: BatchTrial) -> str:
        new, layers = trial.started.deployment, len(self.deployment.model.layers)
        engine = f"Use llama.cpp with {new.weights} weights" if new.engine != self.deployment.engine else ""
        ram = f"{units.figure(trial.started.memory.host_gib)} GiB in RAM"
        if new.cpu_moe_layers:
            split = f"the experts of {new.cpu_moe_layers} of {layers} layers on the CPU ({ram})"
        elif new.gpu_layers is not None:
            split = f"{new.gpu_layers} of {layers + 1} layers on the GPU ({ram})"
        else:
            split = "every layer on the GPU"
        return f"{engine}, and keep {split}" if engine else f"Keep {split}"

    def more_gpus(self, changes: dict[str, Any]) -> Remedy | None:
        """More of the same card: the cheapest instance of the same provider, if it was an instance."""
        hardware, now = self.deployment.hardware, self.deployment.gpus_per_replica
        if hardware.link == "none":
            return None
        counts = [
            count for count in ((2, 3, 4, 6, 8) if self.deployment.stack.engine.local else (2, 4, 8)) if count > now
        ]
        keep = {"profile": self.deployment.profile, "memory_gb": self.deployment.memory_gb} | changes
        if not hardware.instance and (hardware.count is None or hardware.count > now):
            within = [count for count in counts if count <= (hardware.count or count)]
            return self.first("gpus", self._layouts(within, keep), self._spread)
        return self._first_machine("gpus", upgrades.with_more_cards(hardware, counts), keep)

    def _layouts(self, counts: list[int], changes: dict[str, Any]) -> Iterator[dict[str, Any]]:
        """For each count of GPUs, the most tensor parallelism that the model and the engine allow."""
        for count in counts:
            sizes = [1] if self.deployment.stack.engine.local else tensor_parallel_sizes(self.deployment.model, count)
            tp = max(size for size in sizes if count % size == 0)
            layout = {name: size for name, size in (("tp", tp), ("pp", count // tp)) if size > 1}
            yield _NEW_MACHINE | changes | layout
            if self.deployment.prefill_pool:
                yield _NEW_MACHINE | _LIKE_DECODE | changes | layout

    def more_machines(self) -> Remedy | None:
        """A pipeline over several full machines, where they are known to have a fast network. Some engines hand no KV
        cache to a pipeline, so pools may split each layer instead."""
        deployment, hardware = self.deployment, self.deployment.hardware
        if deployment.stack.engine.local or hardware.link == "none":
            return None
        keep = {"profile": deployment.profile, "memory_gb": deployment.memory_gb}
        candidates = (
            _NEW_MACHINE | keep | {"hardware": machines} | layout | prefill
            for count in _MORE_MACHINES
            for machines, gpus in upgrades.joined(hardware, count, deployment.network_gb_s)
            if gpus >= deployment.gpus_per_replica
            for layout in (self._pipeline(machines, gpus), {"tp": gpus})[: 1 + bool(deployment.prefill_pool)]
            for prefill in ({}, _LIKE_DECODE)[: 1 + bool(deployment.prefill_pool)]
        )

        def words(trial: BatchTrial) -> str:
            new = trial.started.deployment
            machines = f"{new.machines_per_replica} machines of {new.hardware.gpus_per_machine} x {new.hardware.name}"
            return f"Spread it over {machines}" + f" ({new.hardware.label})" * bool(new.hardware.instance)

        return self.first("machines", candidates, words)

    def _pipeline(self, hardware: Hardware, gpus: int) -> dict[str, int]:
        each = hardware.gpus_per_machine
        tp = max(size for size in tensor_parallel_sizes(self.deployment.model, each) if each % size == 0)
        return {"tp": tp, "pp": gpus // tp}

    def larger_prefill_replicas(self) -> Remedy | None:
        prefill = self.deployment.prefill_pool
        if prefill is None or kind_of(self.trial.problem or "") != "prefill_pool":
            return None
        sizes = tensor_parallel_sizes(prefill.model, 2 * prefill.hardware.gpus_per_machine)
        keep = _LIKE_DECODE | {"usd_per_hour": None}
        return self.first(
            "gpus",
            (keep | {"prefill_tp": tp} for tp in sizes if tp > prefill.gpus_per_replica),
            lambda trial: f"Give each prefill replica {trial.started.deployment.prefill_tp} GPUs",
        )

    def _spread(self, trial: BatchTrial) -> str:
        new, formats = trial.started.deployment, self._formats(trial)
        return f"Spread it over {new.gpus_per_replica} x {new.hardware.name}" + (f" with {formats}" if formats else "")

    def larger_hardware(self, changes: dict[str, Any]) -> Remedy | None:
        hardware = self.deployment.hardware
        if hardware.stack == "cpu":
            sizes = ({"memory_gb": gb} | changes for gb in upgrades.larger_ram_sizes_gb(hardware))
            return self.first("hardware", sizes, lambda trial: f"Use {trial.started.deployment.memory_gb:g} GB of RAM")
        return self._first_machine("hardware", upgrades.with_more_memory(hardware), changes)

    def _first_machine(self, kind: str, machines: list[Hardware], changes: dict[str, Any]) -> Remedy | None:
        def words(trial: BatchTrial) -> str:
            new, formats = trial.started.deployment.hardware, self._formats(trial)
            cards = f" ({new.count} x {new.name})" if new.instance else ""
            return f"Use {new.label}{cards}" + (f" with {formats}" if formats else "")

        same = {"engine": self.deployment.engine}
        try:
            weights_gib = self.deployment.replace(**changes).stored.total_bytes / units.GIB
        except InferplanError:  # a prefill pool may have no kernels for the format
            return None
        roomy = (m for m in machines if m.memory_gib * (m.count or 1) > weights_gib or self.deployment.gpu_layers)
        return self.first(kind, (_NEW_MACHINE | same | {"hardware": machine} | changes for machine in roomy), words)

    def fewer_sequences(self) -> Remedy | None:
        most = self.trial.max_sequences
        if not 0 < most < self.shape.batch:
            return None
        limit = -(-most // self.deployment.attention_dp)
        words = f"Run {units.plural(most, 'sequence')} at a time"
        return self.first("sequences", [{"max_num_seqs": limit}], lambda _: words, replace(self.shape, batch=most))

    def shorter_context(self) -> Remedy | None:
        """The longest sequences that fit."""
        cut_to = self.shape.cut_to
        most = self.shape.tokens - 1
        if not self.deployment.stack.engine.local:
            most = min(most, self.deployment.max_model_len or self.deployment.model.max_context)
        lengths = range(min(most, units.MAX_TOKENS) // 64 * 64, _SHORTEST_USEFUL_TOKENS - 1, -64)
        index = bisect_left(lengths, True, key=lambda n: self.attempt({"max_model_len": n}, cut_to(n)) is not None)
        if index == len(lengths):
            return None
        tokens = lengths[index]
        words = f"Shorten the context to {tokens:,} tokens"
        return self.first("context", [{"max_model_len": tokens}], lambda _: words, cut_to(tokens))
