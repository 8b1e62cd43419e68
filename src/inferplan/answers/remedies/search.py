"""Trying changes on a deployment that does not fit, and wording the first that does."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from inferplan import units
from inferplan.answers.speed import BatchShape, BatchTrial, try_out
from inferplan.deployment import DEFAULTS, Deployment
from inferplan.errors import InferplanError
from inferplan.notes import Note, kind_of
from inferplan.records import Record

LOSSY_BITS = 4  # below this, answers get clearly worse
NEW_MACHINE: dict[str, Any] = dict.fromkeys(("tp", "pp", "memory_gb", "kv_tokens", "usd_per_hour", "profile")) | {
    "ep": 1,
    "attention_dp": 1,
}


@dataclass(frozen=True)
class Remedy(Record):
    """A change that makes it fit, and the speed that results."""

    kind: str  # "weights", "kv", "share", "offload", "gpus", "machines", "hardware", "sequences" or "context"
    text: str  # the next two, as a sentence
    action: str
    outcome: str
    changes: dict[str, Any]  # arguments of Deployment, and of `estimate` where the lengths or the batch change
    deployment: Deployment
    input_tokens: int
    output_tokens: int
    batch: int
    cached_tokens: int
    ttft_ms: float
    decode_tok_s: float


def sentence(action: str, outcome: str) -> str:
    return action + f": {outcome}."


def _doubts(deployment: Deployment) -> set[str]:
    return set(map(kind_of, deployment.warnings)) & {"doubtful_kv", "doubtful_engine", "cuts_blocks"}


class Search:
    def __init__(self, trial: BatchTrial) -> None:
        self.trial, self.shape, self.deployment = trial, trial.shape, trial.started.deployment
        self._doubts = _doubts(self.deployment)

    def attempt(self, changes: dict[str, Any], shape: BatchShape | None = None) -> BatchTrial | None:
        """The changed deployment, if it can run and fits, and brings no new doubt that it starts."""
        try:
            trial = try_out(self.deployment.replace(**changes), shape or self.shape)
        except InferplanError:
            return None
        return None if trial.problem or _doubts(trial.started.deployment) - self._doubts else trial

    def first(
        self,
        kind: str,
        candidates: Iterable[dict[str, Any]],
        words: Callable[[BatchTrial], str],
        shape: BatchShape | None = None,
    ) -> Remedy | None:
        for changes in candidates:
            if trial := self.attempt(changes, shape):
                return self._remedy(kind, changes, trial, words(trial))
        return None

    def _remedy(self, kind: str, changes: dict[str, Any], trial: BatchTrial, words: str) -> Remedy:
        deployment, tpot_ms, ttft_ms = trial.started.deployment, trial.tpot_ms(), trial.ttft_ms()
        if self.deployment.kv_tokens and not deployment.kv_tokens:
            words += ", and let the engine size the pool"
        outcome = f"{units.figure(1000 / tpot_ms)} tok/s each, first token in {units.duration(ttft_ms)}"
        if deployment.hourly_usd is not None and deployment.hourly_usd != self.deployment.hourly_usd:
            outcome += f", {units.usd(deployment.hourly_usd)}/hour"
        before = DEFAULTS | self.deployment.stated | vars(self.shape)
        shown = {name: value for name, value in (changes | vars(trial.shape)).items() if value != before.get(name)}
        if shown.get("engine") == self.deployment.engine:
            # The engine was pinned only in case the change would have led to another default.
            unpinned = self.attempt(changes | {"engine": None}, trial.shape)
            if unpinned and unpinned.started.deployment.engine == self.deployment.engine:
                del shown["engine"]
        if shown.get("hardware") == self.deployment.hardware:
            del shown["hardware"]
        if "hardware" in shown:
            shown["hardware"] = deployment.hardware.label
        action = Note(kind, words)
        return Remedy(
            kind=kind,
            text=sentence(action, outcome),
            action=action,
            outcome=outcome,
            changes=shown,
            deployment=deployment,
            **vars(trial.shape),
            ttft_ms=ttft_ms,
            decode_tok_s=trial.decode_tok_s(),
        )

    def formats(self, trial: BatchTrial) -> str:
        """The formats that a trial changed, in words; empty if none."""
        new, parts = trial.started.deployment, []
        if new.weights != self.deployment.weights:
            loss = ", at a clear loss of quality" if new.stack.weights.bits < LOSSY_BITS else ""
            parts.append(f"{new.weights} weights ({units.figure(new.stored.total_bytes / units.GIB)} GiB{loss})")
        if new.stack.kv.bits < self.deployment.stack.kv.bits:
            parts.append(f"a KV cache in {new.kv}")
        return " and ".join(parts)
