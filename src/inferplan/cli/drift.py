"""inferplan drift"""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

from inferplan import units
from inferplan.cli import extras, output
from inferplan.cli.flags import Json, option
from inferplan.errors import InferplanError

if TYPE_CHECKING:
    from inferplan.mock.drift.report import Difference, Drift

_LIVE = "A live endpoint"
_CASES_NAMED = 2


def command(
    fixtures: Annotated[list[str] | None, option(None, "FILE", "Check these fixtures too. Repeat it for more.")] = None,
    against: Annotated[str | None, option(_LIVE, "URL", "Also compare with this server, in a few requests.")] = None,
    key_env: Annotated[
        str | None, option(_LIVE, "NAME", "The environment variable that holds its key. Default: no key is sent.")
    ] = None,
    model: Annotated[str | None, option(_LIVE, "NAME", "The model to ask. Default: the only one it lists.")] = None,
    api: Annotated[str | None, option(_LIVE, "NAME", "openai or anthropic. Default: both.")] = None,
    as_json: Json = False,
) -> int:
    """Check all that the mock server can say against the types in the installed openai and anthropic packages.

    Exit status 1 means drift.

      inferplan drift --fixtures fixtures.json
      inferplan drift --against http://127.0.0.1:8080
      inferplan drift --against https://api.openai.com --api openai --model gpt-4o-mini --key-env OPENAI_API_KEY
    """
    extras.require("inferplan drift", "web", "drift")
    if against is None and (key_env, model, api) != (None, None, None):
        raise InferplanError("--key-env, --model and --api go with --against")
    if key_env is not None and key_env not in os.environ:
        # What was given is not quoted: it may be the key itself.
        raise InferplanError("--key-env takes the name of an environment variable, and that one is not set")
    from inferplan.mock.drift.check import check_drift

    key = None if key_env is None else os.environ[key_env].strip()
    drift = check_drift(fixtures or (), against=against, key=key, model=model, api=api)
    if as_json:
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
    output.say(output.bad("Drift found. ") if drift.drifted else output.good("No drift. "), checked)
    for against in (*drift.packages, "endpoint"):
        title = "Drift from the endpoint" if against == "endpoint" else f"Drift from the {against} package"
        _section(title, (each for each in drift.differences if each.drift and each.against == against))
    _section("Differences that break no client", (each for each in drift.differences if not each.drift))
    if drift.skipped:
        output.heading("Not compared")
        for case, reason in drift.skipped.items():
            output.say(f"{case}: {reason}", lead=output.dim("- "))


def _section(title: str, differences: Iterable["Difference"]) -> None:
    cases: dict[tuple[str, str], list[str]] = {}
    for difference in differences:
        cases.setdefault((difference.path, difference.problem), []).append(difference.case)
    if cases:
        output.heading(title)
    for (path, problem), names in cases.items():
        more = f"; {len(names) - _CASES_NAMED:,} more" * (len(names) > _CASES_NAMED)
        where = output.dim(f" ({'; '.join(names[:_CASES_NAMED])}{more})")
        output.say(output.accent(path), f": {problem}", where, lead=output.dim("- "))
