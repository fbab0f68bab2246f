"""The rule for what an outage leaves behind. What it asks of a person depends on whether the service is back."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from django.db.models import Count, Max, Min, Q
from django.utils import timezone

from funnels.models import Processor
from processors.failures import PASSING, FailureClass
from reliability import queue
from reliability.alerts.findings import Finding, by_processor, cause_of
from reliability.delivery import retries
from reliability.models import QueueEntry

DIVERTED_WITHIN = timedelta(hours=1)
# What each rule becomes when the service answers again, and when it answers but refuses for its rate limit.
WHEN_BACK = {"retries": "back", "probing": "resuming", "diverted": "was_diverted"}
WHEN_LIMITING = {"retries": "limited", "probing": "limited_probing", "diverted": "limited_diverted"}


def service_trouble() -> Iterator[Finding]:
    """Retries used up, and outcomes unknown."""
    entries, recently = QueueEntry.objects, timezone.now() - DIVERTED_WITHIN
    outage = entries.open().filter(failure__in=PASSING)
    need_a_person = outage.exclude(pk__in=queue.self_healing(outage).values("pk")).values("processor_id")
    kinds = {
        "retries": outage.filter(processor__in=need_a_person),
        "probing": outage.exclude(processor__in=need_a_person),
        "diverted": entries.filter(status=QueueEntry.Status.DIVERTED, failure__in=PASSING, failed_at__gt=recently),
    }
    figures = {"count": Count("*"), "first": Min("created_at"), "last": Max("failed_at")}
    unanswered = Count("pk", filter=Q(failure=FailureClass.UNAVAILABLE))
    for kind, chosen in kinds.items():
        for step, row in by_processor(chosen, unanswered=unanswered, **figures):
            rule = kind if row["unanswered"] else WHEN_LIMITING[kind]
            if _is_back(step, row["last"]):
                rule = WHEN_BACK[kind]
            since = _down_since(step, row["first"])
            seen_at = row["last"] if kind == "diverted" else None
            yield Finding(rule, cause_of(step, ""), step.funnel, since, row["count"], step, seen_at=seen_at)
    for step, row in by_processor(entries.open().filter(failure=FailureClass.UNKNOWN), **figures):
        yield Finding("unknown", cause_of(step, ""), step.funnel, row["first"], row["count"], step)


def _answered_at(step: Processor) -> datetime | None:
    """When a call last got through, from this step or from any other on its connection."""
    moments = [step.progress.last_ok_at, step.connection.last_ok_at if step.connection else None]
    return max(filter(None, moments), default=None)


def _is_back(step: Processor, last_failed_at: datetime) -> bool:
    answered_at = _answered_at(step)
    is_down = step.connection is not None and step.connection.down_since is not None
    return answered_at is not None and answered_at >= last_failed_at and not is_down


def _down_since(step: Processor, first_queued_at: datetime) -> datetime:
    """Entries may be left from an earlier outage, so never before the service's last answer."""
    if step.connection and step.connection.down_since:
        return step.connection.down_since
    first_failed_at = first_queued_at - sum(retries.STEPS, timedelta())
    return max(first_failed_at, _answered_at(step) or first_failed_at)
