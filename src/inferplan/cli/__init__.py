"""The command line. It parses, calls the library and shows the result, and holds no arithmetic.

To add a command, list it in `app.COMMANDS` and write `cli/<name>.py` with a function called `command`. The module is
imported only when that command runs. Its docstring is the help, and its parameters are typer's:

    def command(model: ModelName, settings: DeploymentFlags, target: TargetFlags, as_json: Json = False) -> None:
        result = answer(settings.deployment(model), target.slo())
        if as_json:
            output.print_json(result)
        else:
            output.say(output.bold("The answer"), " comes first.")
            output.footer(result.warnings, result.notes, result.evidence.text)
        if not result.met:
            raise typer.Exit(1)

A parameter typed as a group from `flags` stands for all of the group's flags. `Annotated[DeploymentFlags,
Without("tp", "pp")]` or `Only(...)` picks among them, and `option` makes a flag of the command's own. For bad input,
raise InferplanError: it becomes one line on stderr and status 2, or status 1 if it is DoesNotFit. Print only through
`output` and `tables`, which keep users' text from acting on the terminal. `progress` and `extras` hold the rest.
"""

from inferplan.cli.app import main

__all__ = ["main"]
