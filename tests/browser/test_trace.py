from playwright.sync_api import expect

from funnels.models import Packet
from reliability import queue
from reliability.models import QueueEntry
from scheduling.actions import packets
from tests.driver import DEAL, FORM, step

LARGE = {"name": "large", "kind": "decision", "config": {"conditions": [{"field": "sum", "op": "gt", "value": 1000}]}}


def corrected_and_approved(sluice, crm, admin):
    sluice.load(FORM, LARGE, step(DEAL, after="large.yes", mode="manual"), crm=crm)
    sluice.post({"id": 1, "external_id": "1", "first_name": "Алёна", "last_name": "Петрова", "sum": "a lot"})
    sluice.drain()
    queue.correct(QueueEntry.objects.get(), {"sum": 1500}, admin)
    packets.reprocess(QueueEntry.objects.all(), admin)
    sluice.drain()
    packets.approve(Packet.objects.all(), admin)
    sluice.drain()


def test_a_caller_is_found_and_her_trace_read_also_in_russian_on_a_phone(page, sluice, crm, admin):
    corrected_and_approved(sluice, crm, admin)
    page.goto("/admin/")
    page.get_by_role("searchbox", name="Find a record").fill("петрова алена 1500")
    page.keyboard.press("Enter")
    page.locator("#found tbody a").click()
    expect(page.locator(".act").first).to_contain_text("Corrected by admin.")
    expect(page.locator(".decision")).to_contain_text("sum is greater than 1000 Holds")
    page.get_by_text("POST /deals").first.click()
    expect(page.locator(".call[open]")).to_contain_text('"sum":1500')

    page.context.add_cookies([{"name": "django_language", "value": "ru", "url": page.url}])
    page.set_viewport_size({"width": 390, "height": 800})
    page.reload()
    page.get_by_text("POST /deals").first.click()
    expect(page.locator(".call[open]")).to_contain_text("Что пришло в ответ")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
