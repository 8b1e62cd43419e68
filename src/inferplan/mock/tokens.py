"""Text as tokens, without a model's tokenizer; and prompts as the pieces by which the caches know them."""

import re
from collections.abc import Iterator
from hashlib import blake2b
from itertools import chain, islice, repeat

from inferplan.mock.chat import ChatRequest, Message, Prompt
from inferplan.workloads.request import Piece

# Large vocabularies hold most English words whole, with the space before them.
_TOKEN = re.compile(
    r"""
      [ ]?[A-Z]?[a-z]{1,13}
    | [ ]?[A-Z]{1,3}
    | [ ]?[0-9]{1,3}
    | '(?:s|t|re|ve|m|ll|d)\b
    | [ ]?[!-/:-@\[-`{-~]{1,2}
    | \n{1,2}
    | [ \t]{1,16}
    | [ ]?[\u00c0-\u07ff]{1,3}      # accented Latin, Greek, Cyrillic, Hebrew, Arabic
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
_PIECE_TOKENS = 16
_ROLE_TOKENS = 4  # a chat template's marks around a message
_ATTACHMENT_TOKENS = 576  # an image of 24 by 24 patches


def split(text: str) -> list[str]:
    return _TOKEN.findall(text)


def pieces_of(request: ChatRequest, prompt: Prompt, most_tokens: int) -> tuple[Piece, ...]:
    """The whole prompt; or, of one that is longer than `most_tokens`, enough to show that it is."""
    pieces, tokens = [], 0
    for piece in _pieces(request, prompt, most_tokens):
        pieces.append(piece)
        tokens += piece[1]
        if tokens > most_tokens:
            break
    return tuple(pieces)


def tokens_of(request: ChatRequest) -> Iterator[str]:
    """The first prompt, which is text or a chat, as the tokens that `pieces_of` counts."""
    prompt = request.prompts[0]
    if not isinstance(prompt, tuple):
        yield from _each_token(str(prompt))
        return
    yield from _each_token(request.tools_text)
    for message in (*_as_templated(prompt), Message("assistant", "")):
        yield from ("<|start|>", message.role, "<|message|>", "\n")
        yield from repeat("<|attachment|>", _ATTACHMENT_TOKENS * len(message.attachments))
        yield from chain(_each_token(message.reasoning), _each_token(message.text))
        for call in message.calls if message.role == "assistant" else ():
            yield from chain([call.name], _each_token(call.arguments))


def _each_token(text: str) -> Iterator[str]:
    return (token[0] for token in _TOKEN.finditer(text))


def length_of(pieces: tuple[Piece, ...]) -> int:
    return sum(tokens for _, tokens in pieces)


def answer_id(message: Message) -> int:
    """An answer is one piece, so that its KV is found when the next turn quotes it."""
    return _content_id(message.reasoning + repr((message.text, message.calls)))


def _pieces(request: ChatRequest, prompt: Prompt, most_tokens: int) -> Iterator[Piece]:
    if request.cache_salt:
        yield _content_id(request.cache_salt), 0
    if isinstance(prompt, str):
        yield from _text_pieces(prompt)
    elif isinstance(prompt, list):
        for start in range(0, len(prompt), _PIECE_TOKENS):
            ids = prompt[start : start + _PIECE_TOKENS]
            yield _content_id(repr(ids)), len(ids)
    else:
        yield from _text_pieces(request.tools_text)
        for message in _as_templated(prompt):
            yield from _message_pieces(message, most_tokens)
        yield _role_piece("assistant")


def _as_templated(messages: tuple[Message, ...]) -> Iterator[Message]:
    """Chat templates keep reasoning through a tool loop, and drop it once the user has spoken again."""
    asked = max((at for at, message in enumerate(messages) if message.role == "user"), default=0)
    for at, message in enumerate(messages):
        yield message._replace(reasoning="") if at < asked and message.reasoning else message


def _message_pieces(message: Message, most_tokens: int) -> Iterator[Piece]:
    yield _role_piece(message.role)
    for attachment in message.attachments:
        yield _content_id(attachment), _ATTACHMENT_TOKENS
    if message.role == "assistant":
        texts = (message.reasoning, message.text, *(call.arguments for call in message.calls))
        tokens = islice((token for text in texts for token in _TOKEN.finditer(text)), most_tokens)
        yield answer_id(message), len(message.calls) + sum(1 for _ in tokens)
    else:
        yield from _text_pieces(message.text)


def _text_pieces(text: str) -> Iterator[Piece]:
    """Pieces start afresh after a blank line, so a document gives the same ones wherever it stands."""
    start = tokens = 0
    for token in _TOKEN.finditer(text):
        tokens += 1
        if tokens == _PIECE_TOKENS or token[0] == "\n\n":
            yield _content_id(text[start : token.end()]), tokens
            start, tokens = token.end(), 0
    if tokens:
        yield _content_id(text[start:]), tokens


def _role_piece(role: str) -> Piece:
    return _content_id(f"<|{role}|>"), _ROLE_TOKENS


def _content_id(text: str) -> int:
    return int.from_bytes(blake2b(text.encode("utf-8", "surrogatepass"), digest_size=7).digest())
