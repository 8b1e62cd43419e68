"""Tiny random models, and CacheBlend done the slow way, by hooks on transformers' own forward pass.

Importing this skips a test file where the `blend` extra is missing, or fails it if INFERPLAN_REQUIRE_BLEND=1.
"""

import json
import os
import random
from contextlib import ExitStack
from importlib import import_module

import pytest

REQUIRED = os.environ.get("INFERPLAN_REQUIRE_BLEND") == "1"
torch, transformers, tokenizers = map(
    import_module if REQUIRED else pytest.importorskip, ("torch", "transformers", "tokenizers")
)
torch.set_num_threads(1)

SHAPE = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "bos_token_id": 0,
    "eos_token_id": 1,
}
CONTROL = ["<s>", "</s>", "<user>", "<model>"]
WORDS = [*CONTROL, "?", "Question:", "Answer:", *(f"w{number}" for number in range(57))]
CHAT = "<s><user>{{ messages[0].content }}</s>{% if add_generation_prompt %}<model>{% endif %}"


def tiny_model(family="llama", **changes):
    """Biases and norms are random too, since the usual zeros and ones would hide a missing one."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SHAPE | changes)
    model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for name, weight in model.named_parameters():
        weight.normal_(1 if "norm" in name else 0, 0.2)
    return model


def save(model, folder, chat=CHAT, **options):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: at for at, word in enumerate(WORDS)}, "?"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    words.post_processor = tokenizers.processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    words.add_special_tokens(CONTROL)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, bos_token="<s>", eos_token="</s>")
    tokenizer.chat_template = chat
    tokenizer.save_pretrained(folder)
    model.save_pretrained(folder, **options)
    return folder


def made_up_prompts(count):
    draw = random.Random(0)

    def text(length):
        return " ".join(draw.choices(WORDS[7:], k=length))

    return [{"documents": [text(9), text(14), text(7)], "question": text(3), "answer": text(2)} for _ in range(count)]


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def own_logits(model, ids):
    return model(torch.tensor([ids])).logits[0]


def _sources(model):
    """The modules whose outputs are a layer's keys before rotation, and its values."""
    for index, layer in enumerate(model.model.layers):
        yield (index, "keys"), getattr(layer.self_attn, "k_norm", layer.self_attn.k_proj)
        yield (index, "values"), layer.self_attn.v_proj


def _hooked(model, ids, hook):
    with ExitStack() as stack:
        for key, module in _sources(model):
            stack.enter_context(module.register_forward_hook(lambda _, __, output, key=key: hook(key, output[0])))
        return own_logits(model, ids)


def _seen(model, ids):
    outputs = {}
    _hooked(model, ids, outputs.__setitem__)
    return outputs


def slow_blend(model, ids, spans, share, choose_by):
    """Every token is computed. From layer 1 on, those not chosen show others what they had in their document alone."""
    alone = {}
    for span in spans:
        seen = _seen(model, ids[span.start : span.stop])
        alone |= {at: {key: rows[at - span.start] for key, rows in seen.items()} for at in span}
    fresh = _seen(model, ids)[1, choose_by]
    ranked = sorted(alone, key=lambda at: -float((fresh[at] - alone[at][1, choose_by]).square().sum()))
    stale = ranked[round(share * 1000) * len(ranked) // 1000 :]

    def replace(key, rows):
        for at in stale if key[0] >= 1 else ():
            rows[at] = alone[at][key]

    return _hooked(model, ids, replace)
