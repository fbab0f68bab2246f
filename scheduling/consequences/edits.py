"""The consequences of editing a funnel, found by comparing it with how it was."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Count, Min, Q
from django.utils import timezone
from django.utils.translation import gettext as _

from funnels import packets
from funnels.graph import Graph
from funnels.models import UNFINISHED, Branch, Funnel, Packet, Permit, Processor, Reason, State
from processors.models import Connection
from reliability import queue
from scheduling.consequences import Consequence
from scheduling.consequences.ways import Ways, quoted

# What is due this soon anyway does not count as hurried.
SOON = timedelta(minutes=1)


class Resting(NamedTuple):
    """The packets at one step that have not passed it."""

    total: int = 0
    held: int = 0
    released: int = 0
    not_due: int = 0
    paced: int = 0
    # By which they are found again, if they are moved to another step.
    first_id: int = 0


def _resting(graph: Graph, soon: datetime) -> dict[int, Resting]:
    by_step = packets.at(graph.processors.values(), *UNFINISHED, State.QUEUED).values_list("processor_id")
    rows = by_step.annotate(
        total=Count("pk"),
        held=Count("pk", filter=Q(state=State.WAITING, permit=Permit.HELD)),
        released=Count("pk", filter=Q(state__in=UNFINISHED, permit=Permit.RELEASED)),
        not_due=Count("pk", filter=Q(due_at__gt=soon)),
        paced=Count("pk", filter=Q(reason=Reason.PACING)),
        first_id=Min("pk"),
    )
    return {step_id: Resting(*counts) for step_id, *counts in rows}


def _outdated_at(step: Processor) -> Iterator[Consequence]:
    count = packets.outdated(packets.at([step], State.WAITING).filter(permit=Permit.RELEASED)).count()
    if count:
        text = _("Of those at “%(step)s”, some are outdated, and will go as well as their newer revisions: %(count)s.")
        yield Consequence("outdated too", step.pk, text % {"step": step, "count": count}, count)


class Edit:
    """Make it before the edit, under the funnel's lock, and announce it after."""

    def __init__(self, funnel_id: int) -> None:
        self.soon = timezone.now() + SOON
        self.before = Ways(Graph(Funnel.objects.get(pk=funnel_id)))
        self.resting = _resting(self.before.graph, self.soon)

    def consequences(self) -> Iterator[Consequence]:
        after = Ways(Graph(Funnel.objects.get(pk=self.before.graph.funnel.pk)))
        resting_now = _resting(after.graph, self.soon) if self.resting else {}
        for step_id, resting in self.resting.items():
            now_at = step_id if step_id in after.steps else Packet.objects.get(pk=resting.first_id).processor_id
            yield from self._other_ways(after, step_id, now_at, resting)
            if now_at == step_id:
                yield from self._earlier(after, step_id, resting, resting_now.get(step_id, Resting()))
        yield from self._lost_conditions(after)
        yield from self._other_connections(after)
        yield from self._reprocessing(after.graph.funnel)

    def _other_ways(self, after: Ways, step_id: int, now_at: int, resting: Resting) -> Iterator[Consequence]:
        reached, reaches = self.before.receivers_from(step_id), after.receivers_from(now_at)
        said = {"step": self.before.steps[step_id], "count": resting.total}
        if reached - reaches:
            text = (
                _("Records that wait at “%(step)s” will no longer get to %(receivers)s: %(count)s.")
                if reaches
                else _(
                    "Records that wait at “%(step)s” will end as Filtered, and never get to %(receivers)s: %(count)s."
                )
            )
            yield Consequence("stranded", step_id, text % {**said, "receivers": self.before.named(reached - reaches)})
        opened = after.unapproved_from(now_at) - self.before.unapproved_from(step_id)
        if not resting.released or now_at != step_id:
            return
        said["count"] = resting.released
        if opened - reached:
            text = _("Records that are on their way at “%(step)s” will also go to %(receivers)s: %(count)s.")
            yield Consequence(
                "added", step_id, text % {**said, "receivers": after.named(opened - reached)}, resting.released
            )
        if opened & reached:
            text = _("Records that are on their way at “%(step)s” will go to %(receivers)s unapproved: %(count)s.")
            yield Consequence(
                "unapproved", step_id, text % {**said, "receivers": after.named(opened & reached)}, resting.released
            )

    def _earlier(self, after: Ways, step_id: int, before: Resting, now: Resting) -> Iterator[Consequence]:
        step, receivers = after.steps[step_id], after.unapproved_from(step_id)
        said = {"step": step, "receivers": after.named(receivers)}
        if before.held > now.held:
            text = (
                _("Records that wait for approval at “%(step)s” will go on by themselves, to %(receivers)s: %(count)s.")
                if receivers
                else _("Records that wait for approval at “%(step)s” will go on by themselves: %(count)s.")
            )
            count = before.held - now.held
            yield Consequence("released", step_id, text % {**said, "count": count}, count)
            yield from _outdated_at(step)
        hurried = before.not_due - now.not_due
        old_limit, new_limit = self.before.graph.funnel.hourly_limit, after.graph.funnel.hourly_limit
        if old_limit and (new_limit is None or new_limit > old_limit):
            hurried += before.paced
        if hurried > 0 and receivers:
            text = _(
                "Records that are parked at “%(step)s” will be timed anew, and may go to %(receivers)s at once: "
                "%(count)s."
            )
            yield Consequence("hurried", step_id, text % {**said, "count": hurried}, hurried)

    def _lost_conditions(self, after: Ways) -> Iterator[Consequence]:
        freed: dict[int, set[int]] = defaultdict(set)
        for step_id in self.before.steps.keys() & after.steps.keys():
            # One that has moved to another branch of the same step is still chosen by it.
            still_choosing = {chooser for chooser, _branch in after.conditions[step_id]}
            gets_only_failures = any(branch == Branch.FAILURE for _chooser, branch in after.conditions[step_id])
            for chooser, branch in self.before.conditions[step_id]:
                is_kept = chooser in still_choosing or (branch == Branch.FAILURE and gets_only_failures)
                if not is_kept and step_id in after.receivers:
                    freed[chooser].add(step_id)
        text = _(
            "“%(step)s” will no longer choose which records go to %(receivers)s. Records that it would have sent "
            "another way will go there too."
        )
        for chooser, receivers in freed.items():
            said = {"step": self.before.steps[chooser], "receivers": after.named(receivers)}
            yield Consequence("unconditional", chooser, text % said)

    def _other_connections(self, after: Ways) -> Iterator[Consequence]:
        text = _(
            "“%(step)s” will send through “%(new)s” instead of “%(old)s”. Records that wait at it or above it: "
            "%(count)s."
        )
        for step_id in self.before.steps.keys() & after.steps.keys():
            old, new = self.before.steps[step_id], after.steps[step_id]
            if old.connection_id == new.connection_id or not (old.connection_id and new.connection_id):
                continue
            above = [old, *self.before.graph.ancestors(old)]
            count = sum(self.resting.get(each.pk, Resting()).total for each in above)
            if count and step_id in after.receivers:
                said = {"step": new, "old": old.connection, "new": new.connection, "count": count}
                yield Consequence("redirected", step_id, text % said)

    def _reprocessing(self, funnel: Funnel) -> Iterator[Consequence]:
        if funnel.auto_reprocess and not self.before.graph.funnel.auto_reprocess:
            count = queue.self_healing(funnel.entries.all()).count()
            text = _("Entries of the queue that will be sent by themselves once their service answers: %(count)s.")
            if count:
                yield Consequence("reprocessed", funnel.pk, text % {"count": count})


@dataclass
class NewKey:
    step: Processor
    warning: str

    def consequences(self) -> Iterator[Consequence]:
        yield Consequence("key", self.step.pk, self.warning)


@dataclass
class Repointing:
    """A connection gets another address, or a funnel's file gives it other credentials."""

    connection: Connection
    # The funnel whose file it is. Its author knows what that one does with the connection.
    by: Funnel | None = None

    def consequences(self) -> Iterator[Consequence]:
        steps = self.connection.processors.present().exclude(funnel=self.by).select_related("funnel")
        funnels = list(dict.fromkeys(step.funnel for step in steps))
        if not funnels:
            return
        waiting = packets.at(steps, *UNFINISHED, State.QUEUED).count()
        text = _(
            "The connection “%(name)s” will change for every funnel that uses it: %(funnels)s. Records that wait "
            "for it there: %(count)s."
        )
        said = {"name": self.connection, "funnels": quoted(funnels), "count": waiting}
        yield Consequence("repointed", self.connection.pk, text % said)
