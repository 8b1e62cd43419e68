"""How long Estimate takes to show a changed input, with the server idle and with a plan running.

    python benchmarks/web_latency.py

It needs Chromium, as the browser tests do. Times run from the input event to the frame that shows the new words, and
to the redrawn chart. The target is about 100 ms. Other work on the machine adds to them.
"""

import statistics
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from browser import chromium, running_ui, settled, watched_page

CHANGES = 30
CASES = {
    "fits": "/estimate?model=llama-3.1-8b&hardware=l40s",
    "large, with experts": "/estimate?model=deepseek-v3&hardware=8xh200",
    "does not fit, with remedies": "/estimate?model=llama-3.3-70b&hardware=rtx-4090",
}
LONG_PLAN = "/plan?source=preset&preset=agent&rate=50&tier=all&top=100"
ONE_CHANGE = """async (tokens) => {
    const page = document.querySelector("#estimate-page");
    const box = page.querySelector("[name=input_tokens]");
    const next = (target, name) => new Promise((resolve) => target.addEventListener(name, resolve, { once: true }));
    const start = performance.now();
    const since = () => performance.now() - start;
    const answered = next(page.querySelector(".answer"), "answered");
    const words = answered.then(() => new Promise(requestAnimationFrame)).then(since);
    const chart = page.querySelector(".chart") && next(page, "drawn").then(since);
    box.value = tokens;
    box.dispatchEvent(new Event("input", { bubbles: true }));
    return Promise.all([words, chart]);
}"""


def measure(page, path):
    page.goto(path)
    settled(page)
    times = []
    for change in range(CHANGES):
        page.wait_for_timeout(100)
        times.append(page.evaluate(ONE_CHANGE, 500 + 37 * change))
    return [
        f"{statistics.median(ms):4.0f} / {statistics.quantiles(ms, n=10)[-1]:4.0f}" if all(ms) else ""
        for ms in zip(*times, strict=True)
    ]


def main() -> None:
    row = "{:32}{:>14}{:>14}".format
    print(row("ms, median / 90th percentile", "words", "chart"))
    with running_ui() as server, chromium() as browser, watched_page(browser, server.address) as page:
        for name, path in CASES.items():
            print(row(name, *measure(page, path)), flush=True)
        plan = page.context.new_page()
        plan.goto(LONG_PLAN)
        plan.wait_for_selector("progress[value]")
        page.bring_to_front()
        times = measure(page, CASES["fits"])
        if not plan.locator("progress").is_visible():
            sys.exit("The plan ended before the measurement did.")
        print(row("fits, while a plan runs", *times))


if __name__ == "__main__":
    main()
