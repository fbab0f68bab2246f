import re

from django.test import Client

from reliability.models import Contact


def browser_in(language):
    browser = Client(headers={"Accept-Language": language})
    browser.post("/admin/login/", {"username": "admin", "password": "password"})
    return browser


def language_of(browser):
    return re.search('<html lang="(.*?)"', browser.get("/admin/", follow=True).text)[1]


def test_one_browsers_language_changes_neither_another_nor_the_mails(admin):
    english, russian, switched = browser_in("en"), browser_in("ru"), browser_in("en")
    switched.post("/admin/language/", {"language": "ru"})
    assert [language_of(each) for each in (english, russian, switched)] == ["en", "ru", "ru"]
    assert Contact.objects.get().language == ""


def test_the_language_of_mails_changes_no_page(admin):
    Contact.objects.create(user=admin, language="ru")
    assert language_of(browser_in("en")) == "en"


def test_the_switch_works_before_signing_in_and_outlasts_the_browsers_session(db, client):
    assert client.post("/admin/language/", {"language": "de"}).status_code == 400
    assert client.post("/admin/language/", {"language": "ru"}).cookies["django_language"]["max-age"]
    assert language_of(client) == "ru"
