"""Feed every parser damaged input: each must give a result or an InferplanError, and never a crash, a hang or a NaN.

Run this file to fuzz for longer: python tests/fuzz.py SECONDS_EACH [SEED]
"""

import json
import random
import re
import sys
import tempfile
import time
import traceback
from pathlib import Path

import command_samples
from log_samples import LOGS
from metrics_samples import SGLANG, vllm_dump
from model_samples import TINY, write_gguf
from test_profiles import VERSION_1

from inferplan import Deployment, InferplanError, Workload, estimate, units
from inferplan.blending.prompts import read_prompts
from inferplan.calibration.reports import read_report
from inferplan.deployment.command import deployment_of
from inferplan.hardware import catalog_hardware, read_prices
from inferplan.mock.fixtures import load_fixtures
from inferplan.models import catalog_model
from inferplan.records import plain

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
NASTY = b'0 -1 1e308 -0.0 NaN Infinity nan inf null true [] {} "" "x" [[1]] 0.5 1e-320 99999999999999999999 , " \\ \xff'
LLAMA_BENCH = """\
| model | size | params | backend | ngl | test | t/s |
| --- | ---: | ---: | --- | --: | ---: | ---: |
| llama 8B Q8_0 | 7.95 GiB | 8.03 B | CUDA | 99 | pp512 | 5000.00 ± 12.00 |
| llama 8B Q8_0 | 7.95 GiB | 8.03 B | CUDA | 99 | tg128 @ d4096 | 90.00 ± 0.50 |
"""
MOONCAKE = "".join(
    json.dumps({"timestamp": 700 * n, "input_length": 900, "output_length": 9, "hash_ids": [0, n + 1]}) + "\n"
    for n in range(6)
)


def text_of(path):
    return path.read_text(encoding="utf-8", errors="replace")


def answer(model="llama-3.1-8b", hardware="h100", **settings):
    return estimate(Deployment(model, hardware, **settings), 100, 10)


def trace(path):
    workload = Workload.from_trace(path)
    return workload, [request[:3] for request in workload.generate()]


def metrics(path):
    """Alone, and as the later of two dumps."""
    before = path.with_name("before.prom")
    before.write_text(vllm_dump([(100, 10)]))
    options = {"before": before} if len(path.read_bytes()) % 2 else {}
    workload = Workload.from_metrics(path, window=60, **options)
    return workload, [request[:3] for request in workload.with_load(requests=20).generate()]


def command(path):
    """Only the catalog's models, since a damaged name would be looked for on the Hub."""
    deployment = deployment_of(text_of(path), catalog_hardware("2xh100"), {}, catalog_model)
    again = deployment_of(deployment.origin.command.text, deployment.hardware, {}, catalog_model)
    assert again == deployment
    return estimate(deployment, 100, 10)


def example(name, lines=None):
    return b"".join((EXAMPLES / name).read_bytes().splitlines(keepends=True)[:lines])


def targets(folder):
    """For each parser: the file's name, good inputs, and what to do with one."""
    write_gguf(folder / "seed.gguf")
    experts = TINY | {"model_type": "mixtral", "architectures": ["MixtralForCausalLM"], "num_local_experts": 8}
    experts |= {"num_experts_per_tok": 2, "sliding_window": 64, "quantization_config": {"quant_method": "fp8"}}
    return {
        "config.json": ([json.dumps(each).encode() for each in (TINY, experts)], answer),
        "model.gguf": ([(folder / "seed.gguf").read_bytes()], answer),
        "trace.csv": ([example("requests.csv", 12), MOONCAKE.encode()], trace),
        "log.jsonl": ([text.encode() for text in LOGS.values()], trace),
        "metrics.prom": ([vllm_dump([(100, 10), (3000, 400)] * 9).encode(), SGLANG.encode()], metrics),
        "report.json": ([example("bench-c16.json"), LLAMA_BENCH.encode()], read_report),
        "profile.toml": ([VERSION_1.encode()], lambda path: answer(profile=path)),
        "hardware.toml": ([example("hardware.toml")], lambda path: answer(hardware=path)),
        "prices.csv": ([b"instance,usd_per_hour\naws/g6e.xlarge,1.5\nh100,2.25\n"], read_prices),
        "fixtures.json": ([example("fixtures.json")], lambda path: len(load_fixtures(path))),
        "prompts.jsonl": ([b'{"documents": ["a", "b"], "question": "c", "answer": ["d", 1]}\n' * 3], read_prompts),
        "command": ([each.encode() for each in command_samples.SCRIPTS], command),
        "model name": ([b"llama3.3:70b", b"Qwen/Qwen3-32B-FP8"], lambda path: catalog_model(text_of(path))),
        "hardware name": ([b"4xl40s", b"m4-pro-24gb"], lambda path: answer(hardware=catalog_hardware(text_of(path)))),
        "version": ([b"0.19.0", b"b7941"], lambda path: answer(engine_version=text_of(path))),
        "number": ([b"8,192", b"1.5k"], lambda path: units.tokens("n", text_of(path))),
    }


def damaged(data, draw):
    """With a few values swapped, bytes changed, or stretches cut or repeated. Only the start is touched."""
    head, rest = data[:3000], data[3000:]
    for _ in range(draw.choice([1, 1, 2, 4])):
        values = list(re.finditer(rb'"[^"\n]*"|-?\d[\d.]*|true|false', head))
        start = draw.randrange(len(head) + 1)
        end = start + draw.choice([1, 1, 4, 40])
        new = draw.choice([b"", draw.randbytes(1), head[start:end] * 3, b"\xff" * (end - start), b"\0" * (end - start)])
        if values and draw.random() < 0.7:
            (start, end), new = draw.choice(values).span(), draw.choice([*NASTY.split(), draw.choice(values)[0]])
        head = head[:start] + new + head[end:]
    return head + rest if draw.random() < 0.95 else head[: draw.randrange(len(head) + 1)]


def outcome(path, data, use):
    """True for a result and False for a refusal. Anything else is raised."""
    path.write_bytes(data)
    try:
        json.dumps(plain(use(path)), allow_nan=False)
    except InferplanError as error:
        assert "\n" not in str(error)
        assert len(str(error)) < 1000
        return False
    return True


def main(seconds, draw, folder):
    faults = 0
    for name, (seeds, use) in targets(folder).items():
        counts, slowest_s, stop = {True: 0, False: 0}, 0.0, time.process_time() + seconds
        while (began := time.process_time()) < stop:
            data = damaged(draw.choice(seeds), draw)
            try:
                counts[outcome(folder / name, data, use)] += 1
            except Exception:
                faults += 1
                print(name, data[:3000], traceback.format_exc(limit=-3))
            slowest_s = max(slowest_s, time.process_time() - began)
        print(
            f"{name:14}{counts[True]:7,} results{counts[False]:8,} refusals; slowest {slowest_s:.2f} CPU s", flush=True
        )
    return faults


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(bool(main(float(sys.argv[1]), random.Random(" ".join(sys.argv[2:])), Path(scratch))))
