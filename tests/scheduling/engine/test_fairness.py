"""No funnel holds up another: runs give way, funnels take turns, and batches are bounded in bytes."""

import threading

import pytest
from django.db import connection

from funnels import leases, parcels, trace
from funnels.models import Funnel, Packet, Record, Trigger
from reliability.models import QueueEntry
from scheduling.engine import claims, requests, runner, settling
from scheduling.engine.requests import Cause
from storage import sql, turns
from storage.locks import Lock, locked
from tests.driver import FORM, LABEL, PING, SAVE, UPLOAD, step
from tests.fakes.smtp import text_of
from tests.processes import wait_for

OTHER = "the-other-token-0123456789"
LINES = {"name": "lines", "kind": "split", "config": {"field": "items"}}


@pytest.fixture(autouse=True)
def _looks_at_once(_no_look_at_places, monkeypatch):
    monkeypatch.setattr(leases, "LOOK_AT_PLACES_SECONDS", 0)


def claim():
    return claims.claim()[0]


def other_funnel(sluice):
    sluice.load(step(FORM, {"token": OTHER}), LABEL, step(SAVE, {"table": "other"}), slug="other")


def test_a_funnel_with_no_place_goes_before_one_that_has_some(sluice, settings, each_step_by_itself):
    settings.SLUICE_MAX_RUNS = 2
    sluice.load(FORM, *(step(SAVE, name=f"save{number}", after=["form"]) for number in range(3)))
    other_funnel(sluice)
    sluice.post({"id": 1})
    runner.perform(claim())
    sluice.post({"id": 1}, OTHER)
    assert [claim().funnel.slug, claim().funnel.slug] == ["leads", "other"]


def test_a_run_gives_way_between_calls_and_loses_nothing(sluice, settings, clock, crm, monkeypatch):
    settings.SLUICE_MAX_RUNS = 1
    monkeypatch.setattr(leases, "LOOK_SECONDS", 0.01)
    noticed, look = threading.Event(), leases.Lease.look_at_places
    monkeypatch.setattr(leases.Lease, "look_at_places", lambda lease: look(lease) and (noticed.set() or True))
    sluice.load(FORM, step(PING, parallel_calls=1), crm=crm)
    other_funnel(sluice)
    sluice.post([{"id": number} for number in range(6)])
    rows_at_each_call = []

    def during_call(call):
        if len(crm.events) == 1:
            sluice.post({"id": 1}, OTHER)
            assert noticed.wait(30)
        rows_at_each_call.append(len(sluice.table("other")))
        connection.close()

    crm.before = during_call
    sluice.drain()
    assert ([event["id"] for event in crm.events], rows_at_each_call) == ([0, 1, 2, 3, 4, 5], [0, 0, 1, 1, 1, 1])


@pytest.mark.parametrize(("mode", "read"), [("auto", 80), ("manual", 4)])
def test_giving_way_is_no_repeat_and_adds_nothing_to_a_cycle(sluice, clock, monkeypatch, mode, read):
    monkeypatch.setattr("scheduling.engine.batches.LOCAL_BATCH", 1)
    monkeypatch.setattr("funnels.places.is_wanted", lambda run: True)
    sluice.load(step(UPLOAD, run_size=4, mode=mode))
    sluice.write_csv(100)
    sluice.run("--auto-only")
    assert (sluice.balance()["received"], len(sluice.runs())) == (read, read)


def test_a_source_gives_way_between_two_short_files(sluice, clock, monkeypatch):
    monkeypatch.setattr("funnels.places.is_wanted", lambda run: True)
    sluice.load(UPLOAD)
    for number in range(3):
        sluice.write_csv([{"id": number}], f"{number}.csv")
    sluice.run()
    assert (sluice.balance()["received"], [run["handled"] for run in sluice.runs()]) == (3, [1, 1, 1])


