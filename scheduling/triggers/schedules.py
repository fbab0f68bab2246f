"""Saving schedules and firing their slots."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import chain, islice, takewhile

from django.db.models import Q
from django.utils import timezone

from funnels import tokens
from funnels.models import Funnel, Reach, Trigger
from funnels.queries import has_pending_run
from processors import zones
from scheduling import queries
from scheduling.engine.requests import Cause
from scheduling.models import Schedule, Slot
from scheduling.signals import funnel_edited
from scheduling.triggers import starts
from scheduling.triggers.slots import Holiday, Timetable
from storage import sql
from storage.locks import Lock, locked

# After a long downtime, only this many of the missed slots get a line.
MOST_LOGGED = 500
HOLIDAYS = (Slot.Why.HOLIDAY, Slot.Why.MOVED)


@dataclass
class Preview:
    slots: list[datetime]
    # Today's slot, if it has fired and so keeps the schedule from firing again today.
    fired_today: datetime | None
    tokens_a_day: int | None
    # Those that fall before the last of `slots`.
    holidays: list[Holiday]


def save(schedule: Schedule, *, again_today: bool = False, before: Timetable | None = None) -> None:
    """Store `schedule` with its next slot, which is strictly after now.

    `before` is the timetable that it has had, if the funnel's zone or calendar has changed since.
    """
    with locked(Lock.FUNNEL, schedule.funnel_id):
        now = timezone.now()
        if stored := Schedule.objects.filter(funnel_id=schedule.funnel_id).first():
            _log(stored, _passed(stored, now), Slot.Outcome.MISSED, Slot.Why.SAVED)
        schedule.funnel.slots.filter(at__gt=now, why__in=[Slot.Why.FIRED_TODAY, *HOLIDAYS]).delete()
        _keep_days(schedule, stored, now, before)
        schedule.next_slot = schedule.waiting_slot = None
        if schedule.enabled:
            schedule.expected_after = _start(schedule, now, again_today)
            first = schedule.next_slot = next(schedule.timetable.after(schedule.expected_after))
            held_back = takewhile(lambda slot: slot < first, schedule.timetable.after(now))
            _log(schedule, held_back, Slot.Outcome.SKIPPED, Slot.Why.FIRED_TODAY)
            _log_holidays(schedule, now, first)
        schedule.save()
        funnel_edited.send(Schedule, funnel_id=schedule.funnel_id)


def preview(schedule: Schedule, *, again_today: bool = False) -> Preview:
    """What saving `schedule` now would lead to."""
    now = timezone.now()
    _keep_days(schedule, Schedule.objects.filter(funnel_id=schedule.funnel_id).first(), now)
    timetable = schedule.timetable
    slots = list(islice(timetable.after(_start(schedule, now, again_today)), 5))
    average = tokens.average_pass(schedule.funnel)
    a_day = len(list(timetable.on(slots[0].astimezone(schedule.zone).date())))
    tokens_a_day = None if average is None else average * a_day
    return Preview(slots, _fired_today(schedule, now), tokens_a_day, timetable.holidays(now, slots[-1]))


def fire(funnel_id: int) -> bool:
    """Fire the funnel's latest due slot, and log those before it. True if one fired."""
    with locked(Lock.FUNNEL, funnel_id):
        now = timezone.now()
        schedule = queries.schedule_of(funnel_id)
        if not schedule or not (passed := _passed(schedule, now)):
            return False
        funnel, slot = schedule.funnel, passed.pop()
        if funnel.paused:
            skip_until(funnel, now)
            return False
        waited = schedule.waiting_slot is not None
        missed = (Slot.Outcome.SKIPPED, Slot.Why.BUSY) if waited else (Slot.Outcome.MISSED, Slot.Why.DOWN)
        _log(schedule, passed, *missed)
        fired = False
        if now - slot > schedule.lateness:
            _log(schedule, [slot], *missed)
        elif not has_pending_run(funnel_id):
            fired = _start_pass(funnel, slot)
        elif schedule.overlap == Schedule.Overlap.SKIP:
            _log(schedule, [slot], Slot.Outcome.SKIPPED, Slot.Why.BUSY)
        else:
            Schedule.objects.filter(pk=schedule.pk).update(next_slot=slot, waiting_slot=slot)
            return False
        _advance(schedule, now)
        return fired


