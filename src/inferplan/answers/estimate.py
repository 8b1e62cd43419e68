"""Does it fit, how fast is it with no queue, and why?"""

from collections.abc import Iterator
from dataclasses import dataclass

from inferplan import checks, settings, units
from inferplan.answers.break_even import doubts, gain_note
from inferplan.answers.evidence import Evidence, evidence_for
from inferplan.answers.remedies import Remedy, remedies_for
from inferplan.answers.reservation import Reservation, as_launched, limit_for_the_batch, reservation_of
from inferplan.answers.roofline import Roofline, ceiling_tok_s, explain, roofline_of
from inferplan.answers.speed import BatchShape, BatchTrial, try_out
from inferplan.deployment import Deployment
from inferplan.notes import Note, setting
from inferplan.physics import Memory
from inferplan.records import Record, Result

DEFAULT_INPUT_TOKENS: int = settings.SETTINGS["input_tokens"].default
DEFAULT_OUTPUT_TOKENS: int = settings.SETTINGS["output_tokens"].default
_CLOSE_FIT_GIB = 0.5


@dataclass(frozen=True)
class PrefillSide(Record):
    """One replica of a separate prefill pool."""

    memory: Memory
    kv_gib: float  # what one request takes of its pool
    hand_off_ms: float | None  # the part of the first token's time that follows prefill


