"""`inferplan.blend` and its command, on tiny random models and on one real prompt."""

import json
import shutil
from pathlib import Path
from statistics import fmean

import pytest
from blend_samples import REQUIRED, WORDS, made_up_prompts, own_logits, save, slow_blend, tiny_model, torch, write_lines
from command_line import run

import inferplan
from inferplan import InferplanError
from inferplan.blending import decoder, runtime
from inferplan.blending.layout import Template
from inferplan.blending.prompts import Prompt
from inferplan.notes import kind_of

PROMPTS = made_up_prompts(5)
SHARES = [0, 0.15, 0.5, 0.8, 1]
QUICK = {"shares": [], "answer_tokens": 4, "device": "cpu"}


@pytest.fixture(scope="module")
def model():
    return tiny_model()


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    return save(model, tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture
def copy(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "tiny")


@pytest.fixture
def no_loading(monkeypatch):
    monkeypatch.setattr(runtime, "load_weights", lambda *_: pytest.fail("the weights were loaded"))


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def refusal(model, prompts=PROMPTS[:1], **options):
    with pytest.raises(InferplanError) as caught:
        inferplan.blend(model, prompts, **QUICK | options)
    return str(caught.value)


def greedy(logits_of, ids, length=4):
    answer = []
    while len(answer) < length and answer[-1:] != [1]:
        answer.append(int(logits_of(ids + answer)[-1].argmax()))
    return answer


def slow_figures(model, prompt):
    """At each share, the KL, the agreement and the two answers, with none of the product's code."""
    words = ["<s>", "<user>", *" ".join([*prompt["documents"], prompt["question"]]).split(), "</s>", "<model>"]
    ids, spans = list(map(WORDS.index, words)), [range(2, 11), range(11, 25), range(25, 32)]
    answer = greedy(lambda ids: own_logits(model, ids), ids)
    full = own_logits(model, ids + answer[:-1])[-len(answer) :].double().softmax(-1)
    for share in SHARES:
        blend = slow_blend(model, ids + answer[:-1], spans, share, "keys")[-len(answer) :].double().softmax(-1)
        kl = float((full * (full / blend).log()).sum()) / len(answer)
        agreement = fmean(int(row.argmax()) == token for row, token in zip(blend, answer, strict=True))
        own = greedy(lambda ids: slow_blend(model, ids, spans, 0.15, "keys"), ids) if share == 0.15 else []
        yield kl, agreement, *(" ".join(WORDS[token] for token in each if token > 3) for each in (answer, own))


def test_every_figure_and_the_recommendation_equal_the_slow_way(model, folder):
    slow = list(zip(*(slow_figures(model, prompt) for prompt in PROMPTS), strict=True))
    kls = [fmean(figures[0] for figures in row) for row in slow]
    assert kls[0] > kls[1] > kls[2] > kls[3] > 1e-4
    # Right answers that the full prefill gives word for word.
    prompts = [prompt | {"answer": figures[2]} for prompt, figures in zip(PROMPTS, slow[0], strict=True)]
    options = {"shares": "0.8,50%", "answer_tokens": 4, "choose_by": "keys", "device": "cpu"}
    result = inferplan.blend(folder, prompts, tolerance=kls[2] * 1.01, **options)

    assert [point.recompute_share for point in result.points] == SHARES
    assert [point.kl for point in result.points] == pytest.approx(kls, abs=1e-5)
    assert [point.agreement for point in result.points] == [fmean(figures[1] for figures in row) for row in slow]
    assert [(each.full_answer, each.answers[1]) for each in result.prompts] == [figures[2:] for figures in slow[1]]
    assert result.full_f1 == result.at(1).f1 == 1 > result.at(0.15).f1
    assert (result.prompts[0].input_tokens, result.prompts[0].document_tokens) == (37, 30)
    low, high = result.recompute_share_range
    assert low <= result.recompute_share == 0.5 < high
    unanswered = [prompt | {"answer": None} for prompt in prompts]
    assert inferplan.blend(folder, unanswered, tolerance=kls[2] * 0.99, **options).recompute_share == 0.8


def test_the_seed_moves_only_the_random_choice(folder):
    first, again, other = (inferplan.blend(folder, PROMPTS[:1], seed=seed, **QUICK).at(0.15) for seed in (0, 0, 1))
    assert first.kl == again.kl == other.kl
    assert first.random_kl == again.random_kl != other.random_kl


def test_a_speedup_is_the_full_prefills_time_over_the_blends(folder, monkeypatch):
    times = iter([120, 150, 20, 40])
    monkeypatch.setattr(runtime.Device, "timed", lambda _, work, repeats: (work(), next(times)))
    result = inferplan.blend(folder, PROMPTS[:1], **QUICK)
    assert [point.speedup for point in result.points] == [6, 3, 0.8]


@pytest.mark.parametrize("name", ["cuda", "mps"])
def test_an_accelerator_is_waited_for_on_both_sides_of_a_timing(name, monkeypatch):
    events = []
    monkeypatch.setattr(getattr(torch, name), "synchronize", lambda: events.append("wait"))
    monkeypatch.setattr(runtime.time, "perf_counter", lambda: events.append("clock") or len(events))
    runtime.Device(name).timed(lambda: events.append("work"), 1)
    assert events == ["wait", "clock", "work", "wait", "clock"]


def test_the_command_gives_a_table_a_chart_and_flags_that_the_simulator_takes(folder, tmp_path):
    path = write_lines(tmp_path / "prompts.jsonl", PROMPTS)
    line = "blend --shares 0.9 --answer-tokens 1 --tolerance 0.1"
    ran, printed = (
        run(f"{line} --html", tmp_path / "blend.html", folder, path),
        run(f"{line} --json", folder, path).json,
    )
    assert ran.status == 0
    assert printed["format_version"] == 1
    assert all({"recompute_share", "kl", "agreement", "speedup", "random_kl"} <= set(p) for p in printed["points"])
    share = printed["recompute_share"]
    assert ran.text.startswith(f"Recompute {share:.0%} of the documents' tokens")
    assert f"15% {printed['points'][1]['kl']:.3f} " in ran.text
    assert "{:.3f} to {:.3f}".format(*printed["points"][1]["kl_range"]) in ran.text
    assert all(words in ran.text for words in ("█", "--choose-by keys", "With only 5 prompts"))
    assert 'data-chart="loss"' in (tmp_path / "blend.html").read_text()
    (flags,) = (row for row in ran.out.splitlines() if "--recompute-share" in row)
    assert flags.split()[-1] == f"{share:g}"
    small = "llama-3.2-1b --on l4 --input 1200 --output 2 --documents 2 --requests 10"
    assert run(f"simulate {small} --json {flags}").json["deployment"]["recompute_share"] == share


def test_the_answer_is_no_when_only_a_full_prefill_meets_the_tolerance(folder, tmp_path):
    path = write_lines(tmp_path / "prompts.jsonl", [{"documents": ["w1 w2 w3"] * 3, "question": "w4"}])
    ran = run("blend --shares 0 --answer-tokens 1 --tolerance 0.000001", folder, path, encoding="ascii")
    assert ran.status == 1
    assert ran.text.startswith("Tolerance missed: of the shares tried, none below 100%")
    assert all(words in ran.text for words in ("there is no range", "such as --shares 0.575", "not proof"))
    assert "90% interval" not in ran.text
    assert not any(words in ran.text for words in ("--recompute-share", "F1", "?"))


def test_a_report_with_nowhere_to_go_is_refused_before_the_weights_load(folder, tmp_path, no_loading):
    ran = run("blend --html", tmp_path / "lost" / "a.html", folder, write_lines(tmp_path / "prompts.jsonl", PROMPTS))
    assert (ran.status, "there is no folder" in ran.err) == (2, True)


def test_progress_reaches_its_end_and_ctrl_c_stops_it(folder, tmp_path, monkeypatch):
    steps = []
    inferplan.blend(folder, PROMPTS[:2], progress=lambda *step: steps.append(step), **QUICK)
    assert steps == [(done, 6) for done in range(7)]

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(decoder.Decoder, "blend", interrupt)
    assert run("blend", folder, write_lines(tmp_path / "prompts.jsonl", PROMPTS)) == (130, "", "")
    assert torch.is_grad_enabled()


def test_a_prompt_is_laid_out_in_the_chat_template_or_as_plain_text(folder):
    tokenizer = runtime.load_tokenizer(folder, "tiny")
    prompt = Prompt("", ("w1 w2", "w3 w5</s>"), "w4", ())

    def words():
        layout = Template(tokenizer, "tiny").lay_out(prompt)
        return " ".join(WORDS[token] for token in layout.ids), layout.documents

    assert words() == ("<s> <user> w1 w2 w3 ? w4 </s> <model>", (range(2, 4), range(4, 6)))
    tokenizer.chat_template = None
    assert words() == ("<s> w1 w2 w3 ? Question: w4 Answer:", (range(1, 3), range(3, 5)))
    with pytest.raises(InferplanError, match="makes no tokens"):
        Template(tokenizer, "tiny").lay_out(Prompt("", (" ",), "w4", ()))
    for template, cause in (("{{ raise_exception('no users') }}", "fails: no users"), ("<s>", "exactly once")):
        tokenizer.chat_template = template
        with pytest.raises(InferplanError, match=cause):
            words()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "gemma"}, "is of the type 'gemma'"),
        ({"auto_map": {"AutoModelForCausalLM": "own.Model"}}, "needs code of its own"),
        ({"quantization_config": {"quant_method": "fp8"}}, "is quantized"),
        ({"transformers_weights": "adapter_model.bin"}, "names a weights file"),
        ({"num_hidden_layers": 1}, "only one layer"),
        ({"num_hidden_layers": 1000, "intermediate_size": 10**6, "hidden_size": 8192}, "this machine's cpu can give"),
        ({"max_position_embeddings": 40}, "prompt 1: its 37 tokens and 4 for the answer are over 40, the context"),
        (
            {
                "max_position_embeddings": 10,
                "rope_parameters": {"rope_type": "yarn", "rope_theta": 100.0, "factor": 4.0},
            },
            "are over 40, the context",
        ),
        ({"vocab_size": 20}, "gives tokens that the model does not have"),
        ({"rope_parameters": {"rope_type": "proportional", "rope_theta": 100.0}}, "rotary positions that blend cannot"),
        (
            {
                "max_position_embeddings": 40,
                "rope_parameters": {"rope_type": "dynamic", "rope_theta": 100.0, "factor": 4.0},
            },
            "over 40, the length up to which the dynamic rotary positions",
        ),
    ],
)
def test_what_cannot_be_measured_is_refused_before_the_weights_load(copy, no_loading, changes, cause):
    edit(copy / "config.json", **changes)
    assert cause in refusal(copy)


