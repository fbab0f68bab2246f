from importlib import import_module

from django.apps import apps

from funnels.models import Packet
from reliability import queue
from reliability.delivery import by_hand
from reliability.evidence import acts
from reliability.models import Action, Attempt, IdempotencyKey, QueueEntry
from scheduling.actions import funnels, packets
from tests.driver import DEAL, FORM, LABEL, PING, SAVE, UPLOAD, step
from tests.fakes.server import Answer

CHECK = {"name": "check", "kind": "check", "config": {"conditions": [{"field": "sum", "op": "gt", "value": 0}]}}
MANUAL = step(SAVE, mode="manual")


def who_did(told):
    return [(each["act"], each["user"]) for each in told["acts"]]


def queued(sluice, *before):
    sluice.load(FORM, *before, CHECK, SAVE)
    sluice.post({"id": 1, "sum": -5})
    sluice.drain()


def correct(sluice, user, **changes):
    queue.correct(QueueEntry.objects.get(), changes, user)
    packets.reprocess(QueueEntry.objects.all(), user)
    sluice.drain()


def test_a_correction_is_the_persons_at_their_time(sluice, clock, olga, steps):
    clock.set("2027-03-01 10:00")
    queued(sluice)
    clock.advance(hours=2)
    correct(sluice, olga, sum=5)
    olga.delete()
    told = steps()
    assert [each["changes"] for each in told.values()] == [{}, {}, {}]
    assert who_did(told["check"]) == [("correct", "olga"), ("reprocess", "olga")]
    correction = told["check"]["acts"][0]
    assert (correction["at"], correction["changes"]) == ("2027-03-01T12:00:00+03:00", {"sum": [-5, 5]})
    printed = sluice.command("trace", "leads", 1)
    assert "2027-03-01T12:00:00+03:00 Corrected by olga. sum\n          sum: -5 → 5" in printed


def test_a_step_keeps_its_own_changes_through_two_corrections(sluice, olga, admin, steps):
    queued(sluice, LABEL)
    correct(sluice, olga, label="mine", sum=-1)
    correct(sluice, admin, sum=7)
    QueueEntry.objects.update(body=None, data=None, corrected=None)
    told = steps()
    assert told["label"]["changes"] == {"label": [None, "lead 1"]}
    corrections = [(each["user"], each["changes"]) for each in told["check"]["acts"] if each["changes"]]
    assert corrections == [("olga", {"sum": [-5, -1], "label": ["lead 1", "mine"]}), ("admin", {"sum": [-1, 7]})]


def test_a_correction_after_read_back_is_no_steps_change(sluice, crm, clock, olga, steps):
    sluice.load(FORM, LABEL, step(DEAL, read_back=True), SAVE, crm=crm)
    sluice.post({"id": 1, "external_id": "1", "sum": 5})
    sluice.drain()
    changes = [each["changes"] for each in steps().values()]
    crm.deals[1]["sum"] = 6
    clock.advance(minutes=11)
    sluice.drain()
    clock.advance(minutes=1)
    correct(sluice, olga, sum=7)
    assert (crm.deals[1]["sum"], [each["changes"] for each in steps().values()]) == (7, changes)


def test_a_correction_that_was_never_reprocessed_says_so(sluice, olga, steps):
    queued(sluice)
    queue.correct(QueueEntry.objects.get(), {"sum": 5}, olga)
    queue.dismiss(QueueEntry.objects.all(), olga, "a test")
    correction, dismissal = steps()["check"]["acts"]
    assert (correction["applied_at"], dismissal["note"]) == (None, "a test")


def test_a_correction_from_before_the_upgrade_is_not_the_steps_either(sluice, olga, steps):
    queued(sluice, LABEL)
    correct(sluice, olga, sum=5)
    Action.objects.update(changes=None, who="")
    assert steps()["label"]["changes"] == {"label": [None, "lead 1"]}
    import_module("reliability.migrations.0010_fill_evidence").fill(apps, None)
    olga.delete()
    correction = steps()["check"]["acts"][0]
    assert (correction["user"], correction["changes"]) == ("olga", {"sum": [-5, 5]})


