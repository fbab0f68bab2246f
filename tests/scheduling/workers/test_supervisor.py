"""What `work` and `serve` survive, with real processes. A short lease makes the supervisor impatient."""

import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import transaction
from django.utils import timezone
from django_q.models import OrmQ
from django_q.tasks import async_task

from reliability.models import Mark
from scheduling.engine import requests
from tests.driver import FORM, PING, SAVE, UPLOAD, step
from tests.processes import crew_of, post, serving, session_members, started, wait_for

QUICK = {"SLUICE_LEASE_SECONDS": "6", "SLUICE_MAX_RUNS": "1"}
ONE_BY_ONE = step(PING, parallel_calls=1)


@pytest.fixture
def held(crm):
    """The CRM takes every call, and answers none until this is set."""
    release = threading.Event()
    crm.after = lambda call: release.wait(90) and None
    yield release
    release.set()


def crew(work):
    """The two workers, the monitor and the pusher, once all are there. Oldest first."""
    return wait_for(lambda: len(found := crew_of(work.cluster)) == 4 and found)


def workers_seen(times):
    seen = set()
    wait_for(lambda: seen.update(Mark.objects.filter(name="workers").values_list("at")) or len(seen) > times)


@pytest.mark.parametrize("victims", ["idle workers", "monitor"])
def test_work_goes_on_after_a_kill_that_leaves_every_process_looking_well(sluice, victims, tmp_path):
    sluice.load(FORM, SAVE)
    # These keep the first tick waiting, since its worker is then replaced.
    for name in ("one", "two"):
        async_task("tests.tasks.occupy", tmp_path / name)
    with started("work", **QUICK) as work:
        wait_for(lambda: (tmp_path / "one").exists() and (tmp_path / "two").exists())
        (*workers, monitor, pusher), first = crew(work), work.cluster
        for name in ("one", "two"):
            (tmp_path / name).unlink()
        wait_for(lambda: len(set(crew(work)) & set(workers)) == 1 and not OrmQ.objects.exists())
        for pid in [monitor] if victims == "monitor" else set(crew(work)) - {monitor, pusher}:
            os.kill(pid, signal.SIGKILL)
        sluice.post({"id": 1})
        wait_for(lambda: "Starting new ones" in work.output and not session_members(first))
        assert wait_for(sluice.table) == [{"id": 1}]


def test_a_killed_sentinel_costs_no_call_in_flight_and_leaves_no_orphans(sluice, crm, held):
    sluice.load(FORM, ONE_BY_ONE, crm=crm)
    sluice.post([{"id": 1}, {"id": 2}])
    with started("work", **QUICK) as work:
        wait_for(lambda: crm.events)
        first = work.cluster
        os.kill(first, signal.SIGKILL)
        wait_for(lambda: "Starting new ones" in work.output)
        held.set()
        wait_for(lambda: sluice.balance().get("delivered") == 2 and not session_members(first))
    assert crm.events == [{"id": 1}, {"id": 2}]


def test_a_worker_frozen_inside_a_transaction_is_ended(sluice, tmp_path):
    sluice.load(FORM, SAVE)
    async_task("tests.tasks.freeze_in_transaction", tmp_path / "frozen")
    with started("work", **QUICK) as work:
        wait_for((tmp_path / "frozen").exists)
        assert sluice.post({"id": 1}).status_code == 200
        wait_for(lambda: sluice.table() and "was frozen" in work.output)
    assert not Mark.objects.filter(name="frozen").exists()


def test_a_busy_cluster_is_left_alone_and_a_call_may_outlast_the_lease(sluice, crm, held, tmp_path):
    sluice.load(FORM, PING, crm=crm)
    sluice.post({"id": 1})
    with started("work", **{**QUICK, "SLUICE_LEASE_SECONDS": "4"}) as work:
        wait_for(lambda: crm.events)
        async_task("tests.tasks.occupy", tmp_path / "busy")
        wait_for((tmp_path / "busy").exists)
        workers_seen(5)
        (tmp_path / "busy").unlink()
        held.set()
        wait_for(lambda: sluice.balance().get("delivered"))
    assert "Starting new ones" not in work.output
    assert [run["status"] for run in sluice.runs("ping")] == ["succeeded"]
    assert len(crm.calls) == 1


def test_a_worker_frozen_past_its_lease_writes_nothing_and_starts_no_call(sluice, crm, held):
    sluice.load(FORM, ONE_BY_ONE, crm=crm)
    sluice.post([{"id": 1}, {"id": 2}, {"id": 3}])
    with started("tick", "--drain", SLUICE_LEASE_SECONDS="2") as sleeper:
        wait_for(lambda: crm.events)
        # Holding SQLite's lock, so that the process is not frozen with it.
        with transaction.atomic():
            sleeper.popen.send_signal(signal.SIGSTOP)
            os.waitpid(sleeper.popen.pid, os.WUNTRACED)
        try:
            held.set()
            wait_for(lambda: sluice.drain() or sluice.balance().get("delivered") == 2)
            before = sluice.runs(), sluice.queue(), sluice.balance()
        finally:
            sleeper.popen.send_signal(signal.SIGCONT)
        sleeper.popen.wait(60)
    assert "lost its lease" in sleeper.output
    assert (sluice.runs(), sluice.queue(), sluice.balance()) == before
    assert [entry["failure"] for entry in sluice.queue()] == ["unknown"]
    assert len(crm.calls) == 3


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["stopped", "killed"])
def test_the_supervisors_end_finishes_the_call_in_flight_and_hands_back_the_rest(sluice, crm, held, number):
    sluice.load(UPLOAD, ONE_BY_ONE, crm=crm)
    sluice.write_csv(3)
    sluice.command("run_funnel", "leads")
    with started("work", SLUICE_MAX_RUNS="1", TMPDIR=str(sluice.files)) as work:
        wait_for(lambda: crm.events)
        cluster = work.cluster
        work.popen.send_signal(number)
        wait_for(lambda: list(sluice.files.glob("*/stop")))
        held.set()
        wait_for(lambda: not session_members(cluster))
        assert work.popen.wait(60) == (0 if number == signal.SIGTERM else -number)
    assert sluice.packets("ping") == {"done": 1, "waiting": 2}
    assert not list(sluice.files.glob("sluice-cluster-*"))
    sluice.drain()
    assert [event["id"] for event in crm.events] == ["1", "2", "3"]


def test_a_stopping_server_refuses_new_posts_and_answers_the_one_under_way(sluice, crm, held):
    def refuses():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", int(server.url.rpartition(":")[2])))

    sluice.load(FORM, PING, crm=crm, execution="sync")
    with serving("--no-workers") as server, ThreadPoolExecutor(1) as sender:
        reply = sender.submit(post, server, {"id": 1})
        wait_for(lambda: crm.events)
        server.popen.terminate()
        wait_for(refuses)
        held.set()
        assert reply.result()
        assert server.popen.wait(60) == 0
    assert sluice.balance() == {"received": 1, "delivered": 1}


def test_tasks_left_in_other_queues_do_not_hold_back_a_wake_up(sluice):
    OrmQ.objects.bulk_create(OrmQ(key=f"canary-{number}", lock=timezone.now()) for number in range(9))
    requests.wake()
    assert OrmQ.objects.count() == 10


def test_the_pool_option_is_refused(sluice, settings, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(settings.DATABASES["default"]["OPTIONS"], "pool", True)
        assert "Take `pool` out" in sluice.command("check", status=1)
