"""Waiting for events. Records and early events are both parked at the step, and find each other by their mark."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from django.utils.translation import gettext as _

from funnels import packets, parcels, replaying, trail_queries
from funnels.models import GATHERING, Branch, Packet, Processor, Reason, Run, State
from funnels.parcels import Gathered, Parcel, Result, Wait
from funnels.queries import DIRECT
from funnels.trail_queries import KeyStop, Marked
from processors.contract import Item, Outcome
from processors.failures import WrongResult
from processors.gathering import Awaiting
from reliability.delivery.calls import Results, as_result
from scheduling.engine import walk
from scheduling.engine.gathering.deadlines import Deadlines
from scheduling.engine.gathering.meeting import Mark, Meeting
from storage import bulk
from storage.text import digest

# Packets that are fetched out of turn, before anything is said to have waited in vain.
MOST_UNSEEN = 2000
# By packet id, those of the batch that still need a partner.
Unpaired = dict[int, Mark]


class _Coming(NamedTuple):
    """A packet that is on its way to the step, and may be the partner of one whose time is up."""

    received_at: datetime
    look_again_at: datetime


def settle(meeting: Meeting, kind: Awaiting) -> None:
    stops = meeting.stops_of_same_keys()
    arrived_before = len(meeting.arrived)
    may_expire = _take_unseen(meeting, stops)
    if len(meeting.arrived) > arrived_before:
        stops = meeting.stops_of_same_keys()
    unpaired = _mark(meeting, kind, stops)
    deadlines = Deadlines(meeting.job.graph, meeting.step, kind.timeout)
    _drop_overtaken(meeting, stops, unpaired)
    _reuse_events(meeting, kind, stops, unpaired)
    _pair(meeting, kind, deadlines, unpaired)
    _wait_or_time_out(meeting, deadlines, unpaired, may_expire=may_expire)


def _wait_or_time_out(meeting: Meeting, deadlines: Deadlines, unpaired: Unpaired, *, may_expire: bool) -> None:
    # By `direct`, the partners that are on their way. They are looked up only once a time is up.
    coming: dict[bool, list[_Coming]] = {}
    for pk, mark in unpaired.items():
        parcel = meeting.parcels[pk]
        until = deadlines.of_event(mark.since) if parcel.direct else deadlines.of_record(mark.since)
        reason = Reason.EARLY if parcel.direct else Reason.EVENT
        if until > meeting.now and not parcel.rush:
            meeting.results[pk] = Wait(until, reason)
            continue
        if parcel.direct not in coming:
            coming[parcel.direct] = _coming(meeting, events=not parcel.direct)
        in_time = [each.look_again_at for each in coming[parcel.direct] if each.received_at <= until]
        if not may_expire:
            meeting.results[pk] = None
        elif in_time and not parcel.rush:
            meeting.results[pk] = Wait(min(in_time), reason)
        else:
            meeting.results[pk] = in_vain(parcel)


def mark_of(kind: Awaiting, parcel: Parcel) -> str:
    return digest(kind.context.processor_id, kind.match(parcel.item, is_event=parcel.direct))


def with_event(kind: Awaiting, record: Parcel, event: Item) -> Outcome:
    return Outcome(kind.whole(record.item, event), "yes", note=_("Its event: “%(key)s”.") % {"key": event.key})


def used_by(key: str) -> Gathered:
    return Gathered(note=_("The record that waited for it: “%(key)s”.") % {"key": key}, delivered=True)


def in_vain(parcel: Parcel) -> Result:
    if parcel.direct:
        return WrongResult(_("No record has waited for this event. Reprocess it to keep it for as long again."))
    return Outcome(branch="no", note=_("Its event has not come in time."))


def earlier_events(stops: Sequence[KeyStop]) -> dict[tuple[str, str | None], KeyStop]:
    """By key hash and mark, the last packet by which a revision or a part of that record has had its event."""
    had = [stop for stop in stops if stop.branch == Branch.YES and stop.partner_id and not stop.direct]
    return {(stop.key_hash, stop.mark): stop for stop in had}


def with_same_events(kind: Awaiting, step: Processor, records: Sequence[tuple[Parcel, KeyStop]]) -> Results:
    """Each record gets the event that the packet beside it had. Retention may have left only that packet's copy."""
    if not records:
        return {}
    events = {each.id: each.item for each in parcels.with_ids(list({had.partner_id or 0 for _each, had in records}))}
    lacking = [had for _each, had in records if had.partner_id not in events]
    children = Packet.objects.filter(
        record_id__in=bulk.among({had.record_id for had in lacking}),
        parent_id__in=bulk.among({had.id for had in lacking}),
    )
    child_ids = dict(children.exclude(processor=step).values_list("parent_id", "pk")) if lacking else {}
    copies = {each.id: kind.event_in(each.item.data) for each in parcels.with_ids(list(child_ids.values()))}
    results: Results = {}
    for record, had in records:
        if event := events.get(had.partner_id or 0):
            results[record.id] = with_event(kind, record, event)
        elif (data := copies.get(child_ids.get(had.id, 0))) is not None:
            results[record.id] = Outcome(kind.whole(record.item, Item(data, {})), "yes")
        else:
            results[record.id] = WrongResult(_("It has had its event, but the event's data is no longer kept."))
    return results


