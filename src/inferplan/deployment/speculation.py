"""Speculative decoding: what drafts, how far ahead, and how many tokens a round yields."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from inferplan import checks, units
from inferplan.deployment.acceptance import has_figures, typical_acceptance
from inferplan.engines import Engine, support
from inferplan.engines.rules import METHOD_TITLES
from inferplan.errors import InferplanError
from inferplan.formats import weight_format
from inferplan.models import Model, load_model
from inferplan.models.layers import Attention, Layer, Matrix, Mlp, parameters_in
from inferplan.notes import Note, embed, setting

_USUAL_TOKENS = 3
_EAGLE3_WORDS = 32_000  # most published heads keep only the commonest words
_USUAL_HEAD_DIM = 128


@dataclass(frozen=True)
class Speculation:
    """A round drafts `tokens` tokens for each sequence, and the model verifies them and one more in a single step."""

    method: str
    tokens: int
    acceptance_length: float  # the mean yield of a round, with the token that the model adds itself
    acceptance_range: tuple[float, float]
    draft_layers: tuple[Layer, ...] = field(hash=False)  # what one draft pass runs
    draft_model: Model | None
    draft_words: int  # the rows of the output head that a draft pass multiplies

    @property
    def title(self) -> str:
        return METHOD_TITLES[self.method]

    def describe(self) -> str:
        drafter = self.draft_model.name if self.draft_model else self.title
        return f"{drafter} drafting {units.plural(self.tokens, 'token')}"


def load_draft_model(source: Any, load: Callable[[Any], Model] = load_model) -> Model:
    """As a model is loaded, but a refusal blames this setting."""
    try:
        return load(source)
    except InferplanError as error:
        raise InferplanError(f"{setting('draft_model')}: {embed(error)}", argument="draft_model") from None


def choose_speculation(
    model: Model,
    engine: Engine,
    *,
    speculative: str | None,
    speculative_tokens: int | None,
    draft_model: Model | None,
    acceptance_length: float | None,
    text_kind: str | None,
) -> Speculation | None:
    if draft_model is not None and speculative != "draft":
        raise _refusal("draft_model", f"needs {setting('speculative', 'draft')}")
    if speculative is None:
        idle = {
            "speculative_tokens": speculative_tokens,
            "acceptance_length": acceptance_length,
            "text_kind": text_kind,
        }
        for key, value in idle.items():
            if value is not None:
                raise _refusal(key, f"needs {setting('speculative')}: mtp, eagle3, draft or ngram")
        return None
    tokens = speculative_tokens or _USUAL_TOKENS
    if acceptance_length is None:
        low, typical, high = typical_acceptance(speculative, tokens, text_kind)
    elif text_kind is not None:
        raise _refusal("text_kind", f"only picks a typical figure, so it cannot go with {setting('acceptance_length')}")
    else:
        low = typical = high = _checked_acceptance(acceptance_length, tokens)
    layers, words = _drafter(model, speculative, draft_model)
    if draft_model:
        _check_draft(model, draft_model, engine)
    return Speculation(speculative, tokens, typical, (low, high), layers, draft_model, words)


def _checked_acceptance(given: object, tokens: int) -> float:
    try:
        return checks.real("acceptance_length", given, 1, tokens + 1)
    except InferplanError:
        problem = f"must be from 1 to {tokens + 1} with {setting('speculative_tokens', tokens)}"
        problem += f", not {checks.quoted(given)}"
        if isinstance(given, float) and 0 < given < 1:
            problem += f"; if that is the share of drafted tokens accepted, give {1 + given * tokens:.3g}"
        raise _refusal("acceptance_length", problem) from None


def acceptance_note(speculation: Speculation, text_kind: str | None) -> Note:
    low, high = speculation.acceptance_range
    text = f"A round is taken to yield {speculation.acceptance_length:.1f} tokens, as is typical of {speculation.title}"
    if text_kind and has_figures(speculation.method, text_kind):
        text += f" on {text_kind}"
    elif text_kind:
        text += f" on any text, for want of figures on {text_kind}"
    advice = f"Give your own with {setting('acceptance_length')}."
    return Note("acceptance", f"{text}; 4 set-ups in 5 get {low:.1f} to {high:.1f}. {advice}")


def draft_warnings(model: Model, draft_model: Model) -> list[str]:
    warnings: list[str] = [f"{draft_model.name}: " + warning for warning in draft_model.warnings]
    if draft_model.active_parameters >= model.active_parameters:
        text = f"A token costs {draft_model.name} no less than it costs {model.name}, so drafting with it cannot pay."
        warnings.append(Note("large_draft", text))
    return warnings


def _check_draft(model: Model, draft: Model, engine: Engine) -> None:
    if abs(draft.vocabulary - model.vocabulary) > engine.vocabulary_slack:
        sizes = f"{draft.name} has {draft.vocabulary:,} tokens and {model.name} has {model.vocabulary:,}"
        raise _refusal("draft_model", f"must have the model's vocabulary, but {sizes}")
    own = weight_format(draft.checkpoint.format)
    # A local engine is given a conversion of the maker's checkpoint.
    is_taken_as_it_is = not engine.local or own.family in ("gguf", "mlx")
    if is_taken_as_it_is and not support.loads(engine, own):
        raise _refusal("draft_model", f"has {own.name} weights, which {engine.title} does not load")


def _drafter(model: Model, method: str, draft_model: Model | None) -> tuple[tuple[Layer, ...], int]:
    """The layers of a draft pass, and the rows of its output head."""
    if method == "ngram":
        return (), 0
    if method == "eagle3":
        return (_eagle3_layer(model),), min(_EAGLE3_WORDS, model.vocabulary)
    if method == "mtp":
        if not model.draft_layers:
            message = f"{model.name} has no MTP head; try {setting('speculative', 'eagle3')}, draft or ngram"
            raise InferplanError(message, argument="speculative")
        return model.draft_layers, model.vocabulary
    if draft_model is None:
        message = f"{setting('speculative', 'draft')} needs {setting('draft_model')}, a small model of the same family"
        raise InferplanError(message, argument="draft_model")
    return draft_model.layers, draft_model.vocabulary


def _eagle3_layer(model: Model) -> Layer:
    """A Llama layer as wide as the model, whatever its family. Its MLP has the width that a token passes there."""
    hidden = model.hidden_size
    plain = [layer.attention for layer in model.layers if layer.attention and not layer.attention.latent_dim]
    heads = plain[-1].heads if plain else max(1, hidden // _USUAL_HEAD_DIM)
    kv_heads, head_dim = (plain[-1].kv_heads, plain[-1].key_dim) if plain else (heads, _USUAL_HEAD_DIM)
    projections = (
        Matrix("q_proj", hidden, heads * head_dim),
        Matrix("k_proj", hidden, kv_heads * head_dim),
        Matrix("v_proj", hidden, kv_heads * head_dim),
        Matrix("o_proj", heads * head_dim, hidden),
    )
    width = max(map(_active_width, model.layers)) or 4 * hidden
    feeding = (Matrix("gate_proj", hidden, width), Matrix("up_proj", hidden, width), Matrix("down_proj", width, hidden))
    attention = Attention(parameters_in(projections), heads, kv_heads, head_dim, head_dim, matrices=projections)
    return Layer(attention, mlp=Mlp(parameters_in(feeding), width, feeding), other_parameters=3 * hidden)


def _active_width(layer: Layer) -> int:
    routed = layer.experts.per_token * layer.experts.width if layer.experts else 0
    return routed + (layer.mlp.width if layer.mlp else 0)


def _refusal(key: str, problem: str) -> InferplanError:
    return InferplanError(f"{setting(key)} {problem}", argument=key)
