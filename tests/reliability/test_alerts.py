"""Who is told what, and when."""

from datetime import date

import pytest
from django.db import OperationalError

from config.server.watchdog import Watchdog
from funnels.models import Packet
from reliability.alerts import incidents, letters
from reliability.models import Contact, Incident
from tests.driver import DEAL, FORM, LABEL, PING, SAVE, UPLOAD, step
from tests.factories import UserFactory
from tests.fakes.crm import TOKEN
from tests.fakes.server import Answer, FakeServer
from tests.fakes.smtp import text_of

CLEAN = {"name": "clean", "kind": "validate", "config": {"fields": {"n": "number"}}}


@pytest.fixture
def told(sluice, clock, mailbox):
    """Lets time pass, ticks, and gives the text of the alerts that this sent."""

    def tick(**span):
        before = len(mailbox.alerts)
        clock.advance(**span)
        sluice.drain()
        return [f"To: {mail['To']}\n{mail['Subject']}\n{text_of(mail)}" for mail in mailbox.alerts[before:]]

    return tick


def leads(good, bad):
    return [{"id": f"{n}-{number}", "n": n} for n, count in (("1", good), ("x", bad)) for number in range(count)]


def test_an_outage_is_one_incident_for_all_funnels_with_one_opening_and_one_closing_mail(sluice, crm, told):
    sluice.load(FORM, DEAL, crm=crm)
    sluice.load(step(FORM, {"token": "another-token-0123456789"}), DEAL, crm=crm, slug="orders")
    crm.before = lambda call: Answer(503, {"echo": f"{TOKEN} private-value"})
    sluice.post([{"id": number, "name": "private-value"} for number in range(4)])
    sluice.post({"id": 9}, "another-token-0123456789")
    assert [told(), told(seconds=30), told(minutes=2)] == [[], [], []]

    [opening] = told(minutes=10)
    assert "Leads: “crm” has not answered for 12 minutes, and retries are used up; records in the queue: 4." in opening
    assert "Orders: “crm”" in opening
    assert TOKEN not in opening
    assert "private-value" not in opening
    assert told(hours=3) == []

    crm.recover()
    for slug in ("leads", "orders"):
        sluice.command("queue", "reprocess", slug)
    assert [told(), told(minutes=29)] == [[], []]
    [closing] = told(minutes=1)
    assert "Resolved: " in closing
    assert "Leads: the queue is empty." in closing
    assert told(hours=1) == []


@pytest.mark.parametrize(("cancelled", "advice"), [(False, "sends them by itself"), (True, "reprocess the queue")])
def test_an_outage_asks_for_reprocessing_only_if_sluice_will_not_do_it(sluice, crm, told, cancelled, advice):
    sluice.load(FORM, DEAL, crm=crm, auto_reprocess=True)
    crm.before = lambda call: Answer(503)
    sluice.post({"id": 1})
    told(), told(seconds=30), told(minutes=2), told(minutes=10)
    if cancelled:
        sluice.command("cancel_funnel", "leads")
    told(minutes=1)
    assert [advice in line.todo for line in letters.wordings(Incident.objects.get())] == [True]


def test_the_closing_mail_says_what_is_still_in_the_queue(sluice, told):
    sluice.load(FORM, CLEAN)
    sluice.post(leads(15, 5))
    told()
    assert "Leads: records still in the queue: 5." in told(minutes=30)[0]


def test_the_daily_mail_keeps_duplicates_out_of_the_money_and_counts_what_is_parked(sluice, mailbox, told):
    sluice.load(FORM, step(SAVE, delay="3d"), amount_field="n")
    for _ in range(3):
        sluice.post({"id": 1, "n": 70})
    told(), told(days=1)
    for words in ("Arrived: 1 (amount 70)", "Duplicates, not counted above: 2", "Waiting for their time: 1"):
        assert words in text_of(mailbox.mails[0])
    assert "Tokens" not in text_of(mailbox.mails[0])


def test_three_runs_in_a_row_that_get_nothing_through(sluice, crm, told):
    sluice.load(FORM, DEAL, crm=crm)
    crm.fail(503)
    for number, expected in enumerate([0, 0, 1]):
        sluice.post({"id": number})
        assert len(sent := told(seconds=1)) == expected
    assert "has taken nothing from “deal”" in sent[0]


def test_three_failed_runs_in_a_row(sluice, told):
    sluice.load(step(UPLOAD, {"path": "gone.csv"}), SAVE, schedule={"at": "08:00", "every_minutes": 10})
    assert [told(minutes=10), told(minutes=10)] == [[], []]
    assert "gone.csv" in told(minutes=10)[0]
    # The source is also unread by now, which is the same trouble.
    assert told(hours=2) == []


