"""Procrastinate, tuned: an async job a record and step, woken by NOTIFY, with a 50 ms poll and eight at once."""

import asyncio
import json
import logging
import sys
import threading

from procrastinate import App, PsycopgConnector, SyncPsycopgConnector
from psycopg_pool import AsyncConnectionPool

from tests.benchmarks.peers import front

logging.getLogger("procrastinate").setLevel(logging.ERROR)
url, port = sys.argv[1:]
app = App(connector=PsycopgConnector(conninfo=url, min_size=10))
# The web threads have connections of their own, so a post does not wait for the worker's loop.
web = App(connector=SyncPsycopgConnector(conninfo=url))
pool = AsyncConnectionPool(url, min_size=8, kwargs={"autocommit": True}, open=False)


@app.task(name="lower")
async def lower(record):
    await has_amount.defer_async(record=front.lowered(record))


@app.task(name="has_amount")
async def has_amount(record):
    if record["amount"] > 0:
        await store.defer_async(record=record)


@app.task(name="store")
async def store(record):
    async with pool.connection() as db:
        await db.execute(front.STORE, [record["id"], json.dumps(record)])


def accept(record):
    web.configure_task("lower").defer(record=record)


async def work():
    async with app.open_async(), pool:
        await app.run_worker_async(concurrency=8, listen_notify=True, fetch_job_polling_interval=0.05)


with web.open():
    web.schema_manager.apply_schema()
    threading.Thread(target=front.serve, args=(accept, port), daemon=True).start()
    asyncio.run(work())
