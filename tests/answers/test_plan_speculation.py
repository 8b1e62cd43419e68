"""Plans with speculative decoding. Fleets are checked by the replays of plan_checks.py."""

import csv
import json
import math
import shlex
from dataclasses import replace
from functools import cache

import pytest
from command_line import run
from plan_checks import MARGIN, cheapest_by_exhaustion, drawn_load, on_target

from inferplan import SLO, InferplanError, Workload, load_model, plan, simulate
from inferplan.answers.plan.bounds import bound_at, most_at_any_depth, tuned
from inferplan.answers.plan.candidates import Candidate, Spares, started_for
from inferplan.answers.plan.demand import demand_of
from inferplan.answers.plan.depth import at_best_depth
from inferplan.answers.plan.speculation import Drafts
from inferplan.deployment import Deployment
from inferplan.notes import kind_of
from inferplan.questions.onward import links

MODEL, CARDS = "qwen3.5-9b", ["g6e.xlarge", "g5.xlarge"]
LOAD, FAST = Workload(200, 40, rate=14), SLO(ttft_ms=1000, tok_s=45)
ONE_WAY = {"hardware": "g6e.xlarge", "weights": "fp8", "kv": "bf16", "top": 1}
LIGHT = Workload(100, 40, users=1)
ASKED = "--users 1 --input 100 --output 40 --on g6e.xlarge --weights fp8 --kv bf16"


@cache
def planned(speculative=None):
    return plan(MODEL, LOAD, FAST, hardware=CARDS, weights="fp8", kv="bf16", top=2, speculative=speculative)


def candidate_of(deployment, workload):
    started = started_for(deployment.replace(max_num_seqs=16, max_batched_tokens=2048), workload)
    return Candidate(started, (deployment.hardware,), Spares())


def demand_for(workload, slo):
    return demand_of(workload, slo, margin=MARGIN, reuse="prefix", router=None, context=math.inf)


def test_the_models_own_head_makes_a_cheaper_fleet_that_holds_on_requests_that_it_never_saw():
    best = planned().options[0]
    assert best.deployment.speculative == "mtp"
    assert best.cost_usd < planned("off").options[0].cost_usd
    load = drawn_load(LOAD, best.simulation.e2e_ms.mean / 1000, best.deployment.replicas, 10_000)
    assert on_target(best.deployment, LOAD, load, FAST, 1 + MARGIN) >= 98.5
    assert on_target(best.deployment.without_speculation(), LOAD, load, FAST, 1 + MARGIN) < 99


def test_what_is_found_without_speculation_is_what_off_gives():
    off = [option.to_dict() for option in planned("off").options]
    plain = [option.to_dict() for option in planned().options if not option.deployment.speculation]
    assert plain[0] == off[0] == planned().without_speculation.to_dict()
    assert all(option in off for option in plain)
    assert not any(option["deployment"]["speculative"] for option in off)
    assert planned("off").without_speculation is None


def test_a_named_method_is_used_by_every_option_and_compared_with_none():
    question = {"model": MODEL, "workload": LIGHT, "slo": SLO(tok_s=15), "hardware": CARDS, "top": 2}
    result = plan(**question, speculative="ngram")
    assert {option.deployment.speculative for option in result.options} == {"ngram"}
    assert result.without_speculation.to_dict() == plan(**question, speculative="off").options[0].to_dict()


def test_at_one_price_the_fleet_that_assumes_nothing_wins():
    result = plan(MODEL, LIGHT, SLO.tier("realtime"), **ONE_WAY)
    assert [option.deployment.speculative for option in result.options] == [None]
    assert "speculation_unused" in map(kind_of, result.notes)


def test_an_assumed_acceptance_is_flagged_and_a_given_one_is_not(tmp_path):
    assumed = planned().options[0]
    assert assumed.assumes_acceptance
    assert "assumed_acceptance" in map(kind_of, assumed.warnings)
    (given,) = plan(MODEL, LIGHT, SLO(tok_s=90), acceptance_length=3.5, **ONE_WAY).options
    assert (given.deployment.speculative_tokens, given.deployment.acceptance_length) == (3, 3.5)
    assert not given.assumes_acceptance
    assert "assumed_acceptance" not in map(kind_of, given.warnings)
    planned().write_csv(tmp_path / "options.csv")
    row = next(csv.DictReader((tmp_path / "options.csv").read_text().splitlines()))
    assert (row["speculative"], row["assumes_acceptance"]) == ("mtp", "True")


