"""Logs as gateways, SDKs, tracers and coding agents write them."""

import copy
import io
import json
import random
import tracemalloc
from pathlib import Path

import pandas as pd
import pytest
from log_samples import LOGS, MODEL, START, TRUTH, as_csv, chat, jaeger, lines, litellm, message, otlp, spans
from workload_checks import checked_requests

from inferplan import InferplanError, Workload, analyze_cache

FILES = Path(__file__).parent / "logs"
EXAMPLES = Path(__file__).parents[2] / "examples"
EXPECTED = [(t.at_s, t.input, t.output, t.cached) for t in TRUTH]
TIMED = ("bedrock", "cloudwatch", "litellm", "langfuse", "otlp", "jaeger", "console")


def read(text, **options):
    return Workload.from_trace_data(text.encode(), "log", **options)


def rows(workload):
    return [(*request[:3], request.cached_tokens) for request in checked_requests(workload)]


def note(workload, kind):
    return next((each for each in workload.notes if each.kind == kind), "")


def tokens(*usages, model="m"):
    workload = read(lines({"model": model, "usage": usage} for usage in usages))
    return [row[1:] for row in rows(workload)]


@pytest.mark.parametrize("name", LOGS)
def test_each_format_gives_the_same_requests(name):
    workload = read(LOGS[name])
    assert rows(workload) == rows(read(LOGS[name], model=MODEL)) == EXPECTED
    assert workload.cached_share == 3072 / 9200
    assert ("1 row as failed" in note(workload, "failed_rows")) == (not name.startswith(("codex", "gemini cli")))
    if name.startswith(TIMED):
        observed = workload.observed
        assert (observed.e2e_ms.mean, observed.ttft_ms.mean, observed.e2e_ms.count) == pytest.approx((2000, 250, 3))
        assert observed.tpot_ms.mean == pytest.approx((1750 / 99 + 1750 / 299 + 1750 / 79) / 3)
    else:
        assert workload.observed is None


@pytest.mark.parametrize("write", [otlp, jaeger])
@pytest.mark.parametrize("lost", ["h", "hc", "ha"])
def test_a_wrapper_counts_once_though_spans_between_are_missing(write, lost):
    """`h` joins a client's span `c` to the server's, and `a` is the agent that sums the calls."""
    workload = read(lines(write(*span) for span in spans() if span[0][0] not in lost))
    assert rows(workload) == [(*row[:3], 0 if "c" in lost else row[3]) for row in EXPECTED]


def test_equal_calls_whose_parents_are_missing_all_count():
    counts = {"gen_ai.usage.input_tokens": 50, "gen_ai.usage.output_tokens": 5}
    assert read(lines(otlp(f"s{n}", f"lost{n}", TRUTH[0], counts, False) for n in range(3))).count == 3


@pytest.mark.parametrize(
    ("name", "count", "input_tokens", "output_tokens", "cached_share", "failed"),
    [
        ("anthropic_cache_late.jsonl", 3, 13_345, 100, 40_000 / 40_036, False),
        ("bedrock-cached.jsonl", 3, 6000, 200, 11_980 / 18_000, False),
        ("agent-session.jsonl", 2, 11_000, 200, 10_000 / 22_000, False),
        ("langfuse-trace.json", 2, 2000, 200, 0.25, False),
        ("otel-tempo.json", 2, 2000, 200, None, False),
        ("null_usage.jsonl", 3, 1000, 100, None, True),
        ("failed_row_empty.csv", 3, 1000, 100, None, True),
        ("usage_buckets.csv", 150, 1000, 100, None, False),
    ],
)
def test_saved_logs(name, count, input_tokens, output_tokens, cached_share, failed):
    workload = Workload.from_trace(FILES / name)
    assert (workload.count, workload.input_tokens, workload.output_tokens) == (count, input_tokens, output_tokens)
    assert workload.cached_share == workload.to_dict()["cached_share"] == cached_share
    assert ("1 row as failed" in note(workload, "failed_rows")) == failed


