"""Which speculative decoding a plan tries, and what it says of the options that rest on it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from inferplan import checks, settings, units
from inferplan.deployment import Deployment
from inferplan.deployment.speculation import Speculation, choose_speculation, load_draft_model
from inferplan.engines import ENGINES, load_engine
from inferplan.errors import InferplanError
from inferplan.models import Model
from inferplan.notes import Note, setting

METHODS = ("off", *settings.SETTINGS["speculative"].choices)
DEPTHS = (1, 2, 3, 4, 5)  # beyond these, real drafters often gain less than the typical figures say


@dataclass(frozen=True)
class Drafts:
    """The speculation to try."""

    arguments: dict[str, Any]  # of Deployment, but for the depth
    depths: tuple[int, ...]
    required: bool  # the user named the method, so every option uses it

    def at(self, depth: int) -> dict[str, Any]:
        return self.arguments | {"speculative_tokens": depth}


def drafts_of(
    model: Model, engine: str | None, engine_version: str | None, speculative: str | None, **given: Any
) -> Drafts | None:
    """`given` are the other speculation settings. Without a method, they are for the model's own MTP head."""
    method = None if speculative is None else checks.one_of("speculative", speculative, METHODS)
    given = {key: settings.checked(key, value) for key, value in given.items()}
    if method == "off" or not (method or model.draft_layers):
        for key in (key for key, value in given.items() if value is not None):
            problem = f"cannot go with {setting('speculative', 'off')}"
            if method is None:
                problem = f"needs {setting('speculative')}, since {model.name} has no MTP head: eagle3, draft or ngram"
            raise InferplanError(f"{setting(key)} {problem}", argument=key)
        return None
    if given["draft_model"] is not None:
        given["draft_model"] = load_draft_model(given["draft_model"])
    arguments = given | {"speculative": method or "mtp"}
    checked = _checked(model, engine, engine_version, arguments)
    # An acceptance length holds for one depth only.
    is_fixed = given["speculative_tokens"] or given["acceptance_length"]
    return Drafts(arguments, (checked.tokens,) if is_fixed else DEPTHS, required=method is not None)


def _checked(model: Model, engine: str | None, version: str | None, arguments: dict[str, Any]) -> Speculation:
    """Where the hardware picks the engine, only what every engine refuses is an error."""
    refusals = []
    for name in [engine or "vllm"] if engine or version else ENGINES:
        try:
            speculation = choose_speculation(model, load_engine(name, version), **arguments)
        except InferplanError as error:
            refusals.append(error)
        else:
            assert speculation is not None
            return speculation
    raise refusals[0]


def assumes_acceptance(deployment: Deployment) -> bool:
    return deployment.speculation is not None and "acceptance_length" not in deployment.stated


def acceptance_warning(deployment: Deployment) -> Iterator[Note]:
    if deployment.speculation and assumes_acceptance(deployment):
        yield Note(
            "assumed_acceptance",
            "This fleet is sized on an assumption: that a round of speculative decoding yields "
            f"{deployment.speculation.acceptance_length:.1f} tokens. If your text gets fewer, it may miss the target. "
            f"Measure that before you buy, and give it as {setting('acceptance_length')} with "
            f"{setting('speculative_tokens', deployment.speculative_tokens)}.",
        )


def search_notes(drafts: Drafts | None, *, any_speculates: bool) -> Iterator[Note]:
    if drafts is None:
        return
    if not any_speculates:
        text = "No option speculates: where the engine can use the model's MTP head, it made none of them cheaper."
        yield Note("speculation_unused", text)
    elif len(drafts.depths) > 1:
        text = f"Each option that speculates drafts the number of tokens, up to {max(drafts.depths)}, that suits it."
        yield Note("speculation_depth", text)
    elif not drafts.arguments["speculative_tokens"]:
        depth = units.plural(drafts.depths[0], "drafted token")
        text = f"Your acceptance length is taken to be for {depth} ({setting('speculative_tokens')})."
        yield Note("acceptance_depth", text)
