"""Traffic from the metrics of vLLM or SGLang: a dump, two dumps, a server's address or a Prometheus server's."""

import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inferplan import checks, files, settings
from inferplan.errors import InferplanError
from inferplan.notes import Note, embed, setting
from inferplan.workloads import arguments
from inferplan.workloads.metered import Metered
from inferplan.workloads.metrics import dumps, times
from inferplan.workloads.metrics.dumps import Dump
from inferplan.workloads.metrics.figures import notes_on, traffic_of, warnings_on
from inferplan.workloads.metrics.period import Period
from inferplan.workloads.metrics.series import Matcher, matchers_of

if TYPE_CHECKING:
    from inferplan.workloads.metrics.fetch import Client  # urllib loads only for an address

_LIMIT_MIB = 64
_USUAL_RANGE_S = 86_400
_LONGEST_WATCH_S = 3600
_ADDRESS = re.compile(r"[a-z][a-z\d+.-]+://", re.IGNORECASE)
_BARE_ADDRESS = re.compile(r"[^/\\]+:\d{1,5}(/.*)?")


@dataclass(frozen=True)
class Uploaded:
    """A dump's bytes. `name` is only shown, never opened; `path` is where a command would find the same dump."""

    name: str
    data: bytes
    path: str


def read(source: object, **options: Any) -> Metered:
    """The options are those of `Workload.from_metrics`, and None where they are not given."""
    given = {key: value for key, value in options.items() if value is not None}
    matchers = matchers_of(given.get("labels"))
    window_s = times.seconds_of(given["window"]) if "window" in given else None
    if address := _address(source):
        traffic = _from_address(address, given, matchers, window_s)
    else:
        _refuse(given, ("end", "token_env", "timeout_s"), "is for an address, and the metrics are a file")
        before = _file(given["before"], "before") if "before" in given else None
        traffic = _from_dumps(before, _file(source, "metrics"), matchers, window_s)
        stated = {"metrics": _path(source), "before": _path(given.get("before")), **_stated(matchers, window_s)}
        traffic = replace(traffic, read_with={key: value for key, value in stated.items() if value})
    for each in (traffic, *traffic.stretches):
        if each.rate is not None and not arguments.MIN_RATE <= each.rate <= arguments.MAX_RATE:
            message = f"{traffic.name} comes to {each.rate:.3g} requests a second; check {setting('window')}"
            raise InferplanError(message, argument="window")
    dumped = {"metrics": None if address else source, "before": given.get("before")}
    on_disk = {key: Path(each) for key, each in dumped.items() if isinstance(each, str | os.PathLike)}
    paths = tuple((key, path.expanduser().absolute()) for key, path in on_disk.items())
    return replace(traffic, paths=paths, warnings=(*traffic.warnings, *warnings_on(traffic)))


def _address(source: object) -> str | None:
    if not isinstance(source, str):
        return None
    text = source.strip()
    if _ADDRESS.match(text):
        return text
    return f"http://{text}" if _BARE_ADDRESS.fullmatch(text) and not os.path.lexists(source) else None


def _refuse(given: dict[str, Any], keys: Sequence[str], reason: str) -> None:
    for key in given.keys() & keys:
        raise InferplanError(f"{setting(key)} {reason}", argument=key)


def _path(source: object) -> str | None:
    if isinstance(source, Uploaded):
        return source.path
    return os.fspath(source) if isinstance(source, str | os.PathLike) else None


def _stated(matchers: Sequence[Matcher], window_s: float | None) -> dict[str, Any]:
    return {"labels": ",".join(map(str, matchers)), "window": window_s and f"{window_s:.15g}s"}


def _file(source: object, key: str) -> Dump:
    if _address(source):
        raise InferplanError(f"{setting(key)} must be a file, not an address", argument=key)
    try:
        if isinstance(source, Uploaded):
            return dumps.parse(files.decode(source.data, source.name, limit_mib=_LIMIT_MIB), source.name)
        if not isinstance(source, str | os.PathLike):
            raise InferplanError(f"{setting(key)} must be a path or an address, not {checks.quoted(source)}")
        text, path = files.read_text(source, limit_mib=_LIMIT_MIB), Path(source).expanduser()
        return replace(dumps.parse(text, path.name), saved_s=path.stat().st_mtime if path.is_file() else None)
    except InferplanError as error:
        raise InferplanError(embed(error), argument=key) from None


