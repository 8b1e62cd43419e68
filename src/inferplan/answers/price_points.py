"""The points of a price curve: one replica, simulated in steady service with so many users."""

import math
from dataclasses import dataclass

import numpy as np

from inferplan import units
from inferplan.answers.flow import Flow, MeanRequest
from inferplan.answers.roofline import peak_tflops
from inferplan.answers.simulate import Simulation, run_simulation
from inferplan.deployment import Deployment
from inferplan.errors import InferplanError
from inferplan.physics import start
from inferplan.physics.step import TERA
from inferplan.records import Record
from inferplan.simulator.metrics import Latency
from inferplan.workloads import SLO, Workload

_NEARLY_FULL = 0.98  # of the highest throughput
_LEAST_REQUESTS = 24
_REQUESTS_WITH_THINKING = 600  # users who think collide at random, and the slowest percent has to show
_MOST_USERS = 10**6


@dataclass(frozen=True)
class Point(Record):
    """The whole deployment with so many users."""

    users: int
    rate: float  # requests a second
    tok_s: float  # for each user, after the first token: 1000 / mean TPOT
    output_tok_s: float
    ttft_ms: Latency
    tpot_ms: Latency | None  # None for answers of one token
    e2e_ms: Latency
    usd_per_m_output: float | None  # the whole bill over the output tokens
    input_share: float  # of the GPU's busy time, and so of the bill
    split_usd_per_m_input: float | None  # the bill split by that share
    split_usd_per_m_output: float | None
    arithmetic_idle_share: float  # of the datasheet's operations a second
    kv_share: float  # of the pool, on average
    ranges: dict[str, tuple[float, float]]  # of tok_s, output_tok_s and usd_per_m_output


