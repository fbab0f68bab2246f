import pytest
from cryptography.fernet import Fernet
from django.contrib.admin.models import LogEntry
from django.contrib.sessions.models import Session
from django.test import Client

from config.models import ApiToken
from config.people import two_steps
from config.people.models import Authenticator
from processors.models import Notice
from tests.config.admin.conftest import sign_in
from tests.config.admin.people.conftest import ADMINS_PAGE, CODE_PAGE, OWN_PAGE, Phone, is_in, log_in


@pytest.fixture
def phone(olga, clock):
    return Phone(log_in(), clock)


def with_code(code):
    browser = log_in()
    browser.answer = browser.post(CODE_PAGE, {"code": code}, follow=True)
    return browser


def test_an_app_is_stored_only_with_its_code_and_shuts_out_other_browsers(olga, clock):
    here, elsewhere = log_in(), log_in()
    here.get(OWN_PAGE)
    assert "does not fit" in here.post(OWN_PAGE, {"code": "١٢٣٤٥٦"}).text
    assert is_in(elsewhere)
    phone = Phone(here, clock)
    assert [is_in(here), is_in(elsewhere)] == [True, False]
    stored = str([*Authenticator.objects.values(), *(each.get_decoded() for each in Session.objects.all())])
    assert not [each for each in (phone.key.hex(), *phone.recovery) if each in stored + here.get(OWN_PAGE).text]


def test_the_qr_code_holds_the_key_as_apps_expect_it(olga):
    expected = "otpauth://totp/Sluice:olga@127.0.0.1?secret=JBSWY3DPEHPK3PXP&issuer=Sluice"
    assert two_steps.address(olga, "48656c6c6f21deadbeef") == expected


@pytest.mark.parametrize(("asked", "reached"), [("/admin/funnels/run/",) * 2, ("https://example.com/", "/admin/")])
def test_a_code_leads_on_to_the_page_that_was_asked_for(phone, olga, asked, reached):
    Notice.objects.create(user=olga, level="info", text="A new lead")
    browser = log_in()
    page = browser.get("/admin/login/", {"next": asked}, follow=True)
    assert "A new lead" not in page.text
    assert browser.post(page.redirect_chain[-1][0], {"code": phone.next_code()}).url == reached
    assert "A new lead" in browser.get(reached).text


def test_no_code_works_twice(phone, clock):
    for code in (phone.next_code(), phone.recovery[0].upper()):
        assert [is_in(with_code(code)), is_in(with_code(code))] == [True, False]
        clock.advance(seconds=2)
    assert "recovery code. Left: 8" in with_code(phone.recovery[1]).answer.text


def test_wrong_codes_pause_ever_longer_until_unlocked(phone, olga, clock, sluice, web):
    for _try in range(8):
        clock.advance(minutes=5)
        with_code("0")
    olga.set_password("password")
    olga.save()
    assert "Try again in 98 s" in with_code(phone.next_code()).answer.text
    assert "Locked out" in web.get(ADMINS_PAGE).text
    sluice.command("sign_in", "unlock", "olga")
    assert is_in(with_code(phone.next_code()))


def test_someone_without_their_phone_can_go_back_to_the_password(phone):
    browser = log_in()
    assert 'name="password"' in browser.post(CODE_PAGE, {"leave": 1}, follow=True).text


def test_changes_take_a_code(phone, clock):
    browser = with_code(phone.next_code())
    for verb in ("new_codes", "turn_off"):
        assert "This code is wrong" in browser.post(OWN_PAGE, {"verb": verb, "code": "0"}).text
        clock.advance(seconds=5)
    assert "<pre>" in browser.post(OWN_PAGE, {"verb": "new_codes", "code": phone.next_code()}, follow=True).text
    browser.post(OWN_PAGE, {"verb": "saved"})
    assert not is_in(with_code(phone.recovery[0]))
    browser.post(OWN_PAGE, {"verb": "turn_off", "code": phone.next_code()})
    assert is_in(log_in())


def test_once_it_is_required_nobody_gets_past_without_an_app_but_tokens_work(olga, web, clock):
    browser, token = log_in(), ApiToken.issue(olga)
    web.post(ADMINS_PAGE, {"required": "yes"})
    assert [is_in(browser), is_in(web)] == [False, False]
    assert Client().get("/api/v1/funnels", headers={"Authorization": f"Bearer {token}"}).status_code == 200
    phone = Phone(browser, clock, CODE_PAGE)
    assert is_in(browser)
    page = browser.post(OWN_PAGE, {"verb": "turn_off", "code": phone.next_code()}, follow=True)
    assert ("An administrator requires it" in page.text, is_in(browser)) == (True, False)
    Phone(web, clock, CODE_PAGE)
    web.post(ADMINS_PAGE, {"required": "no"})
    assert is_in(browser)


def test_an_administrator_removes_a_lost_phone_but_not_their_own_or_a_superusers(phone, olga, admin, client):
    on_the_phone, me = with_code(phone.next_code()), sign_in(client, "Administrator")
    assert "will be signed out" in client.get(ADMINS_PAGE, {"lost": olga.pk}).text
    assert [client.post(ADMINS_PAGE, {"lost": each.pk}).status_code for each in (olga, me, admin)] == [302, 403, 403]
    assert [is_in(on_the_phone), is_in(log_in()), is_in(client)] == [False, True, True]
    assert LogEntry.objects.get().change_message == "The app of “olga” is removed."


def test_a_command_lets_the_last_administrator_back_in(sluice, clock):
    Phone(log_in("admin"), clock)
    assert "is removed" in sluice.command("sign_in", "remove-app", "admin")
    assert is_in(log_in("admin"))


def test_the_app_follows_a_new_encryption_key_and_recovery_codes_outlive_a_lost_one(phone, sluice, settings, clock):
    settings.SLUICE_ENCRYPTION_KEYS = [Fernet.generate_key().decode(), *settings.SLUICE_ENCRYPTION_KEYS]
    sluice.command("rotate_keys")
    settings.SLUICE_ENCRYPTION_KEYS = settings.SLUICE_ENCRYPTION_KEYS[:1]
    assert is_in(with_code(phone.next_code()))
    settings.SLUICE_ENCRYPTION_KEYS = [Fernet.generate_key().decode()]
    assert "no longer read" in with_code(phone.next_code()).answer.text
    clock.advance(seconds=2)
    assert is_in(with_code(phone.recovery[0]))


def test_a_backup_brings_back_the_app_and_the_requirement(phone, sluice, tmp_path):
    two_steps.require(True)
    sluice.command("backup", tmp_path / "backup.zip")
    two_steps.require(False)
    sluice.command("sign_in", "remove-app", "olga")
    sluice.command("restore", tmp_path / "backup.zip", "--force")
    assert [is_in(log_in("admin")), is_in(log_in()), is_in(with_code(phone.next_code()))] == [False, False, True]
