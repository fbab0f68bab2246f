import re
from base64 import b32decode

from django.core import mail
from django.utils.translation import gettext, override
from django_otp.oath import totp
from playwright.sync_api import expect

from config.admin.base.editor import page_of
from processors.models import Table
from tests.driver import FORM, PING, SAVE, step

PHONE = {"width": 390, "height": 800}
WIDEST = "Math.max(...[...document.querySelectorAll('html, .results')].map((each) => each.scrollWidth))"


def test_an_app_is_set_up_and_still_asked_for_after_a_reset_in_russian_on_a_phone(page, admin, settings):
    def press(words, role="button"):
        assert page.evaluate(WIDEST) <= PHONE["width"]
        with override("ru"):
            page.get_by_role(role, name=gettext(words), exact=True).click()

    settings.SLUICE_MAIL_IS_SAVED = False
    page.set_viewport_size(PHONE)
    page.goto("/admin/two-steps/")
    assert page.get_by_alt_text("QR code").evaluate("(picture) => picture.naturalWidth") > 150
    page.get_by_label("Code:").fill(f"{totp(b32decode(page.inner_text('.app-key').replace(' ', ''))):06}")
    page.get_by_role("button", name="Turn on").click()
    recovery = page.inner_text("pre").split()
    page.context.clear_cookies()

    page.goto("/admin/login/")
    page.get_by_role("button", name="Русский").click()
    page.get_by_role("link", name="Забыли пароль?").click()
    page.fill("[name=email]", admin.email)
    press("Mail me a link")
    page.goto(re.search(r"/admin/reset/\S+", mail.outbox[0].body)[0])
    for name in ("new_password1", "new_password2"):
        page.fill(f"[name={name}]", "a-new-passphrase-1")
    press("Save")
    press("Log in", "link")
    page.fill("[name=username]", "admin")
    page.fill("[name=password]", "a-new-passphrase-1")
    press("Log in")
    page.get_by_label("Код:").fill(recovery[0])
    press("Log in")
    expect(page.get_by_text("Осталось: 9")).to_be_visible()


def test_the_queue_approvals_and_a_table_are_usable_on_a_phone(page, sluice, crm):
    check = {"name": "check_the_contact_details", "kind": "validate", "config": {"required": ["contact_person_phone"]}}
    sluice.load(FORM, check, SAVE, step(PING, mode="manual"), crm=crm, name="Заявки с сайта для отдела продаж")
    sluice.post([{"id": number, "contact_person_phone": "1" if number else ""} for number in range(30)])
    sluice.drain()
    page.set_viewport_size(PHONE)
    page.goto(page_of(Table.objects.get()))
    page.get_by_role("checkbox", name="29").check()
    page.get_by_role("button", name="Delete ticked rows").click()
    page.get_by_role("button", name="Delete", exact=True).click()
    expect(page.get_by_text("Rows deleted: 1.")).to_be_visible()

    page.get_by_role("button", name="Русский").click()
    for address in ("reliability/queueentry", "funnels/run"):
        page.goto(f"/admin/{address}/")
        assert page.evaluate(WIDEST) <= PHONE["width"]
    page.locator("#menu").get_by_text("Утверждение").click()
    page.get_by_role("link", name="ping").click()
    expect(page.locator("[value=approve]")).to_be_in_viewport()
    assert page.locator("[value=approve]").bounding_box()["y"] > PHONE["height"] * 0.9
    expect(page.locator("[value=reject]")).not_to_be_in_viewport()
