"""Dumps of metrics on a page, which takes them only as uploads."""

import shlex
import socket

import pytest
from browser import settled
from command_line import run
from metrics_samples import vllm_dump
from page_parts import command
from web_samples import MARKUP, ask, upload

SERVER = {"model": "llama-3.2-1b", "hardware": "l4", "requests": "50"}
BEFORE, AFTER = vllm_dump([(100, 10)] * 10), vllm_dump([(100, 10)] * 10 + [(900, 5)] * 30)


def test_two_uploaded_dumps_give_what_the_command_does(api, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    uploads = {}
    for key, text in (("before", BEFORE), ("metrics", AFTER)):
        (tmp_path / f"{key}.prom").write_text(text)
        uploads[key] = upload(api, f"{key}.prom", text.encode())
    answer = ask(api, "simulate", SERVER | uploads | {"window": "1m"})["answer"]
    assert (answer["result"]["workload"]["rate"], answer["result"]["workload"]["input_tokens"]) == (0.5, 900)
    assert "Predicted beside observed" in answer["html"]
    assert run("", *shlex.split(answer["commands"][0])[1:], "--json").json == answer["result"]


def test_a_dumps_name_stays_text(api):
    answer = ask(api, "simulate", SERVER | {"metrics": upload(api, MARKUP, AFTER.encode())})["answer"]
    assert "<img" not in answer["html"]


def test_a_page_reads_no_file_address_or_variable(api, tmp_path):
    (tmp_path / "dump").write_text(AFTER)
    uploaded = SERVER | {"metrics": upload(api, "dump", AFTER.encode())}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for source in (str(tmp_path / "dump"), f"http://127.0.0.1:{listener.getsockname()[1]}"):
            for key in ("metrics", "before"):
                assert ask(api, "simulate", uploaded | {key: source})["error"]["argument"] == key
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert (
        "unknown field" in ask(api, "simulate", uploaded | {"token_env": "METRICS_TOKEN"})["error"]["message"].lower()
    )


def test_dumps_are_chosen_removed_and_carried_to_another_page(page, expect):
    page.goto("/simulate?model=llama-3.2-1b&hardware=l4&requests=50&source=metrics&pace=own&window=1m")
    for label, name, text in (("Metrics dump", "now.prom", AFTER), ("An earlier dump", "then.prom", BEFORE)):
        page.get_by_label(label).set_input_files({"name": name, "mimeType": "text/plain", "buffer": text.encode()})
    expect(command(page)).to_contain_text("--metrics now.prom --before then.prom --window 1m")
    settled(page)
    onward = page.get_by_role("link", name="Find the cheapest").get_attribute("href")
    page.get_by_role("button", name="Remove").click()
    expect(command(page)).to_contain_text("--metrics now.prom --window 1m")
    page.goto(f"{onward}&hardware=g6.xlarge&top=1&weights=bf16&kv=bf16")
    expect(command(page)).to_contain_text("--metrics now.prom --before then.prom --window 1m")


def test_capacity_counts_headroom_over_the_measured_rate_unless_given_another(page, expect):
    page.goto("/capacity?model=llama-3.2-1b&hardware=l4&window=1m")
    page.get_by_role("radio", name="Metrics").check()
    expect(page.get_by_role("radio", name="As measured")).to_be_checked()
    page.get_by_label("Metrics dump").set_input_files({"name": "d", "mimeType": "text/plain", "buffer": AFTER.encode()})
    expect(page.locator("[data-field=metrics]")).not_to_contain_text("Choose")
    page.get_by_role("radio", name="A rate").check()
    with page.expect_request("**/api/capacity") as asked:
        page.get_by_role("button", name="Find the limit").click()
    assert {"metrics", "rate"} <= asked.value.post_data_json.keys()