def test_forget_finds_a_value_that_only_a_correction_still_has(sluice, olga):
    queued(sluice)
    queue.correct(QueueEntry.objects.get(), {"mail": "ann@example.com"}, olga)
    correct(sluice, olga, mail="", sum=5)
    sluice.command("forget", "ann@example.com", "--yes")
    assert not Action.objects.exclude(changes=None).exists()


def test_approvals_and_rejections_name_only_their_own_packets(sluice, olga, admin, steps):
    sluice.load(FORM, MANUAL)
    for number in (1, 2, 3, 4):
        sluice.post({"id": number})
    sluice.drain()
    packets.approve(Packet.objects.filter(record__key__in=["1", "3"]), olga)
    packets.dismiss(Packet.objects.filter(record__key="2"), admin, "spam")
    found = [who_did(steps(key)["save"]) for key in "1234"]
    assert found == [[("approve", "olga")], [("dismiss", "admin")], [("approve", "olga")], []]


def test_a_large_approval_is_one_short_row():
    assert acts.done_to(range(5, 100_005)) == {"packets": [[5, 100_004]], "last_packet_id": 100_004}


def test_a_whole_funnel_run_is_named_at_each_manual_step_that_it_passed(sluice, olga, steps):
    funnel = sluice.load(UPLOAD, step(LABEL, mode="manual"), MANUAL)
    sluice.write_csv(1)
    funnels.run(funnel, None, whole=False)
    sluice.drain()
    sluice.write_csv([{"id": 2}], "more.csv")
    funnels.run(funnel, olga)
    sluice.drain()
    for key in "12":
        assert [who_did(each) for each in steps(key).values()] == [[], [("run_whole", "olga")], [("run_whole", "olga")]]


def test_an_edit_that_lifts_the_hold_is_named(sluice, steps):
    sluice.load(FORM, MANUAL)
    sluice.post({"id": 1})
    sluice.drain()
    document = sluice.command("export_funnel", "leads").replace("mode: manual", "mode: auto")
    sluice.load_text(document, "--force")
    sluice.drain()
    assert who_did(steps()["save"]) == [("made_auto", None)]


def test_sending_now_vouching_resending_and_releasing_are_told_apart(sluice, crm, olga, admin, steps):
    sluice.load(FORM, step(PING, delay="1h"), crm=crm)
    crm.after = lambda call: Answer(500, {})
    sluice.post({"id": 1})
    sluice.drain()
    packets.send_now(Packet.objects.all(), admin)
    sluice.drain()
    crm.recover()
    packets.confirm(QueueEntry.objects.all(), olga)
    sluice.drain()
    packets.send_now(Packet.objects.all(), admin)
    sluice.drain()
    packets.resend(IdempotencyKey.objects.all(), admin, "it was deleted")
    sluice.drain()
    by_hand.release_keys(IdempotencyKey.objects.all(), olga)
    assert who_did(steps()["ping"]) == [
        *[("send_now", "admin"), ("confirm", "olga"), ("send_now", "admin")],
        *[("resend", "admin"), ("release_key", "olga")],
    ]
    assert Attempt.objects.count() == len(crm.events) == 2


def test_a_resend_after_a_replay_is_told_at_the_replays_packet(sluice, crm, olga):
    sluice.load(FORM, PING, crm=crm)
    sluice.post({"id": 1})
    sluice.drain()
    sluice.command("replay", "leads", "--from", "ping", "--key", "1", "--reason", "a new mapping")
    sluice.drain()
    packets.resend(IdempotencyKey.objects.all(), olga, "lost")
    sluice.drain()
    [revision] = sluice.json("trace", "leads", 1)["revisions"]
    assert [who_did(each) for each in revision["steps"]] == [[], [], [("replay", None), ("resend", "olga")]]
