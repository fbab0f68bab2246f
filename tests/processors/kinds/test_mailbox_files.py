"""No file in a mailbox is passed over because of the way in which it was sent."""

import pytest

from funnels.models import Progress, Record
from processors.contract import Arrival
from processors.kinds.mailbox import Mailbox
from processors.net.received_mail import Letter
from tests.fakes.imap import FakeImap, letter
from tests.processors.kinds.test_mailbox import load
from tests.processors.net.test_received_mail import PDF, multipart, part

NAMELESS = b"Content-Type: application/pdf\r\n\r\n%PDF-"
AS_FILE = b"Content-Type: application/octet-stream; name=old.EML\r\n\r\n"
PARTS = {
    "no name": (NAMELESS, ["attachment.pdf"]),
    "no name or type": (b"Content-Type: application/octet-stream\r\n\r\n%PDF-", ["attachment.pdf"]),
    "a table with no name": (part("a,b", "csv"), ["attachment.csv"]),
    "attached text": (part("a", more="\r\nContent-Disposition: attachment"), ["attachment.txt"]),
    "a mail as a file": (AS_FILE + PDF, ["old.EML", "a.pdf"]),
    "a logo with no name": (b"Content-Type: image/png\r\nContent-ID: <logo>\r\n\r\nPNG", []),
    "a signature": (b"Content-Type: application/pgp-signature\r\n\r\nsigned", []),
    "an invitation": (part("BEGIN:VCALENDAR", "calendar"), []),
}


@pytest.fixture
def imap():
    with FakeImap() as fake:
        yield fake


@pytest.mark.parametrize("name", PARTS)
def test_what_counts_as_a_file(name):
    content, names = PARTS[name]
    assert [file.name for file in Letter(multipart("mixed", part("Hello"), content)).attachments()] == names


def test_mails_nested_too_deep_are_queued(sluice, imap):
    load(sluice, imap)
    imap.add(AS_FILE * 6 + PDF, letter(2))
    sluice.run(status=1)
    assert (len(sluice.queue()), len(sluice.table())) == (1, 1)


def test_a_mail_whose_file_the_release_missed_is_not_sent_again(sluice, imap, monkeypatch):
    load(sluice, imap)
    imap.add(b"Message-ID: <7@example.com>\r\n" + multipart("mixed", part("Hello"), NAMELESS))
    released = {"from": "", "from_name": "", "subject": "", "date": "", "text": "Hello", "attachments": []}
    with monkeypatch.context() as patch:
        patch.setattr(Mailbox, "_whole", lambda *_: Arrival(released, "7@example.com"))
        sluice.run()
    Progress.objects.update(position={})
    sluice.run()
    assert sluice.balance() == {"received": 2, "duplicates": 1, "delivered": 1}


def test_mails_that_share_a_message_id_do_not_replace_each_other(sluice, imap):
    load(sluice, imap, {"keep_files": True})
    first, second, third = (letter(1, files={"bill.pdf": content}) for content in (b"1", b"22", b"333"))
    imap.add(first, second)
    sluice.run()
    imap.add(second, third, first)
    sluice.run()
    assert len(sluice.table()) == 3
    assert [record.revision for record in Record.objects.all()] == [1, 1, 1]
    assert Record.objects.earliest("id").key == "1@example.com"


@pytest.mark.parametrize(("pattern", "warns"), [("*.pdf", True), ("Bill*.PDF*", True), ("pdf*.csv", False)])
def test_a_pattern_for_files_with_no_rows_gets_a_warning(pattern, warns):
    assert ("Keep files" in str(Mailbox.settings_warnings({"attachments": pattern}))) == warns
