"""A plan on the terminal."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from inferplan import units
from inferplan.answers.attribution import attributed
from inferplan.answers.plan import Option, Plan
from inferplan.cli import output, tables
from inferplan.cli.output import Span, Text
from inferplan.cli.spelling import as_flags, flag, words_for

_OWN_FLAGS = {name: flag(name) for name in ("purchase_usd", "budget_usd", "api_price", "tokens_per_day")}
_CAUSES = {
    "budget": "over the budget",
    "cost": "dearer",
    "target": "too slow",
    "memory": "too small",
    "engine": "not supported",
    "price": "no price known",
}
_MOST_REASONS = 6
_MOST_NAMED = 3


def show(plan: Plan, notes: list[str], *, why: bool, every: bool) -> None:
    options = plan.options or ((plan.nearest,) if plan.nearest else ())
    if plan.options:
        output.say(*_verdict(plan.options[0]))
        for caveat in _caveats(plan):
            output.say(caveat, lead=output.caution("- "))
    else:
        output.say(output.bad("No plan. "), _in_words(plan.problem or ""))
        if plan.nearest and plan.nearest_slo != plan.slo:
            output.say(*_nearest(plan))
    if options:
        output.blank()
        _costs(options)
        output.blank()
        _behaviour(options)
    output.blank()
    tables.fields([*_question(plan), *_api(plan, "option 1"), *([] if why or not plan.options else _set_aside(plan))])
    ranked = {str(rank): option for rank, option in enumerate(options, 1)}
    detailed = ranked if every else dict(islice(ranked.items(), 1))
    if len(detailed) < len(ranked):
        output.heading("Start each replica of option 1 with (--all shows the others)")
        output.verbatim(options[0].launch_command, indent=2)
    elif options:
        _launch(ranked)
    if why or not plan.options:
        _reasons(plan, None if why else _MOST_REASONS)
    _footer(plan, ranked, detailed, notes)


def show_tiers(plans: dict[str, Plan], notes: list[str]) -> None:
    best = {name: plan.options[0] for name, plan in plans.items() if plan.options}
    first = next(iter(plans.values()))
    if best:
        output.say(*_tiers_verdict(best))
        output.blank()
        rows = [
            [label, *(cell(best[name]) if name in best else "" for name in plans)] for label, cell in _tier_rows(best)
        ]
        rows[0][1:] = [cell or output.bad("no plan") for cell in rows[0][1:]]
        if sum(max(output.length(row[at]) for row in rows) + 2 for at in range(len(rows[0]))) - 2 <= output.columns():
            tables.table(["", *plans], rows, "l" * len(rows[0]))
        else:
            _one_below_another(list(plans), rows)
        output.blank()
    problems = [(name, _in_words(plan.problem)) for name, plan in plans.items() if plan.problem]
    fields = [field for field in _question(first) if field[0] != "Target"]
    api = next((_api(plans[name], f"the {name} fleet") for name in best), [])
    tables.fields([*problems, *fields, *api])
    if best:
        _launch(best)
    _footer(plans[next(iter(best))] if best else first, best, best, notes)


def _one_below_another(names: list[str], rows: list[list[Text]]) -> None:
    labels = [str(row[0]) for row in rows]
    tables.table(["", *labels], [[name, *(row[at] for row in rows)] for at, name in enumerate(names, 1)])


def _verdict(best: Option) -> Iterator[str | Span]:
    yield from (output.good("Cheapest: "), output.bold(_fleet(best)), f" ({_gpus(best)}), at ")
    if best.hours is None:
        yield from (output.bold(f"{units.usd(best.cost_usd)} a month"), f" or {units.usd(best.usd_per_hour)} an hour.")
    else:
        yield from (output.bold(f"{units.usd(best.cost_usd)} in all"), f", done in {_hours(best)}.")


def _caveats(plan: Plan) -> Iterator[str]:
    """What to know before taking the cheapest option, and the cheapest one that it does not apply to."""

    def instead(good: Callable[[Option], bool], words: str) -> str:
        rank = next((rank for rank, option in enumerate(plan.options, 1) if good(option)), None)
        return f" Option {rank} {words}." if rank else ""

    best = plan.options[0]
    if best.precision_changes:
        changes = " and ".join(best.precision_changes)
        yield f"It changes precision, to {changes}." + instead(lambda other: not other.precision_changes, "does not")
    if not best.well_measured:
        risk = "might miss the target"
        if (slow := best.slow_cost_usd) is not None:
            risk = f"might cost {units.usd(slow)}" if round(slow - best.cost_usd, 2) > 0 else "has room to be slower"
        doubt = f"It is {'thinly measured' if best.evidence.level == 'thin' else 'unmeasured'}, and {risk}."
        yield doubt + instead(lambda other: other.well_measured, "is well measured")
    if plan.workload.users and not plan.workload.think_s:
        yield "These users never pause. People do, and need fewer GPUs: try --think-s 30."


def _nearest(plan: Plan) -> Iterator[str | Span]:
    slo = plan.nearest_slo
    assert slo is not None
    limits = {name: getattr(slo, name) for name in ("ttft_ms", "tok_s", "e2e_s", "deadline_h")}
    if slo.name:
        limits = {"tier": slo.name, "deadline_h": slo.deadline_h}
    limits["percentile"] = None if slo.percentile == 99 else slo.percentile
    yield from (
        "The nearest target that can be met is ",
        output.bold(output.unbroken(" ".join(words_for(limits)))),
        ":",
    )


def _costs(options: Sequence[Option]) -> None:
    job = options[0].hours is not None
    headers = ["", "Instances", "$/hour", "$ in all" if job else "$/month", "at the\nslow end"]
    headers += ["Time", "$/M\noutput"] if job else ["$/M\noutput", "when\nfull"]
    rows = [
        [
            str(rank),
            output.bold(_fleet(option)) if rank == 1 else _fleet(option),
            _usd(option.usd_per_hour),
            _usd(option.cost_usd),
            _slow_cost(option),
            *([_hours(option)] if job else []),
            _usd(option.usd_per_m_output),
            *([] if job else [_usd(option.full_usd_per_m_output)]),
        ]
        for rank, option in enumerate(options, 1)
    ]
    _table(headers, rows, "llrrrrr", drop=(6, 2, 5, 4))


def _behaviour(options: Sequence[Option]) -> None:
    job, rank = options[0].hours is not None, _rank(options[0])
    headers = ["", "GPUs", "Precision", f"TTFT\n{rank}", f"tok/s\n{rank}", "In\nuse", "Binds", "Evidence"]
    rows: list[list[Text]] = [
        [
            str(number),
            _gpus(option),
            _precision(option),
            _first_token(option),
            _speed(option),
            f"{option.utilisation:.0%}",
            option.binds.replace("speed per user", "speed").replace("smallest fleet", "nothing"),
            _evidence(option),
        ]
        for number, option in enumerate(options, 1)
    ]
    # In a job nearly every request waits, so its time to the first token says nothing.
    kept = [at for at in range(len(headers)) if not (job and at == 3)]
    drop = [kept.index(at) for at in (5, 6, 4, 3) if at in kept]
    align = "".join("lllrrrll"[at] for at in kept)
    _table([headers[at] for at in kept], [[row[at] for at in kept] for row in rows], align, drop)


def _table(headers: list[str], rows: Sequence[Sequence[Text]], align: str, drop: Sequence[int]) -> None:
    """The rank joins the next column, so that the two stay together if the table becomes a list."""
    joined = [[[output.dim(f"{row[0]} "), *output.spans(row[1])], *row[2:]] for row in rows]
    tables.table([f"  {headers[1]}", *headers[2:]], joined, align[1:], [at - 1 for at in drop])


def _question(plan: Plan) -> list[tuple[Text, Text]]:
    peak = f"; {plan.peak:g} times that at the peak" if plan.peak != 1 else ""
    return [("Model", plan.model.name), ("Load", plan.workload.describe() + peak), ("Target", plan.slo.describe())]


def _api(plan: Plan, subject: str) -> list[tuple[Text, Text]]:
    if plan.api_usd is None or not plan.options:
        return []
    best = plan.options[0]
    text = f"{units.usd(plan.api_usd)} {_period(best)} for the same tokens, so "
    text += "hosting is cheaper" if best.cost_usd < plan.api_usd else "the API is cheaper"
    if best.hours is not None:
        return [("API", text)]
    if best.break_even_tokens_per_day is None:
        return [("API", text), ("Break-even", f"none: even full, {subject} costs more per token than the API")]
    tokens = plan.workload.input_tokens + plan.workload.output_tokens
    rate = units.figure(best.break_even_tokens_per_day / tokens / 86_400)
    volume = f"{_volume(best.break_even_tokens_per_day)} tokens a day ({rate} requests a second)"
    return [("API", text), ("Break-even", f"{subject} beats the API above {volume}")]


def _set_aside(plan: Plan) -> list[tuple[Text, Text]]:
    counts = {cause: sum(len(each.instances) for each in plan.ruled_out if each.cause == cause) for cause in _CAUSES}
    parts = [f"{count:,} {_CAUSES[cause]}" for cause, count in counts.items() if count]
    return [("Ruled out", f"instances: {', '.join(parts)} (--why)")] if parts else []


def _launch(options: dict[str, Option]) -> None:
    output.heading("Start each replica with")
    names: dict[tuple[str, str], list[str]] = {}
    for name, option in options.items():
        fleet = f"{_fleet(option)}, {units.plural(option.deployment.replicas, 'replica')}"
        names.setdefault((fleet, option.launch_command), []).append(name)
    for (fleet, command), alike in names.items():
        if len(options) > 1:
            output.say(output.dim(f"{', '.join(alike)}: {fleet}"))
        output.verbatim(command, indent=2)


def _reasons(plan: Plan, most: int | None) -> None:
    if not plan.ruled_out or (most and len(plan.ruled_out) == 1):
        return
    output.heading("Ruled out")
    for each in plan.ruled_out[:most]:
        few = len(each.instances) <= _MOST_NAMED
        which = ", ".join(each.instances) if few else f"{each.hardware} ({len(each.instances)} instances)"
        output.say(f"{which}: ", output.dim(_in_words(f"({each.reason}")[1:]), lead=output.dim("- "))
    if most and len(plan.ruled_out) > most:
        output.say(output.dim(f"and {len(plan.ruled_out) - most} more (--why)"), indent=2)


def _footer(plan: Plan, options: dict[str, Option], detailed: dict[str, Option], notes: list[str]) -> None:
    """What holds for only some of the options says which. Only the `detailed` ones get their notes."""
    warnings = [*plan.model.warnings, *attributed({name: option.warnings for name, option in options.items()})]
    own = attributed({name: option.notes for name, option in detailed.items()})
    prices: dict[str, list[str]] = {}
    for name, option in options.items():
        # The table names each option's shop, so prices of one kind, date and source need one line.
        note = option.price_note.removeprefix(option.instance.partition("/")[0] + " ")
        prices.setdefault(note, []).append(name)
    dates = [f"({', '.join(names)}) " * (len(prices) > 1) + f"Price: {note}" for note, names in prices.items()]
    listed = any(option.deployment.hardware.instance or "median" in option.price_note for option in options.values())
    credit = [*dates, *([plan.price_credit] if listed else [])]
    first = next(iter(options.values()), None)
    evidence = f"{first.deployment.hardware.title}: {first.evidence.text}" if first else ""
    output.footer(map(_in_words, warnings), map(_in_words, [*notes, *plan.notes, *own, *credit]), evidence)


def _tiers_verdict(best: dict[str, Option]) -> Iterator[str | Span]:
    (name, strictest), *looser = best.items()
    yield from (
        f"{name.capitalize()} costs ",
        output.bold(f"{units.usd(strictest.cost_usd)} {_period(strictest)}"),
        ".",
    )
    for name, option in looser:
        saved = 1 - option.cost_usd / strictest.cost_usd
        yield f" {name.capitalize()} saves "
        yield output.bold(f"{saved:.0%}") if saved >= 0.005 else "nothing"
        yield "."


def _tier_rows(best: dict[str, Option]) -> list[tuple[str, Callable[[Option], Text]]]:
    first = next(iter(best.values()))
    return [
        ("Instances", lambda option: f"{option.instances:,} at {option.instance.partition('/')[0]}"),
        ("  type", lambda option: option.instance.rpartition("/")[2]),
        ("GPUs", _gpus),
        ("Precision", _precision),
        ("$/hour", lambda option: _usd(option.usd_per_hour)),
        ("$/month" if first.hours is None else "$ in all", lambda option: output.bold(_usd(option.cost_usd))),
        ("  slow end", _slow_cost),
        ("$/M output", lambda option: _usd(option.usd_per_m_output)),
        ("  when full", lambda option: _usd(option.full_usd_per_m_output)),
        (f"TTFT {_rank(first)}", _first_token),
        (f"tok/s {_rank(first)}", _speed),
        ("In use", lambda option: f"{option.utilisation:.0%}"),
        ("Binds", lambda option: option.binds),
        ("Evidence", _evidence),
    ]


def _in_words(sentence: str) -> str:
    return as_flags(output.in_words(sentence), _OWN_FLAGS).replace("give prices", "give --prices")


def _fleet(option: Option) -> str:
    return f"{option.instances:,} x {option.instance}"


def _gpus(option: Option) -> str:
    deployment = option.deployment
    sizes = {"tp": deployment.tp, "pp": deployment.pp, "dp": deployment.attention_dp, "ep": deployment.ep}
    layout = "".join(f" {name}{size}" for name, size in sizes.items() if size > 1)
    paid = deployment.machines * (deployment.hardware.count or 1)
    return f"{paid:,} {deployment.hardware.name}{layout}"


def _precision(option: Option) -> Text:
    """Such as `fp8`, `fp8 KV` or `fp8+KV`; in yellow where it is not the checkpoint's own."""
    deployment, changes = option.deployment, option.precision_changes
    if not changes:
        return f"{deployment.weights} as is"
    if not changes[-1].endswith("cache"):
        return output.caution(deployment.weights)
    if len(changes) == 1:
        return output.caution(f"{deployment.kv} KV")
    return output.caution(
        f"{deployment.weights}+{'' if deployment.kv == deployment.weights else deployment.kv + ' '}KV"
    )


