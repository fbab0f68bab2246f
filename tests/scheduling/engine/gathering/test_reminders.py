"""A reminder that keeps to working hours. The clock starts on a Monday, before they begin."""

import pytest

from funnels.models import Packet
from tests.driver import FORM, LABEL, step
from tests.scheduling.engine.gathering.test_await import PAID, PAYING, PAYMENTS, REMIND, SHIP

HOURS = {"from": "10:00", "to": "18:00", "days": ["mon", "tue", "wed", "thu", "fri"], "skip_holidays": True}
LINES = {"name": "lines", "kind": "split", "config": {"field": "items", "key": "{{ sku }}"}}
PRICE = step(LABEL, {"fields": {"sum": "{{ price | times: 2 }}"}}, name="price")
WHOLE = {"name": "whole", "kind": "join", "config": {"split": "lines"}}


@pytest.fixture
def shop(sluice, clock, crm):
    class Shop:
        def load(self, *before, window=HOURS, beside=(), days_off=("2027-12-31",)):
            remind = step(REMIND, {"body": {"order": "{{ id }}", "payment": "{{ note | default: 'none' }}"}})
            remind |= {"window": window} if window else {}
            paid = step(PAID, {"timeout": "5d"})
            sluice.load(PAYMENTS, FORM, *before, paid, SHIP, remind, *beside, crm=crm, days_off=list(days_off))

        def after(self, **span):
            clock.advance(**span)
            sluice.drain()
            return sorted((each["order"], each["payment"]) for each in crm.events)

        def order_and_wait_until_saturday(self, *orders):
            sluice.post(list(orders))
            self.after()
            return self.after(days=5, hours=3)

    return Shop()


def test_until_the_reminder_can_go_a_payment_counts_and_a_revision_takes_the_place_of_the_last(sluice, shop):
    shop.load()
    assert shop.order_and_wait_until_saturday({"id": 1}, {"id": 2}, {"id": 3}) == []
    sluice.post({"id": "p1", "order": "1"}, PAYING)
    sluice.post({"id": 2, "note": "revised"})
    assert shop.after() == [(1, "p1")]
    assert shop.after(days=2) == shop.after(days=7) == [(1, "p1"), (2, "revised"), (3, "none")]
    assert sluice.queue() == []


def test_another_step_on_no_is_not_kept_waiting(shop):
    shop.load(beside=[step(REMIND, {"body": {"order": "{{ id }}", "payment": "late"}}, name="mark")])
    assert shop.order_and_wait_until_saturday({"id": 1}) == [(1, "late")]


def test_the_deadline_follows_an_edit_of_the_window(shop):
    shop.load()
    shop.order_and_wait_until_saturday({"id": 1})
    shop.load(window=None)
    assert shop.after() == [(1, "none")]


def test_the_deadline_follows_an_edit_of_the_calendar(shop):
    shop.load(days_off=["2027-03-08"])
    shop.order_and_wait_until_saturday({"id": 1})
    assert shop.after(days=2) == []
    shop.load()
    assert shop.after() == [(1, "none")]


def test_a_failed_line_that_was_removed_is_outdated_and_its_old_order_brings_no_second_reminder(sluice, shop):
    shop.load(LINES, PRICE, WHOLE, window=None)
    good, bad = {"sku": "a", "price": 1}, {"sku": "b"}
    sluice.post([{"id": 1, "items": [good, bad]}, {"id": 2, "items": [good, bad]}])
    shop.after()
    sluice.post({"id": 1, "items": [good], "note": "revised"})
    shop.after()
    assert shop.after(days=5) == [(1, "revised")]
    sluice.command("queue", "dismiss", "leads", "--outdated", "--reason", "Removed")
    assert [entry["key"] for entry in sluice.queue()] == ["2/b"]
    assert shop.after() == shop.after(days=1) == shop.after(days=6) == [(1, "revised")]
    assert Packet.objects.filter(processor__name="paid").count() == 2
