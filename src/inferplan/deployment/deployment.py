"""A model on hardware under an engine, with every setting checked."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from inferplan import checks, units
from inferplan.deployment.census import Census, census_of
from inferplan.deployment.layout import choose_layout
from inferplan.deployment.stack import Stack, choose_stack
from inferplan.errors import InferplanError
from inferplan.files import PathLike
from inferplan.hardware import Hardware, load_hardware
from inferplan.models import Model, Weights, load_model, weights_of
from inferplan.models.model import Stored
from inferplan.profiles import Profile, load_profile
from inferplan.records import Record

BATCHING = ("continuous", "static")
REUSE = ("off", "prefix", "blend", "blend-first-miss")
ROUTERS = ("round-robin", "random", "least-loaded", "cache-aware")
MAX_SEQUENCES = 100_000

_Number = TypeVar("_Number", int, float)


@dataclass(frozen=True, init=False, repr=False)
class Deployment(Record):
    """A model on hardware under an engine. A setting left as None gets what the engine or the catalog would use.

    The engine, the formats and the layout are filled in here. Settings that depend on the workload, such as
    `max_model_len`, stay None until an answer fills them in.
    """

    model: Model
    hardware: Hardware
    engine: str
    engine_version: str
    backend: str
    weights: str
    weights_gib: float | None
    kv: str
    tp: int
    pp: int
    ep: int
    attention_dp: int
    replicas: int
    memory_gb: float | None
    memory_fraction: float | None
    kv_tokens: int | None
    max_model_len: int | None
    max_num_seqs: int | None
    max_batched_tokens: int | None
    batching: str
    gpu_layers: int | None
    cpu_moe_layers: int
    host_bandwidth_gb_s: float | None
    micro_batch: int | None
    flash_attention: bool
    reuse: str
    recompute_share: float
    ram_cache_gib: float
    ram_cache_gb_s: float | None
    disk_cache_gib: float
    disk_cache_gb_s: float
    router: str
    usd_per_hour: float | None
    profile: Profile | None
    _stated: dict[str, Any] = field(init=False, compare=False)
    _stack: Stack = field(init=False, compare=False)

    def __init__(
        self,
        model: Model | PathLike,
        hardware: Hardware | PathLike,
        *,
        engine: str | None = None,
        engine_version: str | None = None,
        backend: str | None = None,
        weights: str | None = None,
        weights_gib: float | None = None,
        kv: str | None = None,
        tp: int | None = None,
        pp: int | None = None,
        ep: int = 1,
        attention_dp: int = 1,
        replicas: int | None = None,
        memory_gb: float | None = None,
        memory_fraction: float | None = None,
        kv_tokens: int | str | None = None,
        max_model_len: int | str | None = None,
        max_num_seqs: int | None = None,
        max_batched_tokens: int | str | None = None,
        batching: str = "continuous",
        gpu_layers: int | None = None,
        cpu_moe_layers: int = 0,
        host_bandwidth_gb_s: float | None = None,
        micro_batch: int | str | None = None,
        flash_attention: bool = True,
        reuse: str = "prefix",
        recompute_share: float = 0.15,
        ram_cache_gib: float = 0.0,
        ram_cache_gb_s: float | None = None,
        disk_cache_gib: float = 0.0,
        disk_cache_gb_s: float = 4.8,
        router: str = "least-loaded",
        usd_per_hour: float | None = None,
        profile: Profile | PathLike | None = None,
    ) -> None:
        stated = {name: value for name, value in locals().items() if name != "self"}
        stated["model"] = model = load_model(model)
        stated["hardware"] = hardware = load_hardware(hardware)
        stated["profile"] = None if profile is None else load_profile(profile)
        settings = stated | _checked(stated)
        if settings["memory_gb"] is not None:
            hardware = hardware.with_memory(settings["memory_gb"])
        stack = choose_stack(
            model,
            hardware,
            engine=engine,
            engine_version=engine_version,
            backend=backend,
            weights=weights,
            kv=kv,
            offloads=gpu_layers is not None or settings["cpu_moe_layers"] > 0,
            flash_attention=flash_attention,
        )
        layout = choose_layout(
            model, hardware, stack.engine, tp=tp, pp=pp, ep=ep, attention_dp=attention_dp, replicas=replicas
        )
        vars(self).update(
            settings | vars(layout),
            hardware=hardware,
            engine=stack.engine.name,
            engine_version=stack.engine.version,
            backend=stack.backend,
            weights=stack.weights.name,
            kv=stack.kv.name,
            _stated=stated,
            _stack=stack,
        )
        self._check_engine_settings()

    def replace(self, **changes: Any) -> "Deployment":
        """A copy with some arguments changed. Whatever was left to the defaults is chosen afresh."""
        return Deployment(**self._stated | changes)

    @property
    def stack(self) -> Stack:
        return self._stack

    @property
    def stated(self) -> dict[str, Any]:
        """The keyword arguments that were given a value other than their default."""
        defaults = Deployment.__init__.__kwdefaults__ or {}
        return {name: self._stated[name] for name, default in defaults.items() if self._stated[name] != default}

    @cached_property
    def stored(self) -> Weights:
        """The bytes and format of each part of the model."""
        size_bytes = None if self.weights_gib is None else self.weights_gib * units.GIB
        return weights_of(self.model, self.weights, size_bytes, gguf=self.engine == "llama.cpp")

    @property
    def dense_parts(self) -> tuple[Stored, ...]:
        """The parts of the layers that every token passes."""
        return self.stored.attention, self.stored.recurrent, self.stored.mlp, self.stored.other

    @cached_property
    def parameters_per_token(self) -> float:
        """The weights that each token is multiplied by in the layers."""
        routed = self.stored.experts.parameters * self.census.experts_per_token / self.census.experts
        return routed + sum(part.parameters for part in self.dense_parts)

    @cached_property
    def census(self) -> Census:
        return census_of(self.model)

    @property
    def gpus_per_replica(self) -> int:
        return self.tp * self.pp * self.attention_dp

    @property
    def gpus(self) -> int:
        return self.gpus_per_replica * self.replicas

    @property
    def machines(self) -> int:
        """How many of `hardware` are paid for: whole machines, or single GPUs of a bare card."""
        if self.hardware.count is None:
            return self.gpus
        return -(-self.replicas // (self.hardware.count // self.gpus_per_replica))

    @property
    def hourly_usd(self) -> float | None:
        """The price of the whole deployment: `usd_per_hour` if given, or else the catalog's, if it has one."""
        if self.usd_per_hour is not None or self.hardware.usd_per_hour is None:
            return self.usd_per_hour
        return self.hardware.usd_per_hour * self.machines

    @property
    def notes(self) -> tuple[str, ...]:
        """What was assumed where the user was silent."""
        idle = self.machines * (self.hardware.count or 1) - self.gpus
        unused = [f"The layout leaves {units.plural(idle, 'GPU')} idle but paid for."] if idle else []
        return (*self.model.notes, *self.hardware.notes, *self._stack.notes, *unused)

    @property
    def warnings(self) -> tuple[str, ...]:
        """Reasons to doubt an answer."""
        misuse = self.profile.warnings_for(self.hardware.name, self.engine) if self.profile else ()
        return (*self.model.warnings, *self._stack.warnings, *misuse)

    @property
    def setup(self) -> str:
        """What a calibration has to share with this deployment, beside the hardware and the engine, to vouch for it."""
        sizes = {"tp": self.tp, "pp": self.pp, "ep": self.ep, "attention_dp": self.attention_dp}
        return " ".join([self.model.name, self.weights, *(f"{name}={n}" for name, n in sizes.items() if n > 1)])

    def describe(self) -> str:
        """One line: the model, the hardware, the engine, the formats and any parallelism."""
        sizes = {"tp": self.tp, "pp": self.pp, "ep": self.ep, "attention_dp": self.attention_dp}
        parts = [self._stack.engine.title, f"{self.weights} weights", f"{self.kv} cache"]
        parts += [f"{name}={size}" for name, size in sizes.items() if size > 1]
        parts += [f"{self.replicas:,} replicas"] if self.replicas > 1 else []
        machines = f"{self.machines:,} x " if self.machines > 1 else ""
        return f"{self.model.name} on {machines}{self.hardware.label} ({', '.join(parts)})"

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"gpus": self.gpus, "machines": self.machines, "usd_per_hour": self.hourly_usd}

    def __repr__(self) -> str:
        stated = "".join(f", {name}={value!r}" for name, value in self.stated.items())
        return f"Deployment({self.model.name!r}, {self.hardware.label!r}{stated})"

    def _check_engine_settings(self) -> None:
        engine = self._stack.engine
        offload = [name for name in ("gpu_layers", "cpu_moe_layers") if name in self.stated]
        if offload and engine.name != "llama.cpp":
            raise InferplanError(f"{offload[0]} is a setting of llama.cpp, not of {engine.title}", argument=offload[0])
        if self.micro_batch is not None and not engine.local:
            raise InferplanError(
                f"micro_batch is a setting of llama.cpp and MLX; {engine.title} has max_batched_tokens",
                argument="micro_batch",
            )
        if not self.flash_attention and not engine.local:
            raise InferplanError(f"{engine.title} always uses flash attention", argument="flash_attention")
        if self.cpu_moe_layers and not any(layer.experts for layer in self.model.layers):
            raise InferplanError(
                f"cpu_moe_layers needs a model with experts, and {self.model.name} has none; use gpu_layers",
                argument="cpu_moe_layers",
            )


