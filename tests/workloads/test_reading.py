import gzip
import json
import random
from pathlib import Path

import numpy as np
import pytest
from workload_checks import checked_requests

from inferplan.errors import InferplanError
from inferplan.workloads import Request, Workload

EXAMPLE = Path(__file__).parents[2] / "examples" / "requests.csv"
CLEAN = "arrival_s,input_tokens,output_tokens\n1.5,1200,30\n2.25,90,2000\n2.25,700,5\n11.5,40,7\n"
SEMICOLONS = CLEAN.replace(",", ";")
HEADER, *ROWS = CLEAN.splitlines()
RECORDS = [dict(zip(HEADER.split(","), map(json.loads, row.split(",")), strict=True)) for row in ROWS]


def read(text, **options):
    return Workload.from_trace_data(text.encode() if isinstance(text, str) else text, "log", **options)


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def times(*cells, header="timestamp", delimiter="\t", **options):
    rows = [(header, "input", "output"), *((cell, "5", "5") for cell in cells)]
    return [request.arrival_s for request in read("\n".join(map(delimiter.join, rows)), **options).generate()]


def test_a_clean_log():
    workload = read(CLEAN)
    assert sorted(workload.generate()) == [
        Request(0, 1200, 30), Request(0.75, 90, 2000), Request(0.75, 700, 5), Request(10, 40, 7),
    ]  # fmt: skip
    assert (workload.rate, workload.requests, workload.input_tokens, workload.output_tokens) == (0.4, 4, 508, 510)
    assert (workload.longest_input, workload.longest_tokens) == (1200, 2090)
    assert (workload.is_trace, workload.is_job, workload.has_sharing) == (True, False, False)


