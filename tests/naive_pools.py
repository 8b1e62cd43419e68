"""The naive twin of separate pools: a prefill rank, a decode rank, and a request's way from one to the other."""

import math
import random
from fractions import Fraction

from naive_twin import Engine, Job, Server, luck_of, route


class Prefiller(Engine):
    def end_step(self, now_ps):
        done = [job for job in self.running if job.computed == job.length]
        for job in done:
            job.token_times.append(now_ps)
            job.finish_ps = now_ps
            self.running.remove(job)
            self.kept.append(job)
            self.stuck = False
        return done


class Decoder(Engine):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.inbound, self.landed, self.just_reserved = [], [], []
        self.no_room = False

    def load(self):
        return len(self.running + self.waiting + self.inbound + self.kept)

    def next_ps(self):
        times = [super().next_ps()] + [job.ready_ps for job in self.landed[:1]]
        return min(times + [job.ready_ps for job in self.inbound[:1] if not (self.waiting or self.no_room)])

    def release(self, job):
        super().release(job)
        self.no_room = False

    def preempt(self, job):
        super().preempt(job)
        job.restored = self.limits.hand_off == "reserve"

    def schedule(self, now_ps, seen_ps):
        while self.landed and self.landed[0].ready_ps <= seen_ps and len(self.running) < self.slots():
            job = self.landed.pop(0)
            self.kept.remove(job)
            self.running.append(job)
            job.start_ps, job.computed = now_ps, job.length
            self.publish(job)
            if self.limits.hand_off != "recompute" and job.output > 1:
                self.emit(job, now_ps)
                self.running.sort(key=lambda each: not each.decoding)
            else:
                job.rides = True
        super().schedule(now_ps, seen_ps)
        self.lengths += [job.length for job in self.running if job.rides]
        while self.inbound and self.inbound[0].ready_ps <= seen_ps and not (self.waiting or self.no_room):
            self.reserve(self.inbound[0], now_ps)

    def reserve(self, job, now_ps):
        found, cached, _, _ = self.look_up(job)
        others = len(self.running + self.kept)
        if self.policy == "sglang":
            set_aside = (others + 1) * self.limits.reserved_tokens * self.pool.full_bytes_per_token
            need = self.pool.sequence_bytes(job.input) - sum(self.block_bytes for b in found if self.holders[b])
            self.no_room = others and self.used() + need + set_aside > self.pool.size_bytes
        else:
            self.no_room = not self.fits(job, job.input, found, whole=True)
        if not self.no_room:
            self.kept.append(self.inbound.pop(0))
            self.hold(job, found, 0)
            job.held, job.fork, job.found_tokens, job.reserved_ps = job.input, len(found), cached, now_ps
            self.evict()
            self.just_reserved.append(job)


