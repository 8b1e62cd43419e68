"""The time of one step on vLLM, SGLang and TensorRT-LLM."""

import math
from dataclasses import dataclass

from inferplan.deployment import Deployment
from inferplan.engines import support
from inferplan.formats import WeightFormat
from inferplan.hardware import Hardware
from inferplan.physics.attention import state_bytes
from inferplan.physics.drafter import verified_tokens
from inferplan.physics.network import crossings_of
from inferplan.physics.offload import device_bandwidth_gb_s
from inferplan.physics.step import (
    TERA,
    US,
    Batch,
    Formula,
    Recipe,
    Terms,
    experts_touched,
    factors,
    front_end,
    named,
    roofline,
    smaller,
)
from inferplan.units import GB

_SMALL_MESSAGE_BYTES = 2**21  # below this an all-reduce is far from the link's peak
_FABRIC_PEERS = 7  # Infinity Fabric and Gaudi's Ethernet are meshes: a GPU has one link to each of its peers
_BEFORE_2022 = ("volta", "turing", "ampere")


@dataclass(frozen=True, slots=True)
class Sizes:
    """One GPU's share of the model, over all pipeline stages, and its datasheet rates."""

    bytes_per_s: float
    flops_per_s: float  # at 16 bits
    mixer_bytes: float  # the projections of attention and recurrent layers
    mixer_s_per_token: float  # at the peak rate of their format
    mlp_bytes: float
    mlp_s_per_token: float
    head_bytes: float
    head_s_per_token: float
    experts: float
    experts_per_token: float
    expert_bytes: float  # of one expert in each layer that has them
    expert_s_per_token: float
    expert_shard_width: float  # on one GPU
    expert_spread: float  # 2 ep ln ep: how far the busiest of the ep groups is from the mean
    state_bytes: float
    state_elements: float
    residual_elements: float  # per token, over all layers
    routed_elements: float
    layers: float
    expert_layers: float
    latent_layers: float
    recurrent_layers: float
    sparse_layers: float
    normed_layers: float
    kv_heads: float
    exchanges: float  # collectives in a step, weighted by how their latency grows with the GPUs
    link_s_per_token: float  # at the link's peak
    all_to_alls: float  # the same two, for attention ranks that send tokens to experts and back
    all_to_all_s_per_token: float
    network_exchanges: float  # and for what crosses the network between machines
    network_s_per_token: float
    network_s_per_prompt_token: float
    small_message_tokens: float
    pcie_doublings: float  # of the GPUs in an all-reduce over PCIe, beyond two
    graphed_tokens: float
    waits_for_host: float  # 1 if the GPU stands idle while the host plans a step, else 0
    verified_tokens: float  # that a decoding sequence puts in a step


@dataclass(frozen=True, slots=True)
class Rates:
    """The fitted constants of one deployment. calibration/data/priors.toml says what each means."""

    bandwidth: float
    mixer_bandwidth: float
    mlp_bandwidth: float
    mixer_matmul: float
    mlp_matmul: float
    head_matmul: float
    sharpness: float
    expert_bandwidth: float
    expert_matmul: float
    expert_skew: float
    expert_padding: float
    expert_edge: float
    expert_imbalance: float
    kv_bandwidth: float
    kv_starvation: float
    state_bandwidth: float
    decode_attention: float
    prefill_attention: float
    scan_bytes: float
    residual_bytes: float
    routed_bytes: float
    link_us: float
    link_share: float
    link_small: float
    pcie_crowding: float
    all_to_all_latency: float
    prompt_all_to_all: float
    network_us: float
    network_share: float
    step_us: float
    layer_us: float
    expert_layer_us: float
    latent_layer_us: float
    recurrent_layer_us: float
    sparse_layer_us: float
    normed_layer_us: float
    kernel: float
    recurrent_verify_us: float
    sequence_us: float
    host_us: float
    host_sequence_us: float
    launch: float
    graphed_launch: float