SAVED = {
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n").rstrip(),
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "semicolons": "sep=;\n" + SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1200", "1.200").replace("2000", "2.000"),
    "thousands commas": CLEAN.replace("1200", '"1,200"').replace("2000", '"2,000"'),
    "thousands spaces": CLEAN.replace("1200", "1\u202f200"),
    "counts as floats": CLEAN.replace(",90,", ",90.0,").replace("1200", "1200.0"),
    "upper case": CLEAN.upper(),
    "other names": CLEAN.replace(HEADER, "Start time (seconds), numPromptTokens, Completion Tokens"),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n \n"),
    "title": "Requests, March\n\n" + CLEAN,
    "comments": CLEAN + "# end, of, export\n",
    "rows out of order": "\n".join([HEADER, *reversed(ROWS)]),
    "joined files": "\n".join([HEADER, *ROWS[:2], "\ufeff" + HEADER, *ROWS[2:]]),
    "other columns": "\n".join([f"id,prompt,total_time_s,{HEADER},", *(f'#1,"a,\nb",3,{row},' for row in ROWS)]),
    "json lines": "My export\n" + json_lines(RECORDS) + "\n",
    "json array": json.dumps(RECORDS, indent=1),
    "json export": json.dumps({"data": RECORDS}),
    "nested json": json_lines({"arrival_s": str(record["arrival_s"]), "usage": record} for record in RECORDS),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_log_as_people_save_it_equals_the_clean_one(how):
    assert read(SAVED[how]).generate() == read(CLEAN).generate()
    assert read(SAVED[how]).to_dict() | {"observed": None} == read(CLEAN).to_dict()


@pytest.mark.parametrize(
    "cells",
    [
        ("2023-11-16 23:59:59.5000000", "2023-11-17 00:00:01.0000000"),
        ("2025-03-30T00:59:59.5Z", "2025-03-30T03:00:01+02:00"),
        ("2025-03-30 00:59:59,5 UTC", "2025-03-29 20:00:01 -0500"),
        ("11/16/2023 11:59:59.5 PM", "11/17/2023 12:00:01 AM"),
        ("30/11/2023 23:59:59.5", "01/12/2023 00:00:01"),
        ("01.02.2024 23:59:59,5", "02.02.2024 00:00:01"),
        ("01/02/2024 11:59:59.5", "01/02/2024 12:00:01"),
        ("16/Nov/2023:18:15:46.5 +0000", "Nov 16, 2023 @ 18:15:48 GMT"),
        ("18:15:46.5", "18:15:48"),
        ("1700000000.25", "1700000001.75"),
        ("1700000000250", "1700000001750"),
        ("1700000000250000", "1700000001750000"),
        ("1700000000250000000", "1700000001750000000"),
    ],
)
def test_times_that_carry_their_unit(cells):
    assert times(*cells) == [0, 1.5]


def test_date_and_time_in_two_columns():
    assert read("date,time,input,output\n2024-05-01,23:59:59,5,5\n2024-05-02,00:00:03,5,5").rate == 0.5


def test_a_bare_number_has_no_unit_until_one_is_given():
    with pytest.raises(InferplanError, match="give time_unit") as caught:
        times("0", "1500")
    assert caught.value.argument == "time_unit"
    assert times("0", "1500", time_unit="ms") == times("0", "1500", header="arrivalMs") == [0, 1.5]
    assert times("0", "1500", header="arrival_ms", time_unit="Seconds") == [0, 1500]


def test_three_decimals_or_thousands():
    assert times("1,500", "3,000", delimiter=";", time_unit="s") == [0, 1.5]
    assert times("1.500", "3.000", delimiter=";", time_unit="s") == [0, 1.5]
    assert times("1.500", "1.000.000", delimiter=";", time_unit="s") == [0, 998_500]
    assert read("t_s;input;output\n1.500;1.200;5\n3.000;7;5").generate()[1] == Request(1500, 7, 5)
    for cells in (("822.291", "822.321"), ("250", "1,500")):
        with pytest.raises(InferplanError, match="may be thousands or a fraction"):
            times(*cells, delimiter=";", time_unit="s")
    with pytest.raises(InferplanError, match=r"line 2: '374\.125' .* may be thousands"):
        read("input,output\n374.125,5\n12.375,5")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (("01/02/2024 10:00", "02/02/2024 10:00"), "line 3: .* day/month or month/day"),
        (("2024-01-02 10:00Z", "2024-01-02 11:00"), "line 3: some times have a time zone"),
        (("2024-01-02 10:00", "11:00:00"), "line 3: some times have a date"),
        (("2024-01-02 10:00", "2024-02-30 10:00"), "line 3: .* not '2024-02-30 10:00'"),
        (("23:59:58", "00:00:01"), "line 3: .* next day"),
        (("15:46.7", "15:50.2"), "line 2"),
        (("1700000000", "0", "1700000002"), "line 3: .* Unix time in s"),
        (("1.70016E+12", "1.70016E+12"), "a spreadsheet has rounded it"),
    ],
)
def test_doubtful_times_are_refused(cells, message):
    with pytest.raises(InferplanError, match=message):
        times(*cells)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\n" + CLEAN + "\n12,many,5", "line 9: 'input_tokens' must be a whole number .* not 'many'"),
        (CLEAN + "12,-4,5", "line 6: .* not '-4'"),
        (CLEAN + "12,4.5,5", "line 6: .* not '4.5'"),
        (CLEAN + "12,4", "line 6: 'output_tokens' .* not empty"),
        (CLEAN + "12,1,200,5", "line 6: 4 cells under 3 headers"),
        (CLEAN + "#DIV/0!,4,5", "line 6: .* not '#DIV/0!'"),
        (CLEAN + "#REF!,#REF!,#REF!", "line 6: .* not '#REF!'"),
        (CLEAN + '12,"4,5\n13,4,5', "line 6: a quotation mark"),
        (json_lines(RECORDS)[:-9], "line 4: not valid JSON"),
        (json_lines(RECORDS)[5:], "line 1: not valid JSON"),
        (json_lines([*RECORDS, {"arrival_s": 12, "input": True, "output": 3}]), "line 5: .* not True"),
        (json_lines([*RECORDS, {"arrival_ms": 12, "input": 3, "output": 3}]), "line 5: the time is under"),
        (json_lines([*RECORDS, {"input": 3, "output": 3}]), "line 5: 'arrival_s' .* not empty"),
        (json.dumps([*RECORDS, 7]), "record 5: a request must be a JSON object"),
        ("sent,size,output\n1,2,3", "line 1: no column of input tokens among 'sent', 'size', 'output'"),
        ("prompt_tokens,input_tokens,output\n1,2,3", "both 'prompt_tokens' and 'input_tokens'"),
        ("input,output,docs,doc_tokens\n90,3,a|b,50|50", "line 2: .* 100 tokens, more than its 90"),
        ("input,output,docs,doc_tokens\n90,3,a|b,50", "line 2: .* one length for each document"),
        (HEADER, "holds no requests"),
        (" \n", "is empty"),
    ],
)
def test_a_fault_is_named_with_its_place(text, message):
    with pytest.raises(InferplanError, match=message):
        read(text)