def test_cached_and_reasoning_tokens_are_counted_once_whatever_their_names():
    usage = {"input_tokens": 500, "output_tokens": 50}
    assert tokens(usage | {"cache_read_input_tokens": 200}) == [(700, 50, 200)]
    assert tokens(usage | {"cache_read_input_tokens": 200, "total_tokens": 550}) == [(500, 50, 200)]
    assert tokens({"prompt_tokens": 500, "output_tokens": 50, "cache_read_input_tokens": 200}) == [(500, 50, 200)]
    assert tokens(usage | {"input_token_details": {"cache_read": 200}}) == [(500, 50, 200)]
    assert tokens(usage | {"prompt_cache_hit_tokens": 200}) == [(500, 50, 200)]
    assert tokens(usage | {"cached_tokens": 200, "total_tokens": 750}) == [(700, 50, 200)]
    assert tokens({"inputTokens": 500, "outputTokens": 50, "cacheWriteInputTokens": 200}) == [(700, 50, 0)]
    # Most hits are longer than their prompts, so all of them come on top.
    assert [row[0] for row in tokens(*(usage | {"cached_tokens": n} for n in (900, 800, 200)))] == [1400, 1300, 700]
    assert tokens(usage | {"reasoning_tokens": 20}) == [(500, 50, 0)]
    assert tokens(usage | {"reasoning_tokens": 20, "total_tokens": 570}) == [(500, 70, 0)]
    assert tokens(usage | {"total_tokens": 900}, model="gemini-2.5-pro") == [(500, 400, 0)]
    assert tokens(usage | {"total_tokens": 900}) == [(500, 50, 0)]
    assert tokens({"promptTokenCount": 500, "thoughtsTokenCount": 20}, usage) == [(500, 20, 0), (500, 50, 0)]
    with pytest.raises(InferplanError, match=r"line 2: 'usage\.cached_tokens' must be a whole number"):
        tokens(usage, usage | {"cached_tokens": "most"})


def test_without_its_hits_a_log_keeps_its_prompts_and_its_sessions():
    workload = read(LOGS["claude code"], columns="cached=none")
    assert [row[1:] for row in rows(workload)] == [(t.input, t.output, 0) for t in TRUTH]
    assert (workload.cached_share, workload.replays_hits) == (3072 / 9200, False)
    assert analyze_cache(workload).reused_tokens == 1300 + 3300


def test_a_request_counts_once_but_an_id_that_is_no_requests_joins_nothing():
    def count(*records):
        return read(lines(records)).count

    row = {"request_id": "r1", "timestamp": START, "input_tokens": 9, "output_tokens": 5}
    assert count(row, row, row | {"request_id": "r2"}) == 2
    assert count(row, row | {"timestamp": START + 1}) == count(row, row | {"input_tokens": 8}) == 2
    assert count(chat(TRUTH[0]), chat(TRUTH[0], created=START + 1)) == 1
    assert count(chat(TRUTH[0], id="chatcmpl-7"), chat(TRUTH[0], id="chatcmpl-7", created=START + 1)) == 2
    assert rows(read(LOGS["otlp"] * 2)) == rows(read(LOGS["claude code"] * 2)) == EXPECTED


@pytest.mark.parametrize("last", ["Total,,60,6", ",Grand total:,60,6", ",,60,6", "Average,,20,2", "SUM,,60,"])
def test_a_row_of_totals_is_left_out(last):
    body = "".join(f"{START + n},a,{10 * n},{n}\n" for n in (1, 2, 3))
    workload = read(f"timestamp,user,input,output\n{body}{last}")
    assert (workload.count, note(workload, "total_rows")) == (3, "Left out 1 row of totals.")


def test_totals_without_times_and_in_json():
    assert read("input,output\n10,1\n20,2\n30,3\n60,6").count == 3
    assert read("input,output\n10,1\n10,1\n20,2").count == 3
    assert read(f"user,timestamp,input,output\ntotal,{START},5,5").count == 1
    assert read(lines({"time": at, "input": 5, "output": 5} for at in (START, START + 1, "total"))).count == 2


