"""Sync funnels answer whoever started them."""

import json

from django.urls import reverse

from funnels.models import Run
from scheduling.actions import funnels as funnel_actions
from scheduling.engine import claims
from tests.crashes import crashing
from tests.driver import DEAL, FORM, LABEL, PING, SAVE, UPLOAD, funnel_document, step

CLEAN = {"name": "clean", "kind": "validate", "config": {"fields": {"n": "number"}}}
NOTICE = {"name": "notice", "kind": "notice", "config": {"text": "Saw <b>{{ name }}</b>"}}


def answer(sluice, body):
    response = sluice.post(body)
    return response.status_code, response.json()


def test_the_sender_gets_the_final_data_by_last_step_and_that_is_a_delivery(sluice):
    sluice.load(
        FORM, CLEAN, LABEL, step(LABEL, {"fields": {"m": "{{ n }}"}}, name="copy", after="clean"), execution="sync"
    )
    expected = {"label": {"id": 1, "n": 1500, "label": "lead 1"}, "copy": {"id": 1, "n": 1500, "m": 1500}}
    assert answer(sluice, {"id": 1, "n": "1 500"}) == (200, expected)
    assert sluice.balance() == {"received": 1, "delivered": 1}


def test_a_list_gets_an_answer_for_each_member_and_the_worst_status(sluice):
    sluice.load(FORM, CLEAN, execution="sync")
    error = {"step": "clean", "failure": "invalid", "error": "n: “x” is not a number."}
    assert answer(sluice, [{"id": 1, "n": "1"}, {"id": 2, "n": "x"}]) == (422, [{"clean": {"id": 1, "n": 1}}, error])
    assert len(sluice.queue()) == 1


def test_a_duplicate_gets_the_originals_present_outcome(sluice, clock, crm):
    sluice.load(FORM, DEAL, crm=crm, execution="sync")
    crm.fail(503)
    assert answer(sluice, {"id": 1}) == (202, {"step": "deal", "state": "parked"})
    crm.recover()
    clock.advance(seconds=30)
    sluice.drain()
    assert answer(sluice, {"id": 1}) == (200, {"deal": {"id": 1}})
    assert crm.keys == ["1"]


def test_other_failures_are_502(sluice, crm):
    sluice.load(FORM, PING, crm=crm, execution="sync")
    for number, (status, failure) in enumerate([(500, "unknown"), (401, "credentials")]):
        crm.fail(status)
        code, body = answer(sluice, {"id": number})
        assert (code, body["failure"]) == (502, failure)


def test_a_manual_step_or_a_pause_is_202(sluice):
    sluice.load(FORM, step(SAVE, mode="manual"), execution="sync")
    assert answer(sluice, {"id": 1}) == (202, {"step": "save", "state": "waiting"})
    sluice.command("pause_funnel", "leads")
    assert answer(sluice, {"id": 2}) == (202, {"step": "form", "state": "waiting"})


def test_it_works_the_callers_records_alone_and_outside_the_run_limits(sluice, settings):
    settings.SLUICE_MAX_RUNS = 1
    sluice.load(FORM, SAVE)
    sluice.post({"id": "earlier"})
    assert claims.claim()[0]
    sluice.load(FORM, SAVE, execution="sync")
    assert answer(sluice, {"id": "mine"})[0] == 200
    assert sluice.table() == [{"id": "mine"}]


def test_if_the_web_process_dies_the_workers_finish_the_record(sluice, clock, each_step_by_itself):
    sluice.load(FORM, LABEL, step(SAVE, after="form"), execution="sync")
    with crashing("after taking a batch", survive=1):
        sluice.post({"id": 1})
    clock.advance(seconds=40)
    sluice.drain()
    assert sluice.balance() == {"received": 1, "delivered": 1}


def test_the_command_line_waits_for_a_sync_funnel_and_reports_its_error(sluice):
    sluice.load(UPLOAD, CLEAN, step(SAVE, mode="manual"), execution="sync")
    sluice.write_csv([{"id": 1, "n": 1}, {"id": 2, "n": "x"}])
    assert "clean: Succeeded. handled: 2, failed: 1" in sluice.command("run_funnel", "leads", status=1)
    assert (len(sluice.table()), Run.objects.pending().count()) == (1, 0)


def test_a_notice_is_shown_once_as_text_to_whoever_ran_it(sluice, admin, client):
    funnel = sluice.load(UPLOAD, NOTICE, execution="sync")
    sluice.write_csv(7)
    funnel_actions.run(funnel, admin)
    client.force_login(admin)
    page = client.get(reverse("admin:index")).text
    assert "Saw &lt;b&gt;Lead 7&lt;/b&gt;" in page
    assert "not shown: 2" in page
    assert "Saw" not in client.get(reverse("admin:index")).text


def test_a_notice_runs_inline_in_an_async_funnel_too(sluice, admin):
    funnel = sluice.load(UPLOAD, step(NOTICE, mode="manual"))
    sluice.write_csv(1)
    sluice.run("--auto-only")
    funnel_actions.run(funnel, admin, processor=funnel.processors.get(name="notice"), whole=False)
    assert sluice.packets("notice") == {"done": 1}


def test_only_equal_content_gets_the_originals_data(sluice):
    sluice.load(step(FORM, {"repeats": "never"}), CLEAN, execution="sync")
    ann, bare = {"id": 1, "name": "Ann"}, {"stored": 0, "duplicates": 1}
    assert answer(sluice, [ann, {"id": 1}]) == (200, [{"clean": ann}, bare])
    assert "Bo" in answer(sluice, {"id": 2, "n": "Bo"})[1]["error"]
    assert answer(sluice, {"id": 2}) == (422, {**bare, "step": "clean", "failure": "invalid"})

    sluice.load(step(FORM, {"repeats": "never", "key": "site-{{ id }}"}), CLEAN, execution="sync")
    assert answer(sluice, {"id": 1}) == (200, bare)
    assert answer(sluice, ann) == (200, {"clean": ann})


def test_a_reply_is_in_the_funnels_zone_and_an_async_funnel_says_that_it_is_unused(sluice, clock):
    hook = step(FORM, {"reply": "{{ 'now' | date: '%H:%M' }}"})
    sluice.load(hook, SAVE, execution="sync", time_zone="Asia/Vladivostok")
    assert sluice.post({"id": 1}).text == "15:30"
    assert "is not used" in sluice.load_text(json.dumps(funnel_document(hook, SAVE)))
