import dataclasses
import json
import math
import pickle

import pytest

from inferplan import Deployment, Hardware, InferplanError
from inferplan.engines import load_engine
from inferplan.engines.support import arithmetic
from inferplan.formats import weight_format
from inferplan.hardware import load_hardware

LLAMA, SMALL, EXPERTS = "llama-3.3-70b", "llama-3.1-8b", "qwen3-30b-a3b"


@pytest.mark.parametrize(
    ("hardware", "settings", "tp", "pp", "replicas", "machines"),
    [
        ("h100", {}, 1, 1, 1, 1),
        ("h100", {"tp": 4, "replicas": 3}, 4, 1, 3, 12),
        ("4xl40s", {}, 4, 1, 1, 1),
        ("4xl40s", {"tp": 1}, 1, 1, 4, 1),
        ("4xl40s", {"tp": 2, "replicas": 5}, 2, 1, 5, 3),
        ("4xl40s", {"replicas": 2}, 4, 1, 2, 2),
        ("4xl40s", {"pp": 2}, 2, 2, 1, 1),
        ("3xl40s", {}, 1, 3, 1, 1),
        ("2xrtx-3090", {"engine": "ollama"}, 1, 2, 1, 1),
    ],
)
def test_the_layout_fills_the_machine(hardware, settings, tp, pp, replicas, machines):
    deployment = Deployment(SMALL, hardware, **settings)
    assert (deployment.tp, deployment.pp, deployment.replicas, deployment.machines) == (tp, pp, replicas, machines)


def test_the_price_is_for_whole_machines():
    assert Deployment(SMALL, "g6e.xlarge", replicas=3).hourly_usd == pytest.approx(3 * 1.861)
    assert Deployment(SMALL, "g5.24xlarge", tp=1, replicas=5).hourly_usd == pytest.approx(2 * 8.144)
    assert Deployment(SMALL, "h100", replicas=3, usd_per_hour=5).hourly_usd == 5
    assert Deployment(SMALL, "m4-max").hourly_usd is None
    assert "3 GPUs idle" in " ".join(Deployment(SMALL, "g5.24xlarge", tp=1, replicas=5).notes)


@pytest.mark.parametrize(
    ("model", "hardware", "settings", "engine", "backend", "weights"),
    [
        (SMALL, "h100", {}, "vllm", "cuda", "bf16"),
        (SMALL, "mi300x", {}, "vllm", "rocm", "bf16"),
        (SMALL, "m4-pro", {}, "llama.cpp", "metal", "q4_k_m"),
        (SMALL, "m4-pro", {"engine": "mlx"}, "mlx", "metal", "mlx-4bit"),
        (SMALL, "m4-pro", {"weights": "mlx-8bit"}, "mlx", "metal", "mlx-8bit"),
        (SMALL, "RTX 4090", {"weights": "Q8_0"}, "llama.cpp", "cuda", "q8_0"),
        (SMALL, "rtx-4090", {"gpu_layers": 10}, "llama.cpp", "cuda", "q4_k_m"),
        (SMALL, "rx-7900-xtx", {"backend": "vulkan"}, "llama.cpp", "vulkan", "q4_k_m"),
        (SMALL, "v100-sxm-32gb", {}, "llama.cpp", "cuda", "q4_k_m"),
        ("gpt-oss-20b", "dgx-spark", {}, "llama.cpp", "cuda", "mxfp4"),
    ],
)
def test_the_default_stack(model, hardware, settings, engine, backend, weights):
    deployment = Deployment(model, hardware, **settings)
    assert (deployment.engine, deployment.backend, deployment.weights) == (engine, backend, weights)


@pytest.mark.parametrize(
    ("model", "hardware", "settings", "words"),
    [
        (LLAMA, "h100", {"tp": 3}, "does not divide the attention heads"),
        (LLAMA, "4xh100", {"tp": 8}, "would span machines"),
        (LLAMA, "m4-max", {"pp": 2}, "would span machines"),
        (LLAMA, "h100", {"tp": 2, "ep": 2}, "needs a model with experts"),
        (EXPERTS, "h100", {"tp": 2, "ep": 4}, "must divide"),
        (LLAMA, "m4-max", {"engine": "vllm"}, "does not run on Metal"),
        (LLAMA, "mi300x", {"engine": "TensorRT-LLM"}, "does not run on ROCm"),
        (LLAMA, "t4", {"engine": "trtllm"}, "compute capability 8.0"),
        (LLAMA, "h100", {"engine": "llama.cpp", "weights": "fp8"}, "cannot load fp8"),
        (LLAMA, "h100", {"engine": "llama.cpp", "tp": 2}, "use pp=2"),
        (LLAMA, "h100", {"kv": "q8_0"}, "has no q8_0 KV cache"),
        (LLAMA, "h100", {"engine": "vllm", "gpu_layers": 3}, "setting of llama.cpp"),
        (LLAMA, "rtx-4090", {"cpu_moe_layers": 3}, "needs a model with experts"),
        (LLAMA, "h100", {"engine": "vlm"}, "unknown engine"),
        (LLAMA, "h100", {"engine_version": "latest"}, "must look like"),
        (LLAMA, "h100", {"memory_fraction": 92}, "memory_fraction must be"),
        (LLAMA, "h100", {"usd_per_hour": math.nan}, "usd_per_hour must be"),
        (LLAMA, "h100", {"replicas": 0}, "replicas must be"),
        (LLAMA, "h100", {"router": "fastest"}, "router must be one of"),
    ],
)
def test_what_cannot_run_is_explained(model, hardware, settings, words):
    with pytest.raises(InferplanError, match=words) as caught:
        Deployment(model, hardware, **settings)
    assert caught.value.argument in settings


