"""Settings in words."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from inferplan.units import plural

_PHRASES: dict[str, Callable[[Any], str]] = {
    "burners": lambda burners: plural(burners, "burner"),
    "batching": "{} batching".format,
    "cache": {"on": "the cache on", "off": "no cache"}.__getitem__,
    "bits": "{}-bit weights".format,
    "guesses": lambda guesses: f"{guesses or 'no'} guesses",
    "rate": lambda rate: f"{rate:g} order{'s' * (rate != 1)} a second",
    "input_tokens": lambda tokens: f"prompts of {plural(tokens, 'token')}",
    "output_tokens": lambda tokens: f"answers of {plural(tokens, 'token')}",
}


def phrases(values: Mapping[str, Any]) -> list[str]:
    return [_PHRASES[name](value) for name, value in values.items()]


def listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