def terms(sizes: Sizes, rates: Rates, batch: Batch) -> Terms:
    verified = batch.decoding * sizes.verified_tokens
    tokens = verified + batch.prompt_tokens
    sequences = batch.decoding + batch.prompts
    layers_us = _layers_us(sizes, rates)
    host_us = sizes.waits_for_host * (rates.host_us + sequences * rates.host_sequence_us)
    # Both a layer's fixed time on the GPU and the host's time to launch it go by its number of kernels.
    launch_us = layers_us * rates.launch * (1 + (tokens <= sizes.graphed_tokens) * (rates.graphed_launch - 1))
    # A recurrent layer takes a round's tokens one after another.
    verify_us = (batch.decoding > 0) * (sizes.verified_tokens - 1) * sizes.recurrent_layers * rates.recurrent_verify_us
    starved = 1 + rates.kv_starvation / (sizes.kv_heads * (batch.decoding + 1))
    return Terms(
        _weights_s(sizes, rates, tokens, verified + batch.prompts),
        _experts_s(sizes, rates, batch.expert_tokens),
        _activations_s(sizes, rates, batch, verified),
        _communication_s(sizes, rates, verified, batch.prompt_tokens)
        + _network_s(sizes, rates, verified, batch.prompt_tokens),
        0.0,
        (rates.step_us + layers_us * rates.kernel + verify_us + sequences * rates.sequence_us + host_us) * US,
        starved / (sizes.bytes_per_s * rates.kv_bandwidth),
        1 / (sizes.flops_per_s * rates.decode_attention),
        1 / (sizes.flops_per_s * rates.prefill_attention),
        (batch.prompt_tokens > 0) * launch_us * US,
    )


def _weights_s(sizes: Sizes, rates: Rates, tokens: float, sampled: float) -> float:
    """Every token passes the dense matrices, but of a prompt only the last token passes the output head."""
    read_s = (sizes.mixer_bytes / rates.mixer_bandwidth + sizes.mlp_bytes / rates.mlp_bandwidth) / sizes.bytes_per_s
    s_per_token = sizes.mixer_s_per_token / rates.mixer_matmul + sizes.mlp_s_per_token / rates.mlp_matmul
    dense_s = roofline(read_s, tokens * s_per_token, rates.sharpness)
    head_read_s = sizes.head_bytes / (sizes.bytes_per_s * rates.bandwidth)
    head_multiply_s = sampled * sizes.head_s_per_token / rates.head_matmul
    return dense_s + roofline(head_read_s, head_multiply_s, rates.sharpness)


def _experts_s(sizes: Sizes, rates: Rates, tokens: float) -> float:
    """Only the experts that some token picks are read, and each pads its few tokens up to a tile."""
    touched = experts_touched(sizes.experts, sizes.experts_per_token, tokens, rates.expert_skew)
    read_s = touched * sizes.expert_bytes / (sizes.bytes_per_s * rates.expert_bandwidth)
    rows = tokens * sizes.experts_per_token + touched * rates.expert_padding
    busiest: float = 1 + rates.expert_imbalance * (sizes.expert_spread / touched) ** 0.5
    narrow = 1 + rates.expert_edge / sizes.expert_shard_width
    return busiest * roofline(read_s, narrow * rows * sizes.expert_s_per_token / rates.expert_matmul, rates.sharpness)


def _activations_s(sizes: Sizes, rates: Rates, batch: Batch, verified: float) -> float:
    """Norms, residuals and expert shuffles are not divided by tp. A recurrent state is read, and written back after
    each verified token, since any of them may be the last that is accepted."""
    per_token = sizes.residual_elements * rates.residual_bytes + sizes.routed_elements * rates.routed_bytes
    moved = (verified + batch.prompt_tokens) * per_token
    moved += (batch.decoding + verified + 2 * batch.prompts) * sizes.state_bytes / rates.state_bandwidth
    moved += batch.prompt_tokens * sizes.state_elements * rates.scan_bytes
    return moved / sizes.bytes_per_s


def _communication_s(sizes: Sizes, rates: Rates, verified: float, prompt_tokens: float) -> float:
    tokens, dispatched = verified + prompt_tokens, verified + prompt_tokens / rates.prompt_all_to_all
    charged = tokens + rates.link_small * smaller(tokens, sizes.small_message_tokens)
    share = rates.link_share / (1 + sizes.pcie_doublings * rates.pcie_crowding)
    latency_us = (sizes.exchanges + sizes.all_to_alls * rates.all_to_all_latency) * rates.link_us
    return latency_us * US + (charged * sizes.link_s_per_token + dispatched * sizes.all_to_all_s_per_token) / share


def _network_s(sizes: Sizes, rates: Rates, verified: float, prompt_tokens: float) -> float:
    at_peak_s = verified * sizes.network_s_per_token + prompt_tokens * sizes.network_s_per_prompt_token
    return sizes.network_exchanges * rates.network_us * US + at_peak_s / rates.network_share


def _layers_us(sizes: Sizes, rates: Rates) -> float:
    return (
        sizes.layers * rates.layer_us
        + sizes.expert_layers * rates.expert_layer_us
        + sizes.latent_layers * rates.latent_layer_us
        + sizes.recurrent_layers * rates.recurrent_layer_us
        + sizes.sparse_layers * rates.sparse_layer_us
        + sizes.normed_layers * rates.normed_layer_us
    )


