"""From the name that a person or a driver gives to the catalog's entry."""

import re
from dataclasses import replace
from functools import cache

from inferplan import names
from inferplan.checks import quoted
from inferplan.errors import InferplanError
from inferplan.hardware import catalog, mixed
from inferplan.hardware.device import MAX_GPUS_PER_MACHINE, Hardware, Instance
from inferplan.notes import Note

_MAX_NAME = 200
_MOST_PCIE_CARDS = 10  # in one server
# Words that tell no two cards apart. Like every pattern here but the counts, it is matched against a squashed name.
_FILLER = re.compile(
    r"nvidia|geforce|tesla|amd|radeon|instinct|intel|habana|apple|macbook(?:pro|air)?|mac(?:mini|studio|pro)|imac|"
    r"blackwell|workstation|edition|generation|tensorcore|graphics|hbm[234]e?|gddr[67]x?|oam|hgx|with|"
    r"\(r\)|\(tm\)|[®™(),+]"
)
# A digit after SXM is the socket's version only where no size starts with it: A100-SXM4-80GB, but A100-SXM-40GB.
_QUALIFIER = re.compile(
    r"(?P<form>sxm|pcie|nvl)(?:(?<=sxm)[2-6](?=$|\D|(?:16|32|40|80|141|180|192|288)g)|(?<=nvl)72)?"
    r"|\d\d?corecpu"
    r"|(?P<cores>\d\d?)(?:cores?|c|(?=gpu))"
    r"|(?P<gb>[1-9]\d{0,4}(?:\.\d+)?|0\.\d+)g(?:i?b)?(?:ram)?"
    r"|gpu|vf|ac",
    re.ASCII,
)
_VARIANT = re.compile(r"-(?:sxm|pcie|nvl|\d+gb|\d+c)\b")
_COUNTED = (
    re.compile(r"(?P<count>\d{1,9})\s*[x\u00d7*]\s*(?P<card>.+)", re.IGNORECASE | re.ASCII),
    re.compile(r"(?P<card>.+?)\s*[x\u00d7*:]\s*(?P<count>\d{1,9})", re.IGNORECASE | re.ASCII),
)
_ALIASES = {
    "dgxspark": ("gb10", "spark", "dgxsparkgb10"),
    "ryzenaimax395": (
        *("strixhalo", "8060s", "aimax395", "ryzenaimaxpro395"),
        *("ryzenaimax3958060s", "ryzenaimax395strixhalo8060s"),
    ),
    "mi50": ("mi50/mi60", "mi60/mi50"),  # as the driver calls both
    "w7900": ("prow7900",),
    "r9700": ("aipror9700", "pror9700"),
    "arcprob60": ("b60", "arcb60"),
    "rtxpro6000maxq": ("rtx6000promaxq",),
    "rtxpro6000server": ("rtx6000proserver",),
    "rtxpro6000": ("rtx6000pro",),
    "cpu": ("cpuddr5",),
}
_WHOLE_NAMES = {
    "h203e": "h20141gb",
    "h20141gbh203e": "h20141gb",
    "gb200onegpu": "gb200",
    "gb300onegpu": "gb300",
    "strixhalo": "strixhalo128gb",  # people who use the code name mean the largest
}
# Sizes that appear in a card's name but that its driver does not offer. The GH200's 480 GB are the CPU's.
_ADVERTISED_GB = {
    "b200": (192,),
    "gb200": (192,),
    "b300": (288,),
    "gb300": (288,),
    "gh200": (480,),
    "gh200-144gb": (141,),
}
_PROVIDERS = {"amazon": "aws", "ec2": "aws", "google": "gcp", "oracle": "oci", "lambdalabs": "lambda"}


