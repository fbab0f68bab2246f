"""A join. The split sends the record itself straight here, where it waits until none of its parts is on its way."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from django.utils.translation import gettext as _

from funnels import packets, parcels, trail_queries, transitions
from funnels.admission import RECORD_LIMIT
from funnels.models import UNFINISHED, Processor, Reason, State, Trigger
from funnels.parcels import Gathered, Parcel, Result, Wait
from funnels.trail_queries import TrailStop
from processors.contract import Outcome
from processors.failures import Failure, Invalid, WrongResult
from processors.gathering import Joining
from processors.paths import Data
from scheduling.engine import handling, requests
from scheduling.engine.gathering.meeting import LOOK_AGAIN, Meeting
from scheduling.engine.job import Job
from scheduling.engine.requests import Cause
from storage.text import dumps


@dataclass
class _Record:
    stop: TrailStop
    # The parts that have come, each with its place in the list.
    parts: list[tuple[int, TrailStop]] = field(default_factory=list)
    lacks_parts: bool = False


def settle(meeting: Meeting, kind: Joining) -> None:
    arrived = {parcel.id for parcel in meeting.arrived}
    records, record_of = _records(meeting, arrived)
    for parcel in meeting.arrived:
        if not parcel.direct:
            meeting.results[parcel.id] = _part(meeting, parcel, record_of.get(parcel.id))
    complete, room = [], parcels.BATCH_SIZE
    for record in records:
        is_here = record.stop.id in arrived
        if record.lacks_parts and is_here:
            meeting.results[record.stop.id] = Wait(meeting.now + LOOK_AGAIN, Reason.JOIN)
        elif not record.lacks_parts and (is_here or record.stop.reason == Reason.JOIN):
            meeting.results[record.stop.id] = None
            if room > 0:
                complete.append(record)
            room -= sum(stop.size for _place, stop in record.parts)
    # Those for which there is no room are taken too, and so go back to waiting for the next batch.
    meeting.take([record.stop.id for record in records if record.stop.id in meeting.results])
    shares = _shares(kind, meeting.step, complete)
    for record in complete:
        meeting.results[record.stop.id] = whole(kind, meeting.parcels[record.stop.id], shares[record.stop.id])


def whole(kind: Joining, record: Parcel, shares: list[Data] | Failure) -> Result:
    if isinstance(shares, Failure):
        return shares
    data = kind.whole(record.item, shares)
    if len(dumps(data).encode()) > RECORD_LIMIT:
        return _too_large()
    return Outcome(data, note=_("Parts joined: %(count)s.") % {"count": len(shares)})


def wake(job: Job, record_ids: Collection[int]) -> None:
    """Parts of these records have moved on, or ended, and that may be all that a join was waiting for."""
    waiting = trail_queries.parked_for_parts(record_ids)
    if not waiting:
        return
    transitions.wake(packets.by_id(list(waiting)))
    if job.funnel.paused:
        return
    for step_id in set(waiting.values()):
        requests.request(job.graph.processors[step_id], Cause.after(job.run, Trigger.CASCADE))


def _records(meeting: Meeting, arrived: set[int]) -> tuple[list[_Record], dict[int, _Record]]:
    """Each record that a split has sent here; and by packet id, the one that a part belongs to."""
    step = meeting.step
    leading_here = {step.pk, *(each.pk for each in meeting.job.graph.ancestors(step))}
    trail = trail_queries.trails({parcel.record_id for parcel in meeting.arrived})
    by_split = {stop.parent_id: _Record(stop) for stop in trail if stop.direct and stop.processor_id == step.pk}
    # A part's place is the id of its first packet, since the split made those in order.
    found: dict[int, tuple[_Record, int]] = {}
    for stop in trail:
        if stop.direct and stop.processor_id == step.pk:
            continue
        if stop.parent_id in by_split:
            found[stop.id] = by_split[stop.parent_id], stop.id
        elif stop.parent_id in found:
            found[stop.id] = found[stop.parent_id]
        if stop.id not in found or stop.removed_part:
            continue
        record, place = found[stop.id]
        if stop.processor_id == step.pk and (stop.id in arrived or stop.state == State.DONE):
            record.parts.append((place, stop))
        elif stop.processor_id in leading_here and stop.state in (*UNFINISHED, State.QUEUED):
            record.lacks_parts = True
    return list(by_split.values()), {pk: record for pk, (record, _place) in found.items()}


def _part(meeting: Meeting, parcel: Parcel, record: _Record | None) -> Result:
    if parcel.removed_part:
        return Outcome(filtered=True, note=_("This part is no longer in the list."))
    if record is None or record.stop.state in (State.DONE, State.FILTERED):
        return WrongResult(_("Its record is not waiting for it here. To include it, replay the record from the split."))
    meeting.partner_of[parcel.id] = record.stop.id
    return Gathered(note=_("It goes on inside its record."))


def _shares(kind: Joining, step: Processor, records: Sequence[_Record]) -> dict[int, list[Data] | Failure]:
    """By the id of each record's packet. What is past the limit is not kept, so memory stays within bounds."""
    owners, sizes = {}, {}
    for record in records:
        # A part that has come by two paths is still one part.
        first = {stop.part: (place, stop) for place, stop in sorted(record.parts, reverse=True)}
        for _place, stop in sorted(first.values()):
            owners[stop.id], sizes[stop.id] = record.stop.id, stop.size
    shares: dict[int, list[Data] | Failure] = {record.stop.id: [] for record in records}
    lengths = dict.fromkeys(shares, 0)
    for parcel in parcels.one_by_one(sizes):
        owner = owners[parcel.id]
        if isinstance(kept := shares[owner], Failure):
            continue
        result = handling.handle_one(kind, parcel, step)
        if isinstance(result, Failure):
            shares[owner] = result
        elif isinstance(result, Outcome):
            kept.append(parcel.item.data if result.data is None else result.data)
            lengths[owner] += len(dumps(kept[-1]))
            shares[owner] = _too_large() if lengths[owner] > RECORD_LIMIT else kept
    return shares


def _too_large() -> Invalid:
    return Invalid(_("With its parts, the record is over 1 MB. Keep fewer fields of each part, and reprocess it."))
