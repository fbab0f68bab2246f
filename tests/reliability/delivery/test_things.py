"""The ledger belongs to the receiver's record, whichever step, funnel or credentials write to it."""

import threading
from contextlib import nullcontext
from unittest import mock

import pytest
from django.db import connection

from processors.services import oauth
from reliability.delivery import ledger
from reliability.models import IdempotencyKey
from scheduling.engine import claims, runner, worker
from storage import sql
from tests.crashes import Killed, crashing
from tests.driver import DEAL, FORM, PING, step
from tests.fakes.crm import TOKEN
from tests.fakes.server import Answer
from tests.processes import wait_for

SHOP = "the-shop-token-0123456789"


def second_funnel(sluice, crm, deal=DEAL, form=None):
    return sluice.load(step(FORM, {"token": SHOP, **(form or {})}), deal, crm=crm, slug="shop")


def writes(crm):
    return [call.method for call in crm.calls if call.method != "GET"]


def the_deal(crm):
    [deal] = crm.deals.values()
    return {name: value for name, value in deal.items() if name not in ("id", "external_id")}


def test_two_funnels_never_have_one_key_in_two_calls_at_once(sluice, crm, later):
    sluice.load(FORM, DEAL, crm=crm)
    second_funnel(sluice, crm)
    sluice.post({"id": 1, "n": "first"})

    def meanwhile(call):
        if call.method == "POST" and not crm.deals:
            crm.recover()
            sluice.post({"id": 1, "n": "second"}, SHOP)
            sluice.from_thread("tick", "--drain")

    crm.before = meanwhile
    worker.drain()
    later(seconds=5)
    assert (the_deal(crm), writes(crm)) == ({"n": "second"}, ["POST", "PATCH"])


def test_a_create_in_doubt_keeps_another_funnel_from_trusting_a_miss(sluice, crm, later):
    sluice.load(FORM, DEAL, crm=crm)
    second_funnel(sluice, crm)
    crm.after = lambda call: Answer(504) if call.method == "POST" else None
    sluice.post({"id": 1, "n": "first"})
    sluice.drain()
    crm.recover()
    crm.before = lambda call: Answer(200, {"items": []}) if call.method == "GET" else None
    sluice.post({"id": 1, "n": "second"}, SHOP)
    later(seconds=10)
    crm.recover()
    later(seconds=60)
    assert (the_deal(crm), sluice.queue()) == ({"n": "second"}, [])


def test_an_older_revision_adds_its_own_fields_and_overwrites_none_of_a_newer(sluice, crm, later):
    sluice.load(FORM, step(DEAL, delay="1h", read_back=True), crm=crm)
    second_funnel(sluice, crm)
    sluice.post([{"id": 1, "stage": "new", "phone": "123"}, {"id": 2, "stage": "new"}])
    sluice.post([{"id": 1, "stage": "paid"}, {"id": 2, "stage": "paid"}], SHOP)
    sluice.drain()
    later(hours=1)
    held = {deal["external_id"]: (deal["stage"], deal.get("phone")) for deal in crm.deals.values()}
    assert (held, writes(crm)) == ({"1": ("paid", "123"), "2": ("paid", None)}, ["POST", "POST", "PATCH"])


@pytest.mark.parametrize("status", [500, 504])
def test_an_older_revision_that_is_tried_again_does_not_bring_back_what_its_step_wrote_before(
    sluice, crm, later, status
):
    sluice.load(FORM, step(DEAL, delay="1h"), crm=crm)
    second_funnel(sluice, crm)
    sluice.post({"id": 1, "stage": "new"})
    later(), later(hours=1)
    sluice.post({"id": 1, "stage": "called", "phone": "123"})
    sluice.post({"id": 1, "stage": "paid"}, SHOP)
    later()
    crm.fail(status)
    later(hours=1)
    crm.recover()
    later(minutes=5)
    assert (the_deal(crm), sluice.queue()) == ({"stage": "paid", "phone": "123"}, [])


@pytest.mark.parametrize("wrote_before", [False, True])
@pytest.mark.parametrize("own_fields", [{}, {"phone": "123"}])
def test_an_older_revision_keeps_its_own_fields_behind_a_write_in_doubt_and_a_later_one(
    sluice, crm, later, wrote_before, own_fields
):
    calls = "the-calls-token-0123456789"
    sluice.load(FORM, step(DEAL, mode="manual"), crm=crm)
    second_funnel(sluice, crm)
    sluice.load(step(FORM, {"token": calls}), DEAL, crm=crm, slug="calls")
    sluice.post({"id": 1, "stage": "new", **dict.fromkeys(own_fields, "old")}, calls if wrote_before else SHOP)
    later()
    sluice.post({"id": 1, "stage": "seen", **own_fields})
    sluice.post({"id": 1, "stage": "called"}, calls)
    crm.fail(504)
    later()
    crm.recover()
    # So that its write stays in doubt while the others go on.
    sluice.command("pause_funnel", "calls")
    sluice.post({"id": 1, "stage": "paid"}, SHOP)
    later(minutes=5)
    sluice.command("packets", "approve", "leads", "--processor", "deal")
    later()
    assert sluice.packets("deal") == {"parked" if own_fields else "done": 1}

    sluice.command("resume_funnel", "calls")
    later(), later(minutes=5)
    assert (the_deal(crm), sluice.queue(), sluice.queue("calls")) == ({"stage": "paid", **own_fields}, [], [])


