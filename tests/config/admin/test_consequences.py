"""The admin says what an edit or an action will do to records, and does nothing until the person agrees."""

import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import reverse

from config.admin.base.editor import page_of
from funnels.models import Funnel, Processor
from processors.models import Connection
from reliability.models import IdempotencyKey, QueueEntry
from tests.config.admin.asked import agree, said
from tests.config.admin.conftest import sign_in
from tests.config.admin.reliability.test_operations import listing, page
from tests.driver import DEAL, FORM, LABEL, PING, SAVE, funnel_document, step
from tests.fakes.crm import Answer

pytestmark = pytest.mark.usefixtures("clock")
HELD_PING = step(PING, mode="manual")
BIG = {"name": "big", "kind": "decision", "config": {"conditions": [{"field": "id", "op": "gt", "value": 1}]}}


def arrive(sluice, *bodies):
    for body in bodies:
        sluice.post(body if isinstance(body, dict) else {"id": body})
    sluice.drain()


def import_over(web, *steps, **options):
    file = SimpleUploadedFile("leads.json", json.dumps(funnel_document(*steps, **options)).encode())
    return web.post(reverse("admin:funnels_funnel_import"), {"file": file, "replace": "on"})


def on_all(web, model, action):
    return web.post(listing(model), {"action": action, "select_across": 1, "_selected_action": 0})


@pytest.fixture
def cancelled(sluice, crm):
    """A funnel in which Cancel has stopped two sends."""
    funnel = sluice.load(FORM, step(PING, delay="1m"), crm=crm)
    arrive(sluice, 1, 2)
    sluice.command("cancel_funnel", "leads")
    sluice.load(FORM, PING, crm=crm)
    return funnel


@pytest.mark.parametrize("door", ["whole", "list", "once"])
@pytest.mark.parametrize("ticks", [(), ("stopped",)])
def test_a_run_leaves_what_cancel_stopped_unless_ticked(sluice, crm, web, cancelled, door, ticks):
    ping = cancelled.processors.get(name="ping")
    question = {
        "whole": lambda: web.get(page_of(cancelled, "run")),
        "list": lambda: on_all(web, Funnel, "run"),
        "once": lambda: web.post(page_of(cancelled, "operate"), {"verb": "run", "processor": ping.pk}),
    }[door]()
    assert said(question) == ["Records that Cancel stopped at “ping” of “Leads”, on their way to “ping”: 2."]
    sluice.drain()
    assert crm.events == []

    assert "is started" in agree(web, question, *ticks).text
    sluice.drain()
    assert len(crm.events) == (2 if ticks else 0)


def test_more_stopped_records_than_were_shown_are_asked_about_again(sluice, crm, web, cancelled):
    question = web.get(page_of(cancelled, "run"))
    sluice.load(FORM, step(PING, delay="1m"), crm=crm)
    arrive(sluice, 3)
    sluice.command("cancel_funnel", "leads")
    again = agree(web, question, "stopped")
    assert "more records now" in again.text
    assert said(again)[0].endswith(": 3.")
    assert sluice.packets("ping") == {"waiting": 3}


def test_the_command_goes_on_and_warns(sluice, crm, cancelled):
    assert "Warning: Records that Cancel stopped at “ping”" in sluice.run()
    assert len(crm.events) == 2


def test_restoring_an_auto_version_says_how_many_it_sends(sluice, crm, web):
    funnel = sluice.load(FORM, PING, crm=crm)
    sluice.load(FORM, HELD_PING, crm=crm)
    arrive(sluice, 1, 2, 3)
    question = web.post(reverse("admin:funnels_funnel_restore", args=[funnel.pk, 1]), {"seen": 2})
    assert said(question) == ["Records that wait for approval at “ping” will go on by themselves, to “ping”: 3."]
    sluice.drain()
    assert (crm.events, funnel.versions.count()) == ([], 2)

    assert "Version 1 is restored" in agree(web, question).text
    sluice.drain()
    assert len(crm.events) == 3


