"""A replay is judged by what the receivers hold afterwards."""

from contextlib import closing

import pytest
from django.db import connection

from funnels.models import Packet, Replay
from scheduling.actions import replays
from tests.crashes import POINTS, crashing
from tests.driver import DEAL, FORM, SAVE, UPLOAD, step
from tests.fakes.model import FakeModel, completion
from tests.fakes.server import DROP, Answer
from tests.scheduling.replay.leads import FIGURES, RIGHT, TELL, WRITE, WRONG, lead, only, told, totals, writes


def test_only_what_changed_is_written_and_nothing_is_sent_twice(sluice, crm, mended, replay):
    mended(WRITE, TELL, SAVE)
    before, calls = sluice.json("reconcile", "leads"), len(crm.calls)
    preview = sluice.json("replay", "leads", "--from", "map", "--dry-run")
    sluice.drain()
    assert ([preview[name] for name in FIGURES], len(crm.calls)) == ([3, 2, 1, 3], calls)
    assert preview["steps"]["deal"]["examples"][0] == {"key": "1", "changes": {"total": [100, 90]}}

    said = replay()
    assert [said[name] for name in FIGURES] == [3, 2, 1, 3]
    assert (totals(crm), len(crm.calls)) == ({"1": 90, "2": 100, "3": 90}, calls + 2)
    assert (told(crm), [row["total"] for row in sluice.table()]) == ([(1, 100), (2, 100), (3, 100)], [90, 100, 90])
    assert sluice.json("reconcile", "leads") == before

    assert (replay()["changed"], len(crm.calls)) == (0, calls + 2)
    [revision] = sluice.json("trace", "leads", "1")["revisions"]
    assert [each["replay"]["reason"] for each in revision["steps"] if "replay" in each] == ["The discount"] * 2


def test_a_named_step_sends_again_once_however_often_it_is_asked(sluice, crm, mended, replay):
    mended(TELL, step(TELL, {"body": {"id": 0, "total": 0}}, name="other"), leads=[lead(1)])
    for drain in (False, True, True):
        replay("--resend", "ping", drain=drain)
    assert Replay.objects.count() == 2
    assert [event["total"] for event in crm.events if event["id"] == 1] == [100, 90]
    assert len(crm.events) == len({call.headers["Idempotency-Key"] for call in crm.calls}) == 3


def test_a_send_is_not_repeated_because_its_key_has_changed(sluice, crm, replay):
    sluice.load(FORM, WRONG, step(TELL, {"once_per": "ever", "once_key": "{{ total }}"}), crm=crm)
    sluice.post(lead(1))
    sluice.drain()
    sluice.load(FORM, RIGHT, step(TELL, {"once_per": "ever", "once_key": "{{ total }}"}), crm=crm)
    assert (replay()["sends_skipped"], told(crm)) == (1, [(1, 100)])


def test_what_a_wrong_filter_dropped_arrives_and_what_it_let_through_is_named(sluice, crm, replay):
    sluice.load(FORM, RIGHT, only(op="lt", value="3"), step(TELL, after="only.yes"), crm=crm)
    sluice.post([lead(1), lead(2), lead(3)])
    sluice.drain()
    sluice.load(FORM, RIGHT, only(op="gt", value="1"), step(TELL, after="only.yes"), crm=crm)
    at_send = replay(start="only")["steps"]["ping"]
    assert [at_send[name] for name in ("new", "skipped", "abandoned")] == [1, 1, 1]
    assert (told(crm), sluice.balance()) == ([(1, 90), (2, 90), (3, 90)], {"received": 3, "delivered": 3})
    # The first no longer comes to the send.
    assert replay("--dry-run", start="ping")["left_out"] == {"not_reached": 1}


def test_a_period_keys_or_a_search_choose_records_and_their_latest_revision_goes(sluice, clock, crm, mended, replay):
    mended(WRITE, leads=[lead(1), lead(2, city="Тверь")])
    sluice.load(FORM, WRONG, WRITE, crm=crm)
    clock.advance(days=1)
    sluice.post([lead(1, 50), lead(3)])
    sluice.drain()
    sluice.load(FORM, RIGHT, WRITE, crm=crm)
    choices = [["--since", "2027-03-02"], ["--until", "2027-03-01"], ["--key", "3"], ["--search", "тверь"], []]
    assert [replay("--dry-run", *flags)["records"] for flags in choices] == [2, 2, 1, 1, 3]
    replay("--until", "2027-03-01 09:00")
    assert totals(crm) == {"1": 50, "2": 90, "3": 100}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--from", "map"], "needs a --reason"),
        (["--from", "mop", "--dry-run"], "Did you mean “map”"),
        (["--from", "map", "--dry-run", "--since", "03/04/2027"], "--since needs"),
        (["--from", "map", "--dry-run", "--since", "2027-03-03", "--until", "2027-03-01"], "ends before"),
        (["--from", "map", "--dry-run", "--key", "9"], "no record with the key “9”"),
        (["--from", "map", "--dry-run", "--resend", "deal"], "is not a step that sends"),
    ],
)
def test_a_wrong_request_is_refused_by_name(sluice, crm, flags, cause):
    sluice.load(FORM, WRONG, WRITE, TELL, crm=crm)
    assert cause in sluice.command("replay", "leads", *flags, status=2)


