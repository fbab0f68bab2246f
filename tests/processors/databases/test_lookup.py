import pytest

from processors.failures import Broken, Invalid
from processors.forms import SettingsError
from processors.kinds.sql_lookup import SqlLookupForm
from processors.models import Connection
from tests.driver import FORM, SAVE
from tests.processors.databases.steps import build, item

STOCK = [
    "CREATE TABLE stock (id bigint PRIMARY KEY, sku varchar(30), qty int)",
    "INSERT INTO stock VALUES (7, '007', 1), (8, 'O''Hara', 2), (9007199254740993, 'B', 3), (10, 'B', 4)",
]


def look_up(erp, query, value=None, **config):
    params = {"v": "{{ v }}"} if "%(v)s" in query else {}
    lookup = build(erp, "sql_lookup", {"query": query, "params": params, "save_as": "found", **config}, writes=True)
    return lookup.handle(item(v=value)).data["found"]


def test_a_record_gets_its_one_row_goes_to_no_or_is_queued(sluice, erp):
    erp.run(*STOCK)
    config = {"connection": "erp", "query": "select qty from stock where sku = %(sku)s;", "params": {"sku": "{{ id }}"}}
    sluice.load(
        FORM,
        {"name": "stock", "kind": "sql_lookup", "config": {**config, "save_as": "stock", "if_missing": "no"}},
        {**SAVE, "after": "stock.yes"},
        {"name": "lacking", "kind": "table", "after": "stock.no", "config": {"table": "lacking"}},
        connections=erp.connections(),
    )
    for sku in ("O'Hara", 7, "' OR ''='", "B"):
        sluice.post({"id": sku})
    sluice.drain()
    assert sluice.table() == [{"id": "O'Hara", "stock": {"qty": 2}}]
    assert sorted(str(row["id"]) for row in sluice.table("lacking")) == ["' OR ''='", "7"]
    assert [entry["error"] for entry in sluice.queue()] == ['The query finds more rows than 1 for: {"sku":"B"}']
    [call] = sluice.json("trace", "leads", "O'Hara")["revisions"][0]["steps"][1]["calls"]
    assert ('"params":{"sku":"O\'Hara"}' in call["sent"], call["reply"]) == (True, '{"stock":{"qty":2}}')


def test_a_value_finds_only_its_own_row(erp):
    erp.run(*STOCK)
    by_id = "SELECT qty FROM stock WHERE id = %(v)s -- not %(v)s"
    assert look_up(erp, by_id, 9007199254740993) == {"qty": 3}
    for value, cause in [(9007199254740992, "no row"), (None, "no row"), ("7abc", "7abc")]:
        with pytest.raises(Invalid, match=cause):
            look_up(erp, by_id, value)
    listed = "SELECT qty FROM stock WHERE sku LIKE concat(trim(%(v)s), '%') AND qty %% 100 > 0 ORDER BY qty DESC"
    assert look_up(erp, listed, "B", many=True) == [{"qty": 4}, {"qty": 3}]
    assert look_up(erp, listed, "Z", many=True, if_missing="pass") == []


def test_values_come_exact_and_alike_from_both_servers(erp):
    moments = erp.either("at timestamp, instant timestamptz, b bytea", "at datetime, instant timestamp, b blob")
    utc, raw = erp.either(("SET TimeZone = 'UTC'", "'\\x00ff'"), ("SET time_zone = '+00:00'", "X'00ff'"))
    erp.run(
        f"CREATE TABLE t (large decimal(22, 2), small decimal(4, 2), day date, {moments}, nothing int)",
        utc,
        "INSERT INTO t VALUES (12345678901234567890.12, 0.1, '2027-03-01', '2027-03-01 09:00', '2027-07-01',"
        f" {raw}, NULL)",
    )
    expected = {"large": "12345678901234567890.12", "small": 0.1, "day": "2027-03-01", "at": "2027-03-01T09:00:00"}
    expected |= {"instant": "2027-07-01T02:00:00+02:00", "b": "\\x00ff", "nothing": None}
    assert look_up(erp, "SELECT * FROM t") == expected


def test_a_query_that_is_wrong_or_writes_fails_the_run(erp):
    erp.run(*STOCK)
    wrong = {
        "SELECT qty FROM stocks": "stocks",
        "SELECT price FROM stock": "price",
        "SELECT qty FROM stock a, stock b": "ambiguous",
        "SELECT qty, id AS qty FROM stock": "two columns called “qty”",
        "SELECT qty FROM stock WHERE sku = '%(v)s'": "inside quotes",
        "SELECT 1; DELETE FROM stock": "syntax",
        "SELECT * FROM stock FOR UPDATE": "(?i)read.only transaction",
    }
    for query, cause in wrong.items():
        with pytest.raises(Broken, match=cause):
            look_up(erp, query)
    assert erp.run("SELECT count(*) FROM stock") == [(4,)]


@pytest.mark.django_db
def test_the_form_names_what_does_not_fit_the_query():
    wrong = {
        "SELECT {{ sku }}": "not a template",
        "DELETE FROM stock": "must start with SELECT",
        "SELECT %(sku)s, %(day)s": "has %(day)s, and no parameter",
        "/* all */ SELECT 1": "does not use %(sku)s",
    }
    Connection.objects.create(name="erp", kind="mysql")
    for query, cause in wrong.items():
        with pytest.raises(SettingsError) as refusal:
            SqlLookupForm.parse({"connection": "erp", "query": query, "params": {"sku": "{{ sku }}"}})
        assert cause in str(refusal.value)
