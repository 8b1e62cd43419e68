"""Going from page to page and changing one's mind, in a real browser."""

import json
import re
from urllib.parse import urlencode

import pytest
from browser import PHONE, TIMEOUT_MS, running_ui, settled, watched_page
from command_line import run
from page_parts import box, command, headline, pick, printed
from web_samples import CONFIG, SMALL, TRACE

from inferplan import units
from inferplan.formats import WEIGHT_FORMATS

TINY = SMALL | {"model": "llama-3.2-1b"}
PLAN = TINY | {"hardware": "g6.xlarge", "rate": "2", "top": "1", "weights": "bf16", "kv": "bf16"}
CUSTOM = {"hardware": "custom", "memory_gb": "96", "bandwidth_gb_s": "900", "tflops_16": "200"}


def visit(page, name, values):
    page.goto(f"/{name}?{urlencode(values)}")
    settled(page)


def follow(page, label):
    before = page.url.partition("?")[0]
    page.get_by_role("link", name=label).first.click()
    page.wait_for_url(lambda url: not url.startswith(before) and "exact" not in url)
    settled(page)


def beside(page, label):
    return page.locator(".onward li:visible", has_text=label).locator("small")


def error_of(page, field):
    return page.locator(f"[data-field={field}] .error:visible")


def choose(page, label):
    page.get_by_role("radio", name=label, exact=True).check()


def file_of(name, text):
    return {"name": name, "mimeType": "text/plain", "buffer": text.encode()}


# Links


@pytest.mark.parametrize(
    "load",
    [
        {"preset": "chat", "source": "preset", "input_tokens": "300", "prices": "g6.xlarge=0.37", "ttft_ms": "700"},
        {"pace": "users", "users": "12", "think_s": "", "config": CONFIG},
        {"pace": "job", "requests": "400", "deadline_h": "1"},
    ],
    ids=["preset", "pasted config", "job"],
)
def test_an_options_link_gives_its_figures(page, load):
    with page.expect_response("**/api/plan") as planned:
        visit(page, "plan", PLAN | load)
    (option, *_) = json.loads(planned.value.text().splitlines()[-1])["answer"]["result"]["options"]
    with page.expect_response("**/api/simulate") as simulated:
        follow(page, "Simulate this fleet")
    result = json.loads(simulated.value.text().splitlines()[-1])["answer"]["result"]
    for name in ("ttft_ms", "tpot_ms", "completed", "slo_attainment", "usd_per_m_output"):
        assert result[name] == option["simulation"][name]


def test_an_upload_goes_from_simulate_to_plan_and_back(page, expect):
    visit(page, "simulate", TINY | {"source": "trace", "pace": "own", "tp": "1", "speed": "2"})
    page.get_by_label("Request log").set_input_files(TRACE)
    expect(beside(page, "Find the cheapest")).to_have_text("Not carried over: “Tensor (tp)”.")
    address = page.get_by_role("link", name="Find the cheapest").get_attribute("href")
    page.goto(f"{address}&hardware=g6.xlarge&top=1")
    expect(command(page)).to_contain_text("--trace requests.csv --speed 2")
    follow(page, "Simulate this fleet")
    expect(command(page)).to_contain_text(re.compile("--on aws/g6.xlarge .* --trace requests.csv --speed 2"))


def test_cached_context_and_users_reach_the_next_page(page, expect, capsys):
    visit(page, "estimate", TINY | {"cached_tokens": "2k", "batch": "3", "max_num_seqs": "5", "kv": "fp8"})
    expect(beside(page, "with more users")).to_have_text(re.compile("all 2,248 tokens.*Not carried over: “Users at"))
    follow(page, "with more users")
    price = printed(page, capsys)
    assert (price["input_tokens"], price["deployment"]["kv"]) == (2048 + 200, "fp8")
    users = price["tiers"]["realtime"]["users"]
    expect(headline(page)).to_contain_text(f"{users} users who never pause")
    follow(page, "See why it is this fast")
    expect(headline(page)).to_contain_text(f"Each of {users} users")
    follow(page, "Simulate it under load")
    expect(command(page)).to_have_text(re.compile(f"--max-num-seqs 5 --input 2248 --output 20 --users {users}$"))


