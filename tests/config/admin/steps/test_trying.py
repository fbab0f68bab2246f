import pytest
from django.contrib.auth.models import Permission
from django.urls import reverse

from config.admin.steps import sample_form, trial, trial_record
from funnels.models import Processor, Record
from processors import paths, registry
from processors.contract import Item
from tests.driver import FORM, LABEL, PING, SAVE, UPLOAD, step
from tests.factories import UserFactory

ADD = "/admin/funnels/processor/add/"
TRY = "/admin/funnels/processor/try/"


def test_every_kind_is_listed_once_and_its_form_shows_every_setting(sluice, web):
    funnel = sluice.load(FORM)
    groups = web.get(ADD, {"funnel": funnel.pk}).context["groups"]
    listed = [option["url"].rpartition("=")[2] for _heading, options in groups for option in options]
    assert sorted(listed) == sorted(registry.kinds())
    for name, kind in registry.kinds().items():
        text = web.get(ADD, {"funnel": funnel.pk, "kind": name}).text
        assert [field for field in kind.form.base_fields if f'name="config-{field}' not in text] == []
        assert text.count("sluice/rows.js") == 1


@pytest.mark.parametrize("name", ["id", "Full name", "Имя", "meta", "empty", "a.b", 'say "hi"', "2024", "size"])
def test_an_offered_template_gives_its_field(name):
    for data in ({name: "x"}, {"outer": [{name: "x"}]}):
        [(names, _value)] = paths.leaves(data)
        assert Item(data, {}).text(trial.expression(data, names)) == "x"
        assert eval(trial.code(data, names), {"record": data}) == "x"


def test_a_try_saves_nothing_and_names_a_wrong_setting(sluice, web):
    label = sluice.load(FORM, LABEL).processors.get(name="label")
    form = {"config-fields-name": "a", "config-fields-value": "{{ b }}!", "sample-name": "b", "sample-value": "{{"}
    url = f"{TRY}?processor={label.pk}"
    assert "<td>{{!</td>" in web.post(url, form).text
    assert "Would fail" in web.post(url, {**form, "sample-name": "c"}).text
    assert "The template is wrong" in web.post(url, {**form, "config-fields-value": "{{ b | }"}).text
    assert Processor.objects.get(name="label").config == label.config


def test_a_missing_connection_is_added_on_the_way(sluice, web):
    form = f"{ADD}?funnel={sluice.load(FORM).pk}&kind=http_request"
    assert "Add one, and come back" in web.get(form).text
    fields = web.get("/admin/processors/connection/add/?kind=http").context["sections"]
    posted = {each.html_name: each.value() for part in fields for each in part.form if each.value() is not None}
    posted |= {"name": "crm", "config-url": "http://127.0.0.1", "config-token": "secret"}
    back = form.replace("&", "%26")
    assert web.post(f"/admin/processors/connection/add/?kind=http&next={back}", posted).url == form
    assert "Add one, and come back" not in web.get(form).text


def test_a_dry_run_shows_what_would_be_sent(sluice, web, crm):
    url = reverse("admin:funnels_funnel_dry_run", args=[sluice.load(FORM, LABEL, PING, crm=crm).pk])
    assert "no records to try" in web.post(url, {"on": "records"}).text
    assert "less than or equal to 50" in web.post(url, {"on": "records", "limit": 51}).text
    reply = web.post(url, {"on": "sample", "sample-name": "id", "sample-value": "7"})
    assert [counts[4] for _step, counts in reply.context["steps"]] == [0, 0, 1]
    assert ("lead 7" in reply.text, Record.objects.count()) == (True, 0)


def test_a_trace_says_where_each_branch_stopped(sluice, web, clock):
    later = step(SAVE, after=["form"], window={"from": "10:00", "to": "18:00"})
    sluice.load(FORM, step(LABEL, mode="manual"), later)
    sluice.post({"id": 1})
    sluice.drain()
    endings = web.get(reverse("admin:funnels_record_change", args=[Record.objects.get().pk])).context["endings"]
    assert {each["origin"] for each in endings} == {"A branch from “form”"}
    assert [each["explanation"] for each in endings] == [
        "Waiting for approval.",
        "Waiting for the window, which opens: Monday 10:00, 1 March (Europe/Moscow).",
    ]


def test_a_try_is_on_a_record_of_the_steps_own_branch_under_its_own_key(sluice, web):
    large = {"name": "large", "kind": "decision", "config": {"conditions": [{"field": "n", "op": "gt", "value": 5}]}}
    funnel = sluice.load(FORM, large)
    sluice.post([{"id": "big", "n": 9}, {"id": "small", "n": 1}])
    sluice.drain()
    decision = funnel.processors.get(name="large").pk

    def offered(branch):
        page = web.post(f"{TRY}?funnel={funnel.pk}&kind=set", {"after": f"{decision}.{branch}"})
        return page.context["sample_form"].initial["sample"].get("id")

    assert [offered(branch) for branch in ("yes", "no", "failure")] == ["big", "small", None]
    form = {"config-fields-name": "a", "config-fields-value": "<{{ meta.key }}>", "after": f"{decision}.yes"}
    tried = web.post(f"{TRY}?funnel={funnel.pk}&kind=set", {**form, "sample-name": "n", "sample-value": "9"})
    assert tried.context["visit"].output["a"] == "<big>"


