"""The command line. It parses, calls the library and shows the result, and holds no arithmetic.

To add a command, list it in `app.COMMANDS` and write `cli/<name>.py` with a function called `command`. The module is
imported only when that command runs. Its docstring is the help, and it returns the exit status:

    def command(model: ModelName, settings: DeploymentFlags, target: TargetFlags, as_json: Json = False) -> int:
        result = answer(settings.deployment(model), target.slo())
        if as_json:
            output.print_json(result)
        else:
            output.say(output.bold("The answer"), " comes first.")
            output.footer(result.warnings, result.notes, result.evidence.text)
        return 0 if result.met else 1

A parameter typed as a group from `flags` stands for all of the group's flags, and `Annotated[DeploymentFlags,
Without("tp", "pp")]` or `Only(...)` picks among them. The command's own are `Annotated[TYPE, option(...)]` or
`Annotated[TYPE, argument(...)]`, where TYPE is str, int, float, bool or a list, with `| None` if need be.

For bad input, raise InferplanError: it becomes one line on stderr and status 2, or status 1 if it is DoesNotFit. Print
only through `output` and `tables`, which keep users' text from acting on the terminal. `spelling` writes commands to
copy, `progress` shows a bar, and `extras` asks for a missing package.
"""

from inferplan.cli.app import main

__all__ = ["main"]