def test_a_folder_that_lacks_a_part_is_refused_before_the_weights_load(copy, no_loading):
    (copy / "tokenizer.json").write_text("{")
    assert "cannot read the tokenizer" in refusal(copy)
    (copy / "tokenizer.json").unlink()
    assert "has no tokenizer.json" in refusal(copy)
    (copy / "model.safetensors").rename(copy / "pytorch_model.bin")
    assert "has no model.safetensors" in refusal(copy)
    index = copy / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"a": "pytorch_model.bin"}}))
    assert "must list safetensors files" in refusal(copy)
    index.write_text(json.dumps({"weight_map": {"a": "part.safetensors"}}))
    assert "lacks part.safetensors" in refusal(copy)


def test_running_out_of_memory_gets_one_line(folder, monkeypatch):
    monkeypatch.setattr(decoder.Decoder, "store", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    assert "ran out of memory" in refusal(folder)


def test_a_device_that_is_absent_is_refused(folder, no_loading, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert refusal(folder, device="cuda") == "device=cuda is not there for torch to use"


def test_weights_that_do_not_match_are_never_left_random(copy):
    for changes in ({"num_hidden_layers": 5}, {"num_hidden_layers": 4, "intermediate_size": 40}):
        edit(copy / "config.json", **changes)
        assert "do not match its config" in refusal(copy)
    (copy / "model.safetensors").write_bytes((copy / "model.safetensors").read_bytes()[:9000])
    assert "cannot load the weights" in refusal(copy)


def test_a_model_that_is_misread_gives_no_figures(folder, monkeypatch):
    monkeypatch.setattr(decoder, "_rotated", lambda heads, rows: heads)
    assert "does not run here as it does in transformers" in refusal(folder)


def test_a_model_too_large_for_32_bits_runs_in_16(folder, model, monkeypatch):
    exact = inferplan.blend(folder, PROMPTS[:1], **QUICK)
    # The weights, and for each of 41 tokens, four caches of 128 values and 400 that a layer holds.
    values = sum(weight.numel() for weight in model.parameters()) + 41 * (4 * 128 + 400)
    monkeypatch.setattr(runtime.host, "usable_ram_gib", lambda: 3 * values / 2**30)
    halved = inferplan.blend(folder, PROMPTS[:1], **QUICK)
    assert (exact.dtype, halved.dtype) == ("float32", "bfloat16")
    assert halved.at(0).kl == pytest.approx(exact.at(0).kl, rel=0.2)
    monkeypatch.setattr(runtime.host, "usable_ram_gib", lambda: 2 * values / 2**30)
    assert "with a prompt of 41 tokens" in refusal(folder)


@pytest.mark.skipif(not REQUIRED, reason="downloads 269 MB, so it runs only if INFERPLAN_REQUIRE_BLEND=1")
def test_on_a_real_model_a_share_of_15_percent_halves_the_loss_and_beats_chance(monkeypatch):
    monkeypatch.setattr(runtime.Device, "timed", lambda _, work, repeats: (work(), 1))  # a benchmark shows the speed
    with (Path(__file__).parents[2] / "examples" / "prompts.jsonl").open() as lines:
        prompt = json.loads(next(lines)) | {"answer": None}
    result = inferplan.blend("HuggingFaceTB/SmolLM2-135M-Instruct", [prompt], shares=[], device="cpu")
    none, some, _ = result.points
    assert some.kl < min(none.kl / 2, some.random_kl)
    assert list(map(kind_of, result.warnings)) == ["few_prompts"]
