"""Handing out runs, within the limits, across all hosts."""

import os
import socket
from collections.abc import Sequence
from contextlib import nullcontext

from django.conf import settings
from django.utils import timezone

from funnels import places, queries
from funnels.leases import lease_end
from funnels.models import Funnel, Run, Status
from funnels.queries import QueuedRun
from storage import sql, turns
from storage.locks import Lock, locked, locked_if_free


def claimable(funnel: Funnel | None = None, limit: int = 2) -> list[QueuedRun]:
    """The runs that could start now, in their turn."""
    return _claimable(queries.live_worker_runs(), funnel, limit)


def _claimable(live: Sequence[Run], funnel: Funnel | None, limit: int = 2) -> list[QueuedRun]:
    free = settings.SLUICE_MAX_RUNS - len(live)
    return places.next_in_line(live, min(limit, free), funnel.pk if funnel else None) if free > 0 else []


def claim(funnel: Funnel | None = None) -> tuple[Run | None, bool]:
    """The next claimable run, now leased to this process; and whether another is waiting."""
    # All workers need the claim lock, so a funnel's lock is waited for before it, and never while holding it.
    wait_for: int | None = None
    while True:
        with turns.urgent(), locked(Lock.FUNNEL, wait_for) if wait_for else nullcontext(), locked(Lock.CLAIM):
            live = queries.live_worker_runs()
            found = _claimable(live, funnel)
            if not found:
                return None, False
            wait_for = found[0].funnel_id
            with locked_if_free(Lock.FUNNEL, wait_for) as is_ours:
                # Read under the lock: a request may just have merged into it, or Cancel ended it.
                run = queries.queued_run_to_start(found[0].id) if is_ours else None
                if run:
                    run.processor.funnel = run.funnel
                    run.is_crowded = 0 < len(live) == settings.SLUICE_MAX_RUNS - 1
                    return start(run), len(found) > 1


def start(run: Run) -> Run:
    run.status, run.worker = Status.RUNNING, worker_name()
    run.started_at, run.lease_until = timezone.now(), lease_end()
    sql.save(run, ["status", "worker", "started_at", "lease_until"] if run.pk else [])
    return run


def worker_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"