def test_a_dry_run_needs_the_permission_to_see_records(sluice, client):
    funnel, user = sluice.load(FORM, LABEL), UserFactory()
    user.user_permissions.set(Permission.objects.filter(codename__in=["view_funnel", "operate_funnel"]))
    client.force_login(user)
    url = reverse("admin:funnels_funnel_dry_run", args=[funnel.pk])
    assert url not in client.get(reverse("admin:funnels_funnel_change", args=[funnel.pk])).text
    assert client.post(url, {"on": "records"}).status_code == 403
    user.user_permissions.add(Permission.objects.get(codename="view_record"))
    assert client.post(url, {"on": "records"}).status_code == 200


def typing(web, funnel, kind, after, **form):
    place = f"{funnel.processors.get(name=after).pk}.next"
    return web.post(f"{TRY}?funnel={funnel.pk}&kind={kind}", {"typing": "1", "after": place, **form})


def test_typing_calls_nobody_and_the_button_does(sluice, web, crm):
    funnel = sluice.load(FORM, crm=crm)
    sluice.post({"id": 1})
    sluice.drain()
    calls = []
    crm.before = calls.append
    form = {"config-connection": "crm", "config-path": "/deals?external_id=1", "config-part_size": 1}
    form |= {"config-format": "json", "config-if_unknown": "hold"}
    assert "What would be sent" in typing(web, funnel, "http_request", "form", **form, **{"config-method": "POST"}).text
    form["config-method"] = "GET"
    assert "only when you press" in typing(web, funnel, "http_request", "form", **form).text
    assert calls == []
    web.post(f"{TRY}?funnel={funnel.pk}&kind=http_request", form)
    assert len(calls) == 1


@pytest.mark.parametrize("kind", ["llm", "dadata", "sql_lookup", "sql_upsert"])
def test_a_kind_that_asks_a_service_waits_for_the_button(kind):
    assert trial_record.calls_when_tried(Processor(kind=kind))


def test_a_record_is_worked_out_through_the_steps_that_have_not_run(sluice, web, crm):
    sluice.load(FORM, crm=crm)
    sluice.post({"id": 1, "items": [{"sku": "a"}]})
    sluice.drain()
    lines = {"name": "lines", "kind": "split", "config": {"field": "items"}}
    funnel = sluice.load(FORM, LABEL, SAVE, lines, step(PING, {"method": "GET"}), crm=crm)
    crm.before = lambda call: pytest.fail("Opening a form made a call.")
    reply = typing(web, funnel, "set", "ping")
    assert reply.context["record"].data == {"id": 1, "label": "lead 1", "sku": "a"}
    assert "No record has passed “ping” yet" in reply.text
    assert sluice.table() == []


def test_the_record_stays_the_same_while_newer_ones_arrive(sluice, web):
    funnel = sluice.load(FORM)
    sluice.post({"id": 1})
    sluice.drain()
    form = {"sample-pin": typing(web, funnel, "set", "form").context["pin"], "sample-name": "id", "sample-value": "1"}
    sluice.post({"id": 2})
    sluice.drain()
    form |= {"config-fields-name": "a", "config-fields-value": "<{{ meta.key }}>"}
    assert typing(web, funnel, "set", "form", **form).context["visit"].output == {"id": 1, "a": "<1>"}


def test_the_record_beside_a_form_needs_the_permission_to_see_records(sluice, client):
    funnel, user = sluice.load(FORM), UserFactory()
    sluice.post({"id": 1, "name": "Annabel"})
    sluice.drain()
    user.user_permissions.set(Permission.objects.filter(codename="add_processor"))
    client.force_login(user)
    assert "No record has come" in typing(client, funnel, "set", "form").text


def test_a_source_is_tried_on_its_own_record_with_what_came_with_it(sluice, web):
    funnel = sluice.load(FORM, UPLOAD)
    sluice.write_csv([{"id": "row"}])
    sluice.run()
    sluice.post({"id": "posted"})
    sluice.drain()
    form = {"typing": "1", "config-key": "{{ meta.file }}-{{ id }}", "config-repeats": "changed"}
    reply = web.post(f"{TRY}?processor={funnel.processors.get(name='upload').pk}", form)
    assert reply.context["visit"].summary == "Its key is “leads.csv-row”. Passes on."


def test_what_a_large_record_is_tried_without_is_named(sluice, web):
    funnel = sluice.load(FORM)
    sluice.post({"id": 1, "lines": list(range(sample_form.MOST_ROWS))})
    sluice.drain()
    assert "the try is without: lines." in typing(web, funnel, "set", "form").text
