"""How far to trust a prediction: what has been measured of set-ups like it, and the range that follows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from inferplan import units
from inferplan.deployment import Deployment
from inferplan.deployment.speculation import Speculation
from inferplan.engines.support import arithmetic
from inferplan.physics import local, serving
from inferplan.physics.offload import placement_of
from inferplan.profiles import Profile
from inferplan.profiles.errors import Factors, measured_errors, spanning
from inferplan.records import Record

# From the best evidence to the worst. A "near" GPU is rare in the table, but its architecture is not.
# A release that has few runs is at best "near" too.
GRADES = ("measured", "near", "thin", "unmeasured", "untried")
_LEVELS = {"near": "thin", "untried": "unmeasured"}
OTHER_RELEASES = "other releases"  # all is well measured, but not on this release of the engine
_ENOUGH_RUNS = {"serving": 30, "local": 10}
_PRIOR_RUNS = 2  # the published errors count as this many of the user's own runs
_WIDTH_PER_TYPICAL_ERROR = 1.9  # of a normal distribution: its 90th percentile over its median size
_INVERSES = {"tok_s": "tpot_ms", "prefill_tok_s": "ttft_ms", "usd": "output_tok_s", "usd_at_capacity": "capacity"}
# Means have ranges of their own at a set rate.
AT_A_RATE = {"tpot_ms": "tpot_at_rate_ms", "ttft_ms": "ttft_at_rate_ms"}
ON_POOLS = {"tpot_ms": "tpot_on_pools_ms", "ttft_ms": "ttft_on_pools_ms"}
# Only serving engines were measured at a rate. Elsewhere these ranges are at least as wide as that of a related mean.
_RELATED = {"tpot_tail_ms": "tpot_ms", "ttft_tail_ms": "ttft_ms", "capacity": "output_tok_s"}
# For each range, the errors of a profile that may narrow it, best first. No run at a rate shows a closed loop's waves.
_OWN_ERRORS = {
    "tpot_ms": ["tpot_ms", "tpot_at_rate_ms"],
    **{name: [name] for name in ("ttft_ms", "output_tok_s", "capacity")},
}
_OWN_ERRORS_AT_A_RATE = (
    _OWN_ERRORS | {name: [name] for name in _RELATED} | {mean: [own, mean] for mean, own in AT_A_RATE.items()}
)
_RELEASES_ALIKE = 4  # minor releases in a row, which come to about two months of vLLM
_LONG_CONTEXT_BITS = 14  # from 16,384 tokens on, each doubling of the context needs runs of its own
LONGEST_AT_A_RATE = 8500  # the mean context while decoding, of any published run
_KINDS = {"dense": "dense models", "experts": "models with experts", "hybrid": "models with recurrent layers"}


@dataclass(frozen=True)
class Evidence(Record):
    """What the published measurements say of set-ups like this one."""

    level: str  # "measured", "thin", "unmeasured" or "calibrated"
    runs: int  # published runs on this GPU with this kind of engine, or the user's own once calibrated
    text: str
    factors: dict[str, tuple[float, float]]  # a prediction times these holds a measurement 4 times in 5
    setup_level: str = ""  # the level, but for the engine's release: few answers have runs of the newest

    def describe(self) -> str:
        return OTHER_RELEASES if self.setup_level == "measured" != self.level else self.level

    def range(self, metric: str, value: float) -> tuple[float, float]:
        """`metric` is tpot_ms, ttft_ms or output_tok_s; an inverse of these: tok_s, prefill_tok_s or usd; tpot_tail_ms
        or ttft_tail_ms, for a 99th percentile; or capacity, for the most load that meets a target, and its
        inverse usd_at_capacity."""
        low, high = self.factors[_INVERSES.get(metric, metric)]
        return (value / high, value / low) if metric in _INVERSES else (value * low, value * high)


def engine_kind(deployment: Deployment) -> str:
    return "local" if deployment.stack.engine.local else "serving"


def traits_of(deployment: Deployment, context_tokens: float = 0) -> dict[str, str]:
    """What a measurement could share with this deployment, each with its name in words."""
    hardware, engine, kind = deployment.hardware, deployment.stack.engine, deployment.model.kind
    chip = (local if engine.local else serving).family(hardware)
    traits = {
        f"hardware:{hardware.name}": hardware.name,
        f"chip:{chip}": "this kind of chip",
        f"backend:{deployment.backend}": f"{engine.title} on {deployment.backend}",
        f"engine:{engine.core}:{hardware.stack}": f"{engine.title} on {deployment.backend}",
        f"model:{kind}": _KINDS[kind],
    }
    if not engine.local:
        weights = deployment.stack.weights
        own_kernels = weights.family in ("bnb", "gguf") or weights.bits > 16
        traits[f"arithmetic:{weights.name if own_kernels else arithmetic(hardware, weights)}"] = (
            f"{weights.name} weights"
        )
        major, minor, _ = engine.release
        traits[f"release:{engine.name}:{major}.{minor - minor % _RELEASES_ALIKE}"] = (
            f"releases near {engine.title} {major}.{minor}"
        )
    if (bits := round(math.log2(max(1, context_tokens)))) >= _LONG_CONTEXT_BITS:
        traits[f"context:{2**bits}"] = f"contexts near {2**bits // 1024:,}k tokens"
    features = {
        f"separate pools for {_KINDS[kind]}": deployment.prefill_replicas > 0,
        "replicas that span machines": deployment.spans_network,
        "tensor parallelism over PCIe": deployment.tp > 1 and hardware.link == "pcie",
        "pipeline parallelism": deployment.pp > 1 and not engine.local,
        "layer splits": deployment.pp > 1 and engine.local,
        "attention data parallelism": deployment.attention_dp > 1,
        "layers in RAM": placement_of(deployment).layers < 1,
        "experts in RAM": deployment.cpu_moe_layers > 0,
        "quantized caches": engine.local and deployment.stack.kv.bits < 16,
        "sparse attention": deployment.layer_counts.sparse_layers > 0,
    }
    if speculation := deployment.speculation:
        features[f"speculation with {speculation.title}"] = True
    if deployment.spans_network and deployment.tp * deployment.attention_dp > deployment.topology.domain_gpus:
        features[f"layers split over {deployment.topology.title}"] = True
    if prefill := deployment.prefill_pool:
        traits |= traits_of(prefill)
    return traits | {f"feature:{name}": name for name, present in features.items() if present}


def _enough(trait: str, kind: str) -> int:
    """A serving engine's speed varies with its many versions and kernels, so it takes more runs to know."""
    return _ENOUGH_RUNS[kind] * (4 if kind == "serving" and trait.startswith("engine:") else 1)


