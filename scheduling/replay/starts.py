"""Where a chosen record starts again, what that replaces, and why some are left out. It writes nothing."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from django.db.models import Count, Q
from django.utils.translation import gettext_lazy as _

from funnels import parcels, trail_queries
from funnels.models import UNFINISHED, Branch, Packet, Permit, Processor, Record, State
from funnels.trail_queries import TrailStop
from processors.failures import FailureClass
from reliability.accounting.outcomes import with_outcome
from reliability.models import Action, QueueEntry
from storage import bulk

# Of their trails, this many packets are looked at together, unless one record has more.
MOST_PACKETS = 20_000
_UNPASSED = (*UNFINISHED, State.QUEUED, State.DIVERTED, State.DISMISSED)


class LeftOut(StrEnum):
    REMOVED = "bodies_removed"
    NOT_REACHED = "not_reached"
    ON_ITS_WAY = "on_its_way"
    DISMISSED = "dismissed"
    CANCELLED = "cancelled"
    UNSETTLED = "unsettled"


WHY = {
    LeftOut.REMOVED: _("Their data is no longer kept: it was too old, or was erased on request"),
    LeftOut.NOT_REACHED: _("They never came to this step"),
    LeftOut.ON_ITS_WAY: _("They are still at this step, and will pass it as it is now"),
    LeftOut.DISMISSED: _("A person dismissed or rejected them. Choose them by key to bring them back"),
    LeftOut.CANCELLED: _("Cancel stopped them. Choose them by key to let them go"),
    LeftOut.UNSETTLED: _(
        "They are in the queue, because they may have arrived or were changed at the receiver. Decide on them"
        " there first"
    ),
}


@dataclass
class Start:
    record_id: int
    # At the step: one packet, or one for each part.
    stops: list[TrailStop]
    # These, and the packets that have come from them.
    below: list[TrailStop]
    trail: list[TrailStop]

    @property
    def unpassed(self) -> list[TrailStop]:
        return [stop for stop in self.below if stop.state in _UNPASSED]

    @property
    def is_busy(self) -> bool:
        return any(stop.state == State.RUNNING for stop in self.unpassed)


@dataclass
class Found:
    starts: list[Start] = field(default_factory=list)
    left_out: dict[LeftOut, list[int]] = field(default_factory=lambda: defaultdict(list))


def in_slices(record_ids: Sequence[int]) -> Iterator[list[int]]:
    """Records that were split into many parts go few at a time."""
    trail = Packet.objects.filter(record_id__in=bulk.among(record_ids))
    counts = dict(trail.order_by().values_list("record_id").annotate(Count("pk")))
    return parcels.in_batches({pk: counts.get(pk, 0) for pk in record_ids}, MOST_PACKETS)


def find(step: Processor, record_ids: Collection[int], *, by_key: bool) -> Found:
    trails: dict[int, list[TrailStop]] = {pk: [] for pk in record_ids}
    for stop in trail_queries.trails(record_ids):
        trails[stop.record_id].append(stop)
    without = [pk for pk, trail in trails.items() if not trail]
    emptied = set(Record.objects.filter(pk__in=bulk.among(without)).exclude(outcome="").values_list("pk", flat=True))
    unsettled = _unsettled([stop.id for trail in trails.values() for stop in trail if stop.state == State.QUEUED])
    found, is_source = Found(), step.is_source
    for pk, trail in trails.items():
        # Not a removed part, an event or a closed group: those are made at the step, or for it.
        stops = [
            stop
            for stop in present(trail)
            if stop.processor_id == step.pk
            and not (stop.direct or stop.branch == Branch.REMOVED)
            and (is_source or stop.parent_id)
        ]
        start = Start(pk, stops, _below(trail, stops), trail)
        why = LeftOut.REMOVED if pk in emptied else _why_not(start, unsettled, by_key)
        if why:
            found.left_out[why].append(pk)
        else:
            found.starts.append(start)
    return found


def count_corrected(starts: Sequence[Start]) -> int:
    """How many would lose a correction that was made in the queue. One that has been reprocessed at the step stays."""
    entries = QueueEntry.objects.filter(record_id__in=bulk.among([each.record_id for each in starts]))
    corrected = set(entries.filter(actions__verb=Action.Verb.CORRECT).values_list("packet_id", flat=True))

    def loses_one(start: Start) -> bool:
        kept = {stop.id for stop in start.stops if stop.state != State.QUEUED}
        return any(stop.id in corrected and stop.id not in kept for stop in start.below)

    return sum(map(loses_one, starts)) if corrected else 0


def unsent_groups(starts: Sequence[Start]) -> set[int]:
    """The ids of the closed groups that have these records as members, and are still on their way or in the queue."""
    if not (ids := {stop.whole_id for each in starts for stop in each.below if stop.whole_id}):
        return set()
    wholes = with_outcome(Record.objects.filter(pk__in=bulk.among(ids)))
    return set(wholes.filter(Q(result__in=["in_flight", "queued"])).values_list("pk", flat=True))


def present(trail: Sequence[TrailStop]) -> Sequence[TrailStop]:
    """Without the packets that an earlier replay has taken the place of, and all that came from those."""
    if not any(stop.replay_id for stop in trail):
        return trail
    by_id = {stop.id: stop for stop in trail}
    # A replay's first packet is a child of the one whose place it takes, at the same step.
    successors = {
        stop.id for stop in trail if stop.parent_id in by_id and by_id[stop.parent_id].replay_id != stop.replay_id
    }
    outdated = {by_id[pk].parent_id for pk in successors}
    # The other children of a replaced packet are out of date, with all their descendants.
    under_outdated: set[int] = set()
    for stop in trail:
        if stop.parent_id in under_outdated or (stop.parent_id in outdated and stop.id not in successors):
            under_outdated.add(stop.id)
    return [stop for stop in trail if stop.id not in outdated and stop.id not in under_outdated]


def _below(trail: Sequence[TrailStop], stops: Sequence[TrailStop]) -> list[TrailStop]:
    below = {stop.id: stop for stop in stops}
    for stop in trail:
        # A split does not notice a second time that a part was removed, so that packet keeps its place.
        if stop.parent_id in below and stop.removed_part == below[stop.parent_id].removed_part:
            below[stop.id] = stop
    return list(below.values())


def _unsettled(packet_ids: Collection[int]) -> set[int]:
    """Of queued packets, those about which only a person can say what the receiver should get."""
    doubted = Q(failure=FailureClass.UNKNOWN) | (Q(failure=FailureClass.LOGIC) & ~Q(packet__remote_id=""))
    entries = QueueEntry.objects.filter(doubted, packet_id__in=bulk.among(packet_ids))
    return set(entries.values_list("packet_id", flat=True))


def _why_not(start: Start, unsettled: set[int], by_key: bool) -> LeftOut | None:
    if not start.stops:
        return LeftOut.NOT_REACHED
    if not by_key and any(stop.state == State.DISMISSED for stop in start.trail):
        return LeftOut.DISMISSED
    if not (unpassed := start.unpassed):
        return None
    if any(stop.id in unsettled for stop in unpassed):
        return LeftOut.UNSETTLED
    own = [stop for stop in unpassed if not stop.replay_id]
    if not by_key and any(stop.state == State.WAITING and stop.permit == Permit.WITHDRAWN for stop in own):
        return LeftOut.CANCELLED
    # One that a run has taken may have been written already, by the settings as they were.
    untouched = [stop for stop in own if stop.state in UNFINISHED and not stop.run_id]
    if {stop.id for stop in start.stops} <= {stop.id for stop in untouched if stop.permit != Permit.WITHDRAWN}:
        return LeftOut.ON_ITS_WAY
    return None
