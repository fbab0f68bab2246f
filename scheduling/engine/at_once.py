"""Steps that only compute get their packets in memory, in the transaction that settles the step above.

This module only chooses those packets, and handles them. They are settled like any others, and so are written once,
in their final state. Whatever it does not choose is stored as waiting, and a run of its own takes it. Such a run, too,
tries to finish a batch in the transaction that loads it.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from django.utils import timezone

from funnels import parcels, queries, replaying, transitions
from funnels.graph import Graph
from funnels.models import Packet, Permit, Processor, Run, Status, Trigger
from funnels.parcels import Parcel
from funnels.transitions import Birth
from processors.contract import Kind, LocalStep, Outcome, Step
from processors.failures import Failure, FailureClass
from processors.filters import limits
from processors.gathering import Gathering
from reliability.delivery.calls import Results
from scheduling.engine import claims, handling, walk
from scheduling.engine.job import Job
from scheduling.engine.requests import Cause
from storage import bulk

# The funnel's lock is held meanwhile, and on SQLite everyone's. Slower work is left to runs, which hold none.
SECONDS = 0.25
TEMPLATE_SECONDS = 0.05
SPARE_IDS = 8
# Any other failure stops a run, or is tried again, and that takes a run of the step's own.
_FINAL = (FailureClass.INVALID, FailureClass.LOGIC, FailureClass.INTERNAL)
Handled = tuple[Job, list[Parcel], Results]


class StepsBelow:
    """For one transaction of `job`. What it reads of the funnel holds until the lock is given up."""

    def __init__(self, job: Job, *, tried_through: int | None = None) -> None:
        """`tried_through` is the id of the batch's last packet, if each of them was tried."""
        self.job, self.tried_through = job, tried_through
        self.seconds_left = SECONDS
        self._spare_ids: Sequence[int] = ()

    @cached_property
    def graph(self) -> Graph:
        return self.job.known_graph or Graph(self.job.funnel)

    @cached_property
    def held_up(self) -> set[int]:
        """The steps at which earlier packets wait, which must not be overtaken, and those that cannot work."""
        return queries.held_up_steps(self.job.funnel.pk)

    @cached_property
    def cascade_is_due(self) -> bool:
        """The run has nothing more to do, so the steps below would follow now."""
        job = self.job
        if job.is_brief:
            return True
        if self.tried_through is None or job.run.reads or job.lease.should_stop:
            return False
        return not queries.has_ready_packet(job.processor.pk, after=self.tried_through)

    def handle(self, parent: Job, changes: transitions.Batch) -> Iterator[Handled]:
        """Takes those of the new packets out of `changes` that it has handled."""
        if not (changes.births and self._may_follow(parent)):
            return
        by_step: dict[int, list[Birth]] = defaultdict(list)
        for birth in changes.births:
            by_step[birth.child.processor_id].append(birth)
        changes.births = []
        for step_id, births in by_step.items():
            follower = self._follower(self.graph.processors[step_id], births)
            batch, results = self._handle(follower, births) if follower else ([], {})
            if len(batch) < len(births):
                changes.births += births[len(batch) :]
                self.held_up.add(step_id)
            if follower and batch:
                self.job.run.followers.append(follower.run)
                yield follower, batch, results

    def _may_follow(self, parent: Job) -> bool:
        run, step = self.job.run, parent.processor
        is_stopped = run.cancel_requested or self.job.funnel.paused
        # These make packets of another shape than those that they were given.
        reshapes = step.traits.splits or step.is_a(Gathering)
        return (
            _is_sound(self.job)
            and walk.cascades(self.job.processor, run.reach)
            and not (is_stopped or reshapes or self.job.funnel.one_at_a_time)
            and any(route.is_instant for routes in parent.routes.values() for route in routes)
        )

    def _follower(self, step: Processor, births: Sequence[Birth]) -> Job | None:
        if not (step.traits.instant and walk.is_unhindered(step)) or step.pk in self.held_up:
            return None
        # Computing early does no harm. What writes must wait its turn, as Cancel may still stop the run above.
        if step.is_a(LocalStep) and not self.cascade_is_due:
            return None
        # With a smaller `run_size`, a step's twenty runs may end before its parent's packets do.
        has_room = step.run_size >= max(self.job.processor.run_size, len(births))
        if not has_room or sum(birth.child.size for birth in births) > parcels.BATCH_SIZE:
            return None
        run = brief_run(step, Cause.cascade_from(self.job.run))
        follower = Job(run, self.job.lease, replay_ids=self.job.replay_ids, known_graph=self.graph)
        try:
            kind = follower.kind
        except Exception:
            # Its own run will meet this too, and report it.
            return None
        return follower if self._may_write_to(_address_of(kind)) else None

    def _may_write_to(self, address: str) -> bool:
        """Locks must be taken in one order. So a run writes to one shared list at most, which no funnel watches."""
        job = self.job
        if not address:
            return True
        job.shared_list = job.shared_list or _address_of(job.kind) or address
        return address == job.shared_list and not queries.sources_at(address)

    def _handle(self, follower: Job, births: Sequence[Birth]) -> tuple[list[Parcel], Results]:
        """As many of the first as can be finished now."""
        ordinary = next((index for index, birth in enumerate(births) if not _is_ordinary(birth)), len(births))
        ids, now = self._new_ids(ordinary), timezone.now()
        batch = [birth.as_parcel(packet_id, now) for birth, packet_id in zip(births, ids, strict=False)]
        deadline = time.monotonic() + self.seconds_left
        results = _handle_until(deadline, follower, batch)
        self.seconds_left = deadline - time.monotonic()
        return batch[: len(results)], results

    def _new_ids(self, count: int) -> Sequence[int]:
        """A small batch reserves some for the steps below too, which saves each a statement."""
        if len(self._spare_ids) < count:
            self._spare_ids = bulk.reserve_ids(Packet, max(count, SPARE_IDS))
        ids, self._spare_ids = self._spare_ids[:count], self._spare_ids[count:]
        return ids


