"""`inferplan blend`."""

from dataclasses import replace
from functools import partial

from inferplan import settings
from inferplan.cli import answering, output
from inferplan.questions import blend
from inferplan.questions.question import Question
from inferplan.reports.model import Command

SETTINGS = (*blend.SETTINGS, *answering.OUTPUTS)


def command(question: Question) -> int:
    """Run CacheBlend on a real model and your prompts, and find the share to recompute.

    Exit status 1: no share below 1 meets the tolerance.

      inferplan blend HuggingFaceTB/SmolLM2-135M-Instruct examples/prompts.jsonl
      inferplan blend ./my-model prompts.jsonl --choose-by keys --tolerance 0.02
    """
    answer = answering.ask(partial(blend.ask, on_download=output.aside), question, "Blending")
    if values := blend.settings_to_use(answer.result):
        words = (word for key, value in values.items() for word in settings.SETTINGS[key].words(value))
        flags = Command("For 'inferplan cache' and 'inferplan plan'", " ".join(words))
        answer = replace(answer, report=replace(answer.report, body=[*answer.report.body, flags]))
    return answering.show(answer, question, "blend", blend.SETTINGS)