# Settings that hold for one machine, model or mode


def test_each_choice_of_a_machine_is_one_step_back_however_quickly_it_follows(page, expect):
    visit(page, "estimate", {"model": "llama-3.1-8b", "hardware": "l4"})
    for name in ("l40s", "b200"):
        pick(page, "Hardware", name)
    page.go_back()
    expect(command(page)).to_contain_text("--on l40s")


def test_settings_go_with_their_hardware_and_going_back_restores_them(page, expect):
    visit(page, "estimate", {"model": "llama-3.3-70b", "hardware": "rtx-4090"})
    page.get_by_role("button", name=re.compile("Apply: .* layers on the GPU")).click()
    expect(page.locator(".chip")).to_have_text(re.compile(r"Layers on GPU: \d+"))
    pick(page, "Hardware", "b200")
    expect(command(page)).to_have_text("inferplan estimate llama-3.3-70b --on b200 --input 1000 --output 250 --batch 1")
    expect(page.locator(".notice")).to_contain_text("Cleared along with the hardware: “Layers on GPU”")
    page.go_back()
    expect(command(page)).to_contain_text("--on rtx-4090 --gpu-layers")

    visit(page, "estimate", SMALL | CUSTOM | {"weights_gib": "9", "max_num_seqs": "7"})
    pick(page, "Hardware", "2xcustom")
    expect(command(page)).to_contain_text("--on 2xcustom --memory-gb 96")
    pick(page, "Hardware", "rtx-3060")
    expect(command(page)).to_contain_text("--on rtx-3060 --weights-gib 9")
    pick(page, "Model", "llama-3.2-1b")
    expect(page.locator(".chip")).to_have_text(["Most sequences: 7"])
    page.get_by_role("button", name="Remove Most sequences").click()
    expect(command(page)).to_contain_text("llama-3.2-1b --on rtx-3060 --input")


def test_a_mode_keeps_the_load_and_gives_back_what_it_changed(page, expect):
    visit(page, "simulate", TINY | {"source": "lengths", "pace": "users", "users": "30", "requests": "40"})
    for source, lengths in (
        ("A preset", "l40s --preset chat"),
        ("A trace", ""),
        ("By length", "--input 200 --output 20"),
    ):
        choose(page, source)
        if lengths:
            expect(command(page)).to_contain_text(f"{lengths} --users 30")

    page.goto("/plan")
    tier = page.get_by_role("combobox", name="Latency target")
    tier.select_option("async")
    for choice, expected in (("A job", "batch"), ("Users", "async"), ("A job", "batch"), ("A trace", "async")):
        choose(page, choice)
        expect(tier).to_have_value(expected)
    tier.select_option("batch")
    choose(page, "By length")
    choose(page, "A rate")
    choose(page, "Per day")
    expect(tier).to_have_value("batch")


def test_a_compared_deployment_is_the_same_but_for_what_is_changed(page, expect):
    first = TINY | {"hardware": "h100", "tp": "4", "usd_per_hour": "8", "max_num_seqs": "2"}
    visit(page, "price", first | {"weights.2": "fp8"})
    original, other = command(page).all_text_contents()
    assert other == original.replace("--tp 4", "--weights fp8 --tp 4") != original
    expect(page.locator(".legend").first).to_have_text("4 x h100-sxm, bf164 x h100-sxm, fp8")

    pick(page, "Hardware", "custom")
    for label, figure in (("Memory, GiB", "40"), ("Bandwidth, GB/s", "900"), ("16-bit TFLOPS", "200")):
        page.get_by_role("group", name="Deployment 2").get_by_label(label).fill(figure)
    expect(command(page).last).to_contain_text("--on custom --memory-gb 40 --bandwidth-gb-s 900 --tflops-16 200")
    expect(page.locator(".warnings").first).to_contain_text(re.compile("2 goes without .*“Price, .*“Tensor"))


