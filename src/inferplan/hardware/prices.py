"""A user's own prices, from a TOML file or a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from inferplan import checks, files, names, units
from inferplan.errors import InferplanError
from inferplan.hardware import catalog
from inferplan.hardware.device import MAX_GPUS_PER_MACHINE, USD_PER_HOUR_LIMITS, Hardware
from inferplan.hardware.lookup import catalog_hardware, provider_name
from inferplan.hardware.machine_file import check_version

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
_PER_GPU_COLUMNS = ("usdpergpuhour", "pricepergpuhour", "pricepergpu", "$/gpu/hour", "$/gpu/hr", "$/gpuhour")
_COUNT_COLUMNS = ("gpucount", "acceleratorcount", "numgpus", "numberofgpus", "#gpus", "gpus", "count")
_PROVIDER_COLUMNS = ("provider", "cloud")
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")  # the mark may be a decimal point, or stand between thousands
_GROUPED = {".": re.compile(r"\d{1,3}(,\d{3})+\.\d+"), ",": re.compile(r"\d{1,3}(\.\d{3})+,\d+")}


class _Entry(NamedTuple):
    place: str  # in the file
    name: str
    price: object
    gpus: str = ""
    per_gpu: bool = False


def read_prices(path: files.PathLike) -> dict[str, float]:
    """US dollars an hour by `Hardware.label`: for a whole instance or machine, or for one GPU of a bare card."""
    text = files.read_text(path, limit_mib=4)
    is_toml = str(path).lower().endswith(".toml")
    entries = _toml_entries(files.parse_toml(text, str(path)), str(path)) if is_toml else _csv_entries(text, str(path))
    named: dict[str, float] = {}
    implied: dict[str, float] = {}  # by a provider's price for a card, which yields to an instance's own
    for entry in entries:
        try:
            price = checks.real("the price", _amount(entry.price), *USD_PER_HOUR_LIMITS)
            found, by_card = _prices_of(entry, price)
            for label, usd in found.items():
                prices = implied if by_card else named
                if prices.setdefault(label, usd) != usd:
                    raise InferplanError(f"{label} already has another price, {prices[label]:g}")
        except InferplanError as error:
            raise InferplanError(f"{entry.place}: {error}", argument="prices") from None
    if not (named or implied):
        raise InferplanError(f"{path} holds no prices", argument="prices")
    return implied | named


def prices_on(machines: Iterable[Hardware], priced: Hardware, usd: float) -> dict[str, float]:
    """What the price of a bare card, or of so many of them, means for the instances that are made of those."""
    return {
        machine.label: round(usd * (machine.count or 1) / (priced.count or 1), 6)
        for machine in machines
        if is_made_of(machine, priced)
    }


def is_made_of(machine: Hardware, cards: Hardware) -> bool:
    return (machine.name, machine.memory_gb) == (cards.name, cards.memory_gb) and cards.count in (None, machine.count)


def _prices_of(entry: _Entry, usd: float) -> tuple[dict[str, float], bool]:
    """By label, and whether they are those of a provider's instances of a bare card."""
    count = checks.whole("the count of GPUs", _whole(entry.gpus), 1, MAX_GPUS_PER_MACHINE) if entry.gpus else None
    provider, hardware = _hardware(entry.name)
    if count and count > 1 and hardware.count not in (None, count):  # a 1 may count instances
        raise InferplanError(f"{hardware.label} has {units.plural(hardware.count or 1, 'GPU')}, not {count}")
    if count and hardware.count is None and (count > 1 or provider):
        hardware = catalog_hardware(f"{count}x{hardware.label}")
    usd *= (hardware.count or 1) if entry.per_gpu else 1
    if provider is None:
        return {hardware.label: usd}, False
    theirs = (each for each in catalog.instances() if each.instance and each.instance.provider == provider)
    if found := prices_on(theirs, hardware, usd):
        return found, hardware.count is None
    raise InferplanError(f"the catalog has no {hardware.label} at {provider}; leave the provider out to price it alone")


def _hardware(name: str) -> tuple[str | None, Hardware]:
    """With the provider, if `name` is a card after one."""
    try:
        return None, catalog_hardware(name)
    except InferplanError as unknown:
        provider, _, rest = name.partition("/")
        try:
            card = catalog_hardware(rest)
        except InferplanError:
            raise unknown from None
        if card.instance:
            raise
        return provider_name(provider), card


