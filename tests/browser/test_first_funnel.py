"""docs/first-funnel.md, click by click."""

from playwright.sync_api import expect

from tests.fakes.bitrix24 import FakeBitrix24


def test_a_first_funnel_is_built_by_clicking_and_a_lead_arrives(page, sluice):
    def add(kind, link):
        page.get_by_role("link", name=link).click()
        page.locator(".options strong").get_by_text(kind, exact=True).click()

    def save(within=page):
        within.get_by_role("button", name="Save").click()

    page.goto("/admin/funnels/funnel/")
    page.get_by_role("link", name="Add a funnel").first.click()
    page.fill("[name=name]", "Leads")
    save()
    add("Webhook", "Add a source")
    page.get_by_label("Key:").fill("{{ id }}")
    save()
    add("Validate", "Add a step after “Webhook”")
    page.fill("[name=config-fields-name]", "phone")
    save()
    add("Decision", "Add a step after “Validate”")
    page.fill("[name=config-conditions-field]", "amount")
    page.select_option("[name=config-conditions-op]", label="is at least")
    page.fill("[name=config-conditions-value]", "1000")
    save()
    add("Bitrix24", "Add a step after “Decision → Yes”")
    page.get_by_label("First name").fill("{{ name }}")
    page.get_by_label("Phone").fill("{{ phone }}")

    with FakeBitrix24() as crm:
        page.get_by_role("link", name="Add one, and come back").click()
        dialog = page.get_by_role("dialog")
        dialog.get_by_label("Name:", exact=True).fill("crm")
        save(dialog)
        expect(dialog).to_contain_text("This field is required.")
        dialog.locator("[name=config-url]").fill(crm.connection["url"])
        save(dialog)
        expect(page.get_by_label("Connection:")).to_have_value("crm")
        save()

        expect(page.locator(".node-summary")).to_contain_text(["amount ≥ 1000", "Bitrix24: lead"])
        page.get_by_role("link", name="Send a test record").click()
        page.get_by_role("button", name="Send").click()
        page.get_by_text("The test record has arrived").wait_for()
        sluice.drain()
        assert (crm.held("lead", "first_name"), crm.held("lead", "phones")) == (["Test"], [["+12025550143"]])