@pytest.mark.parametrize(("status", "words"), [(401, "refused our credentials"), (500, "may or may not")])
def test_refused_credentials_and_an_unknown_outcome_are_told_at_once(sluice, crm, told, status, words):
    sluice.load(FORM, PING, crm=crm)
    crm.fail(status)
    sluice.post({"id": 1})
    assert words in told()[0]


@pytest.mark.parametrize(
    ("good", "bad", "words"),
    [(299, 1, None), (16, 4, None), (9, 10, None), (290, 10, None), (15, 5, "5 of 20"), (289, 11, "in the queue: 11")],
)
def test_failure_rate_and_queue_size(sluice, told, good, bad, words):
    sluice.load(FORM, CLEAN)
    sluice.post(leads(good, bad))
    assert [words in text for text in told()] == ([True] if words else [])


def test_thresholds_come_from_the_passport(sluice, told):
    sluice.load(FORM, CLEAN, alerts={"queue_size": 0})
    sluice.post(leads(0, 1))
    assert len(told()) == 1


def test_one_failure_waits_for_the_daily_mail_and_is_an_alert_when_a_day_old(sluice, clock, mailbox, told):
    sluice.load(FORM, step(CLEAN, tokens_per_record=100), SAVE, name="<b>Leads</b>", amount_field="n", token_price=2)
    sluice.post(leads(5, 1))
    assert [told(), told(hours=23, minutes=29), mailbox.mails] == [[], [], []]

    assert [told(minutes=1), told(minutes=1)] == [[], []]
    [daily] = mailbox.mails
    assert daily["Subject"].strip() == "Sluice daily, 2027-03-01: 6 arrived, 5 delivered, 1 in the queue"
    for words in ("Delivered: 5 (amount 5)", "The day balances", "1 × n: … is not a number", "Tokens: 500, cost 1.00"):
        assert words in text_of(daily)
    assert "&lt;b&gt;Leads" in text_of(daily, "html")

    assert "has waited for 1 day" in told(minutes=29)[0]
    told(days=1)
    assert "Still open" in text_of(mailbox.mails[-1])


@pytest.mark.parametrize("how", ["paused", "switched off"])
def test_a_forgotten_pause_or_switch_is_noticed_after_the_slot(sluice, told, how):
    sluice.load(UPLOAD, SAVE, schedule={"at": "09:00"})
    if how == "paused":
        sluice.command("pause_funnel", "leads")
    else:
        sluice.load(UPLOAD, SAVE, schedule={"at": "09:00", "enabled": False})
    assert told(minutes=90) == []
    assert "since the slot of 2027-03-01 09:00" in told(minutes=1)[0]
    assert told(hours=5) == []


def test_a_schedule_that_runs_or_was_never_on_is_quiet(sluice, told):
    sluice.load(UPLOAD, SAVE, schedule={"at": "09:00"})
    sluice.load(FORM, SAVE, slug="hooked", schedule={"at": "09:00"})
    sluice.load(UPLOAD, SAVE, slug="draft", schedule={"at": "09:00", "enabled": False})
    assert [told(minutes=30), told(hours=3), told(hours=21), told(hours=3)] == [[], [], [], []]


def test_a_pause_is_told_after_four_hours_unless_it_has_an_end(sluice, told):
    sluice.load(FORM, SAVE)
    sluice.load(UPLOAD, SAVE, slug="planned", schedule={"at": "09:00"})
    sluice.command("pause_funnel", "leads")
    sluice.command("pause_funnel", "planned", "--until", "2027-03-01 20:00")
    assert told(hours=3, minutes=59) == []
    assert "Leads: It has been paused for 4 hours." in told(minutes=1)[0]
    assert told(hours=9) == []


def test_a_skipped_daily_slot_is_told(sluice, clock, mailbox):
    sluice.load(UPLOAD, SAVE, schedule={"at": "09:00"})
    sluice.command("run_funnel", "leads")
    clock.set("2027-03-01 09:00")
    sluice.drain()
    assert "Slots skipped in a row" in text_of(mailbox.alerts[0])


def test_no_record_for_working_hours_does_not_count_the_weekend(sluice, clock, told):
    clock.set("2027-03-05 17:00")
    sluice.load(FORM, SAVE, alerts={"silent_hours": 3})
    assert told(days=2, hours=17, minutes=59) == []
    assert "No record has arrived" in told(minutes=1)[0]


