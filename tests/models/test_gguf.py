import json
import random
import struct
import tracemalloc

import pytest
from model_samples import (
    TINY,
    TINY_ATTENTION,
    TINY_METADATA,
    TINY_MLP,
    TINY_NORMS,
    TINY_PARAMETERS,
    TINY_TABLE,
    tiny_gguf_tensors,
    write_gguf,
)

from inferplan.errors import InferplanError
from inferplan.models import load_model, model_from_config, weights_of

Q8_BYTES = (TINY_PARAMETERS - TINY_NORMS) * 34 // 32 + 4 * TINY_NORMS


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tiny.gguf"


def without(tensors, *words):
    return {name: tensor for name, tensor in tensors.items() if not any(word in name for word in words)}


def in_layers(layers, **shapes):
    return {f"blk.{layer}.{name}.weight": ("F16", shape) for layer in layers for name, shape in shapes.items()}


def test_a_gguf_has_the_shape_of_its_config(path):
    write_gguf(path, dict(sorted(tiny_gguf_tensors().items())), tokens=20_000)
    model, twin = load_model(path), model_from_config(json.dumps(TINY))
    assert model.layers == twin.layers
    assert (model.parameters, model.max_context, model.name, model.warnings) == (TINY_PARAMETERS, 4096, "tiny", ())
    weights = weights_of(model)
    assert (weights.format.name, weights.measured, weights.total_bytes) == ("q8_0", True, Q8_BYTES)
    assert weights_of(model, "q4_k_m") == weights_of(twin, "q4_k_m")
    assert load_model(path.parent) == model


def test_each_tensor_counts_in_its_own_type(path):
    tensors = without(tiny_gguf_tensors("Q4_K"), "output.weight") | in_layers(range(4), attn_output=(256, 256))
    tensors["token_embd.weight"] = ("Q6_K", (1000, 256))
    write_gguf(path, tensors, general={"general.file_type": 14})
    weights = weights_of(load_model(path))
    assert (weights.format.name, weights.tied, weights.head.format.name) == ("q4_k_s", True, "q6_k")
    assert (weights.head.bytes, weights.mlp.bytes) == (TINY_TABLE * 6.5625 / 8, TINY_MLP * 4.5 / 8)
    assert weights.attention.bytes == 4 * 256 * 256 * 2 + (TINY_ATTENTION - 4 * 256 * 256) * 4.5 / 8


def test_a_blob_with_no_suffix_is_known_by_its_first_bytes(tmp_path):
    write_gguf(tmp_path / "sha256-0123")
    assert load_model(tmp_path / "sha256-0123").parameters == TINY_PARAMETERS


def test_experts_and_windows(path):
    experts = in_layers(range(4), ffn_gate_exps=(8, 64, 256), ffn_up_exps=(8, 64, 256), ffn_down_exps=(8, 256, 64))
    tensors = without(tiny_gguf_tensors(), "ffn_gate", "ffn_up", "ffn_down") | experts
    write_gguf(
        path,
        tensors,
        "gpt-oss",
        TINY_METADATA | {"expert_count": 8, "expert_used_count": 2, "attention.sliding_window": 16},
    )
    model = load_model(path)
    assert model.parameters - model.active_parameters == 4 * 6 * 3 * 64 * 256
    assert model.kv_bytes(100) == (2 * 16 + 2 * 100) * 256


def test_a_list_of_kv_heads_is_read_layer_by_layer(path):
    convolution = {"shortconv.in_proj": (768, 256), "shortconv.out_proj": (256, 256), "shortconv.conv": (256, 3)}
    attention = [f"blk.{layer}.attn_{name}." for layer in (0, 1, 3) for name in ("q", "k", "v", "output")]
    tensors = without(tiny_gguf_tensors(), *attention) | in_layers((0, 1, 3), **convolution)
    write_gguf(path, tensors, "lfm2", TINY_METADATA | {"attention.head_count_kv": [0, 0, 2, 0]})
    model = load_model(path)
    assert (model.kv_bytes(1), model.state_elements, model.kind) == (256, 3 * 256 * 2, "hybrid")


def test_gated_deltanet_is_not_mistaken_for_attention(path):
    deltanet = in_layers(range(3), attn_qkv=(192, 256), attn_gate=(128, 256), ssm_out=(256, 128), ssm_conv1d=(192, 4))
    attention = [f"blk.{layer}.attn_{name}." for layer in range(3) for name in ("q", "k", "v", "output")]
    metadata = TINY_METADATA | {
        "ssm.inner_size": 128,
        "ssm.state_size": 16,
        "block_count": 5,
        "nextn_predict_layers": 1,
    }
    write_gguf(
        path,
        without(tiny_gguf_tensors(), *attention) | deltanet | in_layers([4], ffn_up=(768, 256)),
        "qwen35",
        metadata,
    )
    model = load_model(path)
    assert (len(model.layers), model.kv_bytes(1), model.state_elements) == (4, 256, 3 * (128 * 16 + 192 * 3))