def _rank(option: Option) -> str:
    """The reported percentile that is nearest the target's without being stricter."""
    percentile = option.simulation.slo.percentile if option.simulation.slo else 99
    return "p99" if percentile >= 99 else "p90" if percentile >= 90 else "p50"


def _first_token(option: Option) -> str:
    latency = option.simulation.ttft_ms
    return units.duration(getattr(latency, _rank(option))) if latency else ""


def _speed(option: Option) -> str:
    latency = option.simulation.tpot_ms
    return units.figure(1000 / getattr(latency, _rank(option))) if latency else ""


def _evidence(option: Option) -> Text:
    return option.evidence.level if option.well_measured else output.caution(option.evidence.level)


def _slow_cost(option: Option) -> Text:
    return output.caution("misses") if option.slow_cost_usd is None else _usd(option.slow_cost_usd)


def _usd(amount: float) -> str:
    return units.usd(amount).removeprefix("$")


def _hours(option: Option) -> str:
    return units.duration(3.6e6 * (option.hours or 0))


def _period(option: Option) -> str:
    return "a month" if option.hours is None else "in all"


def _volume(tokens: float) -> str:
    size, word = next(
        ((size, word) for size, word in ((1e9, " billion"), (1e6, " million")) if tokens >= size), (1, "")
    )
    return units.figure(tokens / size) + word
