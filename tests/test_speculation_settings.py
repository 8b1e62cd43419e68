"""Speculative decoding as a Deployment describes it: defaults, refusals, ranges and commands."""

import json
import shlex

import pytest

from inferplan import Deployment, InferplanError
from inferplan.answers.evidence import evidence_for
from inferplan.answers.launch import launch_of
from inferplan.deployment.acceptance import length_at
from inferplan.engines.checkpoints import eagle3_heads
from inferplan.models import catalog_models
from inferplan.physics import set_up

MTP, EAGLE3, NGRAM = ({"speculative": method} for method in ("mtp", "eagle3", "ngram"))
DRAFT = {"speculative": "draft", "draft_model": "qwen3-0.6b"}
SGLANG = {"engine": "sglang"}


def launch(model, hardware="h100", **settings):
    return launch_of(set_up(Deployment(model, hardware, **settings), longest_input=2000, longest_tokens=2300))


def notes_of(deployment):
    return {note.kind: note for note in deployment.notes}


def test_what_each_method_drafts_with():
    assert Deployment("qwen3-8b", "h100").speculation is None
    mtp = Deployment("qwen3.6-27b", "h100", **MTP).speculation
    assert (mtp.tokens, len(mtp.draft_layers), mtp.draft_words) == (3, 1, 248_320)
    eagle3 = Deployment("llama-3.1-8b", "h100", **EAGLE3).speculation
    (layer,) = eagle3.draft_layers
    assert (layer.attention.parameters, layer.mlp.parameters) == (2 * 4096 * (4096 + 1024), 3 * 4096 * 14336)
    assert eagle3.draft_words == 32_000
    draft = Deployment("qwen3-8b", "h100", **DRAFT).speculation
    assert (draft.draft_model.name, len(draft.draft_layers), draft.draft_words) == ("qwen3-0.6b", 28, 151_936)
    assert Deployment("qwen3-8b", "h100", **NGRAM).speculation.draft_layers == ()


def test_an_eagle3_head_is_dense_whatever_the_model():
    (layer,) = Deployment("qwen3-30b-a3b", "h100", **EAGLE3).speculation.draft_layers
    assert (layer.experts, layer.mlp.width) == (None, 8 * 768)


def test_a_round_yields_the_tokens_that_stand_and_one_more():
    assert [length_at(rate, 3) for rate in (0, 0.5, 1)] == [1, 1.875, 4]


@pytest.mark.parametrize(
    ("method", "text_kind", "published"),
    [
        ("mtp", "chat", 2.6),
        ("mtp", "code", 3.3),
        ("eagle3", "chat", 2.5),
        ("eagle3", "code", 3.1),
        ("ngram", None, 1.55),
    ],
)
def test_typical_acceptance_is_near_the_median_of_runs_at_that_depth(method, text_kind, published):
    speculation = Deployment("qwen3.6-27b", "h100", speculative=method, text_kind=text_kind).speculation
    low, high = speculation.acceptance_range
    assert speculation.acceptance_length == pytest.approx(published, rel=0.1)
    assert 1 < low < published < high < 4


def test_an_assumed_acceptance_is_shown_and_widens_the_ranges_of_decoding():
    assumed = Deployment("llama-3.1-8b", "h100", **EAGLE3)
    given = assumed.replace(acceptance_length=2.9)
    assert given.speculation.acceptance_range == (2.9, 2.9)
    assert "acceptance" not in notes_of(given)
    assert notes_of(assumed)["acceptance"].settings == ("acceptance_length",)
    wide, narrow = evidence_for(assumed).factors, evidence_for(given).factors
    assert wide["ttft_ms"] == narrow["ttft_ms"]
    for metric in ("tpot_ms", "output_tok_s", "capacity"):
        assert wide[metric][0] < narrow[metric][0] < narrow[metric][1] < wide[metric][1]


def test_a_kind_of_text_without_figures_is_said_to_have_none():
    deployment = Deployment("qwen3-8b", "h100", text_kind="code", **NGRAM)
    assert "for want of figures on code" in notes_of(deployment)["acceptance"]


def test_off_is_no_speculation_whatever_a_command_says():
    assert Deployment("qwen3-8b", "h100", speculative="off") == Deployment("qwen3-8b", "h100")
    command = """vllm serve Qwen/Qwen3-8B --speculative-config '{"method":"ngram","num_speculative_tokens":2}'"""
    assert Deployment.from_command(command, "h100").speculative_tokens == 2
    assert Deployment.from_command(command, "h100", speculative="off").speculation is None