@pytest.mark.parametrize("how", ["504", "kill"])
def test_a_write_that_is_tried_again_leaves_another_steps_fields_protected(sluice, crm, later, how):
    late = "the-late-token-0123456789"
    sluice.load(FORM, DEAL, crm=crm)
    second_funnel(sluice, crm)
    sluice.load(step(FORM, {"token": late}), step(DEAL, delay="1h"), crm=crm, slug="late")
    sluice.post({"id": 1, "phone": "first"})
    later()
    sluice.post({"id": 1, "phone": "second"}, late)
    sluice.post({"id": 1, "phone": "third"}, SHOP)
    later()
    crm.fail(504)
    sluice.post({"id": 1, "stage": "paid"})
    with crashing("after the call") if how == "kill" else nullcontext():
        later()
    crm.recover()
    later(minutes=5), later(minutes=5)
    later(hours=1)
    assert the_deal(crm) == {"phone": "third", "stage": "paid"}


@pytest.mark.parametrize("is_deleted", [False, True])
def test_after_a_refused_write_the_ledger_knows_what_the_receiver_still_holds(sluice, crm, later, is_deleted):
    first = {"id": 1, "stage": "new", "phone": "123"}
    sluice.load(FORM, DEAL, crm=crm)
    sluice.post(first)
    later()
    if is_deleted:
        crm.deals.clear()
    crm.before = lambda call: None if is_deleted and call.method == "PATCH" else Answer(422)
    sluice.post({"id": 1, "stage": "paid"})
    later(minutes=20)
    crm.recover()
    crm.calls.clear()
    sluice.post(first)
    later(minutes=20)
    assert (the_deal(crm), writes(crm)) == ({"stage": "new", "phone": "123"}, ["POST"] if is_deleted else [])


@pytest.mark.parametrize(("last", "winner"), [(4, "site"), (6, "shop"), (None, "shop")])
def test_versions_order_the_revisions_of_different_funnels(sluice, crm, last, winner):
    sluice.load(step(FORM, {"version": "{{ v }}"}), DEAL, crm=crm)
    second_funnel(sluice, crm, form={"version": "{{ v }}"} if last else None)
    sluice.post({"id": 1, "v": 5, "by": "site"})
    sluice.drain()
    sluice.post({"id": 1, "v": last, "by": "shop"}, SHOP)
    sluice.drain()
    assert the_deal(crm)["by"] == winner


def test_equal_keys_that_are_looked_up_by_different_values_are_different_records(sluice, crm):
    by_mail = step(DEAL, {"find_path": "/deals?external_id={{ external_id }}", "key_field": "own_key"})
    sluice.load(FORM, by_mail, crm=crm)
    second_funnel(sluice, crm, by_mail)
    sluice.post({"id": 1, "external_id": "ann@example.com"})
    sluice.drain()
    sluice.post({"id": 1, "external_id": "bo@example.com"}, SHOP)
    sluice.drain()
    assert crm.keys == ["ann@example.com", "bo@example.com"]


def test_read_back_does_not_blame_a_step_for_what_a_later_one_wrote(sluice, crm):
    first, second = (
        step(DEAL, {"body": {"stage": "new", "n": "{{ n }}"}}),
        step(DEAL, {"body": {"stage": "won"}}, name="won"),
    )
    sluice.load(FORM, first, second, crm=crm)
    for number in (1, 2):
        sluice.post({"id": 1, "n": number})
        sluice.drain()
    assert (the_deal(crm), sluice.json("reconcile", "leads", "--read-back")["problems"]) == (
        {"stage": "won", "n": 2},
        [],
    )


@pytest.mark.parametrize("how", ["504", "kill"])
def test_an_update_in_doubt_holds_back_the_next_revision_until_it_can_no_longer_land(sluice, crm, later, how):
    sluice.load(FORM, DEAL, crm=crm)
    sluice.post({"id": 1, "n": 1})
    sluice.drain()
    crm.fail(504)
    sluice.post({"id": 1, "n": 2})
    with crashing("after the call", must=False) if how == "kill" else nullcontext():
        sluice.drain()
    crm.recover()
    sluice.post({"id": 1, "n": 3})
    later(seconds=2)
    later(seconds=55)
    crm.deals[1]["n"] = 2
    later(seconds=3)
    later(seconds=60)
    assert (the_deal(crm), sluice.queue()) == ({"n": 3}, [])


