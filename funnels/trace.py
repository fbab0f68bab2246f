"""One record's way, step by step."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from django.conf import settings
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import translation
from django.utils.translation import gettext as _

from funnels.models import Funnel, Packet, Permit, Reason, Record, Replay, State
from processors import stored_errors, zones
from storage import bulk


class Correction(NamedTuple):
    """What a person changed in a packet's data."""

    applied_at: datetime
    # Field by field: [before, after]. An old correction has only `paths`, with commas between them.
    changes: dict[str, list[Any]]
    paths: str


# By packet id, oldest first.
Corrections = Mapping[int, Sequence[Correction]]


@dataclass
class Stop:
    packet: Packet
    data: Any
    # Field by field: [before, after]. None stands for a field that is not there.
    changes: dict[str, list[Any]]
    explanation: str
    output: Any
    # Set where a replay begins.
    replay: Replay | None = None


def revisions(funnel: Funnel, key: str) -> QuerySet[Record]:
    return Record.objects.filter(key_hash=Record.hash_of(funnel.pk, key)).order_by("revision", "id")


def trail_of(record: Record) -> list[Packet]:
    trail = list(record.packets.select_related("processor__progress", "holder").order_by("id"))
    by_id = {packet.pk: packet for packet in trail}
    for packet in trail:
        packet.record, packet.base = record, by_id.get(packet.base_id or 0)
    return trail


def stops(record: Record, trail: list[Packet] | None = None, corrections: Corrections | None = None) -> list[Stop]:
    """Without `corrections`, what a person changed looks like the work of the step before."""
    trail = trail_of(record) if trail is None else trail
    corrections = corrections or {}
    by_id = {packet.pk: packet for packet in trail}
    replay_starts = {
        each.pk for each in trail if each.parent_id in by_id and each.replay_id != by_id[each.parent_id].replay_id
    }
    # A step's output is the data of its children, unless they are the parts of a split or carry an error.
    children = {(each.parent_id, each.part): each for each in trail if each.pk not in replay_starts and not each.direct}
    replays = Replay.objects.select_related("user").in_bulk({by_id[pk].replay_id for pk in replay_starts})
    found = []
    for packet in trail:
        data = _input_at(packet, packet.finished_at, corrections)
        child = children.get((packet.pk, packet.part)) if packet.state == State.DONE else None
        if child and child.data is not None:
            given = _input_at(packet, child.created_at, corrections)
            output = _undone(child.input, corrections.get(child.pk, []), given)
        else:
            given, output = data, packet.kept_output
        changes = difference(given, output) if output is not None else {}
        replay = replays.get(packet.replay_id) if packet.pk in replay_starts else None
        told = [describe(replay, record.funnel)] if replay else []
        told += [explain(packet, record.funnel)]
        found.append(Stop(packet, data, changes, " ".join(told), output, replay))
    return found


def _input_at(packet: Packet, moment: datetime | None, corrections: Corrections) -> Any:
    """A correction overwrites a packet's data, which the packets below it may share."""
    made = corrections.get(packet.pk if packet.data is not None else packet.holder_id or 0, [])
    return _undone(packet.input, [each for each in made if moment and each.applied_at > moment], packet.input)


def _undone(data: Any, corrections: Sequence[Correction], stand_in: Any) -> Any:
    """`data` before those corrections. `stand_in` has the values for one that did not keep what it replaced."""
    for correction in reversed(corrections):
        earlier = {name: before for name, (before, _after) in correction.changes.items()}
        if not earlier:
            named = {name for path in correction.paths.split(", ") for name in (path, path.partition(".")[0])}
            earlier = {name: (stand_in or {}).get(name) for name in named & data.keys()}
        data = {**data, **earlier}
    return data


@cache
def superseded_notes() -> set[str]:
    """A packet says only by its note that it was superseded, in the language that the server had then."""
    notes = set(_overwritten_notes())
    for language, _name in settings.LANGUAGES:
        with translation.override(language):
            notes.add(_("Superseded by a newer revision."))
    return notes


@cache
def _overwritten_notes() -> set[str]:
    notes = set()
    for language, _name in settings.LANGUAGES:
        with translation.override(language):
            notes.add(_("Superseded: an edit on the other side has overwritten this one."))
    return notes


def is_superseded(packet: Packet) -> bool:
    """It counts as delivered, since the receiver has something newer, but nothing of it was written."""
    return packet.delivered and bool(packet.note) and packet.note in superseded_notes()