@pytest.mark.parametrize(
    ("column", "good", "bad"),
    [
        ("status", "200", "503 Service Unavailable"),
        ("status", "incomplete", "Timed out"),
        ("error", "", "Rate limit reached"),
        ("error", "False", "True"),
        ("success", "TRUE", "FALSE"),
        ("error_code", "0", "429"),
    ],
)
def test_a_failure_is_left_out_though_it_has_tokens(column, good, bad):
    workload = read(f"input,output,{column}\n10,1,{good}\n99,oops,{bad}\n")
    assert (workload.count, workload.input_tokens) == (1, 10)
    with pytest.raises(InferplanError, match="holds no request"):
        read(f"input,output,{column}\n10,1,{bad}\n")


def test_a_log_of_several_models_says_so_and_one_can_be_picked():
    names = ["gpt-4o", "gpt-4o-mini", "gpt-4o-mini", "claude-sonnet"]
    text = "model,input,output\n" + "".join(f"{name},{10 * n},5\n" for n, name in enumerate(names, 1))
    assert "3 models, replayed here as one: 'gpt-4o-mini' (2)," in note(read(text), "several_models")
    assert [read(text, model=name).input_tokens for name in ("GPT-4o", "mini", "sonnet")] == [10, 25, 40]
    assert read(text, model="mini", path="log").stated == {"trace": "log", "trace_model": "mini"}
    assert not note(read(text, model="mini"), "several_models")
    for name, problem in (("gpt", "several models like 'gpt'"), ("llama", "no model 'llama'; it has 'claude-sonnet'")):
        with pytest.raises(InferplanError, match=problem):
            read(text, model=name)
    with pytest.raises(InferplanError, match="names no model"):
        read("input,output\n5,5", model="gpt-4o")
    groups = lines(litellm(t, model_group=f"group{t.at_s}") for t in TRUTH)
    assert read(groups, model="group10", columns="model=model_group").input_tokens == 3000


def test_a_row_that_lists_things_is_still_one_request():
    for key in ("events", "data", "spans", "observations"):
        assert read(lines([{"isl": 90, "osl": 5, key: [{"name": "a"}, {"name": "b"}]}] * 2)).count == 2
        assert read(json.dumps({key: [{"usage": None}, {"isl": 90, "osl": 5}], "nextToken": "a"})).count == 1


def test_exports_as_people_save_them():
    header, body = LOGS["litellm, csv"].split("\n", 1)
    for text in (f"{header.upper()}\n{body}", f"{header.replace('_', ' ')}\n{body}Total,,,,,,,12800,680,,,\n"):
        assert rows(read(text)) == EXPECTED
    assert rows(read(LOGS["bedrock"].replace("\n", ""))) == EXPECTED
    assert rows(read(f"// Monday\n```json\n{LOGS['langfuse']}\n```\n")) == EXPECTED
    quoted = [json.loads(line, parse_int=str) for line in LOGS["codex"].splitlines()]
    assert rows(read(lines(quoted))) == EXPECTED
    assert tokens(
        {"input_tokens": None, "cache_read_input_tokens": 9, "output_tokens": 5}, chat(TRUTH[0])["usage"]
    ) == [(1200, 100, 0)]


def test_a_batch_is_a_job():
    openai = [{"custom_id": t.at_s, "response": {"status_code": 200, "body": chat(t)}, "error": None} for t in TRUTH]
    anthropic = [{"custom_id": t.at_s, "result": {"type": "succeeded", "message": message(t)}} for t in TRUTH]
    failures = [
        {"custom_id": 9, "response": None, "error": {"code": "x"}},
        {"custom_id": 9, "result": {"type": "errored"}},
    ]
    for results, failure in zip((openai, anthropic), failures, strict=True):
        workload = read(lines([failure, *results]))
        assert workload.is_job and "1 row" in note(workload, "failed_rows")
        assert rows(workload) == [(0, *row[1:]) for row in EXPECTED]


