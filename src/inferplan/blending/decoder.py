"""A Llama-like decoder, run layer by layer so that any of a prompt's tokens can be left to a cache.

The method is that of Yao et al., "CacheBlend", EuroSys 2025. As in LMCache, the tokens are chosen once, in layer 1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

CHECK_LAYER = 1  # the first whose keys and values depend on earlier tokens
QUERIES_AT_ONCE = 256  # bounds the size of a mask
_KEYS, _VALUES = 0, 1

# A cache is one tensor of [layer, keys or values, KV head, position, head size]. A stored document's has the same form,
# but its keys are not rotated yet, so moving them is rotating them once, and YaRN's scale is not applied twice.
Cache: TypeAlias = Tensor


@dataclass(frozen=True)
class Placed:
    """A stored document, and where it starts in a prompt."""

    start: int
    stored: Cache

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.stored.shape[3])


@dataclass(frozen=True)
class _Rows:
    """The tokens that are being computed."""

    positions: Tensor  # ascending
    ends: list[int]  # for each block of queries, how many keys it can see
    cos: Tensor
    sin: Tensor

    @property
    def is_whole_prompt(self) -> bool:
        return self.ends[-1] == len(self.positions)


def recomputed_tokens(share: float, tokens: int) -> int:
    """Rounded down, but at least one for any share above 0, as LMCache does."""
    return max(int(share * tokens + 1e-9), int(share * tokens > 0))


class Decoder:
    """Uses the modules of a transformers model, but not its forward pass. Logits are of the last token alone, unless
    a method says otherwise. `room` is for the tokens that will follow the prompt."""

    def __init__(self, model: Any) -> None:
        self._model, self._layers = model, model.model.layers
        self._weight: Tensor = model.model.embed_tokens.weight
        self._head_size: int = self._layers[0].self_attn.head_dim
        # Qwen's layers each state their window. Mistral has one for all, and Llama ignores the config's.
        window = model.config.sliding_window if model.config.model_type == "mistral" else None
        self._windows = [getattr(layer.self_attn, "sliding_window", window) for layer in self._layers]

    def store(self, ids: Sequence[int]) -> Cache:
        """Prefills a document alone."""
        cache, rows = self._empty(len(ids)), self._rows(torch.arange(len(ids)))
        hidden, stored = self._embedded(ids), self._empty(len(ids))
        for index in range(len(self._layers)):
            normed, keys, values = self._project(index, hidden)
            stored[index, _KEYS], stored[index, _VALUES] = keys, values
            hidden = self._finish(index, hidden, normed, keys, values, rows, cache)
        return stored

    def extend(self, ids: Sequence[int], start: int, cache: Cache) -> Tensor:
        """The logits of each of the tokens, which take the place of whatever the cache holds from `start` on."""
        return self._logits(self._run(self._embedded(ids), self._rows(torch.arange(start, start + len(ids))), cache))

    def blend(
        self, ids: Sequence[int], documents: Sequence[Placed], share: float, choose_by: str | Tensor, room: int = 0
    ) -> tuple[Tensor, Cache]:
        """Prefills a prompt from its stored documents, recomputing `share` of their tokens and all other text.

        `choose_by` is "keys" or "values", whichever deviation ranks the tokens, or a rank for each token of the prompt.
        """
        everything = self._rows(torch.arange(len(ids)))
        cache = self._moved(documents, everything, room)
        is_new = torch.ones(len(ids), dtype=torch.bool)
        for document in documents:
            is_new[document.span] = False
        new, reused = is_new.nonzero()[:, 0], (~is_new).nonzero()[:, 0]
        count = recomputed_tokens(share, len(reused))
        if not count:
            hidden = self._run(self._embedded([ids[at] for at in new.tolist()]), self._rows(new), cache)
            return self._logits(hidden[-1:]), cache

        hidden = self._run(self._embedded(ids), everything, cache, stop=CHECK_LAYER)
        normed, keys, values = self._project(CHECK_LAYER, hidden)
        if isinstance(choose_by, str):
            kind, fresh = (_KEYS, _rotated(keys, everything)) if choose_by == "keys" else (_VALUES, values)
            cached = cache[CHECK_LAYER, kind, :, : len(ids)]
            choose_by = (fresh.float() - cached.float()).square().sum((0, 2)).cpu()
        chosen = reused[choose_by[reused].topk(count).indices]
        rows = self._rows(torch.cat([new, chosen]).sort().values)
        at = rows.positions
        hidden = self._finish(CHECK_LAYER, hidden[at], normed[at], keys[:, at], values[:, at], rows, cache)
        return self._logits(self._run(hidden, rows, cache, start=CHECK_LAYER + 1)[-1:]), cache

    def _moved(self, documents: Sequence[Placed], everything: _Rows, room: int) -> Cache:
        length = len(everything.positions)
        cache = self._empty(length + room)
        for document in documents:
            cache[:, :, :, document.span] = document.stored
        for keys in cache[:, _KEYS, :, :length]:
            keys.copy_(_rotated(keys, everything))
        return cache

    def _run(self, hidden: Tensor, rows: _Rows, cache: Cache, start: int = 0, stop: int | None = None) -> Tensor:
        for index in range(len(self._layers))[start:stop]:
            hidden = self._finish(index, hidden, *self._project(index, hidden), rows, cache)
        return hidden

    def _project(self, index: int, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """A layer's input once it is normed, its keys before rotation, and its values."""
        attention = self._layers[index].self_attn
        normed = self._layers[index].input_layernorm(hidden)
        keys = self._heads(attention.k_proj(normed), getattr(attention, "k_norm", None))
        return normed, keys, self._heads(attention.v_proj(normed), None)

    def _finish(
        self, index: int, hidden: Tensor, normed: Tensor, keys: Tensor, values: Tensor, rows: _Rows, cache: Cache
    ) -> Tensor:
        """Writes the rows' keys and values into the cache, and runs the rest of the layer."""
        layer, attention, own = self._layers[index], self._layers[index].self_attn, cache[index]
        own[_KEYS][:, rows.positions] = _rotated(keys, rows)
        own[_VALUES][:, rows.positions] = values
        queries = _rotated(self._heads(attention.q_proj(normed), getattr(attention, "q_norm", None)), rows)
        mixed = _attend(queries, own[_KEYS], own[_VALUES], rows, self._windows[index])
        hidden = hidden + attention.o_proj(mixed.transpose(0, 1).flatten(1))
        output: Tensor = hidden + layer.mlp(layer.post_attention_layernorm(hidden))
        return output

    def _heads(self, projected: Tensor, norm: Any) -> Tensor:
        split = projected.unflatten(1, (-1, self._head_size))
        heads: Tensor = (norm(split) if norm else split).transpose(0, 1)
        return heads

    def _rows(self, positions: Tensor) -> _Rows:
        ends = [int(block[-1]) + 1 for block in positions.split(QUERIES_AT_ONCE)]
        positions = positions.to(self._weight.device)
        cos, sin = self._model.model.rotary_emb(self._weight, positions[None])
        return _Rows(positions, ends, cos, sin)

    def _empty(self, tokens: int) -> Cache:
        return self._weight.new_zeros(
            len(self._layers), 2, self._model.config.num_key_value_heads, tokens, self._head_size
        )

    def _embedded(self, ids: Sequence[int]) -> Tensor:
        return self._weight[torch.tensor(ids, device=self._weight.device)]

    def _logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self._model.lm_head(self._model.model.norm(hidden)).float()
        return logits


