"""DBOS, tuned: a workflow a record, a 10 ms poll, eight at once. It runs in a venv of its own, and prints JSON."""

import json
import statistics
import sys
import threading
import time

from dbos import DBOS
from psycopg_pool import ConnectionPool

from tests.benchmarks.leads import kept, lead

url, count, events = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
DBOS(config={"name": "peer", "system_database_url": url, "log_level": "ERROR", "run_admin_server": False})
pool = ConnectionPool(url, min_size=8, kwargs={"autocommit": True})
ended = threading.Semaphore(0)


@DBOS.step()
def lower(record):
    return {**record, "email": record["email"].strip().lower()}


@DBOS.step()
def has_amount(record):
    return record["amount"] > 0


@DBOS.step()
def store(record):
    with pool.connection() as db:
        upsert = "INSERT INTO result VALUES (%s, %s) ON CONFLICT (id) DO UPDATE SET data = excluded.data"
        db.execute(upsert, [record["id"], json.dumps(record)])


@DBOS.workflow()
def funnel(record):
    if has_amount(record := lower(record)):
        store(record)
    ended.release()


def main():
    with pool.connection() as db:
        db.execute("CREATE TABLE result (id bigint PRIMARY KEY, data text)")
    DBOS.launch()
    queue = DBOS.register_queue("leads", worker_concurrency=8, polling_interval_sec=0.01)
    time.sleep(2)
    started = time.perf_counter()
    for number in range(count):
        queue.enqueue(funnel, lead(number))
    for _ in range(count):
        ended.acquire()
    rate = count / (time.perf_counter() - started)
    with pool.connection() as db:
        assert db.execute("SELECT count(*) FROM result").fetchone()[0] == kept(count)
    latencies = []
    for number in range(events):
        time.sleep(0.2 + number % 7 / 1000)
        started = time.perf_counter()
        queue.enqueue(funnel, lead(count + number * 10 + 1))
        ended.acquire()
        latencies.append((time.perf_counter() - started) * 1000)
    p50, p95 = statistics.median(latencies), statistics.quantiles(latencies, n=20)[-1]
    print(json.dumps({"records a second": rate, "p50, ms": p50, "p95, ms": p95}))
    DBOS.destroy()
    pool.close()


main()
