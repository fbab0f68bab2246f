"""Handing out runs, within the limits, across all hosts."""

import os
import socket
from collections import Counter

from django.conf import settings
from django.utils import timezone

from funnels.leases import lease_end
from funnels.models import Funnel, Processor, Progress, Run, Status
from storage import sql
from storage.locks import Lock, locked

_QUEUED = "status = 'queued'"


def claimable(funnel: Funnel | None = None, limit: int = 2) -> list[tuple[int, int]]:
    """The oldest runs that could start now: each one's id, and its funnel's."""
    live = sql.select(Run, "status = 'running' AND lease_until > %s AND caller IS NULL", timezone.now())
    free = settings.SLUICE_MAX_RUNS - len(live)
    if free <= 0:
        return []
    busy, conditions = Counter(run.processor_id for run in live), [_QUEUED]
    for run in map(_with_processor, live):
        if run.funnel.one_at_a_time:
            conditions.append(f"funnel_id <> {run.funnel_id:d}")
        elif run.processor.is_source or busy[run.processor_id] >= run.processor.parallel_runs:
            conditions.append(f"processor_id <> {run.processor_id:d}")
    if funnel:
        conditions.append(f"funnel_id = {funnel.pk:d}")
    oldest = f"SELECT id, funnel_id FROM funnels_run WHERE {' AND '.join(conditions)} ORDER BY coalesce(place, id), id"
    return sql.rows(f"{oldest} LIMIT %s", min(limit, free))


def claim(funnel: Funnel | None = None) -> tuple[Run | None, bool]:
    """The oldest claimable run, now leased to this process; and whether another is waiting."""
    # Most wake-ups find nothing, and need not queue for the lock to learn that.
    while sql.exists(Run, _QUEUED):
        with locked(Lock.CLAIM):
            if not (found := claimable(funnel)):
                break
            run_id, funnel_id = found[0]
            with locked(Lock.FUNNEL, funnel_id):
                # Read under the lock: a request may just have merged into it, or Cancel ended it.
                if run := sql.first(Run, f"id = %s AND {_QUEUED}", run_id):
                    processor = _with_processor(run).processor
                    [processor.progress] = sql.select(Progress, "processor_id = %s", processor.pk)
                    return start(run), len(found) > 1
    return None, False


def start(run: Run) -> Run:
    run.status, run.worker = Status.RUNNING, f"{socket.gethostname()}:{os.getpid()}"
    run.started_at, run.lease_until = timezone.now(), lease_end()
    sql.save(run, ["status", "worker", "started_at", "lease_until"] if run.pk else [])
    return run


def _with_processor(run: Run) -> Run:
    [run.funnel] = sql.select(Funnel, "id = %s", run.funnel_id)
    [run.processor] = sql.select(Processor, "id = %s", run.processor_id)
    run.processor.funnel = run.funnel
    return run
