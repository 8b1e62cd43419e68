"""The mock as GuideLLM measures it, beside what `simulate` says, at 1, 8 and 64 streams.

    python benchmarks/mock_guidellm.py GUIDELLM TOKENIZER OUT

GUIDELLM is the `guidellm` program (0.8), best installed apart. TOKENIZER is a folder with any tokenizer, which GuideLLM
needs to write its prompts. The reports are kept in the folder OUT, and `inferplan calibrate` is run on them.

The verdict is by `simulate`, given as many users, the lengths that GuideLLM sent, and its median pause between an
answer and the next request. A second line replays the requests at the times that they were sent. Answers vary in
length, since equal ones keep the users in waves, whose mean TTFT swings with the client's jitter.

The client needs a core of its own: whatever time it loses counts as the server's. What inferplan and vLLM call TPOT,
the mean gap after the first token, GuideLLM calls inter-token latency.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import mean, median

from mock_process import MODEL, machine, mock

from inferplan import Deployment, Workload, cli
from inferplan.answers.simulate import Simulation, run_simulation
from inferplan.workloads import Request

INPUT_TOKENS, OUTPUT_TOKENS = 512, 128
REQUESTS = {1: 10, 8: 80, 64: 384}
TEMPLATE_TOKENS = 8  # that the mock counts around one message


def run_guidellm(arguments: argparse.Namespace, streams: int, report: Path) -> float:
    """Returns the share of its tokens that the mock sent late. Each run has a new server, and so an empty cache."""
    low, high = (round(OUTPUT_TOKENS * (1 + side * arguments.spread)) for side in (-1, 1))
    answers = f"output_tokens={OUTPUT_TOKENS},output_tokens_min={low},output_tokens_max={high}"
    with mock("--on", arguments.on) as server:
        command = [
            *(arguments.guidellm, "run", "--disable-console-interactive"),
            *("--backend", f"kind=openai_http,target={server.url}"),
            *("--tokenizer", f"kind=huggingface_auto,model={arguments.tokenizer}"),
            *("--profile", f"kind=concurrent,streams={streams}"),
            *("--constraint", f"kind=max_requests,count={REQUESTS[streams]}"),
            *("--data", f"kind=synthetic_text,prompt_tokens={INPUT_TOKENS},{answers}"),
            *("--output", f"kind=json,path={report}"),
        ]
        # GuideLLM would start ten workers, and leave the server no core.
        workers = max(1, min(10, (os.cpu_count() or 2) - 1))
        environment = os.environ | {"HF_HUB_OFFLINE": "1", "GUIDELLM__MAX_WORKER_PROCESSES": str(workers)}
        done = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", check=False)
        if done.returncode:
            sys.exit(done.stdout[-2000:] + done.stderr[-2000:])
        return server.metric("inferplan:mock_late_tokens_total") / server.metric("vllm:generation_tokens_total")


def compare(hardware: str, streams: int, report: Path, late: float) -> bool:
    rows = json.loads(report.read_text(encoding="utf-8"))["benchmarks"][0]["requests"]["successful"]
    rows.sort(key=lambda row: row["request_start_time"])
    ttft_ms, tpot_ms, counted = (
        mean(row[key] for row in rows) for key in ("time_to_first_token_ms", "inter_token_latency_ms", "prompt_tokens")
    )
    starts_s = [row["request_start_time"] for row in rows]
    ends_s = sorted(row["request_end_time"] for row in rows)
    pause_s = max(0.0, median(start_s - end_s for start_s, end_s in zip(starts_s[streams:], ends_s, strict=False)))
    sent = [
        Request(start_s - starts_s[0], row["prompt_tokens"], row["output_tokens"])
        for start_s, row in zip(starts_s, rows, strict=True)
    ]
    deployment, longest = Deployment(MODEL, hardware), (2 * INPUT_TOKENS, 2 * OUTPUT_TOKENS)
    users = Workload(*longest, users=streams, requests=len(sent), think_s=pause_s)
    expected = run_simulation(deployment, users, requests=[request._replace(arrival_s=0.0) for request in sent])
    replayed = run_simulation(deployment, Workload(*longest, requests=len(sent)), requests=sent)

    def errors(run: Simulation) -> str:
        return (
            f"TPOT {run.tpot_ms.mean:.2f} ms ({tpot_ms / run.tpot_ms.mean - 1:+.1%}), "
            f"TTFT {run.ttft_ms.mean:.1f} ms ({ttft_ms / run.ttft_ms.mean - 1:+.1%})"
        )

    met = (
        len(rows) >= 0.9 * REQUESTS[streams]  # GuideLLM can end its report before the last few are in
        and abs(tpot_ms / expected.tpot_ms.mean - 1) <= 0.05
        and abs(ttft_ms - expected.ttft_ms.mean) <= max(15, 0.1 * expected.ttft_ms.mean)
    )
    print(
        f"{streams} at once: {'met' if met else 'MISSED'}\n"
        f"  GuideLLM   TPOT {tpot_ms:.2f} ms, TTFT {ttft_ms:.1f} ms; a pause of {pause_s * 1000:.1f} ms\n"
        f"  simulate   {errors(expected)}\n"
        f"  replayed   {errors(replayed)}\n"
        f"  {len(rows)} requests; {counted - TEMPLATE_TOKENS:.1f} tokens counted in a text of {INPUT_TOKENS}; "
        f"{late:.1%} of tokens late; {machine()}",
        flush=True,
    )
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("guidellm")
    parser.add_argument("tokenizer")
    parser.add_argument("out", type=Path)
    parser.add_argument("--on", default="l40s", help="the hardware (default: %(default)s)")
    parser.add_argument("--spread", type=float, default=0.5, help="of the answers' lengths (default: %(default)s)")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    reports = {streams: arguments.out.resolve() / f"guidellm-{streams}.json" for streams in REQUESTS}
    print(f"{MODEL} on {arguments.on}, {INPUT_TOKENS} tokens in and {OUTPUT_TOKENS} out", flush=True)
    met = [compare(arguments.on, n, report, run_guidellm(arguments, n, report)) for n, report in reports.items()]
    print()
    status = cli.main(
        ["calibrate", *map(str, reports.values()), "--model", MODEL, "--on", arguments.on, "--engine", "vllm"]
    )
    return status or int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
