"""Settings that do not fit the API, and would otherwise lose or double records under a green run."""

import pytest

from funnels.models import Run
from tests.driver import FORM, SAVE
from tests.fakes.server import Answer, FakeServer

ROW = {"id": 7, "mail": "ann"}


def upsert(sluice, answer, **config):
    """The methods of the calls that one record leads to."""
    paths = {"find_path": "/people?mail={{ meta.key }}", "create_path": "/people", "update_path": "/people/7"}
    config = {"connection": "crm", "key_field": "mail", **paths, **config}
    with FakeServer(answer) as crm:
        copy = {"name": "copy", "kind": "http_upsert", "config": config}
        sluice.load(FORM, copy, connections={"crm": {"kind": "http", "url": crm.url}})
        sluice.post({"id": "ann"})
        sluice.drain()
    return [call.method for call in crm.calls]


def finding(content):
    return lambda call: Answer(200, content if call.method == "GET" else ROW)


def errors():
    return " ".join(Run.objects.values_list("error", flat=True))


@pytest.mark.parametrize(
    ("content", "named"),
    [
        ({"count": 1, "results": [ROW]}, "results.0.id"),
        ({"results": [{"id": 7}]}, "results.0.id"),
        ([ROW], "0.id"),
        (ROW, "id"),
        ({"data": ROW}, "data.id"),
        ({"items": [{"pk": 7, "mail": "ann"}]}, "items.0.pk, items.0.mail"),
        ({"items": [{"pk": 7}]}, "items.0.pk"),
    ],
)
def test_a_record_that_found_id_misses_is_not_created_again(sluice, content, named):
    assert upsert(sluice, finding(content)) == ["GET"]
    assert f"The record has: {named}." in errors()


@pytest.mark.parametrize(
    "content",
    [
        {"count": 0, "results": []},
        {"items": [], "suggestions": [ROW]},
        {"id": "request-1", "query": {"mail": "ann"}},
        {"notes": [{"text": "Nothing matches"}]},
    ],
)
def test_a_search_that_finds_nothing_still_leads_to_a_create(sluice, content):
    assert upsert(sluice, finding(content)) == ["GET", "POST"]


@pytest.mark.parametrize(("location", "advice"), [("/people/", "wants a slash"), ("/v2/people", "has moved")])
def test_a_redirected_write_says_what_to_correct(sluice, location, advice):
    def answer(call):
        return Answer(200, {"items": []}) if call.method == "GET" else Answer(301, {}, {"Location": location})

    assert upsert(sluice, answer) == ["GET", "POST"]
    assert advice in errors()


@pytest.mark.parametrize(
    ("config", "beside", "headers", "sign"),
    [
        ({}, {"next": "/people?page=2"}, {}, "next"),
        ({}, {"has_more": True}, {}, "has_more"),
        ({}, {}, {"Link": '</people?page=2>; rel="next"'}, "Link"),
        ({"paging": "link"}, {"next": "/people?page=2"}, {}, "next"),
        ({"paging": "cursor", "next_path": "nxt"}, {"next_cursor": "abc"}, {}, "next_cursor"),
        ({}, {"next": None, "has_more": False}, {}, ""),
        ({"paging": "cursor", "next_path": "after"}, {"after": None, "next": "/people?page=2"}, {}, ""),
    ],
)
def test_a_read_that_leaves_pages_unread_warns(sluice, config, beside, headers, sign):
    source = {"name": "list", "kind": "http_list", "config": {"connection": "crm", "items": "results", **config}}
    with FakeServer(lambda call: Answer(200, {"results": [ROW], **beside}, headers)) as crm:
        sluice.load(source, SAVE, connections={"crm": {"kind": "http", "url": crm.url}})
        sluice.run()
    warnings = "".join(Run.objects.values_list("warning", flat=True))
    assert sluice.table() == [ROW]
    assert f"“{sign}” in the reply" in warnings if sign else not warnings
