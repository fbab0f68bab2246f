import pytest
from django.contrib.auth.models import Permission
from django.urls import reverse

from config.admin.base.editor import page_of
from config.admin.base.values import like
from funnels.models import Funnel, Link, Processor
from processors import registry
from processors.models import Connection, Row, Table
from scheduling.actions import rows as row_actions
from tests.config.admin.asked import agree
from tests.driver import FORM, HOOK, LABEL, PING, SAVE, step
from tests.factories import UserFactory

WEEK = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
BASICS = {"mode": "auto", "run_size": 100, "parallel_runs": 1, "tokens_per_record": 0, "window_days": WEEK}
WEBHOOK = {**BASICS, "config-repeats": "changed"}


@pytest.fixture
def web(sluice, admin, client):
    client.force_login(admin)
    return client


def named(name):
    return Processor.objects.get(name=name)


def add_url(funnel, kind):
    return f"{reverse('admin:funnels_processor_add')}?funnel={funnel.pk}&kind={kind}"


def errors(response):
    return {name: found[0] for each in response.context["sections"] for name, found in each.form.errors.items()}


def operate(web, funnel, verb, **more):
    return web.post(page_of(funnel, "operate"), {"verb": verb, **more}, follow=True)


def test_every_kind_has_a_form(web, sluice):
    funnel = sluice.load(FORM)
    pages = [(add_url(funnel, name), kind) for name, kind in registry.kinds().items()]
    pages += [(f"/admin/processors/connection/add/?kind={name}", kind) for name, kind in registry.services().items()]
    for url, kind in pages:
        text = web.get(url).text
        assert [name for name in kind.form.base_fields if f'name="config-{name}' not in text] == []
        assert "name" in errors(web.post(url, {}))


def test_a_viewer_sees_no_address_and_changes_nothing(web, sluice):
    funnel = sluice.load(FORM, SAVE)
    assert HOOK in web.get(page_of(funnel)).text
    viewer = UserFactory()
    viewer.user_permissions.set(Permission.objects.filter(codename__startswith="view_"))
    web.force_login(viewer)
    assert HOOK not in web.get(page_of(funnel)).text + web.get(page_of(named("form"))).text
    urls = [page_of(funnel, view) for view in ("operate", "passport", "delete")]
    urls += [page_of(named("save")), page_of(named("save"), "delete"), add_url(funnel, "set")]
    urls += [page_of(Table.objects.get(), "add_row"), f"/admin/scheduling/schedule/add/?funnel={funnel.pk}"]
    assert {web.post(url, {"verb": "pause"}).status_code for url in urls} == {403}


def test_a_paused_funnel_refuses_to_run_until_resumed(web, sluice):
    funnel = sluice.load(FORM, step(SAVE, mode="manual"))
    sluice.post({"id": 1})
    assert web.get(page_of(funnel, "operate"), {"verb": "pause"}).status_code == 405
    web.post("/admin/funnels/funnel/", {"action": "pause", "_selected_action": funnel.pk})
    assert "Resume it first" in operate(web, funnel, "run").text
    operate(web, funnel, "resume")
    agree(web, operate(web, funnel, "run"))
    sluice.drain()
    assert len(sluice.table()) == 1


def test_a_sync_funnel_shows_its_results(web, sluice):
    funnel = sluice.load(FORM, step(SAVE, mode="manual"), execution="sync")
    sluice.post({"id": 1})
    assert "“save”: Succeeded. handled: 1" in operate(web, funnel, "run", processor=named("save").pk).text


def test_only_a_funnel_with_no_records_is_deleted(web, sluice):
    used, unused = sluice.load(FORM), sluice.load(step(FORM, {"token": HOOK + "2"}), SAVE, slug="unused")
    sluice.post({"id": 1})
    assert "cannot be deleted" in web.post(page_of(used, "delete"), {"post": "yes"}, follow=True).text
    web.post(page_of(unused, "delete"), {"post": "yes"})
    assert list(Funnel.objects.all()) == [used]


def test_a_refusal_stands_beside_its_field(web, sluice):
    funnel = sluice.load(FORM)
    url = add_url(funnel, "webhook")
    assert errors(web.post(url, {**WEBHOOK, "name": "form"})) == {"name": "Two processors have this name."}
    assert list(errors(web.post(url, {**WEBHOOK, "name": "other", "config-token": HOOK}))) == ["token"]
    assert funnel.processors.count() == 1


def test_an_empty_secret_keeps_its_value(web, sluice):
    sluice.load(FORM)
    web.post(page_of(named("form")), {**WEBHOOK, "name": "site"})
    assert named("site").secrets == {"token": HOOK}


def test_a_date_is_in_the_funnels_zone(web, sluice):
    sluice.load(FORM, SAVE, time_zone="Asia/Tokyo")
    values = {"name": "save", "config-table": "leads", "after": f"{named('form').pk}.next"}
    web.post(page_of(named("save")), {**BASICS, **values, "run_at": "2030-01-01T09:00"})
    assert named("save").run_at.isoformat() == "2030-01-01T00:00:00+00:00"
    assert "2030-01-01T09:00" in web.get(page_of(named("save"))).text


