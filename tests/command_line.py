"""Run the command line in this process."""

import contextlib
import io
import json
import shlex
from typing import NamedTuple

from inferplan.cli import main


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def text(self):
        """Stdout with its line breaks and padding taken out."""
        return " ".join(self.out.split())

    @property
    def json(self):
        return json.loads(self.out, parse_constant=_not_strict)


def _not_strict(constant):
    raise AssertionError(f"{constant} is not JSON")


class _Console(io.TextIOWrapper):
    def __init__(self, encoding, terminal):
        super().__init__(io.BytesIO(), encoding=encoding, write_through=True, newline="\n")
        self.terminal = terminal

    def isatty(self):
        return self.terminal

    def written(self):
        return self.buffer.getvalue().decode(self.encoding)


def run(line, *words, encoding="utf-8", terminal=False):
    """`line` is split as a shell would. `words`, such as paths, follow it as they are."""
    out, err = _Console(encoding, terminal), _Console(encoding, False)
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([*shlex.split(line), *map(str, words)])
    return Ran(status, out.written(), err.written())
