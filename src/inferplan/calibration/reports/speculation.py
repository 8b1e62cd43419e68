"""What vLLM's and SGLang's reports and logs say of speculative decoding."""

import re

from inferplan.calibration.reports import values
from inferplan.calibration.reports.report import Setup
from inferplan.calibration.reports.values import Fields
from inferplan.engines.server_settings import drafter_of
from inferplan.notes import Note

_POSITION = re.compile(r"position_\d{1,2}")


def speculation_from(settings: Fields, warnings: list[str]) -> Setup:
    """vLLM's benchmark records the acceptance and the depth, but leaves the method to the server's log."""
    method, tokens, unmodelled = drafter_of(settings)
    if unmodelled:
        warnings.append(not_modelled(unmodelled))
        return Setup()
    length = values.number(settings, "spec_decode_acceptance_length", "accept_length") or 0
    if method is None and length <= 1:
        return Setup()
    rates = settings.get("spec_decode_per_position_acceptance_rates")
    positions = len(rates) if isinstance(rates, list) else sum(bool(_POSITION.fullmatch(key)) for key in settings)
    return Setup(
        speculative=method,
        speculative_tokens=tokens or positions or None,
        acceptance_length=length if length >= 1 else None,
    )


def not_modelled(what: str) -> Note:
    return Note("not_modelled", f"the server ran with {what}, which inferplan does not model")
