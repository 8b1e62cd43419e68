"""CPU time and peak memory to read a log of a million rows and draw its requests, and one of a tenth as many.

    python benchmarks/log_scale.py [FORMAT ...]

Each reading has a process of its own, and is charged for what it adds to the imports. Needs Linux or macOS.
"""

import argparse
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

ROWS = 1_000_000
MOST_GROWTH = 15  # for ten times the rows. Quadratic growth would be 100
START_S = 1_772_442_000


def csv_chats(rows: int) -> Iterator[str]:
    """One chat of half the rows, among chats of five turns."""
    yield "timestamp,status,session,prompt_tokens,completion_tokens"
    for row in range(rows):
        chat, turn = ("long", row // 2) if row % 2 else (row // 10, row % 10)
        yield f"{START_S + row / 10},200,{chat},{500 + 20 * turn},10"


def openai(rows: int) -> Iterator[str]:
    for row in range(rows):
        usage = {"prompt_tokens": 2000 + row % 999, "completion_tokens": 1 + row % 300}
        usage_or_failure = usage | {"prompt_tokens_details": {"cached_tokens": 1024}} if row % 100 else None
        head = {"id": f"chatcmpl-{row:024}", "created": START_S + row // 10, "model": "a"}
        yield json.dumps(head | {"usage": usage_or_failure})


def claude_code(rows: int) -> Iterator[str]:
    """Two rows for each request."""
    for row in range(rows):
        usage = {"input_tokens": 4, "cache_read_input_tokens": 9000 + row // 2 % 999, "output_tokens": 1 + row % 300}
        at = datetime.fromtimestamp(START_S + row, UTC).isoformat()
        head = {"parentUuid": None, "sessionId": f"s{row // 400}", "type": "assistant", "timestamp": at}
        yield json.dumps(head | {"message": {"id": f"m{row // 2}", "model": "a", "usage": usage}})


def otlp(rows: int) -> Iterator[str]:
    """Two spans for each request, the inner one first, and a hundred spans to a line."""

    def span(row: int) -> dict[str, object]:
        counts = {"gen_ai.usage.input_tokens": 2000 + row // 2 % 999, "gen_ai.usage.output_tokens": 100}
        ids = {"traceId": f"t{row // 2}", "spanId": f"s{row}", "parentSpanId": "" if row % 2 else f"s{row + 1}"}
        times = {"startTimeUnixNano": (START_S + row) * 10**9, "endTimeUnixNano": (START_S + row + 2) * 10**9}
        return ids | times | {"attributes": [{"key": key, "value": {"intValue": n}} for key, n in counts.items()]}

    for first in range(0, rows, 100):
        yield json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": list(map(span, range(first, first + 100)))}]}]})


FORMATS = {write.__name__: write for write in (csv_chats, openai, claude_code, otlp)}


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def measure(path: Path) -> tuple[int, float, float]:
    from inferplan import Workload

    Workload.from_trace_data(b"input,output\n5,5", "imports").generate()
    began_s, began_mb = time.process_time(), peak_mb()
    requests = Workload.from_trace(path).generate()
    return len(requests), time.process_time() - began_s, peak_mb() - began_mb


def measure_alone(name: str, rows: int) -> tuple[int, float, float]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log")
        with path.open("w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in FORMATS[name](rows))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(measure, path).result()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("formats", nargs="*", metavar="FORMAT", help=", ".join(FORMATS))
    names = parser.parse_args().formats or list(FORMATS)
    if unknown := set(names) - FORMATS.keys():
        parser.error(f"unknown format {unknown.pop()}")
    is_linear = True
    for name in names:
        (_, small_s, small_mb), (requests, cpu_s, mb) = (measure_alone(name, rows) for rows in (ROWS // 10, ROWS))
        print(
            f"{name:12}{requests:10,} requests{cpu_s:6.1f} CPU s{mb:7,.0f} MB; "
            f"{cpu_s / small_s:.1f} and {mb / small_mb:.1f} times a tenth's",
            flush=True,
        )
        is_linear &= max(cpu_s / small_s, mb / small_mb) <= MOST_GROWTH
    return 0 if is_linear else 1


if __name__ == "__main__":
    sys.exit(main())
