import pytest

from inferplan import SLO, Deployment, InferplanError, Workload, estimate, simulate
from inferplan.answers import compare
from inferplan.answers.attribution import attributed
from inferplan.answers.compare import capacity, compare_caches
from inferplan.answers.launch.server import launch_of
from inferplan.answers.routers import compare_routers
from inferplan.notes import Note
from inferplan.physics import start

SMALL = Deployment("llama-3.2-1b", "l4")
ONE_AT_A_TIME = SMALL.replace(max_num_seqs=1)


def test_the_capacity_of_one_slot_is_the_inverse_of_a_requests_time():
    alone = estimate(ONE_AT_A_TIME, 100, 200)
    rate = capacity(ONE_AT_A_TIME, Workload(100, 200, requests=300))
    assert rate == pytest.approx(1000 / alone.e2e_ms, rel=0.03)


def test_the_capacity_under_a_target_follows_queueing_theory():
    # In any single-server queue with Poisson arrivals, the share of requests that wait at all is the utilisation.
    alone = estimate(ONE_AT_A_TIME, 100, 200)
    no_wait = SLO(ttft_ms=alone.ttft_ms + 0.01 * alone.e2e_ms, percentile=60)
    rate = capacity(ONE_AT_A_TIME, Workload(100, 200, requests=1000), no_wait)
    assert rate * alone.e2e_ms / 1000 == pytest.approx(0.4, abs=0.05)


def test_no_rate_meets_an_impossible_target_or_serves_rejected_requests():
    workload = Workload(100, 5, requests=100)
    assert capacity(SMALL, workload, SLO(ttft_ms=0.01)) is None
    assert capacity(SMALL.replace(max_model_len=50), workload) is None


def test_shuffled_documents_pay_only_when_blended():
    workload = Workload(4200, 2, rate=0.5, requests=200, documents=8, document_pool=100)
    result = compare_caches(SMALL, workload)
    off, prefix, blend = (result.options[name] for name in ("off", "prefix", "blend"))
    assert result.pays
    assert (off.simulation.cached_share, off.ttft_gain, off.capacity_gain) == (0, 1, 1)
    # Only 15% of the documents' tokens are computed again, which bounds the gain.
    assert prefix.capacity_gain < 1.3 < 2 < blend.capacity_gain < 1 / 0.15
    assert blend.usd_per_m_output == pytest.approx(SMALL.hourly_usd / 3600 / (blend.capacity_rate * 2) * 1e6)
    assert "(blend-first-miss), which only approximates the answer," in result.verdict
    assert any("Quality is not predicted" in warning for warning in result.warnings)


def test_the_verdict_leaves_out_a_gain_that_only_the_papers_rule_has():
    # Each prompt opens with a document of its own, where LMCache stops looking.
    rows = "".join(f"{2 * at},4100,2,own{at}|a|b,100|2000|2000\n" for at in range(2000))
    result = compare_caches(
        SMALL, Workload.from_trace_data(f"time_s,input,output,docs,doc_tokens\n{rows}".encode(), "log")
    )
    lmcache, paper = result.options["blend-first-miss"], result.options["blend"]
    assert lmcache.simulation.cached_share == 0 and paper.capacity_gain > 2
    assert (result.pays, lmcache.deployable, paper.deployable) == (False, True, False)
    assert "That cannot be deployed: no released engine" in result.verdict


def test_blending_a_shared_start_is_dearer_than_a_prefix_cache():
    result = compare_caches(
        SMALL.replace(reuse="blend-first-miss"), Workload(4000, 2, rate=0.5, requests=100, system_tokens=3000)
    )
    assert list(result.options) == ["off", "prefix", "prefix-ram", "blend"]
    more = result.options["blend"].usd_per_m_output / result.options["prefix"].usd_per_m_output - 1
    assert f"is dearer than a prefix cache: a token costs {more:.0%} more" in result.verdict


