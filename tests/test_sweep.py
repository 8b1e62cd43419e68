import random

import pytest
from start_checks import reasons_not_to_start
from sweep import CLUSTERS, MACHINES, faults_of, fleet_faults_of, plans_of, starts_of

from inferplan import Deployment, load_model
from inferplan.hardware import accelerators
from inferplan.models import catalog_names


def test_every_model_and_every_card_obey_the_laws_at_least_once():
    draw, names, cards = random.Random(0), catalog_names(), accelerators()
    pairs = [(name, draw.choice(cards)) for name in names] + [(draw.choice(names), card) for card in cards]
    results = [faults_of(load_model(name), card) for name, card in pairs]
    assert [fault for _, faults in results for fault in faults] == []
    assert sum(tried for tried, _ in results) > 5 * len(pairs)


def test_a_sample_of_fleets_obey_the_laws():
    names = ["kimi-k2", "deepseek-v3", *catalog_names()[::12]]
    results = [fleet_faults_of(load_model(name), CLUSTERS[at % len(CLUSTERS)]) for at, name in enumerate(names)]
    assert [fault for _, faults in results for fault in faults] == []
    assert sum(tried for tried, _ in results) > 5 * len(names)


def test_a_sample_of_estimates_and_remedies_would_start():
    draw = random.Random(0)
    results = [starts_of(load_model(name), draw.choice(MACHINES)) for name in catalog_names()[::4]]
    assert [fault for _, faults in results for fault in faults] == []
    assert sum(tried for tried, _ in results) > 4 * len(results)


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
@pytest.mark.parametrize("model", ["deepseek-v4-flash", "gpt-oss-120b", "gemma-4-26b-a4b", "qwen3.8-27b", "gemma-3-4b"])
def test_plans_would_start(model, engine):
    tried, faults = plans_of(load_model(model), engine, ["t4", "a100", "h200"])
    assert (faults, tried > 0) == ([], True)


@pytest.mark.parametrize(
    ("model", "hardware", "flags", "reason"),
    [
        ("gpt-oss-120b", "a100", "--kv-cache-dtype fp8", "FP8 cache on Triton"),
        ("gemma-4-31b", "h100", "", "no room for a video"),
        ("qwen3.8-27b", "h100", "--max-num-seqs 1024", "too few state blocks"),
        ("kimi-k2.5", "8xh200", "", "no remote code"),
        ("llama-3.1-8b", "rtx-4090", "--max-model-len 131072", "no room for one sequence"),
    ],
)
def test_the_check_finds_commands_that_would_not_start(model, hardware, flags, reason):
    command = f"vllm serve model --max-model-len 2300 --max-num-seqs 16 --max-num-batched-tokens 2048 {flags}"
    assert reason in reasons_not_to_start(command, Deployment(model, hardware))
