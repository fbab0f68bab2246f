"""For a preview: the dry run's walk, which counts what happens at each step."""

import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from funnels import parcels
from funnels.graph import Graph
from funnels.models import Permit, Processor, State
from funnels.parcels import Parcel, Replaying
from funnels.trail_queries import TrailStop
from processors.contract import LocalStep, Outcome, Step
from processors.gathering import Grouping
from processors.paths import Data
from reliability.delivery.calls import Results
from scheduling.dry_run.results import Path, Visit
from scheduling.dry_run.walking import Walker, new_parcel
from scheduling.engine import handling, walk
from scheduling.engine.gathering import groups
from scheduling.replay import comparing
from scheduling.replay.figures import AtStep, Preview
from scheduling.replay.starts import Start

# A step that only reads, and costs nothing, is really asked about this many records.
MOST_ASKED = 50


@dataclass
class _Batch:
    """The records that are being followed. All of it is by record id."""

    trails: dict[int, Sequence[TrailStop]] = field(default_factory=dict)
    # Something would be sent or written for these.
    changed: set[int] = field(default_factory=set)
    # These cannot be followed to the end.
    unclear: set[int] = field(default_factory=set)
    # With the id of each receiver that it would come to.
    arriving: set[tuple[int, int]] = field(default_factory=set)
    # With the step's id and the part, for each delivery so far.
    delivered: set[tuple[int, int, str]] = field(default_factory=set)


class _Answer(NamedTuple):
    # Those that the step added or changed.
    fields: Data
    branch: Any


class ReplayWalker(Walker):
    most_parts = sys.maxsize

    def __init__(self, graph: Graph, preview: Preview) -> None:
        super().__init__(graph, defaultdict(list))
        self.preview = preview
        self.at = {each.step.pk: each for each in preview.steps}
        self.asked: Counter[int] = Counter()
        self.batch = _Batch()

    def follow(self, step: Processor, chosen: Sequence[Start], replay: Replaying) -> None:
        self.start_afresh()
        self.batch = _Batch({each.record_id: each.trail for each in chosen})
        deliveries = [stop for each in chosen for stop in each.trail if stop.delivered and not stop.direct]
        self.batch.delivered = {(stop.record_id, stop.processor_id, stop.part) for stop in deliveries}
        for stored in parcels.with_ids([stop.id for each in chosen for stop in each.stops]):
            parcel = new_parcel(stored.item, walk.permit_at(step))
            parcel.record_id, parcel.part, parcel.removed_part = stored.record_id, stored.part, stored.removed_part
            parcel.replay = replay
            self.inbox[step.pk].append((Path(stored.item.key), parcel))
        for counts in self.preview.steps:
            while waiting := self.inbox.pop(counts.step.pk, []):
                visits = self.pass_through(counts.step, waiting)
                self._count(counts, [parcel for _path, parcel in waiting], visits)
        self.preview.changed += len(self.batch.changed)
        self._count_abandoned()

    def waits(self, processor: Processor, parcel: Parcel) -> list[str]:
        return []

    def handle_without_ledger(
        self, kind: Step, processor: Processor, batch: Sequence[Parcel], visits: dict[int, Visit]
    ) -> Results:
        if kind.calls_out:
            return self._ask(kind, processor, batch)
        if not (isinstance(kind, LocalStep) and kind.keeps_keys):
            return super().handle_without_ledger(kind, processor, batch, visits)
        for parcel in batch:
            visits[parcel.id].sends = parcel.item.data
        return {parcel.id: handling.handle_one(kind, parcel, processor) for parcel in batch}

    def _ask(self, kind: Step, processor: Processor, batch: Sequence[Parcel]) -> Results:
        is_free = not (kind.paid or processor.tokens_per_record)
        room = MOST_ASKED - self.asked[processor.pk] if is_free else 0
        asked, rest = batch[:room], batch[room:]
        self.asked[processor.pk] += len(asked)
        results = {parcel.id: handling.handle_one(kind, parcel, processor) for parcel in asked}
        counts = self.at[processor.pk]
        trails = [self.batch.trails.get(record_id, ()) for record_id in {parcel.record_id for parcel in rest}]
        earlier = _earlier_answers(processor, trails)
        for parcel in rest:
            if answer := earlier.get((parcel.record_id, parcel.part)):
                results[parcel.id] = Outcome({**parcel.item.data, **answer.fields}, answer.branch)
                counts.assumed += 1
            else:
                results[parcel.id] = None
                counts.unforeseen += 1
                counts.tokens += processor.tokens_per_record
                self.batch.changed.add(parcel.record_id)
        return results

    def _count(self, counts: AtStep, reached: Sequence[Parcel], visits: Sequence[Visit]) -> None:
        step, batch, delivered = counts.step, self.batch, []
        is_group = step.is_a(Grouping)
        counts.reached += len(reached)
        if walk.permit_at(step) == Permit.HELD:
            counts.held += len(reached)
        for parcel, visit in zip(reached, visits, strict=True):
            counts.tokens += visit.tokens
            if visit.failure:
                counts.failing += 1
                counts.first_failure = counts.first_failure or f"{parcel.item.key}: {visit.failure.message}"
            elif visit.lacks_reply:
                counts.unforeseen += 1
                batch.changed.add(parcel.record_id)
            elif is_group and groups.already_in(parcel):
                counts.skipped += 1
            elif is_group:
                batch.changed.add(parcel.record_id)
            if visit.outcome is None or visit.whole:
                batch.unclear.add(parcel.record_id)
            elif visit.sends is not None:
                is_again = (parcel.record_id, step.pk, parcel.part) in batch.delivered
                delivered.append(comparing.Delivered(parcel, visit, is_again))
                batch.arriving.add((parcel.record_id, step.pk))
        batch.changed |= comparing.count(counts, delivered)

    def _count_abandoned(self) -> None:
        batch = self.batch
        held = {(record_id, step_id) for record_id, step_id, _part in batch.delivered if step_id in self.at}
        for record_id, step_id in held - batch.arriving:
            self.at[step_id].abandoned += record_id not in batch.unclear


def _earlier_answers(step: Processor, trails: Sequence[Sequence[TrailStop]]) -> dict[tuple[int, str], _Answer]:
    """By record id and part. Each is the difference between the record's last packet at the step and its child."""
    pairs = {}
    for trail in trails:
        passed = {stop.id: stop for stop in trail if stop.processor_id == step.pk and stop.state == State.DONE}
        for stop in trail:
            if stop.parent_id in passed and stop.processor_id != step.pk:
                pairs[stop.record_id, stop.part] = passed[stop.parent_id], stop
    loaded = parcels.with_ids([stop.id for pair in pairs.values() for stop in pair])
    data = {parcel.id: parcel.item.data for parcel in loaded}
    answers = {}
    for place, (stop, child) in pairs.items():
        if stop.id in data and child.id in data:
            fields = {name: value for name, value in data[child.id].items() if data[stop.id].get(name) != value}
            answers[place] = _Answer(fields, stop.branch)
    return answers
