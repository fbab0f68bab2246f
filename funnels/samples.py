"""A recent record, to build and try a step with."""

from collections.abc import Sequence

from django.db.models import Q

from funnels import parcels
from funnels.models import Branch, Funnel, Packet, Permit, State
from funnels.packets import Packets
from processors.contract import Item
from processors.failures import Failure, FailureClass

# A processor's id, and one of its branches.
Place = tuple[int, str]


def recent(funnel: Funnel, parents: Sequence[Place] = ()) -> Item | None:
    """A record as it last left one of the `parents`; else one that has not yet been seen to go another way."""
    for find in (_that_left, _that_waits):
        for processor_id, branch in parents:
            packets = Packet.objects.filter(processor_id=processor_id, record__funnel=funnel).select_related("record")
            if item := find(packets.order_by("id"), branch):
                return item
    record = funnel.records.filter(members=None).order_by("day", "id").last()
    if not record or not isinstance(record.body, dict):
        return None
    ended = record.packets.filter(finished_at__isnull=False)
    went_elsewhere = ended.filter(processor_id__in=[processor_id for processor_id, _branch in parents]).exists()
    return None if went_elsewhere else parcels.item_of_record(record, record.body)


def _that_left(there: Packets, branch: str) -> Item | None:
    # State by state, since the index of packets is ordered within each.
    there = there.filter(permit=Permit.RELEASED)
    if branch == Branch.FAILURE:
        failed = there.filter(state=State.DIVERTED).last() or there.filter(state=State.QUEUED).last()
        return _with_its_error(failed) if failed else None
    # Not one that a gathering step has taken into another.
    packet = there.filter(Q(children__gt=0) | Q(whole_id=None, partner_id=None), state=State.DONE, branch=branch).last()
    if packet is None and branch != Branch.NEXT:
        # It took that branch while no step was on it.
        packet = there.filter(state=State.FILTERED, branch=branch).last()
    if packet is None:
        return None
    child = (
        packet.record.packets.filter(parent_id=packet.pk, direct=False)
        .exclude(processor_id=packet.processor_id)
        .order_by("part", "-id")
        .first()
    )
    if child:
        return parcels.item_of_record(packet.record, child.input, child.part)
    return parcels.item_of_record(packet.record, packet.final_data, packet.part)


def _that_waits(there: Packets, branch: str) -> Item | None:
    packet = there.filter(state=State.WAITING, permit=Permit.HELD).last()
    return parcels.item_of_record(packet.record, packet.input, packet.part) if packet else None


def _with_its_error(packet: Packet) -> Item:
    last = packet.errors[-1]
    failure = Failure(last["error"])
    failure.cls = FailureClass(last["failure"])
    return parcels.item_of_record(packet.record, failure.attached(packet.input, packet.processor.name), packet.part)