def _from_address(
    address: str, given: dict[str, Any], matchers: tuple[Matcher, ...], window_s: float | None
) -> Metered:
    from inferplan.workloads.metrics import fetch, prometheus

    timeout_s = settings.checked("timeout_s", given.get("timeout_s", settings.SETTINGS["timeout_s"].default))
    client = fetch.Client.of(address, given.get("token_env"), timeout_s)
    if not client.address.rstrip("/").endswith("/metrics"):
        client = replace(client, address=client.address.rstrip("/"))
        if prometheus.is_prometheus(client):
            _refuse(given, ("before",), f"is for a dump; Prometheus takes {setting('window')} and {setting('end')}")
            return _from_prometheus(client, given, matchers, window_s or _USUAL_RANGE_S)
        client = replace(client, address=client.address.removesuffix("/v1") + "/metrics")
    _refuse(given, ("end",), f"is for Prometheus, and {client.address} keeps no history")
    before = _file(given["before"], "before") if "before" in given else None
    if before is None and window_s:
        if window_s > _LONGEST_WATCH_S:
            message = f"{client.address} keeps no history, and is watched for at most 1h; give Prometheus's address"
            raise InferplanError(message, argument="window")
        before = _scrape(client, "the first scrape")
        time.sleep(window_s)
        window_s = None
    return _from_dumps(before, _scrape(client, client.address), matchers, window_s)


def _scrape(client: "Client", name: str) -> Dump:
    reply, time_s = client.get(), time.time()
    if reply.status != 200:
        raise client.failure(f"answers HTTP {reply.status}: it has {dumps.NO_SERIES}")
    try:
        dump = dumps.parse(files.decode(reply.body, client.address, limit_mib=_LIMIT_MIB), client.address)
    except InferplanError as error:
        raise InferplanError(client.quoted(str(error)), argument="metrics") from None
    return replace(dump, name=name, time_s=time_s)


def _from_prometheus(
    client: "Client", given: dict[str, Any], matchers: tuple[Matcher, ...], window_s: float
) -> Metered:
    from inferplan.workloads.metrics.history import history_of
    from inferplan.workloads.metrics.prometheus import Prometheus

    end_s = times.unix_time_of(given["end"]) if "end" in given else round(time.time(), 3)
    try:
        traffic = history_of(*Prometheus.of_one_deployment(client, matchers, end_s - window_s, end_s))
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError):
        raise client.failure("answers a query in another form than Prometheus does") from None
    stated = {"metrics": client.address, **given, **_stated(matchers, window_s), "end": f"{end_s:.15g}"}
    return replace(traffic, read_with={key: value for key, value in stated.items() if value})


def _from_dumps(before: Dump | None, after: Dump, matchers: Sequence[Matcher], window_s: float | None) -> Metered:
    after = dumps.picked(after, matchers)
    doubts: list[Note] = []
    if before is None:
        period = dumps.since_start(after, window_s)
    else:
        period, doubts = dumps.between(dumps.picked(before, matchers), after, window_s)
    traffic = traffic_of(after.name, period)
    if traffic.rate is not None:
        doubts.append(_mean_only(period))
    return replace(
        traffic,
        rate_words="as a mean since the server started" if period.is_lifetime else f"as a mean over {_lasting(period)}",
        is_lifetime=period.is_lifetime,
        notes=tuple(notes_on(traffic, period)),
        warnings=tuple(doubts),
    )


def _lasting(period: Period) -> str:
    return times.lasting(period.duration_s or 0)


def _mean_only(period: Period) -> Note:
    since = f"the {_lasting(period)} since the server started, with its warm-up and idle time"
    span = since if period.is_lifetime else _lasting(period)
    return Note(
        "metrics_mean_rate",
        f"The metrics give only a mean rate, over {span}. A busier time has less headroom: "
        f"give its {setting('rate')}, or a Prometheus server.",
    )
