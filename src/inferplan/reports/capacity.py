"""How much a deployment carries, how that compares with its load, and the settings that would carry more."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from inferplan import units
from inferplan.answers.attribution import attributed
from inferplan.answers.capacity import Capacity, CapacityOption
from inferplan.answers.capacity.search import WORTHWHILE
from inferplan.answers.launch.site import is_one_server
from inferplan.charts.capacity import limits
from inferplan.notes import Note, embed, kind_of, setting
from inferplan.reports import deployments, launch, observed
from inferplan.reports.model import (
    Block,
    Bullets,
    Chart,
    Charts,
    Command,
    Figure,
    Fold,
    Piece,
    Report,
    Section,
    Styled,
    Table,
    Text,
)
from inferplan.reports.wording import bad, caution, good, optional, ranged, strong

_CHANGE_WORDS: dict[str, Callable[[Any], str]] = {
    "weights": "{} weights".format,
    "kv": "{} cache".format,
    "max_num_seqs": "a batch limit of {:,}".format,
    "max_batched_tokens": "{:,} tokens a step".format,
    "max_model_len": "{:,} tokens of context".format,
    "kv_tokens": lambda _: "all the KV pool that fits",
    "router": "{} router".format,
    "reuse": lambda _: "prefix cache",
    "async_scheduling": lambda _: "overlapped steps",
    "batching": "{} batching".format,
    "memory_fraction": lambda _: "more memory",
}


def report(result: Capacity) -> Report:
    current, options = result.current, {f"#{rank}": each for rank, each in enumerate(result.options, 1)}
    every = ({"Now": current} if current else {}) | options
    verdicts, headline = _headline(result)
    return Report(
        "Capacity",
        deployments.subject(result.deployment),
        headline,
        verdicts=verdicts,
        lead=[result.problem or "", *_at_risk(result), _best(result)],
        alerts=[note for note in result.notes if kind_of(note) in ("sharing_unknown", "several_models")],
        figures=list(_figures(result, current)) if current else [],
        asked=deployments.asked(_load(result), result.slo),
        setup=deployments.setup(result.deployment),
        body=[
            *observed.sections(result.observed, result.workload),
            *_comparison(result, every),
            *_commands(result, options),
        ],
        evidence={name: option.evidence for name, option in every.items()},
        warnings=[*result.warnings, *attributed({name: _own_warnings(result, each) for name, each in every.items()})],
        notes=[*result.notes, *result.deployment.notes, *_defaults(result)],
    )


def _headline(result: Capacity) -> tuple[list[Styled], list[Piece]]:
    if (current := result.current) is None:
        return [bad("target missed")], ["as it is set up, it carries no load within the target"]
    headline: list[Piece] = ["it carries ", strong(_amount(result, current)), " within the target"]
    if current.headroom is None:
        return [], headline
    load = observed.load_in_words(result.workload)
    if current.headroom < 1:
        share = f"{float(_factor(current.headroom)):.0%}"
        return [bad("over capacity")], [*headline, ", which is ", strong(share), f" of {load}"]
    if current.headroom == 1:
        return [caution("at capacity")], [*headline, f", which is {load}"]
    verdict = caution("in doubt") if observed.contrary(result.warnings) else good("within capacity")
    return [verdict], [*headline, ", which is ", strong(_times(current.headroom)), f" {load}"]


def _at_risk(result: Capacity) -> Iterator[str]:
    if (current := result.current) is None or (current.headroom or 0) < 1:
        return
    if contrary := observed.contrary(result.warnings):
        yield contrary
    elif current.ranges["headroom"][0] < 1:
        yield "A real server could still miss: today's load is within the range of that limit"


def _best(result: Capacity) -> str:
    if not result.options:
        if result.current:
            return f"No other settings that were tried on these GPUs carry {WORTHWHILE - 1:.0%} more"
        return "No other settings that were tried on these GPUs meet it"
    best = result.options[0]
    text = f"With {changes_in_words(best)}, the same GPUs carry {_amount(result, best)}"
    free = next((each for each in result.options if not _price(each)), best)
    return text if free is best else f"{text}; with neither fewer bits nor a drafter, {_amount(result, free)}"


def _figures(result: Capacity, current: CapacityOption) -> Iterator[Figure]:
    rate = Figure("Most load", ranged(current.rate, current.ranges.get("rate")), "requests a second")
    users = ranged(current.users, current.ranges.get("users"), _whole)
    if result.measure == "users":
        pause = f"who pause for {result.workload.think_s:g} s" if result.workload.think_s else "who never pause"
        yield Figure("Most users", users, pause)
    if result.measure == "rate" or _has_both(result):
        yield rate
    if current.headroom is not None:
        load = observed.load_in_words(result.workload)
        yield Figure("Headroom", ranged(current.headroom, current.ranges["headroom"], _factor), f"times {load}")
    yield Figure("Limited by", current.binds, Note("cause", f"({embed(current.cause)})") if current.cause else "")


def _comparison(result: Capacity, every: Mapping[str, CapacityOption]) -> Iterator[Section]:
    if not result.options:
        return
    users = "Users" if result.measure == "users" or _has_both(result) else "In\nflight"
    headers = ["", "Changes", "Requests\na second", users, "Gain", "Headroom", "Limited by", "Rests on"]
    table = Table("Settings", headers, [[name, *_cells(each)] for name, each in every.items()], "llrrrrll", (6, 5))
    named = {f"{name}: {changes_in_words(option)}": option for name, option in every.items()}
    description = "The most load that each set of settings carries. The table below gives the figures."
    chart = Charts(lambda: [Chart("limits", limits(named, result.measure), description)])
    yield Section("Other settings on the same GPUs", [chart, table, Bullets(list(_caveats(result)))])


def _cells(option: CapacityOption) -> list[Text]:
    headroom = optional(option.headroom, _factor)
    return [
        changes_in_words(option),
        units.figure(option.rate),
        _whole(option.users),
        f"+{option.gain - 1:,.0%}" if option.gain and option.changes else "",
        bad(headroom) if option.headroom and option.headroom < 1 else headroom,
        option.binds,
        caution(_price(option)) if _price(option) else "",
    ]


def _price(option: CapacityOption) -> str:
    """What a gain rests on."""
    drafts = option.assumes_acceptance and "speculative_tokens" in option.changes
    return ", ".join(["fewer bits"] * bool(option.precision_changes) + ["acceptance"] * drafts)


def _caveats(result: Capacity) -> Iterator[str]:
    if lost := dict.fromkeys(change for option in result.options for change in option.precision_changes):
        yield f"Fewer bits ({units.listing(list(lost))}) may cost quality, which is not predicted: test your own tasks."
    yields = {
        f"{each.acceptance_length:.1f} tokens a round for {each.describe()}"
        for option in result.options
        if "acceptance" in _price(option) and (each := option.deployment.speculation)
    }
    if yields:
        advice = f"Measure yours, and give it with {setting('acceptance_length')}."
        yield Note("acceptance", f"The acceptance is a typical one: {units.listing(sorted(yields))}. {advice}")


def _commands(result: Capacity, options: Mapping[str, CapacityOption]) -> Iterator[Block]:
    """The best option's, and that of the best that rests on nothing. The others are folded away."""
    if not options:
        return
    whose = "each replica" if is_one_server(result.deployment) else "it"
    yield Command(f"Before, {whose} starts with", result.launch_command)
    shown = {next(iter(options)), next((name for name, option in options.items() if not _price(option)), "")}
    commands = {
        name: Command(
            f"After {name}", option.launch_command, [n for n in option.notes if kind_of(n) in launch.TO_START]
        )
        for name, option in options.items()
    }
    yield from (command for name, command in commands.items() if name in shown)
    if others := [command for name, command in commands.items() if name not in shown]:
        yield Fold("The other options' commands", "all", others)


