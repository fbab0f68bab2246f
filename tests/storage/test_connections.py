"""PostgreSQL connections that go silent, and that threads share."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import psycopg
import pytest
from django import db
from django.db import connection, transaction

from processors.models import Table
from storage import sql, wakeups
from storage.locks import Lock, locked
from storage.postgresql import silence
from storage.postgresql.sharing import SharedConnection
from tests.driver import FORM, PING, step
from tests.fakes.database_proxy import DatabaseProxy
from tests.processes import database_url

pytestmark = pytest.mark.skipif(connection.vendor != "postgresql", reason="PostgreSQL only")


@pytest.fixture
def proxy(transactional_db, monkeypatch):
    given = connection.settings_dict
    with DatabaseProxy(given["HOST"], given["PORT"] or 5432) as proxy, monkeypatch.context() as patch:
        patch.setattr(silence, "ASK_SECONDS", 0.1)
        patch.setitem(given, "HOST", "127.0.0.1")
        patch.setitem(given, "PORT", proxy.port)
        connection.close()
        yield proxy
        connection.close()


def test_a_silent_connection_is_given_up_with_its_locks(proxy, caplog):
    proxy.loses_answer = lambda sent: b"SELECT 'lost'" in sent
    with pytest.raises(db.OperationalError), locked(Lock.FUNNEL, 1):
        sql.rows("SELECT 'lost'")
    assert "gone silent" in caplog.text
    sql.rows("SET lock_timeout = '10s'")
    with locked(Lock.FUNNEL, 1):
        assert sql.rows("SELECT 1") == [(1,)]


def test_a_long_statement_and_a_wait_for_a_lock_or_a_wake_up_are_not_cut(proxy, caplog):
    sql.rows("SELECT pg_sleep(0.8)")
    with psycopg.connect(database_url()) as holder:
        holder.execute("SELECT pg_advisory_xact_lock(7)")
        threading.Timer(0.8, holder.commit).start()
        sql.rows("SELECT pg_advisory_xact_lock(7)")
    listener = wakeups.Listener()
    listener.wait(0)
    listener.wait(0.8)
    assert len(proxy.silences) > 3, "the server was asked"
    assert "gone silent" not in caplog.text


def test_a_statement_is_not_cut_when_new_connections_are_refused(proxy):
    connection.ensure_connection()
    connection.connection.parameters["dbname"] = "no_such_database"
    assert sql.rows("SELECT 1 FROM pg_sleep(0.8)") == [(1,)]


def test_a_post_and_health_get_503(proxy, sluice, client):
    sluice.load(FORM)
    proxy.go_silent()
    assert sluice.post({"id": 1}).status_code == 503
    assert sluice.post({"id": 1}).status_code == 200
    proxy.go_silent()
    assert client.get("/health").json() == {"database": "down"}


@pytest.mark.parametrize("calls_before", [0, 2], ids=["before the calls", "after the calls"])
def test_a_commit_whose_answer_is_lost_sends_nothing_twice(proxy, sluice, crm, clock, caplog, calls_before):
    sluice.load(FORM, step(PING, parallel_calls=2), crm=crm)
    sluice.post([{"id": 1}, {"id": 2}])
    wrote_ledger, losses = threading.Event(), count()

    def loses_answer(sent):
        if b"INSERT INTO" in sent and b"idempotencykey" in sent:
            wrote_ledger.set()
        is_due = wrote_ledger.is_set() and len(crm.events) >= calls_before
        return is_due and b"COMMIT" in sent and next(losses) == 0

    proxy.loses_answer = loses_answer
    # An outcome is stored again. A start that may not have been stored ends the run, with no call.
    sluice.command("tick", "--drain", status=0 if calls_before else 1)
    clock.advance(minutes=5)
    sluice.drain()
    assert "gone silent" in caplog.text
    arrived = [event["id"] for event in crm.events]
    assert len(arrived) == len(set(arrived)) == 2 - len(sluice.queue())
    # The two starts may have shared the commit whose answer was lost.
    assert len(arrived) in ((2,) if calls_before else (0, 1))


def test_twenty_calls_at_once_open_no_connection(proxy, sluice, crm, monkeypatch):
    monkeypatch.setattr("funnels.leases.LOOK_SECONDS", 3600)
    monkeypatch.setattr(silence, "ASK_SECONDS", 3600)
    sluice.load(FORM, step(PING, parallel_calls=20), crm=crm)
    sluice.post([{"id": number} for number in range(20)])
    together, counts = threading.Barrier(20, timeout=30), []

    def count_connections(call):
        together.wait()
        counts.append(len(proxy.silences))

    crm.before = count_connections
    opened = len(proxy.silences)
    sluice.drain()
    assert sorted(event["id"] for event in crm.events) == [*range(20)]
    assert max(counts) == opened


def test_a_rollback_on_a_shared_connection_takes_only_its_own_writes(transactional_db):
    shared = SharedConnection.of_this_thread()

    def write(number):
        with shared.borrowed():
            Table.objects.create(name=f"kept{number}")
            with transaction.atomic():
                Table.objects.create(name=f"undone{number}")
                transaction.set_rollback(True)
            return sql.rows("SELECT pg_backend_pid()")[0]

    with ThreadPoolExecutor(8) as pool:
        sessions = set(pool.map(write, range(40)))
    assert sessions == set(sql.rows("SELECT pg_backend_pid()"))
    assert set(Table.objects.values_list("name", flat=True)) == {f"kept{number}" for number in range(40)}
