"""Why a step takes as long as it does: bytes, operations, and the resource that binds."""

from collections.abc import Iterator
from dataclasses import dataclass

from inferplan import units
from inferplan.answers.speed import BatchTrial
from inferplan.deployment import Deployment
from inferplan.engines import support
from inferplan.physics import Started, local, serving
from inferplan.physics.attention import state_bytes
from inferplan.physics.drafter import drafter_of, verified_tokens
from inferplan.physics.network import crossings_of, exchanges_of
from inferplan.physics.offload import host_bandwidth_gb_s, placement_of
from inferplan.physics.replica import Chunk
from inferplan.physics.step import TERA, experts_touched, step_s
from inferplan.records import Record
from inferplan.units import GB, PS_PER_MS


@dataclass(frozen=True)
class Phase(Record):
    """A typical step of prefill or of decode, over the whole replica."""

    tokens: int
    read_gb: float  # weights and KV cache
    operations_per_byte: float
    step_ms: float
    tflops: float  # reached, per GPU
    bound_by: str  # "memory bandwidth", "arithmetic", "RAM bandwidth", "PCIe", "GPU links" or "fixed costs"
    # Under speculative decoding a step is a round, which "drafting" may bind too.
    time_shares: dict[str, float]  # of the step, by cause


@dataclass(frozen=True)
class Roofline(Record):
    """One GPU's datasheet limits, and where prefill and decode stand against them."""

    bandwidth_gb_s: float
    peak_tflops: float  # in the format that the weights are multiplied in
    break_even_operations_per_byte: float
    weights_read_gb: float  # in one step for one sequence
    prefill: Phase | None  # None if it does not fit
    decode: Phase | None
    of_prefill_pool: "Roofline | None" = None  # where that has other hardware, whose limits `prefill` stands against


def weights_read_bytes(deployment: Deployment, tokens: int = 1) -> float:
    """The weights that a step reads: the output head and the experts that it touches, but no lookup table."""
    stored, counts = deployment.stored, deployment.layer_counts
    touched = experts_touched(counts.experts, counts.experts_per_token, tokens, skew=1)
    return (
        stored.head.bytes
        + sum(part.bytes for part in deployment.dense_parts)
        + stored.experts.bytes * touched / counts.experts
    )


def ceiling_tok_s(deployment: Deployment) -> float:
    """Attention ranks each hold a share of the experts, so those are read by more GPUs than the rest."""
    dense_bytes = weights_read_bytes(deployment, tokens=0)
    slowest_bytes = dense_bytes + (weights_read_bytes(deployment) - dense_bytes) / deployment.attention_dp
    return local.mean_bandwidth_gb_s(deployment) * GB * deployment.tp / slowest_bytes


def peak_tflops(deployment: Deployment) -> float:
    if deployment.stack.engine.local:
        return local.mean_flops_per_s(deployment) / TERA
    return serving.peak_flops_per_s(deployment.hardware, deployment.stack.weights) / TERA


