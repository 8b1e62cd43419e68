"""Write docs/commands.md from the commands' own definitions.

Usage: python scripts/command_reference.py
"""

import inspect
import re
from collections import Counter, defaultdict
from importlib import import_module
from pathlib import Path

from inferplan import files
from inferplan.cli.app import COMMANDS
from inferplan.cli.parsing import help_of, panel_of, settings_of
from inferplan.settings import GROUP_TITLES, SETTINGS

PAGE = Path(__file__).resolve().parents[1] / "docs" / "commands.md"
GUIDES = {
    "blend": "caching.md#what-blending-costs-in-quality",
    "cache": "caching.md",
    "list": "local.md",
    "ui": "web.md",
    "drift": "mock.md#drift",
}
# A flag that fewer commands take is described under each of them.
SHARED_BY = 3
# Most commands take all of these groups, so one link stands for them.
DEPLOYMENT_GROUPS = ("command", "hardware", "engine", "layout", "pools", "limits", "speculation", "local")
DEPLOYMENT = [*(GROUP_TITLES[group] for group in DEPLOYMENT_GROUPS), "vLLM"]

OPENING = """\
<!-- Written by scripts/command_reference.py. -->
# Commands

{commands}

`inferplan COMMAND --help` prints a command's part of this page, with examples. A flag is the [library](library.md)'s
argument with dashes, or vLLM's name for it.
`MODEL` is a catalog name, Hugging Face id, folder, config.json or .gguf file.

## Exit status and output

| Status | Meaning |
|---|---|
| 0 | Answered |
| 1 | The answer is no. Each command says when |
| 2 | Bad input, or an output that cannot be written or would replace an input. One line on stderr names the cause |
| 130, 141 | Interrupted; the pipe was closed |

`--json` prints [the result](formats.md#json-results) and nothing else. A pipe gets no colour and no progress bar. A
narrow terminal drops a table's lesser columns. `COLUMNS` sets the width, and `NO_COLOR` turns colour off.

Write a number as `8192`, `8,192` or `8k`. In a length in tokens, k is 1,024. In a count of users, requests or tokens a
day, k is 1,000, m a million and b a billion.
"""


def page():
    functions = {name: import_module(f"inferplan.cli.{name}").command for name in COMMANDS}
    parameters = {name: settings_of(name) for name in COMMANDS}
    uses = Counter(row(item) for items in parameters.values() for item in items if item.flags)
    shared, placed = defaultdict(dict), set()
    for item in (item for items in sorted(parameters.values(), key=len, reverse=True) for item in items):
        if uses[row(item)] >= SHARED_BY and row(item) not in placed:
            shared[panel_of(item)][row(item)] = item
            placed.add(row(item))
    parts = [OPENING.format(commands=", ".join(f"[`{name}`](#{name})" for name in COMMANDS)).rstrip()]
    for name, function in functions.items():
        guide = GUIDES.get(name, f"{name}.md")
        parts += [f"## {name}", f"{description(function)} [Guide]({guide}).", *flags_of(parameters[name], shared)]
    others = [panel for panel in shared if panel not in DEPLOYMENT]
    for title, panels in (("Deployment flags", DEPLOYMENT), ("Other shared flags", others)):
        parts.append(f"## {title}")
        for panel in panels:
            parts += [f"### {panel}", table(("Flag", "Meaning"), shared[panel])]
    return "\n\n".join(parts) + "\n"


def description(function):
    """Its help without the examples, since its guide has those."""
    paragraphs = inspect.getdoc(function).split("\n\n")
    return marked_up("\n".join(text for text in paragraphs if not text.startswith((" ", "inferplan "))))


def flags_of(items, shared):
    """A table of the command's own arguments and flags, then links to the shared ones that it takes."""
    described = [item for item in items if item != SETTINGS["model"]]  # the opening has that one
    if own := [row(item) for item in described if not any(row(item) in members for members in shared.values())]:
        yield table(("Flag", "Meaning"), sorted(own, key=lambda cells: cells[0].startswith("`-")))
    taken, groups = {row(item) for item in items}, shared
    if all(taken & shared[panel].keys() for panel in DEPLOYMENT):
        deployment = {cells: item for panel in DEPLOYMENT for cells, item in shared[panel].items()}
        groups = {"Deployment flags": deployment} | {key: shared[key] for key in shared if key not in DEPLOYMENT}
    if links := [link(title, members, taken) for title, members in groups.items() if taken & members.keys()]:
        yield f"Also: {'; '.join(links)}."


def link(title, members, taken):
    has = [f"`{item.flags[0]}`" for cells, item in members.items() if cells in taken]
    lacks = [f"`{item.flags[0]}`" for cells, item in members.items() if cells not in taken]
    some = f"only {', '.join(has)}" if len(has) <= len(lacks) else f"not {', '.join(lacks)}"
    anchor = re.sub(r"[^\w-]", "", title.lower().replace(" ", "-"))
    return f"[{title}](#{anchor})" + (f" ({some})" if lacks else "")


def row(item):
    spellings = ", ".join(item.flags)
    label = f"`{f'{spellings} {item.metavar}'.strip()}{'...' * (item.repeats and not item.flags)}`"
    return label, marked_up(help_of(item))


def marked_up(text):
    return re.sub(r"(?<![\w`])--[a-z][a-z0-9-]*", r"`\g<0>`", text)


def table(header, rows):
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


if __name__ == "__main__":
    files.write_text(PAGE, page())
