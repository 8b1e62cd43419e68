"""Take the README's pictures of the web app, or with --review, one of every page at both widths and in both themes.

    python scripts/screenshots.py [--review FOLDER]

It needs Chromium, as the browser tests do. The pictures look as intended where the font Inter is installed.
"""

import argparse
import itertools
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from browser import PHONE, WIDE, chromium, running_ui, settled, watched_page  # noqa: E402

# Each with the last of the answer's cards that it shows.
README = {
    "estimate": ("/estimate?model=qwen3.8-27b&hardware=h100-sxm&weights=fp8&input_tokens=2000&batch=16", 1),
    "price": ("/price?model=llama-3.3-70b&hardware=h200-sxm&weights=fp8&output_tokens=500&tok_s=30", 0),
}
REVIEW = {
    **{name: path for name, (path, _) in README.items()},
    "too-large": "/estimate?model=llama-3.3-70b&hardware=rtx-4090",
    "plan": "/plan?rate=20",
    "autoscaled": "/plan?model=llama-3.1-8b&hardware=g6e.xlarge&rate=20&curve=daily&autoscale=true",
    "capacity": "/capacity?rate=4",
    "simulate": "/simulate?tier=realtime&requests=2000",
    "compared": "/price?weights=fp8&hardware.2=b200&hardware.3=l4",
    "routers": "/simulate?tier=realtime&requests=500&replicas=2&compare=routers",
    "caches": "/simulate?preset=rag&rate=2&requests=200&compare=caches",
    "chips": "/estimate?hardware=m4-pro-24gb&cached_tokens=8k&kv=q8_0&batch=2",
    "refused": "/estimate?tp=3",
    "missed": "/simulate?hardware=l40s&rate=6&requests=300&tier=realtime",
    "spanning": "/estimate?model=kimi-k2&hardware=p5.48xlarge&tp=8&pp=2&replicas=3",
    "pools": "/simulate?hardware=p5.48xlarge&tp=2&replicas=9&prefill_replicas=3&prefill_tp=1&preset=rag&rate=20",
    "accuracy": "/accuracy",
    "sweep": "/accuracy?sweep=slo-lab/awq&way=source_left_out",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--review", type=Path, metavar="FOLDER")
    folder = parser.parse_args().review
    with running_ui() as server, chromium() as browser:
        if folder:
            review(browser, server.address, folder)
        else:
            for_readme(browser, server.address, ROOT / "docs" / "images")


def for_readme(browser, address, folder):
    for name, (path, last_card) in README.items():
        with watched_page(browser, address, color_scheme="light") as page:
            page.goto(path)
            settled(page)
            card = page.locator(".card").nth(last_card).bounding_box()
            clip = {"x": 0, "y": 0, "width": WIDE["width"], "height": card["y"] + card["height"] + 15}
            page.screenshot(path=folder / f"{name}.png", clip=clip, full_page=True, animations="disabled")


def review(browser, address, folder):
    for name, path in REVIEW.items():
        with watched_page(browser, address) as page:
            page.set_default_timeout(600_000)  # uncompiled, comparing caches can take over a minute
            page.goto(path)
            for theme, (width, viewport) in itertools.product(("light", "dark"), (("wide", WIDE), ("phone", PHONE))):
                page.emulate_media(color_scheme=theme)
                page.set_viewport_size(viewport)
                settled(page)
                page.screenshot(path=folder / f"{name}-{width}-{theme}.png", full_page=True, animations="disabled")


if __name__ == "__main__":
    main()