# Input


def test_typed_names_mean_what_they_do_in_a_terminal(page, expect):
    visit(page, "estimate", {"model": "qwen3-32b", "weights": "q8_0"})
    for typed in ("M2 16GB", "M4 Pro 24 GB", "a100", "2 x 4090", "RTX 3060", "mac 64gb"):
        pick(page, "Hardware", typed)
        theirs = run("estimate qwen3-32b --weights q8_0 --on", typed).text.lower()
        expect(command(page)).to_contain_text(re.compile(f"--on '?{typed.replace(' ', '.')}", re.IGNORECASE))
        assert headline(page).first.text_content().lower() in theirs
    for label in ("Model", "Hardware"):
        pick(page, label, "pro 7")
        expect(error_of(page, label.lower())).to_contain_text(f"Unknown {label.lower()} 'pro 7'")
        pick(page, label, SMALL[label.lower()])


def test_a_macs_memory_is_chosen_by_mouse(page, expect):
    visit(page, "estimate", {"model": "qwen3-32b", "weights": "q8_0"})
    for size, verdict in ((24, "does not fit"), (64, "tokens a second")):
        page.get_by_role("combobox", name="Hardware").click()
        page.get_by_role("option", name=f"m4-pro-20c-{size}gb").click()
        expect(headline(page)).to_contain_text(verdict)


def test_weights_are_grouped_by_bits_with_the_machines_own_first(page, expect):
    visit(page, "estimate", SMALL)
    menu = page.get_by_role("combobox", name="Weights")
    suited = menu.locator("optgroup[label='4-bit, for this machine']")
    expect(suited).to_contain_text("awq")
    expect(suited).not_to_contain_text("q4_k_m")
    menu.select_option("q8_0")
    pick(page, "Hardware", "m4-pro-24gb")
    expect(suited).to_contain_text(re.compile("q4_k_m.*mlx-4bit"))
    expect(suited).not_to_contain_text("awq")
    expect(menu).to_have_value("q8_0")
    labels = menu.locator("optgroup").evaluate_all("(groups) => groups.map((each) => each.label)")
    assert labels == sorted(labels, key=lambda label: "others" in label)
    assert sorted(menu.locator("optgroup option").all_text_contents()) == sorted(WEIGHT_FORMATS)


def test_an_error_is_in_view_and_beside_its_cause(browser, ui, expect):
    with watched_page(browser, ui, viewport=PHONE) as page:
        visit(page, "simulate", TINY | {"source": "trace", "pace": "own"})
        for files, reason in (
            ([file_of("people.csv", "name,age\nAda,36\n")], "people.csv"),
            ([file_of("empty.csv", "")], "The file is empty"),
            ([file_of(name, "input,output\n5,5\n") for name in ("a.csv", "b.csv")], "Choose one log"),
        ):
            page.get_by_label("Request log").set_input_files(files)
            expect(error_of(page, "trace")).to_contain_text(reason)
            expect(error_of(page, "trace")).to_be_in_viewport()

        # A field far from the one that is being typed in.
        visit(page, "estimate", SMALL | {"tp": "2", "hardware": "2xl4"})
        pick(page, "Hardware", "1xl4")
        expect(page.locator(".peek.bad")).to_be_in_viewport()
        page.locator(".peek").click()
        expect(page.locator(".error:visible")).to_be_in_viewport()

        visit(page, "estimate", {"model": "llama-3.3-70b", "hardware": "rtx-4090"})
        page.get_by_role("button", name="Apply").last.click()
        expect(headline(page)).to_contain_text("tokens a second")
        expect(headline(page)).to_be_in_viewport(ratio=1)


