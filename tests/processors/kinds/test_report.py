import io

import pytest
from python_calamine import CalamineWorkbook

from reliability.delivery import by_hand
from reliability.models import IdempotencyKey
from tests.crashes import crashing
from tests.driver import FORM, LABEL, step
from tests.fakes.smtp import text_of

COLUMNS = {"Client": "{{ name }}", "Amount": "{{ amount }}"}
CONFIG = {"to": "{{ to }}", "subject": "Orders", "columns": COLUMNS, "totals": ["Amount"]}
REPORT = {"name": "report", "kind": "report", "config": CONFIG}


def order(sluice, *numbers, **fields):
    sluice.post([{"id": n, "to": "ann@example.com", "name": f"Client {n}", "amount": n, **fields} for n in numbers])


def reports(mailbox):
    return [mail for mail in mailbox.mails if mail["Subject"].endswith("Orders")]


def test_each_recipient_gets_one_mail_with_a_table_totals_and_a_workbook(sluice, mailbox):
    sluice.load(FORM, REPORT)
    order(sluice, 1, name="=<b>Анна", amount="1 250,50")
    order(sluice, 2)
    order(sluice, 3, to="bo@example.com")
    order(sluice, 4, amount="lots")
    sluice.drain()
    ann, bo = sorted(reports(mailbox), key=lambda mail: mail["To"])
    assert ("Total Amount: 1252.50" in text_of(ann), "Client 3 | 3" in text_of(bo)) == (True, True)
    assert "<td>=&lt;b&gt;Анна</td>" in text_of(ann, "html")
    book = CalamineWorkbook.from_filelike(io.BytesIO(next(ann.iter_attachments()).get_content()))
    assert book.get_sheet_by_index(0).to_python() == [["Client", "Amount"], ["=<b>Анна", "1 250,50"], ["Client 2", 2]]
    assert "cannot be added up" in str(sluice.queue())


def test_a_long_report_is_whole_in_its_attachment(sluice, mailbox):
    sluice.load(FORM, step(REPORT, {"attachment": "csv"}))
    order(sluice, *range(1, 601))
    sluice.drain()
    [mail] = reports(mailbox)
    assert "first 200 of 600" in text_of(mail)
    assert len(next(mail.iter_attachments()).get_content().splitlines()) == 601


def test_a_late_record_is_not_called_delivered_and_can_follow(sluice, clock, mailbox):
    sluice.load(step(FORM, {"repeats": "always"}), REPORT)
    order(sluice, 1)
    sluice.drain()
    order(sluice, 1, 2)
    sluice.drain()
    run = sluice.runs("report")[-1]
    assert (len(reports(mailbox)), len(sluice.queue()), run["already_sent"]) == (1, 1, 1)
    assert "were not in it" in run["warning"]
    assert "not in the report" in sluice.command("trace", "leads", "2")
    by_hand.release_keys(IdempotencyKey.objects.all(), None)
    sluice.command("queue", "reprocess", "leads")
    sluice.drain()
    assert "Total Amount: 2" in text_of(reports(mailbox)[1])


def test_a_newcomer_joins_the_rows_that_wait_for_a_retry(sluice, clock, mailbox):
    sluice.load(FORM, REPORT)
    mailbox.refusal = "451 later"
    order(sluice, 1, 2)
    sluice.drain()
    mailbox.refusal = None
    order(sluice, 4)
    sluice.drain()
    assert ["Total Amount: 7" in text_of(mail) for mail in reports(mailbox)] == [True]
    assert sluice.balance() == {"received": 3, "delivered": 3}


@pytest.mark.parametrize(("point", "queued"), [("after the call", ["unknown"] * 2), ("before settling", [])])
def test_a_crash_sends_no_second_report(sluice, clock, mailbox, point, queued):
    sluice.load(FORM, REPORT)
    order(sluice, 1, 2)
    with crashing(point, survive=int(point == "before settling")):
        sluice.drain()
    clock.advance(hours=1)
    sluice.drain()
    assert (len(reports(mailbox)), [entry["failure"] for entry in sluice.queue()]) == (1, queued)


MAIL = {"name": "report", "kind": "email", "config": {"to": "{{ to }}", "subject": "Orders", "body": "Hi"}}


@pytest.mark.parametrize("base", [REPORT, step(MAIL, {"once_per": "week"})])
def test_a_test_address_takes_the_mail_and_spares_the_once_key(sluice, clock, mailbox, base):
    for number, config in enumerate([{"test_to": "me@example.com"}, {}]):
        sluice.load(FORM, step(base, config))
        order(sluice, number)
        sluice.drain()
    test, real = reports(mailbox)
    assert (test["To"], test["Subject"], real["To"]) == ("me@example.com", "[Test] Orders", "ann@example.com")
    assert "would go to ann@example.com" in text_of(test)


def test_an_edited_mail_can_be_tested_again(sluice, clock, mailbox):
    for text in ("Draft", "Draft", "Final"):
        sluice.load(step(FORM, {"repeats": "always"}), step(REPORT, {"test_to": "me@example.com", "body": text}))
        order(sluice, 1)
        sluice.drain()
    assert ["Final" in text_of(mail) for mail in reports(mailbox)] == [False, True]


def test_a_record_that_came_again_or_by_two_paths_is_one_row(sluice, mailbox):
    sluice.load(FORM, LABEL, step(REPORT, mode="manual", after=["form", "label"]))
    order(sluice, 1, 2)
    order(sluice, 1, amount=10)
    sluice.drain()
    sluice.run()
    assert ["Total Amount: 12" in text_of(mail) for mail in reports(mailbox)] == [True]
    revisions = sluice.json("trace", "leads", "1")["revisions"]
    assert ["Superseded" in each["steps"][-1]["explanation"] for each in revisions] == [True, False]


@pytest.mark.parametrize(("given", "name"), [("", "report-2027-W09.xlsx"), ("{{ name }}", "_._Анна_1.xlsx")])
def test_the_attachment_is_named(sluice, clock, mailbox, given, name):
    sluice.load(FORM, step(REPORT, {"file_name": given}))
    order(sluice, 1, name="../Анна\n1")
    sluice.drain()
    assert next(reports(mailbox)[0].iter_attachments()).get_filename() == name


def test_a_field_that_no_record_has_is_not_given_a_total_of_zero(sluice, mailbox):
    sluice.load(FORM, step(REPORT, {"columns": {}, "totals": ["amuont", "amount"]}))
    order(sluice, 0)
    sluice.drain()
    [mail] = reports(mailbox)
    assert "Total amuont: no record has this field." in text_of(mail)
    assert "Total amount: 0" in text_of(mail)
