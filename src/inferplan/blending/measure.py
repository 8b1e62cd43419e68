"""`blend`: check everything that can be checked, then load the weights and measure."""

import itertools
import random
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib.util import find_spec
from statistics import fmean, median
from typing import TYPE_CHECKING, Any

from inferplan import checks, files, settings, units
from inferplan.blending import checkpoint, scores
from inferplan.blending.layout import Layout, Template
from inferplan.blending.prompts import Prompt, Source, read_prompts
from inferplan.blending.result import Blend, BlendedPrompt, BlendPoint
from inferplan.errors import InferplanError
from inferplan.models import Model
from inferplan.notes import Note, setting

if TYPE_CHECKING:
    from inferplan.blending.trial import Outcome

INSTALL = 'pip install ".[blend]"'
_ALWAYS = (0.0, 0.15, 1.0)
_USUAL_SHARES = (0.05, 0.3, 0.5)
_MOST_SHARES = 101
_ENOUGH_PROMPTS = 20


def is_installed() -> bool:
    return all(find_spec(module) for module in ("torch", "transformers"))


def require_extra() -> None:
    if not is_installed():
        raise InferplanError(f"blend needs torch and transformers: in your clone of inferplan, run {INSTALL}")


def _to_stderr(line: str) -> None:
    print(line, file=sys.stderr)


def blend(
    model: Model | files.PathLike,
    prompts: Source,
    *,
    shares: Iterable[float] | str | None = None,
    choose_by: str = "values",
    tolerance: float = 0.05,
    answer_tokens: int = 24,
    device: str | None = None,
    seed: int = 0,
    progress: Callable[[float, float], None] = lambda done, total: None,
    on_download: Callable[[str], None] = _to_stderr,
) -> Blend:
    """Runs CacheBlend on a real model at each share, and compares its answers and speed with a full prefill's."""
    tried, choose_by = _shares(shares), settings.checked("choose_by", choose_by)
    tolerance, seed = settings.checked("tolerance", tolerance), settings.checked("seed", seed)
    answer_tokens, device = settings.checked("answer_tokens", answer_tokens), settings.checked("device", device)
    asked = read_prompts(prompts)
    source = checkpoint.locate(model)
    require_extra()
    from inferplan.blending import downloads, runtime
    from inferplan.blending.trial import Trial

    name, chosen = source.model.name, runtime.Device.choose(device)
    chosen.dtype_for(source.model, 0)
    stored = downloads.Files(source)
    with runtime.running(name):
        limit, reason = checkpoint.context_of(runtime.load_config(stored.folder, name), name)
        tokenizer = runtime.load_tokenizer(stored.folder, name)
        template = Template(tokenizer, name)
        layouts = [_fitting(prompt, template, answer_tokens, limit, reason, source.model) for prompt in asked.items]
        dtype = chosen.dtype_for(source.model, max(len(layout.ids) for layout in layouts) + answer_tokens)
        stored.fetch_weights(on_download, progress)

        steps, total = itertools.count(1), len(layouts) * len(tried)
        progress(0, total)
        loaded = runtime.load_weights(stored.folder, name, chosen, dtype)
        # Many prompts steady a median by themselves. In 16 bits, kernels are often built anew for each length.
        repeats = 1 if dtype == "float32" and len(layouts) >= scores.FEWEST_FOR_A_RANGE else 2
        trial = Trial(loaded, chosen, tried, choose_by, answer_tokens, _stops(loaded, tokenizer), repeats)
        trial.warm_up(layouts[0])
        draw = random.Random(seed)
        outcomes = [
            trial.run(layout, draw, bool(prompt.answers), lambda: progress(next(steps), total))
            for prompt, layout in zip(asked.items, layouts, strict=True)
        ]

    each = [_blended(*parts, template) for parts in zip(asked.items, layouts, outcomes, strict=True)]
    points = [_point(at, share, asked.items, each, outcomes) for at, share in enumerate(tried)]
    share = scores.smallest_share(tried, [point.kl for point in points], tolerance)
    return Blend(
        model=source.model,
        device=chosen.describe(),
        dtype=dtype,
        choose_by=choose_by,
        tolerance=tolerance,
        recompute_share=share if share < 1 else None,
        recompute_share_range=_share_range(points, tolerance),
        points=tuple(points),
        full_prefill_ms=median(outcome.prefill_ms for outcome in outcomes),
        full_f1=_mean_f1(asked.items, [prompt.full_answer for prompt in each]),
        prompts=tuple(each),
        warnings=(*asked.warnings, *_doubts(len(each))),
        notes=_notes(template),
    )


