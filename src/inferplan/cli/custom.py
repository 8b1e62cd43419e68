"""Hardware described, or amended, by flags."""

from dataclasses import replace
from typing import Any

from inferplan import checks
from inferplan.cli.spelling import flag
from inferplan.errors import InferplanError
from inferplan.hardware import Hardware, load_hardware
from inferplan.hardware.device import STACKS

_NEEDED = ("memory_gb", "bandwidth_gb_s", "tflops_16")


def described(name: str, figures: dict[str, Any]) -> Hardware:
    """The hardware called `name` with `figures` in place of its own. `custom` and `2xcustom` have only those."""
    count, custom, rest = name.strip().lower().partition("custom")
    if custom and not rest and (not count or (count.endswith("x") and count[:-1].isdecimal() and len(count) < 9)):
        return _custom(figures, int(count[:-1]) if count else None)
    if "stack" in figures:
        raise InferplanError("--stack is for --on custom; a known card has its own")
    hardware = load_hardware(name)
    if "memory_gb" in figures:
        hardware = hardware.with_memory(figures["memory_gb"])
    rates = {key: value for key, value in figures.items() if key != "memory_gb"}
    return replace(hardware, **rates) if rates else hardware


def _custom(figures: dict[str, Any], count: int | None) -> Hardware:
    if missing := [flag(key) for key in _NEEDED if key not in figures]:
        raise InferplanError(f"--on custom needs {' and '.join(missing)}")
    stack = checks.one_of("stack", figures.get("stack", "cuda"), STACKS)
    link = "none" if stack in ("metal", "cpu") else "pcie"
    return Hardware("custom", **figures, unified=stack == "metal", link=link, count=count)
