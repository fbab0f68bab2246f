"""A cluster can stall while all of its processes look well, so it must keep running and acknowledging a task."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone
from django_q.conf import Conf
from django_q.models import OrmQ
from django_q.tasks import async_task

from reliability.models import Mark
from scheduling.workers.broker import Broker
from scheduling.workers.cluster import Cluster

# Looks that a cluster gets for loading its code.
START_PATIENCE = 60
ABANDONED_AFTER = timedelta(hours=1)


class Canary:
    """Time is counted in looks, a second or more apart, so a slow or locked database is not held against a cluster."""

    def __init__(self, cluster: Cluster, patience: int) -> None:
        self.cluster, self.patience = cluster, patience
        self.file = cluster.folder / "canary"
        self.tasks = OrmQ.objects.filter(key=cluster.queue)
        self.start_over()
        # Left in the queues of clusters that are gone.
        OrmQ.objects.filter(lock__lt=timezone.now() - ABANDONED_AFTER).delete()

    def start_over(self) -> None:
        # A task has been sent, and is not acknowledged yet.
        self.is_out = False
        # Looks for which a free worker could have run it.
        self.waited = 0
        # Looks until the next is sent. Below zero, it counts those for which the cluster has not started.
        self.rest = 0

    def finds_stall(self) -> bool:
        if not self.is_out:
            self.rest -= 1
            if self.rest <= 0:
                self._send()
        elif self.file.exists() and not self.tasks.exists():
            self.is_out, self.waited, self.rest = False, 0, self.patience // 4
            Mark.touch("workers")
        elif self.cluster.status_files.busy() >= Conf.WORKERS:
            # No worker is free to run it.
            self.waited = 0
            Mark.touch("workers")
        elif self.cluster.status_files.started():
            self.waited += 1
        else:
            self.rest -= 1
        return self.waited >= self.patience or self.rest <= -START_PATIENCE

    def _send(self) -> None:
        self.file.unlink(missing_ok=True)
        with transaction.atomic():
            self.tasks.delete()
            async_task("scheduling.tasks.canary", str(self.file), broker=Broker(self.cluster.queue))
        self.is_out = True
