"""Every page, in a real browser."""

import json
import re
from importlib import import_module
from urllib.parse import urlencode

import pytest
from browser import PHONE, settled, watched_page
from page_parts import box, command, headline, pick, printed
from web_samples import CONFIG, LONG_PLAN, MARKUP, SMALL, TRACE

from inferplan import units
from inferplan.web.pages import QUESTIONS

QUICK = {
    "estimate": SMALL,
    "price": SMALL | {"max_num_seqs": "16"},
    "plan": SMALL | {"hardware": "l4,l40s", "providers": "aws", "rate": "2"},
    "simulate": SMALL | {"source": "lengths", "requests": "50"},
    "accuracy": {"engine": "sglang"},
}


def visit(page, name, **changes):
    page.goto(f"/{name}?{urlencode(QUICK.get(name, {}) | changes)}")
    settled(page)


def test_estimate_by_keyboard_and_back(page, expect, capsys):
    page.goto("/")
    settled(page)
    first = headline(page).text_content()
    page.get_by_role("combobox", name="Model").focus()
    page.keyboard.type("qwen3 8b")
    expect(page.get_by_role("option", selected=True).first).to_contain_text("qwen3-8b")
    page.keyboard.press("Enter")
    page.get_by_role("combobox", name="Hardware").fill("2x 4090")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    page.get_by_role("slider", name="Users at once").press("ArrowRight")
    expect(command(page)).to_have_text(
        "inferplan estimate qwen3-8b --on 2xrtx-4090 --input 1000 --output 250 --batch 2"
    )
    speed = units.figure(1000 / printed(page, capsys)["tpot_ms"])
    expect(headline(page)).to_have_text(f"Each of 2 users gets about {speed} tokens a second")
    expect(page.locator(".chart")).to_contain_text(re.compile("Decode.*Prefill"))

    page.reload()
    expect(headline(page)).to_contain_text(speed)
    for _ in range(3):
        page.go_back()
    expect(headline(page)).to_have_text(first)
    expect(page.get_by_role("combobox", name="Hardware")).to_have_value("l40s")


def test_a_mixed_pair_is_typed_card_by_card_and_a_tag_as_it_is(page, expect):
    visit(page, "estimate")
    model, hardware = (page.get_by_role("combobox", name=name) for name in ("Model", "Hardware"))
    model.fill("llama3.1:8b")
    page.keyboard.press("Enter")
    hardware.fill("rtx-3090+3060 12")
    expect(page.get_by_role("option").first).to_contain_text("rtx-3090+rtx-3060")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(command(page)).to_contain_text("estimate llama3.1:8b --on rtx-3090+rtx-3060")
    page.reload()
    expect(page.locator(".answer:visible")).to_contain_text(re.compile(r"TENSOR_SPLIT=\d+,\d+ ollama serve"))
    for typed in ("strix halo", "Ryzen AI Max+ 395"):
        hardware.fill(typed)
        expect(page.get_by_role("option").first).to_contain_text("ryzen-ai-max-395-128gb")


def test_each_remedy_applies_with_a_click(page, expect):
    visit(page, "estimate", model="llama-3.3-70b", hardware="rtx-4090")
    outcomes = page.locator(".remedies small").all_text_contents()
    assert len(outcomes) >= 3
    for place, outcome in enumerate(outcomes):
        page.get_by_role("button", name="Apply").nth(place).click()
        expect(headline(page)).to_have_text(f"One user gets about {outcome.split()[0]} tokens a second")
        page.go_back()
        expect(headline(page)).to_contain_text("does not fit")


def test_bad_input_shows_beside_its_field_even_in_a_fold(page, expect):
    visit(page, "estimate", tp="3")
    expect(page.locator("[data-field=tp] .error")).to_be_visible()
    box(page, "Tensor (tp)").fill("")
    box(page, "Tokens in a prompt").fill(MARKUP)
    expect(box(page, "Tokens in a prompt")).to_have_attribute("aria-invalid", "true")
    expect(box(page, "Tokens in a prompt")).to_have_accessible_description(re.compile("^Must be .*<img src=x"))
    box(page, "Tokens in a prompt").fill("8k")
    expect(command(page)).to_contain_text("--input 8k")
    expect(page.locator(".error:visible, .stale")).to_have_count(0)


def test_a_pasted_config_is_in_the_address_and_its_markup_stays_text(page, expect):
    visit(page, "estimate")
    page.get_by_role("button", name="Paste a config").click()
    box(page, "The model's config.json").fill(json.dumps(json.loads(CONFIG) | {"model_type": MARKUP}))
    expect(command(page)).to_contain_text("inferplan estimate config.json")
    page.reload()
    expect(page.locator(".warnings")).to_contain_text("<img src=x")
    assert page.locator("main img").count() == 0