def first_waits(stops: Sequence[KeyStop]) -> dict[tuple[int, str, str | None], datetime]:
    """By record id, part and mark, since when it waited the first time. A replay keeps that deadline."""
    return {(stop.record_id, stop.part, stop.mark): stop.waits_since for stop in reversed(stops) if stop.waits_since}


def _take_unseen(meeting: Meeting, stops: Sequence[KeyStop]) -> bool:
    """Add the step's new packets to a batch that may time out, since they may be its partners. False if some remain."""
    if not any(stop.mark for stop in stops if stop.id in meeting.parcels):
        return True
    unseen = packets.ready(meeting.step).filter(mark=None).order_by("permit", "id")
    sizes = dict(unseen.values_list("pk", "size")[: MOST_UNSEEN + 1])
    ids = next(parcels.in_batches(dict(list(sizes.items())[:MOST_UNSEEN])), [])
    taken = meeting.take(ids)
    replaying.recall(meeting.step, taken)
    meeting.arrived += taken
    return len(ids) == len(sizes)


def _mark(meeting: Meeting, kind: Awaiting, stops: Sequence[KeyStop]) -> Unpaired:
    marks: Unpaired = {}
    stored, first = {stop.id: stop.waits_since for stop in stops}, first_waits(stops)
    for parcel in meeting.drop_removed_parts(meeting.arrived):
        if parcel.direct and parcel.earlier:
            meeting.results[parcel.id] = Gathered(note=_("It has already been used."))
            continue
        try:
            value = mark_of(kind, parcel)
        except Exception as error:
            meeting.results[parcel.id] = as_result(error, meeting.step)
            continue
        since = parcel.created_at
        if parcel.errors:
            # One that a person has reprocessed waits anew.
            since = meeting.now
        elif parcel.replay:
            since = first.get((parcel.record_id, parcel.part, value), since)
        marks[parcel.id] = Mark(value, stored[parcel.id] or since)
    for pk, older in meeting.drop_older_revisions(stops, marks).items():
        for stop in older:
            dropped = marks.pop(stop.id, None) or Mark(stop.mark or "", stop.waits_since or meeting.now)
            # The newest keeps the deadline, or a record that is revised every day would never time out.
            if pk in marks and dropped.value == marks[pk].value:
                marks[pk] = Mark(dropped.value, min(dropped.since, marks[pk].since))
    meeting.mark(marks)
    return marks


def _drop_overtaken(meeting: Meeting, stops: Sequence[KeyStop], unpaired: Unpaired) -> None:
    """An older revision that was held up on its way must not be shipped, or reminded of, after a newer one."""
    passed: dict[tuple[str, str, str | None], list[str]] = defaultdict(list)
    for stop in stops:
        if stop.branch in (Branch.YES, Branch.NO) and not stop.direct:
            passed[stop.key_hash, stop.part, stop.mark].append(stop.rank)
    for stop in [stop for stop in stops if stop.id in unpaired and not stop.direct]:
        if any(rank > stop.rank for rank in passed[stop.key_hash, stop.part, unpaired[stop.id].value]):
            meeting.results[stop.id] = Outcome(filtered=True, note=_("A newer revision has already passed this step."))
            del unpaired[stop.id]


