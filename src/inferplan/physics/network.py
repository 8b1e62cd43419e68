"""What crosses the network between machines: a replica's collectives, and the KV that one pool hands to the other."""

from typing import NamedTuple

from inferplan.deployment import Deployment
from inferplan.physics.replica import Link
from inferplan.units import GB, PS_PER_MS, PS_PER_S

_VALUE_BYTES = 2
_ROUND_TRIP_BYTES = 3  # a value goes to its expert in 8 bits, and comes back in 16
# A KV transfer inside vLLM, as Mooncake measured it over RoCE, and the share of the line that llm-d reached over TCP.
_TRANSFER_MS, _TRANSFER_SHARE, _TCP_SHARE = 0.5, 0.7, 0.33


class Crossings(NamedTuple):
    """Of one step, on one GPU, at the network's peak. Each GPU has its share of the machine's ports."""

    exchanges: float = 0.0
    s_per_token: float = 0.0  # that is decoded
    s_per_prompt_token: float = 0.0


def crossings_of(deployment: Deployment) -> Crossings:
    """Tensor groups are placed first, then attention ranks, then pipeline stages."""
    if not deployment.spans_network:
        return Crossings()
    counts, domain, tp = deployment.layer_counts, deployment.topology.domain_gpus, deployment.tp
    stage = tp * deployment.attention_dp
    # A stage passes on its hidden state and its residual, and each GPU of a tensor group sends a slice.
    hops = deployment.pp - 1 if stage >= domain else -(-deployment.gpus_per_replica // domain) - 1
    exchanges: float = hops
    decoded = prompted = hops * 2 * _VALUE_BYTES / tp
    if tp > domain:
        # Machines reduce within themselves first, and then each sends 2 (n - 1) / n of the message.
        machines = tp / domain
        exchanges += counts.blocks * (machines / 2) ** 0.5
        each = counts.blocks * 2 * (machines - 1) / machines * _VALUE_BYTES / domain
        decoded, prompted = decoded + each, prompted + each
    if stage > domain and deployment.attention_dp > 1:
        # A decoded token goes straight to each of its experts. A prompt's token goes once to each machine that has any.
        machines, picks = stage / domain, counts.experts_per_token
        exchanges += 2 * counts.expert_layers
        each = counts.expert_layers * _ROUND_TRIP_BYTES / tp
        decoded += each * picks * (1 - 1 / machines)
        prompted += each * (machines - 1) * (1 - (1 - 1 / machines) ** picks)
    s_per_byte = deployment.model.hidden_size / (deployment.topology.gb_s_per_gpu * GB)
    return Crossings(exchanges, decoded * s_per_byte, prompted * s_per_byte)


def exchanges_of(deployment: Deployment) -> list[str]:
    """What `crossings_of` counts, by name."""
    domain, stage = deployment.topology.domain_gpus, deployment.tp * deployment.attention_dp
    crosses = {
        "all-reduces": deployment.tp > domain,
        "the experts' all-to-all": stage > domain and deployment.attention_dp > 1,
        "pipeline hops": deployment.pp > 1,
    }
    return [name for name, does in crosses.items() if does and deployment.spans_network]


def link_between(prefill: Deployment, decode: Deployment) -> Link:
    """Each decode GPU takes in what it will hold, though latent attention has that on all of a tensor group. The
    prefill GPUs share the sending."""

    def ps_per_byte(pool: Deployment) -> float:
        if not decode.hands_off_over_network:
            return PS_PER_S / (pool.hardware.link_gb_s * GB * _TRANSFER_SHARE)
        share = _TRANSFER_SHARE if pool.topology.is_fast else _TCP_SHARE
        return PS_PER_S / (pool.topology.gb_s_per_gpu * GB * share)

    receivers_each = decode.tp * decode.pp / (prefill.tp * prefill.pp)
    return Link(round(_TRANSFER_MS * PS_PER_MS), receivers_each * ps_per_byte(prefill), ps_per_byte(decode))
