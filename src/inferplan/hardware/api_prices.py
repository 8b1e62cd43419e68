"""What hosted APIs charge for tokens: a user's own figures, or the catalog's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from inferplan import checks, names, units
from inferplan.errors import InferplanError
from inferplan.hardware import catalog
from inferplan.notes import setting
from inferplan.records import Record

ApiChoice = str | Sequence[float]

_QUANTIZED = re.compile(r"-(fp8|nvfp4|awq|gptq)$")
_PROVIDER_SPELLINGS = {"bedrock": "awsbedrock", "aws": "awsbedrock", "togetherai": "together"}


@dataclass(frozen=True)
class ApiPrice(Record):
    """USD for a million tokens. The fields from `provider` on are the catalog's, and None for a user's own figures."""

    usd_per_m_input: float
    usd_per_m_output: float
    usd_per_m_cached_input: float | None = None
    usd_per_m_cache_write: float | None = None  # in place of the input price, where storing a prompt costs more
    provider: str | None = None
    name: str | None = None  # the provider's, for the model
    model: str | None = None  # inferplan's; None for a model whose weights are not published
    as_of: str | None = None
    remark: str | None = None

    def usd_per_request(self, input_tokens: float, output_tokens: float, cached_share: float) -> float:
        """Caching is used only if it saves."""
        per_input = self.usd_per_m_input
        if self.usd_per_m_cached_input is not None:
            fresh = self.usd_per_m_cache_write or per_input
            per_input = min(per_input, cached_share * self.usd_per_m_cached_input + (1 - cached_share) * fresh)
        return (per_input * input_tokens + self.usd_per_m_output * output_tokens) / 1e6


@cache
def listed_prices() -> tuple[ApiPrice, ...]:
    return tuple(ApiPrice(**row) for row in catalog.rows("api_prices.json"))


def hosts_of(model: str) -> list[ApiPrice]:
    """A quantized checkpoint has its base model's hosts."""
    base = _QUANTIZED.sub("", model)
    return [price for price in listed_prices() if price.model == base]


def api_prices(choice: ApiChoice, model: str) -> list[ApiPrice]:
    """What `choice` may mean for the catalog's `model`: two or three figures, a host, "cheapest", or a closed model."""
    if isinstance(choice, str):
        return _named(choice, model)
    if not isinstance(choice, tuple | list) or len(choice) not in (2, 3):
        given = units.plural(len(choice), "figure") if isinstance(choice, tuple | list) else checks.quoted(choice)
        raise _refusal(
            f"must be a provider, or prices for a million tokens: input, output and perhaps cached input, not {given}"
        )
    usd_in, usd_out = checks.real("api_price", choice[0], 0, 1e6), checks.real("api_price", choice[1], 1e-6, 1e6)
    cached = checks.real("api_price", choice[2], 0, 1e6) if len(choice) == 3 else None
    if cached is not None and cached > usd_in:
        raise _refusal(f"has cached input dearer than input, at {cached:g}; the order is input, output, cached input")
    return [ApiPrice(usd_in, usd_out, cached)]


def _named(text: str, model: str) -> list[ApiPrice]:
    key, hosts = names.squash(text), hosts_of(model)
    key = _PROVIDER_SPELLINGS.get(key, key)
    closed = [price for price in listed_prices() if price.model is None]
    found = [price for price in hosts if key in ("cheapest", names.squash(price.provider or ""))]
    found += [each for each in closed if key in map(names.squash, (f"{each.name}", f"{each.provider}/{each.name}"))]
    if found:
        return found
    if theirs := [price.name or "" for price in closed if names.squash(price.provider or "") == key]:
        raise _refusal(f"needs one of that provider's own models: {', '.join(theirs)}")
    providers = ", ".join(sorted({price.provider or "" for price in hosts}))
    known = f"its known hosts are {providers}" if hosts else "no host of it is known"
    raise _refusal(
        f"has no price of {checks.quoted(text)} for {model}: {known}. It also takes figures such as 0.15,0.60, or a "
        f"closed model such as {closed[0].name}"
    )


def _refusal(text: str) -> InferplanError:
    return InferplanError(f"{setting('api_price')} {text}", argument="api_price")
