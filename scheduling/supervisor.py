"""`work`: runs the pulse every second, and keeps a django-q2 cluster alive.

A cluster can stall while all of its processes look well, so the only test is a canary task that must
be run and acknowledged.
"""

import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path

from django import db
from django_q.models import OrmQ
from django_q.tasks import async_task

from funnels.leases import STOP_FILE_VARIABLE
from reliability.models import Mark
from scheduling.broker import OWN_QUEUE_VARIABLE, Broker
from scheduling.pulse import pulse

logger = logging.getLogger(__name__)
CANARY_EVERY = 5.0
CANARY_PATIENCE = 30.0
STOP_PATIENCE = 25.0
# A stalled cluster's workers may still be in the middle of calls.
STALL_PATIENCE = 5.0


class Cluster:
    def __init__(self) -> None:
        self.folder = tempfile.TemporaryDirectory(prefix="sluice-cluster-")
        self.queue = f"canary-{uuid.uuid4().hex}"
        self.stop_file, self.canary_file = Path(self.folder.name, "stop"), Path(self.folder.name, "canary")
        self.canary_sent: float | None = None
        self.answered_at = float("-inf")
        package_root = str(Path(__file__).resolve().parent.parent)
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "scheduling.cluster"],
            stdin=subprocess.PIPE,
            start_new_session=True,
            env={
                **os.environ,
                "PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), package_root])),
                STOP_FILE_VARIABLE: str(self.stop_file),
                OWN_QUEUE_VARIABLE: self.queue,
            },
        )

    def is_well(self) -> bool:
        if self.process.poll() is not None:
            return False
        now = time.monotonic()
        if self.canary_sent is None:
            if now - self.answered_at >= CANARY_EVERY:
                self.canary_file.unlink(missing_ok=True)
                with db.transaction.atomic():
                    async_task("scheduling.tasks.canary", str(self.canary_file), broker=Broker(self.queue))
                self.canary_sent = now
        elif self.canary_file.exists() and not OrmQ.objects.filter(key=self.queue).exists():
            self.canary_sent, self.answered_at = None, now
            Mark.touch("workers")
        return self.canary_sent is None or now - self.canary_sent < CANARY_PATIENCE

    def stop(self, patience: float) -> None:
        """Let the calls in flight finish, then end every process of the group."""
        self.stop_file.touch()
        # The parent only: a signal to the whole group would abort the tasks.
        self.process.send_signal(signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(patience)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()
        self.folder.cleanup()
        with suppress(db.Error):
            OrmQ.objects.filter(key=self.queue).delete()


def supervise(stop: threading.Event) -> None:
    """Until `stop` is set. A database that is down is waited for."""
    cluster: Cluster | None = None
    database_was_down = False
    try:
        while not stop.is_set():
            try:
                pulse()
                if cluster and not cluster.is_well():
                    logger.warning("The workers have stalled or stopped. Starting new ones.")
                    stalled, cluster = cluster, None
                    stalled.stop(STALL_PATIENCE)
                if cluster is None:
                    cluster = Cluster()
                    # django-q2 first looks at its schedule after 30 seconds.
                    async_task("scheduling.tasks.tick")
                database_was_down = False
            except db.Error as error:
                if not database_was_down:
                    logger.warning("Waiting for the database: %s", error)
                database_was_down = True
                db.connection.close()
            # On the second, which is where slots fall.
            stop.wait(1 - time.time() % 1)
    finally:
        if cluster:
            cluster.stop(STOP_PATIENCE)


def stop_on_signals() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: stop.set())
    return stop
