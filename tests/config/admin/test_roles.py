"""Every route and list action of the admin, as every role. A new one needs a line in the tables here."""

import re
from html import unescape
from urllib.parse import urljoin, urlsplit

import pytest
from django.contrib import admin as django_admin
from django.contrib.auth.models import Group, Permission, User
from django.contrib.contenttypes.models import ContentType
from django.core.files.base import ContentFile
from django.core.management import call_command
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.urls import URLResolver, get_resolver, resolve, reverse

from config import roles
from config.admin.base.editor import page_of
from config.people import two_steps
from funnels.models import Funnel
from processors import kept_files
from processors.files import uploads
from processors.models import Row
from tests.config.admin.conftest import sign_in
from tests.driver import FORM, HOOK, PING, SAVE, UPLOAD, step
from tests.factories import UserFactory
from tests.fakes.crm import TOKEN

ROLES = ["No role", *roles.ROLES]
STAFF, VIEWER, OPERATOR, BUILDER, ADMIN, NOBODY = range(6)
# The least role that gets in, by GET and by POST.
PAGES = {
    **dict.fromkeys(["index", "login", "my_alerts", "api_tokens", "password_change"], (STAFF, STAFF)),
    "jsi18n": (STAFF, NOBODY),
    "password_change_done": (STAFF, NOBODY),
    "logout": (NOBODY, STAFF),
    "app_list": (STAFF, STAFF),
    "find": (VIEWER, VIEWER),
    "delivered": (VIEWER, VIEWER),
    "hand_over": (BUILDER, BUILDER),
    "language": (NOBODY, STAFF),
    "login_code": (STAFF, STAFF),
    "two_steps": (STAFF, STAFF),
    "signing_in": (ADMIN, ADMIN),
    "autocomplete": (NOBODY, NOBODY),
    "view_on_site": (NOBODY, NOBODY),
    "auth_user_password_change": (ADMIN, ADMIN),
    "funnels_approvals": (VIEWER, OPERATOR),
    "funnels_funnel_activity": (VIEWER, NOBODY),
    "funnels_funnel_link": (BUILDER, BUILDER),
    "funnels_funnel_unlink": (NOBODY, BUILDER),
    "funnels_funnel_pause": (OPERATOR, OPERATOR),
    "funnels_funnel_run": (OPERATOR, OPERATOR),
    "funnels_funnel_test_record": (OPERATOR, OPERATOR),
    "funnels_files": (OPERATOR, OPERATOR),
    "funnels_folder": (OPERATOR, OPERATOR),
    "funnels_upload": (OPERATOR, OPERATOR),
    "funnels_record_file": (VIEWER, VIEWER),
    "funnels_funnel_dry_run": (OPERATOR, OPERATOR),
    "funnels_processor_try": (NOBODY, BUILDER),
    "funnels_funnel_duplicate": (BUILDER, BUILDER),
    "funnels_funnel_examples": (BUILDER, BUILDER),
    "funnels_funnel_export": (VIEWER, VIEWER),
    "funnels_funnel_import": (BUILDER, BUILDER),
    "funnels_funnel_operate": (NOBODY, OPERATOR),
    "funnels_funnel_passport": (VIEWER, BUILDER),
    "funnels_funnel_replay": (OPERATOR, OPERATOR),
    "funnels_funnel_restore": (BUILDER, BUILDER),
    "funnels_funnel_versions": (VIEWER, VIEWER),
    # It only leads to the funnels.
    "funnels_processor_changelist": (STAFF, STAFF),
    "processors_connection_test": (NOBODY, ADMIN),
    "processors_table_add_row": (BUILDER, BUILDER),
    "processors_table_delete_rows": (BUILDER, BUILDER),
    "processors_table_import": (BUILDER, BUILDER),
    "processors_table_row": (VIEWER, BUILDER),
    "reliability_dailyreport_changelist": (VIEWER, OPERATOR),
    "reliability_queueentry_export": (VIEWER, VIEWER),
}
# Who sees, adds, posts to the page of, and deletes each model.
MODELS = {
    "auth_group": (ADMIN, ADMIN, ADMIN, ADMIN),
    "auth_user": (ADMIN, ADMIN, ADMIN, ADMIN),
    "funnels_funnel": (VIEWER, BUILDER, VIEWER, BUILDER),
    "funnels_packet": (VIEWER, NOBODY, NOBODY, NOBODY),
    "funnels_processor": (VIEWER, BUILDER, BUILDER, BUILDER),
    "funnels_record": (VIEWER, NOBODY, NOBODY, NOBODY),
    "funnels_replay": (VIEWER, NOBODY, OPERATOR, NOBODY),
    "funnels_run": (VIEWER, NOBODY, OPERATOR, NOBODY),
    "processors_connection": (VIEWER, ADMIN, ADMIN, ADMIN),
    "processors_table": (VIEWER, BUILDER, VIEWER, BUILDER),
    "processors_variable": (VIEWER, BUILDER, BUILDER, BUILDER),
    "reliability_idempotencykey": (VIEWER, OPERATOR, OPERATOR, NOBODY),
    "reliability_incident": (VIEWER, NOBODY, OPERATOR, NOBODY),
    "reliability_message": (VIEWER, NOBODY, NOBODY, NOBODY),
    "reliability_queueentry": (VIEWER, NOBODY, OPERATOR, NOBODY),
    "scheduling_schedule": (VIEWER, BUILDER, BUILDER, BUILDER),
    "scheduling_slot": (VIEWER, NOBODY, NOBODY, NOBODY),
}
EXPECTED = {
    f"{model}_{view}": least
    for model, (see, add, post, delete) in MODELS.items()
    for view, least in {
        "changelist": (see, see),
        "history": (see, see),
        "add": (add, add),
        "change": (see, post),
        "delete": (delete, delete),
    }.items()
} | PAGES
ACTIONS = {
    "auth_group": {"delete_selected": ADMIN},
    "auth_user": {"delete_selected": ADMIN},
    "funnels_funnel": dict.fromkeys(["run", "cancel", "pause", "resume"], OPERATOR),
    "funnels_packet": dict.fromkeys(["approve", "send_now", "dismiss"], OPERATOR),
    "funnels_run": {"cancel": OPERATOR},
    "processors_connection": {"delete_selected": ADMIN},
    "processors_table": {"delete_selected": BUILDER},
    "processors_variable": {"delete_selected": BUILDER},
    "reliability_idempotencykey": dict.fromkeys(["resend", "release"], OPERATOR),
    "reliability_incident": {"acknowledge": OPERATOR},
    "reliability_queueentry": dict.fromkeys(["reprocess", "accept", "dismiss"], OPERATOR),
    "scheduling_schedule": {"delete_selected": BUILDER},
}
ADMINS = {
    f"{model._meta.app_label}_{model._meta.model_name}": each for model, each in django_admin.site._registry.items()
}