def test_a_latent_cache(path):
    tensors = without(tiny_gguf_tensors(), "attn_k", "attn_v") | in_layers(range(4), attn_kv_a_mqa=(80, 256))
    write_gguf(path, tensors, "deepseek2")
    assert load_model(path).kv_bytes(10) == 10 * 4 * 80 * 2


def test_a_split_file_is_read_from_any_part_and_needs_them_all(tmp_path):
    tensors = list(tiny_gguf_tensors().items())
    paths = [tmp_path / f"tiny-0000{number}-of-00003.gguf" for number in (1, 2, 3)]
    for number, path in enumerate(paths):
        split = {"split.no": number, "split.count": 3, "split.tensors.count": len(tensors)}
        write_gguf(path, dict(tensors[number::3]), metadata={} if number else TINY_METADATA, general=split)
    model = load_model(paths[1])
    assert (model.name, model.source, weights_of(model).total_bytes) == ("tiny", str(paths[0]), Q8_BYTES)
    assert load_model(tmp_path) == model
    paths[2].unlink()
    with pytest.raises(InferplanError, match=r"00003-of-00003\.gguf is missing"):
        load_model(paths[0])
    with pytest.raises(InferplanError, match="one of 3 parts"):
        load_model(paths[0].rename(tmp_path / "renamed.gguf"))


def test_an_unknown_architecture_warns(path):
    write_gguf(path, architecture="brand-new")
    assert "'brand-new' is not a known architecture" in load_model(path).warnings[0]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"architecture": "nomic-bert"}, "not a decoder-only model"),
        ({"general": {"general.type": "adapter"}}, "adapter"),
        ({"tensors": {}}, "no token table"),
        ({"tensors": without(tiny_gguf_tensors(), "blk.2.")}, "does not hold their tensors"),
        ({"metadata": TINY_METADATA | {"block_count": 2**31}}, "llama.block_count must be"),
    ],
)
def test_a_gguf_that_is_no_language_model(path, changes, words):
    write_gguf(path, **changes)
    with pytest.raises(InferplanError, match=words):
        load_model(path)


def test_a_file_cut_anywhere_is_refused(path):
    header_bytes = write_gguf(path)
    for size in (path.stat().st_size - 1, header_bytes + 100, *range(header_bytes, 24, -997), 23, 4):
        with path.open("r+b") as file:
            file.truncate(size)
        with pytest.raises(InferplanError, match=r"tiny\.gguf is truncated"):
            load_model(path)


def start(tensors, keys):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys)


KEY = struct.pack("<Q", 1) + b"k"


@pytest.mark.parametrize(
    "header",
    [
        start(2**60, 0),
        start(0, 2**60),
        start(0, 1) + struct.pack("<Q", 2**62),
        start(0, 1) + KEY + struct.pack("<IIQ", 9, 8, 2**40),
        start(0, 1) + KEY + struct.pack("<IIQ", 9, 4, 2**40),
        start(0, 1) + KEY + struct.pack("<IIQ", 9, 9, 1) * 1000,
        start(1, 0) + KEY + struct.pack("<I", 2**31),
        b"GGUF" + struct.pack(">IQQ", 3, 0, 0),
        b"<html>",
    ],
    ids=["tensors", "keys", "long key", "strings", "numbers", "nested", "rank", "big-endian", "no GGUF"],
)
def test_absurd_claims_are_refused_in_little_memory(path, header):
    write_gguf(path)
    load_model(path)
    with path.open("wb") as file:
        file.write(header)
        file.truncate(2**28)
    tracemalloc.start()
    try:
        with pytest.raises(InferplanError, match=r"tiny\.gguf"):
            load_model(path)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_any_damage_gives_a_model_or_a_refusal(path):
    header_bytes = write_gguf(path, tokens=3)
    with path.open("rb") as file:
        header = file.read(header_bytes)
    generator = random.Random(4)
    outcomes = set()
    for _ in range(500):
        damaged = bytearray(header)
        damaged[generator.randrange(generator.choice([500, header_bytes]))] = generator.choice([0, 1, 2, 9, 255])
        with path.open("r+b") as file:
            file.write(damaged)
        try:
            model = load_model(path)
        except InferplanError:
            outcomes.add("refused")
        else:
            outcomes.add("read")
            assert model.kv_bytes(10) >= 0
            assert weights_of(model).total_bytes > 0 < weights_of(model, "q4_k_m").total_bytes
    assert outcomes == {"read", "refused"}
