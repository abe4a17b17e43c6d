"""The pages of queues, spend and sweeps in a real Chromium."""

import math

import pytest
from playwright.sync_api import expect

from tests.support.browser import HOSTILE, REFRESH, assert_readable, tab_to
from tests.support.dashboard import start, start_sweep, write_curves

PAGES = ("/queues", "/spend", "/sweeps/s")
GPU = {"accelerator": "L4"}


def fill(rig, words):
    """A queue with users and waiters, spend by seven owners, and a sweep of six curves."""
    queue = {"match": {}, "capacity": {"jobs": 7}, "share": {"by": "owner"}}
    rig.http.put(f"/v1/queues/{'w' * 63}", json=queue | {"budget": {"usd": 1e6, "per": "day"}})
    for number in range(8):
        job_id, own = f"{'w' * 60}-{number}", f"{number}{words}"
        start(rig, job_id, job=GPU, owner=own, labels={"sweep": "s"}, params={"lr": own})
        write_curves(rig, job_id, {words: [2, math.nan, number]})
    rig.tick(2)


def test_users_text_stays_text(rig, visit):
    fill(rig, HOSTILE)
    page = visit()
    for path in (*PAGES, f"/spend?by=label:{HOSTILE.replace('=', '')}", "/sweeps/<img src=x>"):
        assert page.goto(path).ok
        page.clock.fast_forward(REFRESH)
        assert page.locator("main img, main script, [onerror], [style]").count() == 0
    for path, places in zip(PAGES, ["tbody .line", "tbody .legend", "thead tbody figcaption"], strict=True):
        page.goto(path)
        for place in places.split():
            expect(page.locator(place)).to_contain_text(HOSTILE)
    page.locator("[aria-sort] a").click()
    expect(page.locator("[aria-sort=descending]")).to_contain_text(HOSTILE)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_each_page_is_readable_and_never_scrolls_sideways(rig, visit, scheme):
    page = visit(color_scheme=scheme)
    for filled in (False, True):
        if filled:
            fill(rig, "W" * 200)
        for path in PAGES:
            page.goto(path)
            assert_readable(page, scheme)
            for width in (320, 375, 720, 1200):
                page.set_viewport_size({"width": width, "height": 700})
                assert page.evaluate("document.documentElement.scrollWidth") <= width, path


def test_curves_and_layers_differ_by_more_than_colour(rig, visit):
    fill(rig, "loss")
    page = visit("/sweeps/s")
    dashes = page.locator(".chart g").evaluate_all("all => all.map(e => getComputedStyle(e).strokeDasharray)")
    assert len(set(dashes)) == 6
    page.goto("/spend")
    texture = "e => document.querySelector(e.getAttribute('fill').slice(4, -1)).lastChild.getAttribute('d')"
    assert len(set(page.locator(".stacks rect").evaluate_all(f"all => all.map({texture})"))) == 6


def test_the_pages_work_by_keyboard_on_a_phone_with_no_script(rig, visit):
    start_sweep(rig, {"slow": [3, 2], "good": [3, 1]})
    page = visit("/sweeps/s", java_script_enabled=False, viewport={"width": 375, "height": 700})

    def follow(name):
        tab_to(page, page.get_by_role("link", name=name, exact=True))
        with page.expect_navigation():
            page.keyboard.press("Enter")

    follow("loss")
    expect(page.locator("tbody .id")).to_have_text(["slow", "good"])
    tab_to(page, page.get_by_role("link", name="good"))
    expect(page.get_by_role("link", name="good")).to_be_in_viewport()
    page.goto("/queues")
    follow("Spend")
    follow("7 days")
    tab_to(page, page.get_by_label("A label's key"))
    page.keyboard.type("sweep\n")
    expect(page.locator("tbody th")).to_have_text(["s"])
    expect(page.locator("[aria-current]")).to_have_text(["Spend", "7 days"])


def test_each_empty_page_fills_by_itself_and_a_table_keeps_its_place(rig, visit):
    pages = [visit(path, viewport={"width": 375, "height": 700}) for path in PAGES]
    fill(rig, "loss")
    for page in pages:
        page.clock.fast_forward(REFRESH)
        expect(page.locator("tbody")).to_contain_text("3loss")
    table = pages[-1].locator("#ranking")
    table.focus()
    table.evaluate("e => e.scrollLeft = 120")
    rig.post(f"jobs/{'w' * 60}-0/cancel")
    pages[-1].clock.fast_forward(REFRESH)
    expect(table).to_contain_text("Cancel")
    expect(table).to_be_focused()
    assert table.evaluate("e => e.scrollLeft") == 120
