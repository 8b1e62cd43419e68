"""How a replica is spread over GPUs, and replicas over machines."""

import math
from dataclasses import dataclass, replace

from inferplan import checks
from inferplan.engines import Engine
from inferplan.engines.checkpoints import FP8_BLOCK
from inferplan.errors import InferplanError
from inferplan.hardware import Hardware
from inferplan.models import Model
from inferplan.notes import setting

MAX_REPLICAS = 1_000_000
_MAX_GPUS_PER_REPLICA = 1024
_WEIGHTS_SHARE = 0.85  # of the memory, beyond which weights leave too little to serve with


@dataclass(frozen=True)
class Layout:
    tp: int
    pp: int
    ep: int
    attention_dp: int
    replicas: int


def tensor_parallel_sizes(model: Model, most: int) -> list[int]:
    """The sizes up to `most` that share out the heads evenly. KV heads are divided, or else replicated."""
    shapes = {(layer.attention.heads, layer.attention.kv_heads) for layer in model.layers if layer.attention}
    return [
        tp
        for tp in range(1, most + 1)
        if all(heads % tp == 0 and (kv_heads % tp == 0 or tp % kv_heads == 0) for heads, kv_heads in shapes)
        and (shapes or model.hidden_size % tp == 0)
    ]


def cuts_blocks(model: Model, engine: Engine, layout: Layout) -> bool:
    """Whether some GPU's share of a feed-forward block would end within a block of an FP8 checkpoint."""
    expert_shares = 1 if engine.splits_expert_blocks else layout.tp * layout.attention_dp // layout.ep
    shares = {(layer.mlp.width, layout.tp) for layer in model.layers if layer.mlp}
    shares |= {(layer.experts.width, expert_shares) for layer in model.layers if layer.experts}
    return any(gpus > 1 and width % (gpus * FP8_BLOCK) for width, gpus in shares)


