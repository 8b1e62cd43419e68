"""What inferplan needs to know about an accelerator and the machine around it."""

import re
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from inferplan import checks
from inferplan.errors import InferplanError
from inferplan.notes import Note, setting
from inferplan.records import Record

STACKS = ("cuda", "rocm", "metal", "cpu", "xpu", "gaudi")
LINKS = ("pcie", "nvlink", "infinity-fabric", "roce", "none")
MAX_GPUS_PER_MACHINE = 256
USD_PER_HOUR_LIMITS = (1e-6, 1e6)

_GPUS_PER_SERVER, _GPUS_PER_TRAY = 8, 4
_MAX_TEXT = 200
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_MEMORY_GB = (0.1, 100_000)
_GB_S = (0.1, 1e6)
_TFLOPS = (0.001, 1e6)
_REQUIRED_NUMBERS = {"memory_gb": _MEMORY_GB, "bandwidth_gb_s": _GB_S, "tflops_16": _TFLOPS, "pcie_gb_s": _GB_S}
_OPTIONAL_NUMBERS = {
    "tflops_8": _TFLOPS,
    "tops_int8": _TFLOPS,
    "tflops_4": _TFLOPS,
    "tdp_w": (1, 100_000),
    "usd_per_hour": USD_PER_HOUR_LIMITS,
    "host_ram_gib": _MEMORY_GB,
    "host_bandwidth_gb_s": _GB_S,
    "gpu_share": (0.01, 1),
    "network_gb_s": (0.01, 1e9),
}
# For a link that is named without its speed: that of the A100, the MI250X and Gaudi 2.
_LINK_GB_S = {"nvlink": 300.0, "infinity-fabric": 350.0, "roce": 262.5}


@dataclass(frozen=True)
class Instance(Record):
    """A machine that a cloud rents out. Prices are for the whole machine, and None where none is known."""

    provider: str
    name: str
    accelerator: str
    count: int
    vcpus: int | None
    ram_gib: float | None
    region: str
    usd_per_hour: float | None
    spot_usd_per_hour: float | None
    as_of: str | None
    source: str

    @property
    def label(self) -> str:
        return f"{self.provider}/{self.name}"

    def to_dict(self) -> dict[str, Any]:
        return {"label": self.label, **super().to_dict()}