def _whole(text: str) -> object:
    found = re.fullmatch(r"x?(\d{1,9})(?:[.,]0+)?x?", text.lower())
    return int(found[1]) if found else text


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
            yield _Entry(f"{path}, key {checks.quoted(key)}", key, value)


def _csv_entries(text: str, path: str) -> Iterator[_Entry]:
    header, rows, delimiter = _table(text, path)
    name_at, price_at = _column(header, _NAME_COLUMNS), _column(header, (*_PRICE_COLUMNS, *_PER_GPU_COLUMNS))
    count_at, provider_at = _column(header, _COUNT_COLUMNS), _column(header, _PROVIDER_COLUMNS)
    records = [dict(zip(header, cells, strict=False)) for _, cells in rows]
    points = _decimal_marks(row.get(price_at, "") for row in records)
    for (line, cells), row in zip(rows, records, strict=True):
        place, name, price = f"{path}, line {line}", row.get(name_at, ""), row.get(price_at, "")
        if any(cells[len(header) :]):
            raise InferplanError(f"{place}: more cells than there are columns", argument="prices")
        if _is_ambiguous(price, points, delimiter):
            digits = _digits(price)
            raise InferplanError(
                f"{place}: {checks.quoted(price)} could be {re.sub('[.,]', '', digits)} or {digits.replace(',', '.')}; "
                "write the one that is meant. Prices are for an hour, so divide a month's by 730",
                argument="prices",
            )
        if name and provider_at and row.get(provider_at) and "/" not in name:
            name = f"{row[provider_at]}/{name}"
        yield _Entry(place, name, price, row.get(count_at, "") if count_at else "", price_at in _PER_GPU_COLUMNS)


def _decimal_marks(prices: Iterable[str]) -> set[str]:
    """Those of the prices that can be read in only one way."""
    plain = (digits for digits in map(_digits, prices) if not _EITHER_WAY.fullmatch(digits))
    return {found[1] for digits in plain if (found := re.search(r"([.,])\d+$", digits))}


def _is_ambiguous(price: str, points: set[str], delimiter: str) -> bool:
    """The file's other prices decide. Without any, spreadsheets with a decimal comma put semicolons between cells and
    the dollar sign last."""
    if not (found := _EITHER_WAY.fullmatch(_digits(price))):
        return False
    if points:
        return found[1] not in points
    return found[1] == "," and (delimiter != ";" or price.startswith("$"))


def _table(text: str, path: str) -> tuple[list[str], list[_Row], str]:
    """The column names, the rows below them and what parts their cells. Two columns need no names."""
    text = re.sub(r"(?im)^(?:sep=.|[ \t]*#.*)$", "", text)
    for delimiter in "\t;,|":
        rows = _rows(text, delimiter, path)
        for at, (_, cells) in enumerate(rows[:_MAX_TITLE_LINES]):
            header = [re.sub(r"[()]", "", names.squash(cell)) for cell in cells]
            if _column(header, _NAME_COLUMNS) and _column(header, (*_PRICE_COLUMNS, *_PER_GPU_COLUMNS)):
                return header, rows[at + 1 :], delimiter
        if rows and len(rows[0][1]) == 2 and isinstance(_amount(rows[0][1][1]), float):
            return ["hardware", "price"], rows, delimiter
    raise InferplanError(f"{path} needs the columns hardware and usd_per_hour", argument="prices")


def _column(header: list[str], spellings: tuple[str, ...]) -> str:
    return next((name for name in spellings if name in header), "")


def _rows(text: str, delimiter: str, path: str) -> list[_Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        return [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
    except csv.Error as error:
        raise InferplanError(f"{path}, line {reader.line_num}: {error}", argument="prices") from None


def _digits(price: str) -> str:
    return re.sub(r"(?i)us\$|usd|\$|\s", "", price)


def _amount(value: object) -> object:
    """The number in `$1,234.50` or `1,86`. Any other value is returned as it is, to be refused."""
    if not isinstance(value, str):
        return value
    digits = _digits(value)
    for point, pattern in _GROUPED.items():
        if pattern.fullmatch(digits):
            digits = re.sub(rf"[^\d{point}]", "", digits)
    return (
        float(digits.replace(",", "."))
        if re.fullmatch(r"\d+(?:[.,]\d*)?(?:E[+-]\d\d)?|[.,]\d+", digits, re.ASCII)
        else value
    )
