"""The commands that start a deployment, as blocks of a report."""

from collections.abc import Sequence

from inferplan.answers.launch import LaunchCommand
from inferplan.notes import kind_of
from inferplan.reports.model import Block, Bullets, Command, Section

TO_START = {"checkpoint", "published", "launch", "slower"}  # kinds of note to read before running a command


def commands(title: str, listed: Sequence[LaunchCommand], notes: Sequence[str], whose: str = "it") -> Block:
    """One command has `title`. Several each say where they run, after what to know before running them."""
    if listed[0].machines == ():
        return Command(title, listed[0].command, notes)
    blocks = [Command(each.title, each.command) for each in listed]
    before = [note for note in notes if kind_of(note) in TO_START]
    after = [note for note in notes if note not in before]
    return Section(f"Start {whose} with", [Bullets(before), *blocks, Bullets(after)])


def briefly(title: str, listed: Sequence[LaunchCommand], notes: Sequence[str], whose: str = "it") -> Block:
    """Several commands would fill a first screen, so they are only counted."""
    if len(listed) == 1:
        return commands(title, listed, notes, whose)
    roles = dict.fromkeys(each.role for each in listed)
    parts = "its pools and their router" if "prefill" in roles else "the machines of a replica"
    parts += " and the router" * ("router" in roles and "prefill" not in roles)
    count = f"Starting {whose} takes {len(listed)} commands, for {parts}. They are among its details."
    return Bullets([count, *(note for note in notes if kind_of(note) == "slower")])
