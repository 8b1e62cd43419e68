import json
import random

import pytest
from model_samples import (
    TINY,
    TINY_ATTENTION,
    TINY_MLP,
    TINY_PARAMETERS,
    TINY_TABLE,
    family,
    tiny_safetensors,
    write_folder,
    write_safetensors,
)

from inferplan.errors import InferplanError
from inferplan.models import load_model, weights_of


def test_a_folder_and_its_config_are_the_same_model(tmp_path):
    folder = write_folder(tmp_path / "tiny")
    model = load_model(folder)
    assert model == load_model(str(folder / "config.json")) == load_model(model)
    assert (model.name, model.source, model.hub_id, model.notes) == ("tiny", str(folder), None, ())
    assert not weights_of(model).measured


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_as_windows_saves_it(tmp_path, encoding):
    (tmp_path / "config.json").write_bytes(json.dumps(TINY, indent=2).replace("\n", "\r\n").encode(encoding))
    assert load_model(tmp_path).parameters == load_model(tmp_path / "config.json").parameters == TINY_PARAMETERS


def test_real_sizes_beat_estimates(tmp_path):
    # The config claims FP8 throughout, but the files keep attention in 16 bits.
    tensors = {
        name: ("BF16" if "self_attn" in name else dtype, shape)
        for name, (dtype, shape) in tiny_safetensors("F8_E4M3").items()
    }
    model = load_model(write_folder(tmp_path, TINY | {"quantization_config": {"quant_method": "fp8"}}, tensors))
    weights = weights_of(model)
    assert (weights.measured, weights.total_bytes, model.warnings) == (True, 2 * TINY_PARAMETERS - TINY_MLP, ())
    assert (weights.attention.bytes, weights.attention.format.name) == (2 * TINY_ATTENTION, "bf16")
    assert (weights.mlp.bytes, weights.mlp.format.name) == (TINY_MLP, "fp8")
    assert not weights_of(model, "int4").measured


def test_what_engines_do_not_load_is_left_out(tmp_path):
    draft = {"model.layers.4.mlp.up_proj.weight": ("BF16", (768, 256)), "mtp.fc.weight": ("BF16", (256, 512))}
    config = TINY | {"tie_word_embeddings": True}
    weights = weights_of(load_model(write_folder(tmp_path, config, tiny_safetensors("F32", "F32") | draft)))
    assert weights.total_bytes == 2 * (TINY_PARAMETERS - TINY_TABLE)
    assert weights.head.bytes == 2 * TINY_TABLE


def test_shards_are_added_up_and_a_missing_one_is_noticed(tmp_path):
    tensors = list(tiny_safetensors().items())
    write_folder(tmp_path)
    write_safetensors(tmp_path / "consolidated.safetensors", dict(tensors))
    for number in (1, 2):
        write_safetensors(tmp_path / f"model-0000{number}-of-00002.safetensors", dict(tensors[number - 1 :: 2]))
    weights = weights_of(load_model(tmp_path))
    assert (weights.measured, weights.total_bytes) == (True, 2 * TINY_PARAMETERS)
    (tmp_path / "model-00002-of-00002.safetensors").unlink()
    model = load_model(tmp_path)
    assert not weights_of(model).measured
    assert "1 of its 2 safetensors files" in model.notes[0]


def test_files_that_contradict_the_config_are_reported(tmp_path):
    model = load_model(write_folder(tmp_path, family("brand_new", hidden_act="relu"), tiny_safetensors()))
    assert f"its files hold {TINY_PARAMETERS:,} parameters" in model.warnings[-1]
    assert weights_of(model).total_bytes == 2 * TINY_PARAMETERS


def test_quantized_files_under_a_silent_config(tmp_path):
    model = load_model(write_folder(tmp_path, TINY, tiny_safetensors("F8_E4M3")))
    assert model.checkpoint.format == "fp8"
    assert "F8_E4M3" in model.warnings[0]


def test_tensors_with_strange_names_still_give_the_total(tmp_path):
    model = load_model(write_folder(tmp_path, TINY, {"everything": ("BF16", (TINY_PARAMETERS,))}))
    assert weights_of(model).total_bytes == pytest.approx(2 * TINY_PARAMETERS)
    assert weights_of(model).mlp.bytes == pytest.approx(2 * TINY_MLP)


def test_damaged_weights_never_stop_the_config_from_being_read(tmp_path):
    path = write_folder(tmp_path, TINY, tiny_safetensors()) / "model.safetensors"
    size = path.stat().st_size
    with path.open("rb") as file:
        header = file.read(5000)
    path.write_bytes(header)
    assert "damaged or truncated" in load_model(tmp_path).warnings[0]
    generator = random.Random(3)
    for _ in range(150):
        damaged = bytearray(header)
        damaged[generator.randrange(4000)] = generator.choice(b'0919-[]{}",e\xff')
        with path.open("wb") as file:
            file.write(damaged)
            file.truncate(size)
        assert weights_of(load_model(tmp_path)).total_bytes == pytest.approx(2 * TINY_PARAMETERS, rel=0.5)


def test_an_embedding_model_that_looks_like_a_decoder_is_noticed(tmp_path):
    write_folder(tmp_path / "m")
    (tmp_path / "m/modules.json").write_text('[{"type": "sentence_transformers.models.Pooling"}]', encoding="utf-8")
    assert "embedding" in load_model(tmp_path / "m").warnings[0]


def test_a_folder_with_no_model_does_not_hide_a_catalog_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "qwen3-8b").mkdir()
    assert load_model("qwen3-8b").hub_id == "Qwen/Qwen3-8B"


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("notes.txt", b"dear diary", "not valid JSON"),
        ("photo.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not a text file"),
        ("config.json", b"version https://git-lfs.github.com/spec/v1\n", "LFS pointer"),
        ("model.safetensors", b"\0" * 16, "no config.json beside it"),
    ],
)
def test_a_file_that_is_no_model(tmp_path, name, content, words):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InferplanError, match=f"{name}.*{words}"):
        load_model(tmp_path / name)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "weights.bin").open("wb") as file:
        file.truncate(2**28)
    with pytest.raises(InferplanError, match="larger than the limit"):
        load_model(tmp_path / "weights.bin")


def test_an_empty_folder(tmp_path):
    with pytest.raises(InferplanError, match=r"holds no config\.json"):
        load_model(tmp_path)
