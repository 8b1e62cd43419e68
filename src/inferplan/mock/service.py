"""From what a client asks to what it will be told, and the work that this gives the deployment."""

import random
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from inferplan import checks, units
from inferplan.deployment import Deployment
from inferplan.mock.asks import Answer, ApiError, Ask, Reply
from inferplan.mock.faults import Faults
from inferplan.mock.fixtures import Fixture, Fixtures, FixtureSource
from inferplan.mock.journal import Journal
from inferplan.mock.live import Job, LiveFleet, start_for_any_request
from inferplan.mock.replies import compose
from inferplan.mock.tokens import answer_id, length_of, pieces_of
from inferplan.workloads.request import Piece, Request

_MAX_OUTPUT_TOKENS = 2**20  # of one request, over all its choices
_LEAST_COUNTED = 2**18
_SLOWEST = 0.001
_FASTEST = 1e6  # short of no delay at all


@dataclass(frozen=True)
class Plan:
    answer: Answer
    jobs: list[Job]  # one for each reply
    fault: str | None  # stall or cut
    fault_at: int  # the tokens that are sent before it


class Service:
    """All that a mock is, short of a clock and a socket. The arguments are those of MockServer."""

    def __init__(
        self,
        deployment: Deployment,
        *,
        speed: float,
        fixtures: FixtureSource,
        faults: Mapping[str, float] | None,
        stall_s: float,
        retry_after_s: int,
        output_tokens: int | str,
        max_queue: int,
        served_model_name: str | None,
        seed: int,
    ) -> None:
        checks.instance("deployment", deployment, Deployment)
        if served_model_name is not None:
            checks.instance("served_model_name", served_model_name, str)
        self.speed = speed if speed == float("inf") else checks.real("speed", speed, _SLOWEST, _FASTEST)
        self.stall_s = checks.real("stall_s", stall_s, 0, 86_400)
        self.retry_after_s = checks.whole("retry_after_s", retry_after_s, 0, 86_400)
        self.model = served_model_name or deployment.model.name
        self.fixtures = Fixtures(fixtures)
        self.journal = Journal()
        self._usual_tokens = units.tokens("output_tokens", output_tokens, 1, _MAX_OUTPUT_TOKENS)
        self._seed = checks.whole("seed", seed, 0, 2**63)
        self._faults = Faults(faults, self._seed)
        self._chance = random.Random(f"requests {self._seed}")
        self.started = start_for_any_request(deployment)
        self.max_model_len = self.started.limits.max_model_len
        # Counting holds up every stream, so it stops well past the context.
        self._most_counted = max(2 * self.max_model_len, _LEAST_COUNTED)
        self.fleet = LiveFleet(self.started, max_queue=checks.whole("max_queue", max_queue, 1, 10**6), seed=self._seed)

    def plan(self, api: str, ask: Ask, notify: Callable[[], None]) -> Plan:
        """Raises ApiError where the answer is an error."""
        prompts = [pieces_of(ask, prompt, self._most_counted) for prompt in ask.prompts]
        limits = [self._limit(api, ask, length_of(pieces)) for pieces in prompts]
        self._check_size(ask, max(limits))
        fault = self._drawn_fault()
        fixture = self.fixtures.take(api, ask)
        fields = fixture.fields.get(api, {}) if fixture else {}
        if fixture and (error := fixture.error):
            retry_after_s = error.retry_after_s
            if retry_after_s is None and error.status == 429:
                retry_after_s = self.retry_after_s
            raise ApiError(error.status, error.message, retry_after_s=retry_after_s, fields=fields)

        replies, jobs = [], []
        for pieces, limit in zip(prompts, limits, strict=True):
            for reply in self._replies(ask, fixture, pieces, limit):
                request = Request(0.0, length_of(pieces), len(reply.tokens), pieces, answer_id(reply.message()))
                replies.append(reply)
                jobs.append(Job(request, "length" if reply.finish == "length" else "stop", limit, ask.n, notify))
        answer = Answer(
            id=f"{self._chance.getrandbits(96):024x}",
            created=int(time.time()),
            model=ask.model or self.model,
            ask=ask,
            replies=replies,
            fields=fields,
            prompt_tokens=sum(map(length_of, prompts)),
        )
        tokens = sum(len(reply.tokens) for reply in replies)
        fault_at = self._chance.randrange(min(1, tokens - 1), tokens)
        return Plan(answer, jobs, (fixture and fixture.fault) or fault, fault_at)

    def count_tokens(self, ask: Ask) -> int:
        tokens = length_of(pieces_of(ask, ask.prompts[0], self._most_counted))
        if tokens > self._most_counted:
            raise ApiError(400, f"prompt is too long: the mock counts up to {self._most_counted} tokens")
        return tokens

    def _replies(self, ask: Ask, fixture: Fixture | None, pieces: tuple[Piece, ...], limit: int) -> list[Reply]:
        """The same prompt and seeds give the same replies, whatever else the server has been asked."""
        chance = random.Random(f"{self._seed} {ask.seed} {pieces}")
        return [
            compose(ask, fixture, limit=limit, usual_tokens=self._usual_tokens, chance=chance) for _ in range(ask.n)
        ]

    def _limit(self, api: str, ask: Ask, prompt_tokens: int) -> int:
        """The most tokens that the answer may have. The refusals are worded as clients expect to find them."""
        context, room = self.max_model_len, self.max_model_len - prompt_tokens
        if room >= (ask.max_tokens or 1):
            return ask.max_tokens or room
        if api == "openai":
            asked = f" and {ask.max_tokens} more are requested for the answer" if ask.max_tokens else ""
            message = (
                f"This model's maximum context length is {context} tokens. However, the prompt has "
                f"{'at least ' if prompt_tokens > self._most_counted else ''}{prompt_tokens} tokens{asked}."
            )
        elif room < 0:
            message = f"prompt is too long: {prompt_tokens} tokens > {context} maximum"
        else:
            message = (
                f"input length and `max_tokens` exceed context limit: {prompt_tokens} + {ask.max_tokens} > {context}"
            )
        param = "messages" if isinstance(ask.prompts[0], tuple) else "prompt"
        raise ApiError(400, message, param=param, code="context_length_exceeded")

    def _check_size(self, ask: Ask, limit: int) -> None:
        each = limit if ask.ignore_eos else min(limit, max(ask.min_tokens, self._usual_tokens))
        if each * ask.n * len(ask.prompts) > _MAX_OUTPUT_TOKENS:
            raise ApiError(400, f"the mock writes at most {_MAX_OUTPUT_TOKENS:,} tokens a request", param="max_tokens")

    def _drawn_fault(self) -> str | None:
        fault = self._faults.draw()
        if fault == "rate-limit":
            raise ApiError(429, "Rate limit reached (an injected fault).", retry_after_s=self.retry_after_s)
        if fault == "server-error":
            raise ApiError(500, "The server had an error (an injected fault).")
        return fault
