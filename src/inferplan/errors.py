"""The exception tree. Each message is one line that names the cause."""


class InferplanError(Exception):
    """Input that inferplan cannot answer for. `argument` names the argument at fault, where one is."""

    def __init__(self, message: str, *, argument: str | None = None) -> None:
        super().__init__(" ".join(message.splitlines()))
        self.argument = argument


class DoesNotFit(InferplanError):
    """The engine would not start: the deployment needs more memory than it has."""
