"""A server's launch command, as people write it. It is parsed and never run, and nothing in it is expanded."""

from inferplan.engines.command.servers import ServerCommand, parse_command

__all__ = ["ServerCommand", "parse_command"]
