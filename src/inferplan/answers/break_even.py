"""Whether speculative decoding pays."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from inferplan import units
from inferplan.deployment import Deployment
from inferplan.errors import InferplanError
from inferplan.notes import Note, setting
from inferplan.physics import Started, set_up
from inferplan.physics.steady_state import MeanRequest, SteadyState

PAYS, MAY_NOT_PAY, DOES_NOT_PAY = "pays", "may not pay", "does not pay"
GAIN = "speed_up"  # a kind of note

_CLOSE = 0.15  # predicted speed-ups are often this far off
_DEPTHS = range(1, 6)  # those that a plan tries
_WORTH_CHANGING = 1.05


def speed_ups(started: Started, request: MeanRequest, batches: list[int]) -> list[float]:
    """In time per output token, over the same replica without speculation, with so many sequences running."""
    tokens = started.limits.max_model_len
    plain = set_up(started.deployment.without_speculation(), longest_input=tokens, longest_tokens=tokens)
    without, speculating = (SteadyState(each.spec(), request) for each in (plain, started))
    return [without.tpot_s(batch) / speculating.tpot_s(batch) for batch in batches]


def gain_at_batch(started: Started, request: MeanRequest, batch: int) -> Iterator[Note]:
    """By formula. A depth at which the replica could not run that many is passed over."""
    tokens = started.limits.max_model_len

    def tpot_s(deployment: Deployment) -> float | None:
        other = set_up(deployment, longest_input=tokens, longest_tokens=tokens)
        state, limits = SteadyState(other.spec(), request), other.limits
        is_deeper = (deployment.speculative_tokens or 0) > (started.deployment.speculative_tokens or 0)
        if is_deeper and (other.problem or min(state.pool_holds, limits.max_num_seqs, limits.most_decoding) < batch):
            return None
        return state.tpot_s(batch)

    return gain_note(started.deployment, tpot_s, f" at the same batch, of {batch:,}")


def gain_note(deployment: Deployment, tpot_of: Callable[[Deployment], float | None], where: str) -> Iterator[Note]:
    """The speed-up where it pays, since `doubts` gives it otherwise, and any depth that is clearly faster."""
    if not deployment.speculation:
        return
    own, plain = tpot_of(deployment), tpot_of(deployment.without_speculation())
    if own is None or plain is None:
        return
    sentences = []
    if pays(plain / own):
        sentences.append(
            f"Speculation pays: tokens come {units.figure(plain / own)} times as fast as without it{where}."
        )
    others = {depth: tpot for depth, each in _other_depths(deployment) if (tpot := tpot_of(each))}
    if others and (best := min(others.values())) < min(own / _WORTH_CHANGING, plain):
        better = setting("speculative_tokens", min(others, key=others.__getitem__))
        sentences.append(f"With {better}, tokens would come about {own / best - 1:.0%} faster.")
    if sentences:
        yield Note(GAIN, " ".join(sentences))


def _other_depths(deployment: Deployment) -> Iterator[tuple[int, Deployment]]:
    """None where the acceptance length was given, since that holds at one depth."""
    if "acceptance_length" not in deployment.stated:
        for depth in _DEPTHS:
            with suppress(InferplanError):
                yield depth, deployment.replace(speculative_tokens=depth)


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
