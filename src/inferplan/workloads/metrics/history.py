"""Traffic over a range of time: its rate, its busiest stretch, and stretches to hold predictions against."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from inferplan import units
from inferplan.errors import InferplanError
from inferplan.notes import Note, setting
from inferplan.workloads.curve import RateCurve, Stretch
from inferplan.workloads.metered import Metered
from inferplan.workloads.metrics.figures import notes_on, traffic_of
from inferplan.workloads.metrics.period import Period
from inferplan.workloads.metrics.prometheus import Prometheus, Span
from inferplan.workloads.metrics.times import lasting, when

_BUSIEST_S = 300
_OF_A_SHORT_LOAD = 0.8  # the share of it that is its busiest stretch, which so leaves out the idle time around it
_PROMPT_TOKENS_PER_OUTPUT = 10  # take about as long as one token of an answer does in a full batch
_COMPARED_REQUESTS = 500  # at the busiest rate, for a stretch's mean latencies to be steady
_COMPARED_RANKS = (0.8, 0.6, 0.4, 0.15)  # by load, of the stretches that go with the busiest
_NOTABLE = 0.02


def history_of(server: Prometheus, span: Span) -> Metered:
    period = server.period(span.start_s, span.end_s, span)
    whole = traffic_of(server.client.address, period)
    curve, work = _curves(server, span, period, whole)
    active = [time_s for time_s, rate in zip(curve.times_s, curve.rates, strict=True) if rate]
    longest_s = _OF_A_SHORT_LOAD * (active[-1] + curve.step_s - active[0])
    busiest = work.busiest(min(_BUSIEST_S, longest_s))
    compared_s = min(max(_BUSIEST_S, _COMPARED_REQUESTS / busiest.rate), longest_s)
    stretches = tuple(_stretches(server, span, work, max(compared_s, span.rate_window_s)))
    replicas = stretches[0].observed.replicas if stretches else whole.observed.replicas
    return replace(
        whole,
        rate=busiest.rate,
        rate_words=f"in the busiest {lasting(busiest.duration_s)}",
        observed=replace(whole.observed, rate=curve.mean, replicas=replicas),
        curve=curve,
        stretches=stretches,
        notes=(*_rate_notes(span, curve, busiest), *notes_on(whole, period)),
    )


def _curves(server: Prometheus, span: Span, period: Period, whole: Metered) -> tuple[RateCurve, RateCurve]:
    """Requests a second, and the requests of the mean lengths that would bring as much work."""
    counted = period.counted
    finished = server.rates("finished" if counted.of("finished") else "e2e_count", span)
    by_first_tokens = (counted.total("ttft_count") or 0) >= period.finished - period.failed
    begun, growth = server.rates("ttft_count", span) if by_first_tokens else finished, server.queue_growth(span)
    rates = {step: max(0.0, rate + growth.get(step, 0.0)) for step, rate in sorted(begun.items())}
    if not any(rates.values()):
        raise server.client.failure(f"has too few samples for a rate; give a longer {setting('window')}")

    prompts = server.rates("prompts_sum" if counted.of("prompts_sum") else "prompt_tokens", span)
    answers = server.rates("answers_sum" if counted.of("answers_sum") else "output_tokens", span)
    usual = _work(whole.prompts.mean, whole.answers.mean)
    weights = {
        step: _work(prompts.get(step, 0), answers.get(step, 0)) / (rate * usual)
        for step, rate in finished.items()
        if rate * usual > 0
    }
    first_s = span.start_s + (span.rate_window_s - span.step_s) / 2
    curve = RateCurve(tuple(round(first_s + step * span.step_s, 3) for step in rates), (*rates.values(),), span.step_s)
    return curve, replace(curve, rates=tuple(rate * (weights.get(step) or 1) for step, rate in rates.items()))


def _work(prompt_tokens: float, output_tokens: float) -> float:
    return prompt_tokens + _PROMPT_TOKENS_PER_OUTPUT * output_tokens


def _stretches(server: Prometheus, span: Span, work: RateCurve, duration_s: float) -> Iterator[Metered]:
    """The busiest, and some quieter ones that overlap no other."""
    by_load = sorted((each for each in work.stretches(duration_s) if each.rate > 0), key=lambda each: each.rate)
    chosen = by_load[-1:]
    for rank in _COMPARED_RANKS:
        quieter = reversed(by_load[: int(rank * len(by_load))])
        apart = (each for each in quieter if all(abs(each.start_s - one.start_s) >= one.duration_s for one in chosen))
        chosen += filter(None, [next(apart, None)])
    for stretch in chosen:
        start_s, end_s = stretch.start_s, stretch.start_s + max(stretch.duration_s, span.rate_window_s)
        period = server.period(start_s, end_s, span)
        with suppress(InferplanError):  # no request finished in it
            traffic = traffic_of(f"the {lasting(end_s - start_s)} from {when(start_s)}", period)
            yield from [traffic] if traffic.rate else []


def _rate_notes(span: Span, curve: RateCurve, busiest: Stretch) -> Iterator[Note]:
    requests = curve.rate_over(busiest.start_s, busiest.duration_s)
    text = (
        f"Over {lasting(span.duration_s)} to {when(span.end_s)}, the mean is {units.figure(curve.mean)} requests/s. "
        f"The busiest {lasting(busiest.duration_s)}, from {when(busiest.start_s)}, had {units.figure(requests)}"
    )
    if abs(busiest.rate - requests) > _NOTABLE * requests:
        text += f", with lengths that made them the work of {units.figure(busiest.rate)} of the mean lengths"
    yield Note("metrics_range", f"{text}.")
    if (missing_s := curve.duration_s - len(curve.rates) * curve.step_s) > _NOTABLE * curve.duration_s:
        yield Note("metrics_gaps", f"Prometheus has no samples for {lasting(missing_s)} of that time.")