def test_a_manual_source_keeps_to_its_cycle_when_another_run_of_it_is_queued(sluice, clock, monkeypatch):
    monkeypatch.setattr("scheduling.engine.batches.LOCAL_BATCH", 1)
    monkeypatch.setattr("funnels.places.is_wanted", lambda run: True)
    funnel = sluice.load(step(UPLOAD, run_size=4, mode="manual"))
    sluice.write_csv(100)
    sluice.command("run_funnel", "leads", "--auto-only")
    run = claim()
    with locked(Lock.FUNNEL, funnel.pk):
        requests.request(run.processor, Cause(Trigger.DUE))
    runner.perform(run)
    sluice.drain()
    assert sluice.balance()["received"] == 4


def test_a_person_who_runs_a_source_that_has_given_way_gets_a_whole_cycle(sluice, clock, monkeypatch):
    monkeypatch.setattr("scheduling.engine.batches.LOCAL_BATCH", 1)
    monkeypatch.setattr("funnels.places.is_wanted", lambda run: True)
    sluice.load(step(UPLOAD, run_size=4, mode="manual"))
    sluice.write_csv(100)
    sluice.command("run_funnel", "leads")
    runner.perform(claim())
    sluice.run()
    assert sluice.balance()["received"] == 1 + 4


def test_a_step_that_gives_way_does_not_start_a_report_with_some_of_its_rows(sluice, clock, mailbox, monkeypatch):
    monkeypatch.setattr("scheduling.engine.batches.LOCAL_BATCH", 1)
    monkeypatch.setattr("funnels.places.is_wanted", lambda run: run.processor.name == "label")
    report = {"name": "report", "kind": "report", "config": {"to": "ann@example.com", "subject": "Leads"}}
    funnel = sluice.load(FORM, LABEL, report)
    sluice.post([{"id": number} for number in range(4)])
    runner.perform(claim())
    run = claim()
    with locked(Lock.FUNNEL, funnel.pk):
        requests.request(run.processor, Cause(Trigger.CASCADE))
    runner.perform(run)
    sluice.drain()
    [mail] = [each for each in mailbox.mails if each["To"] == "ann@example.com"]
    assert (text_of(mail).count("lead "), sluice.queue()) == (4, [])


def test_funnels_that_all_want_a_place_take_turns(sluice, settings, clock, monkeypatch):
    settings.SLUICE_MAX_RUNS = 1
    monkeypatch.setattr("scheduling.engine.batches.LOCAL_BATCH", 1)
    for slug in "ab":
        sluice.load(step(UPLOAD, {"path": f"{slug}.csv"}), slug=slug)
        sluice.write_csv(3, f"{slug}.csv")
        sluice.command("run_funnel", slug)
    order = []
    while run := claim():
        clock.advance(seconds=5)
        runner.perform(run)
        order.append(run.funnel.slug)
    assert "".join(order) == "ababab"


@pytest.mark.skipif(connection.vendor != "postgresql", reason="SQLite has one lock for all")
def test_a_claim_that_waits_for_one_funnel_keeps_no_other_from_being_claimed(sluice, monkeypatch):
    sluice.load(FORM, SAVE)
    other_funnel(sluice)
    sluice.post({"id": 1})
    sluice.post({"id": 1}, OTHER)
    claimed, waits = [], "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted AND classid = 3"

    def claim_elsewhere(slug):
        claimed.append(claims.claim(Funnel.objects.get(slug=slug))[0].funnel.slug)
        connection.close()

    blocked, free = (threading.Thread(target=claim_elsewhere, args=[slug]) for slug in ("leads", "other"))
    with locked(Lock.FUNNEL, Funnel.objects.get(slug="leads").pk):
        blocked.start()
        wait_for(lambda: sql.rows(waits)[0][0])
        free.start()
        free.join(30)
    blocked.join()
    assert claimed == ["other", "leads"]