def roofline_of(trial: BatchTrial) -> Roofline:
    deployment, shape = trial.started.deployment, trial.shape
    bandwidth, peak = local.mean_bandwidth_gb_s(deployment), peak_tflops(deployment)
    break_even, prefiller = _break_even(deployment), trial.prefiller.deployment
    prefill = decode = theirs = None
    if not trial.problem:
        steps = trial.prefill_steps()
        prefill = _phase(trial.prefiller, 0, 0, steps[(len(steps) - 1) // 2][1], _break_even(prefiller))
        decode = _phase(
            trial.started, shape.batch, shape.batch * (shape.prompt_tokens + shape.output_tokens // 2), [], break_even
        )
    read_gb = weights_read_bytes(deployment) / GB
    if (limits := (local.mean_bandwidth_gb_s(prefiller), peak_tflops(prefiller))) != (bandwidth, peak):
        theirs = Roofline(*limits, _break_even(prefiller), read_gb, prefill, None)
    return Roofline(bandwidth, peak, break_even, read_gb, prefill, decode, theirs)


def _break_even(deployment: Deployment) -> float:
    return peak_tflops(deployment) * TERA / (local.mean_bandwidth_gb_s(deployment) * GB)


def _phase(started: Started, decoding: int, context: int, chunks: list[Chunk], break_even: float) -> Phase:
    deployment, cost = started.deployment, started.cost
    tokens = decoding * verified_tokens(deployment) + sum(new for _, new in chunks)
    cache_bytes = cost.attended(decoding, context, chunks)[0] + decoding * state_bytes(deployment)
    read_bytes = weights_read_bytes(deployment, tokens) + cache_bytes * deployment.tp
    if drafter := drafter_of(deployment):
        read_bytes += (verified_tokens(deployment) - 1) * weights_read_bytes(drafter, decoding + len(chunks))
    flops = cost.flops(decoding, context, chunks)
    step_ms = cost.step_ps(decoding, context, chunks) / PS_PER_MS

    batch, attended = cost.load(decoding, context, chunks)
    terms = cost.terms(batch)
    seconds = {
        "weights": terms.weights_s + terms.experts_s,
        "attention": terms.attention_s(attended),
        "activations": terms.activations_s,
        "GPU links": terms.communication_s,
        "weights in RAM": terms.host_s,
        "drafting": terms.drafting_s,
    }
    total_s = step_s(terms, attended)
    seconds["fixed costs"] = total_s - sum(seconds.values())
    others = {
        "arithmetic" if flops / read_bytes > break_even else "memory bandwidth": seconds["weights"]
        + seconds["attention"],
        "PCIe" if tokens >= local.BATCHED_TOKENS else "RAM bandwidth": seconds["weights in RAM"],
        "GPU links": seconds["GPU links"],
        "fixed costs": seconds["fixed costs"],
        "drafting": seconds["drafting"],
    }
    return Phase(
        tokens=tokens,
        read_gb=read_bytes / GB,
        operations_per_byte=flops / read_bytes,
        step_ms=step_ms,
        tflops=flops / (step_ms / 1000) / deployment.gpus_per_replica / TERA,
        bound_by=max(others, key=others.__getitem__),
        time_shares={cause: part / total_s for cause, part in seconds.items() if part > 0},
    )


def _speculation(deployment: Deployment, tpot_ms: float) -> Iterator[str]:
    if (speculation := deployment.speculation) is None:
        return
    passes = "passes" if 1000 / tpot_ms > ceiling_tok_s(deployment) else "can pass"
    yield (
        f"Speculative decoding {passes} that ceiling. A round drafts {units.plural(speculation.tokens, 'token')}, "
        f"verifies {speculation.tokens + 1} in one reading of the weights, and yields "
        f"{speculation.acceptance_length:.3g} on average."
    )


def _transfers(trial: BatchTrial) -> Iterator[str]:
    deployment = trial.started.deployment
    if deployment.spans_network:
        crossings, names = crossings_of(deployment), units.listing(exchanges_of(deployment))
        sent_kb = crossings.s_per_token * deployment.topology.gb_s_per_gpu * GB / 1000
        yield (
            f"The GPU links include the network, for {names}: a token sends {units.figure(sent_kb)} kB from a GPU, "
            f"whose share of the network is {deployment.topology.gb_s_per_gpu:,.3g} GB/s."
        )
    if trial.started.prefill:
        sent_gb = trial.sent_bytes * deployment.tp * deployment.pp / GB
        way = "over the network" if deployment.hands_off_over_network else "between GPUs"
        yield (
            f"Each prompt's {units.figure(sent_gb)} GB of KV cache then goes {way} to a decode replica. The hand-off "
            f"adds {units.duration(trial.hand_off_ms())} to the first token."
        )


def explain(trial: BatchTrial, roofline: Roofline, tpot_ms: float) -> tuple[str, ...]:
    """The arithmetic in words."""
    deployment, prefill, decode, figure = trial.started.deployment, roofline.prefill, roofline.decode, units.figure
    if prefill is None or decode is None:
        return ()
    ceiling = ceiling_tok_s(deployment)
    bandwidth = f"{deployment.tp} x " * (deployment.tp > 1) + f"{roofline.bandwidth_gb_s:,.0f} GB/s"
    if deployment.hardware.cards:
        bandwidth += ", the cards' mean over their layers,"
    if deployment.attention_dp > 1:
        bandwidth += f", and {deployment.attention_dp} times that for the experts,"
    causes = sorted(decode.time_shares.items(), key=lambda item: -item[1])
    arithmetic = (
        "" if deployment.stack.engine.local else support.arithmetic(deployment.hardware, deployment.stack.weights)
    )
    in_format = {"16-bit": " at 16 bits", "weight-only": " at 16 bits, which the weights are unpacked to", "": ""}
    step = f"A decode step should take {units.duration(tpot_ms)}"
    if deployment.speculation:
        step = f"A round should take {units.duration(decode.step_ms)}, which is {units.duration(tpot_ms)} a token"
    in_ram = ""
    if placement_of(deployment).offloads:
        in_ram = f" But what is kept in RAM is read at {host_bandwidth_gb_s(deployment):,.0f} GB/s or less."
    others = ""
    if theirs := roofline.of_prefill_pool:
        others = f" The prefill pool's does so at {figure(theirs.break_even_operations_per_byte)}."
    return (
        f"Each token reads {figure(roofline.weights_read_gb)} GB of weights. At {bandwidth} that takes "
        f"{units.duration(1000 / ceiling)}, so one user's ceiling is {figure(ceiling)} tok/s.{in_ram}",
        *_speculation(deployment, tpot_ms),
        f"{step}, or {figure(1000 / tpot_ms)} tok/s each: "
        + ", ".join(f"{cause} {share:.0%}" for cause, share in causes if share >= 0.005)
        + ".",
        *_transfers(trial),
        f"The hardware breaks even at {figure(roofline.break_even_operations_per_byte)} operations per byte"
        f"{in_format.get(arithmetic, f' in {arithmetic.upper()}')} "
        f"({roofline.peak_tflops:,.4g} TFLOPS over {roofline.bandwidth_gb_s:,.0f} GB/s).{others}",
        f"Prefill does {figure(prefill.operations_per_byte)} per byte and is bound by {prefill.bound_by}; "
        f"decode does {figure(decode.operations_per_byte)} and is bound by {decode.bound_by}.",
    )
