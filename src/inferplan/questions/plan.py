"""What is the cheapest way to meet a target, or each of the tiers?"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from inferplan import checks
from inferplan.answers.plan import Plan, plan
from inferplan.answers.plan.speculation import METHODS
from inferplan.deployment.speculation import load_draft_model
from inferplan.errors import InferplanError
from inferplan.notes import Note, embed, setting
from inferplan.questions.question import LATENCY_LIMITS, WORKLOAD_GROUPS, Answer, Question, refusal
from inferplan.records import FORMAT_VERSION
from inferplan.reports import plan as reports
from inferplan.settings import SETTINGS as TABLE
from inferplan.settings import in_groups, pick
from inferplan.workloads import SLO, TIERS, Workload

_TIER_HELP = (
    "realtime (first token in 1 s, then 15 tok/s), async (all in 30 s), batch (no limit), or all to compare the "
    "three. Default: realtime, or batch for a job."
)
_ON_HELP = "Only these: cards (h100), machines (4xl40s), instances (g6e.xlarge), a .toml file or 'this'. Repeatable."
_FORMATS: dict[str, Any] = {"group": "search", "metavar": "FORMATS", "repeats": True}
_OF_THE_SEARCH = (
    TABLE["hardware"].but(group="search", label="Only this hardware", help=_ON_HELP),
    *in_groups("search"),
    TABLE["weights"].but(**_FORMATS, label="Weights to try", help="To try: bf16,fp8,int4.", unset="its own and fp8"),
    TABLE["kv"].but(**_FORMATS, label="KV formats to try", help="KV formats to try.", unset="16 bits and fp8"),
    *pick("engine", "engine_version", "profile", "max_model_len", "memory_fraction", "reuse", "recompute_share"),
    TABLE["network_gb_s"].but(group="search"),
    *pick("ram_cache_gib", "ram_cache_gb_s", "disk_cache_gib", "disk_cache_gb_s"),
    TABLE["router"].but(unset="cache-aware if prompts share text, else least-loaded"),
    TABLE["speculative"].but(choices=METHODS, unset="mtp where it saves"),
    TABLE["speculative_tokens"].but(unset="the best, up to 5"),
    *in_groups("speculation", without=["speculative", "speculative_tokens"]),
    *pick("autoscale", "cold_start_s"),
    *in_groups("sizing", "prices"),
)
SETTINGS = (
    *pick("model"),
    *in_groups(*WORKLOAD_GROUPS),
    *pick("curve"),
    TABLE["tier"].but(help=_TIER_HELP),
    *in_groups("target", without=["tier"]),
    *_OF_THE_SEARCH,
)


def ask(question: Question) -> Answer:
    model, workload = question.model(), _workload(question)
    job = workload.is_job and "tokens_per_day" not in question.values
    targets, arguments = _targets(question, job=job), _arguments(question)
    if len(targets) > 1:
        arguments.setdefault("top", 1)
    plans: dict[str, Plan] = {}

    def progress(done: float, total: float, text: str) -> None:
        question.progress(len(plans) + done / max(total, 1), len(targets))

    for name, slo in targets.items():
        plans[name] = plan(model, workload, slo, progress=progress, **arguments)
    found = any(each.options for each in plans.values())
    budget = question.stated("budget_usd")
    if len(plans) > 1:
        answer = Answer(reports.tiers(plans, **budget), {"format_version": FORMAT_VERSION, "tiers": plans}, found)
    else:
        (only,) = plans.values()
        answer = Answer(reports.report(only, every=bool(question.stated("all", "top")), **budget), only, found)
    answer = replace(answer, report=replace(answer.report, lead=[*answer.report.lead, *_owned(question)]))
    return answer.noting([*_target_notes(question, targets.values(), job=job), *question.length_notes()])


def _owned(question: Question) -> Iterator[str]:
    """A count of cards, or this machine, is more likely owned than shopped for."""
    names = question.values.get("hardware", ())
    if len(names) == 1 and re.fullmatch(r"\d+ ?x ?[^,]+|this", names[0].strip().lower()):
        yield "If these GPUs are yours already, 'inferplan capacity' gives their headroom and their best flags"


def _workload(question: Question) -> Workload:
    if not question.stated("rate", "users", "tokens_per_day", "trace", "metrics", "requests", "curve"):
        loads = ", ".join(map(setting, ("rate", "users", "tokens_per_day", "trace", "metrics")))
        raise InferplanError(f"give the load: {loads}, or {setting('requests')} for a job", argument="requests")
    if "tokens_per_day" in question.values and (other := question.stated("rate", "users")):
        raise refusal("tokens_per_day", f"cannot go with {setting(next(iter(other)))}: each is the whole load")
    workload = question.workload()
    if workload.metrics and not workload.rate and not question.stated("users", "tokens_per_day"):
        raise InferplanError(embed(workload.warnings[0]), argument="window")
    return workload


def _arguments(question: Question) -> dict[str, Any]:
    arguments, sources = question.stated(*_OF_THE_SEARCH), question.sources
    if "purchase_usd" not in arguments and (stray := question.stated("usd_per_kwh", "lifetime_years")):
        raise refusal(next(iter(stray)), f"needs {setting('purchase_usd')}")
    if "hardware" in arguments:
        arguments["hardware"] = sources.machines_to_search(arguments["hardware"])
    if "draft_model" in arguments:
        arguments["draft_model"] = load_draft_model(arguments["draft_model"], sources.draft_model)
    if "api_price" in arguments:
        arguments["api_price"] = _api_price(arguments["api_price"])
    if (prices := arguments.get("prices")) is not None:
        if "=" in prices and not prices.lower().endswith((".csv", ".toml")):
            pairs = (pair.rpartition("=") for pair in prices.split(","))
            arguments["prices"] = {sources.priced_machine(name): _usd(usd, "prices") for name, _, usd in pairs}
        else:
            arguments["prices"] = sources.price_file(prices)
    return arguments


def _api_price(text: str) -> str | tuple[float, ...]:
    if "," not in text and re.search("[a-zA-Z]", text):
        return text
    return tuple(_usd(part, "api_price") for part in text.split(","))


def _usd(text: str, key: str) -> float:
    try:
        return float(text.strip().removeprefix("$"))
    except ValueError:
        raise InferplanError(f"{checks.quoted(text)} is not a price such as 0.60", argument=key) from None


def _targets(question: Question, *, job: bool) -> dict[str, SLO]:
    """By tier. The user's own limits have an empty name."""
    tier, has_limits = question.values.get("tier"), bool(question.stated(*LATENCY_LIMITS))
    tiers = [tier]
    if tier is None and not has_limits:
        tiers = ["batch" if job else "realtime"]
    elif tier is not None and tier.lower() == "all":
        if has_limits:
            message = f"{setting('tier', 'all')} compares the tiers by their own limits, so it takes no others"
            raise InferplanError(message, argument="tier")
        tiers = list(TIERS)
    return {name or "": slo for name in tiers if (slo := question.but(tier=name).slo())}


def _target_notes(question: Question, targets: Iterable[SLO], *, job: bool) -> Iterator[str]:
    if job and not any(slo.has_limits or slo.deadline_h for slo in targets):
        yield Note("no_deadline", f"No deadline, so the fleet is the smallest; give {setting('deadline_h')}.")
    if not job and not question.stated("tier", *LATENCY_LIMITS):
        yield Note("no_target", f"The realtime tier; give {setting('tier')}, or limits such as {setting('ttft_ms')}.")
