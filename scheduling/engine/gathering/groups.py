"""Groups. An open group is the packets that wait at the step under one mark."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext as _

from funnels import packets, parcels, trail_queries, transitions, wholes
from funnels.admission import RECORD_LIMIT
from funnels.graph import Graph
from funnels.models import UNFINISHED, Packet, Processor, Progress, Reason, Run, State
from funnels.parcels import Gathered, Parcel, Wait
from funnels.trail_queries import Marked
from processors.contract import Outcome
from processors.gathering import Grouping
from reliability.delivery.calls import as_result
from scheduling.engine import handling
from scheduling.engine.gathering.meeting import LOOK_AGAIN, Mark, Meeting
from storage import bulk
from storage.text import digest, dumps

# The rest of the limit is for the label and the sums.
ROOM = RECORD_LIMIT - 16 * 1024


class _Closing(NamedTuple):
    members: list[Marked]
    is_early: bool


def settle(meeting: Meeting, kind: Grouping) -> None:
    marks = _mark(meeting, kind)
    waiting, is_shared = defaultdict(list), False
    for member in trail_queries.marked(set(marks.values())):
        if member.state == State.RUNNING and member.id not in meeting.parcels:
            # Another run has it, and will close the group when it finds the others parked.
            is_shared = True
        elif member.id in marks or (member.is_at_hand and member.id not in meeting.parcels):
            waiting[member.mark].append(member)
    is_last = kind.closes_when_quiet(kind.config) and is_quiet(meeting.job.graph, meeting.step, list(meeting.parcels))
    closing: list[_Closing] = []
    for members in waiting.values():
        is_hurried = any(meeting.parcels[each.id].rush for each in members if each.id in marks)
        closed, rest, until = _cut(kind, members, meeting.now, is_last or is_hurried)
        if is_shared and closed:
            closed, rest, until = [], members, meeting.now
        meeting.results.update({each.id: _wait(meeting, kind, until) for each in rest if each.id in marks})
        closing += closed
    _close(meeting, kind, sorted(closing, key=lambda each: each.members[0].id))
    if is_last:
        transitions.wake(packets.at([meeting.step], State.PARKED).filter(reason=Reason.REST))


def is_quiet(graph: Graph, step: Processor, apart_from: Sequence[int] = ()) -> bool:
    """Nothing more is on its way to the step. What waits in another step's open group is for a later one here."""
    above = graph.ancestors(step)
    coming = packets.at(above, *UNFINISHED).exclude(reason__in=[Reason.GROUP, Reason.SIZE, Reason.EARLY])
    # A record at a join is on its way only while its parts are, and those are counted themselves.
    coming = coming.exclude(reason=Reason.JOIN, due_at__gt=timezone.now())
    unseen = packets.at([step], *UNFINISHED).filter(mark=None).exclude(pk__in=bulk.among(apart_from))
    half_read = Q(processor__in=[each for each in above if each.is_auto], cancelled_unit="") & ~Q(reading="")
    return not (
        coming.exists()
        or unseen.exists()
        or Run.objects.pending().filter(funnel=graph.funnel, processor__in=above, reads=True).exists()
        or Progress.objects.filter(half_read).exists()
    )


def already_in(parcel: Parcel) -> Gathered | None:
    """A replayed record is not counted in a second group."""
    return Gathered(note=_("It has already been in a group.")) if parcel.earlier and parcel.earlier.whole_id else None


def _mark(meeting: Meeting, kind: Grouping) -> dict[int, str]:
    """By packet id, the marks of those of the batch that are members of open groups."""
    marks = {}
    for parcel in meeting.drop_removed_parts(meeting.arrived):
        if parcel.earlier and parcel.earlier.whole_id:
            meeting.results[parcel.id], meeting.whole_of[parcel.id] = already_in(parcel), parcel.earlier.whole_id
        elif mark := _mark_of(meeting, kind, parcel):
            marks[parcel.id] = mark
    stops = meeting.stops_of_same_keys()
    since = {stop.id: stop.waits_since for stop in stops}
    for older in meeting.drop_older_revisions(stops, marks).values():
        for stop in older:
            marks.pop(stop.id, None)
    meeting.mark({pk: Mark(mark, since[pk] or meeting.now) for pk, mark in marks.items()})
    # In bytes, with the comma between two members.
    sizes = [(len(dumps(meeting.parcels[pk].item.data).encode()) + 2, pk) for pk in marks if not since[pk]]
    bulk.update(Packet, ["size"], sizes)
    return marks


