"""Pools and several machines on the pages."""

import pytest
from browser import PHONE, settled
from command_line import run
from page_parts import box, pick, printed
from web_samples import ask

from inferplan.reports.model import Report, Section, Table
from inferplan.web.drawing import draw

QUICK = {"model": "llama-3.1-8b", "input_tokens": "6000", "output_tokens": "20"}


@pytest.mark.parametrize("name", ["estimate", "simulate", "price"])
@pytest.mark.parametrize(
    ("values", "argument", "cause"),
    [
        ({"prefill_replicas": 1, "replicas": 0}, "replicas", "needs a decode pool"),
        ({"prefill_replicas": 1, "prefill_hardware": "mi300x"}, "prefill_hardware", "one cache format"),
        ({"prefill_replicas": 1, "prefill_hardware": "t4", "kv": "fp8"}, "kv", "one cache format"),
        ({"prefill_replicas": 1, "prefill_hardware": "h1000"}, "prefill_hardware", "h1000"),
        ({"tp": 4, "pp": 3}, "tp", "does not divide machines of 8"),
    ],
)
def test_what_cannot_run_gets_one_line_in_both_fronts(api, name, values, argument, cause):
    error = ask(api, name, QUICK | {"hardware": "p5.48xlarge"} | values)["error"]
    assert (error["argument"], cause in error["message"]) == (argument, True)
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in values.items()]
    ran = run(f"{name} llama-3.1-8b --on p5.48xlarge", *flags)
    assert (ran.status, ran.out, ran.err.count("\n"), cause in ran.err) == (2, "", 1, True)
    assert f"--{argument.replace('_', '-')}" in ran.err


def test_a_page_opens_no_file_for_the_prefill_hardware(api, tmp_path):
    (path := tmp_path / "mine.toml").write_text('base = "h100"')
    values = QUICK | {"hardware": "h100", "prefill_replicas": 1, "prefill_hardware": str(path)}
    assert ask(api, "estimate", values)["error"]["argument"] == "prefill_hardware"
    assert run("estimate llama-3.1-8b --on h100 --prefill-replicas 1 --prefill-hardware", path).status == 0


def test_pools_are_set_up_drawn_and_relieved_on_the_page(page, expect, capsys):
    load = "source=lengths&input_tokens=6000&output_tokens=20&rate=9&requests=150&ttft_ms=2000"
    page.goto(f"/simulate?hardware=8xh100&tp=1&{load}")
    expect(page.locator(".stop:visible")).to_have_text(["Routerleast-loaded", "8 replicasof h100-sxm"])
    page.get_by_text("Separate pools and network").click()
    expect(box(page, "Prefill TP")).to_be_hidden()
    box(page, "Prefill replicas").fill("1")
    expect(page.locator(".lead:visible")).to_contain_text("The prefill pool binds")
    expect(page.locator(".machine:visible .prefill i")).to_have_count(1)
    expect(page.locator(".machine:visible .decode i")).to_have_count(7)
    page.get_by_role("button", name="on the same GPUs").click()
    expect(page.locator(".subject:visible")).to_contain_text("Target met")
    pick(page, "Prefill hardware", "b200")
    expect(page.locator(".fleet:visible figcaption")).to_contain_text("carries the KV cache")
    settled(page)
    assert printed(page, capsys)["deployment"]["prefill_hardware"]["name"] == "b200"


def test_a_replica_s_machines_are_drawn_within_a_phone_s_width(page, expect):
    page.set_viewport_size(PHONE)
    page.goto("/estimate?model=kimi-k2&hardware=p5.48xlarge&tp=8&pp=4&replicas=3")
    expect(page.locator(".machines li")).to_have_text("12 machinesaws/p5.48xlarge, 4 to a replica")
    expect(page.locator(".machine i")).to_have_count(32)
    expect(page.locator(".fleet figcaption")).to_have_text("EFA at 400 GB/s a machine carries pipeline hops")
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_a_plan_s_widest_table_fits_a_laptop(page):
    row = "1 x runpod/4x_H200-SXM_SECURE|#2 no speculation|4 x h200-sxm|fp8, fp8|mtp=3|2x1, 1x2|$13,403|$26,806|288 ms"
    table = Table("Options", ["Title"] * 11, [[*row.split("|"), "75.8", "unmeasured"]], "llllllrrrrl")
    page.goto("/estimate")
    settled(page)
    drawn = draw(Report("Plan", "", "", body=[Section("The options", [table])]))
    page.locator(".answer:visible").evaluate("(answer, drawn) => { answer.innerHTML = drawn; }", str(drawn))
    assert page.locator(".table:visible").evaluate("(each) => each.scrollWidth <= each.clientWidth")
