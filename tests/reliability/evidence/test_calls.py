import json

import pytest

from reliability.evidence import calls, masking
from reliability.models import Attempt
from tests.driver import DEAL, FORM, PING, UPLOAD, step
from tests.fakes.crm import TOKEN
from tests.fakes.server import Answer


def send(sluice, crm, *processors, **body):
    sluice.load(FORM, *processors, crm=crm)
    sluice.post({"id": 1, **body})
    sluice.drain()


def test_an_upsert_shows_its_search_its_create_and_its_update(sluice, crm, steps):
    send(sluice, crm, DEAL, name="Анна", external_id="1")
    sluice.post({"id": 1, "name": "Аня", "external_id": "1"})
    sluice.drain()
    find, create, update = (call for revision in (0, 1) for call in steps(revision=revision)["deal"]["calls"])
    assert [(each["purpose"], each["request"], each["status"]) for each in (find, create, update)] == [
        ("find", "GET /deals?external_id=1", 200),
        ("create", "POST /deals", 201),
        ("update", "PATCH /deals/1", 200),
    ]
    assert ("Анна" in create["sent"], "Анна" in create["reply"], create["remote_id"]) == (True, True, "1")
    assert "Create POST /deals\n          → {" in sluice.command("trace", "leads", 1)


def test_failed_attempts_and_reading_steps_are_kept_too(sluice, crm, clock, steps):
    crm.fail(503)
    send(sluice, crm, step(PING, {"method": "GET", "path": "/deals"}))
    crm.recover()
    clock.advance(minutes=1)
    sluice.drain()
    failed, passed = steps()["ping"]["calls"]
    assert (failed["status"], json.loads(failed["reply"])) == (503, {"error": "failing on purpose"})
    assert (passed["purpose"], json.loads(passed["reply"])) == ("read", {"items": []})


def test_a_mail_shows_the_letter(sluice, mailbox, steps):
    config = {"to": "ann@example.com", "subject": "Lead {{ id }}", "body": "Hello"}
    send(sluice, None, {"name": "mail", "kind": "email", "config": config})
    [call] = steps()["mail"]["calls"]
    assert (json.loads(call["sent"])["subject"], call["remote_id"][0]) == ("Lead 1", "<")


def test_no_secret_is_kept_even_if_the_reply_echoes_it(sluice, crm, steps):
    crm.after = lambda call: Answer(200, {"seen": [*call.headers.values(), call.query], "access_token": "fresh-one"})
    config = {"path": "/events?api_key=typed-in-path", "headers": {"X-Api-Key": "typed-in-header"}}
    send(sluice, crm, step(PING, config), password="hunter22")
    [call] = steps()["ping"]["calls"]
    assert call["request"] == "POST /events?api_key=***"
    kept = json.dumps(call)
    assert [each for each in (TOKEN, "typed-in", "fresh-one", "hunter22") if each in kept] == []


def test_a_long_call_is_cut_and_never_inside_a_secret(sluice, crm, steps):
    send(sluice, crm, PING, text="x" * (masking.LONGEST - 24) + TOKEN + "y" * 100_000)
    [call] = steps()["ping"]["calls"]
    assert (len(call["sent"]), TOKEN[:4] in call["sent"], call["sent"][-1]) == (masking.LONGEST + 1, False, "…")


@pytest.mark.parametrize(
    ("content", "content_type", "kept"),
    [
        (b"name=%D0%90%D0%BD%D1%8F+K&token=abc", "application/x-www-form-urlencoded", "name=Аня K&token=***"),
        (rb'{"a":"\u0410\u043d\u044f a\/b-key","total_tokens":5}', "", '{"a":"Аня ***","total_tokens":5}'),
        (b"<w:Password Type='x'>abc</w:Password>", "text/xml", "<w:Password Type='x'>***</w:Password>"),
        ("Аня".encode("cp1251"), "text/plain; charset=cp1251", "Аня"),
        (b"%PDF\x00\x01", "application/pdf", "Not text: 6 bytes."),
    ],
)
def test_a_body_is_kept_as_a_person_can_read_it(content, content_type, kept):
    charset = content_type.partition("charset=")[2]
    assert calls._body(content, content_type, charset, masking.Masker(["a/b-key"])) == kept


def test_a_shared_call_shows_each_record_only_its_own_share(sluice, crm, steps):
    sluice.load(UPLOAD, step(PING, {"part_size": 10}), crm=crm)
    sluice.write_csv(3)
    sluice.run()
    [call] = steps("2")["ping"]["calls"]
    assert (call["records"], call["status"], json.loads(call["reply"])) == (3, 200, {"ok": True})
    assert ("Lead 2" in call["sent"], "Lead 1" in call["sent"]) == (True, False)


def test_a_packet_keeps_only_its_last_tries(sluice, crm, clock, monkeypatch):
    monkeypatch.setattr(calls, "ERRORS_KEPT", 2)
    crm.fail(429, **{"Retry-After": "30"})
    send(sluice, crm, PING)
    for _try in range(3):
        clock.advance(minutes=1)
        sluice.drain()
    assert Attempt.objects.count() == 2


def test_forget_and_retention_remove_calls(sluice, crm, clock):
    send(sluice, crm, PING, mail="ann@example.com")
    sluice.post({"id": 2})
    sluice.drain()
    crm.after = lambda call: Answer(200, {"like": "ann@example.com"})
    sluice.post({"id": 3})
    sluice.drain()
    sluice.command("forget", "ann@example.com", "--yes")
    assert list(Attempt.objects.values_list("record__key", flat=True)) == ["2"]
    clock.advance(days=32)
    sluice.command("prune")
    assert not Attempt.objects.exists()


def test_a_log_that_fails_does_not_fail_the_send(sluice, crm, monkeypatch, caplog):
    monkeypatch.setattr(calls, "_told", None)
    send(sluice, crm, PING)
    assert (sluice.packets("ping"), "could not be logged" in caplog.text) == ({"done": 1}, True)
    caplog.clear()
