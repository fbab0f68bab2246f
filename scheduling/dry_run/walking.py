"""Taking a dry run's packets through a step, in memory."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from funnels import parts, queries, replaying, tokens
from funnels.graph import Graph
from funnels.models import Branch, Funnel, Permit, Processor
from funnels.parcels import Parcel, Result, Sent
from funnels.transitions import Permission
from processors import zones
from processors.contract import Effect, Item, LocalStep, Outcome, Send, Step
from processors.failures import Failure
from processors.gathering import Gathering
from processors.paths import Data
from processors.templates import local_time
from reliability.delivery import deliveries, rate_limits, retries
from reliability.delivery.calls import Results, as_result
from scheduling.dry_run.gathering import Gatherer
from scheduling.dry_run.replies import AbsentReplies
from scheduling.dry_run.results import MOST_JOINED_PARTS, MOST_PARTS, Path, Visit
from scheduling.engine import handling, splitting, walk
from storage.locks import Lock, locked
from storage.text import dumps, loads

# The packets of a try are never stored, so their ids are ones that no stored packet has.
_made_up_ids = count(-1, -1)
# By processor's id, the packets that have come to it, each with its record's path.
Inbox = dict[int, list[tuple[Path, Parcel]]]


def new_parcel(item: Item, permit: int) -> Parcel:
    return Parcel(next(_made_up_ids), 0, item, timezone.now(), permit=permit)


def visit_alone(processor: Processor, parcel: Parcel) -> Visit:
    walker = Walker(Graph(processor.funnel), {})
    [visit], _plan = walker.visit(processor, [parcel], routes=defaultdict(list))
    return visit


class Walker:
    most_parts = MOST_PARTS

    def __init__(self, graph: Graph, inbox: Inbox) -> None:
        self.graph, self.inbox = graph, inbox
        self.start_afresh()

    def start_afresh(self) -> None:
        # What the splits so far would have stored.
        self.part_lists: list[parts.Lists] = []
        self.gatherer = Gatherer(self.graph)
        self.replies = AbsentReplies()

    def pass_through(self, processor: Processor, waiting: Sequence[tuple[Path, Parcel]]) -> list[Visit]:
        routes, paths = queries.routes_from(processor.pk), {parcel.id: path for path, parcel in waiting}
        visits, plan = self.visit(processor, [parcel for _path, parcel in waiting], routes)
        for (path, parcel), visit in zip(waiting, visits, strict=True):
            visit.duplicate = path.duplicate
            path.visits.append(visit)
            visit.parts_followed = max(self.most_parts, MOST_JOINED_PARTS if queries.DIRECT in routes else 0)
            onward = _onward(visit, parcel, routes, plan.part_prefix if plan else "")
            if visit.outcome is None and not onward:
                self.gatherer.note_stuck(parcel, processor)
            for place, (route, part, data) in enumerate(onward):
                child = _child(parcel, part, data, walk.permission(parcel, route))
                child.direct = route.is_direct
                if visit.whole:
                    child.item, child.part, child.replay = replace(visit.whole, data=child.item.data), "", None
                self.gatherer.note_child(parcel, child, place)
                self.replies.note_child(parcel, child, visit)
                self.inbox[route.child_id].append((path, child))
        for parent, part, data in plan.removals if plan else []:
            removal = _child(parent, part, data, walk.permission_to_remove(parent))
            removal.branch, removal.removed_part = Branch.REMOVED, part
            self.inbox[processor.pk].append((paths[parent.id], removal))
        return visits

    def visit(
        self, processor: Processor, batch: Sequence[Parcel], routes: walk.Routes
    ) -> tuple[list[Visit], splitting.Plan | None]:
        visits = {
            parcel.id: Visit(processor, parcel.item.data, notes=self.waits(processor, parcel)) for parcel in batch
        }
        replaying.recall(processor, batch)
        with local_time(processor.funnel.zone):
            results = self._handle(processor, batch, visits)
        plan = None
        if processor.pk and splitting.has_parts(results):
            with self._undone():
                plan = splitting.plan(self.graph, processor, batch, results)
            self.part_lists.append(plan.lists)
        if removals := splitting.removals_to_judge(batch, results):
            with self._undone():
                results |= splitting.judge_removals(self.graph, processor, removals, routes)
        for parcel in batch:
            _conclude(visits[parcel.id], parcel, results[parcel.id])
            self.replies.excuse(parcel, visits[parcel.id])
        return list(visits.values()), plan

    def waits(self, processor: Processor, parcel: Parcel) -> list[str]:
        return _waits(processor, parcel)

    def _handle(self, processor: Processor, batch: Sequence[Parcel], visits: dict[int, Visit]) -> Results:
        if processor.is_source:
            return handling.at_source(batch)
        try:
            kind = rate_limits.build_outside_run(processor)
        except Exception as error:
            return dict.fromkeys(visits, handling.cannot_work(error, processor))
        assert isinstance(kind, Step)
        if isinstance(kind, Effect) and (delivery := deliveries.of(kind, processor)):
            try:
                kind.begin_try()
            except Exception as error:
                return dict.fromkeys(visits, as_result(error, processor))
            with self._undone():
                results = delivery.foresee(batch)
            for parcel_id, payload in delivery.payloads.items():
                visit = visits[parcel_id]
                visit.sends = payload
                if isinstance(kind, Send) and kind.gathers:
                    visit.notes.append(_("It is a row of the report “%(key)s”.") % {"key": delivery.keys[parcel_id]})
                visit.notes += [kind.dry_run_note] if kind.dry_run_note else []
            return results
        return self.handle_without_ledger(kind, processor, batch, visits)

    def handle_without_ledger(
        self, kind: Step, processor: Processor, batch: Sequence[Parcel], visits: dict[int, Visit]
    ) -> Results:
        kind.begin_batch([parcel.item for parcel in batch])
        results = {parcel.id: handling.handle_one(kind, parcel, processor) for parcel in batch}
        if isinstance(kind, Gathering):
            self.gatherer.foresee(kind, processor, batch, results, visits)
        if isinstance(kind, LocalStep):
            with self._undone():
                handling.store(kind, processor, batch, results)
        for parcel in batch:
            visits[parcel.id].sends = parcel.item.data if kind.delivers else None
        return results

    @contextmanager
    def _undone(self) -> Iterator[None]:
        with undone(self.graph.funnel):
            for lists in self.part_lists:
                lists.write()
            yield


def _conclude(visit: Visit, parcel: Parcel, result: Result) -> None:
    if isinstance(result, Outcome):
        visit.outcome, visit.spent = result, result.tokens
        visit.tokens = walk.cost(visit.processor, result)
        visit.sends = None if result.filtered else visit.sends
        if isinstance(result, Sent):
            # Its note and its tokens would tell of a call that was not made.
            visit.outcome, visit.spent = replace(result, note=""), 0
            if result.superseded:
                visit.repeat = result.note
            elif result.repeat:
                visit.repeat = _("It has already been sent, and a real run would not send it again.")
    elif isinstance(result, Failure):
        visit.failure, visit.spent, visit.tokens = result, result.tokens, result.tokens
        reaction = retries.react(result, parcel, timezone.now(), last_ok_at=None)
        if isinstance(reaction, retries.Hold):
            visit.stuck = _("The run would fail, and the record would wait here: %(error)s") % {"error": result.message}
        elif isinstance(reaction, retries.Retry):
            visit.notes.append(_("It would be tried again later. This is what happens if it keeps failing."))
    else:
        visit.stuck = _("It would wait here: %(reason)s.") % {"reason": result.reason.label if result else ""}


def _waits(processor: Processor, parcel: Parcel) -> list[str]:
    """What would hold the packet up. The try goes on regardless."""
    is_stored = parcel.id > 0
    notes = [_("The record has already come this far.")] if is_stored else []
    if parcel.permit == Permit.HELD:
        notes.append(_("It would wait here for approval."))
    elif parcel.permit == Permit.WITHDRAWN:
        notes.append(_("Stopped by Cancel. It waits for a person to run or dismiss it."))
    if wait := walk.Timing(processor, timezone.now()).wait_for(parcel):
        said = _("It waits until %(time)s.") if is_stored else _("Arriving now, it would wait until %(time)s.")
        notes.append(said % {"time": zones.show(wait.until, processor.funnel.zone)})
    if walk.is_budgeted(processor) and not walk.affordable(processor, tokens.left_today(processor.funnel) or 0, 1):
        notes.append(_("Today's budget is spent, so it would wait until tomorrow."))
    return notes


def _onward(visit: Visit, parcel: Parcel, routes: walk.Routes, part_prefix: str) -> list[walk.Onward]:
    if visit.outcome is None:
        if visit.stuck or not visit.failure:
            return []
        return walk.after_failure(parcel, visit.failure, visit.processor, routes)
    outcome = visit.outcome
    visit.dead_end = walk.is_filtered(outcome, routes) and not outcome.filtered
    followed = replace(outcome, parts=outcome.parts[: visit.parts_followed]) if outcome.parts else outcome
    return walk.after_outcome(parcel, followed, routes, part_prefix)


def _child(parent: Parcel, part: str, data: Data | None, permission: Permission) -> Parcel:
    key = parent.record_key + part
    # Through JSON, as a stored packet's data goes.
    data = parent.item.data if data is None else loads(dumps(data))
    item = Item(data, {**parent.item.meta, "key": key}, parent.item.rank, parent.item.marks)
    child = new_parcel(item, permission.permit)
    child.record_id, child.part, child.sweeping = parent.record_id, part, permission.sweeping
    child.removed_part, child.replay = parent.removed_part, parent.replay
    return child


@contextmanager
def undone(owner: Funnel) -> Iterator[None]:
    """A transaction under the funnel's lock that is always rolled back."""
    with transaction.atomic(), locked(Lock.FUNNEL, owner.pk):
        yield
        transaction.set_rollback(True)