def test_a_usage_report_keeps_its_sums_and_its_periods():
    sums = [(0, 7, 7003, 700, 3500), (1, 0, 0, 0, 0), (2, 100, 50_000, 999, 0)]
    keys = ("num_model_requests", "input_tokens", "output_tokens", "input_cached_tokens")
    periods = [({"start_time": START + 60 * n, "end_time": START + 60 * n + 60}, counts) for n, *counts in sums]
    results = [(period, dict(zip(keys, counts, strict=True))) for period, counts in periods]
    page = {"object": "page", "data": [{"object": "bucket", **period, "results": [each]} for period, each in results]}
    requests = rows(read(json.dumps(page)))
    assert [sum(column) for column in zip(*requests, strict=True)][1:] == [57_003, 1699, 3500]
    assert requests[6][0] < 60 < requests[7][0] < requests[-1][0] < 180 and len(requests) == 107
    flat = [period | {"start_time_iso": "2026-03-02"} | each for period, each in results]
    assert rows(read(as_csv(flat[::-1]))) == requests
    assert read(as_csv(flat), columns="input=input_tokens").count == 107
    assert read(f"time,calls,avg_in,out\n{START},4,100,10", columns="input=avg_in,output=out").input_tokens == 100
    with pytest.raises(InferplanError, match="does not count the requests"):
        read(as_csv(flat).replace("num_model_requests", "n"))
    with pytest.raises(InferplanError, match="line 2: these tokens cannot be the sums of 900 requests"):
        read("requests,input,output\n900,1000,100")
    with pytest.raises(InferplanError, match="at most 2,000,000"):
        read("requests,input,output\n9000000,9000000000,900000000")
    assert read("requests,failed,input,output\n9,1,900,90\n9,0,900,90").count == 18
    assert read("requests,input,output\n900,1000,100", columns="requests=none").count == 1


def test_a_count_of_documents_is_no_list_of_them():
    workload = Workload.from_trace(FILES / "documents_count.csv")
    assert not workload.has_sharing and "read as a count" in note(workload, "document_counts")
    assert not read(lines({"docs": n, "input": 90, "output": 5} for n in (3, 3))).has_sharing
    assert Workload.from_trace(FILES / "documents_count.csv", columns="documents=documents").has_sharing
    assert read("doc_id,input,output\n3,90,5\n3,90,5").has_sharing
    assert read("docs,input,output\n3,90,5\n3|4,90,5").has_sharing


def test_dates_with_a_clock_are_the_arrivals_and_not_a_vague_time():
    text = (FILES / "date_and_latency.csv").read_text(encoding="utf-8")
    assert [row[0] for row in rows(read(text))] == [0, 60, 120]
    assert read(text, columns="latency_ms=time_ms").observed.e2e_ms.mean == 807
    assert [row[0] for row in rows(read(text, columns="time=time_ms"))] == [0, 0.007, 0.014]
    with pytest.raises(InferplanError, match=r"'date' runs over 0\.25 in no stated unit"):
        read("date,time_ms,input,output\n46098.25,800,5,5\n46098.5,807,5,5")
    with pytest.raises(InferplanError, match="may be how long requests took"):
        read("date,time_ms,input,output\n2026-03-17,800,5,5\n2026-03-18,700,5,5")


def test_latencies_need_a_unit_and_follow_the_stretch_but_not_the_pace():
    text = "time,latency (s),TTFT ms,input,output\n" + "".join(f"{START + n},{n + 1},{n or ''},5,5\n" for n in range(5))
    observed = read(text, start_s=1, speed=2).observed
    assert (observed.e2e_ms.mean, observed.ttft_ms.mean, observed.rate) == (3500, 2.5, 4 / 3)
    assert read(text).observed.ttft_ms.count == 4
    bare = read(text.replace(" (s)", ""))
    assert bare.observed.e2e_ms is None and "for want of a unit" in note(bare, "unread_latency")
    assert read(text.replace(" (s)", ""), columns="latency_s=latency").observed.e2e_ms.mean == 3000
    with_units = read("latency,ttft_ms,input,output\n1.5 s,about 9,5,5\n500ms,20,5,5\n")
    assert (with_units.observed.e2e_ms.mean, with_units.observed.ttft_ms.mean) == (1000, 20)
    assert "leave out 1 cell of 'ttft_ms'" in note(with_units, "unread_ttft_ms")
    unstreamed = read(lines(litellm(t, completionStartTime=t.iso(2)) for t in TRUTH)).observed
    assert (unstreamed.ttft_ms, unstreamed.e2e_ms.mean) == (None, 2000)


