"""Find the command, run it, and turn every way that it can end into an exit status."""

import atexit
import gc
import io
import sys
from collections.abc import Sequence

from inferplan import __version__, names
from inferplan.cli import output, tables
from inferplan.errors import DoesNotFit, InferplanError
from inferplan.reports.wording import accent, strong

COMMANDS = {
    "plan": "Find the cheapest deployment that meets a latency target",
    "capacity": "How much your GPUs carry, and the flags that would carry more",
    "estimate": "Does it fit, how fast is it for one user, and why?",
    "simulate": "Latency percentiles and throughput under a load",
    "price": "Speed per user against cost per token",
    "cache": "What a prefix cache or CacheBlend would reuse and save",
    "blend": "What CacheBlend costs in quality, measured on a real model",
    "list": "The known models, hardware and instances, and what runs where",
    "calibrate": "Learn from your own benchmark results",
    "accuracy": "Predictions against published measurements",
    "ui": "Open the web app",
    "mock": "Serve a mock API that is as slow as the real deployment",
    "drift": "Check the mock's responses against the real APIs' types",
}
_EXAMPLES = (
    "inferplan plan llama-3.3-70b --rate 20 --input 2000 --output 300 --tier realtime",
    "inferplan estimate qwen3.8-27b --on g6e.xlarge --weights fp8",
    "inferplan list models --on this --tok-s 20",
)
ANSWER_IS_NO, BAD_INPUT = 1, 2
_INTERRUPTED, _BROKEN_PIPE = 130, 141  # as a shell reports SIGINT and SIGPIPE
_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # at Python's own 700, a plan spends a twentieth of its time collecting


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status: 0 answered, 1 the answer is no, 2 bad input."""
    if argv is None:
        atexit.register(gc.freeze)  # or Python searches all of a plan's requests for cycles as it exits
        if sys.argv[1:2] in (["plan"], ["capacity"]):
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        if sys.stdout is None:
            raise InferplanError("cannot write the answer: standard output is closed")
        return _dispatch(list(sys.argv[1:] if argv is None else argv))
    except InferplanError as error:
        output.complain(str(error))
        return ANSWER_IS_NO if isinstance(error, DoesNotFit) else BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        output.discard(sys.stdout)
        return _BROKEN_PIPE


def _dispatch(arguments: list[str]) -> int:
    name, *rest = arguments or ["--help"]
    if name == "help":
        return _dispatch([*rest[:1], "--help"])
    if name in ("--help", "-h"):
        _overview()
    elif name == "--version":
        from inferplan.simulator.core import is_compiled

        output.verbatim(f"inferplan {__version__}\nSimulator core: {'compiled' if is_compiled() else 'pure Python'}")
    elif name in COMMANDS:
        from inferplan.cli import parsing

        return parsing.run(name, rest)
    else:
        raise names.unknown("command", name, COMMANDS, argument="command", hint="'inferplan --help' lists them all")
    return 0


def _overview() -> None:
    output.say(strong("Usage:"), " inferplan COMMAND [FLAGS]")
    output.blank()
    output.say("Will a language model fit, how fast will it answer, and what is the cheapest way to serve it?")
    output.heading("Commands")
    tables.fields([(accent(name), summary) for name, summary in COMMANDS.items()])
    output.heading("Examples")
    for example in _EXAMPLES:
        output.verbatim(example)
    output.blank()
    output.say("'inferplan COMMAND --help' lists a command's flags, and 'inferplan --version' gives the version.")
    output.say("Exit status: 0 answered, 1 the answer is no, 2 bad input.")