def test_a_wide_page_keeps_an_error_in_view_from_far_down_the_form(page, expect):
    visit(page, "estimate", SMALL | {"max_num_seqs": "4"})
    page.get_by_text("More settings").click()
    box(page, "Layers on GPU").fill("many")
    expect(page.locator(".notice")).to_have_text(re.compile("^“Layers on GPU” must be a whole number"))
    expect(page.locator(".notice")).to_be_in_viewport(ratio=1)


def test_a_trace_of_several_files_gives_the_terminals_answer(page, expect, capsys, tmp_path, monkeypatch):
    parts = {"sys_prompt": [1], "passages_ids": [], "history": [], "web_search": [], "user_input": []}
    rows = ({"timestamp": at, "input_length": 400, "output_length": 5, "hash_ids": parts} for at in range(10))
    files = {"0_trace.jsonl": "\n".join(map(json.dumps, rows)), "LICENSE.txt": "Free."}
    files["1_sys_prompt.jsonl"] = json.dumps({"sys_prompt_id": 1, "token_length": 320})
    monkeypatch.chdir(tmp_path)
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    visit(page, "simulate", TINY | {"source": "trace", "pace": "own"})
    page.get_by_label("Request log").set_input_files(tmp_path / "0_trace.jsonl")
    expect(page.locator(".warnings").first).to_contain_text("files 1 to 5 are not beside this one")
    page.get_by_label("Request log").set_input_files([tmp_path / name for name in reversed(files)])
    # Nine of the ten requests find 320 of their 400 tokens.
    expect(page.locator(".stats > div", has_text="Reused")).to_contain_text("72%")
    assert printed(page, capsys)["cached_share"] == pytest.approx(0.72)


# Remedies


def test_more_ram_keeps_the_users_bandwidth(page, expect):
    visit(page, "estimate", {"model": "qwen3-32b", "hardware": "cpu", "memory_gb": "16", "bandwidth_gb_s": "50"})
    remedy = page.locator(".remedies li", has_text="GB of RAM")
    speed = remedy.locator("small").text_content().split()[0]
    remedy.get_by_role("button").click()
    expect(headline(page)).to_have_text(f"One user gets about {speed} tokens a second")
    expect(command(page)).to_contain_text("--memory-gb 32 --bandwidth-gb-s 50")


@pytest.mark.parametrize(
    "terms",
    [
        {"source": "preset", "input_tokens": "", "output_tokens": "", "max_model_len": "4096", "rate": "0.5"},
        {"budget_usd": "$0.1k"},
        {"budget_usd": "$100", "tok_s": "900"},
        {"pace": "job", "requests": "3000", "ttft_ms": "500"},
    ],
    ids=["a lower percentile", "a budget", "a budget and a limit", "an idle fleet"],
)
def test_a_plans_offer_delivers_its_fleet_and_price(page, expect, terms):
    visit(page, "plan", PLAN | terms)
    fleet, cost = page.locator(".remedies small").text_content().split(", ")
    page.get_by_role("button", name="Apply").click()
    expect(headline(page)).to_have_text(f"{fleet}, at {cost}")


# Verdicts


def test_a_phones_bar_names_the_limit_that_failed(browser, ui, expect, capsys):
    with watched_page(browser, ui, viewport=PHONE) as page:
        visit(page, "simulate", SMALL | {"source": "lengths", "rate": "20", "requests": "200", "ttft_ms": "110"})
        ttft = printed(page, capsys)["ttft_ms"]
        assert ttft["mean"] < 110 < ttft["p99"]
        late = f"{units.duration(ttft['p99'])} at p99, {units.duration(ttft['p99'] - 110)} over the limit of 110 ms"
        expect(page.locator(".peek")).to_have_text(f"Target missed. The first token takes {late}")
        expect(page.locator(".peek")).to_be_in_viewport()


