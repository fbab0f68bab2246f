import re
from base64 import b32decode

import pytest
from django.contrib.auth.models import Group
from django.test import Client
from django_otp.oath import totp

from tests.factories import UserFactory

CODE_PAGE, OWN_PAGE, ADMINS_PAGE = "/admin/login/code/", "/admin/two-steps/", "/admin/signing-in/"


@pytest.fixture
def olga(sluice, clock):
    user = UserFactory(username="olga")
    user.groups.set(Group.objects.filter(name="Operator"))
    return user


def log_in(name="olga", password="password"):
    browser = Client()
    browser.answer = browser.post("/admin/login/", {"username": name, "password": password, "next": "/admin/"})
    return browser


def is_in(browser):
    return browser.get("/admin/api-tokens/").status_code == 200


def lock_out(name="olga"):
    assert [log_in(name, "wrong").answer.status_code for _try in range(5)][-1] == 429


class Phone:
    """Sets itself up from the page, as a person would."""

    def __init__(self, browser, clock, page=OWN_PAGE):
        self.clock = clock
        self.key = b32decode(re.search('app-key">(.*?)<', browser.get(page).text)[1].replace(" ", ""))
        shown = browser.post(page, {"code": self.next_code()}, follow=True).text
        self.recovery = re.search("<pre>(.*?)</pre>", shown, re.DOTALL)[1].split()
        browser.post(OWN_PAGE, {"verb": "saved"})

    def next_code(self):
        self.clock.advance(seconds=30)
        return f"{totp(self.key):06}"
