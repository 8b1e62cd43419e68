"""Best-first search: a candidate is simulated only while its bound says that it could still be listed."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from inferplan.answers.evidence import evidence_for
from inferplan.answers.plan.bounds import Bound, bounds_of
from inferplan.answers.plan.candidates import Candidate, precision_changes
from inferplan.answers.plan.demand import Demand
from inferplan.answers.plan.jobs import least_total_usd, size_job
from inferplan.answers.plan.results import WELL_MEASURED
from inferplan.answers.plan.sizing import Sized, least_replicas, size_service

Progress = Callable[[int, int, str], None]
_Result = TypeVar("_Result")

_ROUND = 4  # candidates tried at once; the same with any executor, so that the result is too


@dataclass(eq=False)
class Entry:
    """A candidate, and what is known of its cost: USD an hour for a service, and in all for a job."""

    candidate: Candidate
    bound: Bound
    least: float
    likely: float
    preference: tuple[int, ...]  # among equal costs: the fewest changes of precision, then the simplest layout
    groups: tuple[str, ...]  # the cheapest of each group is listed, whatever its rank
    sized: Sized | None = None
    tried_up_to: float = -math.inf  # the ceiling when it was last sized
    confirms: bool = False  # it must also pass the longer run that its option will show

    @property
    def rank(self) -> tuple[float, tuple[int, ...]]:
        return self.least, self.preference

    @property
    def passed(self) -> bool:
        return bool(self.sized and self.sized.fleet)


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
        finally:
            for future in futures:
                future.cancel()
        return results


@dataclass
class Search:
    """Finds the cheapest entry on each of the `top` cheapest cards, and of each group."""

    entries: list[Entry]
    demand: Demand
    top: int
    budget: float = math.inf
    _passed: list[Entry] = field(default_factory=list)

    def run(self, runner: Runner) -> list[Entry]:
        size = size_job if self.demand.workload.is_job else size_service
        while waiting := sorted(self._open(), key=lambda entry: (entry.likely, entry.preference)):
            chosen = self._round(waiting)
            calls = [(entry.candidate, entry.bound, self._demand(entry), self._ceiling(entry)) for entry in chosen]
            for entry in chosen:
                entry.tried_up_to = self._ceiling(entry)
            text = "Simulating " + ", ".join(entry.candidate.card for entry in chosen)
            left = len({entry.candidate.card for entry in waiting}) + self.top
            for entry, sized in zip(chosen, runner.run(size, calls, left, text), strict=True):
                entry.sized, entry.least = sized, sized.least
                if entry.passed:
                    self._passed = sorted([*self._passed, entry], key=lambda each: each.rank)
        listed = [*self._best_by_card()[: self.top], *(self._best_of(group) for group in self._groups())]
        return [entry for entry in self._passed if entry in listed]

    def reopen(self, entry: Entry) -> None:
        """Has the next `run` size it again, more strictly. Whatever it had outbid gets another chance."""
        entry.sized, entry.tried_up_to, entry.confirms = None, -math.inf, True
        self._passed.remove(entry)

    def _demand(self, entry: Entry) -> Demand:
        return replace(self.demand, confirms=True) if entry.confirms else self.demand

    def _open(self) -> Iterator[Entry]:
        for entry in self.entries:
            if not entry.passed and entry.least < math.inf:
                ceiling = self._ceiling(entry)
                if entry.least <= ceiling and entry.tried_up_to < ceiling:
                    yield entry

    def _round(self, waiting: list[Entry]) -> list[Entry]:
        """One for each card, since its first result sets a ceiling for the others."""
        cards: dict[str, Entry] = {}
        for entry in waiting[: 4 * _ROUND]:
            cards.setdefault(entry.candidate.card, entry)
        room = self.top - len(self._best_by_card())
        chosen = list(cards.values())[: min(_ROUND, room) if room > 0 else _ROUND]
        # With no ceiling, a group's first candidate should set one for the rest.
        unbounded = [entry for entry in chosen if room <= 0 and math.isinf(self._ceiling(entry))]
        return [entry for entry in chosen if entry not in unbounded[1:]]

    def _ceiling(self, entry: Entry) -> float:
        """The most that it may cost and still be listed."""
        best = self._best_by_card()
        rivals = [each for each in best if each.candidate.card == entry.candidate.card] + best[self.top - 1 : self.top]
        ceilings = [min((_to_beat(rival, entry) for rival in rivals), default=math.inf)]
        for group in entry.groups:
            rival = self._best_of(group)
            ceilings.append(_to_beat(rival, entry) if rival else math.inf)
        return min(self.budget, max(ceilings))

    def _best_by_card(self) -> list[Entry]:
        best: dict[str, Entry] = {}
        for entry in self._passed:
            best.setdefault(entry.candidate.card, entry)
        return list(best.values())

    def _groups(self) -> set[str]:
        return {group for entry in self._passed for group in entry.groups}

    def _best_of(self, group: str) -> Entry | None:
        return next((entry for entry in self._passed if group in entry.groups), None)


def entries_of(candidates: Iterable[Candidate], demand: Demand, runner: Runner, *, groups: bool) -> list[Entry]:
    entries = []
    for order, candidate in enumerate(candidates):
        if order % 50 == 0:
            runner.tell(20, "Bounding what each layout can do")
        deployment = candidate.started.deployment
        changes = len(precision_changes(deployment))
        member = {"unchanged": not changes, "measured": groups and evidence_for(deployment).level in WELL_MEASURED}
        bounds = bounds_of(candidate, demand)
        # A small budget is slow to simulate, so it waits for the usual one to set a ceiling.
        likely = max(_costs(candidate, bound, demand)[1] for bound in bounds)
        entries += [
            Entry(
                candidate,
                bound,
                least=_costs(candidate, bound, demand)[0],
                likely=likely,
                preference=(changes, deployment.pp, deployment.gpus_per_replica, -bound.budget, order),
                groups=tuple(group for group, belongs in member.items() if belongs and groups),
            )
            for bound in bounds
        ]
    return entries


def _costs(candidate: Candidate, bound: Bound, demand: Demand) -> tuple[float, float]:
    """The least and the likely cost."""
    if not bound.most:
        return math.inf, math.inf
    if demand.workload.is_job:
        return least_total_usd(candidate, bound.most, demand), least_total_usd(candidate, bound.likely, demand)
    least = least_replicas(bound, demand)
    likely = max(least, math.ceil(demand.load / bound.likely))
    least_usd, likely_usd = (candidate.cheapest(each + demand.spare).usd_per_hour for each in (least, likely))
    return least_usd, likely_usd


def _to_beat(rival: Entry, entry: Entry) -> float:
    return rival.least if entry.preference < rival.preference else rival.least * (1 - 1e-7)
