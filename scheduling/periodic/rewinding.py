"""Bringing back the stored times that lie in the future because the clock has gone back."""

from datetime import datetime, timedelta
from typing import Any

from axes.models import AccessAttempt
from django.db.models import F, QuerySet, Value
from django.db.models.functions import Greatest
from django_q import models as django_q

from funnels import transitions
from funnels.leases import lease_end
from funnels.models import UNFINISHED, DayTotal, Funnel, Packet, Progress, Run, State, Status
from processors.models import Connection, Memo
from reliability.cleanup import retention
from reliability.delivery import retries
from reliability.models import IdempotencyKey, Incident, Message, QueueEntry
from scheduling.triggers import schedules
from storage.locks import Lock, locked

# A wait that keeps something from being done twice is never cut to less than this.
SAFE_WAIT = timedelta(minutes=15)


def rewind(now: datetime, step: timedelta, leapt_at: datetime | None) -> None:
    """The clock has gone back by `step`. If that undoes a leap ahead, `leapt_at` is the last time seen before it."""
    funnels = list(Funnel.objects.all())
    connections = list(Connection.objects.values_list("pk", flat=True))
    with (
        locked(Lock.FUNNEL, *(funnel.pk for funnel in funnels)),
        locked(Lock.CONNECTION, *connections),
        locked(Lock.RECEIVER, *connections),
    ):
        since = min(leapt_at or now, now)
        for funnel in funnels:
            # Further back than the slot log reaches, nothing says which slots have fired.
            if leapt_at or step < retention.BODIES:
                schedules.rewind(funnel, since)
            funnel.reports.filter(day__gte=funnel.day(since), pruned=False).update(final=False)
        _rewind_limits(now, step)
        _rewind_waits(now, step)
        # Otherwise it may be the new time that is wrong. Rows dated by it would later be pruned or sent early.
        if leapt_at:
            _redate(now)


def _rewind_limits(now: datetime, step: timedelta) -> None:
    _cap(Connection.objects.all(), now, "next_call_at")
    _shift(Connection.objects.all(), step, now, "paused_until")
    _shift(Progress.objects.all(), step, now, "retry_at")
    _cap(Progress.objects.all(), now, "pace_at", "last_probe_at")
    latest, seconds = now.timestamp(), step.total_seconds()
    for pk, log in Progress.objects.values_list("pk", "paced"):
        moved = [[min(at - seconds, latest) if at > latest else at, count] for at, count in log]
        if moved != log:
            Progress.objects.filter(pk=pk).update(paced=moved)


def _rewind_waits(now: datetime, step: timedelta) -> None:
    # Their next run parks them again if they still have a reason to wait.
    transitions.make_due(Packet.objects.filter(state=State.PARKED, due_at__gt=now + retries.STEPS[-1]))
    _cap(Run.objects.filter(status=Status.RUNNING), lease_end(), "lease_until")
    _cap(Run.objects.filter(status=Status.QUEUED), now, "queued_at", "behind_until")
    _shift(IdempotencyKey.objects.all(), step, now + SAFE_WAIT, "doubt_since", "late_until", "read_back_at")
    _shift(Connection.objects.all(), step, now + SAFE_WAIT, "refreshing_until")
    _shift(Message.objects.all(), step, now, "next_try_at")
    _cap(Incident.objects.filter(closed_at=None), now, "opened_at", "quiet_since")
    _cap(django_q.Schedule.objects.filter(name="sluice-tick"), now, "next_run")
    _cap(django_q.OrmQ.objects.all(), now, "lock")
    _cap(AccessAttempt.objects.all(), now, "attempt_time")


def _redate(now: datetime) -> None:
    """What happened while the clock was ahead counts as having happened now, where a wait or an alert goes by it."""
    transitions.redate(Packet.objects.filter(state__in=UNFINISHED), now)
    _cap(Funnel.objects.all(), now, "created_at", "paused_at")
    _cap(Progress.objects.all(), now, "last_read_at", "last_ok_at", "fault_since")
    _cap(Connection.objects.all(), now, "last_ok_at", "down_since", "refused_since")
    _cap(Run.objects.all(), now, "queued_at", "started_at", "finished_at")
    _cap(QueueEntry.objects.all(), now, "created_at", "failed_at", "closed_at")
    _cap(IdempotencyKey.objects.all(), now, "updated_at")
    _cap(DayTotal.objects.all(), now, "last_received_at")
    _cap(Memo.objects.all(), now, "created_at")
    for funnel in Funnel.objects.all():
        _cap(funnel.reports.all(), now, "checked_at")


def _cap(rows: QuerySet[Any], latest: datetime, *fields: str) -> None:
    for field in fields:
        rows.filter(**{f"{field}__gt": latest}).update(**{field: latest})


def _shift(rows: QuerySet[Any], step: timedelta, earliest: datetime, *fields: str) -> None:
    """Each wait keeps the length that it had left, but is not moved to before `earliest`."""
    for field in fields:
        rows.filter(**{f"{field}__gt": earliest}).update(**{field: Greatest(F(field) - step, Value(earliest))})
