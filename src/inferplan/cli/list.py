"""`inferplan list`."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from inferplan import checks, names, units
from inferplan.cli import output, runnable, tables
from inferplan.errors import InferplanError
from inferplan.hardware import PRICE_CREDIT, Hardware, accelerators, catalog_hardware, instances
from inferplan.hardware.topology import topology_of
from inferplan.models import Model, catalog_models
from inferplan.questions.question import Question, refusal
from inferplan.records import FORMAT_VERSION
from inferplan.reports.model import Table, Text
from inferplan.reports.wording import optional, quiet
from inferplan.settings import SETTINGS as TABLE
from inferplan.settings import Setting, pick

_Entry = TypeVar("_Entry")
_KINDS = {"models": "model", "hardware": "gpu gpus cards chips", "instances": "instance"}
_CATALOGS = "models|hardware|instances"
SETTINGS = (
    Setting("what", "text", "Which catalog.", metavar=_CATALOGS, positional=True, required=True),
    Setting("words", "text", "Keep the entries that have every word.", metavar="WORD", positional=True, repeats=True),
    *runnable.SETTINGS,
    TABLE["all"].but(help="With --on: every model, not just the largest."),
    *pick("json"),
)


def command(question: Question) -> int:
    """Show the built-in models, hardware or cloud instances. With --on, show which models run there and how fast.

    Exit status 1 means that nothing was found.

      inferplan list instances aws l40s
      inferplan list models qwen --on 'RTX 4090'
      inferplan list models --on mac-24gb --tok-s 20
    """
    what, words = question.values["what"], question.values.get("words")
    kind = next((name for name, also in _KINDS.items() if what.lower() in also.split()), what)
    kind = checks.one_of("the catalog", kind, _KINDS)
    asked = question.stated(*runnable.SETTINGS)
    if asked and (kind != "models" or "hardware" not in asked):
        raise refusal(next(iter(asked)), "goes with 'inferplan list models --on HARDWARE'")

    found: list[Model] | list[Hardware]
    if kind == "models":
        found = models = _matching(catalog_models(), words, lambda model: [model.name, model.hub_id or "", model.kind])
        if asked and models:
            return runnable.show(models if words else None, question)
    else:
        catalog = accelerators() if kind == "hardware" else instances()
        found = machines = _matching(catalog, words, _words_of) or _named(catalog, " ".join(words or ()))
    if "json" in question.values:
        entries = list(map(_with_network, machines)) if kind == "instances" else found
        output.print_json({"format_version": FORMAT_VERSION, kind: entries})
    elif not found:
        output.say(f"No {kind} match {checks.quoted(' '.join(words or ()))}. 'inferplan list {kind}' shows them all.")
    elif kind == "models":
        _show_models(models)
    else:
        (_show_hardware if kind == "hardware" else _show_instances)(machines)
    return 0 if found else 1


def _matching(
    entries: list[_Entry], words: list[str] | None, texts_of: Callable[[_Entry], Iterable[str]]
) -> list[_Entry]:
    wanted = [names.squash(word) for phrase in words or () for word in phrase.split()]
    return [entry for entry in entries if all(word in "|".join(map(names.squash, texts_of(entry))) for word in wanted)]


def _named(machines: list[Hardware], name: str) -> list[Hardware]:
    """Those with the cards that --on would take `name` for, in any of its spellings."""
    try:
        meant = catalog_hardware(name)
    except InferplanError:
        return []
    return [machine for machine in machines if machine.name in {card.name for card in meant.cards or (meant,)}]


def _words_of(machine: Hardware) -> list[str]:
    also = "mac macbook" if machine.stack == "metal" else ""
    return [
        machine.label,
        machine.name,
        machine.title,
        machine.stack,
        machine.arch,
        also,
        *_network_text(machine).split()[:1],
    ]


def _show_models(models: list[Model]) -> None:
    rows = [
        [
            model.name,
            *runnable.sizes(model),
            model.kind,
            f"{model.max_context:,}",
            model.checkpoint.format,
            model.hub_id or "",
        ]
        for model in models
    ]
    headers = ["Model", "Parameters", "Active", "Kind", "Context", "Format", "Hugging Face id"]
    tables.draw(Table("Catalog", headers, rows, "lrrlrll", drop=(6, 3, 2, 5, 4)))
    output.blank()
    output.say(
        "Any other Hugging Face id, folder, config.json or .gguf file works too. Add --on to see what runs where."
    )


def _show_hardware(cards: list[Hardware]) -> None:
    rows: list[list[Text]] = [
        [
            card.name,
            card.title,
            "/".join(f"{size:g}" for size in card.memory_options_gb or (card.memory_gb,)),
            f"{card.bandwidth_gb_s:,.0f}",
            units.figure(card.tflops_16),
            units.figure(card.tflops_8) if card.tflops_8 else "",
            card.stack,
            optional(card.usd_per_hour, units.usd),
        ]
        for card in cards
    ]
    headers = ["Name", "Product", "Memory\nGB", "Bandwidth\nGB/s", "TFLOPS\n16-bit", "\nFP8", "Stack", "$/hour"]
    tables.draw(Table("Catalog", headers, rows, "llrrrrlr", drop=(1, 5, 6, 4, 7, 3)))
    if any(card.usd_per_hour for card in cards):
        _footnote("A price is the median for one GPU on demand; 'list instances' has dates.")


def _show_instances(machines: list[Hardware]) -> None:
    rows: list[list[Text]] = [
        [
            machine.label,
            f"{machine.count} x {machine.name}",
            f"{machine.memory_gb:g}",
            f"{machine.bandwidth_gb_s:,.0f}",
            optional(offer.usd_per_hour, units.usd),
            optional(offer.spot_usd_per_hour, units.usd),
            _network_text(machine),
            offer.as_of or "",
            offer.region,
        ]
        for machine in machines
        if (offer := machine.instance)
    ]
    headers = ["Instance", "GPUs", "GB\neach", "GB/s\neach", "$/hour", "Spot", "Network\nGB/s", "As of", "Region"]
    tables.draw(Table("Catalog", headers, rows, "llrrrrlll", drop=(8, 5, 7, 2, 3, 6)))
    dates = sorted({machine.instance.as_of for machine in machines if machine.instance and machine.instance.as_of})
    dated = f", dated {' to '.join(dict.fromkeys((dates[0], dates[-1])))}" if dates else ""
    _footnote(f"Prices are for the whole machine{dated}, and so is its network, one way; a blank is unknown.")


def _network_text(machine: Hardware) -> str:
    topology = topology_of(machine)
    return f"{topology.title} {topology.network_gb_s:g}" if topology.basis == "listed" else ""


def _with_network(machine: Hardware) -> dict[str, Any]:
    topology = topology_of(machine)
    known = {"fabric": topology.fabric, "network_gb_s": topology.network_gb_s}
    return machine.to_dict() | (known if topology.basis == "listed" else dict.fromkeys(known))


def _footnote(text: str) -> None:
    output.blank()
    output.say(quiet(f"{text} {PRICE_CREDIT}"))
