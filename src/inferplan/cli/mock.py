"""inferplan mock"""

import math
import signal
import time
from contextlib import suppress
from typing import Any

from inferplan import checks
from inferplan.cli import extras, output, tables
from inferplan.deployment import Deployment
from inferplan.errors import InferplanError
from inferplan.mock.server import MockServer
from inferplan.questions.question import DEPLOYMENT_GROUPS, Question
from inferplan.reports import deployments
from inferplan.reports.wording import quiet, strong
from inferplan.settings import SETTINGS as TABLE
from inferplan.settings import Setting, in_groups, pick

_SERVER, _ANSWERS = "Server", "Answers and faults"
_LOOPBACK, _DEFAULT_PORT = "127.0.0.1", 8000
_FAULTS_HELP = "Of rate-limit, server-error, stall and cut, as in rate-limit=0.1,cut=0.02."
_OF_THE_SERVER = (
    Setting("port", "whole", "0 takes a free one.", _SERVER, metavar="N", default=str(_DEFAULT_PORT)),
    Setting(
        "host", "text", "0.0.0.0 lets other machines in, with no key.", _SERVER, metavar="ADDRESS", unset=_LOOPBACK
    ),
    Setting("speed", "real", "Run this many times as fast; inf for no delay.", _SERVER, metavar="X"),
    Setting("max_queue", "whole", "Waiting requests on a replica.", _SERVER, metavar="N", default=1000),
    Setting("served_model_name", "text", "For /v1/models and /metrics.", _SERVER, metavar="NAME"),
    Setting("cors_origins", "text", "Pages that may call it.", _SERVER, metavar="ORIGIN", repeats=True),
    Setting("fixtures", "text", "Your own answers, and what each matches.", _ANSWERS, metavar="FILE"),
    Setting("strict", "switch", "Refuse what no fixture matches.", _ANSWERS, default=False),
    Setting("record", "text", "Add the upstream's answers to it.", _ANSWERS, metavar="FILE"),
    Setting("upstream", "text", "The server to record.", _ANSWERS, metavar="URL"),
    TABLE["output_tokens"].but(
        group=_ANSWERS, help="Where filler text ends.", default=100, aliases=("--output-tokens",)
    ),
    Setting("reasoning_tokens", "whole", "Where filler reasoning ends.", _ANSWERS, metavar="N", default=50),
    Setting("check_requests", "switch", "Refuse what the providers refuse.", _ANSWERS, default=True),
    Setting("faults", "text", _FAULTS_HELP, _ANSWERS, metavar="NAME=SHARE", repeats=True),
    Setting("stall_s", "real", "How long a stall lasts.", _ANSWERS, metavar="S", default=30),
    Setting("retry_after_s", "real", "What Retry-After says.", _ANSWERS, metavar="S", default=1),
    Setting("requests_per_minute", "whole", "More get 429.", _ANSWERS, metavar="N"),
    Setting("tokens_per_minute", "whole", "More get 429.", _ANSWERS, metavar="N"),
    TABLE["seed"].but(group=_ANSWERS, help="For the text and the faults."),
)
SETTINGS = (
    *pick("model"),
    *_OF_THE_SERVER,
    *in_groups(*DEPLOYMENT_GROUPS, without=["max_model_len", "usd_per_hour"]),
    TABLE["max_model_len"].but(unset="the model's own, or the longest that fits"),
)


def command(question: Question) -> int:
    """Serve OpenAI's and Anthropic's APIs with the timing of a deployment that does not exist, until Ctrl-C.

    inferplan mock llama-3.1-8b --on h100
    inferplan mock llama-3.3-70b --on 4xh100 --tp 2 --router cache-aware --speed 10
    inferplan mock llama-3.1-8b --on l4 --fixtures fixtures.json --faults rate-limit=0.1
    inferplan mock llama-3.1-8b --on h100 --record chat.json --upstream http://127.0.0.1:8080
    """
    extras.require("inferplan mock", "web")
    deployment = question.deployment()
    arguments: dict[str, Any] = {"host": _LOOPBACK, "port": _DEFAULT_PORT} | question.stated(*_OF_THE_SERVER)
    arguments["faults"] = dict(_share(word) for words in question.values.get("faults", ()) for word in words.split(","))
    arguments["cors_origins"] = [word for words in question.values.get("cors_origins", ()) for word in words.split(",")]
    server = MockServer(deployment, **arguments)
    with server, suppress(KeyboardInterrupt):
        # A process manager stops a server with SIGTERM, and a shell starts a background job deaf to SIGINT.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.default_int_handler)
        _announce(server, deployment, arguments["host"], arguments.get("speed", 1), arguments.get("record"))
        while True:
            time.sleep(3600)
    return 0


def _share(word: str) -> tuple[str, float]:
    name, _, share = word.partition("=")
    try:
        return name, float(share)
    except ValueError:
        raise InferplanError(f"--faults takes NAME=SHARE, as in rate-limit=0.1, not {checks.quoted(word)}") from None


def _announce(server: MockServer, deployment: Deployment, host: str, speed: float, record: str | None) -> None:
    from inferplan.mock.live import start_for_any_request

    started = start_for_any_request(deployment)
    deployment, reuse = started.deployment, started.reuse
    pace = "no delay" if math.isinf(speed) else "real time" if speed == 1 else f"{speed:g} times real time"
    shortened = deployment.max_model_len is None and server.max_model_len < deployment.model.max_context
    context = (
        f"{server.max_model_len:,} tokens" + f", the most that fits of {deployment.model.max_context:,}" * shortened
    )
    output.line(["Serving ", strong(server.model), " at ", strong(server.url)])
    output.blank()
    addresses = [("OpenAI", f"{server.url}/v1"), ("Anthropic", server.url), ("Metrics", f"{server.url}/metrics")]
    if record:
        addresses.append(("Recording", f"to {record}; only what it already holds has the timing below"))
    tables.fields([*addresses, *deployments.setup(deployment)[1:], ("Context", context), ("Speed", pace)])
    warnings = [*deployment.warnings, *started.warnings, *reuse.warnings]
    if host not in (_LOOPBACK, "localhost", "::1"):
        warnings.append(f"The server listens on {host}, and asks for no key.")
    output.footer(warnings, [*deployment.notes, *started.notes, *reuse.notes])
    output.blank()
    output.say(quiet("Ctrl-C stops it."))
