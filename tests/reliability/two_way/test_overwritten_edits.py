"""An edit that loses to the other side's counts as delivered, so a person has to be shown it."""

from django.urls import reverse

from reliability.alerts import daily
from reliability.models import Message
from tests.reliability.two_way.pair import ANN


def test_an_overwritten_edit_is_listed_and_counted_in_the_daily_mail(pair, clock, admin_client):
    pair.start()
    for side, crm in pair.sides.items():
        crm.edit(ANN, name=side)
        pair.read(side)
    pair.write("a")
    pair.settle()

    page = admin_client.get(reverse("admin:funnels_record_changelist"), {"overwritten": "yes"})
    assert [(each.funnel.slug, each.body["name"]) for each in page.context["cl"].result_list] == [("b", "b")]

    clock.advance(days=1)
    daily.send_due()
    assert Message.objects.get().text.count("Edits that the other side overwrote, counted as delivered: 1") == 1