def catalog_hardware(name: str) -> Hardware:
    """The card, machine of several cards or cloud instance that `name` means. It reads no file and probes nothing."""
    if not isinstance(name, str) or not name.strip() or len(name) > _MAX_NAME:
        raise InferplanError(
            f"hardware must be a name such as h100, 4xl40s or g6e.xlarge, not {quoted(name)}", argument="hardware"
        )
    name = name.strip()
    try:
        # Cards come first, since some clouds' instances are known only as "8x-h100-sxm".
        found = _find_card(name) or _find_machine(name) or _find_instance(name) or _find_mixed(name)
    except InferplanError as error:
        raise InferplanError(f"hardware {quoted(name)}: {error}", argument="hardware") from None
    if found is None:
        raise _unknown(name)
    return found


def provider_name(name: object, argument: str = "providers") -> str:
    key = names.squash(str(name))
    known = sorted({offer.provider for offer in catalog.offers()})
    if (key := _PROVIDERS.get(key, key)) not in known:
        raise InferplanError(f"unknown provider {quoted(name)}; choose from {', '.join(known)}", argument=argument)
    return key


def variants(name: str) -> list[Hardware]:
    """The cards that `name` could mean, the usual one first. A size in the name is not looked at."""
    return _parse(name)[0]


def _parse(name: str) -> tuple[list[Hardware], float | None]:
    resized = re.fullmatch(r"(.+\dgb)-(\d+(?:\.\d+)?)gb", name)
    if resized and resized[1] in catalog.specifications():
        return [catalog.card(resized[1])], float(resized[2])
    text = _FILLER.sub("", names.squash(name))
    text = _WHOLE_NAMES.get(text, text)
    for length in range(len(text), 0, -1):
        family = _families().get(text[:length])
        wanted = _qualifiers(text[length:]) if family else None
        if family and wanted is not None:
            form, cores = wanted.get("form"), wanted.get("cores")
            cards = [card for card in map(catalog.card, family) if _has_form(card, form) and _has_cores(card, cores)]
            if not cards:
                raise InferplanError(f"no such variant; the catalog has {', '.join(family)}")
            return sorted(cards, key=_preference, reverse=True), float(wanted["gb"]) if "gb" in wanted else None
    return [], None


@cache
def _families() -> dict[str, list[str]]:
    """The cards behind each short name: they differ only in form factor, memory or core count."""
    families: dict[str, list[str]] = {}
    for name in catalog.specifications():
        families.setdefault(names.squash(_VARIANT.sub("", name)), []).append(name)
    aliases = {alias: families[key] for key, spellings in _ALIASES.items() for alias in spellings}
    unprefixed = {re.sub(r"^(?:rtx|gtx|rx|arc)", "", key): members for key, members in (families | aliases).items()}
    return unprefixed | aliases | families


def _qualifiers(text: str) -> dict[str, str] | None:
    """The form, cores and gb that `text` states, or None if it says anything else, or one of them in two ways."""
    found: dict[str, str] = {}
    while text:
        match = _QUALIFIER.match(text)
        if not match:
            return None
        for key, value in match.groupdict().items():
            if value and found.setdefault(key, value) != value:
                return None
        text = text[match.end() :]
    return found


def _find_card(name: str) -> Hardware | None:
    cards, gb = _parse(name)
    if not cards:
        return None
    card, *others = [card for card in cards if gb in _sizes(card) + _ADVERTISED_GB.get(card.name, ())] or cards
    notes = []
    if others and names.squash(name) != names.squash(card.name):
        notes.append(
            Note(
                "hardware_name",
                f"{quoted(name)} is taken as {card.name}, not {' or '.join(other.name for other in others)}",
            )
        )
    if gb in _ADVERTISED_GB.get(card.name, ()):
        notes.append(
            Note("advertised_memory", f"the GPU has {card.memory_gib:.0f} GiB to use, not the {gb:g} GB in its name")
        )
    elif gb is not None:
        if gb not in _sizes(card) and card.stack != "cpu":
            sizes = " or ".join(f"{size:g}" for size in _sizes(card))
            notes.append(
                Note(
                    "unlisted_memory",
                    f"the catalog knows {card.name} only with {sizes} GB; {gb:g} GB is taken as given",
                )
            )
        card = card.with_memory(gb)
    return replace(card, notes=(*notes, *card.notes))


