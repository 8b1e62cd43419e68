"""inferplan mock"""

import math
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

from inferplan import checks
from inferplan.cli import deployments, extras, output, tables
from inferplan.cli.flags import LIMITS, DeploymentFlags, Flags, ModelName, Without, option
from inferplan.deployment import Deployment
from inferplan.errors import InferplanError
from inferplan.mock.server import MockServer

_SERVER, _ANSWERS = "Server", "Answers and faults"
_LOOPBACK = "127.0.0.1"
_CONTEXT_HELP = "The context. Default: the model's own, or the longest that fits."


@dataclass(frozen=True)
class ServerFlags(Flags):
    speed: Annotated[float | None, option(_SERVER, "X", "Run this many times as fast; inf for no delay.")] = None
    max_queue: Annotated[int | None, option(_SERVER, "N", "Waiting requests on a replica. Default: 1,000.")] = None
    served_model_name: Annotated[str | None, option(_SERVER, "NAME", "For /v1/models and /metrics.")] = None
    fixtures: Annotated[str | None, option(_ANSWERS, "FILE", "Your own answers, and what each matches.")] = None
    output_tokens: Annotated[
        str | None, option(_ANSWERS, "N", "Where filler text ends. Default: 100.", "--output", "--output-tokens")
    ] = None
    faults: Annotated[
        list[str] | None,
        option(_ANSWERS, "NAME=SHARE", "Of rate-limit, server-error, stall and cut, as in rate-limit=0.1,cut=0.02."),
    ] = None
    stall_s: Annotated[float | None, option(_ANSWERS, "S", "How long a stall lasts. Default: 30.")] = None
    retry_after_s: Annotated[int | None, option(_ANSWERS, "S", "What Retry-After says. Default: 1.")] = None
    seed: Annotated[int | None, option(_ANSWERS, "N", "For the text and the faults. Default: 0.")] = None

    def arguments(self) -> dict[str, Any]:
        shares = [_share(word) for words in self.faults or () for word in words.split(",")]
        return self.stated() | {"faults": dict(shares)}


def command(
    model: ModelName,
    *,
    port: Annotated[int, option(_SERVER, "N", "0 takes a free one.")] = 8000,
    host: Annotated[str, option(_SERVER, "ADDRESS", "0.0.0.0 lets other machines in, with no key.")] = _LOOPBACK,
    flags: ServerFlags,
    settings: Annotated[DeploymentFlags, Without("max_model_len", "usd_per_hour")],
    max_model_len: Annotated[str | None, option(LIMITS, "N", _CONTEXT_HELP)] = None,
) -> int:
    """Serve OpenAI's and Anthropic's APIs with the timing of a deployment that does not exist, until Ctrl-C.

    inferplan mock llama-3.1-8b --on h100
    inferplan mock llama-3.3-70b --on 4xh100 --tp 2 --router cache-aware --speed 10
    inferplan mock llama-3.1-8b --on l4 --fixtures fixtures.json --faults rate-limit=0.1
    """
    extras.require("inferplan mock", "web")
    deployment = Deployment(model, settings.machine(), max_model_len=max_model_len, **settings.arguments())
    server = MockServer(deployment, host=host, port=port, **flags.arguments())
    with server, suppress(KeyboardInterrupt):
        # A process manager stops a server with SIGTERM, and a shell starts a background job deaf to SIGINT.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        _announce(server, deployment, host, flags)
        while True:
            time.sleep(3600)
    return 0


def _share(word: str) -> tuple[str, float]:
    name, _, share = word.partition("=")
    try:
        return name, float(share)
    except ValueError:
        raise InferplanError(f"--faults takes NAME=SHARE, as in rate-limit=0.1, not {checks.quoted(word)}") from None


def _announce(server: MockServer, deployment: Deployment, host: str, flags: ServerFlags) -> None:
    from inferplan.mock.live import start_for_any_request
    from inferplan.simulator.reuse import reuse_of

    started = start_for_any_request(deployment)
    deployment, reuse, speed = started.deployment, reuse_of(started), flags.speed or 1
    pace = "no delay" if math.isinf(speed) else "real time" if speed == 1 else f"{speed:g} times real time"
    shortened = deployment.max_model_len is None and server.max_model_len < deployment.model.max_context
    context = (
        f"{server.max_model_len:,} tokens" + f", the most that fits of {deployment.model.max_context:,}" * shortened
    )
    output.line(["Serving ", output.bold(server.model), " at ", output.bold(server.url)])
    output.blank()
    addresses = [("OpenAI", f"{server.url}/v1"), ("Anthropic", server.url), ("Metrics", f"{server.url}/metrics")]
    tables.fields([*addresses, *deployments.setup_fields(deployment), ("Context", context), ("Speed", pace)])
    warnings = [*deployment.warnings, *started.warnings, *reuse.warnings]
    if host not in (_LOOPBACK, "localhost", "::1"):
        warnings.append(f"The server listens on {host}, and asks for no key.")
    output.footer(warnings, [*deployment.notes, *started.notes, *reuse.notes])
    output.blank()
    output.say(output.dim("Ctrl-C stops it."))
    sys.stdout.flush()
