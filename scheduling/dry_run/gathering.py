"""What a join, a group or a wait for an event would make of a try's packets. A try follows them without waiting."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from django.utils import timezone
from django.utils.translation import gettext as _

from funnels import parcels, parts, queries, trail_queries
from funnels.graph import Graph
from funnels.models import Processor, Reason
from funnels.parcels import Gathered, Parcel, Wait
from processors import zones
from processors.contract import Outcome
from processors.gathering import Awaiting, Gathering, Grouping, Joining
from processors.paths import Data
from reliability.delivery.calls import Results, as_result
from scheduling.dry_run.results import Visit
from scheduling.engine.gathering import awaits, groups, joins
from scheduling.engine.gathering.deadlines import Deadlines

Visits = dict[int, Visit]


class Gatherer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        # By a part's packet: for each packet at a split that it came from, its place in that list.
        self.places: dict[int, dict[int, int]] = {}
        # By the packet of a record that waits at a join, its packet at the split.
        self.splits: dict[int, int] = {}
        # By packet at a split, the steps at which one of its parts would stay.
        self.stuck_at: dict[int, set[int]] = defaultdict(set)

    def note_child(self, parent: Parcel, child: Parcel, place: int) -> None:
        if child.direct:
            self.splits[child.id] = parent.id
        if child.part:
            inherited = self.places.get(parent.id, {})
            self.places[child.id] = inherited if child.part == parent.part else {**inherited, parent.id: place}

    def note_stuck(self, parcel: Parcel, step: Processor) -> None:
        for split_id in self.places.get(parcel.id, {}):
            self.stuck_at[split_id].add(step.pk)

    def foresee(
        self, kind: Gathering, step: Processor, batch: Sequence[Parcel], results: Results, visits: Visits
    ) -> None:
        """Amend the `results` that the step's `handle` has given."""
        arrived = [parcel for parcel in batch if isinstance(results[parcel.id], Outcome)]
        if isinstance(kind, Joining):
            self._join(kind, step, batch, results)
        elif isinstance(kind, Grouping):
            _group(kind, step, arrived, results, visits)
        elif isinstance(kind, Awaiting):
            _await(kind, step, Deadlines(self.graph, step, kind.timeout), arrived, results, visits)

    def _join(self, kind: Joining, step: Processor, batch: Sequence[Parcel], results: Results) -> None:
        shares: dict[int, dict[str, tuple[int, Data]]] = defaultdict(dict)
        for parcel in [each for each in batch if not each.direct]:
            if not isinstance(result := results[parcel.id], Outcome):
                self.note_stuck(parcel, step)
                continue
            for split_id, place in self.places.get(parcel.id, {}).items():
                share = parcel.item.data if result.data is None else result.data
                shares[split_id].setdefault(parcel.part, (place, share))
            results[parcel.id] = Gathered(result.data, note=_("It goes on inside its record."))
        records = [each for each in batch if each.direct]
        leading_here = {step.pk, *(each.pk for each in self.graph.ancestors(step))} if records else set()
        for parcel in records:
            if parcel.id not in self.splits or self.stuck_at[self.splits[parcel.id]] & leading_here:
                results[parcel.id] = Wait(timezone.now(), Reason.JOIN)
            else:
                in_order = sorted(shares[self.splits[parcel.id]].values(), key=lambda share: share[0])
                results[parcel.id] = joins.whole(kind, parcel, [share for _place, share in in_order])


def _group(kind: Grouping, step: Processor, arrived: Sequence[Parcel], results: Results, visits: Visits) -> None:
    """Each group goes on along the path of its first member."""
    by_label: dict[str, dict[str, Parcel]] = defaultdict(dict)
    for parcel in arrived:
        results[parcel.id] = groups.already_in(parcel) or Gathered(note=_("It would be a member of a group."))
        try:
            if not groups.already_in(parcel):
                by_label[kind.label(parcel.item)][parcel.item.key] = parcel
        except Exception as error:
            results[parcel.id] = as_result(error, step)
    until = kind.closes_at(timezone.now())
    for label, by_key in by_label.items():
        members, size = list(by_key.values()), kind.most or len(by_key)
        for start in range(0, len(members), size):
            first, together = members[start], [each.item for each in members[start : start + size]]
            results[first.id] = Outcome(kind.whole(together), note=_("This try's records alone make the group."))
            key = "/".join(filter(None, [step.name, label, step.funnel.day().isoformat(), "dry-run", str(start or "")]))
            visits[first.id].whole = replace(
                first.item, meta={"date": step.funnel.day().isoformat(), "key": key, "revision": 1}, marks=None
            )
            if until:
                said = _("A group that opened now would close at %(time)s.")
                visits[first.id].notes.append(said % {"time": zones.show(until, step.funnel.zone)})


