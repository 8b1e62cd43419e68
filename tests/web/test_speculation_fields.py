import pytest
from browser import settled
from web_samples import ask

QUICK = {"model": "llama-3.2-3b", "hardware": "l4", "input_tokens": "50", "output_tokens": "20", "max_num_seqs": "2"}


def test_a_compared_deployment_has_its_own_method_or_none(api):
    methods = {"speculative.2": "off", "speculative.3": "draft", "draft_model.3": "llama-3.2-1b"}
    reply = ask(api, "price", QUICK | {"speculative": "eagle3", "speculative_tokens": "2"} | methods)["answer"]
    first, second, third = reply["result"]
    assert second["curve"] == first["without_speculation"]["curve"]
    assert (third["deployment"]["speculative"], third["deployment"]["speculative_tokens"]) == ("draft", 3)
    assert "--speculative" not in reply["commands"][1] and "Deployment 2 goes without" not in reply["html"]
    assert ask(api, "price", QUICK | {"speculative.2": "mtp"})["error"]["argument"] == "speculative.2"


@pytest.mark.parametrize(("name", "more"), [("estimate", ""), ("simulate", "&requests=20"), ("price", "")])
def test_a_page_offers_each_setting_and_shows_the_assumption_and_the_errors(page, expect, name, more):
    page.goto(f"/{name}?{'&'.join(map('='.join, QUICK.items()))}{more}")
    settled(page)
    acceptance, draft = page.get_by_label("Acceptance length"), page.locator("[name=draft_model]")
    expect(acceptance).to_be_hidden()
    page.locator("[name=speculative]").select_option("eagle3")
    expect(acceptance).to_have_attribute("placeholder", "A typical figure: 2.6")
    expect(draft).to_be_hidden()
    expect(page.get_by_label("Kind of text")).to_be_visible()
    page.get_by_label("Drafted tokens").fill("2")
    acceptance.fill("9")
    expect(page.locator("[data-field=acceptance_length] .error")).to_contain_text("from 1 to 3")
    page.locator("[name=speculative]").select_option("draft")
    expect(page.locator("[data-field=draft_model] .error")).to_contain_text("a small model of the same family")
