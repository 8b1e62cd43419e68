"""A module for each page. Its `answer` takes the form's values, calls the library, and gives a `reply.reply`."""

from importlib import import_module

from inferplan.web.forms import Arguments, Context
from inferplan.web.workers import Progress


def run_page(name: str, values: Arguments, context: Context, progress: Progress) -> object:
    """A worker's task. The page is imported there, so that the server starts without the simulator."""
    return import_module(f"{__name__}.{name}").answer(values, context, progress)
