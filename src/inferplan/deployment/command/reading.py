"""What has been made of a command so far."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from inferplan.deployment.command.checkpoints import Checkpoints
from inferplan.engines.command import ServerCommand
from inferplan.engines.fields import Fields
from inferplan.hardware import Hardware
from inferplan.models import Model
from inferplan.notes import Note


@dataclass
class Reading:
    command: ServerCommand
    hardware: Hardware
    checkpoints: Checkpoints
    model: Model = field(init=False)
    arguments: dict[str, Any] = field(default_factory=dict)  # of Deployment
    warnings: list[Note] = field(default_factory=list)

    @cached_property
    def fields(self) -> Fields:
        return self.command.fields

    def set(self, **arguments: Any) -> None:
        self.arguments |= {key: value for key, value in arguments.items() if value is not None}

    def warn(self, text: str) -> None:
        self.warnings.append(Note(f"command_{len(self.warnings)}", text))

    def not_modelled(self, what: str) -> None:
        self.warn(f"The command asks for {what}, which is not modelled.")
