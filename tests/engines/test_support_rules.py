from dataclasses import replace
from string import Formatter

import pytest

from inferplan import SLO, Deployment, InferplanError, Workload, estimate, load_model, plan
from inferplan.calibration.measurements import published
from inferplan.deployment.features import features_of
from inferplan.engines import ENGINES, load_engine
from inferplan.engines.checkpoints import checkpoint_table
from inferplan.engines.families import all_families
from inferplan.engines.rules import all_rules
from inferplan.formats import KV_FORMATS, WEIGHT_FORMATS
from inferplan.hardware import accelerators
from inferplan.models import catalog_models
from inferplan.settings import SETTINGS

FP8_CACHE = {"kv": "fp8"}


@pytest.mark.parametrize(
    ("model", "hardware", "settings", "words", "argument"),
    [
        ("deepseek-v4-flash", "8xrtx-a6000", {}, "no sparse attention kernel", "engine"),
        ("deepseek-v3.2", "8xa100", {"engine": "sglang"}, "no sparse attention kernel", "engine"),
        ("glm-5", "8xl40s", {}, "compute capability 8.9", "engine"),
        ("glm-5", "8xrtx-pro-6000", {"engine_version": "0.23"}, "came with 0.24", "engine"),
        ("gpt-oss-120b", "a100", FP8_CACHE, "needs compute capability 8.9", "kv"),
        ("gemma-4-31b", "rtx-3090", FP8_CACHE, "needs compute capability 8.9", "kv"),
        ("deepseek-v2-lite", "a40", FP8_CACHE, "needs compute capability 8.9", "kv"),
        ("phi-3-mini", "a10", FP8_CACHE, "needs compute capability 8.9", "kv"),
        ("gemma-3-27b", "a100", FP8_CACHE | {"engine_version": "0.30"}, "needs compute capability 8.9", "kv"),
        ("deepseek-v2-lite", "l40s", FP8_CACHE | {"engine_version": "0.17"}, "has no FP8 KV cache", "kv"),
        ("llama-3.2-3b", "t4", FP8_CACHE, "no attention kernel", "kv"),
        ("deepseek-v4-flash", "4xh200", {"kv": "bf16"}, "only in FP8", "kv"),
        ("llama-3.1-8b", "b200", {"kv": "nvfp4"}, "not modelled", "kv"),
        ("gemma-3-4b", "t4", {}, "32 bits", "engine"),
        ("gemma-2-2b", "t4", {"weights": "awq"}, "32 bits", "engine"),
        ("gemma-2-9b", "h100", {"weights": "fp16"}, "bars fp16", "weights"),
        ("gpt-oss-20b", "t4", {}, "8.0 for MXFP4", "weights"),
        ("llama-3.1-8b", "mi50", {"engine": "vllm"}, "no kernels for mi50", "engine"),
        ("llama-3.1-8b", "mi50", {"engine": "sglang"}, "no kernels for mi50", "engine"),
    ],
)
def test_what_cannot_start_is_refused_with_the_reason(model, hardware, settings, words, argument):
    with pytest.raises(InferplanError, match=words) as caught:
        Deployment(model, hardware, **settings)
    assert caught.value.argument == argument


@pytest.mark.parametrize(
    ("model", "hardware", "settings"),
    [
        ("deepseek-v4-flash", "4xh100", {}),
        ("deepseek-v4-flash", "4xmi300x", {}),
        ("deepseek-v4-flash", "8xrtx-a6000", {"engine": "llama.cpp"}),
        ("deepseek-v3", "8xa100", {}),
        ("glm-5", "8xrtx-pro-6000", {"engine_version": "0.24"}),
        ("gpt-oss-120b", "2xl40s", FP8_CACHE),
        ("gpt-oss-120b", "a100", FP8_CACHE | {"engine": "sglang"}),
        ("llama-3.1-8b", "a100", FP8_CACHE),
        ("gemma-3-27b", "a100", FP8_CACHE),
        ("gemma-3-1b", "a100", FP8_CACHE | {"engine_version": "0.30"}),
        ("gemma-3-4b", "t4", {"engine": "llama.cpp"}),
        ("gemma-3-4b", "a10", {}),
        ("llama-3.1-8b", "mi50", {}),
        ("llama-3.1-8b", "rx-7900-xtx", {"engine": "vllm"}),
        ("qwen3.8-27b", "h100", {"engine_version": "0.17"}),
        ("qwen3-32b", "h100", {"engine_version": "0.11"}),
    ],
)
def test_its_neighbours_are_not(model, hardware, settings):
    assert Deployment(model, hardware, **settings).warnings == ()


