"""`work`: runs `periodic.every_second`, and keeps a django-q2 cluster alive.

The database can block for long, and a frozen worker may be the cause. So one thread uses the database,
and another, which never does, looks after the processes.
"""

import logging
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from django import db
from django.conf import settings
from django_q.tasks import async_task

from scheduling.periodic.every_second import pulse
from scheduling.workers.canary import Canary
from scheduling.workers.cluster import Cluster
from scheduling.workers.heartbeat import STOP_SECONDS
from storage import schema

logger = logging.getLogger(__name__)
# A replaced cluster's calls in flight hold nothing up, so they can take their time.
RETIRE_SECONDS = 120.0


class Supervisor:
    def __init__(self, stop: threading.Event, spare: Cluster | None = None) -> None:
        self.stop, self.spare = stop, spare
        # Half a lease: when a frozen worker holds a lock, the others' leases outlast the wait.
        self.patience = max(settings.SLUICE_LEASE_SECONDS // 2, 3)
        self.cluster: Cluster | None = None
        self.stalled: Cluster | None = None
        self.retired: list[Cluster] = []
        self.database_is_up = False

    def run(self) -> None:
        threading.Thread(target=self._keep_pulse, name="pulse", daemon=True).start()
        try:
            while not self.stop.wait(1 if self.cluster else 0.1):
                try:
                    self._tend()
                except OSError as error:
                    logger.error("The workers could not be started: %s", error)
                    self.stop.wait(self.patience)
        finally:
            self.stop.set()
            self._stop_all()

    def _tend(self) -> None:
        if self.cluster and (self.cluster is self.stalled or self.cluster.process.poll() is not None):
            logger.warning("The workers have stalled or stopped. Starting new ones.")
            self.cluster.retire(RETIRE_SECONDS)
            self.retired.append(self.cluster)
            self.cluster = None
        self.retired = [cluster for cluster in self.retired if not cluster.end_if_done()]
        if self.cluster is None and self.database_is_up:
            self.cluster, self.spare = self.spare or Cluster(), None
            self.cluster.begin()
        for cluster in self._clusters() if self.cluster else []:
            for pid in cluster.status_files.kill_frozen(self.patience):
                logger.warning("Process %s was frozen, and has been ended.", pid)

    def _clusters(self) -> list[Cluster]:
        return [*self.retired, *([self.cluster] if self.cluster else [])]

    def _stop_all(self) -> None:
        left = self._clusters()
        for cluster in left:
            cluster.retire(STOP_SECONDS)
        while left := [cluster for cluster in left if not cluster.end_if_done()]:
            time.sleep(0.1)

    def _keep_pulse(self) -> None:
        canary: Canary | None = None
        complaint = ""
        while not self.stop.is_set():
            try:
                pulse()
                self.database_is_up = True
                canary, complaint = self._test_cluster(canary), ""
            except db.Error as error:
                complaint = _complain(error, complaint)
                self.database_is_up = False
                if canary:
                    # Its acknowledgement may have been lost, which is no fault of the cluster.
                    canary.start_over()
            except Exception:
                logger.exception("The pulse failed, and will be tried again.")
            # On the second, which is where slots fall.
            self.stop.wait(1 - time.time() % 1)
        db.connection.close()

    def _test_cluster(self, canary: Canary | None) -> Canary | None:
        if (cluster := self.cluster) is None:
            return None
        if canary is None or canary.cluster is not cluster:
            # django-q2 first looks at its schedule after 30 seconds.
            async_task("scheduling.tasks.tick")
            # A little longer, as ending a frozen process may be cure enough.
            canary = Canary(cluster, self.patience + 2)
        if canary.finds_stall():
            self.stalled = cluster
        return canary


def supervise(stop: threading.Event, first: Cluster | None = None) -> None:
    """Until `stop` is set. A database that is down is waited for."""
    Supervisor(stop, first).run()


@contextmanager
def first_cluster() -> Iterator[Cluster | None]:
    """Enter this before any thread is started or port opened. Later clusters load the code for themselves."""
    try:
        cluster = Cluster(forked=True)
    except OSError:
        # As on a full disk. The supervisor says why, and keeps trying.
        cluster = None
    try:
        yield cluster
    finally:
        if cluster and cluster.folder.exists():
            cluster.retire(0)
            cluster.end_if_done()


def wait_for_database(stop: threading.Event) -> bool:
    """False if `stop` came first. A SQLite file that cannot be opened is not waited for."""
    complaint = ""
    while db.connection.vendor != "sqlite":
        try:
            db.connection.ensure_connection()
            break
        except db.OperationalError as error:
            complaint = _complain(error, complaint)
        if stop.wait(1):
            return False
    return True


def wait_for_migrations(stop: threading.Event) -> bool:
    """False if `stop` came first. After an upgrade, `serve` may be started later than the workers are."""
    if schema.is_behind():
        logger.warning("Waiting for the database to be migrated. `migrate` does that, and so does `serve`.")
        while schema.is_behind():
            if stop.wait(1):
                return False
    return True


def _complain(error: Exception, last_cause: str) -> str:
    db.connection.close()
    if (cause := " ".join(str(error).split())) != last_cause:
        logger.warning("Waiting for the database: %s", error)
    return cause


def stop_on_signals() -> threading.Event:
    stop = threading.Event()

    def handle(*_: object) -> None:
        # From another thread: the signal may have interrupted this one while it held the event's lock.
        threading.Thread(target=stop.set).start()

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handle)
    return stop
