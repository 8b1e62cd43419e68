import pytest

from inferplan.errors import InferplanError
from inferplan.formats import GGUF_TYPES, KV_FORMATS, WEIGHT_FORMATS, format_of_gguf_type, kv_format, weight_format


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("F16", "fp16"),
        ("bfloat16", "bf16"),
        ("W4A16", "int4"),
        ("fp8_e4m3", "fp8"),
        ("Q4_K_M", "q4_k_m"),
        ("q4km", "q4_k_m"),
        ("UD-Q4_K_XL", "q4_k_m"),
        ("UD-IQ2_M", "iq2_m"),
        ("i1-Q6_K", "q6_k"),
        ("MXFP4_MOE", "mxfp4_moe"),
        ("MLX 4bit", "mlx-4bit"),
        ("nf4", "bnb-4bit"),
    ],
)
def test_weight_formats_go_by_their_usual_names(typed, name):
    assert weight_format(typed).name == name


def test_no_alias_hides_a_format():
    assert all(weight_format(name) is format for name, format in WEIGHT_FORMATS.items())
    assert all(kv_format(name) is format for name, format in KV_FORMATS.items())


def test_kv_formats_go_by_the_engines_names():
    assert [kv_format(name).bits for name in ("f16", "fp8_e5m2", "Q8_0", "q4_0")] == [16, 8, 8.5, 4.5]


@pytest.mark.parametrize(
    ("find", "typed", "hint", "argument"),
    [(weight_format, "q4_k_n", "q4_k_", "weights"), (kv_format, "fp9", "fp8", "kv")],
)
def test_an_unknown_format_gets_the_nearest(find, typed, hint, argument):
    with pytest.raises(InferplanError, match=f"nearest: .*{hint}") as caught:
        find(typed)
    assert caught.value.argument == argument


def test_tensor_types_agree_with_the_gguf_package():
    import gguf

    theirs = {kind.name.lower(): (kind.value, *gguf.GGML_QUANT_SIZES[kind]) for kind in gguf.GGMLQuantizationType}
    shared = GGUF_TYPES.keys() & theirs.keys()
    assert len(shared) >= 24
    for name in shared:
        assert (GGUF_TYPES[name].number, GGUF_TYPES[name].block, GGUF_TYPES[name].block_bytes) == theirs[name]


def test_each_tensor_type_has_a_format_of_its_size():
    assert all(format_of_gguf_type(name).bits == kind.bits for name, kind in GGUF_TYPES.items())


def test_only_types_with_super_blocks_are_k_quants():
    assert [weight_format(name).k_quant for name in ("q4_k_m", "iq4_xs", "q4_0", "q8_0")] == [True, True, False, False]
