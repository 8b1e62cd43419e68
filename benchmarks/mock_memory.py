"""Whether the mock's memory stays flat over 100,000 requests.

    python benchmarks/mock_memory.py

Each prompt is new, so the prefix cache and the journal fill and then turn over. The requests take turns among both
APIs, streamed and not, and one in 50 hangs up. The first fifth of the run is the warm-up. Linux only.
"""

import asyncio
import sys
import time
from collections.abc import Iterator

from mock_process import Mock, connect, machine, mock

REQUESTS, READINGS, CONNECTIONS = 100_000, 10, 16
MOST_GROWTH_MIB = 2
PATHS = ("/v1/chat/completions", "/v1/messages")


async def client(server: Mock, numbers: Iterator[int]) -> None:
    async with connect(server) as connection:
        for number in numbers:
            messages = [{"role": "user", "content": f"{number}" + " word" * 100}]
            body = {"messages": messages, "max_tokens": 8, "stream": number % 4 < 2}
            if number % 50:
                async for _ in connection.post(PATHS[number % 2], body):
                    pass
            else:
                async with connect(server) as brief:
                    await anext(brief.post(PATHS[0], body | {"max_tokens": 600, "ignore_eos": True, "stream": True}))


async def send(server: Mock, numbers: Iterator[int]) -> None:
    await asyncio.gather(*(client(server, numbers) for _ in range(CONNECTIONS)))


def main() -> int:
    print(machine())
    step, sizes = REQUESTS // READINGS, []
    with mock("--on", "h100", "--speed", "inf") as server:
        start_s = time.perf_counter()
        for first in range(0, REQUESTS, step):
            asyncio.run(send(server, iter(range(first, first + step))))
            sizes.append(server.resident_mib())
            print(f"{first + step:>8,} requests  {sizes[-1]:6.1f} MiB", flush=True)
        seconds = time.perf_counter() - start_s
        served = server.metric("vllm:request_success_total")
        print(f"{served:,.0f} served in {seconds:.0f} s, {served / server.cpu_s():,.0f} a CPU second")
        print(f"log: {server.log() or 'empty'}")
    growth_mib = sizes[-1] - sizes[1]
    print(f"Growth after the warm-up: {growth_mib:.1f} MiB, of {MOST_GROWTH_MIB} allowed.")
    return 0 if growth_mib <= MOST_GROWTH_MIB and served == REQUESTS else 1


if __name__ == "__main__":
    sys.exit(main())
