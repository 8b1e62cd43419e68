"""The blending decoder against transformers, on a tiny random model of each kind."""

import random
from functools import cache

import pytest
from blend_samples import own_logits, slow_blend, tiny_model, torch

from inferplan.blending import decoder as decoding
from inferplan.blending.decoder import Decoder, Placed, recomputed_tokens


def rope(kind, **figures):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 100.0, "factor": 4.0, **figures}}


ORIGINAL = {"original_max_position_embeddings": 128}
WINDOWED = {"use_sliding_window": True, "sliding_window": 12, "max_window_layers": 2}
MODELS = {
    "llama": ("llama", {}),
    "llama, tied, biased, no GQA": (
        "llama",
        {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True, "num_key_value_heads": 4},
    ),
    "llama3 rope": ("llama", rope("llama3", low_freq_factor=1.0, high_freq_factor=4.0, **ORIGINAL)),
    "linear rope": ("llama", rope("linear")),
    "dynamic rope": ("llama", rope("dynamic")),
    "longrope": ("llama", rope("longrope", short_factor=[1.0, 1.5, 2.0, 3.0], long_factor=[9.0] * 4, **ORIGINAL)),
    "mistral": ("mistral", {"sliding_window": None, "head_dim": 16}),
    "mistral, window": ("mistral", {"sliding_window": 12}),
    "ministral": (
        "ministral",
        {"sliding_window": 12, "head_dim": 8, "layer_types": ["full_attention", "sliding_attention"] * 2},
    ),
    "qwen2": ("qwen2", {}),
    "qwen2, window, yarn": ("qwen2", WINDOWED | rope("yarn", **ORIGINAL)),
    "qwen3": ("qwen3", {"head_dim": 16, "num_key_value_heads": 1}),
    "qwen3, window": ("qwen3", {"head_dim": 16} | WINDOWED),
}
_tokens = random.Random(0).choices(range(64), k=50)
# An opening, two documents, other text, the first document again, and a question.
IDS = [*_tokens[:36], *_tokens[3:17], *_tokens[44:]]
SPANS = [range(3, 17), range(17, 34), range(36, 50)]
ANSWER = [5, 9, 2]

each_model = pytest.mark.parametrize("name", MODELS)


@pytest.fixture(autouse=True)
def several_blocks_of_queries(monkeypatch):
    monkeypatch.setattr(decoding, "QUERIES_AT_ONCE", 16)


@cache
def model_of(name):
    family, changes = MODELS[name]
    return tiny_model(family, **changes)


def blended(name, spans, share, choose_by="values"):
    """The logits after the prompt, and after each token of an answer."""
    decoder = Decoder(model_of(name))
    documents = [Placed(span.start, decoder.store(IDS[span.start : span.stop])) for span in spans]
    first, kv = decoder.blend(IDS, documents, share, choose_by, room=len(ANSWER))
    return torch.cat([first, decoder.extend(ANSWER[:2], len(IDS), kv), decoder.extend(ANSWER[2:], len(IDS) + 2, kv)])


def gap(ours, theirs):
    return float((ours - theirs[-len(ours) :]).abs().max())


@each_model
def test_it_equals_transformers_wherever_blending_is_exact(name):
    full = own_logits(model_of(name), IDS + ANSWER)
    assert gap(blended(name, SPANS, 1), full) < 1e-4
    assert gap(blended(name, [range(30)], 0), full) < 1e-4
    assert gap(blended(name, [range(30)], 0.15), full) < 1e-4
    assert gap(blended(name, [], 0.15), full) < 1e-4
    assert gap(blended(name, SPANS, 0), full) > 0.01


@each_model
@pytest.mark.parametrize(("share", "choose_by"), [(0, "values"), (0.15, "values"), (0.4, "keys")])
def test_a_partial_blend_equals_the_slow_way(name, share, choose_by):
    slow = slow_blend(model_of(name), IDS + ANSWER, SPANS, share, choose_by)
    assert gap(blended(name, SPANS, share, choose_by), slow) < 1e-4


def test_only_the_chosen_and_the_new_tokens_pass_the_later_layers():
    rows = []
    model = tiny_model()
    decoder = Decoder(model)
    documents = [Placed(span.start, decoder.store(IDS[span.start : span.stop])) for span in SPANS]
    for layer in model.model.layers:
        layer.mlp.register_forward_hook(lambda _, __, output: rows.append(len(output)))
    for choose_by in ("keys", torch.randperm(len(IDS))):
        decoder.blend(IDS, documents, 0.2, choose_by)
    assert rows == [56, 11 + 9, 11 + 9, 11 + 9] * 2


def test_a_share_is_rounded_down_but_never_to_nothing():
    assert [recomputed_tokens(*pair) for pair in ((0.29, 100), (0.15, 19), (0.01, 5), (0, 5), (0.5, 0))] == [
        29,
        2,
        1,
        0,
        0,
    ]


def test_no_tensor_is_left_on_the_cpu_when_the_model_is_elsewhere():
    """The meta device computes nothing, but refuses to mix with the CPU's tensors as a GPU does."""
    decoder = Decoder(tiny_model("mistral", sliding_window=12).to("meta"))
    documents = [Placed(span.start, decoder.store(IDS[span.start : span.stop])) for span in SPANS]
    _, kv = decoder.blend(IDS, documents, 0.15, torch.randperm(len(IDS)), room=1)
    assert decoder.extend([1], len(IDS), kv).device.type == "meta"
