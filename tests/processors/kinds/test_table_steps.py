"""lookup, dedupe, split, and tax numbers."""

import json

import pytest

from processors.failures import Invalid
from processors.models import Table
from processors.values import cleaners
from scheduling.actions import rows as row_actions
from tests.driver import DEAL, FORM, PING, SAVE, funnel_document, step

LOOKUP = {"name": "find", "kind": "lookup", "config": {"table": "managers", "value": "{{ region }}"}}
DEDUPE = {"name": "once", "kind": "dedupe", "config": {"by": "{{ phone }}", "within": "1d"}}
SPLIT = {"name": "lines", "kind": "split", "config": {"field": "items"}}


def send(sluice, *bodies):
    sluice.post(list(bodies))
    sluice.drain()


@pytest.fixture
def managers(sluice):
    row_actions.write_row("managers", "Орёл", {"id": 99, "manager": 7, "phone": "+79000000001"})


def test_lookup_adds_what_the_record_lacks_and_queues_a_miss(sluice, managers):
    sluice.load(FORM, LOOKUP, SAVE)
    send(sluice, {"id": 1, "region": " ОРЕЛ"}, {"id": 2, "region": "Tula"})
    assert sluice.table() == [{"id": 1, "region": " ОРЕЛ", "manager": 7, "phone": "+79000000001"}]
    assert "Tula" in sluice.queue()[0]["error"]


def test_lookup_has_a_default_row(sluice, managers):
    sluice.load(FORM, step(LOOKUP, {"default": {"manager": "1"}, "save_as": "desk"}), SAVE)
    send(sluice, {"id": 1, "region": "Tula"})
    assert sluice.table()[0]["desk"] == {"manager": "1"}


def test_lookup_can_drop_known_ones_by_a_column(sluice, managers):
    known = step(LOOKUP, {"value": "{{ tel }}", "column": "phone", "if_missing": "no"})
    sluice.load(FORM, known, step(SAVE, after="find.no"))
    send(sluice, {"id": 1, "tel": "8 (900) 000-00-01"}, {"id": 2, "tel": "8 (900) 000-00-02"})
    send(sluice, {"id": 3, "tel": "\u202a+7 900 000\u201100\u201101\u202c"})
    assert [row["id"] for row in sluice.table()] == [2]


def test_a_missing_table_fails_the_run_and_queues_nothing(sluice):
    sluice.load(FORM, LOOKUP)
    Table.objects.all().delete()
    send(sluice, {"id": 1, "region": "Tula"})
    assert (sluice.packets("find"), sluice.runs("find")[0]["error"]) == (
        {"waiting": 1},
        "There is no table “managers”.",
    )


def test_dedupe_lets_one_through_in_each_period(sluice, clock):
    sluice.load(FORM, DEDUPE, SAVE)
    phones = ["+7 900 000-00-01", "89000000001", "", "", "89000000002"]
    send(sluice, *({"id": number, "phone": phone} for number, phone in enumerate(phones)), {"id": "none"})
    for number, hours in ((5, 23), (6, 1), (7, 1)):
        clock.advance(hours=hours)
        send(sluice, {"id": number, "phone": phones[0]})
    assert [row["id"] for row in sluice.table()] == [0, 2, 3, 4, 6]
    assert [entry["key"] for entry in sluice.queue()] == ["none"]


def test_each_part_of_a_split_is_sent_once_under_its_own_key(sluice, crm):
    sluice.load(FORM, SPLIT, DEAL, PING, crm=crm)
    send(
        sluice,
        {"id": 1, "items": [{"sku": "a"}, {"sku": "a"}, "loose"]},
        {"id": 2, "items": []},
        {"id": 3, "items": "x"},
    )
    assert crm.keys == ["1/1", "1/2", "1/3"]
    assert sorted(crm.events, key=str) == [{"id": 1, "item": "loose"}, {"id": 1, "sku": "a"}, {"id": 1, "sku": "a"}]
    assert sluice.balance() == {"received": 3, "delivered": 1, "filtered": 1, "queued": 1}


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("7707 083 893", "7707083893"),
        (7707083893.0, "7707083893"),
        ("500100732259", "500100732259"),
        (274062111, "0274062111"),
    ],
)
def test_a_tax_number_is_put_into_its_standard_form(typed, clean):
    assert cleaners.inn(typed, {}) == clean


@pytest.mark.parametrize(
    "typed", ["7707083894", "500100732258", "500100732269", "77070838", "0000000000", "77O7083893"]
)
def test_a_wrong_tax_number_is_refused(typed):
    with pytest.raises(Invalid, match="tax number"):
        cleaners.inn(typed, {})


@pytest.mark.parametrize("if_missing", ["invalid", "pass"])
def test_lookup_says_when_no_row_has_its_column(sluice, managers, if_missing):
    sluice.load(FORM, step(LOOKUP, {"column": "phoen", "if_missing": if_missing}), SAVE)
    send(sluice, {"id": 1, "region": "+79000000001"})
    assert "No row of the table managers has a value in “phoen”." in sluice.command("trace", "leads", "1")


@pytest.mark.parametrize(("within", "warns"), [("0s", True), ("", False), ("1s", False)])
def test_an_import_warns_that_a_period_of_zero_is_the_longest(sluice, within, warns):
    said = sluice.load_text(json.dumps(funnel_document(FORM, step(DEDUPE, {"within": within}))))
    assert ("once: A time of zero counts as none" in said) == warns
