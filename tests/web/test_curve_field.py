"""A curve on a page: the built-in day or an upload, and never a path."""

import shlex

from command_line import run
from web_samples import ask, upload

FLEET = {"model": "llama-3.2-1b", "hardware": "l4", "output_tokens": "5", "target_rate": "0.2", "max_replicas": "4"}
RATES = "minute,rps\n0,0.1\n10,0.7\n"


def test_an_uploaded_curve_gives_what_the_command_does(api, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "load.csv").write_text(RATES)
    answer = ask(api, "simulate", FLEET | {"curve": upload(api, "load.csv", RATES.encode())})["answer"]
    assert answer["result"]["completed"] == 480 and max(answer["result"]["schedule"]["replicas"]) == 4
    assert "Replicas against the load" in answer["html"]
    assert run("", *shlex.split(answer["commands"][0])[1:], "--json").json == answer["result"]
    assert ask(api, "simulate", FLEET | {"curve": str(tmp_path / "load.csv")})["error"]["argument"] == "curve"


def test_an_uploaded_curve_keeps_its_own_mean_until_a_rate_is_given(page, expect):
    page.goto("/simulate?model=llama-3.2-1b&hardware=l4&output_tokens=5")
    page.get_by_text("Day and night").click()
    upload_field = page.get_by_label("Rate over time", exact=True)
    upload_field.set_input_files({"name": "load.csv", "mimeType": "text/csv", "buffer": RATES.encode()})
    for _ in ("as uploaded", "from its address"):
        expect(page.get_by_text("0.10 to 0.70 requests/s")).to_be_visible()
        expect(page.get_by_role("button", name="Remove Rate over time: load.csv")).to_be_visible()
        page.reload()
    assert "users" not in page.get_by_role("link", name="Find the cheapest").get_attribute("href")
    page.locator("[name=rate]").fill("0.8")
    expect(page.get_by_text("load.csv averages 0.40 requests/s, and is scaled to 0.80.")).to_be_attached()