@pytest.mark.parametrize(
    ("model", "hardware", "settings", "words"),
    [
        ("qwen3.8-27b", "h100", {"engine_version": "0.16"}, "came with 0.17"),
        ("qwen3.8-2.4t-a95b", "8xb300", {"engine_version": "0.26"}, "came with 0.27"),
        ("deepseek-v4-flash", "2xh200", {"engine": "sglang", "engine_version": "0.5.9"}, "came with 0.5.12"),
        ("llama-3.2-3b", "rx-6800", {"engine": "vllm"}, "not built for rx-6800"),
    ],
)
def test_a_release_before_the_model_or_without_the_gpu_warns(model, hardware, settings, words):
    assert any(words in warning for warning in Deployment(model, hardware, **settings).warnings)


def test_no_published_run_is_refused():
    for row in {row.sweep: row for row in published()}.values():
        row.case()
    doubtful = Deployment("gemma-4-31b", "2xa100", engine_version="0.19.1", kv="fp8")
    assert [warning.kind for warning in doubtful.warnings] == ["doubtful_kv"]


def test_a_model_under_another_name_is_known_by_its_layers():
    tuned = replace(load_model("gemma-3-4b"), name="my-model", hub_id=None, source="./my-model")
    with pytest.raises(InferplanError, match="32 bits"):
        Deployment(tuned, "t4")


@pytest.mark.parametrize(
    ("model", "hardware", "settings", "kv"),
    [
        ("deepseek-v4-flash", "4xh200", {}, "fp8"),
        ("deepseek-v4-flash", "4xh200", {"engine": "sglang"}, "fp8"),
        ("deepseek-v3.2", "8xh200", {"engine": "sglang"}, "bf16"),
        ("deepseek-v3.2", "8xb200", {"engine": "sglang"}, "fp8"),
        ("gemma-4-31b", "h200", {"weights": "nvfp4"}, "bf16"),
        ("command-a-nvfp4", "b200", {}, "bf16"),
        ("qwen3.6-27b-nvfp4", "b200", {}, "fp8"),  # its config asks for that
        ("qwen3.6-27b", "b200", {"weights": "nvfp4"}, "fp8"),  # the same checkpoint
        ("qwen3.6-27b-nvfp4", "4xt4", {}, "bf16"),
    ],
)
def test_the_default_cache_is_the_engines_or_the_checkpoints(model, hardware, settings, kv):
    assert Deployment(model, hardware, **settings).kv == kv


def test_a_plan_leaves_out_what_cannot_start_and_says_why():
    workload = Workload(rate=1, input_tokens=1000, output_tokens=250)
    found = plan("deepseek-v4-flash", workload, SLO(tok_s=5), hardware=["rtx-a6000", "h200"])
    assert {option.deployment.hardware.arch for option in found.options} == {"hopper"}
    assert found.options[0].precision_changes == ()
    assert any("no sparse attention kernel" in each.reason for each in found.ruled_out)
    assert {each.deployment.kv for each in plan("gpt-oss-120b", workload, SLO(tok_s=5), hardware=["a100"]).options} == {
        "bf16"
    }


