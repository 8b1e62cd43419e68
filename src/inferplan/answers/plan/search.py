"""Best-first search. A candidate is bounded by formula, screened, and confirmed, each only while what is known of its
cost says that it could still be listed."""

import math
import operator
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from inferplan.answers.evidence import evidence_for
from inferplan.answers.plan.bounds import Bound, bounds_of, most_at_any_depth, slowness_of
from inferplan.answers.plan.candidates import Candidate, precision_changes
from inferplan.answers.plan.demand import Demand
from inferplan.answers.plan.depth import at_best_depth
from inferplan.answers.plan.jobs import least_total_usd, size_job
from inferplan.answers.plan.results import WELL_MEASURED
from inferplan.answers.plan.sizing import Sized, confirm_service, least_replicas, screen_service

Progress = Callable[[int, int, str], None]
_Result = TypeVar("_Result")

_BEYOND = 1.3
_ROUND = 4  # candidates tried at once; the same with any executor, so that the result is too


@dataclass(eq=False)
class Entry:
    """A candidate, and what is known of its cost: USD an hour for a service, and in all for a job."""

    candidate: Candidate
    bound: Bound
    least: float
    likely: float
    preference: tuple[int, ...]  # among equal costs: no speculation, the fewest changes of precision, a simple layout
    groups: tuple[str, ...]  # the cheapest of each group is listed, whatever its rank
    sized: Sized | None = None
    tried_up_to: float = -math.inf  # the ceiling when it was last sized
    _slowness: tuple[float, ...] = ()

    @property
    def rank(self) -> tuple[float, tuple[int, ...]]:
        return self.least, self.preference

    @property
    def passed(self) -> bool:
        return bool(self.sized and self.sized.fleet)

    @property
    def confirmed(self) -> bool:
        return bool(self.sized and self.sized.confirmed)

    def dominates(self, other: "Entry", demand: Demand) -> bool:
        """Whether it has the same GPUs, as large a pool and steps as quick, so that the other needs as many."""
        ours, theirs = self.candidate, other.candidate
        same = ours.gpus == theirs.gpus and self.bound.budget == other.bound.budget and ours.card == theirs.card
        same = same and ours.started.deployment.speculative_tokens == theirs.started.deployment.speculative_tokens
        return same and all(map(operator.le, self.slowness(demand), other.slowness(demand)))

    def slowness(self, demand: Demand) -> tuple[float, ...]:
        self._slowness = self._slowness or slowness_of(self.candidate, demand, self.bound.budget)
        return self._slowness


@dataclass
class Runner:
    """Runs tasks here or on an executor, and tells of progress, which may raise to cancel."""

    executor: Executor | None
    progress: Progress | None
    done: int = 0

    def tell(self, left: int, text: str) -> None:
        if self.progress:
            self.progress(self.done, self.done + left, text)

    def run(self, task: Callable[..., _Result], calls: list[tuple[Any, ...]], left: int, text: str) -> list[_Result]:
        futures = [self.executor.submit(task, *call) for call in calls] if self.executor else []
        results = []
        try:
            for index, call in enumerate(calls):
                self.tell(max(1, left - index), text)
                results.append(futures[index].result() if futures else task(*call))
                self.done += 1
        except BaseException:
            for future in futures:
                future.cancel()
            raise
        return results


class _Leaders:
    """The cheapest entry that has passed on each card and in each group, and so what another has to beat."""

    def __init__(self, entries: Iterable[Entry], top: int, budget: float) -> None:
        self._top, self._budget = top, budget
        self.by_card: dict[str, Entry] = {}
        self.by_group: dict[str, Entry] = {}
        for entry in sorted(
            (entry for entry in entries if entry.passed and entry.least <= budget), key=lambda entry: entry.rank
        ):
            self.by_card.setdefault(entry.candidate.card, entry)
            for group in entry.groups:
                self.by_group.setdefault(group, entry)
        self._last = list(self.by_card.values())[top - 1 : top]

    def listed(self) -> list[Entry]:
        chosen = dict.fromkeys([*list(self.by_card.values())[: self._top], *self.by_group.values()])
        return sorted(chosen, key=lambda entry: entry.rank)

    def ceiling(self, entry: Entry) -> float:
        """The most that it may cost and still be listed."""
        on_card = min(_to_beat(rival, entry) for rival in (self.by_card.get(entry.candidate.card), *self._last))
        in_groups = (_to_beat(self.by_group.get(group), entry) for group in entry.groups)
        return min(self._budget, max([on_card, *in_groups]))

    def ceiling_on(self, card: str, groups: Iterable[str]) -> float:
        """For any entry on this card that is in no other groups than these."""
        on_card = min(_cost(rival) for rival in (self.by_card.get(card), *self._last))
        return min(self._budget, max([on_card, *(_cost(self.by_group.get(group)) for group in groups)]))

    def highest_ceiling(self, groups: Iterable[str]) -> float:
        rivals = [self._last[0] if self._last else None, *map(self.by_group.get, groups)]
        return min(self._budget, max(map(_cost, rivals)))


