"""The mock as GuideLLM measures it, beside what `simulate` says, at 1, 8 and 64 streams.

    python benchmarks/mock_guidellm.py GUIDELLM TOKENIZER OUT

GUIDELLM is the `guidellm` program (0.8), best installed apart. TOKENIZER is a folder with any tokenizer, which GuideLLM
needs to write its prompts. The reports are kept in the folder OUT, and `inferplan calibrate` is run on them.

The client needs a core of its own: whatever time it loses counts as the server's. What inferplan and vLLM call TPOT,
the mean gap after the first token, GuideLLM calls inter-token latency.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import mean

from mock_process import MODEL, machine, mock

from inferplan import Deployment, Workload, cli, simulate

INPUT_TOKENS, OUTPUT_TOKENS = 512, 128
REQUESTS = {1: 10, 8: 80, 64: 384}
TEMPLATE_TOKENS = 8  # that the mock counts around one message


def run_guidellm(arguments: argparse.Namespace, streams: int, report: Path) -> float:
    """Returns the share of its tokens that the mock sent late. Each run has a new server, and so an empty cache."""
    with mock("--on", arguments.on) as server:
        command = [
            *(arguments.guidellm, "run", "--disable-console-interactive"),
            *("--backend", f"kind=openai_http,target={server.url}"),
            *("--tokenizer", f"kind=huggingface_auto,model={arguments.tokenizer}"),
            *("--profile", f"kind=concurrent,streams={streams}"),
            *("--constraint", f"kind=max_requests,count={REQUESTS[streams]}"),
            *("--data", f"kind=synthetic_text,prompt_tokens={INPUT_TOKENS},output_tokens={OUTPUT_TOKENS}"),
            *("--output", f"kind=json,path={report}"),
        ]
        environment = os.environ | {"HF_HUB_OFFLINE": "1"}
        done = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", check=False)
        if done.returncode:
            sys.exit(done.stdout[-2000:] + done.stderr[-2000:])
        return server.metric("inferplan:mock_late_tokens_total") / server.metric("vllm:generation_tokens_total")


def compare(hardware: str, streams: int, report: Path, late: float) -> bool:
    requests = json.loads(report.read_text(encoding="utf-8"))["benchmarks"][0]["requests"]["successful"]
    ttft_ms, tpot_ms, counted = (
        mean(request[key] for request in requests)
        for key in ("time_to_first_token_ms", "inter_token_latency_ms", "prompt_tokens")
    )
    workload = Workload(round(counted), OUTPUT_TOKENS, users=streams, requests=REQUESTS[streams])
    expected = simulate(Deployment(MODEL, hardware), workload)
    tpot_error, ttft_error = tpot_ms / expected.tpot_ms.mean - 1, ttft_ms / expected.ttft_ms.mean - 1
    near = abs(ttft_error) <= 0.1 or abs(ttft_ms - expected.ttft_ms.mean) <= 15
    met = near and abs(tpot_error) <= 0.05 and len(requests) == REQUESTS[streams]
    print(
        f"{streams:>2} streams: TPOT {tpot_ms:.2f} ms for {expected.tpot_ms.mean:.2f} ({tpot_error:+.1%}), "
        f"TTFT {ttft_ms:.1f} ms for {expected.ttft_ms.mean:.1f} ({ttft_error:+.1%}): {'met' if met else 'MISSED'}\n"
        f"            {len(requests)} requests; {counted - TEMPLATE_TOKENS:.1f} tokens counted in a text of "
        f"{INPUT_TOKENS}; {late:.1%} of tokens late; {machine()}",
        flush=True,
    )
    return met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("guidellm")
    parser.add_argument("tokenizer")
    parser.add_argument("out", type=Path)
    parser.add_argument("--on", default="l40s", help="the hardware (default: %(default)s)")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    reports = {streams: arguments.out.resolve() / f"guidellm-{streams}.json" for streams in REQUESTS}
    print(f"{MODEL} on {arguments.on}, {INPUT_TOKENS} tokens in and {OUTPUT_TOKENS} out", flush=True)
    met = [compare(arguments.on, n, report, run_guidellm(arguments, n, report)) for n, report in reports.items()]
    print()
    status = cli.main(["calibrate", *map(str, reports.values()), "--model", MODEL, "--on", arguments.on])
    return status or int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