def test_harder_text_gets_a_lower_acceptance():
    def rate(text_kind):
        (option,) = plan(
            MODEL, LIGHT, SLO(), speculative="mtp", speculative_tokens=2, text_kind=text_kind, **ONE_WAY
        ).options
        return option.deployment.acceptance_length

    assert rate("chat") < rate(None) < rate("math")


def test_the_report_says_what_the_fleet_rests_on_and_what_it_costs_without():
    text = run(f"plan {MODEL} {ASKED} --on p5.4xlarge --tok-s 70").text
    for words in ("counts on speculative decoding", "a round, assumed", "sized on an assumption", "no speculation"):
        assert words in text
    assert "Without that it takes" in text
    assert '--speculative-config \'{"method":"mtp"' in text
    assert "No fleet meets these terms without" in run(f"plan {MODEL} {ASKED} --tok-s 70").text
    assert run(f"plan {MODEL} {ASKED} --tok-s 70 --speculative off").status == 1


def test_each_tier_that_speculates_is_shown_without_too():
    asked = "--users 1 --input 100 --output 40 --on g6.xlarge --weights fp8 --kv bf16"
    text = run(f"plan {MODEL} {asked} --tier all --speculative mtp --speculative-tokens 2").text
    for words in ("mtp=2", "Batch, no speculation", "sized on an assumption", "That saves nothing"):
        assert words in text


def test_a_speed_that_a_shallow_draft_only_just_misses_gets_a_deeper_one():
    (option,) = plan(MODEL, LIGHT, SLO(tok_s=70), **ONE_WAY).options
    assert simulate(option.deployment, LIGHT, SLO(tok_s=70), margin=MARGIN).slo_met
    assert not simulate(option.deployment.replace(speculative_tokens=1), LIGHT, SLO(tok_s=70), margin=MARGIN).slo_met


def test_an_engine_or_a_layout_that_cannot_speculate_is_planned_without():
    result = plan(MODEL, LIGHT, SLO(tok_s=15), hardware="g6e.xlarge", engine="llama.cpp", top=2)
    assert {option.deployment.speculative for option in result.options} == {None}
    refused = plan(MODEL, LIGHT, SLO(), hardware="g6e.xlarge", engine="llama.cpp", speculative="mtp")
    assert "not modelled on llama.cpp" in refused.problem
    pipeline = Deployment(MODEL, "g6e.12xlarge", engine="sglang", engine_version="0.5.11", tp=1, pp=2)
    drafts = Drafts({"speculative": "mtp"}, (1, 2, 3), required=False)
    assert at_best_depth(candidate_of(pipeline, LOAD), drafts, demand_for(LOAD, FAST), 2) is None


@pytest.mark.parametrize("from_a_folder", [False, True])
def test_the_replay_command_names_the_draft_model(from_a_folder, tmp_path):
    draft = "llama-3.2-1b"
    if from_a_folder:
        sizes = {"hidden_size": 512, "intermediate_size": 1024, "num_hidden_layers": 2, "num_attention_heads": 8}
        config = {"model_type": "llama", "vocab_size": 128_256, "max_position_embeddings": 131_072, **sizes}
        (draft := tmp_path / "my draft").mkdir()
        (draft / "config.json").write_text(json.dumps(config))
    (option,) = plan("llama-3.1-8b", LIGHT, SLO(), speculative="draft", draft_model=draft, **ONE_WAY).options
    words = shlex.split(option.simulate_command)
    assert words[words.index("--draft-model") + 1] == str(draft)
    assert run("", *words[1:], "--json").json["tpot_ms"] == option.simulation.to_dict()["tpot_ms"]


