"""What a latency target costs on one deployment: speed per user against throughput and $/M tokens."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from inferplan import checks, units
from inferplan.answers.break_even import pays, verdict_of
from inferplan.answers.estimate import DEFAULT_INPUT_TOKENS, DEFAULT_OUTPUT_TOKENS
from inferplan.answers.evidence import Evidence
from inferplan.answers.price_payoff import Payoff, payoff_of
from inferplan.answers.price_points import Bench, Point
from inferplan.deployment import Deployment
from inferplan.errors import InferplanError
from inferplan.notes import Note, embed, setting
from inferplan.records import Result, Row, Tabular
from inferplan.workloads import SLO, TIERS

READING_TOK_S = (5, 7)

_LEAST_SAVING = 0.02


@dataclass(frozen=True)
class Price(Tabular, Result):
    """Steady service for users who each wait for an answer, think, and ask again. With no price, costs are None."""

    deployment: Deployment
    input_tokens: int
    output_tokens: int
    think_s: float
    slo: SLO | None
    usd_per_hour: float | None
    curve: tuple[Point, ...]  # from one user until more would only queue
    tiers: dict[str, Point | None]  # the cheapest point that meets each; None if even one user misses
    at_slo: Point | None
    # For each tier, and for "slo", what stops it: "first token", "speed per user" or "answer time" (the latency
    # limits), or else "KV pool", "arithmetic", "batch limit", "front end", "prefill pool" or "KV transfer".
    limits: dict[str, str]
    saving: str  # what a relaxed target would save
    evidence: Evidence
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    without_speculation: "Price | None" = None  # the same question, of the deployment with it off
    payoff: Payoff | None = None  # at what loads speculation pays

    _shown = ("users", "rate", "tok_s", "output_tok_s", "ttft_ms_p99", "usd_per_m_output")

    def __iter__(self) -> Iterator[Row]:
        return (point.to_row() for point in self.curve)


def price(
    deployment: Deployment,
    input_tokens: int | str = DEFAULT_INPUT_TOKENS,
    output_tokens: int | str = DEFAULT_OUTPUT_TOKENS,
    slo: SLO | None = None,
    think_s: float = 0.0,
) -> Price:
    """The curve from one user up, and the cheapest point on it for each tier and for `slo`.

    Raises DoesNotFit if the engine would not start.
    """
    checks.instance("deployment", deployment, Deployment)
    if slo is not None:
        checks.instance("slo", slo, SLO)
        if slo.deadline_h is not None:
            message = f"{setting('deadline_h')} is for a job, which `plan` prices; users have none"
            raise InferplanError(message, argument="deadline_h")
    bench = Bench(
        deployment,
        units.tokens("input_tokens", input_tokens),
        units.tokens("output_tokens", output_tokens),
        checks.real("think_s", think_s, 0, 1e6),
    )
    result = _priced(bench, slo)
    return _beside_plain(result, bench, deployment.without_speculation()) if deployment.speculation else result


def points_of(result: Price) -> dict[str, Point | None]:
    """By target: "slo", if there is one, and then the tiers from the strictest."""
    return ({"slo": result.at_slo} if result.slo else {}) | result.tiers


def _priced(bench: Bench, slo: SLO | None) -> Price:
    targets = {name: SLO.tier(name) for name in TIERS} | ({"slo": slo} if slo else {})
    edges = {name: bench.most_users(target) for name, target in targets.items()}
    best = {name: bench.cheapest(target, edges[name]) for name, target in targets.items()}
    points = {name: None if users is None else bench.point(users) for name, users in best.items()}
    limits = {name: bench.limit(target, edges[name]) for name, target in targets.items()}
    deployment = bench.started.deployment
    return Price(
        deployment=deployment,
        input_tokens=bench.input_tokens,
        output_tokens=bench.output_tokens,
        think_s=bench.think_s,
        slo=slo,
        usd_per_hour=deployment.hourly_usd,
        curve=_curve(bench, {users for users in best.values() if users}),
        tiers={name: points[name] for name in TIERS},
        at_slo=points.get("slo"),
        limits=limits,
        saving=_saving(points, limits),
        evidence=bench.evidence,
        notes=(*deployment.notes, *bench.started.notes, *_notes(bench)),
        warnings=(*deployment.warnings, *bench.started.warnings, *deployment.price_warnings),
    )


def _curve(bench: Bench, marked: set[int]) -> tuple[Point, ...]:
    """The marked points, and those of the grid that stand clear of them and add throughput."""
    clear = {users for users in bench.grid if users == 1 or all(abs(math.log(users / mark)) > 0.1 for mark in marked)}
    curve = [bench.lone_point()] if bench.parts > 1 else []
    for users in sorted(clear | marked):
        point = bench.point(users)
        if users in marked or not curve or point.output_tok_s > curve[-1].output_tok_s:
            curve.append(point)
    return tuple(curve)


def _saving(points: dict[str, Point | None], limits: dict[str, str]) -> str:
    name = next(name for name in ("slo", *TIERS) if points.get(name))
    start = points[name]
    assert start is not None
    label = "your target" if name == "slo" else name
    gains: list[str] = []
    reached = start
    for tier in TIERS:
        point = points[tier]
        if point and reached.output_tok_s < point.output_tok_s * (1 - _LEAST_SAVING):
            saved = f"{1 - start.output_tok_s / point.output_tok_s:.0%}"
            gains.append(f"to {tier} {saved}" if gains else f"to {tier} cuts the cost per token by {saved}")
            reached = point
    if gains:
        return f"Relaxing {label} {'; '.join(gains)}."
    if name == "batch":
        return "Even one user misses the realtime and async tiers, so this deployment suits only batch work."
    looser = "A looser target" if name == "slo" else f"A looser target than {name}"
    if limits[name] != limits["batch"]:
        return f"{looser} saves next to nothing: throughput is already near its highest."
    limit = limits[name] if limits[name] == "arithmetic" else f"the {limits[name]}"
    return f"{looser} saves nothing: the limit is {limit}, not latency."


def _beside_plain(result: Price, bench: Bench, plain: Deployment) -> Price:
    try:
        plain_bench = Bench(plain, bench.input_tokens, bench.output_tokens, bench.think_s)
        without = _priced(plain_bench, result.slo)
        payoff = payoff_of(bench, plain_bench)
    except InferplanError as error:
        note = Note("no_comparison", f"There is no curve without speculation: {embed(error)}.")
        return replace(result, notes=(*result.notes, note))
    warnings = (*result.warnings, *_speculation_doubts(result, without))
    return replace(result, without_speculation=without, payoff=payoff, warnings=warnings)


def _speculation_doubts(result: Price, without: Price) -> Iterator[Note]:
    """At the user's target, or else at the strictest tier that is met, where each carries as many users as it can."""
    points, plain_points = points_of(result), points_of(without)
    target = next(name for name in points if name == "slo" or points[name] or plain_points[name])
    point, plain = points[target], plain_points[target]
    if plain is None:
        return
    gain = point.output_tok_s / plain.output_tok_s if point else 0
    if pays(gain):
        return
    where = "your target" if target == "slo" else f"the {target} tier"
    why = f"throughput is {units.figure(gain)} times that without it" if point else "it is met only without"
    advice = f"Measure both, or change {setting('speculative_tokens')}."
    yield Note("break_even", f"Speculative decoding {verdict_of(gain)} at {where}: {why}. {advice}")


def _notes(bench: Bench) -> Iterator[Note]:
    deployment = bench.started.deployment
    if bench.think_s:
        yield Note("pause", f"Users think for a random time, {units.duration(1000 * bench.think_s)} on average.")
    if bench.parts > 1 and deployment.prefill_pool:
        pools = f"{deployment.prefill_replicas // bench.parts} prefill and {deployment.replicas // bench.parts} decode"
        yield Note("partly_simulated", f"The fleet is simulated as {bench.parts:,} equal parts, each of {pools}.")
    elif bench.parts > 1:
        text = f"One replica is simulated, and each of the {deployment.replicas:,} gets an equal share of users."
        yield Note("partly_simulated", text)
    if deployment.hourly_usd is None:
        text = f"No price is known for {deployment.hardware.label}: give {setting('usd_per_hour')} to see costs."
        yield Note("no_price", text)
