import pytest
from django.contrib.auth.models import Permission
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from funnels.models import Packet, Permit
from reliability.alerts import findings
from tests.driver import FORM, LABEL, SAVE, step
from tests.factories import UserFactory


@pytest.fixture
def url(sluice):
    funnel = sluice.load(FORM, step(LABEL, mode="manual"), SAVE)
    arrive(sluice, 1, 2, 3)
    return f"{reverse('admin:funnels_approvals')}?processor={funnel.processors.get(name='label').pk}"


def arrive(sluice, *numbers):
    sluice.post([{"id": number} for number in numbers])
    sluice.drain()


def shown(web, url):
    context = web.get(url).context
    return {"last": context["here"]["last"], "count": context["page"].paginator.count}


def test_all_leaves_out_what_came_after_the_page_was_shown(sluice, web, url):
    seen = shown(web, url)
    arrive(sluice, 4)
    web.post(url, {**seen, "verb": "approve_all"})
    sluice.drain()
    assert (len(sluice.table()), sluice.packets("label")) == (3, {"done": 3, "waiting": 1})


def test_cancelled_packets_are_apart_and_older_ones_do_not_slip_into_all(sluice, web, url):
    held = Packet.objects.filter(processor__name="label").order_by("id")
    held.filter(pk=held.last().pk).update(permit=Permit.WITHDRAWN)
    places = web.get(reverse("admin:funnels_approvals")).context["places"]
    assert [(place["permit"], place["count"]) for place in places] == [(Permit.HELD, 2), (Permit.WITHDRAWN, 1)]
    seen = shown(web, places[1]["url"])
    held.update(permit=Permit.WITHDRAWN)
    assert "More records wait" in web.post(places[1]["url"], {**seen, "verb": "approve_all"}).text
    assert not held.filter(permit=Permit.RELEASED)


def test_rejecting_needs_a_reason(sluice, web, url):
    form = {**shown(web, url), "verb": "reject"}
    form["ticked"] = form["last"]
    assert "Give a reason" in web.post(url, form).text
    web.post(url, {**form, "reason": "Spam"})
    assert sluice.balance() == {"received": 3, "in_flight": 2, "dismissed": 1}


def test_seeing_and_acting_are_separate_rights(client, url):
    client.force_login(user := UserFactory(is_staff=True))
    assert client.get(url).status_code == 403
    user.user_permissions.add(Permission.objects.get(codename="view_packet"))
    assert client.post(url, {**shown(client, url), "verb": "approve_all"}).status_code == 403


def test_the_table_is_paged_with_the_same_number_of_queries(sluice, web, url):
    web.get(url)
    with CaptureQueriesContext(connection) as queries:
        web.get(url)
    few = len(queries)
    arrive(sluice, *range(4, 61))
    with CaptureQueriesContext(connection) as queries:
        rows = web.get(url + "&page=2").context["rows"]
    assert (len(rows), len(queries)) == (10, few)


def test_the_alert_leads_here(url):
    assert findings.link(findings.WORDING["approval"][2], {"funnel": 1, "processor": url.rpartition("=")[2]}).endswith(
        url
    )


def test_an_object_gets_columns_and_empty_ones_are_left_out(sluice, web, url):
    sluice.post({"id": 4, "company": {"name": "Acme", "phone": None}, "reason": "It fits."})
    sluice.drain()
    context = web.get(url).context
    assert context["columns"] == ["id", "reason", "company.name"]
    assert context["rows"][-1]["cells"] == ["4", "It fits.", "Acme"]
