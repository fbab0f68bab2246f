from playwright.sync_api import expect

from config.admin.base.editor import page_of
from funnels.models import Funnel
from tests.driver import FORM, PING, step


def test_a_run_names_what_cancel_stopped_on_a_phone_and_a_double_click_acts_once(sluice, crm, page):
    funnel = sluice.load(FORM, step(PING, mode="manual"), crm=crm)
    sluice.post({"id": 1})
    sluice.command("cancel_funnel", "leads")
    page.set_viewport_size({"width": 390, "height": 800})

    page.goto(page_of(funnel, "run"))
    expect(page.get_by_text("Records that Cancel stopped at “form”")).to_be_visible()
    page.get_by_role("button", name="Русский").click()
    page.get_by_label("Отправить и то, что остановила отмена").check()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.locator("form.consequences [type=submit]").click()
    page.wait_for_url(f"**{page_of(funnel)}")
    sluice.drain()
    assert len(crm.events) == 1

    page.goto("/admin/funnels/funnel/add/")
    page.locator("[name=name]").fill("Orders")
    page.locator(".submit-row [type=submit]").dblclick()
    expect(page.locator(".messagelist .success")).to_be_visible()
    assert Funnel.objects.filter(name="Orders").count() == 1
