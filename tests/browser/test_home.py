from django.core.cache import cache
from playwright.sync_api import expect

from reliability.accounting import overview
from tests.config.admin.home.test_home import leads  # noqa: F401


def test_home_on_a_phone_counts_a_busy_day_and_leads_to_a_trace(page, leads, monkeypatch):  # noqa: F811
    cache.clear()
    monkeypatch.setattr(overview, "AT_ONCE", 2)
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto("/admin/")
    expect(page.locator("#today [data-label=Delivered]")).to_have_text("2")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.get_by_role("searchbox").fill("+7 912 345 67 89")
    page.keyboard.press("Enter")
    page.locator("#found a").click()
    expect(page.locator("#content h1")).to_have_text("Record: a")
