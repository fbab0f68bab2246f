"""Short chaos runs on one host and on two, and a full disk."""

import os
import resource
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta
from urllib.error import HTTPError

import pytest
import time_machine
from django.db import connection
from django.utils import timezone

from tests.chaos.judge import judge
from tests.chaos.loaded import commands_with, output_of
from tests.chaos.network import Network, NoNamespaces, ip
from tests.chaos.postgres import programs
from tests.chaos.site import Site
from tests.chaos.stage import staged
from tests.chaos.storm import Storm
from tests.driver import FORM, SAVE
from tests.processes import MANAGE, database_url, descendants, environment, post, serving, wait_for

DRAIN_LATER = """
import os, runpy, sys, time, time_machine
sys.argv = [sys.argv[1], "tick", "--drain"]
sys.path.insert(0, os.path.dirname(sys.argv[0]))
with time_machine.travel(time.time() + 180):
    runpy.run_path(sys.argv[0], run_name="__main__")
"""


def test_the_promises_hold_while_workers_are_killed_and_the_crm_fails(sluice, tmp_path):
    site = Site(tmp_path, database_url(), lease=4)
    site.env = environment(SLUICE_LEASE_SECONDS="4", TMPDIR=str(tmp_path))
    # In this process, which saves seconds.
    site.command = output_of
    storm = Storm(site, seed=1, records=100, strikes=3)
    with storm.receivers():
        storm.run(300, waits_for_parked=False)
        # The ladder's waits pass on a moved clock.
        for minutes in (3, 15, 30):
            with time_machine.travel(timezone.now() + timedelta(minutes=minutes)):
                sluice.drain()

    figures, broken = judge(storm, sluice.json)
    assert broken == {}
    assert figures["interrupted runs"]
    assert figures["reconciliation"]["delivered"] > 100
    assert figures["revisions"]["sales"]
    assert figures["changes back"]
    assert figures["orders"]
    assert figures["writes of the two-way sync"]
    assert figures["sent after the holiday"]

    storm.crm.events.append(storm.crm.events[0])
    storm.crm.deals.popitem()
    storm.crm.deals[1]["status"] = "lost"
    storm.sync.sides["east"].rows[1]["name"] = "an older one"
    storm.holiday.too_early.append("r0")
    assert set(judge(storm, sluice.json)[1]) == {
        "an event too many",
        "neither a deal nor queued",
        "a wrong deal, not queued",
        "a side without the last edits",
        "sent on a day off",
    }


@pytest.fixture
def network():
    with ThreadPoolExecutor(1) as outside, ExitStack() as stack:
        # Its thread is started first, and so stays in the machine's network.
        before = outside.submit(socket.if_nameindex).result()
        try:
            made = stack.enter_context(Network())
        except NoNamespaces as cause:
            pytest.skip(str(cause))
        assert outside.submit(socket.if_nameindex).result() == before
        yield made
    assert socket.if_nameindex() == before
    assert not [each.name for each in made.namespaces if each.name in ip("netns", "list")]


@pytest.mark.skipif(connection.vendor != "postgresql", reason="it starts its own PostgreSQL, so once is enough")
def test_the_promises_hold_while_one_of_two_hosts_is_cut_off_from_postgresql(network, tmp_path):
    if not programs():
        pytest.skip("PostgreSQL's server programs are not installed")
    with (
        staged(tmp_path, "postgresql", lease=4, network=network, seed=1, records=300, strikes=1, harshness=0) as storm,
        commands_with(storm.site.env) as storm.site.command,
    ):
        storm.run(300, waits_for_parked=False)
        # An upsert that was cut off waits a minute for the CRM's search. The CRM is calm, so nothing waits longer.
        subprocess.run([sys.executable, "-c", DRAIN_LATER, MANAGE[1]], env=storm.site.env, check=True)
        figures, broken = judge(storm, storm.site.json)

    assert broken == {}
    assert figures["strikes"] == {"partition": 1}
    assert figures["reconciliation"]["delivered"] > 300


def test_a_partition_is_silent_and_spares_the_receiver_and_the_other_host(network):
    def connect(namespace, address, seconds=30):
        """The last line of the error, if there is one."""
        with socket.create_server((address, 0)) as server:
            script = f"import socket; socket.create_connection({server.getsockname()}, {seconds})"
            done = subprocess.run([*namespace.prefix, sys.executable, "-c", script], capture_output=True, text=True)
        return done.stderr.splitlines()[-1:]

    other, cut_off = network.namespaces
    cut_off.to_database.cut()
    assert connect(cut_off, cut_off.to_database.near, seconds=0.5) == ["TimeoutError: timed out"]
    assert connect(cut_off, network.receiver_address) == []
    assert connect(other, other.to_database.near) == []
    cut_off.to_database.heal()
    assert connect(cut_off, cut_off.to_database.near) == []


@pytest.mark.skipif(connection.vendor != "sqlite", reason="the limit is on the files of Sluice's own processes")
def test_a_full_disk_refuses_posts_corrupts_nothing_and_work_resumes_with_room(sluice):
    def allow_files_of(size):
        for pid in (server.popen.pid, *descendants(server.popen.pid)):
            resource.prlimit(pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def status(number):
        try:
            return post(server, {"id": number, "text": "x" * 20_000}) and 200
        except HTTPError as error:
            return error.code

    sluice.load(FORM, SAVE)
    with serving(SLUICE_LEASE_SECONDS="4", SLUICE_MAX_RUNS="1") as server:
        post(server, {"id": 0})
        wait_for(sluice.table)
        allow_files_of(os.path.getsize(f"{connection.settings_dict['NAME']}-wal") + 200_000)
        statuses = {number: status(number) for number in range(1, 200)}
        allow_files_of(resource.RLIM_INFINITY)
        statuses[200] = status(200)
        stored = [0, *(number for number, code in statuses.items() if code == 200)]
        wait_for(lambda: sluice.balance() == {"received": len(stored), "delivered": len(stored)})

    assert (set(statuses.values()), statuses[200]) == ({200, 503}, 200)
    assert sorted(row["id"] for row in sluice.table()) == stored
    assert connection.cursor().execute("PRAGMA integrity_check").fetchall() == [("ok",)]
