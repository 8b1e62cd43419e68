"""Try each stated limit from beyond it, under a cap on memory and time: each must end at once, in one line.

Usage: python benchmarks/limits.py   (Linux or macOS)
"""

import gzip
import json
import resource
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

MOST_GIB, MOST_CPU_S = 4, 20
CONFIG = {"model_type": "llama", "hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4}
ON = "llama-3.1-8b --on h100"
FILES = {
    "layers.json": json.dumps(CONFIG | {"num_hidden_layers": 10**9, "vocab_size": 100}).encode(),
    "wide.json": json.dumps(CONFIG | {"num_hidden_layers": 2, "vocab_size": 10**18}).encode(),
    "deep.json": b'{"a":' * 200_000 + b"1" + b"}" * 200_000,
    "deep.toml": b"format_version = 1\na = " + b"[" * 100_000,
    "tensors.gguf": b"GGUF" + struct.pack("<IQQ", 3, 2**60, 1),
    "string.gguf": b"GGUF" + struct.pack("<IQQQ", 3, 1, 1, 2**60),
    "bomb.gz": gzip.compress(b"1,2,3\n" * 2**20) * 200,
    "columns.csv": b"," * 10**7 + b"\n1,2\n",
    "long.csv": b"time,input_tokens,output_tokens\n2026-01-01 00:00:00,1e15,5\n",
}
COMMANDS = (
    *(f"estimate {name} --on h100" for name in FILES if not name.endswith((".toml", ".csv"))),
    *(f"simulate {ON} --trace {name}" for name in ("bomb.gz", "columns.csv", "long.csv", "deep.json")),
    *(f"calibrate {name} --on h100" for name in ("bomb.gz", "deep.json")),
    *(f"mock {ON} --port 0 --fixtures {name}" for name in ("bomb.gz", "deep.json")),
    f"mock {ON} --port 0 --replicas 100000",
    f"estimate {ON} --profile deep.toml",
    "estimate llama-3.1-8b --on deep.toml",
    f"estimate {'x' * 50_000} --on h100",
    "estimate llama-3.1-8b --on 99999999xh100",
    *(f"estimate {ON} --{flag} 99999999999" for flag in ("input", "batch", "tp", "replicas", "max-num-seqs")),
    *(f"simulate {ON} --{flag} 999999999" for flag in ("requests", "users", "rate")),
    f"simulate {ON} --replicas 100000",
    f"simulate {ON} --requests 5m --input 100k --max-batched-tokens 16",
    f"simulate {ON} --requests 9m --input 100k --documents 100",
    f"price {ON} --input 99999999999",
    "plan llama-3.1-8b --rate 1e12 --tier realtime",
)


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (MOST_GIB * 2**30,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_CPU_S,) * 2)


def refused(words, folder):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "inferplan", *words.split()]
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, preexec_fn=capped, timeout=300)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    good = ran.returncode == 2 and ran.stderr.count("\n") == 1
    print(f"{'ok ' if good else 'BAD'} {cpu_s:4.1f} s  {words[:70]}\n{'':12}{ran.stderr.strip()[-150:]}", flush=True)
    return good


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name, data in FILES.items():
            (Path(scratch) / name).write_bytes(data)
        results = [refused(words, scratch) for words in COMMANDS]
    print(f"{sum(results)} of {len(results)} were refused in one line.")
    sys.exit(not all(results))
