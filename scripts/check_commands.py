"""Give the commands that inferplan prints to the real programs. It needs Linux and Python 3.11, and no GPU.

    python scripts/check_commands.py FOLDER [--seed 0] [--count 60]

The first run fills FOLDER with about 4.3 GB: `python/`, a virtual environment with vLLM, SGLang, mlx-lm and two
routers from PyPI; `llama/`, llama.cpp from conda-forge, which takes micromamba; and a small model from the Hub. To use
your own, make those two folders beforehand, or links to them.

1. Each parser gets the command of every catalog model, of `count` random deployments, of as many with pools or
   over several machines, and of a few plans, also as the Kubernetes and Compose files hold them. It also gets commands
   that are spoilt on purpose, and must refuse those.
2. llama-server is started from a printed command, and asked a question.
3. SMG is started from a Compose file's command, and must keep alike prompts together without piling them up.
4. The routers of vLLM's and SGLang's pools are started from their printed commands, in front of stand-ins. They must
   ask for each hand-off, follow their rule, and keep alike prompts on one attention rank.

Only the newest known release of each engine is checked. TensorRT-LLM's parser needs a GPU's libraries, and Ollama has
none for its variables, so those two are left out.
"""

import argparse
import json
import os
import random
import re
import shlex
import subprocess
import sys
import tempfile
import time
import venv
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import Distribution
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

import yaml
from check_pool_routers import check_the_pools_routers
from make_gguf import convert

from inferplan import SLO, Deployment, InferplanError, Workload, load_model, plan
from inferplan.answers.manifests.compose import compose
from inferplan.answers.manifests.kubernetes import kubernetes
from inferplan.answers.manifests.routers import SMG_IMAGE, VLLM_ROUTER_IMAGE
from inferplan.answers.plan.results import manifest_of
from inferplan.engines import load_engine
from inferplan.models import catalog_names

SCRIPTS = Path(__file__).resolve().parent
sys.path.insert(0, str(SCRIPTS.parent / "tests"))
import deployed  # noqa: E402

TORCH = "torch==2.13.0"
MLX = ["mlx-lm==0.32.2", "mlx[cpu]"]
FOR_SGLANG = ["triton", "meteorjson", "xxhash", "zstandard", "distro"]
FOR_A_GPU = re.compile(
    r"torch|nvidia|pynv|nvtx|flashinfer|tilelang|numba|quack|humming|tokenspeed|fastsafe|instant", re.I
)
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

PARSERS = {"vllm": "vllm", "sglang": "sglang", "llama-server": "llama.cpp", "mlx_lm.server": "mlx", "smg": "smg"}
PARSERS["vllm-router"] = "vllm-router"
JOINING = {"--nnodes", "--kv-transfer-config", "--disaggregation-mode", "--prefill"}
MADE_UP = ["--made-up-flag", "1"]
MADE_UP_VALUES = {"--kv-transfer-config": '{"kv_connector":"made-up","kv_role":"kv_producer"}'}
OF_SERVING = ["--kv-cache-dtype", "--quantization", "--tool-call-parser", "--reasoning-parser"]
SPOILERS = {
    "vllm": [*OF_SERVING, "--all2all-backend", "--kv-transfer-config"],
    "sglang": [*OF_SERVING, "--moe-a2a-backend", "--deepep-mode", "--disaggregation-transfer-backend"],
    "llama.cpp": ["--cache-type-k", "--spec-type"],
    "mlx": ["--kv-bits"],
    "smg": ["--policy"],
    "vllm-router": ["--policy"],
}

