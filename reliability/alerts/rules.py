"""The rules. Each looks at what is stored, for all funnels at once, so a missed tick misses nothing."""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from itertools import takewhile
from typing import Any

from django.conf import settings
from django.db.models import Count, Max, Min, Q, QuerySet, Sum
from django.utils import timezone

from funnels import packets, places
from funnels.graph import Graph
from funnels.models import Funnel, Packet, Processor, Progress, Reason, Run, State, Status, Trigger
from funnels.queries import live_worker_runs
from processors.failures import PASSING, FailureClass
from reliability.accounting import read_back_problems, reconciliation
from reliability.alerts.findings import Finding, by_processor, cause_of, first_watched_day, silence_of
from reliability.alerts.outages import service_trouble
from reliability.alerts.refused_posts import wrong_signatures
from reliability.delivery import retries
from reliability.models import DailyReport, QueueEntry

Findings = Iterator[Finding]
Rule = Callable[[], Findings]
HOUR = timedelta(hours=1)
FEWEST_FOR_A_RATE = 20
LONGEST_WAIT_FOR_A_PLACE = timedelta(minutes=5)
MOST_WAITING_NAMED = 100


def failing_processors() -> Findings:
    faulty = Progress.objects.exclude(fault="").filter(processor__removed_at=None)
    for progress in faulty.select_related("processor__funnel", "processor__connection"):
        step, since = progress.processor, progress.fault_since or timezone.now()
        cause = cause_of(step, progress.fault)
        if progress.fault == FailureClass.CREDENTIALS:
            yield Finding("credentials", cause, step.funnel, since, packets.ready(step).count(), step)
        elif progress.faults_in_row >= min(step.funnel.alert_failed_runs, len(retries.STEPS) + 1):
            # A service's own words may quote a record, so only ours are passed on.
            detail = progress.fault_error.partition("HTTP ")[0]
            yield Finding("failed_runs", cause, step.funnel, since, progress.faults_in_row, step, detail)


def failing_packets() -> Findings:
    recent = Run.objects.filter(funnel__in=Funnel.objects.all(), finished_at__gt=timezone.now() - HOUR)
    # A retry is the same packet again: it must not make one slow record look like many.
    first_tries = ~Q(trigger__in=[Trigger.RETRY, Trigger.REPROCESS])
    troubled = recent.filter(processor__in=recent.filter(first_tries, failed__gt=0).values("processor_id"))
    for step, row in by_processor(
        troubled.filter(first_tries),
        tried=Sum("handled"),
        failures=Sum("failed"),
        without_answer=Sum("unanswered"),
        first=Min("started_at", filter=Q(failed__gt=0)),
        last=Max("finished_at", filter=Q(failed__gt=0)),
    ):
        funnel, tried, failures = step.funnel, row["tried"], row["failures"]
        is_outage = row["without_answer"] * 2 >= failures
        cause = cause_of(step, "") if is_outage else f"queue:{funnel.pk}"
        if tried >= FEWEST_FOR_A_RATE and failures * 100 > tried * funnel.alert_failure_percent:
            yield Finding("failure_rate", cause, funnel, row["first"], failures, step, str(tried), row["last"])
        if row["without_answer"]:
            yield from _nothing_through(step, row["last"])


def _nothing_through(step: Processor, last: datetime) -> Findings:
    runs = step.runs.filter(status=Status.SUCCEEDED, handled__gt=0).order_by("-id")[:100]
    in_row = takewhile(lambda run: run.unanswered == run.handled, runs)
    fresh = [run for run in in_row if run.trigger not in (Trigger.RETRY, Trigger.REPROCESS)]
    if len(fresh) >= step.funnel.alert_failed_runs:
        yield Finding(
            "unanswered", cause_of(step, ""), step.funnel, fresh[-1].queued_at, len(fresh), step, seen_at=last
        )


def long_queues() -> Findings:
    # Entries from an outage belong to that outage's incident.
    entries = QueueEntry.objects.open().exclude(failure__in=[*PASSING, FailureClass.UNKNOWN])
    # A circle is the only wrong result that a source can have.
    circling = Q(failure=FailureClass.LOGIC, processor__in=Processor.objects.taking_events())
    for step, row in by_processor(entries.filter(circling), count=Count("*"), first=Min("created_at")):
        yield Finding("circle", f"circle:{step.funnel_id}", step.funnel, row["first"], row["count"], step)
    rows = entries.exclude(circling).values_list("funnel_id").annotate(count=Count("*"), first=Min("created_at"))
    for funnel_id, count, first in rows:
        funnel = Funnel.objects.get(pk=funnel_id)
        if count > funnel.alert_queue_size or timezone.now() - first >= funnel.alert_queue_hours * HOUR:
            # Reprocessing these would overwrite what people did at the receiver.
            differing = read_back_problems.differing().filter(funnel=funnel).count()
            rule = "differing" if differing else "queue"
            yield Finding(rule, f"queue:{funnel_id}", funnel, first, count, detail=str(differing or ""))