def changes_in_words(option: CapacityOption) -> str:
    changes = option.changes
    words = [f"{key} {changes[key]}" for key in ("tp", "pp", "ep", "attention_dp") if key in changes]
    words += _counts(option)
    words += [show(changes[key]) for key, show in _CHANGE_WORDS.items() if key in changes]
    if "speculative_tokens" in changes:
        words.append(each.describe() if (each := option.deployment.speculation) else "no speculation")
    return ", ".join(words) or "as given"


def _counts(option: CapacityOption) -> Iterator[str]:
    deployment, changes = option.deployment, option.changes
    if deployment.prefill_replicas:
        if changes.keys() & {"replicas", "prefill_replicas"}:
            yield f"{deployment.prefill_replicas:,} prefill and {deployment.replicas:,} decode replicas"
    elif "prefill_replicas" in changes:
        yield f"{units.plural(deployment.replicas, 'replica')} and no prefill pool"
    elif "replicas" in changes:
        yield units.plural(deployment.replicas, "replica")


def _own_warnings(result: Capacity, option: CapacityOption) -> list[str]:
    return [warning for warning in option.warnings if warning not in result.warnings]


def _defaults(result: Capacity) -> list[str]:
    return [note for note in deployments.assumed(result.deployment) if kind_of(note) == "defaults"]


def _load(result: Capacity) -> str:
    """Without a load, the workload's own words would say one user."""
    workload = result.workload
    if result.has_load or workload.is_trace:
        return workload.describe()
    return workload.with_load(users=1).describe().replace("1 user, ", "", 1)


def _has_both(result: Capacity) -> bool:
    """Whether the rate and the users each had a search."""
    return not (result.has_load or result.workload.think_s)


def _amount(result: Capacity, option: CapacityOption) -> str:
    if result.measure == "users":
        return units.plural(option.users, "user")
    return f"{units.figure(option.rate)} requests a second"


def _whole(value: float) -> str:
    return f"{value:,.0f}"


def _factor(value: float) -> str:
    """Rounded down, so that a load that is too much never reads as 1."""
    return f"{int(value * 100 + 1e-9) / 100:.2f}" if value < 10 else _whole(value)


def _times(value: float) -> str:
    return f"{_factor(value)} times"
