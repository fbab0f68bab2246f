"""Retention, in batches small enough that webhooks get the write lock in between.

Unfinished records and open entries never go. Hashes stay long after bodies, so nothing old is sent again.
"""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from axes.models import AccessAttempt
from django.contrib.sessions.models import Session
from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django_q.models import Task

from funnels.models import DayTotal, Funnel, Packet, PartList, Processor, Record, Replay, Run, SeenDelivery
from processors.models import Memo, Notice, Upload
from reliability.accounting import reconciliation, traces
from reliability.accounting.outcomes import with_outcome
from reliability.cleanup import unused_files
from reliability.models import Action, Attempt, DailyReport, IdempotencyKey, Incident, Message, PastValue, QueueEntry
from storage import bulk, space
from storage.locks import Lock, locked

CLOSED_ENTRY_BODIES = timedelta(days=7)
BODIES = timedelta(days=30)
HASHES = timedelta(days=400)
UNCONFIRMED_UPLOADS = timedelta(days=1)
# A file is kept before the record that refers to it is stored.
UNUSED_FILES = timedelta(days=1)
BATCH = 1000
# What was removed, and how many: one for each batch.
Batches = Iterator[tuple[str, int]]


def batches(now: datetime) -> Batches:
    """Do the work a batch at a time. It is safe to stop after any, and to begin again."""
    closed = QueueEntry.objects.exclude(status=QueueEntry.Status.OPEN).filter(closed_at__lt=now - CLOSED_ENTRY_BODIES)
    yield from emptying("entry bodies", closed.exclude(body=None, data=None), body=None, data=None, corrected=None)
    for funnel in Funnel.objects.all():
        yield from _old_records(funnel, now)
        yield from deleting("runs", Run.objects.filter(funnel=funnel, finished_at__lt=now - BODIES))
    keys = IdempotencyKey.objects.exclude(Exists(Packet.objects.filter(pk=OuterRef("packet_id"))))
    # A key that a person added has no record, and only its text says what it is.
    labelled = keys.filter(updated_at__lt=now - BODIES).exclude(key="").exclude(record=None)
    yield from emptying("key details", labelled, key="", reply=None, sent=None, read_back_at=None)
    # A record that keeps coming again is remembered, and so is what was sent for it.
    remembered = Exists(Record.objects.filter(pk=OuterRef("record_id")))
    forgotten = keys.filter(updated_at__lt=now - HASHES).exclude(seen_until__gte=(now - HASHES).date())
    yield from deleting("keys", forgotten.exclude(remembered))
    yield from deleting("part lists", PartList.objects.exclude(remembered))
    yield from deleting("delivery ids", SeenDelivery.objects.filter(day__lt=(now - BODIES).date()))
    yield from deleting("messages", Message.objects.filter(sent_at__lt=now - BODIES))
    yield from deleting("notices", Notice.objects.filter(created_at__lt=now - BODIES))
    yield from deleting("memos", Memo.objects.filter(created_at__lt=now - HASHES))
    yield from _old_uploads(now)
    yield from deleting("alerts", Incident.objects.filter(closed_at__lt=now - HASHES))
    yield from deleting("actions", Action.objects.filter(at__lt=now - HASHES).exclude(entry__status="open"))
    yield from deleting("replays", Replay.objects.filter(asked_at__lt=now - HASHES))
    yield from deleting("past values", PastValue.objects.filter(until__lt=now - HASHES))
    yield from deleting("tasks", Task.objects.filter(stopped__lt=now - CLOSED_ENTRY_BODIES))
    yield from deleting("sessions", Session.objects.filter(expire_date__lt=now))
    yield from deleting("failed sign-ins", AccessAttempt.objects.filter(attempt_time__lt=now - timedelta(days=1)))
    for count in unused_files.remove(kept_before=now - UNUSED_FILES):
        yield "kept files", count


def deleting(what: str, rows: QuerySet[Any]) -> Batches:
    while ids := list(rows.order_by().values_list("pk", flat=True)[:BATCH]):
        with transaction.atomic():
            rows.filter(pk__in=bulk.among(ids)).delete()
        yield what, len(ids)


def emptying(what: str, rows: QuerySet[Any], **blanks: Any) -> Batches:
    """`rows` must no longer match once they have the `blanks`."""
    while ids := list(rows.order_by().values_list("pk", flat=True)[:BATCH]):
        with transaction.atomic():
            rows.filter(pk__in=bulk.among(ids)).update(**blanks)
            space.repack(rows.model, ids)
        yield what, len(ids)


def erase(records: QuerySet[Record], *, unfinished_too: bool = False) -> int:
    """Empty those of `records` that are finished, keeping their hashes and outcomes. Hold their funnels' locks."""
    by_outcome = defaultdict(list)
    rows: Any = with_outcome(records.filter(outcome=""))
    for pk, outcome in rows.values_list("pk", "result"):
        if outcome not in ("in_flight", "queued"):
            by_outcome[outcome].append(pk)
        elif unfinished_too:
            by_outcome["dismissed"].append(pk)
    for outcome, ids in by_outcome.items():
        traces.keep(ids)
        chosen = bulk.among(ids)
        QueueEntry.objects.filter(record_id__in=chosen).delete()
        Attempt.objects.filter(record_id__in=chosen).delete()
        Packet.objects.filter(record_id__in=chosen).delete()
        Record.objects.filter(pk__in=chosen).update(outcome=outcome, key="", body=None, meta=None)
        space.repack(Record, ids)
    return sum(map(len, by_outcome.values()))


def _old_uploads(now: datetime) -> Batches:
    """One that was confirmed waits for as long as its source exists. One that was read has no content left."""
    old = Q(confirmed_at=None, created_at__lt=now - UNCONFIRMED_UPLOADS) | Q(read_at__lt=now - BODIES)
    orphaned = ~Q(processor_id__in=Processor.objects.present().taking_uploads().values("pk"))
    for upload in Upload.objects.filter(old | orphaned):
        upload.delete()
        yield "uploads", 1


def _old_records(funnel: Funnel, now: datetime) -> Batches:
    done = funnel.reports.filter(pruned=True).values("day")
    days = DayTotal.objects.filter(funnel=funnel, day__lt=funnel.day(now - BODIES), received__gt=0)
    kept = Q(finished_at=None) | Q(finished_at__gte=now - BODIES) | Q(state="queued")
    for day in list(days.exclude(day__in=done).order_by("day").values_list("day", flat=True)):
        report = reconciliation.store(funnel, day)
        records = Record.objects.filter(funnel=funnel, day=day, outcome="")
        old = records.exclude(Exists(Packet.objects.filter(kept, record_id=OuterRef("pk"))))
        # Lost records stay too, as the evidence of a fault.
        old = old.exclude(key__in=bulk.among([problem["key"] for problem in report.problems] or [""]))
        ids = list(old.values_list("pk", flat=True))
        for start in range(0, len(ids), BATCH):
            with locked(Lock.FUNNEL, funnel.pk):
                count = erase(Record.objects.filter(pk__in=bulk.among(ids[start : start + BATCH])))
            yield "records", count
        if not records.exists():
            with transaction.atomic():
                DailyReport.objects.filter(pk=report.pk).update(pruned=True)
    long_ago = funnel.day(now - HASHES)
    yield from deleting(
        "hashes", funnel.records.filter(day__lt=long_ago, day__in=done).exclude(seen_until__gte=long_ago)
    )
