"""Made-up engines and loads, small enough to work out by hand or to run step by step."""

import random
from dataclasses import dataclass, replace
from fractions import Fraction
from statistics import fmean

from inferplan.physics.replica import Caching, Limits, Link, Pool, PrefillPool, ReplicaSpec, Tier
from inferplan.physics.steady_state import MeanRequest, SteadyState
from inferplan.simulator.core.replica import Replica
from inferplan.simulator.fleet import run_fleet
from inferplan.simulator.load import Load, occupancy_by, padded
from inferplan.workloads import Request

PS = 1e-12
POLICIES = ("vllm", "sglang", "trtllm", "llama.cpp")
ROUTERS = ("round-robin", "random", "least-loaded", "cache-aware")


@dataclass(frozen=True)
class ToyCost:
    """In picoseconds. Context stops costing at `window` tokens a sequence, which bends the line."""

    step: int = 100
    per_token: int = 0
    per_context: int = 0
    window: int = 10**9
    intake: int = 0
    front_end: int = 0
    jitter: int = 0
    leaps: bool = True

    @property
    def caps(self):
        return (self.window,) if self.window < 10**9 else ()

    def step_ps(self, decoding, context, chunks, windows=None, all_tokens=0):
        prompts = sum(new * self.per_token + cached * self.per_context for cached, new in chunks)
        attended = windows.tokens[0] if windows else min(context, decoding * self.window)
        return self.step + decoding * self.per_token + attended * self.per_context + prompts + all_tokens

    def decode_line(self, decoding, context, windows=None, all_tokens=0):
        slope = (windows.growing[0] if windows else decoding) * self.per_context
        return self.step_ps(decoding, context, (), windows, all_tokens), slope, 10**9 if self.leaps else 1

    def intake_ps(self, input_tokens):
        return self.intake

    def front_end_ps(self, number=0):
        return self.front_end + number % 3 * self.jitter


def toy_limits(pool_tokens=10**6, block=1, seqs=1000, budget=10**5, context=10**6, **options):
    """One byte a token."""
    return Limits(options.pop("pool", Pool(pool_tokens, block, 1)), seqs, budget, context, **options)


def toy_replica(limits, cost, caching=None):
    return Replica(ReplicaSpec(limits, cost, caching or Caching()))


def run_toy(requests, limits, cost, caching=None, replicas=1, users=None, think_s=0.0, seed=0, steady=False, **options):
    spec, load = ReplicaSpec(limits, cost, caching or Caching()), Load.cold(requests, users, think_s, seed)
    span_s = requests[-1].arrival_s - requests[0].arrival_s
    if steady and (users or span_s):
        mean = MeanRequest.of(*(fmean(request[field] for request in requests) for field in (1, 2)))
        rate = None if users else len(requests) / span_s
        load = padded(load, occupancy_by(SteadyState(spec, mean), replicas, rate, users, think_s))
    return run_fleet(load, spec, replicas, **options)


def random_limits(draw: random.Random):
    shape = draw.choice(["full", "full", "windowed", "only windowed", "recurrent"])
    full = 0 if shape == "only windowed" else draw.randint(1, 3)
    window = draw.randint(1, 3) if "windowed" in shape else 0
    pool = Pool(
        size_bytes=draw.choice([60, 100, 100, 150, 150, 300, 2000]) * (full + window) + draw.randint(0, 5),
        block_tokens=draw.choice([1, 2, 4, 7, 16]),
        full_bytes_per_token=full,
        window_bytes_per_token=window,
        window_tokens=draw.randint(1, 40) if window else 0,
        state_bytes=draw.randint(1, 30) if shape == "recurrent" else 0,
    )
    return Limits(
        pool,
        max_num_seqs=draw.choice([1, 3, 8, 100, 100, 100]),
        max_batched_tokens=draw.choice([5, 16, 40, 1000]),
        max_model_len=draw.choice([80, 1000, 1000]),
        policy=draw.choice(("vllm", "vllm", "sglang", *POLICIES)),
        chunked_prefill=draw.random() < 0.8,
        admit_whole_prompt=draw.random() < 0.7,
        overlap=draw.random() < 0.5,
        static_batching=draw.random() < 0.1,
    )


def speculating(draw: random.Random, limits):
    verified = draw.choice([2, 4, 7])
    pool = replace(limits.pool, lookahead_bytes=draw.randint(0, verified) * limits.pool.bytes_per_token)
    acceptance = draw.choice([1, verified, *(draw.uniform(1, verified) for _ in range(6))])
    return replace(limits, pool=pool, verified_tokens=verified, acceptance_length=acceptance)


