"""A description of traffic."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any

from inferplan import checks, units
from inferplan.errors import InferplanError
from inferplan.files import PathLike
from inferplan.records import plain
from inferplan.workloads.request import Request

if TYPE_CHECKING:
    from inferplan.workloads.trace import Trace

MAX_GENERATED = 10_000_000
_MAX_PIECES = 100_000_000
_MAX_RATE = 1e6
_DEFAULT_SECONDS = 120  # long enough for a queue that grows to show
_DEFAULT_COUNT_RANGE = (1000, 50_000)
_DEFAULT_PER_USER = 10
_DEFAULT_POOL = 1000

_TOKENS = {"input_tokens": 1, "output_tokens": 1, "system_tokens": 0, "prefix_tokens": 0, "document_tokens": 1}
_COUNTS = {
    "users": (1, 10**9),
    "requests": (1, 10**10),
    "prefix_groups": (0, 10**7),
    "prompts_per_group": (0, 10**7),
    "turns": (1, 1000),
    "documents": (0, 1000),
    "document_pool": (0, 10**7),
}
_REALS = {
    "spread": (0, 1),
    "think_s": (0, 1e6),
    "turn_gap_s": (0, 1e6),
    "document_skew": (0, 5),
    "rate": (1e-9, _MAX_RATE),
}


@dataclass(frozen=True)
class Workload:
    """Requests of a mean length, from `users` in a closed loop or at a `rate` per second.

    `requests` alone is a job, sent all at once. Shared text is part of `input_tokens`, not on top of it.
    """

    input_tokens: int
    output_tokens: int
    _: KW_ONLY
    users: int | None = None
    rate: float | None = None
    requests: int | None = None
    spread: float = 0.0  # lengths are uniform in mean * (1 +- spread)
    burstiness: float = 1.0  # 1 is Poisson, lower is burstier, inf is evenly spaced
    think_s: float = 0.0  # a user's pause between an answer and the next request
    seed: int = 0
    system_tokens: int = 0  # a system prompt that every request starts with
    prefix_tokens: int = 0  # then the prefix of one of `prefix_groups` groups
    prefix_groups: int = 0
    prompts_per_group: int = 0  # fixed prompts that come again; 0: every request ends in new text
    documents: int = 0  # then so many of a pool of documents, in any order
    document_tokens: int = 512
    document_pool: int = 0
    document_skew: float = 0.0  # Zipf exponent of their popularity
    turns: int = 1  # of a chat, each repeating the prompt and the answer before it
    turn_gap_s: float = 30.0  # from one turn to the next, at a rate
    _trace: "Trace | None" = None

    def __post_init__(self) -> None:
        for name, value in self._checked().items():
            object.__setattr__(self, name, value)
        if self.users is not None and self.rate is not None:
            raise InferplanError("give users (a closed loop) or rate (requests per second), not both", argument="rate")
        if self.users is None and self.rate is None and self.requests is None:
            object.__setattr__(self, "users", 1)
        self._complete_sharing()

    def _checked(self) -> dict[str, Any]:
        given = {name: value for name, value in vars(self).items() if value is not None}
        values: dict[str, Any] = {name: units.tokens(name, given.get(name), low) for name, low in _TOKENS.items()}
        unset = {"users", "rate", "requests"} - given.keys()
        for ranges, check in ((_COUNTS, units.count), (_REALS, checks.real)):
            values |= {name: check(name, given.get(name), *ranges[name]) for name in ranges if name not in unset}  # type: ignore[operator]
        if self.burstiness != math.inf:
            values["burstiness"] = checks.real("burstiness", self.burstiness, 0.001, 1e9)
        return values | {"seed": checks.whole("seed", self.seed, 0, 2**64 - 1)}

    def _complete_sharing(self) -> None:
        if (self.prefix_groups or self.prompts_per_group) and not self.prefix_tokens:
            raise InferplanError("give prefix_tokens, the length of each group's prefix", argument="prefix_tokens")
        if self.prefix_tokens and not self.prefix_groups:
            object.__setattr__(self, "prefix_groups", 1)
        if self.prompts_per_group and (self.documents or self.turns > 1):
            message = "prompts_per_group repeats whole prompts, so it cannot go with documents or turns"
            raise InferplanError(message, argument="prompts_per_group")
        if (self.document_pool or self.document_skew) and not self.documents:
            raise InferplanError("give documents, the number that each prompt holds", argument="documents")
        if self.documents and not self.document_pool:
            object.__setattr__(self, "document_pool", _DEFAULT_POOL)
        if self.documents > self.document_pool:
            message = f"a pool of {self.document_pool:,} cannot give {self.documents:,} different documents"
            raise InferplanError(message, argument="document_pool")
        if self._own_tokens < 1:
            least = math.ceil(self.input_tokens + (1 - self._own_tokens) * (self.turns + 1) / 2)
            raise InferplanError(
                f"input_tokens is the mean of whole prompts, with shared text and earlier turns, so here it must be "
                f"at least {least:,}, not {self.input_tokens:,}",
                argument="input_tokens",
            )

    @classmethod
    def _of_trace(cls, trace: "Trace") -> "Workload":
        inputs, outputs = round(float(trace.inputs.mean())), round(float(trace.outputs.mean()))
        return cls(inputs, outputs, rate=trace.rate, requests=len(trace), _trace=trace)

    def with_load(
        self, rate: float | None = None, users: int | None = None, requests: int | None = None, seed: int | None = None
    ) -> "Workload":
        """The same kind of traffic at another load or length. What is not given stays as it is."""
        if rate is None and users is None:
            rate, users = self.rate, self.users
        requests = self.requests if requests is None else requests
        return replace(self, rate=rate, users=users, requests=requests, seed=self.seed if seed is None else seed)

    def busiest(self, requests: int) -> "Workload":
        """The stretch of a trace in which so many requests arrive fastest. Other loads are only cut short."""
        requests = min(units.count("requests", requests, *_COUNTS["requests"]), self.count)
        trace = self._trace
        if trace is None or trace.rate is None or self.rate is None or requests >= len(trace):
            return self.with_load(requests=requests)
        start = trace.densest(requests)
        note = f"Only the busiest {units.plural(requests, 'request')} of {len(trace):,} are replayed."
        part = self._of_trace(replace(trace.part(start, start + requests), notes=(*trace.notes, note)))
        rate = min(_MAX_RATE, (part.rate or trace.rate) * (self.rate / trace.rate))
        return replace(part, rate=rate, seed=self.seed, think_s=self.think_s)

    @property
    def is_job(self) -> bool:
        return self.users is None and self.rate is None

    @property
    def is_trace(self) -> bool:
        return self._trace is not None

    @property
    def has_sharing(self) -> bool:
        """Whether anything is known, or made up, about the text that prompts have in common."""
        if self._trace is not None:
            return self._trace.prompts is not None
        return self.shared_tokens > 0 or self.turns > 1

    @property
    def count(self) -> int:
        """How many requests `generate` gives."""
        if self.requests is not None:
            return self.requests
        least, most = _DEFAULT_COUNT_RANGE
        if self.rate is None:
            users = self.users or 1
            return users * math.ceil(max(2, min(_DEFAULT_PER_USER, most // users)) / self.turns) * self.turns
        seconds = max(_DEFAULT_SECONDS, 10 * self.turn_gap_s if self.turns > 1 else 0)
        return min(max(least, round(self.rate * seconds)), most)

    @property
    def shared_tokens(self) -> int:
        return self.system_tokens + self.prefix_tokens + self.documents * self.document_tokens

    @property
    def _own_tokens(self) -> float:
        """The new text in each turn that makes the mean prompt of a chat `input_tokens` long."""
        return (
            (self.input_tokens - self.shared_tokens - self.output_tokens * (self.turns - 1) / 2) * 2 / (self.turns + 1)
        )

    @property
    def own_token_range(self) -> tuple[int, int]:
        return _token_range(round(self._own_tokens), self.spread)

    @property
    def output_token_range(self) -> tuple[int, int]:
        return _token_range(self.output_tokens, self.spread)

    @property
    def longest_input(self) -> int:
        if self._trace is not None:
            return self._trace.longest[0]
        return self.longest_tokens - self.output_token_range[1]

    @property
    def longest_tokens(self) -> int:
        """The most that a prompt and its answer can come to."""
        if self._trace is not None:
            return self._trace.longest[1]
        return self.shared_tokens + self.turns * (self.own_token_range[1] + self.output_token_range[1])

    @property
    def notes(self) -> tuple[str, ...]:
        return self._trace.notes if self._trace is not None else ()

    def describe(self) -> str:
        load = f"{self.rate:.3g} requests/s" if self.rate else f"{self.users or self.count:,} at once"
        return f"{load}, {self.input_tokens:,} tokens in and {self.output_tokens:,} out"

    def to_dict(self) -> dict[str, Any]:
        return {name: plain(value) for name, value in vars(self).items() if not name.startswith("_")}

    def generate(self) -> list[Request]:
        """The requests in order of arrival. In a closed loop or a job every `arrival_s` is 0."""
        if self.count > MAX_GENERATED:
            message = f"{self.count:,} requests are more than the {MAX_GENERATED:,} that one run can hold"
            raise InferplanError(message, argument="requests")
        if self._trace is not None:
            return self._trace.replay(self.rate, self.count, self.seed, merge=True)
        from inferplan.workloads import synthetic

        return synthetic.generate(self)


def _token_range(mean: int, spread: float) -> tuple[int, int]:
    """As `vllm bench serve` rounds it. The inner rounding keeps 1000 * 1.1 from becoming 1101."""
    return max(1, math.floor(round(mean * (1 - spread), 6))), math.ceil(round(mean * (1 + spread), 6))