def test_an_edit_is_asked_about_again_if_it_would_now_send_many_more(sluice, crm, web):
    sluice.load(FORM, HELD_PING, crm=crm)
    arrive(sluice, 1)
    question = import_over(web, FORM, PING)
    sluice.post([{"id": number, "new": True} for number in range(20)])
    sluice.drain()
    assert [each[-4:] for each in said(agree(web, question))] == [" 21.", ": 1."]
    assert sluice.packets("ping") == {"waiting": 21}


HELD, LATE = step(LABEL, mode="manual"), step(LABEL, delay="1h")


@pytest.mark.parametrize(
    ("before", "after", "sentence"),
    [
        ([HELD, PING], [PING, HELD], "at “label” will end as Filtered, and never get to “ping”: 2."),
        ([HELD, PING, SAVE], [HELD, SAVE], "at “label” will no longer get to “ping”: 2."),
        ([LATE, SAVE], [LATE, SAVE, PING], "on their way at “label” will also go to “ping”: 2."),
        ([LATE, HELD_PING], [LATE, PING], "on their way at “label” will go to “ping” unapproved: 2."),
        ([LATE, PING], [LABEL, PING], "parked at “label” will be timed anew, and may go to “ping” at once: 2."),
        ([HELD, PING], [HELD, step(PING, {"connection": "other"})], "through “other” instead of “crm”"),
    ],
)
def test_an_import_says_what_becomes_of_waiting_records(sluice, crm, web, before, after, sentence):
    connections = {name: {"kind": "http", "url": crm.url} for name in ("crm", "other")}
    funnel = sluice.load(FORM, *before, connections=connections)
    arrive(sluice, 1, 2)
    question = import_over(web, FORM, *after)
    assert [sentence in each for each in said(question)] == [True]
    assert funnel.versions.count() == 1
    assert "is saved" in agree(web, question).text
    assert funnel.versions.count() == 2


def test_an_edit_that_changes_no_way_asks_nothing(sluice, crm, web):
    sluice.load(FORM, HELD, PING, crm=crm)
    arrive(sluice, 1)
    lookup = step(PING, {"method": "GET"}, name="lookup")
    assert import_over(web, FORM, HELD, lookup, step(PING, {"path": "/other"}), SAVE).status_code == 302


def test_removing_a_decision_says_that_both_branches_get_every_record(sluice, crm, web):
    sluice.load(FORM, BIG, step(PING, after="big.yes"), step(SAVE, after="big.no"), crm=crm)
    question = web.post(page_of(Processor.objects.get(name="big"), "delete"), {"move_to": ""})
    assert said(question)[0].startswith("“big” will no longer choose which records go to “ping”, “save”.")
    assert Processor.objects.present().count() == 4
    agree(web, question)
    assert Processor.objects.present().count() == 3


def test_moving_records_past_a_receiver_says_so(sluice, crm, web):
    sluice.load(FORM, HELD, PING, SAVE, crm=crm)
    arrive(sluice, 1)
    label, save = (Processor.objects.get(name=name) for name in ("label", "save"))
    question = web.post(page_of(label, "delete"), {"move_to": save.pk})
    assert said(question) == ["Records that wait at “label” will no longer get to “ping”: 1."]


@pytest.mark.parametrize("change", [{"url": "http://127.0.0.1:9", "token": "t0ps3cret"}, {"token": "t0ps3cret"}])
def test_an_import_names_the_other_funnels_whose_connection_it_changes(sluice, crm, web, change):
    sluice.load(FORM, HELD_PING, crm=crm, slug="orders")
    arrive(sluice, 1)
    question = import_over(web, step(FORM, {"token": "x" * 30}), PING, connections={"crm": change})
    assert said(question) == [
        "The connection “crm” will change for every funnel that uses it: “Orders”. Records that wait for it there: 1."
    ]
    assert "t0ps3cret" not in question.text
    assert (Connection.objects.get().secrets["token"], Funnel.objects.count()) == (crm.token, 1)
    agree(web, question)
    assert (Connection.objects.get().secrets["token"], Funnel.objects.count()) == ("t0ps3cret", 2)


