"""What a rule reports, and how that reads."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any

from django.conf import settings
from django.db.models import F, QuerySet
from django.urls import reverse
from django.utils import timezone
from django.utils.timesince import timesince

from funnels.models import Funnel, Processor
from processors import stored_errors, zones
from processors.failures import PASSING, FailureClass
from reliability.alerts.wording import WORDING

UNBALANCED_FOR = timedelta(days=7)
_NOT_OF_AN_OUTAGE = [each for each in FailureClass if each not in (*PASSING, FailureClass.UNKNOWN)]
_OUTAGE = f"&failure__in={','.join(PASSING)}"
# “Reprocess all” on the linked page must touch only what the alert is about.
_QUEUE_FILTERS = {
    "queue": "",
    "rejected": f"&failure__in={','.join(_NOT_OF_AN_OUTAGE)}",
    "outage": _OUTAGE,
    "diverted": f"{_OUTAGE}&status=diverted",
    "unknown": f"&failure__exact={FailureClass.UNKNOWN}",
}


@dataclass
class Finding:
    rule: str
    cause: str
    funnel: Funnel
    since: datetime
    count: int = 0
    processor: Processor | None = None
    detail: str = ""
    # For something that happened, rather than lasts: when it last did.
    seen_at: datetime | None = None

    def stored(self) -> dict[str, Any]:
        step, connection = self.processor, self.processor.connection if self.processor else None
        return {
            "rule": "paused_not_read" if self.rule == "not_read" and self.funnel.paused else self.rule,
            "funnel": self.funnel.pk,
            "name": self.funnel.name,
            "zone": self.funnel.time_zone,
            "since": self.since.isoformat(),
            "count": self.count,
            "processor": step.pk if step else None,
            "step": step.name if step else "",
            "connection": connection.pk if connection else None,
            "service": f"“{connection or step}”",
            "detail": self.detail,
        }


def by_processor(rows: QuerySet[Any], **figures: Any) -> Iterator[tuple[Processor, dict[str, Any]]]:
    found = {row["step"]: row for row in rows.order_by().values(step=F("processor_id")).annotate(**figures)}
    if not found:
        return
    for step in Processor.objects.filter(pk__in=found).select_related("funnel", "connection", "progress"):
        yield step, found[step.pk]


def one_funnel_of_each_owner() -> list[Funnel]:
    """Their oldest. For trouble of the whole installation, of which each owner should hear once."""
    newest_first = Funnel.objects.filter(archived=False).order_by("-id")
    return list({funnel.owner_id: funnel for funnel in newest_first}.values())


def first_watched_day() -> date:
    """An earlier day that does not balance is no longer an alert."""
    return (timezone.now() - UNBALANCED_FOR).date()


def cause_of(processor: Processor, failure: str) -> str:
    """Trouble with a service is that service's, whichever funnel meets it."""
    service = f"connection:{processor.connection_id}" if processor.connection_id else f"step:{processor.pk}"
    if failure == FailureClass.CREDENTIALS:
        return f"credentials:{service}"
    return silence_of(processor.funnel) if failure == FailureClass.BROKEN else service


def silence_of(funnel: Funnel) -> str:
    return f"silent:{funnel.pk}"


@dataclass
class Wording:
    funnel: str
    what: str
    todo: str
    link: str

    @property
    def path(self) -> str:
        """For a page: the public address may not be the one by which its reader came."""
        return self.link.removeprefix(settings.SLUICE_URL)

    def __str__(self) -> str:
        return f"{self.funnel}: {self.what} {self.todo}: {self.link}" if self.todo else f"{self.funnel}: {self.what}"


def in_words(stored: dict[str, Any], until: datetime | None = None) -> Wording:
    """A stored finding in the active language."""
    what, todo, page = WORDING[stored["rule"]]
    since = datetime.fromisoformat(stored["since"])
    figures = {
        **stored,
        "since": zones.show(since, zones.zone(stored["zone"])),
        "duration": timesince(since, max(until or timezone.now(), since + timedelta(minutes=1))).replace("\xa0", " "),
    }
    if stored["rule"] == "failed_runs":
        figures["detail"] = stored_errors.translated(stored["detail"])
    return Wording(stored["name"], (what % figures).strip(), str(todo), link(page, stored))


def link(page: str, stored: dict[str, Any]) -> str:
    """The page on which a finding is dealt with, narrowed to what the finding is about."""
    funnel, step = stored["funnel"], stored.get("processor")
    if page == "connection" and stored["connection"]:
        return address("processors_connection_change", stored["connection"])
    if page == "approvals":
        return address("funnels_approvals") + f"?processor={step}"
    if page == "packets":
        return address("funnels_packet_changelist") + f"?processor__id__exact={step}&state__exact=waiting"
    if page == "reconciliation":
        return address("reliability_dailyreport_changelist") + f"?day={stored['detail']}&funnel__id__exact={funnel}"
    place = f"?funnel__id__exact={funnel}" + (f"&processor__id__exact={step}" if step else "")
    if page == "runs":
        return address("funnels_run_changelist") + place
    if page in _QUEUE_FILTERS:
        return address("reliability_queueentry_changelist") + place + _QUEUE_FILTERS[page]
    return address("funnels_funnel_passport" if page == "passport" else "funnels_funnel_change", funnel)


def address(page: str, *args: object) -> str:
    """An admin page's public address."""
    return settings.SLUICE_URL + reverse(f"admin:{page}", args=args)
