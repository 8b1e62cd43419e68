"""Read benchmark reports and start-up logs, telling the tools apart by what the file holds."""

import json
import re
from collections.abc import Iterator
from typing import Any

from inferplan import files
from inferplan.calibration.reports import aiperf, bench_serve, guidellm, llama_cpp, startup
from inferplan.calibration.reports.report import LocalRun, Report, ServingRun, Setup
from inferplan.calibration.reports.tables import find_tables
from inferplan.errors import InferplanError

__all__ = ["LocalRun", "Report", "ServingRun", "Setup", "read_report"]

_LIMIT_MIB = 512
_COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_JSON_START = re.compile(r'\{\s*"|\[\s*\{\s*"')
_JSON_LINE = re.compile(rf"^(?={_JSON_START.pattern})", re.MULTILINE)
_JSON_NEXT = re.compile(rf"\s*+(?={_JSON_START.pattern})")
_JSON_READERS = (
    (bench_serve.is_record, bench_serve.read_json),
    (guidellm.is_record, guidellm.read_json),
    (aiperf.is_summary, aiperf.read_summaries),
    (aiperf.is_request, aiperf.read_requests),
    (llama_cpp.is_record, llama_cpp.read_json),
)
_KNOWN = (
    "it is no report of vllm bench serve, SGLang, GuideLLM, AIPerf, GenAI-Perf, llama-bench or llama-batched-bench, "
    "and no start-up log of vLLM or SGLang"
)
# Files that these tools also write, and what to give in their place.
_NEAR_MISSES = {
    r"(?i)guidellm|generative_benchmark|Benchmarks Stats|Run Id,": "of GuideLLM's files, give benchmarks.json",
    r"(?m)^(vllm|sglang):\w+[{ ]": "it is a dump of metrics; give it with --metrics, or as Workload.from_metrics(...)",
    r'"experiments"\s*:': "of GenAI-Perf's files, give the one whose name ends in _genai_perf.json",
    r"INSERT INTO (llama_bench|test)\b": "run llama-bench with -o json in place of -o sql",
    r"Namespace\(|Starting main benchmark run": "the benchmark's output ends before its results",
}


def read_report(path: files.PathLike) -> Report:
    """The runs and the set-up in a benchmark's report or a server's start-up log. Raises if it has nothing usable."""
    text = _COLOUR.sub("", files.read_text(path, limit_mib=_LIMIT_MIB)).replace("\xa0", " ")
    try:
        report = None if _JSON_NEXT.match(text) else _from_text(text)
        report = report or _from_json(text)
        if report is None:
            raise InferplanError(_why_not(text))
    except InferplanError as error:
        raise InferplanError(f"{path}: {error}") from None
    return report


def _from_text(text: str) -> Report | None:
    if bench_serve.TITLE in text:
        return bench_serve.read_console(text)
    tables = find_tables(text)
    if any(map(llama_cpp.is_table, tables)):
        return llama_cpp.read_tables(tables)
    if any(map(aiperf.is_table, tables)):
        return aiperf.read_tables(tables)
    return startup.read(text) if startup.has_pool(text) else None


def _from_json(text: str) -> Report | None:
    items = (item for value in _json_values(text) for item in (value if isinstance(value, list) else [value]))
    records = [item for item in items if isinstance(item, dict)]
    readers = [(is_its, read) for is_its, read in _JSON_READERS if any(map(is_its, records))]
    if len(readers) > 1:
        raise InferplanError("it mixes the reports of several tools; give them as separate files")
    if not readers:
        # A server can be told to log in JSON, a message to a line.
        return startup.read(text) if startup.has_pool(text) else None
    is_its, read = readers[0]
    return read([record for record in records if is_its(record)])


def _json_values(text: str) -> Iterator[Any]:
    """Each JSON value, whether one follows another directly or a tool's log lines lie between them."""
    decoder, end = json.JSONDecoder(), 0
    while start := _JSON_NEXT.match(text, end) or _JSON_LINE.search(text, end):
        try:
            value, end = decoder.raw_decode(text, start.end())
        except json.JSONDecodeError as error:
            raise InferplanError(f"line {error.lineno} is cut short or is not valid JSON ({error.msg})") from None
        except (RecursionError, ValueError):
            raise InferplanError("its JSON is nested too deeply or holds a number with too many digits") from None
        yield value


def _why_not(text: str) -> str:
    if not text.strip():
        return "the file is empty"
    if startup.has_start(text):
        return "the log ends before the server sizes its KV cache"
    return next((advice for pattern, advice in _NEAR_MISSES.items() if re.search(pattern, text)), _KNOWN)
