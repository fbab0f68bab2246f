"""Unpaid orders get a reminder after three days, and the funnel is edited while 120 of them wait."""

import pytest
import yaml

from config import examples
from tests.fakes.server import Answer, FakeServer

ORDERS = [{"id": number, "email": f"c{number}@example.com", "total": 100} for number in range(1, 121)]


@pytest.fixture
def paid(sluice, clock):
    """Sets the example up on a Wednesday. The shop reports as paid the ids that are put into this set."""
    ids = set()

    def answer(call):
        if call.path == "/orders":
            return Answer(200, {"orders": ORDERS})
        return Answer(200, {"status": "paid" if int(call.path.rpartition("/")[2]) in ids else "new"})

    clock.set("2027-03-03 11:55")
    with FakeServer(answer) as shop:
        connections = {"api": {"kind": "http", "url": shop.url}}
        sluice.load_text(yaml.safe_dump(examples.document("follow-up") | {"slug": "leads", "connections": connections}))
        yield ids


def edit(sluice, changes):
    """Export, change some steps by name, and import, as a person would."""
    document = yaml.safe_load(sluice.command("export_funnel", "leads"))
    for step in document["processors"]:
        change = changes.get(step["name"], {})
        step.update(change, config=step["config"] | change.get("config", {}))
    sluice.load_text(yaml.safe_dump(document))


def reminders(mailbox):
    return [mail["Subject"] for mail in mailbox.mails if mail["To"] != "admin@example.com"]


def test_waiting_reminders_follow_an_edit_and_each_unpaid_order_gets_one(sluice, clock, paid, mailbox):
    def at(*times):
        for time in times:
            clock.set(f"2027-03-{time}")
            sluice.drain()

    at("03 12:00", "03 12:10", "06 12:00")
    assert sluice.packets("look again") == {"parked": 120}

    paid.update(range(2, 121, 2))
    edit(sluice, {"remind": {"name": "nudge", "was": "remind", "config": {"subject": "Pay for {{ id }}"}}})
    at("08 09:59")
    assert reminders(mailbox) == []
    at("08 10:00", "08 10:01", "08 10:02")
    assert reminders(mailbox) == ["Pay for 1", "Pay for 3"]

    edit(sluice, {"look again": {"hourly_limit": None}, "nudge": {"hourly_limit": None}})
    at("08 18:00")
    assert len(reminders(mailbox)) == 2
    at("09 10:00")
    assert sorted(reminders(mailbox)) == sorted(f"Pay for {number}" for number in range(1, 121, 2))
    balance = sluice.balance("--date", "2027-03-03")
    assert balance == {"received": 240, "duplicates": 120, "delivered": 60, "filtered": 60}


def test_reminders_that_a_mail_outage_held_up_keep_to_the_limit(sluice, clock, paid, mailbox):
    clock.set("2027-03-03 12:00")
    sluice.drain()
    mailbox.refusal = "451 Try later"
    for minute in range(4):
        clock.set(f"2027-03-08 10:0{minute}")
        sluice.drain()

    mailbox.refusal = None
    clock.set("2027-03-08 11:00")
    sluice.drain()
    assert len(reminders(mailbox)) == 1
