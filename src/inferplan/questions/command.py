"""A pasted launch command among a question's settings."""

from typing import Any


def without_secrets(values: dict[str, Any]) -> dict[str, Any]:
    """Fronts call this first, since they show the settings again in commands, links and reports."""
    if "command" not in values:
        return values
    from inferplan.engines.command import parse_command

    return values | {"command": parse_command(values["command"]).text}