def routes(resolver):
    for each in resolver.url_patterns:
        if isinstance(each, URLResolver):
            yield from routes(each)
        # Django's own nameless routes only redirect.
        elif each.name or not each.lookup_str.startswith("django."):
            yield each


@pytest.fixture
def addresses(sluice, crm, admin):
    """An address for each route, with something real behind it."""
    clean = {"name": "clean", "kind": "validate", "config": {"required": ["phone"]}}
    funnel = sluice.load(
        FORM, clean, PING, SAVE, step(UPLOAD), crm=crm, schedule={"at": "09:00"}, alerts={"queue_size": 0}
    )
    sluice.post({"id": 1})
    sluice.post({"id": 2, "phone": "1"})
    sluice.drain()
    sluice.command("replay", "leads", "--from", "save", "--reason", "Why")
    sluice.command("vars", "set", "chat", "1")
    funnel.slots.create(at=funnel.created_at, outcome="missed")
    source = funnel.processors.get(name="upload")
    ids = {name: each.model.objects.values_list("pk", flat=True).first() for name, each in ADMINS.items()}
    ids["auth_user"] = UserFactory().pk
    values = {
        "app_label": "funnels",
        "content_type_id": ContentType.objects.get_for_model(Funnel).pk,
        "file_format": "csv",
        "number": 1,
        "ref": kept_files.keep("a.txt", "text/plain", b"a")["ref"],
        "row_id": Row.objects.get().pk,
        "source_id": source.pk,
    }
    ids["funnels_upload"] = uploads.store(source.pk, "a.csv", ContentFile(b"id\n1\n")).pk
    found = {}
    for route in routes(get_resolver().namespace_dict["admin"][1]):
        own = ids.get("_".join(route.name.split("_")[:2]), funnel.pk)
        arguments = {name: values.get(name, own) for name in route.pattern.regex.groupindex}
        found[route.name] = reverse(f"admin:{route.name}", kwargs=arguments)
    found["reliability_dailyreport_changelist"] += f"?funnel__id__exact={funnel.pk}"
    for name in ("link", "unlink", "test_record"):
        found[f"funnels_funnel_{name}"] += f"?processor={funnel.processors.get(name='form').pk}"
    found["funnels_processor_try"] += f"?processor={funnel.processors.get(name='clean').pk}"
    return found


def visit(send, address, data=None):
    """The response and the statements that wrote, which are then undone."""
    connection.queries_log.clear()
    with transaction.atomic(), CaptureQueriesContext(connection) as queries:
        response = send(address, data)
        transaction.set_rollback(True)
    writes = [each["sql"] for each in queries if re.match("INSERT|UPDATE|DELETE", each["sql"])]
    return response, [sql for sql in writes if "django_session" not in sql]


def is_telling(rank, least, method):
    """Each role has all the rights of the one before, so the roles at the edge speak for those beyond it."""
    if rank < least:
        return rank == least - 1
    return method == "get" or rank in (least, VIEWER, ADMIN)