def formula(deployment: Deployment) -> Formula:
    return Formula(terms, Rates, _sizes(deployment), _recipe(deployment), front_end(*_host(deployment.hardware)))


def peak_flops_per_s(hardware: Hardware, weights: WeightFormat) -> float:
    native = {"fp8": hardware.tflops_8, "int8": hardware.tops_int8, "fp4": hardware.tflops_4}
    return (native.get(support.arithmetic(hardware, weights)) or hardware.tflops_16) * TERA


def _sizes(deployment: Deployment) -> Sizes:
    hardware, counts, stored, tp = deployment.hardware, deployment.layer_counts, deployment.stored, deployment.tp
    hidden = deployment.model.hidden_size
    seconds = {
        name: 2 * part.parameters / peak_flops_per_s(hardware, part.format) for name, part in stored.parts.items()
    }
    expert_shares = counts.experts * tp * deployment.attention_dp
    crossings, s_per_message = crossings_of(deployment), _s_per_message(deployment)
    local_tp, ranks = _within_domain(deployment)
    # A ring all-reduce sends 2 (tp - 1) / tp of the message. A token goes once to each rank that has an expert of its.
    all_reduced = counts.blocks * 2 * (local_tp - 1) / local_tp + deployment.pp - 1
    dispatched = counts.expert_layers * 2 * (ranks - 1) * (1 - (1 - 1 / ranks) ** counts.experts_per_token)
    return Sizes(
        bytes_per_s=device_bandwidth_gb_s(deployment) * GB,
        flops_per_s=hardware.tflops_16 * TERA,
        mixer_bytes=(stored.attention.bytes + stored.recurrent.bytes) / tp + stored.other.bytes,
        mixer_s_per_token=(seconds["attention"] + seconds["recurrent"]) / tp + seconds["other"],
        mlp_bytes=stored.mlp.bytes / tp,
        mlp_s_per_token=seconds["mlp"] / tp,
        head_bytes=stored.head.bytes / tp,
        head_s_per_token=seconds["head"] / tp,
        experts=counts.experts,
        experts_per_token=counts.experts_per_token,
        expert_bytes=stored.experts.bytes / expert_shares,
        expert_s_per_token=seconds["experts"] / expert_shares,
        expert_shard_width=counts.expert_width * deployment.ep / (tp * deployment.attention_dp),
        expert_spread=2 * deployment.ep * math.log(deployment.ep),
        state_bytes=state_bytes(deployment),
        state_elements=deployment.model.state_elements / tp,
        residual_elements=hidden * counts.blocks / 2,
        routed_elements=hidden * counts.experts_per_token * counts.expert_layers,
        layers=counts.blocks / 2,
        expert_layers=counts.expert_layers,
        latent_layers=counts.latent_layers,
        recurrent_layers=counts.recurrent_layers,
        sparse_layers=counts.sparse_layers,
        normed_layers=counts.normed_layers,
        kv_heads=min((math.ceil(attention.kv_heads / tp) for attention, _ in counts.attention), default=1),
        exchanges=deployment.pp - 1 + counts.blocks * _latency(hardware, local_tp),
        link_s_per_token=all_reduced * s_per_message,
        all_to_alls=2 * counts.expert_layers * _latency(hardware, ranks),
        all_to_all_s_per_token=dispatched * s_per_message,
        network_exchanges=crossings.exchanges,
        network_s_per_token=crossings.s_per_token,
        network_s_per_prompt_token=crossings.s_per_prompt_token,
        small_message_tokens=_SMALL_MESSAGE_BYTES / (2 * hidden),
        pcie_doublings=max(0, math.log2(local_tp / 2)) if hardware.link == "pcie" else 0,
        graphed_tokens=_graphed_tokens(deployment),
        waits_for_host=not deployment.overlaps,
        verified_tokens=verified_tokens(deployment),
    )


def _graphed_tokens(deployment: Deployment) -> int:
    engine, counts = deployment.stack.engine, deployment.layer_counts
    unusual = counts.recurrent_layers or counts.sparse_layers
    return engine.graphed_tokens if engine.graphs_every_model or not unusual else 0


