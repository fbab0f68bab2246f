from playwright.sync_api import expect

from config.admin.base.editor import page_of
from tests.driver import FORM, LABEL, SAVE

QUESTION = """<div id="content"><h1>Sure?</h1><form method="post" class="consequences">
<input type="hidden" name="agreed" value="1"><button>Go on</button></form></div>"""


def open_funnel(page, sluice):
    funnel = sluice.load(FORM, LABEL, SAVE)
    sluice.post({"id": 7, "name": "Anna"})
    sluice.drain()
    page.goto(page_of(funnel))
    return funnel


def test_a_step_is_edited_by_keyboard_and_no_typing_is_lost(page, sluice):
    label = open_funnel(page, sluice).processors.get(name="label")
    value, result = page.locator("[name=config-fields-value]").first, page.locator("#tried .changed td")
    page.locator(".node-open").first.press("ArrowRight")
    page.keyboard.press("Enter")
    expect(result).to_have_text("lead 7")
    value.fill("Dear !")
    for key in ("ArrowLeft", "Alt+ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(result).to_have_text("Dear Anna!")

    # The answer about older settings comes late, and is never shown.
    late = []
    page.route("**/try/*", lambda route: late.append(route))
    with page.expect_request("**/try/*"):
        value.fill("old")
    value.fill("new {{ name }}")
    with page.expect_request("**/try/*"):
        late[0].continue_()
    assert result.inner_text() == "Dear Anna!"
    late[1].continue_()
    expect(result).to_have_text("new Anna")
    page.unroute("**/try/*")

    page.keyboard.press("Escape")
    page.get_by_role("button", name="Keep editing").press("Enter")
    page.fill("[name=name]", "save")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#panel .errors [name=name]")).to_be_focused()
    page.fill("[name=name]", "greet")

    page.route(f"**{page_of(label)}", lambda route: route.fulfill(body=QUESTION, content_type="text/html"), times=2)
    page.get_by_role("button", name="Save").click()
    with page.expect_response(lambda reply: "agreed" in (reply.request.post_data or "")):
        page.get_by_role("button", name="Go on").click()
    expect(page.locator("#panel")).to_be_focused()
    page.keyboard.press("Escape")
    expect(value).to_have_value("new {{ name }}")

    cookies = page.context.cookies()
    page.context.clear_cookies(name="sessionid")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("You are signed out.")).to_be_visible()
    page.context.add_cookies(cookies)
    page.get_by_role("button", name="Save").click()
    expect(page.locator(".node-open", has_text="greet")).to_be_focused()
    label.refresh_from_db()
    assert label.config == {"fields": {"label": "new {{ name }}"}}


def test_a_step_is_put_on_a_link_and_removed_on_a_phone_in_russian(page, sluice):
    page.set_viewport_size({"width": 390, "height": 800})
    open_funnel(page, sluice)
    page.get_by_role("button", name="Русский").click()
    page.get_by_role("link", name="Добавить шаг между «label» и «save»").click()
    page.locator(".kind-filter").fill("ветвление")
    page.keyboard.press("Enter")
    page.locator("[name=config-conditions-field]").click()
    page.locator(".field-offers").get_by_role("button", name="name").click()
    page.fill("[name=config-conditions-value]", "Anna")
    expect(page.locator("#tried")).to_contain_text("Идёт в ветку «Да»")
    assert page.locator(".panel-body").evaluate("body => body.scrollWidth") <= 390
    page.get_by_role("button", name="Сохранить").click()
    expect(page.get_by_role("link", name="между «Ветвление → Да» и «save»")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390

    expect(page.get_by_text("name = Anna")).to_be_visible()
    # What is typed while an answer is late is not asked about once the step has gone.
    late = []
    page.route("**/try/*", lambda route: late.append(route))
    with page.expect_request("**/try/*"):
        page.locator(".node-open", has_text="label").click()
    page.fill("[name=name]", "other")
    page.locator("#panel summary:visible").first.click()
    page.get_by_role("link", name="Удалить").click()
    page.get_by_role("button", name="Отбросить изменения").click()
    page.locator("#panel [type=submit][value=Удалить]").click()
    expect(page.locator(".node")).to_have_count(3)
    late[0].fulfill(body="")
    page.wait_for_timeout(500)
    assert len(late) == 1
