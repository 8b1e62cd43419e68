"""Recurrent blocks. The convolution keeps kernel - 1 columns of state, as vLLM stores it."""

from collections.abc import Callable

from inferplan.models.config.attention import head_counts
from inferplan.models.config.values import Config
from inferplan.models.layers import Matrix, Recurrent, parameters_in

# Matrices, small parameters, elements of the state matrix, channels of the convolution.
_Shape = tuple[tuple[Matrix, ...], int, int, int]


def recurrent_kind(config: Config) -> str:
    """The family's kind of recurrence, or the one that the config has keys for."""
    telltales = {
        "gated deltanet": "linear_value_head_dim",
        "kimi delta": "linear_head_dim",
        "mamba 2": "mamba_n_heads",
        "mamba 1": "mamba_d_state",
        "rg-lru": "lru_width",
    }
    return config.word("recurrence") or next((kind for kind, key in telltales.items() if config.has(key)), "")


def recurrent(config: Config) -> tuple[Recurrent, int]:
    kind = recurrent_kind(config)
    if not kind:
        raise config.refusal("it has recurrent layers of a kind that inferplan does not know")
    matrices, small, matrix_elements, channels = _BUILDERS[kind](config, config.size("hidden_size"))
    kernel = config.size("conv_kernel") if channels else 0
    block = Recurrent(
        parameters_in(matrices),
        matrix_elements,
        conv_elements=channels * (kernel - 1),
        matrix_bytes=4 if config.word("mamba_ssm_dtype") == "float32" else 2,
        matrices=matrices,
    )
    return block, small + channels * kernel


def _gated_deltanet(config: Config, hidden: int) -> _Shape:
    heads, key_dim = config.size("linear_num_value_heads"), config.size("linear_key_head_dim")
    value_dim = config.size("linear_value_head_dim")
    channels = 2 * config.size("linear_num_key_heads") * key_dim + heads * value_dim
    matrices = (
        Matrix("in_proj_qkv", hidden, channels),
        Matrix("in_proj_z", hidden, heads * value_dim),
        Matrix("in_proj_b", hidden, heads),
        Matrix("in_proj_a", hidden, heads),
        Matrix("out_proj", heads * value_dim, hidden),
    )
    return matrices, 2 * heads + value_dim, heads * value_dim * key_dim, channels


def _kimi_delta(config: Config, hidden: int) -> _Shape:
    heads = config.count("linear_num_heads") or config.size("num_attention_heads")
    head_dim = config.count("linear_head_dim") or config.size("head_dim")
    inner = heads * head_dim

    def gate(name: str, full_rank: bool) -> tuple[Matrix, ...]:
        if full_rank:
            return (Matrix(f"{name}_proj", hidden, inner),)
        return Matrix(f"{name}_a_proj", hidden, head_dim), Matrix(f"{name}_b_proj", head_dim, inner)

    matrices = (
        *(Matrix(name, hidden, inner) for name in ("q_proj", "k_proj", "v_proj")),
        *gate("f", config.flag("full_rank_forget_gate")),
        *gate("g", config.flag("linear_attn_config.use_full_rank_gate")),
        Matrix("b_proj", hidden, heads),
        Matrix("o_proj", inner, hidden),
    )
    return matrices, inner + heads + head_dim, inner * head_dim, 3 * inner


def _mamba_2(config: Config, hidden: int) -> _Shape:
    heads, state = config.size("mamba_n_heads"), config.size("mamba_d_state")
    inner = config.count("mamba_d_ssm")
    if not inner and config.has("mamba_expand") and not config.flag("one_block_per_layer"):
        inner = int(config.factor("mamba_expand", 2) * hidden)
    inner = inner or heads * config.size("mamba_d_head")
    channels = inner + 2 * (config.count("mamba_n_groups") or 1) * state
    matrices = (Matrix("in_proj", hidden, inner + channels + heads), Matrix("out_proj", inner, hidden))
    return matrices, 3 * heads + inner + channels, inner * state, channels


def _mamba_1(config: Config, hidden: int) -> _Shape:
    state = config.size("mamba_d_state")
    inner = config.count("mamba_d_ssm") or max(1, int(config.factor("mamba_expand", 2) * hidden))
    rank = (config.word("mamba_dt_rank") != "auto" and config.count("mamba_dt_rank")) or -(-hidden // 16)
    matrices = (
        Matrix("in_proj", hidden, 2 * inner),
        Matrix("x_proj", inner, rank + 2 * state),
        Matrix("dt_proj", rank, inner),
        Matrix("out_proj", inner, hidden),
    )
    return matrices, inner * (state + 3), inner * state, inner


def _short_convolution(config: Config, hidden: int) -> _Shape:
    return (Matrix("in_proj", hidden, 3 * hidden), Matrix("out_proj", hidden, hidden)), 0, 0, hidden


def _lightning(config: Config, hidden: int) -> _Shape:
    heads, _, head_dim = head_counts(config)
    inner = heads * head_dim
    matrices = (
        Matrix("qkv_proj", hidden, 3 * inner),
        Matrix("output_gate", hidden, inner),
        Matrix("out_proj", inner, hidden),
    )
    return matrices, inner, inner * head_dim, 0


def _rg_lru(config: Config, hidden: int) -> _Shape:
    width = config.count("lru_width") or hidden
    matrices = (Matrix("in_proj", hidden, 2 * width), Matrix("out_proj", width, hidden))
    gates = 2 * width * (width // config.size("num_attention_heads") + 1)
    return matrices, gates + 4 * width + hidden, width, width


_BUILDERS: dict[str, Callable[[Config, int], _Shape]] = {
    "gated deltanet": _gated_deltanet,
    "kimi delta": _kimi_delta,
    "mamba 2": _mamba_2,
    "mamba 1": _mamba_1,
    "short convolution": _short_convolution,
    "lightning": _lightning,
    "rg-lru": _rg_lru,
}
