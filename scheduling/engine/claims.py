"""Handing out runs, within the limits, across all hosts."""

import os
import socket
from collections import Counter

from django.conf import settings
from django.db.models.functions import Coalesce
from django.utils import timezone

from funnels.leases import lease_end
from funnels.models import Funnel, Run, Status
from storage.locks import Lock, locked


def claimable(funnel: Funnel | None = None, limit: int = 2) -> list[int]:
    """The ids of the oldest runs that could start now."""
    live = list(Run.objects.live().filter(caller=None).select_related("processor", "funnel"))
    free = settings.SLUICE_MAX_RUNS - len(live)
    if free <= 0:
        return []
    busy = Counter(run.processor_id for run in live)
    full = [
        run.processor_id
        for run in live
        if run.processor.is_source or busy[run.processor_id] >= run.processor.parallel_runs
    ]
    queued = Run.objects.filter(status=Status.QUEUED, **({"funnel": funnel} if funnel else {}))
    if live:
        queued = queued.exclude(processor_id__in=full)
        queued = queued.exclude(funnel_id__in=[run.funnel_id for run in live if run.funnel.one_at_a_time])
    return list(queued.order_by(Coalesce("place", "id")).values_list("pk", flat=True)[: min(limit, free)])


def claim(funnel: Funnel | None = None) -> tuple[Run | None, bool]:
    """The oldest claimable run, now leased to this process; and whether another is waiting."""
    # Most wake-ups find nothing, and need not queue for the lock to learn that.
    while Run.objects.filter(status=Status.QUEUED).exists():
        with locked(Lock.CLAIM):
            if not (ids := claimable(funnel)):
                break
            runs = Run.objects.filter(pk=ids[0], status=Status.QUEUED)
            with locked(Lock.FUNNEL, *runs.values_list("funnel_id", flat=True)):
                # Read under the lock: a request may just have merged into it, or Cancel ended it.
                if run := runs.select_related("funnel", "processor__progress", "processor__connection").first():
                    run.processor.funnel = run.funnel
                    return start(run), len(ids) > 1
    return None, False


def start(run: Run) -> Run:
    run.status, run.worker = Status.RUNNING, f"{socket.gethostname()}:{os.getpid()}"
    run.started_at, run.lease_until = timezone.now(), lease_end()
    run.save(update_fields=["status", "worker", "started_at", "lease_until"] if run.pk else None)
    return run
