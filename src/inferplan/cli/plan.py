"""`inferplan plan`."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

from inferplan import checks
from inferplan.answers.plan import Plan, plan, write_csv
from inferplan.cli import output, plan_view
from inferplan.cli.flags import (
    CACHING,
    ENGINE,
    HARDWARE,
    LIMITS,
    LOAD,
    OUTPUT,
    TARGET,
    DeploymentFlags,
    Flags,
    Json,
    ModelName,
    Only,
    TargetFlags,
    Without,
    WorkloadFlags,
    option,
)
from inferplan.cli.progress import progress
from inferplan.cli.report import ReportFlags
from inferplan.errors import InferplanError
from inferplan.records import FORMAT_VERSION
from inferplan.workloads import SLO, TIERS, Workload

_PRICES = "Prices"
_TIER_HELP = (
    "realtime (first token in 1 s, then 15 tok/s), async (all in 30 s), batch (no limit), or all to compare the "
    "three. Default: realtime, or batch for a job."
)
_ON_HELP = "Only these: cards (h100), machines (4xl40s), instances (g6e.xlarge), a .toml file or 'this'. Repeatable."


@dataclass(eq=False, repr=False)
class SearchFlags(Flags):
    """The keyword arguments of `plan` that no other command has, or that take several values here."""

    tokens_per_day: Annotated[str | None, option(LOAD, "N", "The load as tokens in and out a day: 500m or 2b.")] = None
    peak: Annotated[float | None, option(LOAD, "X", "Size for X times the load; price by the average.")] = None
    margin: Annotated[float | None, option(TARGET, "SHARE", "Hold with steps this much slower. Default: 0.15.")] = None
    spare: Annotated[int | None, option(TARGET, "N", "Hold with so many replicas down. Default: 0.")] = None
    hardware: Annotated[list[str] | None, option(HARDWARE, "NAME", _ON_HELP, "--on", "--hardware")] = None
    providers: Annotated[
        list[str] | None, option(HARDWARE, "NAME", "Only these clouds: aws,gcp,azure,...", "--providers", "--provider")
    ] = None
    weights: Annotated[
        list[str] | None, option(ENGINE, "FORMATS", "To try: bf16,fp8,int4. Default: the checkpoint's and fp8.")
    ] = None
    kv: Annotated[list[str] | None, option(ENGINE, "FORMATS", "Of the KV cache. Default: 16 bits and fp8.")] = None
    max_model_len: Annotated[str | None, option(LIMITS, "N", "The context. Default: what the requests need.")] = None
    router: Annotated[
        str | None, option(CACHING, "NAME", "Default: cache-aware if prompts share text, else least-loaded.")
    ] = None
    budget_usd: Annotated[
        float | None, option(_PRICES, "USD", "The most to pay: a month, or for a job.", "--budget-usd", "--budget")
    ] = None
    spot: Annotated[bool | None, option(_PRICES, "", "Use spot prices, where they are known.")] = None
    prices: Annotated[
        str | None, option(_PRICES, "FILE", "Your own hourly prices: a CSV or TOML file, or NAME=USD,NAME=USD.")
    ] = None
    discount: Annotated[float | None, option(_PRICES, "SHARE", "Off list prices, for a commitment: 0.3.")] = None
    purchase_usd: Annotated[float | None, option(_PRICES, "USD", "What one of --on costs to buy.")] = None
    usd_per_kwh: Annotated[float | None, option(_PRICES, "USD", "Of power for it. Default: 0.15.")] = None
    lifetime_years: Annotated[float | None, option(_PRICES, "YEARS", "To write it off over. Default: 3.")] = None
    api_price: Annotated[
        str | None, option(_PRICES, "IN,OUT", "An API's USD per million tokens, to find the break-even volume.")
    ] = None
    top: Annotated[int | None, option(OUTPUT, "N", "How many different cards to list. Default: 4.")] = None

    def arguments(self) -> dict[str, Any]:
        arguments = self.stated()
        if self.purchase_usd is None and (stray := self.stated("usd_per_kwh", "lifetime_years")):
            raise InferplanError(f"{next(iter(stray))} needs purchase_usd")
        if self.api_price is not None:
            arguments["api_price"] = tuple(_usd(part, "api_price") for part in self.api_price.split(","))
        if self.prices is not None and "=" in self.prices and not self.prices.lower().endswith((".csv", ".toml")):
            pairs = (pair.rpartition("=") for pair in self.prices.split(","))
            arguments["prices"] = {name: _usd(usd, "prices") for name, _, usd in pairs}
        return arguments


def command(
    model: ModelName,
    load: WorkloadFlags,
    target: Annotated[TargetFlags, Without("tier")],
    search: SearchFlags,
    settings: Annotated[DeploymentFlags, Only("engine", "engine_version", "profile", "memory_fraction", "reuse")],
    tier: Annotated[str | None, option(TARGET, "NAME", _TIER_HELP)] = None,
    every: Annotated[bool, option(OUTPUT, "", "Every option's launch command, not just the first's.", "--all")] = False,
    why: Annotated[bool, option(OUTPUT, "", "Give the reason for everything that was ruled out.")] = False,
    csv: Annotated[str | None, option(OUTPUT, "FILE", "Write the options for a spreadsheet.")] = None,
    *,
    page: ReportFlags,
    as_json: Json = False,
) -> int:
    """Find the cheapest instances that serve a load within a latency target, and the command to start them.

    Exit status 1 means that nothing does.

      inferplan plan llama-3.3-70b --rate 20 --input 2000 --output 300 --tier realtime
      inferplan plan qwen3.8-27b --preset chat --users 300 --think-s 30 --provider aws
      inferplan plan llama-3.1-8b --requests 2m --input 3000 --output 200 --deadline-h 10
      inferplan plan gpt-oss-120b --trace log.csv --tier all --api-price 0.15,0.60
    """
    workload, arguments = _workload(load, search), search.arguments() | settings.stated()
    job = workload.is_job and search.tokens_per_day is None
    targets, notes = _targets(target, tier, job=job)
    if len(targets) > 1:
        arguments.setdefault("top", 1)
    plans = {name: _plan(model, workload, slo, arguments) for name, slo in targets.items()}
    if csv is not None:
        write_csv(csv, plans.values())
    page.plans(plans)
    first, *others = plans.values()
    if as_json:
        output.print_json({"format_version": FORMAT_VERSION, "tiers": plans} if others else first)
    elif others:
        plan_view.show_tiers(plans, [*notes, *load.notes()])
    else:
        plan_view.show(first, [*notes, *load.notes()], why=why, every=every)
    if csv is not None:
        output.aside(f"Wrote {csv}")
    return 0 if any(each.options for each in plans.values()) else 1


def _plan(model: str, workload: Workload, slo: SLO, arguments: dict[str, Any]) -> Plan:
    with progress(f"Planning {slo.name or ''}".strip()) as report:
        return plan(model, workload, slo, progress=lambda done, total, _: report(done, total), **arguments)


def _workload(load: WorkloadFlags, search: SearchFlags) -> Workload:
    if search.tokens_per_day is None and not load.stated("rate", "users", "requests", "trace"):
        raise InferplanError("give the load: --rate, --users, --tokens-per-day, --trace, or --requests for a job")
    if search.tokens_per_day is not None and load.stated("rate", "users"):
        raise InferplanError("give --tokens-per-day or else --rate or --users, not both")
    return load.workload()


def _targets(target: TargetFlags, tier: str | None, *, job: bool) -> tuple[dict[str, SLO], list[str]]:
    """The targets by tier, and what was assumed."""
    limits = target.stated("ttft_ms", "tok_s", "e2e_s")
    tiers: tuple[str | None, ...] = (tier,)
    notes = []
    if tier is not None and tier.lower() == "all":
        if limits:
            raise InferplanError("--tier all compares the tiers' own limits, so it takes no others")
        tiers = TIERS
    elif tier is None and not limits:
        tiers = ("batch" if job else "realtime",)
        notes = [] if job else ["The realtime tier; give --tier, or your own --ttft-ms, --tok-s or --e2e-s."]
    if job and target.deadline_h is None and not limits:
        notes.append("No deadline, so the fleet is the smallest; give --deadline-h.")
    slos = {name or "": replace(target, tier=name).slo() for name in tiers}
    return {name: slo for name, slo in slos.items() if slo}, notes


def _usd(text: str, argument: str) -> float:
    try:
        return float(text.strip().removeprefix("$"))
    except ValueError:
        raise InferplanError(f"{checks.quoted(text)} is not a price such as 0.60", argument=argument) from None