@dataclass(frozen=True)
class Hardware(Record):
    """One kind of accelerator, and the machine that holds it where that is known.

    Memory and rates are for one device, and rates are dense. With only the first four arguments it is a CUDA card on
    PCIe 4 that multiplies in 16 bits. In a machine of unlike `cards`, they are the means over those.
    """

    name: str
    memory_gb: float  # nominal, in GiB; the largest size while `memory_options_gb` is not empty
    bandwidth_gb_s: float
    tflops_16: float
    _: KW_ONLY
    tflops_8: float | None = None  # FP8; None where the chip has no such unit
    tops_int8: float | None = None
    tflops_4: float | None = None
    stack: str = "cuda"
    arch: str = ""
    compute_capability: str = ""  # NVIDIA's version, or AMD's gfx target
    reported_mib: int | None = None  # what the driver shows
    unified: bool = False
    memory_options_gb: tuple[float, ...] = ()  # the sizes on sale, until one is chosen
    gpu_share: float | None = None  # of unified memory; None for the system's default
    link: str = "pcie"
    link_gb_s: float = 0.0  # one way, summed over all peers; left at 0, the usual figure for `link`
    pcie_gb_s: float = 32.0  # one way, to the host
    tdp_w: float | None = None
    title: str = ""
    count: int | None = None  # GPUs; None leaves that to the layout
    machines: int = 1  # that hold those, in equal parts
    rack_gpus: int | None = None  # on one NVLink, where that joins the machines of a rack
    network_gb_s: float | None = None  # one way, for each machine; None for what the catalog knows
    cards: tuple["Hardware", ...] = ()  # each GPU in order, where they are not all alike
    instance: Instance | None = None
    usd_per_hour: float | None = None  # for `count` GPUs, or for one where that is None
    price_note: str = ""
    host_ram_gib: float | None = None
    host_bandwidth_gb_s: float | None = None
    notes: tuple[str, ...] = field(default=(), compare=False)
    _origin: str = field(default="", repr=False)  # a file's path, or "this"
    _price_date: str | None = field(default=None, repr=False, compare=False)  # of the catalog's price
    _sized: bool = field(default=False, repr=False)  # whether the label has to give the memory size

    def __post_init__(self) -> None:
        for name, value in {**self._checked_numbers(), **self._checked_words()}.items():
            object.__setattr__(self, name, value)
        if not self.name:
            raise InferplanError("hardware needs a name", argument="name")
        if not isinstance(self.unified, bool):
            raise InferplanError(
                f"unified must be true or false, not {checks.quoted(self.unified)}", argument="unified"
            )
        if not isinstance(self.instance, Instance | None):
            raise InferplanError("instance must be an Instance or None", argument="instance")
        if not all(isinstance(card, Hardware) for card in self.cards):
            raise InferplanError("cards must hold a Hardware for each GPU", argument="cards")
        if self.gpu_share is not None and not self.unified:
            raise InferplanError(f"gpu_share is for unified memory, which {self.name} lacks", argument="gpu_share")
        if (self.count or 1) > 1 and (self.unified or self.stack == "cpu"):
            raise InferplanError(
                f"a machine holds one {self.title}; for several, set {setting('replicas')}", argument="count"
            )

    def _checked_numbers(self) -> dict[str, Any]:
        values: dict[str, Any] = {
            name: checks.real(name, getattr(self, name), *limits)
            for name, limits in (_REQUIRED_NUMBERS | _OPTIONAL_NUMBERS).items()
            if name in _REQUIRED_NUMBERS or getattr(self, name) is not None
        }
        if self.count is not None:
            values["count"] = checks.whole("count", self.count, 1, MAX_GPUS_PER_MACHINE)
        values["machines"] = checks.whole("machines", self.machines, 1, MAX_GPUS_PER_MACHINE) if self.count else 1
        if values.get("count", 1) % values["machines"]:
            raise InferplanError(f"machines must divide count, and {self.machines} does not", argument="machines")
        if self.rack_gpus is not None:
            values["rack_gpus"] = checks.whole("rack_gpus", self.rack_gpus, 2, 10_000)
        if self.reported_mib is not None:
            values["reported_mib"] = checks.whole("reported_mib", self.reported_mib, 100, 10**8)
        usual_gb_s = _LINK_GB_S.get(checks.one_of("link", self.link, LINKS), self.pcie_gb_s)
        values["link_gb_s"] = checks.real("link_gb_s", self.link_gb_s or usual_gb_s, *_GB_S)
        sizes = _sequence("memory_options_gb", self.memory_options_gb)
        values["memory_options_gb"] = tuple(sorted(checks.real("memory_options_gb", gb, *_MEMORY_GB) for gb in sizes))
        return values

    def _checked_words(self) -> dict[str, Any]:
        values: dict[str, Any] = {name: _line(name, getattr(self, name)) for name in ("name", "compute_capability")}
        notes = _sequence("notes", self.notes)
        return values | {
            "title": _line("title", self.title) or values["name"],
            "arch": _line("arch", self.arch).lower(),
            "stack": checks.one_of("stack", self.stack, STACKS),
            "link": checks.one_of("link", self.link, LINKS),
            "cards": _sequence("cards", self.cards),
            "notes": tuple(note if isinstance(note, Note) else Note("hardware", str(note)) for note in notes),
        }

    @property
    def memory_gib(self) -> float:
        """The memory that the driver shows, which ECC and firmware can leave below the nominal size."""
        return self.memory_gb if self.reported_mib is None else self.reported_mib / 1024

    @property
    def gpus_per_machine(self) -> int:
        """For a bare card, the usual number."""
        if self.count:
            return self.count // self.machines
        if self.link == "none" or self.unified or self.stack == "cpu":
            return 1
        return _GPUS_PER_TRAY if self.rack_gpus else _GPUS_PER_SERVER

    @property
    def label(self) -> str:
        """The text that `load_hardware` takes to give this hardware again."""
        if self.instance:
            return self.instance.label
        count = f"{self.count}x" if self.count and not self.cards else ""
        return self._origin or count + self.name + (f"-{self.memory_gb:g}gb" if self._sized else "")

    def with_memory(self, gb: float) -> "Hardware":
        """The same hardware with `gb` GiB for each device."""
        self.refuse_if_mixed("memory_gb")
        same = checks.real("memory_gb", gb, *_MEMORY_GB) == self.memory_gb
        return replace(
            self,
            memory_gb=gb,
            memory_options_gb=(),
            reported_mib=self.reported_mib if same else None,
            _sized=self._sized or not same or bool(self.memory_options_gb),
        )

    def refuse_if_mixed(self, key: str) -> None:
        """For a change to `key`, which is a figure of one kind of card."""
        if self.cards:
            raise InferplanError(f"{setting(key)} is for one kind of card, and {self.name} has several", argument=key)

    def describe(self) -> str:
        return self.label

    def to_dict(self) -> dict[str, Any]:
        return {"label": self.label, **super().to_dict(), "memory_gib": self.memory_gib}


def _line(name: str, value: object) -> str:
    if not isinstance(value, str) or len(value) > _MAX_TEXT or _CONTROL.search(value):
        raise InferplanError(
            f"{name} must be a line of text of up to {_MAX_TEXT} characters, not {checks.quoted(value)}", argument=name
        )
    return " ".join(value.split())


def _sequence(name: str, value: object) -> tuple[object, ...]:
    if not isinstance(value, list | tuple):
        raise InferplanError(f"{name} must be a list, not {checks.quoted(value)}", argument=name)
    return tuple(value)