SERVING = {
    "hardware": ["l4", "8xa100", "8xh100", "8xh200", "8xb200", "8xmi300x", "4xl40s", "2xrtx-4090", "dgx-spark"],
    "weights": [None, None, "bf16", "fp16", "fp8", "awq", "int4", "nvfp4"],
    "kv": [None, "bf16", "fp16", "fp8"],
    "tp": [None, 1, 2, 4],
    "pp": [1, 1, 1, 2],
    "attention_dp": [1, 1, 1, 2, 8],
    "ep": [1, 1, 1, 2, 8],
    "memory_fraction": [None, 0.85],
    "kv_tokens": [None, None, 50_000],
    "async_scheduling": [None, True, False],
    "ram_cache_gib": [0, 0, 32],
}
CHOICES = {
    "vllm": SERVING,
    "sglang": SERVING,
    "llama.cpp": {
        "hardware": ["rtx-3060", "2xrtx-3090", "rtx-3090+rtx-3060", "m4-max", "rx-7900-xtx", "arc-b580", "cpu"],
        "weights": [None, "q8_0", "fp16"],
        "kv": [None, "bf16", "fp32", "q8_0", "q5_1", "q4_0", "iq4_nl"],
        "gpu_layers": [None, None, 10],
        "cpu_moe_layers": [0, 0, 4],
        "micro_batch": [None, 256],
        "flash_attention": [True, True, False],
        "ram_cache_gib": [0, 0, 4],
    },
    "mlx": {"hardware": ["m4-max", "m3-ultra"], "weights": [None, "bf16", "mlx-8bit"], "kv": [None, "mlx-8bit"]},
}
OF_ALL = {
    "max_model_len": [None, None, 8192, 300_000],
    "max_num_seqs": [None, 4, 64],
    "reuse": ["prefix", "prefix", "off"],
    "replicas": [1, 2, 9],
    "router": ["least-loaded", "cache-aware"],
}
FLEETS = {
    "model": ["deepseek-v3.2", "kimi-k2", "qwen3.8-27b", "gpt-oss-120b", "llama-3.3-70b"],
    "hardware": ["h200", "gb200", "mi300x", "p5.48xlarge", "a3-megagpu-8g", "g6e.48xlarge"],
    "replicas": [1, 1, 3],
    "router": ["least-loaded", "cache-aware", "round-robin", "random"],
    "ram_cache_gib": [0, 64],
    "speculative": [None, None, "mtp"],
}
LAYOUTS = [
    *({"tp": tp, "pp": pp} for tp, pp in ((1, 1), (2, 1), (8, 1), (16, 1), (8, 2))),
    *({"tp": tp, "pp": 1, "attention_dp": ranks, "ep": tp * ranks} for tp, ranks in ((1, 8), (1, 16), (4, 8))),
]
# What the user or the cluster sets.
VARIABLES = {
    **dict.fromkeys(["ADDRESS", "LEADER", "POD_IP", "LWS_LEADER_ADDRESS"], "127.0.0.1"),
    **{f"MACHINE_{number}": f"127.0.0.{number}" for number in range(1, 100)},
    "LWS_WORKER_INDEX": "1",
    "NAMESPACE": "default",
}
SPECULATING = [
    ("qwen3.8-27b", {"speculative": "mtp"}),
    ("deepseek-v3.2", {"speculative": "mtp", "speculative_tokens": 1, "tp": 4, "pp": 2}),
    ("deepseek-v3.2", {"speculative": "mtp", "tp": 1, "attention_dp": 8, "ep": 8}),
    ("llama-3.1-8b", {"speculative": "eagle3", "speculative_tokens": 5, "max_num_seqs": 128}),
    ("qwen3-8b", {"speculative": "eagle3"}),
    ("qwen3-8b", {"speculative": "ngram"}),
    ("qwen3-32b", {"speculative": "draft", "draft_model": "qwen3-0.6b"}),
    ("qwen3-32b", {"speculative": "draft", "draft_model": "qwen3-0.6b-q8_0", "kv": "q8_0"}),
]
PLANS = [
    ("llama-3.1-8b", "vllm", "g6.12xlarge"),
    ("gpt-oss-20b", "vllm", "h100"),
    ("qwen3.8-27b", "sglang", "h200"),
    ("qwen3-8b", "llama.cpp", "l40s"),
]


