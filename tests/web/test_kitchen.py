"""The Kitchen's routes, and the game in Chromium."""

import re

import pytest
from browser import PHONE, watched_page

from inferplan.kitchen import SHIFTS, Change, Settings, debrief, play

FREE = {"shift": "free", "model": "llama-3.1-8b", "hardware": "l4", "rate": 1, "input_tokens": 9, "output_tokens": 9}


def test_the_route_gives_the_librarys_run(api):
    reply = api.post("/api/kitchen/play", json={"shift": 1, "changes": [{"at_s": 5, "burners": "12"}]}).json()
    run = play(SHIFTS["1"], Settings(1), [Change(5, Settings(12))])
    assert reply["debrief"] == debrief(run).to_dict()
    assert [frame["tok_s"] for frame in reply["frames"]] == [frame.tok_s for frame in run.frames]


@pytest.mark.parametrize(
    ("body", "argument"),
    [
        ({}, "shift"),
        ({"shift": "1", "burners": "many"}, "burners"),
        ({"shift": "1", "model": "llama-3.1-8b"}, "field"),
        ({"shift": "1", "changes": 3}, "changes"),
        ({"shift": "1", "changes": [3]}, "changes"),
        ({"shift": "1", "changes": [{"at_s": 1}] * 602}, "changes"),
        ({"shift": "1", "changes": [{"burners": 2}]}, "at_s"),
        ({"shift": "1", "changes": [{"at_s": "nan"}]}, "at_s"),
        (FREE | {"burners": 129}, "burners"),
        (FREE | {"rate": ""}, "rate"),
        (FREE | {"model": "pyproject.toml"}, "model"),
        (FREE | {"hardware": "examples/hardware.toml"}, "hardware"),
    ],
)
def test_a_bad_request_names_its_field(api, body, argument):
    assert api.post("/api/kitchen/play", json=body).json()["error"]["argument"] == argument


@pytest.fixture
def expect(browser):
    from playwright.sync_api import expect

    return expect


def visit(page, query):
    page.goto(f"/kitchen?{query}")
    page.wait_for_selector(".briefing button[aria-disabled=false]")


def press(page, name):
    page.get_by_role("button", name=name).click()


def test_a_shift_is_lost_as_it_opens_and_won_with_a_change_on_the_way(page, expect):
    visit(page, "shift=2")
    expect(page.locator(".k-notes")).to_contain_text("are made up")
    press(page, "Open the kitchen")
    press(page, "Skip to closing time")
    expect(page.get_by_role("heading", name="Not this time")).to_be_focused()
    expect(page.locator(".debrief header")).to_contain_text(debrief(play(SHIFTS["2"], SHIFTS["2"].opening)).headline)

    press(page, "Play again")
    page.wait_for_selector(".burner[data-state=cooking]")
    press(page, "Pause")
    page.get_by_label("Continuous").check()
    assert "shift=2&burners=12&batching=continuous" in page.url
    press(page, "Fast forward")
    expect(page.get_by_role("heading", name="Shift passed")).to_be_visible()
    expect(page.get_by_role("status")).to_contain_text("Passed. You served")

    page.get_by_role("link", name="Next: Out of memory").click()
    expect(page.get_by_role("heading", name="Out of memory")).to_be_visible()
    expect(page.locator(".shifts a.passed")).to_contain_text("Long and short")


def test_a_replay_changes_the_guesses_for_the_player_and_earlier_passes_stay(page, expect):
    visit(page, "shift=1")
    page.evaluate("localStorage.setItem('inferplan-kitchen-passed', '1,2,3,4')")
    visit(page, "shift=5")
    expect(page.locator(".shifts a.passed")).to_have_count(4)
    expect(page.get_by_role("link", name="Free play")).to_be_in_viewport(ratio=1)
    close_early(page)
    expect(page.locator(".gains li")).to_have_count(16)
    press(page, "Watch that replay")
    page.wait_for_selector(".burner .guessed[d^=M]", state="attached")
    expect(page.locator(".k-status")).to_contain_text("Guessing helps")
    press(page, "Fast forward")
    expect(page.get_by_label("None")).to_be_checked()
    press(page, "Skip to closing time")
    expect(page.locator(".shifts a.passed")).to_have_count(5)
    expect(page.get_by_label("None")).not_to_be_checked()


