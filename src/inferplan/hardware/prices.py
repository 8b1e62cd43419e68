"""A user's own prices, from a TOML file or a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterator
from typing import Any

from inferplan import checks, files, names
from inferplan.errors import InferplanError
from inferplan.hardware.device import USD_PER_HOUR_LIMITS
from inferplan.hardware.lookup import catalog_hardware
from inferplan.hardware.machine_file import check_version

_Entry = tuple[str, str, object]  # where in the file, the hardware's name, its price
_Row = tuple[int, list[str]]  # the line's number, its cells

_MAX_TITLE_LINES = 20
_NAME_COLUMNS = ("label", "instance", "instancetype", "hardware", "name", "machine", "gpu", "card", "accelerator")
_PRICE_COLUMNS = (
    "usdperhour",
    "usd/hour",
    "usd/h",
    "$/hour",
    "$/hr",
    "$/h",
    "priceperhour",
    "hourlyprice",
    "priceusd",
    "price",
)
_GROUPED = {".": re.compile(r"\d{1,3}(,\d{3})+\.\d+"), ",": re.compile(r"\d{1,3}(\.\d{3})+,\d+")}


def read_prices(path: files.PathLike) -> dict[str, float]:
    """US dollars an hour by `Hardware.label`: for a whole instance or machine, or for one GPU of a bare card."""
    text = files.read_text(path, limit_mib=4)
    is_toml = str(path).lower().endswith(".toml")
    entries = _toml_entries(files.parse_toml(text, str(path)), str(path)) if is_toml else _csv_entries(text, str(path))
    prices: dict[str, float] = {}
    for place, name, value in entries:
        try:
            label = catalog_hardware(name).label
            price = checks.real("the price", _amount(value), *USD_PER_HOUR_LIMITS)
            if prices.setdefault(label, price) != price:
                raise InferplanError(f"{label} already has another price, {prices[label]:g}")
        except InferplanError as error:
            raise InferplanError(f"{place}: {error}", argument="prices") from None
    if not prices:
        raise InferplanError(f"{path} holds no prices", argument="prices")
    return prices


def _toml_entries(table: dict[str, Any], path: str) -> Iterator[_Entry]:
    try:
        check_version(table)
    except InferplanError as error:
        raise InferplanError(f"{path}: {error}", argument="prices") from None
    pending = [(key, value) for key, value in table.items() if key != "format_version"]
    while pending:
        key, value = pending.pop(0)
        if isinstance(value, dict):
            # TOML reads an unquoted g6e.xlarge as a table, g6e, that holds xlarge.
            prefix = "" if key == "usd_per_hour" else f"{key}."
            pending += [(prefix + inner, item) for inner, item in value.items()]
        else:
            yield f"{path}, key {checks.quoted(key)}", key, value


def _csv_entries(text: str, path: str) -> Iterator[_Entry]:
    header, rows = _table(text, path)
    name_at, price_at = _column(header, _NAME_COLUMNS), _column(header, _PRICE_COLUMNS)
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InferplanError(f"{path}, line {line}: more cells than there are columns", argument="prices")
        row = dict(zip(header, cells, strict=False))
        name = row.get(name_at, "")
        if row.get("provider") and "/" not in name:
            name = f"{row['provider']}/{name}"
        yield f"{path}, line {line}", name, row.get(price_at, "")


def _table(text: str, path: str) -> tuple[list[str], list[_Row]]:
    """The column names and the rows below them. Two columns need no names."""
    text = re.sub(r"(?im)^(?:sep=.|[ \t]*#.*)$", "", text)
    for delimiter in "\t;,|":
        rows = _rows(text, delimiter, path)
        for at, (_, cells) in enumerate(rows[:_MAX_TITLE_LINES]):
            header = [re.sub(r"[()]", "", names.squash(cell)) for cell in cells]
            if _column(header, _NAME_COLUMNS) and _column(header, _PRICE_COLUMNS):
                return header, rows[at + 1 :]
        if rows and len(rows[0][1]) == 2 and isinstance(_amount(rows[0][1][1]), float):
            return ["hardware", "price"], rows
    raise InferplanError(f"{path} needs the columns hardware and usd_per_hour", argument="prices")


def _column(header: list[str], spellings: tuple[str, ...]) -> str:
    return next((name for name in spellings if name in header), "")


def _rows(text: str, delimiter: str, path: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        return [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
    except csv.Error as error:
        raise InferplanError(f"{path}, line {reader.line_num}: {error}", argument="prices") from None


def _amount(value: object) -> object:
    """The number in `$1,234.50` or `1,86`. Any other value is returned as it is, to be refused."""
    if not isinstance(value, str):
        return value
    digits = re.sub(r"(?i)us\$|usd|\$|\s", "", value)
    for point, pattern in _GROUPED.items():
        if pattern.fullmatch(digits):
            digits = re.sub(rf"[^\d{point}]", "", digits)
    # No machine costs a thousand dollars an hour to the dollar, so the comma in 1,861 is a decimal one.
    return (
        float(digits.replace(",", "."))
        if re.fullmatch(r"\d+(?:[.,]\d*)?(?:E[+-]\d\d)?|[.,]\d+", digits, re.ASCII)
        else value
    )
