import html
import re

from django.contrib.auth.models import Permission

from config.admin.base.editor import page_of
from tests.config.admin.conftest import sign_in
from tests.driver import FORM, SAVE, UPLOAD, step
from tests.factories import UserFactory

LARGE = {"name": "large", "kind": "decision", "config": {"conditions": [{"field": "n", "op": "gt", "value": 5}]}}


def test_nobody_is_offered_what_they_may_not_use(sluice, client):
    funnel = sluice.load(FORM, UPLOAD, step(SAVE, after=["form", "upload"], mode="manual"))
    narrow = UserFactory()
    narrow.user_permissions.set(Permission.objects.filter(codename__in=["view_funnel", "operate_funnel"]))
    for role in ("Viewer", "Operator", "Builder", None):
        user = sign_in(client, role) if role else narrow
        client.force_login(user)
        text = "".join(client.get(page).text for page in (page_of(funnel), "/admin/funnels/funnel/"))
        links = {html.unescape(each) for each in re.findall(r'href="(/admin/(?:funnels|rel|sch)[^"]+)"', text)}
        assert [link for link in links if client.get(link).status_code != 200] == []
        assert ("/operate/" in text, "/unlink/" in text) == (role != "Viewer", role == "Builder")


def test_the_tabs_stay_on_each_of_the_funnels_pages(sluice, web):
    def tabs(address):
        found = re.search(r'<nav class="funnel-tabs".*?</nav>', web.get(address).text, re.DOTALL)
        return re.findall(r'href="([^"]+)"( aria-current)?', found[0]) if found else []

    addresses = [address for address, _current in tabs(page_of(sluice.load(FORM)))]
    assert len(addresses) == 7
    for address in addresses:
        assert [each for each, current in tabs(address) if current] == [address]
    assert tabs("/admin/funnels/run/") == tabs("/admin/funnels/run/?funnel__id__exact=999999") == []


def test_each_link_and_each_open_branch_has_a_plus(sluice, web):
    funnel = sluice.load(FORM, LARGE, step(SAVE, after="large.yes"))
    assert [place["label"] for each in web.get(page_of(funnel)).context["steps"] for place in each["places"]] == [
        "Add a step between “form” and “large”",
        "Add a step between “large → Yes” and “save”",
        "Add a step after “large → No”",
        "Add a step after “save”",
    ]