def spent_budgets() -> Findings:
    held = Packet.objects.filter(processor__in=_steps(funnel__daily_budget__isnull=False), state=State.PARKED)
    for step, row in by_processor(held.filter(reason=Reason.BUDGET), count=Count("*"), first=Min("created_at")):
        yield Finding("budget", f"budget:{step.funnel_id}", step.funnel, row["first"], row["count"], step)


def packets_left() -> Findings:
    now = timezone.now()
    waiting = Packet.objects.filter(processor__in=_steps(funnel__paused_at=None), state=State.WAITING)
    old = waiting.filter(created_at__lte=now - HOUR)
    for step, row in by_processor(old, count=Count("*"), first=Min("created_at")):
        funnel, cause = step.funnel, f"waiting:{step.funnel_id}"
        if step.runs.pending().exists() or _is_explained(step):
            continue
        if not step.is_auto:
            if funnel.working_hours.after(row["first"], funnel.working_hours.length) <= now:
                yield Finding("approval", cause, funnel, row["first"], row["count"], step)
        # Packets that have just come due are old, but have not been left.
        elif not step.runs.filter(trigger__in=[Trigger.DUE, Trigger.RETRY], finished_at__gt=now - HOUR).exists():
            yield Finding("left", cause, funnel, row["first"], row["count"], step)


def _is_explained(step: Processor) -> bool:
    """It, or a processor above it, cannot work, and that has an alert of its own."""
    faulty = step.funnel.processors.present().exclude(progress__fault="")
    return step in Graph(step.funnel).with_descendants(faulty)


def no_place() -> Findings:
    """Runs give way only between calls, so calls that hang can still hold every place."""
    overdue = Run.objects.filter(status=Status.QUEUED, queued_at__lt=timezone.now() - LONGEST_WAIT_FOR_A_PLACE)
    if not overdue.exists():
        return
    live = live_worker_runs()
    if len(live) < settings.SLUICE_MAX_RUNS:
        return
    holders = ", ".join(sorted(f"{run.funnel}: “{run.processor}”" for run in live))
    in_line = [each.id for each in places.next_in_line(live, MOST_WAITING_NAMED)]
    oldest = {run.funnel_id: run for run in overdue.filter(pk__in=in_line).order_by("-queued_at")}
    for run in oldest.values():
        yield Finding("no_place", "no_place", run.funnel, run.queued_at, processor=run.processor, detail=holders)


def quiet_funnels() -> Findings:
    now = timezone.now()
    for funnel in Funnel.objects.filter(paused_at__isnull=False, paused_until=None):
        if funnel.paused_at and now - funnel.paused_at >= funnel.alert_paused_hours * HOUR:
            yield Finding("paused", silence_of(funnel), funnel, funnel.paused_at)
    watched = Funnel.objects.filter(alert_silent_hours__isnull=False, paused_until=None)
    for funnel in watched.annotate(last=Max("totals__last_received_at")):
        since = funnel.last or funnel.created_at
        if funnel.working_hours.after(since, (funnel.alert_silent_hours or 0) * HOUR) <= now:
            yield Finding("no_records", silence_of(funnel), funnel, since)


def unbalanced_days() -> Findings:
    reports = DailyReport.objects.filter(balanced=False, day__gte=first_watched_day())
    # Or the alert would go on until tomorrow about a day that has been mended.
    reconciliation.recheck(reports)
    for report in reports.select_related("funnel"):
        cause = f"balance:{report.funnel_id}:{report.day}"
        yield Finding(
            "unbalanced", cause, report.funnel, report.checked_at, report.counts["lost"], None, str(report.day)
        )


def _steps(**conditions: Any) -> QuerySet[Processor]:
    return Processor.objects.present().filter(**conditions)


RULES: list[Rule] = [
    service_trouble,
    failing_processors,
    failing_packets,
    wrong_signatures,
    long_queues,
    spent_budgets,
    packets_left,
    no_place,
    quiet_funnels,
    unbalanced_days,
]
