import socket
import threading
import time
from contextlib import suppress

import pytest

from processors import kept_files
from tests.driver import FORM, step
from tests.fakes.smtp import text_of

MAIL = {
    "name": "mail",
    "kind": "email",
    "config": {"to": "{{ email }}", "subject": "Hi {{ name }}", "body": "{{ name }}"},
}
ANN = {"id": 1, "email": "ann@example.com", "name": "Анна"}


def send(sluice, *bodies):
    sluice.post(list(bodies))
    sluice.drain()


def to_customers(mailbox):
    return [mail for mail in mailbox.mails if mail["To"] != "admin@example.com"]


def test_record_text_stays_text_in_headers_and_html(sluice, mailbox):
    sluice.load(FORM, step(MAIL, {"body": "", "html": "<p>Dear <b>{{ name }}</b></p>"}))
    name = "<i>Анна</i>\r\nBcc: other@example.com\n.\n"
    send(sluice, {**ANN, "name": name})
    [mail] = mailbox.mails
    assert (mail["Subject"].strip(), mail["Bcc"]) == ("Hi <i>Анна</i> Bcc: other@example.com .", None)
    assert "<b>&lt;i&gt;Анна&lt;/i&gt;" in text_of(mail, "html")
    assert text_of(mail).startswith("Dear <i>Анна</i>")


@pytest.mark.parametrize("address", ["", "ann", "ann@example.com\nBcc: x@example.com y"])
def test_a_bad_address_goes_to_the_queue(sluice, mailbox, address):
    sluice.load(FORM, MAIL)
    send(sluice, {**ANN, "email": address})
    assert ([entry["failure"] for entry in sluice.queue()], mailbox.mails) == (["invalid"], [])


def test_once_per_period_goes_by_the_recipient_however_it_is_spelt(sluice, clock, mailbox):
    sluice.load(FORM, step(MAIL, {"once_per": "week"}))
    send(sluice, ANN, {**ANN, "id": 2, "email": "Ann <ANN@example.com>"}, {**ANN, "id": 3, "email": "bo@example.com"})
    assert (len(mailbox.mails), sluice.runs("mail")[0]["already_sent"]) == (2, 1)
    assert sluice.balance() == {"received": 3, "delivered": 3}
    clock.advance(days=7)
    send(sluice, {**ANN, "id": 4})
    assert len(to_customers(mailbox)) == 3


def test_a_once_key_takes_the_place_of_the_recipient(sluice, mailbox):
    sluice.load(FORM, step(MAIL, {"once_per": "ever", "once_key": "{{ name }}"}))
    send(sluice, ANN, {**ANN, "id": 2, "email": "other@example.com"}, {**ANN, "id": 3, "name": "Bo"})
    assert sorted(mail["Subject"] for mail in mailbox.mails) == ["Hi Bo", "Hi Анна"]


@pytest.mark.parametrize(("reply", "state"), [("451 try later", "parked"), ("550 no such user", "queued")])
def test_a_refusal_is_retried_only_if_it_is_temporary(sluice, mailbox, reply, state):
    sluice.load(FORM, MAIL)
    mailbox.refusal = reply
    send(sluice, ANN)
    assert sluice.packets("mail") == {state: 1}


def test_a_daily_quota_is_waited_out(sluice, clock, mailbox):
    sluice.load(FORM, MAIL)
    mailbox.refusal = "550-5.4.5 Daily user sending limit exceeded.\r\n550 5.4.5 gsmtp"
    send(sluice, ANN)
    for _try in range(4):
        clock.advance(hours=5)
        sluice.drain()
    mailbox.refusal = None
    clock.advance(hours=1)
    sluice.drain()
    assert (len(to_customers(mailbox)), sluice.queue()) == (1, [])


def test_a_lost_final_reply_is_unknown_and_never_sent_again(sluice, clock, mailbox):
    sluice.load(FORM, MAIL)
    mailbox.drops_reply = True
    send(sluice, ANN)
    mailbox.drops_reply = False
    clock.advance(hours=1)
    sluice.command("queue", "reprocess", "leads")
    sluice.drain()
    assert ([entry["failure"] for entry in sluice.queue()], len(to_customers(mailbox))) == (["unknown"], 1)


def test_a_step_may_have_its_own_server_which_the_address_rule_applies_to(sluice, mailbox, settings):
    server = {
        "kind": "smtp",
        "host": "127.0.0.1",
        "port": mailbox.port,
        "security": "none",
        "sender": "shop@example.com",
    }
    sluice.load(FORM, step(MAIL, {"connection": "shop"}), connections={"shop": server})
    send(sluice, ANN)
    assert mailbox.mails[0]["From"] == "shop@example.com"

    settings.SLUICE_ALLOWED_NETWORKS = []
    send(sluice, {**ANN, "id": 2})
    assert "SLUICE_ALLOWED_NETWORKS" in sluice.runs("mail")[-1]["error"]


def test_a_refused_recipient_is_named_and_the_others_get_the_mail_once(sluice, mailbox):
    sluice.load(FORM, MAIL)
    mailbox.unknown = {"bo@example.com"}
    send(sluice, {**ANN, "email": "ann@example.com, bo@example.com, cy@example.com"})
    [entry] = sluice.queue()
    assert "refused bo@example.com" in entry["error"]
    assert to_customers(mailbox) == []
    mailbox.unknown = set()
    sluice.command("queue", "reprocess", "leads")
    sluice.drain()
    assert len(to_customers(mailbox)) == 1


def test_attachments_arrive_byte_for_byte(sluice, mailbox):
    sluice.load(FORM, step(MAIL, {"attachments": ["{{ scan }}", "{{ more }}", "{{ none }}"]}))
    files = [
        ("счёт №1.pdf", "application/pdf", bytes(range(256))),
        ("rows.csv", "text/csv", "а\nб\r".encode("cp1251")),
        ("old.eml", "message/rfc822", b"Subject: x\n\n\xff"),
    ]
    scan, *more = (kept_files.keep(*file) for file in files)
    send(sluice, {**ANN, "scan": scan, "more": more, "none": None})
    [mail] = mailbox.mails
    arrived = [(each.get_filename(), each.get_payload(decode=True)) for each in mail.iter_attachments()]
    assert arrived == [(name, content) for name, _type, content in files]


@pytest.mark.parametrize(
    ("scan", "error"), [("a.pdf", "not a kept file"), ({"name": "a", "ref": "0" * 64}, "no longer")]
)
def test_no_mail_goes_without_its_attachment(sluice, mailbox, scan, error):
    sluice.load(FORM, step(MAIL, {"attachments": ["{{ scan }}"]}))
    send(sluice, {**ANN, "scan": scan})
    assert error in sluice.queue()[0]["error"]
    assert to_customers(mailbox) == []


def test_a_server_whose_greeting_never_ends_does_not_hold_the_run(sluice):
    def drip(listener):
        with suppress(OSError), listener.accept()[0] as client:
            while True:
                client.sendall(b"220-Still here\r\n")
                time.sleep(0.1)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=drip, args=[listener], daemon=True).start()
        port = listener.getsockname()[1]
        server = {"kind": "smtp", "host": "127.0.0.1", "port": port, "security": "none", "timeout": 1}
        sluice.load(FORM, step(MAIL, {"connection": "shop"}), connections={"shop": server})
        send(sluice, ANN)
    assert sluice.packets("mail") == {"parked": 1}
