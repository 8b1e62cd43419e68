"""The points of a price curve: one replica, simulated in steady service with so many users."""

import math
from dataclasses import dataclass

from inferplan import units
from inferplan.answers.evidence import evidence_for
from inferplan.answers.roofline import peak_tflops
from inferplan.answers.simulate import check_prefill_steps
from inferplan.deployment import Deployment
from inferplan.errors import InferplanError
from inferplan.notes import setting
from inferplan.physics import start
from inferplan.physics.steady_state import MeanRequest, SteadyState
from inferplan.physics.step import TERA
from inferplan.records import Record
from inferplan.simulator.fleet import FleetRun
from inferplan.simulator.metrics import Latency, duration_s, latency_of
from inferplan.trials.parts import Scenario
from inferplan.trials.search import most
from inferplan.trials.trial import KV_POOL, Trial, confirm, screen
from inferplan.workloads import SLO, Workload

_NEARLY_FULL = 0.98  # of the highest throughput
_PRECISION = 0.02  # of the most users that meet a target
_MOST_USERS = 10**6
_MOST_REPLICAS = 64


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
    input_share: float  # of the GPU's busy time, and so of the bill; with pools, the prefill pool's share
    split_usd_per_m_input: float | None  # the bill split by that share
    split_usd_per_m_output: float | None
    arithmetic_idle_share: float  # of the datasheet's operations a second
    kv_share: float  # of the pool, on average
    ranges: dict[str, tuple[float, float]]  # of tok_s, output_tok_s and usd_per_m_output