def test_a_tie_of_routers_shows_its_figure_in_the_table(page, expect):
    load = {"source": "lengths", "pace": "users", "users": "1", "replicas": "2", "compare": "routers"}
    visit(page, "simulate", TINY | load)
    expect(headline(page)).to_have_text("The routers tie")
    figure = page.locator("td[data-name='Whole answer mean']").first.text_content()
    expect(page.locator(".lead")).to_contain_text(f"The whole answer takes {figure} on average")


def test_neither_the_card_nor_a_config_takes_the_wrong_part(page, expect):
    page.goto(f"/estimate?input_tokens=9000#{urlencode({'config': CONFIG})}")
    expect(headline(page)).to_have_text("A request of 9,250 tokens is too long for config.json")
    page.get_by_role("button", name="Apply").click()
    launch = page.locator(".shell", has_text="Start it with")
    expect(launch).to_contain_text("vllm serve ./your-checkpoint")
    expect(launch).to_contain_text("folder or Hub id in place of ./your-checkpoint")


# Stale states


def test_notices_and_errors_last_only_while_they_are_true(page, expect):
    visit(page, "plan", PLAN)
    notice, rate = page.locator(".notice"), box(page, "Requests a second")
    rate.fill("3")
    expect(notice).to_contain_text("The form has changed")
    rate.fill("2")
    expect(page.locator(".notice:visible, .stale")).to_have_count(0)
    rate.fill("many")
    rate.press("Enter")
    expect(error_of(page, "rate")).to_be_visible()
    rate.fill("3")
    expect(page.locator(".error:visible, [aria-invalid=true]")).to_have_count(0)
    page.route("**/api/plan", lambda route: None)  # a search that never ends
    rate.press("Enter")
    expect(page.get_by_role("progressbar")).to_be_visible()
    expect(notice).to_be_hidden()


@pytest.mark.parametrize(("name", "values"), [("plan", PLAN), ("simulate", TINY | {"requests": "20"})])
def test_a_cancelled_answer_can_be_run_again(page, expect, name, values):
    page.route(f"**/api/{name}", lambda route: None, times=1)
    page.goto(f"/{name}?{urlencode(values)}")
    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Run again").click()
    expect(headline(page)).to_be_visible()


def test_pages_come_back_with_their_server(browser, expect):
    with browser.new_context() as context:  # not watched, since the browser logs each request that fails
        page = context.new_page()
        page.set_default_timeout(TIMEOUT_MS)
        with running_ui() as server:
            page.goto(f"{server.address}/nowhere")
            expect(page.get_by_role("heading", name="No such page")).to_be_visible()
            page.get_by_role("link", name="Start with an estimate").click()
            settled(page)
            page.evaluate("window.neverReloaded = true")
        page.get_by_role("link", name="Kitchen").click()
        expect(page.locator("main")).to_contain_text("still running?")
        page.get_by_role("link", name="Estimate", exact=True).click()
        box(page, "Users at once").fill("2")
        expect(page.locator(".notice:visible")).to_contain_text("still running?")
        with running_ui("--port", server.address.rpartition(":")[2]):
            page.get_by_role("button", name="Try again").click()
            expect(headline(page)).to_contain_text("Each of 2 users")
            page.get_by_role("link", name="Kitchen").click()
            expect(page.locator("#kitchen-page")).to_be_visible()
            assert page.evaluate("neverReloaded")


def test_a_report_has_a_title_and_the_command_that_makes_it_again(browser, tmp_path):
    report = tmp_path / "my report.html"
    run("estimate llama-3.1-8b --on l40s --batch 2 --html", report)
    with watched_page(browser, tmp_path.as_uri()) as page:
        page.goto(report.as_uri())
        assert re.match(r"Estimate: llama-3.1-8b on l40s .* Each of 2 users gets about", page.title())
        line = page.locator(".shell", has_text="made this report").locator("code").text_content()
    first = report.read_bytes()
    report.unlink()
    assert run(line.removeprefix("inferplan ")).status == 0
    assert report.read_bytes() == first
