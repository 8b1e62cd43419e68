"""Settings as a user types them on the command line."""

from collections.abc import Iterable

from inferplan.errors import InferplanError
from inferplan.notes import spelled
from inferplan.settings import SETTINGS, Setting, as_flag


def error_line(error: InferplanError, taken: Iterable[Setting]) -> str:
    """The message in terms of a command's flags, naming the one at fault."""
    own = {each.key: each for each in taken}
    text = spelled(error, lambda mention: as_flag(mention, SETTINGS | own))
    at_fault = own.get(error.argument or "")
    if at_fault is None or at_fault.positional or at_fault.key in error.message.settings:
        return text
    return f"{at_fault.flags[0]}: {text}"
