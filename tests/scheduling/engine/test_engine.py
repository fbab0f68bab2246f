"""Claims, leases, batches, rescue, cancel and pause."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from funnels.models import Funnel, Packet, Run
from processors.kinds.set import Set
from scheduling.actions import packets as packet_actions
from scheduling.engine import claims, runner
from tests.crashes import Killed
from tests.driver import DEAL, FORM, LABEL, PING, SAVE, UPLOAD, step


def claim():
    return claims.claim()[0]


def test_the_platform_limit_holds_until_a_run_ends(sluice):
    for number in range(7):
        sluice.load(UPLOAD, SAVE, slug=f"f{number}")
        sluice.command("run_funnel", f"f{number}")
    live = [claim() for _ in range(5)]
    assert [run.funnel.slug for run in live] == ["f0", "f1", "f2", "f3", "f4"]
    assert claim() is None

    runner.perform(live[0])
    assert (claim().funnel.slug, claim()) == ("f5", None)


def test_requests_merge_into_one_queued_run_behind_the_live_one(sluice):
    sluice.load(FORM, SAVE)
    sluice.post({"id": 1})
    live = claim()
    for number in range(2, 5):
        sluice.post({"id": number})
    assert [run["status"] for run in sluice.runs()] == ["running", "queued"]
    assert claim() is None

    runner.perform(live)
    sluice.drain()
    assert len(sluice.table()) == 4


def test_a_worker_whose_lease_has_run_out_writes_nothing(sluice, clock):
    sluice.load(FORM, SAVE)
    sluice.post({"id": 1})
    frozen = claim()
    clock.advance(seconds=40)
    runner.perform(frozen)
    assert sluice.packets("form") == {"waiting": 1}

    sluice.drain()
    runs = sluice.runs()
    assert [run["status"] for run in runs] == ["interrupted", "succeeded", "succeeded"]
    assert len({run["pass"] for run in runs}) == 1


def test_a_dead_run_does_not_make_a_slot_skip(sluice, clock):
    sluice.load(UPLOAD, SAVE, schedule={"at": "09:00"})
    sluice.command("run_funnel", "leads")
    claim()
    clock.set("2027-03-01 09:00")
    sluice.drain()
    assert Funnel.objects.get().slots.get().outcome == "fired"


def test_a_record_that_kills_its_worker_is_found_and_queued(sluice, clock, monkeypatch):
    handle = Set.handle

    def deadly(self, item):
        if item.key == "2":
            raise Killed
        return handle(self, item)

    monkeypatch.setattr(Set, "handle", deadly)
    sluice.load(FORM, LABEL, SAVE)
    sluice.post([{"id": 1}, {"id": 2}, {"id": 3}])
    # The first two times are inside transactions, in which no packet is marked as taken.
    for _ in range(6):
        with pytest.raises(Killed):
            sluice.drain()
        clock.advance(seconds=40)
    sluice.drain()

    assert [(entry["key"], entry["failure"]) for entry in sluice.queue()] == [("2", "internal")]
    assert [row["id"] for row in sluice.table()] == [1, 3]


def test_our_own_bug_on_one_record_stops_only_that_record(sluice, monkeypatch, caplog):
    handle = Set.handle
    monkeypatch.setattr(Set, "handle", lambda self, item: 1 / 0 if item.key == "2" else handle(self, item))
    sluice.load(FORM, LABEL, SAVE)
    sluice.post([{"id": 1}, {"id": 2}])
    sluice.drain()
    assert [entry["failure"] for entry in sluice.queue()] == ["internal"]
    assert (len(sluice.table()), "ZeroDivisionError" in caplog.text) == (1, True)


def test_queries_do_not_grow_with_the_batch(sluice):
    check = {"name": "check", "kind": "validate", "config": {"fields": {"n": "number"}}}

    def queries(slug, count):
        sluice.load(step(UPLOAD, {"path": f"{slug}.csv"}), LABEL, check, step(SAVE, {"table": slug}), slug=slug)
        sluice.write_csv([{"id": n, "n": "bad" if n % 10 == 0 else n} for n in range(count)], f"{slug}.csv")
        with CaptureQueriesContext(connection) as captured:
            sluice.run(slug=slug, status=1)
        return len(captured)

    assert queries("small", 10) == queries("large", 450)


def test_a_whole_funnel_run_takes_its_own_records_through_manual_steps(sluice):
    sluice.load(UPLOAD, step(LABEL, mode="manual", run_size=2), step(SAVE, mode="manual"))
    sluice.write_csv(50)
    sluice.run()
    assert len(sluice.table()) == 50


def test_a_manual_source_reads_one_cycle_and_stops(sluice):
    sluice.load(step(UPLOAD, mode="manual", run_size=3), SAVE)
    sluice.write_csv(10)
    sluice.run("--auto-only")
    assert (sluice.packets("save"), len(sluice.runs())) == ({"waiting": 3}, 1)


def test_an_auto_source_repeats_from_its_position(sluice):
    sluice.load(step(UPLOAD, run_size=2), SAVE)
    sluice.write_csv(45)
    sluice.run()
    assert sluice.balance() == {"received": 40, "delivered": 40}
    sluice.run()
    assert sluice.balance() == {"received": 45, "delivered": 45}


def test_an_event_waits_at_a_manual_root_and_approval_cascades(sluice):
    sluice.load(step(FORM, mode="manual"), SAVE)
    sluice.post([{"id": 1}, {"id": 2}])
    sluice.drain()
    assert sluice.packets("form") == {"waiting": 2}

    assert packet_actions.approve(Packet.objects.filter(record__key="2"), None) == 1
    sluice.drain()
    assert sluice.table() == [{"id": 2}]


def test_switching_a_step_to_auto_lets_its_packets_go(sluice):
    sluice.load(FORM, step(SAVE, mode="manual"))
    sluice.post({"id": 1})
    sluice.drain()
    sluice.load(FORM, SAVE)
    sluice.drain()
    assert sluice.table() == [{"id": 1}]


def test_an_unreadable_source_fails_its_run_in_one_line_and_starts_nothing(sluice):
    sluice.load(step(UPLOAD, {"path": "missing.csv"}), SAVE)
    assert "missing.csv" in sluice.run(status=1)
    assert [(run["status"], "\n" in run["error"]) for run in sluice.runs()] == [("failed", False)]
    assert sluice.balance() == {}


def test_one_corrupt_file_is_reported_and_the_rest_are_read(sluice):
    sluice.load(UPLOAD, SAVE)
    sluice.write_csv([{"id": 9, "day": "03/04/2027"}], "a.csv")
    sluice.write_csv(2, "b.csv")
    assert "a.csv" in sluice.run(status=1)
    assert len(sluice.table()) == 2


def test_pause_stores_webhooks_and_resume_delivers_them(sluice):
    sluice.load(FORM, SAVE)
    sluice.post({"id": 1})
    sluice.command("pause_funnel", "leads")
    assert sluice.post({"id": 2}).status_code == 200
    sluice.drain()
    assert sluice.packets("form") == {"waiting": 2}
    assert "paused" in sluice.run(status=1)

    sluice.command("resume_funnel", "leads")
    sluice.drain()
    assert len(sluice.table()) == 2


def test_pause_stops_a_live_run_and_resume_sends_the_rest(sluice, crm):
    sluice.load(UPLOAD, step(PING, parallel_calls=1), crm=crm)
    sluice.write_csv(5)
    crm.after = lambda call: sluice.from_thread("pause_funnel", "leads") if len(crm.events) == 2 else None
    sluice.run()
    assert sluice.packets("ping") == {"done": 2, "waiting": 3}

    sluice.command("resume_funnel", "leads")
    sluice.drain()
    assert [event["id"] for event in crm.events] == ["1", "2", "3", "4", "5"]


def test_cancel_ends_queued_runs_and_pending_retries(sluice, clock, crm):
    sluice.load(FORM, DEAL, crm=crm)
    crm.fail(503)
    sluice.post({"id": 1})
    sluice.drain()
    sluice.post({"id": 2})
    sluice.command("cancel_funnel", "leads")
    crm.recover()
    clock.advance(hours=1)
    sluice.post({"id": 3})
    sluice.drain()
    assert crm.keys == ["3"]
    assert "cancelled" in [run["status"] for run in sluice.runs("form")]


def test_cancel_survives_a_rescue(sluice, clock, crm):
    sluice.load(FORM, PING, crm=crm)
    sluice.post({"id": 1})
    runner.perform(claim())
    dying = claim()
    Packet.objects.filter(processor=dying.processor).update(state="running", run_id=dying.pk)
    sluice.command("cancel_funnel", "leads")
    clock.advance(minutes=1)
    sluice.run("--auto-only")
    sluice.drain()
    assert (crm.events, sluice.packets("ping")) == ([], {"waiting": 1})
    assert not Run.objects.pending()


def test_cancel_holds_back_the_unread_rest_of_a_file_but_not_the_next_file(sluice):
    sluice.load(step(UPLOAD, run_size=2), SAVE)
    sluice.write_csv(6)
    sluice.command("run_funnel", "leads")
    runner.perform(claim())
    sluice.command("cancel_funnel", "leads")
    sluice.write_csv([{"id": "new"}], "next.csv")

    sluice.run("--auto-only")

    assert sluice.table() == [{"id": "new"}]
    assert sluice.balance() == {"received": 7, "delivered": 1, "in_flight": 6}
