"""What a replica tells of itself."""

from dataclasses import dataclass
from typing import Final, NamedTuple

from inferplan.physics.replica import Chunk
from inferplan.physics.windows import Windows

# Why the head of the queue has not been admitted.
SLOTS: Final = "slots"
MEMORY: Final = "memory"  # the pool has no blocks for its prompt, or ran out of them for those that run
RESERVATION: Final = "reservation"  # the engine sets blocks aside for answers, and has too few left
TOKEN_BUDGET: Final = "token-budget"  # the prompts ahead of it took the step's tokens
STATIC_BATCH: Final = "static-batch"
NEXT_STEP: Final = "next-step"  # nothing refused it: it came after the step in progress was scheduled


class StepRun(NamedTuple):
    """One step that computes prompts, or a leap over decode steps that are alike but for their growing context."""

    replica: int
    start_ps: int
    end_ps: int
    steps: int
    # These four are of the busiest attention rank.
    decoding: int
    context: int  # in the first step; each later one has `decoding` more
    windows: Windows | None  # in the first step
    chunks: tuple[Chunk, ...]
    all_tokens: int  # in a step of all the ranks; 0 if there is only one
    running: int
    waiting: int  # at its end
    output_tokens: int
    first_bytes: int  # of the pool, used in its first step
    used_bytes: int  # at its end, before the requests that finish let go


@dataclass(frozen=True)
class Snapshot:
    """A replica at the time that it was advanced to. The counts run from its start."""

    running: int
    waiting: int
    kv_used_bytes: int
    kv_share: float
    step_ps: int  # of the step in progress, or else the last
    steps: int
    prompt_tokens: int
    cached_tokens: int
    output_tokens: int
    completed: int
    rejected: int
    preemptions: int
