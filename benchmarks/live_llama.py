"""Calibrate on a real llama.cpp on this CPU, then predict llama-server under Poisson load, and measure it.

Calibration sees only llama-bench and llama-batched-bench. The server then gets the very requests that were simulated,
at three shares of its predicted capacity. Keep the machine quiet: it takes about ten minutes.

Usage: python benchmarks/live_llama.py LLAMA_CPP_BIN_FOLDER MODEL.gguf
"""

import asyncio
import json
import random
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np

from inferplan import Deployment, Workload, calibrate, files, load_model, simulate

RESULT = Path(__file__).with_name("results") / "live_llama.json"
# Prompts are 48 tokens or more: a CPU build with BLAS is several times slower below 32, which is not modelled.
THREADS, SLOTS, INPUT_TOKENS, OUTPUT_TOKENS, REQUESTS = "1", 4, 96, 16, 40
LOADS = (0.35, 0.6, 0.8)


def calibrated(programs, gguf, folder):
    common = ["-m", gguf, "-t", THREADS]
    commands = {
        "bench.json": ["llama-bench", "-p", "48,144", "-n", "16", "-r", "2", "-o", "json"],
        "batched.md": ["llama-batched-bench", "-c", "1024", "-npp", "96", "-ntg", "16", "-npl", "1,1,2,4"],
    }
    for name, (program, *flags) in commands.items():
        ran = subprocess.run([programs / program, *common, *flags], capture_output=True, check=True)
        (folder / name).write_bytes(ran.stdout)
    return calibrate([folder / name for name in commands], model=gguf, hardware="this", engine="llama.cpp")


@contextmanager
def server(programs, gguf):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    flags = ["-m", gguf, "-t", THREADS, "-c", "1024", "-np", str(SLOTS), "--host", "127.0.0.1", "--port", str(port)]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    # One pool for all slots, as inferplan's launch command sets it.
    process = subprocess.Popen([programs / "llama-server", *flags, "--kv-unified", "--cache-ram", "0"], **quiet)
    try:
        transport = httpx.HTTPTransport(retries=8)
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", transport=transport, trust_env=False) as client:
            for _ in range(120):
                if client.get("/health").is_success:
                    break
                time.sleep(0.5)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.terminate()
        process.wait()


async def one_request(client, request, prompt):
    await asyncio.sleep(request.arrival_s)
    body = {"prompt": prompt, "n_predict": request.output_tokens, "ignore_eos": True, "cache_prompt": False}
    sent, times = time.perf_counter(), []
    async with client.stream("POST", "/completion", json=body | {"stream": True, "temperature": 0}) as response:
        response.raise_for_status()
        times = [time.perf_counter() async for line in response.aiter_lines() if line.startswith("data:")]
    return 1000 * (times[0] - sent), 1000 * (times[-1] - times[0]) / (request.output_tokens - 1)


async def measure(url, workload):
    draw = random.Random(workload.seed)
    async with httpx.AsyncClient(base_url=url, timeout=300, trust_env=False) as client:
        sending = (
            one_request(client, request, [draw.randrange(1000, 20_000) for _ in range(request.input_tokens)])
            for request in workload.generate()
        )
        return dict(zip(("ttft_ms", "tpot_ms"), np.array(await asyncio.gather(*sending)).T, strict=True))


def compared(deployment, url, workload):
    predicted, measured = simulate(deployment, workload), asyncio.run(measure(url, workload))
    row = {"rate": workload.rate}
    for metric, values in measured.items():
        ours = getattr(predicted, metric)
        row[metric] = {
            "mean": [round(ours.mean, 1), round(float(values.mean()), 1)],
            "p90": [round(ours.p90, 1), round(float(np.percentile(values, 90)), 1)],
        }
    print("[predicted, measured]:", row, flush=True)
    return row


def main(programs, gguf):
    full, rows = Workload(INPUT_TOKENS, OUTPUT_TOKENS, users=2 * SLOTS, requests=200, spread=0.5), []
    for load in LOADS:
        # A shared machine's speed drifts from minute to minute, so each rate has its own calibration.
        with tempfile.TemporaryDirectory() as folder:
            calibration = calibrated(programs, gguf, Path(folder))
        deployment = Deployment(gguf, "this", max_num_seqs=SLOTS, reuse="off", profile=calibration.profile)
        rate = round(load * simulate(deployment, full).requests_per_s, 2)
        with server(programs, gguf) as url:
            rows.append({"load": load} | compared(deployment, url, full.with_load(rate=rate, requests=REQUESTS)))
    setup = {
        "model": load_model(gguf).name,
        "hardware": deployment.hardware.title,
        "engine_version": calibration.deployment.engine_version,
        "calibration_runs": len(calibration.runs),
        "threads": int(THREADS),
        "slots": SLOTS,
        "input_tokens": INPUT_TOKENS,
        "output_tokens": OUTPUT_TOKENS,
        "requests": REQUESTS,
    }
    files.write_text(RESULT, json.dumps(setup | {"rates": rows}) + "\n")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2])
