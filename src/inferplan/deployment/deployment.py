"""A model on hardware under an engine, with every setting checked."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from inspect import Parameter, Signature
from typing import Any

from inferplan import settings, units
from inferplan.deployment import caveats, prefill
from inferplan.deployment.engine_settings import check_engine_settings
from inferplan.deployment.layer_counts import LayerCounts, count_layers
from inferplan.deployment.layout import Layout, choose_layout, cuts_blocks, gpus_per_machine
from inferplan.deployment.origin import Origin
from inferplan.deployment.placement import Replicas, machines_for
from inferplan.deployment.speculation import Speculation, choose_speculation, load_draft_model
from inferplan.deployment.stack import Stack, check_layout, choose_stack
from inferplan.engines.checkpoints import has_fp8_blocks
from inferplan.errors import InferplanError
from inferplan.files import PathLike
from inferplan.hardware import Hardware, load_hardware
from inferplan.hardware.ages import price_warnings
from inferplan.hardware.topology import Topology, topology_of
from inferplan.models import Model, Weights, load_model, ollama, weights_of
from inferplan.models.model import Stored
from inferplan.notes import Note, setting
from inferplan.profiles import Profile, load_profile
from inferplan.records import Record

DEFAULTS = {each.key: each.default for each in settings.DEPLOYMENT}
BATCHING, REUSE, ROUTERS = (each.choices for each in settings.pick("batching", "reuse", "router"))

_OF_THE_STACK = ("engine", "engine_version", "backend", "weights", "kv", "flash_attention", "speculative")
_OF_THE_LAYOUT = ("tp", "pp", "ep", "attention_dp", "replicas")
_OF_SPECULATION = tuple(each.key for each in settings.in_groups("speculation"))


@dataclass(frozen=True, init=False, repr=False)
class Deployment(Record):
    """A model on hardware under an engine. A setting left as None gets what the engine or the catalog would use.

    Its keyword arguments are rows of the settings table. The engine, the formats and the layout are filled in here.
    Settings that depend on the workload, such as `max_model_len`, stay None until an answer fills them in.
    With `prefill_replicas`, the plain layout and limits are those of the decode replicas.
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
    network_gb_s: float | None
    prefill_replicas: int
    prefill_tp: int | None
    prefill_pp: int | None
    prefill_ep: int
    prefill_attention_dp: int
    prefill_batched_tokens: int | None
    prefill_hardware: Hardware | None
    memory_gb: float | None
    memory_fraction: float | None
    kv_tokens: int | None
    max_model_len: int | None
    max_num_seqs: int | None
    max_batched_tokens: int | None
    batching: str
    async_scheduling: bool | None
    speculative: str | None
    speculative_tokens: int | None
    draft_model: Model | None
    acceptance_length: float | None
    text_kind: str | None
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
    _origin: Origin | None = field(default=None, init=False, compare=False)
    _stack: Stack = field(init=False, compare=False)
    _speculation: Speculation | None = field(init=False)
    _prefill: "Deployment | None" = field(init=False, compare=False)

    def __init__(self, model: Model | PathLike, hardware: Hardware | PathLike, **arguments: Any) -> None:
        if unknown := arguments.keys() - DEFAULTS.keys():
            raise TypeError(f"Deployment() got an unexpected keyword argument {min(unknown)!r}")
        model, hardware = load_model(model), load_hardware(hardware)
        stated: dict[str, Any] = DEFAULTS | arguments | {"model": model, "hardware": hardware}
        if stated["speculative"] == "off":
            stated["speculative"] = None
        if stated["profile"] is not None:
            stated["profile"] = load_profile(stated["profile"])
        if stated["draft_model"] is not None:
            stated["draft_model"] = load_draft_model(stated["draft_model"])
        if stated["prefill_hardware"] is not None:
            stated["prefill_hardware"] = prefill.load_own_hardware(stated["prefill_hardware"])
        if stated["prefill_replicas"] and stated["replicas"] == 0:
            raise InferplanError(
                f"a prefill pool needs a decode pool to hand over to: set {setting('replicas')} to 1 or more",
                argument="replicas",
            )
        values = stated | {each.key: each.check(stated[each.key]) for each in settings.DEPLOYMENT}
        if values["memory_gb"] is not None:
            hardware = hardware.with_memory(values["memory_gb"])
        offloads = values["gpu_layers"] is not None or values["cpu_moe_layers"] > 0
        stack = choose_stack(model, hardware, offloads=offloads, **{key: values[key] for key in _OF_THE_STACK})
        layout_with = partial(
            choose_layout,
            model,
            hardware,
            stack.engine,
            weights_gib=values["weights_gib"] or model.parameters * stack.weights.bits / 8 / units.GIB,
            has_network=bool(values["network_gb_s"] or hardware.network_gb_s),
            **{key: values[key] for key in _OF_THE_LAYOUT},
        )
        layout = layout_with()
        if values["prefill_replicas"] and values["pp"] is None and not stack.engine.local and layout.pp > 1:
            try:
                check_layout(stack, model, hardware, layout, values["speculative"], "decode", layout.pp)
            except InferplanError:  # the user asked for no pipeline
                layout = layout_with(pp=1)
        check_layout(stack, model, hardware, layout, values["speculative"])
        speculation = choose_speculation(model, stack.engine, **{key: values[key] for key in _OF_SPECULATION})
        if speculation:
            values |= {"speculative_tokens": speculation.tokens, "acceptance_length": speculation.acceptance_length}
        vars(self).update(
            values | vars(layout),
            hardware=hardware,
            engine=stack.engine.name,
            engine_version=stack.engine.version,
            backend=stack.backend,
            weights=stack.weights.name,
            kv=stack.kv.name,
            _stated=stated,
            _stack=stack,
            _speculation=speculation,
            _prefill=None,
        )
        check_engine_settings(self)
        if self.prefill_replicas:
            self._add_prefill_pool()
        else:
            prefill.check_unused(self.stated)

    def _add_prefill_pool(self) -> None:
        """Unless told how many, decode replicas take what the prefill ones leave of the GPUs that were named."""
        hardware = self.prefill_hardware or self._stated["hardware"]
        arguments = prefill.prefill_arguments(self, hardware)
        try:
            pool = Deployment(self.model, hardware, **arguments)
        except InferplanError as error:
            raise prefill.refusal(error) from None
        prefill.check_hand_off(self, pool)
        vars(self).update(_prefill=pool, prefill_tp=pool.tp, prefill_pp=pool.pp)
        if self._stated["replicas"] is None and pool.hardware == self.hardware:
            vars(self)["replicas"] = max(1, ((self.hardware.count or 1) - pool.gpus) // self.gpus_per_replica)

    def replace(self, **changes: Any) -> "Deployment":
        """A copy with some arguments changed. Whatever was left to the defaults is chosen afresh."""
        return Deployment(**self._stated | changes)._started_by(self._origin)

    @classmethod
    def from_command(cls, text: str, hardware: Hardware | PathLike, **arguments: Any) -> "Deployment":
        """What a launch command of vLLM, SGLang or llama-server starts. It is parsed, and never run or expanded.

        Keyword arguments, `model` among them, take the place of what the command says.
        """
        from inferplan.deployment.command import deployment_of

        return deployment_of(text, load_hardware(hardware), arguments)

    def _started_by(self, origin: Origin | None) -> "Deployment":
        """Marks a deployment that has just been made."""
        vars(self)["_origin"] = origin
        return self

    @property
    def origin(self) -> Origin | None:
        return self._origin

    @property
    def stack(self) -> Stack:
        return self._stack

    @property
    def speculation(self) -> Speculation | None:
        return self._speculation

    @property
    def prefill_pool(self) -> "Deployment | None":
        """The prefill replicas, as a deployment of their own."""
        return self._prefill

    @cached_property
    def topology(self) -> Topology:
        return topology_of(self.hardware, self.network_gb_s)

    def without_speculation(self) -> "Deployment":
        return self.replace(**dict.fromkeys(_OF_SPECULATION))

    @property
    def overlaps(self) -> bool:
        """Whether the host plans the next step while the GPU runs one."""
        if self.async_scheduling is not None:
            return self.async_scheduling
        engine = self._stack.engine
        return engine.overlap and (self.pp == 1 or engine.overlaps_pipelines) and not self._stack.quirks.stops_overlap

    @property
    def most_sequences(self) -> int:
        """The engine's own limit on `max_num_seqs`."""
        engine = self._stack.engine
        is_serial = self._stack.quirks.one_at_a_time or (engine.pulls_tags and ollama.is_serial(self.model))
        return 1 if is_serial else engine.most_sequences or units.MAX_TOKENS

    @property
    def sequence_limit(self) -> int | None:
        """`max_num_seqs`, or the lower default that the engine has when it speculates."""
        requests = self._stack.quirks.default_requests
        return self.max_num_seqs or (requests and max(1, requests // self.attention_dp))

    @property
    def calibrated_as(self) -> tuple[str, str]:
        """The engine and version that a profile has to name. A profile of llama.cpp holds for Ollama too."""
        core = self._stack.engine.core
        wrapped = core != self.engine and self.profile and self.profile.engine == core
        return (core, "") if wrapped else (self.engine, self.engine_version)

    @property
    def caches_prefixes(self) -> bool:
        """LMCache's in-process blending, which `blend-first-miss` stands for, needs the engine's own cache off."""
        return self.reuse in ("prefix", "blend")

    @property
    def stated(self) -> dict[str, Any]:
        """The keyword arguments that were given a value other than their default."""
        return {name: self._stated[name] for name, default in DEFAULTS.items() if self._stated[name] != default}

    @cached_property
    def stored(self) -> Weights:
        """The bytes and format of each part of the model."""
        if self._stack.engine.pulls_tags and self.weights_gib is None:
            return ollama.weights_in_library(self.model, self.weights)
        size_bytes = None if self.weights_gib is None else self.weights_gib * units.GIB
        return weights_of(self.model, self.weights, size_bytes, gguf=self._stack.engine.reads_gguf)

    @property
    def dense_parts(self) -> tuple[Stored, ...]:
        """The parts of the layers that every token passes."""
        return self.stored.attention, self.stored.recurrent, self.stored.mlp, self.stored.other

    @cached_property
    def parameters_per_token(self) -> float:
        """The weights that each token is multiplied by in the layers."""
        routed = self.stored.experts.parameters * self.layer_counts.experts_per_token / self.layer_counts.experts
        return routed + sum(part.parameters for part in self.dense_parts)

    @cached_property
    def layer_counts(self) -> LayerCounts:
        return count_layers(self.model)

    @cached_property
    def cuts_blocks(self) -> bool:
        """Whether this layout would cut through the blocks of an FP8 checkpoint that has them."""
        layout = Layout(self.tp, self.pp, self.ep, self.attention_dp, self.replicas)
        return cuts_blocks(self.model, self._stack.engine, layout)

    @property
    def cuts_own_blocks(self) -> bool:
        own = self.weights == self.model.checkpoint.format == "fp8"
        return own and has_fp8_blocks(self.model.hub_id) and self.cuts_blocks

    @property
    def gpus_per_replica(self) -> int:
        return self.tp * self.pp * self.attention_dp

    @property
    def machines_per_replica(self) -> int:
        return -(-self.gpus_per_replica // gpus_per_machine(self.hardware, self._stack.engine))

    @property
    def gpus(self) -> int:
        return self.gpus_per_replica * self.replicas + (self._prefill.gpus if self._prefill else 0)

    @property
    def machines(self) -> int:
        """How many are paid for: whole machines, or single GPUs of a bare card."""
        return sum(hardware.machines * count for hardware, count in self.bought)

    @property
    def paid_gpus(self) -> int:
        return sum((hardware.count or 1) * count for hardware, count in self.bought)

    @property
    def hourly_usd(self) -> float | None:
        """The price of the whole deployment: `usd_per_hour` if given, or else the catalog's, if it has one."""
        if self.usd_per_hour is not None or any(hardware.usd_per_hour is None for hardware, _ in self.bought):
            return self.usd_per_hour
        return sum((hardware.usd_per_hour or 0) * count for hardware, count in self.bought)

    @property
    def price_warnings(self) -> tuple[Note, ...]:
        """For answers that show a cost."""
        listed = self.bought if self.usd_per_hour is None else []
        return tuple(warning for hardware, _ in listed for warning in price_warnings(hardware))

    @cached_property
    def bought(self) -> list[tuple[Hardware, int]]:
        """How many of each hardware. Pools on the same hardware share machines."""
        pools: dict[Hardware, list[Replicas]] = {}
        for pool in filter(None, (self, self._prefill)):
            pools.setdefault(pool.hardware, []).append(Replicas(pool.replicas, pool.gpus_per_replica))
        return [(hardware, self._units_of(hardware, its)) for hardware, its in pools.items()]

    def _units_of(self, hardware: Hardware, pools: list[Replicas]) -> int:
        if hardware.count is None:
            return sum(pool.count * pool.gpus_each for pool in pools)
        each = gpus_per_machine(hardware, self._stack.engine)
        return -(-machines_for(each, pools) * each // hardware.count)

    @property
    def spans_network(self) -> bool:
        """Whether a replica's own steps wait for the network."""
        return not self._stack.engine.local and self.gpus_per_replica > self.topology.domain_gpus

    @property
    def hands_off_over_network(self) -> bool:
        """False without pools, and where both are within one machine or rack."""
        return bool(self._prefill and (len(self.bought) > 1 or self.gpus > self.topology.domain_gpus))

    @property
    def notes(self) -> tuple[str, ...]:
        """What was assumed where the user was silent."""
        return caveats.notes_of(self)

    @property
    def warnings(self) -> tuple[str, ...]:
        """Reasons to doubt an answer."""
        return caveats.warnings_of(self)

    @property
    def setup(self) -> str:
        """What a calibration has to share with this deployment, beside the hardware and the engine, to vouch for it."""
        words = [self.model.name, self.weights, *self._layout_words()]
        words += ["prefill", *self._prefill._layout_words()] if self._prefill else []
        if self._speculation:
            words.append(f"{self.draft_model.name if self.draft_model else self.speculative}={self.speculative_tokens}")
        return " ".join(words)

    def describe(self) -> str:
        """One line: the model, the hardware, the engine, the formats, and any parallelism or speculation."""
        parts = [self._stack.engine.title, f"{self.weights} weights", f"{self.kv} cache"]
        if self._prefill:
            parts += [self._prefill._pool_text("prefill"), self._pool_text("decode")]
        else:
            parts += self._layout_words() + [f"{self.replicas:,} replicas"] * (self.replicas > 1)
        parts += [self._speculation.describe()] if self._speculation else []
        return f"{self.model.name} on {self.describe_hardware()} ({', '.join(parts)})"

    def describe_hardware(self) -> str:
        return " and ".join(f"{count:,} x " * (count > 1) + each.label for each, count in reversed(self.bought))

    def _layout_words(self) -> list[str]:
        return [f"{key}={size}" for key in ("tp", "pp", "ep", "attention_dp") if (size := getattr(self, key)) > 1]

    def _pool_text(self, role: str) -> str:
        return " ".join([f"{self.replicas:,} {role}", *self._layout_words()])

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"gpus": self.gpus, "machines": self.machines, "usd_per_hour": self.hourly_usd}

    def __repr__(self) -> str:
        shown = self.stated | ({"draft_model": self.draft_model.name} if self.draft_model else {})
        shown |= {"prefill_hardware": self.prefill_hardware.label} if self.prefill_hardware else {}
        stated = "".join(f", {name}={value!r}" for name, value in shown.items())
        return f"Deployment({self.model.name!r}, {self.hardware.label!r}{stated})"


# For help(), notebooks and editors, which would otherwise show only **arguments.
Deployment.__signature__ = Signature(  # type: ignore[attr-defined]
    [
        *(Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in ("model", "hardware")),
        *(Parameter(key, Parameter.KEYWORD_ONLY, default=default) for key, default in DEFAULTS.items()),
    ]
)
