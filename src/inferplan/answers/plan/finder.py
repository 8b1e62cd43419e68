"""The order of the searches. Speculation and pools come after plain fleets and have to beat them, so they change no
fleet that is found without them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from inferplan.answers.plan.bounds import is_late_alone
from inferplan.answers.plan.candidates import Candidate, Choices, precision_changes
from inferplan.answers.plan.demand import Demand
from inferplan.answers.plan.pools import LEAST_SAVING, Pooled, PoolSearch
from inferplan.answers.plan.search import Entry, Runner, Search
from inferplan.hardware import Hardware

Pick = Entry | Pooled


class Found(NamedTuple):
    listed: list[Pick]  # cheapest first
    search: Search
    plain: list[Entry]  # what would be listed if there were no pools
    without_speculation: Pick | None = None  # if speculation was optional
    unspeculating_plain: Entry | None = None

    def rival_of(self, pooled: Pooled) -> Entry | None:
        """The plain fleet to hold it against: the cheapest, unless pools are listed for doing without something."""
        if pooled is not self.listed[0]:
            if pooled is self.without_speculation:
                return self.unspeculating_plain
            if not _changes_precision(pooled):
                return next((each for each in self.plain if not _changes_precision(each)), None)
        return next(iter(self.plain), None)


@dataclass(frozen=True)
class Finder:
    machines: tuple[Hardware, ...]
    choices: Choices
    demand: Demand
    top: int
    budget: float  # in the search's terms
    runner: Runner

    def find(self, candidates: list[Candidate], faster: Callable[[], list[Candidate]] = list) -> Found:
        """`faster` gives more candidates, if none of the first will do. They are added to `candidates`."""
        search = Search([], self.demand, self.top, self.budget)
        plain, unspeculating = self._plain(search, candidates)
        if not plain and (more := faster()):
            candidates += more
            plain, unspeculating = self._plain(search, more)
        found = Found([*plain], search, plain, unspeculating, unspeculating)
        if self.choices.disaggregate is False or self.demand.workload.is_job:
            return found
        return self._with_pools(found, candidates)

    def _plain(self, search: Search, candidates: list[Candidate]) -> tuple[list[Entry], Entry | None]:
        """The entries to list, and the cheapest that does not speculate, if both kinds were tried."""
        drafts, listed = self.choices.drafts, search.run(self.runner, candidates)
        if drafts is None or drafts.required:
            return listed, None
        unspeculating = listed[:1]
        if unspeculating:  # or else the nearest target may be one that speculation helps to meet
            candidates = [each for each in candidates if not is_late_alone(each, search.demand)]
        listed = search.run(self.runner, (each.standing_for(drafts) for each in candidates))
        if search.top > 1:
            listed = sorted({*listed, *unspeculating}, key=lambda entry: entry.rank)
        return listed, next(iter(unspeculating), None)

    def _with_pools(self, found: Found, candidates: list[Candidate]) -> Found:
        forced, drafts = bool(self.choices.disaggregate), self.choices.drafts
        search = PoolSearch(self.machines, candidates, self.demand, self.choices.network_gb_s, forced, self.runner)
        top, cheapest = self.top if forced else 1, next(iter(found.plain), None)
        if drafts is None or drafts.required:
            pooled, unspeculating = search.cheapest(drafts, self._to_beat(cheapest), top), None
        else:
            pooled = search.cheapest(None, self._to_beat(found.unspeculating_plain), top)
            unspeculating = pooled[0] if pooled else None if forced else found.unspeculating_plain
            ceiling = min([self._to_beat(cheapest), *(each.least * (1 - 1e-7) for each in pooled[top - 1 :])])
            speculating = search.cheapest(drafts, ceiling, top)
            pooled = _cheapest_by_card([*pooled, *speculating])[:top] + (pooled[:1] if self.top > 1 else [])
        if self.top > 1 and pooled and all(map(_changes_precision, pooled)):
            pooled += self._at_own_precision(search, found.plain)
        picks: list[Pick] = [*([] if forced else found.plain), *dict.fromkeys(pooled)]
        listed = sorted(picks, key=lambda each: each.least)
        return found._replace(listed=listed if self.top > 1 else listed[:1], without_speculation=unspeculating)

    def _at_own_precision(self, search: PoolSearch, plain: list[Entry]) -> list[Pooled]:
        """Where pools win, the cheapest fleet that changes no precision may have them too."""
        own = [each for each in search.candidates if not precision_changes(each.started.deployment)]
        rival = next((each for each in plain if not _changes_precision(each)), None)
        return replace(search, candidates=own).cheapest(self.choices.drafts, self._to_beat(rival), 1)

    def _to_beat(self, plain: Entry | None) -> float:
        if plain is None or self.choices.disaggregate:
            return self.budget
        return (1 - LEAST_SAVING) * plain.least * (1 + 1e-9)

    def without_drafts(self) -> "Finder":
        return replace(self, choices=replace(self.choices, drafts=None))


def _changes_precision(pick: Pick) -> bool:
    return bool(precision_changes(pick.candidate.started.deployment))


def _cheapest_by_card(fleets: list[Pooled]) -> list[Pooled]:
    cheapest: dict[str, Pooled] = {}
    for each in sorted(fleets, key=lambda each: each.least):
        cheapest.setdefault(each.candidate.card, each)
    return list(cheapest.values())
