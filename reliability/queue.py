"""The unprocessed queue. Every change happens under the funnel's lock, so two people cause one action."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from django.contrib.auth.models import User
from django.db.models import Case, Exists, Max, OuterRef, Q, QuerySet, Subquery, When
from django.utils import timezone
from django.utils.translation import gettext as _

from funnels import amounts, packets, parcels, trace, transitions
from funnels.models import Branch, Packet, Permit, Processor, Record, State
from funnels.parcels import Parcel
from funnels.shared_fields import WORTH_SHARING
from processors import paths
from processors.contract import Send
from processors.failures import PASSING, Failure, FailureClass
from processors.templates import local_time
from reliability import causes
from reliability.delivery import sends
from reliability.delivery.ledger import KeyState
from reliability.models import Action, IdempotencyKey, QueueEntry
from storage import bulk
from storage.fields import JSONText
from storage.locks import Lock, locked
from storage.text import digest, dumps, storable

Entries = QuerySet[QueueEntry]
Status = QueueEntry.Status
_NOT_PASSED = [state for state in State if state not in (State.DONE, State.FILTERED)]


class _Failed(NamedTuple):
    """The columns that each failure writes, with JSON as text."""

    processor_id: int
    key: str
    failure: str
    error: str
    cause: str
    status: str
    failed_at: Any
    closed_at: Any
    body: str | None
    data: str
    corrected: None = None
    differences: None = None


def add(processor: Processor, failed: Sequence[tuple[Parcel, Failure, bool]]) -> None:
    """An entry for each (parcel, failure, whether it was diverted). The caller sets the packets' states."""
    if not failed:
        return
    now = bulk.moment(timezone.now())
    records = Record.objects.filter(pk__in=bulk.among([parcel.record_id for parcel, *_rest in failed]))
    bodies = dict(records.values_list("pk", bulk.raw("body")))
    earlier = QueueEntry.objects.filter(packet_id__in=bulk.among([parcel.id for parcel, *_rest in failed]))
    known, new, again = dict(earlier.values_list("packet_id", "pk")), [], []
    for parcel, failure, diverted in failed:
        body = bodies.get(parcel.record_id)
        values = _Failed(
            processor_id=processor.pk,
            key=parcel.item.key,
            failure=str(failure.cls),
            error=failure.message,
            cause=causes.of(failure.message),
            status=str(Status.DIVERTED if diverted else Status.OPEN),
            failed_at=now,
            closed_at=now if diverted else None,
            body=None if parcel.part and len(body or "") >= WORTH_SHARING else body,
            data=dumps(parcel.item.data),
        )
        if parcel.id in known:
            again.append((*values, known[parcel.id]))
        else:
            new.append((*values, parcel.id, parcel.record_id))
    bulk.update(QueueEntry, _Failed._fields, again)
    bulk.insert(
        QueueEntry, [*_Failed._fields, "packet_id", "record_id"], new, funnel_id=processor.funnel_id, created_at=now
    )


def correct(entry: QueueEntry, changes: Mapping[str, Any], user: User | None) -> bool:
    """Change fields, by name or dotted path, of the data to reprocess. False if the entry has been closed."""
    with _chosen(QueueEntry.objects.filter(pk=entry.pk), replayable=True) as chosen:
        if not (current := chosen.first()):
            return False
        data = current.current
        for path, value in changes.items():
            data = paths.replaced(data, path, value)
        if data != current.current:
            chosen.update(corrected=data)
            _log(chosen, Action.Verb.CORRECT, user, ", ".join(changes), trace.difference(current.current, data))
    return True


def reprocess(entries: Entries, user: User | None, *, attempts: int = 0, note: str = "") -> dict[int, int]:
    """Send entries back to the step that failed. For an `unknown` one, this is "Send again".

    Returns how many went to each processor, by its id. `attempts` of their retries count as used.
    """
    with _chosen(entries.filter(processor__removed_at=None), replayable=True) as chosen:
        _settle_doubt(chosen.filter(failure=FailureClass.UNKNOWN), KeyState.OPEN)
        # What read-back found wrong was sent, and has to be sent again.
        wrong = chosen.filter(failure=FailureClass.LOGIC)
        IdempotencyKey.objects.filter(
            record_id__in=wrong.values("record_id"), packet_id__in=wrong.values("packet_id"), state=KeyState.DONE
        ).update(state=KeyState.OPEN)
        _note_amounts(chosen.exclude(corrected=None))
        corrections = QueueEntry.objects.filter(packet_id=OuterRef("pk")).values("corrected")
        _packets(chosen.exclude(corrected=None)).update(data=Subquery(corrections), base=None)
        _log(chosen, Action.Verb.REPROCESS, user, note)
        return _reopen(chosen, Status.REPROCESSED, attempts)


def confirm(entries: Entries, user: User | None) -> dict[int, int]:
    """`unknown` entries did arrive. Their packets pass the step as already sent, and go on."""
    with _chosen(entries.filter(failure=FailureClass.UNKNOWN)) as chosen:
        _settle_doubt(chosen, KeyState.DONE)
        _log(chosen, Action.Verb.CONFIRM, user)
        return _reopen(chosen, Status.CONFIRMED, 0)


def acceptable(entries: Entries) -> Entries:
    """Open ones where the receiver has a version to keep: a changed record, or a part that was removed here."""
    has_version = Q(differences__isnull=False) | Q(packet__branch=Branch.REMOVED)
    return entries.filter(has_version, status=Status.OPEN, failure=FailureClass.LOGIC)


def edited_at_receiver(entries: Entries) -> Entries:
    """Open ones that read-back found changed."""
    return entries.filter(status=Status.OPEN, failure=FailureClass.LOGIC, differences__isnull=False)