def _reuse_events(meeting: Meeting, kind: Awaiting, stops: Sequence[KeyStop], unpaired: Unpaired) -> None:
    """An order that has been paid stays paid when it is revised."""
    had, records = earlier_events(stops), []
    for stop in [stop for stop in stops if stop.id in unpaired and not stop.direct]:
        earlier = had.get((stop.key_hash, unpaired[stop.id].value))
        if earlier and earlier.partner_id:
            records.append((meeting.parcels[stop.id], earlier))
            meeting.partner_of[stop.id] = earlier.partner_id
            del unpaired[stop.id]
    meeting.results.update(with_same_events(kind, meeting.step, records))


def _pair(meeting: Meeting, kind: Awaiting, deadlines: Deadlines, unpaired: Unpaired) -> None:
    """One event is for one record, the one that has waited longest, with all its parts."""
    events: dict[str, list[Marked]] = defaultdict(list)
    records: dict[tuple[str, str], list[Marked]] = defaultdict(list)
    found = trail_queries.marked({mark.value for mark in unpaired.values()})
    for each in sorted(found, key=lambda each: (each.waits_since, each.id)):
        if each.id in unpaired or (each.is_at_hand and each.id not in meeting.parcels):
            (events[each.mark] if each.direct else records[each.mark, each.key_hash]).append(each)
    pairs, room = [], parcels.BATCH_SIZE
    for (mark, _key_hash), parts in records.items():
        if not (event := next((each for each in events[mark] if _in_time(parts[0], each, deadlines)), None)):
            continue
        events[mark].remove(event)
        for each in [event, *parts]:
            # Without room, it goes back to waiting, for the next batch.
            if unpaired.pop(each.id, None):
                meeting.results[each.id] = None
        if room > 0:
            pairs.append((event, parts))
            room -= event.size + sum(each.size for each in parts)
    taken = meeting.take([each.id for event, parts in pairs for each in [event, *parts]])
    kept = {parcel.id: parcel for parcel in meeting.drop_removed_parts(taken)}
    for event, parts in pairs:
        if going := [kept[each.id] for each in parts if each.id in kept]:
            _give_event(meeting, kind, kept[event.id], going)


def _give_event(meeting: Meeting, kind: Awaiting, event: Parcel, parts: Sequence[Parcel]) -> None:
    for part in parts:
        meeting.results[part.id] = with_event(kind, part, event.item)
        meeting.partner_of[part.id] = event.id
    meeting.results[event.id] = used_by(parts[0].record_key)
    meeting.partner_of[event.id] = parts[0].id


def _in_time(record: Marked, event: Marked, deadlines: Deadlines) -> bool:
    """By when they came, not by when they are handled: after a pause, a payment that was in time still counts."""
    event_is_in_time = event.received_at <= deadlines.of_record(record.waits_since)
    return event_is_in_time and record.received_at <= deadlines.of_event(event.waits_since)


def _coming(meeting: Meeting, *, events: bool) -> list[_Coming]:
    """The oldest events, or records, that are about to come here: a run, a limit or the step's timing holds them."""
    graph, step, now = meeting.job.graph, meeting.step, meeting.now
    if events:
        above = [link.parent for link in graph.links if link.branch == DIRECT and link.child_id == step.pk]
    else:
        above = graph.ancestors(step, direct=False)
    busy = set(Run.objects.pending().filter(processor__in=above).values_list("processor_id", flat=True))
    lines = [packets.ready(each) for each in above if each.pk in busy]
    lines += [packets.at([each], State.RUNNING) for each in above if each.pk in busy]
    lines += [packets.at([each], State.PARKED).filter(reason=Reason.PACING) for each in above if each.is_paced]
    if walk.is_timed(step) or step.hourly_limit:
        lines.append(packets.at([step], State.PARKED).filter(mark=None, direct=events))
    found = []
    for line in lines:
        first = line.order_by("permit", "id").values_list("record__received_at", "reason", "due_at")[:1]
        for received_at, reason, due_at in first:
            is_paced = reason == Reason.PACING
            found.append(_Coming(received_at, now + timedelta(minutes=1) if is_paced else due_at or now))
    # Those that this very batch is about to park for the step's timing.
    held = [
        _Coming(meeting.parcels[pk].created_at, result.until)
        for pk, result in meeting.results.items()
        if isinstance(result, Wait) and result.reason not in GATHERING and meeting.parcels[pk].direct == events
    ]
    return found + sorted(held)[:1]
