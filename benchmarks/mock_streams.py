"""Whether the mock holds 128 streams at 40 tok/s on one core, and whether it owns up when it cannot keep pace.

    python benchmarks/mock_streams.py

The speed is chosen so that `simulate` gives each stream 40 tok/s. The server is pinned to one core. Linux only.
"""

import asyncio
import sys
import time
from statistics import mean

from mock_process import MODEL, Mock, connect, machine, mock

from inferplan import Deployment, Workload, simulate

STREAMS, TOK_S, INPUT_TOKENS, OUTPUT_TOKENS = 128, 40, 64, 800
OVERLOAD = 50  # times that speed


async def stream_tok_s(server: Mock, number: int) -> float:
    words = f"{number}" + " word" * (INPUT_TOKENS - 9)
    body = {"messages": [{"role": "user", "content": words}], "max_tokens": OUTPUT_TOKENS, "ignore_eos": True}
    async with connect(server) as connection:
        times = [time.perf_counter() async for _ in connection.post("/v1/chat/completions", body | {"stream": True})]
    return (OUTPUT_TOKENS - 1) / max(times[-1] - times[0], 1e-9)


async def all_streams(server: Mock) -> list[float]:
    return await asyncio.gather(*(stream_tok_s(server, number) for number in range(STREAMS)))


def trial(speed: float) -> tuple[list[float], float, str]:
    with mock("--on", "h100", "--speed", str(speed), one_core=True) as server:
        cpu_s, start_s = server.cpu_s(), time.perf_counter()
        rates = asyncio.run(all_streams(server))
        core = (server.cpu_s() - cpu_s) / (time.perf_counter() - start_s)
        late = server.metric("inferplan:mock_late_tokens_total") / (STREAMS * OUTPUT_TOKENS)
        print(f"  each stream: mean {mean(rates):.1f} tok/s, slowest {min(rates):.1f}; {core:.0%} of a core")
        print(f"  late tokens, by /metrics: {late:.2%}\n  log: {server.log() or 'empty'}")
        return rates, late, server.log()


def main() -> int:
    job = Workload(INPUT_TOKENS, OUTPUT_TOKENS, users=STREAMS, requests=STREAMS)
    speed = TOK_S * simulate(Deployment(MODEL, "h100"), job).tpot_ms.mean / 1000
    print(f"{machine()}\n{STREAMS} streams at {TOK_S} tok/s:")
    rates, late, _ = trial(speed)
    holds = mean(rates) >= 0.99 * TOK_S and late < 0.01
    print(f"{STREAMS} streams at {TOK_S * OVERLOAD:,} tok/s:")
    _, late, log = trial(speed * OVERLOAD)
    owns_up = late > 0 and "cannot keep pace" in log
    print(f"Holds the pace: {'yes' if holds else 'NO'}. Says when it cannot: {'yes' if owns_up else 'NO'}.")
    return 0 if holds and owns_up else 1


if __name__ == "__main__":
    sys.exit(main())
