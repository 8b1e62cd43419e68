"""The launch command that a deployment was read from."""

from collections.abc import Iterator, Mapping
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
    usual_context: int | None = None  # the engine's default, where nobody asked for a context

    def warnings_for(self, deployment: "Deployment") -> tuple[Note, ...]:
        return (*self._role_warnings(deployment), *self.warnings, *self._count_warnings(deployment))

    def _role_warnings(self, deployment: "Deployment") -> Iterator[Note]:
        role = self.command.role
        if role and not (deployment.prefill_replicas or self.command.prefills):
            text = f"The command starts only the {role} side of separate pools, and is taken as a server that does both"
            advice = f"Give both sides' commands, or the decode side's with {setting('prefill_replicas')}."
            yield Note("one_role", f"{text}. {advice}")
        elif role == "prefill":
            yield Note("one_role", "The command is a prefill server's, and its settings are taken for the decode pool.")

    def _count_warnings(self, deployment: "Deployment") -> Iterator[Note]:
        if deployment.replicas > 1 and "replicas" not in deployment.stated:
            one = "one decode replica" if deployment.prefill_replicas else "one replica"
            text = f"The command starts {one}. It is taken to run {deployment.replicas:,} times, to fill the machine"
            yield Note("filled", f"{text}; give {setting('replicas')} if it does not.")
