"""Launch commands as people write them, and random deployments whose own commands are read back."""

import random
from dataclasses import replace

from inferplan import Deployment, InferplanError, Workload, estimate, simulate
from inferplan.answers.launch import launch_command
from inferplan.physics import start

SECRETS = ("hf_AbCdEfGhIjKlMnOpQrStUvWx", "s3cr3t-value")
VLLM = """\
#!/bin/bash
export HF_TOKEN=hf_AbCdEfGhIjKlMnOpQrStUvWx  # read only
CUDA_VISIBLE_DEVICES=0,1 nohup vllm serve Qwen/Qwen3-32B \\
    -tp 2 --max_model_len=32K \\
    --gpu-memory-utilization 0.85 --max-num-seqs 64 \\
    --kv-cache-dtype fp8_e4m3 --api-key s3cr3t-value --enforce-eager \\
    --speculative-config '{"method": "ngram", "num_speculative_tokens": 4}' > server.log 2>&1 &
"""
SGLANG = """\
docker run --gpus all -it --rm --shm-size 32g -p 30000:30000 -v ~/.cache:/root/.cache \\
  --env "HF_TOKEN=hf_AbCdEfGhIjKlMnOpQrStUvWx" lmsysorg/sglang:v0.5.9-cu129 \\
  python3 -m sglang.launch_server --model Qwen/Qwen3-30B-A3B --tp 2 --dp 2 --enable-dp-attention \\
  --mem-frac 0.8 --chunked-prefill-size 4096 --max-running-requests 64 --disable-radix --api-key=s3cr3t-value
"""
LLAMA = (
    "./build/bin/llama-server -m /models/Qwen3-8B-Q5_K_M.gguf -c 16384 -np 2 -ngl 99 -fa -ctk q8_0 -ctv q8_0 --jinja"
)
SCRIPTS = (VLLM, SGLANG, LLAMA)

_MODELS = ("llama-3.1-8b", "llama-3.3-70b", "qwen3-32b", "qwen3-30b-a3b", "gpt-oss-120b", "qwen3.8-27b", "gemma-3-27b")
_MACHINES = ("h100", "2xh100", "4xl40s", "8xh200", "8xa100", "4xb200", "2xmi300x")
_SERVING = {
    "weights": ("fp8", "int4", "nvfp4", "fp16"),
    "kv": ("fp8",),
    "tp": (1, 2, 4),
    "pp": (2,),
    "attention_dp": (2, 4),
    "memory_fraction": (0.8, 0.9),
    "kv_tokens": (60_000,),
    "max_model_len": (4096, 20_000),
    "max_num_seqs": (4, 48),
    "max_batched_tokens": (512, 4096),
    "async_scheduling": (False, True),
    "speculative": ("mtp", "eagle3", "ngram", "draft"),
    "reuse": ("off",),
    "ram_cache_gib": (16,),
}
_LOCAL = {
    "weights": ("q8_0", "q4_0", "iq4_xs"),
    "kv": ("q8_0", "q4_0"),
    "max_model_len": (4096,),
    "max_num_seqs": (1, 8),
    "max_batched_tokens": (1024,),
    "micro_batch": (256,),
    "gpu_layers": (20,),
    "cpu_moe_layers": (10,),
    "flash_attention": (False,),
    "speculative": ("draft",),
    "reuse": ("off",),
    "ram_cache_gib": (2,),
}
_OF_FLEETS = ("weights", "kv", "memory_fraction", "max_model_len", "max_num_seqs", "max_batched_tokens", "reuse")
_SPANNING = ({"tp": 8, "pp": 2}, {"tp": 16}, {"tp": 1, "attention_dp": 16, "ep": 16}, {"tp": 4, "attention_dp": 4})
_WITHIN = ({"tp": 2}, {"tp": 8}, {"tp": 1, "attention_dp": 4, "ep": 4})
_LOAD = Workload(900, 60, users=12, requests=48, prefix_tokens=400, prefix_groups=3)


def random_deployment(seed):
    """One that starts. No command says how its GPUs are routed to, or how often its drafts are accepted."""
    draw = random.Random(f"command {seed}")
    engine = draw.choice(("vllm", "sglang", "llama.cpp"))
    local = engine == "llama.cpp"
    while True:
        model = draw.choice(_MODELS)
        machine = draw.choice(("rtx-4090", "2xrtx-3090", "m4-max-128gb") if local else _MACHINES)
        table = _LOCAL if local else _SERVING
        arguments = {key: draw.choice(values) for key, values in table.items() if draw.random() < 0.25}
        if arguments.get("speculative") == "draft":
            arguments["draft_model"] = "llama-3.2-1b" if model.startswith("llama") else "qwen3-0.6b"
        if "speculative" in arguments:
            arguments["speculative_tokens"] = draw.choice((1, 2, 5))
        try:
            deployment = Deployment(model, machine, engine=engine, **arguments)
            if deployment.layer_counts.expert_layers and not local and draw.random() < 0.5:
                deployment = deployment.replace(tp=deployment.tp, ep=deployment.tp * deployment.attention_dp)
            start(deployment, longest_input=900, longest_tokens=960)
        except InferplanError:
            continue
        return deployment


def random_fleet(seed):
    """One whose replicas span machines, or that has a prefill pool, or both."""
    draw = random.Random(f"fleet {seed}")
    while True:
        model, machine = draw.choice(_MODELS), draw.choice(("32xh100", "32xb200", "p5.48xlarge", "32xmi300x"))
        arguments = {key: draw.choice(_SERVING[key]) for key in _OF_FLEETS if draw.random() < 0.25}
        has_pools = draw.random() < 0.5
        arguments |= draw.choice(_SPANNING + _WITHIN * has_pools)
        if has_pools:
            arguments |= {f"prefill_{key}": size for key, size in draw.choice(_SPANNING + _WITHIN * 2).items()}
            arguments |= {"prefill_replicas": draw.choice((1, 2)), "prefill_batched_tokens": draw.choice((None, 4096))}
        try:
            deployment = Deployment(model, machine, engine=draw.choice(("vllm", "sglang")), **arguments)
            start(deployment, longest_input=900, longest_tokens=960)
        except InferplanError:
            continue
        return deployment


def command_of(deployment):
    return launch_command(start(deployment, longest_input=900, longest_tokens=960))


def predictions(deployment):
    """llama-server's command reserves only what its slots can fill, so old prefixes have less room than predicted."""
    load = replace(_LOAD, prefix_tokens=0, prefix_groups=0) if deployment.stack.engine.local else _LOAD
    alone, run = estimate(deployment, 900, 60), simulate(deployment, load)
    return {
        "gpus": deployment.gpus,
        "weights_gib": alone.memory.weights_gib,
        "pool_gib": 0 if deployment.stack.engine.local else alone.memory.kv_pool_gib,
        "ttft_ms": alone.ttft_ms,
        "decode_tok_s": alone.decode_tok_s,
        "loaded_ttft_ms": run.ttft_ms.mean,
        "loaded_tok_s": run.output_tok_s,
        "cached_share": run.cached_share,
    }