def skip_until(funnel: Funnel, moment: datetime) -> None:
    """Pass over the slots that fell while `funnel` was paused. Call this while holding its lock."""
    schedule = Schedule.objects.filter(funnel=funnel).first()
    if schedule and (passed := _passed(schedule, moment)):
        if not funnel.archived:
            _log(schedule, passed, Slot.Outcome.SKIPPED, Slot.Why.PAUSED)
        _advance(schedule, moment)
        if funnel.archived or funnel.paused_until:
            # A pause with an end date is quiet, so its slots are not missed later either.
            Schedule.objects.filter(pk=schedule.pk).update(expected_after=moment)


def rewind(funnel: Funnel, since: datetime) -> None:
    """The clock has gone back: take up the slots after `since` again. Call this while holding the funnel's lock.

    The lines of those that have fired stay, and keep them from firing twice.
    """
    schedule, now = Schedule.objects.filter(funnel=funnel).first(), timezone.now()
    if schedule is None:
        return
    if schedule.expected_after and schedule.expected_after > now:
        schedule.expected_after = _start(schedule, now, again_today=False)
    start = max(since, schedule.expected_after or since)
    not_fired = funnel.slots.filter(at__gt=start).exclude(outcome=Slot.Outcome.FIRED)
    not_fired.filter(Q(at__gt=now) | Q(why=Slot.Why.DOWN)).delete()
    first = next(schedule.timetable.after(start))
    if schedule.next_slot and schedule.next_slot > first:
        schedule.next_slot, schedule.waiting_slot = first, None
    sql.save(schedule, ["expected_after", "next_slot", "waiting_slot"])


def _keep_days(schedule: Schedule, stored: Schedule | None, now: datetime, before: Timetable | None = None) -> None:
    kept = schedule.timetable.kept_after(before or stored.timetable, now) if stored and stored.enabled else {}
    schedule.kept_days = {day.isoformat(): fires_on.isoformat() for day, fires_on in kept.items()}


def _start_pass(funnel: Funnel, slot: datetime) -> bool:
    cause = Cause(Trigger.SCHEDULE, Reach.BY_MODE, slot=slot)
    if queries.is_slot_logged(funnel.pk, slot):
        return False
    sql.save(Slot(funnel=funnel, at=slot, outcome=Slot.Outcome.FIRED, pass_id=cause.pass_id))
    starts.roots(funnel, cause)
    return True


def _start(schedule: Schedule, now: datetime, again_today: bool) -> datetime:
    """The moment after which slots may fire."""
    if again_today or not _fired_today(schedule, now):
        return now
    tomorrow = now.astimezone(schedule.zone).date() + timedelta(days=1)
    return zones.midnight(tomorrow, schedule.zone) - timedelta.resolution


def _fired_today(schedule: Schedule, now: datetime) -> datetime | None:
    if schedule.every_minutes:
        return None
    today = zones.midnight(now.astimezone(schedule.zone).date(), schedule.zone)
    fired = Slot.objects.filter(funnel_id=schedule.funnel_id, outcome=Slot.Outcome.FIRED, at__range=(today, now))
    return fired.order_by("-at").values_list("at", flat=True).first()


def _passed(schedule: Schedule, now: datetime) -> list[datetime]:
    if schedule.next_slot is None:
        return []
    slots = chain([schedule.next_slot], schedule.timetable.after(schedule.next_slot))
    return list(deque(takewhile(lambda slot: slot <= now, slots), maxlen=MOST_LOGGED))


def _advance(schedule: Schedule, now: datetime) -> None:
    schedule.next_slot, schedule.waiting_slot = next(schedule.timetable.after(now)), None
    sql.save(schedule, ["next_slot", "waiting_slot"])
    _log_holidays(schedule, now, schedule.next_slot)


def _log_holidays(schedule: Schedule, now: datetime, next_slot: datetime) -> None:
    """Ahead of time, one line a day, so that the funnel's page says why the next slot is far off."""
    timetable = schedule.timetable
    for holiday in timetable.holidays(now, next_slot):
        why = Slot.Why.MOVED if holiday.moved_to else Slot.Why.HOLIDAY
        _log(schedule, [timetable.first_on(holiday.day)], Slot.Outcome.SKIPPED, why)


def _log(schedule: Schedule, slots: Iterable[datetime], outcome: Slot.Outcome, why: Slot.Why) -> None:
    lines = [Slot(funnel_id=schedule.funnel_id, at=slot, outcome=outcome, why=why) for slot in slots]
    Slot.objects.bulk_create(lines, ignore_conflicts=True)
