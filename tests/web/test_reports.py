import json
import subprocess
import sys

import pytest
from browser import PHONE, watched_page
from web_samples import MARKUP, TRACE

from inferplan import units
from inferplan.cli import main

SMALL = ["llama-3.1-8b", "--on", "l40s", "--input", "200", "--output", "20"]
REPORTS = {
    "estimate": (["estimate", *SMALL], 1),
    "machines": (["estimate", *SMALL, "--on", "t4", "--on", "h100"], 2),
    "price": (["price", *SMALL, "--max-num-seqs", "8"], 2),
    "plan": (["plan", *SMALL, "--on", "l4", "--provider", "aws", "--rate", "2"], 1),
    "simulate": (["simulate", *SMALL, "--users", "4"], 7),
    "routers": (["simulate", *SMALL, "--users", "4", "--replicas", "2", "--router", "all"], 2),
    "cache": (["cache", str(TRACE)], 1),
    "too-large": (["price", "llama-3.3-70b", "--on", "l4"], 0),
}


@pytest.mark.parametrize("name", REPORTS)
def test_a_report_draws_its_charts_with_nothing_beside_it(browser, tmp_path, name):
    words, charts = REPORTS[name]
    report = tmp_path / "report.html"
    assert main([*words, "--html", str(report)]) == (0 if charts else 1)
    assert list(tmp_path.iterdir()) == [report]
    with watched_page(browser, tmp_path.as_uri(), viewport=PHONE) as page:
        page.goto(report.as_uri())
        page.wait_for_selector(".chart:not([data-drawn])", state="detached")
        assert page.locator(".chart .cartesianlayer").count() == charts
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_a_plans_charts_keep_long_names_and_whole_replicas_on_a_phone(browser, tmp_path):
    load = "--input 2000 --output 2 --rate 15 --curve daily --autoscale --tier batch --kv bf16 --weights fp8"
    load += " --speculative ngram --speculative-tokens 1 --router round-robin"
    assert main(["plan", "llama-3.1-8b", "--on", "g6.xlarge", *load.split(), "--html", str(tmp_path / "a.html")]) == 0
    with watched_page(browser, tmp_path.as_uri(), viewport={"width": 375, "height": 800}) as page:
        page.goto((tmp_path / "a.html").as_uri())
        ticks, names = (
            page.locator("[data-chart=schedule] .ytick text"),
            page.locator("[data-chart=options] .annotation"),
        )
        ticks.first.wait_for()
        names.first.wait_for()
        assert all(tick.isdigit() for tick in ticks.all_text_contents())
        assert max(map(len, names.all_text_contents())) > 60
        chart = page.locator("[data-chart=options]").bounding_box()
        for box in (name.bounding_box() for name in names.all()):
            assert chart["y"] <= box["y"] and box["x"] + box["width"] <= chart["x"] + chart["width"]


def test_a_report_has_the_commands_numbers_and_the_price_credit(tmp_path, capsys):
    assert main(["estimate", *SMALL, "--json", "--html", str(tmp_path / "a.html")]) == 0
    result, text = json.loads(capsys.readouterr().out), (tmp_path / "a.html").read_text(encoding="utf-8")
    assert f"{units.figure(result['decode_tok_s'])} tokens a second" in text
    assert "likely {} to {}".format(*map(units.figure, result["ranges"]["decode_tok_s"])) in text
    assert result["deployment"]["hardware"]["price_note"] in text
    assert "gpurentalprices.com" in text


@pytest.mark.skipif(sys.platform == "win32", reason="needs a file name with < in it")
def test_markup_in_a_traces_name_stays_text(tmp_path):
    (tmp_path / MARKUP).write_bytes(TRACE.read_bytes())
    assert main(["cache", str(tmp_path / MARKUP), "--html", str(tmp_path / "a.html")]) == 0
    text = (tmp_path / "a.html").read_text(encoding="utf-8")
    assert "&lt;img src=x" in text
    assert "<img src=x" not in text


def test_a_report_that_cannot_be_written_is_one_line(tmp_path, capsys):
    assert main(["estimate", *SMALL, "--html", str(tmp_path / "no" / "a.html")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "cannot write" in line


def test_a_report_imports_neither_plotly_nor_the_server(tmp_path):
    script = "import sys; from inferplan.cli import main; main(sys.argv[1:]); "
    script += "sys.exit('plotly' in sys.modules or 'fastapi' in sys.modules)"
    subprocess.run([sys.executable, "-c", script, "estimate", *SMALL, "--html", tmp_path / "a.html"], check=True)
