"""Turns a request into its response, and into the work that it gives the deployment."""

import random
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

from inferplan import checks, units
from inferplan.deployment import Deployment
from inferplan.mock.chat import ApiError, ChatRequest, ChatResponse, Reply
from inferplan.mock.choosing import Fixtures
from inferplan.mock.faults import Faults
from inferplan.mock.fixtures import Fixture
from inferplan.mock.journal import Journal
from inferplan.mock.live import Job, LiveFleet, start_for_any_request
from inferplan.mock.matching import OF_OPENAI, Asked
from inferplan.mock.rate_limits import RateLimits
from inferplan.mock.replies import Lengths, compose
from inferplan.mock.tokens import answer_id, length_of, pieces_of
from inferplan.mock.verbatim import verbatim
from inferplan.workloads.request import Piece, Request

_MAX_OUTPUT_TOKENS = 2**20  # of one request, over all its choices
_LEAST_COUNTED = 2**18
_SLOWEST = 0.001
_FASTEST = 1e6  # short of no delay at all


@dataclass(frozen=True)
class Exchange:
    answer: ChatResponse
    jobs: list[Job]  # one for each reply
    fault: str | None  # stall or cut
    fault_at: int  # the tokens that are sent before it


class Service:
    """The mock without its clock and its socket. The arguments are those of MockServer."""

    def __init__(
        self,
        deployment: Deployment,
        *,
        speed: float,
        fixtures: Fixtures,
        limits: RateLimits,
        faults: Mapping[str, float] | None,
        stall_s: float,
        retry_after_s: float,
        output_tokens: int | str,
        max_queue: int,
        served_model_name: str | None,
        seed: int,
        reasoning_tokens: int | str,
        check_requests: bool,
    ) -> None:
        checks.instance("deployment", deployment, Deployment)
        if served_model_name is not None:
            checks.instance("served_model_name", served_model_name, str)
        self.speed = speed if speed == float("inf") else checks.real("speed", speed, _SLOWEST, _FASTEST)
        self.stall_s = checks.real("stall_s", stall_s, 0, 86_400)
        self.retry_after_s = checks.real("retry_after_s", retry_after_s, 0, 86_400)
        self.model = served_model_name or deployment.model.name
        self.fixtures = fixtures
        self.limits = limits
        self.journal = Journal()
        self._usual = Lengths(
            units.tokens("output_tokens", output_tokens, 1, _MAX_OUTPUT_TOKENS),
            units.tokens("reasoning_tokens", reasoning_tokens, 0, _MAX_OUTPUT_TOKENS),
        )
        checks.instance("check_requests", check_requests, bool)
        self._checks_requests = check_requests
        self._seed = checks.whole("seed", seed, 0, 2**63)
        self._faults = Faults(faults, self._seed)
        self._ids = random.Random(f"ids {self._seed}")
        self._chance = random.Random(f"requests {self._seed}")
        self.started = start_for_any_request(deployment)
        self.max_model_len = self.started.limits.max_model_len
        # Counting holds up every stream, so it stops well past the context.
        self._most_counted = max(2 * self.max_model_len, _LEAST_COUNTED)
        self.fleet = LiveFleet(self.started, max_queue=checks.whole("max_queue", max_queue, 1, 10**6), seed=self._seed)

    def prepare(self, asked: Asked, notify: Callable[[], None], now_s: float) -> Exchange:
        """Raises ApiError where the answer is an error."""
        api, request = asked.api, asked.request
        self._check(request)
        prompts = [pieces_of(request, prompt, self._most_counted) for prompt in request.prompts]
        limits = [self._limit(api, request, length_of(pieces)) for pieces in prompts]
        self._check_size(request, max(limits))
        self.limits.check(sum(map(length_of, prompts)), now_s)
        fault = self._drawn_fault()
        parts = asked.parts()
        fixtures = [self._fixture(part) for part in parts] * (len(prompts) // len(parts))
        if api == "embeddings" and all(each and each.match.settings for each in fixtures):
            # These were recorded for the size that is asked for, which some servers ignore.
            request = replace(request, settings=request.settings | {"dimensions": None})

        replies: list[Reply] = []
        jobs = []
        for pieces, limit, fixture in zip(prompts, limits, fixtures, strict=True):
            for reply in self._replies(asked, fixture, pieces, limit, len(replies)):
                simulated = Request(0.0, length_of(pieces), len(reply.tokens), pieces, answer_id(reply.message))
                replies.append(reply)
                jobs.append(Job(simulated, "length" if reply.finish == "length" else "stop", limit, request.n, notify))
        answer = ChatResponse(
            id=f"{self._chance.getrandbits(96):024x}",
            created=int(time.time()),
            model=request.model or self.model,
            request=request,
            replies=replies,
            fields=fixtures[0].fields_for(api) if fixtures[0] else {},
            prompt_tokens=sum(map(length_of, prompts)),
        )
        tokens = sum(len(reply.tokens) for reply in replies)
        fault_at = self._chance.randrange(min(1, tokens - 1), tokens)
        return Exchange(answer, jobs, next((each.fault for each in fixtures if each and each.fault), fault), fault_at)

    def request_id(self) -> str:
        return f"req_{self._ids.getrandbits(128):032x}"

    def _check(self, request: ChatRequest) -> None:
        if request.refusal and self._checks_requests:
            raise request.refusal

    def _fixture(self, asked: Asked) -> Fixture | None:
        """Raises its error, if it has one."""
        fixture = self.fixtures.take(asked)
        if fixture and (error := fixture.error):
            retry_after_s = error.retry_after_s
            if retry_after_s is None and error.status == 429:
                retry_after_s = self.retry_after_s
            raise ApiError(
                error.status, error.message, retry_after_s=retry_after_s, fields=fixture.fields_for(asked.api)
            )
        return fixture

    def count_tokens(self, request: ChatRequest) -> int:
        self._check(request)
        tokens = length_of(pieces_of(request, request.prompts[0], self._most_counted))
        if tokens > self._most_counted:
            raise ApiError(400, f"prompt is too long: the mock counts up to {self._most_counted} tokens")
        return tokens

    def _replies(
        self, asked: Asked, fixture: Fixture | None, pieces: tuple[Piece, ...], limit: int, first: int
    ) -> Iterator[Reply]:
        """The same prompt and seeds give the same replies, whatever else the server has been asked."""
        request = asked.request
        chance = random.Random(f"{self._seed} {request.seed} {pieces}")
        for index in range(first, first + request.n):
            said = fixture and fixture.choice(index)
            if said and said.finish and limit:
                room = self.max_model_len - length_of(pieces)
                yield verbatim(asked.api, said, max_tokens=request.max_tokens, room=room)
            else:
                yield compose(request, said, limit=limit, usual=self._usual, chance=chance)

    def _limit(self, api: str, request: ChatRequest, prompt_tokens: int) -> int:
        """The most tokens that the answer may have. The refusals are worded as clients expect to find them."""
        context, room = self.max_model_len, self.max_model_len - prompt_tokens
        if room >= (request.max_tokens or 1):
            return room if request.max_tokens is None else request.max_tokens
        if api != "anthropic":
            asked = f" and {request.max_tokens} more are requested for the answer" if request.max_tokens else ""
            message = (
                f"This model's maximum context length is {context} tokens. However, the prompt has "
                f"{'at least ' if prompt_tokens > self._most_counted else ''}{prompt_tokens} tokens{asked}."
            )
        elif room < 0:
            message = f"prompt is too long: {prompt_tokens} tokens > {context} maximum"
        else:
            lengths = f"{prompt_tokens} + {request.max_tokens} > {context}"
            message = f"input length and `max_tokens` exceed context limit: {lengths}"
        param = "input" if api in OF_OPENAI else "messages" if isinstance(request.prompts[0], tuple) else "prompt"
        raise ApiError(400, message, param=param, code="context_length_exceeded")

    def _check_size(self, request: ChatRequest, limit: int) -> None:
        usual = self._usual.text + self._usual.of_reasoning(request)
        each = limit if request.ignore_eos else min(limit, max(request.min_tokens, usual))
        if each * request.n * len(request.prompts) > _MAX_OUTPUT_TOKENS:
            raise ApiError(400, f"the mock writes at most {_MAX_OUTPUT_TOKENS:,} tokens a request", param="max_tokens")

    def _drawn_fault(self) -> str | None:
        fault = self._faults.draw()
        if fault == "rate-limit":
            raise ApiError(429, "Rate limit reached (an injected fault).", retry_after_s=self.retry_after_s)
        if fault == "server-error":
            raise ApiError(500, "The server had an error (an injected fault).")
        return fault
