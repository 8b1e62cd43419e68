"""What a log says about the text of its prompts: block hashes, named parts, documents and sessions."""

import itertools
import json
import re
import sys
import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from inferplan import checks, units
from inferplan.errors import InferplanError
from inferplan.notes import Note, setting
from inferplan.workloads import columns
from inferplan.workloads.request import MAX_PIECES, Piece
from inferplan.workloads.table import Table, is_blank
from inferplan.workloads.trace import Prompt, Trace

Name = int | str
Named = list[tuple[Name, int]]  # the stretches of a prompt under the log's own names, with their tokens
PartLengths = Callable[[], dict[Name, int]]

_BLOCK_SIZES = (512, 16, 256, 128, 64, 32, 1024, 2048, 4096, 8, 4, 2, 1)  # Mooncake's and Bailian's first
_RAGPULSE_ORDER = ("sysprompt", "passagesids", "history", "websearch", "userinput")
_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,30})(\.0)?")
_LEAST_DEPTH, _MOST_DEPTH = 8, 400  # the pieces of a chat that are followed one by one, two to a turn


class Pieces(dict[tuple[Hashable, int], Piece]):
    """The piece for each (name, tokens), numbered from 0 in order of first use."""

    def __missing__(self, key: tuple[Hashable, int]) -> Piece:
        piece = self[key] = (len(self), key[1])
        return piece

    def fresh(self, tokens: int) -> Piece:
        return self[(len(self),), tokens]


@dataclass(frozen=True)
class Content:
    """By row of the log. With nothing set, the log says nothing about its prompts."""

    blocks: list[list[Name]] | None = None
    block_tokens: int | None = None
    named: list[Named] | None = None
    names_whole_prompts: bool = False
    sessions: list[Name | None] | None = None
    notes: tuple[str, ...] = ()

    def tie_breaks(self) -> list[int] | None:
        """An order for requests of one instant that does not depend on the order of the rows."""
        if self.blocks is not None:
            # Published traces number blocks as they first appear, so this restores the recorded order.
            return [_rank(ids[-1]) if ids else 0 for ids in self.blocks]
        if self.named is None:
            return None
        sessions = self.sessions or [None] * len(self.named)
        return [_rank(repr(named) if chat is None else chat) for chat, named in zip(sessions, self.named, strict=True)]

    def added_to(self, trace: Trace, rows: list[int]) -> Trace:
        """`trace`, which holds the given rows, with their prompts."""
        trace = replace(trace, notes=self.notes, names_whole_prompts=self.names_whole_prompts)
        if self.blocks is not None and self.block_tokens:
            prompts = _block_prompts([self.blocks[row] for row in rows], trace.inputs.tolist(), self.block_tokens)
            return replace(trace, prompts=prompts, block_tokens=self.block_tokens)
        if self.named is None:
            return trace
        chats = [self.sessions[row] if self.sessions else None for row in rows]
        return _with_chats(trace, [self.named[row] for row in rows], chats)


def has_named_parts(table: Table) -> bool:
    """Whether this is RAGPulse's format, where `hash_ids` lists the ids of each part of the prompt."""
    return isinstance(table.cells.get("blocks", [None])[0], dict)


def read(table: Table, inputs: list[int], part_lengths: PartLengths) -> Content:
    if has_named_parts(table):
        return _read_parts(table, inputs, part_lengths())
    if "blocks" in table.cells:
        blocks, size = _block_ids(table, inputs)
        if any(blocks):
            return Content(blocks, size)

    notes = []
    named: list[Named] = [[]] * len(inputs)
    if "documents" in table.cells and _counts_documents(table):
        header = checks.quoted(table.header_of["documents"])
        advice = f"If they are ids, give {setting('columns')}, as documents=NAME."
        notes.append(Note("document_counts", f"{header} is read as a count, which says nothing of reuse. {advice}"))
    elif "documents" in table.cells:
        named, estimated = _documents(table, inputs)
        _check_fit(table, named, inputs)
        if any(named):
            notes.append(Note("document_order", "Documents are taken to open the prompt, in the order listed."))
        if any(named) and estimated:
            text = (
                "The log has no column of document lengths, so each prompt is split evenly among its documents and "
                "its own text. A document gets the smallest length that this gives it."
            )
            notes.append(Note("document_lengths", text))
    sessions = _sessions(table) if "session" in table.cells else []
    if any(session is not None for session in sessions):
        text = "A turn is taken to start with its session's last prompt and answer, if it is long enough to hold them."
        note = Note("session_history", text)
        return Content(named=named, sessions=sessions, notes=(*notes, note))
    return Content(named=named if any(named) else None, notes=tuple(notes))