class Pools:
    def __init__(self, decode, prefill, link, router, seed):
        """Each pool is (limits, cost, caching, replicas)."""
        self.decoders = [Server(*decode[:3], Decoder, False) for _ in range(decode[3])]
        self.prefillers = [Server(*prefill[:3], Prefiller, router == "cache-aware") for _ in range(prefill[3])]
        self.reserves_first, self.link, self.router = decode[0].hand_off == "reserve", link, router
        self.draws = [random.Random(f"router {seed + offset}") for offset in (0, 1)]
        self.last = [-1, -1]
        self.messages, self.ports = [], {}

    def submit(self, job, number):
        prompt = job.prompt = Job(job.request._replace(output_tokens=1, output_id=None), job.arrival_ps, 0)
        prompt.whole, job.number = job, number
        self.last[1] = route(self.router, self.prefillers, job, self.last[1], self.draws[1])
        server = job.prefiller = self.prefillers[self.last[1]]
        job.rejected = self.decoders[0].rejects(job, chunked=True) or server.rejects(prompt)
        if job.rejected:
            job.replica, job.finish_ps = len(self.decoders) + self.last[1], job.arrival_ps
            return
        job.taken_in_ps = server.take_in(job)
        server.promised += 1
        (self.ask if self.reserves_first else self.prefill)(job, job.arrival_ps)

    def prefill(self, job, now_ps):
        job.prefiller.promised -= 1
        job.prompt.ready_ps = max(job.taken_in_ps, now_ps)
        job.prefiller.rank_for(job.prompt).waiting.append(job.prompt)

    def ask(self, job, now_ps):
        rule = "least-loaded" if self.router == "cache-aware" else self.router
        job.replica = self.last[0] = route(rule, self.decoders, job, self.last[0], self.draws[0])
        job.ready_ps = now_ps
        self.decoders[job.replica].rank_for(job).inbound.append(job)

    def send(self, job, now_ps):
        pool, prompt = job.engine.pool, job.prompt
        size = pool.sequence_bytes(job.input) - pool.lookahead_bytes - job.found_tokens * pool.full_bytes_per_token
        times = {prompt.engine: math.ceil(size * self.link.out_ps_per_byte)}
        times[job.engine] = math.ceil(size * self.link.in_ps_per_byte)
        begin_ps, last_share = now_ps, 1
        if self.reserves_first:
            begin_ps, last_share = prompt.start_ps, Fraction(prompt.last_chunk, job.input)
        alone_ps = max(begin_ps + max(times.values()), now_ps + math.floor(max(times.values()) * last_share))
        for engine, time_ps in times.items():
            self.ports[engine] = max(self.ports.get(engine, 0), begin_ps) + time_ps
        job.transfer_ps = alone_ps - now_ps + self.link.latency_ps
        end_ps = max(alone_ps, *(self.ports[engine] for engine in times)) + self.link.latency_ps
        self.messages.append((max(end_ps, now_ps + 1), job.number, self.land, job))

    def land(self, job, now_ps):
        job.prompt.engine.release(job.prompt)
        job.ready_ps = now_ps
        job.engine.landed.append(job)

    def end_steps(self, now_ps):
        """Returns the jobs that were answered."""
        for server in self.prefillers:
            for job in (prompt.whole for prompt in server.end_step(now_ps)):
                self.messages.append((now_ps + 1, job.number, self.send if self.reserves_first else self.ask, job))
        return [job for server in self.decoders for job in server.end_step(now_ps)]

    def deliver(self, now_ps):
        for message in sorted((each for each in self.messages if each[0] == now_ps), key=lambda each: each[1]):
            self.messages.remove(message)
            message[2](message[3], now_ps)

    def begin_steps(self, now_ps):
        for server in self.prefillers + self.decoders:
            server.begin_step(now_ps)
        for engine in (engine for server in self.decoders for engine in server.engines):
            for job in engine.just_reserved:
                self.messages.append((now_ps + 1, job.number, self.prefill if self.reserves_first else self.send, job))
            engine.just_reserved = []


def run_pools_naively(requests, decode, prefill, link, *, router, users, think_s, seed):
    pools, jobs = Pools(decode, prefill, link, router, seed), []
    arrivals = [0] * users if users else [round(request.arrival_s * 10**12) for request in requests]

    def answered(job):
        if users:
            arrivals.append(job.finish_ps + decode[1].front_end_ps(jobs.index(job)) + round(think_s * 10**12))

    while len(jobs) < len(requests) or any(job.finish_ps < 0 for job in jobs):
        times = [server.next_ps() for server in pools.prefillers + pools.decoders] + [m[0] for m in pools.messages]
        now_ps = min(times + (arrivals if len(jobs) < len(requests) else []))
        assert now_ps < math.inf, "all are waiting for one another"
        for job in pools.end_steps(now_ps):
            answered(job)
        pools.deliver(now_ps)
        while now_ps in arrivals and len(jobs) < len(requests):
            arrivals.remove(now_ps)
            jobs.append(job := Job(requests[len(jobs)], now_ps, luck_of(seed, len(jobs))))
            pools.submit(job, len(jobs))
            if job.rejected:
                answered(job)
        pools.begin_steps(now_ps)
    return jobs, pools
