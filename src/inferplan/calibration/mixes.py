"""A run as a weighted mix of steps.

Counted in steps, a schedule hardly depends on the constants. So a run is simulated once, and each of its measured
figures becomes a sum of step times with fixed weights, which the fit can work out again in microseconds.

At a set rate it does depend on them: slower steps make a larger batch, and near saturation a far larger one. Such a run
is recorded at whatever speed gives its measured TPOT, so that its schedule is the one that really ran.
"""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from inferplan.answers.simulate import Simulation
from inferplan.calibration.counting import LATENCIES
from inferplan.calibration.measurements import Case
from inferplan.physics import Cost, Started
from inferplan.physics.cost import jitter
from inferplan.physics.step import US
from inferplan.simulator.core.readings import StepRun
from inferplan.simulator.outcomes import Outcomes
from inferplan.units import PS_PER_MS

Floats = NDArray[np.float64]
_BUCKETS_PER_DOUBLING = 1.5
_MOST_MATCHES = 6
_MATCHED = 0.015  # the log error in TPOT that is near enough
_MOST_LEVERAGE = 3.0  # nearer saturation than that, chance decides a run
_FURTHEST_MATCH = 2.5  # times slower or faster


@dataclass(frozen=True)
class Figure:
    """One measured figure as a time: the weights of the steps in it, and of the front end's constants."""

    metric: str
    measured_s: float
    predicted_s: float  # by the run that was recorded
    step_weights: Floats
    front_end_weights: dict[str, float]  # seconds for each microsecond of the constant
    leverage: float = 1.0  # the figure's error over that of its steps


@dataclass(frozen=True)
class Mix:
    cost: Cost
    steps: Floats  # a row for each typical step: the fields of Batch, then those of Attended
    figures: tuple[Figure, ...]
    prefill: "Mix | None" = None  # of the other pool, where this one is of replicas that only decode


def record(case: Case) -> Mix | None:
    """None for a run with no speed to compare. Raises DoesNotFit if a serving engine would not start."""
    return _local_mix(case) if case.kind == "local" else _serving_mix(case)


def _local_mix(case: Case) -> Mix | None:
    prefill, decode = case.trials()
    cost, ask = prefill.started.cost, decode.shape
    prefill_steps = prefill.prefill_steps()
    context = ask.batch * ask.prompt_tokens + ask.batch * max(2, ask.output_tokens) // 2
    loads = [cost.load(ask.batch, context, ()), *(cost.load(0, 0, chunks) for _, chunks in prefill_steps)]
    weights = np.array([0.0, *(times for times, _ in prefill_steps)])
    figures = []
    if tok_s := case.measured.get("decode_tok_s"):
        figures.append(Figure("decode_tok_s", ask.batch / tok_s, decode.tpot_ms() / 1000, 1.0 * (weights == 0), {}))
    if tok_s := case.measured.get("prefill_tok_s"):
        seconds = prefill.shape.batch * prefill.shape.input_tokens / tok_s
        figures.append(Figure("prefill_tok_s", seconds, prefill.prefill_ms() / 1000, weights, {}))
    steps = np.array([(*batch, *attended) for batch, attended in loads])
    return Mix(cost, steps, tuple(figures)) if figures else None


def _serving_mix(case: Case) -> Mix | None:
    started, counting = case.start(), case.counting
    slowdown, leverage = _matching_slowdown(case, started)
    turns: list[StepRun] = []
    run = case.run(started, slowdown, turns.append)
    outcomes, names, prefill = run.per_request(), LATENCIES, None
    if started.prefill and run.completed:
        decoders = case.deployment.replicas
        prefill = _prefill_mix(case, started.prefill.cost, [turn for turn in turns if turn.replica >= decoders], run)
        turns, names = [turn for turn in turns if turn.replica < decoders], ("tpot_ms",)
    predicted_ms = {name: ms for name in names if case.measured.get(name) and (ms := counting.figure(outcomes, name))}
    shares = {name: counting.shares(outcomes, name) for name in predicted_ms}
    if not run.completed:
        return None
    steps, weights = _typical_steps(started.cost, turns, _turn_weights(turns, outcomes, shares))

    figures = []
    for (name, ms), its_weights in zip(predicted_ms.items(), weights, strict=False):
        if name.startswith("tpot"):
            figure = Figure(name, case.measured[name] / 1000, ms / 1000 / slowdown, its_weights, {}, leverage)
        else:
            outside_ps = outcomes.ready_ps - outcomes.arrival_ps + outcomes.front_end_ps
            in_steps_ms = float(shares[name] @ (outcomes.first_token_ps - outcomes.ready_ps)) / PS_PER_MS
            saved = in_steps_ms * (1 - 1 / slowdown) / (in_steps_ms + float(shares[name] @ outside_ps) / PS_PER_MS)
            front_end = _front_end_weights(started.cost, outcomes, shares[name])
            figure = Figure(name, case.measured[name] / 1000, ms / 1000 * (1 - saved), its_weights, front_end)
        figures.append(figure)
    # At a set rate, throughput is the client's doing.
    if (tok_s := case.measured.get("output_tok_s")) and "rate" not in case.load:
        seconds = run.duration_s * run.output_tok_s / tok_s
        figures.append(Figure("output_tok_s", seconds, run.duration_s, weights[-1], {}))
    return Mix(started.cost, steps, tuple(figures), prefill) if figures else None