def _rotated(heads: Tensor, rows: _Rows) -> Tensor:
    """Rotary positions, in which element i of a head pairs with element i + half its size."""
    first, second = heads.chunk(2, dim=-1)
    return heads * rows.cos + torch.cat([-second, first], dim=-1) * rows.sin


def _attend(queries: Tensor, keys: Tensor, values: Tensor, rows: _Rows, window: int | None) -> Tensor:
    group, length = len(queries) // len(keys), rows.ends[-1]
    if rows.is_whole_prompt and (window is None or length <= window):
        # With no mask, the fastest kernel can run.
        keys, values = (each[:, :length].repeat_interleave(group, dim=0) for each in (keys, values))
        return scaled_dot_product_attention(queries[None], keys[None], values[None], is_causal=True)[0]
    blocks = []
    for block, positions, end in zip(
        queries.split(QUERIES_AT_ONCE, dim=1), rows.positions.split(QUERIES_AT_ONCE), rows.ends, strict=True
    ):
        behind = positions[:, None] - torch.arange(end, device=positions.device)
        sees = behind >= 0 if window is None else (behind >= 0) & (behind < window)
        # The heads that share a KV head go in as more rows of it, which saves copying the cache.
        stacked = block.reshape(1, len(keys), -1, block.shape[-1])
        mixed = scaled_dot_product_attention(stacked, keys[None, :, :end], values[None, :, :end], sees.repeat(group, 1))
        blocks.append(mixed.reshape(block.shape))
    return torch.cat(blocks, dim=1)
