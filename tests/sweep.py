"""Laws that every estimate obeys, over models by hardware by format, and commands that start.

python tests/sweep.py [laws] [fleets] [starts] [plans]    # over the whole catalog; all four by default
"""

import itertools
import math
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

from start_checks import reasons_not_to_start

from inferplan import SLO, Deployment, InferplanError, Workload, estimate, load_model, plan, simulate
from inferplan.answers.launch import launch_command
from inferplan.answers.roofline import ceiling_tok_s
from inferplan.answers.speed import BatchShape, try_out
from inferplan.hardware import accelerators
from inferplan.models import catalog_names
from inferplan.reports import fleet

# From the most bits to the fewest.
LADDERS = {
    "vllm": ("bf16", "fp8", "int4"),
    "sglang": ("bf16", "int8", "awq"),
    "trtllm": ("bf16", "nvfp4"),
    "llama.cpp": ("fp16", "q8_0", "q4_k_m", "q2_k"),
    "mlx": ("bf16", "mlx-8bit", "mlx-4bit"),
}
ASK = BatchShape(1000, 250)
# One of each generation, with little memory and with much.
MACHINES = ("t4", "rtx-3090", "8xa100", "4xl40s", "h100", "8xh200", "8xb200", "rtx-pro-6000", "dgx-spark", "mi300x")
CARDS = ("t4", "rtx-a6000", "l40s", "h200", "b200", "mi300x")
# Replicas over several machines, and pools in one machine, in several, and on two kinds of hardware.
FLEETS = (
    {"tp": 16},
    {"tp": 8, "pp": 2},
    {"tp": 8, "pp": 4},
    {"tp": 1, "attention_dp": 16, "ep": 16},
    {"tp": 4, "attention_dp": 8, "ep": 32},
    {"tp": 2, "replicas": 2, "prefill_replicas": 1},
    {"tp": 8, "replicas": 3, "prefill_replicas": 2, "prefill_tp": 4},
    {"tp": 4, "prefill_replicas": 1, "prefill_hardware": "h200"},
    {"tp": 1, "attention_dp": 16, "ep": 16, "prefill_replicas": 2, "prefill_tp": 8, "prefill_pp": 2},
)
CLUSTERS = ("p5.48xlarge", "g6e.48xlarge", "32xb200", "gb200", "mi300x")
SHAPES = (ASK, BatchShape(30_000, 500, 8))


def faults_of(model, card):
    """How many deployments were tried, and the laws that they broke."""
    card, tried, faults = card.with_memory(card.memory_gb), 0, []
    for engine, ladder in LADDERS.items():
        shortfall_gib = math.inf
        for weights in ladder:
            try:
                deployment = Deployment(model, card, engine=engine, weights=weights, kv="bf16")
            except InferplanError:
                continue
            trial = try_out(deployment, ASK)
            broken = ["fewer bits fit worse"] if trial.shortfall_gib > shortfall_gib else []
            faults += [f"{deployment.describe()}: {law}" for law in (*broken, *_broken_laws(deployment, trial))]
            shortfall_gib, tried = trial.shortfall_gib, tried + 1
    return tried, faults


def _broken_laws(deployment, trial):
    card, settings = deployment.hardware, trial.started.settings
    if not min(vars(trial.started.memory).values()) >= 0:
        yield "negative memory"
    limits = {"max_num_seqs": settings.max_num_seqs, "max_batched_tokens": settings.max_batched_tokens}
    roomier = try_out(deployment.replace(hardware=card.with_memory(card.memory_gb * 1.25), **limits), ASK)
    # SGLang sets memory aside for a limit only if it is stated.
    stated = try_out(deployment.replace(**limits), ASK) if deployment.engine == "sglang" else trial
    held, held_with_more = (each.started.max_sequences(ASK.tokens) for each in (stated, roomier))
    if roomier.shortfall_gib > stated.shortfall_gib or held_with_more < held:
        yield "more memory fits worse"
    if trial.problem:
        return
    tpot_ms, prefill_ms = trial.tpot_ms(), trial.prefill_ms()
    if not (0 < 1000 / tpot_ms <= ceiling_tok_s(deployment) and 0 < prefill_ms < math.inf):
        yield "a speed is negative or beats the ceiling"
    faster = try_out(deployment.replace(hardware=replace(card, bandwidth_gb_s=card.bandwidth_gb_s * 1.25)), ASK)
    if faster.tpot_ms() > tpot_ms or faster.prefill_ms() > prefill_ms:
        yield "more bandwidth is slower"


