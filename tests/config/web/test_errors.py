import pytest
from django.db import OperationalError
from django.test import Client

from tests.config.admin.conftest import sign_in

HOME, CAME_FROM = 'href="/admin/"', "http://testserver/admin/funnels/run/"


@pytest.mark.parametrize(
    ("address", "status", "words"),
    [
        ("/admin/auth/user/", 403, "Your role does not allow this"),
        ("/admin/funnels/run/9/change/", 404, "There is no such page"),
        ("/admin/logout/", 405, "only through its button"),
        ("/nowhere", 404, "There is no such page"),
        ("/admin/funnels/run/?user__password=1", 400, "The request cannot be read"),
    ],
)
def test_an_error_page_says_what_happened_and_leads_back(db, client, address, status, words):
    sign_in(client, "Viewer")
    page = client.get(address, headers={"Referer": CAME_FROM})
    assert page.status_code == status
    assert [each for each in (words, HOME, f'href="{CAME_FROM}"') if each not in page.text] == []
    assert "example.com" not in client.get(address, headers={"Referer": "http://example.com/"}).text


def test_a_stale_form_says_to_open_the_page_again(db):
    page = Client(enforce_csrf_checks=True).post("/admin/login/", headers={"Accept-Language": "ru"})
    assert (page.status_code, "Форма устарела" in page.text, HOME in page.text) == (403, True, True)


def test_a_wrong_host_leads_to_the_public_address(client):
    page = client.get("/admin/", headers={"Host": "example.com"})
    assert (page.status_code, 'href="http://127.0.0.1:8000/admin/"' in page.text) == (400, True)


def test_the_page_for_a_fault_needs_no_database(monkeypatch):
    def down(*arguments):
        raise OperationalError

    monkeypatch.setattr("config.site.Site.has_permission", down)
    page = Client(raise_request_exception=False).get("/admin/")
    assert (page.status_code, "Sluice has met a fault" in page.text, HOME in page.text) == (500, True, True)


def test_programs_keep_their_answers(db, client):
    assert client.post("/hooks/unknown").json() == {"error": "There is no webhook at this address."}
    assert "no such address" in client.get("/api/v1/nowhere").json()["error"]
    assert "<h1>Not Found</h1>" in client.post("/hooks/a/b").text
