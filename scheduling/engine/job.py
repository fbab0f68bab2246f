"""What a worker holds in memory for one run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from django.utils import timezone

from funnels import deferred
from funnels.graph import Graph
from funnels.leases import Lease
from funnels.models import Funnel, Processor, Progress, Run
from funnels.queries import Route
from processors.contract import Kind
from processors.failures import Failure
from reliability.delivery.calls import Calls
from scheduling.models import Schedule
from storage import sql

COUNTERS = ["handled", "failed", "unanswered", "yes", "no", "parked", "already_sent", "duplicates", "tokens"]


@dataclass
class Job:
    run: Run
    lease: Lease
    # Why the processor itself could not work.
    fault: Failure | None = None
    # Packets that have left the waiting line, whatever became of them.
    taken: int = 0
    # Arrivals that a source has read, duplicates too.
    seen: int = 0
    more_to_read: bool = False
    # The sources that a write of this step starts at once.
    watchers: list[Processor] = field(default_factory=list)
    # The replays whose packets it has handled.
    replay_ids: set[int] = field(default_factory=set)
    # It has taken packets that a worker had when it died.
    has_suspects: bool = False
    # One of its batches could not be finished under the lock, so the others are not tried there.
    is_slow: bool = False
    # The address of the one list, shared with other funnels, that its transactions may write to.
    shared_list: str = ""
    # Given for a job that lasts no longer than the lock under which the graph was read.
    known_graph: Graph | None = None
    # Where its packets go, as of the batch that is being settled.
    routes: Mapping[str, Sequence[Route]] = field(default_factory=dict)

    @property
    def processor(self) -> Processor:
        return self.run.processor

    @property
    def funnel(self) -> Funnel:
        return self.run.funnel

    @property
    def progress(self) -> Progress:
        return self.processor.progress

    @property
    def is_brief(self) -> bool:
        """It begins and ends inside one transaction, so its run is never live."""
        return self.known_graph is not None

    @property
    def room(self) -> int:
        """How many records this run may handle: what is left of its cycle."""
        return max(self.processor.run_size - self.run.carried, 1)

    def must_stop(self) -> bool:
        """Ask between batches. A run that has got something done gives way here, if its place is wanted."""
        if (self.taken or self.seen) and not self.lease.should_stop and self.lease.look_at_places():
            self.lease.give_way()
        return self.lease.should_stop

    @cached_property
    def calls(self) -> Calls:
        return Calls(self.processor, self.lease)

    @cached_property
    def deferred_units(self) -> set[str]:
        """A source's units that have rows in `funnels.deferred`."""
        return set(deferred.units(self.processor))

    @cached_property
    def graph(self) -> Graph:
        """As it was when the run first needed it."""
        return self.known_graph or Graph(self.funnel)

    @cached_property
    def kind(self) -> Kind:
        moment = None
        if self.run.slot:
            schedule = Schedule.objects.filter(funnel=self.funnel).first()
            moment = self.run.slot.astimezone(schedule.zone if schedule else self.funnel.zone)
        later_steps = self.known_graph.descendants(self.processor) if self.known_graph else None
        kind = self.processor.build(moment, later_steps)
        kind.context.scheduled = moment is not None
        kind.context.user_id = self.run.user_id or kind.context.user_id
        if kind.context.service:
            kind.context.service.before_call = self.calls.gate.before_call
        return kind

    def note_progress(self, **values: Any) -> None:
        """Store those of `values` that differ. Only these columns are written: Cancel and edits own others."""
        changed = {name: value for name, value in values.items() if getattr(self.progress, name) != value}
        if changed:
            vars(self.progress).update(changed)
            sql.save(self.progress, list(changed))

    def note_working(self) -> None:
        self.note_progress(fault="", fault_error="", fault_since=None, faults_in_row=0, retry_at=None)

    def note_fault(self, fault: Failure, **values: Any) -> None:
        self.note_progress(
            fault=fault.cls,
            fault_error=fault.message,
            fault_since=self.progress.fault_since or timezone.now(),
            faults_in_row=self.progress.faults_in_row + 1,
            **values,
        )

    def save_counters(self) -> None:
        sql.save(self.run, [*COUNTERS, "error", "warning"])