def test_columns_by_the_users_names():
    text = CLEAN.replace(HEADER, "Sent,Size,input_tokens")
    for columns in (
        {"time": "sent", "input": "size", "output": "input_tokens"},
        "time=Sent, input=Size,output=input_tokens",
    ):
        assert read(text, columns=columns, time_unit="s") == read(CLEAN)
    with pytest.raises(InferplanError, match="no column 'when'"):
        read(CLEAN, columns={"time": "when"})
    with pytest.raises(InferplanError, match="columns takes pairs"):
        read(CLEAN, columns="colour=red")


def test_a_log_without_times_is_a_job_in_its_own_order():
    workload = read("input,output\n9,1\n5,2\n")
    assert (workload.is_job, workload.generate()) == (True, [Request(0, 9, 1), Request(0, 5, 2)])
    assert "all requests come at once" in workload.notes[0]
    assert workload.with_load(rate=4).generate()[-1] == Request(0.5, 5, 2)


def test_burstgpt_counts_seconds_and_leaves_out_failures():
    workload = read(
        "Timestamp,Session ID,Elapsed time,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
        "5,,1,GPT-4,10,0,10,API log\n7,a,2,GPT-4,20,4,24,Conversation log\n9,a,2,GPT-4,30,4,34,Conversation log\n"
    )
    assert workload.generate() == [Request(0, 20, 4, ((0, 20),), 1), Request(2, 30, 4, ((0, 20), (1, 4)))]
    assert "Left out 1 row" in workload.notes[0]


def test_mooncake_blocks_are_joined_where_they_never_part():
    rows = [(0, 1600, [7, 8, 9, 10]), (500, 1100, [7, 8, 11])]
    records = [{"timestamp": at, "input_length": size, "output_length": 3, "hash_ids": ids} for at, size, ids in rows]
    workload = read(json_lines(records))
    assert workload.generate() == [
        Request(0, 1600, 3, ((0, 1024), (2, 576))),
        Request(0.5, 1100, 3, ((0, 1024), (4, 76))),
    ]
    assert workload.generate_as_listed()[1].pieces == ((0, 512), (1, 512), (4, 76))
    with pytest.raises(InferplanError, match="line 3: 9 block ids do not fit 1,100 input tokens at 512"):
        read(json_lines([*records, {**records[1], "hash_ids": list(range(9))}]))


def test_bailian_counts_seconds_and_a_partial_block_is_other_content():
    rows = [(0.5, 40, [1, 2, 1]), (2.5, 32, [2, 1])]
    workload = read(json_lines(
        {"chat_id": 1, "parent_chat_id": -1, "timestamp": at, "input_length": size, "output_length": 3, "hash_ids": ids}
        for at, size, ids in rows
    ))  # fmt: skip
    assert workload.generate_as_listed() == [
        Request(0, 40, 3, ((0, 16), (1, 16), (2, 8))), Request(2, 32, 3, ((1, 16), (0, 16))),
    ]  # fmt: skip


def test_ragpulse_reads_its_side_files_but_an_upload_reads_none(tmp_path, monkeypatch):
    parts = [{"passages_ids": [5, 6], "sys_prompt": [1]}, {"sys_prompt": [1], "passages_ids": [6]}]
    text = json_lines(
        {"timestamp": str(at), "input_length": 100, "output_length": 3, "hash_ids": ids} for at, ids in enumerate(parts)
    )
    (tmp_path / "0_trace.jsonl").write_text(text)
    (tmp_path / "1_sys_prompt.jsonl").write_text('{"sys_prompt_id": 1, "token_length": 10}')
    with pytest.raises(InferplanError, match="line 1: no side file gives the length of id 5"):
        Workload.from_trace(tmp_path)
    (tmp_path / "2_passages.jsonl").write_text(json_lines({"passage_id": n, "token_length": n * 5} for n in (5, 6)))
    assert Workload.from_trace(tmp_path).generate() == [
        Request(0, 100, 3, ((0, 10), (1, 25), (2, 30))), Request(1, 100, 3, ((0, 10), (2, 30))),
    ]  # fmt: skip
    monkeypatch.chdir(tmp_path)
    upload = Workload.from_trace_data(text.encode(), "0_trace.jsonl")
    assert not upload.has_sharing
    assert "not beside" in upload.notes[0]


def test_documents_of_unknown_length_fit_their_tightest_prompt():
    workload = read('input,output,doc_ids\n900,1,"[""a"", ""b""]"\n400,1,b\n50,1,\n')
    assert [request.pieces for request in workload.generate()] == [((0, 300), (1, 200)), ((1, 200),), ()]
    assert workload.notes[-1].kind == "document_lengths"


