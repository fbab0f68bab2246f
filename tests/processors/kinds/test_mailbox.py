import ssl
from datetime import UTC, datetime
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from funnels.models import Record
from processors import kept_files
from processors.contract import Context
from processors.failures import Broken, CredentialsRefused, Unavailable
from processors.kinds.mailbox import Mailbox, MailboxForm
from processors.models import Connection
from processors.services.imap import Imap
from tests.driver import SAVE, step
from tests.fakes.imap import FakeImap, letter

INBOX = {"name": "inbox", "kind": "mailbox", "config": {"connection": "post"}}
ROWS = {"attachments": "leads*.csv", "key": "{{ id }}"}


@pytest.fixture
def imap():
    with FakeImap() as fake:
        yield fake


def load(sluice, imap, config=None, security="none", **changes):
    account = {"kind": "imap", "host": "127.0.0.1", "port": imap.port, "username": "ann", "password": imap.password}
    sluice.load(step(INBOX, config, **changes), SAVE, connections={"post": {**account, "security": security}})
    return Imap(Connection.objects.get())


def test_each_mail_is_read_once_and_stays_unseen(sluice, imap):
    load(sluice, imap)
    imap.add(letter(1, "Привет", {"счёт.pdf": b"%PDF-"}))
    sluice.run()
    sluice.run()
    assert Record.objects.get().body == {
        "from": "ann@example.com",
        "from_name": "Анна",
        "subject": "Заказ 1",
        "date": "2027-03-01T08:00:00+03:00",
        "text": "Привет",
        "attachments": ["счёт.pdf"],
    }
    assert (sluice.balance(), imap.seen) == ({"received": 1, "delivered": 1}, set())


def test_a_renumbered_folder_brings_no_old_revision_back(sluice, clock, imap):
    load(sluice, imap, ROWS)
    imap.add(*(letter(n, files={"leads.csv": f"id,name\n1,v{n}\n".encode()}) for n in (1, 2)))
    sluice.run()
    clock.advance(days=1)
    imap.add(letter(3, files={"leads.csv": b"id,name\n2,new\n"}))
    imap.renumber()
    sluice.run()
    assert [record.body["name"] for record in Record.objects.order_by("id")] == ["v1", "v2", "new"]


def test_a_corrupt_attachment_is_queued_and_the_rest_are_read(sluice, imap):
    load(sluice, imap, ROWS, run_size=2)
    rows = b"id,name\n1,a\n2,b\n3,c\n4,d\n5,e\n"
    imap.add(letter(1, files={"leads-1.csv": b"PK\x03\x04cut", "LEADS-2.CSV": rows, "other.csv": b"id,x\n9,y\n"}))
    sluice.command("run_funnel", "leads")
    sluice.drain()
    assert (len(sluice.table()), sluice.balance()["received"], len(sluice.queue())) == (5, 6, 1)
    assert "leads-1.csv" in str(sluice.queue())


def test_reading_goes_on_where_the_connection_dropped(sluice, clock, imap):
    load(sluice, imap)
    imap.add(letter(1), letter(2), letter(3))
    imap.drops_at = 12
    sluice.run(status=1)
    imap.drops_at = None
    clock.advance(hours=1)
    sluice.drain()
    assert sluice.balance() == {"received": 3, "delivered": 3}


def test_odd_and_oversized_mails_hold_up_nothing(sluice, imap, monkeypatch):
    monkeypatch.setattr("processors.services.imap.LARGEST_MAIL", 1000)
    load(sluice, imap)
    odd = b"From: <\r\nDate: soon\r\nMessage-ID: <\r\nContent-Type: text/html; charset=no\r\n\r\n"
    imap.add(letter(1, "long\n" * 500), odd + b"<style>p{}</style><p>Hi &amp; bye")
    sluice.run(status=1)
    assert Record.objects.latest("id").body["text"] == "Hi & bye"
    assert (len(sluice.queue()), len(sluice.table())) == (1, 1)


@pytest.mark.parametrize(("since", "count"), [("2027-03-01", 1), ("2027-03-02", 0)])
def test_since_with_a_folder_and_password_in_russian(sluice, imap, since, count):
    imap.folder, imap.password = "&BBcEMAQ6BDAENwRL-", "пароль"
    load(sluice, imap, {"folder": "Заказы", "since": since})
    imap.add(letter(1))
    sluice.run()
    assert Record.objects.count() == count


def test_the_connection_test_names_what_is_wrong(sluice, imap, settings, monkeypatch):
    service = load(sluice, imap)
    assert "let us in" in service.test()
    imap.password = "changed"
    with pytest.raises(CredentialsRefused, match=r"FAILED\] \*\*\*"):
        service.test()
    imap.silent = True
    monkeypatch.setattr("processors.services.imap.COMMAND_SECONDS", 0.05)
    with pytest.raises(Unavailable):
        service.test()
    settings.SLUICE_ALLOWED_NETWORKS = []
    with pytest.raises(Broken, match="SLUICE_ALLOWED_NETWORKS"):
        service.test()


def self_signed(path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    span = datetime(2020, 1, 1, tzinfo=UTC), datetime(2099, 1, 1, tzinfo=UTC)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *(day.replace(tzinfo=None) for day in span))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem) + secret)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


@pytest.mark.parametrize("security", ["tls", "starttls"])
def test_the_certificate_is_checked(sluice, imap, tmp_path, monkeypatch, security):
    imap.tls, imap.starttls = self_signed(tmp_path / "server.pem"), security == "starttls"
    service = load(sluice, imap, security=security)
    with pytest.raises(Broken, match="certificate"):
        service.test()
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "server.pem"))
    assert "let us in" in service.test()


def test_160_000_uids_are_listed_and_mails_share_a_page(sluice, imap):
    service = load(sluice, imap)
    imap.mails = dict.fromkeys(range(1_000_001, 1_160_001), letter(1))
    kind = Mailbox({**MailboxForm.defaults(), "attachments": "*.csv", "since": ""}, Context(service))
    assert next(kind.read({}, 500)).position["uid"] > 1_000_001


def test_rows_carry_their_file_and_one_that_is_too_large_is_queued(sluice, imap, monkeypatch):
    monkeypatch.setattr(kept_files, "LARGEST", 20)
    load(sluice, imap, {**ROWS, "keep_files": True})
    imap.add(letter(1, files={"leads.csv": b"id,name\n1,a\n", "leads-2.csv": b"id,name\n2," + b"b" * 20}))
    sluice.run(status=1)
    assert kept_files.load(Record.objects.get(key="1").meta["attachment"]).content == b"id,name\n1,a\n"
    assert "over 25 MB" in str(sluice.queue())


def test_an_encrypted_mail_is_queued_though_no_attachment_can_be_seen(sluice, imap):
    load(sluice, imap, ROWS)
    imap.add(letter(1, files={"encrypted.asc": b"sealed"}).replace(b"multipart/mixed", b"multipart/encrypted"))
    imap.add(letter(2, files={"other.pdf": b"%PDF-"}))
    sluice.run(status=1)
    assert [entry["error"] for entry in sluice.queue()] == ["The mail is encrypted, and cannot be read."]