def test_a_slow_reply_never_replaces_a_newer_one(page, expect):
    # This fetch cannot be aborted, and holds back the reply for 777 tokens until it is told.
    page.add_init_script("""
        const real = fetch;
        window.fetch = async (path, options) => {
            const response = await real(path, { ...options, signal: null });
            if (options?.body.includes("777")) await new Promise((resolve) => (window.release = resolve));
            return response;
        };""")
    visit(page, "estimate")
    box(page, "Tokens in a prompt").fill("777")
    while not page.evaluate("Boolean(window.release)"):
        page.wait_for_timeout(20)
    box(page, "Tokens in a prompt").fill("888")
    expect(command(page)).to_contain_text("--input 888")
    page.evaluate("release(), new Promise((resolve) => setTimeout(resolve, 500))")
    assert "--input 888" in command(page).text_content()


def test_a_request_plays_at_its_predicted_pace(browser, ui, expect):
    with watched_page(browser, ui, reduced_motion="reduce") as page:
        visit(page, "estimate", input_tokens="8000", output_tokens="100")
        page.clock.install(time=0)
        stage = page.locator(".playback")
        ttft_ms, tpot_ms = (float(stage.get_attribute(f"data-{name}-ms")) for name in ("ttft", "tpot"))
        page.clock.pause_at(3600)
        stage.get_by_role("button", name="Play").click()
        page.clock.run_for(int(0.9 * ttft_ms))
        expect(stage.locator(".clock")).to_contain_text("reading the prompt")
        expect(stage.locator(".stream")).to_have_text("")
        page.clock.run_for(int(0.1 * ttft_ms + 50 * tpot_ms))
        expect(stage.locator(".clock")).to_have_text(re.compile(r"token (49|50|51) "))
        page.clock.run_for(int(60 * tpot_ms))
        expect(stage.locator(".clock")).to_contain_text("token 100 ")
        expect(stage.get_by_role("button")).to_have_text("Play")


def test_price_has_a_target_to_drag_and_compares_deployments(page, expect, capsys):
    visit(page, "price")
    handle = page.get_by_role("slider", name="Target speed")
    tick = page.locator("[data-chart=cost] .xtick text").nth(1)
    speed, place = tick.text_content(), tick.bounding_box()
    handle.hover()
    page.mouse.down()
    page.mouse.move(place["x"] + place["width"] / 2, place["y"] - 80, steps=4)
    page.mouse.up()
    dragged = float(box(page, "Target: tok/s for each user").input_value())
    assert dragged == pytest.approx(float(speed), rel=0.05)
    handle.press("ArrowRight")
    stepped = box(page, "Target: tok/s for each user").input_value()
    assert float(stepped) > dragged
    expect(command(page)).to_contain_text(f"--tok-s {stepped}")
    point = printed(page, capsys)["at_slo"]
    expect(headline(page)).to_contain_text(
        f"{point['users']} users who never pause, at {units.usd(point['usd_per_m_output'])}"
    )
    expect(handle).to_be_focused()

    page.get_by_role("button", name="Compare another deployment").click()
    pick(page, "Hardware", "l4")
    expect(page.locator(".legend").first).to_have_text("l40sl4")
    page.get_by_role("button", name="Remove deployment 2").click()
    expect(headline(page)).to_contain_text("It carries")
    assert "hardware.2" not in page.url


def test_plan_runs_behind_other_pages_and_can_be_cancelled(page, expect):
    page.goto(f"/plan?{urlencode(LONG_PLAN | {'source': 'preset'})}")
    expect(page.get_by_role("progressbar", name="Searching")).to_have_attribute("value", re.compile(r"\d"))
    page.get_by_role("link", name="Estimate", exact=True).click()
    expect(headline(page)).to_contain_text("tokens a second")
    page.get_by_role("link", name="Plan", exact=True).click()
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator(".notice:visible")).to_contain_text("Cancelled.")
    expect(page.get_by_role("progressbar")).to_have_count(0)


def test_plan_ranks_options_with_a_command_to_copy(page, expect, capsys):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    visit(page, "plan")
    box(page, "Requests a second").fill("3")
    expect(page.locator(".notice")).to_contain_text("The form has changed")
    page.get_by_role("button", name="Find the cheapest").click()
    expect(command(page)).to_contain_text("--rate 3")
    options = printed(page, capsys)["options"]
    expect(page.locator("summary", has_text="Option")).to_contain_text(
        [units.usd(each["usd_per_month"]) for each in options]
    )
    page.get_by_role("button", name="Copy: Start each replica").first.click()
    expect(page.locator(".copy").first).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == options[0]["launch_command"]


