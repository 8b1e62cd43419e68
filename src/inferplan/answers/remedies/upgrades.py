"""The machines to try when a model does not fit on the one at hand, the least change first."""

from dataclasses import replace

from inferplan.hardware import Hardware, accelerators, instances, load_hardware
from inferplan.hardware.topology import topology_of

_RAM_SIZES_GB = (16, 32, 64, 96, 128, 192, 256, 384, 512, 768, 1024)


def with_more_cards(hardware: Hardware, counts: list[int]) -> list[Hardware]:
    """Machines with one of `counts` of the same card; for an instance, those of its provider."""
    if hardware.instance:
        return [each for each in _same_provider(hardware) if each.name == hardware.name and each.count in counts]
    if hardware.name not in {card.name for card in accelerators()}:
        return []
    return [load_hardware(f"{count}x{hardware.name}") for count in counts]


def joined(hardware: Hardware, machines: int, network_gb_s: float | None) -> list[tuple[Hardware, int]]:
    """What to name for so many full machines of the same card on a fast network, with the GPUs of them all."""
    if hardware.instance:
        larger = [each for each in _same_provider(hardware) if each.name == hardware.name]
        named = [hardware, *(each for each in larger if each.gpus_per_machine > hardware.gpus_per_machine)]
    elif hardware.count and hardware.label.lower() == f"{hardware.count}x{hardware.name}":
        gpus = machines * replace(hardware, count=None, machines=1).gpus_per_machine
        named = [load_hardware(f"{gpus}x{hardware.name}")] if gpus > hardware.count else [hardware]
    else:
        named = [hardware]
    return [(each, machines * each.gpus_per_machine) for each in named if topology_of(each, network_gb_s).is_fast]


def with_more_memory(hardware: Hardware) -> list[Hardware]:
    """Machines of the same sort whose devices are larger."""
    if hardware.instance:
        return [each for each in _same_provider(hardware) if each.memory_gib > hardware.memory_gib]
    if hardware.unified:
        chips = [each for each in accelerators() if each.unified and each.stack == hardware.stack]
        chips = [
            each for each in chips if each.bandwidth_gb_s >= hardware.bandwidth_gb_s and each.arch >= hardware.arch
        ]
        sized = [each.with_memory(gb) for each in chips for gb in each.memory_options_gb if gb > hardware.memory_gb]
        return sorted(sized, key=lambda each: (each.name != hardware.name, each.memory_gb, each.bandwidth_gb_s))
    cards = [each for each in accelerators() if each.stack == hardware.stack and each.link != "none"]
    cards = sorted((each for each in cards if each.usd_per_hour and each.memory_gib > hardware.memory_gib), key=_price)
    return [load_hardware(f"{count}x{card.name}") if count > 1 else card for count in (1, 2, 4, 8) for card in cards]


def larger_ram_sizes_gb(hardware: Hardware) -> list[int]:
    return [gb for gb in _RAM_SIZES_GB if gb > hardware.memory_gb]


def _same_provider(hardware: Hardware) -> list[Hardware]:
    provider = hardware.instance and hardware.instance.provider
    offered = (each for each in instances() if each.instance and each.instance.provider == provider)
    return sorted((each for each in offered if each.usd_per_hour), key=_price)


def _price(hardware: Hardware) -> float:
    return hardware.usd_per_hour or 0.0