class Bench:
    """Tries one of the fleet's equal `parts` with any number of users, and remembers the runs. `users` here are those
    of one part: a replica, or the fewest that keep the ratio of two pools."""

    def __init__(self, deployment: Deployment, input_tokens: int, output_tokens: int, think_s: float) -> None:
        self.input_tokens, self.output_tokens, self.think_s = input_tokens, output_tokens, think_s
        tokens = input_tokens + output_tokens
        self.started = start(deployment, longest_input=input_tokens, longest_tokens=tokens)
        if tokens > self.started.limits.max_model_len:
            limit = setting("max_model_len") if deployment.max_model_len else f"the context of {deployment.model.name}"
            raise InferplanError(
                f"every request of {tokens:,} tokens would be rejected: {limit} is "
                f"{self.started.limits.max_model_len:,}",
                argument="input_tokens",
            )
        self.parts = math.gcd(deployment.replicas, deployment.prefill_replicas)
        self._decoders, self._prefillers = deployment.replicas // self.parts, deployment.prefill_replicas // self.parts
        if self._decoders + self._prefillers > _MOST_REPLICAS:
            raise InferplanError(
                f"a curve takes pools whose ratio, in its lowest terms, has at most {_MOST_REPLICAS} replicas, and "
                f"{self._prefillers:,} to {self._decoders:,} has more; round it",
                argument="prefill_replicas",
            )
        self._formula = SteadyState(self.started.spec(), MeanRequest.of(input_tokens, output_tokens))
        self._full_batch, self._full_limit = self._full()
        check_prefill_steps(self.started, self._scenario(1).workload, self._full_batch)
        self.evidence = evidence_for(self._evidenced(), input_tokens + output_tokens / 2)
        self._confirmed: dict[tuple[int, SLO], Trial] = {}
        self._answers_ms: dict[int, float] = {}
        self.grid = self._grid()
        self._runs = {users: screen(self._scenario(users), SLO()).run for users in self.grid}

    def _evidenced(self) -> Deployment:
        deployment = self.started.deployment
        return deployment if self._prefillers else deployment.replace(replicas=1)

    def _grid(self) -> list[int]:
        """From one user to a full replica, closer together towards the end, where the curve bends."""
        formula, batch = self._formula, self._full_batch
        full = self._decoders * batch + round(self._decoders * formula.rate(batch) * self.think_s)
        full = min(_MOST_USERS, full + self._in_prefill())
        users = {1, full, *(max(1, round(full * share)) for share in (0.7, 0.45))}
        step = max(2.0, (full / 4) ** (1 / 6))
        users |= {round(full / 4 / step**power) for power in range(6) if full / 4 / step**power >= 1.5}
        if self.think_s:
            # Users who come at random keep the batch full only if some of them are always waiting.
            users.add(min(_MOST_USERS, round(full * (1 + 1 / math.sqrt(batch)))))
        elif formula.pool_holds == batch:
            # A pool that is full on average overflows now and then, which costs more than a few users fewer.
            users.add(max(1, round(full * 0.95)))
        return sorted(users)

    def _in_prefill(self) -> int:
        """The users that a busy prefill pool holds: a full step and the next, or twice those on their way."""
        if self.started.prefill is None:
            return 0
        formula, limits = self._formula, self.started.prefill.limits
        rate = formula.rate(self._full_batch)
        in_a_step = max(limits.ranks, min(limits.max_num_seqs, limits.max_batched_tokens // self.input_tokens))
        on_their_way = self._decoders * rate * formula.alone_ttft_s(self.input_tokens)
        return math.ceil(2 * max(on_their_way, self._prefillers * in_a_step * rate / formula.intake_rate))

    def most_users(self, slo: SLO) -> int:
        """That meet the target, to within a few percent. 0 if even one misses."""
        full = self.grid[-1]
        met = [users for users in self.grid if self._runs[users].outcomes.met(slo).mean() * 100 >= slo.percentile]
        guess = most(lambda users: screen(self._scenario(users), slo).passed, 1, full, max(met, default=1), _PRECISION)
        users = most(lambda users: self._confirm(users, slo).passed, 1, full, guess or 1, _PRECISION) or 0
        if users:
            runs: list[FleetRun] = [self._confirm(users, slo).run]
            runs += [self._runs[users]] if users in self._runs else []
            self._runs[users] = max(runs, key=lambda run: len(run.outcomes))
        return users

    def cheapest(self, slo: SLO, most_users: int) -> int | None:
        """Of all the runs so far. Every target chooses among the same ones, so a looser one cannot come out dearer."""
        within = (users for users in self._runs if users <= most_users * (1 + 2 * _PRECISION))
        ranked = sorted(within, key=lambda users: (self._rate(users), users), reverse=True)
        return next((users for users in ranked if self._confirm(users, slo).passed), None)

    def limit(self, slo: SLO, most_users: int) -> str:
        """What stops a target from taking more users."""
        failed = {users: trial for (users, target), trial in self._confirmed.items() if target == slo and trial.limit}
        fewest = min((users for users in failed if users > most_users), default=None)
        if fewest is None:
            return self._full_limit
        return KV_POOL if failed[fewest].run.outcomes.preemptions.any() else failed[fewest].limit or ""

    def point(self, users: int) -> Point:
        return self._point(users, self.parts)

    def lone_point(self) -> Point:
        """One user in all, with every other part idle."""
        return self._point(1, 1)

    def answer_ms(self, users: int) -> float:
        """The mean time from a request to its last token. A new run is kept apart, so that it moves no tier."""
        if users not in self._answers_ms:
            run = self._runs.get(users) or screen(self._scenario(users), SLO()).run
            self._answers_ms[users] = float(run.outcomes.e2e_ms.mean())
        return self._answers_ms[users]

    def batch(self, users: int) -> int:
        """How many of them are running, on average."""
        return max(1, round(self._runs[users].mean_batch))

    def _full(self) -> tuple[int, str]:
        """The batch past which more users add no throughput, and why."""
        formula, batch = self._formula, self._formula.most_running
        most_rate = formula.rate(batch)
        level = 1 + formula.largest(lambda running: formula.rate(running) < _NEARLY_FULL * most_rate)
        if most_rate == formula.intake_rate and self._prefillers:
            return level, "prefill pool" if most_rate == formula.pool_rates.prefill else "KV transfer"
        if most_rate == formula.intake_rate:
            return min(batch, 2 * level), "front end"
        prompts_share = 0.0 if self._prefillers else formula.input_share(batch)
        computing = max(prompts_share, self._arithmetic_share(most_rate * self.started.deployment.replicas))
        if computing > 0.5 and level < 0.8 * batch:
            return level, "arithmetic"
        if batch == formula.pool_holds:
            return batch, KV_POOL
        return batch, "batch limit" if batch == self.started.limits.max_num_seqs else "arithmetic"

    def _scenario(self, users: int) -> Scenario:
        workload = Workload(self.input_tokens, self.output_tokens, users=users, think_s=self.think_s)
        return Scenario(self.started.spec(), self._decoders, self.started.deployment.router, workload)

    def _confirm(self, users: int, slo: SLO) -> Trial:
        if (users, slo) not in self._confirmed:
            self._confirmed[users, slo] = confirm(self._scenario(users), slo)
        return self._confirmed[users, slo]

    def _rate(self, users: int) -> float:
        outcomes = self._runs[users].outcomes
        return len(outcomes) / duration_s(outcomes, steady=True, users=users, think_s=self.think_s)

    def _point(self, users: int, parts: int) -> Point:
        deployment, run, evidence = self.started.deployment, self._runs[users], self.evidence
        ttft, e2e = latency_of(run.outcomes.ttft_ms), latency_of(run.outcomes.e2e_ms)
        tpot = latency_of(run.outcomes.tpot_ms) if self.output_tokens > 1 else None
        assert ttft is not None and e2e is not None
        rate = self._rate(users) * parts
        output_tok_s = rate * self.output_tokens
        tok_s = 1000 / (tpot or e2e).mean
        input_share = self._input_share(users) if self.output_tokens > 1 else 1.0
        ranges = {"tok_s": evidence.range("tok_s", tok_s), "output_tok_s": evidence.range("output_tok_s", output_tok_s)}
        usd = None if deployment.hourly_usd is None else units.usd_per_million(deployment.hourly_usd, output_tok_s)
        if usd is not None:
            ranges["usd_per_m_output"] = evidence.range("usd", usd)
        return Point(
            users=users * parts,
            rate=rate,
            tok_s=tok_s,
            output_tok_s=output_tok_s,
            ttft_ms=ttft,
            tpot_ms=tpot,
            e2e_ms=e2e,
            usd_per_m_output=usd,
            input_share=input_share,
            split_usd_per_m_input=None if usd is None else usd * input_share * self.output_tokens / self.input_tokens,
            split_usd_per_m_output=None if usd is None else usd * (1 - input_share),
            arithmetic_idle_share=max(0.0, 1 - self._arithmetic_share(rate)),
            kv_share=run.mean_kv_share,
            ranges=ranges,
        )

    def _input_share(self, users: int) -> float:
        """A prefill pool on hardware of its own has its own part of the bill."""
        deployment, prefill = self.started.deployment, self.started.deployment.prefill_pool
        if prefill and prefill.hardware != deployment.hardware:
            whole_usd = deployment.replace(usd_per_hour=None).hourly_usd
            if whole_usd and prefill.hourly_usd:
                return prefill.hourly_usd / whole_usd
        return self._formula.input_share(self.batch(users))

    def _arithmetic_share(self, rate: float) -> float:
        """At so many requests a second to the whole fleet."""
        pools = [each.deployment for each in (self.started, self.started.prefill) if each]
        tflops = sum(peak_tflops(pool) * pool.gpus_per_replica * pool.replicas for pool in pools)
        cost, context = self.started.cost, self.input_tokens + self.output_tokens // 2
        steps = self.started.limits.steps_for(self.output_tokens - 1)
        flops = cost.flops(0, 0, [(0, self.input_tokens)]) + steps * cost.flops(1, context, ())
        return rate * flops / (tflops * TERA)