def test_a_draft_model_that_no_flag_can_name_has_no_replay_command():
    draft = replace(load_model("llama-3.2-1b"), name="mine", source="", hub_id=None)
    (option,) = plan("llama-3.1-8b", LIGHT, SLO(), speculative="draft", draft_model=draft, **ONE_WAY).options
    assert option.simulate_command is None


def test_a_link_to_the_plan_keeps_the_speculation():
    values = {"model": MODEL, "hardware": "l40s", "rate": 1, "speculative": "mtp", "acceptance_length": 2.2}
    (link,) = links("simulate", values, None)
    assert (link.values["speculative"], link.values["acceptance_length"]) == ("mtp", 2.2)


@pytest.mark.parametrize(
    ("model", "arguments", "words"),
    [
        ("llama-3.1-8b", {"speculative": "mtp"}, "has no MTP head"),
        ("llama-3.1-8b", {"text_kind": "code"}, "has no MTP head"),
        ("llama-3.1-8b", {"speculative": "draft"}, "needs draft_model"),
        ("llama-3.1-8b", {"speculative": "draft", "draft_model": "qwen3-0.6b"}, "vocabulary"),
        (MODEL, {"speculative": "off", "speculative_tokens": 2}, "cannot go with"),
        (MODEL, {"speculative": "fast"}, "off"),
        (MODEL, {"speculative_tokens": 0}, "speculative_tokens"),
        (MODEL, {"acceptance_length": 4.5}, "from 1 to 4"),
        (MODEL, {"draft_model": "qwen3.5-4b"}, "needs speculative"),
    ],
)
def test_settings_that_cannot_hold_are_refused(model, arguments, words):
    with pytest.raises(InferplanError, match=words):
        plan(model, LIGHT, SLO(), **arguments)


@pytest.mark.parametrize("guess", [1, 3, 5])
def test_long_answers_at_speed_draft_deeper_than_long_prompts_in_bulk(guess):
    def depth(workload, slo):
        candidate = candidate_of(Deployment(MODEL, "h100"), workload)
        drafts = Drafts({"speculative": "mtp"}, (1, 2, 3, 4, 5), required=False)
        return at_best_depth(candidate, drafts, demand_for(workload, slo), guess).started.deployment.speculative_tokens

    assert depth(Workload(4000, 20, rate=50), SLO()) == 1
    assert depth(Workload(100, 2000, rate=5), SLO(tok_s=200)) >= 3


@pytest.mark.parametrize(
    ("model", "depth", "lengths", "slo"),
    [
        (MODEL, 1, (1000, 20), SLO(ttft_ms=500)),
        (MODEL, 3, (100, 300), SLO(tok_s=150)),
        (MODEL, 5, (100, 100), SLO(tok_s=200, percentile=50)),
        (MODEL, 2, (100, 4), SLO(tok_s=100, percentile=90)),
        ("glm-4.7-flash", 3, (300, 100), SLO(e2e_s=1.5)),
    ],
)
def test_no_replica_carries_more_than_its_bounds_say(model, depth, lengths, slo):
    workload, plain = Workload(*lengths, rate=1, spread=0.5), Deployment(model, "h200")
    demand = demand_for(workload, slo)
    candidate = candidate_of(plain.replace(speculative="mtp", speculative_tokens=depth), workload)
    bound = bound_at(candidate, demand, 2048, 1 + MARGIN)
    assert 0 < bound.most < most_at_any_depth(candidate_of(plain, workload), demand)
    deployment = tuned(candidate, bound, demand).deployment
    past = simulate(deployment, workload.with_load(rate=bound.most, requests=4000), slo, margin=MARGIN, steady=True)
    assert past.overloaded or not past.slo_met


def test_pruning_loses_nothing_at_a_fixed_depth():
    workload, slo = LOAD, FAST
    (option,) = plan(MODEL, workload, slo, hardware=CARDS, speculative_tokens=2, top=1).options
    assert option.deployment.speculation
    drafting = {"speculative": "mtp", "speculative_tokens": 2}
    least = cheapest_by_exhaustion(MODEL, workload, slo, CARDS, option.usd_per_hour, **drafting)
    assert option.usd_per_hour == pytest.approx(least)