def test_manual_steps_hold_and_what_waited_with_old_data_does_not_go(sluice, crm, mended, replay):
    mended(step(TELL, mode="manual"), leads=[lead(1), lead(2), lead(3)])
    rejected = Packet.objects.get(record__key="3", state="waiting").pk
    sluice.command("packets", "dismiss", "leads", "--id", rejected, "--reason", "No")
    assert (replay()["left_out"], crm.events) == ({"dismissed": 1}, [])
    sluice.command("packets", "approve", "leads", "--processor", "ping")
    sluice.drain()
    assert told(crm) == [(1, 90), (2, 90)]
    replay("--key", "3")
    sluice.command("packets", "approve", "leads", "--processor", "ping")
    sluice.drain()
    assert (told(crm)[2:], sluice.balance()) == ([(3, 90)], {"received": 3, "delivered": 3})


def test_it_mends_what_is_queued_but_leaves_what_is_in_doubt_or_cancelled(sluice, clock, crm, mended, replay):
    crm.before = lambda call: {1: Answer(422), 2: DROP, 3: Answer(503)}[call.json["id"]]
    mended(TELL, leads=[lead(1), lead(2), lead(3)])
    sluice.command("cancel_funnel", "leads")
    crm.recover()
    assert replay()["left_out"] == {"unsettled": 1, "cancelled": 1}
    assert (told(crm), [entry["key"] for entry in sluice.queue()]) == ([(1, 90)], ["2"])


def test_a_delay_is_not_waited_out_a_second_time(sluice, clock, crm, mended, replay):
    mended(step(TELL, delay="3d"), leads=[lead(1)])
    clock.advance(days=2)
    replay()
    clock.advance(days=1)
    sluice.drain()
    assert told(crm) == [(1, 90)]


def test_edits_at_the_receiver_stay_unless_the_record_changes_and_the_preview_says_so(
    sluice, clock, crm, mended, replay
):
    mended(step(WRITE, read_back=True))
    for deal in crm.deals.values():
        deal["total"] = 77
    clock.advance(minutes=11)
    sluice.drain()
    for entry in sluice.queue():
        if entry["key"] != "3":
            sluice.command("queue", "accept", "leads", "--id", entry["id"])
    said = replay()
    assert (said["steps"]["deal"]["overwriting"], said["left_out"]) == (1, {"unsettled": 1})
    assert totals(crm) == {"1": 90, "2": 77, "3": 77}


def test_of_two_steps_that_write_one_deal_the_later_still_wins(sluice, crm, mended, replay):
    mended(WRITE, step(DEAL, {"body": {"total": "{{ price }}"}}, name="last"), leads=[lead(1), lead(2, 0)])
    before = writes(crm)
    replay()
    assert (totals(crm), writes(crm) - before) == ({"1": 100, "2": 100}, 2)


def test_a_dedupe_step_gives_the_answers_that_it_gave(sluice, clock, crm, mended, replay):
    once = {"name": "once", "kind": "dedupe", "config": {"by": "{{ price }}", "within": "1h"}}
    mended(once, WRITE)
    clock.advance(days=1)
    replay("--key", "3")
    replay()
    assert totals(crm) == {"1": 90}


def test_the_parts_of_a_split_record_go_again_with_their_keys(sluice, crm, mended, replay):
    lines = {"name": "lines", "kind": "split", "config": {"field": "items", "key": "{{ item }}"}}
    mended(lines, WRITE, TELL, leads=[lead(1, items=["a", "b"], terms="x" * 3000)])
    replay()
    replay(start="deal")
    assert (totals(crm), len(crm.events)) == ({"1/a": 90, "1/b": 90}, 2)


def test_a_joined_record_is_replayed_from_its_split(sluice, crm, mended, replay):
    lines = {"name": "lines", "kind": "split", "config": {"field": "items"}}
    join = {"name": "order", "kind": "join", "config": {"split": "lines", "each": {"total": "{{ total }}"}}}
    mended(lines, join, step(DEAL, {"body": {"total": "{{ parts }}"}}), leads=[lead(1, items=["a", "b"])])
    assert "Replay from “lines”" in sluice.command("replay", "leads", "--from", "order", "--dry-run", status=2)
    assert (replay()["changed"], totals(crm)) == (1, {"1": [{"total": 90}] * 2})


