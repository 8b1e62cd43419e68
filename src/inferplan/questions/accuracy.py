"""How near do predictions come to some of the published runs?"""

from dataclasses import asdict

from inferplan import settings
from inferplan.calibration.selection import FIGURES, Selection
from inferplan.settings import Setting

DEFAULT_GROUPING = "source"
LEFT_OUT = {"model": "model_left_out", "gpu": "gpu_left_out", "source": "source_left_out", "nothing": "fitted"}
_GROUP = "Which runs"
_METRICS = f"{', '.join(FIGURES[:-1])} or {FIGURES[-1]}"

BY = Setting(
    "by", "text", "Break it down by source, hardware, engine or model-kind, or by all of them.", metavar="WHAT"
)
# The hardware and the engine are filters too, where no deployment is named.
FILTERS = (
    Setting("metric", "text", f"One figure, with its worst misses: {_METRICS}.", _GROUP, metavar="NAME"),
    Setting(
        "left_out",
        "text",
        "What the fit never saw: model, gpu, source or nothing.",
        _GROUP,
        metavar="WHAT",
        unset="model",
    ),
    Setting("source", "text", "Only one source's runs, as --by source names it.", _GROUP, metavar="NAME"),
    Setting("model_kind", "text", "Only dense, experts or hybrid models.", _GROUP, metavar="KIND"),
    Setting("only_model", "text", "Only one model's runs.", _GROUP, metavar="NAME"),
    Setting(
        "run_kind",
        "text",
        "Only serving (closed loops), open-loop (at a rate), speculative, pools, local or memory runs.",
        _GROUP,
        metavar="KIND",
    ),
    Setting(
        "sweep", "text", "One sweep over rates, as a table. --run-kind open-loop names them.", _GROUP, metavar="NAME"
    ),
)


def command_for(selection: Selection, by: str) -> str:
    """The command that gives the same report."""
    left_out = next(word for word, way in LEFT_OUT.items() if way == selection.way)
    values = asdict(selection.with_metric()) | {
        "only_model": selection.model,
        "run_kind": selection.run_kind,
        "left_out": None if selection.way == Selection.way else left_out,
        "by": None if by == DEFAULT_GROUPING else by,
    }
    return settings.command_line("accuracy", [*FILTERS, *settings.pick("hardware", "engine"), BY], values)
