"""`inferplan calibrate`."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

from inferplan import units
from inferplan.cli import deployments, extras, output, tables
from inferplan.cli.flags import OUTPUT, DeploymentFlags, Json, Without, argument, option
from inferplan.cli.measured import METRIC_TITLES, load_text, miss_text, value_text
from inferplan.cli.output import Text
from inferplan.cli.progress import progress
from inferplan.cli.spelling import flag, shell_line
from inferplan.errors import InferplanError
from inferplan.profiles import FACTORS

if TYPE_CHECKING:
    from inferplan.calibration.calibrate import Calibration

_MOST_ROWS = 24
_NOTABLE = 0.02


def command(
    results: Annotated[list[str], argument("RESULT", "Benchmark reports, and any start-up log of the same server.")],
    settings: Annotated[DeploymentFlags, Without("profile", "usd_per_hour")],
    model: Annotated[str | None, option(None, "MODEL", "The model that ran, if the files do not say.")] = None,
    out: Annotated[str | None, option(OUTPUT, "FILE", "Write the profile, for --profile.")] = None,
    as_json: Json = False,
) -> int:
    """Learn from your own benchmarks, and write a profile that every command takes.

    Reads the reports of vllm bench serve, SGLang, GuideLLM, AIPerf, llama-bench and llama-batched-bench, and the
    start-up logs of vLLM and SGLang. Flags say what the files do not record.

      inferplan calibrate c1.json c16.json c64.json server.log --on h100 --engine vllm --out mine.toml
      inferplan calibrate llama-bench.json --model qwen3-8b --on this --out mine.toml
    """
    extras.require("calibrate", "fit")
    stated = settings.arguments() | {"model": model, "hardware": settings.machine() if settings.hardware else None}
    calibration = _calibrate_asking(results, stated)
    if out is not None:
        calibration.profile.save(out)
    if as_json:
        output.print_json(calibration)
    else:
        _show(calibration, out)
    return 0


def _calibrate_asking(results: list[str], stated: dict[str, Any]) -> "Calibration":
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
                output.aside(f"{error}. Type it, as for {flag(name)}:")
                answer = sys.stdin.readline().strip()
            if not answer:
                raise InferplanError(f"{error}; give it with {flag(name)}") from None
            stated[name] = answer


def _show(calibration: "Calibration", out: str | None) -> None:
    output.say(output.bold(_verdict(calibration)))
    if calibration.runs:
        output.blank()
        rows = _rows(calibration)
        tables.table(["Run", "", "Measured", "Before", "After"], rows[:_MOST_ROWS], "llrrr")
        if len(rows) > _MOST_ROWS:
            output.say(output.dim(f"and {len(rows) - _MOST_ROWS:,} more, which --json lists"))
    output.blank()
    tables.fields([*_learned(calibration), *deployments.setup_fields(calibration.deployment)])
    output.footer(calibration.warnings, calibration.notes)
    output.blank()
    if out is None:
        output.say("Add --out FILE to keep the profile.")
    else:
        output.say("Wrote the profile. Give any command ", output.accent(shell_line(["--profile", out])))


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
            METRIC_TITLES[metric],
            value_text(metric, figure.measured),
            output.dim(miss_text(figure.before, figure.measured)),
            output.bold(miss_text(figure.after, figure.measured)),
        ]
        for run in calibration.runs
        for number, (metric, figure) in enumerate(run.figures.items())
    ]


def _learned(calibration: "Calibration") -> list[tuple[Text, Text]]:
    profile, pool = calibration.profile, calibration.kv_pool_gib
    fields: list[tuple[Text, Text]] = []
    if profile.errors:
        titles = {"tpot_ms": "per token", "ttft_ms": "first token", "output_tok_s": "throughput"}
        errors = ", ".join(f"{titles[metric]} {error:.0%}" for metric, error in profile.errors.items())
        fields.append(("Left out", f"{errors}: the median error on a run that the profile did not see"))
    moved = [f"{FACTORS[name]} x {value:.2f}" for name, value in profile.factors.items() if abs(value - 1) >= _NOTABLE]
    if calibration.runs:
        fields.append(("Learned", "; ".join(moved) or "almost nothing needed correcting"))
    if pool:
        fields.append(
            ("KV pool", f"{output.gib(pool.measured)} a GPU, where {output.gib(max(0, pool.before))} was expected")
        )
    return fields
