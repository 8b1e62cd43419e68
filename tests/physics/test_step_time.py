import random

import pytest

from inferplan import Deployment, Workload, estimate, simulate
from inferplan.calibration.fit import read_priors
from inferplan.calibration.measurements import published
from inferplan.hardware import accelerators
from inferplan.physics import Cost
from inferplan.physics.attention import Span, spans_of
from inferplan.physics.cost import _Layers
from inferplan.physics.lockstep import decode_ps, prefill_steps
from inferplan.physics.replica import Limits, Pool
from inferplan.physics.step import experts_touched, step_s
from inferplan.physics.windows import Windows
from inferplan.profiles import FACTORS, fitted_constants

SETUPS = [
    ("llama-3.1-8b", "h100", {}),
    ("gpt-oss-120b", "h200", {"tp": 2, "ep": 2}),
    ("gemma-3-27b", "4xl40s", {"tp": 2, "pp": 2}),
    ("deepseek-v3.2", "8xh200", {"attention_dp": 8, "ep": 8}),
    ("deepseek-v4-flash", "4xh200", {}),
    ("qwen3.8-27b", "rtx-4090", {"gpu_layers": 30}),
    ("gemma-3-4b", "m4-pro", {"engine": "mlx"}),
]


def formula_ps(cost, batch, context):
    """A decode step by the general formula, which prices steps with prompts and knows nothing of lines."""
    load, attended = cost.load(batch, context, ())
    return step_s(cost.terms(load), attended) * 1e12


@pytest.mark.parametrize(("model", "hardware", "settings"), SETUPS)
def test_a_decode_line_is_exactly_its_steps(model, hardware, settings):
    cost, draw = Cost(Deployment(model, hardware, **settings), 2048), random.Random(0)
    spans = len(spans_of(Deployment(model, hardware, **settings)))
    for _ in range(40):
        batch, prompt, steps = draw.choice([1, 2, 5, 33, 70]), draw.choice([1, 100, 1000, 2000]), draw.randint(1, 90)
        contexts = [batch * (prompt + 1 + step) for step in range(steps)]
        singly = [cost.step_ps(batch, context, ()) for context in contexts]
        for context, ps in zip(contexts, singly, strict=True):
            # A line rounds each kind of layer's time per token to whole picoseconds.
            assert ps == pytest.approx(formula_ps(cost, batch, context), abs=1 + spans * context / 2)
        assert decode_ps(cost, batch, prompt, steps) == sum(singly)
        assert singly == sorted(singly)
        assert cost.step_ps(batch, batch * prompt, [(0, 512)]) > cost.step_ps(batch, batch * prompt, ())


def test_a_decode_line_rises_by_the_cache_that_it_reads_and_bends_where_a_window_fills():
    def line(model, context):
        return Cost(Deployment(model, "h100"), 2048).decode_line(1, context)[1:]

    kv_bytes = 32 * 2 * 8 * 128 * 2  # layers, keys and values, heads, their width, and 16 bits
    at_datasheet_ps = kv_bytes / 3350e9 * 1e12
    assert at_datasheet_ps < line("llama-3.1-8b", 1000)[0] < 2 * at_datasheet_ps
    # Of Gemma 3 27B's 62 layers, 10 go on growing past the window of 1,024 tokens.
    (before, steps), (after, _) = line("gemma-3-27b", 1000), line("gemma-3-27b", 1025)
    assert (steps, after / before) == (25, pytest.approx(10 / 62, rel=1e-3))


def test_each_sequence_is_capped_at_its_own_window():
    cost = Cost(Deployment("gemma-3-27b", "h100"), 2048)
    windows = Windows(cost.caps)
    windows.add(100, 9)
    windows.add(20_000, 1)
    layer_bytes = 2 * 16 * 128 * 2
    assert cost.attended(10, 20_900, (), windows)[0] == layer_bytes * (10 * 20_900 + 52 * (900 + 1024))
    assert cost.attended(10, 20_900, ())[0] == layer_bytes * (10 * 20_900 + 52 * 10 * 1024)
    first, slope, _ = cost.decode_line(10, 20_900, windows)
    assert first + 7 * slope == cost.step_ps(10, 20_970, (), windows.after(7))


def test_the_front_ends_delay_has_an_exponential_tail():
    cost, constants = Cost(Deployment("llama-3.1-8b", "h100"), 2048), fitted_constants()
    extra_us = sorted(cost.front_end_ps(number) / 1e6 - constants["delay_us"] for number in range(-1000, 9000))
    assert (extra_us[5000], extra_us[9900]) == pytest.approx(
        (0.693 * constants["jitter_us"], 4.605 * constants["jitter_us"]), rel=0.01
    )
    assert cost.front_end_ps() / 1e6 == pytest.approx(constants["delay_us"] + constants["jitter_us"])