def test_new_credentials_make_ids_be_found_again_by_key(sluice, crm, later):
    sluice.load(FORM, DEAL, crm=crm)
    sluice.post([{"id": 1, "n": 1}])
    sluice.drain()
    later(minutes=5)
    crm.token, crm.deals = "production", {1: {"id": 1, "external_id": "stranger", "n": "theirs"}}
    sluice.load(FORM, DEAL, connections={"crm": {"token": "production"}})
    assert (
        sluice.json("reconcile", "leads", "--read-back", status=1)["problems"][0]["problem"]
        == "missing at the receiver"
    )
    sluice.post({"id": 1, "n": 2})
    sluice.drain()
    assert {deal["external_id"]: deal["n"] for deal in crm.deals.values()} == {"stranger": "theirs", "1": 2}


def test_saving_the_same_credentials_keeps_the_ids(sluice, crm):
    for number in (1, 2):
        sluice.load(FORM, DEAL, crm=crm)
        sluice.post({"id": 1, "n": number})
        sluice.drain()
    assert [call.method for call in crm.calls] == ["GET", "POST", "PATCH"]


@pytest.mark.parametrize(("repeats", "expected"), [("changed", ["POST"]), ("always", ["POST", "PATCH"])])
def test_a_payload_that_was_last_written_makes_no_call(sluice, crm, repeats, expected):
    sluice.load(step(FORM, {"repeats": repeats}), step(DEAL, {"body": {"n": "{{ n }}"}}), crm=crm)
    for seen in (1, 2):
        sluice.post({"id": 1, "n": 5, "seen": seen})
        sluice.drain()
    assert (writes(crm), sluice.balance()) == (expected, {"received": 2, "delivered": 2})


def test_an_older_revision_does_not_follow_a_newer_that_needed_no_call(sluice, crm):
    sluice.load(step(FORM, {"version": "{{ v }}"}), step(DEAL, {"body": {"n": "{{ n }}"}}), crm=crm)
    for version, number in [(1, 5), (3, 5), (2, 6)]:
        sluice.post({"id": 1, "n": number, "v": version})
        sluice.drain()
    assert (the_deal(crm), writes(crm)) == ({"n": 5}, ["POST"])


def test_a_payload_is_written_again_once_another_step_has_changed_its_fields(sluice, crm):
    sluice.load(FORM, step(DEAL, {"body": {"n": "{{ n }}"}}), crm=crm)
    second_funnel(sluice, crm)
    for token, fields in [(None, {"n": 1}), (SHOP, {"n": 2}), (SHOP, {"other": 1}), (None, {"n": 1, "seen": 2})]:
        sluice.post({"id": 1, **fields}, **({"token": token} if token else {}))
        sluice.drain()
    assert the_deal(crm) == {"n": 1, "other": 1}


def test_a_kill_while_a_token_is_fetched_leaves_no_send_in_doubt(sluice, crm, later):
    settings = {
        "auth": "client_credentials",
        "token_url": f"{crm.url}/token",
        "client_id": "a",
        "client_secret": "s3cret",
    }
    sluice.load(FORM, PING, connections={"crm": {"kind": "http", "url": crm.url, **settings}})
    crm.before = lambda call: Answer(200, {"access_token": TOKEN}) if call.path == "/token" else None
    sluice.post({"id": 1})
    with mock.patch.object(oauth, "_ask", side_effect=Killed), pytest.raises(Killed):
        sluice.drain()
    later(seconds=60)
    assert (crm.events, sluice.queue()) == ([{"id": 1}], [])


@pytest.mark.skipif(connection.vendor != "postgresql", reason="SQLite has one lock for all")
def test_a_write_that_ends_while_another_funnel_reads_its_line_is_not_taken_for_dead(sluice, crm, monkeypatch):
    leads, shop = sluice.load(FORM, DEAL, crm=crm), second_funnel(sluice, crm)
    sluice.post({"id": 1, "n": "first"})
    sluice.post({"id": 1, "n": "second"}, SHOP)
    runner.perform(claims.claim(leads)[0])
    calling, line_read = threading.Event(), threading.Event()
    writer = threading.Thread(target=lambda: (worker.drain(leads), connection.close()))
    other_live_runs = ledger.Delivery.other_live_runs
    waits = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted AND classid = 6"

    def hold_the_call(call):
        calling.set()
        assert line_read.wait(30)

    def let_the_writer_go_first(delivery, lines):
        if delivery.processor.funnel_id == shop.pk:
            line_read.set()
            wait_for(lambda: not writer.is_alive() or sql.rows(waits)[0][0])
        return other_live_runs(delivery, lines)

    monkeypatch.setattr(ledger.Delivery, "other_live_runs", let_the_writer_go_first)
    crm.before = hold_the_call
    writer.start()
    assert calling.wait(30)
    worker.drain(shop)
    writer.join()
    line = IdempotencyKey.objects.get(processor__funnel=leads)
    assert (line.state, line.remote_id) == ("done", str(*crm.deals))
