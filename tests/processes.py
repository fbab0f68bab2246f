"""Sluice as real processes, on the test's own database and home."""

import json
import os
import signal
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from django.conf import settings
from django.db import connection

from tests.driver import HOOK
from tests.fakes.smtp import free_port

MANAGE = [sys.executable, str(Path(__file__).parent.parent / "manage.py")]


def database_url():
    given = connection.settings_dict
    if connection.vendor == "sqlite":
        return f"sqlite:///{given['NAME']}"
    login = f"{quote(given['USER'])}:{quote(given['PASSWORD'])}"
    return f"postgres://{login}@{quote(given['HOST'], safe='')}:{given['PORT'] or 5432}/{given['NAME']}"


def environment(**changes):
    return {
        **os.environ,
        "DJANGO_SETTINGS_MODULE": "config.settings",
        "DATABASE_URL": database_url(),
        "SLUICE_HOME": str(settings.SLUICE_HOME),
        "SECRET_KEY": settings.SECRET_KEY,
        "SLUICE_ENCRYPTION_KEYS": ",".join(settings.SLUICE_ENCRYPTION_KEYS),
        **changes,
    }


def wait_for(condition, seconds=90):
    """The condition's first true value. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.1)
    return value


def session_members(leader):
    """The live processes of the session that `leader` started."""
    members = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, _parent, _group, session = path.read_text().rpartition(")")[2].split()[:4]
            if int(session) == leader and state != "Z":
                members.append(int(path.parent.name))
    return members


class Process:
    def __init__(self, arguments, log, env):
        self.log = log
        with log.open("w") as stream:
            self.popen = subprocess.Popen([*MANAGE, *arguments], env=env, stdout=stream, stderr=stream)

    @property
    def output(self):
        return self.log.read_text()

    @property
    def cluster(self):
        """The id of its cluster's first process, which leads that cluster's session."""
        children = Path(f"/proc/{self.popen.pid}/task/{self.popen.pid}/children").read_text().split()
        return int(children[0]) if children else None

    def stop(self, number=signal.SIGTERM):
        self.popen.send_signal(number)
        return self.popen.wait(60)


@contextmanager
def started(*arguments, env=None, **changes):
    log = settings.SLUICE_HOME / f"{arguments[0]}-{time.monotonic_ns()}.log"
    process = Process(arguments, log, env or environment(**changes))
    try:
        yield process
    finally:
        try:
            process.stop()
        finally:
            process.popen.kill()
            print(process.output)


@contextmanager
def serving(*flags, **options):
    port = free_port()
    with started("serve", "--port", str(port), *flags, **options) as process:
        process.url = f"http://127.0.0.1:{port}"
        wait_for(lambda: "Sluice is at" in process.output or process.popen.poll() is not None)
        assert process.popen.poll() is None, process.output
        yield process


def post(server, body, token=HOOK):
    request = urllib.request.Request(
        f"{server.url}/hooks/{token}", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    with urllib.request.urlopen(request, timeout=60) as response:
        return json.load(response)


def children(pid):
    """Oldest first. Those of a process that has gone are none."""
    with suppress(OSError):
        return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    return []


def crew_of(cluster):
    """Its workers, monitor and pusher. Its first child only waits for the supervisor's death."""
    return children(cluster)[1:]


def descendants(pid):
    return [each for child in children(pid) for each in (child, *descendants(child))]
