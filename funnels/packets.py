"""Changing who may go on: release, withdrawal, dismissal. Call these while holding the funnel's lock."""

from collections.abc import Collection, Iterable

from django.db.models import Count, QuerySet
from django.utils import timezone

from funnels.models import Funnel, Packet, Permit, Processor, Reason, State
from storage import bulk, sql

Packets = QuerySet[Packet]
# As a range, so that only the index by state can give `ORDER BY permit, id`, whatever the planner's statistics say.
READY = f"state = 'waiting' AND permit BETWEEN {Permit.RELEASED:d} AND {Permit.RELEASED:d}"


def at(processors: Iterable[Processor], *states: State) -> Packets:
    return Packet.objects.filter(processor_id__in=[each.pk for each in processors], state__in=states)


def by_id(ids: Collection[int]) -> Packets:
    return Packet.objects.filter(pk__in=bulk.among(ids))


def ready(processor: Processor, caller: int | None = None) -> Packets:
    """What a run may take."""
    return Packet.objects.filter(processor=processor, state=State.WAITING, permit=Permit.RELEASED, caller=caller)


def any_ready(processor: Processor) -> bool:
    return _any_at(processor, f"{READY} AND caller IS NULL")


def any_waiting(processor: Processor) -> bool:
    return _any_at(processor, "state = 'waiting'")


def _any_at(processor: Processor, condition: str) -> bool:
    return bool(sql.rows(f"SELECT 1 FROM funnels_packet WHERE processor_id = %s AND {condition} LIMIT 1", processor.pk))


def release(packets: Packets, *, sweeping: bool = False, caller: int | None = None) -> int:
    waiting = packets.filter(state=State.WAITING)
    if sweeping or caller:
        waiting.update(sweeping=sweeping, caller=caller)
    # Records that Cancel took out of the hourly limit's line go back into it.
    paced = waiting.filter(reason=Reason.PACING).update(state=State.PARKED, permit=Permit.RELEASED)
    return paced + waiting.update(permit=Permit.RELEASED)


def withdraw(packets: Packets, permit: Permit = Permit.WITHDRAWN) -> int:
    """Take the release from waiting and parked packets. They then wait for a person."""
    released = packets.filter(state__in=[State.WAITING, State.PARKED], permit=Permit.RELEASED)
    return released.update(state=State.WAITING, permit=permit, sweeping=False, caller=None, rush=False, due_at=None)


def dismiss(packets: Packets, note: str) -> int:
    resting = packets.filter(state__in=[State.WAITING, State.PARKED])
    return resting.update(state=State.DISMISSED, finished_at=timezone.now(), due_at=None, note=note)


def counts(funnel: Funnel) -> dict[int, dict[str, int]]:
    """By processor's id, how many packets are in each state."""
    found = {pk: dict.fromkeys(State.values, 0) for pk in funnel.processors.present().values_list("pk", flat=True)}
    rows = Packet.objects.filter(processor_id__in=found).values_list("processor_id", "state").annotate(n=Count("*"))
    for processor_id, state, count in rows:
        found[processor_id][state] = count
    return found
