"""`inferplan accuracy`."""

from dataclasses import replace
from itertools import groupby

from inferplan import checks
from inferplan.calibration.accuracy import GROUPINGS, Accuracy, Score, ScoreLine, accuracy
from inferplan.calibration.measurements import METRICS
from inferplan.calibration.scores import WAYS, ScoredRun
from inferplan.calibration.selection import Selection
from inferplan.calibration.sweeps import sweeps_of
from inferplan.cli import output, tables, terminal
from inferplan.cli.measured import METRIC_TITLES, load_text, metric_title, miss_text, value_text
from inferplan.errors import InferplanError
from inferplan.questions.accuracy import BY, DEFAULT_GROUPING, FILTERS, LEFT_OUT
from inferplan.questions.question import DEPLOYMENT_GROUPS, Question, refusal
from inferplan.reports.accuracy import STATISTICS, TARGET, TOO_FEW, report
from inferplan.reports.model import Table, Text
from inferplan.reports.wording import quiet, strong
from inferplan.settings import SETTINGS as TABLE
from inferplan.settings import in_groups, pick

_KIND_TITLES = {
    "serving": "vLLM, SGLang and TensorRT-LLM in closed loops",
    "open-loop": "vLLM at a rate",
    "speculative": "Speculative decoding",
    "pools": "Separate prefill and decode pools",
    "local": "llama.cpp and MLX",
    "memory": "Start-up memory",
}
_WAY_TITLES = dict(zip(WAYS, ("fitted", "model left out", "GPU left out", "source left out"), strict=True))
_ALSO_FILTERS = ("hardware", "engine")
_ON_HELP = "Only the runs on one card, or on all macs, nvidia or amd. With a model: the machine, as for estimate."
SETTINGS = (
    TABLE["model"].but(required=False, help="With --on: show the measured runs nearest to this."),
    *FILTERS,
    *(each.but(help=_ON_HELP) if each.key == "hardware" else each for each in in_groups(*DEPLOYMENT_GROUPS)),
    BY,
    *pick("json"),
)


def command(question: Question) -> int:
    """Compare predictions with published measurements.

    inferplan accuracy
    inferplan accuracy --by hardware
    inferplan accuracy --on macs --metric prefill_tok_s
    inferplan accuracy --sweep slo-lab/awq --left-out source
    inferplan accuracy llama-3.3-70b --on h200 --weights fp8
    """
    by = question.values.get("by")
    grouping = {"gpu": "hardware", "kind": "model-kind", "all": None}.get(str(by).lower(), by)
    if question.stated("model", "command"):
        return _nearest(question)
    if question.stated(*in_groups(*DEPLOYMENT_GROUPS, without=_ALSO_FILTERS)):
        raise InferplanError("name a model too, to see the measured runs nearest to a deployment")
    only = _selection(question)
    result = accuracy(by=grouping, only=only)
    if "json" in question.values:
        output.print_json(result)
    elif only is None:
        (_show_summary if by is None else _show_groups)(result)
    elif by is not None and grouping is None:
        raise refusal("by", f"takes one of {', '.join(GROUPINGS)} when the runs are filtered")
    else:
        drawn = report(only, checks.one_of("by", grouping or DEFAULT_GROUPING, GROUPINGS))
        terminal.Drawing(opened=(), command_with=str).report(replace(drawn, setup=[("Runs", drawn.subject)]))
        _say_what_else(only)
    return 0 if result.lines else 1


def _selection(question: Question) -> Selection | None:
    typed = question.stated(*FILTERS, *_ALSO_FILTERS)
    if "hardware" in typed:
        typed["hardware"], *others = typed["hardware"]
        if others:
            raise refusal("hardware", "takes one card or family here")
    if "left_out" in typed:
        typed["way"] = LEFT_OUT[checks.one_of("left_out", typed.pop("left_out"), LEFT_OUT)]
    if "only_model" in typed:
        typed["model"] = typed.pop("only_model")
    return Selection.of(**typed) if typed else None


def _nearest(question: Question) -> int:
    if stray := question.stated(BY, *FILTERS):
        raise refusal(next(iter(stray)), "is for the scoreboard, and cannot go with a model's nearest runs")
    result = accuracy(question.deployment())
    (output.print_json if "json" in question.values else _show_nearest)(result)
    return 0


def _say_what_else(only: Selection) -> None:
    """What the page has menus for."""
    if only.sweep or not (sweeps := only.choices("sweep")):
        return
    output.blank()
    if only.with_metric().run_kind == "open-loop":
        output.say(quiet(f"--sweep takes {', '.join(sweeps)}."))
    else:
        output.say(quiet("--run-kind open-loop scores the runs at a rate."))


def _pair(score: Score) -> str:
    return f"{score.median:.1f} / {'few' if score.too_few else f'{score.p90:.0f}'}"


def _typical(line: ScoreLine) -> list[str]:
    return [f"{line.scores[metric]['model_left_out'].median:.0f}%" for metric in ("tpot_ms", "ttft_ms")]