def _shares(given: Iterable[float] | str | None) -> list[float]:
    one = settings.SETTINGS["recompute_share"].but(key="shares")
    if isinstance(given, str):
        given = [one.parse(word) for word in given.split(",")]
    if given is not None and not isinstance(given, Iterable):
        raise InferplanError(f"{setting('shares')} must be a list, not {checks.quoted(given)}", argument="shares")
    shares = sorted({*_ALWAYS, *map(one.check, _USUAL_SHARES if given is None else given)})
    if len(shares) > _MOST_SHARES:
        raise InferplanError(f"{setting('shares')} takes at most {_MOST_SHARES} shares", argument="shares")
    return shares


def _fitting(prompt: Prompt, template: Template, answer_tokens: int, limit: int, reason: str, model: Model) -> Layout:
    layout = template.lay_out(prompt)
    if len(layout.ids) + answer_tokens > limit:
        lengths = f"its {len(layout.ids):,} tokens and {answer_tokens:,} for the answer"
        raise InferplanError(f"{prompt.place}: {lengths} are over {limit:,}, {reason}", argument="prompts")
    if max(layout.ids) >= model.vocabulary:
        raise checkpoint.refusal(f"the tokenizer of {model.name} gives tokens that the model does not have")
    return layout


def _stops(model: Any, tokenizer: Any) -> set[int]:
    stated = model.generation_config.eos_token_id
    return {*(stated if isinstance(stated, list) else [stated]), tokenizer.eos_token_id} - {None}


def _blended(prompt: Prompt, layout: Layout, outcome: "Outcome", template: Template) -> BlendedPrompt:
    answers = tuple(template.text_of(reading.answer) for reading in outcome.readings if reading.answer)
    return BlendedPrompt(
        question=prompt.question,
        input_tokens=len(layout.ids),
        document_tokens=sum(map(len, layout.documents)),
        full_answer=template.text_of(outcome.answer),
        kl=tuple(reading.kl for reading in outcome.readings),
        answers=answers or None,
    )


def _point(
    at: int, share: float, asked: Sequence[Prompt], each: Sequence[BlendedPrompt], outcomes: Sequence["Outcome"]
) -> BlendPoint:
    readings = [outcome.readings[at] for outcome in outcomes]
    return BlendPoint(
        recompute_share=share,
        kl=fmean(reading.kl for reading in readings),
        kl_range=scores.mean_range([reading.kl for reading in readings]),
        agreement=fmean(reading.agreement for reading in readings),
        speedup=median(outcome.prefill_ms / outcome.readings[at].prefill_ms for outcome in outcomes),
        prefill_ms=median(reading.prefill_ms for reading in readings),
        random_kl=fmean(reading.random_kl for reading in readings),
        f1=_mean_f1(asked, [prompt.answers[at] if prompt.answers else "" for prompt in each]),
    )


def _mean_f1(asked: Sequence[Prompt], texts: Sequence[str]) -> float | None:
    found = [scores.f1(text, prompt.answers) for prompt, text in zip(asked, texts, strict=True) if prompt.answers]
    return fmean(found) if found else None


def _share_range(points: Sequence[BlendPoint], tolerance: float) -> tuple[float, float] | None:
    if not (ranges := [point.kl_range for point in points if point.kl_range]):
        return None
    shares = [point.recompute_share for point in points]
    low, high = (scores.smallest_share(shares, ends, tolerance) for ends in zip(*ranges, strict=True))
    return low, high


def _doubts(count: int) -> list[str]:
    if count >= _ENOUGH_PROMPTS:
        return []
    effect = "there is no range" if count < scores.FEWEST_FOR_A_RANGE else "the ranges are themselves rough"
    advice = f"measure {_ENOUGH_PROMPTS} or more of your own before you rely on it"
    return [Note("few_prompts", f"with only {units.plural(count, 'prompt')}, {effect}: {advice}")]


def _notes(template: Template) -> tuple[str, ...]:
    form = "one user's message in the model's chat template" if template.is_chat else "plain text, ending in 'Answer:'"
    return (
        Note("blend_model", "the share is this model's own: a small model is not proof for a large one"),
        Note("prompt_form", f"a prompt is its documents and then its question, as {form}; answers are greedy"),
        Note(
            "blend_speed",
            "the speed-up is over transformers' own prefill on this device, with every document already in its "
            "memory; a server also has to find and load them",
        ),
    )
