from config.admin.base.editor import page_of
from config.admin.funnels import funnel_activity
from funnels.models import Link
from tests.config.admin.asked import agree, said
from tests.config.admin.funnels.test_builder import BASICS, add_url, errors, named
from tests.driver import FORM, LABEL, SAVE, step


def links():
    return sorted(f"{link} > {link.child}" for link in Link.objects.all())


def at(funnel, view, name):
    return f"{page_of(funnel, view)}?processor={named(name).pk}"


def test_a_step_is_inserted_on_a_link(web, sluice):
    funnel, after = sluice.load(FORM, SAVE), f"{named('form').pk}.next"
    url = f"{add_url(funnel, 'table')}&after={after}&before={named('save').pk}"
    web.post(url, {**BASICS, "name": "copy", "config-table": "copies", "after": after})
    assert links() == ["copy > save", "form > copy"]


def test_links_are_added_and_dropped_but_never_the_last(web, sluice):
    funnel = sluice.load(FORM, LABEL, SAVE)
    assert "child" in errors(web.post(at(funnel, "link", "save"), {"branch": "next", "child": named("label").pk}))
    web.post(at(funnel, "link", "form"), {"branch": "next", "child": named("save").pk})
    for parent in ("label", "form"):
        web.post(at(funnel, "unlink", "save"), {"after": f"{named(parent).pk}.next"})
    assert links() == ["form > label", "form > save"]


def test_run_from_here_passes_manual_steps(web, sluice):
    funnel = sluice.load(FORM, step(LABEL, mode="manual"), step(SAVE, mode="manual"))
    sluice.post({"id": 1})
    sluice.drain()
    question = web.get(at(funnel, "run", "label"))
    assert [each[:23] + each[-3:] for each in said(question)] == [
        "The Manual step “label” 1.",
        "The Manual step “save”  0.",
    ]
    agree(web, question)
    sluice.drain()
    assert len(sluice.table()) == 1


def test_a_pause_ends_in_the_funnels_zone(web, sluice):
    funnel = sluice.load(FORM, time_zone="Asia/Tokyo")
    assert "until" in errors(web.post(page_of(funnel, "pause"), {"until": "2001-01-01T09:00"}))
    web.post(page_of(funnel, "pause"), {"until": "2090-01-01T09:00"})
    funnel.refresh_from_db()
    assert funnel.paused_until.isoformat() == "2090-01-01T00:00:00+00:00"


def test_counts_are_capped_and_failures_are_not_green(sluice, monkeypatch, django_assert_num_queries):
    funnel = sluice.load(FORM, {"name": "clean", "kind": "validate", "config": {"fields": {"phone": "phone"}}})
    for number in range(3):
        sluice.post({"id": number, "phone": "12"})
    sluice.drain()
    monkeypatch.setattr(funnel_activity, "MOST", 2)
    with django_assert_num_queries(5):
        nodes = funnel_activity.activity(funnel)["nodes"]
    assert nodes[named("form").pk]["counts"] == [["done", "Done: 2+"]]
    assert nodes[named("clean").pk]["tone"] == "warn"


def test_the_test_record_has_what_the_steps_read(web, sluice):
    types = {"tax": "inn", "day": "date", "sum": "number"}
    check = {"name": "check", "kind": "validate", "config": {"required": ["city"], "fields": types}}
    conditions = [
        {"field": "Sum", "op": "gt", "value": 5000},
        {"field": "plan", "op": "in", "value": ["gold", "silver"]},
        {"field": "label", "op": "not_empty"},
    ]
    large = {"name": "large", "kind": "decision", "config": {"conditions": conditions}}
    label = step(LABEL, {"fields": {"label": "{{ company }}"}})
    funnel = sluice.load(step(FORM, {"key": "{{ order }}"}), check, label, large, step(SAVE, after="large.yes"))
    record = web.get(at(funnel, "test_record", "form")).context["sections"][0].form.initial["record"]
    assert "label" not in record
    sluice.post(record)
    sluice.drain()
    assert sluice.balance() == {"received": 1, "delivered": 1}


def test_the_poll_counts_the_queue(web, sluice):
    funnel = sluice.load(FORM, SAVE)
    sluice.post({"name": "no id"})
    sluice.drain()
    assert web.get(page_of(funnel, "activity")).json()["queued"] == 1


def test_the_common_kinds_come_first_and_a_free_name_is_offered(web, sluice):
    funnel = sluice.load(step(FORM, name="Webhook"))
    groups = web.get(add_url(funnel, "")).context["groups"]
    assert [options[0]["title"] for _heading, options in groups[::3]] == ["Validate", "Webhook"]
    form = web.get(add_url(funnel, "webhook")).text
    assert 'value="Webhook 2"' in form
    assert "/hooks/&lt;token&gt;" in form


def test_the_only_connection_is_chosen_and_another_can_be_added(web, sluice, crm):
    form = web.get(add_url(sluice.load(FORM, crm=crm), "http_request")).text
    assert '<option value="crm" selected>' in form
    assert "Add another" in form
