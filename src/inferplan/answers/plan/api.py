"""Hosting against an API that charges by the token."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from inferplan import units
from inferplan.answers.plan.staircase import Staircase, Step
from inferplan.hardware.ages import age_warnings
from inferplan.hardware.api_prices import ApiPrice
from inferplan.notes import Note, setting
from inferplan.records import Record
from inferplan.simulator.sample import sample_of
from inferplan.workloads import Workload
from inferplan.workloads.arguments import MAX_RATE, MIN_RATE

DAY_S = 86_400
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

    tokens_per_day: float | None  # the least at which hosting is no dearer; None if it is dearer in all of `fleets`
    rate: float | None  # the same, in requests a second
    fleet: Step | None  # the one that breaks even
    always_above_tokens_per_day: float | None  # below this, the API may win again just after each added instance
    api_usd_per_m_tokens: float
    fleets: tuple[Step, ...]  # all that were sized, by volume
    cut_short: bool  # the search ended at the largest load that can be simulated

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
    return (workload.rate or 0) * DAY_S * (workload.input_tokens + workload.output_tokens)


def at_volume(workload: Workload, tokens_per_day: float) -> Workload:
    return workload.with_load(rate=tokens_per_day / DAY_S / (workload.input_tokens + workload.output_tokens))


def break_even_of(
    bill: ApiBill,
    workload: Workload,
    own: Step,
    least_usd: float,
    peak: float,
    sized_for: Callable[[Workload], Step | None],
) -> BreakEven:
    """`own` is the plan's cheapest fleet, and no fleet for any load costs under `least_usd` a month."""
    request_tokens = workload.input_tokens + workload.output_tokens
    per_rate, usd_per_token = DAY_S * request_tokens, bill.usd_per_request / request_tokens
    most_rate = MAX_RATE / peak / 100  # which leaves room for a curve's own peak
    if workload.is_replay:
        most_rate = min(most_rate, workload.count / _SHORTEST_REPLAY_S / peak)
    most = max(most_rate, workload.rate or 0) * per_rate
    at_a_rate = replace(workload, think_s=0.0) if workload.users else workload

    def step_at(volume: float) -> Step | None:
        return sized_for(at_volume(at_a_rate, max(volume, 1.001 * MIN_RATE * per_rate)))

    stairs = Staircase(step_at, _monthly(usd_per_token), most, [own] if workload.rate else [])
    first = stairs.first_win(least_usd)
    always_above = first and stairs.lasting_win(first)
    volume = first and stairs.even_at(first)
    fleets = tuple(sorted(stairs.steps, key=lambda step: step.tokens_per_day))
    cut_short = first is None and workload.is_replay and any(step.tokens_per_day >= 0.99 * most for step in fleets)
    return BreakEven(volume, volume and volume / per_rate, first, always_above, 1e6 * usd_per_token, fleets, cut_short)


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
