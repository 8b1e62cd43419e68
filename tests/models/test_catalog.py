import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from inferplan.errors import InferplanError
from inferplan.models import catalog_model, catalog_models, catalog_names, load_model, weights_of


@pytest.mark.parametrize(
    "typed",
    [
        "llama-3.3-70b",
        " Llama 3.3 70B ",
        "llama3.3:70b",
        "Meta Llama-3.3-70B-Instruct",
        "meta-llama/Llama-3.3-70B-Instruct",
        "META-LLAMA/llama-3.3-70b-instruct",
        "https://huggingface.co/meta-llama/Llama-3.3-70B-Instruct/tree/main",
    ],
)
def test_names_match_as_people_type_them(typed):
    model = load_model(typed)
    assert (model.name, model.source, model.notes) == ("llama-3.3-70b", "meta-llama/Llama-3.3-70B-Instruct", ())
    assert model.parameters == 70_553_706_496


def test_a_sibling_keeps_its_own_hub_id():
    assert load_model("meta-llama/Llama-3.1-8B").source == "meta-llama/Llama-3.1-8B"
    assert load_model("llama-3.1-8b").source == "meta-llama/Llama-3.1-8B-Instruct"


@pytest.mark.parametrize(
    ("typed", "chosen"),
    [
        ("llama3.1", "llama-3.1-8b"),
        ("qwen3:30b", "qwen3-30b-a3b"),
        ("gpt-oss", "gpt-oss-20b"),
        ("gemma3:latest", "gemma-3-4b"),
    ],
)
def test_a_vague_name_says_what_was_chosen(typed, chosen):
    model = load_model(typed)
    assert model.name == chosen
    assert f"taken as {chosen}" in model.notes[0]


def test_a_format_in_the_name_is_heeded_and_the_16_bit_repository_is_not_offered_for_it():
    model = load_model("llama3.1:8b-instruct-q8_0")
    assert (weights_of(model).format.name, model.hub_id, model.source) == ("q8_0", None, "./llama-3.1-8b-q8_0.gguf")


@pytest.mark.parametrize("typed", ["lama-3.3-70b", "llama-3.3-7b", "llama"])
def test_a_mistyped_name_gets_the_nearest(typed):
    with pytest.raises(InferplanError, match=r"unknown model .*nearest: .*llama") as caught:
        load_model(typed)
    assert caught.value.argument == "model"


@pytest.mark.parametrize("name", [None, 7, "", "x" * 10_000, "a\0b", "someone/some-model", __file__])
def test_the_catalog_alone_knows_no_paths_and_no_hub(name):
    with pytest.raises(InferplanError, match="unknown model"):
        catalog_model(name)


def test_every_entry_answers_to_its_name_and_its_hub_id():
    assert [model.name for model in catalog_models()] == catalog_names()
    for model in catalog_models():
        assert catalog_model(model.name) is model
        assert catalog_model(model.hub_id) is model
        assert model.warnings == ()


def test_well_known_figures():
    assert load_model("deepseek-v3").kv_bytes(2300) / 2**30 == pytest.approx(0.15, abs=0.005)
    assert load_model("lfm2-8b-a1b").kv_bytes(1) == 12_288
    qwen = load_model("qwen3.8-27b")
    assert (qwen.parameters, qwen.kv_bytes(1), qwen.kind) == (26_895_998_464, 65_536, "hybrid")
    assert load_model("gpt-oss-20b").active_parameters == 4_187_440_704


def test_a_catalog_name_imports_no_reader_and_nothing_of_the_network():
    code = """
import sys
from inferplan.errors import InferplanError
from inferplan.models import load_model
load_model("qwen3-8b")
try:
    load_model("qwen3-9b")
except InferplanError:
    print(sorted({"huggingface_hub", "gguf", "inferplan.models.config.reader"} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_the_catalog_is_what_its_script_writes(corpus):
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/build_models.py"))
    assert script["catalog_text"](corpus / "models") == script["CATALOG"].read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["kimi-k3", "deepseek-v4-flash", "gemma-3n-e4b", "qwen3.6-27b-nvfp4"])
def test_the_catalog_loses_nothing_of_a_config(corpus, name):
    built_in = load_model(name)
    read = load_model(corpus / "models/configs" / f"{built_in.hub_id.replace('/', '--')}.json")
    assert (built_in.layers, built_in.parameters, weights_of(built_in)) == (
        read.layers,
        read.parameters,
        weights_of(read),
    )