@pytest.mark.parametrize(
    ("hardware", "version", "offered"),
    [("rtx-4090", None, True), ("rtx-3090", None, False), ("rtx-3090", "0.19", False)],
)
def test_an_fp8_cache_is_a_remedy_only_where_it_runs(hardware, version, offered):
    deployment = Deployment("gpt-oss-20b", hardware, engine_version=version)
    batch = estimate(deployment, 30_000, 250).max_sequences + 2
    remedies = estimate(deployment, 30_000, 250, batch).remedies
    assert remedies
    assert any(remedy.deployment.kv == "fp8" for remedy in remedies) == offered


@pytest.mark.parametrize(
    ("model", "settings", "argument", "mended"),
    [
        ("llama-3.3-70b", {"pp": 2}, "pp", {"pp": 1, "prefill_pp": 2}),
        ("qwen3.8-27b", {"prefill_pp": 2}, "prefill_pp", {"engine": "sglang"}),
        ("deepseek-v4-flash", {"prefill_pp": 2}, "prefill_pp", {"prefill_pp": 1}),
        ("llama-3.3-70b", {"engine": "sglang", "pp": 2, "prefill_pp": 4}, "pp", {"prefill_pp": 2}),
        ("deepseek-v3.2", {"engine": "sglang", "pp": 2, "speculative": "mtp"}, "pp", {"pp": 1, "prefill_pp": 2}),
    ],
)
def test_pipelines_that_cannot_hand_over_are_refused(model, settings, argument, mended):
    pools = {"tp": 4, "prefill_tp": 4, "prefill_pp": settings.get("pp", 1), "prefill_replicas": 1} | settings
    with pytest.raises(InferplanError, match="pipeline") as refusal:
        Deployment(model, "h200", **pools)
    assert refusal.value.argument == argument
    assert Deployment(model, "h200", **pools | mended).prefill_pool


def test_every_rule_has_a_source_one_effect_and_known_names():
    features = {name for model in catalog_models() for name in features_of(model)}
    formats = {*WEIGHT_FORMATS, *(each.family for each in WEIGHT_FORMATS.values())}
    fields = {"engine", "version", "device", "capability", "model", "weights", "kv", "method", None}
    for rule in all_rules():
        assert rule.source
        assert bool(rule.refuse) + bool(rule.warn) + len(rule.quirks) == 1, rule
        assert set(rule.engines) <= set(ENGINES), rule
        assert set(rule.features) <= features, rule
        assert set(rule.archs) <= {card.arch for card in accelerators()}, rule
        assert set(rule.weights) <= formats, rule
        assert set(rule.speculative) <= set(SETTINGS["speculative"].choices), rule
        assert set(rule.parallel) <= {"pp", "attention_dp", "unlike_pp"}, rule
        assert rule.role in (None, "prefill", "decode"), rule
        assert set(rule.kv) <= KV_FORMATS.keys(), rule
        assert {name for _, name, _, _ in Formatter().parse(rule.refuse + rule.warn)} <= fields, rule


def test_families_and_checkpoints_name_what_exists():
    asked = {name for rule in all_rules() for name in rule.features}
    for family in all_families():
        assert {*family.features, family.mtp_head} - {None} <= asked
        assert all(load_engine(name, parsers.since).flags["tool_parser"] for name, parsers in family.parsers.items())
    table = checkpoint_table()
    assert table["models"].keys() <= {model.hub_id for model in catalog_models()}
    ids = {
        each.replace("*", original.partition("/")[2])
        for original, formats in table["models"].items()
        for listed in formats.values()
        for each in listed.split()
    }
    assert set(table["with_fp8_cache"]) <= ids
    for model in catalog_models():
        if model.hub_id in ids and model.checkpoint.format == "nvfp4":
            assert (model.checkpoint.kv == "fp8") == (model.hub_id in table["with_fp8_cache"]), model


def test_the_newest_releases():
    assert [load_engine(name).version for name in ("trtllm", "mlx")] == ["1.2.1", "0.32.2"]