def superseded_among(record_ids: Collection[int]) -> set[int]:
    """The records that a step superseded, and has not written since."""
    passed = Packet.objects.filter(record_id__in=bulk.among(record_ids), delivered=True)
    same_place = passed.filter(record_id=OuterRef("record_id"), processor=OuterRef("processor"), part=OuterRef("part"))
    replayed = same_place.filter(pk__gt=OuterRef("pk"), replay_id__isnull=False)
    last = passed.filter(note__in=superseded_notes()).exclude(Exists(replayed))
    return set(last.values_list("record_id", flat=True))


def overwritten(records: QuerySet[Record]) -> QuerySet[Record]:
    """The edits that a two-way sync gave up for an edit on the other side."""
    given_up = Packet.objects.filter(record=OuterRef("pk"), delivered=True, note__in=_overwritten_notes())
    return records.filter(Exists(given_up))


def describe(replay: Replay, funnel: Funnel) -> str:
    said = _("Replayed by %(who)s at %(time)s: “%(reason)s”.")
    who = replay.user or _("a command")
    return said % {"who": who, "time": zones.show(replay.asked_at, funnel.zone), "reason": replay.reason}


def members(whole: Record) -> QuerySet[Packet]:
    """A group's members, each at the step that grouped it. Retention removes them one by one."""
    return Packet.objects.filter(whole_id=whole.pk, whole_id__isnull=False).select_related("record").order_by("id")


def whole_of(packet: Packet) -> Record | None:
    return Record.objects.filter(pk=packet.whole_id).first() if packet.whole_id else None


def difference(before: Any, after: Any) -> dict[str, list[Any]]:
    before, after = before or {}, after or {}
    return {name: [before.get(name), after.get(name)] for name in before | after if before.get(name) != after.get(name)}


def explain(packet: Packet, funnel: Funnel) -> str:
    """What became of a packet, or why it is where it is, in plain words."""
    error = stored_errors.translated(packet.errors[-1]["error"]) if packet.errors else ""
    match packet.state:
        case State.WAITING:
            return _waiting(packet, funnel)
        case State.PARKED:
            return _parked(packet, funnel)
        case State.RUNNING:
            return _("Being handled now.")
        case State.QUEUED:
            return _("In the queue: %(error)s") % {"error": error}
        case State.DIVERTED:
            return _("Failed, and took the failure branch: %(error)s") % {"error": error}
        case State.DISMISSED:
            return _("Dismissed: %(reason)s") % {"reason": packet.note}
        case State.REPLACED:
            replaced = _("It had not passed this step when a replay took its place.")
            return f"{replaced} {packet.note or error}".strip()
    if is_superseded(packet):
        return _("Not written. %(reason)s") % {"reason": packet.note}
    return f"{_finished(packet)} {packet.note}".strip()


def _waiting(packet: Packet, funnel: Funnel) -> str:
    if packet.permit == Permit.HELD:
        return _("Waiting for approval.")
    if packet.permit == Permit.WITHDRAWN:
        return _("Stopped by Cancel. It waits for a person to run or dismiss it.")
    if funnel.paused:
        return _("Waiting for the funnel to be resumed.")
    if problem := packet.processor.progress.fault_error:
        return _("Waiting, as the step cannot work: %(error)s") % {"error": problem}
    return _("Waiting for the next run.")


def _parked(packet: Packet, funnel: Funnel) -> str:
    reason = Reason(packet.reason).label
    # These have a due time only so that they are looked at again.
    if not packet.due_at or packet.reason in (Reason.JOIN, Reason.SIZE, Reason.REST):
        return f"{reason}."
    # Under a limit, other packets may take its turn.
    said = (
        _("%(reason)s, until %(time)s at least.")
        if packet.reason == Reason.HOURLY
        else _("%(reason)s, until %(time)s.")
    )
    return said % {"reason": reason, "time": zones.show(packet.due_at, funnel.zone)}


def _finished(packet: Packet) -> str:
    if packet.branch in ("yes", "no", "removed"):
        went = _("Went to %(branch)s.") if packet.children else _("Went to %(branch)s, where the funnel ends.")
        return went % {"branch": packet.get_branch_display()}
    if packet.state == State.FILTERED:
        return _("Filtered out.")
    if whole := whole_of(packet):
        return _("It is in the group “%(key)s”, and has that group's outcome.") % {"key": whole.key or f"#{whole.pk}"}
    if packet.partner_id and not packet.delivered:
        return ""
    if packet.delivered:
        return _("Delivered, with the id %(id)s.") % {"id": packet.remote_id} if packet.remote_id else _("Delivered.")
    return _("Passed on.") if packet.children else _("The funnel ends here.")