def test_a_method_without_published_runs_is_unmeasured():
    evidence = evidence_for(Deployment("llama-3.1-8b", "h100", **NGRAM))
    assert evidence.level == "unmeasured"
    assert "speculation with n-gram lookup" in evidence.text


@pytest.mark.parametrize(
    ("model", "hardware", "settings", "words", "argument"),
    [
        ("llama-3.1-8b", "h100", MTP, "no MTP head", "speculative"),
        ("qwen3-8b", "h100", {"speculative_tokens": 2}, "needs speculative", "speculative_tokens"),
        ("qwen3-8b", "h100", {"acceptance_length": 2}, "needs speculative", "acceptance_length"),
        ("qwen3-8b", "h100", {"text_kind": "code"}, "needs speculative", "text_kind"),
        ("qwen3-8b", "h100", DRAFT | EAGLE3, "needs speculative=draft", "draft_model"),
        ("qwen3-8b", "h100", {"speculative": "draft"}, "needs draft_model", "draft_model"),
        ("qwen3-8b", "h100", DRAFT | {"draft_model": "qwen-tiny"}, "draft_model: unknown model", "draft_model"),
        ("qwen3-8b", "h100", NGRAM | {"acceptance_length": 4.01}, "from 1 to 4 ", "acceptance_length"),
        ("qwen3-8b", "h100", NGRAM | {"acceptance_length": 0.8}, "from 1 to 4 .* give 3.4", "acceptance_length"),
        ("qwen3-8b", "h100", NGRAM | {"acceptance_length": 70}, "from 1 to 4 ", "acceptance_length"),
        ("qwen3-8b", "h100", NGRAM | {"acceptance_length": "most"}, "from 1 to 4 ", "acceptance_length"),
        ("qwen3-8b", "h100", NGRAM | {"acceptance_length": 2, "text_kind": "code"}, "cannot go with", "text_kind"),
        ("qwen3-8b", "h100", NGRAM | {"max_batched_tokens": 3}, "at least 4", "max_batched_tokens"),
        ("llama-3.1-8b", "h100", DRAFT, "151,936 tokens and llama-3.1-8b has 128,256", "draft_model"),
        ("qwen2.5-coder-32b", "h100", DRAFT, "152,064", "draft_model"),
        ("qwen3-8b", "m4-max", DRAFT | {"draft_model": "qwen3-0.6b-q8_0", "engine": "mlx"}, "not load", "draft_model"),
        ("qwen3-8b", "h100", DRAFT | {"engine_version": "0.14.1"}, "use 0.15", "speculative"),
        ("qwen3-8b", "h100", NGRAM | SGLANG | {"engine_version": "0.5.2"}, "use 0.5.3", "speculative"),
        ("qwen3.6-27b", "m4-max", MTP, "not modelled on llama.cpp", "speculative"),
        ("qwen3-8b", "m4-max", NGRAM | {"engine": "mlx"}, "use a draft model", "speculative"),
        ("qwen3-8b", "m4-max", DRAFT | {"engine": "ollama"}, "use llama.cpp", "speculative"),
        ("qwen3.6-27b", "m4-max", DRAFT | {"engine": "mlx"}, "roll back", "speculative"),
        ("qwen3-8b", "2xh100", EAGLE3 | SGLANG | {"pp": 2}, "pipeline", "pp"),
        ("qwen3-30b-a3b", "2xh100", NGRAM | SGLANG | {"attention_dp": 2}, "attention data", "attention_dp"),
        ("deepseek-v3", "8xb200", MTP | SGLANG | {"pp": 2, "attention_dp": 4}, "both", "pp"),
    ],
)
def test_refusals(model, hardware, settings, words, argument):
    with pytest.raises(InferplanError, match=words) as refused:
        Deployment(model, hardware, **settings)
    assert refused.value.argument == argument


def test_llama_cpp_takes_a_draft_model_whose_table_is_padded_less():
    assert Deployment("qwen2.5-coder-32b", "m4-max", **DRAFT).speculation.draft_words == 151_936


def test_a_draft_model_as_large_as_the_model_is_a_warning():
    assert [each.kind for each in Deployment("qwen3-0.6b", "h100", **DRAFT).warnings] == ["large_draft"]


@pytest.mark.parametrize(("version", "overlaps"), [("0.5.10", False), ("0.5.11", True)])
def test_older_sglang_does_not_overlap_steps_when_it_speculates(version, overlaps):
    deployment = Deployment("qwen3-8b", "h100", engine_version=version, **SGLANG, **EAGLE3)
    assert deployment.overlaps is overlaps
    assert bool(deployment.replace(async_scheduling=True).warnings) is not overlaps


