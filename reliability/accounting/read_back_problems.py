"""What read-back has found, or could not do, and nobody has settled yet. While there is any, nothing is green."""

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from funnels.models import Funnel, Processor
from processors.failures import FailureClass
from reliability.models import IdempotencyKey, Mark, QueueEntry

# With a step's id, the name of a mark that is there while its receiver cannot be read.
UNREADABLE = "unreadable:"


@dataclass
class Problems:
    # Records that are missing or changed at the receiver.
    differing: int = 0
    unreadable: list[Processor] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.differing or self.unreadable)


def of_day(funnel: Funnel, day: date) -> Problems:
    return Problems(differing().filter(funnel=funnel, record__day=day).count(), list(unreadable([funnel], day)))


def funnel_ids() -> set[int]:
    """The funnels that have any."""
    found = set(differing().values_list("funnel", flat=True).distinct())
    return found | {step.funnel_id for step in unreadable(Funnel.objects.all())}


def differing() -> QuerySet[QueueEntry]:
    """Open entries of records that the step did write, and has not written again."""
    written = IdempotencyKey.objects.filter(
        record_id=OuterRef("record_id"), packet_id=OuterRef("packet_id"), state=IdempotencyKey.State.DONE
    )
    return QueueEntry.objects.open().filter(Exists(written), failure=FailureClass.LOGIC)


def unreadable(funnels: Collection[Funnel], day: date | None = None) -> QuerySet[Processor]:
    """Steps whose last read-back failed, and that still have records to read back: of `day`, if one is given."""
    marks = Mark.objects.filter(name__startswith=UNREADABLE).values_list("name", flat=True)
    ids = [int(name.removeprefix(UNREADABLE)) for name in marks]
    left = _to_be_read(day).filter(processor=OuterRef("pk"))
    return Processor.objects.present().filter(Exists(left), pk__in=ids, funnel__in=funnels).select_related("funnel")


def overdue(funnels: Collection[Funnel], day: date) -> int:
    """How many of the day's keys wait for the tick to read them back."""
    due = _to_be_read(day).filter(read_back_at__lte=timezone.now())
    return due.filter(processor__funnel__in=funnels).count()


def note(step: Processor, *, readable: bool) -> None:
    name = f"{UNREADABLE}{step.pk}"
    if not readable:
        Mark.touch(name)
    elif Mark.last(name):
        with transaction.atomic():
            Mark.objects.filter(name=name).delete()


def comparable(keys: QuerySet[IdempotencyKey]) -> QuerySet[IdempotencyKey]:
    return keys.filter(state=IdempotencyKey.State.DONE, processor__removed_at=None).exclude(sent=None).exclude(sent={})


def _to_be_read(day: date | None) -> QuerySet[IdempotencyKey]:
    keys = comparable(IdempotencyKey.objects.filter(read_back_at__isnull=False))
    return keys.filter(record__day=day) if day else keys
