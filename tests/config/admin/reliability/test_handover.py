import pytest

from config.admin.base.editor import page_of
from config.admin.reliability import handover
from funnels.models import Funnel
from tests.config.admin.conftest import sign_in
from tests.driver import SAVE, UPLOAD
from tests.factories import UserFactory


@pytest.fixture
def leaver(sluice, admin):
    person = UserFactory(username="leaver")
    UserFactory(username="heir")
    sluice.load(UPLOAD, SAVE, owner="leaver", deputy="heir")
    sluice.load(UPLOAD, SAVE, slug="orders", deputy="leaver")
    sluice.load(UPLOAD, SAVE, slug="refunds", owner="leaver")
    return person


def test_deactivating_an_owner_offers_the_handover_and_home_goes_on_offering_it(web, leaver):
    link = f'href="{handover.address(leaver)}"'
    assert link not in web.get("/admin/").text
    fields = {"username": "leaver", "date_joined_0": "2027-01-01", "date_joined_1": "00:00"}
    saved = web.post(page_of(leaver), fields | {"contact-TOTAL_FORMS": 0, "contact-INITIAL_FORMS": 0}, follow=True)
    assert (link in saved.text, link in web.get("/admin/").text) == (True, True)
    sign_in(web, "Operator")
    assert link not in web.get("/admin/").text


def test_the_ticked_funnels_change_hands_once_and_get_a_version(web, leaver, django_capture_on_commit_callbacks):
    ticked = Funnel.objects.exclude(slug="refunds").values_list("pk", flat=True)
    form = {"funnels": list(ticked), "successor": UserFactory(username="heir").pk}
    with django_capture_on_commit_callbacks(execute=True):
        assert "handed over to heir: 2." in web.post(handover.address(leaver), form, follow=True).text
    people = Funnel.objects.order_by("slug").values_list("owner__username", "deputy__username")
    assert list(people) == [("heir", None), ("admin", "heir"), ("leaver", None)]
    assert Funnel.objects.get(slug="leads").versions.first().document["owner"] == "heir"
    assert "handed over meanwhile" in web.post(handover.address(leaver), form).text


@pytest.mark.parametrize("lack", [{"is_active": False}, {"email": ""}, {"is_staff": False}])
def test_funnels_do_not_go_to_someone_who_cannot_be_reached(web, leaver, lack):
    form = {"funnels": Funnel.objects.get(slug="leads").pk, "successor": UserFactory(**lack).pk}
    assert "successor" in web.post(handover.address(leaver), form).context["form"].errors
