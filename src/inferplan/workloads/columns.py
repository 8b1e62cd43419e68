"""Which column of a request log holds what."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from inferplan import checks
from inferplan.errors import InferplanError
from inferplan.notes import setting

ColumnNames = Mapping[str, str] | str | None

TIME_UNITS_S = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_UNIT_WORDS = {
    "ns": "ns nano nanos nanosecond nanoseconds",
    "us": "us \u03bcs usec micros microsecond microseconds",
    "ms": "ms msec millis millisecond milliseconds",
    "s": "s sec secs second seconds",
    "min": "min mins minute minutes",
    "h": "h hr hour hours",
    "d": "d day days",
}
UNIT_OF_WORD = {word: unit for unit, words in _UNIT_WORDS.items() for word in words.split()}
_FILLER = {"in", "unix", "epoch", "utc", "iso"}
_COUNTING = {"num", "n", "number", "of", "count", "total"}  # total_time is a duration, and doc_count no list of ids

_DURATIONS = {
    "latency": "latency e2e e2elatency endtoendlatency totallatency requestlatency duration requestduration "
    "totalduration responsetime totaltime elapsed elapsedtime",
    "ttft": "ttft timetofirsttoken firsttokenlatency",
    "queue": "queue queuetime timeinqueue",
}

# For each role, tiers of names without their separators. A name in an earlier tier wins; two in one tier are a doubt.
_NAMES = {
    "time": (
        "arrival arrivaltime arrivalat arrivedat arrivaltimestamp receivedat",
        "start starttime startedat starttimestamp requeststart sentat",
        "timestamp ts",
        "created createdat createtime datetime",
        "requestedat requesttimestamp loggedat eventtime timegenerated",
        "time t offset",
    ),
    "date": ("date",),
    "input": (
        "inputtokens prompttokens contexttokens requesttokens prefilltokens inputlength promptlength inputlen "
        "promptlen inputtoken prompttoken tokensin intokens tokensprompt isl inputsequencelength prompteval",
        "input prompt",
    ),
    "output": (
        "outputtokens completiontokens generatedtokens responsetokens decodetokens outputlength completionlength "
        "responselength outputlen outputtoken completiontoken candidatestoken tokensout outtokens tokenscompletion "
        "osl outputsequencelength",
        "output completion eval",
    ),
    "session": ("session sessionid", "conversation conversationid", "chatid threadid"),
    "documents": ("documents documentids documentid docs docids docid", "passageids chunkids"),
    "document_tokens": ("documenttokens documentlengths doctokens doclengths passagetokens chunktokens",),
    "blocks": ("hashids blockhashes blockids",),
    "cached": (
        "cachedtokens cachedinputtokens cachedprompttokens inputcachedtokens inputtokenscached numcachedtokens "
        "tokenscached promptcachehittokens cachehittokens cachedcontenttokencount",
        "cachereadinputtokens cachereadtokens cachereadinputtokencount inputtokendetailscacheread tokenscacheread "
        "usagecacheread",
    ),
    "model": ("model modelname", "modelid modelversion", "modelgroup"),
    "status": ("status statuscode httpstatus httpstatuscode responsecode",),
    "id": ("messageid responseid completionid", "requestid reqid", "id"),
    "requests": (
        "nummodelrequests numrequests nrequests numberofrequests requestcount requestscount totalrequests apirequests "
        "requests invocations",
        "calls numcalls callcount count",
    ),
    "end": ("end endtime endedat endtimestamp finishedat finishtime completedat",),
    "first_token": ("completionstarttime firsttokenat",),
    **{
        f"{role}_{unit}": (" ".join(stem + word for stem in stems.split() for word in _UNIT_WORDS[unit].split()),)
        for role, stems in _DURATIONS.items()
        for unit in ("ms", "s")
    },
}
_SHOWN_ROLES = (*_NAMES,)
_NAMES |= {
    "cache_written": (
        "cachecreationinputtokens cachecreationtokens cachewriteinputtokens cachewritetokens cachewriteinputtokencount "
        "inputtokendetailscachecreation tokenscachewrite usagecachewrite",
    ),
    "reasoning": (
        "reasoningtokens reasoningoutputtokens thinkingtokens thoughtstokencount outputtokendetailsreasoning",
    ),
    "tool_input": ("tooluseprompttokencount",),
    "total": ("totaltokens totaltokencount",),
    "error": ("error errorcode errormessage errortype iserror isapierrormessage failed",),
    "success": ("success succeeded ok",),
    "latency": ("latency e2e e2elatency",),  # these two have no unit
    "ttft": ("ttft timetofirsttoken",),
}
_ROLE_OF_NAME = {
    name: (role, tier) for role, tiers in _NAMES.items() for tier, names in enumerate(tiers) for name in names.split()
}
REQUIRED = ("input", "output")
NO_COLUMN = "none"  # as a user's name for a column: do without it
MOST_SUMMED = 10**12  # tokens, in a row that stands for many requests
# Two columns for one of these are a doubt. For any other, the first is taken.
_ONE_OF_A_KIND = ("time", "date", *REQUIRED, "session", "documents", "document_tokens", "blocks")
_REPORT_NAMES = {
    *("requestthroughput", "numprompts", "meanttftms", "medianttftms", "p99ttftms", "avgts", "benchmarks"),
    *("servingbenchmarkresult", "resultsnumcompletedrequests", "nkvmax", "nubatch", "sppts"),
}


def words(header: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).casefold())


def squashed(header: str) -> str:
    return "".join(words(header))


def unit_in(header: str) -> str | None:
    """The time unit that ends a header such as `arrival_ms` or `Time (s)`."""
    parts = words(header)
    return UNIT_OF_WORD.get(parts[-1]) if len(parts) > 1 else None


def may_hold_text(header: str) -> bool:
    """Whether a column of tokens has a name, such as `input`, that other logs use for the words themselves."""
    role, tier = _role_of(header)
    return role in REQUIRED and tier > 0


def is_vague_time(header: str) -> bool:
    """`time` or `time_ms`, which may be how long a request took."""
    return _role_of(header) == ("time", len(_NAMES["time"]) - 1)


def same_kind_of_time(header: str, other: str) -> bool:
    return (_role_of(header), unit_in(header)) == (_role_of(other), unit_in(other))


def names_an_answer(header: str) -> bool:
    """Whether a column of ids holds those that a provider gives its answers."""
    return _role_of(header) == ("id", 0)


def refuse_a_report(headers: Iterable[str], name: str) -> None:
    if not _REPORT_NAMES.isdisjoint(squashed(name) for header in headers for name in header[:200].split(".")[:2]):
        raise InferplanError(f"{name} is a benchmark report, not a log of requests; 'inferplan calibrate' reads those")


def parse(columns: ColumnNames) -> dict[str, str]:
    """The user's own names for columns, from a mapping or from `input=prompt_size,time=sent`."""
    if isinstance(columns, str):
        pairs = [pair.partition("=")[::2] for pair in columns.split(",") if pair.strip()]
    elif isinstance(columns, Mapping) or columns is None:
        pairs = list((columns or {}).items())
    else:
        pairs = [("", "")]
    named = {}
    for key, header in pairs:
        role = str(key).strip() if str(key).strip() in _NAMES else _known(str(key))[0]
        if role is None or not isinstance(header, str) or not header.strip():
            raise InferplanError(
                f"{setting('columns')} takes pairs such as input=prompt_size, for {', '.join(_SHOWN_ROLES)}, "
                f"not {checks.quoted(columns)}",
                argument="columns",
            )
        named[role] = header.strip()
    return named


