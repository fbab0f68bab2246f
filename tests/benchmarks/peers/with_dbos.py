"""DBOS, tuned: a workflow a record, from a queue with a 10 ms poll and eight at once, or `direct`, with no queue."""

import json
import sys

from dbos import DBOS
from psycopg_pool import ConnectionPool

from tests.benchmarks.peers import front

url, port, *flags = sys.argv[1:]
DBOS(config={"name": "peer", "system_database_url": url, "log_level": "ERROR", "run_admin_server": False})
pool = ConnectionPool(url, min_size=8, kwargs={"autocommit": True}, open=True)


@DBOS.step()
def lower(record):
    return front.lowered(record)


@DBOS.step()
def has_amount(record):
    return record["amount"] > 0


@DBOS.step()
def store(record):
    with pool.connection() as db:
        db.execute(front.STORE, [record["id"], json.dumps(record)])


@DBOS.workflow()
def funnel(record):
    record = lower(record)
    if has_amount(record):
        store(record)


DBOS.launch()
if "direct" in flags:
    front.serve(lambda record: DBOS.start_workflow(funnel, record), port)
else:
    queue = DBOS.register_queue("leads", worker_concurrency=8, polling_interval_sec=0.01)
    front.serve(lambda record: queue.enqueue(funnel, record), port)
