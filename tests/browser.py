"""A real `inferplan ui` and a real Chromium. tests/web/conftest.py and the scripts that need a browser share these."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from functools import cache

WIDE, PHONE = {"width": 1280, "height": 900}, {"width": 390, "height": 844}
TIMEOUT_MS = 60_000

_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
_QUIET = ("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking")
_QUIET += ("--disable-component-update", "--disable-sync")
# Even when headless, each new window would load its address bar's menus as two web pages.
_UNUSED_FEATURES = ("WebUIOmniboxPopup", "WebUIOmniboxAimPopup")


def find_chromium():
    """The browser that INFERPLAN_CHROMIUM names, or else one on the PATH. None if there is none."""
    named = os.environ.get("INFERPLAN_CHROMIUM")
    return next(filter(None, map(shutil.which, [named] if named else _NAMES)), None)


@cache
def _disabled_by_playwright():
    """Chromium heeds only the last --disable-features, so ours has to repeat these."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=_QUIET)
        command = browser.new_browser_cdp_session().send("SystemInfo.getInfo")["commandLine"]
        browser.close()
    return re.findall(r"--disable-features=(\S+)", command)


@contextmanager
def chromium():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=TIMEOUT_MS)
    disabled = "--disable-features=" + ",".join((*_disabled_by_playwright(), *_UNUSED_FEATURES))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=(*_QUIET, disabled))
        yield browser
        browser.close()


@contextmanager
def running_ui(*flags, **options):
    """The process of `inferplan ui` on a free port, with its `address`, which has no closing slash."""
    command = [sys.executable, "-m", "inferplan", "ui", "--port", "0", "--no-browser", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8", **options) as process:
        try:
            process.address = re.search(r"http://[\d.:]+", process.stdout.readline())[0]
            yield process
        finally:
            process.terminate()


@contextmanager
def watched_page(browser, address, **options):
    """A page whose paths start at `address`. It fails on any console error, and any request that goes elsewhere."""
    context = browser.new_context(**{"base_url": address, "viewport": WIDE} | options)
    context.set_default_timeout(TIMEOUT_MS)
    faults = []

    def on_request(request):
        if not request.url.startswith((f"{address}/", "data:", "blob:")):
            faults.append(f"request to {request.url}")

    context.on("request", on_request)
    context.on("console", lambda message: faults.append(message.text) if message.type == "error" else None)
    context.on("weberror", lambda error: faults.append(str(error.error)))
    try:
        yield context.new_page()
    finally:
        context.close()
    assert not faults, faults


def settled(page):
    """Waits until the page that is showing has its answer, with every chart drawn."""
    page.wait_for_selector(".answer[aria-busy=false]:visible")
    page.wait_for_selector(".chart[data-figure]:not([data-drawn]):visible", state="detached")
    page.evaluate("new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve, 50)))")  # any new size