def _prefill_mix(case: Case, cost: Cost, turns: list[StepRun], run: Simulation) -> Mix:
    """The first token is taken to come later in proportion as the prefill pool works longer."""
    assert run.ttft_ms is not None
    steps, weights = _typical_steps(cost, turns, np.ones((2, len(turns))))
    figure = Figure("ttft_ms", case.measured["ttft_ms"] / 1000, run.ttft_ms.mean / 1000, weights[0], {})
    return Mix(cost, steps, (figure,))


def _matching_slowdown(case: Case, started: Started) -> tuple[float, float]:
    """The factor on every step that gives a run at a rate its measured TPOT, and the leverage there."""
    if "rate" not in case.load or not case.measured.get("tpot_ms"):
        return 1.0, 1.0
    reach, leverage = math.log(_FURTHEST_MATCH), 1.5
    low, high, log_slowdown, last = -reach, reach, 0.0, None
    for _ in range(_MOST_MATCHES):
        tpot_ms = case.counting.figure(case.run(started, math.exp(log_slowdown)).per_request(), "tpot_ms")
        error = math.log(tpot_ms / case.measured["tpot_ms"]) if tpot_ms else 0.0
        if last:
            leverage = max(1.0, (error - last[1]) / (log_slowdown - last[0]))
            if abs(error) < _MATCHED:
                break
        low, high = (low, log_slowdown) if error > 0 else (log_slowdown, high)
        last = log_slowdown, error
        # The secant method, with a first step long enough to show the slope.
        log_slowdown -= math.copysign(max(abs(error) / leverage, _MATCHED / 3), error)
        if not low < log_slowdown < high:
            log_slowdown = (low + high) / 2
    return math.exp(log_slowdown), min(leverage, _MOST_LEVERAGE)


def _turn_weights(turns: list[StepRun], outcomes: Outcomes, shares: dict[str, Floats]) -> Floats:
    """How often each turn's step counts in each latency, and in the run's duration; then its steps."""
    replica, start_ps, end_ps, steps = np.array([turn[:4] for turn in turns], dtype=float).T
    stretches = [
        (outcomes.first_token_ps, outcomes.finish_ps, each / np.maximum(outcomes.output_tokens - 1, 1))
        if name.startswith("tpot")
        else (outcomes.ready_ps, outcomes.first_token_ps, each)
        for name, each in shares.items()
    ]
    weights = np.zeros((len(stretches) + 2, len(turns)))
    busy = np.unique(replica)
    for number in busy:
        here, served = replica == number, outcomes.completed & (outcomes.replica == number)
        for row, (opens, closes, each) in enumerate(stretches):
            within = _covered(opens[served].astype(float), closes[served].astype(float), each[served])
            weights[row, here] = np.interp(end_ps[here], *within) - np.interp(start_ps[here], *within)
    weights[:-2] *= steps / (end_ps - start_ps)
    weights[-2], weights[-1] = steps / len(busy), steps
    return np.maximum(weights, 0)


def _covered(opens: Floats, closes: Floats, each: Floats) -> tuple[Floats, Floats]:
    """The weighted time spent within the stretches up to any moment, as a piecewise linear function."""
    times, changes = np.concatenate([[0], opens, closes]), np.concatenate([[0], each, -each])
    order = np.argsort(times, kind="stable")
    times, level = times[order], np.cumsum(changes[order])
    return times, np.concatenate([[0], np.cumsum(level[:-1] * np.diff(times))])


def _typical_steps(cost: Cost, turns: list[StepRun], weights: Floats) -> tuple[Floats, Floats]:
    """Turns of about the same size merged into their mean step, and the weights summed to match."""
    loads = []
    for turn in turns:
        context = turn.context + turn.decoding * (turn.steps - 1) // 2
        windows = turn.windows and turn.windows.after(turn.steps // 2)
        batch, attended = cost.load(turn.decoding, context, turn.chunks, windows, turn.all_tokens)
        loads.append((*batch, *attended))
    steps = np.array(loads)
    groups = defaultdict(list)
    for index, (decoding, _, prompt_tokens, *_) in enumerate(loads):
        # Beside a prompt, the number of decoding sequences matters less.
        groups[_bucket(prompt_tokens), _bucket(decoding) // (3 if prompt_tokens else 1)].append(index)
    means = [np.average(steps[members], axis=0, weights=weights[-1, members]) for members in groups.values()]
    return np.array(means), np.array([weights[:-1, members].sum(axis=1) for members in groups.values()]).T


def _bucket(size: float) -> int:
    return math.ceil(math.log2(size + 1) * _BUCKETS_PER_DOUBLING)


def _front_end_weights(cost: Cost, outcomes: Outcomes, shares: Floats) -> dict[str, float]:
    tokens = float(shares @ outcomes.input_tokens)
    intakes = float(shares @ (outcomes.ready_ps - outcomes.arrival_ps)) / max(1, cost.intake_ps(round(tokens)))
    jitters = sum(shares[place] * jitter(int(outcomes.index[place])) for place in np.flatnonzero(shares))
    counts = {"intake_us": intakes, "tokenize_us": intakes * tokens, "delay_us": 1.0, "jitter_us": float(jitters)}
    return {name: count * US for name, count in counts.items()}
