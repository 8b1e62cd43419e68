"""Hosting against an API that charges by the token."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from inferplan import units
from inferplan.answers.plan.staircase import Sizer, Staircase, Step
from inferplan.hardware.ages import age_warnings
from inferplan.hardware.api_prices import ApiPrice
from inferplan.notes import Note, setting
from inferplan.records import Record
from inferplan.simulator.sample import sample_of
from inferplan.workloads import Workload
from inferplan.workloads.arguments import MAX_RATE, MIN_RATE

_DAY_S = 86_400
_SHORTEST_REPLAY_S = 60  # a log that is played faster than this is one burst, and shows no lasting load


@dataclass(frozen=True)
class ApiBill(Record):
    """A plan's tokens at an API's prices."""

    price: ApiPrice
    usd: float  # for a month, or for the job
    usd_per_request: float
    cached_share: float  # of the input, as the API is taken to find it


@dataclass(frozen=True)
class BreakEven(Record):
    """Volumes count input and output, at the average load. Each fleet has the plan's target, peak and spares."""

    tokens_per_day: float | None  # the least at which hosting is no dearer; None if there is none
    rate: float | None  # the same, in requests a second
    fleet: Step | None  # the one that breaks even
    always_above_tokens_per_day: float | None  # below this, the API may win again just after each added instance
    api_usd_per_m_tokens: float
    fleets: tuple[Step, ...]  # all that were sized, by volume
    searched_to_tokens_per_day: float
    cut_short: bool  # no larger load can be simulated, or played from this log

    def api_usd_per_month(self, tokens_per_day: float) -> float:
        return _monthly(self.api_usd_per_m_tokens / 1e6 * tokens_per_day)


def bill_of(prices: Sequence[ApiPrice], workload: Workload, requests: float, context: float) -> ApiBill:
    """At the cheapest of `prices` for these requests."""
    share = 0.0
    if any(price.usd_per_m_cached_input is not None for price in prices):
        share = _cached_share(workload, context)
    each = {price: price.usd_per_request(workload.input_tokens, workload.output_tokens, share) for price in prices}
    price = min(each, key=each.__getitem__)
    return ApiBill(price, each[price] * requests, each[price], share * (price.usd_per_m_cached_input is not None))


def _cached_share(workload: Workload, context: float) -> float:
    if workload.cached_share is not None or not workload.has_sharing:
        return workload.cached_share or 0.0
    mean = sample_of(workload, "prefix", context).mean
    return mean.cached_tokens / (mean.cached_tokens + mean.fresh_tokens)


def tokens_per_day_of(workload: Workload) -> float:
    return (workload.rate or 0) * _tokens_per_day_at_one(workload)


def at_volume(workload: Workload, tokens_per_day: float) -> Workload:
    return workload.with_load(rate=max(MIN_RATE, tokens_per_day / _tokens_per_day_at_one(workload)))


def _tokens_per_day_at_one(workload: Workload) -> float:
    """At one request a second."""
    return _DAY_S * (workload.input_tokens + workload.output_tokens)


def _largest_volume(workload: Workload, peak: float) -> float:
    most_rate = MAX_RATE / peak / 100  # which leaves room for a curve's own peak
    if workload.is_replay:
        most_rate = min(most_rate, workload.count / _SHORTEST_REPLAY_S / peak)
    return max(most_rate, workload.rate or 0) * _tokens_per_day_at_one(workload)


def staircase_for(bill: ApiBill, workload: Workload, peak: float, spares: int, sizer: Sizer) -> Staircase:
    usd_per_token = bill.usd_per_request / (workload.input_tokens + workload.output_tokens)
    return Staircase(sizer, _monthly(usd_per_token), _largest_volume(workload, peak), spares)


def break_even_of(stairs: Staircase, first: Step | None, workload: Workload) -> BreakEven:
    volume = stairs.even_at(first) if first else None
    return BreakEven(
        tokens_per_day=volume,
        rate=volume and volume / _tokens_per_day_at_one(workload),
        fleet=first,
        always_above_tokens_per_day=stairs.lasting_win(first) if first else None,
        api_usd_per_m_tokens=1e6 * stairs.usd / _monthly(1),
        fleets=tuple(sorted(stairs.steps, key=lambda step: step.tokens_per_day)),
        searched_to_tokens_per_day=stairs.looked_to,
        cut_short=first is None and stairs.looked_to >= stairs.most,
    )


def _monthly(usd_per_day: float) -> float:
    return usd_per_day * units.HOURS_PER_MONTH / 24


def api_warnings(bill: ApiBill) -> Iterator[Note]:
    advice = f", and give today's as {setting('api_price')}"
    return age_warnings(f"{bill.price.provider}'s price", bill.price.as_of, advice)


def api_notes(bill: ApiBill, workload: Workload, searched: bool) -> Iterator[Note]:
    price = bill.price
    figures = f"${price.usd_per_m_input:g} in and ${price.usd_per_m_output:g} out for a million tokens"
    if price.provider:
        kind = "A host may serve a quantized copy" if price.model else "It is another model, with its own token counts"
        remark = f"; {price.remark}" if price.remark else ""
        text = (
            f"API: {price.provider}'s {price.name}, {figures}, from LiteLLM's table of {price.as_of}{remark}. {kind}."
        )
        yield Note("api_price", text)
    if bill.cached_share:
        found = "as logged" if workload.cached_share is not None else "all that repeats, which is the API's best case"
        text = f"The API bills {bill.cached_share:.0%} of the input at ${price.usd_per_m_cached_input:g} as cached"
        yield Note("api_cache", f"{text}: {found}.")
    elif price.usd_per_m_cached_input is None and workload.has_sharing:
        yield Note("api_cache", f"The API bills cached input in full; {setting('api_price')} takes a third price.")
    if searched and workload.users:
        yield Note("api_volumes", "The break-even is for requests that arrive at a rate, and not for users who wait.")
    elif searched and workload.is_replay:
        yield Note("api_volumes", "Other volumes are this log, played faster or slower.")
    yield Note("api_terms", "The API is not held to the latency target, and nobody's time to run the fleet is counted.")
