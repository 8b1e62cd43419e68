"""inferplan drift"""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from inferplan import units
from inferplan.cli import extras, output
from inferplan.errors import InferplanError
from inferplan.questions.question import Question
from inferplan.reports.wording import accent, bad, good, quiet
from inferplan.settings import Setting, pick

if TYPE_CHECKING:
    from inferplan.mock.drift.report import Difference, Drift

_LIVE = "A live endpoint"
_CASES_NAMED = 2
SETTINGS = (
    Setting("fixtures", "text", "Check these fixtures too. Repeat it for more.", metavar="FILE", repeats=True),
    Setting("against", "text", "Also compare with this server, in a few requests.", _LIVE, metavar="URL"),
    Setting("key_env", "text", "The environment variable that holds its key.", _LIVE, metavar="NAME", unset="no key"),
    Setting("model", "text", "The model to ask.", _LIVE, metavar="NAME", unset="the only one it lists"),
    Setting("api", "text", "openai or anthropic.", _LIVE, metavar="NAME", unset="both"),
    *pick("json"),
)


def command(question: Question) -> int:
    """Check all that the mock server can say against the types in the installed openai and anthropic packages.

    Exit status 1 means drift.

      inferplan drift --fixtures fixtures.json
      inferplan drift --against http://127.0.0.1:8080
      inferplan drift --against https://api.openai.com --api openai --model gpt-4o-mini --key-env OPENAI_API_KEY
    """
    extras.require("inferplan drift", "web", "drift")
    key_env = question.values.get("key_env")
    if "against" not in question.values and question.stated("key_env", "model", "api"):
        raise InferplanError("--key-env, --model and --api go with --against")
    if key_env is not None and key_env not in os.environ:
        # What was given is not quoted: it may be the key itself.
        raise InferplanError("--key-env takes the name of an environment variable, and that one is not set")
    from inferplan.mock.drift.check import check_drift

    key = None if key_env is None else os.environ[key_env].strip()
    drift = check_drift(question.values.get("fixtures", ()), key=key, **question.stated("against", "model", "api"))
    if "json" in question.values:
        output.print_json(drift)
    else:
        _show(drift)
    return int(drift.drifted)


def _show(drift: "Drift") -> None:
    packages = " and ".join(f"{name} {version}" for name, version in drift.packages.items())
    checked = f"Checked {drift.responses:,} responses and {drift.events:,} stream events against {packages}"
    checked += f", with {units.plural(drift.fixtures, 'fixture')} of yours." if drift.fixtures else "."
    if drift.endpoint:
        checked += f" Compared {units.plural(drift.compared, 'response')} with {drift.endpoint}."
    output.say(bad("Drift found. ") if drift.drifted else good("No drift. "), checked)
    for against in (*drift.packages, "endpoint"):
        title = "Drift from the endpoint" if against == "endpoint" else f"Drift from the {against} package"
        _section(title, (each for each in drift.differences if each.drift and each.against == against))
    _section("Differences that break no client", (each for each in drift.differences if not each.drift))
    if drift.skipped:
        output.heading("Not compared")
        for case, reason in drift.skipped.items():
            output.say(f"{case}: {reason}", lead=quiet("- "))


def _section(title: str, differences: Iterable["Difference"]) -> None:
    cases: dict[tuple[str, str], list[str]] = {}
    for difference in differences:
        cases.setdefault((difference.path, difference.problem), []).append(difference.case)
    fields: dict[tuple[str, str, tuple[str, ...]], list[str]] = {}  # those of one object that differ alike
    for (path, problem), names in cases.items():
        owner, dot, name = path.rpartition(".")
        fields.setdefault((owner + dot, problem, tuple(names)), []).append(name)
    if fields:
        output.heading(title)
    for (owner, problem, seen_in), names in fields.items():
        more = f"; {len(seen_in) - _CASES_NAMED:,} more" * (len(seen_in) > _CASES_NAMED)
        where = quiet(f" ({'; '.join(seen_in[:_CASES_NAMED])}{more})")
        paths = owner + (names[0] if len(names) == 1 else "{" + ", ".join(names) + "}")
        output.say(accent(paths), f": {problem}", where, lead=quiet("- "))
