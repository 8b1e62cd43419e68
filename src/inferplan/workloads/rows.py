"""Which rows of a log are requests that a model answered, and a count of the rest."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from inferplan import checks, units
from inferplan.errors import InferplanError
from inferplan.notes import Note, setting
from inferplan.workloads import columns, numerals
from inferplan.workloads.arrays import Flags, Ints
from inferplan.workloads.exports import Skip
from inferplan.workloads.table import CUT_OFF, TOTAL_LABEL, Table, is_blank

_FAILURE = re.compile(r"[45]\d\d(\.0)?\b.*|.*(error|fail|timeout|timed.out|rate.?limit|throttl|expired|rejected).*")
_NO_ERROR = {"false", "0", "0.0", "no", "ok", "success", "200", "{}", "[]"}
_PROVIDERS_ID = re.compile(r"(chatcmpl|cmpl|resp|msg|gen)[-_].{16}")
_FEWEST_SUMMED = 3  # rows, before a last one that equals their sum is more than chance
_MODELS_SHOWN = 5
_LEFT_OUT = {
    Skip.FAILED: ("failed_rows", "Left out {rows} as failed: an error, or no tokens in or out."),
    Skip.TOTAL: ("total_rows", "Left out {rows} of totals."),
    Skip.REPEAT: ("repeated_rows", "Left out {rows} whose tokens another row also counts."),
    Skip.ANSWERED_BY_GATEWAY: ("gateway_cache", "Left out {rows} that the gateway answered from its own cache."),
    Skip.OTHER: ("other_rows", "Passed over {rows} with no call that generates text."),
}


def left_out_notes(table: Table) -> list[str]:
    return [
        Note(kind, text.format(rows=units.plural(table.left_out[why], "row")))
        for why, (kind, text) in _LEFT_OUT.items()
        if table.left_out[why]
    ]


def drop_failures_and_totals(table: Table) -> None:
    """Before any count is read, since these rows may hold anything."""
    if "time" in table.cells:
        table.drop(_each(table, "time", _is_label, few=False), Skip.TOTAL)
    failed = _each(table, "status", _is_failure) | _each(table, "error", _is_error)
    table.drop(failed | _each(table, "success", lambda text: text in ("false", "0", "0.0", "no")), Skip.FAILED)
    for role in columns.REQUIRED:
        cells = table.cells[role]
        if cut := [row for row in np.flatnonzero(table.blank(role)).tolist() if cells[row] is CUT_OFF]:
            raise table.bad_cell(role, cut[0], "a whole number of tokens")
    if _ends_in_its_sum(table):
        table.drop(np.arange(len(table)) == len(table) - 1, Skip.TOTAL)


def _each(table: Table, role: str, test: Callable[[str], bool], *, few: bool = True) -> Flags:
    """`few` says that the column has few different values, so that each is tested once."""
    cells = table.cells.get(role)
    if cells is None:
        return np.zeros(len(table), dtype=bool)
    if not few:
        return np.array([type(cell) is str and test(cell) for cell in cells], dtype=bool)
    texts = list(map(str, cells))
    verdicts = {text: not is_blank(text) and test(text.strip().lower()[:200]) for text in set(texts)}
    return np.array(list(map(verdicts.__getitem__, texts)), dtype=bool)


def _is_label(text: str) -> bool:
    return not text[:1].isdigit() and TOTAL_LABEL.fullmatch(text) is not None


def _is_failure(status: str) -> bool:
    return not status.startswith(("{", "[", "no")) and _FAILURE.fullmatch(status) is not None


def _is_error(error: str) -> bool:
    return error not in _NO_ERROR and (not numerals.is_number(error) or error == "1" or _is_failure(error))


def _ends_in_its_sum(table: Table) -> bool:
    """A spreadsheet's row of totals may have no label."""
    if "time" in table.cells:
        if len(table) < 2 or not is_blank(table.cells["time"][-1]):
            return False
    elif len(table) <= _FEWEST_SUMMED:
        return False
    counts = (np.nan_to_num(numerals.numbers(table, role, whole=True, refuse=False)) for role in columns.REQUIRED)
    with np.errstate(over="ignore", invalid="ignore"):
        return all(0 < values[-1] == values[:-1].sum() for values in counts)


