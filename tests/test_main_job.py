"""A lead travels from a form or a file to a CRM, unattended, once, and is accounted for."""

from pathlib import Path

from tests.driver import DEAL, FORM, LABEL, PING, SAVE, UPLOAD, step
from tests.fakes.server import DROP
from tests.fakes.smtp import text_of

SAMPLE = Path(__file__).parent.parent / "config/demo/files/demo/leads.csv"
CLEAN = {"name": "clean", "kind": "validate", "config": {"required": ["phone"], "fields": {"phone": "phone"}}}
LARGE = {
    "name": "large",
    "kind": "decision",
    "config": {"conditions": [{"field": "amount", "op": "gt", "value": 1000}]},
}


def test_a_weekday_slot_turns_twelve_rows_into_six_deals(sluice, clock, crm):
    schedule = {"days": ["mon", "tue", "wed", "thu", "fri"], "at": "09:00"}
    sluice.load(
        UPLOAD, CLEAN, LARGE, step(DEAL, after=["large.yes"]), crm=crm, schedule=schedule, amount_field="amount"
    )
    (sluice.files / "leads.csv").write_bytes(SAMPLE.read_bytes())
    sluice.drain()
    assert crm.calls == []

    clock.set("2027-03-01 09:00")
    sluice.drain()

    assert crm.keys == ["1", "11", "2", "4", "7", "9"]
    assert sluice.balance() == {"received": 12, "duplicates": 1, "delivered": 6, "filtered": 4, "queued": 1}
    amounts = sluice.json("reconcile", "leads")["amounts"]
    assert (amounts["received"], amounts["delivered"], amounts["queued"]) == ("157471", "94700.5", "56000")
    assert [(entry["key"], entry["failure"]) for entry in sluice.queue()] == [("6", "invalid")]
    assert sluice.json("status", "leads")["next_slot"] == "2027-03-02T09:00:00+03:00"


def test_an_auto_step_repeats_twenty_times_then_cascades(sluice):
    sluice.load(UPLOAD, step(LABEL, run_size=2), SAVE)
    sluice.write_csv(50)

    sluice.run()

    assert [run["processor"] for run in sluice.runs()] == ["upload", *["label"] * 20, "save"]
    assert sluice.packets("label") == {"done": 40, "waiting": 10}
    assert len(sluice.table()) == 40
    sluice.drain()
    assert sluice.balance() == {"received": 50, "delivered": 40, "in_flight": 10}
    sluice.run("--auto-only")
    assert sluice.balance() == {"received": 50, "delivered": 50}


def test_an_outage_climbs_the_ladder_into_the_queue_and_tells_the_owner(sluice, clock, crm, mailbox):
    sluice.load(FORM, LABEL, DEAL, crm=crm)
    crm.fail(503)
    lead = {"id": 7, "name": "Анна", "order": 12345678901234567890}
    sluice.post(lead)
    for _ in range(30):
        sluice.drain()
        assert bool(mailbox.alerts) == (len(crm.calls) == 4)
        clock.advance(seconds=30)

    assert [(call.at - crm.calls[0].at).total_seconds() for call in crm.calls] == [0, 30, 150, 750]
    [entry] = sluice.queue()
    assert (entry["failure"], entry["body"], entry["data"]["label"]) == ("unavailable", lead, "lead 7")
    [mail] = mailbox.alerts
    assert mail["To"] == "admin@example.com"
    assert "http://127.0.0.1:8000/admin/reliability/queueentry/?funnel__id__exact=" in text_of(mail)

    crm.recover()
    sluice.command("queue", "reprocess", "leads")
    sluice.command("queue", "reprocess", "leads")
    sluice.drain()
    assert crm.keys == ["7"]
    assert sluice.balance() == {"received": 1, "delivered": 1}


def test_a_deal_stored_before_the_connection_drops_is_not_made_again(sluice, clock, crm):
    sluice.load(FORM, DEAL, crm=crm)
    crm.after = lambda call: DROP if call.method == "POST" else None
    sluice.post({"id": 7})
    sluice.drain()
    assert sluice.packets("deal") == {"parked": 1}

    clock.advance(seconds=30)
    sluice.drain()

    assert crm.keys == ["7"]
    assert sluice.balance() == {"received": 1, "delivered": 1}


def test_a_manual_step_holds_the_cascade(sluice):
    sluice.load(UPLOAD, step(LABEL, mode="manual"), SAVE)
    sluice.write_csv(3)

    sluice.run("--auto-only")
    assert (sluice.packets("label"), sluice.table()) == ({"waiting": 3}, [])

    sluice.run("--processor", "label")
    assert (sluice.packets("save"), sluice.table()) == ({"waiting": 3}, [])

    sluice.run()
    assert len(sluice.table()) == 3


def test_a_failed_branch_leaves_its_sibling_running(sluice, crm):
    sluice.load(UPLOAD, DEAL, step(LABEL, after="deal"), step(SAVE, after="upload"), crm=crm)
    crm.token = "another"
    sluice.write_csv(3)

    assert "HTTP 401" in sluice.run(status=1)

    assert [(run["processor"], run["status"]) for run in sluice.runs()][1:] == [
        ("deal", "failed"),
        ("save", "succeeded"),
    ]
    assert (sluice.packets("deal"), len(sluice.table())) == ({"waiting": 3}, 3)


def test_cancel_stops_repeat_and_cascade_and_the_next_trigger_does_not_send_the_rest(sluice, crm):
    sluice.load(UPLOAD, step(PING, run_size=2, parallel_calls=1), SAVE, crm=crm)
    sluice.write_csv(10)
    crm.after = lambda call: sluice.from_thread("cancel_funnel", "leads") if len(crm.events) == 3 else None

    sluice.run()

    assert [run["status"] for run in sluice.runs("ping")] == ["succeeded", "cancelled"]
    assert (len(crm.events), sluice.table()) == (3, [])
    crm.recover()
    sluice.write_csv([{"id": 11, "name": "New"}], "more.csv")
    sluice.run("--auto-only")
    assert ([event["id"] for event in crm.events], len(sluice.table())) == (["1", "2", "3", "11"], 1)
    assert sluice.packets("ping") == {"done": 4, "waiting": 7}

    sluice.run()
    assert (len(crm.events), len(sluice.table())) == (11, 11)
