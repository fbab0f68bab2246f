"""What keeps an idle Sluice small, and its first event fast."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from django.db import connections
from django_q.conf import Conf
from django_q.worker import rss_check
from waitress.task import ThreadedTaskDispatcher

from config.server import resting
from scheduling.actions.funnels import Refused
from scheduling.workers import forks
from scheduling.workers.cluster_main import RESTED_SECONDS, Renewal
from tests.driver import DEAL, FORM, LABEL
from tests.processes import environment, post, serving, wait_for

CHECK = {"name": "check", "kind": "validate", "config": {"fields": {"email": "email"}}}
# Each takes megabytes, and most installations never need it.
ON_DEMAND = {"chardet", "google", "holidays", "imapclient", "ninja", "pydantic", "pymysql", "regex", "xlsxwriter"}


@pytest.mark.parametrize(
    ("tasks", "rest", "replaced"),
    [
        (["work", "canary"], RESTED_SECONDS + 1, True),
        (["work", "tick"], RESTED_SECONDS + 1, True),
        (["work", "canary"], 0, False),
        (["work", "tick"], 0, False),
        (["work", "work"], RESTED_SECONDS + 1, False),
        (["canary", "tick"], 0, True),
        (["canary"], 0, False),
        (["canary"], RESTED_SECONDS + 1, True),
    ],
)
def test_a_grown_worker_is_replaced_once_it_has_rested(monkeypatch, tasks, rest, replaced):
    monkeypatch.setattr(Conf, "MAX_RSS", None)
    renewal = Renewal()
    for name in tasks:
        renewal.worked_at -= rest
        renewal.born_at -= rest
        renewal.after_task({"func": f"scheduling.tasks.{name}"})
    assert rss_check() == replaced


def test_a_new_worker_has_the_code_for_its_first_event_and_no_rare_library(sluice, crm):
    sluice.load(FORM, LABEL, CHECK, DEAL, crm=crm)
    sluice.post({"id": 1, "email": "ann@example.com"})
    script = """
import sys, django
django.setup()
import config.urls
from scheduling.workers.preloading import preload
preload()
loaded = set(sys.modules)
print(*loaded)
sys.modules["scheduling.tasks"].work()
print(*set(sys.modules) - loaded)
"""
    output = subprocess.check_output([sys.executable, "-c", script], env=environment(), text=True)
    before, later = (set(line.split()) for line in output.splitlines())
    assert crm.keys == ["1"]
    assert before & ON_DEMAND == set()
    assert {name for name in later if name.partition(".")[0] not in sys.stdlib_module_names} == set()


def test_the_workers_are_forks_of_serve_that_do_not_hold_its_port(sluice, crm):
    def sockets(pid):
        links = [os.path.realpath(path) for path in Path(f"/proc/{pid}/fd").iterdir()]
        return {Path(link).name for link in links if "socket:" in link}

    sluice.load(FORM, DEAL, crm=crm)
    with serving(SLUICE_MAX_RUNS="1") as server:
        post(server, {"id": 1})
        wait_for(lambda: crm.deals)
        pids = server.popen.pid, server.cluster
        assert len({Path(f"/proc/{pid}/cmdline").read_text() for pid in pids}) == 1
        web, cluster = map(sockets, pids)
        assert web
        assert not web & cluster


def test_a_call_apart_returns_or_raises_as_it_would_here():
    def refuse():
        raise Refused("No room.")

    assert forks.call_apart(os.getpid) not in (None, os.getpid())
    with pytest.raises(Refused, match="No room"):
        forks.call_apart(refuse)
    with pytest.raises(ChildProcessError, match="status 3"):
        forks.call_apart(lambda: os._exit(3))


def test_a_quiet_web_server_closes_its_connections_though_monitors_keep_asking(monkeypatch):
    closed_in = []
    monkeypatch.setattr(connections, "close_all", lambda: closed_in.append(threading.current_thread().name))
    dispatcher = ThreadedTaskDispatcher()
    dispatcher.set_thread_count(3)
    wait_for(lambda: dispatcher.active_count == 0)
    rest = resting.Rest(dispatcher)
    rest.note_request({"PATH_INFO": "/admin/"})
    rest.look()
    assert closed_in == []
    rest.asked_at -= resting.QUIET_SECONDS
    rest.note_request({"PATH_INFO": "/health"})
    rest.look()
    rest.look()
    dispatcher.shutdown()
    assert sorted(closed_in) == ["waitress-0", "waitress-1", "waitress-2"]