def test_plan_offers_the_nearest_target(page, expect):
    visit(page, "plan", tok_s="900", hardware="l40s", weights="bf16")
    expect(headline(page)).to_have_text("Nothing meets these terms")
    page.get_by_role("button", name="Apply").click()
    expect(headline(page)).to_contain_text("a month")


def test_simulate_takes_a_trace_and_compares_routers(page, expect):
    visit(page, "simulate")
    expect(page.locator(".chart .cartesianlayer")).to_have_count(7)
    page.get_by_role("radio", name="A trace").check()
    expect(page.locator("[data-field=trace] .error")).to_have_text("Choose a file.")
    page.get_by_label("Request log").set_input_files(
        {"name": MARKUP, "mimeType": "text/csv", "buffer": TRACE.read_bytes()}
    )
    expect(page.locator(".asked")).to_contain_text(f"{MARKUP}: 50 requests")
    expect(page.get_by_role("radio", name="As in the trace")).to_be_checked()
    box(page, "Replicas").fill("2")
    page.get_by_role("radio", name="Routers").check()
    expect(page.locator("tbody th")).to_have_text(["round-robin", "random", "least-loaded", "cache-aware"])
    page.reload()
    expect(page.locator("tbody th")).to_have_count(4)
    assert page.locator("main img").count() == 0


def test_accuracy_filters_its_points(page, expect):
    def points_match_the_runs():
        settled(page)
        runs = int(page.locator(".subject").text_content().split()[0].replace(",", ""))
        refused = re.search(r"(\d+) runs? got no prediction", page.locator(".view").text_content())
        expect(page.locator("[data-chart=accuracy] .point")).to_have_count(runs - (int(refused[1]) if refused else 0))
        return runs

    visit(page, "accuracy")
    every = points_match_the_runs()
    page.get_by_role("combobox", name="Hardware").select_option("b200")
    assert 0 < points_match_the_runs() < every
    assert "hardware=" in page.url


def test_every_page_fits_a_phone_and_names_its_controls(browser, ui):
    unnamed = """[...document.querySelectorAll("input:not([type=hidden]), select, textarea, button:not(.peek)")]
        .filter((each) => !(each.labels.length || each.ariaLabel || each.textContent.trim() || each.hidden))
        .map((each) => each.outerHTML)"""
    with watched_page(browser, ui, viewport=PHONE) as page:
        for name in QUICK:
            visit(page, name)
            assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"], name
            assert page.evaluate(unnamed) == []
            assert page.locator(".peek").text_content().endswith(headline(page).text_content())


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_page_has_one_field_for_each_setting_of_its_command(page, name):
    visit(page, name)
    fields = page.locator("[data-field]").evaluate_all("(fields) => fields.map((each) => each.dataset.field)")
    off_the_page = ("profile", "end", "token_env", "timeout_s")  # a file, and the settings of an address
    off_the_page += ("requests",) * (name == "capacity")  # which has no effect there
    keys = [each.key for each in import_module(f"inferplan.questions.{name}").SETTINGS if each.key not in off_the_page]
    assert sorted(field for field in fields if field in keys) == sorted(keys)


def test_a_preset_keeps_its_own_lengths_until_one_is_given(page, expect):
    visit(page, "simulate")
    page.get_by_role("radio", name="A preset").check()
    expect(command(page)).to_contain_text("--on l40s --preset chat")
    box(page, "Tokens in an answer").fill("1500")
    expect(page.locator(".asked")).to_contain_text("1,155 tokens in and 1,500 out")
    page.reload()
    expect(command(page)).to_contain_text("--on l40s --output 1500 --preset chat")


def test_the_theme_follows_the_system_until_it_is_chosen(browser, ui, expect):
    def is_dark(selector, name):
        colour = page.locator(selector).first.evaluate(f"(element) => getComputedStyle(element).{name}")
        return int(re.search(r"\d+", colour)[0]) < 128

    with watched_page(browser, ui, color_scheme="dark") as page:
        visit(page, "estimate")
        assert is_dark("html", "backgroundColor") and not is_dark(".textpoint text", "fill")
        page.get_by_role("button", name="Dark theme", pressed=True).click()
        settled(page)
        assert not is_dark("html", "backgroundColor") and is_dark(".textpoint text", "fill")
        page.reload()
        expect(page.get_by_role("button", name="Dark theme")).to_have_attribute("aria-pressed", "false")
