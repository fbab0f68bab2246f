import re

import pytest
from django.contrib.auth.models import User
from django.core import mail
from django.test import Client

from reliability.models import Contact, Message
from tests.config.admin.conftest import sign_in
from tests.config.admin.people.conftest import ADMINS_PAGE, Phone, is_in, lock_out, log_in
from tests.factories import UserFactory

ASK, NEW = "/admin/password_reset/", "a-new-passphrase-1"


@pytest.fixture(autouse=True)
def _mail_server(settings):
    settings.SLUICE_MAIL_IS_SAVED = False


def ask(address="olga@example.com", **headers):
    return Client().post(ASK, {"email": address}, headers=headers, follow=True)


def follow(letter):
    """Whether its link let us choose a password."""
    browser = Client()
    page = browser.get(re.search(r"/admin/reset/\S+", letter.body)[0], follow=True)
    chosen = browser.post(page.request["PATH_INFO"], {"new_password1": NEW, "new_password2": NEW})
    assert not is_in(browser)
    return chosen.status_code == 302


def test_a_mailed_link_sets_a_password_once_and_ends_the_lock_out(olga):
    elsewhere = log_in()
    lock_out()
    assert ASK in log_in().answer.text
    ask("OLGA@example.com")
    assert [follow(mail.outbox[0]), follow(mail.outbox[0])] == [True, False]
    assert [is_in(log_in(password=NEW)), is_in(elsewhere), Message.objects.count()] == [True, False, 0]


def test_the_link_is_at_the_public_address_in_the_readers_language_and_lasts_a_day(olga, settings, clock):
    settings.SLUICE_URL = "http://sluice.example.com"
    Contact.objects.create(user=olga, language="ru")
    ask(Host="localhost:81")
    assert "\nhttp://sluice.example.com/admin/reset/" in mail.outbox[0].body
    assert "Здравствуйте, olga!" in mail.outbox[0].body
    clock.advance(hours=24, seconds=1)
    assert not follow(mail.outbox[0])


def test_nobody_is_flooded_and_nobody_is_kept_from_a_link(olga, clock):
    sent = []
    for seconds in (0, 59, 60, 60, 60, 80_000, 7000):
        clock.advance(seconds=seconds)
        ask()
        sent.append(len(mail.outbox))
    assert sent == [1, 1, 2, 3, 3, 3, 4]


def test_the_page_does_not_tell_who_has_an_account(olga):
    UserFactory(username="left", is_active=False)
    UserFactory(username="outside", is_staff=False)
    pages = [ask(f"{name}@example.com").redirect_chain for name in ("olga", "olga", "left", "outside", "nobody")]
    assert (pages, [letter.to for letter in mail.outbox]) == ([[(f"{ASK}done/", 302)]] * 5, [[olga.email]])


def test_a_mail_that_failed_is_logged_and_uses_up_no_turn(olga, clock, monkeypatch, caplog):
    def refuse(letter):
        raise ConnectionRefusedError

    with monkeypatch.context() as patch:
        patch.setattr(mail.EmailMessage, "send", refuse)
        for _try in range(3):
            ask()
            clock.advance(minutes=2)
    ask()
    assert (caplog.text.count("could not be mailed"), len(mail.outbox)) == (3, 1)


def test_without_a_mail_server_the_page_says_so(olga, settings):
    settings.SLUICE_MAIL_IS_SAVED = True
    assert ["has no mail server" in page.text for page in (Client().get(ASK), ask())] == [True, True]
    assert mail.outbox == []


def test_a_reset_does_not_replace_the_second_step(olga, clock):
    Phone(log_in(), clock)
    ask()
    assert follow(mail.outbox[0])
    assert "authenticator app" in log_in(password=NEW).get("/admin/", follow=True).text


def test_an_administrator_or_a_command_unlocks_one_name(olga, client, sluice):
    sign_in(client, "Administrator")
    lock_out("admin")
    lock_out()
    page = client.get(ADMINS_PAGE).text
    assert (page.count("Locked out"), page.count('name="unlock"')) == (2, 1)
    client.post(ADMINS_PAGE, {"unlock": olga.pk})
    assert client.post(ADMINS_PAGE, {"unlock": User.objects.get(username="admin").pk}).status_code == 403
    assert [is_in(log_in()), is_in(log_in("admin"))] == [True, False]
    sluice.command("sign_in", "unlock", "admin")
    assert is_in(log_in("admin"))
    assert "no user" in sluice.command("sign_in", "unlock", "nobody", status=2)


def test_a_password_that_an_administrator_sets_ends_the_lock_out(olga, web):
    lock_out()
    olga.save()
    assert log_in().answer.status_code == 429
    web.post(f"/admin/auth/user/{olga.pk}/password/", {"password1": NEW, "password2": NEW, "usable_password": "true"})
    assert is_in(log_in(password=NEW))