class Bench:
    """Runs one replica with any number of users, and remembers each run. `users` here are those of one replica."""

    def __init__(self, deployment: Deployment, input_tokens: int, output_tokens: int, think_s: float) -> None:
        self.input_tokens, self.output_tokens, self.think_s = input_tokens, output_tokens, think_s
        tokens = input_tokens + output_tokens
        self.started = start(deployment, longest_input=input_tokens, longest_tokens=tokens)
        if tokens > self.started.limits.max_model_len:
            limit = "max_model_len" if deployment.max_model_len else f"the context of {deployment.model.name}"
            raise InferplanError(
                f"every request of {tokens:,} tokens would be rejected: {limit} is "
                f"{self.started.limits.max_model_len:,}",
                argument="input_tokens",
            )
        self._replica = self.started.deployment.replace(replicas=1)
        self._flow = Flow(self.started.cost, self.started.limits, MeanRequest.of(input_tokens, output_tokens))
        self._full_batch, self._full_limit = self._full()
        self._runs: dict[int, Simulation] = {}

    def grid(self) -> list[int]:
        """From one user to a full replica, closer together towards the end, where the curve bends."""
        flow, batch = self._flow, self._full_batch
        full = min(_MOST_USERS, batch + round(flow.rate(batch) * self.think_s))
        users = {1, full, *(max(1, round(full * share)) for share in (0.7, 0.45))}
        step = max(2.0, (full / 4) ** (1 / 6))
        users |= {round(full / 4 / step**power) for power in range(6) if full / 4 / step**power >= 1.5}
        if self.think_s:
            # Users who come at random keep the batch full only if some of them are always waiting.
            users.add(min(_MOST_USERS, round(full * (1 + 1 / math.sqrt(batch)))))
        elif flow.pool_holds == batch:
            # A pool that is full on average overflows now and then, which costs more than a few users fewer.
            users.add(max(1, round(full * 0.95)))
        return sorted(users)

    def meets(self, users: int, slo: SLO) -> bool:
        return bool(round(100 * float(self._run(users).per_request().met(slo).mean()), 9) >= slo.percentile)

    def between(self, passing: int, failing: int) -> int:
        """The next number of users to try: one already run if there is one, or else the middle."""
        known = [users for users in self._runs if passing < users < failing]
        middle = min(failing - 1, max(passing + 1, round(math.sqrt(passing * failing))))
        return min(known, key=lambda users: abs(users - middle), default=middle)

    def cheapest(self, slo: SLO, below: int | None) -> int | None:
        """Of all the runs so far."""
        met = [users for users in self._runs if users < (below or math.inf) and self.meets(users, slo)]
        return max(met, key=lambda users: self._runs[users].output_tok_s, default=None)

    def limit(self, failing: int | None, slo: SLO) -> str:
        """What stops a target from taking more users."""
        if failing is None:
            return self._full_limit
        run = self._run(failing)
        return "KV pool" if run.preemptions else missed_limit(run, slo)

    def point(self, users: int) -> Point:
        return self._point(users, self.started.deployment.replicas)

    def lone_point(self) -> Point:
        """One user in all, with every other replica idle."""
        return self._point(1, 1)

    def _full(self) -> tuple[int, str]:
        """The batch past which more users add no throughput, and why."""
        flow, most = self._flow, self._flow.most_running
        most_rate = flow.rate(most)
        level = 1 + flow.largest(lambda running: flow.rate(running) < _NEARLY_FULL * most_rate)
        if most_rate == flow.intake_rate:
            return min(most, 2 * level), "front end"
        computing = max(flow.input_share(most), self._arithmetic_share(most_rate, self._replica.gpus))
        if computing > 0.5 and level < 0.8 * most:
            return level, "arithmetic"
        if most == flow.pool_holds:
            return most, "KV pool"
        return most, "batch limit" if most == self.started.limits.max_num_seqs else "arithmetic"

    def _run(self, users: int) -> Simulation:
        if users not in self._runs:
            least = _REQUESTS_WITH_THINKING if self.think_s and users > 1 else _LEAST_REQUESTS
            workload = Workload(
                self.input_tokens,
                self.output_tokens,
                users=users,
                think_s=self.think_s,
                requests=max(least, min(users, self._flow.most_running)),
            )
            self._runs[users] = run_simulation(self._replica, workload, steady=True, itl=False, started=self.started)
        return self._runs[users]

    def _point(self, users: int, replicas: int) -> Point:
        deployment, run = self.started.deployment, self._run(users)
        assert run.ttft_ms is not None and run.e2e_ms is not None
        rate = run.requests_per_s * replicas
        output_tok_s = rate * self.output_tokens
        tok_s = 1000 / (run.tpot_ms or run.e2e_ms).mean
        input_share = self._flow.input_share(max(1, round(run.mean_batch))) if self.output_tokens > 1 else 1.0
        ranges = {
            "tok_s": run.evidence.range("tok_s", tok_s),
            "output_tok_s": run.evidence.range("output_tok_s", output_tok_s),
        }
        usd = None if deployment.hourly_usd is None else units.usd_per_million(deployment.hourly_usd, output_tok_s)
        if usd is not None:
            ranges["usd_per_m_output"] = run.evidence.range("usd", usd)
        return Point(
            users=users * replicas,
            rate=rate,
            tok_s=tok_s,
            output_tok_s=output_tok_s,
            ttft_ms=run.ttft_ms,
            tpot_ms=run.tpot_ms,
            e2e_ms=run.e2e_ms,
            usd_per_m_output=usd,
            input_share=input_share,
            split_usd_per_m_input=None if usd is None else usd * input_share * self.output_tokens / self.input_tokens,
            split_usd_per_m_output=None if usd is None else usd * (1 - input_share),
            arithmetic_idle_share=max(0.0, 1 - self._arithmetic_share(rate, deployment.gpus)),
            kv_share=run.mean_kv_share,
            ranges=ranges,
        )

    def _arithmetic_share(self, rate: float, gpus: int) -> float:
        cost, context = self.started.cost, self.input_tokens + self.output_tokens // 2
        flops = cost.flops(0, 0, [(0, self.input_tokens)]) + (self.output_tokens - 1) * cost.flops(1, context, ())
        return rate * flops / (peak_tflops(self._replica) * TERA * gpus)


def missed_limit(run: Simulation, slo: SLO) -> str:
    """The limit that the most requests missed."""
    outcomes = run.per_request()
    missed = ~outcomes.met(slo)
    over = {
        "first token": outcomes.ttft_ms > (slo.ttft_ms or math.inf),
        "speed per user": outcomes.tpot_ms > (1000 / slo.tok_s if slo.tok_s else math.inf),
        "answer time": outcomes.e2e_ms > 1000 * (slo.e2e_s or math.inf),
    }
    return max(over, key=lambda name: int(np.count_nonzero(over[name] & missed)))
