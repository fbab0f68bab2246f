from playwright.sync_api import expect

from tests.driver import FORM, LABEL, SAVE, step

MARKUP = "<img src=x onerror=alert(1)>"


def test_a_record_is_approved_traced_and_tried_by_clicking(sluice, page):
    funnel = sluice.load(FORM, LABEL, step(SAVE, mode="manual"))
    sluice.post([{"id": "a", "Full name": "Ann Lee"}, {"id": "b", "Full name": MARKUP}])
    sluice.drain()

    page.goto("/admin/funnels/packet/approvals/")
    page.get_by_role("link", name="save", exact=True).click()
    expect(page.get_by_text(MARKUP)).to_be_visible()
    page.get_by_label("a", exact=True).check()
    page.get_by_label("Reason for rejecting").press("Enter")
    page.get_by_role("button", name="Approve ticked").click()
    expect(page.get_by_text("Approved: 1.")).to_be_visible()
    sluice.drain()
    assert [row["id"] for row in sluice.table()] == ["a"]

    page.get_by_role("link", name="b", exact=True).click()
    expect(page.locator(".callout")).to_contain_text("Waiting for approval.")

    page.goto(f"/admin/funnels/funnel/{funnel.pk}/dry-run/")
    page.get_by_role("button", name="Start the dry run").click()
    expect(page.locator(".timeline").get_by_text(MARKUP)).to_have_count(2)
    expect(page.get_by_text("The record has already come this far.")).to_have_count(1)

    page.goto(f"/admin/funnels/processor/add/?funnel={funnel.pk}")
    page.get_by_label("Filter by name or purpose").fill("set fields")
    expect(page.get_by_role("heading", name="Looking up and asking")).to_be_hidden()
    page.locator(".options strong").get_by_text("Set fields", exact=True).click()
    page.fill("[name=config-fields-name]", "greeting")
    page.fill("[name=config-fields-value]", "Dear ")
    expect(page.locator(".record-fields b")).to_have_text(["id", "Full name", "label"])
    page.get_by_role("button", name="Full name").click()
    expect(page.locator("#tried .changed td")).to_have_text("Dear Ann Lee")
