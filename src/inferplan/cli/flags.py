"""The flags that commands share. Each is the library's argument of that name; None leaves the library's default."""

from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple

from inferplan.cli.spelling import as_flags, flag
from inferplan.errors import InferplanError

if TYPE_CHECKING:
    from inferplan.deployment import Deployment
    from inferplan.hardware import Hardware
    from inferplan.workloads import SLO, Workload

HARDWARE, ENGINE, LAYOUT, LIMITS = "Hardware", "Engine and formats", "Parallelism", "Memory and batch limits"
LOCAL, CACHING, LOAD, TRACE = "llama.cpp and MLX", "Caching and routing", "Load", "Traces"
SHARING, TARGET, OUTPUT = "What prompts share", "Latency target", "Output"


class Spec(NamedTuple):
    """How a parameter appears on the command line."""

    panel: str
    metavar: str
    help: str
    names: tuple[str, ...] = ()
    positional: bool = False


def option(panel: str | None, metavar: str, help: str, *names: str) -> Spec:
    """A flag, for use in `Annotated`. Without `names` it is named after its parameter. A list can be repeated."""
    return Spec(panel or "Options", metavar, help, names)


def argument(metavar: str, help: str) -> Spec:
    """A positional argument, for use in `Annotated`. A list takes all that are given."""
    return Spec("Arguments", metavar, help, positional=True)


ModelName = Annotated[str, argument("MODEL", "A catalog name, Hugging Face id, folder, config.json or .gguf file.")]
Json = Annotated[bool, option(OUTPUT, "", "Print the result as JSON, and nothing else.", "--json")]


class Only:
    """Takes just these of a group's flags: `Annotated[WorkloadFlags, Only("input_tokens", "output_tokens")]`."""

    def __init__(self, *names: str) -> None:
        self.names = names

    def keeps(self, name: str) -> bool:
        return name in self.names


class Without(Only):
    """Takes all of a group's flags but these."""

    def keeps(self, name: str) -> bool:
        return name not in self.names