def _counts_documents(table: Table) -> bool:
    """One bare number in each row, under a name that does not say "id"."""
    if "documents" in table.named or columns.squashed(table.header_of["documents"]).endswith(("id", "ids")):
        return False
    cells = [cell for cell in table.cells["documents"] if not is_blank(cell)]
    return bool(cells) and all(_WHOLE.fullmatch(str(cell).strip()) for cell in cells)


def _read_parts(table: Table, inputs: list[int], lengths: Mapping[Name, int]) -> Content:
    if not lengths:
        text = "RAGPulse's files 1 to 5 are not beside this one, so what prompts share is unknown."
        return Content(notes=(Note("sharing_unknown", text),))
    named = _named_parts(table, lengths)
    _check_fit(table, named, inputs)
    text = "The parts of a prompt are taken in the order system prompt, passages, history, web search, question."
    return Content(named=named, names_whole_prompts=True, notes=(Note("document_order", text),))


def _rank(name: Name) -> int:
    return name % 2**63 if isinstance(name, int) else zlib.crc32(name.encode("utf-8", "replace"))


def _lists(table: Table, role: str) -> list[list[Any]]:
    """A column of lists, written as JSON or as items between bars, semicolons, commas or else spaces."""
    cells = table.cells[role]
    text = "".join(cell for cell in cells if isinstance(cell, str))
    between = next((mark for mark in "|;," if mark in text), None)
    return [cell if type(cell) is list else _list(table, role, row, between) for row, cell in enumerate(cells)]


def _list(table: Table, role: str, row: int, between: str | None) -> list[Any]:
    cell = table.cells[role][row]
    if isinstance(cell, int | float):
        return [cell]
    if not isinstance(cell, str | None):
        raise table.bad_cell(role, row, "a list")
    text = (cell or "").strip()
    if is_blank(text):
        return []
    return [item for part in text.strip("[]{}").split(between) if (item := part.strip(" \t\u00a0'\""))]


def _names(table: Table, role: str, row: int, items: Any) -> list[Name]:
    if type(items) is not list or not (kinds := set(map(type, items))) <= {int, float, str}:
        raise table.bad_cell(role, row, "a list of ids")
    return items if kinds == {int} else list(map(_name, items))


def _name(item: int | float | str) -> Name:
    """7, 7.0 and "7" are one id."""
    text = str(item).strip()
    return int(text.removesuffix(".0")) if _WHOLE.fullmatch(text) else sys.intern(text)


