"""An open alert says what is so now, asks for what has to be done now, and reaches someone."""

import re

import pytest
from django.contrib.auth.models import Group, User

from config.admin.base.editor import page_of
from funnels.models import Funnel, Packet, Processor
from reliability.alerts import letters, outbox
from reliability.models import Contact, Incident, Message
from tests.driver import DEAL, FORM, PING, SAVE, UPLOAD, step
from tests.factories import UserFactory
from tests.fakes.server import Answer
from tests.fakes.smtp import text_of
from tests.reliability.test_alerts import CLEAN, readers, told  # noqa: F401

# ruff: noqa: F811
OTHER_HOOK = "another-token-0123456789"


def reads():
    return " ".join(str(line) for line in letters.wordings(Incident.objects.latest("id")))


def use_up_retries(told):
    return [text for span in (0, 30, 120, 600) for text in told(seconds=span)]


@pytest.fixture
def outage(sluice, crm, told):
    """One lead is in the queue, and the owner has been told."""
    sluice.load(FORM, DEAL, crm=crm)
    crm.before = lambda call: Answer(503)
    sluice.post({"id": 1})
    return use_up_retries(told)[0]


def test_leads_that_come_one_by_one_bring_a_second_mail_that_says_to_reprocess(sluice, crm, told, client, admin):
    sluice.load(FORM, CLEAN, DEAL, crm=crm)
    crm.before = lambda call: Answer(503)
    mails = []
    for number in range(6):
        sluice.post([{"id": number}, {"id": f"bad-{number}", "n": "x"}])
        mails += told(seconds=1) + told(minutes=5)
    first, second = mails
    assert ("has taken nothing" in first, "Update: " in second, "reprocess the queue" in second) == (True, True, True)
    client.force_login(admin)
    linked = client.get(re.search(r"/admin/reliability/queueentry/\S+", second)[0]).context["cl"].result_list
    assert {entry.failure for entry in linked} == {"unavailable"}


@pytest.mark.parametrize("hook", [FORM["config"]["token"], OTHER_HOOK])
def test_an_alert_says_when_the_service_takes_records_again(sluice, crm, told, outage, hook):
    sluice.load(step(FORM, {"token": OTHER_HOOK}), DEAL, crm=crm, slug="orders")
    assert told(hours=3) == []
    crm.recover()
    sluice.post({"id": 2}, hook)
    [mail] = told(minutes=1)
    for text in (mail, reads()):
        assert "“crm” is answering again; records that it did not take, still in the queue: 1." in text
        assert ("reprocess the queue" in text, "has not answered" in text) == (True, False)

    crm.before = lambda call: Answer(503)
    told(hours=1), sluice.post({"id": 3}, hook), told(), told(minutes=2)
    assert "has not answered for 2 minutes" in reads()


def test_a_service_that_comes_and_goes_does_not_flood(sluice, crm, told, outage):
    mails = []
    for number in range(2, 18):
        crm.before = (lambda call: Answer(503)) if number % 2 else (lambda call: None)
        sluice.post({"id": number})
        mails += told(minutes=15)
    assert 1 < len(mails) <= 3


def test_a_rate_limit_is_not_called_silence(sluice, crm, told):
    sluice.load(FORM, DEAL, crm=crm)
    crm.before = lambda call: Answer(429)
    sluice.post({"id": 1})
    assert "has been limiting our calls" in use_up_retries(told)[0]


def test_an_alert_whose_cause_is_gone_asks_for_nothing(sluice, crm, told, outage):
    crm.recover()
    sluice.command("queue", "reprocess", "leads")
    told(minutes=1)
    assert ("This is no longer seen" in reads(), "reprocess" in reads()) == (True, False)


def test_the_queues_alert_links_to_the_entries_that_it_counts(sluice, crm, told, client, admin):
    sluice.load(FORM, CLEAN, PING, crm=crm, alerts={"queue_size": 0})
    crm.fail(500)
    sluice.post([{"id": 1}, {"id": 2, "n": "x"}])
    client.force_login(admin)
    links = [re.search(r"/admin/reliability/queueentry/\S+", mail)[0] for mail in told()]
    assert sorted([entry.key for entry in client.get(link).context["cl"].result_list] for link in links) == [
        ["1"],
        ["2"],
    ]


def test_a_source_unread_for_a_pause_says_to_resume(sluice, told):
    sluice.load(UPLOAD, SAVE, schedule={"at": "09:00"})
    sluice.command("pause_funnel", "leads")
    assert "Resume it" in told(minutes=91)[0]


def test_an_alert_that_forget_has_emptied_still_closes(sluice, crm, told, outage):
    sluice.command("queue", "dismiss", "leads", "--id", sluice.queue()[0]["id"], "--reason", "Test")
    Incident.objects.update(findings=[])
    told()
    assert "Resolved: alert #" in told(minutes=30)[0]