class Command(NamedTuple):
    program: str
    variables: tuple[tuple[str, str], ...]
    arguments: tuple[str, ...]

    def __str__(self):
        return shlex.join([*map("=".join, self.variables), self.program, *self.arguments])


def set_up_folder(folder):
    if not (folder / "python").exists():
        with tempfile.TemporaryDirectory(dir=folder) as draft:
            make_environment(Path(draft) / "python")
            (Path(draft) / "python").rename(folder / "python")
    if not (folder / "llama").exists():
        create = ["micromamba", "create", "-y", "-q", "-p", folder / "llama", "-c", "conda-forge", "llama.cpp=*=cpu*"]
        subprocess.run(create, check=True)
    if not (folder / "small.gguf").exists():
        convert(SMALL_MODEL, folder / "small.part", "q8_0")
        (folder / "small.part").rename(folder / "small.gguf")


def make_environment(place):
    """The engines without their dependencies, and then those of vLLM's that need no GPU."""
    venv.create(place, with_pip=True)
    install = [place / "bin/python", "-m", "pip", "install", "--quiet", "--no-compile", "--disable-pip-version-check"]
    engines = [f"{name}=={load_engine(name).version}" for name in ("vllm", "sglang")]
    subprocess.run([*install, "--no-deps", *engines], check=True)
    requirements = Distribution.at(next(place.glob("lib/*/site-packages/vllm-*.dist-info"))).requires
    wanted = [each for each in requirements if "extra ==" not in each and not FOR_A_GPU.match(each)]
    routers = [f"smg=={SMG_IMAGE.rpartition(':')[2]}", f"vllm-router=={VLLM_ROUTER_IMAGE.rpartition(':v')[2]}"]
    subprocess.run([*install, "--no-warn-conflicts", TORCH, *wanted, *FOR_SGLANG, *MLX, *routers], check=True)


def from_line(line):
    """The last command of a shell's line, which may first write a file and set variables."""
    words = shlex.split(deployed.interpolated(line, **VARIABLES))
    words = words[max((at + 1 for at, word in enumerate(words) if word == "&&"), default=0) :]
    variables = [tuple(word.split("=", 1)) for word in takewhile(re.compile(r"\w+=").match, words)]
    return Command(words[len(variables)], tuple(variables), tuple(words[len(variables) + 1 :]))


def from_cluster(text):
    """The commands of the engines and of any router but HAProxy, which the tests run."""
    for container in (pod["containers"][0] for pod in deployed.pods(text)):
        if "args" in container:
            variables = {each["name"]: each["value"] for each in container.get("env", []) if "value" in each}
            yield in_image(container["image"], variables, deployed.as_kubernetes_runs(container, **VARIABLES))


def from_machine(text):
    for service in yaml.safe_load(text)["services"].values():
        if "command" in service:
            yield in_image(service["image"], service.get("environment", {}), deployed.as_compose_runs(service))


def in_image(image, variables, words):
    program, *arguments = ["smg", "launch", *words] if image == SMG_IMAGE else words
    return Command(Path(program).name, tuple(variables.items()), tuple(arguments))


def from_deployment(model, hardware, **settings):
    """Nothing for one that inferplan refuses, and no file's where it has none."""
    commands = []
    with suppress(InferplanError):
        deployment = Deployment(model, hardware, **settings)
        launch = deployed.launch_for(deployment)
        commands += [from_line(each.command) for each in launch.commands]
        commands += from_cluster(kubernetes(deployment, launch).text)
        commands += from_machine(compose(deployment, launch).text)
    return commands


def fleets(draw, engine):
    """The commands of one after another, each with pools or with replicas that span machines."""
    while True:
        settings, pools = (
            {key: draw.choice(its) for key, its in FLEETS.items()} | draw.choice(LAYOUTS),
            draw.randrange(4),
        )
        if pools:
            settings |= {f"prefill_{key}": size for key, size in (draw.choice(LAYOUTS) | {"replicas": pools}).items()}
        is_wide = settings["tp"] * settings["pp"] * settings.get("attention_dp", 1) > 8
        if (pools or is_wide) and (commands := from_deployment(engine=engine, **settings)):
            yield commands


