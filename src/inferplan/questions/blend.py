"""What does blending cost in quality, on a real model?"""

from typing import Any

from inferplan import settings
from inferplan.blending.measure import blend
from inferplan.blending.result import Blend
from inferplan.questions.question import Answer, Question
from inferplan.reports.blend import report

_MODEL_HELP = "A dense Llama, Mistral or Qwen: a catalog name, Hugging Face id or folder."
SETTINGS = (
    settings.SETTINGS["model"].but(help=_MODEL_HELP),
    *settings.in_groups("blending"),
    settings.SETTINGS["seed"].but(group="blending"),
)


def ask(question: Question, **options: Any) -> Answer:
    """`options` are further arguments of `blend`."""
    result = blend(**question.stated(*SETTINGS), progress=question.progress, **options)
    return Answer(report(result), result, result.recompute_share is not None)


def settings_to_use(result: Blend) -> dict[str, Any]:
    """For the planner. A share that was measured with LMCache's choice of tokens goes with LMCache's rule."""
    if result.recompute_share is None:
        return {}
    reuse = "blend-first-miss" if result.choose_by == "keys" else "blend"
    return {"reuse": reuse, "recompute_share": result.recompute_share}
