"""Which fixture answers a request, given those that have been used."""

import logging
from collections import Counter
from collections.abc import Iterator

from inferplan.mock.chat import ApiError
from inferplan.mock.differences import Difference
from inferplan.mock.fixtures import Fixture
from inferplan.mock.matching import Asked

_MOST_DIFFERENCES = 3

_log = logging.getLogger("inferplan.mock")


class Fixtures:
    """The first that matches wins, until it has been used its number of times.

    Those for a whole conversation take turns, as the answers to a repeated request did when they were recorded.
    The last of them then stays.
    """

    def __init__(self, loaded: list[Fixture], *, strict: bool) -> None:
        self._loaded = loaded
        self._strict = strict
        self._added: list[Fixture] = []
        self._uses: Counter[Fixture] = Counter()
        # A recording may hold thousands, and one request for embeddings may look up as many.
        self._places: dict[tuple[str, ...] | None, list[int]] = {None: []}
        for place, fixture in enumerate(loaded):
            self._places.setdefault(fixture.match.conversation, []).append(place)

    def add(self, fixture: Fixture) -> None:
        self._added.append(fixture)

    def take(self, asked: Asked) -> Fixture | None:
        fixture = self._next(asked)
        if fixture:
            self._uses[fixture] += 1
        elif self._strict:
            message = f"No fixture matches this request. {self._nearest(asked)}"
            _log.warning(message)
            raise ApiError(404, message, code="no_fixture")
        return fixture

    def cover(self, asked: Asked) -> bool:
        """Whether they can answer without repeating a recorded answer."""
        return all((fixture := self._next(part)) and not self._had_its_turn(fixture) for part in asked.parts())

    def _next(self, asked: Asked) -> Fixture | None:
        exact = self._places.get(asked.conversation, []) if len(self._places) > 1 else []
        last = None
        for fixture in (*self._added, *(self._loaded[place] for place in sorted(self._places[None] + exact))):
            if not fixture.answers(asked) or self._uses[fixture] == fixture.times:
                continue
            if self._had_its_turn(fixture):
                last = fixture
            elif last is None or fixture.match.conversation is not None:
                return fixture
        return last

    def _had_its_turn(self, fixture: Fixture) -> bool:
        return fixture.match.conversation is not None and fixture.times is None and self._uses[fixture] > 0

    def _nearest(self, asked: Asked) -> str:
        found = [(fixture, list(self._differences(fixture, asked))) for fixture in (*self._added, *self._loaded)]
        if not found:
            return "There are none."
        fixture, differences = min(found, key=lambda each: sum(difference.size for difference in each[1]))
        words = "; ".join(difference.words for difference in differences[:_MOST_DIFFERENCES])
        return f"The nearest is {fixture.place}: {words}."

    def _differences(self, fixture: Fixture, asked: Asked) -> Iterator[Difference]:
        yield from fixture.match.differences(asked)
        if obstacle := fixture.obstacle(asked):
            yield Difference(obstacle, 0.1 if fixture.suits(asked.api) else 2)
        if self._uses[fixture] == fixture.times:
            yield Difference(f"its times ({fixture.times}) are used up", 0)
