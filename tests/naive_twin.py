"""The simulator's rules done the slow and obvious way: every step, every request, every block.

It shares no code with the simulator. Sums are taken afresh each time, blocks are known by their whole text, and
evictions happen as memory is taken. The two must agree to the picosecond.
"""

import math
import random
from dataclasses import replace
from types import SimpleNamespace


class Job:
    def __init__(self, request, arrival_ps, luck):
        self.request, self.arrival_ps, self.luck = request, arrival_ps, luck
        self.input, self.output = request.input_tokens, request.output_tokens
        self.ready_ps = arrival_ps
        self.start_ps = self.finish_ps = -1
        self.token_times = []
        self.computed = self.held = self.cached = self.preemptions = self.replica = self.fork = 0
        self.rejected = self.decoding = self.rides = self.restored = False
        self.shared = []  # the cached blocks that it holds
        self.step_times = []  # of the steps that gave it tokens
        self.rounds = []  # those left of speculative decoding, each (its context, the bytes it takes, its tokens)
        self.round_bytes = 0  # what rounds have taken on top of the blocks for `held`

    @property
    def length(self):
        return self.input + len(self.token_times)

    @property
    def left(self):
        return self.output - len(self.token_times)

    def text_up_to(self, token, answered=False):
        """The pieces up to the one that holds this token, or the job itself where the text is its own."""
        pieces = self.request.pieces
        if answered and pieces and self.request.output_id is not None and sum(n for _, n in pieces) == self.input:
            pieces = (*pieces, (self.request.output_id, self.output))
        end = 0
        for count, (_, tokens) in enumerate(pieces, 1):
            end += tokens
            if token < end:
                return pieces[:count]
        return self