def test_packets_left_at_an_auto_step_for_an_hour(sluice, told):
    sluice.load(FORM, step(LABEL, run_size=1))
    sluice.post(leads(25, 0))
    assert [told(), told(minutes=59)] == [[], []]
    assert "Records left at “label” for 1 hour: 5." in told(minutes=1)[0]


def test_packets_left_at_a_manual_step_for_a_working_day(sluice, clock, told):
    clock.set("2027-03-05 15:00")
    sluice.load(FORM, step(SAVE, mode="manual"))
    sluice.post({"id": 1})
    assert [told(), told(days=2, hours=23, minutes=59)] == [[], []]
    assert "waited for approval" in told(minutes=1)[0]


def test_a_day_that_does_not_balance(sluice, told):
    sluice.load(FORM, SAVE)
    sluice.post({"id": 1})
    told()
    Packet.objects.filter(processor__name="save").delete()
    assert "2027-03-01 does not balance; records lost: 1" in told(hours=16)[0]


@pytest.fixture
def trouble(sluice, crm):
    UserFactory(username="deputy")
    sluice.load(FORM, PING, crm=crm, deputy="deputy")
    crm.fail(500)
    sluice.post({"id": 1})


def readers(texts):
    return [text.split()[1] for text in texts]


def test_the_deputy_is_told_after_four_hours_with_no_acknowledgement(trouble, told):
    assert [readers(told()), told(hours=3, minutes=59)] == [["admin@example.com"], []]
    assert [readers(told(minutes=1)), told(hours=4)] == [["deputy@example.com"], []]


def test_an_acknowledged_alert_goes_no_further(trouble, told, admin):
    told()
    incidents.acknowledge(Incident.objects.all(), admin)
    assert told(hours=5) == []


def test_the_deputy_is_told_at_once_while_the_owner_is_away(trouble, told, admin):
    Contact.objects.create(user=admin, away_from=date(2027, 2, 20), away_until=date(2027, 3, 1))
    assert [readers(told()), readers(told(days=1))] == [["deputy@example.com"], ["admin@example.com"]]


def test_a_mail_outage_delays_an_alert_and_loses_none(trouble, told, mailbox):
    mailbox.stop()
    assert [told(), told(minutes=30)] == [[], []]
    mailbox.start()
    assert [len(told(minutes=1)), len(told(minutes=1))] == [1, 0]


def test_alerts_also_go_to_telegram_and_each_tick_pings_the_heartbeat(trouble, told, admin, settings):
    Contact.objects.create(user=admin, telegram_chat_id="42")
    with FakeServer(lambda call: Answer(200, {"ok": True})) as outside:
        settings.SLUICE_TELEGRAM_TOKEN, settings.SLUICE_TELEGRAM_URL = "123:abc", outside.url
        settings.SLUICE_HEARTBEAT_URL = f"{outside.url}/alive"
        told(), told(minutes=1)
    assert [call.path for call in outside.calls] == ["/bot123:abc/sendMessage", "/alive", "/alive"]
    assert outside.calls[0].json["chat_id"] == "42"


def test_silent_workers_show_in_health_and_the_admin_and_are_mailed_after_ten_minutes(
    sluice, clock, mailbox, client, admin
):
    sluice.load(FORM, SAVE)
    client.force_login(admin)
    assert client.get("/health").status_code == 503
    sluice.drain()
    assert (client.get("/health").status_code, "silent for" in client.get("/admin/").text) == (200, False)

    clock.advance(minutes=9)
    Watchdog().look()
    assert client.get("/health").json() == {"database": "ok", "tick": "silent", "workers": "silent"}
    assert ("silent for" in client.get("/admin/").text, mailbox.alerts) == (True, [])
    for _ in range(2):
        clock.advance(minutes=1)
        Watchdog().look()
    assert ["stopped for 10 minutes" in text_of(mail) for mail in mailbox.alerts] == [True]


def test_a_database_that_is_down_is_mailed_once_without_the_outbox(sluice, clock, mailbox, client, monkeypatch):
    def down():
        raise OperationalError

    watchdog = Watchdog()
    watchdog.look()
    monkeypatch.setattr("reliability.health.heartbeats", down)
    assert client.get("/health").json() == {"database": "down"}
    for minutes, expected in ((0, 0), (9, 0), (1, 1), (10, 1)):
        clock.advance(minutes=minutes)
        watchdog.look()
        assert len(mailbox.mails) == expected