@dataclass(frozen=True)
class Estimate(Result):
    """One replica running `batch` sequences in lock step. Speeds and costs are None if it does not fit."""

    deployment: Deployment
    input_tokens: int
    output_tokens: int
    batch: int
    cached_tokens: int
    fits: bool
    problem: str | None  # why not, with the sizes
    shortfall_gib: float
    remedies: tuple[Remedy, ...]
    memory: Memory
    kv_gib: float  # what this batch takes of the pool
    max_sequences: int
    ceiling_tok_s: float  # at one token a step, which speculative decoding may pass
    ttft_ms: float | None
    tpot_ms: float | None
    e2e_ms: float | None
    prefill_tok_s: float | None  # this rate and the next are summed over the batch
    decode_tok_s: float | None
    usd_per_m_output: float | None  # with every replica kept busy at this batch
    ranges: dict[str, tuple[float, float]]  # of the six above: each holds a measurement 4 times in 5
    evidence: Evidence
    roofline: Roofline
    explanation: tuple[str, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    reservation: Reservation | None = None  # what the command of llama.cpp or Ollama allocates at the start
    prefill_pool: PrefillSide | None = None  # with one, the memory above is a decode replica's


def estimate(
    deployment: Deployment,
    input_tokens: int | str = DEFAULT_INPUT_TOKENS,
    output_tokens: int | str = DEFAULT_OUTPUT_TOKENS,
    batch: int = 1,
    cached_tokens: int | str = 0,
) -> Estimate:
    """Fit and speed for `batch` sequences in lock step, with no queue. The input follows `cached_tokens`."""
    checks.instance("deployment", deployment, Deployment)
    shape = BatchShape(
        settings.checked("input_tokens", input_tokens),
        settings.checked("output_tokens", output_tokens),
        settings.checked("batch", batch),
        settings.checked("cached_tokens", cached_tokens),
    )
    trial = try_out(deployment, shape)
    started, problem = trial.started, trial.problem
    evidence = evidence_for(started.deployment, shape.prompt_tokens + shape.output_tokens / 2)
    roofline = roofline_of(trial)
    speeds = {} if problem else _speeds(trial)
    return Estimate(
        deployment=started.deployment,
        **vars(shape),
        fits=problem is None,
        problem=problem,
        shortfall_gib=trial.shortfall_gib,
        remedies=remedies_for(trial) if problem else (),
        memory=started.memory,
        kv_gib=started.kv_gib(shape.batch, shape.tokens),
        max_sequences=trial.max_sequences,
        ceiling_tok_s=ceiling_tok_s(started.deployment),
        ttft_ms=speeds.get("ttft_ms"),
        tpot_ms=speeds.get("tpot_ms"),
        e2e_ms=speeds.get("e2e_ms"),
        prefill_tok_s=speeds.get("prefill_tok_s"),
        decode_tok_s=speeds.get("decode_tok_s"),
        usd_per_m_output=speeds.get("usd_per_m_output"),
        ranges=_ranges(trial, speeds, evidence) if speeds else {},
        evidence=evidence,
        roofline=roofline,
        explanation=explain(trial, roofline, speeds["tpot_ms"]) if speeds else (),
        notes=(*deployment.notes, *started.notes, *_offloads_itself(trial), *_speculation_gain(trial)),
        warnings=(
            *deployment.warnings,
            *started.warnings,
            *_fit_warnings(trial),
            *_speculation_doubts(trial),
            *deployment.price_warnings,
        ),
        reservation=reservation_of(as_launched(trial)) if deployment.stack.engine.reserves_kv and not problem else None,
        prefill_pool=_prefill_side(trial),
    )


def _prefill_side(trial: BatchTrial) -> PrefillSide | None:
    if (prefill := trial.started.prefill) is None:
        return None
    hand_off_ms = None if trial.problem else trial.hand_off_ms()
    return PrefillSide(prefill.memory, prefill.kv_gib(1, trial.shape.tokens), hand_off_ms)


def _offloads_itself(trial: BatchTrial) -> Iterator[Note]:
    deployment = trial.started.deployment
    if trial.shortfall_gib and deployment.stack.engine.margin_gib and deployment.hardware.stack != "cpu":
        title = deployment.stack.engine.title
        yield Note("offloaded", f"{title} would still load it, with a part on the CPU, and run it more slowly.")


def _speeds(trial: BatchTrial) -> dict[str, float]:
    shape, deployment = trial.shape, trial.started.deployment
    ttft_ms, tpot_ms = trial.ttft_ms(), trial.tpot_ms()
    speeds = {
        "ttft_ms": ttft_ms,
        "tpot_ms": tpot_ms,
        "e2e_ms": ttft_ms + tpot_ms * (shape.output_tokens - 1),
        "prefill_tok_s": trial.prefill_tok_s(),
        "decode_tok_s": trial.decode_tok_s(),
    }
    if deployment.hourly_usd is not None:
        # Decode replicas may have to take turns at the prefill ones.
        turns = deployment.replicas / deployment.prefill_replicas if deployment.prefill_replicas else 0
        round_ms = max(speeds["e2e_ms"], turns * trial.prefill_ms())
        tok_s = 1000 * deployment.replicas * shape.batch * shape.output_tokens / round_ms
        speeds["usd_per_m_output"] = units.usd_per_million(deployment.hourly_usd, tok_s)
    return speeds


def _ranges(trial: BatchTrial, speeds: dict[str, float], evidence: Evidence) -> dict[str, tuple[float, float]]:
    """No range reaches past the ceiling, times the most tokens that a step may yield."""
    deployment = trial.started.deployment
    most_tok_s = ceiling_tok_s(deployment) * (
        deployment.speculation.acceptance_range[1] if deployment.speculation else 1
    )
    least_tpot_ms = min(speeds["tpot_ms"], 1000 / most_tok_s)
    fast_ms, slow_ms = evidence.range("tpot_ms", speeds["tpot_ms"])
    tpot = max(fast_ms, least_tpot_ms), slow_ms
    ttft, steps = evidence.range("ttft_ms", speeds["ttft_ms"]), trial.shape.output_tokens - 1
    e2e = ttft[0] + steps * tpot[0], ttft[1] + steps * tpot[1]
    ranges = {
        "ttft_ms": ttft,
        "tpot_ms": tpot,
        "e2e_ms": e2e,
        "prefill_tok_s": evidence.range("prefill_tok_s", speeds["prefill_tok_s"]),
        "decode_tok_s": (1000 * trial.shape.batch / tpot[1], 1000 * trial.shape.batch / tpot[0]),
    }
    if "usd_per_m_output" in speeds:
        usd_per_ms = speeds["usd_per_m_output"] / speeds["e2e_ms"]
        ranges["usd_per_m_output"] = usd_per_ms * e2e[0], usd_per_ms * e2e[1]
    return ranges


def _speculation_doubts(trial: BatchTrial) -> Iterator[Note]:
    deployment = trial.started.deployment
    if deployment.speculation and not trial.problem:
        plain = try_out(deployment.without_speculation(), trial.shape)
        yield from doubts(plain.tpot_ms() / trial.tpot_ms(), "at this batch")


def _speculation_gain(trial: BatchTrial) -> Iterator[Note]:
    def tpot_ms(deployment: Deployment) -> float | None:
        other = try_out(deployment, trial.shape)
        return None if deployment.speculation and other.problem else other.tpot_ms()

    if not trial.problem:
        yield from gain_note(trial.started.deployment, tpot_ms)


def _fit_warnings(trial: BatchTrial) -> Iterator[str]:
    started, shape, deployment = trial.started, trial.shape, trial.started.deployment
    if trial.problem:
        return
    if (limit := limit_for_the_batch(trial)) and not deployment.stack.engine.reserves_kv:
        is_raised = as_launched(trial) is not started
        yield Note(
            "batch_limit",
            f"{deployment.stack.engine.title} runs {started.limits.max_num_seqs:,} sequences at once by default. This "
            f"batch needs {setting('max_num_seqs', limit)}, "
            + ("so the command raises the limit." if is_raised else "which takes more memory than is left."),
        )
    left_gib = started.memory.kv_pool_gib - started.kv_gib(shape.batch, shape.tokens)
    if left_gib < _CLOSE_FIT_GIB and deployment.kv_tokens is None and not deployment.hardware.unified:
        risk = "a desktop or another program on the GPU could take it"
        yield Note("close_fit", f"Only {units.figure(left_gib)} GiB is to spare: {risk}.")
