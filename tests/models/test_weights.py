import csv
import json
import random
import statistics

import pytest
from model_samples import TINY, TINY_ATTENTION, TINY_MLP, TINY_NORMS, TINY_TABLE, family, write_folder

from inferplan.errors import InferplanError
from inferplan.formats import WEIGHT_FORMATS
from inferplan.models import load_model, model_from_config, weights_of

GIB = 2**30
MATRICES = TINY_ATTENTION + TINY_MLP
FP8 = {"quant_method": "fp8"}


def quantized(block, config=TINY):
    return model_from_config(json.dumps(config | {"quantization_config": block}))


def bits(stored):
    return 8 * stored.bytes / stored.parameters


def group(targets=("Linear",), **weights):
    return {"targets": list(targets), "weights": weights}


@pytest.mark.parametrize(
    ("name", "each"), [("bf16", 16), ("fp8", 8.002), ("awq", 4.156), ("nvfp4", 4.5), ("nf4", 4.127)]
)
def test_serving_formats_leave_tables_and_norms_in_16_bits(name, each):
    total = weights_of(model_from_config(json.dumps(TINY)), name).total_bytes
    assert total == pytest.approx(MATRICES * each / 8 + (2 * TINY_TABLE + TINY_NORMS) * 2)


def test_mlx_quantizes_the_tables_too():
    total = weights_of(model_from_config(json.dumps(TINY)), "mlx-4bit").total_bytes
    assert total == pytest.approx((MATRICES + 2 * TINY_TABLE) * 4.5 / 8 + TINY_NORMS * 2)


def test_fp4_expert_models_keep_attention_in_16_bits():
    weights = weights_of(load_model("deepseek-r1"), "nvfp4")
    assert (bits(weights.attention), bits(weights.experts)) == (16, 4.5)


@pytest.mark.parametrize("name", ["qwen3-4b", "qwen3.6-35b-a3b", "gemma-4-e2b", "gpt-oss-20b"])
def test_the_parts_hold_every_parameter_once(name):
    model = load_model(name)
    for format in WEIGHT_FORMATS:
        weights = weights_of(model, format)
        counted = sum(stored.parameters for stored in weights.parts.values()) - weights.towers.parameters
        assert counted == model.parameters + weights.head.parameters * model.tied
        assert weights.head.bytes > 0


def test_a_tied_head_is_the_table_and_counts_once():
    weights = weights_of(load_model("llama-3.2-1b"), "q4_k_m")
    assert weights.head == weights.embedding
    assert bits(weights.head) == 6.5625
    assert weights.total_bytes == pytest.approx(
        sum(stored.bytes for stored in weights.parts.values()) - weights.head.bytes
    )


def test_towers_are_loaded_by_serving_engines_and_not_by_llama_cpp():
    model = load_model("gemma-3-27b")
    assert weights_of(model).total_bytes == pytest.approx(2 * 27_432_406_640, rel=0.001)
    assert weights_of(model, "bf16", gguf=True).total_bytes / GIB == pytest.approx(50.31, abs=0.01)


# Whole-file averages for Llama-3.1-8B, from the README of llama.cpp's quantize tool.
PUBLISHED_BITS = """q8_0:8.5008 q6_k:6.5633 q5_k_m:5.7036 q5_k_s:5.5704 q4_k_m:4.8944 q4_k_s:4.6672 q3_k_l:4.2979
    q3_k_m:3.9960 q3_k_s:3.6429 q2_k:3.1593 iq4_nl:4.6818 iq4_xs:4.4597 iq3_m:3.7628 iq3_xxs:3.2548 iq2_m:2.9294
    iq2_xxs:2.3824 iq1_m:2.1460 iq1_s:2.0042"""


@pytest.mark.parametrize("pair", PUBLISHED_BITS.split())
def test_gguf_mixes_have_their_published_size(pair):
    mix, published = pair.split(":")
    model = load_model("llama-3.1-8b")
    assert 8 * weights_of(model, mix).total_bytes / model.parameters == pytest.approx(float(published), abs=0.0001)


def test_rows_that_do_not_fill_blocks_of_256_fall_back_to_a_larger_type():
    weights = weights_of(model_from_config(json.dumps(TINY | {"hidden_size": 320})), "q4_k_s")
    assert (bits(weights.embedding), bits(weights.head)) == (5.5, 8.5)


def test_gpt_oss_keeps_its_experts_in_every_gguf():
    model = load_model("gpt-oss-120b")
    assert weights_of(model, gguf=True).total_bytes / GIB == pytest.approx(59.02, abs=0.01)
    assert weights_of(model, "q8_0").experts.format.name == "mxfp4_moe"


def test_a_known_size_goes_to_the_quantized_layers():
    model = load_model("qwen3-30b-a3b")
    typical, known = weights_of(model, "q4_k_m"), weights_of(model, "q4_k_m", 16.49 * GIB)
    assert known.total_bytes == pytest.approx(16.49 * GIB)
    assert (known.head, known.other, known.measured, typical.measured) == (typical.head, typical.other, True, False)
    assert weights_of(model, "bf16", 50 * GIB).total_bytes == pytest.approx(50 * GIB)


@pytest.mark.parametrize("size", [0, 1000, 10**15, float("nan"), -1])
def test_an_absurd_size_is_refused(size):
    with pytest.raises(InferplanError):
        weights_of(load_model("qwen3-8b"), "q4_k_m", size)


