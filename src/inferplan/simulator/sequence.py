"""A request on its way through a replica."""

from typing import TYPE_CHECKING

from inferplan.workloads.request import Piece, Request

if TYPE_CHECKING:
    from inferplan.simulator.prefix_cache import Extent

NOT_YET = -1

# Why a request is rejected.
PAST_CONTEXT = "context"
PAST_POOL = "pool"
PAST_BUDGET = "budget"

# A piece of a prompt in its place: (a key for all the text up to its end, the token at which it ends).
Span = tuple[object, int]


class Sequence:
    """The handle that `Replica.submit` returns. Times are the scheduler's, and NOT_YET until they have come."""

    __slots__ = (
        "arrival_ps",
        "block_bytes",
        "cached_tokens",
        "cancelled",
        "computed",
        "extents",
        "final_length",
        "finish_ps",
        "first_token_ps",
        "fork",
        "held_tokens",
        "index",
        "last_step",
        "length",
        "peak_bytes",
        "preemptions",
        "ready_ps",
        "rejected",
        "replica",
        "request",
        "spans",
        "start_ps",
        "ticket",
        "token_ps",
    )

    def __init__(self, request: Request, arrival_ps: int, index: int = 0) -> None:
        self.request = request
        self.index = index
        self.replica = 0
        self.arrival_ps = arrival_ps
        self.ready_ps = arrival_ps  # when it has been tokenized, and the scheduler sees it
        self.start_ps = NOT_YET  # when it was first admitted
        self.first_token_ps = NOT_YET
        self.finish_ps = NOT_YET  # when it was completed, rejected or cancelled
        self.rejected: str | None = None
        self.cancelled = False
        self.cached_tokens = 0  # of the prompt, at its first admission
        self.preemptions = 0

        # These four stand still while it decodes, and are brought up to date when it leaves the batch.
        self.length = request.input_tokens  # the prompt and the tokens emitted
        self.computed = 0  # tokens whose KV exists, or will by the end of this step
        self.held_tokens = 0  # tokens that it has blocks for
        self.token_ps = NOT_YET  # when it last emitted one
        self.final_length = request.input_tokens + request.output_tokens

        # Kept by the decode batch.
        self.ticket = 0  # its place in the order of joining; 0 outside the batch
        self.last_step = 0
        self.block_bytes = 0  # what its next block takes

        # Kept by the pool.
        self.peak_bytes = 0
        self.spans = _spans(request) if request.pieces else ()
        self.extents: tuple[Extent, ...] = ()  # the cached blocks that it holds
        self.fork = 0  # the block at which its prompt left the cached ones


def extended(key: object, piece: Piece) -> int:
    """The key of a text followed by `piece`. The id is doubled because Python hashes -1 and -2 alike."""
    return hash((key, 2 * piece[0], piece[1]))


def _spans(request: Request) -> tuple[Span, ...]:
    spans = []
    key = end = 0
    for piece in request.pieces:
        end += piece[1]
        if end > request.input_tokens:
            break
        key = extended(key, piece)
        spans.append((key, end))
    return tuple(spans)
