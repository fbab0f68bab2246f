import pytest
from playwright.sync_api import expect

from funnels.models import Funnel
from tests.config.admin.reliability.test_adding_up import mixed_day  # noqa: F401
from tests.factories import UserFactory


@pytest.mark.usefixtures("mixed_day")
def test_the_day_adds_up_and_funnels_are_handed_over_on_a_phone(page):
    Funnel.objects.update(owner=UserFactory(is_active=False))
    page.set_viewport_size({"width": 390, "height": 800})
    for language, rest in [("en", "Filtered: 2"), ("ru", "Отфильтровано: 2")]:
        page.set_extra_http_headers({"Accept-Language": language})
        page.goto("/admin/")
        expect(page.locator("#today .rest")).to_contain_text(rest)
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        page.locator("#today").get_by_role("link", name="7", exact=True).click()
        expect(page.locator(".headlines b")).to_have_text(["7", "3", "1", "2", "1"])
        assert page.evaluate("document.documentElement.scrollWidth") == 390

    page.goto("/admin/")
    page.get_by_role("link", name="Передать воронки").click()
    page.get_by_label("Кому передать").select_option(index=1)
    page.get_by_role("button", name="Передать").click()
    expect(page.locator(".messagelist")).to_be_visible()
    assert Funnel.objects.get().owner.username == "admin"
