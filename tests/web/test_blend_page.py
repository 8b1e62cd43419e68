"""The Blend page, with a tiny model in a Hub cache of its own."""

import json
import os

import pytest
from browser import PHONE, running_ui, settled, watched_page
from command_line import run
from page_parts import command, headline
from web_samples import MARKUP

from inferplan import InferplanError
from inferplan.blending import measure
from inferplan.web.choices import blend_choices, choices
from inferplan.web.forms import Context
from inferplan.web.pages import run_page


def test_an_upload_is_measured_as_the_command_does_and_its_share_goes_to_the_caches(browser, expect, tmp_path):
    from blend_samples import made_up_prompts, save, tiny_model, write_lines

    repository = tmp_path / "models--org--tiny"
    folder = save(tiny_model(), repository / "snapshots" / "abc")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("abc")
    prompts = write_lines(tmp_path / "prompts.jsonl", [row | {MARKUP: 1} for row in made_up_prompts(5)])
    (tmp_path / "bad.jsonl").write_text("{}\n")
    printed = run("blend --choose-by keys --tolerance 0.2 --answer-tokens 1 --shares 0.5 --json", folder, prompts).json
    share = printed["recompute_share"]
    assert share not in (None, 0.15)

    environment = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    with running_ui(env=environment) as ui, watched_page(browser, ui.address, viewport=PHONE) as page:
        page.goto("/blend?choose_by=keys&tolerance=0.2&answer_tokens=1&shares=0.5")
        page.get_by_label("Prompts").set_input_files(tmp_path / "bad.jsonl")
        expect(page.locator("[data-field=prompts] .error")).to_contain_text('line 1: "documents" is missing')
        page.get_by_label("Prompts").set_input_files(prompts)
        expect(headline(page)).to_contain_text(
            f"Recompute {share:.0%} of", timeout=300_000
        )  # a worker yields to others
        settled(page)
        expect(page.get_by_role("row", name="15%")).to_contain_text(f"{printed['points'][1]['kl']:.3f}")
        expect(page.locator(".warnings")).to_contain_text("<img src=x")
        expect(command(page)).to_contain_text("inferplan blend org/tiny prompts.jsonl --choose-by keys")
        assert page.locator(".chart[data-drawn]").count() == 2
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

        page.route("**/api/simulate", lambda route: route.fulfill(json={"error": {"message": "not run"}}))
        with page.expect_request("**/api/simulate") as asked:
            page.get_by_role("link", name="See whether blending pays").click()
        sent = asked.value.post_data_json
        assert (sent["compare"], sent["preset"], float(sent["recompute_share"])) == ("caches", "rag", share)


def test_a_name_is_never_a_path_or_a_download(tmp_path, monkeypatch):
    monkeypatch.setattr(measure, "is_installed", lambda: True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    for name in (str(tmp_path), "org/tiny", "llama-3.2-1b"):
        with pytest.raises(InferplanError, match="only what is in the Hub's cache"):
            run_page("blend", {"model": name}, Context())


def test_without_the_extra_the_page_says_how_to_install_it(page, expect, monkeypatch):
    monkeypatch.setattr(measure, "find_spec", lambda module: None)
    offered = json.dumps(choices() | {"blend": blend_choices()})
    page.route("**/api/choices", lambda route: route.fulfill(body=offered, content_type="application/json"))
    page.goto("/blend")
    expect(page.locator(".empty:visible")).to_contain_text('pip install ".[blend]"')
    with pytest.raises(InferplanError, match="pip install"):
        run_page("blend", {}, Context())
