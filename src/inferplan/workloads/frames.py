"""The rows of a pandas or polars DataFrame, without importing either."""

from collections.abc import Iterable, Iterator
from datetime import date, time, timedelta
from typing import Any, Protocol, TypeGuard

from inferplan.errors import InferplanError

_PLAIN = {int, str, bool, type(None), dict, list}


class Frame(Protocol):
    @property
    def columns(self) -> Any: ...

    def __getitem__(self, column: Any, /) -> Any: ...


def is_frame(value: object) -> TypeGuard[Frame]:
    return all(hasattr(type(value), name) for name in ("columns", "__getitem__", "__len__"))


def records(frame: Any) -> Iterator[dict[str, Any]]:
    """As JSON would hold them. A pandas index counts as a column if it has a name or holds times."""
    headers = list(frame.columns)
    if len(set(map(str, headers))) < len(headers):
        raise InferplanError("two columns of the DataFrame have one name")
    series = {".".join(map(str, name)) if isinstance(name, tuple) else str(name): frame[name] for name in headers}
    index = getattr(frame, "index", None)
    for level, name in enumerate(getattr(index, "names", ())):
        values = index.get_level_values(level)  # type: ignore[union-attr]
        if name is not None or values.dtype.kind == "M":
            series.setdefault("time" if name is None else str(name), values)
    table = dict(_column(name, values.to_list()) for name, values in series.items() if hasattr(values, "to_list"))
    return (dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True))


def _column(name: str, cells: list[Any]) -> tuple[str, Iterable[Any]]:
    """A column of durations gets their unit in its name."""
    kinds = set(map(type, cells))
    if kinds <= _PLAIN:
        return name, cells
    return name + "_s" * any(issubclass(kind, timedelta) for kind in kinds), map(_plain, cells)


def _plain(cell: Any) -> Any:
    if type(cell).__name__ in ("NAType", "NaTType") or (isinstance(cell, float) and cell != cell):
        return None
    if isinstance(cell, timedelta):
        return cell.total_seconds()
    if isinstance(cell, date | time):
        return cell.isoformat()
    if hasattr(cell, "tolist"):  # numpy's
        return cell.tolist()
    if isinstance(cell, tuple):
        return list(cell)
    return cell if isinstance(cell, int | float | str | dict | list | None) else str(cell)