@dataclass
class Search:
    """Finds the cheapest entry on each of the `top` cheapest cards and, if that is more than one, of each group."""

    unbounded: list[Candidate]  # they stay here if even one replica of them costs too much
    demand: Demand
    top: int
    budget: float = math.inf
    entries: list[Entry] = field(default_factory=list)
    _order: dict[Candidate, int] = field(default_factory=dict)
    _floors: dict[Candidate, float] = field(default_factory=dict)
    _groups: dict[Candidate, tuple[str, ...]] = field(default_factory=dict)
    _last_depth: int = 0  # the next candidate's is likely to be near it

    def run(self, runner: Runner, more: Iterable[Candidate] = ()) -> list[Entry]:
        """It can be run again with `more` candidates, which then have to beat those that it has found."""
        self.unbounded = [*self.unbounded, *more]
        for candidate in self.unbounded:
            self._order.setdefault(candidate, len(self._order))
        self.unbounded.sort(key=self.floor, reverse=True)
        while True:
            leaders = _Leaders(self.entries, self.top, self.budget)
            if waiting := self._waiting(leaders, runner):
                verb, chosen = "Simulating", self._round(waiting, leaders)
            elif chosen := [entry for entry in leaders.listed() if not entry.confirmed][:_ROUND]:
                verb = "Confirming"
            else:
                return leaders.listed()
            calls = [self._call(entry, leaders) for entry in chosen]
            text = f"{verb} {', '.join(entry.candidate.card for entry in chosen)}"
            left = len({entry.candidate.card for entry in waiting}) + 2 * self.top
            for entry, sized in zip(chosen, runner.run(_size, calls, left, text), strict=True):
                entry.sized, entry.least = sized, sized.least
                self._raise_dominated(entry)

    def bound_each_card(self) -> None:
        """So that a card that is too slow is not merely called dearer."""
        viable = {entry.candidate.card for entry in self.entries if math.isfinite(entry.least)}
        for candidate in self.unbounded[::-1]:
            if candidate.card not in viable:
                self.unbounded.remove(candidate)
                self.entries += (entries := self._entries_of(candidate))
                viable |= {candidate.card for entry in entries if math.isfinite(entry.least)}

    def floor(self, candidate: Candidate) -> float:
        """What it costs at least, before it is bounded."""
        if candidate not in self._floors:
            most = most_at_any_depth(candidate, self.demand) if candidate.drafts else math.inf
            self._floors[candidate] = _least_cost(candidate, most, self.demand)
        return self._floors[candidate]

    def _waiting(self, leaders: _Leaders, runner: Runner) -> list[Entry]:
        """The entries that could be listed, likeliest first. Candidates join them in order of price."""
        waiting = [entry for entry in self.entries if self._is_open(entry, leaders)]
        ceiling = leaders.highest_ceiling(("unchanged", "measured") if self.top > 1 else ())
        likeliest = min((entry.likely for entry in waiting), default=math.inf)
        passed_over = []
        while self.unbounded and self.floor(self.unbounded[-1]) <= min(ceiling, likeliest):
            if len(self.unbounded) % 50 == 0:
                runner.tell(20, "Bounding what each layout can do")
            candidate = self.unbounded.pop()
            # Choosing a depth takes several bounds, so that waits until the candidate itself has a chance.
            if candidate.drafts and self.floor(candidate) > leaders.ceiling_on(
                candidate.card, self._groups_of(candidate)
            ):
                passed_over.append(candidate)
                continue
            for entry in self._entries_of(candidate):
                self.entries.append(entry)
                if self._is_open(entry, leaders):
                    waiting.append(entry)
                    likeliest = min(likeliest, entry.likely)
        self.unbounded += passed_over[::-1]
        return sorted(waiting, key=lambda entry: (max(entry.likely, entry.least), entry.preference))

    @staticmethod
    def _is_open(entry: Entry, leaders: _Leaders) -> bool:
        if entry.passed or math.isinf(entry.least):
            return False
        ceiling = leaders.ceiling(entry)
        return entry.least <= ceiling and entry.tried_up_to < ceiling

    def _round(self, waiting: list[Entry], leaders: _Leaders) -> list[Entry]:
        """One for each card, since its first result sets a ceiling for the others."""
        cards: dict[str, Entry] = {}
        for entry in waiting[: 4 * _ROUND]:
            cards.setdefault(entry.candidate.card, entry)
        room = self.top - len(leaders.by_card)
        chosen = list(cards.values())[: min(_ROUND, room) if room > 0 else _ROUND]
        # With no ceiling, a group's first candidate should set one for the rest.
        unlimited = [entry for entry in chosen if room <= 0 and math.isinf(leaders.ceiling(entry))]
        return [entry for entry in chosen if entry not in unlimited[1:]]

    def _call(self, entry: Entry, leaders: _Leaders) -> tuple[Any, ...]:
        """The arguments of `_size`."""
        # A ceiling that has risen once may rise again, so a second screen looks beyond it.
        beyond = _BEYOND if entry.sized and not self.demand.workload.is_job else 1
        entry.tried_up_to = beyond * leaders.ceiling(entry)
        return entry.candidate, entry.bound, self.demand, entry.tried_up_to, entry.sized

    def _raise_dominated(self, entry: Entry) -> None:
        """A variant that is no better in any way is not simulated on a fleet where this one failed."""
        sized, slo = entry.sized, self.demand.slo
        # Where only speed is limited, a small pool can win: it keeps the batch small by making requests wait.
        if sized is None or self.demand.workload.is_job or (slo.tok_s and not (slo.ttft_ms or slo.e2e_s)):
            return
        for other in self.entries:
            if other.least < sized.least and not other.confirmed and entry.dominates(other, self.demand):
                fleet = other.candidate.cheapest(sized.fewest)
                other.least = math.inf if math.isinf(sized.least) else fleet.usd_per_hour
                proposed = fleet if other.passed and math.isfinite(other.least) else None
                other.sized = replace(sized, fleet=proposed, least=other.least, confirmed=False)

    def _groups_of(self, candidate: Candidate) -> tuple[str, ...]:
        """With speculation, a replica is in the same ones or in fewer."""
        if candidate not in self._groups:
            deployment = candidate.started.deployment
            is_in = {
                "unchanged": not precision_changes(deployment),
                "measured": evidence_for(deployment).setup_level in WELL_MEASURED,
            }
            self._groups[candidate] = tuple(filter(is_in.get, is_in)) if self.top > 1 else ()
        return self._groups[candidate]

    def _entries_of(self, candidate: Candidate) -> list[Entry]:
        demand, order = self.demand, self._order[candidate]
        if candidate.drafts:
            if (chosen := at_best_depth(candidate, candidate.drafts, demand, self._last_depth)) is None:
                return []
            self._last_depth = chosen.started.deployment.speculative_tokens or 0
            candidate = chosen
        deployment = candidate.started.deployment
        changes = len(precision_changes(deployment))
        bounds = bounds_of(candidate, demand)
        costs = [_costs(candidate, bound, demand) for bound in bounds]
        # A small budget is slow to simulate, so it waits for the usual one to set a ceiling.
        likely = max(likely for _, likely in costs)
        simplicity = (deployment.speculation is not None, changes, deployment.pp, candidate.gpus)
        return [
            Entry(candidate, bound, least, likely, (*simplicity, -bound.budget, order), self._groups_of(candidate))
            for bound, (least, _) in zip(bounds, costs, strict=True)
        ]


