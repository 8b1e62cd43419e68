"""`inferplan calibrate`."""

import sys
from typing import TYPE_CHECKING, Any

from inferplan import units
from inferplan.cli import extras, output, tables
from inferplan.cli.measured import METRIC_TITLES, load_text, metric_title, miss_text, value_text
from inferplan.cli.progress import progress
from inferplan.cli.spelling import error_line
from inferplan.errors import InferplanError
from inferplan.notes import embed, setting
from inferplan.profiles import FACTORS
from inferplan.profiles.profile import METRICS, check_profile_path
from inferplan.questions.question import DEPLOYMENT_GROUPS, Question
from inferplan.reports import deployments
from inferplan.reports.model import Table, Text
from inferplan.reports.wording import accent, gib, quiet, strong
from inferplan.settings import SETTINGS as TABLE
from inferplan.settings import Setting, in_groups, pick, shell_line

if TYPE_CHECKING:
    from inferplan.calibration.calibrate import Calibration
    from inferplan.workloads import Workload

_MOST_ROWS = 24
_NOTABLE = 0.02
_RESULTS_HELP = "Benchmark reports, and any start-up log of the same server."
SETTINGS = (
    TABLE["model"].but(key="results", help=_RESULTS_HELP, metavar="RESULT", repeats=True, required=False),
    TABLE["model"].but(positional=False, required=False, help="The model that ran, if the files do not say."),
    *in_groups(*DEPLOYMENT_GROUPS, without=["profile", "usd_per_hour"]),
    TABLE["trace"].but(help="A request log with latencies."),
    *in_groups("trace", without=["trace", "speed"]),
    *in_groups("metrics"),
    Setting("out", "text", "Write the profile, for --profile.", "output", metavar="FILE", file="written"),
    *pick("json"),
)


def command(question: Question) -> int:
    """Learn from your own benchmarks, metrics or logs, and write a profile that every command takes.

    Reads the reports of vllm bench serve, SGLang, GuideLLM, AIPerf, llama-bench and llama-batched-bench, and the
    start-up logs of vLLM and SGLang. Flags say what the files do not record.

      inferplan calibrate c1.json c16.json c64.json server.log --on h100 --engine vllm --out mine.toml
      inferplan calibrate llama-bench.json --model qwen3-8b --on this --out mine.toml
    """
    extras.require("calibrate", "fit")
    if (out := question.values.get("out")) is not None:
        check_profile_path(out, "out")  # now, and not after the fit
    stated = question.deployment_arguments() | question.stated("model")
    if "command" in question.values:
        deployment = question.deployment()
        stated = deployment.stated | {"model": deployment.model}
        for warning in deployment.origin.warnings_for(deployment) if deployment.origin else ():
            output.aside(f"Warning: {output.in_words(warning)}")
    if "hardware" in question.values:
        stated["hardware"] = question.machine()
    results: list[str | Workload] = list(question.values.get("results", ()))
    if question.stated(*in_groups("trace", "metrics")):
        results.append(question.workload())
    if not results:
        raise InferplanError(f"give benchmark reports, {setting('metrics')} or {setting('trace')}")
    calibration = _calibrate_asking(results, stated)
    if out is not None:
        calibration.profile.save(out)
    if "json" in question.values:
        output.print_json(calibration)
    else:
        _show(calibration, out)
    return 0


def _calibrate_asking(results: "list[str | Workload]", stated: dict[str, Any]) -> "Calibration":
    """On a terminal, asks for whatever the files do not record."""
    from inferplan.calibration.calibrate import calibrate
    from inferplan.calibration.cases import Unrecorded

    while True:
        try:
            with progress("Calibrating"):
                return calibrate(results, **stated)
        except Unrecorded as error:
            name = str(error.argument)
            answer = ""
            if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
                output.aside(f"{error_line(error, SETTINGS)}. Type it:")
                answer = sys.stdin.readline().strip()
            if not answer:
                raise InferplanError(f"{embed(error)}; give it with {setting(name)}") from None
            stated[name] = TABLE[name].parse(answer)


def _show(calibration: "Calibration", out: str | None) -> None:
    output.say(strong(_verdict(calibration)))
    if calibration.runs:
        output.blank()
        rows = _rows(calibration)
        tables.draw(Table("Runs", ["Run", "", "Measured", "Before", "After"], rows[:_MOST_ROWS], "llrrr"))
        if len(rows) > _MOST_ROWS:
            output.say(quiet(f"and {len(rows) - _MOST_ROWS:,} more, which --json lists"))
    output.blank()
    tables.fields([*_learned(calibration), *deployments.setup(calibration.deployment)])
    output.footer(calibration.warnings, calibration.notes)
    output.blank()
    if out is None:
        output.say("Add --out FILE to keep the profile.")
    else:
        output.say("Wrote the profile. Give any command ", accent(shell_line(["--profile", out])))


def _verdict(calibration: "Calibration") -> str:
    if not calibration.runs:
        return "Learned the KV pool; the files hold no speeds to learn from."
    changes = (
        f"{METRIC_TITLES[metric]} from {before:.0%} to {calibration.median_error_after[metric]:.0%}"
        for metric, before in calibration.median_error_before.items()
    )
    runs = units.plural(len(calibration.runs), "run")
    return f"On the {runs} that it learned from, the median error moves: {', '.join(changes)}."


def _rows(calibration: "Calibration") -> list[list[Text]]:
    return [
        [
            "" if number else load_text(run.load),
            metric_title(metric, run.load),
            value_text(metric, figure.measured),
            quiet(miss_text(figure.before, figure.measured)),
            strong(miss_text(figure.after, figure.measured)),
        ]
        for run in calibration.runs
        for number, (metric, figure) in enumerate(run.figures.items())
    ]


def _learned(calibration: "Calibration") -> list[tuple[Text, Text]]:
    profile, pool = calibration.profile, calibration.kv_pool_gib
    fields: list[tuple[Text, Text]] = []
    if profile.errors:
        errors = ", ".join(
            f"{words} {profile.errors[name]:.0%}" for name, words in METRICS.items() if name in profile.errors
        )
        fields.append(("Left out", f"{errors}: the median error on a run that the profile did not see"))
    moved = [f"{FACTORS[name]} x {value:.2f}" for name, value in profile.factors.items() if abs(value - 1) >= _NOTABLE]
    if calibration.runs:
        fields.append(("Learned", "; ".join(moved) or "almost nothing needed correcting"))
    if pool:
        fields.append(("KV pool", f"{gib(pool.measured)} a GPU, where {gib(max(0, pool.before))} was expected"))
    return fields
