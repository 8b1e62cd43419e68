"""Requests and tokens a minute, as buckets that refill steadily. They run on the client's clock, whatever the speed."""

import math

from inferplan import checks
from inferplan.mock.chat import ApiError
from inferplan.mock.headers import Allowance, Headers, limit_headers

# What the headers give where the user set no limit. These are never enforced.
_NOMINAL = {"requests": 10**6, "tokens": 10**9}


class OverTheLimit(ApiError):
    """As against a 429 that a fault or a fixture caused."""


class RateLimits:
    def __init__(self, requests_per_minute: int | None, tokens_per_minute: int | None) -> None:
        self._requests = _Bucket("requests", requests_per_minute)
        self._tokens = _Bucket("tokens", tokens_per_minute)

    def check(self, prompt_tokens: int, now_s: float) -> None:
        """A request is let in if its prompt fits. Its answer may overdraw the bucket, and later ones then wait."""
        tokens = self._tokens
        if tokens.enforced and prompt_tokens > tokens.limit:
            message = f"Request too large: it has {prompt_tokens} tokens, and the limit is {tokens.limit} per minute."
            raise OverTheLimit(429, message)
        waits = {self._requests: self._requests.wait_s(1, now_s), tokens: tokens.wait_s(prompt_tokens, now_s)}
        bucket = max(waits, key=waits.__getitem__)
        if waits[bucket]:
            message = f"Rate limit reached: {bucket.limit} {bucket.name} per minute."
            raise OverTheLimit(429, message, retry_after_s=waits[bucket])

    def charge(self, tokens: int, now_s: float) -> None:
        self._requests.take(1, now_s)
        self._tokens.take(tokens, now_s)

    def headers(self, api: str, now_s: float, refused_for_s: float | None = None) -> Headers:
        """A 429 that a fault or a fixture caused shows no request left until the time to retry."""
        requests = self._requests.allowance(now_s)
        if refused_for_s is not None:
            requests = Allowance(requests.limit, 0, max(requests.reset_s, refused_for_s))
        return limit_headers(api, requests, self._tokens.allowance(now_s))


class _Bucket:
    def __init__(self, name: str, limit: int | None) -> None:
        self.name = name
        self.enforced = limit is not None
        self.limit = _NOMINAL[name] if limit is None else checks.whole(f"{name}_per_minute", limit, 1, 10**12)
        self._per_s = self.limit / 60
        self._used = 0.0
        self._at_s = 0.0

    def wait_s(self, amount: int, now_s: float) -> float:
        short = round(self._used_at(now_s) + amount - self.limit, 6)
        return max(0.0, short / self._per_s) if self.enforced else 0.0

    def take(self, amount: int, now_s: float) -> None:
        self._used, self._at_s = self._used_at(now_s) + amount, now_s

    def allowance(self, now_s: float) -> Allowance:
        used = self._used_at(now_s)
        return Allowance(self.limit, max(0, math.floor(round(self.limit - used, 6))), used / self._per_s)

    def _used_at(self, now_s: float) -> float:
        return max(0.0, self._used - max(0.0, now_s - self._at_s) * self._per_s)
