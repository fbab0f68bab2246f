"""Settling a batch: outcomes, children, queue entries and counters, in the caller's fenced transaction.

The number of queries does not grow with the batch.
"""

from collections import deque
from collections.abc import Sequence
from datetime import datetime, timedelta

from django.utils import timezone
from django.utils.translation import gettext as _

from funnels import admission, packets, parcels, queries, shared_fields, tokens, transitions
from funnels.models import Branch, Packet, Reason
from funnels.parcels import Child, Gathered, Parcel, Sent, Wait
from funnels.shared_fields import Base
from funnels.transitions import Ending, Particulars, Permission, Way
from processors.contract import LocalStep, Outcome, Source, Step
from processors.failures import PASSING, Failure, FailureClass, Invalid, RateLimited
from processors.gathering import Gathering
from processors.paths import Data
from reliability import queue
from reliability.delivery import retries
from reliability.delivery.calls import Results
from reliability.delivery.rate_limits import Paused
from scheduling.engine import at_once, events, gathering, handling, splitting, walk
from scheduling.engine.gathering import joins
from scheduling.engine.job import Job
from storage import sql
from storage.text import dumps, storable


def settle(job: Job, batch: Sequence[Parcel], results: Results) -> None:
    """Also settles the steps below that can handle their packets at once."""
    is_all_tried = all(results.get(each.id) for each in batch)
    settle_with(at_once.StepsBelow(job, tried_through=batch[-1].id if is_all_tried else None), batch, results)


def settle_with(below: at_once.StepsBelow, batch: Sequence[Parcel], results: Results) -> None:
    pending = deque([(below.job, batch, results)])
    unwritten: list[_Settlement] = []
    while pending:
        current, batch, results = pending.popleft()
        settlement = _decide(current, batch, results)
        pending += below.handle(current, settlement.changes)
        unwritten.append(settlement)
        # An event's time goes by its number of statements. Its records are new, so no step reads their packets.
        if not (pending and below.job.is_brief):
            _write(unwritten)
            unwritten = []


def _write(settlements: Sequence["_Settlement"]) -> None:
    for each in settlements:
        each.run.tokens += each.tokens
    brief_runs = [each.run for each in settlements if each.job.is_brief]
    for run in brief_runs:
        run.finished_at = timezone.now()
    if brief_runs:
        sql.add(brief_runs)
    transitions.write([each.changes for each in settlements])
    for each in settlements:
        each.write_consequences()


def _decide(job: Job, batch: Sequence[Parcel], results: Results) -> "_Settlement":
    kind = job.kind
    if job.run.cancel_requested and not (isinstance(kind, Step) and kind.calls_out):
        # Nothing has left Sluice and nothing was paid for, so Cancel can still stop the whole batch.
        results = {}
    if isinstance(kind, LocalStep):
        if handling.store(kind, job.processor, batch, results) and job.watchers:
            events.announce(job.watchers, kind.announced)
    elif isinstance(kind, Source):
        _readmit(job, batch, results)
    # Permission matters only to a packet that may stay here, or that passes its own on to its children.
    if isinstance(kind, Gathering):
        parcels.refresh_permissions(job.run, batch)
        batch = gathering.gather(job, kind, batch, results)
    elif batch[0].is_taken and any(
        each.sweeping or each.removed_part or each.replay or not isinstance(results.get(each.id), Outcome)
        for each in batch
    ):
        parcels.refresh_permissions(job.run, batch)
    job.replay_ids.update(each.replay.id for each in batch if each.replay)
    settlement = _Settlement(job)
    settlement.settle_parts(batch, results)
    settlement.note_success(results)
    for parcel in batch:
        result = results.get(parcel.id)
        if isinstance(result, Outcome):
            settlement.finish(parcel, result)
        elif isinstance(result, Failure):
            settlement.fail(parcel, result)
        elif isinstance(result, Paused):
            settlement.sit_out(parcel, result)
        elif isinstance(result, Wait):
            settlement.park(parcel, result.until, result.reason)
        else:
            settlement.changes.hand_back(parcel)
    if isinstance(kind, Step) and kind.calls_out:
        job.calls.log.save(job.calls.log.take(batch))
    return settlement


def _readmit(job: Job, batch: Sequence[Parcel], results: Results) -> None:
    """Records that were stored with a problem, and that a person has now reprocessed."""
    for parcel in batch:
        if "problem" in parcel.item.meta and isinstance(results.get(parcel.id), Outcome):
            try:
                if not admission.readmit(job.processor, parcel):
                    results[parcel.id] = Outcome(filtered=True, note=_("Once corrected, it was a duplicate."))
            except Invalid as failure:
                results[parcel.id] = failure


