import re

from model_samples import TINY, write_folder
from web_samples import CONFIG, SMALL, ask

DRAFTING = SMALL | {"speculative": "draft", "draft_model": "llama-3.2-1b", "acceptance_length": "2.5"}


def test_a_page_shows_the_draft_model_and_passes_it_on(api):
    answer = str(ask(api, "estimate", DRAFTING))
    assert "llama-3.2-1b drafting 3 tokens" in answer
    assert "--speculative draft --draft-model llama-3.2-1b --acceptance-length 2.5" in answer
    (to_plan,) = re.findall(r'data-page="plan" data-state="([^"]*)"', answer)
    assert "llama-3.2-1b" in to_plan.partition("draft_model")[2]


def test_a_page_takes_no_path_for_a_draft_model(api, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_folder(tmp_path / "small", TINY | {"vocab_size": 128_256})
    assert "unknown model" in str(ask(api, "estimate", DRAFTING | {"draft_model": "./small"})["error"])


def test_a_pasted_config_does_not_stand_for_the_draft_model(api):
    assert "128,256 tokens" in str(ask(api, "estimate", DRAFTING | {"config": CONFIG})["error"])


def test_the_plan_page_drafts_with_a_model_from_the_catalog_alone(api):
    asked = DRAFTING | {"hardware": "g6.xlarge", "users": "1", "weights": "bf16", "kv": "bf16", "top": "1"}
    answer = ask(api, "plan", asked)["answer"]
    assert answer["result"]["options"][0]["deployment"]["draft_model"]["name"] == "llama-3.2-1b"
    assert "2.5 tokens a round, as given" in answer["html"]
    assert "unknown model" in str(ask(api, "plan", asked | {"draft_model": "./small"})["error"])
