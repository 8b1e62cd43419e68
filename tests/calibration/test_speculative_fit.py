"""Published runs with speculative decoding are a kind of their own."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from command_line import run

from inferplan import Deployment, Workload, simulate
from inferplan.answers.evidence import evidence_for
from inferplan.calibration import fit
from inferplan.calibration.measurements import Case, published
from inferplan.profiles import Constants, Profile, fitted_constants


def test_a_speed_up_is_over_the_same_run_without_speculation():
    on, load = Deployment("llama-3.1-8b", "h100", speculative="eagle3"), {"users": 4, "requests": 20}
    ours, plain = (simulate(each, Workload(500, 100, **load)) for each in (on, Deployment("llama-3.1-8b", "h100")))
    expected = {
        "tpot_ms": plain.tpot_ms.mean / ours.tpot_ms.mean,
        "output_tok_s": ours.output_tok_s / plain.output_tok_s,
    }
    for figure, speed_up in expected.items():
        case = Case("speculative", on, {"input_tokens": 500, "output_tokens": 100, "speedup_of": figure} | load, {})
        assert case.predict()["speedup"] == pytest.approx(speed_up)


def test_the_fit_finds_a_draft_pass_that_it_was_not_told_and_moves_nothing_else(monkeypatch):
    fitted = fitted_constants()
    world = Profile(_constants=Constants({**fitted.values, "draft_pass_us": 600}))
    rows = [row for row in published() if row.source in ("angelslim", "trtllm-blog")]
    made_up = [replace(row, measured=row.case().under(world).predict()) for row in rows]
    monkeypatch.setattr(fit, "published", lambda: made_up)
    with ThreadPoolExecutor(1) as executor:
        found = fit.constants_without_each("source", executor, "speculative")["trtllm-blog"]
    # These runs have no recurrent layer, which leaves that constant at its prior.
    moved = {"draft_pass_us": pytest.approx(600, rel=0.06), "recurrent_verify_us": pytest.approx(5)}
    assert found.values == {**fitted.values, **moved}


def test_only_a_method_with_enough_timed_runs_counts_as_measured():
    def level(model, hardware, **settings):
        return evidence_for(Deployment(model, hardware, **settings)).setup_level

    assert level("llama-3.1-8b", "h100", speculative="eagle3") == "measured"
    assert level("deepseek-r1", "8xh200", speculative="mtp") == "thin"
    assert level("llama-3.1-8b", "h100", speculative="ngram") == "unmeasured"
    local = {"engine": "llama.cpp", "speculative": "draft", "draft_model": "llama-3.2-1b"}
    assert level("llama-3.1-8b", "rtx4090", **local) == "unmeasured"


def test_the_command_scores_them_and_finds_the_nearest():
    assert "published runs with speculation" in run("accuracy --metric speedup").text
    assert "Speculative decoding, by source" in run("accuracy --by source").text
    assert "eagle3 drafting 5), from a100-study" in run("accuracy llama-3.1-8b --on a100 --speculative eagle3").text
    assert "drafting" not in run("accuracy llama-3.1-8b --on a100").text
