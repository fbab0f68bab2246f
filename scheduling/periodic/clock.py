"""Noticing that the clock has jumped.

A leap ahead cannot be told from downtime, so work goes on, and only retention doubts it for a while.
A step back leaves stored times in the future, and `rewinding` brings them back.
"""

import logging
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Max
from django.utils import timezone

from funnels.models import Funnel
from processors import zones
from reliability.alerts.findings import Finding, one_funnel_of_each_owner
from reliability.models import Mark
from scheduling.periodic import rewinding
from storage.locks import Lock, locked

logger = logging.getLogger(__name__)
NOTE_EVERY = timedelta(seconds=30)
# Hosts may disagree by this much, and a smaller step back is simply waited out.
SMALLEST_STEP_BACK = timedelta(minutes=5)
SMALLEST_LEAP = timedelta(hours=1)
DOUBTED_FOR = timedelta(days=7)
# A later leap shortens the doubt by this much at most, so that rare ticks still get there in the end.
MOST_CREDIT = timedelta(days=1)
# So that a late correction is still known for what it is.
LEAPS_KEPT = timedelta(days=90)
# Names of marks. That of a leap ends with the time before it, and holds the time after it.
SEEN, LEAP, SET_BACK_FROM, SET_BACK_TO = "clock", "clock leapt from ", "clock set back from", "clock set back to"


class Leap(NamedTuple):
    start: datetime
    end: datetime


def watch() -> None:
    """Compare the clock with what it last showed. Call this before acting on the time."""
    seen = Mark.last(SEEN)
    if seen and -SMALLEST_STEP_BACK < timezone.now() - seen < NOTE_EVERY:
        return
    with locked(Lock.DUTY):
        seen, now = Mark.last(SEEN) or Mark.last("tick"), timezone.now()
        if seen and seen - now >= SMALLEST_STEP_BACK:
            _step_back(seen, now)
        before = seen or Funnel.objects.aggregate(newest=Max("created_at"))["newest"] or now
        if now - before > SMALLEST_LEAP:
            logger.info("No tick between %s and %s: Sluice was down, or the clock has jumped.", before, now)
            Mark.objects.filter(name__startswith=LEAP, at__lt=trusted_now() - LEAPS_KEPT).delete()
            _note(LEAP + before.isoformat(), now)
        _note(SEEN, now)


def trusted_now() -> datetime:
    """The time by which the tick prunes: what `watch` last saw, less the leaps that are still doubted."""
    seen = Mark.last(SEEN) or timezone.now()
    trusted, age, later = seen, timedelta(), seen
    for leap in _leaps():
        age += later - leap.end
        if age >= DOUBTED_FOR:
            break
        trusted -= leap.end - leap.start
        age += min(leap.end - leap.start, MOST_CREDIT)
        later = leap.start
    return trusted


def set_back() -> Iterator[Finding]:
    """The alert rule: one finding for each owner."""
    marks = dict(Mark.objects.filter(name__in=[SET_BACK_FROM, SET_BACK_TO]).values_list("name", "at"))
    if not marks:
        return
    for funnel in one_funnel_of_each_owner():
        shown = zones.show(marks[SET_BACK_FROM], funnel.zone)
        yield Finding("clock", "clock", funnel, marks[SET_BACK_TO], detail=shown, seen_at=marks[SET_BACK_TO])


def _step_back(seen: datetime, now: datetime) -> None:
    logger.warning("The clock has gone back from %s to %s.", seen, now)
    undone = [leap.start for leap in _leaps() if leap.start - SMALLEST_STEP_BACK < now < leap.end]
    rewinding.rewind(now, seen - now, leapt_at=min(undone, default=None))
    Mark.objects.filter(name__startswith=LEAP, at__gt=now).delete()
    Mark.objects.filter(at__gt=now).update(at=now)
    _note(SET_BACK_FROM, seen)
    _note(SET_BACK_TO, now)


def _leaps() -> list[Leap]:
    """Newest first."""
    marks = Mark.objects.filter(name__startswith=LEAP).order_by("-at")
    return [Leap(datetime.fromisoformat(mark.name.removeprefix(LEAP)), mark.at) for mark in marks]


def _note(name: str, moment: datetime) -> None:
    Mark.objects.update_or_create(name=name, defaults={"at": moment})