def test_a_session_goes_on_only_where_the_prompt_can_hold_it():
    requests = read("session,input,output\nx,100,50\nx,120,10\nx,140,10\nx,60,10\n").generate()
    assert [request.pieces for request in requests] == [
        ((0, 100),), ((0, 100), (1, 20)), ((0, 100), (1, 20), (2, 10)), (),
    ]  # fmt: skip
    assert [request.output_id for request in requests] == [None, 2, None, None]


def test_the_example_log_in_any_order():
    header, *rows = EXAMPLE.read_text(encoding="utf-8").splitlines()
    random.Random(0).shuffle(rows)
    assert read("\n".join([header, *rows])).generate() == checked_requests(Workload.from_trace(EXAMPLE))


def test_paths_and_sizes_that_cannot_be_read(tmp_path):
    for path, message in ((tmp_path, "is a folder"), (tmp_path / "none.csv", "cannot read"), (None, "usable path")):
        with pytest.raises(InferplanError, match=message):
            Workload.from_trace(path)
    with pytest.raises(InferplanError, match="limit of 1 MiB"):
        read(gzip.compress(b"0" * 2**21), limit_mib=1)


def test_any_damage_gives_sound_requests_or_a_refusal():
    rng = random.Random(0)
    blocks = json_lines({"timestamp": n, "input_length": 600, "output_length": 2, "hash_ids": [1, n]} for n in (2, 3))
    example = "\n".join(EXAMPLE.read_text(encoding="utf-8").splitlines()[:5])
    samples = [text for text in SAVED.values() if isinstance(text, str)] + [blocks, example] * 6
    scraps = [
        *'",;.|{}[]:-#\n\t 0e\u00b2\u0663',
        "",
        "null",
        "NaN",
        "1e999",
        "9" * 30,
        "9" * 400,
        "9" * 5000,
        "[" * 3000,
    ]
    answered = 0
    for _ in range(2000):
        text = rng.choice(samples)
        for _ in range(rng.randint(1, 3)):
            place = rng.randrange(len(text) + 1)
            text = text[:place] + rng.choice(scraps) + text[place + rng.choice([0, 0, 1, 3]) :]
        try:
            workload = read(text)
        except InferplanError:
            continue
        checked_requests(workload)
        answered += 1
    assert answered > 200


@pytest.mark.parametrize(
    ("name", "count", "duration_s", "inputs", "outputs"),
    [
        ("azure2023/AzureLLMInferenceTrace_conv.csv", 19_366, 3501.7, (1154.7, 14_050), (211.1, 1000)),
        ("azure2023/AzureLLMInferenceTrace_code.csv", 8819, 3435.9, (2047.8, 7437), (27.9, 1899)),
        ("mooncake/conversation_trace.jsonl", 12_031, 3537.0, (12_035.1, 126_195), (342.6, 2000)),
        ("mooncake/toolagent_arxiv_first1000.jsonl", 1000, 177.1, (9792.0, 121_290), (199.1, 2000)),
        ("mooncake/synthetic_trace.jsonl", 3993, 1022.0, (15_325.5, 191_378), (149.1, 893)),
        ("ragpulse", 7106, 604_453 + 604_603 - 82, (2943.6, 7712), (283.2, 2183)),
        ("burstgpt/BurstGPT_1_dense_120.csv", 120, 4, (284.1, 692), (2.8, 19)),
        ("burstgpt/BurstGPT_1_span30s_120.csv", 120, 30, (64.1, 79), (3.7, 7)),
        ("bailian/traceA_sample_24rows.jsonl", 24, 28.0, (1467.5, 7061), (328.9, 919)),
    ],
)
def test_published_traces(corpus, name, count, duration_s, inputs, outputs):
    table = np.array([request[:3] for request in checked_requests(Workload.from_trace(corpus / "traces" / name))])
    found = (len(table), table[-1, 0], table[:, 1].mean(), table[:, 1].max(), table[:, 2].mean(), table[:, 2].max())
    assert found == pytest.approx((count, duration_s, *inputs, *outputs), abs=0.051)


def test_a_shuffled_trace_with_tied_times_equals_the_clean_one(corpus):
    lines = (corpus / "traces/mooncake/toolagent_arxiv_first1000.jsonl").read_text(encoding="utf-8").splitlines()
    assert read("\n".join(random.Random(0).sample(lines, len(lines)))) == read("\n".join(lines))
