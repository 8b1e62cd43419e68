"""vLLM's /tokenize and /detokenize, over the mock's own tokens."""

from collections import OrderedDict
from dataclasses import replace
from zlib import crc32

from inferplan.mock.chat import ChatRequest, Headers
from inferplan.mock.fields import Fields, Json
from inferplan.mock.filler import WORDS
from inferplan.mock.openai_api import read_chat
from inferplan.mock.tokens import tokens_of

_MAX_REMEMBERED = 2**18
_MAX_IDS = 2**22
_MAX_TOKEN_CHARACTERS = 64  # only the name of a tool can be longer


def read(body: Fields, headers: Headers) -> ChatRequest:
    settings = {"return_token_strs": body.get("return_token_strs", bool)}
    if body.raw("messages") is None:
        return ChatRequest(None, (body.need("prompt", str),), None, settings=settings)
    # A chat template takes any conversation, such as one that ends in a call.
    return replace(read_chat(body, headers), settings=settings, refusal=None)


class Vocabulary:
    """A token's id is a hash of its text. The latest are remembered, so that ids can be turned back."""

    def __init__(self) -> None:
        self._texts: OrderedDict[int, str] = OrderedDict()

    def tokenize(self, request: ChatRequest, max_model_len: int) -> Json:
        texts = list(tokens_of(request))
        ids = {text: self._id(text) for text in dict.fromkeys(texts)}
        return {
            "count": len(texts),
            "max_model_len": max_model_len,
            "tokens": [ids[text] for text in texts],
            "token_strs": texts if request.settings["return_token_strs"] else None,
        }

    def detokenize(self, body: Fields) -> Json:
        """An id that the mock never gave out is a word of filler."""
        ids = body.need("tokens", list)
        if len(ids) > _MAX_IDS or not all(type(each) is int and each >= 0 for each in ids):
            raise body.fault("tokens", f"must be a list of up to {_MAX_IDS:,} token ids")
        return {"prompt": "".join(self._texts.get(each) or f" {WORDS[each % len(WORDS)]}" for each in ids)}

    def _id(self, text: str) -> int:
        number = crc32(text.encode("utf-8", "surrogatepass")) >> 1  # clients hold ids in signed 32 bits
        self._texts[number] = text[:_MAX_TOKEN_CHARACTERS]
        self._texts.move_to_end(number)
        if len(self._texts) > _MAX_REMEMBERED:
            self._texts.popitem(last=False)
        return number