def _block_ids(table: Table, inputs: Sequence[int]) -> tuple[list[list[Name]], int]:
    """Each prompt's block hashes, and the size of a block. A partial last block may be listed or left out."""
    blocks = [_names(table, "blocks", row, items) for row, items in enumerate(_lists(table, "blocks"))]
    listed = [row for row, ids in enumerate(blocks) if ids and inputs[row]]

    def fits(row: int, size: int) -> bool:
        return inputs[row] // size <= len(blocks[row]) <= -(-inputs[row] // size)

    size = max(_BLOCK_SIZES, key=lambda size: sum(fits(row, size) for row in listed[:: len(listed) // 1000 + 1]))
    for row in listed:
        if not fits(row, size):
            problem = f"{len(blocks[row]):,} block ids do not fit {inputs[row]:,} input tokens at {size} tokens a block"
            raise table.error(row, problem)
    return blocks, size


def _block_prompts(blocks: Sequence[list[Name]], inputs: Sequence[int], size: int) -> list[Prompt]:
    pieces = Pieces()
    sizes = (itertools.chain(itertools.repeat(size, tokens // size), [tokens % size]) for tokens in inputs)
    return [
        tuple(map(pieces.__getitem__, zip(ids, tokens, strict=False)))
        for ids, tokens in zip(blocks, sizes, strict=True)
    ]


def part_lengths(text: str, name: str) -> dict[Name, int]:
    """The tokens of each id in one of RAGPulse's side files."""
    lengths: dict[Name, int] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            record = {columns.squashed(key): value for key, value in json.loads(line).items()}
            (content,) = (value for key, value in record.items() if key.endswith("id"))
            lengths[_name(content)] = checks.whole("token_length", _name(record["tokenlength"]), 0, 2**24)
        except (ValueError, KeyError, AttributeError, RecursionError, InferplanError):
            raise InferplanError(f"{name}, line {number}: expected an id and its token_length") from None
    return lengths


def _named_parts(table: Table, lengths: Mapping[Name, int]) -> list[Named]:
    """RAGPulse's prompts. It does not say how the parts are ordered, so they stand as its files list them."""
    ranks = {name: rank for rank, name in enumerate(_RAGPULSE_ORDER)}
    prompts = []
    for row, parts in enumerate(table.cells["blocks"]):
        if not isinstance(parts, dict):
            raise table.bad_cell("blocks", row, "an object of id lists")
        keys = sorted(parts, key=lambda key: ranks.get(key.lower().replace("_", ""), len(ranks)))
        names = [name for key in keys for name in _names(table, "blocks", row, parts[key] or [])]
        for name in names:
            if name not in lengths:
                raise table.error(row, f"no side file gives the length of id {checks.quoted(name)}")
        prompts.append([(name, lengths[name]) for name in names if lengths[name]])
    return prompts


def _documents(table: Table, inputs: Sequence[int]) -> tuple[list[Named], bool]:
    """Each prompt's documents, and whether their lengths had to be estimated."""
    names = [_names(table, "documents", row, items) for row, items in enumerate(_lists(table, "documents"))]
    if "document_tokens" not in table.cells:
        # A document is the same length wherever it stands, so it has to fit the tightest prompt that lists it.
        share: dict[Name, int] = defaultdict(lambda: 2**24)
        for listed, tokens in zip(names, inputs, strict=True):
            for name in listed if tokens else ():
                share[name] = min(share[name], tokens // (len(listed) + 1))
        return [[(name, share[name]) for name in listed if share[name]] for listed in names], True

    prompts = []
    for row, (listed, items) in enumerate(zip(names, _lists(table, "document_tokens"), strict=True)):
        sizes = _names(table, "document_tokens", row, items)
        lengths = [size for size in sizes if isinstance(size, int) and size > 0]
        if not len(listed) == len(sizes) == len(lengths) and (listed or sizes != [0]):
            raise table.bad_cell("document_tokens", row, f"one length for each document ({len(listed)} here)")
        prompts.append(list(zip(listed, lengths, strict=True)))
    return prompts, False


def _check_fit(table: Table, prompts: Sequence[Named], inputs: Sequence[int]) -> None:
    for row, prompt in enumerate(prompts):
        total = sum(tokens for _, tokens in prompt)
        if 0 < inputs[row] < total:
            raise table.error(row, f"the parts of the prompt come to {total:,} tokens, more than its {inputs[row]:,}")


def _sessions(table: Table) -> list[Name | None]:
    cells = table.cells["session"]
    for row, cell in enumerate(cells):
        if isinstance(cell, list | dict):
            raise table.bad_cell("session", row, "an id")
    return [None if is_blank(cell) else _name(cell) for cell in cells]


def _with_chats(trace: Trace, named: Sequence[Named], chats: Sequence[Name | None]) -> Trace:
    """Prompts in which a turn starts with the session's last prompt and answer, wherever it is long enough to.

    A turn lists a piece or two for each turn before it, which is quadratic. So past a depth it lists none, and its
    history is granted as a hit.
    """
    inputs, outputs = trace.inputs.tolist(), trace.outputs.tolist()
    deepest = max(_LEAST_DEPTH, min(_MOST_DEPTH, MAX_PIECES // len(inputs)))
    pieces = Pieces()
    prompts: list[Prompt] = []
    output_ids: list[int | None] = [None] * len(inputs)
    hits = [0] * len(inputs)
    latest: dict[Name | None, tuple[int, int]] = {}  # a session's last row, and the tokens of it that no piece names
    listed = 0
    for row, chat in enumerate(chats):
        prompt = tuple([pieces[document] for document in named[row]])
        unnamed = inputs[row] - _tokens(prompt)
        if chat is not None and chat in latest:
            before, rest = latest[chat]
            added = () if hits[before] else tuple([piece for piece in prompt if piece not in prompts[before]])
            room = inputs[row] - inputs[before] - _tokens(added)
            # Reasoning is often left out of the next turn. But with documents, growth alone may be mere chance.
            goes_on = room >= (outputs[before] if prompt else 0)
            if goes_on and (hits[before] or len(prompts[before]) >= deepest):
                prompt, hits[row] = (), inputs[before] + outputs[before] * (room >= outputs[before])
            elif goes_on:
                history = prompts[before] = (*prompts[before], pieces.fresh(rest)) if rest else prompts[before]
                if room >= outputs[before]:
                    history, room = (*history, pieces.fresh(outputs[before])), room - outputs[before]
                    output_ids[before] = history[-1][0]
                prompt, unnamed = history + added, room
        prompts.append(prompt)
        latest[chat] = row, unnamed
        if (listed := listed + len(prompt)) > MAX_PIECES:
            message = f"the prompts of {trace.name} come to over {MAX_PIECES:,} pieces; cut out the part that matters"
            raise InferplanError(message)
    trace = replace(trace, prompts=prompts, output_ids=output_ids)
    if not (deep := len(hits) - hits.count(0)):
        return trace
    text = f"Late in long chats, {units.plural(deep, 'turn')} are taken to find their history cached on any replica."
    return replace(trace, hits=np.array(hits), notes=(*trace.notes, Note("long_chats", text)))


def _tokens(prompt: Prompt) -> int:
    return sum([tokens for _, tokens in prompt])