@pytest.mark.parametrize(
    "text",
    [
        (EXAMPLES / "bench-c1.json").read_text(encoding="utf-8"),
        json.dumps({"benchmarks": [{"requests": [{"prompt_tokens": 5, "output_tokens": 5}]}]}),
        json.dumps([{"n_prompt": 512, "n_gen": 0, "avg_ts": 5000.0}]),
        "num_prompts,total_input_tokens,total_output_tokens\n10,10000,2500",
        "============ Serving Benchmark Result ============\nSuccessful requests:   10\n",
    ],
)
def test_a_benchmark_report_is_no_log(text):
    with pytest.raises(InferplanError, match="is a benchmark report"):
        read(text)


def test_sums_of_unknown_requests_are_refused():
    with pytest.raises(InferplanError, match="codex exec"):
        read(lines([{"type": "turn.completed", "usage": {"input_tokens": 9, "output_tokens": 5}}]))
    with pytest.raises(InferplanError, match="does not count the requests"):
        read(json.dumps({"data": [{"starting_at": "2026-03-02", "results": [{"output_tokens": 5}]}]}))


def test_a_long_chat_takes_linear_memory():
    def peak_bytes(turns):
        text = "session,input,output\n" + "".join(f"a,{100 + 20 * turn},10\n" for turn in range(turns))
        tracemalloc.start()
        try:
            reuse = analyze_cache(read(text))
            # Each turn but the first finds all but its 10 new tokens.
            assert reuse.tokens - reuse.reused_tokens == 100 + 10 * (turns - 1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(5000) < min(5 * peak_bytes(1000), 50e6)


def test_a_dataframe_is_read_like_its_file():
    records = [chat(t) for t in TRUTH]
    nested, flat = pd.DataFrame([*records, {"created": START}]), pd.json_normalize([*records, {"created": START}])
    dated = flat.assign(created=pd.to_datetime(flat["created"], unit="s", utc=True))
    spend = pd.read_csv(io.StringIO(LOGS["litellm, csv"]), parse_dates=["startTime", "endTime"])
    for frame in (nested, flat, flat.convert_dtypes(), dated, dated.set_index("created"), spend):
        workload = Workload.from_trace(frame, MODEL)
        assert (rows(workload), workload.stated, workload.trace_path) == (EXPECTED, None, None)
    timed = Workload.from_trace(dated.assign(latency=pd.Timedelta(milliseconds=1500)))
    assert timed.observed.e2e_ms.mean == 1500
    with pytest.raises(InferplanError, match="DataFrame, row 1: 'input' must be a whole number"):
        Workload.from_trace(pd.DataFrame({"input": [5, 4.5], "output": [5, 5]}))
    with pytest.raises(InferplanError, match="holds no requests"):
        Workload.from_trace(pd.DataFrame())


def test_any_value_anywhere_gives_sound_requests_or_a_refusal():
    def places(value):
        for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
            yield value, key
            yield from places(value[key])

    rng, answered = random.Random(0), 0
    odd = [None, True, -1, 0, 0.5, 10**400, 1e308, float("nan"), "", "x", "{", "agent", [], [[]], [{}], {}, {"a": []}]
    logs = [[json.loads(line) for line in text.splitlines()] for text in LOGS.values() if text.startswith('{"')]
    for _ in range(700):
        records = copy.deepcopy(rng.choice(logs))
        for holder, key in rng.sample(list(places(records)), 3):
            holder[key] = copy.deepcopy(rng.choice(odd))
        try:
            workload = read(lines(records))
        except InferplanError:
            continue
        checked_requests(workload)
        json.dumps(workload.to_dict(), allow_nan=False)
        answered += 1
    assert answered > 250
