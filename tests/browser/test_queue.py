from playwright.sync_api import expect

from tests.driver import FORM, SAVE

CLEAN = {"name": "clean", "kind": "validate", "config": {"fields": {"phone": "phone"}, "region": "RU"}}


def test_a_corrected_entry_is_delivered_and_the_day_balances(sluice, page):
    sluice.load(FORM, CLEAN, SAVE)
    sluice.post({"id": "lead-1", "phone": "12", "order": 2**70 + 1})
    sluice.drain()

    page.goto("/admin/reliability/queueentry/")
    page.get_by_role("link", name="lead-1").click()
    page.get_by_label("phone", exact=True).fill("8 912 345-67-89")
    page.get_by_role("button", name="Save and reprocess").click()
    expect(page.get_by_text("Reprocessing: 1.")).to_be_visible()
    sluice.drain()

    page.goto("/admin/reliability/dailyreport/")
    expect(page.get_by_text("The day balances")).to_be_visible()
    expect(page.locator(".headlines b")).to_have_text(["1", "1", "0"])
    assert [(row["phone"], row["order"]) for row in sluice.table()] == [("+79123456789", 2**70 + 1)]