def fleet_faults_of(model, cluster):
    """The same for replicas that span machines, and for pools."""
    tried, faults = 0, []
    for engine, layout in itertools.product(("vllm", "sglang", "trtllm"), FLEETS):
        try:
            deployment = Deployment(model, cluster, engine=engine, **layout)
        except InferplanError:
            continue
        tried += 1
        faults += [f"{deployment.describe()}: {law}" for law in _broken_fleet_laws(deployment)]
    return tried, faults


def _broken_fleet_laws(deployment):
    drawn = [machines for section in fleet.sections(deployment) for machines in section.blocks[0].machines()]
    shares = [(share.role, each.count * each.span * share.gpus) for each in drawn for share in each.shares]
    if sum(gpus for role, gpus in shares if role != "idle") != deployment.gpus:
        yield "the diagram has other GPUs than run"
    if sum(gpus for _, gpus in shares) != deployment.paid_gpus:
        yield "the diagram has other GPUs than are paid for"
    trial = try_out(deployment, ASK)
    if trial.problem:
        return
    if not (0 < 1000 / trial.tpot_ms() <= ceiling_tok_s(deployment) and 0 < trial.ttft_ms() < math.inf):
        yield "a speed is negative or beats the ceiling"
    trials = [try_out(deployment.replace(network_gb_s=gb_s), BatchShape(1000, 250, 4)) for gb_s in (800, 30, 20, 1)]
    if any(
        waits != sorted(waits) for waits in ([each.ttft_ms() for each in trials], [each.tpot_ms() for each in trials])
    ):
        yield "a slower network is faster"
    alone = simulate(deployment, Workload(ASK.input_tokens, ASK.output_tokens, users=1, requests=1))
    pairs = ((alone.ttft_ms.mean, trial.ttft_ms()), (alone.tpot_ms.mean, trial.tpot_ms()))
    if not all(math.isclose(*pair, rel_tol=0.01) for pair in pairs):
        yield f"one request is simulated otherwise than it is estimated: {pairs}"


def starts_of(model, machine):
    """How many estimates and remedies were said to fit, and why any of their commands would not start."""
    answers = []
    for engine, kv, shape in itertools.product(("vllm", "sglang"), (None, "fp8"), SHAPES):
        try:
            deployment = Deployment(model, machine, engine=engine, kv=kv)
        except InferplanError:
            continue
        result = estimate(deployment, shape.input_tokens, shape.output_tokens, shape.batch)
        answers += [result] if result.fits else result.remedies
    shapes = (BatchShape(each.input_tokens, each.output_tokens, each.batch) for each in answers)
    replicas = [try_out(each.deployment, shape).started for each, shape in zip(answers, shapes, strict=True)]
    return _judged([(launch_command(each), each.deployment) for each in replicas])


def plans_of(model, engine, hardware=CARDS):
    """The same for the options of a plan, whose easy target favours old cards and small caches."""
    workload = Workload(rate=1, input_tokens=min(4000, model.max_context // 2), output_tokens=200)
    options = plan(model, workload, SLO(tok_s=5), engine=engine, hardware=list(hardware)).options
    return _judged([(option.launch_command, option.deployment) for option in options])


def _judged(commands):
    faults = [
        f"{deployment.describe()}: {reason}: {command}"
        for command, deployment in commands
        for reason in reasons_not_to_start(command, deployment)
    ]
    return len(commands), faults


def _laws(name):
    model = load_model(name)
    return [faults_of(model, card) for card in accelerators()]


def _fleets(name):
    return [fleet_faults_of(load_model(name), cluster) for cluster in CLUSTERS]


def _starts(name):
    return [starts_of(load_model(name), machine) for machine in MACHINES]


def _plans(name):
    return [plans_of(load_model(name), engine) for engine in ("vllm", "sglang")]


if __name__ == "__main__":
    sweeps, faults = {"laws": _laws, "fleets": _fleets, "starts": _starts, "plans": _plans}, []
    for part in sys.argv[1:] or sweeps:
        with ProcessPoolExecutor() as executor:
            counts, found = zip(*itertools.chain(*executor.map(sweeps[part], catalog_names())), strict=True)
        print(f"{part}: {sum(counts):,} deployments, {sum(map(len, found)):,} faults", flush=True)
        faults += itertools.chain(*found)
    sys.exit("\n".join(faults) or None)