def sample(seed, count):
    draw, models = random.Random(seed), catalog_names()
    for engine, choices in CHOICES.items():
        for model, settings in [*((model, {}) for model in models), *SPECULATING]:
            yield from from_deployment(model, "m3-ultra" if engine == "mlx" else "8xb200", engine=engine, **settings)
        attempts = ({key: draw.choice(its) for key, its in (choices | OF_ALL).items()} for _ in range(200 * count))
        found = filter(None, (from_deployment(draw.choice(models), engine=engine, **each) for each in attempts))
        for _ in range(count):
            yield from next(found)
    for engine in ("vllm", "sglang"):
        for commands in islice(fleets(draw, engine), count):
            yield from commands
    on_the_hub = replace(load_model("qwen3-8b-q4_k_m"), hub_id="Qwen/Qwen3-8B-GGUF", source="Qwen/Qwen3-8B-GGUF:Q4_K_M")
    yield from from_deployment(on_the_hub, "l4")
    for model, engine, hardware in PLANS:
        load = Workload(600, 100, rate=4)
        option = plan(model, load, SLO.tier("async"), engine=engine, hardware=hardware, top=1).options[0]
        yield from (from_line(each.command) for each in option.launch_commands)
        yield from from_cluster(manifest_of(option, "kubernetes").text)
        yield from from_machine(manifest_of(option, "compose").text)


def faults_of(parser, commands, folder):
    """What the parser says against each command, or None."""
    if parser == "llama.cpp":
        return [llama_server_fault(command, folder) for command in commands]
    with tempfile.TemporaryDirectory() as scratch:
        asked, answered = Path(scratch, "commands.json"), Path(scratch, "faults.json")
        asked.write_text(json.dumps([[dict(each.variables), each.arguments] for each in commands]), encoding="utf-8")
        words = [folder / "python/bin/python", SCRIPTS / "engine_parsers.py", parser, asked, answered]
        ran = subprocess.run(words, env=offline(), capture_output=True, text=True)
        if ran.returncode:
            sys.exit(f"The parser of {parser} did not load:\n{ran.stderr[-3000:]}")
        return json.loads(answered.read_text(encoding="utf-8"))


def llama_server_fault(command, folder):
    """It reads its flags in order, and exits at --version."""
    words = [folder / "llama/bin/llama-server", *command.arguments, "--version"]
    ran = subprocess.run(words, env=offline() | dict(command.variables), capture_output=True, text=True, timeout=60)
    errors = [line for line in ran.stderr.splitlines() if "error" in line]
    return None if ran.returncode == 0 else next(iter(errors), f"exit status {ran.returncode}")


def offline():
    return os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONPATH": "", "VLLM_NO_USAGE_STATS": "1"}


def check_parser(parser, commands, folder):
    spoilers = [MADE_UP, *([flag, MADE_UP_VALUES.get(flag, "made-up")] for flag in SPOILERS[parser])]
    spoilt = [commands[0]._replace(arguments=(*commands[0].arguments, *words)) for words in spoilers]
    faults = faults_of(parser, [*commands, *spoilt], folder)
    failed = [f"{command}\n    {fault}" for command, fault in zip(commands, faults, strict=False) if fault]
    refusals = zip(spoilt, faults[len(commands) :], strict=True)
    missed = [f"{command}\n    was let through" for command, fault in refusals if "made-up" not in (fault or "")]
    flags = {word for command in commands for word in command.arguments if word.startswith("--")}
    joining = sum(bool(JOINING.intersection(command.arguments)) for command in commands)
    of_fleets = f" ({joining} for pools or several machines)" if joining else ""
    print(
        f"{parser}: {len(commands) - len(failed)} of {len(commands)} commands parse{of_fleets}, "
        f"with {len(flags)} flags in all; "
        f"{len(spoilt) - len(missed)} of {len(spoilt)} spoilt ones are refused",
        flush=True,
    )
    return failed + missed


