"""A person releases named packets, at a named step, once. Nothing else releases or hurries them."""

import pytest
from django.db import IntegrityError, transaction

from funnels import transitions
from funnels.models import Packet
from scheduling.engine import claims, runner
from tests.crashes import crashing
from tests.driver import FORM, LABEL, PING, SAVE, UPLOAD, step, write_csv

SEND = step(PING, parallel_calls=1)
GATE = step(SAVE, mode="manual")
HOURS = {"from": "10:00", "to": "18:00"}


def at_call(crm, number, act):
    crm.after = lambda call: act() if len(crm.events) == number else None


def upload(sluice, *ids):
    path = write_csv(sluice.files.parent, [{"id": each} for each in ids], "upload.csv")
    sluice.command("upload_file", "leads", path)


def approve(sluice, name):
    sluice.command("packets", "approve", "leads", "--processor", name)
    sluice.drain()


def test_cancel_ends_a_whole_funnel_runs_pass_through_manual_steps(sluice, crm):
    sluice.load(UPLOAD, SEND, GATE, crm=crm)
    sluice.write_csv(20)
    at_call(crm, 5, lambda: sluice.from_thread("cancel_funnel", "leads"))
    sluice.run()
    approve(sluice, "ping")
    assert (len(crm.events), sluice.table(), sluice.packets("save")) == (20, [], {"waiting": 20})


def test_so_does_a_cancel_of_a_run_that_then_dies(sluice, clock, crm):
    sluice.load(UPLOAD, SEND, GATE, crm=crm)
    sluice.write_csv(3)
    with crashing("after taking a batch"):
        sluice.run()
    sluice.command("cancel_funnel", "leads")
    clock.advance(minutes=1)
    sluice.drain()
    assert crm.events == []
    approve(sluice, "ping")
    assert (len(crm.events), sluice.table()) == (3, [])


def test_a_record_that_a_whole_funnel_run_left_in_the_queue_waits_at_the_manual_step(sluice, crm):
    sluice.load(UPLOAD, SEND, GATE, crm=crm)
    sluice.write_csv(1)
    crm.fail(400)
    sluice.run(status=1)
    crm.recover()
    sluice.command("queue", "reprocess", "leads")
    sluice.drain()
    assert (len(crm.events), sluice.table()) == (1, [])


def test_a_whole_funnel_run_does_not_pass_a_step_that_became_manual_after_it(sluice, clock):
    sluice.load(UPLOAD, step(LABEL, delay="1d"), SAVE)
    sluice.write_csv(2)
    sluice.run()
    sluice.load(UPLOAD, step(LABEL, delay="1d"), GATE)
    clock.advance(days=1)
    sluice.drain()
    assert (sluice.table(), sluice.packets("save")) == ([], {"waiting": 2})


def test_a_retry_waits_for_approval_if_its_step_became_manual_during_the_call(sluice, clock, crm):
    sluice.load(FORM, SEND, crm=crm)
    sluice.post({"id": 1})
    crm.fail(503)
    with crashing("before settling", survive=1):
        sluice.drain()
    sluice.load(FORM, step(SEND, mode="manual"), crm=crm)
    crm.recover()
    clock.advance(hours=1)
    sluice.drain()
    assert (crm.events, sluice.packets("ping")) == ([], {"waiting": 1})


def test_a_new_upload_does_not_release_what_cancel_stopped(sluice, clock):
    sluice.load(UPLOAD, SAVE, hourly_limit=120)
    upload(sluice, *range(1, 7))
    sluice.drain()
    sluice.command("cancel_funnel", "leads")
    upload(sluice, "new")
    for _minute in range(4):
        clock.advance(minutes=1)
        sluice.drain()
    assert [row["id"] for row in sluice.table()] == ["1", "2", "new"]

    clock.advance(minutes=1)
    approve(sluice, "upload")
    assert len(sluice.table()) == 5


def test_nor_an_upload_that_was_cancelled_before_it_was_read(sluice):
    sluice.load(UPLOAD, SAVE)
    upload(sluice, "wrong")
    sluice.command("cancel_funnel", "leads")
    upload(sluice, "right")
    sluice.drain()
    assert (sluice.table(), sluice.packets("upload")) == ([{"id": "right"}], {"waiting": 1, "done": 1})


def test_a_slot_does_not_release_what_waited_at_a_manual_root_when_it_was_cancelled(sluice):
    sluice.load(step(FORM, mode="manual"), SAVE)
    sluice.post({"id": 1})
    sluice.command("cancel_funnel", "leads")
    sluice.post({"id": 2})
    sluice.run("--auto-only")
    assert sluice.packets("form") == {"waiting": 1, "done": 1}


