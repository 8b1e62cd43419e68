"""A prompt as tokens: the chat template's opening, the documents, the question, and the template's close."""

from dataclasses import dataclass
from typing import Any

from inferplan.blending.checkpoint import failing_as, refusal
from inferplan.blending.prompts import Prompt
from inferplan.checks import quoted

_SEPARATOR = "\n\n"
_STAND_IN = "INFERPLANPROMPT"


@dataclass(frozen=True)
class Layout:
    ids: tuple[int, ...]
    documents: tuple[range, ...]  # the positions of each


class Template:
    """Each part is tokenized alone, so that a document has the same tokens wherever it stands."""

    def __init__(self, tokenizer: Any, name: str) -> None:
        self._tokenizer, self._name = tokenizer, name
        self.is_chat = bool(tokenizer.chat_template)
        if self.is_chat:
            self._opening, self._close = (tokenizer.encode(part, add_special_tokens=False) for part in self._chat())
        else:
            self._opening = [token for token in tokenizer.encode("a")[:1] if token == tokenizer.bos_token_id]
            self._close = self._plain("\nAnswer:")

    def lay_out(self, prompt: Prompt) -> Layout:
        ids, spans = list(self._opening), []
        for document in prompt.documents:
            tokens = self._plain(document + _SEPARATOR)
            spans.append(range(len(ids), len(ids) + len(tokens)))
            ids += tokens
        question = prompt.question if self.is_chat else f"Question: {prompt.question}"
        return Layout((*ids, *self._plain(question), *self._close), tuple(spans))

    def text_of(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=True)).strip()

    def _chat(self) -> list[str]:
        """What stands before and after a user's message. Qwen3 is told to answer without thinking first."""
        with failing_as(f"the chat template of {self._name} fails"):
            text: str = self._tokenizer.apply_chat_template(
                [{"role": "user", "content": _STAND_IN}],
                tokenize=False,
                add_generation_prompt=True,
                enable_thinking=False,
            )
        if text.count(_STAND_IN) != 1:
            raise refusal(f"the chat template of {self._name} does not hold the user's message exactly once")
        return text.split(_STAND_IN)

    def _plain(self, text: str) -> list[int]:
        """A document that spells a control token, such as the end of a turn, stays text."""
        if not (ids := self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)):
            raise refusal(f"the tokenizer of {self._name} makes no tokens of {quoted(text)}")
        return list(ids)
