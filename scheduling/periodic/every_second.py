"""The cheap part of the tick, which `work` does every second: slots, due packets, rescue, lost wake-ups."""

import logging
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import TypeVar

from django import db
from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from funnels import packets, transitions
from funnels.graph import Graph
from funnels.models import Funnel, Packet, Processor, Progress, Reason, State, Trigger
from processors import registry
from processors.gathering import Grouping
from scheduling import queries
from scheduling.actions import funnels as funnel_actions
from scheduling.engine import claims, requests, rescue
from scheduling.engine.gathering import groups
from scheduling.engine.requests import Cause
from scheduling.models import Schedule
from scheduling.periodic import clock
from scheduling.replay import feeding
from scheduling.triggers import schedules, starts

logger = logging.getLogger(__name__)
T = TypeVar("T")
# Packets woken in one transaction, so that webhooks get the write lock in between.
WAKE_BATCH = 5000


def pulse() -> None:
    """One second's work."""
    do_each(clock.watch)
    now = timezone.now()
    for_each(Funnel.objects.filter(paused_until__lte=now), lambda funnel: funnel_actions.resume(funnel, None))
    # Slots come first: the run that a rescue or a retry queues must not make one skip.
    for_each(Schedule.objects.filter(next_slot__lte=now).values_list("funnel_id", flat=True), schedules.fire)
    for_each(rescue.expired(), rescue.rescue)
    due = Packet.objects.filter(state=State.PARKED, due_at__lte=now).values_list("processor_id", flat=True)
    for_each(set(due), _wake_parked)
    retrying = Progress.objects.filter(Q(retry_at__lte=now) | Q(pace_at__lte=now))
    for_each(retrying.filter(processor__funnel__paused_at=None).values_list("pk", flat=True), _try_again)
    for_each(feeding.unfinished(), feeding.feed)
    for_each(_waiting_for_quiet(), _close_if_quiet)
    if not queries.waiting_wake_ups() and claims.claimable():
        requests.wake()


def for_each(things: Iterable[T], act: Callable[[T], object]) -> None:
    """One funnel's fault never stops the others. A database that is down does."""
    for thing in list(things):
        try:
            act(thing)
        except db.InterfaceError:
            raise
        except Exception:
            logger.exception("The tick could not deal with %r.", thing)
            if db.connection.connection is None or not db.connection.is_usable():
                raise


def do_each(*duties: Callable[[], object]) -> None:
    """As in `for_each`, one that fails does not stop the others."""
    for_each(duties, lambda duty: duty())


def _wake_parked(processor_id: int) -> None:
    processor = Processor.objects.select_related("funnel").get(pk=processor_id)
    due = packets.at([processor], State.PARKED).filter(due_at__lte=timezone.now())
    while True:
        with funnel_actions.holding(processor.funnel):
            rows = list(due.values_list("pk", "reason")[:WAKE_BATCH])
            transitions.wake(packets.by_id([pk for pk, _reason in rows]))
            retried = all(reason in (Reason.RETRY, Reason.LIMIT, Reason.LOOKUP, Reason.DOUBT) for _pk, reason in rows)
            if rows and not processor.funnel.paused:
                requests.request(processor, Cause(Trigger.RETRY if retried else Trigger.DUE))
        if len(rows) < WAKE_BATCH:
            return


def _try_again(processor_id: int) -> None:
    """A source's retry or next paced share, or a probe of refused credentials."""
    processor = Processor.objects.select_related("funnel").get(pk=processor_id)
    with funnel_actions.holding(processor.funnel):
        progress, now = Progress.objects.filter(pk=processor_id), timezone.now()
        if processor.funnel.paused:
            return
        if progress.filter(retry_at__lte=now).update(retry_at=None):
            if processor.polls or packets.any_ready(processor):
                requests.request(processor, Cause(Trigger.RETRY, reads=processor.polls))
            else:
                progress.update(fault="", fault_error="", fault_since=None, faults_in_row=0)
        if progress.filter(pace_at__lte=now).update(pace_at=now + timedelta(minutes=1)):
            requests.request(processor, Cause(Trigger.DUE))


def _waiting_for_quiet() -> list[Processor]:
    grouping = {name: kind for name, kind in registry.kinds().items() if issubclass(kind, Grouping)}
    parked = Packet.objects.filter(processor=OuterRef("pk"), state=State.PARKED)
    # As a filter, PostgreSQL may make a join of this, and read the parked packets of every other step too.
    steps = Processor.objects.filter(kind__in=grouping, funnel__paused_at=None).annotate(has_parked=Exists(parked))
    return [each for each in steps if each.has_parked and grouping[each.kind].closes_when_quiet(each.config)]


def _close_if_quiet(step: Processor) -> None:
    """The last record that was on its way to a group may have ended elsewhere, and so started no run there."""
    if groups.is_quiet(Graph(step.funnel), step):
        with funnel_actions.holding(step.funnel):
            if transitions.wake(packets.at([step], State.PARKED).filter(reason=Reason.REST)):
                starts.with_input([step], Cause(Trigger.DUE))
