"""The commands that start a deployment, with every setting that an answer assumed.

Flags were checked against the sources of vLLM 0.35, SGLang 1.0, trtllm-serve and mlx-lm 0.32, and against the help of
llama-server.
"""

from inferplan.answers.launch.command import Launch
from inferplan.answers.launch.fleet import FleetLaunch, LaunchCommand, fleet_launch
from inferplan.answers.launch.local import wired_limit_command
from inferplan.answers.launch.server import launch_of
from inferplan.physics import Started

__all__ = [
    "FleetLaunch",
    "Launch",
    "LaunchCommand",
    "fleet_launch",
    "launch_command",
    "launch_notes",
    "launch_of",
    "wired_limit_command",
]


def launch_command(started: Started) -> str:
    return fleet_launch(started).line


def launch_notes(started: Started) -> tuple[str, ...]:
    return fleet_launch(started).notes