def test_a_report_that_has_gone_is_neither_repeated_nor_cut_into_slices(sluice, mailbox, replay, monkeypatch):
    monkeypatch.setattr("scheduling.replay.choosing.SLICE", 2)
    monkeypatch.setattr("scheduling.replay.feeding.STILL_MOVING", 1)
    report = {"name": "report", "kind": "report", "config": {"to": "boss@example.com", "subject": "Deals"}}
    sluice.load(UPLOAD, WRONG, report)
    sluice.write_csv([lead(number) for number in range(5)])
    sluice.run()
    sluice.load(UPLOAD, RIGHT, report)
    for flags, mails in (([], 1), (["--resend", "report"], 2)):
        replay(*flags)
        assert (sum(mail["To"] == "boss@example.com" for mail in mailbox.mails), sluice.queue()) == (mails, [])


def test_the_preview_pays_for_nothing_and_says_what_the_replay_would_cost(sluice, crm, replay):
    with FakeModel() as model:
        model.reply = completion({"reason": "It is.", "fit": True})
        ask = {"name": "ask", "kind": "llm", "config": {"connection": "ai", "model": "m", "instruction": "Good?"}}
        links = {"ai": {"kind": "openai", "url": model.url}}
        sluice.load(FORM, WRONG, ask, step(SAVE, after="ask.yes"), connections=links)
        sluice.post([lead(1), lead(2, 0)])
        sluice.drain()
        spent = sum(run["tokens"] for run in sluice.runs())
        sluice.load(FORM, RIGHT, ask, step(SAVE, after="ask.yes"), connections=links)
        said = replay("--dry-run")
        assert (len(model.calls), said["tokens"], said["changed"], said["steps"]["ask"]["assumed"]) == (2, spent, 1, 2)
    assert spent


def test_it_says_which_bodies_retention_has_removed(sluice, clock, crm, mended):
    mended(WRITE)
    clock.advance(days=40)
    sluice.command("prune")
    said = sluice.command("replay", "leads", "--from", "map", "--reason", "Why")
    assert "Left out: 3. Their data is no longer kept: it was too old, or was erased on request (2027-03-01)." in said
    assert not Replay.objects.exists()


@pytest.mark.parametrize("point", list(POINTS)[1:])
def test_it_survives_a_crash(sluice, clock, crm, mended, replay, slices, point):
    mended(step(WRITE, parallel_calls=1), TELL, leads=[lead(number) for number in range(5)])
    with crashing(point, survive=2):
        replay()
    for _turn in range(2):
        clock.advance(minutes=2)
        sluice.drain()
    assert (totals(crm), len(crm.events)) == (dict.fromkeys("01234", 90), 5)
    assert sluice.balance() == {"received": 5, "delivered": 5}


def test_cancel_stops_it_between_calls_and_spares_other_records(sluice, crm, mended, replay, slices):
    mended(step(WRITE, parallel_calls=1), SAVE, leads=[lead(number) for number in range(5)])
    replay(drain=False)
    sluice.post(lead(9))

    def cancel(call):
        crm.recover()
        with closing(connection):
            replays.cancel(Replay.objects.get(), None)

    crm.after = cancel
    sluice.drain()
    assert totals(crm) == {"0": 90, "9": 90} | dict.fromkeys("1234", 100)
    assert [row["total"] for row in sluice.table()] == [100] * 5 + [90]
    replays.go_on(Replay.objects.get(), None)
    sluice.drain()
    assert {*totals(crm).values(), *(row["total"] for row in sluice.table())} == {90}


def test_the_funnels_cancel_ends_it_and_a_new_one_takes_over(sluice, crm, mended, replay, slices):
    mended(WRITE)
    replay(drain=False)
    sluice.command("cancel_funnel", "leads")
    sluice.drain()
    assert set(totals(crm).values()) == {100}
    replay()
    assert (totals(crm), sluice.balance()) == ({"1": 90, "2": 100, "3": 90}, {"received": 3, "delivered": 3})


def test_records_that_are_revised_or_forgotten_before_their_turn_are_left_out(sluice, crm, mended, replay):
    mended(WRITE, leads=[lead(1), lead(2, mail="ann@example.com"), lead(3)])
    sluice.command("pause_funnel", "leads")
    replay()
    sluice.post(lead(1, 30))
    sluice.command("forget", "ann@example.com", "--yes")
    sluice.command("resume_funnel", "leads")
    sluice.drain()
    assert (totals(crm), Replay.objects.get().dropped) == ({"1": 70, "2": 100, "3": 90}, 2)