@pytest.mark.parametrize("engine", ["vllm", "sglang", "trtllm"])
def test_without_asynchronous_scheduling_steps_wait_for_the_host_and_arrivals_miss_none(engine):
    on, off = (
        simulate(Deployment("qwen3-32b", "h200", engine=engine, async_scheduling=flag), Workload(16, 200, rate=1))
        for flag in (None, False)
    )
    assert 0.3 < off.tpot_ms.mean - on.tpot_ms.mean < 2
    assert on.queue_ms.mean - off.queue_ms.mean == pytest.approx(on.tpot_ms.mean, rel=0.15)


def test_a_short_prompt_on_sglang_takes_about_as_long_as_on_vllm():
    vllm, sglang = (
        estimate(Deployment("qwen3-30b-a3b", "h100", engine=name), 16).ttft_ms for name in ("vllm", "sglang")
    )
    assert vllm < sglang < 2 * vllm < 60


def test_attended_pairs_are_those_counted_one_by_one():
    draw = random.Random(0)
    for _ in range(300):
        cap, cached, new = draw.choice([None, 1, 7, 50]), draw.randrange(60), draw.randrange(1, 60)
        counted = sum(min(position, cap or position) for position in range(cached + 1, cached + new + 1))
        assert _Layers(Span(cap, 0, 0, 0), (cap or 1,)).pairs(cached, new) == counted


def test_experts_touched_are_those_of_random_picks():
    draw = random.Random(0)
    picked = [len({expert for _ in range(20) for expert in draw.sample(range(128), 8)}) for _ in range(400)]
    assert experts_touched(128, 8, 20, skew=1) == pytest.approx(sum(picked) / 400, rel=0.01)
    assert experts_touched(128, 8, 1, skew=0.7) == pytest.approx(8)


def test_prefill_steps_cover_every_token():
    for budget, batch, tokens in ((2048, 3, 1000), (100, 1, 7), (512, 40, 9000)):
        steps = prefill_steps(Limits(Pool(1, 1, 1), 1, budget, 1), batch, tokens, cached_tokens=5)
        assert sum(times * new for times, chunks in steps for _, new in chunks) == pytest.approx(batch * tokens)
        assert all(5 <= cached <= cached + new <= tokens + 5 for _, chunks in steps for cached, new in chunks)


def test_a_slowed_cost_is_slower_by_that_much():
    cost = Cost(Deployment("llama-3.1-8b", "h100"), 2048)
    for step in ((8, 8000, ()), (8, 8000, [(0, 300)])):
        assert cost.slowed(1.15).step_ps(*step) == pytest.approx(1.15 * cost.step_ps(*step), rel=1e-4)


def test_the_link_decides_what_tensor_parallelism_costs():
    def prefill_gain(card):
        one, four = (estimate(Deployment("llama-3.1-8b", card, tp=tp), 8000, 10).prefill_tok_s for tp in (1, 4))
        return four / one

    assert prefill_gain("h100-pcie") < 0.75 * prefill_gain("h100") < 3


def test_a_pipeline_is_no_faster_for_one_user_but_serves_more():
    def rate(pp, batch):
        return estimate(Deployment("llama-3.1-8b", "l40s", pp=pp), 2000, 100, batch=batch).decode_tok_s

    assert rate(2, 1) == pytest.approx(rate(1, 1), rel=0.02)
    assert rate(2, 64) == pytest.approx(2 * rate(1, 32), rel=0.02)


def test_no_hardware_reads_or_multiplies_faster_than_its_datasheet():
    for card in accelerators():
        for weights in ("bf16", None):
            if card.stack != "gaudi" or weights:
                engine = "llama.cpp" if card.arch == "turing" and not weights else None  # vLLM has no MXFP4 there
                recipe = Cost(Deployment("gpt-oss-20b", card, engine=engine, weights=weights), 512).formula.recipe
                shares = [name for name in recipe if name.endswith(("bandwidth", "matmul", "attention"))]
                assert max(fitted_constants().product(recipe[name]) for name in shares) <= 1, card.name


def test_every_constant_and_profile_factor_is_used():
    rows = {row.sweep: row for row in published() if row.kind != "memory"}.values()
    deployments = [*(row.case().deployment for row in rows), Deployment("llama-3.1-8b", "a100", weights="int8")]
    fabrics = ("p5.48xlarge", "a3-highgpu-8g", "a3-megagpu-8g", "g6e.48xlarge")
    deployments += [Deployment("llama-3.1-8b", instance, tp=16) for instance in fabrics]
    formulas = [Cost(deployment, 512).formula for deployment in deployments]
    recipes = [recipe for formula in formulas for recipe in (formula.recipe, formula.front_end)]
    used = {name for recipe in recipes for names in recipe.values() for name in names}
    priors = read_priors()
    assert (priors["serving"].keys() | priors["local"].keys()) - used == set()
    assert {name.removeprefix("profile.") for name in used if name.startswith("profile.")} == FACTORS.keys()
    assert fitted_constants().values.keys() == {"memory.graphs_gib"}.union(*priors.values())
