"""The keys and hashes of varied arrivals. If one changed, records that were sent would be sent again.

A release's recording is compared with what these same arrivals give today, so add cases and never change one.
"""

import json

from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management.color import no_style
from django.db import connection

from funnels.models import Funnel, Processor, Record
from processors.models import Connection, Memo, Row, Table
from reliability.models import IdempotencyKey
from tests.compatibility.receivers import CONNECTIONS, MODEL_URL, crm_holding, reachable_at
from tests.driver import DEAL, PING, SAVE, step
from tests.fakes.google import key_file
from tests.fakes.model import FakeModel

BODIES = [
    {"id": 1, "name": "Ann", "phone": "+7 (900) 000-00-01"},
    {"id": 1, "name": "Ann Lee", "phone": "89000000001"},
    {"id": "007", "Full Name": "Ёлкин Пётр", "full-address": "Тверь, ул. Новая 5"},
    {"id": " padded ", "note": "two\nlines\tand 😀", "empty": "", "nothing": None, "yes": True},
    {"id": 2.50, "amount": 1250.10, "large": 10**20, "small": 1e-7, "whole": 3.0},
    {"id": "nested", "order": {"Z": [1, "2", {"b": None}], "a": {}}, "items": []},
    {"id": "twins", "Name": "upper", "name": "lower"},
    {"id": "ключ/é" * 60},
    {"id": "", "name": "an empty key"},
    {"name": "no key"},
]
VERSIONS = [7, "12.5", "2027-03-01", "2027-03-01T10:00:00+05:00", "25.02.2027 10:30", "soon"]
FILES = {
    "plain.csv": b'id,Full Name,amount,day\n1,Ann,1250.50,2027-03-01\n002,"Lee, Bo",10.00,\n3,a,b,c,slipped\n',
    "russian.csv": "id;Имя;Сумма;Дата\n4;Пётр Ёлкин;1 250,50;25.02.2027\n5;Анна Иванова;7,00;01.03.2027\n".encode(
        "cp1251"
    ),
    "lines.jsonl": b'{"id": 6, "price": 1.50, "tags": ["a"]}\n',
    "list.json": b'{"leads": [{"id": 7, "price": "1.50"}]}',
}
# These are never called: only their targets are worked out.
VENDORS = {
    "b24": {"kind": "bitrix24", "url": "https://portal.example.com/rest/1/code/"},
    "amo": {"kind": "amocrm", "url": "https://amo.example.com", "token": "t"},
    "hub": {"kind": "hubspot", "url": "https://hub.example.com", "token": "t"},
}


def _token(slug):
    return f"{slug}-token-0123456789"


def _load(sluice, slug, config, *steps, **passport):
    form = {"name": "form", "kind": "webhook", "config": {"token": _token(slug), **config}}
    sluice.load(form, *steps, slug=slug, **passport)


def _count_ids_from_one():
    """Some hashes include the id of a funnel, a step or a connection."""
    tables = [{"table": model._meta.db_table, "column": "id"} for model in (Funnel, Processor, Connection, Table)]
    with connection.cursor() as cursor:
        for statement in connection.ops.sequence_reset_by_name_sql(no_style(), tables):
            cursor.execute(statement)


def _post_records(sluice):
    _load(sluice, "keyed", {"key": "lead-{{ id }}"}, PING, DEAL, SAVE, connections=CONNECTIONS)
    for body in BODIES:
        sluice.post(body, _token("keyed"))
    _load(sluice, "keyless", {})
    sluice.post(BODIES, _token("keyless"))
    sluice.post({"a": 1}, _token("keyless"), **{"Idempotency-Key": "from-header"})
    sluice.post([{"a": 2}, {"a": 3}], _token("keyless"), **{"webhook-id": "msg_1"})
    address = f"/hooks/{_token('keyless')}"
    sluice.client.post(f"{address}?utm=x", "a[b]=1&c[]=2&c[]=3&name=%D0%AF", "application/x-www-form-urlencoded")
    sluice.client.post(address, {"name": "multipart", "tags": ["a", "b"]})
    _load(sluice, "versioned", {"key": "{{ id }}", "version": "{{ at }}"})
    sluice.post([{"id": number, "at": at} for number, at in enumerate(VERSIONS)], _token("versioned"))


def _post_orders(sluice):
    steps = [
        step(PING, {"once_per": period, "once_key": "{{ email }}"}, name=period, after="form")
        for period in ("day", "week", "month", "ever")
    ]
    steps += [
        {"name": "first", "kind": "dedupe", "after": "form", "config": {"by": "{{ phone }}"}},
        {"name": "ask", "kind": "llm", "config": {"connection": "ai", "model": "small", "instruction": "A factory?"}},
        {"name": "lines", "kind": "split", "after": "form", "config": {"field": "items"}},
        step(PING, name="line"),
        step(PING, {"part_size": 10}, name="bulk", after="lines"),
        step(SAVE, {"table": "lines"}),
    ]
    model = {"ai": {"kind": "openai", "url": MODEL_URL, "token": "k"}}
    _load(sluice, "orders", {"key": "{{ id }}"}, *steps, connections=model)
    order = {"id": "o1", "email": " Ann@Example.com", "phone": "8 900 000-00-01", "items": [{"sku": "a"}, "b"]}
    sluice.post(order, _token("orders"))


