import html
import re

from django.contrib.auth.models import Permission
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from funnels.models import Packet, Record, Run
from reliability.models import Action, DailyReport, IdempotencyKey, Incident, Message, QueueEntry
from tests.driver import FORM, PING, SAVE, step
from tests.factories import UserFactory
from tests.fakes.crm import Answer

CLEAN = {"name": "clean", "kind": "validate", "config": {"required": ["phone"]}}
MARKUP = "<img src=x>"
MODELS = [Run, QueueEntry, IdempotencyKey, Record, Packet, Incident, Message]


def listing(model, query=""):
    return reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_changelist") + query


def page(thing):
    return f"{listing(type(thing))}{thing.pk}/change/"


def act_on_all(web, model, action, query="", **extra):
    data = {"action": action, "select_across": 1, "_selected_action": 0, **extra}
    return web.post(listing(model, query), data, follow=True).text


def press(web, entry, button, seen=None, **fields):
    seen = seen or web.get(page(entry)).context["version"]
    return web.post(page(entry), {"do": button, "version": seen, **fields}, follow=True).text


def arrive(sluice, *bodies):
    for body in bodies:
        sluice.post(body)
    sluice.drain()


def in_doubt(sluice, crm):
    sluice.load(FORM, PING, crm=crm)
    crm.after = lambda call: Answer(500, {})
    arrive(sluice, {"id": 1})
    return QueueEntry.objects.get(failure="unknown")


def of_everything(sluice, crm):
    funnel = sluice.load(FORM, CLEAN, step(PING, name=MARKUP), crm=crm, name=MARKUP)
    funnel.alert_queue_size = 0
    funnel.save()
    arrive(sluice, {"id": f"{MARKUP}1", MARKUP: MARKUP}, {"id": f"{MARKUP}2", "phone": MARKUP})
    return funnel


def test_every_page_opens_and_markup_stays_text(sluice, crm, web):
    of_everything(sluice, crm)
    assert all(model.objects.exists() for model in MODELS)
    pages = [page(thing) for model in MODELS for thing in model.objects.all()]
    for address in [*pages, *map(listing, [*MODELS, DailyReport]), listing(IdempotencyKey, "add/")]:
        response = web.get(address)
        assert response.status_code == 200
        assert MARKUP not in response.text, address


def test_the_links_in_mails_narrow_their_lists(sluice, crm, web):
    funnel = of_everything(sluice, crm)
    for model in (Run, QueueEntry):
        assert web.get(listing(model, f"?funnel__id__exact={funnel.pk}")).context["cl"].result_count
        assert not web.get(listing(model, f"?funnel__id__exact={funnel.pk + 1}")).context["cl"].result_count
    assert web.get(listing(DailyReport, f"?funnel__id__exact={funnel.pk}")).context["funnel"] == funnel


def test_queries_do_not_grow_with_the_rows(sluice, crm, web):
    def queries(model):
        with CaptureQueriesContext(connection) as made:
            web.get(listing(model))
        return len(made)

    of_everything(sluice, crm)
    before = [queries(model) for model in [*MODELS, DailyReport]]
    arrive(sluice, [{"id": number, "phone": "1" * (number % 2)} for number in range(12)])
    assert [queries(model) for model in [*MODELS, DailyReport]] == before


def test_a_viewer_sees_everything_and_changes_nothing(sluice, crm, client):
    of_everything(sluice, crm)
    viewer = UserFactory()
    client.force_login(viewer)
    assert {client.get(listing(model)).status_code for model in [*MODELS, DailyReport]} == {403}
    assert {client.get(page(model.objects.first())).status_code for model in MODELS} == {403}
    viewer.user_permissions.set(Permission.objects.filter(codename__startswith="view_"))
    for model in MODELS:
        assert client.get(page(model.objects.first())).status_code == 200
        assert client.post(page(model.objects.first()), {"reason": "no"}).status_code == 403
    for model, action in [(Run, "cancel"), (QueueEntry, "dismiss"), (Packet, "dismiss"), (IdempotencyKey, "release")]:
        act_on_all(client, model, action, reason="no")
    assert client.get(listing(IdempotencyKey, "add/")).status_code == 403
    assert not Action.objects.exists()


def test_a_run_with_failures_is_not_green_and_takes_only_a_note(sluice, web):
    sluice.load(FORM, CLEAN, SAVE)
    arrive(sluice, {"id": 1})
    run = Run.objects.get(processor__name="clean")
    shown = web.get(listing(Run, "?problems=yes")).text
    assert "Ended with problems" in shown
    assert "badge-good" not in shown
    web.post(page(run), {"note": "Seen", "failed": 0})
    run.refresh_from_db()
    assert (run.note, run.failed) == ("Seen", 1)


def test_cancel_holds_records_until_they_are_approved(sluice, web):
    funnel = sluice.load(FORM, SAVE)
    sluice.post({"id": 1})
    assert "dismiss them: 1." in act_on_all(web, Run, "cancel")
    sluice.drain()
    assert sluice.balance() == {"received": 1, "in_flight": 1}
    waiting = f"?processor__id__exact={funnel.processors.first().pk}&state__exact=waiting"
    assert "Approved: 1." in act_on_all(web, Packet, "approve", waiting)
    sluice.drain()
    assert sluice.balance() == {"received": 1, "delivered": 1}