@pytest.mark.parametrize(("mended", "ending"), [(True, "Resolved: "), (False, "No longer watched: ")])
def test_a_day_that_does_not_balance_is_linked_and_resolved_only_if_mended(sluice, told, mailbox, mended, ending):
    sluice.load(FORM, SAVE)
    sluice.post({"id": 1})
    told()
    lost = Packet.objects.get(processor__name="save")
    Packet.objects.filter(pk=lost.pk).delete()
    assert "/dailyreport/?day=2027-03-01&" in told(hours=24)[0]
    daily = mailbox.mails[-1]
    assert "1 arrived, 0 delivered, 0 in the queue, 1 lost" in " ".join(daily["Subject"].split())
    assert text_of(daily).count("/dailyreport/?day=2027-03-01&") == 2
    if mended:
        Packet.objects.bulk_create([lost])
    mails = told(minutes=15) + told(**{"minutes": 30} if mended else {"days": 8})
    assert [ending in text for text in mails] == [True]


@pytest.fixture
def doubt(sluice, crm, admin):
    """An alert is about to open on a funnel of `owner`, whose deputy is `deputy`. `boss` has the Administrator role."""
    UserFactory(username="owner"), UserFactory(username="deputy")
    UserFactory(username="boss").groups.add(Group.objects.get(name="Administrator"))
    sluice.load(FORM, PING, crm=crm, owner="owner", deputy="deputy")
    crm.fail(500)
    sluice.post({"id": 1})


@pytest.mark.parametrize("gone", [{"is_active": False}, {"email": ""}])
@pytest.mark.parametrize(("who", "instead"), [(["owner"], ["deputy"]), (["owner", "deputy"], ["admin", "boss"])])
def test_alerts_and_the_daily_mail_fall_back(doubt, told, mailbox, gone, who, instead):
    User.objects.filter(username__in=who).update(**gone)
    expected = [f"{name}@example.com" for name in instead]
    mails = told()
    assert (sorted(readers(mails)), "in place of owner" in mails[0]) == (expected, True)
    assert ("/hand-over/" in mails[0]) == ("is_active" in gone and "boss" in instead)
    assert told(days=1) == []
    assert sorted(mail["To"] for mail in mailbox.mails if "daily" in mail["Subject"]) == expected


def test_chats_fall_back_too_and_someone_with_no_address_keeps_their_chat(doubt, told, settings, monkeypatch):
    settings.SLUICE_TELEGRAM_TOKEN = "123:abc"
    monkeypatch.setattr(outbox, "_telegram", lambda message: None)
    Contact.objects.bulk_create(Contact(user=user, telegram_chat_id="1") for user in User.objects.all())
    outbox.post(
        User.objects.get(username="owner"),
        "Old",
        "",
        incident=Incident.objects.create(owner_id=Funnel.objects.get().owner_id),
    )
    User.objects.filter(username="owner").update(is_active=False)
    User.objects.filter(username="deputy").update(email="")
    mails = told()
    chats = Message.objects.filter(channel="telegram").values_list("user__username", flat=True)
    assert (sorted(chats), "owner@" in " ".join(readers(mails))) == (["admin", "boss", "deputy"], False)


def test_an_owner_deactivated_meanwhile_is_replaced_and_hears_no_more(doubt, sluice, told):
    told()
    User.objects.filter(username="owner").update(is_active=False)
    assert readers(told(minutes=1)) == ["deputy@example.com"]
    sluice.command("queue", "dismiss", "leads", "--id", sluice.queue()[0]["id"], "--reason", "Test")
    assert readers(told() + told(minutes=30)) == ["deputy@example.com"]


def test_the_administrators_stand_in_for_a_deactivated_deputy(doubt, told):
    User.objects.filter(username="deputy").update(is_active=False)
    assert readers(told()) == ["owner@example.com"]
    assert sorted(readers(told(hours=4))) == ["admin@example.com", "boss@example.com"]


def test_a_new_owner_gets_the_alert_and_nobody_is_told_that_it_is_resolved(doubt, told, admin):
    told()
    Funnel.objects.update(owner=admin)
    assert [readers(told(minutes=1)), told(hours=1)] == [["admin@example.com"], []]
    assert list(Incident.objects.order_by("id").values_list("ending", flat=True)) == ["handed_over", ""]


def test_a_wrong_signature_is_an_alert_until_that_webhook_gets_a_right_one(sluice, told, client, admin):
    signed = step(FORM, {"signature": "telegram", "signing_secret": "new"})
    funnel = sluice.load(signed, step(FORM, {"token": OTHER_HOOK}, name="other"), step(SAVE, after=["form", "other"]))

    def status(secret):
        return sluice.post({"id": 1}, **{"X-Telegram-Bot-Api-Secret-Token": secret}).status_code

    assert ([status("old"), status("new")], told()) == ([401, 200], [])
    assert [status("old"), status("old")] == [401, 401]
    (mail,) = told()
    assert "“form” has refused every post since" in mail
    sluice.post({"id": 2}, OTHER_HOOK)
    assert told(hours=1) == []
    client.force_login(admin)
    pages = ["/admin/", page_of(funnel), page_of(sluice.load(step(FORM, {"token": "x" * 20}), slug="other"))]
    assert ["has refused every post" in client.get(page).text for page in pages] == [True, True, False]

    status("new")
    assert (told(), "has refused every post" in client.get(page_of(funnel)).text) == ([], False)
    assert ["Resolved" in each for each in told(minutes=31)] == [True]

    status("old")
    source = funnel.processors.get(name="form")
    for scheme in ("", "telegram"):
        Processor.objects.filter(pk=source.pk).update(config={**source.config, "signature": scheme})
        assert told() == []
