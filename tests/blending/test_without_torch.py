"""What needs no model: the prompts, the scores, and the refusals that come first."""

import gzip
import json
import math
import random
import subprocess
import sys
from pathlib import Path

import pytest
from command_line import run

import inferplan
from inferplan import InferplanError
from inferplan.blending import measure, scores
from inferplan.blending.prompts import parse_prompts, read_prompts

EXAMPLE = Path(__file__).parents[2] / "examples" / "prompts.jsonl"
GOOD = {"documents": ["one", "two"], "question": "which?"}


def contents(prompts):
    return [(prompt.documents, prompt.question, prompt.answers) for prompt in prompts.items]


def test_any_prompts_come_back_as_they_were_written(tmp_path):
    draw, path = random.Random(0), tmp_path / "prompts.jsonl"

    def text():
        return "x" + "".join(draw.choices('a é語"\\\n\r\t\u2028\x85{[😀', k=draw.randrange(8)))

    for _ in range(100):
        rows = [{"documents": [text(), text()], "question": text(), "answer": text()} for _ in range(3)]
        lines = [json.dumps(row, ensure_ascii=draw.random() < 0.5) for row in rows]
        written = draw.choice([json.dumps(rows, indent=2), "\n".join(lines), "\r\n\r\n".join(lines) + "\r\n"])
        data = written.encode(draw.choice(["utf-8", "utf-8-sig", "utf-16"]))
        path.write_bytes(draw.choice([data, gzip.compress(data)]))
        wanted = [(tuple(row["documents"]), row["question"], (row["answer"],)) for row in rows]
        assert contents(read_prompts(path)) == contents(read_prompts(rows)) == wanted


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"documents": ["a"', "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ("7", "must be an object"),
        ('{"docs": ["a"], "question": "b"}', '"documents" is missing'),
        ('{"documents": "a", "question": "b"}', '"documents" must be a list'),
        ('{"documents": ["a", {"text": "b"}], "question": "b"}', "document 2 must be text"),
        ('{"documents": ["a"], "question": " "}', '"question" is empty'),
        ('{"documents": ["\\ud83d"], "question": "b"}', "document 1 holds half"),
        ('{"documents": ["a"], "question": "b", "answer": true}', '"answer" must be text'),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_line_is_named_before_the_model_is_looked_for(line, cause, tmp_path):
    path = tmp_path / "prompts.jsonl"
    path.write_text(f"{json.dumps(GOOD)}\n\n{line}\n")
    ran = run("blend no-such-model", path)
    assert ran.status == 2
    assert ran.err.startswith(f"error: {path}, line 3: {cause}")
    assert ran.err.count("\n") == 1


def test_what_is_left_out_is_said():
    read = read_prompts([GOOD | {"answers": ["a"]}, GOOD | {"documents": []}, GOOD | {"answer": [1824, "then"]}])
    assert [prompt.answers for prompt in read.items] == [(), ("1824", "then")]
    assert [warning.kind for warning in read.warnings] == ["no_documents", "unread_keys"]
    for text, cause in (("\n", "holds no prompt$"), ('{"documents": [], "question": "a"}', "with a document")):
        with pytest.raises(InferplanError, match=cause):
            parse_prompts(text, "prompts.jsonl")


def test_each_example_has_its_answer_in_one_document():
    for prompt in read_prompts(EXAMPLE).items:
        (answer,) = prompt.answers
        assert sum(answer.removeprefix("the ") in document for document in prompt.documents) == 1, prompt.question


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("qwen3.5-9b", "has recurrent layers"),
        ("deepseek-v3", "has latent attention"),
        ("qwen3-30b-a3b", "is a mixture of experts"),
        ("gemma-3-4b", "also reads images"),
        ("llama3.1:8b", "is a GGUF model"),
    ],
)
def test_a_built_in_model_of_another_kind_is_refused_offline(model, cause, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    ran = run("blend", model, EXAMPLE)
    assert (ran.status, ran.err.count("\n")) == (2, 1)
    assert cause in ran.err


@pytest.mark.parametrize(
    "options",
    [
        {"shares": "0.1,x"},
        {"shares": [1.5]},
        {"shares": 0.2},
        {"shares": [at / 500 for at in range(500)]},
        {"choose_by": "luck"},
        {"tolerance": 0},
        {"answer_tokens": 0},
        {"device": "tpu"},
    ],
)
def test_a_bad_setting_is_named(options):
    with pytest.raises(InferplanError) as caught:
        inferplan.blend("llama-3.2-1b", [GOOD], **options)
    assert [caught.value.argument] == list(options)


def test_a_missing_extra_gets_the_line_that_installs_it(monkeypatch):
    monkeypatch.setattr(measure, "find_spec", lambda module: None)
    ran = run("blend llama-3.2-1b", EXAMPLE)
    assert ran.status == 2
    assert ran.err.endswith('run pip install ".[blend]"\n')


def test_torch_is_not_imported_until_a_measurement_starts():
    code = "import sys, inferplan.cli.blend, inferplan.web.pages.blend; inferplan.blend; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "transformers"} & set(modules)


def test_f1_is_the_overlap_of_words_with_the_nearest_answer():
    assert scores.f1("The Seabird Trust.", ["seabird trust"]) == 1
    # One word of four, and one of two: 2 x 1/4 x 1/2 / (1/4 + 1/2).
    assert scores.f1("It is the river Wend", ["Avon", "Wend Mill"]) == pytest.approx(1 / 3)
    assert scores.f1("", ["Wend"]) == 0


def test_a_lucky_dip_is_not_recommended():
    shares = [0, 0.1, 0.2, 0.3, 1]
    assert scores.smallest_share(shares, [0.3, 0.04, 0.06, 0.05, 0], 0.05) == 0.3
    assert scores.smallest_share(shares, [0.3, 0.2, 0.1, 0.1, 0.06], 0.05) == 1
    assert scores.smallest_share(shares, [0.01] * 5, 0.05) == 0


@pytest.mark.parametrize("prompts", [5, 20])
def test_the_range_holds_the_true_mean_about_9_times_in_10(prompts):
    """On skewed losses, whose mean is known."""
    draw, true_mean = random.Random(0), math.exp(0.8**2 / 2)
    ranges = [scores.mean_range([draw.lognormvariate(0, 0.8) for _ in range(prompts)]) for _ in range(400)]
    assert 0.85 <= sum(low <= true_mean <= high for low, high in ranges) / len(ranges) <= 0.94


def test_too_few_prompts_get_no_range_and_equal_ones_no_width():
    assert scores.mean_range([0.1, 0.2, 0.3, 0.4]) is None
    assert scores.mean_range([0.5] * 6) == (0.5, 0.5)
    assert scores.mean_range([0.11, 0.22, 0.23, 0.24, 0.29])[0] >= 0.11
