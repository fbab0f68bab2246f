"""What the pages offer while a funnel for orders with lines is being built."""

import json

from django.urls import reverse

from config.admin.funnels.funnel_sample import sample
from funnels.graph import Graph
from processors.models import Table
from tests.driver import FORM, funnel_document, step

TRY = "/admin/funnels/processor/try/"
ORDER = {"id": 1, "items": [{"id": 90, "sku": "tea"}, {"id": 91, "sku": "cup"}]}
LINES = {"name": "lines", "kind": "split", "config": {"field": "items"}}
QUERY = "SELECT title, p.cost AS `price` FROM prices p WHERE sku = %(sku)s"
PRICE = {
    "name": "price",
    "kind": "sql_lookup",
    "config": {"connection": "firm", "query": QUERY, "params": {"sku": "{{ sku }}"}},
}
WHOLE = {"name": "whole", "kind": "join", "config": {"split": "lines", "each": {"sku": "{{ sku }}"}}}
PRICED = step(WHOLE, {"each": {"sku": "{{ sku }}", "price": "{{ price }}"}})


def build_after_one_order(sluice, *steps):
    funnel = sluice.load(FORM)
    sluice.post(ORDER)
    sluice.drain()
    firm = {"kind": "mysql", "host": "127.0.0.1", "database": "firm", "username": "sluice"}
    sluice.load_text(json.dumps(funnel_document(FORM, *steps, connections={"firm": firm})))
    return funnel


def try_after_the_join(web, funnel):
    return web.post(f"{TRY}?funnel={funnel.pk}&kind=set", {"after": f"{funnel.processors.get(name='whole').pk}.next"})


def test_after_a_new_join_the_record_is_offered_and_not_its_part(sluice, web):
    page = try_after_the_join(web, build_after_one_order(sluice, LINES, WHOLE))
    offered = page.context["sample_form"].initial["sample"]
    assert (offered["id"], offered["parts"]) == (1, [{"sku": "tea"}])
    assert "Only one of the parts" in page.text


def test_a_join_that_lacks_what_a_new_look_up_adds_says_so(sluice, web):
    page = try_after_the_join(web, build_after_one_order(sluice, LINES, PRICE, PRICED))
    assert page.context["sample_form"].initial["sample"]["parts"] == [{"sku": "", "price": ""}]
    assert "No record has passed “price” yet" in page.text


def test_the_test_record_does_not_hide_what_a_query_selects(sluice):
    funnel = build_after_one_order(sluice, LINES, PRICE, PRICED)
    assert sample(funnel.processors.get(name="form"), Graph(funnel))["items"] == [{"sku": "Test"}]


def test_the_trace_says_when_a_records_own_value_hides_the_rows(sluice):
    Table.objects.create(name="prices").rows.create(key="tea", data={"sku": "TEA", "price": 4.1})
    sluice.load(FORM, {"name": "price", "kind": "lookup", "config": {"table": "prices", "value": "{{ sku }}"}})
    sluice.post([{"id": 1, "sku": "tea", "price": "0.01"}, {"id": 2, "sku": "tea", "price": "4.10"}])
    sluice.drain()
    assert "keeps its own values of: price." in sluice.command("trace", "leads", "1")
    assert "keeps its own" not in sluice.command("trace", "leads", "2")


def test_no_unsigned_post_is_offered_for_a_signed_webhook(sluice, web):
    url = reverse("admin:funnels_funnel_change", args=[sluice.load(FORM).pk])
    assert "Try it with curl" in web.get(url).text
    sluice.load(step(FORM, {"signature": "shopify", "signing_secret": "secret"}))
    page = web.get(url).text
    assert ("Try it with curl" in page, "only signed posts" in page) == (False, True)