def test_removal_moves_packets_and_relinks_children(web, sluice):
    sluice.load(FORM, step(LABEL, mode="manual"), SAVE, step(SAVE, name="rejects", after="label.failure"))
    sluice.post({"id": 1})
    sluice.drain()
    url = page_of(named("label"), "delete")
    assert "unfinished packets (1)" in web.post(url).text
    web.post(url, {"move_to": named("save").pk})
    assert {link.child.name: str(link) for link in Link.objects.all()} == {"save": "form", "rejects": "form.failure"}
    assert sluice.packets("save") == {"waiting": 1}


def test_dropping_keys_needs_a_tick(web, sluice, crm):
    sluice.load(FORM, PING, crm=crm)
    sluice.post({"id": 1})
    sluice.drain()
    assert list(errors(web.post(page_of(named("ping"), "delete")))) == ["force"]
    web.post(page_of(named("ping"), "delete"), {"force": "on"})
    assert named("ping").removed_at


def test_a_saved_schedule_has_its_next_slot(clock, web, sluice):
    funnel = sluice.load(FORM)
    url = f"/admin/scheduling/schedule/add/?funnel={funnel.pk}"
    values = {"enabled": "on", "at": "08:00", "late_minutes": 60, "overlap": "skip"}
    assert list(web.post(url, values).context["form"].errors) == ["days"]
    assert "2027-03-08 08:00:00 MSK" in web.post(url, {**values, "days": ["mon"]}, follow=True).text


def test_a_new_address_asks_for_the_secret_again(web):
    values = {"name": "crm", "config-url": "https://a.example", "config-auth": "bearer"}
    web.post("/admin/processors/connection/add/?kind=http", {**values, "config-token": "first-secret"})
    url, moved = page_of(Connection.objects.get()), {**values, "config-url": "https://b.example"}
    assert web.post(url, values).status_code == 302
    refused = web.post(url, moved)
    assert list(errors(refused)) == ["token"]
    assert "first-secret" not in refused.text
    assert Connection.objects.get().secrets == {"token": "first-secret"}
    web.post(url, {**moved, "config-forget_token": "on"})
    assert (Connection.objects.get().config, Connection.objects.get().secrets) == ({"url": "https://b.example"}, {})


def test_editing_a_row_keeps_digits_and_types(web):
    data = {"id": 12345678901234567890123, "sum": 5, "zip": "007", "none": None, "tags": [True, {"a": "x\ny"}]}
    row_actions.write_row("leads", "1", data)
    url = reverse("admin:processors_table_row", args=[Table.objects.get().pk, Row.objects.get().pk])
    form = web.get(url).context["sections"][0].form
    values = {name: field.initial or "" for name, field in form.fields.items() if name not in ("added", "removed")}
    web.post(url, {**values, "field_1": "6", "added-name": "city", "added-value": "Tver"})
    assert Row.objects.get().data == {**data, "sum": 6, "city": "Tver"}
    assert "changed while you were editing" in web.post(url, values).text


def test_a_new_row_takes_the_tables_columns_and_a_free_key(web):
    row_actions.write_row("leads", "1", {"name": "Ann", "city": "Tver"})
    url = page_of(Table.objects.get(), "add_row")
    values = {"version": web.get(url).context["sections"][0].form.version, "field_0": "Boris"}
    assert list(errors(web.post(url, {**values, "key": "1"}))) == ["key"]
    web.post(url, {**values, "key": "2"})
    assert Row.objects.get(key="2").data == {"name": "Boris"}


def test_a_table_is_searched_and_deleted(web):
    row_actions.write_row("leads", "1", {"name": '<b>"Ann"</b>'})
    row_actions.write_row("leads", "2", {"name": "Boris"})
    text = web.get(page_of(Table.objects.get()), {"q": '"ann"'}).text
    assert "&lt;b&gt;&quot;Ann" in text
    assert "Boris" not in text
    web.post(page_of(Table.objects.get(), "delete"), {"post": "yes"})
    assert not Row.objects.exists()


@pytest.mark.parametrize("saved", [True, False])
def test_the_index_says_when_mail_is_only_saved(web, settings, saved):
    settings.SLUICE_MAIL_IS_SAVED = saved
    assert ("EMAIL_URL" in web.get("/admin/").text) is saved


@pytest.mark.parametrize(
    ("old", "typed", "new"),
    [(5, "6.5", 6.5), (5, "[6]", "[6]"), (5, "true", "true"), (True, "false", False), ([], "[1]", [1])],
)
def test_a_typed_value_keeps_its_type_or_is_text(old, typed, new):
    assert repr(like(old, typed)) == repr(new)


def test_a_steps_timing_is_in_sight_once_it_is_set(sluice, web):
    window = {"from": "10:00", "to": "18:00", "days": ["mon", "tue"]}
    funnel = sluice.load(FORM, LABEL, step(SAVE, delay="3d", window=window, hourly_limit=50))
    pages = [web.get(page_of(funnel.processors.get(name=name))) for name in ("label", "save")]
    assert [sum(each.is_collapsible for each in page.context["sections"]) for page in pages] == [2, 0]
    text = web.get(page_of(funnel)).text
    for line in ("previous step: 3d", "10:00–18:00 Europe/Moscow", "Monday, Tuesday", "Records an hour: 50"):
        assert line in text