class Engine:
    """One attention rank."""

    def __init__(self, limits, cost, caching):
        self.limits, self.cost, self.caching, self.pool = limits, cost, caching, limits.pool
        self.block = self.pool.block_tokens
        self.block_bytes = self.pool.full_bytes_per_token * self.block
        self.policy = "static" if limits.static_batching else limits.policy
        self.shares = limits.policy != "llama.cpp"
        self.hybrid = self.pool.window_bytes_per_token or self.pool.state_bytes
        self.caches = caching.reuse in ("prefix", "blend")
        self.running, self.waiting = [], []
        self.kept = []  # hold blocks without running, between pools
        self.holders = {}  # of each cached block, (text, number)
        self.idle = {}  # the bytes of each idle block and checkpoint, in order of eviction
        self.checkpoints = {}
        self.shelves = [{} for _ in caching.tiers] if caching.reuse != "off" else []
        self.seats = self.decode_steps = 0
        self.share, self.share_step, self.stuck = 0.7 * limits.reserve_scale, 0, False

    # Memory

    def held_bytes(self, job):
        return self.pool.sequence_bytes(job.held) + job.round_bytes

    def next_bytes(self, job):
        if job.rounds:
            return self.held_bytes(job) + job.rounds[0][1]
        return self.pool.sequence_bytes(job.held + job.decoding)

    def peak_bytes_of(self, job):
        return self.pool.sequence_bytes(job.input + job.output - 1)

    def used(self, bytes_of=None):
        jobs = self.running + self.kept
        own = sum((bytes_of or self.held_bytes)(job) - len(job.shared) * self.block_bytes for job in jobs)
        return own + len({block for job in jobs for block in job.shared}) * self.block_bytes

    def evict(self):
        room, idle = self.pool.size_bytes - self.used(), sum(self.idle.values())
        assert room >= 0
        while idle > room:
            entry = next(iter(self.idle))
            idle -= self.drop(entry)

    def drop(self, entry):
        if entry[1] == "checkpoint":
            del self.checkpoints[entry[0]]
        else:
            del self.holders[entry]
        return self.idle.pop(entry)

    def blocks_of(self, job, answered=False):
        return [(job.text_up_to((n + 1) * self.block - 1, answered), n) for n in range(job.length // self.block)]

    def hold(self, job, blocks, computed):
        for block in blocks[len(job.shared) :]:
            if block not in self.holders and (block[1] + 1) * self.block > computed:
                break
            self.idle.pop(block, None)
            self.holders[block] = self.holders.get(block, 0) + 1
            job.shared.append(block)

    def checkpoint(self, blocks, count):
        if self.hybrid and count:
            text = blocks[count - 1][0]
            if text in self.checkpoints:
                self.drop((text, "checkpoint"))
            self.checkpoints[text] = count
            kept_bytes = self.pool.sequence_bytes(count * self.block) - self.pool.lookahead_bytes
            self.idle[text, "checkpoint"] = kept_bytes - count * self.block_bytes

    def release(self, job):
        if self.caches:
            blocks = self.blocks_of(job, answered=not job.left)
            self.hold(job, blocks, job.computed)
            self.checkpoint(blocks, job.computed // self.block)
            for block in reversed(job.shared):
                self.holders[block] -= 1
                if not self.holders[block]:
                    self.idle[block] = self.block_bytes
        job.shared, job.held, job.computed, job.decoding = [], 0, 0, False
        job.rounds, job.round_bytes = [], 0
        (self.running if job in self.running else self.kept).remove(job)
        self.stuck = False
        self.evict()

    def look_up(self, job):
        """(the blocks found, tokens cached, tokens not to be computed, load time)."""
        if job.request.cached_tokens and not job.preemptions and self.caching.reuse != "off":
            logged = min(job.request.cached_tokens, job.input - 1)
            return [], logged, logged, 0
        found = []
        for block in self.blocks_of(job):
            if block not in self.holders:
                break
            found.append(block)
        usable = min(len(found), (job.length - 1) // self.block)
        while self.hybrid and usable and self.checkpoints.get(found[usable - 1][0]) != usable:
            usable -= 1
        loaded = load_ps = 0
        for token in range(usable * self.block, job.length - 1) if self.shelves else ():
            text = job.text_up_to(token)
            key = None if text is job else text[-1] if "blend" in self.caching.reuse else text
            tiers = [tier for tier, shelf in zip(self.caching.tiers, self.shelves, strict=True) if key in shelf]
            if tiers:
                loaded, load_ps = loaded + 1, load_ps + tiers[0].load_ps_per_token
            elif self.caching.reuse != "blend":
                break
        layers = self.caching.layers
        recomputed = (1.15 + (layers - 1.15) * self.caching.recompute_share) / layers
        work = min(1, 0.15 + recomputed) if "blend" in self.caching.reuse else 0
        cached = usable * self.block + loaded
        return found, cached, cached - math.ceil(loaded * work), load_ps

    def cached(self, job):
        return self.look_up(job)[1]

    def publish(self, job):
        pieces = job.request.pieces
        blends = "blend" in self.caching.reuse
        entries = [(piece if blends else pieces[: n + 1], piece[1]) for n, piece in enumerate(pieces)]
        entries.append((job, job.input - sum(n for _, n in pieces)))
        for tier, shelf in zip(self.caching.tiers, self.shelves, strict=False):
            for key, tokens in reversed(entries):
                if 0 < tokens <= tier.capacity_tokens:
                    shelf[key] = shelf.pop(key, tokens)
                    while sum(shelf.values()) > tier.capacity_tokens:
                        del shelf[next(iter(shelf))]
        if self.caches and pieces:
            blocks, last = self.blocks_of(job), (job.length - 1) // self.block
            if self.shares:
                self.hold(job, [block for block in blocks if block[0] is not job], job.computed)
            self.checkpoint(blocks, min(job.fork, last))
            self.checkpoint(blocks, last)
            self.evict()

    # Scheduling

    def load(self):
        return len(self.running + self.waiting)

    def slots(self):
        limits = self.limits
        most = math.inf if self.policy == "sglang" else max(1, limits.max_batched_tokens // limits.verified_tokens)
        return min(limits.max_num_seqs, most)

    def preempt(self, job):
        self.release(job)
        job.preemptions += 1
        if self.policy == "sglang":
            self.waiting.append(job)
            batch = [each for each in self.running if each.decoding]
            emitted, wanted = sum(len(each.token_times) for each in batch), sum(each.output for each in batch)
            self.share, self.share_step = min(1, (emitted + 20 * len(batch)) / (wanted + 1)), self.decode_steps
        else:
            self.waiting.insert(0, job)

    def fits(self, job, tokens, found, whole=False):
        shared = sum(self.block_bytes for block in found if self.holders[block])
        size, need = self.pool.size_bytes, self.pool.sequence_bytes
        if self.policy == "vllm":
            return (
                self.used() + need(job.length if whole or self.limits.admit_whole_prompt else tokens) - shared <= size
            )
        if self.policy != "sglang":
            return self.used(self.peak_bytes_of) + self.peak_bytes_of(job) - shared <= size
        if not self.running:
            self.share, self.share_step = 0.7 * self.limits.reserve_scale, self.decode_steps
            return self.used() + need(job.length) - shared <= size
        first = 0.7 * self.limits.reserve_scale
        least = 0.14 * first
        share = max(least, self.share - (first - least) / 600 * (self.decode_steps - self.share_step))
        token_bytes = self.pool.full_bytes_per_token
        new = sum(min(j.left, 4096) for j in [*self.running, job] if not j.decoding)
        old = sum(min(j.left, 4096) for j in self.running if j.decoding)
        return share * old * token_bytes <= size - self.used() - need(job.length) + shared - new * token_bytes

    def grant(self, job, tokens):
        self.chunks.append((job.computed, tokens))
        job.computed, job.last_chunk = job.computed + tokens, tokens
        self.evict()
        if job.computed == job.length:
            self.publish(job)

    def schedule_prompts(self, budget, now_ps, seen_ps):
        limits = self.limits
        for job in [job for job in self.running if not (job.decoding or job.rides)]:
            tokens, held = min(job.length - job.computed, budget), job.held
            job.held = max(held, job.computed + tokens)
            if self.used() > self.pool.size_bytes:
                job.held = held
                self.preempt(job)
                return
            self.grant(job, tokens)
            budget -= tokens
        slots = self.slots()
        if not self.running:
            self.seats = min(slots, len(self.waiting))
        # The others try the head again in every step. These wait for a request to leave, though it might fit sooner.
        if self.stuck and (self.policy == "sglang" or not limits.admit_whole_prompt or limits.hand_off):
            return
        while budget and self.waiting and self.waiting[0].ready_ps <= seen_ps and len(self.running) < slots:
            if self.policy == "static" and not self.seats:
                return
            job = self.waiting[0]
            found, cached, skipped, load_ps = self.look_up(job)
            skipped = job.length - 1 if job.restored else skipped
            if job.length - skipped > budget and not limits.chunked_prefill and not job.preemptions:
                self.stuck = not self.chunks
                return
            tokens = min(job.length - skipped, budget)
            held = max(skipped + tokens, len(found) * self.block * self.shares)
            if not self.fits(job, held, found):
                self.stuck, self.seats = True, 0
                return
            self.seats -= 1
            self.running.append(self.waiting.pop(0))
            for block in found:
                if block[0] is job:
                    self.drop(block)
            if self.shares:
                self.hold(job, [block for block in found if block[0] is not job], 0)
            job.held, job.computed, job.fork = held, skipped, len(found)
            if job.start_ps < 0:
                job.start_ps, job.cached = now_ps, cached
            self.load_ps += load_ps
            self.grant(job, tokens)
            budget -= tokens

    def schedule_decodes(self):
        """True if nobody was preempted."""
        before = len(self.running)
        while self.used(self.next_bytes) > self.pool.size_bytes:
            batch = [job for job in self.running if job.decoding]
            if partial := [job for job in self.running if not (job.decoding or job.rides)]:
                self.preempt(partial[0])
            elif self.policy == "sglang":
                self.preempt(min(reversed(batch), key=lambda job: (len(job.token_times), -job.input)))
            else:
                self.preempt(batch[-1])
        self.decoders = [job for job in self.running if job.decoding]
        for job in self.decoders:
            job.computed = job.length
            if job.rounds:
                job.round_bytes += job.rounds[0][1]
            else:
                job.held = job.length
        self.evict()
        return len(self.running) == before

    def schedule(self, now_ps, seen_ps):
        self.chunks, self.decoders, self.load_ps = [], [], 0
        if self.policy == "sglang":
            self.schedule_prompts(self.limits.max_batched_tokens, now_ps, seen_ps)
            if not self.chunks:
                self.schedule_decodes()
        elif self.schedule_decodes():
            verified = len(self.decoders) * self.limits.verified_tokens
            self.schedule_prompts(self.limits.max_batched_tokens - verified, now_ps, seen_ps)
        self.lengths = [job.rounds[0][0] if job.rounds else job.length for job in self.decoders]
        self.decode_steps += bool(self.decoders)

    def plan_rounds(self, job):
        mean, most = 1 / self.limits.acceptance_length, self.limits.verified_tokens
        spread = min(0.2 * mean, 1 - mean, mean - 1 / most)
        count = math.ceil(job.left * (mean + (2 * job.luck - 1) * spread))
        growth = (self.peak_bytes_of(job) - self.held_bytes(job)) // count
        for n in range(count):
            tokens = job.left * (n + 1) // count - job.left * n // count
            assert 1 <= tokens <= most
            job.rounds.append((job.length + (job.left - count) // 2 + n, growth, tokens))

    def emit(self, job, now_ps):
        job.token_times += [now_ps] * (job.rounds.pop(0)[2] if job.rounds else 1)
        job.step_times.append(now_ps)
        job.computed = job.length - 1
        if job.left and not job.decoding and self.limits.verified_tokens > 1:
            self.plan_rounds(job)
        job.decoding, job.rides = True, False
        if not job.left:
            job.finish_ps = now_ps
            self.release(job)

    def end_step(self, now_ps):
        # Those that were decoding come first, then those whose KV has just landed, then prompts.
        self.running.sort(key=lambda job: (not job.decoding, not job.rides))
        stepped = [job for job in self.running if job.computed == job.length]
        for job in stepped:
            self.emit(job, now_ps)
        return [job for job in stepped if not job.left]

    def next_ps(self):
        """When an idle rank has something to try."""
        return self.waiting[0].ready_ps if self.waiting and not self.stuck else math.inf


class Server:
    """A replica: its front end, and attention ranks that step together."""

    def __init__(self, limits, cost, caching, kind, follows_caches):
        ranks = limits.ranks
        self.limits = replace(
            limits,
            pool=replace(limits.pool, size_bytes=limits.pool.size_bytes // ranks),
            max_num_seqs=limits.max_num_seqs // ranks,
            max_batched_tokens=limits.max_batched_tokens // ranks,
        )
        self.engines = [kind(self.limits, cost, caching) for _ in range(ranks)]
        self.cost, self.caching, self.follows_caches = cost, caching, follows_caches
        self.end_ps, self.last_rank = None, -1
        self.last_step_ps = self.intake_ps = self.peak_bytes = 0
        self.promised = 0  # requests that the router has given it, and that are yet to come

    def load(self):
        return self.promised + sum(engine.load() for engine in self.engines)

    def cached(self, job):
        return max(engine.cached(job) for engine in self.engines)

    def rejects(self, job, chunked=False):
        limits = self.limits
        return (
            job.input + job.output > limits.max_model_len
            or limits.pool.sequence_bytes(job.input + job.output - 1) > limits.pool.size_bytes
            or (not (chunked or limits.chunked_prefill) and job.input > limits.max_batched_tokens)
        )

    def take_in(self, job):
        self.intake_ps = max(self.intake_ps, job.arrival_ps) + self.cost.intake_ps(job.input)
        return self.intake_ps

    def rank_for(self, job):
        usual = "round-robin" if self.limits.policy == "sglang" else "least-loaded"
        self.last_rank = route("cache-aware" if self.follows_caches else usual, self.engines, job, self.last_rank, None)
        job.engine = self.engines[self.last_rank]
        return job.engine

    def submit(self, job):
        engine, job.rejected = self.rank_for(job), self.rejects(job)
        if job.rejected:
            job.finish_ps = job.arrival_ps
        else:
            job.ready_ps = self.take_in(job)
            engine.waiting.append(job)

    def is_running(self):
        return any(engine.running for engine in self.engines)

    def begin_step(self, now_ps):
        while self.end_ps is None and (self.is_running() or self.next_ps() <= now_ps):
            seen_ps = now_ps - self.last_step_ps * (self.limits.overlap and self.is_running())
            for engine in self.engines:
                engine.schedule(now_ps, seen_ps)
            if any(engine.lengths or engine.chunks for engine in self.engines):
                self.last_step_ps = self.step_ps()
                self.end_ps = now_ps + self.last_step_ps
                self.peak_bytes = max(self.peak_bytes, sum(engine.used() for engine in self.engines))

    def step_ps(self):
        engines, cost = self.engines, self.cost
        lengths = max((engine.lengths for engine in engines), key=lambda each: (sum(each), len(each)))
        chunks = max((engine.chunks for engine in engines), key=lambda each: sum(new for _, new in each))
        tokens = sum(len(e.lengths) * self.limits.verified_tokens + sum(new for _, new in e.chunks) for e in engines)
        windows = SimpleNamespace(tokens=[sum(min(length, cap) for length in lengths) for cap in cost.caps])
        step_ps = cost.step_ps(
            len(lengths), sum(lengths), chunks, windows if cost.caps else None, tokens * (len(engines) > 1)
        )
        load_ps = max(engine.load_ps for engine in engines)
        return max(step_ps, load_ps) + min(step_ps, load_ps) // self.caching.layers

    def end_step(self, now_ps):
        if self.end_ps != now_ps:
            return []
        self.end_ps = None
        return [job for engine in self.engines for job in engine.end_step(now_ps)]

    def next_ps(self):
        return min(engine.next_ps() for engine in self.engines) if self.end_ps is None else self.end_ps


def luck_of(seed, number):
    return (0.5 + seed * (math.sqrt(3) - 1) + number * (math.sqrt(2) - 1)) % 1


def route(rule, engines, job, last, draw):
    """Among replicas, or among the ranks of one."""
    order = [(last + 1 + offset) % len(engines) for offset in range(len(engines))]
    loads = [engine.load() for engine in engines]
    if rule == "round-robin":
        return order[0]
    if rule == "random":
        return int(draw.random() * len(engines))
    if rule == "least-loaded":
        return min(order, key=lambda n: loads[n])
    allowed = [n for n in order if loads[n] <= min(loads) * 1.5 + 4]
    return min(allowed, key=lambda n: (-engines[n].cached(job), loads[n]))


def run_naively(requests, limits, cost, *, replicas, router, caching, users, think_s, seed):
    """The jobs in the order of the requests, and the replicas."""
    engines = [Server(limits, cost, caching, Engine, router == "cache-aware") for _ in range(replicas)]
    arrivals = [0] * users if users else [round(request.arrival_s * 10**12) for request in requests]
    draw, jobs, last = random.Random(f"router {seed}"), [], -1

    def answered(job):
        if users:
            arrivals.append(job.finish_ps + cost.front_end_ps(jobs.index(job)) + round(think_s * 10**12))

    while len(jobs) < len(requests) or any(job.finish_ps < 0 for job in jobs):
        now_ps = min([engine.next_ps() for engine in engines] + (arrivals if len(jobs) < len(requests) else []))
        for engine in engines:
            for job in engine.end_step(now_ps):
                answered(job)
        while now_ps in arrivals and len(jobs) < len(requests):
            arrivals.remove(now_ps)
            job = Job(requests[len(jobs)], now_ps, luck_of(seed, len(jobs)))
            jobs.append(job)
            last = job.replica = route(router, engines, job, last, draw)
            engines[last].submit(job)
            if job.rejected:
                answered(job)
        for engine in engines:
            engine.begin_step(now_ps)
    return jobs, engines
