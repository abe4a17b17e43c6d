"""The dashboard in a real Chromium."""

import math
import re

import pytest
from playwright.sync_api import expect

from runbell.emulator import Outcome
from runbell.local.http import serving
from runbell.local.processes import listen
from tests.support.dashboard import chromium, start, write_curves  # noqa: F401 - a fixture

HOSTILE = "\"'></pre></svg><img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}"
REFRESH = 15_000


@pytest.fixture
def visit(rig, chromium):  # noqa: F811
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


def fail_with(rig, words):
    start(rig, outcome=Outcome("failed", running=90, logs=[f"ValueError: {words}"]), name=words[:100])
    write_curves(rig, "one", {words[:200]: [2, 1]})
    rig.tick(2)


def test_a_jobs_text_stays_text(rig, visit):
    fail_with(rig, HOSTILE)
    page = visit()
    for path in ("/", "/jobs/one", f"/?name={HOSTILE}&label=a={HOSTILE}", "/jobs/<img src=x>"):
        page.goto(path)
        assert page.locator("main img, main script, [onerror], [style]").count() == 0
    page.goto("/jobs/one")
    for place in ("#verdict", ".log", "figcaption", "#facts"):
        expect(page.locator(place)).to_contain_text(HOSTILE)
    page.locator("#facts a").first.click()
    expect(page.get_by_label("Name")).to_have_value(HOSTILE)
    page.clock.fast_forward(REFRESH)
    expect(page.locator("tbody")).to_contain_text(HOSTILE)


def test_the_policy_stops_a_script_that_gets_into_the_page(visit):
    page = visit()
    with page.expect_console_message(lambda line: "Content Security" in line.text):
        page.evaluate("document.body.insertAdjacentHTML('beforeend', '<p onclick=\"ran=1\">x</p>')")
        page.locator("[onclick]").click()
    assert page.evaluate("window.ran") is None
    visit.faults.clear()


def test_nothing_scrolls_sideways_at_any_width(rig, visit):
    fail_with(rig, "W" * 300)
    start(rig, "w" * 63, warn={"run": "1m"}, labels={"k" * 63: "v" * 63})
    rig.tick(2)
    page = visit()
    for path in ("/", "/jobs/one", f"/jobs/{'w' * 63}"):
        page.goto(path)
        for width in (320, 600, 900, 1200):
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate("document.documentElement.scrollWidth") <= width, path


