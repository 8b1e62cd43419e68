"""The cheapest fleets that serve a workload within a latency target."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from typing import Any

from inferplan import checks, units
from inferplan.answers.plan.api import at_volume
from inferplan.answers.plan.candidates import Choices, Spares
from inferplan.answers.plan.market import HardwareChoice, Ownership, Prices, listed, market_of
from inferplan.answers.plan.options import Presentation
from inferplan.answers.plan.planner import Planner
from inferplan.answers.plan.replay import name_of
from inferplan.answers.plan.results import Option, Plan, RuledOut, write_csv
from inferplan.answers.plan.search import Progress, Runner
from inferplan.answers.plan.speculation import drafts_of
from inferplan.answers.scaling import check_load
from inferplan.deployment import REUSE, ROUTERS
from inferplan.engines import engine_name, load_engine
from inferplan.errors import InferplanError
from inferplan.files import PathLike
from inferplan.formats import KvFormat, WeightFormat, kv_format, weight_format
from inferplan.hardware.api_prices import ApiChoice, api_prices
from inferplan.hardware.commitments import TERM_MONTHS
from inferplan.models import Model, load_model
from inferplan.notes import setting
from inferplan.profiles import Profile, load_profile
from inferplan.settings import checked
from inferplan.workloads import SLO, Workload

__all__ = ["Option", "Plan", "RuledOut", "plan", "write_csv"]


def plan(
    model: Model | PathLike,
    workload: Workload,
    slo: SLO,
    *,
    providers: str | Iterable[str] | None = None,
    hardware: HardwareChoice | None = None,
    weights: str | Iterable[str] | None = None,
    margin: float = 0.15,
    executor: Executor | None = None,
    kv: str | Iterable[str] | None = None,
    engine: str | None = None,
    engine_version: str | None = None,
    max_model_len: int | str | None = None,
    memory_fraction: float | None = None,
    reuse: str = "prefix",
    router: str | None = None,
    profile: Profile | PathLike | None = None,
    tokens_per_day: int | str | None = None,
    peak: float = 1.0,
    spare: int = 0,
    budget_usd: float | None = None,
    spot: bool = False,
    prices: Prices | None = None,
    discount: float = 0.0,
    purchase_usd: float | None = None,
    usd_per_kwh: float = 0.15,
    lifetime_years: float = 3.0,
    api_price: ApiChoice | None = None,
    top: int = 4,
    progress: Progress | None = None,
    spare_machines: int = 0,
    speculative: str | None = None,
    speculative_tokens: int | None = None,
    draft_model: Model | PathLike | None = None,
    acceptance_length: float | None = None,
    text_kind: str | None = None,
    disaggregate: bool | None = None,
    network_gb_s: float | None = None,
    ram_cache_gib: float = 0.0,
    ram_cache_gb_s: float | None = None,
    disk_cache_gib: float = 0.0,
    disk_cache_gb_s: float | None = None,
    commit: str | None = None,
    autoscale: bool = False,
    cold_start_s: float | None = None,
    recompute_share: float | None = None,
) -> Plan:
    """The cheapest fleet on each of the `top` cheapest cards, plus the cheapest that is well measured and the cheapest
    that changes no precision. The same arguments always give the same result, with any `executor`.

    A model's own MTP head is tried too, and the cheapest fleet without it is also listed. `speculative` is "off", or a
    method for every option to use. Separate prefill and decode pools are listed where they save 10%, unless
    `disaggregate` forces or forbids them.

    With `autoscale`, each option gets the cheapest autoscaler that keeps up with the workload's curve or log, if a new
    replica takes `cold_start_s`. Options are then ranked by what they cost with it.

    The target holds with `spare` replicas and `spare_machines` whole machines out of service, all at once.
    `tokens_per_day` counts input and output, and replaces the workload's load. `budget_usd` is for a month, or for a
    whole job. `api_price` is a provider, or USD for a million tokens of input, output and perhaps cached input.
    `commit` is "1y" or "3y". `progress(done, total, text)` may raise to cancel; `total` is an estimate that changes.
    """
    checks.instance("workload", workload, Workload)
    checks.instance("slo", slo, SLO)
    checks.instance("spot", spot, bool)
    if executor is not None:
        checks.instance("executor", executor, Executor)
    if progress is not None and not callable(progress):
        raise InferplanError(f"progress must be a function, not {checks.quoted(progress)}", argument="progress")
    peak = checks.real("peak", peak, 1, 1000)
    workload = _load(workload, slo, tokens_per_day, peak)
    workload, peak = _over_time(workload, peak, checked("autoscale", autoscale), checked("cold_start_s", cold_start_s))
    reuse = checks.one_of("reuse", reuse, REUSE)
    engine = None if engine is None else engine_name(engine)
    if engine_version is not None:
        load_engine(engine or "vllm", engine_version)
    settings: dict[str, Any] = {
        "engine": engine,
        "engine_version": engine_version,
        "max_model_len": None if max_model_len is None else units.tokens("max_model_len", max_model_len, low=2),
        "memory_fraction": _optional("memory_fraction", memory_fraction, 0.01, 1),
        "reuse": reuse,
        "profile": None if profile is None else load_profile(profile),
    }
    caches = {"ram_cache_gib": ram_cache_gib, "ram_cache_gb_s": ram_cache_gb_s, "recompute_share": recompute_share}
    caches |= {"disk_cache_gib": disk_cache_gib, "disk_cache_gb_s": disk_cache_gb_s}
    settings |= {key: checked(key, value) for key, value in caches.items() if value is not None}
    if recompute_share is not None and not reuse.startswith("blend"):
        message = f"{setting('recompute_share')} is for blending: give {setting('reuse', 'blend-first-miss')}"
        raise InferplanError(message, argument="recompute_share")
    _check_pools(checked("disaggregate", disaggregate), workload, engine)
    purchase_usd = _optional("purchase_usd", purchase_usd, 0, 1e9)
    usd_per_kwh = checks.real("usd_per_kwh", usd_per_kwh, 0, 100)
    lifetime_years = checks.real("lifetime_years", lifetime_years, 0.1, 100)
    spares = Spares(checks.whole("spare", spare, 0, 10_000), checks.whole("spare_machines", spare_machines, 0, 10_000))
    router = None if router is None else checks.one_of("router", router, ROUTERS)
    formats = _formats("weights", weights, weight_format), _formats("kv", kv, kv_format)
    loaded = load_model(model)
    drafts = drafts_of(
        loaded,
        engine,
        engine_version,
        speculative,
        speculative_tokens=speculative_tokens,
        draft_model=draft_model,
        acceptance_length=acceptance_length,
        text_kind=text_kind,
    )
    workload = workload.sampled(units.tokens("max_model_len", max_model_len or loaded.max_context))
    return Planner(
        model=loaded,
        workload=workload,
        slo=slo,
        market=market_of(
            hardware,
            providers,
            spot=spot,
            prices=prices,
            discount=checks.real("discount", discount, 0, 0.99),
            ownership=None if purchase_usd is None else Ownership(purchase_usd, usd_per_kwh, lifetime_years),
            commit=_commit(commit, workload),
        ),
        choices=Choices(
            *formats, settings, router, spares, drafts, checked("network_gb_s", network_gb_s), disaggregate
        ),
        presentation=Presentation(peak, _path(model) or name_of(loaded), _path(profile)),
        margin=checks.real("margin", margin, 0, 10),
        budget_usd=_optional("budget_usd", budget_usd, 0.01, 1e15),
        top=checks.whole("top", top, 1, 100),
        runner=Runner(executor, progress),
        api_prices=() if api_price is None else api_prices(api_price, loaded.name),
        autoscale=autoscale,
        cold_start_s=cold_start_s,
    ).plan()


def _load(workload: Workload, slo: SLO, tokens_per_day: int | str | None, peak: float) -> Workload:
    if tokens_per_day is not None:
        tokens = units.count("tokens_per_day", tokens_per_day, 1000, 10**14)
        workload = at_volume(workload, tokens)
    if workload.is_job and peak != 1:
        message = f"a job arrives all at once, so it has no peak; give {setting('rate')} or {setting('users')}"
        raise InferplanError(message, argument="peak")
    if slo.deadline_h is not None and not workload.is_job:
        message = f"{setting('deadline_h')} is for a job: give {setting('requests')}, without a rate or users"
        raise InferplanError(message, argument="deadline_h")
    return workload


def _over_time(workload: Workload, peak: float, autoscale: bool, cold_start_s: float | None) -> tuple[Workload, float]:
    """A curve has a peak of its own, and an autoscaler follows what Prometheus recorded unless it is given another."""
    if autoscale:
        check_load(workload, "autoscale")
        if workload.rate_curve and not workload.rhythm:
            workload = workload.with_curve("recorded")
    elif cold_start_s is not None:
        raise InferplanError(f"{setting('cold_start_s')} needs {setting('autoscale')}", argument="cold_start_s")
    if peak != 1 and (workload.rhythm or autoscale):
        message = f"{setting('peak')} does not say when the peak comes; give {setting('curve')} alone, which does"
        raise InferplanError(message, argument="peak")
    return workload, workload.rhythm.peak if workload.rhythm else peak


def _check_pools(disaggregate: bool | None, workload: Workload, engine: str | None) -> None:
    if disaggregate and workload.is_job:
        message = f"{setting('disaggregate')} is for a service: give {setting('rate')} or {setting('users')}"
        raise InferplanError(message, argument="disaggregate")
    if disaggregate and engine and load_engine(engine).hand_off is None:
        message = f"{load_engine(engine).title} has no separate prefill pool; vLLM, SGLang and TensorRT-LLM do"
        raise InferplanError(message, argument="disaggregate")


def _commit(term: str | None, workload: Workload) -> str | None:
    if term is not None and workload.is_job:
        message = f"{setting('commit')} is for a service: give {setting('rate')} or {setting('users')}"
        raise InferplanError(message, argument="commit")
    return None if term is None else checks.one_of("commit", term, tuple(TERM_MONTHS))


def _path(given: object) -> str | None:
    return os.fspath(given) if isinstance(given, str | os.PathLike) else None


def _optional(name: str, value: float | None, low: float, high: float) -> float | None:
    return None if value is None else checks.real(name, value, low, high)


def _formats(
    name: str, value: str | Iterable[str] | None, find: Callable[[str], WeightFormat | KvFormat]
) -> tuple[str, ...] | None:
    return None if value is None else tuple(dict.fromkeys(find(each).name for each in listed(name, value)))