def _checked(stated: dict[str, Any]) -> dict[str, Any]:
    """The settings that can be checked on their own, in their proper types."""

    def needed(
        check: Callable[[str, object, _Number, _Number], _Number], name: str, low: _Number, high: _Number
    ) -> None:
        checked[name] = check(name, stated[name], low, high)

    def optional(
        check: Callable[[str, object, _Number, _Number], _Number], name: str, low: _Number, high: _Number
    ) -> None:
        if stated[name] is not None:
            needed(check, name, low, high)

    checked: dict[str, Any] = {
        name: checks.one_of(name, stated[name], choices)
        for name, choices in (("batching", BATCHING), ("reuse", REUSE), ("router", ROUTERS))
    }
    optional(checks.real, "weights_gib", 0.001, 100_000.0)
    optional(checks.real, "memory_gb", 0.1, 100_000.0)
    optional(checks.real, "memory_fraction", 0.01, 1.0)
    optional(units.tokens, "kv_tokens", 1, 10**10)
    optional(units.tokens, "max_model_len", 2, units.MAX_TOKENS)
    optional(checks.whole, "max_num_seqs", 1, MAX_SEQUENCES)
    optional(units.tokens, "max_batched_tokens", 1, units.MAX_TOKENS)
    optional(checks.whole, "gpu_layers", 0, 10_000)
    needed(checks.whole, "cpu_moe_layers", 0, 10_000)
    optional(checks.real, "host_bandwidth_gb_s", 1.0, 100_000.0)
    optional(units.tokens, "micro_batch", 1, units.MAX_TOKENS)
    needed(checks.real, "recompute_share", 0.0, 1.0)
    needed(checks.real, "ram_cache_gib", 0.0, 1e7)
    optional(checks.real, "ram_cache_gb_s", 0.001, 100_000.0)
    needed(checks.real, "disk_cache_gib", 0.0, 1e9)
    needed(checks.real, "disk_cache_gb_s", 0.001, 100_000.0)
    optional(checks.real, "usd_per_hour", 0.0, 1e8)
    if not isinstance(stated["flash_attention"], bool):
        raise InferplanError(
            f"flash_attention must be True or False, not {checks.quoted(stated['flash_attention'])}",
            argument="flash_attention",
        )
    return checked
