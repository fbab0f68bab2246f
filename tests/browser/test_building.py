def add(page, kind, name):
    page.get_by_role("link", name="Add a processor").click()
    page.locator(".options strong").get_by_text(kind, exact=True).click()
    page.fill("[name=name]", name)


def save(page):
    page.get_by_role("button", name="Save").click()
    page.get_by_text("is saved.").wait_for()


def test_a_funnel_is_built_and_run_by_clicking(page, sluice):
    page.goto("/admin/funnels/funnel/add/")
    page.fill("[name=name]", "Leads")
    page.fill("[name=slug]", "leads")
    save(page)
    add(page, "Webhook", "form")
    page.select_option("[name=mode]", "manual")
    save(page)
    add(page, "Set fields", "label")
    page.fill("[name=config-fields-name]", "label")
    page.fill("[name=config-fields-value]", "lead {{ id }}")
    page.get_by_role("button", name="Add a row").click()
    page.locator("[name=config-fields-name]").last.fill("source")
    page.locator("[name=config-fields-value]").last.fill("site")
    save(page)
    add(page, "Decision", "large")
    page.fill("[name=config-conditions-field]", "sum")
    page.select_option("[name=config-conditions-op]", "gte")
    page.fill("[name=config-conditions-value]", "100")
    save(page)
    add(page, "Built-in table", "save")
    page.fill("[name=config-table]", "leads")
    save(page)

    token = page.inner_text(".address").rpartition("/")[2]
    sluice.post({"id": 1, "sum": 500}, token)
    sluice.post({"id": 2, "sum": 5}, token)
    page.get_by_role("button", name="Run the whole funnel").click()
    page.get_by_text("is started.").wait_for()
    sluice.drain()

    page.goto("/admin/processors/table/")
    page.locator("#result_list").get_by_role("link", name="leads").click()
    assert page.locator(".table-rows td").all_inner_texts()[:-1] == ["1", "500", "lead 1", "site"]