def test_a_doubtful_format_is_a_warning():
    assert "slower kernels" in Deployment(SMALL, "mi300x", weights="awq").warnings[0]
    assert Deployment(SMALL, "a100", weights="fp8").warnings == ()


@pytest.mark.parametrize(
    ("hardware", "weights", "expected"),
    [
        ("a100", "fp8", "weight-only"),
        ("a100", "int8", "int8"),
        ("l40s", "fp8", "fp8"),
        ("h100", "nvfp4", "weight-only"),
        ("b200", "nvfp4", "fp4"),
        ("b200", "awq", "weight-only"),
        ("mi355x", "mxfp4", "fp4"),
        ("mi300x", "mxfp4", "weight-only"),
    ],
)
def test_native_against_weight_only_arithmetic(hardware, weights, expected):
    assert arithmetic(load_hardware(hardware), weight_format(weights)) == expected


def test_defaults_follow_the_engines_version():
    old, new = load_engine("vllm", "v0.11.0"), load_engine("vllm")
    assert (old.block_tokens, old.memory_fraction, old.admit_whole_prompt) == (16, 0.9, False)
    assert (new.block_tokens, new.memory_fraction, new.admit_whole_prompt) == (64, 0.92, True)
    budgets = [
        new.batch_defaults(gib, arch).batched_tokens for gib, arch in ((180, ""), (80, "hopper"), (80, "ampere"))
    ]
    assert budgets == [16384, 8192, 2048]
    assert "newer than any release" in Deployment(SMALL, "h100", engine_version="9.0").warnings[0]


def test_replace_chooses_the_defaults_afresh():
    moved = Deployment(SMALL, "4xl40s", max_num_seqs=8).replace(hardware="m4-max")
    assert (moved.engine, moved.tp, moved.max_num_seqs) == ("llama.cpp", 1, 8)


def test_a_deployment_is_a_plain_value():
    deployment = Deployment(SMALL, Hardware("mine", 48, 900, 200), tp=2, max_model_len="8k")
    assert deployment.max_model_len == 8192
    assert pickle.loads(pickle.dumps(deployment)) == deployment == dataclasses.replace(deployment)
    assert len({deployment, dataclasses.replace(deployment)}) == 1
    assert json.loads(json.dumps(deployment.to_dict()))["gpus"] == 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        deployment.tp = 1


def test_a_wrappers_version_is_no_old_build_and_old_vllm_runs_on_volta():
    assert [load_engine("ollama", version).factors for version in ("0.12.3", "b2800")] == [(), ("before-2025",)]
    assert Deployment(SMALL, "v100-sxm-32gb", engine="vllm", engine_version="0.10").backend == "cuda"


@pytest.mark.parametrize(
    ("version", "warns"), [(0.20, True), (0.10, True), (0.19, False), ("0.2", False), (1.0, False)]
)
def test_a_version_given_as_a_number_warns_where_it_may_have_lost_a_zero(version, warns):
    deployment = Deployment("llama-3.1-8b", "h100", engine_version=version).replace(tp=2)
    assert deployment.engine_version == str(version)
    assert ("version_as_number" in [warning.kind for warning in deployment.stack.warnings]) == warns


def test_a_build_number_given_as_a_float_is_that_build():
    assert load_engine("llama.cpp", 3000.0) == load_engine("llama.cpp", "3000")


@pytest.mark.parametrize(
    ("engine", "version", "release"),
    [
        ("vllm", "0.19", (0, 19, 0)),
        ("vllm", "v0.10.1.1", (0, 10, 1)),
        ("sglang", "1.0rc1", (1, 0, 0)),
        ("sglang", "1", (1, 0, 0)),
        ("llama.cpp", "b7941", (7941,)),
    ],
)
def test_a_version_is_a_release_that_compares(engine, version, release):
    assert load_engine(engine, version).release == release


@pytest.mark.parametrize(
    ("engine", "version", "alone", "in_a_pipeline"),
    [
        ("vllm", "0.13", False, False),
        ("vllm", "0.14", True, False),
        ("vllm", None, True, True),
        ("sglang", None, True, False),
    ],
)
def test_overlap_follows_the_release_and_the_layout(engine, version, alone, in_a_pipeline):
    deployment = Deployment(SMALL, "h100", engine=engine, engine_version=version)
    assert (deployment.overlaps, deployment.replace(pp=2).overlaps) == (alone, in_a_pipeline)
    if not in_a_pipeline:
        with pytest.raises(InferplanError, match="cannot have async_scheduling with pp=2"):
            deployment.replace(pp=2, async_scheduling=True)
