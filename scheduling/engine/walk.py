"""Where a packet goes, when, and with what permission. These functions only decide: they read and write nothing.

A real run, a sync run, a dry run and "Try on a sample" all ask here, so they cannot disagree.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from django.utils.translation import gettext as _

from funnels import parts
from funnels.models import Branch, Permit, Processor, Reach, Reason
from funnels.parcels import Gathered, Parcel, Sent, Wait
from funnels.queries import DIRECT, Route
from funnels.transitions import Permission
from processors.contract import Outcome
from processors.failures import Failure, FailureClass, Invalid, WrongResult
from processors.paths import Data

MOST_HOPS = 20
Routes = Mapping[str, Sequence[Route]]
_HELD, _RELEASED, _WITHDRAWN = (Permission(each.value) for each in (Permit.HELD, Permit.RELEASED, Permit.WITHDRAWN))


class Onward(NamedTuple):
    """One packet for one child."""

    route: Route
    part: str
    # None: the data as it reached the parent.
    data: Data | None


def at_source(parcel: Parcel) -> Outcome | Failure:
    """A source passes its records on, except those that it could not make sense of."""
    meta, first_try = parcel.item.meta, parcel.errors is None
    if first_try and "problem" in meta:
        return Invalid(meta["problem"])
    if first_try and meta.get("hops", 0) > MOST_HOPS:
        return WrongResult(_("Funnels feed each other in a circle: stopped after 20 hops."))
    return Outcome()


def after_outcome(parcel: Parcel, outcome: Outcome, routes: Routes, part_prefix: str = "") -> list[Onward]:
    # One that was sent round again, by read-back or by a person, has had its children.
    if outcome.filtered or (parcel.children and parcel.branch == outcome.branch):
        return []
    if isinstance(outcome, Gathered):
        return []
    chosen = routes[outcome.branch]
    if outcome.parts is None:
        onward = [Onward(route, parcel.part, outcome.data) for route in chosen]
    else:
        named = zip(parts.names(outcome, part_prefix), outcome.parts, strict=False)
        onward = [Onward(route, parcel.part + name, data) for name, data in named for route in chosen]
    if DIRECT in routes and outcome.branch == Branch.NEXT:
        onward += [Onward(route, parcel.part, None) for route in routes[DIRECT]]
    return onward


def is_removal(parcel: Parcel) -> bool:
    """It stands at a split for a part that its revision no longer has."""
    return parcel.branch == Branch.REMOVED


def is_filtered(outcome: Outcome, routes: Routes) -> bool:
    """A record on a Yes or No branch with no step is filtered too."""
    return outcome.filtered or (outcome.branch != "next" and not routes[outcome.branch])


def after_failure(parcel: Parcel, failure: Failure, step: Processor, routes: Routes) -> list[Onward]:
    """For a failure that is final. With nothing to go on, the packet stays in the queue."""
    # A send that may have arrived, or a part that the receiver still holds, is for a person to settle.
    if failure.cls == FailureClass.UNKNOWN or is_removal(parcel) or not routes[Branch.FAILURE]:
        return []
    data = failure.attached(parcel.item.data, step.name)
    return [Onward(route, parcel.part, data) for route in routes[Branch.FAILURE]]


def permission(parent: Parcel, route: Route, *, cancelled: bool = False, caller: int | None = None) -> Permission:
    # A replay is cancelled by itself, in the middle of a run that goes on.
    if cancelled or (parent.replay and parent.permit == Permit.WITHDRAWN):
        return _WITHDRAWN
    if not (route.is_auto or parent.sweeping):
        return _HELD
    return Permission(_RELEASED.permit, parent.sweeping, caller) if parent.sweeping or caller else _RELEASED


def permit_at(processor: Processor) -> Permit:
    """For a packet that starts there. A Manual source that polls waits for a person to read, and not afterwards."""
    return Permit.RELEASED if processor.is_auto or processor.polls else Permit.HELD


def permission_to_remove(parent: Parcel, caller: int | None = None) -> Permission:
    """A removed part is judged at the split that its record has just been let through, so it needs no approval."""
    return Permission(Permit.RELEASED.value, parent.sweeping, caller)


class Timing:
    """A step's delay, date and window, as they stand at one moment."""

    def __init__(self, processor: Processor, now: datetime) -> None:
        self.now, self.window = now, processor.window
        self.delay, self.not_before = processor.delay or timedelta(), max(processor.run_at or now, now)
        # The packets of a batch share their time of arrival, and an opening is slow to work out.
        self._openings: dict[datetime, datetime] = {}

    def wait_for(self, parcel: Parcel) -> Wait | None:
        due = self.now if parcel.rush else max(parcel.created_at + self.delay, self.not_before)
        start = due
        if self.window and not (parcel.rush and parcel.rush_until and parcel.rush_until > self.now):
            if due not in self._openings:
                self._openings[due] = self.window.next_open(due)
            start = self._openings[due]
        if start <= self.now:
            return None
        return Wait(start, Reason.WINDOW if start > due else Reason.DELAY)


def is_timed(processor: Processor) -> bool:
    return bool(processor.delay or processor.run_at or processor.window)


def is_budgeted(processor: Processor) -> bool:
    return processor.funnel.daily_budget is not None and bool(processor.tokens_per_record or processor.traits.paid)


def is_unhindered(processor: Processor) -> bool:
    """Nothing in its settings could make a released packet wait there."""
    return processor.is_auto and has_no_limits(processor)


def has_no_limits(processor: Processor) -> bool:
    return not (is_timed(processor) or is_budgeted(processor) or processor.hourly_limit)


def cascades(processor: Processor, reach: int) -> bool:
    """Whether its children follow a run of it."""
    return processor.is_auto or reach >= Reach.CASCADE


def affordable(processor: Processor, tokens_left: int, wanted: int) -> int:
    """How many of `wanted` packets the day's tokens still pay for."""
    if tokens_left <= 0:
        return 0
    return min(wanted, tokens_left // processor.tokens_per_record) if processor.tokens_per_record else wanted


def cost(processor: Processor, outcome: Outcome) -> int:
    """In tokens. What an earlier run has sent is not paid for again."""
    return 0 if isinstance(outcome, Sent) and outcome.repeat else outcome.tokens + processor.tokens_per_record