def models_of(table: Table) -> tuple[Ints, list[str]]:
    """A number for each row's model, and their names. Number 0, with no name, is for rows that do not say."""
    if "model" not in table.cells:
        return np.zeros(len(table), dtype=np.int64), [""]
    numbers = {"": 0}
    texts = list(map(str, table.cells["model"]))
    number_of = {text: numbers.setdefault(_model_name(text), len(numbers)) for text in sorted(set(texts))}
    return np.array(list(map(number_of.__getitem__, texts)), dtype=np.int64), list(numbers)


def _model_name(text: str) -> str:
    name = "" if is_blank(text) else " ".join(text.split())
    return name.partition("/")[2] or name if name.startswith("arn:") else name


def keep_model(table: Table, model: object) -> None:
    """By its name in any case, or by a part of it that no other model of the log has."""
    if not isinstance(model, str) or not model.strip():
        message = f"{setting('trace_model')} must be the name of a model in the log, not {checks.quoted(model)}"
        raise InferplanError(message, argument="trace_model")
    models, names = models_of(table)
    if len(names) == 1:
        message = f"{table.name} names no model; {setting('columns')} can give the column, as model=NAME"
        raise InferplanError(message, argument="trace_model")
    wanted = _model_name(model).casefold()
    found = [number for number, name in enumerate(names) if number and name.casefold() == wanted]
    partly = [number for number, name in enumerate(names) if number and wanted in name.casefold()]
    if not found and len(partly) != 1:
        problem = "several models like" if partly else "no model"
        listed = _listed([checks.quoted(names[number]) for number in partly or range(1, len(names))])
        message = f"{table.name} has {problem} {checks.quoted(model)}; it has {listed}"
        raise InferplanError(message, argument="trace_model")
    # A failed request often names no model, and stays to be counted.
    table.drop(~np.isin(models, found or partly) & ~((models == 0) & table.blank("output")), None)


def model_notes(models: Ints, names: list[str], requests: Ints | None) -> list[str]:
    """`requests` is the number that each row stands for, where that is not one."""
    counts = Counter(dict(zip(names, np.bincount(models, requests).astype(int).tolist(), strict=False)))
    named = [f"{checks.quoted(name)} ({count:,})" for name, count in counts.most_common() if name and count]
    if len(named) < 2:
        return []
    text = f"The log mixes {len(named):,} models, replayed here as one: {_listed(named)}."
    return [Note("several_models", f"{text} {setting('trace_model')} picks one.")]


def _listed(items: list[str]) -> str:
    more = len(items) - _MODELS_SHOWN
    return units.listing([*items[:_MODELS_SHOWN], f"{more:,} more"] if more > 0 else items)


def repeats(table: Table, inputs: Ints, outputs: Ints) -> Flags:
    """The rows that repeat a request, such as the chunks of a stream. The one with the longest answer stays, and
    takes the time of the first.

    An id may be a user's, or start again in each of several joined files. So rows are one request only if they agree
    on the prompt, and on the time too unless the provider made the id.
    """
    repeated = np.zeros(len(table), dtype=bool)
    ids = list(map(str, table.cells.get("id", ())))
    uses = Counter(ids)
    groups: dict[str, list[int]] = {name: [] for name, count in uses.items() if count > 1 and not is_blank(name)}
    for row, name in enumerate(ids if groups else ()):
        if name in groups:
            groups[name].append(row)
    times: list[Any] | None = table.cells.get("time")
    prompts, answers = inputs.tolist(), outputs.tolist()
    for name, rows in groups.items():
        counted = [row for row in rows if prompts[row]] or rows
        is_providers = _PROVIDERS_ID.match(name) or columns.names_an_answer(table.header("id", rows[0]))
        at_once = times is not None and all(times[row] == times[counted[0]] for row in counted)
        if (is_providers or at_once) and all(prompts[row] == prompts[counted[0]] for row in counted):
            kept = max(reversed(counted), key=answers.__getitem__)
            repeated[rows] = True
            repeated[kept] = False
            if times is not None and not is_blank(times[rows[0]]):
                times[kept] = times[rows[0]]
    return repeated