@pytest.mark.parametrize(("settings", "running"), [({}, 48), ({"attention_dp": 8}, 48), ({"max_num_seqs": 100}, 100)])
def test_sglang_runs_48_requests_unless_it_is_told(settings, running):
    deployment = Deployment("deepseek-v3", "8xb200", **SGLANG, **MTP, **settings)
    started = set_up(deployment, longest_input=200, longest_tokens=300)
    assert started.limits.max_num_seqs == running
    assert f"--max-running-requests {running} " in launch_of(started).line
    assert ("speculation_limit" in notes_of(deployment)) == (running == 48)


def test_mlx_serves_one_request_at_a_time_with_a_draft_model():
    assert "--decode-concurrency 1 " in launch("qwen3-8b", "m4-max", engine="mlx", **DRAFT).line


def test_it_is_part_of_the_description_and_can_be_taken_off():
    plain = Deployment("qwen3-8b", "h100")
    drafting = plain.replace(speculative_tokens=4, **DRAFT)
    assert drafting.describe().endswith("qwen3-0.6b drafting 4 tokens)")
    assert drafting.setup != plain.setup
    assert "draft_model='qwen3-0.6b'" in repr(drafting)
    assert json.loads(json.dumps(drafting.to_dict()))["draft_model"]["name"] == "qwen3-0.6b"
    assert drafting.without_speculation() == plain


@pytest.mark.parametrize(
    ("model", "settings", "config"),
    [
        ("qwen3.6-27b", MTP, {"method": "mtp"}),
        ("llama-3.1-8b", EAGLE3, {"method": "eagle3", "model": "yuhuili/EAGLE3-LLaMA3.1-Instruct-8B"}),
        ("qwen3-8b", DRAFT, {"method": "draft_model", "model": "Qwen/Qwen3-0.6B"}),
        ("qwen3-8b", NGRAM, {"method": "ngram"}),
    ],
)
def test_vllms_command(model, settings, config):
    words = shlex.split(launch(model, speculative_tokens=2, **settings).line)
    assert json.loads(words[words.index("--speculative-config") + 1]) == config | {"num_speculative_tokens": 2}


@pytest.mark.parametrize(
    ("model", "hardware", "settings", "words"),
    [
        (
            "qwen3.6-27b",
            "h200",
            SGLANG | MTP,
            "--speculative-algorithm EAGLE --speculative-num-steps 3 --speculative-eagle-topk 1 "
            "--speculative-num-draft-tokens 4",
        ),
        ("qwen3-8b", "h100", SGLANG | DRAFT, "STANDALONE --speculative-draft-model-path Qwen/Qwen3-0.6B "),
        ("qwen3-8b", "h100", SGLANG | NGRAM, "NGRAM --speculative-ngram-max-bfs-breadth 1 "),
        ("deepseek-v3", "8xb200", SGLANG | MTP | {"pp": 2}, "SGLANG_ENABLE_PP_SPEC=1 sglang serve"),
        (
            "qwen3-8b",
            "l4",
            DRAFT | {"engine": "llama.cpp"},
            "M.gguf --spec-type draft-simple --spec-draft-n-max 3",
        ),
        ("qwen3-8b", "m4-max", DRAFT | {"engine_version": "b7941"}, "./Qwen3-0.6B-Q4_K_M.gguf --draft-max 3"),
        ("qwen3-8b", "m4-max", DRAFT | {"engine": "mlx"}, "--draft-model ./Qwen3-0.6B-MLX-4BIT --num-draft-tokens 3"),
    ],
)
def test_other_engines_commands(model, hardware, settings, words):
    assert words in launch(model, hardware, **settings).line


def test_tensorrt_llms_file():
    def config(model, **settings):
        return json.loads(launch(model, "8xb200", engine="trtllm", **settings).files["trtllm.yaml"])

    assert config("deepseek-v3", **MTP)["speculative_config"] == {"decoding_type": "MTP", "num_nextn_predict_layers": 3}
    assert config("qwen3-8b", **DRAFT) == {
        "disable_overlap_scheduler": True,
        "speculative_config": {
            "decoding_type": "DraftTarget",
            "max_draft_len": 3,
            "speculative_model_dir": "Qwen/Qwen3-0.6B",
        },
    }


def test_an_unknown_head_is_a_placeholder_with_a_note():
    command = launch("qwen3-8b", **EAGLE3)
    assert "./your-eagle3-head" in command.line
    assert [note.kind for note in command.notes if "./your-eagle3-head" in note] == ["checkpoint"]


def test_each_known_head_is_for_a_model_of_the_catalog():
    assert {hub_id for heads in eagle3_heads().values() for hub_id in heads} <= {m.hub_id for m in catalog_models()}
