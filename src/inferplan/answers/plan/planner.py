"""The steps of a plan, once its arguments are checked."""

import math
from dataclasses import dataclass, replace

from inferplan import units
from inferplan.answers.plan.candidates import Candidate, Choices, Refusal, candidates_of
from inferplan.answers.plan.demand import Demand, at_peak, demand_of
from inferplan.answers.plan.market import Market
from inferplan.answers.plan.options import Terms, option_of
from inferplan.answers.plan.results import Option, Plan
from inferplan.answers.plan.search import Entry, Runner, Search, entries_of
from inferplan.answers.plan.shortfalls import looser_targets, misses, ruled_out
from inferplan.hardware import PRICE_CREDIT, Hardware
from inferplan.models import Model
from inferplan.workloads import SLO, Workload

_LEAST_USE = 0.05
_FEW_INSTANCES = 4

_WayOut = tuple[str, SLO | None, Option | None]  # why there is no plan, the nearest target that has one, and its option


@dataclass(frozen=True)
class Planner:
    model: Model
    workload: Workload
    slo: SLO
    market: Market
    choices: Choices
    terms: Terms
    margin: float
    spare: int
    budget_usd: float | None
    top: int
    runner: Runner

    def plan(self) -> Plan:
        self.runner.tell(20, "Finding the layouts that fit")
        demand = self._demand(self.slo)
        candidates, refusals = candidates_of(self.model, self.market.machines, demand.workload, self.choices)
        budget = (self.budget_usd or math.inf) / (1 if self.workload.is_job else units.HOURS_PER_MONTH)
        rejects = round(100 * (1 - demand.rejected_share), 9) < self.slo.percentile
        entries, listed, options = self._search([] if rejects else candidates, demand, self.top, budget)
        problem, nearest_slo, nearest = None, None, None
        if rejects:
            problem, nearest_slo, nearest = self._past_context(candidates, demand)
        elif not candidates:
            problem = self._nothing_starts(refusals)
        elif not options:
            problem, nearest_slo, nearest = self._way_out(candidates, entries, demand)
        set_aside = [] if rejects else ruled_out(self.market.machines, refusals, entries, listed, demand, budget)
        self.runner.tell(0, "Done")
        return Plan(
            model=self.model,
            workload=self.workload,
            slo=self.slo,
            margin=self.margin,
            peak=self.terms.peak,
            options=options,
            ruled_out=(*set_aside, *self.market.unpriced),
            problem=problem,
            nearest_slo=nearest_slo,
            nearest=nearest,
            api_usd=self._api_usd(options, demand),
            price_credit=PRICE_CREDIT,
            notes=(*self._notes(demand, options), *self.workload.notes),
            warnings=(*self.model.warnings, *_thin_evidence(options)),
        )

    @property
    def _context(self) -> float:
        """llama.cpp and MLX answer past the trained context."""
        settings = self.choices.settings
        local = settings["engine"] in ("llama.cpp", "mlx")
        return float(settings["max_model_len"] or (math.inf if local else self.model.max_context))

    def _demand(self, slo: SLO) -> Demand:
        workload, reuse = at_peak(self.workload, self.terms.peak), self.choices.settings["reuse"]
        return demand_of(workload, slo, margin=self.margin, spare=self.spare, reuse=reuse, context=self._context)

    def _search(
        self, candidates: list[Candidate], demand: Demand, top: int, budget: float
    ) -> tuple[list[Entry], list[Entry], tuple[Option, ...]]:
        """Every entry, those to list, and their options."""
        entries = entries_of(candidates, demand, self.runner, groups=top > 1)
        search, options = Search(entries, demand, top, budget), dict[Entry, Option]()
        while True:
            listed = search.run(self.runner)
            new = [entry for entry in listed if entry not in options]
            calls = [(entry.candidate, entry.bound, entry.sized, demand, self.terms) for entry in new]
            shown = self.runner.run(option_of, calls, len(calls), "Simulating the options without the margin")
            options.update(zip(new, shown, strict=True))
            # An option's longer run can hold a worse stretch than the one that its fleet was sized for.
            missed = [entry for entry in new if not (entry.confirms or options[entry].simulation.slo_met)]
            if demand.confirms or demand.workload.is_job or not missed:
                return entries, listed, tuple(options[entry] for entry in listed)
            for entry in missed:
                search.reopen(entry)
                del options[entry]

    def _cheapest(self, candidates: list[Candidate], slo: SLO) -> Option | None:
        _, _, options = self._search(candidates, self._demand(slo), top=1, budget=math.inf)
        return next(iter(options), None)

    def _past_context(self, candidates: list[Candidate], demand: Demand) -> _WayOut:
        """Requests that are rejected are misses on any hardware."""
        limit = "max_model_len" if self.choices.settings["max_model_len"] else f"the context of {self.model.name}"
        problem = (
            f"{100 * demand.rejected_share:.3g}% of the requests would be rejected, being longer than {limit}: "
            f"{self._context:,.0f} tokens."
        )
        percentile = math.floor(self.slo.percentile - 100 * demand.rejected_share)
        if percentile >= 50:
            slo = replace(self.slo, percentile=percentile)
            if option := self._cheapest(candidates, slo):
                return problem, slo, option
        return problem, None, None

    def _way_out(self, candidates: list[Candidate], entries: list[Entry], demand: Demand) -> _WayOut:
        if self.budget_usd and (option := self._cheapest(candidates, self.slo)):
            period = "in all" if self.workload.is_job else "a month"
            problem = (
                f"The budget of {units.usd(self.budget_usd)} cannot be met: the cheapest option that meets the target "
                f"costs {units.usd(option.cost_usd)} {period}."
            )
            return problem, self.slo, option
        problem = f"The target cannot be met: {misses(entries, demand)}."
        found: list[_WayOut] = []
        for slo in looser_targets(entries, demand):
            if option := self._cheapest(candidates, slo):
                # Right at the edge, a target is met only by a great many machines that stand idle.
                if option.utilisation >= _LEAST_USE or option.instances <= _FEW_INSTANCES:
                    return problem, slo, option
                found.append((problem, slo, option))
        return found[-1] if found else (problem, None, None)

    def _nothing_starts(self, refusals: dict[Hardware, Refusal]) -> str:
        if not refusals:
            labels = [label for each in self.market.unpriced for label in each.instances]
            named = ", ".join(labels) if len(labels) <= 3 else f"any of the {len(labels):,} instances"
            return f"For {named}, {self.market.unpriced[0].reason}."
        largest = max(
            refusals, key=lambda each: (refusals[each].cause == "memory", each.memory_gib * (each.count or 1))
        )
        refusal = refusals[largest]
        if refusal.cause != "memory":
            return f"{refusal.reason}."
        even = "Even on the largest machine, " if len(refusals) > 1 else "On "
        hint = "" if self.choices.weights else " Fewer bits are tried only on request, such as int4 weights."
        return f"{even}{largest.label}, {self.model.name} {refusal.reason}.{hint}"

    def _api_usd(self, options: tuple[Option, ...], demand: Demand) -> float | None:
        usd_per_request, workload = self.terms.api_usd_per_request(demand), self.workload
        if usd_per_request is None or (workload.users and not options):
            return None
        if workload.is_job:
            return usd_per_request * workload.count
        rate = (
            workload.rate or options[0].usd_per_hour / options[0].usd_per_m_output * 1e6 / 3600 / workload.output_tokens
        )
        return usd_per_request * rate * 3600 * units.HOURS_PER_MONTH

    def _notes(self, demand: Demand, options: tuple[Option, ...]) -> list[str]:
        workload, busiest = self.workload, demand.busiest
        notes = [f"Each option also meets the target with every step {self.margin:.0%} slower."] if self.margin else []
        if self.terms.peak != 1:
            notes.append(f"Fleets are sized for {self.terms.peak:g} times the load, and priced by the average.")
        if busiest.count < workload.count and busiest.rate:
            notes.append(
                f"Fleets are sized for the trace's busiest {units.plural(busiest.count, 'request')}, "
                f"which arrive at {units.figure(busiest.rate)} a second."
            )
        unpriced = [label for each in self.market.unpriced if "spot" in each.reason for label in each.instances]
        if unpriced and options:
            priced = {machine.label.partition("/")[0] for machine in self.market.machines}
            shops = sorted({label.partition("/")[0] for label in unpriced} - priced)
            none_at = f", among them all at {', '.join(shops)}" if shops else ""
            notes.append(f"No spot price is known for {units.plural(len(unpriced), 'instance')}{none_at}.")
        if self.spare:
            notes.append(f"The target holds with {units.plural(self.spare, 'replica')} out of service.")
        if workload.users and not workload.think_s:
            notes.append("Users ask again as soon as they have an answer; people take time to think (think_s).")
        if workload.users and options and not (self.slo.ttft_ms or self.slo.e2e_s):
            notes.append("Nothing limits how long users wait in the queue; give ttft_ms or e2e_s if that matters.")
        if workload.is_job:
            notes.append("A job is billed for its working time alone, not for starting machines and loading weights.")
        if options and not self.choices.settings["max_model_len"]:
            notes.append(
                f"The context is the {options[0].deployment.max_model_len:,} tokens that this load needs; longer "
                "requests are rejected unless you plan with max_model_len."
            )
        return notes


def _thin_evidence(options: tuple[Option, ...]) -> list[str]:
    if not options or options[0].well_measured:
        return []
    first = options[0]
    slow = first.slow_cost_usd
    period = "in all" if first.hours else "a month"
    at_worst = f"costs {units.usd(slow)} {period}" if slow else "cannot meet the target"
    if slow and slow <= first.cost_usd * (1 + 1e-9):
        at_worst = "still meets the target"
    kind = "unmeasured" if first.evidence.level == "unmeasured" else "thinly measured"
    text = f"The cheapest option is {kind}: at the slow end of its range it {at_worst}."
    for rank, option in enumerate(options, 1):
        if option.well_measured:
            return [
                f"{text} The cheapest well-measured one is number {rank}, at {units.usd(option.cost_usd)} {period}."
            ]
    return [text]