def test_a_long_write_waits_for_a_lull_in_short_ones_but_not_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(turns, "LULL_SECONDS", 3600)
    monkeypatch.setattr(turns, "PATIENCE_SHARE", 0)
    monkeypatch.setattr(turns, "_writer", turns._Writer())
    database = str(tmp_path / "sluice.sqlite3")

    def short_write():
        with turns.urgent():
            # The first makes the file, and the second stamps it.
            assert [turns.may_begin(database, 0.4) for _try in range(2)] == [True, True]

    def long_write():
        with turns.patient():
            return turns.may_begin(database, 0.4)

    short_write()
    assert long_write(), "it does not wait for its own"
    (elsewhere := threading.Thread(target=short_write)).start()
    elsewhere.join()
    assert [long_write() for _try in range(3)] == [False, False, True]


def test_a_long_wait_for_a_place_raises_an_alert_that_names_the_holders(sluice, settings, clock, mailbox):
    settings.SLUICE_MAX_RUNS, settings.SLUICE_LEASE_SECONDS = 1, 3600
    sluice.load(FORM, SAVE)
    other_funnel(sluice)
    sluice.post({"id": 1})
    claim()
    sluice.post({"id": 1}, OTHER)
    for minutes, alerts in [(5, 0), (1, 1)]:
        clock.advance(minutes=minutes)
        sluice.drain()
        assert len(mailbox.alerts) == alerts
    assert "The places are held by: Leads: “form”." in " ".join(text_of(mailbox.alerts[0]).split())


def test_a_batch_is_bounded_in_bytes(sluice, monkeypatch, each_step_by_itself):
    monkeypatch.setattr(parcels, "BATCH_SIZE", 25_000)
    sizes, settle = [], settling.settle
    monkeypatch.setattr(
        settling, "settle", lambda job, batch, results: (sizes.append(len(batch)), settle(job, batch, results))
    )
    sluice.load(FORM, LABEL, SAVE)
    records = [
        {"id": number, "text": "x" * length} for number, length in enumerate([1, 1, 10_000, 10_000, 10_000, 30_000, 1])
    ]
    sluice.post(records)
    sluice.drain()
    assert sizes == [4, 1, 1, 1] * 3
    assert [row["text"] for row in sluice.table()] == [each["text"] for each in records]


def stored_characters():
    texts = [*Packet.objects.values_list("data", "output"), *QueueEntry.objects.values_list("body", "data")]
    return len(str(texts))


def test_the_parts_of_a_large_record_share_its_other_fields(sluice, crm):
    terms = "x" * 50_000
    check = {"name": "check", "kind": "validate", "config": {"fields": {"n": "number"}}}
    sluice.load(FORM, LINES, LABEL, check, step(PING, parallel_calls=1), step(LABEL, name="last"), crm=crm)
    sluice.post({"id": 1, "terms": terms, "n": "0", "items": [{"n": str(n)} for n in range(30)] + [{"n": "x"}]})
    sluice.drain()
    assert stored_characters() < 3 * len(terms)
    assert crm.events == [{"id": 1, "terms": terms, "n": n, "label": "lead 1"} for n in range(30)]
    stops = trace.stops(Record.objects.get())
    assert {data["terms"] for stop in stops for data in (stop.data, stop.output) if data} == {terms}

    sluice.command("queue", "reprocess", "leads", "--id", sluice.queue()[0]["id"], "--set", "n=30")
    sluice.drain()
    assert crm.events[-1] == {"id": 1, "terms": terms, "n": 30, "label": "lead 1"}


def test_the_queue_entries_of_its_parts_share_its_body(sluice):
    sluice.load(FORM, LINES, {"name": "check", "kind": "validate", "config": {"required": ["price"]}})
    order = {"id": 1, "items": [{"sku": f"sku-{number:030}"} for number in range(100)]}
    sluice.post(order)
    sluice.drain()
    assert stored_characters() < 5 * len(str(order))
    assert [entry["body"] for entry in sluice.queue()] == [order] * 100
    sluice.command("queue", "export", "leads", sluice.files / "queue.csv")
    assert (sluice.files / "queue.csv").read_text().count(order["items"][0]["sku"]) == 100
