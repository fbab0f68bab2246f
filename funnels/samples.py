"""A recent record, to build and try a step with."""

from collections.abc import Iterable

from funnels import trace
from funnels.models import Funnel, Packet, Permit, State
from processors.paths import Data


def recent(funnel: Funnel, parent_ids: Iterable[int] = ()) -> Data:
    """The data as it last left one of the parents, else as it last reached one, else the funnel's latest record."""
    there = Packet.objects.filter(processor_id__in=list(parent_ids), record__funnel=funnel).select_related("record")
    # State by state, since the index of packets is ordered within each.
    for state, permit in [
        (State.DONE, Permit.RELEASED),
        (State.FILTERED, Permit.RELEASED),
        (State.WAITING, Permit.HELD),
    ]:
        if packet := there.filter(state=state, permit=permit).order_by("id").last():
            stop = next((each for each in trace.stops(packet.record) if each.packet == packet), None)
            if stop and (data := stop.output or stop.data):
                return dict(data)
    record = funnel.records.order_by("day", "id").last()
    return record.body if record and isinstance(record.body, dict) else {}