def choose_layout(
    model: Model,
    hardware: Hardware,
    engine: Engine,
    *,
    tp: int | None,
    pp: int | None,
    ep: int,
    attention_dp: int,
    replicas: int | None,
    weights_gib: float,
    has_network: bool,
) -> Layout:
    """Fill in what was left out, so that one replica uses a whole machine or replicas fill it. Of several machines, a
    replica takes the fewest that hold the weights."""
    ep = checks.whole("ep", ep, 1, _MAX_GPUS_PER_REPLICA)
    attention_dp = checks.whole("attention_dp", attention_dp, 1, _MAX_GPUS_PER_REPLICA)
    pp = None if pp is None else checks.whole("pp", pp, 1, _MAX_GPUS_PER_REPLICA)
    if tp is None:
        whole = hardware.count or 1 if engine.local else _gpus_to_hold(hardware, weights_gib)
        spare = max(1, whole // (attention_dp * (pp or 1)))
        most = spare if pp else min(spare, hardware.rack_gpus or hardware.gpus_per_machine)
        tp = 1 if engine.local else max(size for size in tensor_parallel_sizes(model, most) if spare % size == 0)
        pp = pp or spare // tp
    tp, pp = checks.whole("tp", tp, 1, _MAX_GPUS_PER_REPLICA), pp or 1
    gpus = tp * pp * attention_dp
    if replicas is None:
        replicas = max(1, (hardware.count or 1) // gpus)
    layout = Layout(tp, pp, ep, attention_dp, checks.whole("replicas", replicas, 1, MAX_REPLICAS))
    _check_mixed(hardware, engine, layout)
    _check_engine(engine, layout)
    _check_machines(hardware, engine, layout, has_network)
    _check_model(model, layout)
    return layout


def _gpus_to_hold(hardware: Hardware, weights_gib: float) -> int:
    if hardware.count is None:
        return 1
    sizes = (n * hardware.gpus_per_machine for n in range(1, hardware.machines) if hardware.machines % n == 0)
    return next((gpus for gpus in sizes if weights_gib < _WEIGHTS_SHARE * gpus * hardware.memory_gib), hardware.count)


def _check_mixed(hardware: Hardware, engine: Engine, layout: Layout) -> None:
    if not hardware.cards:
        return
    alone = f"name one kind of card, such as {max(hardware.cards, key=lambda card: card.memory_gib).label}"
    if not engine.reads_gguf:
        raise InferplanError(
            f"{engine.title} needs GPUs that are alike; for {hardware.name} use llama.cpp, or {alone}",
            argument="engine",
        )
    if layout.tp == 1 and layout.pp != len(hardware.cards):
        raise InferplanError(
            f"a replica on {hardware.name} takes all {len(hardware.cards)} GPUs; leave out {setting('pp')}, or {alone}",
            argument="pp",
        )


def _check_machines(hardware: Hardware, engine: Engine, layout: Layout, has_network: bool) -> None:
    sizes = {"tp": layout.tp, "pp": layout.pp, "attention_dp": layout.attention_dp}
    gpus, each = math.prod(sizes.values()), gpus_per_machine(hardware, engine)
    if gpus <= each:
        return
    replica = f"a replica of {gpus} GPUs ({setting('tp')} x {setting('pp')} x {setting('attention_dp')})"
    argument = max(sizes, key=sizes.__getitem__)
    if engine.local or hardware.stack in ("cpu", "metal"):
        larger = "" if hardware.count or each == 1 else f"; write {gpus}x{hardware.name} if yours has that many"
        raise InferplanError(
            f"{replica} would span machines, which is not modelled for {engine.title} here: a machine with "
            f"{hardware.label} has {each}{larger}",
            argument=argument,
        )
    # Fewer cards than a server holds are more likely a slip than one machine of a cluster.
    is_full = hardware.count is None or hardware.machines > 1 or each >= replace(hardware, count=None).gpus_per_machine
    if not (is_full or hardware.instance or has_network):
        raise InferplanError(
            f"{replica} would span machines, since {hardware.label} has {each}; write {gpus}x{hardware.name}, or give "
            f"{setting('network_gb_s')} to join several",
            argument=argument,
        )
    groups = (gpus, layout.tp * layout.attention_dp, layout.tp)
    if uneven := next((size for size in groups if size % each and each % size), None):
        raise InferplanError(
            f"{replica} does not divide machines of {each}: a group of {uneven} would end in the middle of one",
            argument=argument,
        )


def gpus_per_machine(hardware: Hardware, engine: Engine) -> int:
    """A local engine runs on one machine, so it is taken to have all the cards that were named."""
    return hardware.count if engine.local and hardware.count else hardware.gpus_per_machine


def _check_engine(engine: Engine, layout: Layout) -> None:
    for name, size in (("tp", layout.tp), ("ep", layout.ep), ("attention_dp", layout.attention_dp)):
        if engine.local and size > 1:
            raise InferplanError(
                f"{engine.title} is modelled with whole layers on each GPU: use {setting('pp', size)} in place "
                f"of {setting(name, size)}",
                argument=name,
            )


def _check_model(model: Model, layout: Layout) -> None:
    sizes = tensor_parallel_sizes(model, max(layout.tp, 16))
    if layout.tp not in sizes:
        raise InferplanError(
            f"{setting('tp', layout.tp)} does not divide the attention heads of {model.name}; "
            f"use {', '.join(map(str, sizes))}",
            argument="tp",
        )
    if layout.pp > len(model.layers):
        raise InferplanError(
            f"{setting('pp', layout.pp)} is more than the {len(model.layers)} layers of {model.name}", argument="pp"
        )
    experts = min((layer.experts.count for layer in model.layers if layer.experts), default=0)
    if not experts and layout.ep > 1:
        raise InferplanError(
            f"{setting('ep', layout.ep)} needs a model with experts, and {model.name} has none", argument="ep"
        )
    if not experts and layout.attention_dp > 1:
        raise InferplanError(
            f"{setting('attention_dp')} needs a model with experts; "
            f"for {model.name} use {setting('replicas', layout.attention_dp)}",
            argument="attention_dp",
        )
    if (layout.tp * layout.attention_dp) % layout.ep:
        raise InferplanError(
            f"{setting('ep', layout.ep)} must divide {setting('tp')} x {setting('attention_dp')}, "
            f"which is {layout.tp * layout.attention_dp}",
            argument="ep",
        )
    if layout.ep > max(1, experts):
        raise InferplanError(
            f"{setting('ep', layout.ep)} is more than the {experts} experts of {model.name}", argument="ep"
        )
