"""Asking the system's own tools, any of which may be missing, broken or stuck."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass, replace
from typing import Any

from inferplan.checks import quoted
from inferplan.errors import InferplanError
from inferplan.hardware import catalog
from inferplan.hardware.device import Hardware
from inferplan.hardware.lookup import variants

TIMEOUT_S = 20
# ECC and firmware take up to 8% of a card's nominal memory.
_SHOWN_SHARE = (0.9, 1.02)


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str  # as the driver gives it
    mib: int | None
    card: Hardware | None  # None if the catalog lacks it
    integrated: bool = False  # a CPU's own graphics, which decode no faster than the CPU


def output(tool: str, *arguments: str) -> str | None:
    """What the tool prints, or None if it is not installed."""
    path = shutil.which(tool)
    if path is None:
        return None
    try:
        done = subprocess.run([path, *arguments], capture_output=True, stdin=subprocess.DEVNULL, timeout=TIMEOUT_S)
    except subprocess.TimeoutExpired:
        raise InferplanError(f"{tool} gave no answer in {TIMEOUT_S} s") from None
    except OSError as error:
        raise InferplanError(f"{tool} could not be run: {error.strerror}") from None
    if done.returncode:
        message = (done.stderr or done.stdout).decode(errors="replace").strip()
        raise InferplanError(f"{tool} failed: {quoted(message)}")
    return done.stdout.decode(errors="replace")


def optional_output(tool: str, *arguments: str) -> str:
    """What the tool prints, or nothing, for questions that some systems cannot answer."""
    try:
        return output(tool, *arguments) or ""
    except InferplanError:
        return ""


def json_in(text: str) -> Any:
    """The JSON value among a tool's warnings, or None."""
    for start in re.finditer(r"^[{\[]", text, re.MULTILINE):
        try:
            return json.JSONDecoder().raw_decode(text, start.start())[0]
        except ValueError:
            continue
    return None


def visible(*variables: str) -> list[str] | None:
    """The devices that the first of these environment variables allows, or None if none is set."""
    value = next((os.environ[variable] for variable in variables if variable in os.environ), None)
    return None if value is None else [item.strip() for item in value.split(",") if item.strip()]


def identify(name: str, mib: int | None) -> Hardware | None:
    """The catalog's card for a driver's name and memory size, which tells variants such as the two RTX 3060s apart."""
    try:
        cards = [catalog.card(card.name) for card in variants(name)]
    except InferplanError:
        return None
    if not cards or cards[0].unified or not mib:
        return cards[0] if cards else None
    # A card can have been given more memory, or be a virtual share of a larger one.
    return of_size(cards, mib) or replace(cards[0].with_memory(round(mib / 1024, 1)), reported_mib=mib)


def of_size(cards: list[Hardware], mib: int) -> Hardware | None:
    """The first of `cards` that is sold with the memory that a driver shows as `mib`."""
    for card in cards:
        for gb in card.memory_options_gb or (card.memory_gb,):
            if _SHOWN_SHARE[0] <= mib / 1024 / gb <= _SHOWN_SHARE[1]:
                return replace(card.with_memory(gb), reported_mib=mib)
    return None


def unknown_gpu(name: str, mib: int | None) -> InferplanError:
    memory = f"memory_gb = {mib / 1024:.3g}" if mib else "memory_gb"
    return InferplanError(
        f"this machine has {quoted(name)}, which the catalog lacks; put {memory}, bandwidth_gb_s and tflops_16 from "
        "its datasheet in a .toml file, and give that file as the hardware",
        argument="hardware",
    )
