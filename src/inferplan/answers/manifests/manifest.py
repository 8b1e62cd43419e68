"""A deployment file's text: a comment that says how to use it, and YAML in which text stays text."""

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import yaml

from inferplan import files
from inferplan.deployment import Deployment
from inferplan.errors import InferplanError
from inferplan.notes import setting, spelled
from inferplan.settings import as_flag

# PyYAML leaves y, 1e3 and 0o7 bare, which the Go parsers of Kubernetes and Compose take for other types.
_SURELY_TEXT = re.compile(r"(?:[A-Za-z][\w./:-]|/|--?[A-Za-z])[\w./:=-]*", re.ASCII)
_WIDTH = 116
_MARK = "Written by inferplan."


@dataclass(frozen=True)
class Manifest:
    text: str
    needs: tuple[str, ...]  # what to know before using it; its opening comment says the same


def manifest(
    deployment: Deployment, usage: Sequence[str], needs: Sequence[str], documents: Iterable[Mapping[str, Any]]
) -> Manifest:
    """A line of `usage` that starts with a space is a command, and is not wrapped."""
    paragraphs = [f"{deployment.describe()}. {_MARK}", "", *usage, *([""] if needs else []), *needs]
    comment = "".join(f"# {line}".rstrip() + "\n" for paragraph in paragraphs for line in _lines(paragraph))
    body = yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=2**20)
    return Manifest(comment + body, tuple(needs))


def check_manifest_path(path: files.PathLike, key: str = "path") -> None:
    """Refuses a path that holds another file. A project's own compose.yaml is the likely one."""
    if files.holds_data(path) and not _holds_manifest(path):
        text = f"{path} exists and is not a deployment file from inferplan, so it is kept; give {setting(key)} another"
        raise InferplanError(text, argument=key)


def _holds_manifest(path: files.PathLike) -> bool:
    try:
        lines = files.read_text(path, limit_mib=4).splitlines()
    except InferplanError:
        return False
    return _MARK in " ".join(line[2:] for line in takewhile(lambda line: line.startswith("# "), lines))


def literal(text: str) -> str:
    """For a field in which Kubernetes expands $(NAME), or Compose $NAME. Both read $$ as one dollar."""
    return text.replace("$", "$$")


def _lines(paragraph: str) -> list[str]:
    # A line break in a name would end the comment.
    text = "".join(letter if letter.isprintable() else " " for letter in spelled(paragraph, as_flag))
    if not text or text.startswith(" "):
        return [text]
    return textwrap.wrap(text, _WIDTH, break_long_words=False, break_on_hyphens=False)


class SharedCommand(list[str]):
    """Written once and referred to after that, so that a flag is edited in one place. A file has one at most."""


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return not isinstance(data, SharedCommand)

    def generate_anchor(self, node: yaml.Node) -> str:
        return "command"


def _text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    style = "|" if text.endswith("\n") else None if _SURELY_TEXT.fullmatch(text) else '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", str(text), style)


_Dumper.add_representer(str, _text)
_Dumper.add_multi_representer(str, _text)
_Dumper.add_representer(SharedCommand, _Dumper.represent_list)
