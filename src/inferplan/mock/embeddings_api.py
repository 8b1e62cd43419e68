"""OpenAI's embeddings. A text always has the same vector, and texts that share words lie near each other."""

import re
from base64 import b64encode
from dataclasses import replace
from hashlib import shake_128

import numpy as np
from numpy.typing import NDArray

from inferplan.mock.chat import ApiError, ChatRequest, ChatResponse, Endpoint, Headers, Prompt, prompts_of
from inferplan.mock.fields import Fields, Json
from inferplan.mock.tokens import length_of, pieces_of

# The limits that the openai package documents.
_MAX_INPUTS = 2048
_MAX_INPUT_TOKENS = 8192
_MAX_REQUEST_TOKENS = 300_000
_MOST_COUNTED = 2 * _MAX_REQUEST_TOKENS  # counting holds up every stream
_SIZES = {"text-embedding-ada-002": 1536, "text-embedding-3-small": 1536, "text-embedding-3-large": 3072}
_USUAL_SIZE, _MAX_SIZE = 1536, 8192  # of any other model
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")  # Chinese and Japanese have no spaces


def _read(body: Fields, _: Headers) -> ChatRequest:
    prompts, model = prompts_of(body, "input"), body.get("model", str)
    if len(prompts) > _MAX_INPUTS:
        raise body.fault("input", f"has {len(prompts):,} entries, and the limit is {_MAX_INPUTS:,}")
    dimensions = body.whole("dimensions", 1, _SIZES.get(model or "", _MAX_SIZE))
    encoding = "float" if body.raw("encoding_format") is None else body.choice("encoding_format", ("float", "base64"))
    request = ChatRequest(model, prompts, max_tokens=0, settings={"dimensions": dimensions, "encoding": encoding})
    _check_lengths(request)
    if dimensions and model == "text-embedding-ada-002":
        return replace(request, refusal=ApiError(400, "This model does not support specifying dimensions."))
    return request


def _check_lengths(request: ChatRequest) -> None:
    """Only OpenAI's own models are held to its length for one input. Any other has the deployment's context."""
    total = 0
    for prompt in request.prompts:
        tokens = length_of(pieces_of(request, prompt, _MOST_COUNTED))
        total += tokens
        if tokens > _MAX_INPUT_TOKENS and request.model in _SIZES:
            words = (
                f"This model's maximum context length is {_MAX_INPUT_TOKENS} tokens, however you requested {tokens}."
            )
            raise ApiError(400, words, param="input")
        if total > _MOST_COUNTED:
            break
    if total > _MAX_REQUEST_TOKENS:
        count = f"at least {total}" if total > _MOST_COUNTED else total
        words, code = (
            f"Requested {count} tokens, max {_MAX_REQUEST_TOKENS} tokens per request",
            "max_tokens_per_request",
        )
        raise ApiError(400, words, code=code, fields={"type": code})


def _body(answer: ChatResponse) -> Json:
    request, data = answer.request, []
    dimensions = request.settings["dimensions"]
    # The vectors of one answer have one length, so filler follows any fixture's.
    given = (min(len(each.embedding), dimensions or len(each.embedding)) for each in answer.replies if each.embedding)
    size = next(given, dimensions or _SIZES.get(answer.model, _USUAL_SIZE))
    for index, (prompt, reply) in enumerate(zip(request.prompts, answer.replies, strict=True)):
        if reply.embedding is None:
            vector = _unit(_sum_of_words(prompt, size))
        else:
            vector = np.array(reply.embedding)
            vector = _unit(vector[:dimensions]) if dimensions and dimensions < len(vector) else vector
        packed = request.settings["encoding"] == "base64"
        values = b64encode(vector.astype("<f4").tobytes()).decode() if packed else vector.tolist()
        data.append({"object": "embedding", "index": index, "embedding": values})
    usage = {"prompt_tokens": answer.prompt_tokens, "total_tokens": answer.prompt_tokens}
    return {"object": "list", "data": data, "model": answer.model, "usage": usage}


def _sum_of_words(prompt: Prompt, size: int) -> NDArray[np.float64]:
    """Each word has a direction of its own, whose start is the same at any size, as in OpenAI's shortened vectors.

    The whole text has one too, at half a word's weight. That tells apart two orders of the same words, and makes
    every sum odd, so none is zero.
    """
    words = set(_WORD.findall(prompt.casefold()) if isinstance(prompt, str) else map(str, prompt))
    ones = np.zeros(size, np.int64)
    for word in words:
        ones += _bits(word, size)
    return np.asarray(2.0 * (2 * ones - len(words)) + (2.0 * _bits(f" {prompt}", size) - 1), np.float64)


def _bits(text: str, size: int) -> NDArray[np.uint8]:
    digest = shake_128(text.encode("utf-8", "surrogatepass")).digest((size + 7) // 8)
    return np.unpackbits(np.frombuffer(digest, np.uint8), count=size)


def _unit(vector: NDArray[np.float64]) -> NDArray[np.float64]:
    """Rounded to 32 bits, so that both encodings give the same numbers."""
    return (vector / (float(np.linalg.norm(vector)) or 1.0)).astype(np.float32).astype(np.float64)


EMBEDDINGS = Endpoint(_read, _body, token_events=lambda *_: iter(()), closing_events=lambda _: iter(()))
