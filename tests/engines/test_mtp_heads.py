from dataclasses import replace

import pytest

from inferplan import Deployment, InferplanError, load_model
from inferplan.models import catalog_models

NEMOTRON = "nemotron-3-super-120b-a12b"
SGLANG, TRTLLM = {"engine": "sglang"}, {"engine": "trtllm"}


def doubts(model, **settings):
    deployment = Deployment(model, "8xb200", speculative="mtp", **settings)
    return [warning for warning in deployment.warnings if "MTP head" in warning]


@pytest.mark.parametrize(
    ("model", "settings", "words", "argument"),
    [
        ("minimax-m3", SGLANG, "SGLang does not load the MTP head of minimax-m3; use vllm", "speculative"),
        ("minimax-m3", TRTLLM | {"engine_version": "1.4"}, "does not load", "speculative"),
        ("qwen3-next-80b-a3b", TRTLLM, "use vllm or sglang", "speculative"),
        ("mimo-v2-flash", {"engine_version": "0.20"}, "use 0.21 or later", "speculative"),
        (NEMOTRON, {"engine_version": "0.16"}, "use 0.17 or later", "speculative"),
        ("mimo-v2-flash", SGLANG | {"tp": 4, "pp": 2}, "pipeline", "pp"),
        ("step-3.7-flash", SGLANG | {"tp": 4, "pp": 2}, "pipeline", "pp"),
    ],
)
def test_a_head_that_the_engine_lacks_is_refused_and_the_model_alone_is_not(model, settings, words, argument):
    with pytest.raises(InferplanError, match=words) as caught:
        doubts(model, **settings)
    assert caught.value.argument == argument
    assert Deployment(model, "8xb200", **settings).speculation is None


@pytest.mark.parametrize(
    ("model", "doubtful", "sure"),
    [
        ("qwen3.6-27b", TRTLLM, TRTLLM | {"engine_version": "1.4"}),
        ("glm-4.6", TRTLLM, TRTLLM | {"engine_version": "1.4"}),
        ("mimo-v2-flash", TRTLLM | {"engine_version": "1.4"}, {"engine_version": "0.21"}),
        (NEMOTRON, SGLANG | {"engine_version": "0.5.6"}, SGLANG | {"engine_version": "0.5.9"}),
    ],
)
def test_a_head_that_may_not_load_warns_once(model, doubtful, sure):
    assert len(doubts(model, **doubtful)) == 1
    assert doubts(model, **sure) == []


def test_the_newest_vllm_loads_every_built_in_head_and_sglang_all_but_one():
    names = [model.name for model in catalog_models() if model.draft_layers]
    assert not any(doubts(name) for name in names)
    assert not any(doubts(name, **SGLANG) for name in names if name != "minimax-m3")


def test_tensorrt_llm_is_sure_of_deepseek_v3_alone():
    names = {model.name for model in catalog_models() if model.draft_layers} - {"minimax-m3", "qwen3-next-80b-a3b"}
    sure = {name for name in names if not doubts(name, **TRTLLM)}
    assert sure == {"deepseek-v3", "deepseek-v3.1", "deepseek-v3.2", "deepseek-r1"}


def test_a_fine_tune_under_another_name_has_the_same_head():
    with pytest.raises(InferplanError, match="MTP head of ours"):
        doubts(replace(load_model("minimax-m3"), name="ours", hub_id=None), **SGLANG)


def test_a_model_without_a_head_is_not_sent_to_a_later_release():
    with pytest.raises(InferplanError, match="has no MTP head"):
        doubts("nemotron-3-nano-30b-a3b", engine_version="0.16")
