import re

import pytest
from django.urls import reverse
from django.utils import translation

from funnels.models import Record
from tests.driver import DEAL, FORM, PING, SAVE, step


def heading(client, record):
    """All that stands above the trace."""
    text = client.get(reverse("admin:funnels_record_change", args=[record.pk]), HTTP_ACCEPT_LANGUAGE="en").text
    return text[text.index('class="sheet"') : text.index("<h2>Trace")]


def test_a_diverted_record_is_headed_by_its_failure(sluice, crm, admin, client):
    sluice.load(FORM, PING, step(SAVE, after="ping.failure"), crm=crm)
    crm.fail(400)
    sluice.post({"id": 1, "name": "<b>Ann"})
    sluice.drain()
    client.force_login(admin)
    top = heading(client, Record.objects.get())
    assert "Delivered" not in top
    assert re.findall(r'class="callout (\w+)"><b>ping:</b> Failed, and took', top) == ["warn"]
    assert "<b>Ann" not in client.get(reverse("admin:funnels_record_change", args=[Record.objects.get().pk])).text


@pytest.mark.parametrize(("receiver", "language"), [(DEAL, "en"), (SAVE, "ru")])
def test_a_superseded_record_is_not_called_delivered(sluice, crm, admin, client, receiver, language):
    sluice.load(step(FORM, {"version": "{{ version }}"}), receiver, crm=crm)
    for version in (2, 1):
        sluice.post({"id": 1, "version": version, "external_id": "1"})
        with translation.override(language):
            sluice.drain()
    client.force_login(admin)
    newer, older = Record.objects.order_by("id")
    top = heading(client, older)
    assert ("Delivered" in top, "Superseded" in top, "has a newer revision" in top) == (False, True, True)
    assert "Delivered" in heading(client, newer)
    revisions = sluice.json("trace", "leads", 1)["revisions"]
    assert [(each["outcome"], each["superseded"]) for each in revisions] == [("delivered", False), ("delivered", True)]
    assert sluice.command("trace", "leads", 1).count(": Superseded\n") == 1
