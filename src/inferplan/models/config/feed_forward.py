"""Dense MLPs and experts. Each builder also returns the parameters of routers and biases."""

from inferplan.models.config.values import Config
from inferplan.models.layers import Experts, Matrix, Mlp, parameters_in


def dense(config: Config) -> tuple[Mlp, int]:
    width = _dense_width(config)
    if config.flag("use_double_wide_mlp") and config.flag("shares_cache"):
        width *= 2
    matrices = _matrices(config, config.size("hidden_size"), width)
    return Mlp(parameters_in(matrices), width, matrices), _biases(config, matrices, "mlp_bias", "use_bias")


def sparse(config: Config) -> tuple[Mlp | None, Experts, int]:
    """What every token passes, and the routed experts."""
    hidden, count = config.size("hidden_size"), config.size("num_experts")
    per_token = config.size("num_experts_per_tok")
    if per_token > count:
        raise config.refusal(f"each token is to use {per_token:,} experts, but there are only {count:,}")
    width = config.size("moe_intermediate_size" if config.has("moe_intermediate_size") else "intermediate_size")
    latent = config.count("moe_latent_size")
    matrices = _matrices(config, latent or hidden, width)
    experts = Experts(
        count, per_token, parameters_in(matrices) + _biases(config, matrices, "expert_bias"), width, matrices
    )

    shared_width = _shared_width(config, width)
    shared = _matrices(config, hidden, shared_width) if shared_width else ()
    if latent:
        shared += (Matrix("fc1_latent_proj", hidden, latent), Matrix("fc2_latent_proj", latent, hidden))
    small = count * hidden + count * config.flag("router_bias") + hidden * config.count("vectors_beside_experts")
    return Mlp(parameters_in(shared), shared_width, shared) if shared else None, experts, small


def _shared_width(config: Config, expert_width: int) -> int:
    if config.flag("mlp_beside_experts"):
        return _dense_width(config)
    if config.has("shared_expert_intermediate_size"):
        return config.count("shared_expert_intermediate_size")
    return config.count("n_shared_experts") * expert_width


def _dense_width(config: Config) -> int:
    if config.flag("mlp_is_shared_expert"):
        return config.size("shared_expert_intermediate_size")
    if config.count("dense_intermediate_size"):
        return config.size("dense_intermediate_size")
    if not config.has("intermediate_size") and config.has("expansion_ratio"):
        return max(1, int(config.factor("expansion_ratio", 4) * config.size("hidden_size")))
    width = config.size("intermediate_size")
    if config.flag("width_counts_gate"):
        width //= 2
    if config.flag("block_auto_adjust_ff_dim"):
        width = 2 * width // 3
        if config.has("block_ffn_dim_multiplier"):
            multiple = config.size("block_multiple_of")
            width = -(-int(config.factor("block_ffn_dim_multiplier", 1) * width) // multiple) * multiple
    return max(1, width)


def _matrices(config: Config, inputs: int, width: int) -> tuple[Matrix, ...]:
    gate = (Matrix("gate_proj", inputs, width),) if config.flag("gated_mlp", default=True) else ()
    return (*gate, Matrix("up_proj", inputs, width), Matrix("down_proj", width, inputs))


def _biases(config: Config, matrices: tuple[Matrix, ...], *keys: str) -> int:
    return sum(matrix.outputs for matrix in matrices) if config.flag(*keys) else 0