def _verdicts_text(at_a_rate: ScoreLine, capacity: dict[str, float]) -> str:
    wrong = at_a_rate.verdicts["source_left_out"]
    return (
        f"With each source left out, capacity is off by {capacity['median']:.1f} / {capacity['p90']:.0f}, and against "
        f"{TARGET}, {wrong.wrongly_passed:.1%} of runs are wrongly passed and {wrong.wrongly_failed:.1%} wrongly "
        "failed."
    )


def _show_summary(result: Accuracy) -> None:
    totals = {line.kind: line for line in result.lines if line.by == "all"}
    tpot, ttft = _typical(totals["serving"])
    output.say(
        "For a model that the fit has not seen, the typical error is ",
        strong(f"{tpot} on the time per token"),
        " and ",
        strong(f"{ttft} on the first token"),
        f" in closed loops, and {' and '.join(_typical(totals['open-loop']))} at a rate.",
        " Below, errors are in percent: median / 90th percentile. Ranges are judged with the model left out.",
    )
    rows: list[list[Text]] = []
    for line in totals.values():
        for metric, ways in line.scores.items():
            holds = ways["model_left_out"].range_holds
            held = "" if holds is None else f"{holds:.0%}"
            kind = line.kind if metric == METRICS[line.kind][0] else ""
            rows.append([kind, METRIC_TITLES[metric], f"{ways['fitted'].runs:,}", *map(_pair, ways.values()), held])
    output.blank()
    headers = ["", "", "Runs", "Fitted", "Model\nleft out", "GPU\nleft out", "Source\nleft out", "Range\nholds"]
    tables.draw(Table("Errors", headers, rows, "llrrrrrr", drop=(2, 7, 3)))
    output.blank()
    output.say(STATISTICS, " ", _verdicts_text(totals["open-loop"], result.capacity_check))
    output.heading("Never checked against a measurement")
    output.bullets(result.never_checked)
    output.blank()
    output.say(quiet("--by source, hardware, engine or model-kind breaks it down. MODEL --on HARDWARE finds runs."))
    output.say(quiet("--metric, --on, --run-kind and other filters show some of the runs, with their worst misses."))


def _show_groups(result: Accuracy) -> None:
    output.say(f"Errors in percent, as median / 90th percentile. {TOO_FEW}")
    for kind, by in dict.fromkeys((line.kind, line.by) for line in result.lines if line.by != "all"):
        output.heading(f"{_KIND_TITLES[kind]}, by {by.replace('model-kind', 'kind of model')}")
        lines = [line for line in result.lines if (line.kind, line.by) == (kind, by)]
        rows = [row for line in lines for row in _group_rows(line)]
        headers = ["", "Runs", "", *(METRIC_TITLES[metric] for metric in METRICS[kind])]
        tables.draw(Table(by, headers, rows, "lrl" + "r" * len(METRICS[kind])))


def _group_rows(line: ScoreLine) -> list[list[Text]]:
    def cells(way: str) -> list[str]:
        return [_pair(line.scores[name][way]) if name in line.scores else "" for name in METRICS[line.kind]]

    rows: list[list[Text]] = [["", "", quiet(title), *cells(way)] for way, title in _WAY_TITLES.items()]
    rows[0][:2] = line.group, f"{line.runs:,}"
    return rows


def _show_nearest(result: Accuracy) -> None:
    assert result.deployment and result.evidence
    output.say(strong(f"The measured runs nearest to {result.deployment.describe()}."))
    output.say("Beside each figure is the error of a fit that left its model out.")
    for setup, group in groupby(result.nearest, key=_setup_text):
        runs = list(group)
        metrics = METRICS[runs[0].kind]
        output.heading(setup)
        rows: list[list[Text]] = []
        for run in runs:
            cells: list[Text] = [
                [
                    value_text(name, figure.measured),
                    quiet(f" {miss_text(figure.model_left_out, figure.measured):>4}"),
                ]
                if (figure := run.figures.get(name))
                else ""
                for name in metrics
            ]
            rows.append([load_text(run.load), *cells])
        tables.draw(Table(setup, ["", *(metric_title(name, runs[0].load) for name in metrics)], rows, drop=(3,)))
        if sweeps := sweeps_of(runs):
            output.say(quiet(f"Every rate: inferplan accuracy --sweep {sweeps[0].name}"))
    output.footer(result.deployment.warnings, evidence=result.evidence.text)


def _setup_text(run: ScoredRun) -> str:
    layout = "".join(f", {name}={run.settings[name]}" for name in ("tp", "pp") if run.settings.get(name, 1) > 1)
    layout += ", no async scheduling" * (run.settings.get("async_scheduling") is False)
    if run.kind == "pools":
        layout += f", {run.settings['prefill_replicas']} prefill and {run.settings['replicas']} decode replicas"
    if run.kind == "speculative":
        layout += f", {run.settings['speculative']} drafting {run.settings['speculative_tokens']}"
    at_a_rate = ", at a rate" * (run.kind == "open-loop")
    return (
        f"{run.model} on {run.hardware} ({run.engine}, {run.settings['weights']}{layout}){at_a_rate}, from {run.source}"
    )