def grade_of(traits: Mapping[str, str], runs: Mapping[str, int], kind: str) -> str:
    """`traits` start with the GPU, its architecture and the backend, in that order."""
    setup, releases = _apart(traits)
    gpu, chip, backend, *others = (runs.get(trait, 0) / _enough(trait, kind) for trait in setup)
    if not backend:
        return "untried"
    if not chip or 0 in others:
        return "unmeasured"
    if min(chip, *others) < 1:
        return "thin"
    return "near" if gpu < 1 or any(runs.get(trait, 0) < _enough(trait, kind) for trait in releases) else "measured"


def _apart(traits: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Those of the set-up, and that of its release, if it has one."""
    releases = {trait: words for trait, words in traits.items() if trait.startswith("release:")}
    return {trait: words for trait, words in traits.items() if trait not in releases}, releases


def evidence_for(deployment: Deployment, context_tokens: float = 0, *, open_loop: bool = False) -> Evidence:
    """`context_tokens` is the mean context while decoding."""
    kind, traits, profile = engine_kind(deployment), traits_of(deployment, context_tokens), deployment.profile
    runs_with = measured_errors(kind).runs
    grade, runs = grade_of(traits, runs_with, kind), runs_with.get(next(iter(traits)), 0)
    setup, releases = _apart(traits)
    setup_grade = grade_of(setup, runs_with, kind)
    level, setup_level = ("unmeasured" if g == "thin" and not runs else _LEVELS.get(g, g) for g in (grade, setup_grade))
    text = _in_words(setup_grade, setup, runs_with, kind) + _of_the_release(releases, runs_with, kind)
    factors = _factors(kind, grade, open_loop)
    if deployment.prefill_replicas:
        factors = _on_pools(factors, measured_errors(kind).factors[grade])
        text += " Published first tokens on pools are often far later than predicted, partly from warm-up."
        # With so wide a range, a plan must not offer pools as the safe choice.
        level, setup_level = ("thin" if each == "measured" else each for each in (level, setup_level))
    engine, version = deployment.calibrated_as
    if profile and profile.runs and (profile.hardware, profile.engine) == (deployment.hardware.name, engine):
        level, setup_level, runs = "calibrated", "calibrated", profile.runs
        text = f"Calibrated on {units.plural(runs, 'run')} of your own."
        if profile.covers(deployment.setup) and not profile.warnings_for(deployment.hardware.name, engine, version):
            factors = _narrowed(factors, profile, open_loop)
        else:
            text += " They were of another model, format, layout or release, so the ranges are not narrowed."
    if (speculation := deployment.speculation) and "acceptance_length" not in deployment.stated:
        factors = _widened(factors, speculation)
        text += " The acceptance length is assumed, which widens the ranges."
    if open_loop:
        text += unchecked_at_a_rate(deployment, context_tokens)
    return Evidence(level, runs, text, dict(factors), setup_level)


def unchecked_at_a_rate(deployment: Deployment, context_tokens: float) -> str:
    """A sentence to append, where closed loops may cover the set-up and the runs at a rate do not."""
    engine = deployment.stack.engine
    if engine.local:
        return " No published run of a local engine has random arrivals or percentiles."
    lacking = {
        engine.title: engine.name != "vllm",
        "hardware other than NVIDIA's": deployment.hardware.stack != "cuda",
        "separate pools": deployment.prefill_replicas > 0,
        "contexts this long": context_tokens > LONGEST_AT_A_RATE,
    }
    if not any(lacking.values()):
        return ""
    return f" No published run at a rate has {' or '.join(filter(lacking.get, lacking))}."


def _factors(kind: str, grade: str, open_loop: bool) -> Factors:
    own, serving = measured_errors(kind).factors[grade], measured_errors("serving").factors[grade]
    means = {name: own[name] for name in ("output_tok_s", "tpot_ms", "ttft_ms")}
    if open_loop and kind == "serving":
        means |= {name: serving[at_a_rate] for name, at_a_rate in AT_A_RATE.items()}
    unchecked = {name: spanning(serving[name], means[mean]) for name, mean in _RELATED.items()}
    checked = _RELATED if open_loop else ["capacity"]
    return means | unchecked | {name: serving[name] for name in checked if kind == "serving"}


def _on_pools(factors: Factors, measured: Factors) -> Factors:
    """A mean and its tail span the errors of the runs on separate pools too."""
    means = {name: _RELATED.get(name, name) for name in factors}
    return {name: spanning(own, measured.get(ON_POOLS.get(means[name], ""), own)) for name, own in factors.items()}


def _of_the_release(releases: Mapping[str, str], runs: Mapping[str, int], kind: str) -> str:
    for trait, words in releases.items():
        if (count := runs.get(trait, 0)) < _enough(trait, kind):
            return (
                f" {words[0].upper()}{words[1:]} have {units.plural(count, 'run') if count else 'no runs'} on any GPU."
            )
    return ""


def _in_words(grade: str, traits: Mapping[str, str], runs: Mapping[str, int], kind: str) -> str:
    gpu = next(iter(traits))
    if grade == "measured":
        return f"Overall, ranges hold about 4 measurements in 5; {traits[gpu]} has {runs[gpu]:,} published runs."
    scarce = {words: runs.get(trait, 0) for trait, words in traits.items() if runs.get(trait, 0) < _enough(trait, kind)}
    if grade != "unmeasured" and scarce.get("this kind of chip"):
        del scarce["this kind of chip"]
    never = [words for words, count in scarce.items() if not count]
    rare = [f"{words} ({units.plural(count, 'run')})" for words, count in scarce.items() if count]
    sentences = [f"Never checked against a measurement: {', '.join(never)}."] if never else []
    sentences += [f"Thinly measured: {', '.join(rare)}."] if rare else []
    endings = {
        "near": "Chips of its kind are well measured, so the ranges are only a little wider.",
        "untried": "The ranges are a guess; a few runs given to 'inferplan calibrate' would settle it.",
    }
    return " ".join([*sentences, endings.get(grade, "The ranges are wider for it.")])


def _narrowed(factors: Factors, profile: Profile, open_loop: bool) -> Factors:
    """The user's own errors on runs left out, pooled with the published ones."""
    narrowed = dict(factors)
    for metric, names in (_OWN_ERRORS_AT_A_RATE if open_loop else _OWN_ERRORS).items():
        if name := next((name for name in names if name in profile.errors), None):
            closed = name in ("tpot_ms", "ttft_ms", "output_tok_s")
            runs = max(0, profile.runs - profile.runs_at_rate) if closed else profile.runs_at_rate
            own, published = profile.errors[name] * _WIDTH_PER_TYPICAL_ERROR, _width(factors[metric])
            narrowed[metric] = _either_way((runs * own**2 + _PRIOR_RUNS * published**2) / (runs + _PRIOR_RUNS))
    if "capacity" not in profile.errors and "output_tok_s" in profile.errors:
        # Closed loops settle the part of its error that capacity shares with throughput, and leave the rest.
        rest = max(0.0, _width(factors["capacity"]) ** 2 - _width(factors["output_tok_s"]) ** 2)
        narrowed["capacity"] = _either_way(rest + _width(narrowed["output_tok_s"]) ** 2)
    return narrowed


def _widened(factors: Factors, speculation: Speculation) -> Factors:
    """Decoding is as fast as a round's yield, whose error is independent of the others. It leaves prefill alone."""
    fewer, more = (abs(math.log(end / speculation.acceptance_length)) for end in speculation.acceptance_range)
    moves = dict.fromkeys(("tpot_ms", "tpot_tail_ms"), (more, fewer))
    moves |= dict.fromkeys(("output_tok_s", "capacity"), (fewer, more))
    widened = dict(factors)
    for metric, (down, up) in moves.items():
        middle, width = math.sqrt(math.prod(factors[metric])), _width(factors[metric])
        widened[metric] = middle / math.exp(math.hypot(width, down)), middle * math.exp(math.hypot(width, up))
    return widened


def _width(bounds: tuple[float, float]) -> float:
    return math.log(bounds[1] / bounds[0]) / 2


def _either_way(squared_width: float) -> tuple[float, float]:
    return math.exp(-math.sqrt(squared_width)), math.exp(math.sqrt(squared_width))
