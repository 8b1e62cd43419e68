"""A request on its way through a replica."""

from typing import Final

from mypy_extensions import i64

from inferplan.workloads.request import Piece, Request

NOT_YET: Final = -1
NEVER: Final = 2**256

# Why a request is rejected.
PAST_CONTEXT: Final = "context"
PAST_POOL: Final = "pool"
PAST_BUDGET: Final = "budget"
CAUSES: Final = (None, PAST_CONTEXT, PAST_POOL, PAST_BUDGET)

# The start of a prompt, up to the end of one of its pieces: (a key for that text, its tokens).
Prefix = tuple[object, int]


class Extent:
    """Consecutive cached blocks that end inside one piece of a prompt. They are held and released together, and
    evicted from the end, so the work does not grow with the number of blocks."""

    __slots__ = ("block_bytes", "blocks", "holders", "key", "start")

    def __init__(self, key: object, start: i64, blocks: i64, block_bytes: i64) -> None:
        self.key = key
        self.start = start
        self.blocks = blocks
        self.block_bytes = block_bytes
        self.holders: i64 = 0


class Sequence:
    """The handle that `Replica.submit` returns. Times are the scheduler's, and NOT_YET until they have come."""

    __slots__ = (
        "accepted",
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
        "input_tokens",
        "last_context",
        "last_step",
        "length",
        "moved_tokens",
        "odd_bytes",
        "output_tokens",
        "peak_bytes",
        "preemptions",
        "prefixes",
        "rank",
        "ready_ps",
        "rejected",
        "replica",
        "request",
        "rounds",
        "start_ps",
        "ticket",
        "token_ps",
        "window_step",
    )

    def __init__(self, request: Request, arrival_ps: int, index: i64 = 0) -> None:
        self.request = request
        self.input_tokens: i64 = request.input_tokens
        self.output_tokens: i64 = request.output_tokens
        self.index = index
        self.replica: i64 = 0
        self.rank: i64 = 0
        self.arrival_ps = arrival_ps
        self.ready_ps = arrival_ps  # when it has been tokenized, and the scheduler sees it
        self.start_ps: int = NOT_YET  # when it was first admitted
        self.first_token_ps: int = NOT_YET
        self.finish_ps: int = NOT_YET  # when it was completed, rejected or cancelled
        self.rejected: str | None = None
        self.cancelled = False
        self.cached_tokens: i64 = 0  # of the prompt, at its first admission
        self.preemptions: i64 = 0
        self.moved_tokens: i64 = 0  # between pools: of its last chunk on one side, and all that it lacks on the other

        # These four stand still while it decodes, and are brought up to date when it leaves the batch.
        self.length = self.input_tokens  # the prompt and the tokens emitted
        self.computed: i64 = 0  # tokens whose KV exists, or will by the end of this step
        self.held_tokens: i64 = 0  # tokens that it has blocks for
        self.token_ps: int = NOT_YET  # when it last emitted one
        self.final_length = self.input_tokens + self.output_tokens

        # Kept by the decode batch.
        self.ticket: i64 = 0  # its place in the order of joining; 0 outside the batch
        self.last_step: i64 = 0
        self.last_context: i64 = 0  # after that step
        self.rounds: i64 = 0  # of speculative decoding, from joining to that step
        self.accepted: i64 = 0  # drafted tokens, when it last left the batch
        self.odd_bytes: i64 = 0  # what rounds have left it with, over or under the blocks of `held_tokens`
        self.window_step: i64 = NOT_YET  # from which its sliding layers need no more blocks
        self.block_bytes: i64 = 0  # what its next block takes

        # Kept by the KV cache.
        self.peak_bytes: i64 = 0
        self.prefixes: tuple[Prefix, ...] = _prefixes(request) if request.pieces else ()
        self.extents: tuple[Extent, ...] = ()  # the cached blocks that it holds
        self.fork: i64 = 0  # the block at which its prompt left the cached ones

    def resume(self, emitted: i64) -> None:
        """Before it is queued: it arrives with so many tokens written, and with the KV of all but its last token."""
        self.length = self.input_tokens + emitted
        self.computed = self.length - 1


def extended(key: object, piece: Piece) -> object:
    """The key of a text followed by `piece`. The id is doubled because Python hashes -1 and -2 alike."""
    return hash((key, 2 * piece[0], piece[1]))


def _prefixes(request: Request) -> tuple[Prefix, ...]:
    prefixes = []
    key: object = 0
    end = 0
    for piece in request.pieces:
        end += piece[1]
        if end > request.input_tokens:
            break
        key = extended(key, piece)
        prefixes.append((key, end))
    return tuple(prefixes)
