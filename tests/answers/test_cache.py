import json
import math
import random
from collections import OrderedDict
from functools import cache

import pytest

from inferplan.answers.cache import RULES, analyze_cache, reuse_by_size
from inferplan.answers.cache_depths import look_up
from inferplan.errors import InferplanError
from inferplan.workloads import Request, Workload

read_trace = cache(Workload.from_trace)


def log(text):
    return Workload.from_trace_data(text.encode(), "log")


def reused_by_a_real_cache(requests, rule, capacity):
    held, reused = OrderedDict(), 0
    for number, request in enumerate(requests):
        rest = request.input_tokens - sum(tokens for _, tokens in request.pieces)
        prompt = [*request.pieces, *([(f"end of {number}", rest)] if rest else [])]
        stored = prompt + ([] if request.output_id is None else [(request.output_id, request.output_tokens)])
        keys = [tuple(stored[: place + 1]) for place in range(len(stored))] if rule == "prefix" else stored
        for key, (_, tokens) in zip(keys, prompt, strict=False):
            if key in held:
                reused += tokens
            elif rule != "blend":
                break
        for key, (_, tokens) in reversed(list(zip(keys, stored, strict=True))):
            held[key] = tokens
            held.move_to_end(key)
        while sum(held.values()) > capacity:
            held.popitem(last=False)
    return reused


def test_one_pass_equals_a_real_cache_of_each_size():
    rng = random.Random(0)
    for _ in range(120):
        stock = [(content, rng.randint(1, 9)) for content in range(rng.randint(1, 8))]
        requests = []
        for number in range(rng.randint(1, 30)):
            pieces = tuple(rng.choices(stock, k=rng.randint(0, 4)))
            rest = rng.choice([0, 5]) if pieces else 3
            answer = (100 + number, 4) if not rest and rng.random() < 0.3 else None
            requests.append(Request(0, sum(size for _, size in pieces) + rest, 4, pieces, answer and answer[0]))
            stock += [answer] if answer else []
        for rule, lookups in zip(RULES, look_up(requests, RULES, None), strict=True):
            for capacity in (0, rng.randint(1, 30), rng.randint(30, 120), math.inf):
                assert lookups.tokens[lookups.hits(capacity)].sum() == reused_by_a_real_cache(requests, rule, capacity)


def test_reordered_documents_lose_the_prefix_and_keep_the_blend():
    workload = log("input,output,docs,doc_tokens\n250,1,a|b,100|100\n250,1,b|a,100|100\n250,1,c|a,100|100")
    reused = {rule: analyze_cache(workload, rule).reused_tokens for rule in ("off", *RULES)}
    assert reused == {"off": 0, "prefix": 0, "blend": 300, "blend-first-miss": 200}
    blend = analyze_cache(workload, "blend")
    assert (blend.token_share, blend.block_share, blend.hottest_tenth_share) == (0.4, 3 / 9, 2 / 3)
    assert any("quality is not predicted" in note for note in blend.notes)


def test_a_chat_reuses_its_answers_too():
    # Prompts of 120, 300 and 480 tokens, of which the later two find 220 and 400.
    assert analyze_cache(Workload(300, 100, turns=3, requests=3, system_tokens=40)).reused_tokens == 620


def test_reuse_against_size():
    workload = Workload(10_000, 1, requests=5000, prefix_tokens=9999, prefix_groups=20)
    curves = reuse_by_size(workload)
    assert list(curves) == [curve.reuse for curve in curves.values()] == list(RULES)
    points = curves["prefix"].points
    assert [point.capacity_tokens for point in points] == [10_000, 30_000, 100_000, 300_000]
    # With equally popular prefixes, a cache that holds k of 20 finds k / 20.
    assert [point.token_share for point in points] == pytest.approx([0.05, 0.15, 0.45, 1], abs=0.05)
    assert points[1].token_share == analyze_cache(workload, capacity_tokens=30_000).token_share
    assert 180_000 <= curves["prefix"].tokens_for_90_percent <= 191_000
    assert json.loads(json.dumps(curves["blend"].to_dict(), allow_nan=False))["unbounded"]["reuse"] == "blend"


def test_a_log_without_ids_says_that_reuse_is_unknown():
    analysis = analyze_cache(log("input,output\n5,5\n5,5"))
    assert (analysis.has_sharing, analysis.token_share) == (False, 0)
    assert "unknown rather than zero" in analysis.notes[0]
    assert "share nothing" in analyze_cache(Workload(5, 5)).notes[0]
    assert reuse_by_size(Workload(5, 5))["prefix"].tokens_for_90_percent is None


@pytest.mark.parametrize("bad", [{"reuse": "all"}, {"capacity_tokens": -1}, {"workload": "log.csv"}])
def test_bad_arguments(bad):
    with pytest.raises(InferplanError) as caught:
        analyze_cache(**{"workload": Workload(5, 5), **bad})
    assert caught.value.argument in bad


@pytest.mark.parametrize(
    ("name", "counts", "percents"),
    [
        ("mooncake/conversation_trace.jsonl", (288_500, 182_790, 105_710), (36.64, 37.36, 75.1, 43.4)),
        ("mooncake/toolagent_arxiv_first1000.jsonl", (19_686, 12_207, 7479), (37.99, 39.07, 92.7, 78.7)),
        ("mooncake/synthetic_trace.jsonl", (121_877, 43_924, 77_953), (63.96, 65.12, 49.6, 27.1)),
        ("ragpulse", (71_583, 58_727, 12_856), (17.96, 31.53, 100, 75.6)),
        ("bailian/traceA_sample_24rows.jsonl", (2211, 1896, 315), (14.25, 14.31, 100, 18.4)),
    ],
)
def test_ideal_prefix_reuse_of_published_traces(corpus, name, counts, percents):
    found = analyze_cache(read_trace(corpus / "traces" / name))
    assert (found.blocks, found.distinct_blocks, found.reused_blocks) == counts
    assert (round(100 * found.block_share, 2), round(100 * found.token_share, 2)) == percents[:2]
    hottest = found.hottest_tenth_share, found.hottest_tenth_of_reused_share
    assert tuple(round(100 * share, 1) for share in hottest) == percents[2:]


def test_ragpulse_under_each_rule(corpus):
    curves = reuse_by_size(read_trace(corpus / "traces/ragpulse"))
    assert [round(100 * curves[rule].unbounded.token_share, 1) for rule in RULES] == [31.5, 72.0, 33.5]
    blend = curves["blend"].unbounded
    assert (blend.tokens, blend.distinct_blocks, round(blend.hottest_tenth_share, 3)) == (20_851_449, 21_857, 0.976)


def test_mooncake_in_a_finite_cache(corpus):
    workload = read_trace(corpus / "traces/mooncake/conversation_trace.jsonl")
    curve = reuse_by_size(workload, [blocks * 512 for blocks in (1000, 10_000, 30_000, 100_000)])["prefix"]
    # These were counted in the file's order, which differs from ours among requests of one time stamp.
    assert [100 * point.token_share for point in curve.points] == pytest.approx([4.54, 21.57, 33.22, 37.08], abs=0.015)
