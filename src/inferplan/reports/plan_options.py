"""How a plan's options are chosen for a report, and described."""

from collections.abc import Iterator, Mapping, Sequence

from inferplan import units
from inferplan.answers.plan import Option
from inferplan.answers.plan.replay import simulate_settings
from inferplan.answers.plan.results import manifest_of
from inferplan.charts.plan import option_costs
from inferplan.errors import InferplanError
from inferplan.reports import deployments, launch, plan_commitment, scaling
from inferplan.reports.model import (
    Block,
    Chart,
    Charts,
    Command,
    Download,
    Downloads,
    Fact,
    Facts,
    Fold,
    FollowUp,
    FollowUps,
    Section,
    Table,
    Text,
)
from inferplan.reports.wording import caution, optional, tail_ms, tail_name

_LEAST_SAVING = 0.005
_LONG_NAME = 28  # characters; in every row, it would crowd out the figures
_MANIFEST_LABELS = {"kubernetes": "Kubernetes file", "compose": "Compose file"}


def worth_listing(options: Sequence[Option]) -> dict[int, str]:
    """The options that differ in a way that matters, by their place, each with the way in which it does."""
    places = range(len(options))
    worst_case = min(places, key=lambda at: options[at].slow_cost_usd or float("inf"))
    others = (at for at in places if options[at].deployment.hardware.name != options[0].deployment.hardware.name)
    picks = {
        "cheapest": 0,
        "no pools": next((at for at in places if not options[at].deployment.prefill_replicas), 0),
        "no speculation": next((at for at in places if not options[at].deployment.speculation), 0),
        "own precision": next((at for at in places if not options[at].precision_changes), 0),
        "well measured": next((at for at in places if options[at].well_measured), 0),
        "best worst case": worst_case,
    }
    if len(set(picks.values())) < 3:
        picks["another GPU"] = next(others, 0)
    return {at: next(reason for reason, pick in picks.items() if pick == at) for at in sorted(set(picks.values()))}


def scales(option: Option) -> bool:
    return bool(option.autoscaler and option.autoscaler.scales)


def fleet(option: Option) -> str:
    if option.schedule and scales(option):
        return f"{min(option.schedule.instances):,}-{option.instances:,} x {option.instance}"
    return f"{option.instances:,} x {option.instance}"


def period(option: Option) -> str:
    return "a month" if option.hours is None else "in all"


def cost(option: Option) -> str:
    return f"{units.usd(option.cost_usd)} {period(option)}"


def saving(option: Option, dearer: Option) -> str:
    share = 1 - option.cost_usd / dearer.cost_usd
    return f"{share:.0%}" if share >= _LEAST_SAVING else "nothing"


def hours(option: Option) -> str:
    return optional(option.hours and 3.6e6 * option.hours, units.duration)


def gpus(option: Option) -> str:
    return f"{deployments.paid_gpus(option.deployment):,} x {option.deployment.hardware.name}"


def comparison(title: str, options: Mapping[str, Option], api_usd: float | None) -> Section:
    """`options` are by what they are listed as."""
    first = next(iter(options.values()))
    tail, unit = tail_name(first.simulation.slo), "$/month" if first.hours is None else "$ in all"
    headers = [
        "Instances",
        "Listed as",
        "GPUs",
        "Weights,\ncache",
        "Drafts",
        "Prefill,\ndecode",
        unit,
        "If\nfixed",
        "Worst\ncase",
        "Done in",
    ]
    headers += [f"TTFT\n{tail}", f"tok/s\n{tail}", "Evidence"]
    said_once = len(first.instance) > _LONG_NAME and all(each.instance == first.instance for each in options.values())
    fleets = {
        name: units.plural(option.instances, "instance") if said_once else fleet(option)
        for name, option in options.items()
    }
    rows = [[fleets[name], name, *_cells(option)] for name, option in options.items()]
    # A saving that comes of lower precision must not look free.
    changes_precision = any(each.precision_changes for each in options.values())
    drop = (2, 12, 11, 10, 8, 7, 3) if changes_precision else (2, 12, 3, 11, 10, 8, 7)
    blocks: list[Block] = [Table("Options", headers, rows, "llllllrrrrrrl", drop=drop)]
    if len(options) > 1:
        named = {f"{name}: {fleets[name]}{with_what(option)}": option for name, option in options.items()}
        description = "The cost of each option. The table below gives the figures."
        blocks.insert(0, Charts(lambda: [Chart("options", option_costs(named, api_usd), description)]))
    return Section(title, blocks, f"each on {first.instance}" if said_once else "")


