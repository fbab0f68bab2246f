"""Whether the tick and the workers are alive."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.utils import timezone
from django.utils.timesince import timesince
from django.utils.translation import gettext_lazy as _

from funnels.models import Run
from reliability.alerts.findings import Finding, one_funnel_of_each_owner
from reliability.models import Mark

SILENT_AFTER = timedelta(minutes=3)
ALERT_AFTER = timedelta(minutes=10)
PARTS = {"tick": _("The minute tick"), "workers": _("The workers")}


@dataclass
class Heartbeat:
    part: str
    at: datetime | None

    @property
    def silent(self) -> bool:
        return self.at is None or timezone.now() - self.at > SILENT_AFTER

    def __str__(self) -> str:
        if self.at is None:
            return _("%(part)s: not started yet.") % {"part": PARTS[self.part]}
        state = _("%(part)s: silent for %(duration)s.") if self.silent else _("%(part)s: working.")
        return state % {"part": PARTS[self.part], "duration": timesince(self.at)}


def heartbeats() -> list[Heartbeat]:
    marks = dict(Mark.objects.filter(name__in=PARTS).values_list("name", "at"))
    tick, workers = (Heartbeat(part, marks.get(part)) for part in PARTS)
    # A long `tick --drain` leaves no mark until it ends, but it keeps renewing a lease.
    if workers.silent and Run.objects.live().filter(caller=None).exists():
        workers.at = timezone.now()
    return [tick, workers]


def silent() -> list[Heartbeat]:
    return [heartbeat for heartbeat in heartbeats() if heartbeat.silent]


def stalled() -> Iterator[Finding]:
    """The alert rule: one finding for each owner."""
    if not (quiet := silent()):
        return
    for funnel in one_funnel_of_each_owner():
        since = min(heartbeat.at or funnel.created_at for heartbeat in quiet)
        if timezone.now() - since >= ALERT_AFTER:
            yield Finding("stalled", "stalled", funnel, since)