def _within_domain(deployment: Deployment) -> tuple[int, int]:
    """The GPUs of a tensor group, and the attention ranks, that share a machine's or a rack's own link."""
    domain = deployment.topology.domain_gpus
    return min(deployment.tp, domain), min(deployment.attention_dp, max(1, domain // deployment.tp))


def _latency(hardware: Hardware, gpus: int) -> float:
    """Of a collective, over that on two GPUs. It grows slowly on a switch or a mesh, and in proportion on PCIe."""
    return float((gpus / 2) ** (1.0 if hardware.link == "pcie" else 0.25)) if gpus > 1 else 0.0


def _s_per_message(deployment: Deployment) -> float:
    """Of one token's hidden state, at the link's peak."""
    hardware, bytes_per_s = deployment.hardware, deployment.hardware.link_gb_s * GB
    if hardware.link in ("infinity-fabric", "roce"):
        bytes_per_s *= min(1, max(1, math.prod(_within_domain(deployment)) - 1) / _FABRIC_PEERS)
    return 2 * deployment.model.hidden_size / bytes_per_s


def family(hardware: Hardware) -> str:
    """The architecture whose constants apply."""
    return hardware.arch.removesuffix("-ultra")


def _matrix_units(hardware: Hardware) -> str:
    """A GeForce card adds up 16-bit and FP8 products at half the rate of its chip, which shows as four times the
    rate in INT8. Power never holds it back at that, so it comes far nearer its datasheet."""
    halved = hardware.stack == "cuda" and (hardware.tops_int8 or 0) > 3 * hardware.tflops_16
    return "geforce" if halved else family(hardware)


def _host(hardware: Hardware) -> tuple[str, ...]:
    """Older data-centre cards are rented in servers of their own age, whose cores are slower."""
    return ("older",) if _matrix_units(hardware) in _BEFORE_2022 else ()


def _recipe(deployment: Deployment) -> Recipe:
    hardware, stored, engine = deployment.hardware, deployment.stored, deployment.engine
    chip, units, link, host = (
        family(hardware),
        _matrix_units(hardware),
        hardware.link,
        factors("host", *_host(hardware)),
    )

    def bandwidth(weights: WeightFormat) -> tuple[str, ...]:
        return (*named("bandwidth", chip, support.arithmetic(hardware, weights)), "profile.bandwidth")

    def matmul(weights: WeightFormat) -> tuple[str, ...]:
        arithmetic = support.arithmetic(hardware, weights)
        kind = chip if arithmetic in ("int8", "fp4") else units
        return (*named("matmul", kind, engine, arithmetic, f"{arithmetic}.{chip}"), "profile.matmul")

    fabric = deployment.topology.fabric
    experts = (*factors(f"experts.{stored.experts.format.family}", engine, chip), "profile.experts")
    attends_in = ["fp8"] if deployment.stack.kv.bits < 16 and hardware.tflops_8 and chip != "ada" else []
    plain = (
        *("sharpness", "expert_skew", "expert_padding", "expert_edge", "expert_imbalance", "kv_starvation"),
        *(
            "scan_bytes",
            "link_small",
            "pcie_crowding",
            "all_to_all_latency",
            "prompt_all_to_all",
            "graphed_launch",
            "layer_us",
        ),
        *(f"{kind}_layer_us" for kind in ("expert", "latent", "recurrent", "sparse", "normed")),
    )
    return {
        **{name: (name,) for name in plain},
        "bandwidth": (*named("bandwidth", chip), "profile.bandwidth"),
        "mixer_bandwidth": bandwidth(stored.attention.format),
        "mlp_bandwidth": bandwidth(stored.mlp.format),
        "mixer_matmul": matmul(stored.attention.format),
        "mlp_matmul": matmul(stored.mlp.format),
        "head_matmul": matmul(stored.head.format),
        "expert_bandwidth": (*bandwidth(stored.experts.format), "expert_bandwidth", *experts),
        "expert_matmul": (*matmul(stored.experts.format), "expert_matmul", *experts),
        "kv_bandwidth": ("kv_bandwidth", f"bandwidth.{chip}", "profile.kv_bandwidth"),
        "state_bandwidth": ("state_bandwidth", "profile.kv_bandwidth"),
        "decode_attention": (*named("decode_attention", *attends_in), "profile.kv_bandwidth"),
        "prefill_attention": (*named("prefill_attention", *attends_in), f"matmul.{units}", "profile.attention"),
        "residual_bytes": ("residual_bytes", "profile.activation_time"),
        "routed_bytes": ("routed_bytes", "profile.activation_time"),
        "link_us": (*named("link_us", link), "profile.link_time"),
        "link_share": (*named("link_share", link), "profile.link"),
        "network_us": (*named("network_us", fabric), "profile.link_time"),
        "network_share": (*named("network_share", fabric), "profile.link"),
        "step_us": ("step_us", "profile.layer_time"),
        "kernel": (*factors("kernel", chip, engine), "profile.layer_time"),
        "recurrent_verify_us": ("recurrent_verify_us", "profile.layer_time"),
        "sequence_us": ("sequence_us", "profile.sequence_time"),
        "host_us": ("host_us", *host, "profile.layer_time"),
        "host_sequence_us": ("host_sequence_us", *host, "profile.sequence_time"),
        "launch": (*named("launch", engine), *host, "profile.launch_time"),
    }
