"""What a person can do to the ledger: add an idempotency key, or release some."""

from django.contrib.auth.models import User
from django.db.models import F, QuerySet
from django.utils import timezone

from funnels.models import Processor
from reliability.delivery.ledger import KeyState
from reliability.evidence import acts
from reliability.models import Action, IdempotencyKey
from storage import bulk
from storage.locks import Lock, locked
from storage.text import digest


def add_key(processor: Processor, key: str, user: User | None) -> IdempotencyKey:
    """Say that a blind send has happened by other means, so that Sluice does not make it."""
    with locked(Lock.FUNNEL, processor.funnel_id):
        line, _created = processor.keys.update_or_create(
            digest=digest(key), defaults={"key": key, "state": KeyState.DONE, "updated_at": timezone.now()}
        )
        Action.objects.create(funnel_id=processor.funnel_id, user=user, verb=Action.Verb.ADD_KEY, key=line)
    return line


def release_keys(lines: QuerySet[IdempotencyKey], user: User | None, reason: str = "") -> list[IdempotencyKey]:
    """Allow finished effects to happen once more. Returns the lines that were released."""
    with locked(Lock.FUNNEL, *lines.order_by().values_list("processor__funnel_id", flat=True).distinct()):
        released = list(lines.filter(state=KeyState.DONE).select_related("processor"))
        IdempotencyKey.objects.filter(pk__in=bulk.among([line.pk for line in released])).update(
            state=KeyState.OPEN, resends=F("resends") + 1, updated_at=timezone.now(), read_back_at=None
        )
        Action.objects.bulk_create(
            Action(
                funnel_id=line.processor.funnel_id,
                user=user,
                who=user.get_username() if user else "",
                verb=Action.Verb.RELEASE_KEY,
                key=line,
                note=reason,
                **acts.done_to([line.packet_id] if line.packet_id else []),
            )
            for line in released
        )
    return released
