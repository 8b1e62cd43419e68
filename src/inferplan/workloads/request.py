"""One request, as the simulator sees it."""

from typing import NamedTuple

# A stretch of a prompt: (content id, tokens). Equal ids mean equal text, wherever in a prompt they stand.
Piece = tuple[int, int]
MAX_PIECES = 25_000_000  # in all the prompts of one run


class Request(NamedTuple):
    arrival_s: float  # 0 in a closed loop, where a request starts when a user is free
    input_tokens: int
    output_tokens: int
    pieces: tuple[Piece, ...] = ()  # the prompt from its start; any tokens left after them are unique
    output_id: int | None = None  # the content id under which the answer comes back in a later prompt
    cached_tokens: int = 0  # in place of pieces: a hit that a log recorded, which any replica with a cache grants