def accept(entries: Entries, user: User | None) -> int:
    """Keep the receiver's version. The ledger goes on saying that it differs, so the next revision is written."""
    with _chosen(acceptable(entries)) as chosen:
        transitions.accept(_packets(chosen), _("The receiver's version was kept."))
        _log(chosen, Action.Verb.ACCEPT, user)
        return chosen.update(status=Status.ACCEPTED, closed_at=timezone.now())


def dismiss(entries: Entries, user: User | None, reason: str) -> int:
    with _chosen(entries) as chosen:
        now = timezone.now()
        transitions.dismiss(_packets(chosen), reason)
        _log(chosen, Action.Verb.DISMISS, user, reason)
        return chosen.update(status=Status.DISMISSED, closed_at=now)


def self_healing(entries: Entries) -> Entries:
    """Those that `auto_reprocess` will send when their service is back. A Cancel leaves them to a person."""
    automatic = entries.filter(funnel__auto_reprocess=True, funnel__paused_at=None)
    return automatic.filter(status=Status.OPEN, failure__in=PASSING, packet__permit=Permit.RELEASED)


def outdated(entries: Entries) -> Entries:
    """Open ones whose step a newer revision has since passed. Whether an `unknown` one arrived is still to be said."""
    passed = Packet.objects.filter(record=OuterRef("pk"), part=OuterRef(OuterRef("packet__part")))
    # Not as `state IN`, for which the planner would go through all that the step has ever passed.
    passed = passed.filter(processor=OuterRef(OuterRef("processor_id"))).exclude(state__in=_NOT_PASSED)
    # No newer revision of a part that has been removed will ever pass the step.
    removal = Packet.objects.filter(record=OuterRef("pk"), removed_part=OuterRef(OuterRef("packet__part")))
    removal = removal.exclude(removed_part="")
    is_overtaken = packets.has_newer_revision(Exists(passed)) | (
        Q(packet__removed_part="") & packets.has_newer_revision(Exists(removal))
    )
    return entries.filter(is_overtaken, status=Status.OPEN).exclude(failure=FailureClass.UNKNOWN)


def funnel_ids(entries: Entries) -> list[int]:
    return list(entries.order_by().values_list("funnel_id", flat=True).distinct())


@contextmanager
def _chosen(entries: Entries, *, replayable: bool = False) -> Iterator[Entries]:
    """Those of `entries` that can still be acted on, pinned by id and locked."""
    with locked(Lock.FUNNEL, *funnel_ids(entries)):
        statuses = [Status.OPEN, Status.DIVERTED] if replayable else [Status.OPEN]
        ids = entries.filter(status__in=statuses).exclude(data=None).values_list("pk", flat=True)
        yield QueueEntry.objects.filter(pk__in=bulk.among(list(ids)))


def _packets(entries: Entries) -> QuerySet[Packet]:
    return Packet.objects.filter(pk__in=entries.values("packet_id"))


def _reopen(entries: Entries, status: Status, attempts: int) -> dict[int, int]:
    transitions.reprocess(_packets(entries), attempts)
    entries.update(status=status, closed_at=timezone.now())
    return Counter(entries.values_list("processor_id", flat=True))


def _note_amounts(corrected: Entries) -> None:
    for entry in corrected.select_related("funnel"):
        before, after = (amounts.read(entry.funnel.amount_field, data) for data in (entry.data, entry.corrected))
        if before != after:
            entry.amount_before = entry.amount_before or amounts.as_decimal(before)
            entry.amount = amounts.as_decimal(after)
            # Children that the packet has already went on with the old amount.
            entry.amount_after = Packet.objects.filter(record_id=entry.record_id).aggregate(last=Max("pk"))["last"] or 0
            entry.save(update_fields=["amount_before", "amount", "amount_after"])


def _settle_doubt(entries: Entries, state: IdempotencyKey.State) -> None:
    for processor in Processor.objects.filter(pk__in=entries.values("processor_id")):
        if not isinstance(kind := processor.build(), Send):
            continue
        held = parcels.load(_packets(entries.filter(processor=processor)))
        with local_time(kind.context.zone):
            digests = [digest(storable(sends.key_of(kind, parcel))) for parcel in held]
        doubted = processor.keys.filter(digest__in=bulk.among(digests), state__in=[KeyState.BEGUN, KeyState.UNKNOWN])
        # A key that a live run has begun is that run's to finish.
        doubted = doubted.exclude(state=KeyState.BEGUN, run_id__in=processor.runs.live().values("pk"))
        doubted.update(state=state, updated_at=timezone.now())
        if state == KeyState.DONE:
            # The step's once key may have been edited since. The new one must not send it either.
            IdempotencyKey.objects.bulk_create(
                [IdempotencyKey(processor=processor, digest=each, state=state) for each in digests],
                ignore_conflicts=True,
            )


def _log(entries: Entries, verb: Action.Verb, user: User | None, note: str = "", changes: Any = None) -> None:
    shared = {
        "at": bulk.moment(timezone.now()),
        "user_id": user.pk if user else None,
        "who": user.get_username() if user else "",
        "note": storable(note),
        "changes": None if changes is None else dumps(changes),
    }
    bulk.insert(
        Action, ["entry_id", "funnel_id"], list(entries.values_list("pk", "funnel_id")), verb=str(verb), **shared
    )


def with_original(entries: Entries) -> Any:
    """With `original_body`, which is `QueueEntry.original` without a query for each entry."""
    of_record = Subquery(Record.objects.filter(pk=OuterRef("record_id")).values("body"))
    keeps_none = When(body__isnull=True, data__isnull=False, then=of_record)
    return entries.annotate(original_body=Case(keeps_none, default="body", output_field=JSONText()))
