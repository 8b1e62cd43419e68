"""Embeddings, and the other routes that generate nothing."""

import base64
import math
import struct

import pytest
from mock_harness import CHAT, EMBEDDINGS, ask, ask_all, deployment, ids, run, user

from inferplan import Workload, simulate


def vectors(given, arguments=None, **body):
    answer = ask(EMBEDDINGS, {"input": given} | body, **arguments or {}).json
    assert [entry["index"] for entry in answer["data"]] == list(range(len(answer["data"])))
    return [entry["embedding"] for entry in answer["data"]]


def dot(a, b):
    return sum(x * y for x, y in zip(a, b, strict=True))


def test_a_text_has_one_vector_of_unit_length_whatever_the_batch_or_seed():
    texts = ["a cat", "cat a", "?", "!", "\ud800", "猫"]
    batch = vectors(texts)
    assert vectors("cat a", {"seed": 7}) == batch[1:2]
    assert len(set(map(tuple, batch))) == len(texts)
    assert [(len(each), dot(each, each)) for each in batch] == [(1536, pytest.approx(1))] * len(texts)
    assert [abs(each[0]) for each in vectors(texts, dimensions=1)] == [1] * len(texts)
    assert len(vectors("a", model="text-embedding-3-large")[0]) == 3072


@pytest.mark.parametrize(
    "texts",
    [
        ["How do cats sleep?", "CATS sleep all day.", "Bonds fell on Monday."],
        [[1, 2, 3, 4], [3, 4, 5, 6], [7, 8, 9, 10]],
    ],
)
def test_shared_words_bring_texts_near(texts):
    question, near, far = vectors(texts)
    # Two words shared of four, in vectors whose squared length is 4 + 1/4. Chance adds about 1 / sqrt(1536).
    assert (dot(question, near), dot(question, far)) == pytest.approx((2 / 4.25, 0), abs=0.08)


def test_both_encodings_agree_and_a_shorter_vector_is_the_start_of_the_longer():
    (whole,), (short,), (packed,) = (
        vectors("a b"),
        vectors("a b", dimensions=10),
        vectors("a b", encoding_format="base64"),
    )
    assert list(struct.unpack("<1536f", base64.b64decode(packed))) == whole
    assert short == pytest.approx([value / math.hypot(*whole[:10]) for value in whole[:10]])


def test_each_text_has_its_own_fixture_and_words_are_no_answer():
    fixtures = [
        {"match": {"api": "openai", "user": "cat"}, "embedding": [3, 4, 12]},
        {"match": {"api": "embeddings", "user": "bad"}, "error": {"status": 500}},
        {"text": "Hello", "fault": "cut"},
    ]
    dog, cat = vectors(["a dog", "a cat"], {"fixtures": fixtures})
    assert (len(dog), cat) == (3, [3, 4, 12])
    assert vectors("cat", {"fixtures": fixtures}, dimensions=2) == [pytest.approx([0.6, 0.8])]
    failed, chat = ask_all(
        [(EMBEDDINGS, {"input": ["a", "bad"]}), (CHAT, {"messages": user("bad cat")})], fixtures=fixtures[:2]
    )
    assert (failed.status, chat.json["usage"]["completion_tokens"]) == (500, 100)


def test_it_takes_the_time_of_its_prefills():
    on = deployment(max_model_len=1024)
    expected = simulate(on, Workload(700, 1, users=1, requests=1)).ttft_ms.mean
    one = run(lambda caller: caller.send(EMBEDDINGS, {"input": ids(700)}), on)
    many = run(lambda caller: caller.send(EMBEDDINGS, {"input": [ids(700, each) for each in range(20)]}), on)
    assert one.writes[0][0] * 1000 == pytest.approx(expected, rel=1e-6)
    assert many.writes[0][0] > 5 * one.writes[0][0]
    assert many.json["usage"] == {"prompt_tokens": 14_000, "total_tokens": 14_000}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"input": ""}, "not empty"),
        ({"input": []}, "not empty"),
        ({"input": ["a"] * 2049}, "the limit is 2,048"),
        ({"input": [1] * 8193, "model": "text-embedding-3-small"}, "maximum context length is 8192"),
        ({"input": [[1] * 7501] * 40}, "Requested 300040 tokens, max 300000 tokens per request"),
        ({"input": "a", "model": "text-embedding-3-small", "dimensions": 1537}, "from 1 to 1,536"),
        ({"input": "a", "encoding_format": "int8"}, "float, base64"),
    ],
)
def test_its_limits(body, words):
    refusal = ask(EMBEDDINGS, body)
    assert refusal.status == 400
    assert words in refusal.json["error"]["message"]


def test_tokenize_counts_as_usage_does_and_can_be_undone():
    call = {"id": "1", "function": {"name": "get_time", "arguments": '{"a": 1}'}}
    messages = [
        *user([{"type": "text", "text": "What?"}, {"type": "image_url", "image_url": {"url": "data:,"}}]),
        {"role": "assistant", "reasoning": "I see.", "content": "Wait.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "noon"},
    ]
    chat = {"messages": messages, "tools": [{"type": "function", "function": {"name": "get_time"}}]}

    async def scenario(caller):
        text = (await caller.send("/tokenize", {"prompt": "a cat, a cat", "return_token_strs": True})).json
        back = await caller.send("/detokenize", {"tokens": text["tokens"][:4]})
        return text, back.json, (await caller.send("/tokenize", chat)).json, (await caller.send(CHAT, chat)).json

    text, back, counted, answer = run(scenario, deployment(max_model_len=2048), speed=math.inf)
    assert (text["count"], text["max_model_len"], text["token_strs"]) == (5, 2048, ["a", " cat", ",", " a", " cat"])
    assert (text["tokens"][1], len(set(text["tokens"])), back) == (text["tokens"][4], 4, {"prompt": "a cat, a"})
    assert counted["count"] == len(counted["tokens"]) == answer["usage"]["prompt_tokens"]


def test_ping_takes_get_and_post():
    assert [(answer.status, answer.text) for answer in ask_all([("/ping",), ("/ping", {})])] == [(200, "")] * 2
