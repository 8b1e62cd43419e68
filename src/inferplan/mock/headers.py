"""The headers that each provider adds to a response: the request's id, what is left of the limits, and when to retry.

The names and spellings are those of the "Rate limits" pages of OpenAI and Anthropic.
"""

import math
import time
from typing import NamedTuple

Headers = dict[str, object]
REQUEST_ID = {"openai": "x-request-id", "anthropic": "request-id"}


class Allowance(NamedTuple):
    limit: int  # a minute
    remaining: int
    reset_s: float  # until it is full again


def retry_headers(retry_after_s: float | None) -> Headers:
    """HTTP's header takes only whole seconds. Both SDKs prefer the one in milliseconds."""
    if retry_after_s is None:
        return {}
    return {"retry-after": math.ceil(_ms(retry_after_s) / 1000), "retry-after-ms": _ms(retry_after_s)}


def limit_headers(api: str, requests: Allowance, tokens: Allowance) -> Headers:
    headers: Headers = {}
    if api == "openai":
        for name, (limit, remaining, reset_s) in {"requests": requests, "tokens": tokens}.items():
            values = {"limit": limit, "remaining": remaining, "reset": _duration(reset_s)}
            headers |= {f"x-ratelimit-{key}-{name}": value for key, value in values.items()}
        return headers
    # Prompts and answers draw on one allowance, so either may take all that is left.
    allowances = {"requests": requests, **dict.fromkeys(("tokens", "input-tokens", "output-tokens"), tokens)}
    for name, (limit, remaining, reset_s) in allowances.items():
        instant = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(math.ceil(time.time() + reset_s)))
        values = {"limit": limit, "remaining": remaining, "reset": instant}
        headers |= {f"anthropic-ratelimit-{name}-{key}": value for key, value in values.items()}
    return headers


def _ms(seconds: float) -> int:
    """Rounded up, so that a client that waits this long is never early."""
    return math.ceil(round(seconds * 1000, 6))


def _duration(seconds: float) -> str:
    """As Go prints one: 12ms, 1.5s, 6m0s."""
    ms = _ms(seconds)
    if 0 < ms < 1000:
        return f"{ms}ms"
    hours, minutes = divmod(ms // 60_000, 60)
    return f"{hours}h" * (hours > 0) + f"{minutes}m" * (ms >= 60_000) + f"{ms % 60_000 / 1000:g}s"
