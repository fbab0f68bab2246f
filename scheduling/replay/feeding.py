"""Letting a replay's records go, a slice at a time.

The next slice goes when the last has all but passed. So new records do not wait behind a long replay, and Cancel or
an outage meets only a slice of it.
"""

from django.db.models import F
from django.utils import timezone

from funnels import packets, queries, transitions
from funnels.graph import Graph
from funnels.models import UNFINISHED, Packet, Permit, Reason, Record, Replay, ReplaySlice, State, Trigger
from funnels.transitions import Landing
from processors.gathering import Grouping
from reliability.accounting import reconciliation
from reliability.models import Action, QueueEntry
from scheduling.engine import requests, walk
from scheduling.engine.requests import Cause
from scheduling.replay import choosing, starts
from storage import bulk, turns
from storage.locks import Lock, locked

# With this many of its packets still moving, the next slice waits.
STILL_MOVING = 200
_HELD_UP = [Reason.RETRY, Reason.LIMIT, Reason.LOOKUP, Reason.DOUBT, Reason.BUSY, Reason.BUDGET, Reason.PACING]


def unfinished() -> list[int]:
    going = ReplaySlice.objects.filter(replay__cancelled_at=None, replay__funnel__paused_at=None)
    return list(going.order_by("replay_id").values_list("replay_id", flat=True).distinct())


def feed(replay_id: int) -> None:
    """Let go what may go now. Each slice is one transaction, so a crash loses none and repeats none."""
    replay = Replay.objects.select_related("funnel", "processor").filter(pk=replay_id).first()
    if replay is None or not (slice_ids := list(replay.slices.order_by("pk").values_list("pk", flat=True))):
        return
    step = replay.processor
    step.funnel = replay.funnel
    if step.removed_at:
        with locked(Lock.FUNNEL, replay.funnel_id):
            Replay.objects.filter(pk=replay.pk, cancelled_at=None).update(cancelled_at=timezone.now())
        return
    # A report goes only once, and a group closes when nothing is on its way: they need all the records together.
    below = Graph(replay.funnel).with_descendants([step])
    all_at_once = any(each.is_a(Grouping) or each.is_report for each in below)
    for slice_id in slice_ids:
        with turns.patient(True), locked(Lock.FUNNEL, replay.funnel_id):
            if not _may_go_on(replay) or not (all_at_once or _has_room(replay)):
                return
            if taken := ReplaySlice.objects.filter(pk=slice_id).first():
                _let_go(replay, taken)
            if (not all_at_once or slice_id == slice_ids[-1]) and packets.any_ready(step):
                requests.request(step, Cause(Trigger.REPLAY, user_id=replay.user_id))


def _may_go_on(replay: Replay) -> bool:
    going = Replay.objects.filter(pk=replay.pk, cancelled_at=None, processor__removed_at=None)
    return going.exists() and queries.is_unpaused(replay.funnel_id)


def _has_room(replay: Replay) -> bool:
    # With the states named together, the index leads past all that has finished.
    unfinished = Packet.objects.filter(replay_id=replay.pk, state__in=UNFINISHED)
    own = unfinished.filter(permit=Permit.RELEASED, reason__in=["", *_HELD_UP])
    return own.order_by().values("pk")[:STILL_MOVING].count() < STILL_MOVING


def _let_go(replay: Replay, taken: ReplaySlice) -> None:
    """Each record is looked at again, since it may have been revised, dismissed or erased since it was chosen."""
    step, chosen = replay.processor, Record.objects.filter(pk__in=bulk.among(taken.record_ids))
    revisions = choosing.revisions_of(set(chosen.values_list("key_hash", flat=True)))
    latest = sorted({ids[-1] for ids in revisions.values()} & set(taken.record_ids))
    found = starts.find(step, latest, by_key=replay.by_key).starts
    going = [each for each in found if not each.is_busy]
    # A run has one of their packets just now, so they stay in the slice for a later turn.
    busy = [each.record_id for each in found if each.is_busy]

    if unpassed := [stop.id for each in going for stop in each.unpassed]:
        transitions.replace(packets.by_id(unpassed))
        _close_entries(replay, unpassed)
    landing = Landing(State.PARKED) if step.is_paced else Landing(permit=walk.permit_at(step))
    transitions.replay(step, replay.pk, [stop for each in going for stop in each.stops], landing)
    reconciliation.reopen(bulk.among([each.record_id for each in going]))

    dropped = len(taken.record_ids) - len(found)
    Replay.objects.filter(pk=replay.pk).update(begun=F("begun") + len(going), dropped=F("dropped") + dropped)
    if busy:
        ReplaySlice.objects.filter(pk=taken.pk).update(record_ids=busy)
    else:
        taken.delete()


def _close_entries(replay: Replay, packet_ids: list[int]) -> None:
    status = QueueEntry.Status
    entries = QueueEntry.objects.filter(packet_id__in=bulk.among(packet_ids), status__in=[status.OPEN, status.DIVERTED])
    note = {"funnel_id": replay.funnel_id, "user_id": replay.user_id, "note": replay.reason}
    Action.objects.bulk_create(
        Action(verb=Action.Verb.REPLAY, entry_id=pk, **note) for pk in entries.values_list("pk", flat=True)
    )
    entries.update(status=status.REPLAYED, closed_at=timezone.now())