def spelled(columns: ColumnNames) -> str:
    """The user's own names for columns, as the flag takes them."""
    return ",".join(f"{role}={header}" for role, header in parse(columns).items())


def candidates(headers: Sequence[str], named: Mapping[str, str]) -> dict[str, list[int]]:
    """For each role that has a column, the places of the columns that fit it best."""
    ranked: dict[str, dict[tuple[int, int], list[int]]] = {}
    for place, header in enumerate(headers):
        leaf = header.rpartition(".")[2]  # usage.prompt_tokens
        claims = [
            (role, (int(header.strip() != name), 0))
            for role, name in named.items()
            if header.strip() == name or (squashed(name) and squashed(name) in (squashed(header), squashed(leaf)))
        ]
        known, tier = _role_of(header)
        if not claims and known is not None and known not in named:
            claims = [(known, (tier, header.count(".")))]
        for role, rank in claims:
            ranked.setdefault(role, {}).setdefault(rank, []).append(place)
    return {role: ranks[min(ranks)] for role, ranks in ranked.items()}


def match(headers: Sequence[str], named: Mapping[str, str], where: str) -> dict[str, int]:
    """The place of each role's column, for the roles that have one."""
    found = candidates(headers, named)
    for role, places in found.items():
        # start_time and start_time_iso are one time, written twice.
        spellings = {tuple(word for word in words(headers[place]) if word != "iso") for place in places}
        is_twice = len(places) == 2 and len(spellings) == 1 and len({squashed(headers[each]) for each in places}) == 2
        if len(places) > 1 and role in _ONE_OF_A_KIND and not is_twice:
            first, second = (checks.quoted(headers[place].strip()) for place in places[:2])
            raise InferplanError(
                f"{where}: both {first} and {second} could be the {role} column; choose with {setting('columns')}, "
                f"as {role}=NAME",
                argument="columns",
            )
    return {role: places[0] for role, places in found.items()}


def missing(role: str, headers: Sequence[str], named: Mapping[str, str], where: str) -> InferplanError:
    if headers and re.match(r"(# (HELP|TYPE) )?(vllm:|sglang[:_]|python_gc_)", headers[0]):
        return InferplanError(f"{where}: these are a server's metrics, not a log; give them as {setting('metrics')}")
    shown = ", ".join(checks.quoted(header.strip()) for header in headers[:8]) + (", ..." if len(headers) > 8 else "")
    if role in named:
        return InferplanError(f"{where}: no column {checks.quoted(named[role])} among {shown}", argument="columns")
    advice = f"name it with {setting('columns')}, as {role}=NAME"
    return InferplanError(f"{where}: no column of {role} tokens among {shown or 'none'}; {advice}", argument="columns")


@lru_cache(maxsize=4096)
def _role_of(header: str) -> tuple[str | None, int]:
    """By the whole of a nested name, by its last two parts, as in `message.id`, or by its last."""
    path = header.split(".")
    for name in (header, ".".join(path[-2:])):
        if (known := _known(name))[0] is not None:
            return known
    role, tier = _known(path[-1])
    # A user has an id too, and a list a count.
    return (None, 0) if role in ("requests", "end") or squashed(path[-1]) == "id" else (role, tier)


def _known(header: str) -> tuple[str | None, int]:
    parts = words(header[:200])
    for spelling in (parts, [part for part in parts if part not in _FILLER]):
        if "".join(spelling) in _ROLE_OF_NAME:
            return _ROLE_OF_NAME["".join(spelling)]
    role, tier = _ROLE_OF_NAME.get("".join(part for part in parts[:-1] if part not in _FILLER), (None, 0))
    if role in ("time", "end", "first_token") and unit_in(header):
        return role, tier
    role, tier = _ROLE_OF_NAME.get("".join(part for part in parts if part not in _FILLER | _COUNTING), (None, 0))
    return (role, tier) if role in REQUIRED else (None, 0)