def out_of_reach(response, address, rank):
    """The links and buttons of a page that lead to what this role may not open or post to."""
    page = response.text if "html" in response.get("Content-Type", "") and response.status_code == 200 else ""
    offered = [(link, 0) for link in re.findall(r'<a [^>]*href="([^"]*)"', page)]
    for tag, inside in re.findall(r'(<form [^>]*method="post"[^>]*>)(.*?)</form>', page, re.DOTALL):
        if re.search(r'<button(?![^>]*(disabled|type="button"))|type="submit"', inside):
            offered += [(target, 1) for target in re.findall(r'action="([^"]*)"', tag) or [""]]
    paths = {(urlsplit(urljoin(address, unescape(target))).path, method) for target, method in offered}
    names = {(resolve(path).url_name, method) for path, method in paths if path.startswith("/admin/")}
    return sorted(name for name, method in names if name in EXPECTED and rank < EXPECTED[name][method])


# The Administrator comes first, since a second database gets the first case, and should see every page.
each_role = pytest.mark.parametrize("role", ROLES[::-1])


@each_role
def test_every_route_lets_in_the_right_roles_offers_no_more_and_no_get_writes(addresses, client, role):
    assert set(addresses) == set(EXPECTED)
    posted = {"funnels_funnel_operate": {"verb": "pause"}, "funnels_upload": {"verb": "discard"}}
    posted["funnels_replay_change"] = {"verb": "cancel"}
    wrong = []
    rank = ROLES.index(role)
    user = sign_in(client, role)
    for name, address in addresses.items():
        for send, least in zip((client.get, client.post), EXPECTED[name], strict=True):
            if not is_telling(rank, least, send.__name__):
                continue
            response, writes = visit(send, address, posted.get(name))
            if send == client.get:
                wrong += [(role, name, "offers", each) for each in out_of_reach(response, address, rank)]
            let_in = response.status_code not in (403, 404, 405)
            may_write = let_in and send == client.post and rank >= OPERATOR
            shown = [each for each in (TOKEN, HOOK) if each.encode() in response.getvalue()]
            if let_in != (rank >= least) or (writes and not may_write) or shown not in ([], [HOOK] * (rank >= BUILDER)):
                wrong.append((role, send.__name__, name, response.status_code, writes, shown))
        if name == "logout":
            client.force_login(user)
    assert wrong == []


def test_no_route_opens_before_the_second_step(addresses, client, admin):
    client.force_login(admin)
    two_steps.require(True)
    opened = {name for name, address in addresses.items() if "/login/" not in client.post(address).get("Location", "")}
    # Signing out only leads to the home page, and from there to the code.
    assert opened == {"login", "login_code", "language", "logout"}


@each_role
def test_every_action_is_for_the_right_roles(addresses, client, rf, admin, role):
    request = rf.get("/")
    request.user = admin
    found = {name: set(actions) for name, each in ADMINS.items() if (actions := each.get_actions(request))}
    assert found == {name: set(actions) for name, actions in ACTIONS.items()}
    rank = ROLES.index(role)
    request.user = sign_in(client, role)
    for name, actions in ACTIONS.items():
        assert set(ADMINS[name].get_actions(request)) == {each for each in actions if rank >= actions[each]}
        for action, least in actions.items():
            data = {"action": action, "select_across": 1, "_selected_action": 0, "reason": "Why", "post": "yes"}
            assert visit(client.get, addresses[f"{name}_changelist"], data)[1] == []
            assert visit(client.post, addresses[f"{name}_changelist"], data)[1] == [] or rank >= least


def test_migrating_completes_the_groups_and_keeps_additions(transactional_db):
    viewer = Group.objects.get(name="Viewer")
    viewer.permissions.set(Permission.objects.filter(codename="add_row"))
    call_command("migrate", verbosity=0)
    for name, rights in roles.ROLES.items():
        held = Group.objects.get(name=name).permissions.values_list("content_type__app_label", "codename")
        assert set(map(".".join, held)) == {*rights, *(["processors.add_row"] if name == "Viewer" else [])}


def test_an_administrator_neither_makes_nor_takes_over_a_superuser(admin, client):
    me = sign_in(client, "Administrator")
    form = {"username": me.username, "is_active": 1, "is_staff": 1, "is_superuser": 1, "groups": me.groups.get().pk}
    form |= {
        "date_joined_0": "2027-01-01",
        "date_joined_1": "10:00",
        "contact-TOTAL_FORMS": 0,
        "contact-INITIAL_FORMS": 0,
    }
    assert client.post(page_of(me), form).status_code == 302
    pages = [page_of(admin), page_of(admin, "delete"), page_of(admin, "password_change")]
    assert [client.post(page, {"post": "yes"}).status_code for page in pages] == [403] * 3
    assert "password/" not in client.get(page_of(admin)).text
    client.post("/admin/auth/user/", {"action": "delete_selected", "_selected_action": admin.pk, "post": "yes"})
    assert list(User.objects.filter(is_superuser=True)) == [admin]
