import re

import pytest
from command_line import run


@pytest.fixture
def log(tmp_path):
    """Two documents of 400 tokens, in one order twice and then in the other: 800 and 1,600 of 3,000 tokens repeat."""
    path = tmp_path / "log.csv"
    rows = [f"{second},1000,10,{documents},400|400" for second, documents in enumerate(("a|b", "a|b", "b|a"))]
    path.write_text("\n".join(["time_s,input_tokens,output_tokens,document_ids,document_tokens", *rows]), "utf-8")
    return path


def test_reuse_under_each_rule(log):
    ran = run("cache", log)
    assert ran.text.startswith(
        "An unbounded prefix cache would reuse 26.7% of the prompt tokens, and CacheBlend 53.3% by its paper's rule or"
    )
    assert "quality is not predicted" in ran.text
    assert ran == run("cache --trace", log)


def test_sizes_of_ones_own(log):
    result = run("cache --capacity-tokens 8k --capacity-tokens 100 --json", log).json
    points = [(point["capacity_tokens"], point["token_share"]) for point in result["curves"]["blend"]["points"]]
    assert points == [(100, 0), (8192, pytest.approx(1600 / 3000))]
    assert result["comparison"] is None


def test_a_log_that_says_nothing_of_sharing_gets_no_verdict(tmp_path):
    path = tmp_path / "lengths.csv"
    path.write_text("input_tokens,output_tokens\n100,5\n100,5\n", encoding="utf-8")
    ran = run("cache --model llama-3.2-1b --on l4", path)
    assert "unknown rather than zero" in ran.text
    assert "0.0%" not in ran.text


def test_with_a_deployment_the_verdict_comes_first(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    ran = run("cache --model llama-3.2-1b --on l4 --input 4k --system-tokens 3900 --output 2 --users 1")
    assert ran.text.startswith("Caching pays. A prefix cache cuts the mean first token")
    rows = re.findall(
        r"^(no cache|prefix cache|prefix with RAM|blend|blend-first-miss) +\d+% .* \$", ran.out, re.MULTILINE
    )
    assert len(rows) == 5
    assert "Quality is not predicted" in ran.text


def test_the_published_figures_for_ragpulse(corpus):
    out = run("cache", corpus / "traces/ragpulse/0_trace.jsonl").out
    assert re.findall(r"[\d.]+%", re.search(r"^unbounded.*", out, re.MULTILINE)[0]) == ["31.5%", "72.0%", "33.5%"]