@pytest.mark.parametrize("status", [400, 401])
def test_an_old_send_now_does_not_lift_the_window(sluice, clock, crm, status):
    sluice.load(FORM, step(SEND, window=HOURS), crm=crm)
    sluice.post({"id": 1})
    sluice.drain()
    crm.fail(status)
    sluice.command("packets", "send-now", "leads", "--processor", "ping")
    sluice.drain()
    assert len(crm.calls) == 1

    crm.recover()
    clock.set("2027-03-04 03:00")
    sluice.command("queue", "reprocess", "leads")
    sluice.drain()
    assert crm.events == []
    clock.set("2027-03-04 10:00")
    sluice.drain()
    assert crm.events == [{"id": 1}]


def test_send_now_covers_its_retries(sluice, clock, crm):
    sluice.load(FORM, step(SEND, window=HOURS, delay="7d"), crm=crm)
    sluice.post({"id": 1})
    sluice.drain()
    crm.fail(503)
    sluice.command("packets", "send-now", "leads", "--processor", "ping")
    sluice.drain()
    crm.recover()
    clock.advance(seconds=30)
    sluice.drain()
    assert crm.events == [{"id": 1}]


def test_a_paced_source_that_is_switched_to_manual_and_back_goes_on(sluice, clock):
    sluice.load(UPLOAD, SAVE, hourly_limit=60)
    sluice.write_csv(3)
    sluice.run("--auto-only")
    for source in (step(UPLOAD, mode="manual"), UPLOAD, UPLOAD):
        sluice.load(source, SAVE, hourly_limit=60)
        clock.advance(minutes=1)
        sluice.drain()
    assert len(sluice.table()) == 3


@pytest.mark.parametrize("following", [[], [SAVE]])
def test_cancel_during_a_run_says_how_many_will_wait(sluice, crm, following):
    sluice.load(UPLOAD, SEND, *following, crm=crm)
    sluice.write_csv(20)
    at_call(crm, 7, lambda: sluice.from_thread("cancel_funnel", "leads"))
    sluice.run()
    waiting = len(sluice.json("packets", "list", "leads"))
    assert (len(crm.events), waiting) == (7, 20 if following else 13)
    assert sluice.said_in_thread == f"Cancelled. Packets that now wait for a person: {waiting}.\n"


def test_cancel_stops_a_batch_that_has_not_yet_been_written_to_a_table(sluice, monkeypatch, each_step_by_itself):
    sluice.load(FORM, SAVE)
    sluice.post([{"id": 1}, {"id": 2}])
    runner.perform(claims.claim()[0])
    handle = runner.handling.handle

    def cancelled_meanwhile(job, batch):
        results = handle(job, batch)
        assert ": 2." in sluice.command("cancel_funnel", "leads")
        return results

    monkeypatch.setattr(runner.handling, "handle", cancelled_meanwhile)
    sluice.drain()
    assert (sluice.table(), sluice.packets("save")) == ([], {"waiting": 2})


@pytest.mark.parametrize("mode", ["auto", "manual"])
def test_an_upload_confirmed_during_a_pause_is_read_on_resume(sluice, mode):
    sluice.load(step(UPLOAD, mode=mode), SAVE)
    sluice.command("pause_funnel", "leads")
    upload(sluice, 1)
    sluice.command("resume_funnel", "leads")
    sluice.drain()
    assert sluice.table() == [{"id": "1"}]


def test_a_state_cannot_be_changed_without_the_funnels_lock(sluice):
    with pytest.raises(RuntimeError, match="FUNNEL"):
        transitions.withdraw(Packet.objects.all())


@pytest.mark.parametrize(
    "leftover",
    [{"state": "parked"}, {"reason": "retry"}, {"permit": 2, "sweeping": True}, {"state": "queued", "rush": True}],
)
def test_the_database_refuses_a_leftover(sluice, leftover):
    sluice.load(FORM, SAVE)
    sluice.post({"id": 1})
    with pytest.raises(IntegrityError), transaction.atomic():
        Packet.objects.update(**leftover)


def test_a_file_that_cancel_once_cut_short_is_not_held_back_when_it_comes_again(sluice, clock, monkeypatch):
    monkeypatch.setattr("scheduling.engine.batches.LOCAL_BATCH", 1)
    sluice.load(step(UPLOAD, run_size=2, mode="manual"))

    def write(status):
        clock.advance(hours=1)
        sluice.write_csv([{"id": number, "status": status} for number in range(3)])

    def read(status):
        write(status)
        for _cycle in range(2):
            sluice.run("--auto-only")

    read("open")
    read("paid")
    write("open")
    sluice.run("--auto-only")
    sluice.command("cancel_funnel", "leads")
    sluice.run("--auto-only")
    assert sluice.packets("upload") == {"done": 6, "waiting": 3}
    approve(sluice, "upload")
    read("paid")
    read("open")
    assert sluice.packets("upload") == {"done": 15}
