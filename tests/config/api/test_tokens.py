import re

from django.contrib.auth.models import Group
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext

from config import roles
from config.models import ApiToken
from tests.config.admin.conftest import sign_in
from tests.config.api.conftest import Script
from tests.driver import FORM, HOOK, PING, funnel_document, step
from tests.factories import UserFactory
from tests.fakes.crm import TOKEN

ROLES = ["No role", *roles.ROLES]
VIEWER, OPERATOR, BUILDER = 1, 2, 3


def test_every_route_lets_in_the_right_roles_and_no_get_writes(sluice, api, crm):
    sluice.load(FORM, step(PING, {"body": {"name": "{{ name }}"}}), crm=crm)
    sluice.post({"id": 1})
    sluice.drain()
    values = {"slug": "leads", "key": "1", "entry_id": sluice.queue()[0]["id"]}
    bodies = {
        "replay": {"from": "form", "reason": "Why"},
        "approve": {"ids": [1]},
        "reject": {"ids": [1], "reason": "No"},
    }
    described = api("GET", "openapi.json")["paths"]
    routes = [(method.upper(), path.format(**values)) for path, methods in described.items() for method in methods]
    assert len(routes) == 20
    wrong = [route for route in routes if Script(None).send(*route).status_code != 401]
    for rank, role in enumerate(ROLES):
        user = UserFactory(username=role)
        user.groups.set(Group.objects.filter(name=role))
        script = Script(ApiToken.issue(user))
        script.send("GET", "funnels")
        for method, path in routes:
            with transaction.atomic(), CaptureQueriesContext(connection) as queries:
                response = script.send(method, path, bodies.get(path.rpartition("/")[2]))
                transaction.set_rollback(True)
            may = rank >= {"GET": VIEWER, "POST": OPERATOR, "PUT": BUILDER}[method]
            wrote = any(re.match("INSERT|UPDATE|DELETE", each["sql"]) for each in queries)
            shown = TOKEN in response.text or HOOK in response.text
            if (response.status_code != 403) != may or (wrote and not (may and method != "GET")) or shown:
                wrong.append((role, method, path, response.status_code))
    assert wrong == []


def test_a_builders_file_cannot_change_a_connection(sluice, crm):
    sluice.load(FORM, PING, crm=crm)
    (builder := UserFactory()).groups.set(Group.objects.filter(name="Builder"))
    moved = {**funnel_document(FORM, PING), "connections": {"crm": {"url": "https://example.com"}}}
    assert "takes an administrator" in Script(ApiToken.issue(builder))("PUT", "funnels/leads", moved, status=400)


def test_a_token_is_kept_as_a_hash_and_stops_working(sluice, clock, admin):
    tokens = [sluice.command("api_token", "create", "admin", *flags).strip() for flags in (["--days", "2"], [], [])]
    assert not any(
        token in str(list(ApiToken.objects.values())) + sluice.command("api_token", "list") for token in tokens
    )
    expiring, revoked, other = map(Script, tokens)
    sluice.command("api_token", "revoke", sluice.json("api_token", "list")[1]["id"])
    assert expiring("GET", "funnels") == {"items": [], "next": None}
    clock.advance(days=2)
    admin.is_active = False
    admin.save()
    said = [script("GET", "funnels", status=401) for script in (expiring, revoked, other, Script("x"), Script(None))]
    assert all(
        word in text for word, text in zip(["expired", "revoked", "not active", "no such", "Bearer"], said, strict=True)
    )


def test_a_signed_in_browser_is_no_way_into_the_api(client, admin):
    client.force_login(admin)
    assert client.get("/api/v1/funnels").status_code == 401


def test_a_person_makes_and_revokes_their_own_in_the_admin(client, admin):
    ApiToken.issue(admin, "the admin's")
    sign_in(client, "Viewer")
    page = client.post("/admin/api-tokens/", {"name": "mine", "days": 1}).text
    script = Script(re.search(r"sluice_[\w-]{40,}", page)[0])
    assert ("the admin" in page, "sluice_" in client.get("/admin/api-tokens/").text) == (False, False)
    script("GET", "funnels")
    theirs, mine = ApiToken.objects.order_by("pk")
    assert [client.post("/admin/api-tokens/", {"revoke": each.pk}).status_code for each in (theirs, mine)] == [404, 302]
    script("GET", "funnels", status=401)


def test_an_inactive_user_is_shown_so_and_their_token_can_be_revoked(client, admin):
    gone = UserFactory(username="gone", is_active=False)
    ApiToken.issue(gone)
    sign_in(client, "Administrator")
    assert re.search(r'field-is_active"><img [^>]*alt="False"', client.get("/admin/auth/user/").text)
    assert 'name="revoke"' in client.get("/admin/api-tokens/").text
    client.post("/admin/api-tokens/", {"revoke": ApiToken.objects.get().pk})
    assert 'name="revoke"' not in client.get("/admin/api-tokens/").text