def _size(candidate: Candidate, bound: Bound, demand: Demand, ceiling: float, earlier: Sized | None) -> Sized:
    if demand.workload.is_job:
        return size_job(candidate, bound, demand, ceiling)
    if earlier and earlier.fleet:
        return confirm_service(candidate, bound, demand, earlier)
    return screen_service(
        candidate, bound, demand, ceiling, earlier.fewest if earlier else least_replicas(bound, demand)
    )


def _costs(candidate: Candidate, bound: Bound, demand: Demand) -> tuple[float, float]:
    """The least and the likely cost."""
    if not bound.most:
        return math.inf, math.inf
    if demand.workload.is_job:
        return least_total_usd(candidate, bound.most, demand), least_total_usd(candidate, bound.likely, demand)
    least = least_replicas(bound, demand)
    likely = max(least, math.ceil(demand.likely_load / bound.likely))
    return candidate.cheapest(least).usd_per_hour, candidate.cheapest(likely).usd_per_hour


def _least_cost(candidate: Candidate, most: float, demand: Demand) -> float:
    """If a replica carries at most this load."""
    if demand.workload.is_job:
        return least_total_usd(candidate, most, demand)
    return candidate.cheapest(max(1, math.ceil(demand.least_load / most))).usd_per_hour


def _cost(rival: Entry | None) -> float:
    return rival.least if rival else math.inf


def _to_beat(rival: Entry | None, entry: Entry) -> float:
    if rival is None:
        return math.inf
    return rival.least if entry.preference < rival.preference else rival.least * (1 - 1e-7)
