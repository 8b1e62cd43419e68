"""The launch command that a deployment was read from."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from inferplan.notes import Note, setting

if TYPE_CHECKING:
    from inferplan.deployment.deployment import Deployment
    from inferplan.engines.command import ServerCommand


@dataclass(frozen=True)
class Origin:
    command: "ServerCommand"
    arguments: Mapping[str, Any]  # of Deployment, as the command has them
    warnings: tuple[Note, ...]

    def warnings_for(self, deployment: "Deployment") -> tuple[Note, ...]:
        if deployment.replicas == 1 or "replicas" in deployment.stated:
            return self.warnings
        text = f"The command starts one replica. It is taken to run {deployment.replicas:,} times, to fill the machine"
        return (*self.warnings, Note("filled", f"{text}; give {setting('replicas')} if it does not."))
