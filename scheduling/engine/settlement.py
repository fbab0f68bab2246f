"""What each result of a batch means for its packet, its children and its run's counters.

Packets and queue entries are collected in memory, and `scheduling.engine.settling` has them written.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from django.utils import timezone
from django.utils.translation import gettext as _

from funnels import packets, queries, shared_fields, tokens, transitions
from funnels.models import Branch, Packet, Reason
from funnels.parcels import Child, Gathered, Parcel, Sent
from funnels.shared_fields import Base
from funnels.transitions import Ending, Particulars, Permission, Way
from processors.contract import Outcome
from processors.failures import PASSING, Failure, FailureClass, RateLimited
from processors.paths import Data
from reliability import queue
from reliability.delivery import retries
from reliability.delivery.calls import Results
from reliability.delivery.rate_limits import Paused
from scheduling.engine import splitting, walk
from scheduling.engine.gathering import joins
from scheduling.engine.job import Job
from storage.text import dumps, storable


class Settlement:
    def __init__(self, job: Job) -> None:
        self.job, self.run, self.processor = job, job.run, job.processor
        self.now = timezone.now()
        self.changes = transitions.Batch(job.run, self.now)
        self.tokens = 0
        self.has_any_passed = False
        # Read under the lock, since the graph may have been edited while the batch was worked.
        graph = job.known_graph
        self.routes = graph.routes_from(job.processor) if graph else queries.routes_from(job.processor.pk)
        job.routes = self.routes
        self.delivers = job.kind.delivers
        # As `queue.add` takes them.
        self.entries: list[tuple[Parcel, Failure, bool]] = []
        # Those for which the service refused the credentials.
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
        job = self.job
        self.has_any_passed = any(isinstance(result, Outcome) for result in results.values())
        if not job.is_brief and job.calls.last_ok_at:
            job.note_progress(last_ok_at=job.calls.last_ok_at)
        # A source's fault is about its reading, which passing packets on does not mend.
        if self.has_any_passed and not job.is_brief and job.progress.fault and not job.processor.polls:
            job.note_working()

    def finish(self, parcel: Parcel, outcome: Outcome) -> None:
        run, branch = self.run, outcome.branch
        self.job.taken += 1
        run.handled += 1
        self.tokens += walk.cost(self.processor, outcome)
        if branch:
            run.yes += branch == "yes"
            run.no += branch == "no"
        is_plain = _is_plain(parcel, outcome)
        known = self.plain_ways.get((branch, parcel.sweeping)) if is_plain else None
        # New data that no child will hold has to be stored with the packet itself.
        if known and (known.children or outcome.data is None):
            self.changes.pass_on(parcel, known, _stored(parcel, outcome.data, None))
        else:
            self._find_way(parcel, outcome, is_plain=is_plain)

    def _find_way(self, parcel: Parcel, outcome: Outcome, *, is_plain: bool) -> None:
        part_prefix = self.job.progress.part_prefix if outcome.parts else ""
        onward = walk.after_outcome(parcel, outcome, self.routes, part_prefix)
        shared = _new_base(parcel, outcome.parts) if onward and outcome.parts else None
        born = self._add_children(parcel, onward, shared or parcel.base)
        ending = self._ending(parcel, outcome, born)
        if isinstance(outcome, Sent):
            self.run.already_sent += outcome.repeat
        if parcel.part and not isinstance(outcome, Gathered):
            self.with_moved_parts.add(parcel.record_id)
        if is_plain and queries.DIRECT not in self.routes:
            children = [(each.route.child_id, self._permission(parcel, each)) for each in onward]
            self.plain_ways[outcome.branch, parcel.sweeping] = Way(ending, children)
        self.changes.finish(parcel, ending, _particulars(parcel, outcome, shared, born))

    def _ending(self, parcel: Parcel, outcome: Outcome, born: int) -> Ending:
        """`born` is how many children it has just got."""
        filtered = not born and walk.is_filtered(outcome, self.routes)
        if isinstance(outcome, Gathered):
            delivered = outcome.delivered
        else:
            delivered = not filtered and (self.delivers or (self.run.answers_sender and not born))
        children = parcel.children + born + self.changes.removals_of.get(parcel.id, 0)
        return Ending("filtered" if filtered else "done", outcome.branch, children, delivered)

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
        if reaction.spends_attempt:
            parcel.attempts += 1
            parcel.limited_since = None
            self.changes.park(parcel, reaction.at, Reason.RETRY)
        else:
            parcel.limited_since = parcel.limited_since or self.now
            self.changes.park(parcel, reaction.at, Reason.LIMIT)

    def park(self, parcel: Parcel, until: datetime, reason: Reason) -> None:
        self.job.taken += 1
        self.run.parked += 1
        parcel.limited_since = parcel.limited_since if reason == Reason.LIMIT else None
        self.changes.park(parcel, until, reason)

    def wait_out_pause(self, parcel: Parcel, pause: Paused) -> None:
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
            if parcel.part:
                self.with_moved_parts.add(parcel.record_id)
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
        if len(self.refused) == 1 and self.has_any_passed and job.progress.last_ok_at:
            self._single_out(self.refused[0], job.progress.last_ok_at)

    def _single_out(self, parcel: Parcel, passed_at: datetime) -> None:
        """With no other packet left to probe with, those that passed beside this one show that the credentials work.

        Its refusal is dated before their success, so that `retries.react` queues it if it is refused again.
        """
        if not packets.ready(self.processor).exclude(pk=parcel.id).exists():
            Packet.objects.filter(pk=parcel.id).update(refused_at=passed_at - timedelta.resolution)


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


def _new_base(parcel: Parcel, parts: Sequence[Data]) -> Base | None:
    """The fields that the parts have in common, unless an earlier split has stored them already."""
    if parcel.base and parcel.base.difference(parts[0]) is not None:
        return None
    return shared_fields.of_parts(parcel.id, parcel.item.data, parts)


def _particulars(parcel: Parcel, outcome: Outcome, shared: Base | None, born: int) -> Particulars | None:
    remote_id = outcome.remote_id if isinstance(outcome, Sent) else ""
    note = storable(str(outcome.note)) if outcome.note else ""
    output = shared.text if shared else None
    base_id = None
    if not born and outcome.data is not None:
        output, _holder_id, base_id, _size = _stored(parcel, outcome.data, parcel.base)
    # A packet that has been here before has particulars to overwrite.
    if remote_id or note or output or parcel.branch or outcome.parts:
        return Particulars(remote_id, note, output, base_id is not None)
    return None


def _is_plain(parcel: Parcel, outcome: Outcome) -> bool:
    """Nothing about it could make its way differ from that of another with the same branch and `sweeping`."""
    has_own_way = parcel.part or parcel.branch or parcel.children or parcel.replay or parcel.base
    return type(outcome) is Outcome and outcome.parts is None and not (outcome.filtered or outcome.note or has_own_way)