def check_an_answer(folder):
    asking = [sys.executable, "-m", "inferplan", "estimate", folder / "small.gguf", "--on", "cpu"]
    printed = subprocess.run(asking, capture_output=True, text=True, check=True).stdout
    line, port = re.search(r"^ +(.*llama-server --.*)", printed, re.MULTILINE)[1], deployed.free_port()
    variables = offline() | {"PATH": f"{folder / 'llama/bin'}{os.pathsep}{os.environ['PATH']}"}
    words = ["sh", "-c", f"exec env {line} --host {deployed.LOOPBACK} --port {port}"]
    question = {"messages": [{"role": "user", "content": "What is the capital of France?"}], "max_tokens": 20}
    with tempfile.TemporaryFile("w+") as log, deployed.running(words, env=variables, stdout=log, stderr=log) as server:
        deadline = time.monotonic() + 120
        while server.poll() is None and time.monotonic() < deadline:
            with suppress(OSError, KeyError):  # until it listens, and has loaded the model
                connection = deployed.connect(port)
                connection.request("POST", "/v1/chat/completions", json.dumps(question | {"temperature": 0}))
                answer = json.load(connection.getresponse())["choices"][0]["message"]["content"]
                print(f"{line}\n  answers: {answer}", flush=True)
                return [] if "Paris" in answer else ["llama-server's answer does not name Paris"]
            time.sleep(0.5)
        log.seek(0)
        return [f"{line}\n    gave no answer:\n{log.read()[-2000:]}"]


def check_the_cache_aware_router(folder):
    machine = deployed.files_for(Deployment("llama-3.1-8b", "4xl40s", tp=1, replicas=4, router="cache-aware"))[1]
    port, ports = deployed.free_port(), [deployed.free_port() for _ in range(4)]
    here = {f"http://replica-{n}:8000": f"http://{deployed.LOOPBACK}:{each}" for n, each in enumerate(ports, 1)}
    here |= {"0.0.0.0": deployed.LOOPBACK, "8000": str(port)}
    arguments = [
        here.get(word, word) for word in deployed.as_compose_runs(yaml.safe_load(machine)["services"]["router"])
    ]
    words = [folder / "python/bin/python", "-m", "smg.launch_router", *arguments]
    words += ["--prometheus-host", deployed.LOOPBACK, "--prometheus-port", str(deployed.free_port())]
    with (
        deployed.running(words, env=offline(), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL),
        deployed.stand_ins([(deployed.LOOPBACK, each) for each in ports]),
    ):
        deployed.wait_for_replicas(port, 4)
        homes = [
            {deployed.chat(deployed.connect(port), letter * 900 + str(n)) for n in range(5)} for letter in "abcdefgh"
        ]
        connections = [deployed.connect(port) for _ in range(40)]
        burst = Counter(deployed.chat(each, "z" * 900, hold=True) for each in connections)
    kept = sum(len(home) == 1 for home in homes)
    print(f"SMG keeps {kept} of 8 prefixes on one replica each, and splits 40 alike requests {sorted(burst.values())}")
    # No replica should pass 1.5 times the mean of 10 by more than the request that takes it there.
    is_right = kept == 8 and len(set.union(*homes)) > 1 and max(burst.values()) <= 16
    return [] if is_right else ["SMG does not route by cache and load"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--count", type=int, default=60, help="random deployments for each engine")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    set_up_folder(args.folder)

    commands = defaultdict(list)
    for command in dict.fromkeys(sample(args.seed, args.count)):
        commands[PARSERS[command.program]].append(command)
    faults = [fault for name in PARSERS.values() for fault in check_parser(name, commands[name], args.folder)]
    faults += check_an_answer(args.folder) + check_the_cache_aware_router(args.folder)
    faults += check_the_pools_routers(args.folder / "python/bin/python", offline())
    for fault in faults:
        print(f"FAILED {fault}")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