@pytest.mark.parametrize(
    ("block", "name", "each"),
    [
        (FP8, "fp8", 8.002),
        ({"quant_method": "awq", "bits": 4, "group_size": 32}, "awq", 4 + 20 / 32),
        ({"quant_method": "gptq", "bits": 8, "group_size": -1}, "w8a16", 8),
        ({"config_groups": {"a": group(num_bits=4, type="int", group_size=32, symmetric=True)}}, "int4", 4.5),
        ({"config_groups": {"a": group(num_bits=4, type="float", group_size=16)}}, "nvfp4", 4.5),
        ({"config_groups": {"a": group(num_bits=4, type="float", group_size=32)}}, "mxfp4", 4.25),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "bnb-4bit", 4.5),
        ({"quant_method": "quark", "global_quant_config": {"weight": {"dtype": "fp4"}}}, "mxfp4", 4.25),
        ({"bits": 4, "group_size": 32}, "mlx-4bit", 5),
    ],
)
def test_a_checkpoint_states_its_format(block, name, each):
    model = quantized(block)
    assert (model.checkpoint.format, model.warnings) == (name, ())
    assert bits(weights_of(model).mlp) == pytest.approx(each)


@pytest.mark.parametrize(
    ("skipped", "parameters"),
    [
        (["model.layers.1.mlp.down_proj"], 256 * 768),
        (["language_model.model.layers.1"], MATRICES // 4),
        (["self_attn"], TINY_ATTENTION),
        (["model.layers.*.self_attn"], TINY_ATTENTION),
        (["model.layers.0.self_attn*"], TINY_ATTENTION // 4),
        (["re:.*mlp\\.(gate|up)_proj$"], TINY_MLP * 2 // 3),
        (["gate", "re:.*mlp.gate$", "model.layers.0.self_attn.q_proj.bias", "visual.blocks.0.mlp.up_proj"], 0),
    ],
)
def test_what_a_checkpoint_leaves_in_16_bits_counts_as_such(skipped, parameters):
    model = quantized(FP8 | {"ignored_layers": skipped})
    extra = weights_of(model, "fp8").total_bytes - weights_of(quantized(FP8)).total_bytes
    assert extra == pytest.approx(parameters * (16 - 8.002) / 8)
    assert weights_of(model, "int4") == weights_of(quantized(FP8), "int4")


def test_one_checkpoint_may_mix_formats():
    attention = group(["re:.*self_attn.*"], num_bits=8, type="float")
    rest = group(["re:.*mlp.*", "lm_head"], num_bits=4, type="float", group_size=16)
    weights = weights_of(quantized({"config_groups": {"a": attention, "b": rest}}))
    formats = [part.format.name for part in (weights, weights.attention, weights.mlp, weights.head, weights.embedding)]
    assert formats == ["nvfp4", "fp8", "nvfp4", "nvfp4", "bf16"]


def test_a_side_file_gives_the_format_and_the_cache_format(tmp_path):
    side = {"quantization": {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8", "exclude_modules": ["*self_attn*"]}}
    write_folder(tmp_path)
    (tmp_path / "hf_quant_config.json").write_text(json.dumps(side), encoding="utf-8")
    model = load_model(tmp_path / "config.json")
    assert (model.checkpoint.format, model.checkpoint.kv, bits(weights_of(model).attention)) == ("nvfp4", "fp8", 16)


@pytest.mark.parametrize("pattern", ["re:(.*)*x", "re:" + ".*" * 20 + "x", "re:" + "(.|.)" * 40 + "x", "re:(["])
def test_a_pattern_that_could_run_for_ever_is_not_run(pattern):
    assert "quantization was not understood" in quantized(FP8 | {"ignore": [pattern]}).warnings[0]


def test_any_damage_to_a_quantization_block_gives_a_model_or_a_refusal():
    generator = random.Random(2)
    keys = [
        "quant_method",
        "bits",
        "group_size",
        "ignore",
        "config_groups",
        "quant_algo",
        "quantized_layers",
        "dynamic",
        "kv_cache_scheme",
    ]
    values = [
        None,
        0,
        -1,
        4,
        10**30,
        "awq",
        "fp8",
        "FP8",
        True,
        [],
        [1],
        {},
        {"a": 1},
        {"a": {}},
        {"a": group(num_bits=0)},
    ]
    for _ in range(400):
        block = {key: generator.choice(values) for key in generator.sample(keys, 3)}
        try:
            model = quantized(block, family("mixtral", num_hidden_layers=1))
        except InferplanError:
            continue
        assert 0 < weights_of(model).total_bytes < 5 * model.parameters


def published_sizes(corpus):
    with (corpus / "measurements/local.csv").open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["weights_gib"]]
    return {(row["model"], row["weights"], float(row["weights_gib"])) for row in rows}


def test_gguf_sizes_match_published_files(corpus):
    errors = []
    for name, format, size_gib in published_sizes(corpus):
        model = load_model(corpus / "models/configs" / f"{name.replace('/', '--')}.json")
        errors.append(abs(weights_of(model, format, gguf=True).total_bytes / GIB / size_gib - 1))
    # The tail is third parties' own mixes, which the table files under the nearest usual name.
    assert statistics.median(errors) < 0.01
    assert statistics.quantiles(errors, n=10)[-1] < 0.1
