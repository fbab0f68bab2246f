import re

from playwright.sync_api import expect

from config.admin.base.editor import page_of
from tests.driver import FORM, SAVE, step


def add(page, kind, name, link="Add a processor"):
    page.get_by_role("link", name=link).click()
    page.locator(".options strong").get_by_text(kind, exact=True).click()
    page.fill("[name=name]", name)


def save(page):
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#panel")).to_be_hidden()
    page.get_by_text("is saved.").wait_for()


def test_a_funnel_is_built_and_run_by_clicking(page, sluice):
    page.goto("/admin/funnels/funnel/add/")
    page.fill("[name=name]", "Leads")
    save(page)
    add(page, "Webhook", "form", "Add a source")
    page.select_option("[name=mode]", "manual")
    save(page)
    add(page, "Set fields", "label")
    page.fill("[name=config-fields-name]", "label")
    page.fill("[name=config-fields-value]", "lead {{ id }}")
    page.locator("#id_config-fields").get_by_role("button", name="Add a row").click()
    page.locator("[name=config-fields-name]").last.fill("source")
    page.locator("[name=config-fields-value]").last.fill("site")
    save(page)
    add(page, "Decision", "large")
    page.fill("[name=config-conditions-field]", "sum")
    page.select_option("[name=config-conditions-op]", "gte")
    page.fill("[name=config-conditions-value]", "100")
    save(page)
    add(page, "Built-in table", "save", "Add a step after “large → Yes”")
    page.fill("[name=config-table]", "leads")
    save(page)

    token = page.inner_text(".address").rpartition("/")[2]
    sluice.post({"id": 1, "sum": 500}, token)
    sluice.post({"id": 2, "sum": 5}, token)
    page.get_by_role("link", name="Run the whole funnel").click()
    page.get_by_text(re.compile("“form”.*: 2")).wait_for()
    page.get_by_role("button", name="Run", exact=True).click()
    page.get_by_text("“Leads” is started.").wait_for()
    sluice.drain()

    page.goto("/admin/processors/table/")
    page.locator("#result_list").get_by_role("link", name="leads").click()
    assert page.locator(".table-rows td").all_inner_texts()[1:-1] == ["1", "500", "lead 1", "site"]


def test_a_test_record_shows_on_the_canvas_and_markup_stays_text(page, sluice):
    page.goto(page_of(sluice.load(FORM, step(SAVE, name="<img src=x>"))))
    page.get_by_role("link", name="Send a test record").click()
    page.get_by_role("button", name="Send").click()
    page.get_by_text("The test record has arrived").wait_for()
    sluice.drain()
    node = page.locator(".node-open", has_text="<img src=x>")
    expect(node).to_contain_text("Done: 1", timeout=15_000)
    node.press("Enter")
    expect(page.get_by_role("region", name="<img src=x>")).to_contain_text("handled: 1")
    page.keyboard.press("Escape")
    expect(node).to_be_focused()
    assert [row["name"] for row in sluice.table()] == ["Test"]
