"""The engine, backend and number formats of a deployment, chosen where the user did not."""

from dataclasses import dataclass

from inferplan.deployment.features import family_of, features_of
from inferplan.deployment.layout import Layout
from inferplan.engines import Engine, load_engine, support
from inferplan.engines.checkpoints import ReadyMade, ready_made
from inferplan.engines.engine import version_warnings
from inferplan.engines.families import Family, too_early_warnings
from inferplan.engines.rules import Quirks, Situation, quirks_of, refusal_of, warnings_of
from inferplan.formats import KvFormat, WeightFormat, kv_format, weight_format
from inferplan.hardware import Hardware
from inferplan.models import Model, ollama
from inferplan.notes import Note, setting


@dataclass(frozen=True)
class Stack:
    engine: Engine
    backend: str
    weights: WeightFormat
    kv: KvFormat
    family: Family
    features: frozenset[str]
    quirks: Quirks
    ready_made: ReadyMade | None  # a published checkpoint in these weights, where they are not the model's own
    notes: tuple[Note, ...]
    warnings: tuple[Note, ...]


def choose_stack(
    model: Model,
    hardware: Hardware,
    *,
    engine: str | None,
    engine_version: str | None,
    backend: str | None,
    weights: str | None,
    kv: str | None,
    offloads: bool,
    flash_attention: bool,
    speculative: str | None,
) -> Stack:
    own = weight_format(model.checkpoint.format)
    asked = own if weights is None else weight_format(weights)
    if engine is None and model.ollama_tag and (weights is None or support.loads(load_engine("ollama"), asked)):
        engine = "ollama"
    if engine is None:
        llama_cpp_only = offloads or hardware.cards or str(backend).lower() in ("vulkan", "sycl")
        engine = "llama.cpp" if llama_cpp_only or model.checkpoint.gguf else support.default_engine(hardware, asked)
    chosen = load_engine(engine, engine_version)
    backend = support.choose_backend(chosen, hardware, backend)

    notes = []
    by_tag = chosen.pulls_tags or (chosen.reads_gguf and model.ollama_tag)
    if weights is None and by_tag and (tagged := ollama.usual_format(model)):
        asked = weight_format(tagged)
        notes.append(Note("default_weights", f"Weights are {asked.name}, as in Ollama's library."))
    elif weights is None and chosen.usual_download and not _runs_as_it_is(model, chosen, own):
        asked = weight_format(chosen.usual_download)
        text = f"Weights are {asked.name}, the usual download for {chosen.title}; the checkpoint is {own.name}."
        notes.append(Note("default_weights", text))
    support.check_weights(chosen, asked)
    situation = Situation(chosen, hardware, asked, None, features_of(model), model.name, speculative)
    quirks = quirks_of(situation)
    published = ready_made(model.hub_id, asked, chosen) if asked != own and model.source == model.hub_id else None
    if kv is None:
        wanted = model.checkpoint.kv if asked == own else published.kv if published else None
        cache = _default_kv(situation, quirks.default_kv or wanted)
        if cache.bits < 16:
            why = f"{chosen.title} keeps it for this model" if quirks.default_kv else "checkpoints like this one ask"
            notes.append(Note("default_kv", f"The KV cache is taken to be {cache.name}, as {why} ({setting('kv')})."))
    else:
        cache = kv_format(kv)

    situation = situation._replace(kv=cache)
    if refusal := refusal_of(situation):
        raise refusal
    support.check_kv(chosen, cache, flash_attention)
    warnings = [*version_warnings(engine_version), *warnings_of(situation)]
    warnings += too_early_warnings(model.hub_id or model.name, chosen)
    if chosen.newer_than_known:
        text = f"{chosen.title} {chosen.version} is newer than any release known here; its defaults may differ."
        warnings.append(Note("newer_engine", text))
    return Stack(
        chosen,
        backend,
        asked,
        cache,
        family_of(model),
        features_of(model),
        quirks,
        published,
        tuple(notes),
        tuple(warnings),
    )


def check_layout(
    stack: Stack,
    model: Model,
    hardware: Hardware,
    layout: Layout,
    speculative: str | None,
    role: str | None = None,
    other_pp: int | None = None,
) -> None:
    """The rules that depend on the layout, which is chosen after the engine. `other_pp` is that of the other pool."""
    parallel = frozenset(name for name in ("pp", "attention_dp") if getattr(layout, name) > 1)
    parallel |= {"unlike_pp"} if other_pp not in (None, layout.pp) else set()
    situation = Situation(
        stack.engine, hardware, stack.weights, stack.kv, stack.features, model.name, speculative, parallel, role
    )
    if parallel and (refusal := refusal_of(situation)):
        raise refusal


def _runs_as_it_is(model: Model, engine: Engine, own: WeightFormat) -> bool:
    """Whether people run this very checkpoint on a local engine, rather than a conversion of it."""
    return support.loads(engine, own) and (model.checkpoint.gguf or own.family in ("gguf", "mlx", "mxfp4"))


def _default_kv(situation: Situation, wanted: str | None) -> KvFormat:
    """16 bits, unless the checkpoint or the engine asks for a format that runs here."""
    engine = situation.engine
    if engine.local:
        return kv_format("fp16")
    runs = wanted in engine.quantized_kv and not refusal_of(situation._replace(kv=kv_format(str(wanted))))
    return kv_format(str(wanted) if runs else "bf16")
