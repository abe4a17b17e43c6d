"""A real Chromium, on the rig's dashboard."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from runbell.local.http import serving
from runbell.local.processes import listen

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
HOSTILE = "\"'></pre></svg><img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}"
REFRESH = 15_000


@pytest.fixture
def visit(rig, chromium):
    """Opens a page whose timers the test moves. A policy violation or a foreign request fails the test."""
    faults, pages = [], []
    with listen(0) as listener, serving(rig.services, listener) as url:

        def open_page(path="/", **options):
            page = chromium.new_page(base_url=url, **options)
            pages.append(page)
            page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
            page.on("pageerror", lambda error: faults.append(error))
            page.on("request", lambda sent: sent.url.startswith(url) or faults.append(sent.url))
            if options.get("java_script_enabled", True):
                page.clock.install()
            page.goto(path)
            return page

        open_page.faults = faults
        yield open_page
        for page in pages:
            page.close()
    assert faults == []


def tab_to(page, target):
    for _ in range(30):
        page.keyboard.press("Tab")
        if target.and_(page.locator(":focus")).count():
            break
    expect(target).to_be_focused()
    expect(target).to_have_css("outline-style", "solid")


def assert_readable(page, scheme):
    def luminance(colour):
        channels = [((int(part) / 255 + 0.055) / 1.055) ** 2.4 for part in re.findall(r"\d+", colour)]
        return 0.2126 * channels[0] + 0.7152 * channels[1] + 0.0722 * channels[2]

    ground = luminance(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert (ground < 0.1) == (scheme == "dark")
    for colour in set(page.locator("main *").evaluate_all("all => all.map(e => getComputedStyle(e).color)")):
        low, high = sorted([ground, luminance(colour)])
        assert (high + 0.05) / (low + 0.05) >= 4.5, colour


@pytest.fixture(scope="module")
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        missing = "Chromium is not on PATH. Install it: apt-get install chromium"
        if os.environ.get("REQUIRE_BROWSER") == "1":
            pytest.fail(missing, pytrace=False)
        pytest.skip(missing)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=_QUIET) as browser,
    ):
        yield browser
