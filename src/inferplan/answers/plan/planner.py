"""The steps of a plan, once its arguments are checked."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from inferplan import units
from inferplan.answers.plan import idle
from inferplan.answers.plan.autoscaling import Scaling, scaled_option
from inferplan.answers.plan.bill import Replanner, against_apis, as_committed, with_commitments
from inferplan.answers.plan.candidates import Candidate, Choices, Refusal, candidates_of
from inferplan.answers.plan.demand import Demand, at_peak, demand_of
from inferplan.answers.plan.finder import Finder, Found, Pick
from inferplan.answers.plan.market import Market
from inferplan.answers.plan.options import Presentation, option_of
from inferplan.answers.plan.pool_reasons import with_reason
from inferplan.answers.plan.pools import Pooled
from inferplan.answers.plan.results import Option, Plan
from inferplan.answers.plan.search import Runner
from inferplan.answers.plan.shortfalls import looser_targets, misses, ruled_out
from inferplan.answers.plan.spanning import MOST_MACHINES, Spanning
from inferplan.answers.plan.speculation import search_notes
from inferplan.answers.simulate import steady_notes
from inferplan.engines import load_engine
from inferplan.hardware import PRICE_CREDIT, Hardware
from inferplan.hardware.api_prices import ApiPrice
from inferplan.models import Model
from inferplan.notes import Note, embed, setting
from inferplan.trials.trial import CONFIRMED_REQUESTS, is_one_length
from inferplan.workloads import SLO, Workload

_LEAST_IN_THE_TAIL = 10  # requests
_SCALED_CARDS = 4

_WayOut = tuple[str, SLO | None, Option | None]  # why there is no plan, the nearest target that has one, and its option


@dataclass(frozen=True)
class Planner:
    model: Model
    workload: Workload
    slo: SLO
    market: Market
    choices: Choices
    presentation: Presentation
    margin: float
    budget_usd: float | None
    top: int
    runner: Runner
    api_prices: Sequence[ApiPrice] = ()
    autoscale: bool = False
    cold_start_s: float | None = None

    def plan(self) -> Plan:
        self.runner.tell(20, "Finding the layouts that fit")
        demand, peak = self._demand(self.slo), self.presentation.peak
        candidates, refusals, spanning = self._candidates(demand, self.choices)
        finder = self._finder(demand, self.top, self.budget_usd or math.inf)
        if self.autoscale:  # the search knows only what a fleet costs at the peak
            finder = self._finder(demand, max(self.top, _SCALED_CARDS), math.inf)
        rejects = round(100 * (1 - demand.rejected_share), 9) < self.slo.percentile
        found = finder.find([]) if rejects else finder.find(candidates, spanning.for_speed)
        search, listed, unspeculating = found.search, found.listed, found.without_speculation
        if listed and self.choices.drafts and self.choices.drafts.required:
            unspeculating = self._unspeculating(finder.without_drafts())
        has_pools = self.choices.disaggregate or any(isinstance(each, Pooled) for each in listed)
        unpooled = found.plain[0] if has_pools and found.plain else None
        made = self._options([*listed, *filter(None, (unspeculating, unpooled))], demand, found)
        dearer = None
        if self.autoscale and listed:
            listed.sort(key=lambda each: made[each].cost_usd)
            dearer = made[listed[0]]
            listed = [each for each in listed if made[each].cost_usd <= (self.budget_usd or math.inf)]
            listed = listed[: None if self.top > 1 else 1]
        options = tuple(made[each] for each in listed)
        speculates = any(option.deployment.speculation for option in options)
        problem, nearest_slo, nearest = None, None, None
        if rejects:
            problem, nearest_slo, nearest = self._past_context(candidates, demand)
        elif not candidates:
            problem = self._nothing_starts(refusals)
        elif not options:
            search.bound_each_card()  # a low budget may have stopped the search before it looked at any
            problem, nearest_slo, nearest = self._way_out(candidates, found, demand, dearer)
        cheapest = partial(self._cheapest, candidates)
        relief = idle.relief(options[0], self.slo, self._busiest(demand), cheapest) if options else None
        set_aside = (
            []
            if rejects
            else ruled_out(self.market.machines, refusals, search, {each.candidate.card for each in listed})
        )
        ignored = (*self.workload.warnings, *self.market.warnings)
        plan = Plan(
            model=self.model,
            workload=self.workload,
            slo=self.slo,
            margin=self.margin,
            peak=peak,
            options=options,
            ruled_out=(*set_aside, *self.market.unpriced),
            problem=problem,
            nearest_slo=nearest_slo,
            nearest=nearest,
            api_usd=None,
            price_credit=PRICE_CREDIT,
            notes=(
                *self._sizing_notes(),
                *self._notes(options),
                *(search_notes(self.choices.drafts, any_speculates=speculates) if options else ()),
                *steady_notes(self.workload),
            ),
            warnings=(
                *([relief.warning] if relief else []),
                *ignored,
                *self._short_log(),
                *self.model.warnings,
                *_thin_evidence(options),
            ),
            relaxed_slo=relief.slo if relief else None,
            relaxed=relief.option if relief else None,
            without_speculation=made[unspeculating] if unspeculating and speculates else None,
            without_pools=made[unpooled] if unpooled else None,
        )
        replanner = Replanner(
            self.market, sum(self.choices.spares), partial(self._cheapest_for, candidates), self._alike_for
        )
        least_usd = units.HOURS_PER_MONTH * min((each.cheapest(1).usd_per_hour for each in candidates), default=0)
        plan = against_apis(with_commitments(plan, replanner), self.api_prices, self._context, least_usd, replanner)
        self.runner.tell(0, "Done")
        return plan

    @property
    def _context(self) -> float:
        """llama.cpp and MLX answer past the trained context."""
        settings = self.choices.settings
        local = settings["engine"] and load_engine(settings["engine"]).local
        return float(settings["max_model_len"] or (math.inf if local else self.model.max_context))

    def _demand(self, slo: SLO) -> Demand:
        workload, choices = at_peak(self.workload, self.presentation.peak), self.choices
        reuse, router = choices.settings["reuse"], choices.router
        return demand_of(workload, slo, margin=self.margin, reuse=reuse, router=router, context=self._context)

    def _candidates(
        self, demand: Demand, choices: Choices
    ) -> tuple[list[Candidate], dict[Hardware, Refusal], Spanning]:
        machines = self.market.machines
        within, refusals = candidates_of(self.model, machines, demand.workload, choices)
        spanning = Spanning(self.model, machines, demand.workload, choices, within)
        across = spanning.for_room()
        joined = {each.machines[0] for each in across}
        return [*within, *across], {each: why for each, why in refusals.items() if each not in joined}, spanning

    def _finder(self, demand: Demand, top: int, budget_usd: float) -> Finder:
        budget = budget_usd / (1 if self.workload.is_job else units.HOURS_PER_MONTH)
        return Finder(self.market.machines, self.choices, demand, top, budget, self.runner)

    def _unspeculating(self, finder: Finder) -> Pick | None:
        """To show what a method that the user named saves, or wastes."""
        candidates, _, spanning = self._candidates(finder.demand, finder.choices)
        return next(iter(finder.find(candidates, spanning.for_speed).listed), None)

    def _options(self, picks: list[Pick], demand: Demand, found: Found) -> dict[Pick, Option]:
        rivals = {each: rival for each in picks if isinstance(each, Pooled) and (rival := found.rival_of(each))}
        picks = list(dict.fromkeys([*picks, *rivals.values()]))
        calls = [(each, demand, self.presentation) for each in picks]
        on_demand = {label: rates.on_demand for label, rates in self.market.rates.items()}
        scaled = partial(scaled_option, scaling=Scaling(self.workload, self.cold_start_s, on_demand))
        task: Callable[..., Option] = scaled if self.autoscale else option_of
        options = self.runner.run(task, calls, len(calls), "Simulating the options without the margin")
        made = {pick: as_committed(each, self.market) for pick, each in zip(picks, options, strict=True)}
        return made | {each: with_reason(made[each], made[rival]) for each, rival in rivals.items()}

    def _cheapest(
        self, candidates: list[Candidate], slo: SLO, budget_usd: float = math.inf, cards: int = 1
    ) -> Option | None:
        demand = self._demand(slo)
        # Scaling saves at most what the peak adds.
        ceiling = budget_usd * (self._busiest(demand) if self.autoscale else 1)
        found = self._finder(demand, cards, ceiling).find(candidates)
        picks = found.listed[: None if cards > 1 else 1]
        made = self._options(picks, demand, found) if picks else {}
        option = min((made[pick] for pick in picks), key=lambda each: each.cost_usd, default=None)
        return None if option and self.autoscale and option.cost_usd > budget_usd else option

    def _cheapest_for(self, candidates: list[Candidate], workload: Workload, budget_usd: float) -> Option | None:
        """For another amount of the same traffic, among as many cards as its own plan would scale."""
        cards = max(self.top, _SCALED_CARDS) if self.autoscale else 1
        return replace(self, workload=workload)._cheapest(candidates, self.slo, budget_usd, cards)

    def _alike_for(self, option: Option, workload: Workload) -> Option | None:
        """The same, on the instance and with the formats of `option`."""
        deployment = option.deployment
        machines = tuple(each for each in self.market.machines if each.label == option.instance)
        choices = replace(self.choices, weights=(deployment.weights,), kv=(deployment.kv,))
        choices = replace(choices, drafts=choices.drafts if deployment.speculation else None)
        other = replace(self, workload=workload, market=replace(self.market, machines=machines), choices=choices)
        candidates, _, spanning = other._candidates(other._demand(self.slo), choices)
        spans = deployment.gpus_per_replica > (machines[0].count or 1)
        return other._cheapest([*candidates, *(spanning.for_speed() if spans else [])], self.slo)

    def _busiest(self, demand: Demand) -> float:
        """The load at its busiest, over its mean."""
        return self.presentation.peak * demand.likely_load / demand.load

    def _past_context(self, candidates: list[Candidate], demand: Demand) -> _WayOut:
        """Requests that are rejected are misses on any hardware."""
        limit = (
            setting("max_model_len") if self.choices.settings["max_model_len"] else f"the context of {self.model.name}"
        )
        problem = Note(
            "past_context",
            f"{100 * demand.rejected_share:.3g}% of the requests would be rejected, being longer than {limit}: "
            f"{self._context:,.0f} tokens.",
        )
        percentile = math.floor(self.slo.percentile - 100 * demand.rejected_share)
        if percentile >= 50:
            slo = replace(self.slo, percentile=percentile)
            if option := self._cheapest(candidates, slo):
                return problem, slo, option
        return problem, None, None

    def _way_out(self, candidates: list[Candidate], tried: Found, demand: Demand, dearer: Option | None) -> _WayOut:
        entries = tried.search.entries
        if self.budget_usd and (option := dearer or self._cheapest(candidates, self.slo)):
            period = "in all" if self.workload.is_job else "a month"
            problem = (
                f"The budget of {units.usd(self.budget_usd)} cannot be met: the cheapest option that meets the target "
                f"costs {units.usd(option.cost_usd)} {period}."
            )
            return problem, self.slo, option
        if tried.plain:
            text = (
                f"No fleet with separate pools meets the target, though one without does ({setting('disaggregate')})."
            )
            return Note("no_pools", text), None, None
        problem = f"The target cannot be met: {misses(entries, demand)}."
        found: list[_WayOut] = []
        for slo in looser_targets(entries, demand):
            if option := self._cheapest(candidates, slo):
                # Right at the edge, a target is met only by a great many machines that stand idle.
                if not idle.stands_idle(option, self._busiest(demand)):
                    return problem, slo, option
                found.append((problem, slo, option))
        return found[-1] if found else (problem, None, None)

    def _nothing_starts(self, refusals: dict[Hardware, Refusal]) -> str:
        if not refusals:
            labels = [label for each in self.market.unpriced for label in each.instances]
            named = ", ".join(labels) if len(labels) <= 3 else f"any of the {len(labels):,} instances"
            return Note("no_price", f"For {named}, {embed(self.market.unpriced[0].reason)}.")
        largest = max(
            refusals, key=lambda each: (refusals[each].cause == "memory", each.memory_gib * (each.count or 1))
        )
        refusal = refusals[largest]
        if refusal.cause != "memory":
            return Note("engine", f"{embed(refusal.reason)}.")
        even = "Even on the largest machine, " if len(refusals) > 1 else "On "
        hint = "" if self.choices.weights else " Fewer bits are tried only on request, such as int4 weights."
        if largest.instance:
            hint = f" Nor does it fit over {MOST_MACHINES} of them.{hint}"
        return Note("memory", f"{even}{largest.label}, {self.model.name} {embed(refusal.reason)}.{hint}")

    def _sizing_notes(self) -> Iterator[Note]:
        """What the fleets were held to."""
        workload, spares, peak = self.workload, self.choices.spares, self.presentation.peak
        if self.margin:
            yield Note("margin", f"Each option also meets the target with every step {self.margin:.0%} slower.")
        if peak != 1 and not self.autoscale:
            yield Note("peak", f"Fleets are sized for {peak:g} times the load, and priced by the average.")
        if workload.is_replay:
            yield Note(
                "whole_log", f"Each option is confirmed on all {units.plural(workload.count, 'request')} of the log."
            )
        elif not workload.is_job and self.slo.has_limits and self.slo.percentile > 99.9:
            yield Note(
                "rare_misses",
                f"Fleets are confirmed on {CONFIRMED_REQUESTS:,} requests. Random arrivals can bring a rarer burst "
                f"than those had, so {self.slo.percentile:g}% is not a guarantee.",
            )
        if is_one_length(workload) and not (workload.is_trace or workload.metrics or workload.is_job):
            yield Note(
                "one_length",
                "All requests are taken to be one length. Real ones vary, which can change the fleet and its router: "
                f"give {setting('spread')}, {setting('preset')} or {setting('trace')}.",
            )
        lost = [units.plural(count, noun) for count, noun in zip(spares, ("replica", "machine"), strict=True) if count]
        if lost:
            yield Note("spare", f"With its spares, each fleet holds with {' and '.join(lost)} out of service.")

    def _short_log(self) -> Iterator[Note]:
        workload, slo = self.workload, self.slo
        if workload.is_replay and workload.count * max(100 - slo.percentile, 1) / 100 < _LEAST_IN_THE_TAIL:
            lasting = units.duration(1000 * workload.count / (workload.rate or 1))
            yield Note(
                "short_log",
                f"The log has only {units.plural(workload.count, 'request')} over {lasting}, which is too few to know "
                "its slowest ones or its busiest time. Plan on a longer one before you commit.",
            )

    def _notes(self, options: tuple[Option, ...]) -> Iterator[Note]:
        workload = self.workload
        unpriced = [label for each in self.market.unpriced for label in each.instances]
        if self.market.spot and unpriced and options:
            priced = {machine.label.partition("/")[0] for machine in self.market.machines}
            shops = sorted({label.partition("/")[0] for label in unpriced} - priced)
            none_at = f", among them all at {', '.join(shops)}" if shops else ""
            yield Note(
                "no_spot_price", f"No spot price is known for {units.plural(len(unpriced), 'instance')}{none_at}."
            )
        if workload.users and not workload.think_s:
            text = f"Users ask again as soon as they have an answer; people take time to think ({setting('think_s')})."
            yield Note("no_pause", text)
        if workload.users and options and not (self.slo.ttft_ms or self.slo.e2e_s):
            yield Note(
                "unlimited_wait",
                f"Nothing limits how long users wait in the queue; give {setting('ttft_ms')} or {setting('e2e_s')} if "
                "that matters.",
            )
        if workload.is_job:
            text = "A job is billed for its working time alone, not for starting machines and loading weights."
            yield Note("job_billing", text)
        if options and not self.choices.settings["max_model_len"] and workload.longest_tokens <= self._context:
            yield Note(
                "context",
                f"Requests past {options[0].deployment.max_model_len:,} tokens are rejected "
                f"({setting('max_model_len')}). The fleet is sized for this load's lengths, and not for that.",
            )


def _thin_evidence(options: tuple[Option, ...]) -> list[str]:
    if not options or options[0].well_measured:
        return []
    first = options[0]
    slow = first.slow_cost_usd
    period = "in all" if first.hours else "a month"
    kind = "unmeasured" if first.evidence.level == "unmeasured" else "thinly measured"
    if slow and slow <= first.cost_usd * (1 + 1e-9):
        text = f"The cheapest option is {kind}, so benchmark it first. Its range is within this fleet's headroom."
    else:
        at_worst = f"costs {units.usd(slow)} {period}" if slow else "cannot meet the target"
        text = f"The cheapest option is {kind}: in the worst case it {at_worst}."
    for rank, option in enumerate(options, 1):
        if option.well_measured:
            text += f" The cheapest well-measured one is number {rank}, at {units.usd(option.cost_usd)} {period}."
            break
    return [Note("thin_evidence", text)]
