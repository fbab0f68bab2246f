"""Choosing and counting packets. `funnels.transitions` changes them."""

from collections.abc import Collection, Iterable

from django.db.models import Count, Exists, OuterRef, Q, QuerySet
from django.db.models.expressions import Combinable

from funnels import queries
from funnels.models import Funnel, Packet, Permit, Processor, Record, State
from storage import bulk

Packets = QuerySet[Packet]


def at(processors: Iterable[Processor], *states: State) -> Packets:
    return Packet.objects.filter(processor_id__in=[each.pk for each in processors], state__in=states)


def by_id(ids: Collection[int]) -> Packets:
    return Packet.objects.filter(pk__in=bulk.among(ids))


def ready(processor: Processor, caller: int | None = None) -> Packets:
    """What a run may take."""
    return Packet.objects.filter(processor=processor, state=State.WAITING, permit=Permit.RELEASED, caller=caller)


def outdated(chosen: Packets) -> Packets:
    """Those whose record has a newer revision, unless a person has dismissed that one."""
    dismissed = Packet.objects.filter(record=OuterRef("pk"), state=State.DISMISSED)
    return chosen.filter(has_newer_revision(~Exists(dismissed)))


def has_newer_revision(condition: Combinable) -> Exists:
    """For rows that have a `record`. Only a revision that meets `condition` counts."""
    version, record_id = OuterRef("record__version"), OuterRef("record_id")
    newer = Record.objects.filter(Q(version__gt=version) | Q(version=version, pk__gt=record_id))
    return Exists(newer.filter(condition, key_hash=OuterRef("record__key_hash")))


def any_ready(processor: Processor) -> bool:
    return queries.has_ready_packet(processor.pk)


def any_waiting(processor: Processor) -> bool:
    return queries.has_waiting_packet(processor.pk)


def counts(funnel: Funnel) -> dict[int, dict[str, int]]:
    """By processor's id, how many packets are in each state."""
    found = {pk: dict.fromkeys(State.values, 0) for pk in funnel.processors.present().values_list("pk", flat=True)}
    rows = Packet.objects.filter(processor_id__in=found).values_list("processor_id", "state").annotate(n=Count("*"))
    for processor_id, state, count in rows:
        found[processor_id][state] = count
    return found
