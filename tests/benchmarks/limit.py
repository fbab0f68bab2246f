"""The physical limit: the bare drivers, one narrow table, one partial index, no ledger, 500 rows a transaction."""

import json
import sqlite3
import time

import psycopg

from tests.benchmarks.leads import kept, lead

BATCH = 500


def _through(step, rows):
    """The texts that go on from `step`, each with its record's id."""
    leads = [json.loads(text) for _id, text in rows]
    if step == 1:
        leads = [{**each, "email": each["email"].strip().lower()} for each in leads]
    return [(each["id"], json.dumps(each)) for each in leads if step != 2 or each["amount"] > 0]


def _batches(count):
    for start in range(0, count, BATCH):
        yield [(1, json.dumps(lead(number))) for number in range(start, min(start + BATCH, count))]


def _tables(identity):
    return [
        f"CREATE TABLE packet (id {identity} PRIMARY KEY, step int, done int DEFAULT 0, data text)",
        "CREATE INDEX waiting ON packet (step, id) WHERE done = 0",
        "CREATE TABLE result (id bigint PRIMARY KEY, data text)",
    ]


def on_sqlite(path, count):
    """Seconds taken."""
    db = sqlite3.connect(path)
    for statement in ["PRAGMA journal_mode=WAL", "PRAGMA synchronous=FULL", *_tables("integer")]:
        db.execute(statement)
    started, insert = time.perf_counter(), "INSERT INTO packet (step, data) VALUES (?, ?)"
    for rows in _batches(count):
        with db:
            db.executemany(insert, rows)
    for step in (1, 2, 3):
        take = f"SELECT id, data FROM packet WHERE step = {step} AND done = 0 ORDER BY id LIMIT {BATCH}"
        while rows := db.execute(take).fetchall():
            with db:
                db.executemany("UPDATE packet SET done = 1 WHERE id = ?", [row[:1] for row in rows])
                if step < 3:
                    db.executemany(insert, [(step + 1, text) for _id, text in _through(step, rows)])
                else:
                    upsert = "INSERT INTO result VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET data = excluded.data"
                    db.executemany(upsert, _through(step, rows))
    seconds = time.perf_counter() - started
    assert db.execute("SELECT count(*) FROM result").fetchone()[0] == kept(count)
    return seconds


def on_postgresql(url, count):
    def copy(rows):
        with db.cursor().copy("COPY packet (step, data) FROM STDIN") as stream:
            for row in rows:
                stream.write_row(row)

    with psycopg.connect(url, autocommit=True) as db:
        for statement in _tables("bigserial"):
            db.execute(statement)
        started = time.perf_counter()
        for rows in _batches(count):
            copy(rows)
        db.execute("ANALYZE packet")
        for step in (1, 2, 3):
            take = f"SELECT id, data FROM packet WHERE step = {step} AND done = 0 ORDER BY id LIMIT {BATCH}"
            rows = True
            while rows:
                with db.transaction():
                    rows = db.execute(f"{take} FOR UPDATE SKIP LOCKED").fetchall()
                    db.execute("UPDATE packet SET done = 1 WHERE id = ANY(%s)", [[row[0] for row in rows]])
                    if step < 3:
                        copy((step + 1, text) for _id, text in _through(step, rows))
                    elif rows:
                        db.execute(
                            "INSERT INTO result SELECT * FROM unnest(%b::bigint[], %b::text[]) "
                            "ON CONFLICT (id) DO UPDATE SET data = excluded.data",
                            [list(column) for column in zip(*_through(step, rows), strict=True)],
                        )
        seconds = time.perf_counter() - started
        assert db.execute("SELECT count(*) FROM result").fetchone()[0] == kept(count)
    return seconds
