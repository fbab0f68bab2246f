import pytest

from config.admin.funnels.funnel_overview import summary
from funnels.models import Processor
from processors import registry
from processors.contract import Kind

LARGE = {"field": "amount", "op": "gt", "value": "1000"}
CITY = {"field": "city", "op": "in", "value": ["Kazan", "Ufa"]}


def said(kind, **config):
    return summary(Processor(kind=kind, config=config), "crm")


@pytest.mark.parametrize(
    ("kind", "config", "words"),
    [
        ("decision", {"conditions": [LARGE]}, "amount > 1000"),
        ("decision", {"conditions": [LARGE, CITY], "match": "any"}, "amount > 1000 or city is one of Kazan, Ufa"),
        ("bitrix24", {"entity": "deal"}, "Bitrix24: deal"),
        ("set", {"fields": {"title": "x"}, "remove": ["utm"]}, "Set fields: title, −utm"),
        ("http_request", {"path": "/deals/{{ id }}"}, "POST crm /deals/{{ id }}"),
        ("sql_query", {"query": "SELECT 'from x' FROM orders JOIN lines ON 1"}, "SQL query: orders, lines"),
        ("python", {"code": "# Adds the tax\nrecord"}, "Python code: Adds the tax"),
        ("period", {}, "Period: week"),
    ],
)
def test_a_step_says_what_it_does(kind, config, words):
    assert said(kind, **config) == words


@pytest.mark.parametrize(
    "address",
    [
        "/a?key=hush",
        "/a?id={{ id }}&key=hush",
        "https://hush:hush@example.com/a",
        "https://me:hush#1@example.com/a",
        "https://example.com/a#hush",
        "https://example.com/rest/1/hush0123456789abcd/",
    ],
)
def test_no_key_in_an_address_or_a_header_is_shown(address):
    assert "hush" not in said("http_request", path=address, headers={"X-Key": "hush"})
    assert "hush" not in said("http_list", path=address) + said("http_upsert", create_path=address)
    assert "hush" not in said("notice", text=f"See {address} now")


def test_no_key_in_code_or_a_condition_is_shown():
    assert "hush" not in said("python", code="key = 'hush'") + said("python", code="# key = 'hush'\nrecord")
    assert "hush" not in said("check", conditions=[{"field": "token", "op": "eq", "value": "hush"}])


def test_every_built_in_kind_has_its_own_summary():
    for kind in registry.kinds().values():
        assert set(kind.summary_fields) <= set(kind.form.base_fields) - set(kind.form.secret_names())
        assert kind.summary_fields or kind.summary.__func__ is not Kind.summary.__func__


def test_a_summary_that_fails_leaves_the_kinds_title():
    assert said("sql_query") == "SQL query"