class Flags:
    """A group of flags, as a dataclass. A command takes them all through one parameter of the group's type."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def stated(self, *names: str) -> dict[str, Any]:
        """The flags that the user gave, among `names` if there are any, as keyword arguments."""
        return {name: value for name, value in vars(self).items() if value is not None and name in (names or [name])}


@dataclass(frozen=True, eq=False, repr=False)
class HardwareFlags(Flags):
    """Which machine, by name or by its figures."""

    hardware: Annotated[
        list[str] | None,
        option(
            HARDWARE,
            "NAME",
            "A card (h100, 'RTX 4090'), several (4xl40s), an instance (g6e.xlarge), a Mac (m4-pro-24gb, or mac-24gb "
            "for every chip of that size), a .toml file, "
            "'this' for this machine, or 'custom' with the next three flags.",
            "--on",
            "--hardware",
        ),
    ] = None
    memory_gb: Annotated[float | None, option(HARDWARE, "GIB", "Memory of each device, such as a Mac's RAM.")] = None
    bandwidth_gb_s: Annotated[float | None, option(HARDWARE, "GB/S", "Memory bandwidth of each device.")] = None
    tflops_16: Annotated[float | None, option(HARDWARE, "TFLOPS", "Dense 16-bit rate of each device.")] = None
    tflops_8: Annotated[float | None, option(HARDWARE, "TFLOPS", "Dense FP8 rate, if it has FP8 units.")] = None
    stack: Annotated[str | None, option(HARDWARE, "NAME", "Of custom hardware: cuda, rocm, metal or cpu.")] = None

    def machines(self) -> list["Hardware"]:
        """Each `--on`, with the figures that other flags give it."""
        from inferplan.cli.custom import described

        if not self.hardware:
            raise InferplanError("give the hardware, such as --on h100, --on g6e.xlarge or --on this")
        figures = self.stated("memory_gb", "bandwidth_gb_s", "tflops_16", "tflops_8", "stack")
        return [machine for name in self.hardware for machine in described(name, figures)]

    def machine(self) -> "Hardware":
        if len(self.hardware or ()) > 1:
            raise InferplanError("this command takes one --on; 'inferplan estimate' compares several")
        first, *others = self.machines()
        if others:
            raise InferplanError(f"name the Mac's chip: {', '.join(mac.label for mac in (first, *others))}")
        return first


@dataclass(frozen=True, eq=False, repr=False)
class DeploymentFlags(HardwareFlags):
    """The hardware, and the keyword arguments of Deployment."""

    usd_per_hour: Annotated[float | None, option(HARDWARE, "USD", "Your own price for the whole deployment.")] = None
    engine: Annotated[str | None, option(ENGINE, "NAME", "vllm, sglang, trtllm, llama.cpp (or ollama), mlx.")] = None
    engine_version: Annotated[str | None, option(ENGINE, "X.Y", "Default: the newest known.")] = None
    backend: Annotated[str | None, option(ENGINE, "NAME", "Of llama.cpp: cuda, rocm, vulkan, metal or cpu.")] = None
    weights: Annotated[str | None, option(ENGINE, "FORMAT", "bf16, fp8, int4, nvfp4, q4_k_m, mlx-4bit, ...")] = None
    weights_gib: Annotated[float | None, option(ENGINE, "GIB", "The checkpoint's size, if you know it.")] = None
    kv: Annotated[str | None, option(ENGINE, "FORMAT", "Of the KV cache: bf16, fp8, q8_0, q4_0, ...")] = None
    profile: Annotated[str | None, option(ENGINE, "FILE", "A profile from 'inferplan calibrate'.")] = None
    tp: Annotated[int | None, option(LAYOUT, "N", "Tensor parallelism: GPUs that share each layer.")] = None
    pp: Annotated[int | None, option(LAYOUT, "N", "Pipeline parallelism: groups of layers in a row.")] = None
    ep: Annotated[int | None, option(LAYOUT, "N", "Expert parallelism.")] = None
    attention_dp: Annotated[int | None, option(LAYOUT, "N", "Data parallelism for attention alone.")] = None
    replicas: Annotated[int | None, option(LAYOUT, "N", "Copies of the model behind one router.")] = None
    memory_fraction: Annotated[float | None, option(LIMITS, "SHARE", "Of the memory, for the engine: 0 to 1.")] = None
    kv_tokens: Annotated[str | None, option(LIMITS, "N", "One replica's KV pool, from its start-up log.")] = None
    max_model_len: Annotated[str | None, option(LIMITS, "N", "The context. Default: what the requests need.")] = None
    max_num_seqs: Annotated[int | None, option(LIMITS, "N", "The most sequences in a batch.")] = None
    max_batched_tokens: Annotated[str | None, option(LIMITS, "N", "The most tokens in a step.")] = None
    batching: Annotated[str | None, option(LIMITS, "MODE", "continuous (the default) or static.")] = None
    gpu_layers: Annotated[int | None, option(LOCAL, "N", "Layers on the GPU, the rest in RAM. Default: all.")] = None
    cpu_moe_layers: Annotated[int | None, option(LOCAL, "N", "Layers whose experts stay in RAM.")] = None
    host_bandwidth_gb_s: Annotated[float | None, option(LOCAL, "GB/S", "Of the RAM that layers run from.")] = None
    micro_batch: Annotated[str | None, option(LOCAL, "N", "Prompt tokens in one pass.")] = None
    flash_attention: Annotated[
        bool | None, option(LOCAL, "", "Default: on.", "--flash-attention", "--no-flash-attention")
    ] = None
    reuse: Annotated[str | None, option(CACHING, "RULE", "off, prefix (the default), blend, blend-first-miss.")] = None
    recompute_share: Annotated[float | None, option(CACHING, "SHARE", "Of blended tokens. Default: 0.15.")] = None
    ram_cache_gib: Annotated[float | None, option(CACHING, "GIB", "A cache in RAM, for each replica.")] = None
    ram_cache_gb_s: Annotated[float | None, option(CACHING, "GB/S", "How fast that loads. Default: by PCIe.")] = None
    disk_cache_gib: Annotated[float | None, option(CACHING, "GIB", "A cache on disk, for each replica.")] = None
    disk_cache_gb_s: Annotated[float | None, option(CACHING, "GB/S", "How fast that loads. Default: 4.8.")] = None
    router: Annotated[
        str | None, option(CACHING, "NAME", "round-robin, random, least-loaded (the default) or cache-aware.")
    ] = None

    def arguments(self) -> dict[str, Any]:
        """The stated keyword arguments of Deployment. The rest describe the hardware."""
        return {name: value for name, value in self.stated().items() if name not in vars(HardwareFlags())}

    def deployment(self, model: str) -> "Deployment":
        from inferplan.deployment import Deployment

        return Deployment(model, self.machine(), **self.arguments())


_TRACE_ONLY = ("columns", "time_unit", "speed", "start_s", "duration_s", "spread_ticks")
_PACE = ("rate", "users", "requests", "think_s", "seed")


@dataclass(frozen=True, eq=False, repr=False)
class WorkloadFlags(Flags):
    """A load made up from lengths, or a preset, or a trace."""

    input_tokens: Annotated[
        str | None, option(LOAD, "N", "Tokens in a prompt: 8k or 8,192. Default: 1,000.", "--input", "--input-tokens")
    ] = None
    output_tokens: Annotated[
        str | None, option(LOAD, "N", "Tokens in an answer. Default: 250.", "--output", "--output-tokens")
    ] = None
    rate: Annotated[float | None, option(LOAD, "PER_S", "Requests a second.")] = None
    users: Annotated[str | None, option(LOAD, "N", "Users who each wait for an answer, then ask again.")] = None
    think_s: Annotated[float | None, option(LOAD, "S", "A user's pause before asking again. Default: 0.")] = None
    requests: Annotated[str | None, option(LOAD, "N", "How many in all: 500 or 2m. Alone, a job sent at once.")] = None
    preset: Annotated[str | None, option(LOAD, "NAME", "Typical traffic: chat, code, rag or agent.")] = None
    spread: Annotated[float | None, option(LOAD, "SHARE", "Lengths vary by up to this share. Default: 0.")] = None
    burstiness: Annotated[float | None, option(LOAD, "X", "1 is Poisson (the default); lower is burstier.")] = None
    seed: Annotated[int | None, option(LOAD, "N", "For the random draws. Default: 0.")] = None
    trace: Annotated[str | None, option(TRACE, "FILE", "A request log to replay: CSV or JSON Lines.")] = None
    columns: Annotated[str | None, option(TRACE, "MAP", "Columns not recognised: input=size,time=when.")] = None
    time_unit: Annotated[str | None, option(TRACE, "UNIT", "Of times that are bare numbers: s, ms, us, ...")] = None
    speed: Annotated[float | None, option(TRACE, "X", "Replay so many times faster.")] = None
    start_s: Annotated[float | None, option(TRACE, "S", "Skip so much of the trace.")] = None
    duration_s: Annotated[float | None, option(TRACE, "S", "Replay only so much.")] = None
    spread_ticks: Annotated[
        bool | None, option(TRACE, "", "Spread out requests that share one coarse timestamp.", "--spread-ticks")
    ] = None
    system_tokens: Annotated[str | None, option(SHARING, "N", "A system prompt, as a part of --input.")] = None
    prefix_tokens: Annotated[str | None, option(SHARING, "N", "Then a prefix that a group shares.")] = None
    prefix_groups: Annotated[str | None, option(SHARING, "N", "How many such groups.")] = None
    prompts_per_group: Annotated[str | None, option(SHARING, "N", "Whole prompts that come again.")] = None
    documents: Annotated[str | None, option(SHARING, "N", "Documents in each prompt, in any order.")] = None
    document_tokens: Annotated[str | None, option(SHARING, "N", "In each document. Default: 512.")] = None
    document_pool: Annotated[str | None, option(SHARING, "N", "Documents to draw from. Default: 1,000.")] = None
    document_skew: Annotated[float | None, option(SHARING, "X", "Zipf exponent of their popularity.")] = None
    turns: Annotated[str | None, option(SHARING, "N", "Turns of a chat, each repeating those before.")] = None
    turn_gap_s: Annotated[float | None, option(SHARING, "S", "Between turns, at a rate. Default: 30.")] = None

    def lengths(self) -> dict[str, Any]:
        """`input_tokens` and `output_tokens`, stated or not."""
        from inferplan.answers.estimate import DEFAULT_INPUT_TOKENS, DEFAULT_OUTPUT_TOKENS

        defaults = {"input_tokens": DEFAULT_INPUT_TOKENS, "output_tokens": DEFAULT_OUTPUT_TOKENS}
        return defaults | self.stated(*defaults)

    def workload(self) -> "Workload":
        from inferplan.workloads import Workload

        if self.rate is not None and self.users is not None:
            raise InferplanError("give --users (a closed loop) or --rate (requests a second), not both")
        if self.think_s and self.users is None:
            raise InferplanError("--think-s is the pause of --users, and none are given")
        if self.trace is not None:
            self._allow("trace", *_TRACE_ONLY, *_PACE)
            replay = Workload.from_trace(self.trace, **self.stated(*_TRACE_ONLY, "requests"))
            return replace(replay.with_load(**self.stated("rate", "users", "seed")), **self.stated("think_s"))
        if stray := self.stated(*_TRACE_ONLY):
            raise InferplanError(f"{flag(next(iter(stray)))} is for a trace, and none is given")
        if self.preset is not None:
            self._allow("preset", *_PACE)
            return Workload.preset(self.preset, **self.stated(*_PACE))
        return Workload(**self.stated() | self.lengths())

    def _allow(self, source: str, *names: str) -> None:
        if extra := [name for name in self.stated() if name not in (source, *names)]:
            raise InferplanError(f"{flag(extra[0])} cannot go with a {source}, which brings its own requests")

    def notes(self) -> list[str]:
        """The lengths that were not stated."""
        if self.trace is not None or self.preset is not None:
            return []
        words = {"input_tokens": "Prompts", "output_tokens": "Answers"}
        unstated = [name for name in words if name not in self.stated()]
        text = " and ".join(f"{words[name]} of {self.lengths()[name]:,} tokens ({flag(name)})" for name in unstated)
        return [f"{text.capitalize()}."] if text else []


@dataclass(frozen=True, eq=False, repr=False)
class TargetFlags(Flags):
    """A latency target."""

    tier: Annotated[
        str | None,
        option(TARGET, "NAME", "realtime (first token in 1 s, then 15 tok/s), async (all in 30 s) or batch (none)."),
    ] = None
    ttft_ms: Annotated[float | None, option(TARGET, "MS", "The longest wait for the first token.")] = None
    tok_s: Annotated[float | None, option(TARGET, "TOK/S", "The lowest speed for one user after that.")] = None
    e2e_s: Annotated[float | None, option(TARGET, "S", "The longest wait for the whole answer.")] = None
    percentile: Annotated[float | None, option(TARGET, "P", "Of requests that must meet it. Default: 99.")] = None
    deadline_h: Annotated[float | None, option(TARGET, "H", "Hours for a whole job of --requests.")] = None

    def slo(self) -> "SLO | None":
        """The target, if one was given. A limit beside a tier takes the place of the tier's own."""
        from inferplan.workloads import SLO

        limits, whole_job = self.stated("ttft_ms", "tok_s", "e2e_s"), self.stated("percentile", "deadline_h")
        if self.tier is not None:
            tier = replace(SLO.tier(self.tier), **whole_job)
            return replace(tier, name=None, **limits) if limits else tier
        if not limits and self.deadline_h is None and self.percentile is not None:
            raise InferplanError("--percentile needs a target: --tier, --ttft-ms, --tok-s or --e2e-s")
        return SLO(**limits, **whole_job) if limits or whole_job else None


SHARED = {
    field.name: flag(field.name) for kind in (DeploymentFlags, WorkloadFlags, TargetFlags) for field in fields(kind)
}


def in_flags(text: str) -> str:
    """A sentence of the library's, with the shared arguments that it names written as flags."""
    return as_flags(text, SHARED)
