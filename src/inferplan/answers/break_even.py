"""Whether speculative decoding pays."""

from collections.abc import Iterator

from inferplan import units
from inferplan.notes import Note, setting
from inferplan.physics import Started, set_up
from inferplan.physics.steady_state import MeanRequest, SteadyState

PAYS, MAY_NOT_PAY, DOES_NOT_PAY = "pays", "may not pay", "does not pay"

_CLOSE = 0.15  # predicted speed-ups are often this far off


def speed_ups(started: Started, request: MeanRequest, batches: list[int]) -> list[float]:
    """In time per output token, over the same replica without speculation, with so many sequences running."""
    tokens = started.limits.max_model_len
    plain = set_up(started.deployment.without_speculation(), longest_input=tokens, longest_tokens=tokens)
    without, speculating = (SteadyState(each.spec(), request) for each in (plain, started))
    return [without.tpot_s(batch) / speculating.tpot_s(batch) for batch in batches]


def pays(speed_up: float) -> bool:
    return speed_up > 1 + _CLOSE


def verdict_of(speed_up: float) -> str:
    return PAYS if pays(speed_up) else MAY_NOT_PAY if speed_up >= 1 - _CLOSE else DOES_NOT_PAY


def doubts(speed_up: float, where: str) -> Iterator[Note]:
    if pays(speed_up):
        return
    verdict = verdict_of(speed_up)
    yield Note(
        "break_even",
        f"Speculative decoding {verdict} {where}: tokens come {units.figure(speed_up)} times as fast as without it. "
        f"Measure both, or change {setting('speculative_tokens')}.",
    )