def with_ranks(limits, ranks):
    """Each has the whole of `limits`."""
    pool = replace(limits.pool, size_bytes=limits.pool.size_bytes * ranks)
    sums = {name: getattr(limits, name) * ranks for name in ("max_num_seqs", "max_batched_tokens")}
    return replace(limits, pool=pool, ranks=ranks, **sums)


def random_pools(draw: random.Random):
    """A decode replica with its prefill pool, and how many there are of it."""
    policy, order = draw.choice([("vllm", "recompute"), ("sglang", "reserve"), ("trtllm", "relay")])
    decode, prefill = (replace(random_limits(draw), policy=policy, static_batching=False) for _ in range(2))
    decode = replace(decode, hand_off=order, chunked_prefill=True, reserved_tokens=draw.choice([0, 3, 20]))
    decode = with_ranks(speculating(draw, decode) if draw.random() < 0.25 else decode, draw.choice([1, 1, 3]))
    prefill = with_ranks(replace(prefill, admit_whole_prompt=True), draw.choice([1, 1, 2]))
    link = Link(draw.choice([0, 3, 200]), draw.choice([0, 0.3, 7]), draw.choice([0, 0.3, 7]))
    replicas, cost = draw.choice([1, 1, 2, 3]), random_cost(draw)
    theirs = ReplicaSpec(
        prefill, replace(random_cost(draw), front_end=cost.front_end, jitter=cost.jitter), random_caching(draw)
    )
    pool = PrefillPool(theirs, Fraction(draw.choice([1, 1, 2, 3]), replicas), link)
    return ReplicaSpec(
        decode, cost, Caching("off" if order == "reserve" else draw.choice(["off", "prefix"])), pool
    ), replicas


def random_cost(draw: random.Random):
    """The tiny ones make events fall on the same instant."""
    scale = draw.choice([1, 1, 100])
    return ToyCost(
        step=draw.randint(1, 5 * scale),
        per_token=draw.randint(0, scale),
        per_context=draw.randint(0, scale // 20 + draw.randint(0, 1)),
        window=draw.choice([8, 30, 10**9]),
        intake=draw.choice([0, draw.randint(0, 10 * scale)]),
        front_end=draw.choice([0, draw.randint(0, 10 * scale)]),
        jitter=draw.choice([0, draw.randint(0, 3 * scale)]),
    )


def random_caching(draw: random.Random):
    reuse = draw.choice(["off", "prefix", "prefix", "prefix", "blend", "blend-first-miss"])
    tiers = (Tier(draw.randint(10, 150), draw.randint(0, 2)), Tier(draw.randint(100, 600), draw.randint(2, 9)))
    return Caching(reuse, tiers[: draw.randint(reuse.startswith("blend"), 2)], draw.choice([0.15, 0.5]), 8)


def random_requests(draw: random.Random, count, step_ps):
    """Unique prompts, repeated ones, shuffled documents, later turns of earlier chats, and hits from a log."""
    texts = [(number, draw.randint(1, 20)) for number in range(-2, 4)]
    sharing, gap_ps = draw.choice([0, 0.5, 1]), draw.choice([0, 0, 1, 5, 40]) * step_ps
    outputs = draw.choice([(1, 2, 10, 50), (50,)])
    requests, now_ps = [], 0
    for number in range(count):
        now_ps += draw.randint(0, gap_ps)
        pieces, output, output_id = (), draw.randint(1, draw.choice(outputs)), 100 + number
        if draw.random() < sharing:
            pieces = tuple(draw.sample(texts[: draw.choice([3, 6])], draw.randint(1, 3)))
            earlier = draw.choice(requests) if requests else None
            if earlier and earlier.pieces and earlier.input_tokens < 50 and draw.random() < 0.5:
                if draw.random() < 0.3:
                    pieces, output, output_id = earlier.pieces, earlier.output_tokens, earlier.output_id
                else:
                    pieces = (*earlier.pieces, (earlier.output_id, earlier.output_tokens), draw.choice(texts))
        unique = draw.choice([0, 0, draw.randint(1, 20)]) if pieces else draw.randint(1, draw.choice([5, 45]))
        logged = 0 if pieces or number % 3 else (number + output) % (unique + 1)
        requests.append(Request(now_ps * PS, sum(n for _, n in pieces) + unique, output, pieces, output_id, logged))
    return requests