def _read_sources(sluice):
    for name, content in FILES.items():
        (sluice.files.parent / name).write_bytes(content)
    for slug, config in {"files": {"key": "{{ id }}"}, "keyless-files": {}}.items():
        sluice.load({"name": "upload", "kind": "file", "config": config}, slug=slug)
        for name in FILES:
            sluice.command("upload_file", slug, sluice.files.parent / name)
    sluice.drain()
    periods = [{"name": each, "kind": "period", "config": {"period": each}} for each in ("day", "week", "month")]
    rows = {"name": "rows", "kind": "table_rows", "config": {"table": "lines", "each": "week"}}
    sluice.load(*periods, rows, slug="periods")
    sluice.run(slug="periods")


def _targets(sluice):
    steps = [
        {"name": "b24", "kind": "bitrix24", "config": {"connection": "b24", "entity": "lead"}},
        {"name": "amo", "kind": "amocrm", "config": {"connection": "amo", "entity": "deal", "key_field": 5}},
        {"name": "hub", "kind": "hubspot", "config": {"connection": "hub", "entity": "deal", "key_field": "key"}},
        DEAL,
    ]
    _load(sluice, "vendors", {}, *steps, connections=VENDORS)
    return {
        each.name: each.build().target for each in Processor.objects.filter(funnel__slug="vendors").exclude(name="form")
    }


def _later_targets(sluice):
    columns = {"key_column": "Key", "columns": {"Name": "{{ name }}"}}
    sheet = {"spreadsheet": "https://docs.google.com/spreadsheets/d/1Ab-cD_9/edit", "sheet": "Leads"}
    steps = [
        {"name": "sql", "kind": "sql_upsert", "config": {"connection": "erp", "table": "sales.leads", **columns}},
        {"name": "sheet", "kind": "sheet_upsert", "config": {"connection": "g", **sheet, **columns}},
    ]
    connections = {
        "erp": {"kind": "postgres", "host": "db.example.com", "database": "erp", "username": "u", "writes": True},
        "g": {"kind": "google", "key": json.dumps(key_file())},
    }
    _load(sluice, "rows", {}, *steps, connections=connections)
    return {each.name: each.build().target for each in Processor.objects.filter(name__in=["sql", "sheet"])}


def _gather(sluice):
    """A group is left out: its key holds a packet's id, and is never worked out a second time."""
    steps = [
        {"name": "who", "kind": "assign", "config": {"among": ["ann", "bo"], "by": "{{ phone }}"}},
        {"name": "lines", "kind": "split", "config": {"field": "items", "key": "{{ sku }}"}},
        step(PING, name="keyed line"),
        {"name": "order", "kind": "join", "config": {"split": "lines", "save_as": "positions"}},
        step(PING, name="joined"),
    ]
    _load(sluice, "gathered", {"key": "{{ id }}"}, *steps)
    sluice.post({"id": "o2", "phone": "8 900 000-00-02", "items": [{"sku": "a/1"}, {"sku": "Б"}]}, _token("gathered"))
    sluice.drain()


def _post_documents(sluice):
    _load(sluice, "documents", {"keep_files": True})
    address = f"/hooks/{_token('documents')}"
    sluice.client.post(address, '<order id="7"><line>a</line><line n="2">b</line><note/></order>', "application/xml")
    sluice.client.post(address, {"name": "Ann", "scan": SimpleUploadedFile("scan.pdf", b"%PDF-1.4", "application/pdf")})
    (sluice.files.parent / "feed.xml").write_text('<feed><offer id="1"><p>1.50</p></offer><offer id="2"/></feed>')
    sluice.load({"name": "upload", "kind": "file", "config": {}}, slug="feed")
    sluice.command("upload_file", "feed", sluice.files.parent / "feed.xml")
    sluice.drain()


def _lines(rows):
    return sorted(" | ".join(map(str, row)) for row in rows)


def work_out(sluice):
    _count_ids_from_one()
    with crm_holding() as crm, reachable_at(MODEL_URL, FakeModel()):
        _post_records(sluice)
        _post_orders(sluice)
        sluice.drain()
        _read_sources(sluice)
        targets = _targets(sluice) | _later_targets(sluice)
        _gather(sluice)
        _post_documents(sluice)
    records = Record.objects.values_list("funnel__slug", "key", "revision", "key_hash", "content_hash", "version")
    sends = IdempotencyKey.objects.filter(processor__kind="http_request")
    return {
        "records": _lines(records),
        "blind sends": _lines(sends.values_list("processor__name", "key", "digest")),
        "Idempotency-Key headers": sorted(
            call.headers["Idempotency-Key"] for call in crm.calls if call.path == "/events"
        ),
        "keys at the receiver": crm.keys,
        "upsert targets": targets,
        "table rows": _lines(Row.objects.values_list("table__name", "key", "key_hash")),
        "memos": sorted(Memo.objects.values_list("digest", flat=True)),
    }