def test_filters_and_links_work_by_keyboard_with_no_script(rig, visit):
    fail_with(rig, "bad")
    start(rig, "other")
    page = visit(java_script_enabled=False)

    def tab_to(target):
        for _ in range(20):
            page.keyboard.press("Tab")
            if target.and_(page.locator(":focus")).count():
                break
        expect(target).to_be_focused()
        expect(target).to_have_css("outline-style", "solid")

    tab_to(page.get_by_label("Name"))
    page.keyboard.type("bad\n")
    page.wait_for_url(re.compile("name=bad"))
    expect(page.locator("tbody .id")).to_have_text(["one"])
    tab_to(page.locator("tbody .id"))
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("one")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_is_readable_in_light_and_dark(rig, visit, scheme):
    def luminance(colour):
        channels = [((int(part) / 255 + 0.055) / 1.055) ** 2.4 for part in re.findall(r"\d+", colour)]
        return 0.2126 * channels[0] + 0.7152 * channels[1] + 0.0722 * channels[2]

    fail_with(rig, "bad")
    page = visit(color_scheme=scheme)
    ground = luminance(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert (ground < 0.1) == (scheme == "dark")
    for colour in set(page.locator("main *").evaluate_all("all => all.map(e => getComputedStyle(e).color)")):
        low, high = sorted([ground, luminance(colour)])
        assert (high + 0.05) / (low + 0.05) >= 4.5, colour


def test_an_empty_page_says_how_to_start_and_then_shows_the_first_job(rig, visit):
    page = visit()
    expect(page.locator("main")).to_contain_text("runbell run --image local")
    start(rig)
    page.clock.fast_forward(REFRESH)
    expect(page.locator("tbody .id")).to_have_text(["one"])


def test_a_refresh_keeps_focus_scroll_and_a_half_typed_filter(rig, visit):
    for number in range(8):
        start(rig, f"job-{number}")
    rig.tick()
    page = visit(viewport={"width": 1200, "height": 300})
    page.get_by_label("Name").fill("half")
    for new, focused in enumerate([page.get_by_label("Name"), page.get_by_role("link", name="job-5")]):
        focused.focus()
        page.evaluate("scrollTo(0, 150)")
        rig.tick()
        start(rig, f"new-{new}")
        page.clock.fast_forward(REFRESH)
        expect(page.locator("tbody .id").first).to_have_text(f"new-{new}")
        expect(focused).to_be_focused()
        assert page.evaluate("scrollY") == 150
    expect(page.get_by_label("Name")).to_have_value("half")


def test_a_hidden_tab_asks_for_nothing_and_catches_up_when_shown(rig, visit):
    page = visit()
    # Headless Chromium has no hidden tabs.
    hide = """hidden => {
        Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    page.evaluate("() => { const real = fetch; calls = 0; fetch = (...given) => (calls++, real(...given)) }")
    page.evaluate(hide, True)
    start(rig)
    page.clock.run_for(4 * REFRESH)
    assert page.evaluate("calls") == 0
    page.evaluate(hide, False)
    expect(page.locator("tbody .id")).to_have_text(["one"])
    assert page.evaluate("calls") == 1


def test_a_lost_server_is_said_and_the_page_kept_until_it_is_back(rig, visit):
    start(rig)
    page = visit()
    notice = page.get_by_role("status")
    page.context.set_offline(True)
    page.clock.fast_forward(REFRESH)
    expect(notice).to_contain_text("Lost the server")
    page.context.set_offline(False)
    with rig.broken(rig.store, "tagged_jobs"):
        page.clock.fast_forward(REFRESH)
        expect(notice).to_contain_text("error 503")
    expect(page.locator("tbody .id")).to_have_text(["one"])
    page.clock.fast_forward(REFRESH)
    expect(page.locator("#lost")).to_be_empty()


def test_charts_count_thinned_gaps_and_lead_with_the_early_stopping_metric(rig, visit):
    start(rig, early_stopping={"metric": "z_score", "goal": "max", "patience": 50})
    broken = [math.nan if step % 10 == 5 else 1 / (step + 1) for step in range(3000)]
    write_curves(
        rig, "one", {f"loss_{n:02}": [2, 1] for n in range(14)} | {"loss": broken, "z_score": [1, 2]}
    )
    rig.tick(2)
    captions = visit("/jobs/one").locator("figcaption")
    expect(captions.nth(0)).to_contain_text("z_score")
    expect(captions.nth(1)).to_contain_text("300 not finite")


def test_an_axis_tells_close_values_apart_and_clips_no_label(rig, visit):
    start(rig)
    curves = {
        "a": [0.9999, 1],
        "b": [0.99999] * 2,
        "c": [-1.23456e-20, -1.23457e-20],
        "d": [-100010, -100090],
    }
    write_curves(rig, "one", curves)
    rig.tick()
    page = visit("/jobs/one")
    axes = [each.locator("line + text").all_text_contents() for each in page.locator(".chart").all()]
    assert (axes[0][0], axes[0][-1], axes[1]) == ("0.9999", "1", ["0.99999"])
    assert all(len(set(labels)) == len(labels) for labels in axes)
    for width in (375, 1200):
        page.set_viewport_size({"width": width, "height": 700})
        boxes = page.locator(".chart text").evaluate_all(
            "all => all.map(e => e.getBBox()).map(b => [b.x, b.width])"
        )
        assert all(0 <= left <= 400 - length for left, length in boxes)