def test_the_keyboard_plays_and_a_pause_holds_across_pages(page, expect):
    visit(page, "shift=1")
    page.get_by_role("button", name="Open the kitchen").press("Enter")
    expect(page.get_by_role("button", name="Pause")).to_be_focused()
    page.wait_for_selector(".ticket")
    page.keyboard.press("Space")
    page.get_by_role("slider").press("End")
    expect(page.locator(".hob header")).to_contain_text("of 16 cooking")
    clock = page.get_by_role("timer").text_content()

    page.get_by_role("link", name="Estimate", exact=True).click()
    expect(page.locator(".stage")).to_be_hidden()
    page.get_by_role("link", name="Kitchen", exact=True).click()
    expect(page.get_by_role("button", name="Resume")).to_be_visible()
    expect(page.get_by_role("timer")).to_have_text(clock)

    page.get_by_role("button", name="Restart").press("Enter")
    expect(page.get_by_role("button", name="Open the kitchen")).to_be_focused()


def test_a_verdict_does_not_outlive_its_model(page, expect):
    visit(page, "shift=free&burners=32")
    press(page, "Open the kitchen")
    press(page, "Skip to closing time")
    expect(page.locator(".debrief")).to_be_visible()
    page.get_by_role("combobox", name="Model").fill("llama-3.3-70b")
    page.keyboard.press("Enter")
    expect(page.locator(".debrief")).to_have_count(0)
    expect(page.locator(".k-refused")).to_contain_text("does not fit")
    expect(page.get_by_text("Step time")).to_be_hidden()


def test_free_play_shows_bad_input_beside_its_field_and_as_text(page, expect):
    page.goto("/kitchen?shift=free&model=<b>soup</b>")
    expect(page.locator("[data-field=model] .error")).to_contain_text("<b>soup</b>")

    visit(page, "shift=free&model=llama-3.3-70b&hardware=h100&bits=4&burners=8")
    expect(page.locator(".k-notes")).to_contain_text("llama-3.3-70b on h100")
    press(page, "Open the kitchen")
    page.get_by_label("16-bit").click()
    expect(page.locator("[data-field=bits] .error")).to_contain_text("does not fit")
    expect(page.get_by_label("4-bit")).to_be_checked()
    assert "bits=4" in page.url
    page.get_by_label("Static").check()
    expect(page.locator("[data-field=bits] .error")).to_be_empty()
    press(page, "Skip to closing time")
    expect(page.locator(".debrief")).to_contain_text("a million tokens cost")


def close_early(page):
    press(page, "Open the kitchen")
    press(page, "Skip to closing time")
    page.wait_for_selector(".debrief")


def test_memory_is_named_while_it_holds_the_line_and_the_advice_plays_as_it_says(page, expect):
    visit(page, "shift=free&hardware=m4-pro-24gb")
    press(page, "Open the kitchen")
    press(page, "Fast forward")
    expect(page.locator(".k-status.held")).to_contain_text("Memory")
    press(page, "Skip to closing time")
    expect(page.locator(".advice")).to_contain_text("because memory had no room")
    served, orders = re.search(
        r"(\d+) of (\d+) served, which passes", page.locator(".advice p").text_content()
    ).groups()
    page.locator(".advice button").last.click()
    press(page, "Skip to closing time")
    expect(page.locator(".debrief.passed header")).to_contain_text(f"You served {served} of {orders} orders")


