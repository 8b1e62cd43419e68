"""How much context a batch has within sliding windows. It is compiled with the core."""

from collections.abc import Sequence

from mypy_extensions import i64


class Windows:
    """Some layers attend to at most `cap` earlier tokens. Each sequence is capped on its own, so a batch of long and
    short ones costs less than one of their mean length."""

    __slots__ = ("caps", "growing", "tokens")

    def __init__(self, caps: Sequence[int]) -> None:
        self.caps = list(caps)  # from the smallest
        self.tokens = [0] * len(caps)  # for each cap, min(length, cap) summed over the sequences
        self.growing = [0] * len(caps)  # the sequences that are shorter than it

    def add(self, length: int, count: int) -> None:
        """So many sequences join, or leave if `count` is negative."""
        for place, cap in enumerate(self.caps):
            self.tokens[place] += count * min(length, cap)
            if length < cap:
                self.growing[place] += count

    def advance(self, steps: i64) -> None:
        """No sequence may pass a cap on the way. `reach` is told of each that ends at one."""
        for place, growing in enumerate(self.growing):
            self.tokens[place] += growing * int(steps)

    def reach(self, cap: int) -> None:
        self.growing[self.caps.index(cap)] -= 1

    def emptied(self) -> "Windows":
        return Windows(self.caps)

    def after(self, steps: i64) -> "Windows":
        later = Windows(self.caps)
        later.tokens, later.growing = list(self.tokens), list(self.growing)
        later.advance(steps)
        return later
