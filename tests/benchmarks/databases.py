"""The SQL kinds against a firm's database on this host, with TLS and durable commits. Measures are as in `measures`."""

import statistics
import time

from tests.benchmarks import leads
from tests.benchmarks.isolation import load_webhook, post_json
from tests.fakes.databases import RUNNING, FirmsDatabase

ROWS = 20_000
LOOK_UPS = 2000
TABLE = """CREATE TABLE leads (
    id serial, external_id varchar(20) UNIQUE, name varchar(50), email varchar(50), phone varchar(20),
    amount decimal(12, 2), note text
)"""


def _allow_loopback(site):
    site.stop()
    site.env["SLUICE_ALLOWED_NETWORKS"] = "127.0.0.0/8"
    site.start()


def _write(table, columns):
    config = {"connection": "erp", "table": table, "key_column": "external_id", "columns": columns}
    return {"name": "db", "kind": "sql_upsert", "config": config}


def _measure(site, kind):
    _allow_loopback(site)
    with RUNNING[kind](durable=True) as server:
        erp = FirmsDatabase(**server)
        erp.run(TABLE)
        connections, figures = erp.connections(writes=True), {}
        columns = {name: f"{{{{ {name} }}}}" for name in leads.lead(0) if name != "id"}
        for slug, mark in (("inserted", "new"), ("updated", "changed")):
            write = _write("leads", columns | {"name": f"{mark} {{{{ id }}}}"})
            site.load_file(slug, ROWS, [write], connections=connections)
            before = site.cpu_seconds()
            figures[f"{slug} a second"] = ROWS / site.run(slug)
            figures[f"{slug} a CPU second"] = ROWS / (site.cpu_seconds() - before)
            counts = f"SELECT count(*), count(CASE WHEN name = concat('{mark} ', external_id) THEN 1 END) FROM leads"
            assert erp.run(counts) == [(ROWS, ROWS)]

        source = {"name": "rows", "kind": "sql_query", "config": {"connection": "erp", "query": "SELECT * FROM leads"}}
        site.load("read", source, {"name": "store", "kind": "table", "config": {"table": "read"}})
        figures["read a second"] = ROWS / site.run("read")
        assert site.value("SELECT count(*) FROM processors_row") == ROWS

        config = {"query": "SELECT amount FROM leads WHERE external_id = %(id)s", "params": {"id": "{{ id }}"}}
        ask = {"name": "ask", "kind": "sql_lookup", "config": {"connection": "erp", "save_as": "row", **config}}
        site.load_file("asked", LOOK_UPS, [ask, {"name": "store", "kind": "table", "config": {"table": "asked"}}])
        figures["looked up a second"] = LOOK_UPS / site.run("asked")
        assert site.value("SELECT count(*) FROM processors_row") == ROWS + LOOK_UPS
        erp.line.close()
    return figures


def to_postgres(site):
    return _measure(site, "postgres")


def to_mariadb(site):
    return _measure(site, "mysql")


def leads_beside_a_feed(site, rows=50_000):
    """Three leads a second are assigned in turn and written to the firm's database, while a feed goes there too."""
    _allow_loopback(site)
    with RUNNING["postgres"](durable=True) as server:
        erp = FirmsDatabase(**server)
        erp.run(TABLE)
        erp.run("CREATE TABLE assigned (external_id varchar(20) UNIQUE, manager text)")
        connections = erp.connections(writes=True)
        assign = {"name": "turn", "kind": "assign", "config": {"among": ["ann", "bo"], "save_as": "manager"}}
        write = _write("assigned", {"manager": "{{ manager }}"})
        path = load_webhook(site, "site", assign, write, connections=connections)
        columns = {name: f"{{{{ {name} }}}}" for name in leads.lead(0) if name != "id"}
        site.load_file("feed", rows, [_write("leads", columns)], connections=connections)

        def lead_seconds(number):
            began = time.perf_counter()
            post_json(site, path, {"id": number})
            while not erp.run(f"SELECT 1 FROM assigned WHERE external_id = '{number}'"):
                assert time.perf_counter() - began < 120
                time.sleep(0.02)
            return time.perf_counter() - began

        # The first finds its worker cold.
        lead_seconds(0)
        site.inside("run_funnels", "feed")
        times = []
        while site.is_busy("feed"):
            times.append(lead_seconds(len(times) + 1))
            time.sleep(max(0, 1 / 3 - times[-1]))
        assert erp.run("SELECT count(*) FROM leads") == [(rows,)]
        shares = [share for (share,) in erp.run("SELECT count(*) FROM assigned GROUP BY manager")]
        assert (len(shares), max(shares) - min(shares) <= 1) == (2, True)
        erp.line.close()
    return {"median lead, s": statistics.median(times), "slowest lead, s": max(times), "leads": len(times)}


MEASURES = {to_postgres: 3, to_mariadb: 3, leads_beside_a_feed: 1}