def _mark_of(meeting: Meeting, kind: Grouping, parcel: Parcel) -> str:
    try:
        return digest(meeting.step.pk, kind.label(parcel.item))
    except Exception as error:
        meeting.results[parcel.id] = as_result(error, meeting.step)
        return ""


def _cut(
    kind: Grouping, members: list[Marked], now: datetime, closes_now: bool
) -> tuple[list[_Closing], list[Marked], datetime | None]:
    """The groups that close; the members that stay, and until when."""
    members, start = sorted(members, key=lambda each: (each.waits_since, each.id)), 0
    closed: list[_Closing] = []
    while start < len(members):
        deadline = kind.closes_at(members[start].waits_since)
        end, size, is_early = start + 1, members[start].size, False
        while end < len(members) and end - start != kind.most:
            if deadline and members[end].waits_since >= deadline:
                break
            size += members[end].size
            if size > ROOM:
                is_early = True
                break
            end += 1
        is_full = is_early or end - start == kind.most
        is_due = deadline is not None and deadline <= now
        if not (closes_now or is_full or is_due):
            return closed, members[start:], deadline
        closed.append(_Closing(members[start:end], is_early))
        start = end
    return closed, [], None


def _wait(meeting: Meeting, kind: Grouping, until: datetime | None) -> Wait:
    if until:
        return Wait(until, Reason.GROUP)
    return Wait(meeting.now + LOOK_AGAIN, Reason.REST if kind.closes_when_quiet(kind.config) else Reason.SIZE)


def _close(meeting: Meeting, kind: Grouping, closing: Sequence[_Closing]) -> None:
    fitting: list[_Closing] = []
    later: list[_Closing] = []
    room = parcels.BATCH_SIZE
    for each in closing:
        (fitting if room > 0 else later).append(each)
        room -= sum(member.size for member in each.members)
    # These go back to waiting, and close with a later batch.
    left = [member.id for each in later for member in each.members]
    meeting.results |= {pk: None for pk in left if pk in meeting.parcels}
    transitions.wake(packets.by_id(left))

    taken = meeting.take([member.id for each in fitting for member in each.members])
    kept = {parcel.id for parcel in meeting.drop_removed_parts(taken)}
    made, notes = [], []
    for each in fitting:
        members = [
            meeting.parcels[one.id] for one in each.members if one.id in kept and _still_belongs(meeting, kind, one)
        ]
        if members:
            label = kind.label(members[0].item)
            made.append(wholes.Whole(label, kind.whole([parcel.item for parcel in members]), members))
            notes.append(_("Members: %(count)s.") % {"count": len(members)})
            if each.is_early:
                early = _("A group closed early, to stay under 1 MB. The rest go in the next.")
                meeting.job.run.warning = early
                notes[-1] += f" {early}"
    for whole, note, parcel in zip(made, notes, wholes.add(meeting.job.run, made), strict=True):
        meeting.parcels[parcel.id], meeting.results[parcel.id] = parcel, Outcome(note=note)
        # The run counts members, in its log line and towards its size. Settling would count the group too.
        meeting.job.run.handled -= 1
        meeting.job.taken -= 1
        for member in whole.members:
            meeting.results[member.id], meeting.whole_of[member.id] = Gathered(), parcel.record_id


def _still_belongs(meeting: Meeting, kind: Grouping, member: Marked) -> bool:
    """The step may have been edited while it waited. It then fails, or goes back to waiting and is marked anew."""
    parcel = meeting.parcels[member.id]
    result = handling.handle_one(kind, parcel, meeting.step)
    meeting.results[member.id] = None if isinstance(result, Outcome) else result
    return isinstance(result, Outcome) and _mark_of(meeting, kind, parcel) == member.mark
