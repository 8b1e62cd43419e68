"""Anthropic's thinking: when there is any, and which settings and returned blocks are refused."""

import re
from collections.abc import Iterator
from dataclasses import replace

from inferplan.mock.chat import MAX_LENGTH, ApiError, ChatRequest, Headers, effort_of, messages_of
from inferplan.mock.fields import Fields
from inferplan.mock.rules import Block, turns_of
from inferplan.mock.seals import AFTER_REASONING, is_broken, opened

_BLOCKS = ("thinking", "redacted_thinking")
_LEAST_BUDGET = 1024
_OWN_USE = re.compile(rf"toolu_[0-9a-f]{{26,}}({AFTER_REASONING})?")
_MODIFIED = (
    "`thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified. "
    "These blocks must remain as they were in the original response."
)


def applied(request: ChatRequest, body: Fields, headers: Headers) -> ChatRequest:
    settings = _settings(body)
    kind, budget = settings.raw("type"), settings.raw("budget_tokens")
    turns = turns_of(messages_of(body))
    so_far = _turn_in_progress(turns)
    effort: float | None
    if kind == "adaptive":
        effort = effort_of(body.child("output_config"), "effort") or 1.0
    elif kind == "enabled":
        # With a budget, it thinks again within a turn only if interleaving, and if the turn began with thinking.
        again = so_far and turns[-1][0] == "user" and _interleaves(headers) and _has_thinking(so_far[0][:1])
        effort = float(bool(again or not so_far))
    else:
        effort = 0.0 if kind == "disabled" else None
    return replace(
        request,
        effort=effort,
        reasoning_budget=budget if type(budget) is int and budget > 0 else MAX_LENGTH,
        hides_reasoning=settings.raw("display") == "omitted",
    )


def text_of(parts: list[Fields]) -> str:
    """The signature holds the thinking even where the client was not shown it."""
    blocks = [(part.raw("thinking"), opened(part.raw("signature"))) for part in parts if part.raw("type") == "thinking"]
    return "".join(own.text if own else text for text, own in blocks if own or isinstance(text, str))


def bad_settings(body: Fields, headers: Headers) -> Iterator[ApiError]:
    if _settings(body).raw("type") != "enabled":
        return
    budget = _settings(body).raw("budget_tokens")
    if type(budget) is not int:
        words = "Field required" if budget is None else "Input should be a valid integer"
        yield ApiError(400, f"thinking.enabled.budget_tokens: {words}")
    elif budget < _LEAST_BUDGET:
        yield ApiError(400, f"thinking.enabled.budget_tokens: Input should be greater than or equal to {_LEAST_BUDGET}")
    elif budget >= body.raw("max_tokens") and not _interleaves(headers):
        yield ApiError(400, "`max_tokens` must be greater than `thinking.budget_tokens`.")
    if body.child("tool_choice").raw("type") in ("any", "tool"):
        yield ApiError(400, "Thinking may not be enabled when tool_choice forces tool use.")


def bad_blocks(messages: list[Fields]) -> Iterator[ApiError]:
    turns = [blocks for role, blocks in turns_of(messages) if role == "assistant"]
    for blocks in turns:
        for block in (each for each in blocks if each.kind == "thinking"):
            signature = block.fields.raw("signature")
            own = opened(signature)
            if signature is None:
                yield ApiError(400, f"{block.place}.thinking.signature: Field required")
            elif is_broken(signature):
                yield ApiError(400, f"{block.place}: Invalid `signature` in `thinking` block")
            elif blocks is turns[-1] and own and not own.hidden and own.text != block.fields.raw("thinking"):
                yield ApiError(400, f"{block.place}: {_MODIFIED}")


def lost_blocks(body: Fields) -> Iterator[ApiError]:
    """A tool loop must bring its thinking back. With a budget it always began with some; adaptive thinking may not."""
    kind = _settings(body).raw("type")
    for at, blocks in enumerate(_turn_in_progress(turns_of(messages_of(body)))):
        uses = [_OWN_USE.fullmatch(str(block.fields.raw("id"))) for block in blocks if block.kind == "tool_use"]
        if not uses or _has_thinking(blocks):
            continue
        thought = any(own and own[1] for own in uses)
        if kind == "enabled" and at == 0 and (thought or not any(uses)):
            words = (
                f"Expected `thinking` or `redacted_thinking`, but found `{blocks[0].kind}`. When `thinking` is "
                "enabled, a final `assistant` message must start with a thinking block (preceeding the lastmost set "
                "of `tool_use` and `tool_result` blocks)."
            )
            yield ApiError(400, f"{blocks[0].place}.type: {words}")
        elif thought and kind in ("enabled", "adaptive"):
            yield ApiError(400, f"{blocks[0].place}: {_MODIFIED}")


def _settings(body: Fields) -> Fields:
    return body.child("thinking") if isinstance(body.raw("thinking"), dict) else Fields({})


def _interleaves(headers: Headers) -> bool:
    return "interleaved-thinking" in headers.get("anthropic-beta", "")


def _turn_in_progress(turns: list[tuple[str, list[Block]]]) -> list[list[Block]]:
    """The assistant's messages since the user last sent anything but tools' results."""
    so_far: list[list[Block]] = []
    for role, blocks in turns:
        if role == "assistant":
            so_far.append(blocks)
        elif not any(block.kind == "tool_result" for block in blocks):
            so_far = []
    return so_far


def _has_thinking(blocks: list[Block]) -> bool:
    return any(block.kind in _BLOCKS for block in blocks)
