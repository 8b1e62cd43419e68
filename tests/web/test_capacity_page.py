"""The Capacity page with a pasted command, in a real browser."""

from browser import settled
from page_parts import command, headline, printed

from inferplan import units

PASTED = "vllm serve Qwen/Qwen3-8B \\\n  -q fp8 --kv-cache-dtype fp8 --max-num-seqs 2 --api-key s3cr3t-value"


def test_a_pasted_command_gives_the_terminals_limit_and_its_key_is_dropped(page, expect, capsys):
    page.goto("/capacity?hardware=l40s&input_tokens=200&output_tokens=20&rate=1&percentile=90")
    settled(page)
    page.get_by_role("button", name="Paste a command").click()
    with page.expect_response("**/api/command"):
        page.get_by_role("textbox", name="Launch command").fill(PASTED)
    page.get_by_role("button", name="Find the limit").click()
    expect(command(page)).to_contain_text(
        "inferplan capacity --command 'vllm serve Qwen/Qwen3-8B -q fp8", timeout=90_000
    )
    settled(page)
    rate = printed(page, capsys)["current"]["rate"]
    expect(headline(page)).to_contain_text(f"{units.figure(rate)} requests a second")
    assert "s3cr3t" not in page.url + page.content()