def brief_run(step: Processor, cause: Cause) -> Run:
    """It begins and ends inside one transaction, so nobody sees it running."""
    run = cause.new_run(step)
    run.status, run.worker, run.started_at = Status.SUCCEEDED, claims.worker_name(), timezone.now()
    return run


def _address_of(kind: Kind) -> str:
    return kind.announces_to if isinstance(kind, LocalStep) else ""


def handle_own(job: Job, batch: Sequence[Parcel]) -> Results:
    """As many of the first of a run's own packets as can be finished in the transaction that has loaded them."""
    step = job.processor
    is_quick = step.is_source or step.traits.instant
    if not (is_quick and _is_sound(job) and walk.has_no_limits(step)) or job.is_slow:
        return {}
    results = _handle_until(time.monotonic() + SECONDS, job, batch)
    job.is_slow = len(results) < len(batch)
    return results


def _handle_until(deadline: float, job: Job, batch: Sequence[Parcel]) -> Results:
    kind, step = job.kind, job.processor
    if not isinstance(kind, Step):
        return handling.at_source(batch) if time.monotonic() < deadline else {}
    replaying.recall(step, batch)
    results: Results = {}
    with limits.hurried(TEMPLATE_SECONDS):
        kind.begin_batch([parcel.item for parcel in batch])
        for parcel in batch:
            if time.monotonic() > deadline or kind.batch_is_full:
                break
            result = handling.handle_one(kind, parcel, step)
            if not (isinstance(result, Outcome) or (isinstance(result, Failure) and result.cls in _FINAL)):
                break
            results[parcel.id] = result
    return results


def _is_sound(job: Job) -> bool:
    """After a crash each step takes its own turn, to find the record that kills its worker."""
    return not (job.run.trigger == Trigger.RESCUE or job.has_suspects or job.fault)


def _is_ordinary(birth: Birth) -> bool:
    parent = birth.parent
    # A record that was stored with a problem may just have got another key.
    was_readmitted = parent.errors is not None and "problem" in parent.item.meta
    return birth.permission.permit == Permit.RELEASED and not (parent.removed_part or was_readmitted)