def test_parked_packets_are_sent_now_or_dismissed(sluice, web):
    funnel = sluice.load(FORM, SAVE)
    funnel.processors.filter(name="save").update(run_at="2999-01-01T00:00Z")
    arrive(sluice, {"id": 1}, {"id": 2})
    assert "Going now: 1." in act_on_all(web, Packet, "send_now", "?q=1")
    assert "Dismissed: 1." in act_on_all(web, Packet, "dismiss", "?q=2", reason="A test")
    sluice.drain()
    assert sluice.balance() == {"received": 2, "delivered": 1, "dismissed": 1}


def test_a_correction_changes_only_what_was_typed(sluice, web):
    sluice.load(FORM, CLEAN, SAVE)
    body = {"id": 2**70 + 1, "n": 1, "who": {"zip": "01"}, "a.b": {"c": 1}, "ok": True, "no": None, "t": " a\rb\n"}
    arrive(sluice, body)
    entry = QueueEntry.objects.get()
    form = web.get(page(entry)).context["form"]
    typed = {"n": "2", "who.zip": "02", "a.b.c": "many", "t": " a\r\nb\r\n"}
    fields = {field.name: typed.get(field.label, field.initial or "") for field in form}
    press(web, entry, "reprocess", **fields | {"new-name-0": "phone", "new-value-0": "123"})
    sluice.drain()
    entry.refresh_from_db()
    assert entry.corrected == body | {"n": 2, "who": {"zip": "02"}, "a.b": {"c": "many"}, "phone": "123"}
    assert entry.body == body
    assert sluice.balance() == {"received": 1, "delivered": 1}


def test_a_value_without_a_name_is_refused(sluice, web):
    sluice.load(FORM, CLEAN, SAVE)
    arrive(sluice, {"id": 1})
    assert "Name the field." in press(web, QueueEntry.objects.get(), "reprocess", **{"new-value-0": "123"})
    assert not Action.objects.exists()


def test_dismissing_all_asks_for_a_reason(sluice, web):
    sluice.load(FORM, CLEAN, SAVE)
    arrive(sluice, [{"id": number} for number in range(60)])
    assert "Entries chosen: 60." in act_on_all(web, QueueEntry, "dismiss", reason=" ")
    assert "Dismissed: 60." in act_on_all(web, QueueEntry, "dismiss", reason="Spam")
    assert web.get(listing(QueueEntry)).context["cl"].result_count == 0
    assert web.get(listing(QueueEntry, "?status=all")).context["cl"].result_count == 60


def test_an_entry_in_doubt_is_left_out_of_reprocess_and_can_be_confirmed(sluice, crm, web):
    entry = in_doubt(sluice, crm)
    assert "may have arrived: 1." in act_on_all(web, QueueEntry, "reprocess")
    press(web, entry, "confirm")
    sluice.drain()
    assert (len(crm.events), sluice.balance()) == (1, {"received": 1, "delivered": 1})


def test_two_people_who_send_again_cause_one_send(sluice, crm, web):
    entry = in_doubt(sluice, crm)
    seen = web.get(page(entry)).context["version"]
    press(web, entry, "resend", seen)
    sluice.drain()
    assert "nothing was done" in press(web, entry, "resend", seen)
    sluice.drain()
    assert len(crm.events) == 2


def test_an_added_key_stops_a_send_and_its_release_is_logged(sluice, crm, web):
    sender = sluice.load(FORM, PING, crm=crm).processors.get(name="ping")
    adding = listing(IdempotencyKey, "add/")
    assert "end in a revision" in web.post(adding, {"processor": sender.pk, "key": "1"}).text
    web.post(adding, {"processor": sender.pk, "key": "1 #1"})
    arrive(sluice, {"id": 1})
    assert crm.events == []
    shown = web.post(page(IdempotencyKey.objects.get()), {"reason": "It bounced"}, follow=True).text
    assert all(text in shown for text in ("Not sent", "Added an idempotency key", "It bounced"))


def test_each_number_of_the_balance_leads_to_its_records(sluice, web):
    sluice.load(FORM, CLEAN, SAVE)
    arrive(sluice, {"id": 1}, {"id": 1}, *({"id": number, "phone": "1"} for number in (2, 3, 4)))
    Packet.objects.filter(record__key="4", processor__name="save").delete()
    stored = list(DailyReport.objects.values())
    response = web.get(listing(DailyReport))
    assert [figure["count"] for figure in response.context["headlines"]] == [4, 2, 1, 1]
    assert [problem["key"] for problem in response.context["problems"]] == ["4"]
    links = re.findall(r'href="([^"]*/record/\?day[^"]*)">(\d+)<', response.text)
    found = [(int(shown), web.get(html.unescape(link)).context["cl"].result_count) for link, shown in links]
    assert set(found) == {(4, 4), (2, 2), (1, 1)}
    assert "Duplicates, not counted above: 1. They cannot be opened" in response.text
    assert list(DailyReport.objects.values()) == stored
    assert "Enter a valid date" in web.get(listing(DailyReport, "?day=soon")).text


def test_an_alert_reads_in_words_and_is_acknowledged(sluice, crm, web, admin):
    in_doubt(sluice, crm)
    assert "may or may not have got" in web.get(page(Incident.objects.get())).text
    web.post(page(Incident.objects.get()))
    assert Incident.objects.get().acknowledged_by == admin