def test_an_answer_is_for_one_person_and_one_hour(sluice, crm, web, cancelled, clock):
    question = web.get(page_of(cancelled, "run"))
    clock.advance(hours=2)
    assert "too old" in agree(web, question, "stopped").text
    question = web.get(page_of(cancelled, "run"))
    sign_in(web, "Operator")
    assert "too old" in agree(web, question, "stopped").text
    assert sluice.packets("ping") == {"waiting": 2}


def test_resuming_and_archiving_say_what_waits(sluice, crm, web):
    funnel = sluice.load(FORM, PING, crm=crm)
    sluice.command("pause_funnel", "leads")
    arrive(sluice, 1, 2)
    archive, resume = (web.post(page_of(funnel, "operate"), {"verb": verb}) for verb in ("archive", "resume"))
    assert said(archive) == ["Records that stay unfinished in “Leads” for as long as it is archived: 2."]
    assert said(resume) == ["Records that have waited at “form” of “Leads” will go to “ping”: 2."]
    agree(web, resume)
    sluice.drain()
    assert len(crm.events) == 2


@pytest.mark.parametrize("ticks", [(), ("overwrites",)])
def test_reprocess_all_keeps_edits_made_at_the_receiver_unless_ticked(sluice, crm, web, ticks):
    sluice.load(FORM, step(DEAL, {"body": {"title": "Lead {{ id }}"}}), crm=crm)
    arrive(sluice, 1)
    crm.before = lambda call: Answer(422) if call.body else None
    arrive(sluice, 2)
    crm.before = lambda call: None
    crm.deals[1]["title"] = "Edited"
    sluice.balance("--read-back", status=1)

    assert all("Read-back problems" in web.get(each).text for each in (listing(Funnel), page_of(Funnel.objects.get())))

    question = on_all(web, QueueEntry, "reprocess")
    assert said(question)[0].endswith("overwrites that change: 1.")
    agree(web, question, *ticks)
    sluice.drain()
    assert [deal["title"] for deal in crm.deals.values()] == ["Lead 1" if ticks else "Edited", "Lead 2"]


def test_approve_all_leaves_out_a_row_that_has_been_corrected(sluice, crm, web):
    sluice.load(FORM, HELD_PING, crm=crm)
    arrive(sluice, {"id": 1, "sum": 10}, {"id": 2, "sum": 5}, {"id": 1, "sum": 100})
    url = f"{reverse('admin:funnels_approvals')}?processor={Processor.objects.get(name='ping').pk}"
    shown = web.get(url)
    assert [row["is_outdated"] for row in shown.context["rows"]] == [True, False, False]
    assert "Approve all 2" in shown.text
    seen = {"last": shown.context["here"]["last"], "count": 3}

    ticked = web.post(url, {**seen, "verb": "approve", "ticked": [row["parcel"].id for row in shown.context["rows"]]})
    assert said(ticked) == ["Records that are outdated, since a newer revision has arrived: 1."]
    assert "Left out, as a newer" in web.post(url, {**seen, "verb": "approve_all"}, follow=True).text
    web.post(url, {**seen, "verb": "reject_outdated"})
    sluice.drain()
    assert sorted(event["sum"] for event in crm.events) == [5, 100]
    assert sluice.balance() == {"received": 3, "delivered": 2, "dismissed": 1}


def test_running_a_manual_step_leaves_out_a_row_that_has_been_corrected(sluice, crm, web):
    funnel = sluice.load(FORM, HELD_PING, crm=crm)
    arrive(sluice, {"id": 1, "sum": 10}, {"id": 1, "sum": 100})
    agree(web, web.post(page_of(funnel, "operate"), {"verb": "run", "processor": funnel.processors.last().pk}))
    sluice.drain()
    assert [event["sum"] for event in crm.events] == [100]


def test_send_again_from_two_tabs_sends_once(sluice, crm, web):
    sluice.load(FORM, PING, crm=crm)
    arrive(sluice, 1)
    address = page(IdempotencyKey.objects.get())
    tabs = [web.get(address).context["seen_action"] for _tab in range(2)]
    for seen in tabs:
        answer = web.post(address, {"resend": 1, "reason": "Lost", "seen_action": seen}, follow=True)
        sluice.drain()
    assert len(crm.events) == 2
    assert "after you opened the page" in answer.text
