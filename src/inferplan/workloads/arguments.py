"""Checking a workload's arguments, and filling in those that follow from others."""

import math
from collections.abc import Mapping
from typing import Any

from inferplan import checks, settings
from inferplan.errors import InferplanError
from inferplan.notes import setting

MIN_RATE, MAX_RATE = settings.SETTINGS["rate"].limits or (0, math.inf)
OF_THE_LOAD = ("rate", "users", "requests", "think_s", "seed")  # these go with requests from any source
_DEFAULT_POOL = 1000
_LOADS = ("users", "rate", "requests")


def checked(key: str, value: Any) -> Any:
    """One argument as a plain number within its limits."""
    if key == "seed":
        return checks.whole(key, value, 0, 2**64 - 1)
    if key == "burstiness":
        return math.inf if value == math.inf else checks.real(key, value, 0.001, 1e9)
    return settings.checked(key, value)


def completed(given: Mapping[str, Any]) -> dict[str, Any]:
    values = {key: checked(key, value) for key, value in given.items()}
    if values["users"] is not None and values["rate"] is not None:
        message = f"give {setting('users')} (a closed loop) or {setting('rate')} (requests per second), not both"
        raise InferplanError(message, argument="rate")
    if all(values[key] is None for key in _LOADS):
        values["users"] = 1
    if values["prefix_tokens"] and not values["prefix_groups"]:
        values["prefix_groups"] = 1
    if values["documents"] and not values["document_pool"]:
        values["document_pool"] = _DEFAULT_POOL
    return values
