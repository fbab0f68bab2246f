"""Handing out runs, within the limits, across all hosts."""

import os
import socket
from collections import Counter

from django.conf import settings
from django.utils import timezone

from funnels.leases import lease_end
from funnels.models import Funnel, Run, Status
from storage import sql
from storage.locks import Lock, locked

_QUEUED = "status = 'queued'"
_LIVE = "status = 'running' AND lease_until > %s AND caller IS NULL"
_PLACE = ("funnel", "processor")


def claimable(funnel: Funnel | None = None, limit: int = 2) -> list[tuple[int, int]]:
    """The oldest runs that could start now: each one's id, and its funnel's."""
    live = sql.select(Run, _LIVE, timezone.now(), related=_PLACE)
    free = settings.SLUICE_MAX_RUNS - len(live)
    if free <= 0:
        return []
    busy, conditions = Counter(run.processor_id for run in live), [_QUEUED]
    for run in live:
        if run.funnel.one_at_a_time:
            conditions.append(f"funnel_id <> {run.funnel_id:d}")
        elif run.processor.is_source or busy[run.processor_id] >= run.processor.parallel_runs:
            conditions.append(f"processor_id <> {run.processor_id:d}")
    if funnel:
        conditions.append(f"funnel_id = {funnel.pk:d}")
    oldest = f"SELECT id, funnel_id FROM funnels_run WHERE {' AND '.join(conditions)} ORDER BY coalesce(place, id), id"
    return sql.prepared(f"{oldest} LIMIT %s", min(limit, free))


def claim(funnel: Funnel | None = None) -> tuple[Run | None, bool]:
    """The oldest claimable run, now leased to this process; and whether another is waiting."""
    while True:
        with locked(Lock.CLAIM):
            if not (found := claimable(funnel)):
                return None, False
            run_id, funnel_id = found[0]
            with locked(Lock.FUNNEL, funnel_id):
                # Read under the lock: a request may just have merged into it, or Cancel ended it.
                still_queued = f"funnels_run.id = %s AND {_QUEUED}"
                if run := sql.first(Run, still_queued, run_id, related=(*_PLACE, "processor__progress")):
                    run.processor.funnel = run.funnel
                    return start(run), len(found) > 1


def start(run: Run) -> Run:
    run.status, run.worker = Status.RUNNING, f"{socket.gethostname()}:{os.getpid()}"
    run.started_at, run.lease_until = timezone.now(), lease_end()
    sql.save(run, ["status", "worker", "started_at", "lease_until"] if run.pk else [])
    return run