def _stored(parent: Parcel, data: Data | None, base: Base | None) -> tuple[str | None, int | None, int | None, int]:
    """A child's `data`, `holder_id`, `base_id` and `size`."""
    if data is None:
        return None, parent.holder_id, parent.base.packet_id if parent.base else None, parent.size
    difference = base.difference(data) if base else None
    if base and difference is not None:
        text = dumps(difference)
        return text, None, base.packet_id, len(base.text) + len(text)
    text = dumps(data)
    return text, None, None, len(text)


def _is_plain(parcel: Parcel, outcome: Outcome) -> bool:
    """Nothing about it could make its way differ from that of another with the same branch and `sweeping`."""
    has_own_way = parcel.part or parcel.branch or parcel.children or parcel.replay or parcel.base
    return type(outcome) is Outcome and outcome.parts is None and not (outcome.filtered or outcome.note or has_own_way)


class _Settlement:
    def __init__(self, job: Job) -> None:
        self.job, self.run, self.processor = job, job.run, job.processor
        self.now = timezone.now()
        self.changes = transitions.Batch(job.run, self.now)
        self.tokens, self.passed = 0, False
        # Read under the lock, since the graph may have been edited while the batch was worked.
        graph = job.known_graph
        self.routes = graph.routes_from(job.processor) if graph else queries.routes_from(job.processor.pk)
        job.routes = self.routes
        self.delivers = job.kind.delivers
        self.entries: list[tuple[Parcel, Failure, bool]] = []
        self.refused: list[Parcel] = []
        # By branch and `sweeping`, the way that the walk found for the first plain packet. Most others follow it.
        self.plain_ways: dict[tuple[str, bool], Way] = {}
        # The records of which a part has passed this step, or taken its failure branch.
        self.with_moved_parts: set[int] = set()

    def settle_parts(self, batch: Sequence[Parcel], results: Results) -> None:
        job = self.job
        if splitting.has_parts(results):
            plan = splitting.plan(job.graph, job.processor, batch, results)
            job.note_progress(part_prefix=plan.part_prefix)
            plan.lists.write()
            for parcel, part, data in plan.removals:
                child = Child(parcel.record_id, parcel.id, job.processor.pk, part, *_stored(parcel, data, None))
                self.changes.add_removal(parcel, child, walk.permission_to_remove(parcel, self.run.caller))
        if removals := splitting.removals_to_judge(batch, results):
            results |= splitting.judge_removals(job.graph, job.processor, removals, self.routes)

    def note_success(self, results: Results) -> None:
        job, self.passed = self.job, any(isinstance(result, Outcome) for result in results.values())
        if not job.is_brief and job.calls.last_ok_at:
            job.note_progress(last_ok_at=job.calls.last_ok_at)
        # A source's fault is about its reading, which passing packets on does not mend.
        if self.passed and not job.is_brief and job.progress.fault and not job.processor.polls:
            job.note_working()

    def finish(self, parcel: Parcel, outcome: Outcome) -> None:
        run, branch, remote_id = self.run, outcome.branch, ""
        self.job.taken += 1
        run.handled += 1
        self.tokens += walk.cost(self.processor, outcome)
        if branch:
            run.yes += branch == "yes"
            run.no += branch == "no"
        is_plain = _is_plain(parcel, outcome)
        if (
            is_plain
            and (known := self.plain_ways.get((branch, parcel.sweeping)))
            and (known.children or outcome.data is None)
        ):
            self.changes.pass_on(parcel, known, _stored(parcel, outcome.data, None))
            return
        if isinstance(outcome, Sent):
            run.already_sent += outcome.repeat
            remote_id = outcome.remote_id
        onward = walk.after_outcome(
            parcel, outcome, self.routes, self.job.progress.part_prefix if outcome.parts else ""
        )
        shared = None
        if onward and outcome.parts and not (parcel.base and parcel.base.difference(outcome.parts[0]) is not None):
            shared = shared_fields.of_parts(parcel.id, parcel.item.data, outcome.parts)
        born = self._add_children(parcel, onward, shared or parcel.base)
        filtered = not born and walk.is_filtered(outcome, self.routes)
        delivered = not filtered and (self.delivers or (run.answers_sender and not born))
        if isinstance(outcome, Gathered):
            delivered = outcome.delivered
        elif parcel.part:
            self.with_moved_parts.add(parcel.record_id)
        children = parcel.children + born + self.changes.removals_of.get(parcel.id, 0)
        ending = Ending("filtered" if filtered else "done", branch, children, delivered)
        if is_plain and queries.DIRECT not in self.routes:
            self.plain_ways[branch, parcel.sweeping] = Way(
                ending, [(each.route.child_id, self._permission(parcel, each)) for each in onward]
            )
        output, base_id = shared.text if shared else None, None
        if not born and outcome.data is not None:
            output, _holder_id, base_id, _size = _stored(parcel, outcome.data, parcel.base)
        note = storable(str(outcome.note)) if outcome.note else ""
        # A packet that has been here before has particulars to overwrite.
        if remote_id or note or output or parcel.branch or outcome.parts:
            self.changes.finish(parcel, ending, Particulars(remote_id, note, output, base_id is not None))
        else:
            self.changes.finish(parcel, ending)

    def fail(self, parcel: Parcel, failure: Failure) -> None:
        reaction = retries.react(failure, parcel, self.now, self.job.progress.last_ok_at)
        parcel.errors = parcel.errors_with(failure, self.now)
        self.tokens += failure.tokens
        if isinstance(reaction, retries.Hold):
            self.job.fault = self.job.fault or failure
            if failure.cls == FailureClass.CREDENTIALS:
                self.refused.append(parcel)
                parcel.refused_at = self.now
            self.changes.hand_back(parcel)
            return
        self.job.taken += 1
        self.run.handled += 1
        self.run.failed += 1
        self.run.warning = self.run.warning or _("The first failure: %(error)s") % {"error": failure.message}
        self.run.unanswered += failure.cls in (*PASSING, FailureClass.UNKNOWN)
        if isinstance(reaction, retries.Queue):
            self._queue(parcel, reaction.failure)
            return
        parcel.attempts += reaction.spends_attempt
        parcel.limited_since = None if reaction.spends_attempt else parcel.limited_since or self.now
        self.changes.park(parcel, reaction.at, Reason.RETRY if reaction.spends_attempt else Reason.LIMIT)

    def park(self, parcel: Parcel, until: datetime, reason: Reason) -> None:
        self.job.taken += 1
        self.run.parked += 1
        parcel.limited_since = parcel.limited_since if reason == Reason.LIMIT else None
        self.changes.park(parcel, until, reason)

    def sit_out(self, parcel: Parcel, pause: Paused) -> None:
        """A pause that another packet met counts towards this one's day too, or they would leave one a day."""
        if retries.limited_too_long(parcel, self.now):
            self.fail(parcel, RateLimited(_("The service has kept asking to wait for a day."), retry_after=0))
        else:
            parcel.limited_since = parcel.limited_since or self.now
            self.park(parcel, pause.until, pause.reason)

    def _queue(self, parcel: Parcel, failure: Failure) -> None:
        onward = walk.after_failure(parcel, failure, self.processor, self.routes)
        self.entries.append((parcel, failure, bool(onward)))
        if onward:
            parcel.children += self._add_children(parcel, onward, parcel.base)
            parcel.branch = Branch.FAILURE
            self.changes.divert(parcel)
            self.with_moved_parts.update([parcel.record_id] if parcel.part else [])
        else:
            self.changes.queue(parcel)

    def _add_children(self, parcel: Parcel, onward: Sequence[walk.Onward], base: Base | None) -> int:
        last_data, stored = None, None
        for each in onward:
            route, part, data = each
            # Siblings get the same data, which is written out once.
            if stored is None or data is not last_data:
                last_data, stored = data, _stored(parcel, data, base)
            child = Child(parcel.record_id, parcel.id, route.child_id, part, *stored)
            self.changes.add_child(parcel, child, self._permission(parcel, each), route.is_direct)
        return len(onward)

    def _permission(self, parcel: Parcel, onward: walk.Onward) -> Permission:
        return walk.permission(parcel, onward.route, cancelled=self.run.cancel_requested, caller=self.run.caller)

    def write_consequences(self) -> None:
        job = self.job
        queue.add(job.processor, self.entries)
        if self.with_moved_parts:
            joins.wake(job, self.with_moved_parts)
        tokens.spend(job.funnel, self.tokens)
        if len(self.refused) == 1 and self.passed and job.progress.last_ok_at:
            self._single_out(self.refused[0], job.progress.last_ok_at)

    def _single_out(self, parcel: Parcel, passed_at: datetime) -> None:
        """With no other packet left to probe with, those that passed beside this one are the proof."""
        if not packets.ready(self.processor).exclude(pk=parcel.id).exists():
            Packet.objects.filter(pk=parcel.id).update(refused_at=passed_at - timedelta.resolution)