def test_a_debrief_judges_the_settings_that_the_shift_ended_on(page, expect):
    visit(page, "shift=4&burners=16")
    press(page, "Open the kitchen")
    press(page, "Fast forward")
    expect(page.locator(".score p.lost")).to_contain_text(re.compile(r"\d\d"))
    press(page, "Pause")
    page.get_by_role("textbox", name="Burners").fill("4")
    press(page, "Skip to closing time")
    expect(page.locator(".advice")).to_contain_text("Your last settings are right")
    expect(page.locator(".debrief li").nth(1)).to_contain_text("with 4 burners, 4.0 orders cooked")


def test_tabs_share_their_passes_and_keep_those_of_an_earlier_release(page, expect):
    visit(page, "shift=1")
    page.evaluate("localStorage.setItem('inferplan-kitchen-passed', '4')")
    visit(page, "shift=1&burners=12")
    other = page.context.new_page()
    visit(other, "shift=3&bits=8")
    close_early(other)
    page.bring_to_front()
    expect(page.locator(".shifts a.passed")).to_have_count(2)
    close_early(page)
    other.reload()
    expect(other.locator(".shifts a.passed .name")).to_have_text(["How many at once", "Out of memory", "Who pays"])


def test_typed_text_counts_once_it_is_entered_and_a_refused_one_is_taken_back(page, expect):
    visit(page, "shift=1&burners=8")
    press(page, "Open the kitchen")
    page.wait_for_selector(".burner[data-state=cooking]")
    asked = []
    page.on("request", lambda request: asked.extend((request.post_data_json or {}).get("changes", ())))
    box = page.get_by_role("textbox", name="Burners")
    box.clear()
    box.press_sequentially("16", delay=150)
    box.press("Enter")
    expect(page.locator(".hob header")).to_contain_text("of 16 cooking")
    assert [change["burners"] for change in asked] == ["16"]
    for refused in ("", "17"):
        box.fill(refused)
        box.press("Enter")
        expect(box).to_have_value("16")
    expect(page.locator("[data-field=burners] .error")).to_contain_text("not 17")
    assert page.url.endswith("burners=16")


def test_nothing_ends_a_shift_unasked(page, expect):
    visit(page, "shift=free")
    press(page, "Open the kitchen")
    expect(page.get_by_role("timer")).not_to_contain_text("60")
    press(page, "Pause")
    clock, rate = page.get_by_role("timer").text_content(), page.get_by_label("Orders/s at peak")

    def edit_the_rate():
        rate.fill("2")
        rate.press("Enter")

    page.get_by_role("link", name="Kitchen", exact=True).click()
    for attempt in (
        edit_the_rate,
        *(page.get_by_role("link", name=name).click for name in ("Who pays", "Back to the")),
    ):
        attempt()
        press(page, "Keep this shift")
        expect(rate).to_have_value("5")
        expect(page.get_by_role("timer")).to_have_text(clock)
        expect(page.get_by_role("button", name="Resume")).to_be_visible()

    edit_the_rate()
    press(page, "Start over")
    page.wait_for_selector(".briefing button[aria-disabled=false]")
    assert "rate=2" in page.url
    press(page, "Open the kitchen")
    page.get_by_role("link", name="Who pays").click()
    press(page, "End it")
    expect(page.get_by_role("heading", name="Who pays")).to_be_visible()


def test_a_phone_with_less_motion_fits_and_stays_still(browser, ui, expect):
    with watched_page(browser, ui, viewport=PHONE, reduced_motion="reduce") as page:
        page.add_init_script("Element.prototype.animate = () => { throw new Error('something moved'); }")
        visit(page, "shift=4&burners=5")
        press(page, "Open the kitchen")
        press(page, "Fast forward")
        expect(page.locator(".score p.served")).not_to_have_text("0 served")
        for part in (".k-clock", ".hob", ".k-controls"):
            expect(page.locator(part)).to_be_in_viewport(ratio=0.95)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
        press(page, "Skip to closing time")
        expect(page.locator(".tradeoffs li")).to_have_count(32)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