def _has_form(card: Hardware, form: str | None) -> bool:
    stated = re.search(r"-(sxm|pcie|nvl)\b", card.name)
    if form is None or stated:
        return form is None or bool(stated and stated[1] == form)
    return card.link == ("pcie" if form == "pcie" else "nvlink")


def _has_cores(card: Hardware, cores: str | None) -> bool:
    return cores is None or card.name.endswith(f"-{cores}c")


def _sizes(card: Hardware) -> tuple[float, ...]:
    return card.memory_options_gb or (card.memory_gb,)


def _preference(card: Hardware) -> tuple[bool, bool, float, float]:
    """The card that bears the family's own name, else the SXM part, the most memory, and the most cores."""
    return not _VARIANT.search(card.name), "-sxm" in card.name, card.memory_gb, card.tflops_16


def _find_machine(name: str) -> Hardware | None:
    for pattern in _COUNTED:
        match = pattern.fullmatch(name)
        card = _find_card(match["card"]) if match else None
        if match and card:
            count = int(match["count"])
            return catalog.several(card, count, _machines_for(card, count))
    return None


def _machines_for(card: Hardware, count: int) -> int:
    """The fewest equal machines that hold so many."""
    most = _MOST_PCIE_CARDS if card.link == "pcie" else card.gpus_per_machine
    if card.link == "none" or not most < count <= MAX_GPUS_PER_MACHINE:
        return 1
    return count // max(each for each in range(1, card.gpus_per_machine + 1) if count % each == 0)


def _find_mixed(name: str) -> Hardware | None:
    """Cards joined by plus signs, each with or without a count."""
    parts = [part.strip() for part in name.split("+")]
    if len(parts) == 1 or not all(parts):
        return None
    found = [_find_card(part) or _find_machine(part) for part in parts]
    if not any(found):
        return None
    if None in found:
        raise _unknown(parts[found.index(None)])
    return mixed.together([machine for machine in found if machine])


def _find_instance(name: str) -> Hardware | None:
    provider, _, short = names.squash(name).rpartition("/")
    provider = _PROVIDERS.get(provider, provider)
    found = [offer for offer in catalog.offers() if provider in ("", offer.provider) and short in _spellings(offer)]
    if len(found) > 1:
        raise InferplanError(f"several clouds use this name; write {' or '.join(offer.label for offer in found)}")
    return catalog.machine(found[0]) if found else None


def _spellings(offer: Instance) -> tuple[str, ...]:
    key = names.squash(offer.name)
    return key, key.removeprefix("standard"), key.removesuffix("secure"), offer.provider + key


def _unknown(name: str) -> InferplanError:
    hint = "'inferplan list hardware' and 'list instances' show the catalog, and a .toml file describes anything else"
    if re.search(r"laptop|mobile", name, re.IGNORECASE):
        laptops = ", ".join(card for card in catalog.specifications() if card.endswith("-laptop"))
        return InferplanError(
            f"unknown hardware {quoted(name)}: laptop GPUs are slower than the desktop cards that they are named "
            f"after, and the catalog has only {laptops}; describe any other in a .toml file",
            argument="hardware",
        )
    offers = catalog.offers()
    counted = _COUNTED[0].fullmatch(name)
    if "/" in name:
        known = [offer.label for offer in offers]
    elif counted:
        known = [f"{counted['count']}x{card}" for card in catalog.specifications()]
    else:
        known = [*catalog.specifications(), *(offer.name for offer in offers if not offer.name[0].isdigit())]
    matches = names.nearest(_FILLER.sub("", names.squash(name)), known)
    nearest = f"; nearest: {', '.join(matches)}" if matches else ""
    return InferplanError(f"unknown hardware {quoted(name)}{nearest}; {hint}", argument="hardware")
