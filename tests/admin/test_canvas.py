from config.admin import funnel_activity
from config.admin.editor import page_of
from funnels.models import Link
from tests.admin.test_builder import BASICS, add_url, errors, named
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
    assert "“label”. Packets that wait there: 1." in web.get(at(funnel, "run", "label")).text
    web.post(at(funnel, "run", "label"))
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
    with django_assert_num_queries(3):
        nodes = funnel_activity.activity(funnel)["nodes"]
    assert nodes[named("form").pk]["counts"] == [["done", "Done: 2+"]]
    assert nodes[named("clean").pk]["tone"] == "warn"