def _cells(option: Option) -> list[Text]:
    formats = f"{option.deployment.weights}, {option.deployment.kv}"
    return [
        gpus(option),
        caution(formats) if option.precision_changes else formats,
        _drafts(option),
        _pools(option),
        units.usd(option.cost_usd),
        optional(option.fixed_usd_per_month, units.usd) if scales(option) else "",
        optional(option.slow_cost_usd, units.usd) or caution("misses"),
        hours(option),
        _first_token(option),
        _speed(option),
        option.evidence.setup_level if option.well_measured else caution(option.evidence.level),
    ]


def _drafts(option: Option) -> Text:
    if (speculation := option.deployment.speculation) is None:
        return ""
    text = f"{speculation.method}={speculation.tokens}"
    return caution(text) if option.assumes_acceptance else text


def _pools(option: Option) -> str:
    """The replicas of each, by their GPUs."""
    decode, prefill = option.deployment, option.deployment.prefill_pool
    return ", ".join(f"{pool.replicas:,}x{pool.gpus_per_replica}" for pool in (prefill, decode)) if prefill else ""


def with_what(option: Option) -> str:
    """Words to put after a fleet that is named on its own."""
    words = ["separate pools"] if option.deployment.prefill_replicas else []
    if speculation := option.deployment.speculation:
        words.append(f"{speculation.title}{' at an assumed acceptance' * option.assumes_acceptance}")
    return f", with {' and '.join(words)}" if words else ""


def acceptance(option: Option) -> str:
    """Empty without speculation."""
    if (speculation := option.deployment.speculation) is None:
        return ""
    return (
        f"{speculation.acceptance_length:.1f} tokens a round, {'assumed' if option.assumes_acceptance else 'as given'}"
    )


def _first_token(option: Option) -> str:
    """In a job nearly every request waits, so its time to the first token says nothing."""
    run = option.simulation
    return "" if option.hours else optional(tail_ms(run.ttft_ms, run.slo), units.duration)


def _speed(option: Option) -> str:
    tpot_ms = tail_ms(option.simulation.tpot_ms, option.simulation.slo)
    return optional(tpot_ms and 1000 / tpot_ms)


def in_full(name: str, option: Option) -> Fold:
    notes = [*option.warnings, option.evidence.text, f"Price: {option.price_note}", *option.notes]
    facts = Facts([(label, value) for label, value in _facts(option) if value])
    start = launch.commands("Start each replica with", option.launch_commands, notes)
    return Fold(f"{name}: {fleet(option)}, {cost(option)}", "all", [facts, start, downloads(option), *check(option)])


def downloads(option: Option) -> Downloads:
    def build() -> list[Download]:
        manifests, refusals = {}, []
        for kind in _MANIFEST_LABELS:
            try:
                manifests[kind] = manifest_of(option, kind)
            except InferplanError as refusal:
                refusals.append(refusal.message + ".")
        return [
            Download(
                _MANIFEST_LABELS[kind],
                f"{kind}.yaml",
                each.text,
                [*(need for need in each.needs if need not in option.notes), *refusals],
            )
            for kind, each in manifests.items()
        ]

    return Downloads(build)


def check(option: Option) -> Iterator[Block]:
    if option.simulate_command:
        yield Command("Check its latency with", option.simulate_command)
    if values := simulate_settings(option.simulation):
        yield FollowUps([FollowUp("Simulate this fleet", "simulate", values, list(_part_simulated(option)))])


def _part_simulated(option: Option) -> Iterator[str]:
    run, replicas = option.simulation, option.deployment.replicas
    if run.deployment.replicas != replicas:
        yield f"It runs {run.deployment.replicas:,} of the {replicas:,} replicas, with their share of the load"
    elif option.hours:
        yield f"It runs {units.plural(run.workload.count, 'request')} of the job"


def _facts(option: Option) -> Iterator[Fact]:
    deployment, tail = option.deployment, tail_name(option.simulation.slo)
    yield "GPUs", f"{deployments.paid_gpus(deployment):,} x {deployment.hardware.title}"
    yield "Engine", deployments.engine_text(deployment)
    yield "Acceptance", acceptance(option)
    yield "$/hour", units.usd(option.usd_per_hour)
    yield from scaling.facts(option)
    yield from plan_commitment.facts(option.commitment)
    yield "Worst case", optional(option.slow_cost_usd, units.usd) or "misses the target"
    yield "$/M output", f"{units.usd(option.usd_per_m_output)}; {units.usd(option.full_usd_per_m_output)} at 100% load"
    yield "Utilisation", f"{option.utilisation:.0%}"
    yield "Done in", hours(option)
    yield f"First token {tail}", _first_token(option)
    yield f"tok/s {tail}", _speed(option)
    yield "Limited by", option.binds
