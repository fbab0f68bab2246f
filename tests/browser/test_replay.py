from playwright.sync_api import expect

from config.admin.base.editor import page_of
from funnels.models import Record
from tests.driver import FORM
from tests.scheduling.replay.test_replay import RIGHT, TELL, WRITE, WRONG, lead, told, totals


def test_a_wrong_result_is_previewed_and_mended_by_clicking(sluice, page, crm):
    sluice.load(FORM, WRONG, WRITE, TELL, crm=crm)
    sluice.post([lead(1), lead(2, 0), lead(3)])
    sluice.drain()
    sluice.load(FORM, RIGHT, WRITE, TELL, crm=crm)

    page.goto(page_of(Record.objects.get(key="1")))
    page.get_by_role("link", name="Replay from here").nth(1).click()
    expect(page.get_by_label("Only these keys")).to_have_value("1")
    page.get_by_label("Only these keys").fill("")
    # A day without its time would be posted as empty, which chooses every record.
    since = page.get_by_label("Arrived from")
    since.press_sequentially("01012020")
    page.get_by_role("button", name="Preview").click()
    expect(since).to_be_focused()
    expect(page.locator("#preview")).to_have_count(0)
    since.fill("2020-01-01T00:00")
    page.get_by_role("button", name="Preview").click()
    expect(page.locator("del")).to_have_text(["100", "100"])
    expect(page.locator("ins")).to_have_text(["90", "90"])

    page.get_by_label("Reason").fill("The discount was missing")
    page.get_by_role("button", name="Replay these records (3)").click()
    expect(page.get_by_role("heading", level=1).last).to_contain_text("Running")
    sluice.drain()
    expect(page.get_by_role("heading", level=1).last).to_contain_text("Done", timeout=15_000)
    assert (totals(crm), len(told(crm))) == ({"1": 90, "2": 100, "3": 90}, 3)
