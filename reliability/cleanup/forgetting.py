"""Erasing one person's data everywhere. Hashes of keys stay, so the same record is not sent again."""

from dataclasses import dataclass
from typing import Any

from django.contrib.admin.models import LogEntry
from django.db import connection
from django.db.models import Q, QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from funnels import transitions
from funnels.models import DeferredRow, Funnel, Packet, PartList, Progress, Record, Replay, Run, State
from processors.models import Connection, Memo, Notice, Row, Upload
from reliability.accounting import reconciliation
from reliability.cleanup import person_files, retention, unused_files
from reliability.models import Action, Attempt, DailyReport, IdempotencyKey, Incident, Message, PastValue, QueueEntry
from reliability.search import Whole
from storage import bulk
from storage.locks import Lock, locked

SHORTEST = 4
# Places where the text may be quoted: the columns to look in, and what to put there instead.
_QUOTES: list[tuple[Any, dict[str, Any]]] = [
    (Run, {"error": "…", "warning": "", "note": ""}),
    (Progress, {"fault_error": "…"}),
    (Connection, {"last_error": "…"}),
    (Upload, {"name": "…"}),
    (IdempotencyKey, {"part": "", "remote_id": ""}),
    (Action, {"note": "…"}),
    (PastValue, {"value": "…"}),
    (Replay, {"reason": "…"}),
    (Incident, {"findings": []}),
    (DailyReport, {"problems": [{"key": "…", "problem": "…"}]}),
    (LogEntry, {"object_repr": "…", "change_message": ""}),
]
# Rows that go whole.
_COPIES: list[tuple[Any, list[str]]] = [
    (Row, ["key", "data"]),
    (Notice, ["text"]),
    (Memo, ["value"]),
    (Message, ["subject", "text", "html"]),
    (Attempt, ["calls"]),
]


class StillRunning(Exception):
    pass


@dataclass
class Matches:
    wanted: Whole
    records: QuerySet[Record]
    keys: QuerySet[IdempotencyKey]
    copies: list[QuerySet[Any]]
    deferred: QuerySet[DeferredRow]
    part_lists: QuerySet[PartList]
    outside: person_files.Found

    def file_refs(self) -> set[str]:
        trail = [model.objects.filter(record__in=self.records) for model in (Packet, QueueEntry)]
        holders = [self.records, *trail, self.keys, self.deferred, *self.copies]
        return {ref for rows in holders for ref in unused_files.refs_in(rows)}

    def counts(self) -> dict[str, int]:
        """What `erase` would erase."""
        found = {
            str(rows.model._meta.verbose_name_plural): rows.count() for rows in (self.records, self.keys, *self.copies)
        }
        found[_("rows of half-read lists")] = self.deferred.count()
        found[_("lists of parts")] = self.part_lists.count()
        found[_("kept files, unless others hold them too")] = len(self.file_refs())
        found[_("saved mails")] = len(self.outside.mails)
        found[_("unread uploads")] = len(self.outside.uploads)
        found[_("log lines")] = sum(self.wanted.rows(model, *blanks).count() for model, blanks in _QUOTES)
        return {name: count for name, count in found.items() if count}


def find(text: str) -> Matches:
    """Every record that holds `text` anywhere on its way, with the other revisions of its key."""
    wanted = Whole(text)
    packets = wanted.rows(Packet, "data", "output", "note", "errors", "part")
    entries = wanted.rows(QueueEntry, "data", "corrected")
    direct = Record.objects.filter(
        Q(pk__in=wanted.rows(Record, "key", "body", "meta"))
        | Q(pk__in=packets.values("record_id"))
        | Q(pk__in=entries.values("record_id"))
        | Q(pk__in=wanted.rows(Action, "changes").values("entry__record_id"))
    )
    revisions = Record.objects.filter(key_hash__in=direct.values("key_hash"), outcome="")
    records = Record.objects.filter(pk__in=bulk.among(list(revisions.values_list("pk", flat=True))))
    quoting = wanted.rows(IdempotencyKey, "key", "reply", "sent")
    keys = IdempotencyKey.objects.filter(Q(record__in=records) | Q(pk__in=quoting))
    deferred = DeferredRow.objects.filter(
        Q(pk__in=wanted.rows(DeferredRow, "arrival")) | Q(key_hash__in=records.values("key_hash"))
    )
    copies = [wanted.rows(model, *names) for model, names in _COPIES]
    # An export's id at its receiver is the name of its file.
    outside = person_files.find(wanted, exported_to=set(keys.values_list("remote_id", flat=True)))
    return Matches(wanted, records, keys, copies, deferred, wanted.rows(PartList, "names", "removed"), outside)


def erase(matches: Matches) -> None:
    """Records that were still on their way count as dismissed."""
    days = set(matches.records.values_list("funnel_id", "day"))
    funnels = Funnel.objects.in_bulk(
        {
            *(funnel_id for funnel_id, _day in days),
            *matches.deferred.values_list("source__funnel_id", flat=True),
            *matches.part_lists.values_list("processor__funnel_id", flat=True),
        }
    )
    began = timezone.now()
    with locked(Lock.FUNNEL, *funnels):
        file_refs = matches.file_refs()
        trail = Packet.objects.filter(record__in=matches.records)
        if trail.filter(state=State.RUNNING).exists():
            raise StillRunning
        if connection.vendor == "sqlite":
            with connection.cursor() as cursor:
                cursor.execute("PRAGMA secure_delete=ON")
        transitions.dismiss(trail, "")
        # Stored now, while the packets can still say where the day's records went.
        for funnel_id, day in days:
            reconciliation.store(funnels[funnel_id], day)
        matches.keys.update(key="", reply=None, sent=None, read_back_at=None)
        # A member is unfinished for as long as its group is, which need not hold the text.
        retention.erase(matches.records, unfinished_too=True)
        for rows in [*matches.copies, matches.deferred]:
            rows.delete()
        _erase_part_names(matches)
        Upload.objects.filter(pk__in=[upload.pk for upload in matches.outside.uploads], read_at=None).delete()
        for model, blanks in _QUOTES:
            for column, blank in blanks.items():
                matches.wanted.rows(model, column).update(**{column: blank})
    for path in matches.outside.mails:
        path.unlink(missing_ok=True)
    list(unused_files.remove(kept_before=began, among=file_refs))


def _erase_part_names(matches: Matches) -> None:
    """The other names stay, so that a later revision can still remove those parts."""
    for each in matches.part_lists.all():
        each.names = [name for name in each.names if not matches.wanted.is_in(name)]
        each.removed = [name for name in each.removed or [] if not matches.wanted.is_in(name)] or None
        each.save(update_fields=["names", "removed"])