class _Waiting(NamedTuple):
    parcel: Parcel
    mark: str
    # A record has waited since then. An event came then.
    since: datetime


def _await(
    kind: Awaiting, step: Processor, deadlines: Deadlines, arrived: Sequence[Parcel], results: Results, visits: Visits
) -> None:
    stops = trail_queries.stops_of_keys(step.pk or 0, _stored_revisions(step, arrived))
    had, first = awaits.earlier_events(stops), awaits.first_waits(stops)
    tried, had_events = [], []
    for parcel in arrived:
        try:
            mark = awaits.mark_of(kind, parcel)
        except Exception as error:
            results[parcel.id] = as_result(error, step)
            continue
        if parcel.direct and parcel.earlier:
            results[parcel.id] = Gathered(note=_("It has already been used."))
        elif not parcel.direct and (earlier := had.get((parts.whole_hash(step.funnel_id, parcel), mark))):
            had_events.append((parcel, earlier))
        else:
            tried.append(_Waiting(parcel, mark, first.get((parcel.record_id, parcel.part, mark), parcel.created_at)))
    results.update(awaits.with_same_events(kind, step, had_events))

    events, used = _pair(deadlines, [*_stored_beside(tried), *tried])
    for parcel, mark, since in tried:
        until = deadlines.of_event(since) if parcel.direct else deadlines.of_record(since)
        event = events.get((parcel.record_key, mark))
        if parcel.direct:
            results[parcel.id] = awaits.used_by(used[parcel.id]) if parcel.id in used else Wait(until, Reason.EARLY)
        elif event:
            results[parcel.id] = awaits.with_event(kind, parcel, event.item)
        elif parcel.replay and until > timezone.now():
            results[parcel.id] = Wait(until, Reason.EVENT)
        else:
            results[parcel.id] = Outcome(branch="no")
            said = _("It would wait for its event until %(time)s. This is what happens if none comes.")
            visits[parcel.id].notes.append(said % {"time": zones.show(until, step.funnel.zone)})


def _stored_beside(tried: Sequence[_Waiting]) -> list[_Waiting]:
    """The records and events that really wait under the same marks, the oldest first."""
    own = {each.parcel.id for each in tried}
    found = trail_queries.marked({each.mark for each in tried})
    marked = [each for each in found if each.is_at_hand and each.id not in own]
    marked.sort(key=lambda each: (each.waits_since, each.id))
    stored = {parcel.id: parcel for parcel in parcels.with_ids([each.id for each in marked])}
    return [
        _Waiting(stored[each.id], each.mark, each.received_at if each.direct else each.waits_since)
        for each in marked
        if each.id in stored
    ]


def _pair(deadlines: Deadlines, everyone: Sequence[_Waiting]) -> tuple[dict[tuple[str, str], Parcel], dict[int, str]]:
    """By a record's key and mark, its event; and by an event's packet, its record's key."""
    free: dict[str, list[_Waiting]] = defaultdict(list)
    for each in [each for each in everyone if each.parcel.direct]:
        free[each.mark].append(each)
    events: dict[tuple[str, str], Parcel] = {}
    used: dict[int, str] = {}
    for record, mark, since in [each for each in everyone if not each.parcel.direct]:
        key = record.record_key
        if (key, mark) not in events and free[mark] and free[mark][0].since <= deadlines.of_record(since):
            event = free[mark].pop(0).parcel
            events[key, mark], used[event.id] = event, key
    return events, used


def _stored_revisions(step: Processor, batch: Sequence[Parcel]) -> list[int]:
    hashes = {parts.whole_hash(step.funnel_id, parcel) for parcel in batch}
    return [each[0].record_id for each in queries.revisions_by_key(hashes).values()]
