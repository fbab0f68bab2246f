"""Where a step changes an amount, the reconciliation page still has a sum to compare with the receiver's."""

from decimal import Decimal

from django.contrib.auth.models import Permission, User

from reliability.accounting import sent_sums
from tests.driver import FORM
from tests.scheduling.replay.leads import RIGHT, WRITE, WRONG, lead, totals


def page(web, funnel, **more):
    return web.get("/admin/reliability/dailyreport/", {"funnel__id__exact": funnel.pk, **more}).text


def send(sluice, crm, mapping, **passport):
    funnel = sluice.load(FORM, mapping, WRITE, crm=crm, **passport)
    sluice.post([lead(1), lead("<b>", 25.5)])
    sluice.drain()
    return funnel


def test_after_a_replay_the_sum_is_the_receivers_and_edited_keys_are_named(sluice, crm, web):
    send(sluice, crm, WRONG, amount_field="price")
    funnel = sluice.load(FORM, RIGHT, WRITE, crm=crm, amount_field="price")
    sluice.json("replay", "leads", "--from", "map", "--reason", "The discount")
    sluice.drain()
    assert sum(totals(crm).values()) == 164.5
    text = page(web, funnel)
    assert all(words in text for words in ("164.50", "These amounts are as the records arrived"))
    assert not any(words in text for words in ("counted here as they were sent", "add up to 0"))

    [deal] = [each for each in crm.deals.values() if each["external_id"] == "<b>"]
    deal["total"] = 1
    sluice.json("reconcile", "leads", "--read-back", status=1)
    sluice.command("queue", "accept", "leads", "--id", sluice.queue()[0]["id"])
    assert all(words in page(web, funnel) for words in ("164.50", "as they were sent: 1.", ">&lt;b&gt;</a>"))


def test_only_fields_that_always_hold_a_number_are_added_up():
    sums = sent_sums.Sums()
    others = {"ID": 7, "owner_id": 3, "phone": "+79000000001", "won": True, "lines": [1]}
    sums.add({"deal": {"paid": "10.50"}, "tax": None, "note": "5", **others})
    sums.add({"deal": {"paid": 0.1}, "tax": 2, "note": "five", **others})
    assert sums.rows == [("deal.paid", 2, Decimal("10.6")), ("tax", 1, 2)]


def test_a_large_day_is_added_up_only_when_asked(sluice, crm, web, monkeypatch):
    funnel = send(sluice, crm, RIGHT)
    monkeypatch.setattr("reliability.accounting.large_days.AT_ONCE", 1)
    assert "164.50" not in page(web, funnel)
    assert "164.50" in page(web, funnel, afresh=1)


def test_the_sums_need_the_right_to_see_records(sluice, crm, client):
    funnel, user = send(sluice, crm, RIGHT), User.objects.create_user("olga", is_staff=True)
    user.user_permissions.add(Permission.objects.get(codename="view_dailyreport"))
    client.force_login(user)
    text = page(client, funnel)
    assert ("The full balance" in text, "164.50" in text) == (True, False)


def test_an_amount_field_that_the_source_does_not_give_is_pointed_out(sluice, crm, web):
    assert "amounts add up to 0" in page(web, send(sluice, crm, RIGHT, amount_field="total"))
