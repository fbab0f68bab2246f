import pytest
from django.contrib.auth.models import Permission
from django.core.cache import cache
from django.db import connection
from django.test.utils import CaptureQueriesContext

from config.admin.home import finder
from funnels.models import Funnel
from reliability.accounting import overview
from tests.driver import FORM, LABEL, SAVE, step
from tests.factories import UserFactory

CLEAN = {"name": "clean", "kind": "validate", "config": {"required": ["phone"]}}


@pytest.fixture
def leads(sluice):
    sluice.load(FORM, step(CLEAN, after="form"), step(SAVE, after="clean"))
    for lead in [{"id": "a", "phone": "8 (912) 345-67-89"}, {"id": "b", "phone": "<b>a</b>"}, {"id": "c"}]:
        sluice.post(lead)
    sluice.drain()
    return Funnel.objects.get()


def found(web, **query):
    context = web.get("/admin/find/", query).context
    return [row[0].key for row in context["rows"]], context["older"]


def test_home_shows_the_day_and_what_needs_a_person(web, leads):
    page = web.get("/admin/")
    [row] = page.context["rows"]
    assert (row["arrived"], row["delivered"], row["queued"]) == (3, 2, 1)
    assert "1 entry could not be handled." in page.text


def test_a_busy_day_is_counted_after_the_page(web, leads, monkeypatch):
    cache.clear()
    monkeypatch.setattr(overview, "AT_ONCE", 2)
    assert web.get("/admin/").context["rows"][0]["delivered"] is None
    assert web.get("/admin/delivered/", {"funnel": leads.pk}).json() == {str(leads.pk): "2"}


def test_queries_do_not_grow_with_funnels(web, leads, django_assert_num_queries):
    with CaptureQueriesContext(connection) as few:
        web.get("/admin/")
    count = len(few)
    Funnel.objects.bulk_create(Funnel(slug=f"f{n}", name="F", owner=leads.owner) for n in range(20))
    with django_assert_num_queries(count):
        web.get("/admin/")


def test_a_record_is_found_by_key_first_and_by_phone(web, leads):
    assert found(web, q="a") == (["a", "b"], 0)
    assert found(web, q="+79123456789") == (["a"], 0)
    assert "<b>a" not in web.get("/admin/find/", {"q": "<b>a"}).text


@pytest.mark.parametrize(
    ("stored", "typed"),
    [
        ("8 (912) 345-67-89", "\u202a+7 912 345\u201167\u201189\u202c"),
        ("8 (912) 345-67-89", "tel:+79123456789"),
        ("8 (912) 345-67-89", "3456789"),
        ("8 912 345\u201367\u201389", "(+7) 912 3456789"),
        ("030/1234567", "+49 30 1234567"),
        ("06.12.34.56.78", "+33 6 12 34 56 78"),
    ],
)
def test_a_phone_is_found_however_it_was_typed_or_pasted(sluice, web, stored, typed):
    sluice.load(FORM, SAVE)
    sluice.post([{"id": "wanted", "phone": stored}, {"id": "other", "phone": "8 (912) 345-67-80"}])
    assert found(web, q=typed) == (["wanted"], 0)


def test_a_search_goes_on_where_it_stopped(web, leads, monkeypatch):
    monkeypatch.setattr(finder, "STRETCH", 2)
    keys, older = found(web, q="345-67")
    assert keys == []
    assert found(web, q="345-67", before=older) == (["a"], 0)


def test_people_are_shown_only_what_they_may_open(client, leads):
    user = UserFactory(is_staff=True, is_superuser=False)
    user.user_permissions.add(Permission.objects.get(codename="view_run"))
    client.force_login(user)
    text = client.get("/admin/").text
    assert "/funnels/run/" in text
    assert "/funnels/funnel/" not in text
    assert "queueentry" not in text
    assert [client.get(f"/admin/{page}/").status_code for page in ("find", "delivered")] == [403, 403]


def test_with_no_funnels_home_offers_a_start(web):
    assert "Start from an example" in web.get("/admin/").text


def test_nothing_leads_to_a_list_of_tables(web):
    assert web.get("/admin/funnels/").url == "/admin/"
    text = web.get("/admin/auth/user/").text
    assert "<h1>Users</h1>" in text
    assert 'href="/admin/auth/"' not in text


def test_a_value_that_a_step_added_is_found_when_asked_for(sluice, web):
    sluice.load(FORM, LABEL, SAVE)
    sluice.post([{"id": 7}, {"id": 8}])
    sluice.drain()
    assert found(web, q="lead 7") == ([], 0)
    assert "steps=1" in web.get("/admin/find/", {"q": "lead 7"}).text
    assert found(web, q="lead 7", steps=1) == (["7"], 0)
