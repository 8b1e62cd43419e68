"""Two servers' responses to one request, compared by their paths and types rather than their words."""

from collections.abc import Iterator
from typing import Any

from inferplan.mock.drift.client import DONE, Hidden, Response, shown
from inferplan.mock.drift.report import Finding, json_type

Path = tuple[str, ...]
Shape = dict[Path, set[str]]

_CONSTANTS = ("object", "role", "type")  # whose values belong to the shape
_ANY_ENTRY = "[]"
_CALLS = {"'tool_use'", "'function_call'"}
_NULL = json_type(None)
_CONTENT = ("input",)  # a tool's arguments, which are the model's own


def shape_of(response: Response) -> Shape:
    shape: Shape = {}
    if not response.events:
        _add(shape, response.body, ())
    for name, data in response.events:
        if data == DONE:
            shape[(DONE,)] = {"an event"}
        elif name != "ping":  # a server may send any number, or none
            _add(shape, data, (name or "chunk",))
    return shape


def _add(shape: Shape, value: Any, path: Path) -> None:
    constant = isinstance(value, str) and path[-1:] and path[-1] in _CONSTANTS
    shape.setdefault(path, set()).add(_between("''", value) if constant else json_type(value))
    if isinstance(value, dict) and not (path and path[-1] in _CONTENT):
        for key, each in value.items():
            _add(shape, each, (*path, key))
    elif isinstance(value, list):
        for each in value:
            # The entries of a list are compared kind by kind, where they have kinds.
            kind = each.get("type") if isinstance(each, dict) and path[-1:] in (("content",), ("output",)) else None
            _add(shape, each, (*path, _between("[]", kind) if isinstance(kind, str) else _ANY_ENTRY))


def _between(marks: str, text: str) -> str:
    """What was hidden stays so."""
    marked = marks[0] + text + marks[1]
    return Hidden(marked) if isinstance(text, Hidden) else marked


def has_tool_call(shape: Shape) -> bool:
    return any(path[-2:] == ("tool_calls", _ANY_ENTRY) or kinds & _CALLS for path, kinds in shape.items())


def is_incomplete(shape: Shape) -> bool:
    return any(path[-2:] == ("incomplete_details", "reason") for path in shape)


def compare(mock: Shape, live: Shape) -> Iterator[Finding]:
    """It is drift where a program written against the mock could break on the endpoint. Only the outermost of the
    paths that one side lacks is given."""
    for path, ours in mock.items():
        given, theirs = ours - {_NULL}, live.get(path, set()) - {_NULL}
        if path not in live:
            if path[:-1] in live or len(path) == 1:
                problem = "the endpoint lacks it" if given else "null in the mock, and absent from the endpoint"
                yield Finding(_spelled(path), problem, drift=bool(given))
        elif not given <= theirs:
            yield Finding(_spelled(path), f"the mock has {_listed(given)}, and the endpoint {_listed(live[path])}")
        elif theirs - given:
            yield Finding(_spelled(path), f"the endpoint also has {_listed(theirs - given)}", drift=False)
    for path in live:
        if path not in mock and (path[:-1] in mock or len(path) == 1):
            yield Finding(_spelled(path), "only the endpoint has it", drift=False)


def _listed(kinds: set[str]) -> str:
    return " or ".join(sorted(map(shown, kinds)))


def _spelled(path: Path) -> str:
    steps = (step if step.startswith("[") else f".{step}" for step in map(shown, path))
    return "".join(steps).removeprefix(".") or "body"