@pytest.mark.parametrize(
    ("model", "settings", "obstacle", "instead"),
    [
        ("qwen3-8b", {"reuse": "blend"}, "no released engine", "reuse=blend-first-miss"),
        ("qwen3-8b", {"reuse": "blend-first-miss", "engine": "sglang"}, "only in vLLM", "reuse=prefix"),
        ("qwen3-30b-a3b", {"reuse": "blend-first-miss"}, "only dense", "reuse=prefix"),
        ("gemma-3-27b", {"reuse": "blend"}, "only dense", "reuse=prefix"),
    ],
)
def test_blending_that_cannot_be_deployed_says_so(model, settings, obstacle, instead):
    deployment = Deployment(model, "h200", max_model_len=4096, **settings)
    (warning,) = (each for each in simulate(deployment, Workload(100, 2)).warnings if "cannot be deployed" in each)
    assert obstacle in warning and warning.endswith(f"{instead}.")
    (note,) = (
        each for each in launch_of(start(deployment, longest_input=100, longest_tokens=102)).notes if "blend" in each
    )
    assert "slower than predicted" in note and obstacle in note


def test_the_launch_notes_give_lmcache_each_gpus_share_of_the_store():
    deployment = Deployment("qwen3-8b", "2xh100", reuse="blend-first-miss", recompute_share=0.3, ram_cache_gib=100)
    launch = launch_of(start(deployment, longest_input=100, longest_tokens=102))
    assert "--no-enable-prefix-caching" in launch.words
    notes = " ".join(launch.notes)
    assert "LMCACHE_BLEND_RECOMPUTE_RATIOS=0.3 LMCACHE_MAX_LOCAL_CPU_SIZE=50," in notes and "patched" in notes
    assert "RoPE scaling" in notes and "split over GPUs" in notes


def test_caching_a_few_tokens_does_not_pay_and_a_hybrid_is_not_blended():
    hybrid = Deployment("qwen3.5-4b", "l40s")
    result = compare_caches(hybrid, Workload(1000, 2, users=1, requests=10, system_tokens=16))
    assert (result.pays, list(result.options)) == (False, ["off", "prefix"])
    assert result.verdict.startswith("Caching does not pay here.")


def test_caches_are_not_compared_without_sharing():
    with pytest.raises(InferplanError, match="does not say what its prompts share"):
        compare_caches(SMALL, Workload(100, 10))


def test_a_cache_aware_router_wins_where_each_pool_holds_only_its_share():
    fleet = SMALL.replace(replicas=4, kv_tokens=20_000)
    workload = Workload(4100, 2, rate=2, requests=200, prefix_tokens=4000, prefix_groups=12)
    result = compare_routers(fleet, workload)
    assert result.best == "cache-aware"
    assert result.verdict.startswith("Cache-aware does best")
    assert result.simulations["random"].to_dict() == simulate(fleet.replace(router="random"), workload).to_dict()


def test_routers_tie_on_an_idle_fleet():
    result = compare_routers(SMALL.replace(replicas=2), Workload(100, 5, users=1))
    assert result.verdict.startswith("The routers tie: the whole answer takes")
    assert set(result.tied) == set(result.simulations)


def test_sentences_say_whose_they_are():
    given = {
        "a": ["All.", Note("wait", "Waited 3 s."), "On h100."],
        "b": ["All.", Note("wait", "Waited 1.5 min."), "On h200."],
        "c": ["All."],
    }
    assert attributed(given) == ("All.", "(a; likewise b) Waited 3 s.", "(a) On h100.", "(b) On h200.")


def test_a_long_load_is_sampled_by_the_size_of_its_caches(monkeypatch):
    # Each request is 1,000 tokens of 32 KiB. The pool holds 10 and the RAM 32.8, so 430 fill both ten times.
    monkeypatch.setattr(compare, "_CAPACITY_REQUESTS", (50, 1000))
    monkeypatch.setattr(compare, "_MOST_REPLAYED", 100)
    deployment = SMALL.replace(kv_tokens=10_500, ram_cache_gib=1)
    result = compare_caches(deployment, Workload(998, 2, rate=1, requests=1_000_000, system_tokens=768))
    assert {option.simulation.completed for option in result.options.values()} == {430}
    assert "the first 430 requests of 1,000,000" in " ".join(result.notes)
    assert "in steady service" in " ".join(result.notes)
    assert result.options["prefix"].simulation.cached_share == pytest.approx(768 / 998, abs=0.01)


def test_a_load_within_the_capacity_is_not_called_overloaded(monkeypatch):
    monkeypatch.setattr(compare, "capacity", lambda deployment, *_: 1000 if deployment.reuse == "off" else 1)
    result = compare_caches(Deployment("qwen3.5-4b", "l4"), Workload(4000, 2, rate=20, requests=300, system_tokens=16))
    assert all(option.simulation.overloaded for option in result.options.values())
    assert [each[:14] for each in result.warnings if "Overloaded" in each] == ["(prefix cache)"]
